"""`Predictor(precision=...)`: the mixed-precision form of a graph, and whether it is faster."""

import warnings
from collections.abc import Collection

from tenon import _runtime
from tenon.core.dtypes import DType, bfloat16
from tenon.core.errors import ArgumentError
from tenon.core.host import cpu_fact
from tenon.core.tracing import user_stack_level
from tenon.graph.ir import Graph
from tenon.passes import optimize, passes_after
from tenon.passes.mixed_precision import to_bfloat16
from tenon.passes.subgraphs import apply_recursively


def why_bfloat16_is_slower(use_onednn: bool) -> str | None:
    """The reason that bfloat16 is slower than float32 on this CPU, or None if it is faster."""
    onednn = _runtime.backend_facts(_runtime.Backend.onednn)
    if not onednn or not use_onednn:
        return "its fast kernels are oneDNN's, and oneDNN is not in use"
    if onednn["bfloat16"] != "yes":
        return "this CPU has no bfloat16 instructions"
    if onednn["amx"] != "yes" and cpu_fact("vendor_id") == "GenuineIntel":
        return "without AMX, an Intel CPU runs it at half the speed"
    return None


def resolve_precision(precision: str | DType | None, use_onednn: bool) -> str | None:
    """Validate the option, and warn if it will slow the model down."""
    if precision is None:
        return None
    if precision is not bfloat16 and precision != "bfloat16":
        raise ArgumentError(
            f"expected precision to be None or 'bfloat16', got {precision!r}. None runs the model "
            "as it is stored. For 8 or 4 bits, use `tenon quantize`."
        )
    if reason := why_bfloat16_is_slower(use_onednn):
        _warn(f"bfloat16 is slower than float32 here: {reason}.")
    return "bfloat16"


def in_mixed_precision(graph: Graph, disabled_passes: Collection[str]) -> Graph:
    """The graph with its layers in bfloat16.

    The fusions come first, because most of them match only float32. Batch norm is thereby folded
    into the weights before those are rounded.
    """
    fused = optimize(graph, {*disabled_passes, *passes_after("fuse_requantization")})
    converted = apply_recursively(to_bfloat16, fused)
    if not any(value.dtype is bfloat16 for value in converted.all_values):
        _warn(
            "precision='bfloat16' changes nothing: the model has no float32 convolution or linear "
            "layer that is large enough."
        )
    return converted


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=user_stack_level())
