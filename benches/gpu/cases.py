"""What is measured, and what its output must be."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.inputs import AnyArray, samples
from models.recipes import RECIPES
from models.weights import Array

from ..process import BenchmarkError

DRIVERS = Path(__file__).resolve().parents[2] / "crates" / "cli" / "drivers"
# The error allowed, as a share of the largest value of the fp32 reference.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}
INT8_TOLERANCE = 0.15
# The seeded models that have a quantised form, at batch 1.
IN_INT8 = {"yolov6n": "yolov6n_int8", "yolov6n_scaled": "yolov6n_int8_scaled"}


@dataclass(frozen=True, order=True)
class Case:
    model: str
    precision: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}-{self.precision}-b{self.batch}"

    @classmethod
    def parse(cls, name: str) -> "Case | None":
        match name.split("-"):
            case [model, "int8", "b1"] if model in IN_INT8:
                return cls(model, "int8", 1)
            case [model, precision, batch] if model in RECIPES and precision in TOLERANCES:
                size = batch.removeprefix("b")
                case = cls(model, precision, int(size)) if size.isdecimal() else None
                return case if case and case.batch > 0 and str(case) == name else None
        return None

    @property
    def output_name(self) -> str:
        return RECIPES[self.model].output.name

    def inputs(self) -> dict[str, AnyArray]:
        return samples(RECIPES[self.model].inputs, self.batch)


def require_close(case: Case, actual: Array, reference: Array) -> None:
    if actual.shape != reference.shape:
        raise BenchmarkError(f"wrong output: its shape is {actual.shape}, not {reference.shape}")
    error = float(np.abs(actual.astype(np.float32) - reference).max() / np.abs(reference).max())
    allowed = TOLERANCES.get(case.precision, INT8_TOLERANCE)
    if not error <= allowed:
        raise BenchmarkError(f"wrong output: its error is {error:.1e}, above {allowed:.1e}")


def reference(float_model: Path, case: Case) -> Array:
    """The case's output from PyTorch in fp32 on the CPU, by the translation that the peer uses."""
    if str(DRIVERS) not in sys.path:
        sys.path.append(str(DRIVERS))
        # The command embeds that folder, and is built again when it changes.
        sys.dont_write_bytecode = True
    import torch
    import torch_module

    inputs = case.inputs()
    (output,) = torch_module.build(float_model, inputs, torch_module.Form())(*map(torch.from_numpy, inputs.values()))
    return np.asarray(output)
