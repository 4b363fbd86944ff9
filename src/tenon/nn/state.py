"""Loads a state dict into a module's tensors. If any entry is invalid, nothing is changed."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tenon.autograd import no_grad
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.mutation import check_writable


class IncompatibleKeys(NamedTuple):
    """The keys that the state dict lacks, and the keys that the module does not have."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(
    targets: Mapping[str, Tensor], state: Mapping[str, Any], optional: Collection[str], strict: bool
) -> IncompatibleKeys:
    """Copy `state` into `targets`. The keys in `optional` may be missing even if `strict`."""
    if not isinstance(state, Mapping):
        raise ArgumentError(
            f"load_state_dict: got a {type(state).__name__}. "
            "Pass a dict of tensors, as state_dict() and tenon.load() return."
        )
    keys = IncompatibleKeys(
        [key for key in targets if key not in state and key not in optional],
        [key for key in state if key not in targets],
    )
    values = {key: _as_tensor(state[key]) for key in targets if key in state}
    mismatches = (_describe_mismatch(key, value, targets[key]) for key, value in values.items())
    problems = [mismatch for mismatch in mismatches if mismatch]
    if strict:
        for label, names in zip(("missing", "unexpected"), keys, strict=True):
            if names:
                problems.append(f"{label}: {', '.join(map(str, names))}")
    if problems:
        remedy = "Build the module as it was when the state was saved"
        if strict and any(keys):
            remedy += ", or pass strict=False to skip missing and unexpected keys"
        heading = "load_state_dict: the state does not fit the module, which is unchanged."
        raise ArgumentError("\n  ".join([heading, *problems]) + f"\n{remedy}.")

    target_storages = {x._storage_id for x in targets.values()}
    with no_grad():
        for key, value in values.items():
            check_writable(targets[key])
            # The state may hold the module's own tensors under other keys, as in a swap.
            values[key] = value.clone() if value._storage_id in target_storages else value
        for key, value in values.items():
            targets[key].copy_(value)
    return keys


def _as_tensor(value: Any) -> Any:
    return asarray(value) if hasattr(value, "__dlpack__") else value


def _describe_mismatch(key: str, value: Any, target: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        return f"{key} is a {type(value).__name__}, not a tensor"
    if value.shape != target.shape:
        return f"{key} has shape {value.shape}, but the module expects {target.shape}"
    return None
