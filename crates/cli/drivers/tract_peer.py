"""tract: on the CPU, optimised for fixed shapes, with its state kept between runs.

Install: pip install tract
"""

from __future__ import annotations

from functools import partial

import tract
from job import Engine, Job, Loader, Stream, UnsupportedError


def load(job: Job) -> Engine:
    model = tract.onnx().load(job.model)
    names = [model.input_name(index) for index in range(model.input_count())]
    for index, array in enumerate(job.inputs[name] for name in names):
        element = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.itemsize}"
        model.set_input_fact(index, ",".join([*map(str, array.shape), element]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    runnable = model.into_model().into_runnable()

    def stream() -> Stream:
        state, inputs = runnable.spawn_state(), [tract.Tensor.from_numpy(job.inputs[name]) for name in names]
        return Stream(lambda: [output.to_numpy() for output in state.run(inputs)])

    return Engine(tract.version(), "fp32", "fixed shapes, kept state", stream)


def prepare(job: Job) -> list[Loader]:
    if job.threads > 1:
        raise UnsupportedError(f"its Python package runs on one thread, and rtvm has {job.threads}; pass --threads 1")
    return [partial(load, job)]
