"""Potentials saved in format 1 still give DeePMD-kit's results for their source models."""

from pathlib import Path

import numpy as np
import pytest

from tenon.md import Potential

KEPT = Path(__file__).parents[1] / "inference" / "format_1"


@pytest.mark.parametrize("name", ["potential", "tabulated_potential"])
def test_energies_and_forces(name):
    data = np.load(KEPT / f"{name}.npz")
    potential = Potential.load(KEPT / f"{name}.tenon")
    result = potential.evaluate(data["coord"][None], data["box"][None], data["types"])
    np.testing.assert_allclose(result.atom_energy[0], data["atom_energy"], atol=1e-8)
    np.testing.assert_allclose(result.force[0], data["force"], atol=1e-7)
