"""Resolved calls, and their cache. Resolving fixes an op's output layouts and its kernel."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenon import _runtime
from tenon.core.device import CPU, gpu
from tenon.core.dtypes import DType
from tenon.core.layout import Layout
from tenon.dispatch.flags import Flags, cache_budget

if TYPE_CHECKING:
    from tenon.dispatch.primitive import Primitive

# An estimate of the memory that a cached call takes, in Python objects and its kernel's tables.
_CALL_BYTES = 4096

# Whether each axis of a call's first input, and of its first output, is dynamic.
DynamicAxes = tuple[tuple[bool, ...], tuple[bool, ...]]


class ResolvedCall:
    """An op resolved for given input layouts, attributes and flags. It holds no tensors."""

    device = CPU
    # Whether the output is a linked copy of the input. See `tenon.core.layout`.
    links_output = False
    dynamic_axes: DynamicAxes = (), ()

    def __init__(
        self,
        op: Primitive[Any],
        inputs: Sequence[Layout],
        attributes: dict[str, Any],
        outputs: Sequence[Layout],
        flags: Flags,
        *,
        offset: int = 0,
        in_place: bool = False,
    ) -> None:
        self.op = op
        self.attributes = attributes
        self.flags = flags
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        # For a view, the distance in bytes from the input's first element to the output's.
        self.offset = offset
        self.in_place = in_place
        self.differentiable = op.gradients is not None and outputs[0].dtype.is_floating_point
        # What autograd must save, as (input index, slot). See `tenon.dispatch.gradients`.
        self.saves = op.gradients.saves(len(inputs)) if op.gradients else ()

    def with_dynamic_axes(self, axes: DynamicAxes) -> ResolvedCall:
        """The same call, with the kernel that a model's plan would select for dynamic sizes."""
        if not any(map(any, axes)):
            return self
        if axes not in self._dynamic_variants:
            variant = copy.copy(self)
            for name in ("selection", "backend", "reason", "_dynamic_variants"):
                vars(variant).pop(name, None)
            variant.dynamic_axes = axes
            self._dynamic_variants[axes] = variant
        return self._dynamic_variants[axes]

    @functools.cached_property
    def _dynamic_variants(self) -> dict[DynamicAxes, ResolvedCall]:
        return {}

    @property
    def name(self) -> str:
        """The op's name, with the number of spatial axes if it has any: `conv2d`."""
        return self.op.label.format(self.inputs[0].rank - 2 if self.inputs else 0)

    @functools.cached_property
    def is_empty(self) -> bool:
        """Whether an empty tensor keeps the kernel from running."""
        if self.op.plugin:
            # A plug-in's kernel accepts empty inputs.
            return all(layout.numel == 0 for layout in self.outputs)
        return any(layout.numel == 0 for layout in self.inputs + self.outputs)

    @functools.cached_property
    def selection(self) -> _runtime.Selection | None:
        """The runtime's choice of a kernel, or None for a call that needs no kernel."""
        if self.op.is_view or self.flags.reference or self.is_empty:
            return None
        attributes = {
            name: int(value) if isinstance(value, bool) else value
            for name, value in self.attributes.items()
            if value is not None and not isinstance(value, DType)
        }
        backends = [_runtime.Backend.native]
        if self.flags.use_onednn:
            backends.insert(0, _runtime.Backend.onednn)
        selection = _runtime.Selection(
            self.op.name,
            self.inputs,
            self.outputs,
            attributes,
            self.flags.threads,
            self.in_place,
            self.flags.ignore_cost,
            backends,
            self.dynamic_axes,
        )
        call_cache.charge(selection.memory_bytes)
        return selection

    @property
    def kernel(self) -> _runtime.Selection | None:
        """The selected kernel, or None if the call is a view or runs on the op's reference."""
        return self.selection or None

    @functools.cached_property
    def backend(self) -> str:
        return self.kernel.backend.name if self.kernel else "reference"

    @functools.cached_property
    def reason(self) -> str:
        """Why no backend of higher priority than `backend` runs this call."""
        if self.selection is None:
            return "reference=True" if self.flags.reference else "a tensor is empty"
        if self.backend == "reference":
            return self.selection.refusals[-1][1]
        if not self.flags.use_onednn:
            return "oneDNN is switched off"
        if not _runtime.kernel_names(_runtime.Backend.onednn):
            return "this Tenon was built without oneDNN"
        return "".join(reason for _, reason in self.selection.refusals)


class CallCache(dict[tuple[Any, ...], ResolvedCall]):
    """Resolved calls by signature. The cache is emptied when their kernels exceed the budget."""

    size = 0

    def add(self, key: tuple[Any, ...], call: ResolvedCall) -> ResolvedCall:
        self.charge(_CALL_BYTES)
        self[key] = call
        return call

    def charge(self, size: int) -> None:
        """Count `size` more bytes against the budget."""
        if self.size + size > cache_budget.kernels:
            self.invalidate()
        self.size += size

    def invalidate(self) -> None:
        """Empty this cache, and the runtime's dispatch cache, whose entries hold these calls."""
        self.clear()
        self.size = 0
        _runtime.clear_dispatch_cache()


call_cache = CallCache()


def empty_cache() -> None:
    """Drop the cached kernels and packed weights, and return unused memory to the system."""
    call_cache.invalidate()
    _runtime.clear_weight_cache()
    _runtime.release_idle_memory()
    if gpu.loaded:
        gpu.loaded.release_memory()
