"""Writes tiny stand-ins for the files that the manual names, into a new folder.

files.py FOLDER RTVM
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

FOLDER, RTVM = map(Path, sys.argv[1:])
REPOSITORY = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)

CLASSIFIER = """(float[batch,3,224,224] data) => (float[batch,8] logits) {{
    {front}
    sums = Conv <strides = [56,56]> ({operands})
    active = Relu (sums)
    average = GlobalAveragePool (active)
    logits = Flatten (average)
}}"""
QUANTISE = """codes = QuantizeLinear (data, scale, zero)
    rounded = DequantizeLinear (codes, scale, zero)
    real = DequantizeLinear (w, scale, zero)"""
TEXT = """(int64[batch,length] input_ids) => (float[batch,length,8] y) {
    rows = Gather (table, input_ids)
    y = MatMul (rows, w)
}"""
SPEECH = """(float[4,8] x) => (float[passing,8] y) {
    score = ReduceMean <axes = [1], keepdims = 0> (x)
    passes = Greater (score, zero)
    rows = Compress <axis = 0> (x, passes)
    y = MatMul (rows, w)
}"""
# What the recipe for a peer imports.
ENGINE = """
from types import SimpleNamespace
from onnxruntime import InferenceSession, __version__

def load(model, threads):
    session = InferenceSession(model)
    return SimpleNamespace(run=lambda inputs: session.run(None, inputs))
"""


def uniform(*shape):
    return RANDOM.random(shape, np.float32)


def save(names, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for name in names:
        onnx.save(model, FOLDER / f"{name}.onnx")


for folder in ["photos", "models", "benches", "tuning-db", "target/release"]:
    (FOLDER / folder).mkdir(parents=True)
(FOLDER / "target/release/rtvm").symlink_to(RTVM)
shutil.copy(REPOSITORY / "benches/search.py", FOLDER / "benches")
(FOLDER / "example.py").write_text(ENGINE)
for picture in ["cat.jpg", "photos/one.jpg", "photos/two.jpg"]:
    shutil.copy(REPOSITORY / "models/cat.jpg", FOLDER / picture)
np.savez(FOLDER / "in.npz", data=uniform(1, 3, 224, 224))
shutil.copy(FOLDER / "in.npz", FOLDER / "models/NAME.npz")
np.savez(FOLDER / "samples.npz", data=uniform(2, 3, 224, 224))
np.savez(FOLDER / "sentence.npz", x=uniform(4, 8))

save(
    ["model", "resnet18", "resnet50", "alexnet", "models/resnet18", "models/NAME"],
    CLASSIFIER.format(front="", operands="data, w"),
    w=uniform(8, 3, 3, 3),
)
save(
    ["yolov6n_int8"],
    CLASSIFIER.format(front=QUANTISE, operands="rounded, real"),
    w=RANDOM.integers(-64, 64, (8, 3, 3, 3), np.int8),
    scale=np.array(0.01, "f4"),
    zero=np.array(0, np.int8),
)
save(["minilm"], TEXT, table=uniform(16, 8), w=uniform(8, 8))
save(["piper"], SPEECH, zero=np.array(0, "f4"), w=uniform(8, 8))
