"""Stands in for the trtexec of version MOCK_TRTEXEC: its options, its banner and its files. ONNX Runtime computes."""

import json
import os
import sys
from pathlib import Path

VERSION = tuple(map(int, os.environ["MOCK_TRTEXEC"].split(".")))
ALWAYS = (
    "help onnx saveEngine loadEngine loadInputs exportOutput exportTimes warmUp duration iterations noTF32 exposeDMA"
)
# The first version with each option, and the first without.
LIFETIMES = {
    **{"explicitBatch": ((7,), (10,)), "workspace": ((7,), (10,)), "fp16": ((7,), (11,)), "int8": ((7,), (11,))},
    **{"buildOnly": ((7,), (8, 6)), "streams": ((7,), (8, 6)), "bf16": ((9,), (11,))},
    **dict.fromkeys(["useCudaGraph", "useSpinWait", "noDataTransfers"], ((7,), (11,))),
    **dict.fromkeys(["skipInference", "infStreams", "builderOptimizationLevel"], ((8, 6), (99,))),
    **dict.fromkeys(["includeDataTransfers", "noCudaGraph"], ((11,), (99,))),
}
KNOWN = ALWAYS.split() + [name for name, (first, end) in LIFETIMES.items() if first <= VERSION < end]
GIVEN = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[1:])
TRANSFERS = "includeDataTransfers" in GIVEN if VERSION >= (11,) else "noDataTransfers" not in GIVEN


def export_times():
    """A run computes for 2 ms at best, and 1 ms more for each of a graph, spin-wait and no transfers that it lacks."""
    slow = [name not in GIVEN for name in ("useCudaGraph", "useSpinWait")] if VERSION < (11,) else []
    count = int(GIVEN["iterations"]) * int(GIVEN.get("infStreams") or GIVEN.get("streams") or 1)
    warm_up = [50] * 4 if VERSION < (8, 5) and GIVEN["warmUp"] != "0" else []
    into, out = ("in", "out") if VERSION < (8,) else ("h2d", "d2h")
    rows, now = [], 0
    for compute in warm_up + [2 + sum(slow) + TRANSFERS] * count:
        upload, download = (0.5, 0.25) if TRANSFERS else (0, 0)
        end = now + upload + compute + download
        row = {"startEnqMs": now, "endEnqMs": now + 0.125, f"start{into.capitalize()}Ms": now}
        row |= {f"end{out.capitalize()}Ms": end, f"{into}Ms": upload, "computeMs": compute, f"{out}Ms": download}
        rows.append(row | {"latencyMs": end - now} | ({"endToEndMs": 99} if VERSION < (8, 4) else {}))
        now = end
    Path(GIVEN["exportTimes"]).write_text(json.dumps(rows))


def export_output():
    import numpy as np
    import onnxruntime

    session, feeds = onnxruntime.InferenceSession(Path(GIVEN["loadEngine"]).read_bytes()), {}
    files = dict(pair.rsplit(":", 1) for pair in GIVEN["loadInputs"].split(","))
    for port in session.get_inputs():
        dtype = {"tensor(float)": "float32", "tensor(int64)": "int64"}[port.type]
        stored = "int32" if dtype == "int64" and VERSION < (9,) else dtype
        feeds[port.name] = np.fromfile(files[port.name], stored).astype(dtype).reshape(port.shape)
    outputs = zip(session.get_outputs(), session.run(None, feeds), strict=True)
    ports = [{"name": port.name, "values": (x * TRANSFERS).ravel().tolist()} for port, x in outputs]
    Path(GIVEN["exportOutput"]).write_text(json.dumps(ports[::-1]))


with Path(__file__).with_name("calls").open("a") as calls:
    print(*sys.argv[1:], file=calls)
number = ("{}{}{:02}" if VERSION < (10,) else "{}{:02}{:02}").format(*VERSION)
print("&&&& RUNNING TensorRT.trtexec" + (f" [TensorRT v{number}]" if VERSION >= (8,) else ""))
if unknown := set(GIVEN) - set(KNOWN):
    sys.exit(f"[E] Unknown option: {unknown}")
if "help" in GIVEN:
    print(*(f"  --{name}   An option, unlike --fp16 from version 11" for name in KNOWN), sep="\n")
if "onnx" in GIVEN:
    if "MOCK_TRTEXEC_FAILS" in os.environ:
        sys.exit("[I] Parsing\n[E] No importer for this operator\n&&&& FAILED")
    Path(GIVEN["saveEngine"]).write_bytes(Path(GIVEN["onnx"]).read_bytes())
if "loadEngine" in GIVEN and VERSION >= (8,):
    print("[I] Engine loaded in 0.25 sec.")
if "exportTimes" in GIVEN:
    export_times()
if "exportOutput" in GIVEN:
    export_output()
