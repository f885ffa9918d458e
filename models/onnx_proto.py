"""The few ONNX messages that the recipes write.

They are encoded here so that seeded models can be built where only numpy is installed, as on a borrowed GPU machine.
Field numbers are those of `onnx.proto`.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

# A message stays a list of pieces until it is written, so that weights are never copied.
Message = list[bytes | memoryview]
Attribute = int | float | Sequence[int] | npt.NDArray[Any]

ELEMENT_TYPES = {"float32": 1, "int64": 7}


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _integer(field: int, value: int) -> Message:
    return [_varint(field << 3) + _varint(value)]


def _integers(field: int, values: Sequence[int]) -> Message:
    return [piece for value in values for piece in _integer(field, value)]


def _nested(field: int, *messages: Message) -> Message:
    return [piece for body in messages for piece in (_varint(field << 3 | 2) + _varint(sum(map(len, body))), *body)]


def _text(field: int, *values: str) -> Message:
    return [piece for value in values for piece in _nested(field, [value.encode()])]


def tensor(name: str, array: npt.NDArray[Any]) -> Message:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return (
        _integers(1, array.shape) + _integer(2, ELEMENT_TYPES[array.dtype.name]) + _text(8, name) + _nested(9, [data])
    )


def _attribute(name: str, value: Attribute) -> Message:
    body: Message
    if isinstance(value, float):
        kind, body = 1, [_varint(2 << 3 | 5) + struct.pack("<f", value)]
    elif isinstance(value, int):
        kind, body = 2, _integer(3, value)
    elif isinstance(value, np.ndarray):
        kind, body = 4, _nested(5, tensor("", value))
    else:
        kind, body = 7, _integers(8, value)
    return _text(1, name) + body + _integer(20, kind)


def node(op: str, name: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Attribute]) -> Message:
    encoded = (_attribute(key, value) for key, value in attributes.items())
    return _text(1, *inputs) + _text(2, output) + _text(3, name) + _text(4, op) + _nested(5, *encoded)


def value_info(name: str, shape: Sequence[int | str], dtype: str) -> Message:
    dims = (_text(2, dim) if isinstance(dim, str) else _integer(1, dim) for dim in shape)
    return _text(1, name) + _nested(2, _nested(1, _integer(1, ELEMENT_TYPES[dtype]) + _nested(2, _nested(1, *dims))))


def graph(name: str, nodes: list[Message], weights: list[Message], inputs: list[Message], output: Message) -> Message:
    return _nested(1, *nodes) + _text(2, name) + _nested(5, *weights) + _nested(11, *inputs) + _nested(12, output)


def model(body: Message, ir_version: int, opset: int, metadata: Mapping[str, str]) -> Message:
    header = _integer(1, ir_version) + _text(2, "rtvm models")
    entries = (_text(1, key) + _text(2, value) for key, value in metadata.items())
    return header + _nested(7, body) + _nested(8, _text(1, "") + _integer(2, opset)) + _nested(14, *entries)
