"""Validation and array conversions that the readers of DeePMD-kit's formats share."""

from __future__ import annotations

import math
import reprlib
import struct
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.config import (
    ACTIVATIONS,
    MAX_TYPES,
    MLP,
    PRECISIONS,
    DenseLayer,
    EmbeddingTable,
    check,
)
from tenon.md.descriptors import FOLDERS
from tenon.md.formats.kinds import unsupported_kind

# The readers raise these when a file does not follow its format.
PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    NotImplementedError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)
_SYNONYMS = {"gelu_tf": "gelu", "linear": "none"}
# For each section of a model, the options that Tenon restricts, with the values that it implements.
# An option that is absent, empty or zero is always accepted.
_SUPPORTED: dict[str, dict[str, tuple[str, ...]]] = {
    "model": {"bridging_method": ("None", "none")},
    "descriptor": {"spin": ()},
    "fitting_net": {"tot_ener_zero": (), "use_aparam_as_mask": (), "spin": ()},
}


def _not_implemented(subject: str) -> ModelFileError:
    return ModelFileError(
        f"{subject}, which Tenon does not implement. "
        f"Tenon runs energy models with the descriptors {', '.join(FOLDERS)}; run this one in "
        "DeePMD-kit."
    )


def unsupported(what: str) -> ModelFileError:
    """Returns the error for a model with a feature that Tenon does not implement."""
    return _not_implemented(f"this model has {what}")


def unsupported_option(section: str, key: str, value: object) -> ModelFileError:
    return unsupported(f"{section} {key} = {reprlib.repr(value)}")


def check_kind(model: Any) -> None:
    """Refuses, by name, any kind of model that Tenon does not implement."""
    if kind := unsupported_kind(model):
        raise _not_implemented(f"this is {kind}")


def check_settings(model: Mapping[str, Any]) -> None:
    """Refuses, by name, any unimplemented feature in the `model` section of a training input."""
    check_kind(model)
    for section, supported_values in _SUPPORTED.items():
        options = model if section == "model" else model.get(section) or {}
        for key, supported in supported_values.items():
            if options.get(key) and options[key] not in supported:
                raise unsupported_option(section, key, options[key])


class ReadBudget:
    """Limits the work of reading a file, which may refer to one array any number of times."""

    def __init__(self, file_size: int) -> None:
        self.remaining = 8 * file_size + (1 << 22)

    def spend(self, amount: int) -> None:
        """Charges `amount` plus a fixed cost, so that even a cycle of empty reads ends."""
        self.remaining -= abs(amount) + 16
        if self.remaining < 0:
            raise ValueError("it claims far more data than it holds")


def parse_activation(name: str | None) -> str:
    name = (name or "none").lower()
    name = _SYNONYMS.get(name, name)
    if name not in ACTIVATIONS:
        raise unsupported_option("a net with", "activation_function", name)
    return name


def to_float64(array: Array, precisions: set[str] | None = None) -> Array:
    """Returns a float64 copy of `array`, and adds its original dtype to `precisions`."""
    if array.dtype.name not in PRECISIONS:
        raise unsupported_option("an array with", "precision", array.dtype.name)
    if precisions is not None:
        precisions.add(array.dtype.name)
    return np.array(array, np.float64, order="C")


def type_names(names: Sequence[str] | None, num_types: int) -> tuple[str, ...]:
    """Returns one name for each entry of `sel`.

    A file may name more types than that, or none, in which case the types are numbered.
    """
    if not 0 < num_types <= MAX_TYPES:
        raise ValueError(f"expected 1 to {MAX_TYPES} atom types, got {num_types}")
    return tuple(names[:num_types] if names else map(str, range(num_types)))


def slots_to_sections(name: str, by_slot: Array, sel: Sequence[int], default: float) -> Array:
    """Reduces a statistic of shape (types, slots, columns) to (types, sections, columns).

    All slots of a section must agree. A section without slots gets the value `default`.
    """
    check(0 < len(by_slot) <= MAX_TYPES, f"1 to {MAX_TYPES} atom types", len(by_slot))
    reduced = np.full((len(by_slot), len(sel), by_slot.shape[2]), default)
    for index, section in enumerate(np.split(by_slot, np.cumsum(sel[:-1], dtype=int), axis=1)):
        if section.size:
            reduced[:, index] = section[:, 0]
            if np.any(np.abs(section - section[:, :1]) > 0):
                raise unsupported(f"a {name} that differs between the slots of one neighbour type")
    return reduced


def slots_to_type_pairs(name: str, by_slot: Array, sel: Sequence[int], default: float) -> Array:
    """Like `slots_to_sections`, for a file's array with a section for each type and 4 columns."""
    return slots_to_sections(name, to_float64(by_slot).reshape(len(sel), sum(sel), 4), sel, default)


def table_bounds(info: Array) -> list[float]:
    """Returns a compressed model's `lower`, `upper` and `limit`, and its fine and coarse steps."""
    # DeePMD-kit built the table from the decimal steps, before it rounded them to float32. Going
    # through `str` recovers those decimals.
    return [float(str(number)) for number in info[:5]]


def table_coefficients(data: Array, num_intervals: int) -> Array:
    """Converts a flattened (width, 6) row for each interval to the shape (intervals, 6, width)."""
    # `dp compress` rounds the number of rows down, and DeePMD-kit's kernels round the number of
    # intervals up. Those kernels then index a row that the file does not have.
    if len(data) == num_intervals - 1:
        warnings.warn(
            "this compressed model's table lacks its last interval, because the step of "
            "`dp compress` does not divide its range. For atoms that are much closer than any in "
            "the training data, DeePMD-kit reads past the table's end and Tenon extends the "
            "previous interval, so their forces differ. Use the model from before compression, or "
            "compress it with the default step.",
            RuntimeWarning,
            stacklevel=1,
        )
    rows = to_float64(data[:num_intervals])
    return np.ascontiguousarray(rows.reshape(len(rows), -1, 6).transpose(0, 2, 1))


def parse_table(info: Array, data: Array) -> EmbeddingTable:
    """Builds a table from a compressed model's arrays."""
    lower, upper, limit, fine, coarse = table_bounds(info)
    num_intervals = int((upper - lower) / fine) + math.ceil((limit - upper) / coarse)
    coefficients = table_coefficients(data, num_intervals)
    return EmbeddingTable(lower, upper, limit, fine, coarse, coefficients)


def fill_missing_embeddings(embeddings: Sequence[MLP | EmbeddingTable | None]) -> tuple[Any, ...]:
    """Replaces each None, which marks an excluded pair, with an embedding that returns zeros."""
    template = next((embedding for embedding in embeddings if embedding is not None), None)
    if template is None:
        raise unsupported("every pair of types excluded")
    zero: MLP | EmbeddingTable
    if isinstance(template, EmbeddingTable):
        zero = EmbeddingTable(0.0, 1.0, 1.0, 1.0, 1.0, np.zeros_like(template.coefficients[:1]))
    else:
        zero = replace(template, layers=tuple(map(_zero_layer, template.layers)))
    return tuple(embedding or zero for embedding in embeddings)


def _zero_layer(layer: DenseLayer) -> DenseLayer:
    return replace(layer, weight=np.zeros_like(layer.weight), bias=np.zeros_like(layer.bias))
