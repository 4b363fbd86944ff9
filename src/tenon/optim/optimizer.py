"""The base class of optimizers: parameter groups, per-parameter state, saving and loading."""

import copy
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from tenon.core.dtypes import HALF_DTYPES
from tenon.core.errors import ArgumentError, ShapeError, TraceError, describe_type
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import empty_like

ParamGroup: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[ParamGroup]


class Optimizer:
    """The base class of optimizers. A subclass passes its `defaults` and defines `step`.

    `params` is an iterable of tensors, of `(name, tensor)` pairs, or of parameter groups. A group
    is a dict with its parameters under "params", and any options that differ from the defaults.
    """

    # The keys of the per-parameter state whose tensors must have the parameter's shape.
    _elementwise_state: tuple[str, ...] = ()

    # Whether `step` can be traced into a graph that still sees later changes to the options.
    _is_traceable = False

    def __init_subclass__(cls) -> None:
        """Make a subclass's `step` raise in a trace, unless the subclass is traceable."""
        if cls._is_traceable or "step" not in vars(cls):
            return
        untraced_step = cls.step

        @functools.wraps(untraced_step)
        def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if current.tracer:
                raise TraceError(
                    f"{type(self).__name__}: tracing would turn this optimizer's Python numbers "
                    "into constants. Call its step() outside the compiled function."
                )
            return untraced_step(self, *args, **kwargs)

        cls.step = step  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[ParamGroup] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        entries = self._to_list(params)
        if not entries:
            raise self._argument_error(
                "there are no parameters. Pass model.parameters(), and note that the generator it "
                "returns can be used only once."
            )
        groups = entries if isinstance(entries[0], dict) else [{"params": entries}]
        for group in groups:
            self.add_param_group(group)

    def add_param_group(self, param_group: ParamGroup) -> None:
        """Add a group of parameters, which may have its own options."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            actual = list(param_group) if isinstance(param_group, dict) else type(param_group)
            raise self._argument_error(
                "expected a dict with the key 'params' as a parameter group, got "
                f"{actual}. Do not mix groups with bare tensors."
            )
        entries = param_group["params"]
        entries = [entries] if isinstance(entries, Tensor) else self._to_list(entries)
        names = self._validate_parameters(entries)
        group = param_group | {"params": list(names)}
        if any(names.values()):
            group["param_names"] = list(names.values())
        group |= {name: value for name, value in self.defaults.items() if name not in group}
        self._check_options(group)
        self.param_groups.append(group)

    def _to_list(self, params: Any) -> list[Any]:
        # The order of a set changes between runs, and saved state is matched by position.
        if isinstance(params, Tensor | set | Mapping) or not isinstance(params, Iterable):
            raise self._argument_error(
                f"the parameters are {describe_type(params)}. Pass a list, or model.parameters()."
            )
        return list(params)

    def _validate_parameters(self, items: list[Any]) -> dict[Tensor, str]:
        """Check a new group's parameters, and map each one to its name, which may be empty."""
        already_optimized = set(self._parameters())
        names = dict[Tensor, str]()
        for item in items:
            name, x = item if isinstance(item, tuple) and len(item) == 2 else ("", item)
            if not isinstance(x, Tensor):
                raise self._argument_error(
                    f"a parameter is {describe_type(x)}. Pass tensors, such as model.parameters()."
                )
            if not x.is_leaf and not x._retains_grad:
                raise self._argument_error(
                    f"a parameter of shape {x.shape} is not a leaf. "
                    "Use x.detach().requires_grad_()."
                )
            if x in already_optimized:
                raise self._argument_error(
                    f"a parameter of shape {x.shape} is in two groups. Remove it from one of them."
                )
            names.setdefault(x, name)
        if len(names) < len(items):
            message = "A group lists a parameter twice. It is updated only once per step."
            warnings.warn(message, stacklevel=3)
        return names

    def _check_options(self, group: ParamGroup) -> None:
        """Raise if one of the group's options is invalid. By default, all values are accepted."""

    def _check_not_negative(self, group: ParamGroup, *names: str) -> None:
        for name in names:
            if isinstance(group[name], str | None) or not group[name] >= 0:
                raise self._argument_error(f"{name} is {group[name]!r}. Use a number of 0 or more.")

    def _refuse_modes(self, *, capturable: bool = False, differentiable: bool = False) -> None:
        """Raise if one of PyTorch's modes of a step is on, since Tenon has neither."""
        if capturable:
            raise self._argument_error("Tenon has no CUDA graphs. Omit capturable.")
        if differentiable:
            raise self._argument_error(
                "autograd does not record a step, so differentiable must be False. To "
                "differentiate an update, write it with tenon.grad(create_graph=True)."
            )

    def _check_betas(self, group: ParamGroup) -> None:
        betas = group["betas"]
        if not isinstance(betas, tuple | list) or [0 <= beta < 1 for beta in betas] != [True, True]:
            raise self._argument_error(f"betas is {betas}. Use two numbers, each in [0, 1).")

    def _argument_error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{type(self).__name__}: {message}")

    def _parameters(self) -> list[Tensor]:
        return [x for group in self.param_groups for x in group["params"]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient. Call `closure` first, and return its loss."""
        raise NotImplementedError(f"{type(self).__name__} has no step(). Define it.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's gradient to None, or to zeros if `set_to_none` is False."""
        if current.tracer:
            current.tracer.watch(self._parameters, "the parameters of an optimizer")
        for x in self._parameters():
            if set_to_none:
                x.grad = None
            elif x.grad is not None:
                x.grad.detach_().zero_()

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the groups, with indices for parameters. Tensors are not copied."""
        indices = {x: index for index, x in enumerate(self._parameters())}
        return {
            "state": {
                index: dict(self.state[x]) for x, index in indices.items() if x in self.state
            },
            "param_groups": [
                group | {"params": [indices[x] for x in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load a copy of a saved state and its options. If it raises, nothing has changed."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            actual = list(state_dict)[:4] if isinstance(state_dict, Mapping) else type(state_dict)
            raise self._argument_error(
                "expected a dict with the keys 'state' and 'param_groups', got "
                f"{actual}. Pass the result of an optimizer's state_dict()."
            )
        saved = copy.deepcopy(state_dict["param_groups"])
        self._check_saved_groups(saved)
        indices = [index for group in saved for index in group["params"]]
        state = {}
        for index, x in zip(indices, self._parameters(), strict=True):
            if index in state_dict["state"]:
                state[x] = {
                    name: self._restore_state_item(x, index, name, value)
                    for name, value in state_dict["state"][index].items()
                }
        self.state = defaultdict(dict, state)
        for group, options in zip(self.param_groups, saved, strict=True):
            group |= options | {"params": group["params"]}

    def _check_saved_groups(self, saved: list[ParamGroup]) -> None:
        saved_sizes = [len(group["params"]) for group in saved]
        own_sizes = [len(group["params"]) for group in self.param_groups]
        if saved_sizes != own_sizes:
            raise self._argument_error(
                f"the saved groups have {saved_sizes} parameters, and this optimizer's have "
                f"{own_sizes}. Build it on the same model, with the same groups."
            )
        for group in saved:
            # A boolean option may have been added after the state was saved, so it may be absent.
            for name, default in self.defaults.items():
                if name not in group and not isinstance(default, bool | None):
                    raise self._argument_error(
                        f"the saved state has no '{name}', so another type of optimizer saved it. "
                        "Load it into an optimizer of that type."
                    )

    def _restore_state_item(self, x: Tensor, index: int, name: str, value: Any) -> Any:
        """Copy one item of the state of `x`. A tensor of the shape of `x` gets its layout too."""
        if not isinstance(value, Tensor) or name == "step":
            return copy.deepcopy(value)
        if value.shape != x.shape:
            if name in self._elementwise_state:
                raise ShapeError(
                    f"{type(self).__name__}: the saved {name} of parameter {index} has shape "
                    f"{value.shape}, not {x.shape}. Build the optimizer on the same model."
                )
            return copy.deepcopy(value)
        uses_parameter_dtype = value.is_floating_point() and x.dtype not in HALF_DTYPES
        dtype = x.dtype if uses_parameter_dtype else value.dtype
        return empty_like(x, dtype=dtype).copy_(value.detach())

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}("]
        for group in self.param_groups:
            names = [name for name in group if name not in ("params", "param_names")]
            options = ", ".join(f"{name}={group[name]}" for name in names)
            lines.append(f"    {len(group['params'])} parameters: {options}")
        return "\n".join([*lines, ")"])
