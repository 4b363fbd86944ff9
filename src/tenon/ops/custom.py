"""`tenon.op`: custom ops that users write in NumPy."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tenon.core.arrays import Array, as_numpy
from tenon.core.conversion import tensor
from tenon.core.dtypes import FLOATS, DType, as_dtype, compute_dtype, promote_types
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import as_integers, broadcast_shapes
from tenon.core.symbols import SymNumber
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall, call_cache
from tenon.dispatch.gradients import GradientRule
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import G
from tenon.dispatch.promotion import result_type
from tenon.ops.custom_base import CustomOp, custom_op_key

_ARRAY_ANNOTATION = re.compile(r"\b(Array|ArrayLike|NDArray|ndarray|Tensor)\b")
# These parameter names have a special meaning in a call or in a gradient rule.
_RESERVED_NAMES = re.compile(r"out|grads?|call|output.*")
_RULE_ARGUMENTS = re.compile(r"grads?|call|output(_\d+)?")


def _normalize_annotation(parameter: inspect.Parameter) -> inspect.Parameter:
    """Replace the user's annotation of `parameter` with one that the op table understands."""
    annotation = parameter.annotation
    text = annotation.__name__ if type(annotation) is type else str(annotation).strip("'\"")
    if annotation is parameter.empty or annotation is Any or text == "Any":
        is_operand = parameter.default is parameter.empty
    else:
        is_operand = bool(_ARRAY_ANNOTATION.search(text))
    optional = " | None" if parameter.default is None else ""
    if is_operand:
        return parameter.replace(annotation="Array" + optional)
    if text in ("int", "float", "bool"):
        return parameter.replace(annotation=text + optional)
    return parameter.replace(annotation="Any")


def _freeze_attribute(name: str, value: Any) -> Any:
    """Return a snapshot of an attribute, since calls are cached by the attribute's value."""
    if isinstance(value, np.ndarray | Tensor):
        raise ArgumentError(
            f"argument '{name}' is a tensor, but is declared as an attribute. "
            "Annotate that parameter as np.ndarray."
        )
    if isinstance(value, list | tuple):
        return tuple(_freeze_attribute(name, item) for item in value)
    return value.copy() if isinstance(value, dict | set) else value


def _to_numpy(x: Tensor) -> Array:
    """Return `x` as a row-major NumPy array, in float32 if `x` is float16 or bfloat16."""
    dtype = compute_dtype(x.dtype) if x.is_floating_point() else x.dtype
    return np.asarray(as_numpy(x), dtype.numpy, order="C")


class PythonOp(CustomOp):
    """A custom op that has no kernel and is computed by a NumPy function."""

    def __init__(
        self,
        function: Callable[..., Any],
        shape: Callable[..., Any] | None,
        dtype: Any,
        dtypes: Sequence[DType],
    ) -> None:
        name = getattr(function, "__name__", "")
        if not (callable(function) and name.isidentifier()):
            raise ArgumentError(
                f"op: {function!r} has no name, which an op needs. Decorate a function made by def."
            )
        self._user_signature = inspect.signature(function)
        parameters = [_normalize_annotation(p) for p in self._user_signature.parameters.values()]
        _check_declaration(name, parameters)
        # Allow redefinition, as when a notebook cell runs again. The earlier op stays callable.
        OP_TABLE.pop(custom_op_key(name), None)
        super().__init__(name, parameters, self._infer_layouts)
        self.__doc__, self.__module__ = function.__doc__, function.__module__
        self.function, self.dtypes = function, dtypes
        self._shape, self._dtype = shape, dtype

    def gradient(self, first: G, *others: GradientRule | None) -> G:
        """Register one gradient rule, or None, for each operand.

        A rule receives its arguments by name. It may ask for `grad`, `output`, and any of the op's
        operands and attributes.
        """
        if 1 + len(others) != len(self.roles):
            raise ArgumentError(
                f"{self.label}.gradient: expected {len(self.roles)} rules, for the operands "
                f"({', '.join(self.roles)}), got {1 + len(others)}. Give a rule or None for each, "
                "or give joint_gradient one rule that returns all the gradients."
            )
        self._check_rules(first, *others)
        return super().gradient(first, *others)

    def joint_gradient(self, rule: G) -> G:
        """Register one rule that returns a tuple with a gradient, or None, for each operand."""
        self._check_rules(rule)
        return super().joint_gradient(rule)

    def _check_rules(self, *rules: GradientRule | None) -> None:
        names = [name for rule in rules if rule for name in inspect.signature(rule).parameters]
        for name in names:
            if name not in self._user_signature.parameters and not _RULE_ARGUMENTS.fullmatch(name):
                raise ArgumentError(
                    f"{self.label}: a gradient rule has the parameter '{name}', which is unknown. "
                    f"Choose among grad, output, {', '.join(self._user_signature.parameters)}."
                )
        # Cached calls record which tensors the previous rules needed to save.
        call_cache.invalidate()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = super().bind(args, kwargs)
        present = [name for name in self.roles if arguments[name] is not None]
        if not present or present != list(self.roles)[: len(present)]:
            missing = next(name for name in self.roles if name not in present)
            raise ArgumentError(f"'{missing}' is None. Only the last operands may be left out.")
        tensors = [arguments[name] for name in present if isinstance(arguments[name], Tensor)]
        for name, x in arguments.items():
            if name not in self.roles:
                arguments[name] = _freeze_attribute(name, x)
            elif x is not None and not isinstance(x, Tensor):
                x = x.freeze() if isinstance(x, SymNumber) else x
                arguments[name] = tensor(x, dtype=result_type(*tensors, x))
        return arguments

    def _infer_shapes(self, inputs: Sequence[Layout], attributes: dict[str, Any]) -> Sequence[Any]:
        """Return the shape of each result, from the user's shape rule or by broadcasting."""
        if self._shape is None:
            return [broadcast_shapes(*(x.shape for x in inputs))]
        parameters = inspect.signature(self._shape).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        requested = {name: x for name, x in attributes.items() if takes_all or name in parameters}
        shapes = self._shape(*inputs, **requested)
        if not isinstance(shapes, list | tuple):
            raise ArgumentError(
                f"the shape rule gave {shapes!r} instead of a shape. Return a tuple of sizes."
            )
        has_several = shapes and isinstance(shapes[0], list | tuple)
        return shapes if has_several else [shapes]

    def _infer_layouts(self, /, *inputs: Layout, **attributes: Any) -> tuple[Layout, ...]:
        promoted = functools.reduce(promote_types, (x.dtype for x in inputs))
        if promoted not in self.dtypes:
            names = ", ".join(allowed.name for allowed in self.dtypes)
            raise DTypeError(
                f"does not take {promoted.name}. Convert with to(), to one of {names}."
            )
        shapes = self._infer_shapes(inputs, attributes)
        dtypes = self._dtype if isinstance(self._dtype, list) else [self._dtype] * len(shapes)
        if len(dtypes) != len(shapes):
            raise ArgumentError(
                f"the op declares {len(dtypes)} dtypes for {len(shapes)} shapes. "
                "Declare one dtype and one shape for each result."
            )
        pairs = zip(dtypes, shapes, strict=True)
        return tuple(dense_layout(dtype or promoted, as_integers(shape)) for dtype, shape in pairs)

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> ResolvedCall:
        call = super().make_call(layouts, attributes)
        call.selection = None
        call.reason = "it is written in Python"
        return call

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        operands = dict.fromkeys(self.roles) | dict(zip(self.roles, arrays, strict=False))
        with np.errstate(all="ignore"):
            result = self.function(**operands, **attributes)
        return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]

    def reference(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Sequence[Array]:
        results = self.evaluate([_to_numpy(x) for x in inputs], call.attributes)
        if any(x.dtype == object for x in results):
            raise DTypeError(
                "the function returned no array of numbers for one of its results. Return a NumPy "
                "array for each result, in a tuple if there are several."
            )
        shapes = [x.shape for x in results]
        declared = [x.sizes for x in call.outputs]
        if shapes != declared:
            found, wanted = (" and ".join(map(str, side)) for side in (shapes, declared))
            raise ShapeError(
                f"the function returned shape {found}, where the op declares {wanted}. "
                "Correct the function, or give tenon.op a `shape` rule that matches it."
            )
        for x, layout in zip(results, call.outputs, strict=True):
            if x.dtype.kind == "c" or (x.dtype.kind == "f" and not layout.dtype.is_floating_point):
                raise DTypeError(
                    f"the function returned {x.dtype}, where the op declares {layout.dtype.name}. "
                    "Convert the result, or give tenon.op its `dtype`."
                )
        return results


def _check_declaration(name: str, parameters: Sequence[inspect.Parameter]) -> None:
    if not isinstance(OP_TABLE.get(custom_op_key(name)), PythonOp | None):
        raise ArgumentError(f"op: a plug-in has an op named {name}. Choose another name.")
    for p in parameters:
        if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            raise ArgumentError(
                f"op: the parameter '{p.name}' of {name} is {p.kind.description}, but each "
                "parameter must be passable by name. Use plain parameters."
            )
        if _RESERVED_NAMES.fullmatch(p.name):
            raise ArgumentError(f"op: the parameter name '{p.name}' is reserved. Choose another.")
    if not any(p.annotation.startswith("Array") for p in parameters):
        raise ArgumentError(f"op: {name} has no operand. Annotate a parameter as np.ndarray.")


@overload
def op(function: Callable[..., Any], /) -> PythonOp: ...
@overload
def op(
    *,
    shape: Callable[..., Any] | None = None,
    dtype: DType | Sequence[DType | None] | None = None,
    dtypes: Sequence[DType] = FLOATS,
) -> Callable[[Callable[..., Any]], PythonOp]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    shape: Callable[..., Any] | None = None,
    dtype: DType | Sequence[DType | None] | None = None,
    dtypes: Sequence[DType] = FLOATS,
) -> Any:
    """Declare a custom op from a NumPy function.

    A parameter is an operand (a tensor) if it is annotated as an array, or if it has neither an
    annotation nor a default. All other parameters are attributes.

    `shape` is a function that returns the result's shape, or a list of shapes for several results.
    It receives an object with `.shape` and `.dtype` for each operand, and any attributes that it
    names. Without `shape`, the result has the broadcast shape of the operands.

    The operands' promoted dtype must be one of `dtypes`. It is also the result's dtype, unless
    `dtype` gives another dtype, or a list with one for each result.

    >>> @tn.op
    ... def third_power(x):
    ...     return x**3
    >>> _ = third_power.gradient(lambda grad, x: 3 * x * x * grad)
    >>> third_power(tensor([1.0, 2.0]))
    tensor([1., 8.])
    """
    if shape is not None and not callable(shape):
        raise ArgumentError(
            f"op: shape must be a function, got {shape!r}. Pass one such as lambda x: x.shape."
        )
    if not isinstance(dtypes, list | tuple):
        raise ArgumentError(
            f"op: dtypes must be a list, got {dtypes!r}. Pass one such as [tenon.float32]."
        )
    allowed = tuple(map(as_dtype, dtypes))
    results: Any = None
    if isinstance(dtype, list | tuple):
        results = [None if item is None else as_dtype(item) for item in dtype]
    elif dtype is not None:
        results = as_dtype(dtype)
    declare = functools.partial(PythonOp, shape=shape, dtype=results, dtypes=allowed)
    return declare if function is None else declare(function)
