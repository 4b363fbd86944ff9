"""Loads a state dict into a module's tensors. If any entry is invalid, nothing is changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tenon.autograd import no_grad
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError, describe_type
from tenon.core.tensor import Tensor
from tenon.dispatch.mutation import check_writable

if TYPE_CHECKING:
    from tenon.nn.module import Module


class IncompatibleKeys(NamedTuple):
    """The keys that the state dict lacks, and the keys that the module does not have."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@dataclass
class Loader:
    """Pairs modules' tensors with the entries of a state dict, and notes what does not fit."""

    missing: list[str]
    unexpected: list[str]
    problems: list[str]
    # For each key that both have, the module's tensor and its new value, or None for a mismatch.
    pairs: dict[str, tuple[Tensor, Tensor] | None] = field(default_factory=dict)

    def match(self, module: Module, prefix: str, state: Mapping[str, Any]) -> None:
        """Find the values of a module's own tensors."""
        for key, target in module._saved_tensors(prefix).items():
            if key not in state:
                if key.removeprefix(prefix) not in module._optional_buffers:
                    self.missing.append(key)
                continue
            value = _as_tensor(state[key])
            mismatch = _describe_mismatch(key, value, target)
            self.pairs[key] = None if mismatch else (target, value)
            if mismatch:
                self.problems.append(mismatch)

    def write(self, assign: bool) -> None:
        """Give the tensors their new values."""
        pairs = [pair for pair in self.pairs.values() if pair]
        target_storages = {target._storage_id for target, _ in pairs}
        values = []
        with no_grad():
            for target, value in pairs:
                if not assign:
                    check_writable(target)
                # The state may hold the module's own tensors under other keys, as in a swap.
                values.append(value.clone() if value._storage_id in target_storages else value)
            for (target, _), value in zip(pairs, values, strict=True):
                if assign:
                    target.data = value
                else:
                    target.copy_(value)


def own_keys(module: Module, prefix: str, keys: Iterable[Any]) -> list[str]:
    """The keys that start with a module's prefix, and do not belong to one of its submodules."""
    children = tuple(f"{prefix}{name}." for name in module._modules)
    return [
        key for key in map(str, keys) if key.startswith(prefix) and not key.startswith(children)
    ]


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Load `state` into a tree of modules."""
    if not isinstance(state, Mapping):
        raise ArgumentError(
            f"load_state_dict: got {describe_type(state)}. "
            "Pass a dict of tensors, as state_dict() and tenon.load() return."
        )
    metadata = getattr(state, "_metadata", {})
    entries = dict(state)
    loader = Loader([], [], [])
    is_unchanged = True
    for path, module in root.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        for old, new in module._old_keys.items():
            if prefix + old in entries:
                entries[prefix + new] = entries.pop(prefix + old)
        if not module._has_own_loader():
            loader.match(module, prefix, entries)
            continue
        is_unchanged = False
        local_metadata = {**metadata.get(path, {}), "assign_to_params_buffers": assign}
        module._load_from_state_dict(
            entries,
            prefix,
            local_metadata,
            True,
            loader.missing,
            loader.unexpected,
            loader.problems,
        )
        for key in own_keys(module, prefix, entries):
            del entries[key]
    loader.unexpected += [key for key in entries if key not in loader.pairs]
    keys = IncompatibleKeys(loader.missing, loader.unexpected)
    problems = loader.problems + (_list_key_problems(keys) if strict else [])
    if problems:
        outcome = "is unchanged" if is_unchanged else "may be partly loaded"
        heading = f"load_state_dict: the state does not fit the module, which {outcome}."
        remedy = _choose_remedy(state, keys, strict)
        raise ArgumentError("\n  ".join([heading, *problems]) + f"\n{remedy}.")
    loader.write(assign)
    return keys


def _list_key_problems(keys: IncompatibleKeys) -> list[str]:
    labelled = zip(("missing", "unexpected"), keys, strict=True)
    return [f"{label}: {', '.join(map(str, names))}" for label, names in labelled if names]


def _choose_remedy(state: Mapping[str, Any], keys: IncompatibleKeys, strict: bool) -> str:
    """If the weights are nested or have a prefix, `strict=False` would load none of them."""
    remedy = "Build the module as it was when the state was saved"
    if not strict or not any(keys):
        return remedy
    missing = set(keys.missing_keys)
    for key in keys.unexpected_keys:
        if isinstance(state.get(key), Mapping) and not missing.isdisjoint(state[key]):
            return f"This is a whole checkpoint. Pass its entry {key!r}"
    if missing and keys.unexpected_keys:
        prefix = str(keys.unexpected_keys[0]).partition(".")[0] + "."
        if {prefix + key for key in missing} <= set(keys.unexpected_keys):
            return f"Remove the prefix {prefix!r} from the keys"
    return f"{remedy}, or pass strict=False to skip missing and unexpected keys"


def _as_tensor(value: Any) -> Any:
    return asarray(value) if hasattr(value, "__dlpack__") else value


def _describe_mismatch(key: str, value: Any, target: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        return f"{key} is {describe_type(value)}, not a tensor"
    if value.shape != target.shape:
        return f"{key} has shape {value.shape}, but the module expects {target.shape}"
    return None
