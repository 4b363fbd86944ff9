"""Tiny models that DeePMD-kit 3.2.0 trained for two steps or compressed, and its answers.

The archives of PyTorch are without their `code/`. `answers.npz` has one frame, with two atoms so
close that they lie outside every table, and each model's atomic energies and forces on it, as
`formats_peer.py` gives them.
"""

import io
import lzma
import zipfile
from pathlib import Path

import numpy as np

from tests.md.reference import atom_energies

MODELS = Path(__file__).with_name("deepmd_models")
ANSWERS = dict(np.load(MODELS / "answers.npz"))


def content(name):
    return lzma.decompress((MODELS / f"{name}.xz").read_bytes())


def saved(folder, data, name="model"):
    (folder / name).write_bytes(data)
    return folder / name


def energies(config):
    """On the frame of the answers."""
    types = np.minimum(ANSWERS["types"], len(config.sel) - 1)
    of_frame = np.tile(ANSWERS["fparam"][: config.numb_fparam], (len(types), 1))
    parameters = np.hstack([of_frame, ANSWERS["aparam"][:, : config.numb_aparam]])
    return atom_energies(config, ANSWERS["coord"], ANSWERS["box"], types, parameters)


def repacked(archive, entry, change, compression=zipfile.ZIP_STORED):
    """The zip `archive`, with `change` of the entry whose name ends in `entry`."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data) if name.endswith(entry) else data, compression)
    return result.getvalue()
