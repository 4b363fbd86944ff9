"""Reads a checkpoint that is split into several files, through its `*.index.json`."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tenon.core.errors import ModelFileError
from tenon.importers.formats import FileFormat
from tenon.io.tensor_reader import GET_IT_AGAIN, TensorReader, damaged_file_error

MAX_INDEX_BYTES = 100_000_000


def read_shards(reader: TensorReader, index_path: object, load: Callable[[Path], Any]) -> Any:
    """Merge the shards that the index names into one dict, in the index's order."""
    weight_map = _read_weight_map(reader)
    if not isinstance(index_path, str | os.PathLike):
        raise ModelFileError("the shards of an index are found from its path. Pass the path.")
    shards = {}
    for name in dict.fromkeys(weight_map.values()):
        path = Path(index_path).parent / name
        if not name.isprintable() or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ModelFileError(
                f"the shard {name!r} is not in the index's folder. Move it there, and correct the "
                "index."
            )
        if not os.path.isfile(path):
            raise ModelFileError(f"the shard {name} is missing. Put it beside the index.")
        shards[name] = load(path)
    weights = {}
    for key, name in weight_map.items():
        if not isinstance(shards[name], Mapping) or key not in shards[name]:
            raise ModelFileError(
                f"the index puts {key!r} in {name}, which does not hold it. Use the index and the "
                "shards of one checkpoint."
            )
        weights[key] = shards[name][key]
    unlisted = {k: v for shard in shards.values() for k, v in shard.items() if k not in weights}
    return weights | unlisted


def _read_weight_map(reader: TensorReader) -> dict[str, str]:
    if reader.size > MAX_INDEX_BYTES:
        raise ModelFileError(
            f"this JSON document has {reader.size} bytes, and an index of shards may have up to "
            f"{MAX_INDEX_BYTES}. Give the checkpoint or its index."
        )
    try:
        weight_map = json.loads(reader.file.read()).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"it is not valid JSON ({error}). {GET_IT_AGAIN}") from None
    if weight_map is None:
        raise ModelFileError(FileFormat.JSON.mismatch("a checkpoint or an index of shards"))
    if not isinstance(weight_map, dict) or not all(isinstance(v, str) for v in weight_map.values()):
        raise damaged_file_error("its weight_map is not a table of file names")
    return weight_map
