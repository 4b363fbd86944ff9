from pathlib import Path

import ase.build
import ase.io
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.neighborlist import neighbor_list

from tenon.md.geometry import count_neighbours
from tenon.md.training.data import read_systems
from tenon.md.training.errors import InputError

LABELS = ("energy", "force", "virial")
CELL = "4 0 0 1 5 0 0 0 6"
VIRIAL = [1, 6, 5, 6, 2, 4, 5, 4, 3]
# The cell's volume is 120, so these stresses give `VIRIAL`.
STRESS = " ".join(str(-x / 120) for x in VIRIAL)
VOIGT_STRESS = " ".join(str(-x / 120) for x in range(1, 7))
COLUMNS = "Properties=species:S:1:pos:R:3:forces:R:3"
PLAIN = f'Lattice="{CELL}" {COLUMNS} energy=-7.5 virial="1 6 5 6 2 4 5 4 3"'
ATOMS = "Li 0 0 0 0.1 0.2 0.3\nCl 2.4 0 0 -0.1 -0.2 -0.3\n"


def read(text, labels=LABELS):
    Path("frames.xyz").write_text(text, newline="")
    return read_systems(["frames.xyz"], labels)


def frame(comment=PLAIN, atoms=ATOMS):
    return f"2\n{comment}\n{atoms}"


def tagged(pattern):
    keys = PLAIN
    for name in ("energy", "forces", "virial"):
        keys = keys.replace(name, pattern.format(name))
    return keys


SPELLINGS = {
    "plain": frame(),
    "lower case": frame(PLAIN.lower()),
    "upper case": frame(PLAIN.upper(), ATOMS.upper()),
    "GPUMD": frame(f"Weight=1 {PLAIN.title().replace('=', ' = ').replace('Forces', 'force')}"),
    "MACE": frame(f"{tagged('REF_{}')} config_energy_weight=2 MACE_energy=-7"),
    "a method's tag": frame(tagged("{}_xtb")),
    "two keys that agree": frame(f"{PLAIN} REF_energy=-7.5 free_energy=-7.6"),
    "free_energy": frame(PLAIN.replace("energy", "free_energy")),
    "stress": frame(f'Lattice="{CELL}" {COLUMNS} energy=-7.5 Stress="{STRESS}"'),
    "Voigt stress": frame(f'Lattice="{CELL}" {COLUMNS} energy=-7.5 stress="{VOIGT_STRESS}"'),
    "virial before stress": frame(f'{PLAIN} stress="0 0 0 0 0 0"'),
    "atomic numbers": frame(
        PLAIN.replace("species:S", "Z:I"), ATOMS.replace("Li", "3").replace("Cl", "17")
    ),
    "from Windows": "\ufeff\r\n" + frame().replace("\n", "\r\n").replace("0.1 ", "0.1\t") + "\r\n",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_frame(text):
    (system,) = read(text)
    assert [system.type_map[atom_type] for atom_type in system.types] == ["Li", "Cl"]
    assert system.arrays["coord"].tolist() == [[[0, 0, 0], [2.4, 0, 0]]]
    assert system.arrays["box"].tolist() == [[4, 0, 0, 1, 5, 0, 0, 0, 6]]
    assert system.arrays["energy"].tolist() == [-7.5]
    assert system.arrays["force"].tolist() == [[[0.1, 0.2, 0.3], [-0.1, -0.2, -0.3]]]
    np.testing.assert_allclose(system.arrays["virial"], [VIRIAL])


def test_a_models_predictions_are_not_taken_for_a_missing_label():
    keys = f'{COLUMNS}:MACE_forces:R:3 energy=-7.5 MACE_energy=-7 MACE_stress="{STRESS}"'
    (system,) = read(frame(f'Lattice="{CELL}" {keys}', ATOMS.replace("\n", " 9 9 9\n")))
    assert set(system.arrays) == {"coord", "box", "energy", "force"}
    assert (system.arrays["energy"].max(), system.arrays["force"].max()) == (-7.5, 0.3)


def test_blank_lines_between_frames_lose_none():
    (system,) = read(f"{frame()}\n \n{frame()}")
    assert system.frames == 2


def test_units_that_the_file_names_are_converted():
    units = "energy_unit=Hartree force-unit=kcal/mol/Ang stress_unit=kbar"
    (system,) = read(frame(f'Lattice="{CELL}" {COLUMNS} energy=2 stress="1 0 0 0 0 0" {units}'))
    assert system.arrays["energy"][0] == pytest.approx(2 * 27.211386)
    assert system.arrays["force"][0, 0, 0] == pytest.approx(0.1 * 0.0433641)
    assert system.arrays["virial"][0, 0] == pytest.approx(-120 / 1602.1766)


@pytest.mark.parametrize("pbc", [(1, 1, 1), (1, 1, 0), (0, 1, 0), (0, 0, 0)])
@pytest.mark.parametrize("vacuum", [None, 0.5])
def test_a_file_that_ase_wrote_has_ases_neighbours_and_labels(pbc, vacuum):
    atoms = ase.build.fcc111("Pt", (2, 2, 3), vacuum=2 if pbc[2] else vacuum)
    atoms.pbc = pbc
    atoms.info.clear()
    atoms.rattle(0.1, seed=1)
    forces, stress = atoms.positions[::-1], np.arange(6.0)
    atoms.calc = SinglePointCalculator(atoms, energy=-3.0, forces=forces, stress=stress)
    ase.io.write("ase.xyz", atoms)
    (system,) = read_systems(["ase.xyz"], LABELS)
    arrays = system.arrays
    counts = count_neighbours(arrays["coord"], arrays.get("box"), system.types, 6.0, 1)
    assert counts.ravel().tolist() == np.bincount(neighbor_list("i", atoms, 6.0)).tolist()
    np.testing.assert_allclose(arrays["force"][0], forces, atol=1e-8)
    if atoms.cell.rank == 3:
        virial = -atoms.get_volume() * atoms.get_stress(voigt=False)
        np.testing.assert_allclose(arrays["virial"][0], virial.ravel())
    else:
        assert "virial" not in arrays


BAD_FILES = [
    (frame(f"{PLAIN} REF_energy=-7"), "line 1 has both `energy` and `REF_energy`"),
    (frame(PLAIN.replace("energy", "scf_energy")), "has `scf_energy` and no `energy`"),
    (frame(PLAIN.replace("forces", "gradients")), "has `gradients` and no `forces`"),
    (frame(PLAIN.replace("virial", "stress_GPa")), "has `stress_GPa` and no `stress`"),
    (frame(PLAIN.replace("Lattice", "cell")), "has `cell` and no `Lattice`"),
    (frame(PLAIN.replace(f'"{CELL}"', CELL)), "`Lattice` = 4, expected 9"),
    (frame(PLAIN.replace("-7.5", "-7,5")), "`energy` = -7 5, expected 1"),
    (frame(PLAIN.replace("4 5 4 3", "3")), "`virial` = .* expected 9"),
    (frame(f'{COLUMNS} pbc="T T T"'), "periodic by its `pbc`"),
    (frame(f"{PLAIN} pbc=yes"), "`pbc` = yes"),
    (frame(f"{PLAIN} energy_unit=erg"), "`energy_unit` = erg"),
    (frame(PLAIN.replace("forces:R:3", "forces:R:999999999")), "expected 1000000003 columns"),
    (frame(PLAIN.replace(":R:3 ", ":R ")), "expected NAME:TYPE:COUNT"),
    (frame(PLAIN.replace("pos:", "r:")), "has no `pos`"),
    (frame(atoms=ATOMS.replace("2.4", "2,4")), "does not fit Properties.*'2,4'"),
    (frame() + frame().replace("2", "9999999999", 1), "line 5 has 9999999999 atoms.* after 2"),
    (frame() + ATOMS, "line 5 should give a frame's number of atoms"),
]


@pytest.mark.parametrize(("text", "message"), BAD_FILES, ids=[text for _, text in BAD_FILES])
def test_an_unclear_file_is_refused_with_its_line_and_key(text, message):
    with pytest.raises(InputError, match=f"frames.xyz: .*{message}"):
        read(text)


def test_an_unclear_label_is_no_error_when_it_is_not_needed():
    (system,) = read(frame(f"{PLAIN} REF_energy=-7"), labels=())
    assert set(system.arrays) == {"coord", "box"}
