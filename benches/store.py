"""Checks that a store of a million trials opens and answers in seconds.

    python3 benches/store.py models/resnet18.onnx --rtvm target/release/rtvm

It repeats the trials of a short tuning, for this chip and for invented ones. The store takes some 2 GB of TMPDIR.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_SECONDS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rtvm", default="rtvm")
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--chips", type=int, default=10, help="the trials are spread over so many, this one included")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:

        def rtvm(*arguments: str, store: str = "large.db") -> tuple[float, str]:
            start = time.monotonic()
            line = [options.rtvm, *arguments, "--log", f"{folder}/{store}"]
            output = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
            return time.monotonic() - start, output

        rtvm("tune", options.model, "--budget", "10s", store="small.db")
        records = [json.loads(line) for line in rtvm("db", "export", store="small.db")[1].splitlines()]
        timed = [record for record in records if record["outcome"] == "timed"]
        export = Path(folder, "trials.jsonl")
        with export.open("w") as file:
            for number, record in zip(range(options.trials), itertools.cycle(timed)):
                chip = number * options.chips // options.trials
                hardware = f"chip-{chip}" if chip else record["hardware"]
                print(json.dumps({**record, "hardware": hardware, "when": number}), file=file)
        print(f"db import: {rtvm('db', 'import', str(export))[0]:.1f} s", flush=True)
        export.unlink()

        failed = False
        for expected, *arguments in [
            (f"{options.trials} trials of", "db", "list"),
            ("from large.db", "compile", options.model, "--apply-best", "-o", f"{folder}/model.rtvm"),
            # The budget leaves time to start, and one trial shows that it has.
            ("1 new trial", "tune", options.model, "--trials", "1", "--budget", f"{MOST_SECONDS - 1}s"),
        ]:
            seconds, output = rtvm(*arguments)
            is_good = expected in output and seconds < MOST_SECONDS
            print(f"{' '.join(arguments[:2])}: {seconds:.1f} s{'' if is_good else ', FAILED'}", flush=True)
            failed |= not is_good
    sys.exit(failed)


if __name__ == "__main__":
    main()
