"""What differs between trtexec 7 and 11: its options, its banner and its file of times."""

from __future__ import annotations

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import programs
from job import MissingError

PLACES = ("trtexec", "/usr/src/tensorrt/bin/trtexec")
# The keys of a phase's milliseconds, from version 8 and in version 7.
PHASES = {"upload": ("h2dMs", "inMs"), "compute": ("computeMs",), "download": ("d2hMs", "outMs")}


def version(usage: str) -> tuple[int, ...]:
    """The banner has `v8601` for 8.6.1 and `v100200` for 10.2.0. Version 7's has nothing."""
    found = re.search(r"TensorRT v(\d)(\d)(\d\d)\b", usage) or re.search(r"TensorRT v(\d\d)(\d\d)(\d\d)\b", usage)
    return tuple(map(int, found.groups())) if found else (7,)


def read_times(path: Path, count: int) -> dict[str, Any]:
    """The last `count` runs, as an answer. Before version 8.5 the file starts with the warm-up's."""
    rows = json.loads(path.read_text())[-count:]

    def seconds(*keys: str) -> list[float]:
        return [next(row[key] for key in keys if key in row) / 1e3 for row in rows]

    device = {phase: seconds(*keys) for phase, keys in PHASES.items()}
    device["enqueue"] = [end - start for start, end in zip(seconds("startEnqMs"), seconds("endEnqMs"), strict=True)]
    wall = max(seconds("endD2hMs", "endOutMs")) - min(seconds("startH2dMs", "startInMs"))
    return {"seconds": seconds("latencyMs"), "wall_seconds": wall, "device": device}


@dataclass(frozen=True)
class Trtexec:
    path: str
    usage: str

    @classmethod
    def find(cls) -> Trtexec:
        found = next(filter(None, map(shutil.which, PLACES)), None)
        if found is None:
            raise MissingError("there is no trtexec on PATH")
        path = str(Path(found).absolute())
        usage = programs.run(path, "--help", folder=Path.cwd(), check=False)
        if "--onnx" not in usage:
            raise MissingError(f"{path} does not start: {usage[-300:]}")
        return cls(path, usage)

    def offered(self, *options: str) -> list[str]:
        """Those that this version lists. It stops at one that it does not know."""
        return [option for option in options if re.search(rf"^\s*{option.split('=')[0]}\b", self.usage, re.MULTILINE)]

    def first_offered(self, *options: str) -> list[str]:
        return self.offered(*options)[:1]

    def transfers(self, *, on: bool) -> list[str]:
        """They are on by default up to version 10, and off from 11."""
        return self.offered("--includeDataTransfers" if on else "--noDataTransfers")
