"""`tenon.load` on the index of a sharded checkpoint, in Hugging Face's layout."""

import io
import json

import pytest
import safetensors.torch
import torch

import tenon as tn

WEIGHTS = {name: torch.full((100,), float(n)) for n, name in enumerate("cab")}


def write_shards(folder, is_safetensors=True):
    save = safetensors.torch.save_file if is_safetensors else torch.save
    weight_map = {"c": "model-1-of-2", "a": "model-2-of-2", "b": "model-1-of-2"}
    for shard in set(weight_map.values()):
        save({key: x for key, x in WEIGHTS.items() if weight_map[key] == shard}, folder / shard)
    index = folder / "model.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1200}, "weight_map": weight_map}))
    return index


@pytest.mark.parametrize("is_safetensors", [True, False])
@pytest.mark.parametrize("mmap", [True, False])
def test_the_shards_are_merged(tmp_path, is_safetensors, mmap):
    loaded = tn.load(write_shards(tmp_path, is_safetensors), mmap=mmap)
    assert {k: x.tolist() for k, x in loaded.items()} == {k: x.tolist() for k, x in WEIGHTS.items()}


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"a": "absent"}, "the shard absent is missing"),
        ({"a": "../weights"}, "not in the index's folder"),
        ({"b": "weights"}, "puts 'b' in weights, which does not hold it"),
        ({"a": "index.json"}, "is a JSON document"),
        ({"a": 1}, "not a table of file names"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, weight_map, message):
    tn.save({"a": tn.ones(1)}, tmp_path / "weights")
    (tmp_path / "index.json").write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(tn.ModelFileError, match=f"index.json: .*{message}"):
        tn.load(tmp_path / "index.json")


def test_an_index_needs_a_path(tmp_path):
    with pytest.raises(tn.ModelFileError, match="Pass the path"):
        tn.load(io.BytesIO(write_shards(tmp_path).read_bytes()))
