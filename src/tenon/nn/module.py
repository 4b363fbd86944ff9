"""`Module`, the base of layers and models: a tree of named parameters, buffers and submodules."""

from __future__ import annotations

import enum
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, Self, TypeVar

from tenon.autograd import no_grad
from tenon.autograd.hooks import RemovableHandle
from tenon.core import dtypes
from tenon.core.device import Device, MemoryFormat
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError, DTypeError, describe_type
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.nn import state
from tenon.nn.hooks import Hook, Hooks
from tenon.nn.parameter import Buffer, Parameter
from tenon.ops.copying import RANK_BY_FORMAT, parse_to_arguments

T = TypeVar("T")


class Role(enum.Enum):
    """How an attribute is registered in a module. The values appear in error messages."""

    PARAMETER = "parameter"
    BUFFER = "buffer"
    # A buffer that `state_dict` leaves out.
    NON_PERSISTENT_BUFFER = "buffer that is not saved"
    MODULE = "module"


_BUFFER_ROLES = (Role.BUFFER, Role.NON_PERSISTENT_BUFFER)


class _MemberView(MutableMapping[str, Any]):
    """A module's direct members in some roles, as the dict in which PyTorch keeps them."""

    def __init__(self, module: Module, *roles: Role) -> None:
        self._module = module
        self._roles = roles

    def __iter__(self) -> Iterator[str]:
        return iter(self._module._members(*self._roles))

    def __len__(self) -> int:
        return len(self._module._members(*self._roles))

    def __getitem__(self, name: str) -> Any:
        if self._module._roles.get(name) not in self._roles:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        role = self._module._roles.get(name)
        self._module._set_member(name, value, role if role in self._roles else self._roles[0])

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._module, name)


class Module:
    """The base class of all layers and models.

    A subclass calls `super().__init__()`, assigns its parameters and submodules to attributes, and
    defines `forward`. Those attributes are registered, so that `parameters`, `state_dict`, `to` and
    `train` reach the whole tree.
    """

    training: bool
    # The role of each member: a registered parameter, buffer or submodule. The members themselves
    # are ordinary attributes, so reading one needs no `__getattr__`.
    _roles: dict[str, Role]
    _call_hooks: Hooks | None = None
    # `state_dict` records this number, so that `_load_from_state_dict` can convert an older state.
    _version = 1
    # The names of the buffers that a loaded state dict may lack.
    _optional_buffers: ClassVar[tuple[str, ...]] = ()
    # The keys that a loaded state dict may have under an older name: the new name for each.
    _old_keys: dict[str, str] = {}  # noqa: RUF012
    # The names of the parameters that oneDNN reads in channels-last format.
    _conv_weights: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        vars(self).update(training=True, _roles={})

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Call the module itself and not this method, so that hooks run."""
        raise NotImplementedError(f"{type(self).__name__} has no forward(). Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks = self._call_hooks
        result = self.forward(*args, **kwargs) if hooks is None else hooks.run(self, args, kwargs)
        if current.tracer:
            current.tracer.record_module(self, result)
        return result

    # Registering members.

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | Module):
            self._set_member(
                name, value, Role.MODULE if isinstance(value, Module) else Role.PARAMETER
            )
        elif isinstance(value, Buffer):
            buffer_role = Role.BUFFER if value.persistent else Role.NON_PERSISTENT_BUFFER
            self._set_member(name, value, buffer_role)
        elif role := vars(self).get("_roles", {}).get(name):
            self._set_member(name, value, role)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._roles.pop(name, None)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Register a parameter, as assigning it to the attribute `name` does. It may be None."""
        self._register(name, param, Role.PARAMETER)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Register a tensor that is not trained. `state_dict` includes it if `persistent`."""
        self._register(name, tensor, Role.BUFFER if persistent else Role.NON_PERSISTENT_BUFFER)

    def add_module(self, name: str, module: Module | None) -> None:
        """Register a submodule, as assigning it to the attribute `name` does."""
        self._register(name, module, Role.MODULE)

    def register_module(self, name: str, module: Module | None) -> None:
        """Do the same as `add_module`."""
        self.add_module(name, module)

    def _register(self, name: str, value: Any, role: Role) -> None:
        owner = type(self).__name__
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(
                f"{owner}: {name!r} is not a valid name. Use a non-empty string with no dot."
            )
        replaceable_roles = _BUFFER_ROLES if role in _BUFFER_ROLES else (role,)
        if hasattr(self, name) and vars(self).get("_roles", {}).get(name) not in replaceable_roles:
            raise ArgumentError(f"{owner}: '{name}' is an attribute already. Choose another name.")
        self._set_member(name, value, role)

    def _set_member(self, name: str, value: Any, role: Role) -> None:
        owner = type(self).__name__
        if "_roles" not in vars(self):
            raise ArgumentError(
                f"{owner}: '{name}' was assigned before Module.__init__ ran. "
                "Call super().__init__() first."
            )
        expected_type = {Role.PARAMETER: Parameter, Role.MODULE: Module}.get(role, Tensor)
        if value is not None and not isinstance(value, expected_type):
            raise ArgumentError(
                f"{owner}: '{name}' is a {role.value}, so it cannot hold {describe_type(value)}. "
                f"Assign a {expected_type.__name__} or None."
            )
        if self._roles.get(name, role) is not role:
            del self._roles[name]
        self._roles[name] = role
        vars(self)[name] = value

    def _members(self, *roles: Role) -> dict[str, Any]:
        """This module's direct members in these roles, by name, except those that are None."""
        values = vars(self)
        return {
            name: values[name]
            for name, role in self._roles.items()
            if role in roles and values[name] is not None
        }

    # Programs written for PyTorch read and write these three dicts.

    @property
    def _modules(self) -> MutableMapping[str, Any]:
        return _MemberView(self, Role.MODULE)

    @property
    def _parameters(self) -> MutableMapping[str, Any]:
        return _MemberView(self, Role.PARAMETER)

    @property
    def _buffers(self) -> MutableMapping[str, Any]:
        return _MemberView(self, *_BUFFER_ROLES)

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        vars(result).update(vars(self), _roles=dict(self._roles))
        return result

    # Traversals. By default, each yields an object once even if it has several names.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the name and the module of each direct submodule."""
        return _deduplicate(self._members(Role.MODULE).items())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all its descendants with their paths, parents first."""
        pending = [(prefix, self)]
        seen = set[int]()
        while pending:
            path, module = pending.pop()
            if remove_duplicate and id(module) in seen:
                continue
            seen.add(id(module))
            yield path, module
            children = reversed(module._members(Role.MODULE).items())
            pending += [(_join_path(path, name), child) for name, child in children]

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield each parameter with its dotted path."""
        return self._named_members((Role.PARAMETER,), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield each buffer with its dotted path."""
        return self._named_members(_BUFFER_ROLES, prefix, recurse, remove_duplicate)

    def _named_members(
        self, roles: tuple[Role, ...], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        members = (
            (_join_path(path, name), value)
            for path, owner in (owners if recurse else [(prefix, self)])
            for name, value in owner._members(*roles).items()
        )
        return _deduplicate(members) if remove_duplicate else members

    def children(self) -> Iterator[Module]:
        """Yield each direct submodule."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """Yield this module and all its descendants, parents first."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once, including those of submodules if `recurse` is set."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once, including those of submodules if `recurse` is set."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """Return the submodule at a dotted path, such as `"layer1.0.conv1"`."""
        module = self
        for name in target.split(".") if target else ():
            if name not in module._modules:
                raise AttributeError(
                    f"{type(self).__name__} has no module '{target}'. named_modules() lists them."
                )
            module = module._modules[name]
        return module

    def set_submodule(self, target: str, module: Module) -> None:
        """Put `module` at a dotted path, in place of the submodule that is there, if any."""
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at a dotted path, such as `"fc.weight"`."""
        parameter: Parameter = self._get_tensor(target, Role.PARAMETER)
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at a dotted path, such as `"bn1.running_mean"`."""
        buffer: Tensor = self._get_tensor(target, *_BUFFER_ROLES)
        return buffer

    def _get_tensor(self, target: str, *roles: Role) -> Any:
        path, _, name = target.rpartition(".")
        members = self.get_submodule(path)._members(*roles)
        if name not in members:
            noun = roles[0].value
            raise AttributeError(
                f"{type(self).__name__} has no {noun} '{target}'. named_{noun}s() lists them."
            )
        return members[name]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every descendant, children before parents, and then on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Saving and loading.

    def _saved_tensors(self, prefix: str) -> dict[str, Tensor]:
        """This module's own parameters and persistent buffers, by their keys in a state dict."""
        tensors = self._members(Role.PARAMETER) | self._members(Role.BUFFER)
        return {prefix + name: x for name, x in tensors.items()}

    def state_dict(
        self,
        destination: OrderedDict[str, Tensor] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> OrderedDict[str, Tensor]:
        """Return the parameters and persistent buffers by path, sharing the module's memory.

        They are added to `destination` if it is given.
        """
        result: Any = OrderedDict() if destination is None else destination
        metadata = {prefix[:-1]: {"version": self._version}}
        for key, x in self._saved_tensors(prefix).items():
            result[key] = x if keep_vars else x.detach()
        for name, child in self._members(Role.MODULE).items():
            child_state = child.state_dict(prefix=f"{prefix}{name}.", keep_vars=keep_vars)
            result.update(child_state)
            metadata |= getattr(child_state, "_metadata", {})
        if destination is None:
            result._metadata = metadata
        return result  # type: ignore[no-any-return]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy tensors, or NumPy or PyTorch arrays, into the parameters and buffers.

        If it raises, the module is unchanged, but for what an override of `_load_from_state_dict`
        did. With `strict=False`, missing and unexpected keys are returned and do not raise. With
        `assign`, the module shares the memory of the given tensors, and takes their dtypes.
        """
        return state.load(self, state_dict, strict, assign)

    def _has_own_loader(self) -> bool:
        return type(self)._load_from_state_dict is not Module._load_from_state_dict

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors. As in PyTorch, an override may first rename old keys."""
        loader = state.Loader(missing_keys, unexpected_keys, error_msgs)
        loader.match(self, prefix, state_dict)
        unexpected_keys += [
            key for key in state.own_keys(self, prefix, state_dict) if key not in loader.pairs
        ]
        loader.write(local_metadata.get("assign_to_params_buffers", False))

    # Training.

    def train(self, mode: bool = True) -> Self:
        """Put the whole tree in training mode, or in eval mode if `mode` is False."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train: mode is {describe_type(mode)}. Use True or False.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Put the whole tree in eval mode, which affects layers like dropout and batch norm."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter. False freezes the module."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's gradient to None, or to zeros if `set_to_none` is False."""
        for parameter in self.parameters():
            if set_to_none or parameter.grad is None:
                parameter.grad = None
            else:
                parameter.grad = parameter.grad.detach().zero_()

    # Hooks.

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. The hook may return new arguments.

        With `with_kwargs`, the call is `hook(module, args, kwargs)`, and the hook may return a new
        `(args, kwargs)` pair.
        """
        self._call_hooks = self._call_hooks or Hooks()
        return self._call_hooks.add(hook, True, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. The hook may return a new output.

        With `with_kwargs`, the call is `hook(module, args, kwargs, output)`.
        """
        self._call_hooks = self._call_hooks or Hooks()
        return self._call_hooks.add(hook, False, prepend, with_kwargs)

    # Printing.

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows. A subclass may override this."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{self._get_name()}({body})"

    # Conversions. Parameters keep their identity, so optimizers and tied weights are unaffected.

    def to(
        self,
        *targets: DType | Device | str | Tensor,
        device: Device | str | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Convert the parameters and buffers in place, and return the module.

        `dtype` applies only to floating-point tensors, and a channels-last `memory_format` only to
        tensors of the matching rank.
        """
        dtype, device = parse_to_arguments(targets, dtype, device)
        if dtype is not None and not dtypes.as_dtype(dtype).is_floating_point:
            raise DTypeError(f"to: a module's weights cannot be {dtype}. Use a floating dtype.")

        def convert(x: Tensor) -> Tensor:
            x = x.to(device, dtype if x.is_floating_point() else None)
            if memory_format is not None and x.ndim == RANK_BY_FORMAT.get(memory_format, x.ndim):
                x = x.to(memory_format=memory_format)
            return x

        return self._apply(convert)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each tensor with `fn`. As in PyTorch, an override may drop what it has cached."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self._members(Role.PARAMETER).values():
                parameter.data = fn(parameter.detach())
                if parameter.grad is not None:
                    parameter.grad = fn(parameter.grad)
            for name, buffer in self._members(*_BUFFER_ROLES).items():
                vars(self)[name] = fn(buffer)
        return self

    def to_onednn(self) -> Self:
        """Store the weights in the form that oneDNN reads fastest. Keys and values are unchanged.

        Convolution weights become channels-last. Every parameter moves to memory that no other
        library can write, so that its packed copy can be cached.
        """
        conv_weight_ids = {
            id(getattr(module, name)) for module in self.modules() for name in module._conv_weights
        }
        for parameter in self.parameters():
            values = parameter.detach()
            is_conv_weight = id(parameter) in conv_weight_ids
            parameter.data = values.to_onednn() if is_conv_weight else values.clone()
        return self

    def to_mkldnn(self) -> Self:
        """Do the same as `to_onednn`, under PyTorch's name."""
        return self.to_onednn()

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Device | str = "cuda") -> Self:
        """Move the parameters and buffers to the GPU."""
        return self.to(device=device)

    def type(self, dst_type: DType) -> Self:
        """Convert all parameters and buffers to `dst_type`, including the integer ones."""
        return self._apply(lambda x: x.type(dst_type))

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self.to(dtypes.float64)


def _join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _deduplicate(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Yield each object once, under its first name."""
    seen: dict[int, T] = {}
    for name, value in pairs:
        if id(value) not in seen:
            seen[id(value)] = value
            yield name, value
