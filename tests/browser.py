"""Opens reports in headless Chromium, and prints what it finds there as JSON: a list with an entry for each view.

browser.py [--screenshots FOLDER] FILE...
"""

import argparse
import base64
import json
import os
import subprocess
import tempfile
from pathlib import Path

VIEWS = [(1280, "light"), (1280, "dark"), (768, "light"), (360, "light"), (360, "dark")]
# Nothing is fetched from anywhere. There is no sandbox because tests may run as root.
FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars"]
FLAGS += ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
ENVIRONMENT = os.environ | {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ["SESSION", "SYSTEM"]}

SURVEY = """(() => {
    const all = selector => [...document.querySelectorAll(selector)];
    all('details').forEach(fold => fold.open = true);
    const box = element => element.getBoundingClientRect();
    const frame = document.body ? {left: 0, right: innerWidth} : box(document.documentElement);
    const shown = all('text, .card, .plot, .reading b').filter(element => box(element).width > 0);
    const texts = shown.filter(element => element.tagName == 'text').map(text => [text.textContent, box(text)]);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    const style = getComputedStyle(document.body ?? document.querySelector('.paper'));
    return {
        elements: [...new Set(all('*').map(element => element.tagName.toLowerCase()))],
        attributes: [...new Set(all('*').flatMap(element => element.getAttributeNames()))],
        text: document.documentElement.textContent,
        background: document.body ? style.backgroundColor : style.fill,
        scrolls_sideways: !!document.body && document.documentElement.scrollWidth > innerWidth,
        outside: shown.filter(element => box(element).left < frame.left || box(element).right > frame.right)
            .map(element => element.textContent),
        collisions: texts.flatMap(([a, boxA], index) =>
            texts.slice(0, index).filter(([, boxB]) => meet(boxA, boxB)).map(([b]) => [a, b])),
        smallest_text: Math.min(...texts.map(([, box]) => box.height)),
        speedup_bars: all(':is(#speedups, .chart) g .bar').map(bar => [box(bar).left, box(bar).right]),
        drawn: Object.fromEntries(['.area', '.sweep .line', '.layers .bar', '.roofline .dot', '.tuning .line']
            .map(selector => [selector, all(selector).filter(mark => box(mark).width > 0).length])),
    };
})()"""


class Browser:
    """Speaks the DevTools protocol over a pair of pipes, which Chromium expects as descriptors 3 and 4."""

    def __init__(self, profile):
        command = ["chromium", *FLAGS, "--remote-debugging-pipe", f"--user-data-dir={profile}", "about:blank"]
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command]
        self.process = subprocess.Popen(
            shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=ENVIRONMENT
        )
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ["Page", "Network", "Log"]:
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in reply and "exceptionDetails" not in reply["result"], reply
        return reply["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, file):
        self.events.clear()
        self.call("Page.navigate", url=file.resolve().as_uri())
        while not self.heard("Page.loadEventFired"):
            self.receive()

    def look(self, width, scheme, screenshot):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=600, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        if screenshot:
            page = self.call("Page.getLayoutMetrics")["cssContentSize"]
            picture = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip={**page, "scale": 1})
            screenshot.write_bytes(base64.b64decode(picture["data"]))
            return {}
        found = self.call("Runtime.evaluate", expression=SURVEY, returnByValue=True)["result"]["value"]
        urls = [request["request"]["url"] for request in self.heard("Network.requestWillBeSent")]
        complaints = [entry["entry"]["text"] for entry in self.heard("Log.entryAdded")]
        return {**found, "requests": sum(not url.startswith("data:") for url in urls), "complaints": complaints}

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--screenshots", type=Path, help="save each view here, and survey nothing")
    arguments = parser.parse_args()
    views = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        browser = Browser(profile)
        for file in arguments.files:
            browser.open(file)
            for width, scheme in VIEWS[: 2 if file.suffix == ".svg" else None]:
                screenshot = arguments.screenshots and arguments.screenshots / f"{file.name}-{width}-{scheme}.png"
                views.append({"file": file.name, "width": width, "scheme": scheme})
                views[-1] |= browser.look(width, scheme, screenshot)
        browser.close()
    print(json.dumps(views))


main()
