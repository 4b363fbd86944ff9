import copy
import pickle

import ase
import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

import tenon as tn
from tenon.core.errors import ArgumentError
from tests.md.reference import atom_energies, random_config
from tests.md.test_potential import cell
from tests.md.trained_cases import answers, trained


def crystal(pbc=True, **options):
    coord, box, types = cell(8)
    atoms = ase.Atoms([("Si", "C")[atom_type] for atom_type in types], coord, cell=box, pbc=pbc)
    potential = tn.md.Potential(random_config(0, **options))
    atoms.calc = tn.md.Calculator(potential, type_dict={"Si": 0, "C": 1})
    return atoms, potential.config, types


def test_water_has_deepmd_kits_energy_forces_and_stress():
    (case,) = answers("water")
    names, box = np.array(["O", "H"])[case["types"]], case["box"][0].reshape(3, 3)
    atoms = ase.Atoms(names, case["coord"][0], cell=box, pbc=True)
    atoms.calc = tn.md.Calculator(trained("water.pb"))
    assert atoms.get_potential_energy() == pytest.approx(case["energy"][0], rel=0, abs=1e-8)
    np.testing.assert_allclose(atoms.get_forces(), case["force"][0], rtol=0, atol=1e-10)
    virial = -atoms.get_stress(voigt=False).ravel() * atoms.get_volume()
    np.testing.assert_allclose(virial, case["virial"][0], rtol=0, atol=1e-8)


def test_forces_and_stress_equal_ases_finite_differences():
    atoms, *_ = crystal()
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms), atol=1e-7)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms), atol=1e-9)


@pytest.mark.parametrize("pbc", [(1, 1, 0), (0, 1, 0), (0, 0, 0)])
def test_a_non_periodic_axis_has_no_images(pbc):
    atoms, config, types = crystal(pbc)
    far = atoms.cell.array * np.where(pbc, 1, 50)[:, None]
    expected = atom_energies(config, atoms.positions, far, types)
    np.testing.assert_allclose(atoms.get_potential_energies(), expected, atol=1e-11)


def test_changing_fparam_triggers_a_recalculation():
    atoms, config, types = crystal(numb_fparam=1, numb_aparam=1)
    atoms.set_array("aparam", np.arange(8.0))
    for value in (0.1, 0.7):
        atoms.info["fparam"] = [value]
        parameters = np.stack([np.full(8, value), np.arange(8.0)], 1)
        expected = atom_energies(config, atoms.positions, atoms.cell, types, parameters)
        assert atoms.get_potential_energy() == pytest.approx(expected.sum(), abs=1e-10)


def test_an_unknown_element_is_named():
    atoms, *_ = crystal()
    atoms.symbols[0] = "Fe"
    with pytest.raises(tn.ArgumentError, match="no type 'Fe'"):
        atoms.get_forces()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_calculator_can_be_copied(duplicate):
    atoms, config, types = crystal()
    potential = tn.md.Potential(config)
    atoms.calc = tn.md.Calculator(potential, type_dict={"Si": 0, "C": 1}, label="run/first")
    atoms.get_forces()
    other = duplicate(atoms)
    other.positions[0] += 0.1
    expected = atom_energies(config, other.positions, other.cell, types).sum()
    assert other.get_potential_energy() == pytest.approx(expected, abs=1e-8)
    assert other.calc.label == "run/first"


def test_the_virial_is_a_property():
    atoms, *_ = crystal()
    expected = -atoms.get_volume() * calculate_numerical_stress(atoms, voigt=False)
    np.testing.assert_allclose(atoms.calc.get_property("virial", atoms), expected, atol=1e-6)


def test_aparam_may_be_in_info_for_each_atom_or_for_all():
    atoms, config, types = crystal(numb_aparam=1)
    for aparam in (np.arange(8.0), [0.5]):
        atoms.info["aparam"] = aparam
        parameters = np.broadcast_to(aparam, 8)[:, None]
        expected = atom_energies(config, atoms.positions, atoms.cell, types, parameters)
        assert atoms.get_potential_energy() == pytest.approx(expected.sum(), abs=1e-10)


@pytest.mark.parametrize("index", [-1, 2, "O"])
def test_type_dict_must_give_the_index_of_a_type(index):
    with pytest.raises(ArgumentError, match=f"type_dict maps Si to {index!r}"):
        tn.md.Calculator(tn.md.Potential(random_config(0)), type_dict={"Si": index})
