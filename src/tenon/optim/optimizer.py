"""What every optimizer shares: groups of parameters, their state, and saving both."""

import copy
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from tenon.core.dtypes import HALVES
from tenon.core.errors import ArgumentError, ShapeError, TraceError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import empty_like

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


class Optimizer:
    """The base of optimizers. A subclass passes its options as `defaults`, and defines `step`.

    `params` holds tensors, pairs of a name and a tensor, or groups: dicts with those under
    "params", and with any options that differ from the defaults.
    """

    # The items of a parameter's state that must have its shape.
    _elementwise_state: tuple[str, ...] = ()

    # Whether a graph can hold `step`, and still follow the options as they change.
    _is_traceable = False

    def __init_subclass__(cls) -> None:
        if cls._is_traceable or "step" not in vars(cls):
            return
        own_step = cls.step

        @functools.wraps(own_step)
        def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if current.tracer:
                raise TraceError(
                    f"{type(self).__name__}: a graph would freeze the Python numbers of this "
                    "optimizer. Call its step() outside the compiled function."
                )
            return own_step(self, *args, **kwargs)

        cls.step = step  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        given = self._listed(params)
        if not given:
            raise self._misuse("there are no parameters. Pass a fresh model.parameters().")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, with options of their own."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise self._misuse("a group must be a dict with 'params'. Give only groups, or none.")
        given = param_group["params"]
        names = self._names([given] if isinstance(given, Tensor) else self._listed(given))
        group = param_group | {"params": list(names)}
        if any(names.values()):
            group["param_names"] = list(names.values())
        group |= {name: value for name, value in self.defaults.items() if name not in group}
        self._check_options(group)
        self.param_groups.append(group)

    def _listed(self, params: Any) -> list[Any]:
        # The order of a set changes between runs, and saved state is matched by position.
        if isinstance(params, Tensor | set | Mapping) or not isinstance(params, Iterable):
            raise self._misuse(
                f"the parameters are a {type(params).__name__}. Give a list, or model.parameters()."
            )
        return list(params)

    def _names(self, items: list[Any]) -> dict[Tensor, str]:
        """Each parameter of a new group once, with its name if it has one."""
        taken, names = set(self._parameters()), dict[Tensor, str]()
        for item in items:
            name, x = item if isinstance(item, tuple) and len(item) == 2 else ("", item)
            if not isinstance(x, Tensor):
                raise self._misuse(f"a parameter is a {type(x).__name__}. Give tensors.")
            if not x.is_leaf and not x._retains_grad:
                raise self._misuse("a parameter is not a leaf. Use x.detach().requires_grad_().")
            if x in taken:
                raise self._misuse("a parameter is in two groups. Keep it in one.")
            names.setdefault(x, name)
        if len(names) < len(items):
            message = "A group lists a parameter twice. It is updated once a step."
            warnings.warn(message, stacklevel=3)
        return names

    def _check_options(self, group: Group) -> None:
        """Raise for an option out of range. By default all are accepted."""

    def _check_not_negative(self, group: Group, *names: str) -> None:
        for name in names:
            if isinstance(group[name], str | None) or not group[name] >= 0:
                raise self._misuse(f"{name} is {group[name]!r}. Use a number of 0 or more.")

    def _misuse(self, fault: str) -> ArgumentError:
        return ArgumentError(f"{type(self).__name__}: {fault}")

    def _parameters(self) -> list[Tensor]:
        return [x for group in self.param_groups for x in group["params"]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient. Runs `closure` first, for its result."""
        raise NotImplementedError(f"{type(self).__name__} has no step(). Define it.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or fill them with zeros."""
        if current.tracer:
            current.tracer.watch(self._parameters, "the parameters of an optimizer")
        for x in self._parameters():
            if set_to_none:
                x.grad = None
            elif x.grad is not None:
                x.grad.detach_().zero_()

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with parameters as their positions. Tensors are not copied."""
        places = {x: place for place, x in enumerate(self._parameters())}
        return {
            "state": {place: dict(self.state[x]) for x, place in places.items() if x in self.state},
            "param_groups": [
                group | {"params": [places[x] for x in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a copy of a saved state and its options. A refusal changes nothing."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise self._misuse("this is not an optimizer's state. Pass what state_dict() gave.")
        saved = copy.deepcopy(state_dict["param_groups"])
        self._check_groups(saved)
        places = [place for group in saved for place in group["params"]]
        state = {
            x: {k: self._restored(x, place, k, v) for k, v in state_dict["state"][place].items()}
            for place, x in zip(places, self._parameters(), strict=True)
            if place in state_dict["state"]
        }
        self.state = defaultdict(dict, state)
        for group, options in zip(self.param_groups, saved, strict=True):
            group |= options | {"params": group["params"]}

    def _check_groups(self, saved: list[Group]) -> None:
        theirs, ours = ([len(g["params"]) for g in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise self._misuse(
                f"the saved groups have {theirs} parameters, and this optimizer's have {ours}. "
                "Build it on the same model, with the same groups."
            )
        for group in saved:
            # A switch may be younger than the file.
            for name, default in self.defaults.items():
                if name not in group and not isinstance(default, bool | None):
                    raise self._misuse(
                        f"the saved state has no '{name}', so it is another kind of optimizer's. "
                        "Load it into that kind."
                    )

    def _restored(self, x: Tensor, place: int, name: str, value: Any) -> Any:
        """A copy of one item of the state of `x`, laid out like `x` where it has that shape."""
        if not isinstance(value, Tensor) or name == "step":
            return copy.deepcopy(value)
        if value.shape != x.shape:
            if name in self._elementwise_state:
                raise ShapeError(
                    f"{type(self).__name__}: the saved {name} of parameter {place} has shape "
                    f"{value.shape}, not {x.shape}. Build the optimizer on the same model."
                )
            return copy.deepcopy(value)
        follows = value.is_floating_point() and x.dtype not in HALVES
        return empty_like(x, dtype=x.dtype if follows else value.dtype).copy_(value.detach())

    def __repr__(self) -> str:
        lines = [
            f"    {len(group['params'])} parameters: "
            + ", ".join(f"{k}={v}" for k, v in group.items() if k not in ("params", "param_names"))
            for group in self.param_groups
        ]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])
