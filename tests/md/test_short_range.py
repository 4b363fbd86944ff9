"""The short-range pair term (`use_srtab`) and its table file."""

import dataclasses

import numpy as np
import pytest

import tenon as tn
from tenon.md import Potential
from tenon.md.blocks import TypedBlock
from tenon.md.pair_terms.short_range.module import ShortRange
from tenon.md.pair_terms.short_range.table_file import read_table
from tests.md.descriptor_cases import assert_close, read_model
from tests.md.reference import atom_energies, random_config

SWITCH = {"smin_alpha": 0.3, "sw_rmin": 0.9, "sw_rmax": 1.7}


def write_table(folder, distances, num_pairs):
    """Writes the table from which DeePMD-kit built the kept models' splines."""
    energies = np.outer(
        np.exp(-1.1 * distances) / (distances + 0.2), 1 + 0.3 * np.arange(num_pairs)
    )
    np.savetxt(folder / "table.txt", np.column_stack([distances, energies]), header="r, energies")
    return folder / "table.txt"


@pytest.mark.parametrize(
    ("name", "distances"),
    [("zbl-short", np.linspace(0.1, 3, 30)), ("zbl-excluded", np.linspace(0, 5, 51))],
)
def test_a_table_file_gives_the_splines_of_deepmd(name, distances, tmp_path):
    (expected,) = read_model(name).pair_terms
    term = read_table(write_table(tmp_path, distances, 6), 3, 3.9, np.zeros(3), **SWITCH)
    assert (term.start, term.step) == pytest.approx((expected.start, expected.step))
    assert_close(term.coefficients, expected.coefficients, 1e-13)


def test_a_table_may_be_saved_by_a_windows_editor(tmp_path):
    path = write_table(tmp_path, np.linspace(0.2, 4, 39), 3)
    expected = read_table(path, 2, 4.0, np.zeros(2), **SWITCH)
    text = path.read_text().replace("\n", " # Å\n", 2) + "\n\n"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    term = read_table(path, 2, 4.0, np.zeros(2), **SWITCH)
    assert (term.coefficients == expected.coefficients).all()


@pytest.fixture(scope="module")
def potential(tmp_path_factory):
    path = write_table(tmp_path_factory.mktemp("table"), np.linspace(0.2, 4, 39), 3)
    term = read_table(path, 2, 4.0, np.array([-3.0, 2.0]), **SWITCH)
    return Potential(dataclasses.replace(random_config(0), pair_terms=(term,)), exact=True)


@pytest.mark.parametrize(("distance", "weight"), [(0.5, 1), (1.3, 0.5), (1.8, 0), (5, 0)])
def test_a_dimer_blends_the_table_with_the_net(potential, distance, weight):
    coord, types = np.array([[0, 0, 0], [distance, 0, 0]]), np.array([0, 1])
    net = atom_energies(dataclasses.replace(potential.config, pair_terms=()), coord, None, types)
    table = 1.3 * np.exp(-1.1 * distance) / (distance + 0.2) / 2 + np.array([-3, 2])
    result = potential.evaluate(coord, None, types)
    assert_close(result.atom_energy[0], weight * table + (1 - weight) * net)
    ahead, behind = potential.evaluate([coord * (1 + 1e-6), coord * (1 - 1e-6)], None, types).energy
    slope = (ahead - behind) / (2e-6 * distance)
    assert result.force[0, 0, 0] == pytest.approx(slope, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("own_list", [{"rcut": 1.0}, {"sel": (14, 1)}])
def test_a_term_with_its_own_list_ignores_the_farther_neighbour(potential, own_list):
    term = dataclasses.replace(potential.config.pair_terms[0], **own_list)
    vectors = np.zeros((1, 32, 3))
    vectors[0, 14:16, 0] = 0.5, 1.2
    block = TypedBlock(0, tn.tensor(vectors), tn.tensor([[0, 2]], tn.int32))
    energy = ShortRange(term, potential.config.layout)(block, tn.zeros(1, dtype=tn.float64))
    assert_close(energy.item(), 1.3 * np.exp(-1.1 * 0.5) / 0.7 / 2 - 3)


def test_atoms_closer_than_the_table_are_an_error(potential):
    with pytest.raises(tn.TenonError, match=r"0\.1 Å apart.*starts at 0\.2 Å"):
        potential.evaluate([[0, 0, 0], [0.1, 0, 0]], None, [0, 1])


def test_a_table_over_se_e2_a_is_kept_only_in_a_tenon_file(potential, tmp_path):
    with pytest.raises(tn.TenonError, match=r"use_srtab.*Keep it as a \.tenon file"):
        potential.save(tmp_path / "model.dp")
    potential.save(tmp_path / "model.tenon")
    (loaded,) = Potential.load(tmp_path / "model.tenon").config.pair_terms
    np.testing.assert_equal(vars(loaded), vars(potential.config.pair_terms[0]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("# nothing\n", "at least 2 rows, got 0"),
        ("r energy\n0 1\n1 0\n", "numbers on line 1, got 'r energy'"),
        ("0 1\n1 0 0\n", "2 columns for 1 atom types, got 3 on line 2"),
        ("0 inf\n1 0\n", "line 1 has a NaN or an infinity"),
        ("0 3\n1 2\n3 0\n", "equal steps, got 3 after 1"),
        ("1 3\n0 2\n", "equal steps, got 0 after 1"),
        ("1 3\n2 0\n", "at most sw_rmin = 0.9"),
        ("0 3\n1e-12 2\n", "Use a longer step"),
    ],
)
def test_a_bad_table_file_is_refused(text, message, tmp_path):
    if text is not None:
        (tmp_path / "table.txt").write_text(text)
    with pytest.raises(tn.TenonError, match=f"table.txt: .*{message}"):
        read_table(tmp_path / "table.txt", 1, 4.0, np.zeros(1), **SWITCH)


@pytest.mark.parametrize("change", [{"smin_alpha": 0}, {"sw_rmin": 2}, {"sw_rmax": 5}])
def test_a_bad_switch_is_refused(change):
    with pytest.raises(tn.TenonError, match="sw_rmin < sw_rmax <= rcut = 4"):
        read_table("table.txt", 1, 4.0, np.zeros(1), **SWITCH | change)
