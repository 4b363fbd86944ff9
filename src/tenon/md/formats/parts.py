"""What the readers of DeePMD-kit's formats share."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.description import ACTIVATIONS, MOST_TYPES, PRECISIONS, Layer, Net, Table

_SYNONYMS = {"gelu_tf": "gelu", "linear": "none"}
# The only values, besides empty ones, that Tenon implements, by the part of the model.
_SUPPORTED: dict[str, dict[str, tuple[str, ...]]] = {
    "model": {
        "type": ("standard", "ener"),
        "bridging_method": ("None", "none"),
        "use_srtab": (),
        "modifier": (),
        "spin": (),
        "pair_exclude_types": (),
        "atom_exclude_types": (),
    },
    "descriptor": {"type": ("se_e2_a", "se_a"), "env_protection": (), "spin": ()},
    "fitting_net": {
        "type": ("ener",),
        "exclude_types": (),
        "tot_ener_zero": (),
        "use_aparam_as_mask": (),
        "dim_case_embd": (),
        "mixed_types": (),
        "spin": (),
    },
}


def unsupported(what: str) -> ModelFileError:
    return ModelFileError(
        f"this model has {what}, which Tenon does not implement. "
        "Tenon runs se_e2_a energy models; run this one in DeePMD-kit."
    )


def refuse_option(part: str, key: str, value: object) -> ModelFileError:
    return unsupported(f"{part} {key} = {reprlib.repr(value)}")


def check_options(part: str, options: Mapping[str, Any]) -> None:
    for key, supported in _SUPPORTED[part].items():
        if options.get(key) and options[key] not in supported:
            raise refuse_option(part, key, options[key])


def check_settings(model: Mapping[str, Any]) -> None:
    """Refuse by name what the `model` section of a training input asks for and Tenon lacks."""
    check_options("model", model)
    for part in ("descriptor", "fitting_net"):
        check_options(part, model.get(part) or {})
    if model.get("type_embedding") is not None:
        raise unsupported("a type_embedding")


class Allowance:
    """Bounds the work of reading a file, which may refer to one array any number of times."""

    def __init__(self, file_size: int) -> None:
        self.left = 8 * file_size + (1 << 22)

    def spend(self, amount: int) -> None:
        self.left -= abs(amount) + 16
        if self.left < 0:
            raise ValueError("it claims far more data than it holds")


def activation_named(name: str | None) -> str:
    name = (name or "none").lower()
    name = _SYNONYMS.get(name, name)
    if name not in ACTIVATIONS:
        raise refuse_option("the", "activation_function", name)
    return name


def widen(array: Array, precisions: set[str] | None = None) -> Array:
    """A float64 copy of `array`, whose own precision joins `precisions`."""
    if array.dtype.name not in PRECISIONS:
        raise refuse_option("the", "precision", array.dtype.name)
    if precisions is not None:
        precisions.add(array.dtype.name)
    return np.array(array, np.float64, order="C")


def type_names(names: Sequence[str] | None, types: int) -> tuple[str, ...]:
    """A model may name more types than it has slots for, or none."""
    if not 0 < types <= MOST_TYPES:
        raise ValueError(f"it has {types} types, and may have 1 to {MOST_TYPES}")
    return tuple(names[:types] if names else map(str, range(types)))


def by_pair(name: str, by_slot: Array, sel: Sequence[int], empty: float) -> Array:
    """(types, types, 4), from a statistic of each slot. A type without slots gets `empty`."""
    slots = widen(by_slot).reshape(len(sel), sum(sel), 4)
    pairs = np.full((len(sel), len(sel), 4), empty)
    for neighbour, section in enumerate(np.split(slots, np.cumsum(sel[:-1], dtype=int), axis=1)):
        if section.size:
            pairs[:, neighbour] = section[:, 0]
            if np.any(np.abs(section - section[:, :1]) > 0):
                raise unsupported(f"a {name} that differs between the slots of one neighbour type")
    return pairs


def table_from(info: Array, data: Array) -> Table:
    """`info` has the bounds and the steps, and `data` a row of `(width, 6)` for each interval."""
    # The table was built from the decimal steps, before any rounding to float32.
    lower, upper, limit, fine, coarse = (float(str(number)) for number in info[:5])
    used = int((upper - lower) / fine) + math.ceil((limit - upper) / coarse)
    coefficients = widen(data[:used]).reshape(min(used, len(data)), -1, 6).transpose(0, 2, 1)
    return Table(lower, upper, limit, fine, coarse, np.ascontiguousarray(coefficients))


def fill_absent(embeddings: Sequence[Net | Table | None]) -> tuple[Any, ...]:
    """Put one that gives zeros in the place of each that an excluded pair lacks."""
    model = next((each for each in embeddings if each is not None), None)
    if model is None:
        raise unsupported("every pair of types excluded")
    zero: Net | Table
    if isinstance(model, Table):
        zero = Table(0.0, 1.0, 1.0, 1.0, 1.0, np.zeros_like(model.coefficients[:1]))
    else:
        zero = replace(model, layers=tuple(map(_zeroed, model.layers)))
    return tuple(each or zero for each in embeddings)


def _zeroed(layer: Layer) -> Layer:
    return replace(layer, weight=np.zeros_like(layer.weight), bias=np.zeros_like(layer.bias))
