"""Checks, tunes and times rtvm on a GPU, beside PyTorch and, where they are installed, TensorRT and ONNX Runtime."""

import argparse
import sys
from pathlib import Path

from models.recipes import FULL_SIZE, RECIPES

from ..process import BenchmarkError
from .cases import TOLERANCES, Case
from .parts import Benchmark, Settings
from .report import PASSED, TARGETS

CHECKS = ["templates", "models"]
SURVEYS = [f"untuned-{precision}" for precision in TOLERANCES]
TARGET_CASES = [*dict.fromkeys(str(target.case) for target in TARGETS), "yolov6n-int8-b1", "wgpu"]
LONGEST_BUDGET = 300
WORK = Path(__file__).resolve().parents[2] / "target" / "gpu-benchmark"

PARTS = f"""parts, each stopped within ten minutes:
  templates           every kernel template against the reference, with default and random schedules
  models              every model at each precision: right, and wholly on the device
  untuned-PRECISION   every model untuned beside PyTorch, at batch 1 and 32
  MODEL-PRECISION-bN  tunes one case, and times it beside all the peers
  wgpu                tunes and times resnet50-fp32-b32 on wgpu, to set against that part

With no part named, it runs: {" ".join(CHECKS + TARGET_CASES + SURVEYS)}
Checks come first, and nothing is timed once one has failed. Results add up over commands that use one binary."""


def parse() -> tuple[Settings, list[str]]:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "python3 -m benches.gpu", description=__doc__, epilog=PARTS, formatter_class=layout
    )
    add = parser.add_argument
    add("rtvm", type=Path, help="a release build of the rtvm command")
    add("parts", nargs="*", metavar="PART")
    add("--out", type=Path, default=WORK / "out", help="for the results; default: %(default)s")
    add("--work", type=Path, default=WORK, help="for models, stores and the results of earlier parts")
    add("--budget", type=int, default=120, metavar="SECONDS", help="of tuning for each case; default: %(default)s")
    add("--runs", type=int, default=500, help="timed runs of each engine; default: %(default)s")
    add("--models", default=",".join(FULL_SIZE), metavar="A,B", help="what 'models' and 'untuned-' cover; default: all")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a dry run of this script")
    given = parser.parse_intermixed_args()

    parts, models = given.parts or CHECKS + TARGET_CASES + SURVEYS, given.models.split(",")
    known = f"the models are {', '.join(RECIPES)}; the precisions are {', '.join(TOLERANCES)}"
    for part in parts:
        if part not in [*CHECKS, *SURVEYS, "wgpu"] and not Case.parse(part):
            parser.error(f"'{part}' is no part; see --help ({known})")
    if not set(models) <= set(RECIPES):
        parser.error(f"--models names an unknown model ({known})")
    if not 1 <= given.budget <= LONGEST_BUDGET or given.runs < 1:
        parser.error(f"--budget must be 1 to {LONGEST_BUDGET}, and --runs at least 1")
    settings = Settings(given.rtvm.resolve(), given.device, models, given.budget, given.runs, given.work, given.out)
    return settings, sorted(parts, key=lambda part: part not in CHECKS)


def main() -> int:
    settings, parts = parse()
    try:
        benchmark = Benchmark(settings)
        for part in parts:
            failed = [name for name, verdict in benchmark.results.checks.items() if verdict != PASSED]
            if failed and part not in CHECKS:
                raise BenchmarkError(f"nothing is timed, since these checks failed: {', '.join(failed)}")
            benchmark.run(part)
    except (BenchmarkError, ImportError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(benchmark.results.markdown())
    print(f"The results are in {settings.out}", file=sys.stderr)
    return 1 if benchmark.failures else 0


if __name__ == "__main__":
    sys.exit(main())
