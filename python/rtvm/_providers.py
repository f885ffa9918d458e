"""ONNX Runtime's execution providers, as names for rtvm's targets."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rtvm import _native
from rtvm.errors import InvalidArgument

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
TARGETS = {TENSORRT: "cuda", CUDA: "cuda", WEBGPU: "wgpu", CPU: "cpu"}

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    @property
    def target(self) -> str:
        adapter = self.options.get("device_id") if self.name == WEBGPU else None
        return TARGETS[self.name] if adapter is None else f"wgpu:{adapter}"


def get_all_providers() -> list[str]:
    """The providers that rtvm knows, whether or not this machine can run them."""
    return list(TARGETS)


def get_available_providers() -> list[str]:
    """The providers that this machine can run. Asking starts the GPU's driver, if there is one.

    A software adapter is left out, since a session that is given this list would take it over the far faster CPU.
    """
    return [name for name in TARGETS if _problem(name, takes_software=False) is None]


def get_device() -> str:
    """`GPU` if this machine has one that the CUDA provider can use, and else `CPU`."""
    return "GPU" if _problem(CUDA) is None else "CPU"


def usable(providers: Providers, provider_options: ProviderOptions | None) -> list[Provider]:
    """Those that can run here, in the given order, and the CPU in any case. Warns of each of the others."""
    if isinstance(providers, str) or (provider_options and len(provider_options) != len(providers)):
        raise InvalidArgument("providers must be a list, and provider_options, if given, a list of the same length")
    found: dict[str, Provider] = {}
    for index, entry in enumerate(providers):
        match entry:
            case str(name):
                options = provider_options[index] if provider_options else {}
            case [str(name), Mapping() as options] if not provider_options:
                pass
            case _:
                raise InvalidArgument(f"the provider {entry!r} is neither a name nor a (name, options) pair on its own")
        if problem := _problem(name):
            warnings.warn(f"the provider '{name}' is not available, so the next is used: {problem}", stacklevel=4)
        else:
            found.setdefault(name, Provider(name, {str(key): str(value) for key, value in options.items()}))
    found.setdefault(CPU, Provider(CPU, {}))
    return list(found.values())


def require_first_device(device_id: int | str) -> None:
    if str(device_id) != "0":
        raise InvalidArgument(f"device_id is {device_id}, and rtvm uses GPU 0; choose that with CUDA_VISIBLE_DEVICES")


def _problem(name: str, takes_software: bool = True) -> str | None:
    if name not in TARGETS:
        return f"rtvm has only {', '.join(TARGETS)}"
    if name == WEBGPU:
        return _native.wgpu_problem(takes_software)
    return None if name == CPU else _native.cuda_problem()
