"""Reads and edits ONNX files with numpy alone, so that no peer needs the `onnx` package to be given its model."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from job import UnsupportedError

if TYPE_CHECKING:
    from job import Array

# The numbers of the fields in onnx.proto, by message.
FIELDS = {
    "model": {"ir_version": 1, "graph": 7, "opset": 8},
    "opset": {"domain": 1, "version": 2},
    "graph": {"node": 1, "initializer": 5, "input": 11, "output": 12, "value_info": 13},
    "node": {"input": 1, "output": 2, "name": 3, "op_type": 4, "attribute": 5},
    "attribute": {"name": 1, "f": 2, "i": 3, "s": 4, "t": 5, "g": 6, "floats": 7, "ints": 8, "type": 20},
    "tensor": {
        **{"dims": 1, "data_type": 2, "float_data": 4, "int32_data": 5, "int64_data": 7, "name": 8, "raw_data": 9},
        **{"double_data": 10, "uint64_data": 11, "external_data": 13, "data_location": 14},
    },
    "entry": {"key": 1, "value": 2},
    "value": {"name": 1, "type": 2},
    "type": {"tensor_type": 1},
    "tensor_type": {"elem_type": 1, "shape": 2},
    "shape": {"dim": 1},
    "dim": {"value": 1},
}
# The message in a field, where the field is not named for it.
KINDS = {"initializer": "tensor", "t": "tensor", "g": "graph", "input": "value", "output": "value"}
KINDS |= {"external_data": "entry"}
TYPES = {1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool"}
TYPES |= {10: "float16", 11: "float64", 12: "uint32", 13: "uint64"}
TYPE_CODES = {name: code for code, name in TYPES.items()}
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
INT_ATTRIBUTE = 2


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    value |= data[at] << shift
    return value - (value >> 63 << 64), at + 1


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


class Message:
    """A protobuf message that is parsed only as far as it is looked at, and keeps the fields that are not."""

    def __init__(self, kind: str, /, **fields: Any) -> None:
        self._numbers = FIELDS[kind]
        self._fields: dict[int, list[tuple[int, Any]]] = {}
        for name, value in fields.items():
            self.set(name, value)

    @classmethod
    def parse(cls, kind: str, data: memoryview) -> Message:
        message, at = cls(kind), 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            wire = tag & 7
            value: Any = {FIXED64: 8, FIXED32: 4}.get(wire)
            if value is None:
                value, at = _read_varint(data, at)
            if wire != VARINT:
                value, at = data[at : at + value], at + value
            message._fields.setdefault(tag >> 3, []).append((wire, value))
        return message

    def raw(self, name: str) -> list[Any]:
        return [value for _, value in self._fields.get(self._numbers[name], [])]

    def set(self, name: str, given: Any) -> None:
        """Takes an integer, a text, bytes or a message, or a list of them."""
        values = [
            each.encode() if isinstance(each, str) else each for each in (given if type(given) is list else [given])
        ]
        self._fields[self._numbers[name]] = [(VARINT if isinstance(each, int) else DELIMITED, each) for each in values]

    def all(self, name: str) -> list[Message]:
        kind = KINDS.get(name, name)
        messages = [each if isinstance(each, Message) else Message.parse(kind, each) for each in self.raw(name)]
        self.set(name, messages)
        return messages

    def one(self, name: str) -> Message:
        return self.all(name)[0]

    def texts(self, name: str) -> list[str]:
        return [bytes(each).decode() for each in self.raw(name)]

    def text(self, name: str) -> str:
        return "".join(self.texts(name))

    def integers(self, name: str) -> list[int]:
        integers = []
        for each in self.raw(name):
            at = 0
            while not isinstance(each, int) and at < len(each):
                packed, at = _read_varint(each, at)
                integers.append(packed)
            integers += [each] if isinstance(each, int) else []
        return integers

    def integer(self, name: str) -> int:
        return sum(self.integers(name))

    def pieces(self) -> list[Any]:
        pieces = []
        for number, values in self._fields.items():
            for wire, value in values:
                body = [_varint(value)] if wire == VARINT else value.pieces() if isinstance(value, Message) else [value]
                size = _varint(sum(map(len, body))) if wire == DELIMITED else b""
                pieces += [_varint(number << 3 | wire) + size, *body]
        return pieces


def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def outline(path: Path) -> Message:
    """The model without its external data. This costs next to no time or memory."""
    return Message.parse("model", _mapped(path))


def graphs(graph: Message) -> Iterator[Message]:
    """The graph, and those inside its nodes."""
    yield graph
    for node in graph.all("node"):
        for attribute in node.all("attribute"):
            for inner in attribute.all("g"):
                yield from graphs(inner)


def tensors(model: Message) -> Iterator[Message]:
    for graph in graphs(model.one("graph")):
        yield from graph.all("initializer")
        yield from (t for node in graph.all("node") for each in node.all("attribute") for t in each.all("t"))


def _external(model: Message) -> Iterable[tuple[Message, dict[str, str]]]:
    places = ((t, {e.text("key"): e.text("value") for e in t.all("external_data")}) for t in tensors(model))
    return [(tensor, place) for tensor, place in places if tensor.integer("data_location")]


def external_files(path: Path) -> list[Path]:
    return sorted({path.parent / place["location"] for _, place in _external(outline(path))})


def read(path: Path) -> Message:
    """The model, with its external data taken in."""
    model = outline(path)
    files = {file: _mapped(file) for file in external_files(path)}
    for tensor, place in _external(model):
        data = files[path.parent / place["location"]][int(place.get("offset", 0)) :]
        tensor.set("raw_data", data[: int(place.get("length", len(data)))])
        tensor.set("external_data", [])
        tensor.set("data_location", [])
    return model


def write(model: Message, path: Path) -> Path:
    pieces = model.pieces()
    if sum(map(len, pieces)) >= 1 << 31:
        raise UnsupportedError("this engine needs the model rewritten as one file, which cannot hold 2 GiB")
    with path.open("wb") as file:
        file.writelines(pieces)
    return path


def to_array(tensor: Message) -> Array:
    dtype, shape = np.dtype(TYPES[tensor.integer("data_type")]), tensor.integers("dims")
    if data := tensor.raw("raw_data") or tensor.raw("float_data") or tensor.raw("double_data"):
        return np.frombuffer(data[0] if len(data) == 1 else b"".join(data), dtype, int(np.prod(shape))).reshape(shape)
    integers = np.array([each for kind in ("int32", "int64", "uint64") for each in tensor.integers(f"{kind}_data")])
    return (integers.astype(np.uint16).view(dtype) if dtype == np.float16 else integers.astype(dtype)).reshape(shape)


def set_array(tensor: Message, array: Array) -> None:
    for kind in ("float", "double", "int32", "int64", "uint64"):
        tensor.set(f"{kind}_data", [])
    tensor.set("dims", list(array.shape))
    tensor.set("data_type", TYPE_CODES[array.dtype.name])
    tensor.set("raw_data", array.tobytes())


def attributes(node: Message) -> dict[str, Any]:
    """Those that are numbers, texts, tensors or lists of numbers."""

    def value(each: Message) -> Any:
        readers: dict[int, Callable[[], Any]] = {
            1: lambda: struct.unpack("<f", b"".join(each.raw("f")) or bytes(4))[0],
            INT_ATTRIBUTE: lambda: each.integer("i"),
            3: lambda: each.text("s"),
            4: lambda: to_array(each.one("t")),
            6: lambda: np.frombuffer(b"".join(each.raw("floats")), np.float32).tolist(),
            7: lambda: each.integers("ints"),
        }
        return readers.get(each.integer("type"), lambda: None)()

    return {each.text("name"): value(each) for each in node.all("attribute")}


def opset(model: Message) -> int:
    return next(each.integer("version") for each in model.all("opset") if each.text("domain") in ("", "ai.onnx"))
