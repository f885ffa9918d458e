"""ONNX Runtime with TensorRT: its TensorRT provider at the highest builder level, with the engine built beforehand.

Install: pip install 'onnxruntime-gpu[cuda,cudnn]' tensorrt
"""

from __future__ import annotations

import contextlib
import importlib
import os
from functools import partial
from pathlib import Path

import onnx_forms
import onnxruntime as ort
import ort_peer
from cache import cached, chip
from job import Job, Loader

TENSORRT = "TensorrtExecutionProvider"


def prepare(job: Job) -> list[Loader]:
    ort_peer.require(TENSORRT)
    library = ""
    # Importing pip's package loads its libraries, which the provider would not find by itself.
    with contextlib.suppress(ImportError):
        library = importlib.import_module("tensorrt").__version__
    precision = job.precision if job.precision != "int8" or onnx_forms.is_quantised(job) else "tf32"
    if precision == "fp32":
        # The provider has no switch for TF32.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    model = ort_peer.model_file(job)

    def providers(folder: Path, *, graph: bool) -> ort_peer.Providers:
        options = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(folder)}
        options |= {"trt_builder_optimization_level": "5", "trt_cuda_graph_enable": str(graph)}
        options |= {f"trt_{precision}_enable": "True"} if precision in ("fp16", "bf16", "int8") else {}
        return [(TENSORRT, options), (ort_peer.CUDA, {"use_tf32": str(int(precision != "fp32"))})]

    def build(folder: Path) -> None:
        ort_peer.open_session(job, model, providers(folder, graph=False)).run(None, job.inputs)

    folder = cached(job, "ort-trt", [ort.__version__, library, chip("cuda"), job.shapes, precision], build)
    settings = {graph: "builder level 5" + ", CUDA graph" * graph for graph in ort_peer.graph_choices(job)}
    return [
        partial(ort_peer.load, job, model, providers(folder, graph=graph), precision, words)
        for graph, words in settings.items()
    ]
