#!/usr/bin/env python3
"""Stands in for Python and the peers' drivers in `rtvm bench small.onnx --inputs small_inputs.npz --python THIS`.

Each peer's name stands for one way of behaving.
"""

import json
import subprocess
import sys
from pathlib import Path

folder, peer, mode = Path(sys.argv[1]).parent, sys.argv[2], sys.argv[3]


def answer(value):
    print(f"chatter\nrtvm-peer {json.dumps(value)}", flush=True)


if peer == "tvm":
    Path("sleeper.pid").write_text(str((sleeper := subprocess.Popen(["sleep", "100"])).pid))
    sleeper.wait()
if peer == "torch":
    answer({"missing": "=no <b>such</b> | module", "install": "pip install torch"})
    sys.exit()
if mode == "first-run":
    answer({"load_ms": 30, "first_ms": 12})
    sys.exit()

if peer != "openvino":
    import numpy as np

    np.save(folder / "output0.npy", np.load("small_expected.npz")["logits"] * (1.5 if peer == "ncnn" else 1))
answer({"version": "1.0", "precision": "tf32", "device": "cuda", "prepare_ms": 2500})
for turn, request in enumerate(sys.stdin):
    if peer == "tract" and turn == 3:
        sys.exit("it fell over")
    runs = json.loads(request)["timed"]
    device = {"enqueue": [1] * runs, "upload": [2] * runs, "compute": [40] * runs, "download": [3] * runs}
    answer({"seconds": [50] * runs, "wall_seconds": 50 * runs, "device": device})
