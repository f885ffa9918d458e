"""OpenVINO: on the CPU, with the latency hint, fixed shapes and shared buffers.

Install: pip install openvino
"""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING

from job import Engine, Job, Loader, Stream

if TYPE_CHECKING:
    from job import Array

# Its model converter reports usage over the network when it is imported. The runtime does without it.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402

HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def load(job: Job) -> Engine:
    core = ov.Core()
    model = core.read_model(job.model)
    model.reshape(job.shapes)
    # Left to itself, it takes bf16 for the float layers wherever the CPU has that.
    native = job.precision in HINTS and job.precision.upper() in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    precision = job.precision if native else "fp32"
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": str(job.streams),
        "INFERENCE_NUM_THREADS": job.threads * job.streams,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": HINTS[precision],
    }
    compiled = core.compile_model(model, "CPU", settings)

    def stream() -> Stream:
        request = compiled.create_infer_request()
        for name, array in job.inputs.items():
            request.set_tensor(name, ov.Tensor(array, shared_memory=True))

        def run() -> list[Array]:
            results = request.infer(share_outputs=True)
            return [results[name] for name in job.outputs]

        return Stream(run)

    return Engine(ov.get_version().split("-")[0], precision, "latency hint, fixed shapes, shared buffers", stream)


def prepare(job: Job) -> list[Loader]:
    return [partial(load, job)]
