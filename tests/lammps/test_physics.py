import json

import numpy as np
import pytest

from tenon.md import Potential
from tests.lammps import cases
from tests.lammps.running import BOX, COORD, ENERGY, SYSTEM, TENON, TYPES, energies, lammps, model
from tests.md.reference import atom_energies, random_config
from tests.md.trained_cases import trained

RECORDED = json.loads(cases.RECORD.read_text())


def thermo(output):
    return np.loadtxt(output.partition("Volume")[2].partition("Loop time")[0].splitlines())


def water(*flags, source="", **options):
    """Runs the water script in its own folder, and returns the thermo table.

    The kept model is small. That of the source `shared/` has the sizes of DeePMD-kit's example.
    """
    output = lammps(trained(source), "-in", "in.lammps", "-log", "none", *flags, **options)
    assert f"{options.get('TENON_THREADS', 1)} thread(s) a rank" in output
    assert ("float32" in output) == ("TENON_USE_ONEDNN" in options)
    return thermo(output)


def assert_matches_deepmd(table, steps=100, source=""):
    expected = np.loadtxt(trained(f"{source}thermo-nvt.txt"))[: steps // 10 + 1]
    assert table.shape == expected.shape
    assert (abs(table - expected) <= 1e-8 * abs(expected).max(0)).all()


@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (1, 2), (2, 1), (2, 2), (4, 1)])
def test_water_matches_deepmd_kits_thermo_table(ranks, threads):
    assert_matches_deepmd(water(ranks=ranks, program=TENON, TENON_THREADS=threads))


def test_the_shared_water_matches_deepmd_kits_thermo_table():
    table = water(source="shared/", ranks=2, program=TENON, TENON_THREADS=2)
    assert_matches_deepmd(table, source="shared/")


def test_water_runs_alike_with_a_rank_that_owns_no_atom():
    script = trained("in.lammps").read_text()
    script = "processors 2 1 1; " + script.replace("\nrun ", "\nbalance 0 x 1e-7\nrun ")
    output = lammps(trained(""), "-log", "none", "-v", "steps", 20, script=script, ranks=2)
    assert "192 max           0 min" in output
    assert_matches_deepmd(thermo(output), 20)


@pytest.mark.parametrize("source", ["", "shared/"], ids=["kept", "shared"])
def test_water_has_deepmds_forces_exactly_and_from_tables(source, tmp_path):
    answers = np.load(trained(f"{source}water.npz"))
    box, coord, force = (answers[f"liquid/{field}"][0] for field in ("box", "coord", "force"))
    edges = box.reshape(3, 3).diagonal()
    script = "units metal; region box block 0 {} 0 {} 0 {}; create_box 2 box; ".format(*edges)
    for atom_type, position in zip(answers["liquid/types"], coord, strict=True):
        script += "create_atoms {} single {} {} {} remap yes; ".format(
            atom_type + 1, *position.tolist()
        )
    # The tolerances of a force and of an atom's energy.
    limits = {
        "": (1e-10, 1e-10),
        "exact": (1e-10, 1e-10),
        "tabulate precision float32": (1e-4, 1e-5),
    }
    for number, keywords in enumerate(limits):
        script += f"""mass * 1; pair_style deepmd "{trained(f"{source}water.pb")}" {keywords}
            pair_coeff * * O H; {ENERGY}
            write_dump all custom {number} fx fy fz modify sort id header no format float %.17g; """
    output = lammps(tmp_path, script=script)
    assert output.count(", tabulated") == 2
    for number, (force_tolerance, energy_tolerance) in enumerate(limits.values()):
        assert abs(np.loadtxt(tmp_path / str(number)) - force).max() < force_tolerance
        assert abs(energies(output)[number] - answers["liquid/energy"][0]) < 192 * energy_tolerance


@pytest.mark.parametrize("source", ["", "shared/"], ids=["kept", "shared"])
def test_water_drifts_no_more_than_with_deepmd(source):
    ours = water("-v", "ensemble", "nve", "-v", "steps", 200, source=source)[:, 3]
    theirs = np.loadtxt(trained(f"{source}thermo-nve.txt"))[:21, 3]
    assert ours.shape == theirs.shape
    # The tables are printed to 1e-9 eV.
    assert abs(ours - ours[0]).max() <= abs(theirs - theirs[0]).max() + 1e-8


@pytest.fixture(scope="module")
def float32_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("single") / "water.tenon"
    Potential.load(trained("water.pb"), precision="float32").save(path)
    return path


@pytest.mark.parametrize("onednn", [0, 1])
@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_water_in_float32_stays_close(float32_model, ranks, threads, onednn):
    flags = ["-v", "model", float32_model, "-v", "steps", 10]
    table = water(*flags, ranks=ranks, TENON_THREADS=threads, TENON_USE_ONEDNN=onednn)
    errors = abs(table - np.loadtxt(trained("thermo-nvt.txt"))[:2]).max(0)
    assert 0 < errors[1:4].max() < 192 * 1e-5
    assert errors[5] < 5


@pytest.fixture(scope="module", params=[1, 2], ids=["1 rank", "2 ranks"])
def case_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    cases.prepare(folder)
    # Files are recognised by content, so converting in place avoids a conversion per pair_style.
    for path in folder.glob("*.pb"):
        Potential.load(path).save(folder / "converted.tenon")
        (folder / "converted.tenon").replace(path)
    lammps(folder, "-in", "in.cases", ranks=request.param)
    return folder


@pytest.mark.parametrize("name", cases.CASES)
def test_a_script_matches_deepmd_kits_output(case_folder, name):
    tables, expected = cases.results(case_folder, name), dict(RECORDED[name])
    assert tables.pop("header", None) == expected.pop("header", None)
    assert tables.keys() == expected.keys()
    for key, table in tables.items():
        # Deviations are printed to seven digits.
        tolerance = 1.1e-6 if key == "deviation" else 1e-8
        np.testing.assert_allclose(table, expected[key], rtol=tolerance, atol=1e-10, err_msg=key)


@pytest.mark.parametrize("ranks", [1, 2])
def test_per_atom_values_with_a_rank_that_owns_no_atom(tmp_path, ranks):
    config = model(tmp_path / "model")
    script = f"""{SYSTEM}; pair_style tenon model model atomic; pair_coeff * *
        compute energy all pe/atom; compute stress all stress/atom NULL pair
        dump all all custom 1 atoms id c_energy fx fy fz c_stress[*]
        dump_modify all sort id header no format float %.15g; run 0"""
    output = lammps(tmp_path, script=script, ranks=ranks)
    assert ("16 max           0 min" in output) == (ranks == 2)
    _, energy, force, stress = np.split(np.loadtxt(tmp_path / "atoms"), [1, 2, 5], axis=1)
    expected = atom_energies(config, COORD, BOX, TYPES)
    np.testing.assert_allclose(energy[:, 0], expected, atol=1e-12)
    result = Potential(config).evaluate(COORD[None], BOX[None], TYPES)
    np.testing.assert_allclose(force, result.force[0], atol=1e-12)
    virial = result.atom_virial[0].reshape(-1, 3, 3)
    symmetric = (virial + virial.mT)[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] / 2
    bars = 1.6021765e6
    np.testing.assert_allclose(-stress / bars, symmetric, atol=1e-12)
    assert np.loadtxt(tmp_path / "model_devi.out").tolist() == [0] * (7 + len(TYPES))


def test_a_small_sel_keeps_the_nearest_neighbours_and_warns_once(tmp_path):
    config = model(tmp_path / "model", sel=(2, 3))
    script = f"processors 1 1 2; {SYSTEM}; pair_style tenon model; pair_coeff * *; run 2; {ENERGY}"
    output = lammps(tmp_path, script=script, ranks=2)
    assert output.count("The nearest are kept") == 1
    expected = atom_energies(config, COORD, BOX, TYPES).sum()
    assert energies(output) == pytest.approx([expected], abs=1e-11)


def test_hybrid_leaves_null_types_to_the_other_style_in_either_order(tmp_path):
    config = model(tmp_path / "model")
    ours, theirs = "pair_coeff * * tenon NULL H", "pair_coeff 1 1 soft 1"
    script = f"{SYSTEM}; pair_style soft 3; pair_coeff * * 0; pair_coeff 1 1 1; {ENERGY}"
    for lines in (f"{ours}; {theirs}", f"{theirs}; {ours}", f"{theirs}; {ours}; {ours}"):
        script += f"pair_style none; pair_style hybrid tenon model soft 3; {lines}; {ENERGY}"
    soft, *sums = energies(lammps(tmp_path, script=script))
    assert soft > 1
    expected = soft + atom_energies(config, COORD, BOX, 2 * TYPES - 1).sum()
    assert sums == pytest.approx([expected] * 3, abs=1e-11)


def test_a_restart_under_hybrid_continues_the_deviations(tmp_path):
    model(tmp_path / "model")
    style = "pair_style hybrid/overlay tenon model model out_freq 2; pair_coeff * * tenon"
    script = f"{SYSTEM}; {style}; run 3; write_restart state; clear; read_restart state; {style}"
    lammps(tmp_path, script=f"{script}; run 3")
    assert np.loadtxt(tmp_path / "model_devi.out")[:, 0].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_triclinic_cell_far_smaller_than_the_cutoff(tmp_path, ranks):
    config = model(tmp_path / "model", sel=(40, 40))
    cell = np.array([[2.3, 0, 0], [0.9, 2.6, 0], [-0.7, 1.1, 2.1]])
    coord = np.array([[0.4, 0.5, 0.3], [1.6, 1.9, 1.2]])
    script = f"""units metal; region box prism 0 2.3 0 2.6 0 2.1 0.9 -0.7 1.1; create_box 2 box
        create_atoms 1 single 0.4 0.5 0.3; create_atoms 2 single 1.6 1.9 1.2; mass * 1
        pair_style tenon model; pair_coeff * *; thermo_style custom pe pxy; {ENERGY}
        print "energy $(pxy*vol/1.6021765e6:%.15g)" """

    def sheared(strain):
        change = np.eye(3) + strain * np.eye(3, k=1) * [0, 1, 0]
        return atom_energies(config, coord @ change, cell @ change, [0, 1]).sum()

    energy, virial = energies(lammps(tmp_path, script=script, ranks=ranks))
    assert energy == pytest.approx(sheared(0), abs=1e-11)
    assert virial == pytest.approx((sheared(-1e-5) - sheared(1e-5)) / 2e-5, abs=1e-7)


def test_monte_carlo_changes_types_between_neighbour_lists(tmp_path):
    config = model(tmp_path / "model")
    # So cold that only the swaps which lower the energy are accepted.
    script = f"""{SYSTEM}; pair_style tenon model; pair_coeff * *
        fix swap all atom/swap 1 3 7 1e-9 ke no types 1 2
        dump types all custom 1 types type; dump_modify types sort id header no; run 12"""
    lammps(tmp_path, script=script)
    steps = np.loadtxt(tmp_path / "types", int).reshape(-1, len(TYPES)) - 1
    changes = np.diff([atom_energies(config, COORD, BOX, types).sum() for types in steps])
    assert changes.max() <= 0
    assert (changes < 0).sum() > 1


def test_parameters_follow_their_computes(tmp_path):
    config = model(tmp_path / "model", numb_fparam=1, numb_aparam=2)
    script = f"""{SYSTEM}; compute heat all temp; compute coords all property/atom x z
        pair_style tenon model fparam_from_compute heat aparam_from_compute coords; pair_coeff * *
        velocity all create 0.5 1; {ENERGY}; velocity all scale 2; {ENERGY}"""
    expected = [
        atom_energies(config, COORD, BOX, TYPES, np.c_[[heat] * 16, COORD[:, ::2]]).sum()
        for heat in (0.5, 2)
    ]
    assert energies(lammps(tmp_path, script=script, ranks=2)) == pytest.approx(expected, abs=1e-11)


def test_other_units_of_length_and_energy(tmp_path):
    config = model(tmp_path / "model")
    nano = (
        SYSTEM.replace("metal", "nano") + "change_box all x scale 0.1 y scale 0.1 z scale 0.1 remap"
    )
    script = f"""{nano}; pair_style tenon model; pair_coeff * *; {ENERGY}
        print "energy $(fx[1]:%.15g)" """
    result = Potential(config).evaluate(COORD[None], BOX[None], TYPES)
    expected = 160.21766 * np.array([result.energy[0], 10 * result.force[0, 0, 0]])
    assert energies(lammps(tmp_path, script=script)) == pytest.approx(expected, rel=1e-6)


def test_each_model_falls_back_to_its_own_default_fparam(tmp_path):
    config = random_config(0, numb_fparam=1)
    for name, default in (("first", 0.25), ("second", 2.0)):
        Potential(config.replace_fitting(default_fparam=(default,))).save(tmp_path / name)
    script = SYSTEM
    for keywords in ("", "fparam 1"):
        script += f"pair_style tenon first second {keywords}; pair_coeff * *; {ENERGY}"
    expected = [atom_energies(config, COORD, BOX, TYPES, np.full((16, 1), x)) for x in (0.25, 1)]
    assert energies(lammps(tmp_path, script=script)) == pytest.approx(np.sum(expected, 1), abs=1e-9)
    assert (np.loadtxt(tmp_path / "model_devi.out")[:, 4] > 0).tolist() == [True, False]


def test_another_pair_style_command_appends_and_another_process_starts_again(tmp_path):
    model(tmp_path / "model")
    (tmp_path / "out").write_text("an earlier job's lines\n")
    style = "pair_style tenon model model out_freq 2 out_file {}; pair_coeff * *; run 3; "
    script = f"{SYSTEM}; {style.format('out')} pair_style none; {style.format('./out')}"
    lammps(tmp_path, script=script)
    assert np.loadtxt(tmp_path / "out")[:, 0].tolist() == [0, 2, 4, 6]
    assert (tmp_path / "out").read_text().count("#") == 1


@pytest.mark.parametrize(
    ("hybrid", "moves", "ranks"),
    [
        (False, "fix swap all atom/swap 1 3 7 1e-9 ke no types 1 2; run 4", 2),
        (True, "fix swap all atom/swap 1 3 7 1e-9 ke no types 1 2; run 4", 1),
        (False, "minimize 0 0 4 100", 1),
    ],
)
def test_the_deviation_has_one_line_a_step_for_the_accepted_frame(tmp_path, hybrid, moves, ranks):
    potentials = [Potential(model(tmp_path / f"model{seed}", seed)) for seed in (0, 1)]
    script = f"""{SYSTEM}; pair_style {"hybrid" * hybrid} tenon model0 model1 out_freq 1
        pair_coeff * * {"tenon" * hybrid}; dump frames all custom 1 frames type x y z
        dump_modify frames sort id header no format float %.15g; {moves}"""
    lammps(tmp_path, script=script, ranks=ranks)
    expected = []
    for frame in np.loadtxt(tmp_path / "frames").reshape(-1, len(TYPES), 4):
        types = frame[:, 0].astype(int) - 1
        forces = [each.evaluate(frame[:, 1:], BOX, types).force[0] for each in potentials]
        expected.append(np.linalg.norm(np.std(forces, 0), axis=1).mean())
    table = np.loadtxt(tmp_path / "model_devi.out")
    assert table[:, 0].tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(table[:, 6], expected, 1e-6)


def test_a_bare_pair_coeff_prints_its_mapping_if_the_model_has_more_elements(tmp_path):
    model(tmp_path / "two")
    three = model(tmp_path / "three", sel=(9, 9, 9))
    script = f"""{SYSTEM}; pair_style tenon two; pair_coeff * *
        pair_style tenon three; pair_coeff * * O H; pair_coeff * *"""
    output = lammps(tmp_path, script=script)
    (warning,) = (line for line in output.splitlines() if line.startswith("WARNING"))
    assert "three has 3 of them for 2 atom type(s)" in warning
    assert "type 1 is {}, type 2 is {}.".format(*three.type_map) in warning


def test_kspace_keeps_the_cutoff_of_a_coulomb_sub_style(tmp_path):
    config = model(tmp_path / "model")
    script = f"""{SYSTEM}; fix q all property/atom q ghost yes; set type 1 charge 1
        set type 2 charge -1; kspace_style ewald 1e-4
        pair_style coul/long 3; pair_coeff * *; {ENERGY}
        pair_style hybrid/overlay tenon model coul/long 3; pair_coeff * * tenon
        pair_coeff * * coul/long; {ENERGY}"""
    coulomb, total = energies(lammps(tmp_path, script=script))
    assert total - coulomb == pytest.approx(
        atom_energies(config, COORD, BOX, TYPES).sum(), abs=1e-9
    )
