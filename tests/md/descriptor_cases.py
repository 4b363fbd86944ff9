"""Tiny models with random weights and statistics, from DeePMD-kit 3.2.0's PyTorch backend.

`answers.npz` holds one frame of three types, and that backend's atomic energies and forces on it.

    se_e2_r, se_e3      with exclude_types, env_protection and resnet_dt
    hybrid-small-sel    se_e2_r + se_e2_a + se_e3, with three cutoffs and too few slots
    mixed-small-sel     se_e2_a + se_atten_v2 + se_e3, likewise
    mixed-excluded      se_e2_a + se_e3 with exclude_types, + se_atten with a shorter cutoff
    zbl-short           se_atten_v2 with a table that ends before the cutoff
    zbl-excluded        se_atten_v2 with a table, pair_exclude_types and atom_exclude_types
"""

import functools
import lzma
import tempfile
import warnings
from pathlib import Path

import numpy as np

from tenon.md import formats

MODELS = Path(__file__).with_name("descriptor_models")
ANSWERS = dict(np.load(MODELS / "answers.npz"))
NAMES = sorted(path.name.removesuffix(".dp.xz") for path in MODELS.glob("*.dp.xz"))


@functools.cache
def read_model(name):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.dp")
        path.write_bytes(lzma.decompress((MODELS / f"{name}.dp.xz").read_bytes()))
        return formats.read(path)


def evaluate(potential, coord=ANSWERS["coord"], types=ANSWERS["types"]):
    """Returns a row for each atom of the frame, with its energy and its force."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "an atom has")
        result = potential.evaluate(coord, ANSWERS["box"], types)
    return np.column_stack([result.atom_energy[0], result.force[0]])


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
