"""The element types, and what NumPy and ONNX call them."""

from typing import Any, NamedTuple

from rtvm.errors import InvalidArgument


class ElementType(NamedTuple):
    native: str
    numpy: str
    onnx: str
    onnx_number: int

    @property
    def tensor_type(self) -> str:
        return f"tensor({self.onnx})"


_ALL = [
    ElementType("f32", "float32", "float", 1),
    ElementType("u8", "uint8", "uint8", 2),
    ElementType("i8", "int8", "int8", 3),
    ElementType("u16", "uint16", "uint16", 4),
    ElementType("i16", "int16", "int16", 5),
    ElementType("i32", "int32", "int32", 6),
    ElementType("i64", "int64", "int64", 7),
    ElementType("bool", "bool", "bool", 9),
    ElementType("f16", "float16", "float16", 10),
    ElementType("f64", "float64", "double", 11),
    ElementType("u32", "uint32", "uint32", 12),
    ElementType("u64", "uint64", "uint64", 13),
    ElementType("bf16", "bfloat16", "bfloat16", 16),
]
BY_NATIVE_NAME = {element.native: element for element in _ALL}


def element_type(given: Any) -> ElementType:
    """From a NumPy type, or a number of `onnx.TensorProto`."""
    import numpy as np  # Not at the top, which would slow the start of the command.

    key = given if isinstance(given, int) else np.dtype(given).name
    for element in _ALL:
        if key in (element.numpy, element.onnx_number):
            return element
    raise InvalidArgument(f"the element type {key} is not supported; use one of {', '.join(e.numpy for e in _ALL)}")
