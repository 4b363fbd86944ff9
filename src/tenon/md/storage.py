"""Saves a potential as a `.tenon` file, and loads it again.

The file holds a graph that the C API runs, and the metadata and tensors from which Python rebuilds
the `PotentialConfig`. `docs/format.md` specifies both.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import tenon as tn
from tenon import _runtime
from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.io.model_file import read_parts, write_model
from tenon.md import records
from tenon.md.accelerated import AcceleratedNetwork
from tenon.md.config import PotentialConfig
from tenon.md.descriptors.se_e2_a import flat
from tenon.md.interface import trace_graph

_INTERFACE_VERSIONS = ("1", "2")


def write(path: str | os.PathLike[str], network: AcceleratedNetwork) -> None:
    """Writes the network's graph and its config."""
    config = network.exact.to_config()
    if any(len(name.split()) != 1 for name in config.type_map):
        raise ArgumentError(
            f"a .tenon file needs type names without whitespace, got {list(config.type_map)}. "
            "Rename the type in type_map."
        )
    metadata = _interface_metadata(config) | {"tabulated": int(network.is_tabulated)}
    # Tables that Tenon built are only constants of the graph. Python builds them again on loading.
    arrays: dict[str, Array] = {}
    if record := flat.to_flat(config):
        metadata["se_e2_a"] = json.dumps(flat.encode(record, arrays), default=np.generic.item)
    else:
        metadata["model"] = json.dumps(records.encode(config, arrays))
    graph = trace_graph(network, config)
    tensors = _to_tensors(arrays, graph.constants.values())
    write_model(path, graph, {f"md.{key}": str(value) for key, value in metadata.items()}, tensors)


def _interface_metadata(config: PotentialConfig) -> dict[str, Any]:
    """Returns what a program needs to know to run the graph."""
    layout, fitting = config.layout, config.fitting
    metadata = {
        "interface": 1,
        "cutoff": float(layout.rcut),
        "sel": " ".join(map(str, layout.sel)),
        "type_map": " ".join(config.type_map),
        "precision": config.precision,
        "frame_parameters": fitting.numb_fparam,
        "atom_parameters": fitting.numb_aparam,
    }
    if layout.mixed_types or layout.is_sorted:
        metadata["interface"] = 2
        metadata["mixed_types"] = int(layout.mixed_types)
        metadata["sorted"] = int(layout.is_sorted)
    if fitting.default_fparam:
        metadata["default_fparam"] = " ".join(map(str, fitting.default_fparam))
    if config.nearest_overall:
        metadata["nearest_overall"] = 1
    return metadata


def _to_tensors(arrays: Mapping[str, Array], constants: Iterable[Tensor]) -> dict[str, Tensor]:
    """Converts the arrays. One that equals a constant becomes that object, to be stored once."""
    unused = defaultdict(list)
    for constant in constants:
        if constant.dtype.is_floating_point:
            unused[tuple(constant.shape)].append(constant)
    tensors = {}
    for name, array in arrays.items():
        candidates = unused[array.shape] if array.dtype.kind == "f" else []
        equal = (i for i, x in enumerate(candidates) if np.array_equal(x.detach().numpy(), array))
        index = next(equal, None)
        tensors[name] = tn.tensor(array) if index is None else candidates.pop(index)
    return tensors


def _read_config(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> PotentialConfig:
    arrays = {
        name: (x.double() if x.dtype.is_floating_point else x).numpy()
        for name, x in tensors.items()
    }
    if "md.model" in metadata:
        return records.decode(json.loads(metadata["md.model"]), arrays)
    config = flat.from_flat(flat.decode(metadata, arrays))
    return dataclasses.replace(config, nearest_overall=metadata.get("md.nearest_overall") == "1")


def read(path: str) -> tuple[PotentialConfig, bool]:
    """Returns the potential's config, and whether it was saved to run on tables."""
    # The runtime validates the whole file as it loads it.
    _runtime.Model.load(os.fsencode(path), 1, False)
    tensors, metadata = read_parts(path)
    if "md.interface" not in metadata:
        raise ModelFileError(
            f"{path}: expected a potential, got another kind of Tenon model. Run it with "
            "tn.inference.Predictor."
        )
    if metadata["md.interface"] not in _INTERFACE_VERSIONS:
        raise ModelFileError(
            f"{path}: this Tenon reads potentials up to interface version "
            f"{_INTERFACE_VERSIONS[-1]}, and the file has the newer version "
            f"{metadata['md.interface']:.20}. Upgrade Tenon."
        )
    try:
        return _read_config(metadata, tensors), metadata["md.tabulated"] == "1"
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from None
    except ArgumentError as error:
        raise ModelFileError(f"{path}: the file is damaged: {error}") from None
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(
            f"{path}: the file is damaged ({error}). Convert or train the potential again."
        ) from None
