"""The base of layers and models: a tree of named parameters, buffers and other modules."""

from __future__ import annotations

import enum
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeVar

from tenon.autograd import no_grad
from tenon.autograd.hooks import RemovableHandle
from tenon.core import dtypes
from tenon.core.device import Device, MemoryFormat
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.nn import state
from tenon.nn.hooks import Hook, Hooks
from tenon.nn.parameter import Parameter
from tenon.ops.copying import destination

T = TypeVar("T")


class Role(enum.Enum):
    PARAMETER = "parameter"
    BUFFER = "buffer"
    # A buffer that `state_dict` leaves out.
    TRANSIENT = "buffer that is not saved"
    MODULE = "module"


_BUFFERS = (Role.BUFFER, Role.TRANSIENT)
_RANKS = {MemoryFormat.channels_last: (4,), MemoryFormat.channels_last_3d: (5,)}


class Module:
    """Subclass it, assign parameters and modules to attributes, and define `forward`."""

    training: bool
    # Members are ordinary attributes, so reading one costs nothing extra. This lists their names.
    _roles: dict[str, Role]
    _hooks: Hooks | None = None
    # The buffers that a saved state may lack, and the parameters that oneDNN reads channels-last.
    _optional: ClassVar[tuple[str, ...]] = ()
    _filters: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        vars(self).update(training=True, _roles={})

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The module's computation. Call the module itself, which also runs its hooks."""
        raise NotImplementedError(f"{type(self).__name__} has no forward(). Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks = self._hooks
        result = self.forward(*args, **kwargs) if hooks is None else hooks.run(self, args, kwargs)
        if current.tracer:
            current.tracer.record_module(self, result)
        return result

    # Members.

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | Module):
            self._assign(name, value, Role.MODULE if isinstance(value, Module) else Role.PARAMETER)
        elif role := vars(self).get("_roles", {}).get(name):
            self._assign(name, value, role)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._roles.pop(name, None)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, Role.PARAMETER)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained. `state_dict` holds it if it is `persistent`."""
        self._register(name, tensor, Role.BUFFER if persistent else Role.TRANSIENT)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, Role.MODULE)

    def _register(self, name: str, value: Any, role: Role) -> None:
        owner = type(self).__name__
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(
                f"{owner}: {name!r} cannot name a member. Use a string with no dot."
            )
        replaces = _BUFFERS if role in _BUFFERS else (role,)
        if hasattr(self, name) and vars(self).get("_roles", {}).get(name) not in replaces:
            raise ArgumentError(f"{owner}: '{name}' is an attribute already. Choose another name.")
        self._assign(name, value, role)

    def _assign(self, name: str, value: Any, role: Role) -> None:
        owner = type(self).__name__
        if "_roles" not in vars(self):
            raise ArgumentError(
                f"{owner}: '{name}' is set too early. Call super().__init__() first."
            )
        kind = {Role.PARAMETER: Parameter, Role.MODULE: Module}.get(role, Tensor)
        if value is not None and not isinstance(value, kind):
            raise ArgumentError(
                f"{owner}: '{name}' is a {role.value}, so it cannot hold a {type(value).__name__}. "
                f"Give a {kind.__name__} or None."
            )
        if self._roles.get(name, role) is not role:
            del self._roles[name]
        self._roles[name], vars(self)[name] = role, value

    def _members(self, *roles: Role) -> dict[str, Any]:
        """This module's own members by name, without those that are None."""
        values = vars(self)
        return {
            name: values[name]
            for name, role in self._roles.items()
            if role in roles and values[name] is not None
        }

    @property
    def _modules(self) -> Mapping[str, Module]:
        """Programs written for PyTorch walk this."""
        return MappingProxyType(self._members(Role.MODULE))

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        vars(result).update(vars(self), _roles=dict(self._roles))
        return result

    # Walks. Each gives an object once, however many names it has, unless asked otherwise.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._modules.items())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each before its children."""
        pending, seen = [(prefix, self)], set[int]()
        while pending:
            path, module = pending.pop()
            if remove_duplicate and id(module) in seen:
                continue
            seen.add(id(module))
            yield path, module
            children = reversed(module._members(Role.MODULE).items())
            pending += [(_joined(path, name), child) for name, child in children]

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named((Role.PARAMETER,), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named(_BUFFERS, prefix, recurse, remove_duplicate)

    def _named(
        self, roles: tuple[Role, ...], prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=once)
        members = (
            (_joined(path, name), value)
            for path, owner in (owners if recurse else [(prefix, self)])
            for name, value in owner._members(*roles).items()
        )
        return _distinct(members) if once else members

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as `"layer1.0.conv1"`."""
        module = self
        for name in target.split(".") if target else ():
            if name not in module._modules:
                raise AttributeError(
                    f"{type(self).__name__} has no module '{target}'. named_modules() lists them."
                )
            module = module._modules[name]
        return module

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State.

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> OrderedDict[str, Tensor]:
        """The parameters and the persistent buffers by path. They share the module's memory."""
        own = self._members(Role.PARAMETER) | self._members(Role.BUFFER)
        result = OrderedDict((prefix + k, x if keep_vars else x.detach()) for k, x in own.items())
        for name, child in self._modules.items():
            result.update(child.state_dict(prefix=f"{prefix}{name}.", keep_vars=keep_vars))
        return result

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> state.IncompatibleKeys:
        """Copy values in: tensors, or arrays of NumPy or PyTorch. On an error nothing changes.

        Unless `strict`, missing and unexpected keys are returned and are no error.
        """
        owners = self.named_modules(remove_duplicate=False)
        optional = {_joined(path, name) for path, owner in owners for name in owner._optional}
        return state.load(Module.state_dict(self), state_dict, optional, strict)

    # Training.

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ArgumentError(f"train: the mode is a {type(mode).__name__}. Use True or False.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none or parameter.grad is None:
                parameter.grad = None
            else:
                parameter.grad = parameter.grad.detach().zero_()

    # Hooks.

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return new arguments.

        `with_kwargs` makes that `hook(module, args, kwargs)`, which may return a new pair.
        """
        self._hooks = self._hooks or Hooks()
        return self._hooks.add(hook, True, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return a new output.

        `with_kwargs` makes that `hook(module, args, kwargs, output)`.
        """
        self._hooks = self._hooks or Hooks()
        return self._hooks.add(hook, False, prepend, with_kwargs)

    # Text.

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{type(self).__name__}({body})"

    # Conversions. Parameters keep their identity, so optimizers and tied weights are unaffected.

    def to(
        self,
        *targets: DType | Device | str | Tensor,
        device: Device | str | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Give members a device, floating ones a dtype, and those of its rank a memory format."""
        dtype, device = destination(targets, dtype, device)
        if dtype is not None and not dtypes.as_dtype(dtype).is_floating_point:
            raise DTypeError(f"to: a module's weights cannot be {dtype}. Use a floating dtype.")

        def convert(x: Tensor) -> Tensor:
            x = x.to(device, dtype if x.is_floating_point() else None)
            if memory_format is not None and x.ndim in _RANKS.get(memory_format, (x.ndim,)):
                x = x.to(memory_format=memory_format)
            return x

        with no_grad():
            for parameter in self.parameters():
                parameter.data = convert(parameter.detach())
                if parameter.grad is not None:
                    parameter.grad = convert(parameter.grad)
            for module in self.modules():
                for name, buffer in module._members(*_BUFFERS).items():
                    vars(module)[name] = convert(buffer)
        return self

    def to_onednn(self) -> Self:
        """Make the weights cheapest for oneDNN to read. Their keys and values stay as they are.

        Filters become channels-last. Every parameter moves to memory that no other library can
        write, which lets its packed copy be cached.
        """
        filters = {id(getattr(m, name)) for m in self.modules() for name in m._filters}
        for parameter in self.parameters():
            values = parameter.detach()
            parameter.data = values.to_onednn() if id(parameter) in filters else values.clone()
        return self

    def to_mkldnn(self) -> Self:
        return self.to_onednn()

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Device | str = "cuda") -> Self:
        return self.to(device=device)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen: dict[int, T] = {}
    for name, value in pairs:
        if id(value) not in seen:
            seen[id(value)] = value
            yield name, value
