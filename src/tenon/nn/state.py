"""Copies saved values into a module's tensors: all of them, or none."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tenon.autograd import no_grad
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.writes import check_writable


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load(
    targets: Mapping[str, Tensor], state: Mapping[str, Any], optional: Collection[str], strict: bool
) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise ArgumentError(
            f"load_state_dict: got a {type(state).__name__}. "
            "Give a dict of tensors, as state_dict() and tenon.load() return."
        )
    keys = IncompatibleKeys(
        [key for key in targets if key not in state and key not in optional],
        [key for key in state if key not in targets],
    )
    values = {key: _as_tensor(state[key]) for key in targets if key in state}
    faults = [fault for key, x in values.items() if (fault := _misfit(key, x, targets[key]))]
    if strict:
        kinds = zip(("missing", "unexpected"), keys, strict=True)
        faults += [f"{kind}: {', '.join(map(str, names))}" for kind, names in kinds if names]
    if faults:
        remedy = "Build the module as it was when the state was saved"
        if strict and any(keys):
            remedy += ", or give strict=False to skip missing and unexpected keys"
        heading = "load_state_dict: the state does not fit the module, which is unchanged."
        raise ArgumentError("\n  ".join([heading, *faults]) + f"\n{remedy}.")

    written = {x._storage_id for x in targets.values()}
    with no_grad():
        for key, value in values.items():
            check_writable(targets[key])
            # The state may be the module's own, under other keys.
            values[key] = value.clone() if value._storage_id in written else value
        for key, value in values.items():
            targets[key].copy_(value)
    return keys


def _as_tensor(value: Any) -> Any:
    return asarray(value) if hasattr(value, "__dlpack__") else value


def _misfit(key: str, value: Any, target: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        return f"{key} is a {type(value).__name__}, not a tensor"
    if value.shape != target.shape:
        return f"{key} has shape {value.shape}, and the module's has {target.shape}"
    return None
