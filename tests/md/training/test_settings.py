import dataclasses
import json
from pathlib import Path

import pytest
import yaml

from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import parse_input_file
from tenon.md.training.settings import read_settings
from tests.md.training.samples import input_dict, write_input


def read(changes=()):
    return read_settings(write_input(changes))


def read_text(text, name="input.json", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return dataclasses.replace(read_settings(Path(name)), file=Path("input.json"))


def test_the_defaults_are_deepmd_kits():
    keys = {
        "model": {"descriptor": {"type": "se_e2_a"}, "fitting_net": {}},
        "training": {"training_data": {"systems": "data"}, "numb_steps": 1},
    }
    settings = read_text(json.dumps(keys))
    model, data = settings.model, settings.training_data
    descriptor = model.descriptor
    assert (descriptor.sel, descriptor.rcut, descriptor.rcut_smth) == (1.1, 6, 0.5)
    assert (descriptor.axis_neuron, descriptor.env_protection) == (4, 0)
    assert dataclasses.astuple(descriptor)[:6] == (
        (10, 20, 40),
        "tanh",
        False,
        "float64",
        True,
        None,
    )
    fitting_net = dataclasses.astuple(model.fitting_net)[:6]
    assert fitting_net == ((120,) * 3, "tanh", True, "float64", True, None)
    assert (descriptor.type_one_side, descriptor.set_davg_zero) == (False, False)
    assert model.data_stat_nbatch == 10
    assert settings.loss.prefactors == {"e": (0.02, 1), "f": (1000, 1)}
    assert (data.batch_size, data.auto_prob, data.numb_btch) == ("auto", "prob_sys_size", 1)
    assert (settings.disp_file, settings.disp_freq, settings.save_freq) == (
        "lcurve.out",
        1000,
        1000,
    )
    assert settings.adam_betas == (0.9, 0.999)


def test_the_layout_and_the_spellings_of_version_1():
    old = {
        "model.descriptor.type": "se_a",
        "model.descriptor.axis_neuron": None,
        "model.descriptor.n_axis_neuron": 3,
        "model.fitting_net": {"n_neuron": [6, 6], "seed": 1},
        "training": {
            **{"systems": ["data/a"], "set_prefix": "set", "batch_size": 3, "stop_batch": 5},
            **{"seed": 1, "disp_freq": 1, "numb_test": 10, "load_ckpt": "model.ckpt"},
            **{"auto_prob_style": "prob_sys_size", "profiling": False},
        },
    }
    assert read(old) == read()


def test_the_keys_of_deepmd_kit_3_0_have_their_later_meaning():
    old = {"training.warmup_steps": 2, "training.opt_type": "AdamW", "training.weight_decay": 0.1}
    new = {"learning_rate.warmup_steps": 2, "optimizer": {"type": "AdamW", "weight_decay": 0.1}}
    assert read(old) == read(new) != read()
    assert read({"training.opt_type": "Adam", "model.compress": {"model_file": "a.pb"}}) == read()


def test_encodings_line_endings_comments_and_quoted_numbers_are_accepted():
    keys = input_dict({"_comment": "é", "model._comment1": [1], "learning_rate.stop_lr": 1e-5})
    clean, text = read({"learning_rate.stop_lr": 1e-5}), json.dumps(keys, indent=1)
    assert read_text(text.replace("\n", "\r\n"), encoding="utf-8-sig") == clean
    assert read_text(text, encoding="utf-16") == clean
    assert read_text(text.replace('"batch_size": 3', '"batch_size": "3"')) == clean
    text = yaml.dump(keys).replace("1.0e-05", "1e-5").replace("numb_steps: 5", "numb_steps: 5e0")
    assert read_text(text, "INPUT.YML", "utf-8-sig") == clean


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model.descriptor.rcut_smooth": 1},
            "descriptor.rcut_smooth is not a known key. Did you mean rcut_smth",
        ),
        ({"training.numb_steps": None, "training.numb_stpes": 5}, "Did you mean numb_steps"),
        ({"model.fitting_net": None, "model.fiting_net": {}}, "Did you mean fitting_net"),
        ({"learning_rates": {}}, "Did you mean learning_rate"),
        ({"training.stop_batch": 5}, "numb_steps and stop_batch are the same setting"),
        ({"training.numb_steps": None}, "numb_steps or numb_epoch"),
        ({"model.descriptor.type": "dpa2"}, "describes .*DPA-2"),
        ({"model.fitting_net.type": "dipole"}, "describes .*dipole"),
        (
            {"model.descriptor": {"type": "se_e3"}, "model.type_embedding": {}},
            "type is se_e3, and Tenon implements model.type_embedding only",
        ),
        ({"model.use_srtab": "table"}, "use_srtab is table, and there is no such file"),
        ({"model.use_srtab": "input.json"}, "smin_alpha is missing"),
        ({"model.pair_exclude_types": [0, 1]}, "a pair of types"),
        ({"model.descriptor.env_protection": -1}, "env_protection is -1"),
        ({"model.descriptor.type": "se_e2_r"}, "axis_neuron is not a known key"),
        ({"model.descriptor.type": "se_atten", "model.descriptor.lmax": 5}, "lmax is 5"),
        (
            {"model.descriptor.type": "se_atten_v2", "model.descriptor.tebd_input_mode": "concat"},
            "always has a stripped",
        ),
        ({"model.descriptor": {"type": "hybrid", "list": []}}, "list has 0 items"),
        (
            {"model.descriptor": {"type": "hybrid", "list": [{"type": "se_r", "sel": 4}]}},
            r"descriptor.list\[0\].sel is 4",
        ),
        ({"model.descriptor.precision": "float16"}, "precision is"),
        ({"model.fitting_net.trainable": [True, False]}, "for the 3 layers"),
        ({"training.opt_type": "LKF"}, 'training.opt_type is "LKF"'),
        ({"training.warmup_steps": 2, "learning_rate.warmup_steps": 3}, "the same setting"),
        ({"loss.start_pref_ae": 1}, "loss.start_pref_ae is set"),
        ({"loss.use_huber": True}, "loss.use_huber is set"),
        ({"optimizer.type": "LKF"}, 'optimizer.type is "LKF"'),
        ({"training.enable_ema": True}, "enable_ema is set"),
        ({"training.training_data.batch_size": "mixed:4"}, '"mixed:4", which needs a DPA-1'),
        ({"training.training_data.batch_size": 0}, "whole number of 1 or more"),
        ({"model.descriptor.sel": 40}, "sel is 40"),
        ({"model.descriptor.rcut": float("nan")}, "rcut is NaN"),
        ({"model.descriptor.rcut_smth": 5}, "above rcut_smth"),
        ({"model.descriptor.neuron": []}, "neuron gives the net 0 layers"),
        ({"model.descriptor.neuron": [2]}, "axis_neuron is 3, above"),
        ({"model.descriptor.resnet_dt": "false"}, "Use true or false"),
        ({"learning_rate.stop_lr_ratio": 0.1}, "exclude each other"),
    ],
)
def test_a_key_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=f"^input.json: .*{message}"):
        read(changes)


@pytest.mark.parametrize("text", ["", "[1]", '{"model": {},}', "[" * 100_000])
def test_text_that_is_not_an_input_file_is_refused(text):
    with pytest.raises(InputError, match=r"^input\.json: this"):
        read_text(text)


# The rates are DeePMD-kit's.
@pytest.mark.parametrize(
    ("keys", "steps", "rates"),
    [
        ({"decay_steps": 2}, 7, {1: 0.01, 2: 0.005179474679231212, 7: 0.0013894954943731383}),
        ({}, 4999, {99: 0.01, 4998: 0.0010466559840750691}),
        ({}, 250, {2: 0.01, 3: 0.00972747223776965, 250: 0.001009252886076684}),
        ({"decay_steps": 2, "decay_rate": 0.3}, 10, {3: 0.003, 5: 0.001}),
        ({"decay_steps": 4, "smooth": True}, 10, {1: 0.007943282347242816, 10: 0.001}),
        (
            {"decay_steps": 2, "warmup_steps": 3, "warmup_start_factor": 0.1},
            10,
            {0: 0.001, 2: 0.007, 3: 0.01, 5: 0.005179474679231212},
        ),
        (
            {"type": "cosine", "warmup_ratio": 0.2},
            10,
            {1: 0.005, 3: 0.00965745789630079, 10: 0.001},
        ),
    ],
)
def test_the_learning_rate_follows_deepmd_kits_schedule(keys, steps, rates):
    schedule = read({"learning_rate": {"start_lr": 0.01, "stop_lr": 0.001, **keys}}).learning_rate
    assert {step: schedule.rate(step, steps) for step in rates} == pytest.approx(rates, rel=1e-12)


@pytest.mark.parametrize("comment", ["// steps", "/* steps */", "# steps"])
def test_a_comment_in_json_gets_a_remedy(comment, tmp_path):
    file = tmp_path / "commented.json"
    file.write_text('{\n"_note": "Å"\n}\n\n', encoding="utf-8-sig", newline="\r\n")
    assert parse_input_file(file) == {"_note": "Å"}
    file.write_text(f'{{\n"_note": "Å", {comment}\n"model": {{}}}}', encoding="utf-8-sig")
    with pytest.raises(InputError, match=r"line 2 .* JSON has no comments.*_comment"):
        parse_input_file(file)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("input.json", '{"a": {"_comment": 1, "_comment": 2, "rcut": 5, "rcut": 6}}'),
        ("input.yaml", "a:\n  _comment: 1\n  _comment: 2\n  rcut: 5\n  rcut: 6\n"),
    ],
)
def test_a_repeated_key_warns_unless_it_is_a_comment(name, text):
    Path(name).write_text(text)
    with pytest.warns(RuntimeWarning, match="has the key rcut 2 times") as caught:
        assert parse_input_file(Path(name))["a"]["rcut"] == 6
    assert len(caught) == 1
