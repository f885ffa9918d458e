"""Runs the peers' drivers as `rtvm bench` does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

# The command embeds the drivers' folder, and is built again when it changes.
sys.dont_write_bytecode = True
DRIVERS = Path(__file__).parents[2] / "crates" / "cli" / "drivers"
MARK = "rtvm-peer "


class Comparison:
    def __init__(self, folder, model, inputs):
        self.folder, self.model, self.inputs = folder, model, inputs
        shutil.copytree(DRIVERS, folder)
        np.savez(folder / "inputs.npz", **inputs)
        session = onnxruntime.InferenceSession(model)
        self.expected = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))
        axes = (axis for port in session.get_inputs() for axis in zip(port.shape, inputs[port.name].shape, strict=True))
        self.dimensions = {name: extent for name, extent in axes if isinstance(name, str)}

    def ask(self, peer, mode="serve", *, timed=(), **settings):
        """All its answers."""
        outputs = [{"name": name, "dtype": x.dtype.name, "shape": x.shape} for name, x in self.expected.items()]
        job = {"model": str(self.model), "device": "cpu", "threads": 1, "streams": 1, "precision": "fp32", **settings}
        (self.folder / "job.json").write_text(json.dumps({**job, "dimensions": self.dimensions, "outputs": outputs}))
        requests = "".join(json.dumps({"untimed": 1, "timed": count}) + "\n" for count in timed)
        command = [sys.executable, self.folder / "driver.py", peer, mode]
        printed = subprocess.run(command, input=requests, stdout=subprocess.PIPE, text=True, check=True).stdout
        return [json.loads(line.removeprefix(MARK)) for line in printed.splitlines() if line.startswith(MARK)]

    def error(self):
        outputs = ((np.load(self.folder / f"output{index}.npy"), x) for index, x in enumerate(self.expected.values()))
        return np.max([np.abs(actual - expected).max() / np.abs(expected).max() for actual, expected in outputs])


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setenv("RTVM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return lambda model, inputs: Comparison(tmp_path / "job", model, inputs)


@pytest.fixture
def small(compare, tmp_path):
    """Has an open batch, an integer input, a mask, two outputs, a branch, and external weights that are also inputs."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    small (float[N,2,4,4] x, int64[N,1,1,1] keep, float[3,2,1,1] w) => (float[N,3,8,8] y, float[N,3,4,4] sums)
    <float[4] scales = {1, 1, 2, 2}, float least = {-3.4e38}, bool yes = {1}> {
        sums = Conv (x, w)
        one = Constant <value = float {1}> ()
        kept = Cast <to = 1> (keep)
        dropped = Sub (one, kept)
        mask = Mul (dropped, least)
        masked = Add (sums, mask)
        chosen = If (yes) <
            then_branch = a () => (float[N,3,4,4] positive) { positive = Relu (masked) },
            else_branch = b () => (float[N,3,4,4] negative) { negative = Neg (sums) }
        >
        y = Resize (chosen, , scales)
    }""")
    random = np.random.default_rng(0)
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=(3, 2, 1, 1)).astype("f"), "w"))
    onnx.save(model, tmp_path / "small.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    inputs = {"x": random.normal(size=(3, 2, 4, 4)).astype("f"), "keep": np.array([1, 0, 1]).reshape(3, 1, 1, 1)}
    return compare(tmp_path / "small.onnx", inputs)


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """A folder that comes first for programs and for Python's modules."""
    (folder := tmp_path / "first").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder
