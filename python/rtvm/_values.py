"""Tensors that stay where they are, and the way from what a caller gives to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rtvm._elements import BY_NATIVE_NAME, ElementType, element_type
from rtvm._native import Value
from rtvm._providers import require_first_device
from rtvm.errors import InvalidArgument

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DLPACK_DEVICES = {"cpu": 1, "cuda": 2}
_DLPACK_MANAGED_CUDA = 13
_DLPACK_VERSION = (1, 0)
_CUDA_DEFAULT_STREAM = 1


class OrtValue:
    """A dense tensor on the CPU or the GPU."""

    __slots__ = ("__weakref__", "_value")

    def __init__(self, value: Value) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the CPU it shares the memory of a contiguous array. On the GPU it is a copy."""
        return cls(Value.from_array(_dense(numpy_obj)).to(device(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        """Reads an array's bytes as another type of the same size, such as bfloat16."""
        return cls(Value.from_array(_dense(data), element_type(onnx_element_type).native))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Zeros. The type is NumPy's, or a number of `onnx.TensorProto`."""
        return cls(Value.zeros(device(device_type, device_id), *tensor_type(element_type, shape)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Shares the memory of a contiguous tensor of PyTorch, CuPy, JAX or NumPy, or of a DLPack capsule."""
        if not hasattr(data, "__dlpack__"):
            return cls(Value.from_dlpack(data))
        on_gpu = data.__dlpack_device__()[0] in (_DLPACK_DEVICES["cuda"], _DLPACK_MANAGED_CUDA)
        # rtvm waits for the default stream before it reads anything on the GPU.
        stream = {"stream": _CUDA_DEFAULT_STREAM} if on_gpu else {}
        try:
            capsule = data.__dlpack__(max_version=_DLPACK_VERSION, **stream)
        except TypeError:
            capsule = data.__dlpack__(**stream)
        return cls(Value.from_dlpack(capsule))

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Any stream may read the tensor at once, since rtvm's work is over when a call returns."""
        value = self._value
        target = value.device
        if dl_device is not None:
            target = next((name for name, code in _DLPACK_DEVICES.items() if (code, 0) == tuple(dl_device)), "")
        if not target or (target != value.device and copy is False):
            raise BufferError(f"the tensor is on {value.device}, and cannot be lent on DLPack's device {dl_device}")
        if copy or target != value.device:
            value = Value.zeros(target, value.dtype, value.shape)
            value.copy_from(self._value)
        return value.to_dlpack(max_version is not None and max_version >= _DLPACK_VERSION)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_DEVICES[self._value.device], 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        if copy is False and (self._value.device != "cpu" or (dtype is not None and dtype != array.dtype)):
            raise ValueError(f"{self!r} cannot become that array without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __repr__(self) -> str:
        return f"OrtValue({self.data_type()}, {self.shape()}, {self.device_name()})"

    def numpy(self) -> NDArray[Any]:
        """A view of a tensor on the CPU, or a copy of one on the GPU."""
        return self._value.numpy()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrites the elements with those of the same type and shape."""
        self._value.copy_from(data._value if isinstance(data, OrtValue) else Value.from_array(_dense(data)))

    def shape(self) -> list[int]:
        return self._value.shape

    def data_type(self) -> str:
        return BY_NATIVE_NAME[self._value.dtype].tensor_type

    def element_type(self) -> int:
        return BY_NATIVE_NAME[self._value.dtype].onnx_number

    def device_name(self) -> str:
        return self._value.device

    def data_ptr(self) -> int:
        return self._value.address

    def tensor_size_in_bytes(self) -> int:
        return self._value.bytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


def device(device_type: str, device_id: int) -> str:
    name = device_type.lower()
    if name == "cuda":
        require_first_device(device_id)
    return name


def tensor_type(element: Any, shape: Sequence[int]) -> tuple[str, list[int]]:
    if any(extent < 0 for extent in shape):
        raise InvalidArgument(f"the shape {list(shape)} has a negative extent")
    return element_type(element).native, list(shape)


def input_value(name: str, given: Any, expected: ElementType) -> Value:
    """Only Python's own numbers and lists are converted to the expected type. An array keeps its own."""
    import numpy as np  # Not at the top, which would slow the start of the command.

    try:
        if isinstance(given, OrtValue):
            return given._value
        if isinstance(given, np.ndarray | np.generic):
            element_type(given.dtype)
            return Value.from_array(_dense(given))
        if isinstance(given, list | tuple | int | float):
            if np.asarray(given).dtype.kind not in "biufV":
                raise ValueError("it holds what is no number")
            return Value.from_array(_dense(np.array(given, dtype=expected.numpy)))
        if hasattr(given, "__dlpack__"):
            return OrtValue.from_dlpack(given)._value
        raise ValueError("give an array, a list, an OrtValue or a tensor that speaks DLPack")
    except (BufferError, OverflowError, TypeError, ValueError) as error:
        problem = f"expected {expected.tensor_type}, and cannot take this {type(given).__name__}: {error}"
        raise InvalidArgument(f"input '{name}': {problem}") from None


def _dense(array: Any) -> NDArray[Any]:
    import numpy as np

    array = np.asarray(array)
    return np.asarray(array, dtype=array.dtype.newbyteorder("=") if not array.dtype.isnative else None, order="C")
