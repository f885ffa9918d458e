"""ONNX Runtime: every graph optimisation, fixed shapes, spinning threads and bound buffers, on the CPU or CUDA.

Install: pip install onnxruntime
Install for cuda: pip install 'onnxruntime-gpu[cuda,cudnn]'
"""

from __future__ import annotations

import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_file
import onnx_forms
import onnxruntime as ort
from cache import cached
from job import Engine, Job, Loader, MissingError, Stream

if TYPE_CHECKING:
    from job import Array

CUDA = "CUDAExecutionProvider"
ERRORS_ONLY = 3
Providers = list[tuple[str, dict[str, str]]]


def model_file(job: Job, *, fp16: bool = False) -> Path:
    if not fp16 and not onnx_forms.has_overridable_weights(job):
        return job.model

    def rewrite(folder: Path) -> None:
        model = onnx_forms.plain(job)
        onnx_file.write(onnx_forms.in_fp16(model) if fp16 else model, folder / "model.onnx")

    return cached(job, "ort", fp16, rewrite) / "model.onnx"


def require(provider: str) -> None:
    if provider not in ort.get_available_providers():
        raise MissingError(f"this onnxruntime has no {provider}")
    # Finds CUDA's and cuDNN's libraries where pip puts them.
    getattr(ort, "preload_dlls", lambda: None)()


def open_session(job: Job, model: Path, providers: Providers) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = job.threads
    options.inter_op_num_threads = 1
    options.log_severity_level = ERRORS_ONLY
    for name, extent in job.dimensions.items():
        options.add_free_dimension_override_by_name(name, extent)
    session = ort.InferenceSession(str(model), options, providers=providers)
    # When a provider's libraries do not load, or it fails in a run, ONNX Runtime quietly takes the next.
    session.disable_fallback()
    if session.get_providers()[0] != providers[0][0]:
        raise MissingError(f"onnxruntime's {providers[0][0]} does not load; it needs NVIDIA's driver and libraries")
    return session


def open_stream(job: Job, session: Any, device: str) -> Stream:
    binding = session.io_binding()
    # ONNX Runtime never writes to the buffer of an output that is one of the inputs.
    results = [job.inputs.get(name, array).copy() for name, array in job.outputs.items()]
    # On the CPU these are the arrays' own memory.
    inputs = [(array, ort.OrtValue.ortvalue_from_numpy(array, device, 0)) for array in job.inputs.values()]
    outputs = [ort.OrtValue.ortvalue_from_numpy(array, device, 0) for array in results]
    for name, (_, value) in zip(job.inputs, inputs, strict=True):
        binding.bind_ortvalue_input(name, value)
    for name, value in zip(job.outputs, outputs, strict=True):
        binding.bind_ortvalue_output(name, value)
    marks: list[float] = []

    def run_on_cpu() -> list[Array]:
        session.run_with_iobinding(binding)
        return results

    def run_on_gpu() -> list[Array]:
        marks[:] = [time.perf_counter()]
        for array, value in inputs:
            value.update_inplace(array)
        marks.append(time.perf_counter())
        session.run_with_iobinding(binding)
        marks.append(time.perf_counter())
        arrays = [value.numpy() for value in outputs]
        marks.append(time.perf_counter())
        return arrays

    def phases() -> dict[str, float]:
        return dict(zip(("upload", "compute", "download"), (b - a for a, b in pairwise(marks)), strict=True))

    return Stream(run_on_cpu) if device == "cpu" else Stream(run_on_gpu, phases)


def load(job: Job, model: Path, providers: Providers, precision: str, settings: str) -> Engine:
    device = "cpu" if providers[0][0] == "CPUExecutionProvider" else "cuda"
    stream = partial(open_stream, job, open_session(job, model, providers), device)
    clock = "" if device == "cpu" else ", phases by the host's clock"
    return Engine(ort.__version__, precision, f"all optimisations, bound buffers, {settings}{clock}", stream, device)


def graph_choices(job: Job) -> list[bool]:
    """A model with a node on the CPU cannot be a CUDA graph, and a graph is tied to one stream's buffers."""
    return [True, False] if job.streams == 1 else [False]


def prepare(job: Job) -> list[Loader]:
    if job.device != "cuda":
        return [partial(load, job, model_file(job), [("CPUExecutionProvider", {})], "fp32", "spinning threads")]
    require(CUDA)
    precision = job.precision if job.precision in ("fp32", "fp16") else "tf32"
    model, loaders = model_file(job, fp16=precision == "fp16"), list[Loader]()
    for graph in graph_choices(job):
        for nhwc in (False, True):
            switches = {"use_tf32": precision != "fp32", "enable_cuda_graph": graph, "prefer_nhwc": nhwc}
            options = {name: str(int(on)) for name, on in switches.items()} | {"cudnn_conv_algo_search": "EXHAUSTIVE"}
            settings = "cuDNN's exhaustive search" + ", CUDA graph" * graph + ", channels-last" * nhwc
            loaders.append(partial(load, job, model, [(CUDA, options)], precision, settings))
    return loaders
