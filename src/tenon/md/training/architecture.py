"""Describes an existing model in the input file's terms, and reorders its atom types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tenon.md.config import PotentialConfig, exclusion_matrix
from tenon.md.training.descriptor_settings import describe_descriptor, excluded_pairs
from tenon.md.training.nets import describe_net


def architecture_keys(model: PotentialConfig) -> dict[str, Any]:
    """Returns the keys of the section `model` that describe a model with its nets."""
    fitting = model.fitting
    atom_ener = tuple(
        float(energy) if is_fixed else None
        for energy, is_fixed in zip(fitting.energy_bias, fitting.subtracts_vacuum, strict=True)
    )
    fitting_net = {
        "numb_fparam": fitting.numb_fparam,
        "numb_aparam": fitting.numb_aparam,
        "atom_ener": atom_ener if any(fitting.subtracts_vacuum) else (),
        **describe_net(fitting.nets[0], is_fitting=True),
    }
    if fitting.default_fparam:
        fitting_net["default_fparam"] = fitting.default_fparam
    if len(fitting.case_embedding):
        fitting_net["dim_case_embd"] = len(fitting.case_embedding)
    descriptor = describe_descriptor(model.descriptor)
    keys = {
        "descriptor": descriptor,
        "fitting_net": fitting_net,
        **exclusion_keys(model.pair_exclude_types, model.atom_exclude_types, model.num_types),
    }
    if "type_embedding" in descriptor:
        keys["type_embedding"] = descriptor.pop("type_embedding")
    return keys


def exclusion_keys(
    pairs: Sequence[Sequence[int]], atoms: Sequence[int], num_types: int
) -> dict[str, Any]:
    """Returns the model's two exclusion lists, sorted and without repeats."""
    return {
        "pair_exclude_types": excluded_pairs(exclusion_matrix(pairs, num_types)),
        "atom_exclude_types": tuple(sorted(set(atoms))),
    }


def find_differences(expected: Any, actual: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    """Yields each key of `actual` whose value is not the expected one, with both values.

    An expected value of None stands for any value.
    """
    if isinstance(actual, dict):
        for name, value in actual.items():
            yield from find_differences(expected.get(name), value, f"{key}.{name}")
    elif isinstance(actual, list):
        yield from find_differences(len(expected), len(actual), f"{key}'s length")
        for index, values in enumerate(zip(expected, actual, strict=False)):
            yield from find_differences(*values, f"{key}[{index}]")
    elif isinstance(expected, float):
        # A frozen TensorFlow graph stores some numbers as float32.
        if not math.isclose(expected, actual, rel_tol=1e-5):
            yield key, expected, actual
    elif expected not in (None, actual):
        yield key, expected, actual


def with_types_first(model: PotentialConfig, names: Sequence[str]) -> PotentialConfig:
    """Returns the same potential with the types `names` first, in that order, and no tables.

    The other types follow. They cannot be dropped, because a type's empty slots add to every
    descriptor, even in a system without that type.
    """
    order = [model.type_map.index(name) for name in dict.fromkeys([*names, *model.type_map])]
    return model.without_tables().reorder_types(order)
