"""Checks `rtvm bench` itself, on an otherwise idle machine. It exits with 1 if either check fails.

1. rtvm against itself, in another process, must read 1.00 within its interval.
2. Its figure for ONNX Runtime must agree, within the noise, with a plain timing loop.

Both are tests at 95%, so each fails by chance about one time in twenty.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

# The fewest pairs for which all ratios on one side of 1 are significant at 95%.
PAIRS = 6
SECONDS = 0.6
WARMUP = 5
# Long enough for the loop's threads to stop spinning.
REST = 0.2


def bench(arguments: argparse.Namespace, peer: str, seconds: float) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = [arguments.rtvm, "bench", arguments.model, "--inputs", arguments.inputs, "--against", peer]
        command += ["--threads", str(arguments.threads), "--duration", str(seconds), "--first-runs", "0"]
        subprocess.run([*command, "--python", sys.executable, "--json", results], check=True, stdout=subprocess.DEVNULL)
        row = json.loads(results.read_text())["results"][0]["engines"][1]
    if "latency_ms" not in row:
        sys.exit(f"{peer} did not run: {row.get('missing') or row.get('failed')}")
    return row


def plain_loop(session: Any, inputs: dict[str, Any]) -> float:
    """The median milliseconds, as anyone would measure them."""
    times: list[float] = []
    while len(times) < WARMUP + 10 or sum(times[WARMUP:]) < SECONDS:
        started = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - started)
    time.sleep(REST)
    return statistics.median(times[WARMUP:]) * 1e3


def judge(name: str, ratio: float, low: float, high: float) -> bool:
    holds = low <= 1 <= high
    print(f"{name}: {ratio:.3f}, 95% interval {low:.3f} to {high:.3f}: {'passed' if holds else 'FAILED'}")
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, help="an .npz with the model's inputs")
    parser.add_argument("--rtvm", default="rtvm")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    itself = bench(arguments, "rtvm", 3)["rtvm_speedup"]
    fair = judge("rtvm against itself", itself["median"], *itself["interval"])

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    session = onnxruntime.InferenceSession(arguments.model, options, providers=["CPUExecutionProvider"])
    inputs = dict(np.load(arguments.inputs))
    # Each figure of ours stands between two loops, so that a drift of the machine cancels.
    loops, ours = [plain_loop(session, inputs)], []
    for _ in range(PAIRS):
        ours.append(bench(arguments, "ort", SECONDS)["latency_ms"]["median"])
        loops.append(plain_loop(session, inputs))
    ratios = [figure / math.sqrt(loops[index] * loops[index + 1]) for index, figure in enumerate(ours)]
    print(f"ONNX Runtime: {statistics.median(ours):.2f} ms in rtvm bench, {statistics.median(loops):.2f} ms in a loop")
    faithful = judge("rtvm bench over the loop", statistics.median(ratios), min(ratios), max(ratios))
    return 0 if fair and faithful else 1


if __name__ == "__main__":
    sys.exit(main())
