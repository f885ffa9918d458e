"""The checks so far, and each target marked. `rtvm bench` reports the times."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..process import BenchmarkError
from .cases import Case

FORMAT = 1
PASSED = "passed"
UNTUNED, TUNED, BASELINE = "rtvm untuned", "rtvm tuned", "PyTorch"
WGPU = "rtvm tuned on wgpu, against CUDA"


@dataclass(frozen=True)
class Target:
    case: Case
    engine: str
    speed_up: float | None = None
    """Over the baseline."""
    milliseconds: float | None = None
    baseline: str = BASELINE

    @property
    def part(self) -> str:
        return "wgpu" if self.engine == WGPU else str(self.case)


# Set for an H100, after at most five minutes of tuning.
TARGETS = [
    Target(Case("resnet18", "fp16", 1), TUNED, speed_up=1.3),
    Target(Case("resnet18", "fp16", 1), TUNED, milliseconds=0.20),
    Target(Case("resnet18_v2", "fp32", 1), TUNED, speed_up=1.3),
    Target(Case("resnet18_v2", "fp32", 1), UNTUNED, speed_up=1.0),
    Target(Case("resnet18_v2", "tf32", 1), TUNED, speed_up=1.3),
    Target(Case("resnet18_v2", "tf32", 1), UNTUNED, speed_up=1.0),
    Target(Case("resnet50", "fp16", 1), TUNED, speed_up=1.3),
    Target(Case("resnet50", "fp16", 1), TUNED, milliseconds=0.45),
    Target(Case("resnet18", "fp16", 32), TUNED, speed_up=1.0),
    Target(Case("resnet50", "fp16", 32), TUNED, speed_up=1.0),
    Target(Case("resnet50", "fp32", 32), WGPU, speed_up=0.5, baseline=TUNED),
]


@dataclass
class Results:
    setting: dict[str, str]
    """The device and the versions."""
    on_gpu: bool
    checks: dict[str, str] = field(default_factory=dict)
    """`passed`, or why not."""
    cases: dict[str, str] = field(default_factory=dict)
    """Likewise, for the cases that were timed."""
    milliseconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """What the targets are about, by case and engine: the median time, on a GPU without transfers."""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n")

    def resume(self, path: Path) -> None:
        """Takes over the results that earlier parts left in `path`."""
        stored = json.loads(path.read_text())
        if stored["format"] != FORMAT:
            raise BenchmarkError(f"{path} has format {stored['format']}, and this script reads format {FORMAT}")
        self.checks, self.cases, self.milliseconds = stored["checks"], stored["cases"], stored["milliseconds"]

    def take_times(self, case: Case, path: Path, *, tuned: bool) -> None:
        """From a file of `rtvm bench --json`. rtvm and the baseline must have times; other peers may fail."""
        (result,) = json.loads(path.read_text())["results"]
        rows = {row["name"]: row for row in result["engines"]}
        names = {"rtvm": TUNED if tuned else UNTUNED, "rtvm-untuned": UNTUNED, "torch": BASELINE}
        self.milliseconds[str(case)] = self.milliseconds.get(str(case), {}) | {
            names[name]: row["device_ms"]["compute"] if self.on_gpu else row["latency_ms"]["median"]
            for name, row in rows.items()
            if name in names and "latency_ms" in row
        }
        baseline = rows.get("torch", {}) if case.precision != "int8" else {}
        if why := baseline.get("missing") or baseline.get("failed"):
            raise BenchmarkError(f"{BASELINE}: {why}")

    def take_wgpu_time(self, case: Case, path: Path) -> None:
        (result,) = json.loads(path.read_text())["results"]
        (row,) = (row for row in result["engines"] if row["name"] == "rtvm")
        self.milliseconds.setdefault(str(case), {})[WGPU] = row["device_ms"]["compute"]

    def verdict(self, target: Target) -> list[str]:
        """What was wanted, what was measured, and whether that is enough."""
        times = self.milliseconds.get(str(target.case), {})
        time, baseline = times.get(target.engine), times.get(target.baseline)
        if target.speed_up is not None:
            ratio = time and baseline and baseline / time
            wanted, found = f"at least {target.speed_up}x", ratio and (f"{ratio:.2f}x", ratio >= target.speed_up)
        else:
            limit = target.milliseconds or 0
            wanted, found = f"at most {limit:.2f} ms", time and (f"{time:.3f} ms", time <= limit)
        if self.cases.get(target.part, PASSED) != PASSED:
            return [wanted, "", "**failed**"]
        return [wanted, found[0], "met" if found[1] else "**missed**"] if found else [wanted, "", "not measured"]

    def markdown(self) -> str:
        title = "GPU benchmark" if self.on_gpu else "Dry run, which says nothing of any GPU"
        parts = [f"# {title}", "\n".join(f"- {key}: {value}" for key, value in self.setting.items())]
        for heading, verdicts in (("check", self.checks), ("case", self.cases)):
            if verdicts:
                parts += [
                    f"## {heading.title()}s",
                    _table([heading, "result"], [list(row) for row in verdicts.items()]),
                ]
        if self.on_gpu:
            rows = [[str(target.case), target.engine, *self.verdict(target)] for target in TARGETS]
            parts += ["## Targets for an H100", _table(["case", "engine", "wanted", "measured", "verdict"], rows)]
        if self.milliseconds:
            parts += ["The times are in `times.html`, `times.md` and `times.json`."]
        return "\n\n".join(parts) + "\n"


def _table(heading: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(heading), "|---" * len(heading) + "|", *map(line, rows)])
