"""Keeps what a peer converts, builds or tunes, for each user."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx_file
from job import Job

# A new layout takes a new folder, so that no version reads another's entries.
LAYOUT = "peers-1"
SECONDS = "seconds.json"


def root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RTVM_CACHE_DIR") or Path(home) / "rtvm").absolute() / LAYOUT


@functools.cache
def _digest(model: Path) -> str:
    """Of the model, its external data, and the code that converts it."""
    digest = hashlib.sha256()
    for path in [model, *onnx_file.external_files(model), *sorted(Path(__file__).parent.glob("*.py"))]:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def chip(device: str) -> str:
    """For the key of anything that was compiled or measured for this machine."""
    if device == "cpu":
        facts = re.findall(
            r"^(?:model name|flags|Features|CPU part|isa)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M
        )
        return " ".join([platform.machine(), *sorted(set(facts))])
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        cards = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    except OSError:
        cards = platform.node()
    return f"{cards} {os.environ.get('CUDA_VISIBLE_DEVICES', '')}"


def writable_root(job: Job) -> Path:
    try:
        root().mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return job.folder
    return root() if os.access(root(), os.W_OK) else job.folder


def cached(job: Job, kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """A folder that `make` has filled, now or earlier. `key` is all that its contents depend on but the model."""
    parent = writable_root(job)
    folder = parent / f"{kind}-{hashlib.sha256(json.dumps([_digest(job.model), key]).encode()).hexdigest()[:24]}"
    if not (folder / SECONDS).exists():
        with tempfile.TemporaryDirectory(prefix=f"unfinished-{kind}-", dir=parent) as scratch:
            unfinished, started = Path(scratch) / "entry", time.perf_counter()
            unfinished.mkdir()
            make(unfinished)
            (unfinished / SECONDS).write_text(json.dumps(time.perf_counter() - started))
            # Another process may have made the same entry meanwhile.
            if not (folder / SECONDS).exists():
                unfinished.rename(folder)
    job.preparations.append(json.loads((folder / SECONDS).read_text()))
    return folder
