"""The op table, and what every op shares: arguments, `out=`, methods and in-place forms."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, Unpack

from tenon import _runtime
from tenon.core.device import as_device, gpu
from tenon.core.dtypes import DTYPES, HALVES, DType, float32
from tenon.core.errors import ArgumentError, MismatchError, TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch import devices, routes, writes
from tenon.dispatch.flags import placed
from tenon.dispatch.parameters import Parameters, as_tensor
from tenon.dispatch.samples import Sample
from tenon.dispatch.tape import is_recording

R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

# Every op, by the name of its function. A name that starts with an underscore is not public.
TABLE: dict[str, Op[Any]] = {}
# Every method that was added to `Tensor`.
METHODS: dict[str, Any] = {}

# The default and the type of each argument that the table may add to an op.
_EXTRAS = {
    "inplace": (False, "bool"),
    "out": (None, "Tensor | None"),
    "requires_grad": (False, "bool"),
    "device": (None, "Device | str | None"),
}


class Options(TypedDict, total=False):
    """What any op's declaration may say."""

    # The calls on which the conformance suite checks it, and the dtypes that its data may have.
    samples: Sequence[Sample]
    dtypes: Sequence[DType]
    # Where it is offered. The default is both `tenon.name` and `Tensor.name`.
    home: Literal["function", "method", "functional"]
    aliases: Sequence[str]
    # Adds the method `name_`.
    in_place: bool
    # It takes `inplace`, as PyTorch's activations do, after its other arguments.
    takes_inplace: bool
    # It makes a new leaf, and so takes `requires_grad` and `device`.
    creates: bool
    # Whether autocast lowers its operands to the half type, or raises them to float32.
    autocast: Literal["half", "full"]


class _Learner(_runtime.Dispatcher):
    """The runtime replays known calls of a dispatcher, and hands the others to these methods."""

    name: str

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if current.tracer and current.tracer.state.is_recording:
            return current.tracer.state.call_unrecorded(self._call, args, kwargs)
        current.depth += 1
        try:
            if gpu.loaded is None:
                return self._invoke(args, kwargs)
            if call := routes.shortcut(routes.signature(self, args, kwargs)):
                return call.op.launch(call, [x for x in args if isinstance(x, Tensor)])
            with devices.beside(*args, *kwargs.values()):
                return self._invoke(args, kwargs)
        except TenonError as error:
            if not isinstance(error, MismatchError):
                error.op = self.name
            raise
        finally:
            current.depth -= 1

    def _learn(
        self, operands: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, _runtime.Route | None]:
        run = functools.partial(self._call, args, kwargs)
        if gpu.loaded is None:
            return routes.learn(operands, run)
        all_differ = len(operands) == sum(isinstance(x, Tensor) for x in args)
        key = routes.signature(self, args, kwargs) if all_differ else None
        with devices.beside(*args, *kwargs.values()):
            return routes.learn(operands, run, key)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class Op(_Learner, Generic[R]):
    """An entry of the table. As it stands it is a composite: its function calls other ops."""

    def __init__(self, function: Callable[..., Any], **options: Unpack[Options]) -> None:
        self.__name__ = self.__qualname__ = key = function.__name__
        self.__doc__, self.__module__ = function.__doc__, function.__module__
        self.name = key.lstrip("_")
        self.function, self.options = function, options
        self.parameters = Parameters(function)
        self.dtypes = options.get("dtypes", DTYPES)
        self.names = () if key.startswith("_") else (key, *options.get("aliases", ()))
        self.home = options.get("home", "method" if key.endswith("_") else None)
        self.in_place = InPlace(self) if options.get("in_place") else None
        if TABLE.setdefault(key, self) is not self:
            raise ArgumentError(f"an op named {key} is declared already. Choose another name.")
        for name in self.names:
            if self.home in (None, "method"):
                add_method(name, self)
            if self.in_place:
                add_method(f"{name}_", self.in_place)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> R: ...

    @property
    def __signature__(self) -> inspect.Signature:
        """The function's own, with what the table adds."""
        own, Parameter = self.parameters.signature, inspect.Parameter
        parameters = [p for p in own.parameters.values() if p.name not in self.extras]
        for name in self.extras:
            kind = Parameter.POSITIONAL_OR_KEYWORD if name == "inplace" else Parameter.KEYWORD_ONLY
            default, annotation = _EXTRAS[name]
            parameters.append(Parameter(name, kind, default=default, annotation=annotation))
        return own.replace(parameters=parameters)

    def __reduce__(self) -> str:
        return self.__name__

    @functools.cached_property
    def extras(self) -> list[str]:
        """The arguments that the table adds to those of the function."""
        extras = ["inplace"] if self.options.get("takes_inplace") else []
        gives_tensor = self.parameters.annotations["return"] in ("Tensor", "Array")
        if gives_tensor and self.home != "method":
            extras.append("out")
        return [*extras, "requires_grad", "device"] if self.options.get("creates") else extras

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "inplace" in self.extras and len(args) == len(self.parameters.signature.parameters) + 1:
            args, kwargs = args[:-1], {"inplace": args[-1], **kwargs}
        if not kwargs:
            return self.apply(self.bind(args, kwargs))
        kwargs = dict(kwargs)
        extras = {name: kwargs.pop(name) for name in self.extras if name in kwargs}
        device = None if extras.get("device") is None else as_device(extras["device"])
        arguments = self.bind(args, kwargs)
        if extras.get("inplace"):
            extras["out"] = next(iter(arguments.values()))
        if extras.get("out") is not None:
            return self.write(arguments, as_tensor(extras["out"]))
        if device is None:
            result = self.apply(arguments)
        else:
            with placed(device):
                result = devices.moved(self.apply(arguments), device)
        return result.requires_grad_() if extras.get("requires_grad") else result

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = self.parameters.bind(args, kwargs)
        half = _runtime.current_flags().autocast
        if half and (policy := self.options.get("autocast")):
            for name, x in arguments.items():
                if isinstance(x, Tensor) and x.dtype in (*HALVES, float32):
                    arguments[name] = x.to(half if policy == "half" else float32)
        return arguments

    def apply(self, arguments: dict[str, Any]) -> Any:
        return self.parameters.call(arguments)

    def write(self, arguments: dict[str, Any], target: Tensor) -> Tensor:
        """Compute, then assign. A function that has an `out` of its own writes there itself."""
        writes.check_writable(target)
        tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        if is_recording(list(tensors.values())):
            # The gradient may need what is about to be overwritten.
            arguments |= {k: x.clone() for k, x in tensors.items() if writes.affects(target, x)}
        elif "out" in arguments:
            return as_tensor(self.apply(arguments | {"out": target}))
        result: Tensor = self.apply(arguments)
        if result is target:
            return target
        writes.check_fits(target, result._layout, self.name)
        return target.copy_(result)


class InPlace(_Learner):
    """The form of an op that writes its result into its first operand."""

    def __init__(self, op: Op[Any]) -> None:
        self.op, self.name = op, f"{op.name}_"
        self.__name__, self.__doc__ = self.name, f"`{op.name}`, in place."

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Tensor: ...

    @property
    def __signature__(self) -> inspect.Signature:
        own = self.op.parameters.signature
        return own.replace(parameters=[p for p in own.parameters.values() if p.name != "out"])

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        return self.op.write(self.op.bind(args, kwargs), args[0])


def composite(**options: Unpack[Options]) -> Callable[[Callable[..., R]], Op[R]]:
    """Declare an op that is a function of other ops, which give it kernels and gradients."""
    return lambda function: Op(function, **options)


def add_method(name: str, value: Any) -> None:
    METHODS[name] = value
    setattr(Tensor, name, value)


def method(function: F) -> F:
    """Add a plain function to `Tensor`, under its own name."""
    add_method(function.__name__, function)
    return function
