"""`tenon.load` on the index of a sharded checkpoint, as Hugging Face's library writes it."""

import io
import json

import pytest
import torch
from huggingface_hub import save_torch_state_dict

import tenon as tn

WEIGHTS = {name: torch.full((100,), float(n)) for n, name in enumerate("cab")}


def write_shards(folder, is_safetensors=True):
    save_torch_state_dict(WEIGHTS, folder, max_shard_size=800, safe_serialization=is_safetensors)
    (index,) = folder.glob("*.index.json")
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
