"""PyTorch: the model's layers as its own functions, eager or frozen on the CPU, and as one CUDA graph on a GPU.

Install: pip install torch
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
import torch_module
from job import Engine, Job, Loader, MissingError, Stream
from torch_module import Form

if TYPE_CHECKING:
    from job import Array

TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# Before a capture, in which cuDNN could not choose its algorithms.
RUNS_BEFORE_CAPTURE = 3
Optimiser = Callable[[Any, list[torch.Tensor]], Any]


def _placed(job: Job, form: Form) -> list[torch.Tensor]:
    return [form.place(torch.from_numpy(array)) for array in job.inputs.values()]


def _cpu_stream(job: Job, module: Any, form: Form) -> Stream:
    # Both hold for the calling thread alone.
    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)

    def run() -> list[Array]:
        return [(x.float() if x.is_floating_point() else x).contiguous().numpy() for x in module(*_placed(job, form))]

    return Stream(run)


def _cuda_stream(job: Job, module: Any, form: Form) -> Stream:
    torch.set_grad_enabled(False)
    sources = [torch.from_numpy(array).pin_memory() for array in job.inputs.values()]
    results = [torch.from_numpy(array).pin_memory() for array in job.outputs.values()]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    inputs, staged = _placed(job, form), [source.cuda() for source in sources]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(RUNS_BEFORE_CAPTURE):
            module(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        outputs = module(*inputs)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(4)]

    def run() -> list[Array]:
        with torch.cuda.stream(stream):
            marks[0].record()
            # A direct copy would change the type and layout on the host.
            for source, stage, placed in zip(sources, staged, inputs, strict=True):
                placed.copy_(stage.copy_(source, non_blocking=True))
            marks[1].record()
            graph.replay()
            marks[2].record()
            for result, output in zip(results, outputs, strict=True):
                result.copy_(output.to(result.dtype), non_blocking=True)
            marks[3].record()
        stream.synchronize()
        return [result.numpy() for result in results]

    def phases() -> dict[str, float]:
        seconds = (start.elapsed_time(end) / 1e3 for start, end in pairwise(marks))
        return dict(zip(("upload", "compute", "download"), seconds, strict=True))

    # The graph reads the module's weights and does not keep them alive.
    run.module = module  # type: ignore[attr-defined]
    return Stream(run, phases)


def _precision(job: Job) -> str:
    if job.device == "cuda":
        return "tf32" if job.precision == "int8" else job.precision
    # Without the instructions, a narrow type is many times slower than fp32.
    native = job.precision in TYPES and getattr(torch.ops.mkldnn, f"_is_mkldnn_{job.precision}_supported")()
    return job.precision if native else "fp32"


def load(job: Job, way: str, optimise: Optimiser | None, *, channels_last: bool, cudnn_relu: bool = False) -> Engine:
    on_gpu, precision = job.device == "cuda", _precision(job)
    if on_gpu and not torch.cuda.is_available():
        raise MissingError("this PyTorch sees no GPU")
    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    form = Form("cuda" if on_gpu else "cpu", TYPES.get(precision, torch.float32), channels_last, cudnn_relu)
    module = torch_module.build(job.model, job.inputs, form).eval()
    module = optimise(module, _placed(job, form)) if optimise else module
    settings = way + ", CUDA graph" * on_gpu + ", channels-last" * channels_last + ", fused convolutions" * cudnn_relu
    stream = partial(_cuda_stream if on_gpu else _cpu_stream, job, module, form)
    return Engine(str(torch.__version__), precision, settings, stream, form.device)


def _frozen(module: Any, inputs: list[torch.Tensor]) -> Any:
    """Packs the convolutions' weights for oneDNN, and keeps its layout between them."""
    return torch.jit.optimize_for_inference(torch.jit.trace(module, inputs, check_trace=False))


def _has_images(job: Job) -> bool:
    return any(array.ndim == 4 for array in job.inputs.values())


def prepare(job: Job) -> list[Loader]:
    layouts = [True, False] if _has_images(job) else [False]
    fusions = [False, True] if job.device == "cuda" and _has_images(job) else [False]
    eager = partial(load, job, "eager", None)
    loaders: list[Loader] = [
        partial(eager, channels_last=last, cudnn_relu=fuse) for last in layouts for fuse in fusions
    ]
    if job.device != "cuda":
        loaders.append(partial(load, job, "frozen TorchScript", _frozen, channels_last=False))
    return loaders
