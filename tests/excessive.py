"""Writes into the folder given small models that ask for too much, for `limits.rs`."""

import sys
from pathlib import Path

import onnx
import onnx.parser

FOLDER = Path(sys.argv[1])
OPSETS = 'opset_import: ["": 17, "local": 1]'


def save(name, body, functions=(), shape="1"):
    text = f"<ir_version: 8, {OPSETS}> model (float[{shape}] x) => (float[1] y) {{ {body} }}"
    text += "".join(f'<domain: "local", {OPSETS}> {function}' for function in functions)
    onnx.save(onnx.parser.parse_model(text), FOLDER / f"{name}.onnx")


def field(number, contents):
    length, size = b"", len(contents)
    while size >= 128:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def refused():
    graph, node, attribute, subgraph = 7, 1, 5, 6
    (FOLDER / "crowded.onnx").write_bytes(b"\x08\x08" + field(graph, field(node, field(attribute, b"") * (2 << 20))))
    nested = b""
    for _ in range(1000):
        nested = field(node, field(attribute, field(subgraph, nested)))
    (FOLDER / "nested.onnx").write_bytes(b"\x08\x08" + field(graph, nested))

    # The unused nodes reach the limit sooner.
    calls = [f"f{n} (a) => (c) {{ b = local.f{n + 1} (a) c = local.f{n + 1} (b) }}" for n in range(30)]
    unused = " ".join(f"u{n} = Sin (a)" for n in range(500))
    save("branching_calls", "y = local.f0 (x)", [*calls, f"f30 (a) => (b) {{ {unused} b = Sin (a) }}"])
    save("recursive", "y = local.f (x)", ["f (a) => (b) { b = local.f (a) }"])
    save("cyclic", "a = Add (x, y) y = Relu (a)")
    save("overflowing", "y = Relu (x)", shape="4294967296,4294967296")
    save("high_rank", "y = Relu (x)", shape=",".join("1" * 33))
    save("wide_window", "y = AveragePool <kernel_shape = [1000000000], pads = [999999999, 0]> (x)", shape="1,1,4")


def foldable():
    """Each would take 4 GB or more if all of it were folded."""

    def ones(count):
        return f"n = Constant <value = int64[1] {{{count}}}> () c0 = ConstantOfShape <value = float[1] {{1}}> (n)"

    save("filled", f"{ones(10**10)} s = Sin (c0) y = Add (x, s)")
    doublings = " ".join(f"c{n + 1} = Concat <axis = 0> (c{n}, c{n})" for n in range(30))
    save("doubled", f"{ones(2)} {doublings} y = Add (x, c30)")
    copies = " ".join(f"d{n} = Concat <axis = 0> (c0, c0) y{n + 1} = Max (y{n}, d{n})" for n in range(1000))
    save("fanned", f"{ones(1 << 19)} y0 = Relu (x) {copies} y = Relu (y1000)")


def wide_head():
    """Code that grew with the head would never be finished."""
    scores = "t = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul (x, t) p = Softmax <axis = -1> (s)"
    save("wide_head", f"{scores} y = MatMul (p, x)", shape="2,3,6,2147483648")


refused()
foldable()
wide_head()
