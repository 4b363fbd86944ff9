"""Small models that DeePMD-kit 3.2.0 trained, with its answers. `trained_peer.py` makes them.

Each model has its settings in a `.json` file, and its answers as `CASE/FIELD` in an `.npz` file.
`water` learnt the water of `benchmarks/water.py`. It also has a `.dp` file, and the LAMMPS script
`in.lammps` with its cell and DeePMD-kit's thermo tables. The others took five steps on random
labels.
"""

import atexit
import functools
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from tests.needs import shared

ARCHIVES = Path(__file__).with_name("trained_models")
E2_A_MODELS = [
    *("water.pb", "water.dp", "parameters.pb", "three-types.pb"),
    *("shared/water.pb", "shared/water.dp"),
    *("shared/small/parameters.pb", "shared/small/three-types.pb"),
]


@functools.cache
def _unpack():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for path in ARCHIVES.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folder


def trained(name):
    """The path of a kept file. A name that starts with `shared/` is in `../shared/deepmd`."""
    if name.startswith("shared/"):
        return shared(name.replace("shared/", "deepmd/", 1))
    return _unpack() / name


def answers(name):
    """The inputs and DeePMD-kit's results of each case of a model."""
    cases = {}
    for key, array in np.load(trained(f"{name}.npz")).items():
        case, field = key.split("/")
        cases.setdefault(case, {})[field] = array
    return cases.values()
