"""The parts of the benchmark. Each adds to the results in the work folder, and writes them all out again."""

import hashlib
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from models.recipes import RECIPES, export
from models.weights import Array

from ..process import BenchmarkError, Deadline, device_line
from .cases import IN_INT8, TOLERANCES, Case, reference
from .command import Rtvm
from .report import PASSED, TARGETS, TUNED, WGPU, Results

# Leaves time to start and to write the results within ten minutes.
PART_SECONDS = 560
RANDOM_SCHEDULES_FOR_A_TEMPLATE, RANDOM_SCHEDULES_FOR_A_TASK = 8, 2
# An odd batch leaves partial tiles.
CHECKED_BATCHES = (1, 3)
BUILT_MODELS = Path(__file__).resolve().parents[2] / "models"


@dataclass(frozen=True)
class Settings:
    binary: Path
    device: str
    models: list[str]
    budget: int
    runs: int
    work: Path
    out: Path


class Benchmark:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.failures = 0
        """Of rtvm and the baseline. Other peers may fail."""
        self._rtvm = Rtvm(settings.binary, settings.device, settings.work, Deadline(PART_SECONDS))
        self._exported: dict[str, Path] = {}
        self._is_simulated = "simulated" in device_line(settings.binary, settings.device)
        hardware = self._rtvm.hardware(self._model(settings.models[0]))
        self._chip = re.sub(r"[^a-z0-9]+", "-", hardware.lower()).strip("-")
        # Results of another build or another device must never be mixed in.
        build = hashlib.sha256(settings.binary.read_bytes()).hexdigest()[:12]
        self._folder = settings.work / f"{self._chip}-{build}"
        self._folder.mkdir(parents=True, exist_ok=True)
        setting = {"device": hardware, "rtvm": f"{self._rtvm.version()}, SHA-256 {build}"}
        self.results = Results(setting, on_gpu=settings.device == "cuda" and not self._is_simulated)
        if (self._folder / "results.json").exists():
            self.results.resume(self._folder / "results.json")

    def run(self, part: str) -> None:
        if self._is_simulated and part != "templates":
            raise BenchmarkError(
                "the device is a simulation, whose times mean nothing; only the part 'templates' runs on it"
            )
        self._rtvm = replace(self._rtvm, deadline=Deadline(PART_SECONDS))
        if part == "templates":
            self._check(part, partial(self._rtvm.check_templates, RANDOM_SCHEDULES_FOR_A_TEMPLATE))
        elif part == "models":
            for model in self._settings.models:
                for precision in TOLERANCES:
                    self._check(f"{model}-{precision}", partial(self._check_model, model, precision))
        elif part == "wgpu":
            for target in TARGETS:
                if target.engine == WGPU:
                    self._attempt(self.results.cases, target.part, partial(self._tune_and_time_wgpu, target.case))
        elif case := Case.parse(part):
            self._attempt(self.results.cases, part, partial(self._tune_and_time, case))
        else:
            _, precision = part.split("-")
            for batch in (1, 32):
                for model in self._settings.models:
                    self._survey(Case(model, precision, batch))

    def _model(self, name: str) -> Path:
        if name not in self._exported:
            dialect = replace(RECIPES[name].dialect, batch="batch")
            self._exported[name] = export(name, self._settings.work, seeded=True, dialect=dialect)
        return self._exported[name]

    def _file(self, case: Case) -> Path:
        if case.precision != "int8":
            return self._model(case.model)
        name = IN_INT8[case.model]
        if not (path := BUILT_MODELS / f"{name}.onnx").exists():
            raise BenchmarkError(f"there is no {path}; build it with `python -m models {name}` where ONNX Runtime is")
        return path

    def _reference(self, case: Case) -> Array:
        return reference(self._model(case.model), case)

    def _attempt(self, verdicts: dict[str, str], name: str, step: Callable[[], None]) -> None:
        try:
            step()
            verdicts[name] = PASSED
        except BenchmarkError as error:
            self.failures += 1
            verdicts[name] = f"failed: {error}"
        print(f"{name}: {verdicts[name]}", file=sys.stderr, flush=True)
        self._save()

    def _check(self, name: str, check: Callable[[], None]) -> None:
        self._attempt(self.results.checks, name, check)

    def _check_model(self, model: str, precision: str) -> None:
        self._rtvm.check_tasks(self._model(model), Case(model, precision, 1), RANDOM_SCHEDULES_FOR_A_TASK)
        for case in (Case(model, precision, batch) for batch in CHECKED_BATCHES):
            self._rtvm.verify(self._model(model), case, self._reference(case))

    def _bench(self, case: Case, peers: str, store: Path | None = None) -> None:
        path = self._folder / "times" / f"{case}.json"
        path.parent.mkdir(exist_ok=True)
        self._rtvm.bench(self._file(case), case, peers, self._settings.runs, path, store)
        self.results.take_times(case, path, tuned=store is not None)

    def _time(self, case: Case, store: Path | None = None) -> None:
        # PyTorch has no int8 convolutions on a GPU, so its nearest is the float model in fp16.
        if case.precision == "int8":
            self._survey(replace(case, precision="fp16"))
        self._rtvm.verify(self._file(case), case, self._reference(case), store)
        self._bench(case, "ort" if case.precision == "int8" else "torch", store)

    def _survey(self, case: Case) -> None:
        """A tuned case has its untuned time already."""
        if TUNED not in self.results.milliseconds.get(str(case), {}):
            self._attempt(self.results.cases, str(case), partial(self._time, case))

    def _tune_and_time(self, case: Case) -> None:
        # Starting from nothing makes the budget the whole of the tuning that the result had.
        folder = self._folder / str(case)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        store = folder / "tune.db"
        (folder / "tasks.txt").write_text(self._rtvm.tune(self._file(case), case, store, self._settings.budget))
        self._time(case, store)
        (folder / "best.jsonl").write_text(self._rtvm.best_records(store))
        # TensorRT's build may outlast the part, and that must not cost the times that are there.
        try:
            self._bench(case, "torch,ort,trt", store)
        except BenchmarkError as error:
            print(f"{case} has no times of the other peers: {error}", file=sys.stderr)

    def _tune_and_time_wgpu(self, case: Case) -> None:
        """On wgpu's first adapter, which is the same GPU if the machine has one."""
        rtvm, model, folder = replace(self._rtvm, device="wgpu"), self._file(case), self._folder / f"wgpu-{case}"
        if "(software)" in (adapter := rtvm.hardware(model)):
            raise BenchmarkError(f"wgpu finds only {adapter}; install the GPU's Vulkan driver")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        store, times = folder / "tune.db", folder / "times.json"
        (folder / "tasks.txt").write_text(rtvm.tune(model, case, store, self._settings.budget))
        rtvm.verify(model, case, self._reference(case), store)
        rtvm.bench(model, case, "", self._settings.runs, times, store)
        self.results.take_wgpu_time(case, times)

    def _save(self) -> None:
        out = self._settings.out
        out.mkdir(parents=True, exist_ok=True)
        self.results.save(self._folder / "results.json")
        self.results.save(out / "results.json")
        (out / "results.md").write_text(self.results.markdown())
        if times := sorted(self._folder.glob("times/*.json")):
            self._rtvm.report(times, [out / f"times.{extension}" for extension in ("html", "md", "json")])
        for table in self._folder.glob("*/tasks.txt"):
            shutil.copyfile(table, out / f"{table.parent.name}.txt")
        records = [path.read_text() for path in sorted(self._folder.glob("*/best.jsonl"))]
        if records:
            (out / "tuning-db").mkdir(exist_ok=True)
            (out / "tuning-db" / f"{self._chip}.jsonl").write_text("".join(records))
