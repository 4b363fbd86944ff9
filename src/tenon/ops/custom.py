"""Ops that users write in NumPy."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tenon import _runtime
from tenon.core.arrays import Array, array_of
from tenon.core.conversion import tensor
from tenon.core.dtypes import FLOATS, DType, as_dtype, promote_types, widened
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import Layout, dense
from tenon.core.shapes import as_integers, broadcast_shapes
from tenon.core.symbols import Symbolic
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call, cache
from tenon.dispatch.gradients import Rule
from tenon.dispatch.op import TABLE
from tenon.dispatch.primitive import G
from tenon.dispatch.promotion import result_type
from tenon.ops.added import AddedOp, taken_names

_ARRAY = re.compile(r"\b(Array|ArrayLike|NDArray|ndarray|Tensor)\b")
# The table gives these a meaning, in a call or in a gradient rule.
_RESERVED = re.compile(r"out|grads?|call|output.*")
_GIVEN_TO_RULES = re.compile(r"grads?|call|output(_\d+)?")


def _normalized(parameter: inspect.Parameter) -> inspect.Parameter:
    """`parameter` with the annotation that the table knows it by."""
    given, default = parameter.annotation, parameter.default
    text = given.__name__ if type(given) is type else str(given).strip("'\"")
    is_bare = given is parameter.empty or given is Any or text == "Any"
    if default is parameter.empty if is_bare else _ARRAY.search(text):
        return parameter.replace(annotation="Array | None" if default is None else "Array")
    is_number = text in ("int", "float", "bool")
    return parameter.replace(
        annotation=text + " | None" * (default is None) if is_number else "Any"
    )


def _frozen(name: str, value: Any) -> Any:
    """An attribute that cannot change, since calls are cached by its value."""
    if isinstance(value, np.ndarray | Tensor):
        raise ArgumentError(
            f"argument '{name}' is a tensor, but is declared as an attribute. "
            "Annotate that parameter as np.ndarray."
        )
    if isinstance(value, list | tuple):
        return tuple(_frozen(name, item) for item in value)
    return value.copy() if isinstance(value, dict | set) else value


def _readable(x: Tensor) -> Array:
    """Row-major, and in float32 for a half type."""
    dtype = widened(x.dtype) if x.is_floating_point() else x.dtype
    return np.asarray(array_of(x), dtype.numpy, order="C")


class PythonOp(AddedOp):
    """An op with no kernel: its NumPy function computes it."""

    def __init__(
        self,
        function: Callable[..., Any],
        shape: Callable[..., Any] | None,
        dtype: Any,
        dtypes: Sequence[DType],
    ) -> None:
        name = getattr(function, "__name__", "")
        if not (callable(function) and name.isidentifier()):
            raise ArgumentError(f"op: {function!r} has no name. Decorate a function made by def.")
        self._own = inspect.signature(function)
        parameters = [_normalized(p) for p in self._own.parameters.values()]
        _check_declaration(name, parameters)
        # A notebook's cell may run again. Those who hold the earlier op can still call it.
        TABLE.pop(f"_{name}", None)
        super().__init__(name, parameters, self._layouts)
        self.__doc__, self.__module__ = function.__doc__, function.__module__
        self.function, self.dtypes = function, dtypes
        self._shape, self._dtype = shape, dtype

    def gradient(self, first: G, *others: Rule | None) -> G:
        """Give a gradient rule, or None, for each operand.

        A rule's parameters say by name what it needs: `grad`, `output`, operands and attributes.
        """
        if 1 + len(others) != len(self.roles):
            raise ArgumentError(
                f"{self.name}.gradient: the operands are ({', '.join(self.roles)}). Give a rule or "
                "None for each, or give joint_gradient one rule that returns them all."
            )
        self._admit(first, *others)
        return super().gradient(first, *others)

    def joint_gradient(self, rule: G) -> G:
        """Give one rule that returns a tuple: a gradient, or None, for each operand."""
        self._admit(rule)
        return super().joint_gradient(rule)

    def _admit(self, *rules: Rule | None) -> None:
        for name in (name for rule in rules if rule for name in inspect.signature(rule).parameters):
            if name not in self._own.parameters and not _GIVEN_TO_RULES.fullmatch(name):
                raise ArgumentError(
                    f"{self.name}: a gradient rule has the parameter '{name}', which is unknown. "
                    f"Choose among grad, output, {', '.join(self._own.parameters)}."
                )
        # A call remembers what its gradient saves.
        cache.forget()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = super().bind(args, kwargs)
        present = [name for name in self.roles if given[name] is not None]
        if not present or present != list(self.roles)[: len(present)]:
            missing = next(name for name in self.roles if name not in present)
            raise ArgumentError(f"'{missing}' is None. Only the last operands may be left out.")
        tensors = [given[name] for name in present if isinstance(given[name], Tensor)]
        for name, x in given.items():
            if name not in self.roles:
                given[name] = _frozen(name, x)
            elif x is not None and not isinstance(x, Tensor):
                x = x.freeze() if isinstance(x, Symbolic) else x
                given[name] = tensor(x, dtype=result_type(*tensors, x))
        return given

    def _layouts(self, /, *inputs: Layout, **attributes: Any) -> tuple[Layout, ...]:
        common = functools.reduce(promote_types, (x.dtype for x in inputs))
        if common not in self.dtypes:
            names = ", ".join(allowed.name for allowed in self.dtypes)
            raise DTypeError(f"does not take {common.name}. Convert with to(), to one of {names}.")
        shapes: Any = None
        if self._shape is None:
            shapes = broadcast_shapes(*(x.shape for x in inputs))
        else:
            named = inspect.signature(self._shape).parameters
            takes_all = any(p.kind is p.VAR_KEYWORD for p in named.values())
            wanted = {name: x for name, x in attributes.items() if takes_all or name in named}
            shapes = self._shape(*inputs, **wanted)
        if not isinstance(shapes, list | tuple):
            raise ArgumentError(f"the shape rule gave {shapes!r}. Return a tuple of sizes.")
        if not (shapes and isinstance(shapes[0], list | tuple)):
            shapes = [shapes]
        given = self._dtype if isinstance(self._dtype, list) else [self._dtype] * len(shapes)
        if len(given) != len(shapes):
            raise ArgumentError(
                f"there are {len(given)} dtypes for {len(shapes)} shapes. Give one of each for "
                "every result."
            )
        pairs = zip(given, shapes, strict=True)
        return tuple(dense(dtype or common, as_integers(shape)) for dtype, shape in pairs)

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> Call:
        call = super().make_call(layouts, attributes)
        call.selection, call.reason = None, "it is written in Python"
        return call

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        operands = dict.fromkeys(self.roles) | dict(zip(self.roles, arrays, strict=False))
        with np.errstate(all="ignore"):
            result = self.function(**operands, **attributes)
        return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]

    def reference(self, call: Call, inputs: Sequence[Tensor]) -> Sequence[Array]:
        results = self.evaluate([_readable(x) for x in inputs], call.attributes)
        if any(x.dtype == object for x in results):
            raise DTypeError("the function returned no array. Return one for each result.")
        shapes, declared = [x.shape for x in results], [x.sizes for x in call.outputs]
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
    taken = taken_names(exempt=lambda op: isinstance(op, PythonOp))
    if {name, name.lstrip("_")} & {*taken, *_runtime.kernel_names(_runtime.Backend.native)}:
        raise ArgumentError(f"op: Tenon or a plug-in has an op named {name}. Choose another name.")
    for p in parameters:
        if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            raise ArgumentError(f"op: {name} takes '{p.name}' by no name. Give plain parameters.")
        if _RESERVED.fullmatch(p.name):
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
    """Declare an op from a NumPy function.

    Its operands are the parameters that are annotated as arrays, or that have neither annotation
    nor default. The others are attributes. `shape` gets each operand's `.shape` and `.dtype`, and
    the attributes that it names. It returns the result's shape, or a list of shapes for several
    results; by default the operands broadcast. The operands' promoted dtype must be among `dtypes`,
    and is the result's unless `dtype` gives another, or one for each result.

    >>> @tn.op
    ... def third_power(x):
    ...     return x**3
    >>> _ = third_power.gradient(lambda grad, x: 3 * x * x * grad)
    >>> third_power(tensor([1.0, 2.0]))
    tensor([1., 8.])
    """
    if shape is not None and not callable(shape):
        raise ArgumentError(f"op: shape is {shape!r}. Give a function, such as lambda x: x.shape.")
    if not isinstance(dtypes, list | tuple):
        raise ArgumentError(f"op: dtypes is {dtypes!r}. Give a list, such as [tenon.float32].")
    allowed = tuple(map(as_dtype, dtypes))
    results: Any = None
    if isinstance(dtype, list | tuple):
        results = [None if item is None else as_dtype(item) for item in dtype]
    elif dtype is not None:
        results = as_dtype(dtype)
    declare = functools.partial(PythonOp, shape=shape, dtype=results, dtypes=allowed)
    return declare if function is None else declare(function)
