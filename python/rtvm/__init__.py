"""An optimising compiler for ONNX models, with ONNX Runtime's interface: `import rtvm as ort`."""

import importlib
import sys
from types import ModuleType

from rtvm import _native, capi
from rtvm._binding import IOBinding
from rtvm._command import compile, tune
from rtvm._description import ModelMetadata, NodeArg
from rtvm._notices import set_default_logger_severity
from rtvm._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from rtvm._providers import get_all_providers, get_available_providers, get_device
from rtvm._session import InferenceSession
from rtvm._values import OrtValue
from rtvm.errors import Error

__version__ = _native.__version__
__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "compile",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "tune",
]


def replace_onnxruntime() -> None:
    """Makes every later `import onnxruntime` in this process give rtvm, for packages that you cannot edit."""
    if sys.modules.get("onnxruntime", sys.modules[__name__]) is not sys.modules[__name__]:
        raise Error("onnxruntime is already imported; call replace_onnxruntime() before importing what uses it")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == __name__:
            sys.modules["onnxruntime" + name.removeprefix(__name__)] = module


def get_version_string() -> str:
    """rtvm's own version."""
    return __version__


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: rtvm has no verbose log."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: rtvm needs no library but the GPU's driver."""


def enable_telemetry_events() -> None:
    """Has no effect: rtvm has no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect: rtvm has no telemetry."""


def __getattr__(name: str) -> ModuleType:
    # It needs the onnx package, which nothing else does.
    if name == "backend":
        return importlib.import_module("rtvm.backend")
    raise AttributeError(f"module 'rtvm' has no attribute '{name}'")
