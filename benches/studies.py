"""Reproduces a study on this machine's GPU, or else its CPU, and writes STUDY.html and STUDY.json."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from models.quantised import QUANTISED, export_quantised
from models.recipes import export

from .process import BenchmarkError, Deadline, device_line

ROOT = Path(__file__).resolve().parents[1]
BUDGET, QUICK_BUDGET = 300, 10
# What a peer may take to start, besides its tuning.
BUILD_SECONDS = 1800
QUICK_RUNS = ["--runs", "2", "--warmup", "0", "--first-runs", "0"]


@dataclass(frozen=True)
class Study:
    rtvm: Path
    target: str
    python: str
    budget: int
    quick: bool
    results: Path
    """The path of its files, without their extensions."""
    scratch: Path

    def model(self, name: str) -> Path:
        """The one in `models/`, or else a seeded one, which needs no network."""
        built = ROOT / "models" / f"{name}.onnx"
        write = export_quantised if name in QUANTISED else export
        return built if built.exists() else write(name, self.scratch, seeded=True)

    def batches(self, *sizes: int) -> list[str]:
        return ["--batch", ",".join(map(str, sizes[:3] if self.quick else sizes))]

    def gpu_peers(self, peers: str) -> str:
        return f",{peers}" if self.target == "cuda" else ""

    def run(self, command: str, *arguments: str | Path) -> str:
        return Deadline().run(self.rtvm, command, *arguments, "--target", self.target)

    def tune(self, model: Path, *options: str) -> list[str | Path]:
        """Tunes from nothing, and gives the options that apply the result."""
        store: list[str | Path] = ["--log", self.scratch / "tune.db", "--no-records", *options]
        self.run("tune", model, *store, "--budget", f"{self.budget}s")
        return ["--apply-best", *store]

    def bench(self, title: str, peers: str, *arguments: str | Path) -> None:
        files = ["--report", f"{self.results}.html", "--json", f"{self.results}.json", "--title", title]
        effort = QUICK_RUNS if self.quick else []
        against = ["--against", peers, "--python", self.python, "--peer-timeout", f"{self.budget + BUILD_SECONDS}s"]
        print(self.run("bench", *arguments, *against, *effort, *files))


def batch(study: Study) -> None:
    """AlexNet at batch 1 to 128, against PyTorch and ONNX Runtime"""
    sizes = study.batches(1, 2, 4, 8, 16, 32, 64, 128)
    study.bench("AlexNet by batch size", "torch,ort", study.model("alexnet"), *sizes)


def tuning(study: Study) -> None:
    """ResNet-18-v2 untuned and tuned, against TensorRT and TVM with the same budget"""
    model = study.model("resnet18_v2")
    os.environ.setdefault("RTVM_TVM_BUDGET", str(study.budget))
    study.bench("ResNet-18-v2, untuned and tuned", "trt,tvm,tvm-tuned,ort", model, *study.tune(model), "--untuned")


def precision(study: Study) -> None:
    """ResNet-50 in fp32 against fp16"""
    peers = "ort,torch" + study.gpu_peers("trt")
    study.bench("ResNet-50 in fp32 and fp16", peers, study.model("resnet50"), "--precision", "fp32,fp16")


def dynamic(study: Study) -> None:
    """One ResNet-18 module, tuned at batch 8, across its range of 1 to 32"""
    model, module = study.model("resnet18"), study.scratch / "resnet18.rtvm"
    shapes = [f"--{bound}-shapes=data:{size}x3x224x224" for bound, size in (("min", 1), ("opt", 8), ("max", 32))]
    study.run("compile", model, *study.tune(model, *shapes), "-o", module)
    sizes = study.batches(1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
    study.bench(
        "One ResNet-18 module from batch 1 to 32", "ort" + study.gpu_peers("trt"), module, "--no-records", *sizes
    )


def int8(study: Study) -> None:
    """YOLOv6-N in int8 beside fp32, with its profile"""
    model = study.model("yolov6n_int8")
    peers = "ort,trt" if study.target == "cuda" else "ort,openvino"
    study.bench("YOLOv6-N in int8", peers, model, study.model("yolov6n"))
    profile = study.run("run", model, "--profile", f"{study.results}.trace.json")
    Path(f"{study.results}.profile.txt").write_text(profile)


STUDIES: dict[str, Callable[[Study], None]] = {
    each.__name__: each for each in (batch, tuning, precision, dynamic, int8)
}


def parse() -> argparse.Namespace:
    table = "studies:\n" + "\n".join(f"  {name:11}{study.__doc__}" for name, study in STUDIES.items())
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "python3 -m benches.studies", description=__doc__, epilog=table, formatter_class=layout
    )
    add = parser.add_argument
    add("studies", nargs="+", choices=[*STUDIES, "all"], metavar="STUDY", help="see below, or all")
    add("--rtvm", help="the command; default: target/release/rtvm, or else the one on PATH")
    add("--python", default=sys.executable, help="the Python that has the peers; default: this one")
    add("--target", choices=["cuda", "cpu"], help="default: cuda if there is such a device")
    add("--budget", type=int, metavar="SECONDS", help=f"of each tuning; default: {BUDGET}, or {QUICK_BUDGET} if quick")
    add("--quick", action="store_true", help="two runs and three batches: shows that it works, and measures nothing")
    add("--out", type=Path, default=ROOT / "target" / "studies", help="default: %(default)s")
    given = parser.parse_args()
    places = [given.rtvm] if given.rtvm else [str(ROOT / "target" / "release" / "rtvm"), "rtvm"]
    given.rtvm = next(filter(None, map(shutil.which, places)), None)
    if given.rtvm is None:
        parser.error(f"cannot run {places[0]}; build it with `cargo build --release`, or name it with --rtvm")
    if given.budget is not None and given.budget < 1:
        parser.error("--budget must be at least 1")
    return given


def reproduce(name: str, given: argparse.Namespace) -> bool:
    rtvm, budget = Path(given.rtvm).absolute(), given.budget or (QUICK_BUDGET if given.quick else BUDGET)
    try:
        gpu = device_line(rtvm, "cuda")
        target = given.target or ("cuda" if gpu and "simulated" not in gpu else "cpu")
        given.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="rtvm-study-") as scratch:
            STUDIES[name](Study(rtvm, target, given.python, budget, given.quick, given.out / name, Path(scratch)))
    except (BenchmarkError, ImportError, OSError) as error:
        print(f"error: the study '{name}' failed: {error}", file=sys.stderr)
        return False
    print(f"The report is {given.out / name}.html", file=sys.stderr)
    return True


if __name__ == "__main__":
    arguments = parse()
    done = [reproduce(name, arguments) for name in (STUDIES if "all" in arguments.studies else arguments.studies)]
    sys.exit(0 if all(done) else 1)
