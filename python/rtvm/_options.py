"""The options of a session and of a run. `docs/python.md` says which have an effect."""

import os
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

from rtvm import _command, errors
from rtvm._providers import CUDA, TENSORRT, Provider, require_first_device


class GraphOptimizationLevel(IntEnum):
    """These stand for `--opt-level` 0, 1, 2, 3 and 3."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Has no effect: kernels run one after another, each on all the session's threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Choices for an `InferenceSession`, which reads them when it is made."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1

    # These have no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """`rtvm.precision` and `rtvm.tuning_store` have an effect. ONNX Runtime's own keys have none."""
        if key.startswith("rtvm.") and key not in ("rtvm.precision", "rtvm.tuning_store"):
            raise errors.InvalidArgument(f"the entry '{key}' is unknown; use rtvm.precision or rtvm.tuning_store")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """The session reports this extent in place of the name. Code is made for a run's exact shapes in any case."""
        self._dimensions[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """Has no effect."""

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        """Refused, since ignoring it would change the results."""
        raise errors.NotImplemented(f"rtvm takes weights from the model alone; put '{name}' into it")

    def add_external_initializers(self, names: list[str], values: list[Any]) -> NoReturn:
        """Refused, since ignoring it would change the results."""
        self.add_initializer(", ".join(names), values)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refused: rtvm has no custom operators."""
        raise errors.NotImplemented(f"{path}: rtvm cannot load ONNX Runtime's custom operators")


@dataclass(slots=True, eq=False)
class RunOptions:
    """Choices for one run. With `terminate` set, a run does not start; one under way is not stopped."""

    terminate: bool = False

    # These have no effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise errors.InvalidArgument(f"the options have no entry '{key}'")
    return entries[key]


_PRECISION_FLAGS = {"trt_fp16_enable": "fp16", "trt_bf16_enable": "bf16", "use_tf32": "tf32"}


class Settings:
    """What the native session takes. A provider's option comes before an entry, and that before the environment."""

    def __init__(self, options: SessionOptions, provider: Provider | None) -> None:
        given = dict(provider.options) if provider else {}
        if provider and provider.name in (CUDA, TENSORRT):
            require_first_device(given.get("device_id", 0))
            for flag, precision in _PRECISION_FLAGS.items():
                if given.get(flag, "").lower() in ("1", "true"):
                    given.setdefault("precision", precision)

        def named(key: str) -> str | None:
            return given.get(key) or options._entries.get(f"rtvm.{key}") or os.getenv(f"RTVM_{key.upper()}") or None

        level = int(options.graph_optimization_level)
        self.opt_level = level if level < GraphOptimizationLevel.ORT_ENABLE_LAYOUT else None
        self.threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        self.precision = named("precision")
        store = named("tuning_store")
        self.records = (Path(store).name, _command.best_records(store)) if store else None
        self.profile = bool(options.enable_profiling)
