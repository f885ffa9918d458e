"""PyTorch compiled: torch.compile with frozen weights. It needs a C++ compiler, or Triton on a GPU.

Install: pip install torch
"""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import cache
import torch
import torch_peer
from job import Job, Loader


def prepare(job: Job) -> list[Loader]:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.writable_root(job) / "inductor")
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    device = "cuda" if job.device == "cuda" else "cpu"
    mode = "max-autotune-no-cudagraphs" if device == "cuda" else "default"

    def compiled(module: Any, inputs: list[torch.Tensor]) -> Any:
        program = torch.compile(module, mode=mode, dynamic=False)
        program(*inputs)
        return program

    load = partial(torch_peer.load, job, f"Inductor's {mode} mode, frozen", compiled, channels_last=True)
    # The code stays in Inductor's own cache. The entry holds the time that it took to fill that.
    key = [torch.__version__, cache.chip(device), job.threads, job.shapes, job.precision]
    cache.cached(job, "torch-compile", key, lambda _: load())
    return [load]
