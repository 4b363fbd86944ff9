import ase.io
import numpy as np
import pytest

import tenon as tn
from examples import copper


def test_a_short_run_learns_forces_and_keeps_the_crystal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copper.main(["--frames", "2", "--steps", "150", "--md-steps", "20", "--out", "."])
    for name in ("parity.png", "rdf.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")

    unseen = ase.io.read("test.xyz")
    labels = unseen.get_forces()
    errors = tn.md.Calculator("copper.tenon").get_forces(unseen) - labels
    assert errors.std() < 0.5 * labels.std()
    # An atom of a face-centred cubic crystal has 12 neighbours, and the next are at 3.6 Å.
    distance, neighbours = np.loadtxt("crystal.rdf", skiprows=4, usecols=(1, 3), unpack=True)
    assert np.interp([2, 3.1], distance, neighbours) == pytest.approx([0, 12], abs=0.1)
