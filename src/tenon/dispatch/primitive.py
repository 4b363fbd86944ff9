"""The ops that the runtime implements: primitives, fused ops and views."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, Unpack

import numpy as np

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.arrays import Array, allocate, as_numpy, copy_to_tensor
from tenon.core.device import CPU, MemoryFormat, gpu
from tenon.core.layout import Layout
from tenon.core.symbols import hint
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch import dispatch_cache, mutation, operands, placement
from tenon.dispatch.call import ResolvedCall, call_cache
from tenon.dispatch.flags import override_flags
from tenon.dispatch.gradients import GradientRule, GradientRules
from tenon.dispatch.launch import execute, without_interceptors
from tenon.dispatch.op import Op, OpOptions, R
from tenon.dispatch.tape import needs_grad, record_node

G = TypeVar("G", bound=GradientRule | None)

# Infers an op's output layouts from its input layouts and, passed by keyword, its attributes.
LayoutRule = Callable[..., Any]


# What a graph computes for a node that has an empty input and an output that is not empty. Kernels
# take no empty tensor, so the planner substitutes one of these for the reference's result:
# - "zeros", "ones", "nan": every output is filled with that value.
# - "bias": the third input is broadcast along axis 1, or the output is zero if there is none.
# - "first_input": the output is a copy of the first input.
# - "skip": the kernel runs on the inputs that are not empty.
# - "run": the kernel itself handles empty inputs.
# - "shape_error", "index_error": the op has no result.
EmptyPolicy = Literal[
    "shape_error", "index_error", "zeros", "ones", "nan", "bias", "first_input", "skip", "run"
]

# Attributes that only repeat the shape or memory order of an output. The runtime ignores them.
IMPLIED_ATTRIBUTES = ("shape", "size", "count", "order")


class PrimitiveOptions(OpOptions, total=False):
    """What the declaration of an op with a kernel may say, beyond its function's signature.

    `make derive` turns both into the runtime's `OpSchema`, which validates the nodes of a file.
    """

    # How inputs of different dtypes are promoted. The default is to refuse them.
    promotion: operands.Promotion
    # Each output element depends only on the matching element of each broadcast input. Such an op
    # has at most one stored attribute, and may overwrite any input.
    pointwise: bool
    # Which input's memory the kernel may write its output to. The default is none. "state" is for
    # optimizer steps, which always write their inputs and so may not appear in a file.
    overwrites: Literal["any", "first", "state"]
    # The op's name in profiles, where {} stands for the number of spatial axes.
    label: str
    # For sums that may cancel: maps the reference's arguments to each output's largest term.
    terms: Callable[..., Any]
    # The output is an inexact float, divided by the input `y_scale` and rounded to an integer. So
    # it may be 1 off the reference's.
    requantizes: bool

    # A class whose annotations name and type the attributes that the function takes as `**kwargs`.
    var_keywords: type
    # The values that each string attribute may have.
    choices: Mapping[str, Sequence[str]]
    # Attributes that were added after the op was released, each with the value that a file without
    # it means. Never change one of these values.
    frozen_defaults: Mapping[str, int]
    # The attributes that only the gradient reads, and that a saved graph leaves out.
    for_gradients: Sequence[str]
    # A node may have any number of outputs. Otherwise the return annotation gives their number.
    variadic_outputs: bool
    # The default is "shape_error".
    on_empty: EmptyPolicy
    # Limits `on_empty` to the case where the input of this name is empty.
    on_empty_input: str
    # The kernel reads its inputs block by block, so a broadcast one may be larger than the memory.
    streams_inputs: bool

    # False keeps a pointwise op on floats out of `group_elementwise` and `narrow_to_slices`.
    groupable: bool
    # A row of the output depends only on the same row of these inputs, and on all of the others.
    rowwise_inputs: Sequence[str]
    # This op is the given one followed by a residual and an activation. See `fuse_epilogues`.
    epilogue_of: Primitive[Any]

    # How many leading inputs stay on the CPU, wherever the op runs.
    host_operands: int
    # The reference does not work on CuPy's arrays, so the op runs on the CPU unless `tenon.cuda`
    # has a kernel for it.
    numpy_only: bool


class Primitive(Op[R]):
    """An op with a native kernel. Its function is the reference implementation, in NumPy."""

    is_view = False
    # Each call of a random op gives another result, so no pass may fold, hoist or merge it.
    is_random = False
    is_groupable = False
    rowwise_inputs: Sequence[str] = ()
    # A saved graph names the version of each op, and the plug-in that supplies it, if any.
    version = 1
    plugin: str | None = None
    # For a view, the function that writes a value of the view back into its parent.
    scatter_rule: Callable[..., Tensor] | None = None

    def __init__(
        self, function: Callable[..., Any], rule: LayoutRule, **options: Unpack[PrimitiveOptions]
    ) -> None:
        super().__init__(function, **options)  # type: ignore[misc]
        self.rule = rule
        self.label = options.get("label", self.name)
        self.promotion = options.get("promotion")
        self.terms = options.get("terms")
        self.is_pointwise = options.get("pointwise", False)
        self.overwrites = "any" if self.is_pointwise else options.get("overwrites")
        takes_floats = dtypes.float32 in self.dtypes
        self.is_groupable = self.is_pointwise and takes_floats and options.get("groupable", True)
        self.rowwise_inputs = options.get("rowwise_inputs", ())
        self.epilogue_of: Primitive[Any] | None = options.get("epilogue_of")
        self.var_keywords = options.get("var_keywords")
        self.choices: Mapping[str, Sequence[str]] = options.get("choices", {})
        self.frozen_defaults = options.get("frozen_defaults", {})
        self.numpy_only = options.get("numpy_only", False)
        self.for_gradients = options.get("for_gradients", ())
        self.host_operands = options.get("host_operands", 0)
        self.gradients: GradientRules | None = None
        self.roles = operands.input_roles(self.parameters.annotations)
        if self.promotion:
            self._number_operands = len(self.roles)
        if self.in_place:
            self.in_place._number_operands = self._number_operands

    @functools.cached_property
    def stored_attributes(self) -> dict[str, str]:
        """The annotation of each attribute that a saved node must have, by name."""
        annotations = {
            name: self.parameters.annotations[name]
            for name, parameter in self.parameters.signature.parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        if self.var_keywords:
            for name, reference in self.var_keywords.__annotations__.items():
                annotations[name] = reference.__forward_arg__
        omitted = {*self.roles, *self.for_gradients, *IMPLIED_ATTRIBUTES}
        return {
            name: annotation
            for name, annotation in annotations.items()
            if name not in omitted and not annotation.startswith("DType")
        }

    def gradient(self, first: G, *others: GradientRule | None) -> G:
        """Register one gradient rule per input. See `tenon.dispatch.gradients`."""
        self.gradients = GradientRules(list(self.roles), [first, *others], joint=False)
        return first

    def joint_gradient(self, rule: G) -> G:
        """Register one rule that returns the gradients of all inputs."""
        self.gradients = GradientRules(list(self.roles), [rule], joint=True)
        return rule

    def resolve(
        self, inputs: Sequence[Tensor], attributes: dict[str, Any], target: Tensor | None = None
    ) -> ResolvedCall:
        """Find or create the resolved call for these inputs. It writes to `target`, if given."""
        layouts = [x._layout for x in inputs]
        flags = _runtime.current_flags()
        target_layout = None if target is None else target._layout
        in_place = target is not None and any(x is target for x in inputs)
        # The key uses `repr`, since 1, 1.0 and True, or 0.0 and -0.0, are equal but not equivalent.
        key = (self, repr(attributes), id(flags), target_layout, in_place, *layouts)
        if not current.tracer and (call := call_cache.get(key)):
            return call
        if target_layout:
            call = ResolvedCall(
                self, layouts, attributes, [target_layout], flags, in_place=in_place
            )
        else:
            call = self.make_call(layouts, attributes)
        if gpu.loaded:
            placement.assign_device(call)
        return call if current.tracer else call_cache.add(key, call)

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> ResolvedCall:
        """Infer the output layouts, and return a new, uncached call."""
        outputs = self.rule(*layouts, **attributes)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return ResolvedCall(self, layouts, attributes, outputs, _runtime.current_flags())

    def apply(self, arguments: dict[str, Any]) -> Any:
        inputs, attributes = operands.prepare_inputs(self, arguments)
        return self.launch(self.resolve(inputs, attributes), inputs)

    def launch(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Any:
        """Allocate the outputs, run the call, and record it for autograd."""
        recording = needs_grad(inputs)
        if current.tracer:
            outputs = current.tracer.allocate_outputs(call, inputs)
        else:
            outputs = [allocate(layout) for layout in call.outputs]
        execute(call, inputs, outputs)
        dispatch_cache.record_step(call, inputs, outputs)
        if recording and call.differentiable:
            record_node(call, inputs, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def write(self, arguments: dict[str, Any], target: Tensor) -> Tensor:
        mutation.check_writable(target)
        inputs, attributes = operands.prepare_inputs(self, arguments)
        call = self.resolve(inputs, attributes)
        mutation.check_result_fits(target, call.outputs[0], self.name)
        depends_on_target = any(x is target for x in inputs)
        recording = needs_grad([*inputs, target])
        if recording:
            _runtime.mark_uncacheable()
            # Copy each input that the gradient needs and that the write would destroy.
            saved_slots = {slot for index, slot in call.saves if inputs[index]._requires_grad}
            inputs = [
                x.clone() if index in saved_slots and mutation.may_affect(target, x) else x
                for index, x in enumerate(inputs)
            ]
        if call.outputs[0].dtype is not target.dtype or not self._can_overwrite(inputs, target):
            return target.copy_(self.launch(self.resolve(inputs, attributes), inputs))

        call = self.resolve(inputs, attributes, target)
        execute(call, inputs, [target])
        dispatch_cache.record_step(call, inputs, [target], writes=True)
        _runtime.set_version(target, target.version + 1)
        if recording:
            value = target.detach()
            if call.differentiable and any(x._requires_grad for x in inputs):
                record_node(call, inputs, [value])
            mutation.rebase_history(target, value, depends_on_target)
        return target

    def _can_overwrite(self, inputs: Sequence[Tensor], target: Tensor) -> bool:
        """Whether the kernel can write straight to `target` without corrupting an input."""
        overwritable_count = {"any": len(inputs), "first": 1}.get(self.overwrites or "", 0)
        return all(
            index < overwritable_count if x is target else not _runtime.overlaps(x, target)
            for index, x in enumerate(inputs)
        )

    def reference(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Sequence[Array]:
        """Compute the outputs with the reference implementation, using float64 for all floats."""
        return self.evaluate([to_reference_array(x) for x in inputs], call.attributes)

    def expected(self, call: ResolvedCall, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """Compute the outputs that `verify` expects, or return None if the op has no reference."""
        return self.evaluate(arrays, call.attributes)

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        """Run the reference implementation on NumPy arrays."""
        with np.errstate(all="ignore"):
            return [self.function(*arrays, **attributes)]


def to_reference_array(x: Tensor) -> Array:
    """Copy `x` to a NumPy array, as float64 if `x` has a floating dtype."""
    with np.errstate(invalid="ignore"):
        return as_numpy(x).astype(np.float64 if x.is_floating_point() else x.dtype.numpy)


class FusedOp(Primitive[R]):
    """A composite that also has a kernel. Its function is its decomposition into other ops.

    The decomposition serves as the reference. If the op has no gradient rules, the decomposition
    also runs in place of the kernel whenever autograd is recording.
    """

    def launch(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Any:
        if self.gradients or not needs_grad(inputs):
            return super().launch(call, inputs)
        results = self._decompose(inputs, call.attributes)
        results = [x.to(layout.dtype) for x, layout in zip(results, call.outputs, strict=True)]
        return results[0] if len(results) == 1 else tuple(results)

    def _decompose(self, inputs: Sequence[Tensor], attributes: dict[str, Any]) -> Sequence[Tensor]:
        result = self.function(*inputs, **attributes)
        return result if isinstance(result, tuple) else [result]

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        return evaluate_decomposition(self.function, arrays, attributes)


def evaluate_decomposition(
    function: Callable[..., Any], arrays: Sequence[Array], attributes: dict[str, Any]
) -> Sequence[Array]:
    """Run `function` on NumPy arrays, with every op inside it using its reference."""
    with without_interceptors(), override_flags(reference=True, autocast=None, device=CPU):
        inputs = [copy_to_tensor(array, dtypes.as_dtype(array.dtype)) for array in arrays]
        result = function(*inputs, **attributes)
        return [as_numpy(x) for x in (result if isinstance(result, tuple) else [result])]


class ViewOp(Primitive[Tensor]):
    """An op that moves no data. Its layout rule returns a layout and an offset in elements.

    The rule returns None if no strides can express the result. The op then views a contiguous copy.
    """

    is_view = True

    def apply(self, arguments: dict[str, Any]) -> Tensor:
        (x,), attributes = operands.prepare_inputs(self, arguments)
        if self.rule(x._layout, **attributes) is None:
            x = x.clone(memory_format=MemoryFormat.contiguous_format)
        call = self.resolve([x], attributes)
        recording = needs_grad([x])
        result = _runtime.view(x, call.outputs[0], call.offset, call)
        dispatch_cache.record_step(call, [x], [result])
        if current.tracer:
            current.tracer.record_view(call, x, result)
        if recording:
            record_node(call, [x], [result])
        return result

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> ResolvedCall:
        layout, offset = self.rule(*layouts, **attributes)
        offset = 0 if 0 in layout.sizes else hint(offset) * layout.dtype.itemsize
        return ResolvedCall(
            self, layouts, attributes, [layout], _runtime.current_flags(), offset=offset
        )

    def set_scatter_rule(self, scatter_rule: Callable[..., Tensor]) -> None:
        """Register `scatter_rule(parent, value, **attributes)`, for writes through the view.

        It returns a copy of `parent` in which the viewed region holds `value`.
        """
        self.scatter_rule = scatter_rule


def primitive(
    rule: LayoutRule, **options: Unpack[PrimitiveOptions]
) -> Callable[[Callable[..., Array]], Primitive[Tensor]]:
    """Declare a primitive from its NumPy reference."""
    return lambda function: Primitive(function, rule, **options)


def fused(
    rule: LayoutRule, **options: Unpack[PrimitiveOptions]
) -> Callable[[Callable[..., R]], FusedOp[R]]:
    """Declare a fused op from its decomposition into other ops."""
    return lambda function: FusedOp(function, rule, **options)


def view(
    rule: LayoutRule, **options: Unpack[OpOptions]
) -> Callable[[Callable[..., Array]], ViewOp]:
    """Declare a view from its NumPy reference."""
    return lambda function: ViewOp(function, rule, **options)
