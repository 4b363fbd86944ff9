"""Potentials saved in format 1 still give DeePMD-kit's results for their source models."""

import re
from pathlib import Path

import numpy as np
import pytest

from tenon.io.model_file import read_parts
from tenon.md import Potential
from tenon.md.verify import random_frames, verify_potential

KEPT = Path(__file__).parents[1] / "inference" / "format_1"
# A potential that was saved with `tabulate` when Tenon's tables had equal intervals of degree 5.
EQUAL_INTERVALS = Path(__file__).with_name("equal_intervals.tenon")


@pytest.mark.parametrize("name", ["potential", "tabulated_potential"])
def test_energies_and_forces(name):
    data = np.load(KEPT / f"{name}.npz")
    potential = Potential.load(KEPT / f"{name}.tenon")
    result = potential.evaluate(data["coord"][None], data["box"][None], data["types"])
    np.testing.assert_allclose(result.atom_energy[0], data["atom_energy"], atol=1e-8)
    np.testing.assert_allclose(result.force[0], data["force"], atol=1e-7)


def test_stored_tables_of_equal_intervals_still_match_their_nets():
    potential = Potential.load(EQUAL_INTERVALS)
    assert "tabulated" in repr(potential)
    frames = random_frames(potential.config)
    findings = list(verify_potential(potential, str(EQUAL_INTERVALS), frames, None))
    assert [finding for finding in findings if not finding.passed] == []
    assert "tables against the nets" in [finding.subject for finding in findings]


def test_a_plain_se_e2_a_potential_is_still_written_in_format_1(tmp_path):
    def contents(path):
        tensors, metadata = read_parts(str(path))
        settings = {key: text for key, text in metadata.items() if key.startswith("md.")}
        # The others are constants of the graph, which Python does not read.
        names = [name for name in tensors if not re.search(r"(literal|tensor)_\d+$", name)]
        return settings, {name: tensors[name].numpy() for name in names}

    Potential.load(KEPT / "potential.tenon").save(tmp_path / "again.tenon")
    old_metadata, old_tensors = contents(KEPT / "potential.tenon")
    metadata, tensors = contents(tmp_path / "again.tenon")
    assert metadata == old_metadata
    np.testing.assert_equal(tensors, old_tensors)
