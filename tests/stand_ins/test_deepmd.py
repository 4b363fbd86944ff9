import os
import subprocess
import sys
from types import SimpleNamespace

import ase
import dpdata
import numpy as np
import pytest

from tenon import ArgumentError, ShapeError
from tenon.md import Potential
from tenon.stand_ins.deepmd.calculator import DP
from tenon.stand_ins.deepmd.infer import DeepPot, calc_model_devi
from tenon.stand_ins.environment import with_stand_ins
from tests.md.reference import atom_energies, random_config
from tests.md.trained_cases import answers, trained

COORD = np.random.RandomState(0).uniform(0, 5, (2, 6, 3))
BOX = np.tile(9 * np.eye(3).ravel(), (2, 1))
TYPES = [0, 1, 1, 0, 1, 1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "graph.000.tenon"
    Potential(random_config(0)).save(path)
    return path


def energies(types=(TYPES, TYPES)):
    frames = zip(COORD, BOX, types, strict=True)
    return [atom_energies(random_config(0), *frame).sum() for frame in frames]


def test_eval_gives_deepmd_kits_results_in_its_shapes():
    pot = DeepPot(trained("parameters.pb"))
    for case in answers("parameters"):
        frames, atoms, _ = case["coord"].shape
        inputs = case["coord"].ravel(), case.get("box"), case["types"].tolist()
        results = pot.eval(*inputs, True, case["fparam"].ravel(), case["aparam"].ravel())
        shapes = [(1,), (atoms, 3), (9,), (atoms, 1), (atoms, 9)]
        assert [x.shape for x in results] == [(frames, *shape) for shape in shapes]
        for name, x in zip(("energy", "force", "virial", "atom_energy"), results, strict=False):
            np.testing.assert_allclose(x.ravel(), case[name].ravel(), 0, 1e-9)


def test_each_frame_may_have_its_own_types(model):
    types = [TYPES[::-1], TYPES]
    energy, _, _ = DeepPot(model).eval(COORD, BOX, types, mixed_type=True)
    np.testing.assert_allclose(energy[:, 0], energies(types), 0, 1e-9)


def test_bad_arguments_are_named(model):
    pot = DeepPot(model)
    with pytest.raises(ShapeError, match=r"coords has the shape \(2, 6, 3\)"):
        pot.eval(COORD, BOX, TYPES[1:])
    with pytest.raises(ShapeError, match="cells has the shape"):
        pot.eval(COORD, [9, 9, 9], TYPES)
    with pytest.raises(ArgumentError, match="takes no spin"):
        pot.eval(COORD, BOX, TYPES, spin=COORD)


# DeePMD-kit 3.2.0 gave this table for the call in the test below.
DEVIATIONS = [
    [0, 0.7632344, 0.1428729, 0.3684391, 6.637646, 1.528351e-2, 2.226458, 76.35571],
    [10, 7.372010e-2, 1.301812e-2, 5.040247e-2, 0.3136241, 6.798601e-2, 0.1616882, 76.91479],
]


def test_the_deviation_and_its_file_are_deepmd_kits(tmp_path):
    models = [DeepPot(trained(f"{name}.pb")) for name in ("three-types", "water")]
    table = calc_model_devi(COORD, BOX, TYPES, models, tmp_path / "out", 10)
    np.testing.assert_allclose(table, DEVIATIONS, 1e-6)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out"), DEVIATIONS, 1e-6)
    assert (
        (tmp_path / "out").read_text().startswith("# \n# step      max_devi_v         min_devi_v")
    )


def test_a_relative_deviation_from_labels_is_deepmd_kits():
    def constant_model(x):
        results = np.full((1, 1), 8 * x), np.full((1, 4, 3), x), np.full((1, 9), 8 * x)
        return SimpleNamespace(eval=lambda *_, **__: results)

    labels = {"energy": [[4]], "force": np.zeros((1, 4, 3)), "virial": np.full((1, 9), 4)}
    options = {"real_data": labels, "relative": 0.1, "relative_v": 0.2, "atomic": True}
    table = calc_model_devi(None, None, None, [constant_model(1), constant_model(2)], **options)
    expected = [0, *[0.11591914] * 3, *[27.38612788] * 3, 1.41421356, *[27.38612788] * 4]
    np.testing.assert_allclose(table, [expected], 1e-7)


def test_dpdata_labels_with_the_tenon_driver(model):
    # The system's types are in another order than the model's.
    data = {"atom_names": ["H", "O"], "atom_numbs": [4, 2], "atom_types": 1 - np.array(TYPES)}
    data |= {"coords": COORD, "cells": BOX.reshape(2, 3, 3), "orig": np.zeros(3)}
    labelled = dpdata.System(data=data).predict(model, driver="tenon")
    np.testing.assert_allclose(labelled["energies"], energies(), 0, 1e-9)
    assert labelled["virials"].shape == (2, 3, 3)


SCRIPT = f"""
import pickle, sys
import ase, dpdata
from deepmd.calculator import DP
from deepmd.driver import DPDriver
from deepmd.infer import DeepPot, calc_model_devi
from deepmd.infer.model_devi import calc_model_devi_f, calc_model_devi_v

atoms = ase.Atoms("OHHOHH", {COORD[0].tolist()}, cell=[9, 9, 9], pbc=True)
atoms.calc = DP(model=sys.argv[1])
assert atoms.calc.dp.get_type_map() == ["O", "H"]
print(atoms.get_potential_energy())
print(pickle.loads(pickle.dumps(atoms)).get_potential_energy())
print(dpdata.System(atoms, fmt="ase/structure").predict(sys.argv[1], driver="dp")["energies"][0])
"""


def test_a_script_for_deepmd_kit_runs_under_tenon_exec(model):
    command = [sys.executable, "-c", SCRIPT, model]
    output = subprocess.check_output(command, env=with_stand_ins(os.environ), text=True)
    assert [*map(float, output.split())] == pytest.approx([energies()[0]] * 3, abs=1e-9)


def test_dpa1_runs_frames_that_are_padded_with_virtual_atoms():
    pot = DeepPot(trained("attention-pt.pth"))
    known = np.load(trained("attention-pt.npz"))
    cases = ("triclinic", "tiny")
    atoms = len(known["triclinic/types"])
    coord, force, types = np.zeros((2, atoms, 3)), np.zeros((2, atoms, 3)), np.full((2, atoms), -1)
    for frame, case in enumerate(cases):
        real = frame, slice(len(known[f"{case}/types"]))
        types[real] = known[f"{case}/types"]
        coord[real], force[real] = known[f"{case}/coord"][0], known[f"{case}/force"][0]
    box, energy = ([known[f"{case}/{name}"][0] for case in cases] for name in ("box", "energy"))
    results = pot.eval(coord, box, types, mixed_type=True)
    np.testing.assert_allclose(results[0][:, 0], energy, 0, 1e-9)
    np.testing.assert_allclose(results[1], force, 0, 1e-10)


@pytest.mark.parametrize("name", ["stripped-pt.pth", "hybrid.pb"])
def test_the_calculator_runs_other_descriptors(name):
    path = trained(f"{name}")
    known = np.load(path.with_suffix(".npz"))
    calculator = DP(path)
    atoms = ase.Atoms(
        np.take(calculator.dp.get_type_map(), known["triclinic/types"]).tolist(),
        known["triclinic/coord"][0],
        cell=known["triclinic/box"][0].reshape(3, 3),
        pbc=True,
        calculator=calculator,
    )
    assert atoms.get_potential_energy() == pytest.approx(known["triclinic/energy"][0], abs=1e-9)
    np.testing.assert_allclose(atoms.get_forces(), known["triclinic/force"][0], 0, 1e-10)
