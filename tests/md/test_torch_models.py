"""Frozen models and training checkpoints of DeePMD-kit's PyTorch backend."""

import io
import os
import pickle
import random
import zipfile
from collections import OrderedDict

import pytest

from tenon.core.errors import ModelFileError
from tenon.md import Potential
from tests.md.formats_cases import repacked
from tests.md.torch_cases import NAMES, answers, assert_matches, files, read_bytes, read_model

CHECKPOINTS = [name for name in NAMES if "compressed" not in name]


def checkpoint_with(state):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("model.ckpt/data.pkl", pickle.dumps({"model": state}, 2))
    return data.getvalue()


def with_replaced_text(archive, old, new):
    """Replaces some text in the archive's pickle with text of the same length."""

    def change(pickled):
        assert old in pickled
        return pickled.replace(old, new.ljust(len(old), b"_"))

    return repacked(archive, "/data.pkl", change)


@pytest.mark.parametrize("name", NAMES)
def test_a_frozen_model_matches_deepmd(name):
    assert_matches(Potential(read_model(name)), answers(name))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_matches_deepmd(name):
    assert_matches(Potential(read_model(name, "pt"), exact=True), answers(name))


def test_a_checkpoint_of_something_else_is_sent_to_tn_load():
    with pytest.raises(ModelFileError, match=r"checkpoint of something else.*tn\.load"):
        read_bytes(checkpoint_with({"fc.weight": None}))


@pytest.mark.parametrize(
    ("kind", "rest"), [("se_atten_v2", "freeze --head NAME"), ("dpa3", "DPA-3.*not implement")]
)
def test_a_multi_task_checkpoint_names_its_heads(kind, rest):
    heads = {name: {"descriptor": {"type": kind}} for name in ("water", "ice")}
    state = OrderedDict(_extra_state={"model_params": {"model_dict": heads}})
    with pytest.raises(ModelFileError, match=f"has the heads water, ice, and .*{rest}"):
        read_bytes(checkpoint_with(state))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("pt", b"attn_dotr", b"attn_new", "attn_new_ = True"),
        ("pth", b'"attn_dotr', b'"attn_new', "attn_new_ = True"),
        ("pth", b"DescrptSeAttenV2", b"DescrptNew", "the module DescrptNew"),
        ("pt", b"DoubleStorage", b"Half", "precision"),
        ("pt", b"se_atten.stddev", b"se_atten.x", "damaged: the entry 'stddev' is missing"),
        ("pt", b"attention_layers.0", b"attention_layers.7", "damaged: the entry '0' is missing"),
        ("pt", b"attention_layers.1", b"attention_layers.x", "expected 2 attention layers, got 1"),
        ("pt", b"filter_layers_strip.networks.", b"x._module_networks.", "--pt-expt train"),
        ("pt", b"Default.atomic_model", b"Default.x", "before DeePMD-kit 3.0"),
    ],
)
def test_an_unknown_or_missing_part_is_refused(suffix, old, new, message):
    with pytest.raises(ModelFileError, match=message):
        read_bytes(with_replaced_text(files("v2")[suffix], old, new))


@pytest.mark.parametrize("suffix", ["pt", "pth"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-8], "outside its storage"),
        (lambda data: b"\xff" * len(data), "finite values"),
    ],
    ids=["short", "nan"],
)
def test_damaged_weights_are_refused(suffix, change, message):
    archive = files("v2")[suffix]
    for key in range(1, 9):
        archive = repacked(archive, f"/data/{key}", change)
    with pytest.raises(ModelFileError, match=message):
        read_bytes(archive)


def test_half_a_checkpoint_is_refused():
    data = files("v2")["pt"]
    with pytest.raises(ModelFileError, match="damaged"):
        read_bytes(data[: len(data) // 2])


def test_a_checkpoint_runs_nothing(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    state = {"_extra_state": {"model_params": {}}, "model.Default.atomic_model.out_bias": Call()}
    with pytest.raises(ModelFileError, match="damaged"):
        read_bytes(checkpoint_with(state))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("name", "suffix"), [("hybrid", "pt"), ("zbl", "pt"), ("v2", "pth")])
def test_a_pickle_with_changed_bytes_is_read_or_refused(name, suffix):
    rng = random.Random(0)

    def change(pickled):
        position = rng.randrange(len(pickled))
        return pickled[:position] + rng.randbytes(1) + pickled[position + 1 :]

    num_refused = 0
    for _ in range(20):
        try:
            read_bytes(repacked(files(name)[suffix], "/data.pkl", change))
        except ModelFileError:
            num_refused += 1
    assert num_refused > 5
