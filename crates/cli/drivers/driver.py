"""Runs another engine for `rtvm bench`, which copies this folder beside a `job.json` and an `inputs.npz`.

    driver.py PEER serve       writes the outputs of one run, then answers each line {"untimed": U, "timed": T}
    driver.py PEER first-run   after `serve`, times the load and one run, and tells the memory that they took

Each answer is a line of JSON after the mark. `job.py` says what a peer is.
"""

from __future__ import annotations

import gc
import importlib
import json
import re
import shlex
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(f"{sys.executable} is older than Python 3.10; name a newer one with --python")

from job import Job, Loader, MissingError, UnsupportedError
from timing import Streams, fastest

FOLDER = Path(__file__).parent
MARK = "rtvm-peer "
LONGEST_REASON = 600


def answer(value: object) -> None:
    print(f"\n{MARK}{json.dumps(value)}", flush=True)


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text(errors="replace").splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def install_command(module: str, device: str) -> str:
    """It is read from the file, since the module cannot be imported."""
    text = (FOLDER / f"{module}.py").read_text(encoding="utf-8")
    commands = dict(re.findall(r"^Install(?: for (\w+))?: (.*)$", text, re.MULTILINE))
    command: str = commands.get(device, commands[""])
    return f"{shlex.quote(sys.executable)} -m {command}" if command.startswith("pip ") else command


def reason(error: Exception) -> str:
    text = " ".join(str(error).split())
    if not isinstance(error, ImportError | MissingError | UnsupportedError):
        text = f"{type(error).__name__}: {text}"
    half = LONGEST_REASON // 2
    return text if len(text) <= LONGEST_REASON else f"{text[:half]} ... {text[-half:]}"


def read_job() -> Job:
    import numpy as np

    given = json.loads((FOLDER / "job.json").read_text(encoding="utf-8"))
    return Job(
        **{key: given[key] for key in ("device", "threads", "streams", "precision", "dimensions")},
        model=Path(given["model"]).absolute(),
        inputs=dict(np.load(FOLDER / "inputs.npz")),
        outputs={port["name"]: np.zeros(port["shape"], port["dtype"]) for port in given["outputs"]},
        folder=FOLDER,
    )


def serve(job: Job, loaders: Sequence[Loader], choice: Path) -> None:
    import numpy as np
    import onnx_forms

    chosen = fastest(loaders)
    choice.write_text(str(chosen))
    gc.collect()
    engine = loaders[chosen]()
    streams = Streams(engine, job.streams)
    for index, (array, like) in enumerate(zip(streams.first.run(), job.outputs.values(), strict=True)):
        np.save(FOLDER / f"output{index}.npy", np.asarray(array).astype(like.dtype, order="C"))
    # A model that rtvm has quantised itself is still a float one in its ONNX file.
    in_int8 = job.precision == "int8" and onnx_forms.is_quantised(job)
    greeting = {
        "version": engine.version,
        "precision": "int8" if in_int8 else engine.precision,
        "settings": engine.settings + (f"; the fastest of {len(loaders)} forms" if len(loaders) > 1 else ""),
        "device": None if engine.device == job.device else engine.device,
        "prepare_ms": sum(job.preparations) * 1e3,
    }
    gc.disable()
    answer({key: value for key, value in greeting.items() if value})
    for line in sys.stdin:
        request = json.loads(line)
        answer((engine.time or streams.time)(request["untimed"], request["timed"]))


def first_run(load: Loader, baseline: int) -> dict[str, float]:
    started = time.perf_counter()
    engine = load()
    if engine.first_run:
        return engine.first_run()
    stream = engine.stream()
    loaded = time.perf_counter()
    stream.run()
    times = {"load_ms": (loaded - started) * 1e3, "first_ms": (time.perf_counter() - loaded) * 1e3}
    return {**times, "peak_bytes": memory("VmHWM"), "baseline_bytes": baseline}


def main(peer: str, mode: str) -> None:
    module, choice = f"{peer.replace('-', '_')}_peer", FOLDER / f"{peer}.choice"
    try:
        job = read_job()
        baseline = memory("VmRSS")
        loaders = importlib.import_module(module).prepare(job)
        if mode == "serve":
            serve(job, loaders, choice)
        else:
            answer(first_run(loaders[int(choice.read_text())], baseline))
    except (ImportError, MissingError) as error:
        device = json.loads((FOLDER / "job.json").read_text(encoding="utf-8"))["device"]
        answer({"missing": reason(error), "install": install_command(module, device)})
    except Exception as error:
        traceback.print_exc()
        answer({"failed": reason(error)})


if __name__ == "__main__":
    main(*sys.argv[1:])
