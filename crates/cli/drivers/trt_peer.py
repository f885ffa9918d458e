"""TensorRT: through trtexec 7 to 11, at the highest builder level, with a CUDA graph and spin-wait.

Install: get NVIDIA's TensorRT, and put its trtexec on PATH
"""

from __future__ import annotations

import json
import re
import resource
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_file
import onnx_forms
import programs
from cache import cached, chip
from job import Engine, Job, Loader, Stream, UnsupportedError
from trtexec import Trtexec, read_times, version

if TYPE_CHECKING:
    from job import Array

FIRST_WITH_INT64, FIRST_WITH_WHOLE_WORKSPACE = (9,), (8, 4)
ONE_RUN = ("--warmUp=0", "--duration=0", "--iterations=1")
# Each turn is a new process, whose GPU has had time to slow its clock.
WARM_UP_MS = 200


def _precision(job: Job, trtexec: Trtexec) -> str:
    lacking = job.precision == "bf16" and not trtexec.offered("--bf16")
    precision = "tf32" if lacking or (job.precision == "int8" and not onnx_forms.is_quantised(job)) else job.precision
    return "fp32" if precision == "tf32" and not trtexec.offered("--noTF32") else precision


def _build(job: Job, trtexec: Trtexec, precision: str, folder: Path) -> None:
    options = trtexec.offered("--noTF32" if precision == "fp32" else f"--{precision}")
    model = onnx_forms.fixed(job)
    # From version 11 the model's own types decide.
    source = onnx_file.write(
        onnx_forms.in_fp16(model) if precision == "fp16" and not options else model, folder / "m.onnx"
    )
    options += trtexec.offered("--explicitBatch", "--builderOptimizationLevel=5")
    options += ["--workspace=4096"] if version(trtexec.usage) < FIRST_WITH_WHOLE_WORKSPACE else []
    options += trtexec.first_offered("--skipInference", "--buildOnly")
    programs.run(trtexec.path, f"--onnx={source.name}", "--saveEngine=engine", *options, folder=folder)
    source.unlink()


def load(job: Job, trtexec: Trtexec, precision: str, engine: Path) -> Engine:
    release, given = version(trtexec.usage), []
    for index, (name, array) in enumerate(job.inputs.items()):
        narrow = array.dtype == np.int64 and release < FIRST_WITH_INT64
        (array.astype(np.int32) if narrow else array).tofile(job.folder / f"trt-input{index}")
        given.append(f"{name}:trt-input{index}")

    def execute(*options: str) -> str:
        files = f"--loadEngine={engine}", f"--loadInputs={','.join(given)}", "--exportTimes=trt-times.json"
        return programs.run(trtexec.path, *files, *options, folder=job.folder)

    def run() -> list[Array]:
        execute(*ONE_RUN, *trtexec.transfers(on=True), "--exportOutput=trt-output.json")
        text = re.sub(r"(?<= )(-?)inf\b", r"\1Infinity", (job.folder / "trt-output.json").read_text())
        values = {port["name"]: port["values"] for port in json.loads(re.sub(r"(?<= )-?nan\b", "NaN", text))}
        return [np.array(values[name], like.dtype).reshape(like.shape) for name, like in job.outputs.items()]

    def times(count: int, *options: str) -> dict[str, Any]:
        streams = trtexec.first_offered(f"--infStreams={job.streams}", f"--streams={job.streams}")
        steady = f"--warmUp={WARM_UP_MS}", "--duration=0", f"--iterations={count}"
        execute(*steady, *streams, *trtexec.offered("--useCudaGraph", "--useSpinWait"), *options)
        return read_times(job.folder / "trt-times.json", count * job.streams)

    def time(_: int, timed: int) -> dict[str, Any]:
        # Without --exposeDMA, one run's transfers would hide behind another's kernels.
        whole = times(timed, *trtexec.transfers(on=True), *trtexec.offered("--exposeDMA"))
        whole["device"]["compute"] = times(timed, *trtexec.transfers(on=False))["device"]["compute"]
        return whole

    def first_run() -> dict[str, float]:
        log = execute(*ONE_RUN, *trtexec.transfers(on=True), *trtexec.offered("--noCudaGraph"))
        if not (steps := re.findall(r"Engine (?:loaded|deserialized) in ([\d.e+-]+) sec", log)):
            raise UnsupportedError("this trtexec does not tell its load time")
        (first,) = read_times(job.folder / "trt-times.json", 1)["seconds"]
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
        return {"load_ms": sum(map(float, steps)) * 1e3, "first_ms": first * 1e3, "peak_bytes": peak}

    settings = "fixed shapes, CUDA graph, spin-wait, timed by trtexec; compute time from runs without transfers"
    return Engine(".".join(map(str, release)), precision, settings, lambda: Stream(run), "cuda", time, first_run)


def prepare(job: Job) -> list[Loader]:
    trtexec = Trtexec.find()
    precision = _precision(job, trtexec)
    # Version 7 does not say which it is, so the program's own size and date stand in.
    program = Path(trtexec.path).stat()
    key = [version(trtexec.usage), program.st_size, program.st_mtime, chip("cuda"), job.shapes, precision]
    folder = cached(job, "trt", key, partial(_build, job, trtexec, precision))
    return [partial(load, job, trtexec, precision, folder / "engine")]
