"""Potentials against DeePMD-kit's answers, plain NumPy, finite differences and symmetry."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import yaml

import tenon as tn
from tenon.md import Potential
from tenon.md.config import ACTIVATIONS
from tenon.md.frames import make_frames
from tenon.md.interface import graph_inputs
from tests.capi.runner import run_from_c
from tests.md.reference import atom_energies, random_config, random_tables, replace_descriptor
from tests.md.trained_cases import E2_A_MODELS, answers, trained
from tests.needs import needs_onednn, shared

assert_close = functools.partial(np.testing.assert_allclose, rtol=0)
BOX = np.array([[7.0, 0, 0], [1.5, 6.5, 0], [-1, 2, 7.5]])


def cell(atoms=20, num_types=2, seed=0):
    rng = np.random.default_rng(seed)
    sites = rng.permutation(np.indices((3, 3, 3)).reshape(3, -1).T)[:atoms]
    return (sites + rng.uniform(0, 0.5, sites.shape)) / 3 @ BOX, BOX, np.arange(atoms) % num_types


def evaluate_case(potential, case):
    parameters = {name: case.get(name) for name in ("fparam", "aparam")}
    return potential.evaluate(case["coord"], case.get("box"), case["types"], **parameters)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "name",
    [*E2_A_MODELS, "shared/trained/sodium.pb"],
)
def test_float64_gives_deepmd_kits_answers(name, exact):
    potential = Potential.load(trained(name), exact=exact)
    assert ("tabulated" in repr(potential)) != exact
    for case in answers(name[:-3]):
        result = evaluate_case(potential, case)
        assert_close(result.energy, case["energy"], atol=1e-10 * len(case["types"]))
        for field in ("force", "atom_energy", "atom_virial", "virial"):
            assert_close(getattr(result, field), case[field], atol=1e-10)


@pytest.mark.parametrize("name", ["water", "parameters", "three-types", "shared/water"])
@pytest.mark.parametrize(
    ("precision", "tabulate", "use_onednn", "energy", "force"),
    [
        ("float32", False, True, 1e-5, 1e-4),
        ("float32", False, False, 1e-5, 1e-4),
        ("float32", True, True, 1e-5, 1e-4),
    ],
)
def test_float32_stays_close_to_deepmd_kit(name, precision, tabulate, use_onednn, energy, force):
    potential = Potential.load(trained(f"{name}.pb"), precision, tabulate)
    for case in answers(name):
        with tn.flags(use_onednn=use_onednn):
            result = evaluate_case(potential, case)
        assert_close(result.atom_energy, case["atom_energy"], atol=energy)
        assert_close(result.force, case["force"], atol=force)


@pytest.mark.parametrize("suffix", ["pth", "yaml"])
def test_models_of_the_pytorch_backend_give_its_results(suffix):
    potential = Potential.load(shared(f"deepmd/upstream/deeppot_sea.{suffix}"))
    cases = yaml.safe_load(shared("deepmd/upstream/deeppot-testcase.yaml").read_text())
    for case in cases["results"]:
        result = potential.evaluate(np.reshape(case["coord"], (-1, 3)), case["box"], case["atype"])
        assert_close(result.force.ravel(), case["force"], atol=1e-10)
        assert_close(result.atom_energy.ravel(), case["atomic_energy"], atol=1e-10)
        assert_close(result.atom_virial.ravel(), case["atomic_virial"], atol=1e-10)


@needs_onednn
def test_the_fitting_nets_run_on_onednn_in_float32():
    potential = Potential.load(trained("water.pb"), "float32")
    with tn.profile() as profile:
        evaluate_case(potential, next(iter(answers("water"))))
    assert "onednn" in {event.backend for event in profile.events if "linear" in event.op}


OPTIONS = [
    {},
    {"type_one_side": True, "set_davg_zero": True},
    {"resnet_dt": True, "exclude_types": [(0, 1)]},
    {"sel": (30,)},
    {"sel": (9, 0, 9, 9, 9)},
    {"atom_ener": (True, False)},
    {"atom_ener": True, "numb_fparam": 2, "numb_aparam": 1},
    *({"activation": name} for name in ACTIVATIONS),
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.filterwarnings("ignore:an atom has")
def test_every_option_gives_the_reference_energy_and_its_derivatives(options):
    config = random_config(1, **options)
    coord, box, types = cell(num_types=len(config.descriptor.sel))
    types[3] = -1
    rng = np.random.default_rng(0)
    given = {}
    parameters = np.tile(rng.normal(size=len(config.fitting.parameter_mean)), (20, 1))
    if config.fitting.numb_fparam:
        parameters[:, 2] = rng.normal(size=20)
        given = {"fparam": parameters[0, :2], "aparam": parameters[:, 2:]}
    result = Potential(config).evaluate(coord, box, types, **given)
    assert_close(
        result.atom_energy[0], atom_energies(config, coord, box, types, parameters), atol=1e-11
    )

    shift, strain = rng.normal(size=coord.shape), rng.normal(size=(3, 3))

    def energy(step):
        stretch = np.eye(3) + step * strain
        moved = (coord + step * shift) @ stretch
        return atom_energies(config, moved, box @ stretch, types, parameters).sum()

    work = (result.force[0] * shift).sum() + (result.virial.reshape(3, 3) * strain.T).sum()
    assert (energy(-1e-6) - energy(1e-6)) / 2e-6 == pytest.approx(work, rel=1e-6, abs=1e-7)
    assert not result.force[0, 3].any()


@pytest.fixture(scope="module")
def small():
    return Potential(random_config(2, sel=(20, 20)))


def test_rotating_shifting_or_permuting_changes_nothing(small):
    coord, box, types = cell()
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    order = rng.permutation(20)
    before = small.evaluate(coord, box, types)
    moved = coord + rng.integers(-9, 9, (20, 3)) @ box + [0.3, 77, -5]
    after = small.evaluate(moved[order] @ rotation, box @ rotation, types[order])
    assert_close(after.energy, before.energy, atol=1e-10)
    assert_close(after.force[0], before.force[0, order] @ rotation, atol=1e-11)
    assert_close(
        after.virial.reshape(3, 3), rotation.T @ before.virial.reshape(3, 3) @ rotation, atol=1e-10
    )


def test_many_frames_and_large_cells_equal_their_parts(small):
    coord, box, types = cell()
    one = small.evaluate(coord, box, types)
    many = small.evaluate(np.tile(coord, (230, 1, 1)), box, [small.type_map[t] for t in types])
    assert_close(many.force, np.broadcast_to(one.force, (230, 20, 3)), atol=1e-12)
    copies = np.indices((6, 6, 6)).reshape(3, -1).T @ box
    large = small.evaluate((coord + copies[:, None]).reshape(-1, 3), 6 * box, np.tile(types, 216))
    assert_close(large.force.reshape(216, 20, 3), many.force[:216], atol=1e-11)


def test_no_atoms_no_frames_and_one_atom(small):
    assert small.evaluate(np.zeros((2, 0, 3)), None, []).energy.tolist() == [0, 0]
    assert small.evaluate(np.zeros((0, 2, 3)), None, [0, 1]).force.shape == (0, 2, 3)
    expected = atom_energies(small.config, np.zeros(3), None, [1])
    assert_close(small.evaluate(np.zeros((1, 1, 3)), None, [1]).energy, expected, atol=1e-12)


def test_threads_may_share_a_potential(small):
    cells = [cell(atoms, seed=atoms) for atoms in range(5, 21)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda given: small.evaluate(*given), cells))
    for result, given in zip(results, cells, strict=True):
        assert_close(result.force, small.evaluate(*given).force, atol=1e-13)


def test_too_many_neighbours_keep_the_nearest_and_warn_once():
    potential = Potential(random_config(0, sel=(3, 20)))
    with pytest.warns(RuntimeWarning, match=r"neighbours of type \w+, .* nearest 3"):
        result = potential.evaluate(*cell())
    assert_close(result.atom_energy[0], atom_energies(potential.config, *cell()), atol=1e-12)
    with warnings.catch_warnings(action="error"):
        potential.evaluate(*cell())


def with_value(array, where, value):
    array = np.array(array)
    array[where] = value
    return array


COORD, _, TYPES = cell()
BAD_INPUTS = [
    ({"coord": with_value(COORD, 4, COORD[1] + BOX[0])}, "atoms 1 and 4 overlap"),
    ({"coord": [COORD, with_value(COORD, (7, 1), np.nan)]}, "frame 1, atom 7 is at .*nan"),
    ({"coord": with_value(COORD, 0, 1e300)}, "finite coordinates"),
    ({"coord": COORD[:5]}, r"coord has the shape \(5, 3\)"),
    ({"coord": "water.xyz"}, "expected an array of real numbers for coord"),
    ({"box": np.zeros(9)}, "box is singular"),
    ({"box": with_value(BOX, 2, BOX[0] + BOX[1] + [0, 0, 1e-5])}, "nearly singular"),
    ({"box": with_value(BOX, 0, np.inf)}, "box is not finite"),
    ({"box": [7, 7, 7]}, "box has the shape"),
    ({"types": with_value(TYPES, 0, 2)}, "no type 2"),
    ({"types": TYPES + 0.5}, "no type 0.5"),
    ({"types": ["Xe"] * 20}, "no type 'Xe'"),
    ({"fparam": [1.0]}, "takes 0 values of fparam"),
]


@pytest.mark.parametrize(("change", "message"), BAD_INPUTS, ids=[text for _, text in BAD_INPUTS])
def test_bad_input_is_named(small, change, message):
    with pytest.raises(ValueError, match=message) as caught:
        small.evaluate(**{"coord": COORD, "box": BOX, "types": TYPES} | change)
    assert isinstance(caught.value, tn.TenonError)


def test_parameters_are_checked():
    potential = Potential(random_config(0, numb_fparam=2))
    for fparam, message in ((None, "takes 2 values"), ([1], "shape"), ([1, np.nan], "NaN")):
        with pytest.raises(tn.TenonError, match=message):
            potential.evaluate(*cell(), fparam=fparam)


def test_a_compressed_potential_keeps_its_own_tables_and_its_nets(tmp_path, small):
    wrong = random_tables(small.config)
    Potential(replace_descriptor(small.config, tables=wrong)).save(tmp_path / "p.tenon")
    alone = Potential(replace_descriptor(small.config, tables=wrong, embeddings=()))
    kept = Potential.load(tmp_path / "p.tenon")
    assert_close(kept.evaluate(COORD, BOX, TYPES).force, alone.evaluate(COORD, BOX, TYPES).force)
    expected = Potential(small.config, exact=True).evaluate(COORD, BOX, TYPES).force
    for option in ("tabulate", "exact"):
        potential = Potential.load(tmp_path / "p.tenon", **{option: True})
        assert_close(potential.evaluate(COORD, BOX, TYPES).force, expected, atol=1e-10)
    with pytest.raises(tn.ArgumentError, match="only tables"):
        Potential(alone.config, exact=True)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("tabulate", [False, True])
def test_a_saved_potential_loads_unchanged_and_runs_from_c(tmp_path, precision, tabulate):
    config = random_config(3, numb_fparam=1, resnet_dt=True, precision=precision)
    potential = Potential(config, tabulate, exact=not tabulate)
    potential.save(path := tmp_path / "my modèle.PB.bak")
    loaded = Potential.load(path)
    assert repr(loaded) == repr(potential)
    result = potential.evaluate(*cell(), fparam=[0.3])
    np.testing.assert_array_equal(loaded.evaluate(*cell(), fparam=[0.3]).force, result.force)

    frames = make_frames(config, *cell(), [0.3], None)
    index, rows, tile = next(
        potential._tile_inputs(frames, *next(potential._neighbour_lists(frames)))
    )
    outputs = run_from_c(path, graph_inputs(config, index, tile))
    assert_close(outputs["energy_0"], result.atom_energy[0, rows], atol=1e-6)


def test_a_file_holds_each_weight_once(tmp_path):
    config = random_config(0, fitting_neuron=(300, 300))
    Potential(config, exact=True).save(tmp_path / "p.tenon")
    weights = sum(layer.weight.nbytes for net in config.fitting.nets for layer in net.layers)
    assert weights < (tmp_path / "p.tenon").stat().st_size < 1.2 * weights


def test_other_and_damaged_files_are_refused(tmp_path, small):
    tn.export(tn.tanh, path := tmp_path / "m.tenon", {"x": tn.Spec((1,))})
    with pytest.raises(tn.ModelFileError, match="expected a potential"):
        Potential.load(path)
    small.save(path)
    with safetensors.safe_open(path, "np") as file:
        metadata, tensors = file.metadata(), safetensors.numpy.load_file(path)
    settings = metadata["md.se_e2_a"]
    for change, message in (
        ({"md.interface": "3"}, "newer"),
        ({"md.se_e2_a": "[]"}, "damaged"),
        ({"md.se_e2_a": settings.replace('"axis": 3', '"axis": 0')}, "damaged"),
        ({"md.se_e2_a": settings.replace("[20, 20]", "[20.5, 20]")}, "damaged"),
        ({"md.precision": "int8"}, "damaged"),
    ):
        safetensors.numpy.save_file(tensors, path, metadata | change)
        with pytest.raises(tn.ModelFileError, match=message):
            Potential.load(path)
