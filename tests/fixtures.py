"""Writes the files that the end-to-end tests use. ONNX Runtime, with its optimiser off, gives the expected outputs.

fixtures.py FOLDER          the small models, arrays and pictures
fixtures.py FOLDER MODEL    seeded inputs for that model, and the outputs expected
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from PIL import Image

FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
EXIF_ORIENTATION, TURN_CLOCKWISE = 0x0112, 6


def normal(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def save(name, text, weights=(), metadata=(), rename=()):
    """A node is named as its first output, with `_node` after it."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "com.example": 1]> model {text}')
    graph, rename = model.graph, dict(rename)
    graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in dict(weights).items())
    for node in graph.node:
        node.output[:] = [rename.get(output, output) for output in node.output]
        node.name = f"{node.output[0]}_node"
    for output in graph.output:
        output.name = rename.get(output.name, output.name)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in dict(metadata).items()})
    onnx.save(model, FOLDER / f"{name}.onnx")


def expect(model, batch):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    shapes = {port.name: [d if isinstance(d, int) else batch for d in port.shape] for port in session.get_inputs()}
    inputs = {name: normal(*shape) for name, shape in shapes.items()}
    outputs = zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True)
    np.savez(FOLDER / f"{model.stem}_inputs.npz", **inputs)
    np.savez(FOLDER / f"{model.stem}_expected.npz", **dict(outputs))
    return inputs


def small():
    text = """(float[batch,3,16,16] data) => (float[batch,10] logits) {
        stem = Conv <pads = [1,1,1,1]> (data, w1)
        normal = BatchNormalization (stem, scale, bias, mean, variance)
        active = Relu (normal)
        body = Conv <pads = [1,1,1,1]> (active, w2, bias)
        joined = Add (body, active)
        pooled = MaxPool <kernel_shape = [2,2], strides = [2,2]> (joined)
        average = GlobalAveragePool (pooled)
        flat = Flatten (average)
        logits = Gemm <transB = 1> (flat, w3)
    }"""
    for name in ["small", "small_retrained"]:
        weights = {"w1": normal(16, 3, 3, 3, scale=0.2), "w2": normal(16, 16, 3, 3, scale=0.1), "w3": normal(10, 16)}
        norm = {"scale": normal(16), "bias": normal(16), "mean": normal(16), "variance": 1 + abs(normal(16))}
        save(name, text, weights | norm)
    data = expect(FOLDER / "small.onnx", batch=2)["data"]
    np.savez_compressed(FOLDER / "compressed.npz", data=data)
    np.savez(FOLDER / "fortran.npz", data=np.asfortranarray(data))
    np.savez(FOLDER / "big_endian.npz", data=data.astype(">f4"))
    np.save(FOLDER / "lone.npy", data)
    np.savez(FOLDER / "unnamed.npz", data)
    np.save(FOLDER / "pickled.npy", {"data": data})
    np.savez(FOLDER / "float64.npz", data=data.astype(np.float64))
    np.savez(FOLDER / "too_large.npz", data=np.full(data.shape, 1e300))
    onnx.save_tensor(onnx.numpy_helper.from_array(data), FOLDER / "lone.pb")
    np.savez(FOLDER / "wrong_name.npz", image=data)
    np.savez(FOLDER / "wrong_type.npz", data=data.astype(np.int64))
    np.savez(FOLDER / "wrong_shape.npz", data=data[:, :, :15])
    np.savez(FOLDER / "wrong_rank.npz", data=data[0])
    np.savez(FOLDER / "strings.npz", data=np.array(["a"]))
    np.savez(FOLDER / "empty.npz")


def special_models():
    unknown = "a = com.example.Frobnicate (x)  b = Relu (a)  y = com.example.Twiddle (b)"
    save("unsupported", f"(float[4] x) => (float[4] y) {{ {unknown} }}")
    save("open", "(float[batch,length,8] x) => (float[batch,length,4] y) { y = MatMul (x, w) }", {"w": normal(8, 4)})
    save("passing", "(float[4] x) => (float[4] y, float[4] x) { y = Relu (x) }")
    save("difference", "(float[1] a, float[1] b) => (float[1] y) { y = Sub (a, b) }")
    for file, name, value in [("five", "", 5), ("two", "", 2), ("a_five", "a", 5), ("b_two", "b", 2)]:
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([value]), name), FOLDER / f"{file}.pb")
    model = onnx.load(FOLDER / "small.onnx")
    onnx.save(model, FOLDER / "external.onnx", save_as_external_data=True, location="external.onnx.data")
    save("lookup", "(int64[64] i) => (float[64,4] y) { y = Gather (rows, i) }", {"rows": normal(2, 4)})
    save("escapes", "(float[4] x) => (float[4] y) { y = Relu (x) }", rename={"y": "y\x1b[2J\x9b\nz"})
    markup = '</title></text><script>alert("&amp;")</script>]]>\0\uffff\u202e'
    save("markup", "(float[4] x) => (float[4] y) { y = Relu (x) }", rename={"y": markup})

    # No template computes in float64.
    text = """(float[1,8,6,6] x) => (float[1,8,2,2] y) {
        first = Conv (x, w)
        wide = Cast <to = 11> (first)
        square = Mul (wide, wide)
        narrow = Cast <to = 1> (square)
        y = Conv (narrow, w)
    }"""
    save("mixed", text, {"w": normal(8, 8, 3, 3, scale=0.1)})

    # The sums of `cancelling` leave only the last digits of its weights, which fp16 rounds away.
    text = """(float[batch,32] x) => (float[batch,16] y) {
        mean = ReduceMean <axes = [1]> (x)
        centred = Sub (x, mean)
        cancelling = MatMul (centred, w1)
        active = Relu (cancelling)
        y = MatMul (active, w2)
    }"""
    save("fragile", text, {"w1": 1 + normal(32, 32, scale=1e-3), "w2": normal(32, 16)})

    # The number of rows that pass depends on the data, and so does the loop's count.
    text = """(float[batch,8] x) => (float[passing,4] y) {
        score = ReduceMean <axes = [1], keepdims = 0> (x)
        passes = Greater (score, zero)
        rows = Compress <axis = 0> (x, passes)
        narrow = MatMul (rows, w)
        count = Size (narrow)
        y = Loop (count, , narrow) <body = step (int64 i, bool go, float[n,4] h) => (bool on, float[n,4] next) {
            on = Identity (go)
            mixed = MatMul (h, v)
            next = Add (mixed, narrow)
        }>
    }"""
    save("selecting", text, {"zero": np.float32(0), "w": normal(8, 4), "v": normal(4, 4, scale=0.1)})
    for name in ["open", "mixed", "fragile"]:
        expect(FOLDER / f"{name}.onnx", batch=4)
    expect(FOLDER / "selecting.onnx", batch=24)


def quantised():
    """Samples for `small` and `fragile`, and two quantised models."""
    np.savez(FOLDER / "small_samples.npz", data=normal(20, 3, 16, 16))
    np.savez(FOLDER / "fragile_samples.npz", x=normal(40, 32))
    np.savez(FOLDER / "one_sample.npz", data=normal(1, 3, 16, 16))
    spoiled = normal(4, 3, 16, 16)
    spoiled[2, 1, 0, 5] = np.nan
    np.savez(FOLDER / "spoiled.npz", data=spoiled)

    # Each pair of products is beyond 16 bits.
    text = """(uint8[5,64] x) => (float[5,24] y) {
        sums = MatMulInteger (x, w)
        y = Cast <to = 1> (sums)
    }"""
    x, w = RANDOM.integers(250, 256, (5, 64), np.uint8), np.tile(np.array([127, -128, 126], np.int8), (64, 8))
    save("full_range", text, {"w": w})
    np.savez(FOLDER / "full_range_inputs.npz", x=x)
    np.savez(FOLDER / "full_range_expected.npz", y=(x.astype(int) @ w).astype(np.float32))

    text = """(float[1,8,6,6] x) => (float[1,8,4,4] y) {
        x_codes = QuantizeLinear (x, scale, zero)
        x_real = DequantizeLinear (x_codes, scale, zero)
        w_real = DequantizeLinear (w, w_scale, zero)
        sums = Conv (x_real, w_real)
        active = Relu (sums)
        codes = QuantizeLinear (active, scale, zero)
        y = DequantizeLinear (codes, scale, zero)
    }"""
    parameters = {"scale": np.array(0.03, "f4"), "w_scale": np.array(0.002, "f4"), "zero": np.array(0, np.int8)}
    save("symmetric", text, parameters | {"w": RANDOM.integers(-128, 128, (8, 8, 3, 3), np.int8)})
    expect(FOLDER / "symmetric.onnx", batch=1)


def pictures():
    """`mirror` gives back its input: a picture of 4 by 2 pixels, with values from 0 to 1."""
    metadata = {"image_mean": [0, 0, 0], "image_std": [1, 1, 1], "image_crop": 1}
    save("mirror", "(float[1,3,2,4] x) => (float[1,3,2,4] y) { y = Relu (x) }", metadata=metadata)
    pixels = RANDOM.integers(0, 256, (2, 4, 3), dtype=np.uint8)
    alpha = np.broadcast_to(np.array([255, 0, 255, 0], np.uint8)[:, None], (2, 4, 1))
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = TURN_CLOCKWISE
    cases = {
        "upright": (pixels, {}, pixels),
        "turned": (np.rot90(pixels), {"exif": exif}, pixels),
        "wide": (np.pad(pixels, [(0, 0), (3, 3), (0, 0)]), {}, pixels),
        "grey": (pixels[..., 0], {}, pixels[..., [0, 0, 0]]),
        "transparent": (np.concatenate([pixels, alpha], axis=2), {}, np.where(alpha, pixels, 255)),
    }
    for name, (stored, options, seen) in cases.items():
        Image.fromarray(stored).save(FOLDER / f"{name}.png", **options)
        np.savez(FOLDER / f"{name}_expected.npz", y=np.ascontiguousarray(seen.transpose(2, 0, 1)[None] / 255, "f4"))

    text = "(float[1,2,4,1] x) => (float[1,2,4,1] y) { y = Identity (x) }"
    save("grey_mirror", text, metadata={"image_mean": [0.5], "image_std": [0.25], "image_crop": 1})
    save("no_deviation", text, metadata={"image_mean": [0.5]})
    np.savez(FOLDER / "grey_mirror_expected.npz", y=np.float32((pixels[None, ..., :1] / 255 - 0.5) / 0.25))
    # As in a camera's thumbnail, a JPEG's last two bytes stand before the picture too.
    Image.open(Path(__file__).parents[1] / "models/cat.jpg").save(FOLDER / "photo.jpg", comment=b"\xff\xd9")
    Image.fromarray(pixels).save(FOLDER / "picture.gif")


if len(sys.argv) > 2:
    expect(Path(sys.argv[2]), batch=1)
else:
    small()
    special_models()
    pictures()
    quantised()
