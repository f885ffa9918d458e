"""A compiled model."""

from __future__ import annotations

import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from rtvm import _native, _notices, errors
from rtvm._binding import IOBinding, require_port
from rtvm._description import Description, ModelMetadata, NodeArg
from rtvm._elements import BY_NATIVE_NAME
from rtvm._options import RunOptions, SessionOptions, Settings
from rtvm._providers import CPU, CUDA, WEBGPU, Provider, ProviderOptions, Providers, usable
from rtvm._values import OrtValue, input_value


class InferenceSession:
    """An ONNX model or a compiled module, ready to run. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **ignored: Any,
    ) -> None:
        """With no providers, an ONNX model runs on the CPU and a module on the device that it was compiled for."""
        self._source: Path | bytes
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._source = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._source = Path(path_or_bytes).absolute()
            if not self._source.exists():
                raise errors.NoSuchFile(f"{os.fspath(path_or_bytes)}: there is no such file")
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is a {type(sess_options).__name__}; name providers as providers=[...]")
        self._options = sess_options or SessionOptions()
        self._load(providers, provider_options)
        if self._options.optimized_model_filepath:
            self._save(Path(self._options.optimized_model_filepath))

    def _load(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        options = self._options
        chosen = usable(providers, provider_options) if providers else []
        settings = Settings(options, chosen[0] if chosen else None)
        tell = _notices.teller(options.log_severity_level)
        started = time.time_ns()
        session = _native.Session(self._source, chosen[0].target if chosen else None, settings, tell)
        if session.device is None:
            warnings.warn("the module was compiled for a GPU, and this machine has none; using the CPU", stacklevel=3)
            session = _native.Session(self._source, "cpu", settings, tell)
        self._session = session
        on_gpu = {"cuda": [CUDA], "wgpu": [WEBGPU]}.get(session.device or "cpu", [])
        self._providers = chosen or [Provider(name, {}) for name in [*on_gpu, CPU]]
        self._description = Description(session, options._dimensions)
        self._input_types = {name: BY_NATIVE_NAME[element] for name, element, _ in session.inputs}
        self._profiling_started = started if settings.profile else 0
        self._end_profiling = _trace_writer(session, options.profile_file_prefix)
        if settings.profile:
            weakref.finalize(self, _in_this_process(self._end_profiling))

    def _save(self, path: Path) -> None:
        if isinstance(self._source, Path) and path.exists() and path.samefile(self._source):
            raise errors.InvalidArgument(f"optimized_model_filepath is the model itself, {path}; name another file")
        self._session.save(path)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them, as arrays that are the caller's to keep."""
        if run_options is not None:
            _check(run_options)
        feed = input_feed if type(input_feed) is dict else self._as_dict(input_feed)
        if isinstance(output_names, str):
            raise errors.InvalidArgument(f"the outputs are a list of names, or None for all; give ['{output_names}']")
        return self._session.run(output_names, feed, self._convert)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`. The outputs are on the CPU."""
        _check(run_options)
        destinations = [(name, "cpu", None) for name in output_names or [port.name for port in self.get_outputs()]]
        outputs = self._session.run_bound(destinations, self._as_dict(input_dict_ort_values), self._convert)
        return [OrtValue(output) for output in outputs]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, error)`. On success `error` is empty."""
        feed = self._as_dict(input_feed)

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        _check(run_options)
        destinations = [(name, *place) for name, place in iobinding._destinations.items()]
        if not destinations:
            raise errors.InvalidArgument("no output is bound; call bind_output first")
        outputs = self._session.run_bound(destinations, iobinding._inputs, self._convert)
        iobinding._results = dict(zip(iobinding._destinations, outputs, strict=True))

    def _as_dict(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(feed, "keys"):
            example = ", ".join(f"'{name}': ..." for name in self._input_types)
            raise errors.InvalidArgument(f"the inputs must be named, as in {{{example}}}, not a {type(feed).__name__}")
        return dict(feed)

    def _convert(self, name: str, given: Any) -> _native.Value:
        if name not in self._input_types:
            require_port("input", name, self.get_inputs())
        return input_value(name, given, self._input_types[name])

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: weights are compiled in, even those that the model also lists as inputs."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """The first is the one that the model is compiled for."""
        return [provider.name for provider in self._providers]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider.name: dict(provider.options) for provider in self._providers}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Compiles the model again."""
        self._load(providers, provider_options)

    def end_profiling(self) -> str:
        """Writes the trace and gives its file's name, or '' if nothing is being recorded."""
        return self._end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        """When the trace's clock was 0, in nanoseconds since 1970."""
        return self._profiling_started

    def enable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again on another provider."""

    def disable_fallback(self) -> None:
        """Has no effect."""


def _check(run_options: RunOptions | None) -> None:
    if run_options is not None and run_options.terminate:
        raise errors.Fail("the run is refused, since its options have terminate set")


def _trace_writer(session: _native.Session, prefix: str) -> Callable[[], str]:
    def write() -> str:
        name = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        return name if session.end_profiling(name) else ""

    return write


def _in_this_process(action: Callable[[], object]) -> Callable[[], object]:
    """A forked child that ends must not write its parent's trace."""
    process = os.getpid()
    return lambda: action() if os.getpid() == process else None
