import json

import numpy as np
import pytest

from tenon.md import Potential
from tests.lammps import cases
from tests.lammps.running import BOX, COORD, ENERGY, SYSTEM, TYPES, energies, lammps, model
from tests.md.reference import atom_energies
from tests.needs import shared

RECORDED = json.loads(cases.RECORD.read_text())


def water(*flags, **options):
    """The thermo table of the shared script, which runs where it lies."""
    output = lammps(shared("deepmd"), "-in", "in.lammps", "-log", "none", *flags, **options)
    assert f"{options.get('TENON_THREADS', 1)} thread(s) a rank" in output
    assert ("float32" in output) == ("float32" in flags)
    return np.loadtxt(output.partition("Volume")[2].partition("Loop time")[0].splitlines())


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_water_has_deepmds_thermo_table(ranks, threads):
    expected = np.loadtxt(shared("deepmd/thermo-nvt.txt"))
    table = water(ranks=ranks, TENON_THREADS=threads)
    assert (abs(table - expected) <= 1e-8 * abs(expected).max(0)).all()


def test_water_drifts_no_more_than_with_deepmd():
    table = water("-v", "ensemble", "nve", "-v", "steps", 1000, ranks=2)
    ours, theirs = table[:, 3], np.loadtxt(shared("deepmd/thermo-nve.txt"))[:, 3]
    # The tables are printed to 1e-9 eV.
    assert abs(ours - ours[0]).max() <= abs(theirs - theirs[0]).max() + 1e-8


@pytest.mark.parametrize("onednn", [0, 1])
@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_water_in_float32_stays_close(ranks, threads, onednn):
    flags = ["--precision", "float32", "-v", "steps", 10]
    table = water(*flags, ranks=ranks, TENON_THREADS=threads, TENON_USE_ONEDNN=onednn)
    errors = abs(table - np.loadtxt(shared("deepmd/thermo-nvt.txt"))[:2]).max(0)
    assert 0 < errors[1:4].max() < 192 * 1e-5
    assert errors[5] < 5


@pytest.fixture(scope="module", params=[1, 2], ids=["1 rank", "2 ranks"])
def ran(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    cases.prepare(folder)
    lammps(folder, "-in", "in.cases", ranks=request.param)
    return folder


@pytest.mark.parametrize("name", cases.CASES)
def test_a_script_gives_what_it_gives_with_deepmd(ran, name):
    tables, expected = cases.results(ran, name), dict(RECORDED[name])
    assert tables.pop("header", None) == expected.pop("header", None)
    assert tables.keys() == expected.keys()
    for key, table in tables.items():
        # Deviations are printed to seven digits.
        tolerance = 1.1e-6 if key == "deviation" else 1e-8
        np.testing.assert_allclose(table, expected[key], rtol=tolerance, atol=1e-10, err_msg=key)


@pytest.mark.parametrize("ranks", [1, 2])
def test_per_atom_values_with_a_rank_that_owns_no_atom(tmp_path, ranks):
    description = model(tmp_path / "model")
    script = f"""{SYSTEM}; pair_style tenon model model atomic; pair_coeff * *
        compute energy all pe/atom; compute stress all stress/atom NULL pair
        dump all all custom 1 atoms id c_energy fx fy fz c_stress[*]
        dump_modify all sort id header no format float %.15g; run 0"""
    output = lammps(tmp_path, script=script, ranks=ranks)
    assert ("16 max           0 min" in output) == (ranks == 2)
    _, energy, force, stress = np.split(np.loadtxt(tmp_path / "atoms"), [1, 2, 5], axis=1)
    expected = atom_energies(description, COORD, BOX, TYPES)
    np.testing.assert_allclose(energy[:, 0], expected, atol=1e-12)
    result = Potential(description).evaluate(COORD[None], BOX[None], TYPES)
    np.testing.assert_allclose(force, result.force[0], atol=1e-12)
    virial = result.atom_virial[0].reshape(-1, 3, 3)
    six = (virial + virial.mT)[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] / 2
    bars = 1.6021765e6
    np.testing.assert_allclose(-stress / bars, six, atol=1e-12)
    assert np.loadtxt(tmp_path / "model_devi.out").tolist() == [0] * (7 + len(TYPES))


def test_only_the_nearest_are_kept_with_one_warning(tmp_path):
    description = model(tmp_path / "model", sel=(2, 3))
    script = f"processors 1 1 2; {SYSTEM}; pair_style tenon model; pair_coeff * *; run 2; {ENERGY}"
    output = lammps(tmp_path, script=script, ranks=2)
    assert output.count("The nearest are kept") == 1
    expected = atom_energies(description, COORD, BOX, TYPES).sum()
    assert energies(output) == pytest.approx([expected], abs=1e-11)


def test_hybrid_gives_the_model_only_its_types(tmp_path):
    description = model(tmp_path / "model")
    script = f"""{SYSTEM}; pair_style hybrid tenon model zero 3
        pair_coeff * * tenon NULL H; pair_coeff 1 * zero; {ENERGY}"""
    expected = atom_energies(description, COORD, BOX, 2 * TYPES - 1).sum()
    assert energies(lammps(tmp_path, script=script)) == pytest.approx([expected], abs=1e-11)


def test_parameters_follow_their_computes(tmp_path):
    description = model(tmp_path / "model", frame_parameters=1, atom_parameters=2)
    script = f"""{SYSTEM}; compute heat all temp; compute place all property/atom x z
        pair_style tenon model fparam_from_compute heat aparam_from_compute place; pair_coeff * *
        velocity all create 0.5 1; {ENERGY}; velocity all scale 2; {ENERGY}"""
    expected = [
        atom_energies(description, COORD, BOX, TYPES, np.c_[[heat] * 16, COORD[:, ::2]]).sum()
        for heat in (0.5, 2)
    ]
    assert energies(lammps(tmp_path, script=script, ranks=2)) == pytest.approx(expected, abs=1e-11)


def test_other_units_of_length_and_energy(tmp_path):
    description = model(tmp_path / "model")
    nano = (
        SYSTEM.replace("metal", "nano") + "change_box all x scale 0.1 y scale 0.1 z scale 0.1 remap"
    )
    script = f"""{nano}; pair_style tenon model; pair_coeff * *; {ENERGY}
        print "energy $(fx[1]:%.15g)" """
    result = Potential(description).evaluate(COORD[None], BOX[None], TYPES)
    expected = 160.21766 * np.array([result.energy[0], 10 * result.force[0, 0, 0]])
    assert energies(lammps(tmp_path, script=script)) == pytest.approx(expected, rel=1e-6)
