"""Inputs and outputs that are named once and stay on their device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rtvm._native import Value
from rtvm._values import OrtValue, device, tensor_type
from rtvm.errors import InvalidArgument

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from rtvm._description import NodeArg
    from rtvm._session import InferenceSession


class IOBinding:
    """What `InferenceSession.run_with_iobinding` reads and fills. Memory given by address must outlive those runs."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, tuple[str, Value | None]] = {}
        self._results: dict[str, Value] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Each run reads the array as it is then."""
        self._bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """`buffer_ptr` is the address of contiguous elements on that device."""
        value = Value.from_address(device(device_type, device_id), *tensor_type(element_type, shape), buffer_ptr)
        self._bind_input(name, OrtValue(value))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new tensor on that device."""
        where, memory = device(device_type, device_id), None
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise InvalidArgument(f"output '{name}': a buffer_ptr needs its element_type and shape")
            memory = Value.from_address(where, *tensor_type(element_type, shape), buffer_ptr)
        self._bind_output(name, where, memory)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue.device_name(), ortvalue._value)

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were first bound."""
        for name in self._destinations.keys() - self._results.keys():
            raise InvalidArgument(f"output '{name}' has no value yet; call run_with_iobinding first")
        return [OrtValue(self._results[name]) for name in self._destinations]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [out.numpy().copy() if out.device_name() == "cpu" else out.numpy() for out in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: a run itself waits for the GPU's default stream."""

    def synchronize_outputs(self) -> None:
        """Has no effect: a run is over when it returns."""

    def _bind_input(self, name: str, value: Any) -> None:
        require_port("input", name, self._session.get_inputs())
        self._inputs[name] = value

    def _bind_output(self, name: str, where: str, memory: Value | None) -> None:
        require_port("output", name, self._session.get_outputs())
        self._destinations[name] = (where, memory)
        self._results.pop(name, None)
        if memory is not None:
            self._results[name] = memory


def require_port(kind: str, name: str, ports: list[NodeArg]) -> None:
    if all(port.name != name for port in ports):
        known = ", ".join(f"'{port.name}'" for port in ports)
        raise InvalidArgument(f"{kind} '{name}': the model has no such {kind}; it has {known}")
