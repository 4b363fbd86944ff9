"""Collation: combining a list of samples into a batch."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from tenon.core.conversion import asarray, tensor
from tenon.core.dtypes import float64
from tenon.core.errors import ArgumentError, ShapeError, qualified_type_name
from tenon.ops import stack

_PADDING_REMEDY = "Resize them in the dataset, or pass a collate_fn that pads them."


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, field by field.

    Numbers, and the tensors and arrays of any library that supports DLPack, become a tensor, which
    for Python floats is float64. Strings are left unchanged. Dicts and named tuples keep their
    type, and other sequences become lists.
    """
    if len(batch) == 0:
        raise ArgumentError("default_collate: the batch is empty. Pass at least one sample.")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float | np.generic):
        return tensor(batch, float64 if isinstance(first, float) else None)
    if hasattr(first, "__dlpack__"):
        tensors = [asarray(sample) for sample in batch]
        _check_all_equal("shapes", [tuple(x.shape) for x in tensors], _PADDING_REMEDY)
        return stack(tensors)
    if isinstance(first, Mapping):
        _check_all_equal(
            "keys", [set(sample) for sample in batch], "Give every sample the same keys."
        )
        fields = {key: default_collate([sample[key] for sample in batch]) for key in first}
        return _rebuild_container(first, fields)
    if isinstance(first, Sequence):
        _check_all_equal("lengths", [len(sample) for sample in batch], _PADDING_REMEDY)
        return _rebuild_container(
            first, [default_collate(field) for field in zip(*batch, strict=True)]
        )
    raise ArgumentError(
        f"default_collate: cannot stack a {qualified_type_name(first)}. "
        "Return tensors, arrays, numbers or strings from the dataset, or pass a collate_fn."
    )


def convert_sample(sample: Any) -> Any:
    """Convert a sample's arrays and NumPy scalars to tensors, for a loader without batching."""
    if isinstance(sample, np.ndarray | np.generic):
        return sample if sample.dtype.kind in "OSU" else tensor(sample)
    if hasattr(sample, "__dlpack__"):
        return asarray(sample)
    if isinstance(sample, Mapping):
        return _rebuild_container(
            sample, {key: convert_sample(value) for key, value in sample.items()}
        )
    if isinstance(sample, list | tuple):
        return _rebuild_container(sample, [convert_sample(value) for value in sample])
    return sample


def _check_all_equal(property_name: str, values: list[Any], remedy: str) -> None:
    for index, value in enumerate(values):
        if value != values[0]:
            raise ShapeError(
                f"default_collate: samples 0 and {index} of a batch have the {property_name} "
                f"{values[0]} and {value}. {remedy}"
            )


def _rebuild_container(sample: Any, fields: Any) -> Any:
    """Put `fields` in a container of the sample's type, if that is a dict or a named tuple."""
    if isinstance(sample, MutableMapping):
        result = copy.copy(sample)
        result.update(fields)
        return result
    return type(sample)(*fields) if hasattr(sample, "_fields") else fields
