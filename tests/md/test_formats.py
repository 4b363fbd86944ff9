"""Each DeePMD-kit file either gives DeePMD-kit's results, or is refused with a named reason."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

import tenon as tn
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.md import formats
from tenon.md.config import MLP, DenseLayer, EmbeddingTable
from tenon.md.formats import graphdef
from tests.md.formats_cases import ANSWERS, MODELS, content, energies, repacked, write_model_file
from tests.md.reference import atom_energies, random_config, replace_descriptor
from tests.md.trained_cases import E2_A_MODELS, trained
from tests.needs import deepmd_python, shared

ROUND_TRIP_OPTIONS = {
    "options.dp": dict(
        sel=(12, 12, 6),
        exclude_types=[(0, 1)],
        resnet_dt=True,
        numb_fparam=2,
        numb_aparam=1,
        atom_ener=[True, False, True],
        activation="gelu",
        fitting_activation="softplus",
    ),
    "one-side.YAML": dict(type_one_side=True, activation="silu", fitting_activation="relu6"),
    "float32.dp": dict(precision="float32", activation="sigmoid", fitting_activation="relu"),
    "linear.yaml": dict(sel=(20,), activation="none", fitting_neuron=(), numb_aparam=1),
}


def assert_close(actual, expected, precision="float64"):
    tolerance = 1e-12 if precision == "float64" else 1e-6
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", E2_A_MODELS)
def test_a_trained_model_gives_its_atomic_energies(name):
    path = trained(name)
    config, answers = formats.read(path), np.load(path.with_suffix(".npz"))
    for case in {key.split("/")[0] for key in answers}:
        types = answers[f"{case}/types"]
        box, *given = (
            answers.get(f"{case}/{key}", [None])[0] for key in ("box", "fparam", "aparam")
        )
        parameters = None
        if config.fitting.numb_fparam:
            parameters = np.hstack([np.tile(given[0], (len(types), 1)), given[1]])
        actual = atom_energies(config, answers[f"{case}/coord"][0], box, types, parameters)
        np.testing.assert_allclose(actual, answers[f"{case}/atom_energy"][0], 0, 1e-12)


@pytest.mark.parametrize("name", ["deeppot_sea.pth", "deeppot_sea.yaml"])
def test_an_upstream_model_gives_its_atomic_energies(name):
    config = formats.read(shared(f"deepmd/upstream/{name}"))
    assert config.type_map == ("O", "H")
    cases = yaml.safe_load(shared("deepmd/upstream/deeppot-testcase.yaml").read_text())
    for case in cases["results"]:
        actual = atom_energies(config, case["coord"], case["box"], case["atype"])
        assert_close(actual, case["atomic_energy"])


def test_a_graph_of_release_0_12_is_read_as_text_and_in_binary(tmp_path):
    text = shared("deepmd/upstream/sea_012.pbtxt").read_text()
    from_windows = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    for data in (from_windows, graphdef.parse(text).SerializeToString()):
        config = formats.read(write_model_file(tmp_path, data))
        assert config.type_map == ("0", "1")
        assert_close(energies(config), ANSWERS["sea_012.pb"][:, 0])


@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.xz")))
def test_each_backends_options_and_tables_give_deepmd_kits_energies(name, tmp_path):
    path = write_model_file(tmp_path, content(name), "modèle 1.ONNX")
    assert formats.is_deepmd(path)
    config = formats.read(path)
    assert config.precision == ("float32" if "float32" in name else "float64")
    assert bool(config.descriptor.tables) == ("compressed" in name)
    if config.descriptor.tables:
        config = replace_descriptor(config, embeddings=())
    assert_close(energies(config), ANSWERS[name][:, 0], config.precision)


def test_a_type_one_side_graph_gives_one_net_for_each_neighbour_type(tmp_path):
    config = formats.read(write_model_file(tmp_path, content("float32.pb")))
    assert len(config.descriptor.embeddings) == 2
    assert config.descriptor.excluded.tolist() == [[False, False], [False, True]]


def test_reading_imports_neither_framework(tmp_path):
    paths = [
        write_model_file(tmp_path, content(name), name) for name in ("options.pb", "options.pth")
    ]
    code = (
        "import sys; from tenon.md import formats; paths = sys.argv[1:]\n"
        "assert all(map(formats.is_deepmd, paths))\n"
        "assert not {'google.protobuf', 'h5py', 'yaml'} & set(sys.modules)\n"
        "[formats.read(path) for path in paths]\n"
        "assert not {'torch', 'tensorflow', 'deepmd'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


def test_other_files_are_not_taken_for_potentials(tmp_path):
    from onnx import helper

    tn.save({"weight": tn.ones(2)}, tmp_path / "weights")
    np.savez(tmp_path / "arrays.npz", a=np.ones(2))
    write_model_file(
        tmp_path, helper.make_model(helper.make_graph([], "g", [], [])).SerializeToString()
    )
    write_model_file(tmp_path, b"", "empty.pb")
    for path in [*tmp_path.iterdir(), tmp_path, tmp_path / "missing.pb"]:
        assert not formats.is_deepmd(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{"model": {}}', "tenon md train"),
        (b"model:\n  descriptor: {type: se_e2_a}\n", "tenon md train"),
        (b"", "an empty file"),
        (b"some words", "none of DeePMD-kit's"),
        (b'node { name: "x" op: "Placeholder" }', "not a DeePMD-kit potential"),
    ],
)
def test_the_error_for_a_wrong_file_says_what_it_is(data, message, tmp_path):
    with pytest.raises(ModelFileError, match=f"graph.pb: .*{message}"):
        formats.read(write_model_file(tmp_path, data, "graph.pb"))


def set_option(model, path, value):
    *sections, key = path.split(".")
    for section in sections:
        model = model[int(section) if section.isdigit() else section]
    model[key] = value


UNSUPPORTED_OPTIONS = [
    ("descriptor.type", "dpa2"),
    ("descriptor.type", "se_e3_tebd"),
    ("fitting_net.type", "dipole"),
    ("fitting_net.use_aparam_as_mask", True),
    ("type", "linear_ener"),
    ("spin", {"use_spin": [True]}),
    ("modifier", {"type": "dipole_charge"}),
]


def edited_archive(archive, path, value):
    def change(pickled):
        start = pickled.index(b'{"type_map"')
        end = start + int.from_bytes(pickled[start - 4 : start], "little")
        settings = json.loads(pickled[start:end])
        set_option(settings, path, value)
        text = json.dumps(settings).encode()
        return pickled[: start - 4] + len(text).to_bytes(4, "little") + text + pickled[end:]

    return repacked(archive, "/data.pkl", change)


def edited_yaml(folder, path, value):
    formats.write(random_config(0, sel=(2, 2), neuron=(2,), axis_neuron=1), folder / "model.yaml")
    tree = yaml.load((folder / "model.yaml").read_text(), yaml.CSafeLoader)
    set_option(tree["model"], path.replace("fitting_net", "fitting"), value)
    return yaml.dump(tree, Dumper=yaml.CSafeDumper).encode()


def edited_graph(change, name="options.pb"):
    graph = graphdef.parse(content(name))
    change({node.name: node for node in graph.node})
    return graph.SerializeToString()


@pytest.mark.parametrize(("path", "value"), UNSUPPORTED_OPTIONS)
def test_another_kind_of_model_is_refused_by_name(path, value, tmp_path):
    def change(nodes):
        texts = graphdef.attribute(nodes["train_attr/training_script"], "value").tensor.string_val
        script = json.loads(texts[0])
        set_option(script["model"], path, value)
        texts[0] = json.dumps(script).encode()

    archive = edited_archive(content("options.pth"), path, value)
    for data in (edited_graph(change), archive, edited_yaml(tmp_path, path, value)):
        name = value if path.endswith("type") else path.split(".")[-1]
        with pytest.raises(ModelFileError, match=f"{name}.*does not implement"):
            formats.read(write_model_file(tmp_path, data))


PER_SLOT_ARRAY = {"@class": "np.ndarray", "dtype": "float64", "value": np.arange(32.0).tolist()}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("descriptor.future_option", 1, "future_option"),
        ("descriptor.@version", 99, "@version = 99"),
        ("descriptor.env_mat.use_exp_switch", True, "use_exp_switch"),
        ("descriptor.@variables.davg", PER_SLOT_ARRAY, "mean that differs between the slots"),
        ("descriptor.@variables.davg", {**PER_SLOT_ARRAY, "dtype": "float16"}, "float16"),
        ("fitting.nets.networks.0.layers.0.activation_function", "silut:3", "silut"),
        ("fitting.nets.networks.0.layers.0.activation_function", "relu", "differs between"),
    ],
)
def test_an_option_that_is_not_known_is_refused(path, value, message, tmp_path):
    with pytest.raises(ModelFileError, match=message):
        formats.read(write_model_file(tmp_path, edited_yaml(tmp_path, path, value)))


def test_an_archive_with_a_setting_that_is_not_known_is_refused(tmp_path):
    archive = edited_archive(content("options.pth"), "fitting_net.future_option", True)
    with pytest.raises(ModelFileError, match="future_option"):
        formats.read(write_model_file(tmp_path, archive))


@pytest.mark.parametrize(
    ("node", "op", "message"),
    [
        ("layer_1_type_1/Softplus", "Elu", "activation_function made of Elu"),
        ("filter_type_0/truediv", "Pow", "filter_type_0/truediv"),
        ("sub_2", "Maximum", "sub_2"),
        ("ProdEnvMatA", "DescrptSeAMask", "se_a_mask"),
    ],
)
def test_a_graph_that_computes_something_else_is_refused(node, op, message, tmp_path):
    data = edited_graph(lambda nodes: setattr(nodes[node], "op", op))
    with pytest.raises(ModelFileError, match=message):
        formats.read(write_model_file(tmp_path, data))


def test_a_graphs_out_bias_and_out_std_are_applied(tmp_path):
    def change(nodes):
        for name, values in (("t_out_std", [2.0, 3.0]), ("t_out_bias", [0.5, -1.0])):
            (node,) = (node for key, node in nodes.items() if key.endswith(name))
            graphdef.attribute(node, "value").tensor.tensor_content = np.array(values).tobytes()

    config = formats.read(write_model_file(tmp_path, edited_graph(change)))
    is_second_type = ANSWERS["types"] > 0
    plain = ANSWERS["options.pb"][:, 0]
    assert_close(energies(config), np.where(is_second_type, 3 * plain - 1, 2 * plain + 0.5))


@pytest.mark.parametrize("name", ROUND_TRIP_OPTIONS)
def test_a_written_model_is_read_back_unchanged(name, tmp_path):
    config = random_config(1, **ROUND_TRIP_OPTIONS[name])
    formats.write(config, tmp_path / name)
    assert h5py.is_hdf5(tmp_path / name) == name.endswith(".dp")
    np.testing.assert_equal(
        dataclasses.asdict(formats.read(tmp_path / name)), dataclasses.asdict(config)
    )


def test_deepmd_kit_evaluates_written_models(tmp_path, monkeypatch):
    python = deepmd_python()
    monkeypatch.chdir(tmp_path)
    generated = {
        name.lower(): random_config(1, **options) for name, options in ROUND_TRIP_OPTIONS.items()
    }
    imported = {
        f"{name}.dp": formats.read(write_model_file(tmp_path, content(name)))
        for name in ("options.pb", "options.pth")
    }
    for name, config in (generated | imported).items():
        formats.write(config, tmp_path / name)
    models = [*generated, *imported, "options.pb.dp:again.pb"]
    script = Path(__file__).with_name("formats_peer.py")
    threads = {f"DP_{kind}_OP_PARALLELISM_THREADS": "1" for kind in ("INTRA", "INTER")}
    command = [python, script, MODELS / "answers.npz", "found.npz", *models]
    subprocess.run(command, check=True, env=os.environ | threads)
    results = np.load(tmp_path / "found.npz")
    for name, config in generated.items():
        assert_close(results[name][:, 0], energies(config), config.precision)
    # DeePMD-kit computes forces only after the file is converted to .pb.
    for name in imported:
        assert_close(results[name][:, 0], ANSWERS[name.removesuffix(".dp")][:, 0])
    np.testing.assert_allclose(results["again.pb"], ANSWERS["options.pb"], 0, 1e-10)


def test_an_unwritable_model_is_refused_and_the_old_file_stays(tmp_path):
    plain, other = random_config(0), random_config(0, fitting_neuron=(4,))
    path = write_model_file(tmp_path, b"old", "model.dp")
    cases = {
        "tables and no embedding": formats.read(
            write_model_file(tmp_path, content("compressed.pb"))
        ),
        "one direction": replace_descriptor(plain, excluded=np.tri(2, k=-1, dtype=bool)),
        "differ between": plain.replace_fitting(
            nets=(plain.fitting.nets[0], other.fitting.nets[0])
        ),
    }
    for message, config in cases.items():
        with pytest.raises(ModelFileError, match=f"model.dp: .*{message}"):
            formats.write(config, path)
    assert path.read_bytes() == b"old"
    with pytest.raises(ModelFileError, match="convert-backend"):
        formats.write(plain, tmp_path / "model.pb")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(sel=(10**9, 1)), "sel"),
        (dict(type_map=("O", "O")), "type_map"),
        (dict(rcut=float("nan")), "cutoff"),
        (dict(rcut_smth=4.0), "cutoff"),
        (dict(axis_neuron=13), "axis"),
        (dict(axis_neuron=2), "24 inputs"),
        (dict(env_mean=np.zeros((2, 4))), r"mean, got \(2, 4\)"),
        (dict(env_std=np.zeros((2, 2, 4))), "zero"),
        (dict(energy_bias=np.array([0, np.inf])), "infinity"),
        (dict(embeddings=()), "embedding"),
        (dict(numb_fparam=1), "parameters"),
        (dict(precision="float16"), "float16"),
        (dict(tables=(EmbeddingTable(0, 1, 1, 1, 1, np.zeros((1, 6, 5))),) * 2), "width"),
    ],
)
def test_a_config_is_validated(change, message):
    config = random_config(0)
    (field,) = change
    if field in vars(config):
        replace = dataclasses.replace
    else:
        replace = (
            type(config).replace_fitting if field in vars(config.fitting) else replace_descriptor
        )
    with pytest.raises(ArgumentError, match=message):
        replace(config, **change)


def test_layers_nets_and_tables_are_validated():
    layer = DenseLayer(np.ones((2, 3)), np.ones(3))
    with pytest.raises(ArgumentError, match="skip"):
        dataclasses.replace(layer, skip=True)
    with pytest.raises(ArgumentError, match="before it"):
        MLP((layer, layer))
    with pytest.raises(ArgumentError, match=r"expected 110 intervals .* got 5"):
        EmbeddingTable(0, 1, 2, 0.01, 0.1, np.zeros((5, 6, 2)))


@pytest.mark.parametrize("suffix", [".yaml", ".tenon"])
def test_a_default_fparam_is_used_and_saved(suffix, tmp_path):
    config = formats.read(trained("parameters.pb")).replace_fitting(default_fparam=(3.5, 1.0))
    tn.md.Potential(config).save(tmp_path / f"model{suffix}")
    potential = tn.md.Potential.load(tmp_path / f"model{suffix}")
    frame = [[0, 0, 0], [3.5, 0, 0]], None, [0, 0]
    expected = atom_energies(config, *frame, np.tile([3.5, 1, 2], (2, 1))).sum()
    assert potential.evaluate(*frame, aparam=2).energy[0] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("suffix", [".yaml", ".tenon"])
def test_a_default_fparam_gives_deepmd_kits_energy(suffix, tmp_path):
    tn.md.Potential.load(shared("faults/default-fparam.yaml")).save(tmp_path / f"model{suffix}")
    potential = tn.md.Potential.load(tmp_path / f"model{suffix}")
    frame = [[0, 0, 0], [3.5, 0, 0]], None, [0, 0]
    assert potential.evaluate(*frame).energy[0] == pytest.approx(0.48892911, abs=1e-8)
    assert potential.evaluate(*frame, fparam=1).energy[0] != pytest.approx(0.48892911)
