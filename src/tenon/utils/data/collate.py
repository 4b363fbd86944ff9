"""Joining samples into a batch."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from tenon.core.conversion import asarray, tensor
from tenon.core.dtypes import float64
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.ops import stack

_PAD = "Bring them to one size in the dataset, or pass a collate_fn that pads them."


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field.

    Tensors, arrays and numbers become a tensor, Python floats one of float64. Strings stay as they
    are. Dicts and named tuples keep their type, and other sequences become lists.
    """
    if len(batch) == 0:
        raise ArgumentError("default_collate: the batch is empty. Give at least one sample.")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float | np.generic):
        return tensor(batch, float64 if isinstance(first, float) else None)
    if isinstance(first, Tensor | np.ndarray):
        _check_alike("shapes", [tuple(np.shape(sample)) for sample in batch], _PAD)
        return stack([asarray(sample) for sample in batch])
    if isinstance(first, Mapping):
        _check_alike("keys", [set(sample) for sample in batch], "Give each the same keys.")
        return _like(first, {key: default_collate([s[key] for s in batch]) for key in first})
    if isinstance(first, Sequence):
        _check_alike("lengths", [len(sample) for sample in batch], _PAD)
        return _like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    kind = f"{type(first).__module__}.{type(first).__name__}".removeprefix("builtins.")
    raise ArgumentError(
        f"default_collate: cannot stack a {kind}. "
        "Return tensors, arrays, numbers or strings from the dataset, or pass a collate_fn."
    )


def convert_sample(sample: Any) -> Any:
    """One sample with its NumPy numbers as tensors, for a loader that makes no batches."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "OSU":
        return tensor(sample)
    if isinstance(sample, Mapping):
        return _like(sample, {key: convert_sample(value) for key, value in sample.items()})
    if isinstance(sample, list | tuple):
        return _like(sample, [convert_sample(value) for value in sample])
    return sample


def _check_alike(what: str, values: list[Any], remedy: str) -> None:
    for place, value in enumerate(values):
        if value != values[0]:
            raise ShapeError(
                f"default_collate: samples 0 and {place} of a batch have the {what} {values[0]} "
                f"and {value}. {remedy}"
            )


def _like(sample: Any, fields: Any) -> Any:
    if isinstance(sample, MutableMapping):
        result = copy.copy(sample)
        result.update(fields)
        return result
    return type(sample)(*fields) if hasattr(sample, "_fields") else fields
