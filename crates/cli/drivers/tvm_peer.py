"""TVM untuned: Relax's fusion and default schedules, compiled for this very chip.

Install: pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post0 onnx
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_file
import onnx_forms
import tvm
from cache import cached, chip
from job import Engine, Job, Loader, MissingError, Stream
from tvm import relax

if TYPE_CHECKING:
    from job import Array

Schedule = Callable[[Any, Any], tuple[Any, str]]
"""Takes the fused module and the target. Gives the scheduled module, and words on it."""


def _device(job: Job) -> str:
    return "cuda" if job.device == "cuda" else "cpu"


def _precision(job: Job) -> str:
    return "fp16" if job.device == "cuda" and job.precision == "fp16" else "fp32"


def _target(job: Job) -> Any:
    if job.device == "cuda":
        return tvm.target.Target.from_device(tvm.cuda())
    return tvm.target.Target(
        {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": job.threads}
    )


def _fused(job: Job, folder: Path, *, channels_last: bool) -> Any:
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx_forms.in_fp16(onnx_forms.fixed(job)) if _precision(job) == "fp16" else onnx_forms.fixed(job)
    module = from_onnx(onnx.load(onnx_file.write(model, folder / "model.onnx")))
    (folder / "model.onnx").unlink()
    passes = relax.transform
    layout = [passes.ConvertLayout({"relax.nn.conv2d": ["NHWC", "HWIO"]})] if channels_last else []
    steps = [passes.CanonicalizeBindings(), passes.FoldBatchnormToConv2D(), passes.FoldConstant()]
    steps += [passes.DecomposeOpsForInference(), *layout, passes.CanonicalizeBindings(), relax.get_pipeline("zero")]
    return tvm.transform.Sequential([*steps, passes.DeadCodeElimination()])(module)


def load(job: Job, folder: Path) -> Engine:
    library, device = tvm.runtime.load_module(str(folder / "model.so")), tvm.device(_device(job))

    def stream() -> Stream:
        main = relax.VirtualMachine(library, device)["main"]
        inputs = [(array, tvm.runtime.tensor(array, device)) for array in job.inputs.values()]
        tensors, uploads = [tensor for _, tensor in inputs], inputs if job.device == "cuda" else []

        def run() -> list[Array]:
            for array, tensor in uploads:
                tensor.copyfrom(array)
            results = main(*tensors)
            return [result.numpy() for result in ([results] if len(job.outputs) == 1 else results)]

        return Stream(run)

    return Engine(tvm.__version__, _precision(job), (folder / "settings.txt").read_text(), stream, _device(job))


def compiled(job: Job, key: object, schedule: Schedule, *, channels_last: bool) -> Loader:
    if job.device == "cuda" and not tvm.cuda().exist:
        raise MissingError("this TVM sees no GPU")
    # Each stream has workers of its own, which TVM would pin to the same cores.
    os.environ.update(TVM_NUM_THREADS=str(job.threads), TVM_BIND_THREADS=str(int(job.streams == 1)))

    def build(folder: Path) -> None:
        with _target(job) as target:
            module, settings = schedule(_fused(job, folder, channels_last=channels_last), target)
            program = tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))
        program.export_library(str(folder / "model.so"))
        (folder / "settings.txt").write_text(settings + ", channels-last" * channels_last)

    facts = [tvm.__version__, chip(_device(job)), job.threads, job.shapes, _precision(job), channels_last, key]
    return partial(load, job, cached(job, "tvm", facts, build))


def prepare(job: Job) -> list[Loader]:
    return [compiled(job, "untuned", lambda module, _: (module, "default schedules"), channels_last=False)]
