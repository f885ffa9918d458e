"""The `rtvm` command under test."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.recipes import RECIPES
from models.weights import Array

from ..process import BenchmarkError, Deadline
from .cases import Case, require_close


@dataclass(frozen=True)
class Rtvm:
    binary: Path
    device: str
    folder: Path
    """For modules and arrays."""
    deadline: Deadline

    def _run(self, *arguments: str | Path) -> str:
        return self.deadline.run(self.binary, *arguments)

    def _options(self, case: Case) -> list[str]:
        inputs = RECIPES[case.model].inputs
        shapes = ",".join(f"{each.name}:{'x'.join(map(str, (case.batch, *each.shape)))}" for each in inputs)
        return ["--target", self.device, "--precision", case.precision, "--shapes", shapes, "--no-records"]

    def _inputs(self, case: Case) -> Path:
        arrays: dict[str, Any] = case.inputs()
        np.savez(self.folder / "inputs.npz", **arrays)
        return self.folder / "inputs.npz"

    def version(self) -> str:
        return self._run("--version").split()[-1]

    def hardware(self, model: Path) -> str:
        return str(json.loads(self._run("inspect", model, "--target", self.device, "--json"))["hardware"])

    def check_templates(self, trials: int) -> None:
        self._run("check", "--kernels", "--target", self.device, "--trials", str(trials))

    def check_tasks(self, model: Path, case: Case, trials: int) -> None:
        self._run("check", model, *self._options(case), "--inputs", self._inputs(case), "--trials", str(trials))

    def tune(self, model: Path, case: Case, store: Path, seconds: int) -> str:
        """The tuner's table of tasks."""
        return self._run("tune", model, *self._options(case), "--log", store, "--budget", f"{seconds}s")

    def best_records(self, store: Path) -> str:
        return self._run("db", "export", "--best", "--log", store)

    def verify(self, model: Path, case: Case, expected: Array, store: Path | None = None) -> None:
        """That the model runs wholly on the device, and is right."""
        module, outputs = self.folder / "module.rtvm", self.folder / "outputs.npz"
        records: list[str | Path] = ["--apply-best", "--log", store] if store else []
        self._run("compile", model, *self._options(case), *records, "-o", module)
        partitions = json.loads(self._run("inspect", module, "--json"))["partitions"]
        strays = [node for part in partitions if part["device"] != self.device for node in part["nodes"]]
        if strays:
            raise BenchmarkError(f"these nodes do not run on the {self.device} device: {', '.join(strays)}")
        self._run("run", module, "--no-records", "--inputs", self._inputs(case), "--outputs", outputs)
        with np.load(outputs) as results:
            require_close(case, results[case.output_name], expected)

    def bench(self, model: Path, case: Case, peers: str, runs: int, results: Path, store: Path | None = None) -> None:
        records: list[str | Path] = ["--apply-best", "--log", store, "--untuned"] if store else []
        effort = ["--runs", str(runs), "--warmup", str(runs // 5), "--first-runs", "0"]
        against: list[str | Path] = ["--against", peers, "--python", sys.executable] if peers else []
        against += ["--inputs", self._inputs(case)]
        self._run("bench", model, *self._options(case), *records, *against, *effort, "--json", results)

    def report(self, results: list[Path], files: list[Path]) -> None:
        """It has no deadline, so that a part which runs out of time keeps what it has finished."""
        Deadline().run(self.binary, "bench", "--from", *results, *(f"--report={file}" for file in files))
