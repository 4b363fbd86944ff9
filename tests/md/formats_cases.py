"""Tiny models that DeePMD-kit 3.2.0 trained for two steps or compressed, with its results.

The TorchScript archives have had their `code/` folder removed. `answers.npz` holds one frame, in
which two atoms are so close that they lie outside every table. It also holds each model's atomic
energies and forces on that frame, as computed by `formats_peer.py`.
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


def write_model_file(folder, data, name="model"):
    (folder / name).write_bytes(data)
    return folder / name


def energies(config):
    """Returns the reference implementation's atomic energies on the frame in `answers.npz`."""
    types = np.minimum(ANSWERS["types"], len(config.descriptor.sel) - 1)
    fparam = np.tile(ANSWERS["fparam"][: config.fitting.numb_fparam], (len(types), 1))
    parameters = np.hstack([fparam, ANSWERS["aparam"][:, : config.fitting.numb_aparam]])
    return atom_energies(config, ANSWERS["coord"], ANSWERS["box"], types, parameters)


def repacked(archive, entry, change, compression=zipfile.ZIP_STORED):
    """Returns the zip `archive` with `change` applied to the entry whose name ends in `entry`."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data) if name.endswith(entry) else data, compression)
    return result.getvalue()
