"""ONNX Runtime's options and providers. This module does not need the `onnx` extra."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tenon.core.errors import ArgumentError, DeviceError

CPU_PROVIDER = "CPUExecutionProvider"
# A provider is a name, or a name with its options.
Providers = Sequence[str | tuple[str, Any]]
_OTHER_CPU_PROVIDERS = ("DnnlExecutionProvider", "XnnpackExecutionProvider")


@dataclasses.dataclass
class SessionOptions:
    """ONNX Runtime's `SessionOptions`. Only `intra_op_num_threads` takes effect.

    With 0 threads, a session takes the count from the current `tenon.flags`.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = 99
    execution_mode: Any = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False

    def __post_init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise ArgumentError(f"SessionOptions has no entry {key!r}. Add it first.")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """This is a hint for ONNX Runtime's planner. Tenon plans for the sizes of each run."""


def check_providers(providers: Providers | None) -> None:
    """Refuse a list of providers that does not allow the CPU. An empty list allows it."""
    given = [providers] if isinstance(providers, str) else providers or ()
    names = [provider if isinstance(provider, str) else provider[0] for provider in given]
    if names and {CPU_PROVIDER, *_OTHER_CPU_PROVIDERS}.isdisjoint(names):
        raise DeviceError(
            f"InferenceSession: Tenon runs ONNX models only on the CPU, but the providers are "
            f"{names}. Add {CPU_PROVIDER!r} to them."
        )
