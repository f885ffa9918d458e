"""Whole models under qemu: their answers beside x86's, their instructions beside tract's, and their memory.

Usage: python -m benches.riscv [answers] [instructions] [memory]. See docs/riscv.md for what must be built first.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benches.process import BenchmarkError, Deadline

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
TRIPLE = "riscv64gc-unknown-linux-gnu"
EMULATE = (ROOT / "scripts/emulate", "riscv64")
# Relative to the largest output. A quantised model's steps may round either way; see docs/int8.md.
TOLERANCES = {"resnet18": 1e-4, "yolov6n_int8": 1e-1}
MOST_BYTES = 40e6
# qemu's own memory lies above.
GUEST_END = 1 << 44

run = Deadline().run


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.native: Path = options.native
        self.cross: Path = options.cross
        self.tract: Path = options.tract
        self.folder = folder

    def _command(self, name: str, threads: int) -> list[str | Path]:
        """Compiles the model here, and gives the command that runs it under qemu."""
        module = self.folder / f"{name}.rtvm"
        target = f"--target=riscv64:vlen={os.environ.get('VLEN', '256')}"
        run(self.native, "compile", ROOT / f"models/{name}.onnx", target, f"--threads={threads}", "-o", module)
        return [*EMULATE, self.cross, "run", module, f"--threads={threads}", "--inputs", ROOT / f"models/{name}.npz"]

    def answers(self) -> bool:
        here, there = self.folder / "x86.npz", self.folder / "riscv.npz"
        agrees = True
        for name, tolerance in TOLERANCES.items():
            model = ROOT / "models" / name
            run(self.native, "run", f"{model}.onnx", "--inputs", f"{model}.npz", "--outputs", here)
            run(*self._command(name, 4), "--outputs", there)
            with np.load(here) as expected, np.load(there) as found:
                error = np.max(
                    [np.abs(found[key] - array).max() / np.abs(array).max() for key, array in expected.items()]
                )
            print(f"{name} differs from x86 by {error:.1e} of its largest output")
            agrees &= bool(error <= tolerance)
        return agrees

    def _one_inference(self, *command: str | Path) -> int:
        """The command ends with a number of runs. All else that it does cancels out."""
        plugin = self.folder / "count.so"
        run("cc", "-O2", "-shared", "-fPIC", HERE / "count.c", "-o", plugin)
        printed = [run("env", f"QEMU_PLUGIN={plugin}", *command, str(runs)) for runs in (1, 2)]
        if command[-2] == self.tract and "rvv_mmm" not in printed[0]:
            raise BenchmarkError("tract did not use its RVV kernels")
        once, twice = (int(re.findall(r"^instructions (\d+)$", text, re.MULTILINE)[-1]) for text in printed)
        return twice - once

    def instructions(self) -> bool:
        shim = self.folder / "hwprobe.so"
        run("riscv64-linux-gnu-gcc", "-O2", "-shared", "-fPIC", HERE / "hwprobe.c", "-o", shim)
        ours = self._one_inference(*self._command("resnet18", 1), "--profile", "--runs")
        preload = f"QEMU_SET_ENV=LD_PRELOAD={shim}"
        theirs = self._one_inference(preload, *EMULATE, self.tract, ROOT / "models/resnet18.onnx")
        print(f"resnet18 executes {ours / 1e6:.1f} million instructions, and with tract {theirs / 1e6:.1f} million")
        return ours < theirs

    def memory(self) -> bool:
        peak = 0
        with subprocess.Popen(self._command("yolov6n_int8", 4), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, guest_bytes(process.pid))
                time.sleep(0.02)
        if process.returncode != 0 or peak == 0:
            raise BenchmarkError("the run failed, or this qemu keeps its guest at other addresses than 7.2 does")
        print(f"yolov6n_int8 peaks at {peak / 1e6:.1f} MB")
        return peak < MOST_BYTES


def guest_bytes(emulator: int) -> int:
    """The resident part of all that the guest has mapped: its program, libraries, files, heap and stacks."""
    try:
        mappings = Path(f"/proc/{emulator}/smaps").read_text()
    except OSError:
        return 0
    sizes = re.findall(r"^([0-9a-f]+)-.*?^Rss: +(\d+)", mappings, re.MULTILINE | re.DOTALL)
    return sum(1024 * int(size) for start, size in sizes if int(start, 16) < GUEST_END)


def main() -> None:
    parts: dict[str, Callable[[Bench], bool]] = {
        "answers": Bench.answers,
        "instructions": Bench.instructions,
        "memory": Bench.memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    # Older versions of argparse hold the empty list to the choices too.
    parser.add_argument("parts", nargs="*", choices=[*parts, []], metavar="PART")
    parser.add_argument("--native", type=Path, default=ROOT / "target/release/rtvm")
    parser.add_argument("--cross", type=Path, default=ROOT / f"target/{TRIPLE}/release/rtvm")
    parser.add_argument("--tract", type=Path, default=HERE / f"tract/target/{TRIPLE}/release/tract-peer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            missed = [name for name in options.parts or parts if not parts[name](Bench(options, Path(folder)))]
        except BenchmarkError as error:
            sys.exit(f"error: {error}")
    sys.exit(f"missed: {', '.join(missed)}" if missed else None)


if __name__ == "__main__":
    main()
