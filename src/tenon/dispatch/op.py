"""The op table, and what all ops share: argument binding, `out=`, methods and in-place forms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, Unpack

from tenon import _runtime
from tenon.core.device import as_device, check_storage_options, gpu
from tenon.core.dtypes import DTYPES, HALF_DTYPES, DType, float32
from tenon.core.errors import ArgumentError, MismatchError, TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch import dispatch_cache, mutation, placement
from tenon.dispatch.flags import default_device
from tenon.dispatch.parameters import Parameters, as_tensor
from tenon.dispatch.samples import Sample
from tenon.dispatch.tape import needs_grad

R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

# Every op, by the name of its function. A name that starts with an underscore is not public.
OP_TABLE: dict[str, Op[Any]] = {}
# Every method that was added to `Tensor`.
TENSOR_METHODS: dict[str, Any] = {}

# The default and annotation of each argument that an op may take beyond its function's own.
_EXTRA_PARAMETERS = {
    "inplace": (False, "bool"),
    "out": (None, "Tensor | None"),
    "requires_grad": (False, "bool"),
    "device": (None, "Device | str | None"),
    "layout": (None, "TensorLayout | None"),
    "pin_memory": (False, "bool"),
}


class OpOptions(TypedDict, total=False):
    """The options that the declaration of any op may have."""

    # The calls on which the conformance suite tests the op.
    samples: Sequence[Sample]
    # The dtypes that the op supports. The default is all of them.
    dtypes: Sequence[DType]
    # Where the op is exposed: in `tenon`, on `Tensor`, in `tenon.nn.functional` or in
    # `tenon.linalg`. The default is both `tenon` and `Tensor`.
    home: Literal["function", "method", "functional", "linalg"]
    # The public name, for an op that shares it with an op in another home.
    name: str
    aliases: Sequence[str]
    # Adds the in-place method, whose name ends in an underscore.
    in_place: bool
    # The op takes `inplace` after its other arguments, as PyTorch's activations do.
    takes_inplace: bool
    # The op is a factory function, and so takes `requires_grad` and `device`.
    creates: bool
    # Whether autocast casts the inputs to the half type or to float32.
    autocast: Literal["half", "full"]


class _CachedDispatcher(_runtime.Dispatcher):
    """A callable behind the dispatch cache.

    The C++ base class replays a call whose signature is cached. It calls `_learn` for a new
    signature, and `_call` for a call that cannot be cached.
    """

    name: str

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if current.tracer and current.tracer.state.is_recording:
            return current.tracer.run_user_op(self.name, self._call, args, kwargs)
        current.depth += 1
        try:
            if gpu.loaded is None:
                return self._invoke(args, kwargs)
            if call := dispatch_cache.find_gpu_call(
                dispatch_cache.gpu_call_key(self, args, kwargs)
            ):
                return call.op.launch(call, [x for x in args if isinstance(x, Tensor)])
            with placement.on_device_of(*args, *kwargs.values()):
                return self._invoke(args, kwargs)
        except TenonError as error:
            if not isinstance(error, MismatchError):
                error.op = self.name
            raise
        finally:
            current.depth -= 1

    def _learn(
        self, operands: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, _runtime.DispatchCacheEntry | None]:
        run = functools.partial(self._call, args, kwargs)
        if gpu.loaded is None:
            return dispatch_cache.run_and_record(operands, run)
        # `operands` holds a repeated tensor once, and a GPU key cannot express the repetition.
        are_distinct = len(operands) == sum(isinstance(x, Tensor) for x in args)
        key = dispatch_cache.gpu_call_key(self, args, kwargs) if are_distinct else None
        with placement.on_device_of(*args, *kwargs.values()):
            return dispatch_cache.run_and_record(operands, run, key)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class Op(_CachedDispatcher, Generic[R]):
    """An entry of the op table. This base class is a composite: its function calls other ops."""

    def __init__(self, function: Callable[..., Any], **options: Unpack[OpOptions]) -> None:
        self.__name__ = self.__qualname__ = key = function.__name__
        self.__doc__ = function.__doc__
        self.__module__ = function.__module__
        self.name = options.get("name", key.lstrip("_"))
        self.function = function
        self.options = options
        self.parameters = Parameters(function)
        self.dtypes = options.get("dtypes", DTYPES)
        # The public names of the op. A private op has none.
        self.names = () if key.startswith("_") else (self.name, *options.get("aliases", ()))
        self.home = options.get("home", "method" if key.endswith("_") else None)
        self.in_place = InPlaceOp(self) if options.get("in_place") else None
        if OP_TABLE.setdefault(key, self) is not self:
            raise ArgumentError(f"an op named {key} is declared already. Choose another name.")
        for name in self.names:
            if self.home in (None, "method"):
                add_method(name, self)
            if self.in_place:
                add_method(f"{name}_", self.in_place)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> R: ...

    @property
    def __signature__(self) -> Signature:
        """The signature of the op's function, extended by `extras`."""
        own = self.parameters.signature
        parameters = [p for p in own.parameters.values() if p.name not in self.extras]
        for name in self.extras:
            kind = Parameter.POSITIONAL_OR_KEYWORD if name == "inplace" else Parameter.KEYWORD_ONLY
            default, annotation = _EXTRA_PARAMETERS[name]
            parameters.append(Parameter(name, kind, default=default, annotation=annotation))
        return own.replace(parameters=parameters)

    def __reduce__(self) -> str:
        return self.__name__

    @functools.cached_property
    def extras(self) -> list[str]:
        """The names of the arguments that the op takes beyond those of its function."""
        extras = ["inplace"] if self.options.get("takes_inplace") else []
        returns_tensor = self.parameters.annotations["return"] in ("Tensor", "Array")
        if returns_tensor and self.home != "method":
            extras.append("out")
        if self.options.get("creates"):
            extras += ["requires_grad", "device", "layout", "pin_memory"]
        return extras

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "inplace" in self.extras and len(args) == len(self.parameters.signature.parameters) + 1:
            args, kwargs = args[:-1], {"inplace": args[-1], **kwargs}
        if not kwargs:
            return self.apply(self.bind(args, kwargs))
        kwargs = dict(kwargs)
        extras = {name: kwargs.pop(name) for name in self.extras if name in kwargs}
        if "layout" in extras or "pin_memory" in extras:
            check_storage_options(extras.get("layout"), extras.get("pin_memory"))
        device = None if extras.get("device") is None else as_device(extras["device"])
        arguments = self.bind(args, kwargs)
        if extras.get("inplace"):
            extras["out"] = next(iter(arguments.values()))
        if extras.get("out") is not None:
            return self.write(arguments, as_tensor(extras["out"]))
        if device is None:
            result = self.apply(arguments)
        else:
            with default_device(device):
                result = placement.move_to_device(self.apply(arguments), device)
        return result.requires_grad_() if extras.get("requires_grad") else result

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Match the arguments to the parameters, convert them, and apply autocast."""
        arguments = self.parameters.bind(args, kwargs)
        half_dtype = _runtime.current_flags().autocast
        if half_dtype and (policy := self.options.get("autocast")):
            for name, x in arguments.items():
                if isinstance(x, Tensor) and x.dtype in (*HALF_DTYPES, float32):
                    arguments[name] = x.to(half_dtype if policy == "half" else float32)
        return arguments

    def apply(self, arguments: dict[str, Any]) -> Any:
        """Run the op on bound arguments, and return a new result."""
        result = self.parameters.call(arguments)
        if current.tracer and current.tracer.on_composite:
            current.tracer.on_composite(self, arguments, result)
        return result

    def write(self, arguments: dict[str, Any], target: Tensor) -> Tensor:
        """Run the op and store its result in `target`, for `out=` and for the in-place form.

        A function that has its own `out` parameter writes to `target` directly.
        """
        mutation.check_writable(target)
        tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        if needs_grad(list(tensors.values())):
            # The gradient may need the values that are about to be overwritten.
            for name, x in tensors.items():
                if mutation.may_affect(target, x):
                    arguments[name] = x.clone()
        elif "out" in arguments:
            return as_tensor(self.apply(arguments | {"out": target}))
        result: Tensor = self.apply(arguments)
        if result is target:
            return target
        mutation.check_result_fits(target, result._layout, self.name)
        return target.copy_(result)


class InPlaceOp(_CachedDispatcher):
    """The in-place form of an op, such as `add_`. It writes the result into the first input."""

    def __init__(self, op: Op[Any]) -> None:
        self.op = op
        self.name = self.__name__ = f"{op.name}_"
        self.__doc__ = f"`{op.name}`, in place."

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Tensor: ...

    @property
    def __signature__(self) -> Signature:
        own = self.op.parameters.signature
        return own.replace(parameters=[p for p in own.parameters.values() if p.name != "out"])

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        return self.op.write(self.op.bind(args, kwargs), args[0])


def composite(**options: Unpack[OpOptions]) -> Callable[[Callable[..., R]], Op[R]]:
    """Declare a composite op: a function of other ops, which supply its kernels and gradients."""
    return lambda function: Op(function, **options)


def add_method(name: str, value: Any) -> None:
    """Set an attribute on `Tensor`, and list it for the generated stubs."""
    TENSOR_METHODS[name] = value
    setattr(Tensor, name, value)


def method(function: F) -> F:
    """Add a plain function to `Tensor`, under its own name."""
    add_method(function.__name__, function)
    return function
