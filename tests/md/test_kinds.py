"""A model of another kind is refused by its name, before any advice that would not help."""

import json
import pickle
import zipfile
from collections import OrderedDict

import pytest
import yaml

from tenon.core.errors import ModelFileError
from tenon.md import formats
from tenon.md.formats.kinds import unsupported_kind

SE_A = {"descriptor": {"type": "se_e2_a"}}
KINDS = {
    "DPA-2": {"model_dict": {"a": {"descriptor": "one"}}, "shared_dict": {"one": {"type": "dpa2"}}},
    "DPA-3.* and spin": {"descriptor": {"type": "dpa3"}, "spin": {"use_spin": [True]}},
    "DPA-4": {"type": "SeZM", "descriptor": {}},
    "se_e3_tebd": {
        "descriptor": {"type": "hybrid", "list": [{"type": "se_e2_a"}, {"type": "se_e3_tebd"}]}
    },
    "dipole": SE_A | {"fitting_net": {"type": "dipole"}, "atom_exclude_types": [1]},
    "polar": SE_A | {"fitting_net": {"type": "polar"}},
    "DPLR": SE_A | {"modifier": {"type": "dipole_charge"}},
}


def unfrozen_files(folder, model):
    """Writes the model's settings into each file or folder that users give instead of a model."""
    script = json.dumps({"model": model})
    for name in ("torch", "tensorflow", "jax"):
        (folder / name).mkdir()
    state = {"model": OrderedDict(_extra_state={"model_params": model})}
    with zipfile.ZipFile(folder / "torch/model.ckpt.pt", "w") as archive:
        archive.writestr("model.ckpt/data.pkl", pickle.dumps(state, 2))
    with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
        archive.writestr("model/extra/model_def_script.json", json.dumps(model))
    for name in ("tensorflow/model.ckpt.meta", "jax/saved_model.pb"):
        (folder / name).write_bytes(b"\x08\x01\x12\x80" + script.encode() + b"B\x12\x00")
    (folder / "tensorflow/checkpoint").touch()
    (folder / "input.json").write_text(script)
    (folder / "input.yaml").write_text(yaml.dump({"model": model}))
    return [*folder.iterdir(), folder / "torch/model.ckpt.pt"]


@pytest.mark.parametrize(("name", "model"), KINDS.items(), ids=KINDS)
def test_the_kind_comes_before_advice_to_freeze_convert_or_train(name, model, tmp_path):
    for path in unfrozen_files(tmp_path, model):
        with pytest.raises(ModelFileError, match=f"{name}.*does not implement") as caught:
            formats.read(path)
        assert "`" not in str(caught.value)


def test_a_supported_kind_gets_that_advice(tmp_path):
    *paths, _checkpoint = unfrozen_files(tmp_path, SE_A)
    for path in paths:
        with pytest.raises(ModelFileError, match=r"freeze`|convert-backend`|train`|ckpt\.pt\."):
            formats.read(path)


@pytest.mark.parametrize("model", [None, [], {"descriptor": 1, "type": 2, "models": [3]}, SE_A])
def test_malformed_settings_are_left_to_their_reader(model):
    assert unsupported_kind(model) is None
