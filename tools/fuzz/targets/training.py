"""What `tenon md train` reads: its input file, its data, a pair table and its checkpoint."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import yaml

from tenon.md import Potential
from tenon.md.pair_terms.short_range.table_file import read_table
from tenon.md.training.checkpoint import TrainingCheckpoint
from tenon.md.training.data import read_systems
from tenon.md.training.run import TrainingRun
from tests.md.training.samples import input_dict, random_arrays, write_system
from tools.fuzz import mutations
from tools.fuzz.targets.base import TESTS, Target, file_target

_TYPES = [0, 1, 1]
_LABELS = "energy", "force", "virial", "atom_pref"
_XYZ_FRAME = """\
3
Lattice="7 0 0 0 7 0 0 0 7" Properties=species:S:1:pos:R:3:forces:R:3 energy=-4.5 \
stress="1 0 0 0 1 0 0 0 1" pbc="T T T" config_type=bulk
O 0.0 0.1 0.2 0.5 -0.5 0.0
H 1.0 0.1 0.2 -0.5 0.0 0.0
H 0.0 1.1 0.2 0.0 0.5 0.0
"""


def _read_data(path, data_format=None):
    systems = read_systems([str(path)], _LABELS, data_format=data_format)
    return [system.with_type_map(("H", "O")) for system in systems]


def _data(folder):
    write_system(system := folder / "system", _TYPES, frames=2)

    def read_system(_):
        return _read_data(system)

    for name, share, mutation in [
        ("type.raw", 3, mutations.tokens),
        ("type_map.raw", 2, mutations.raw),
        ("set.000/coord.npy", 5, mutations.raw),
        ("set.000/box.npy", 3, mutations.raw),
        ("set.000/energy.npy", 3, mutations.npy_header),
    ]:
        yield file_target(f"data-{Path(name).name}", share, system / name, mutation, read_system)

    shutil.copytree(system, raw := folder / "raw", ignore=shutil.ignore_patterns("set.*"))
    for name, array in random_arrays(_TYPES, 2).items():
        np.savetxt(raw / f"{name}.raw", array, "%.3f")

    def read_raw(_):
        return _read_data(raw, "deepmd/raw")

    yield file_target("data-coord.raw", 3, raw / "coord.raw", mutations.tokens, read_raw)

    (xyz := folder / "frames.xyz").write_text(2 * _XYZ_FRAME)
    yield file_target("data-xyz:bytes", 15, xyz, mutations.raw, _read_data)
    yield file_target("data-xyz:tokens", 15, xyz, mutations.tokens, _read_data)

    with h5py.File(hdf5 := folder / "systems.hdf5", "w") as file:
        file["a/type.raw"], file["a/type_map.raw"] = _TYPES, np.array([b"O", b"H"])
        for name, array in random_arrays(_TYPES, 2).items():
            file[f"a/set.000/{name}.npy"] = array
    yield file_target("data-hdf5:bytes", 5, hdf5, mutations.raw, _read_data)


def _start_training(path):
    return TrainingRun(path).initial_checkpoint(None, lambda line: None)


def _input_files(folder):
    write_system(folder / "train", _TYPES, frames=2)
    keys = input_dict({"training.training_data.systems": ["train"], "model.descriptor.sel": [2, 4]})
    (path := folder / "input.json").write_text(json.dumps(keys))
    yield file_target("input.json:values", 8, path, mutations.json_values, _start_training)
    yield file_target("input.json:bytes", 8, path, mutations.raw, _start_training)
    (path := folder / "input.yaml").write_text(yaml.safe_dump(keys))
    yield file_target("input.yaml:words", 3, path, mutations.words, _start_training)


def _pair_table(folder):
    distances = np.arange(1, 9) / 4
    np.savetxt(path := folder / "table", np.c_[distances, np.outer(1 / distances, [1, 2, 3])], "%g")

    def read(path):
        return read_table(path, 2, 4.0, np.zeros(2), 0.1, 0.8, 1.0)

    yield file_target("pair-table:tokens", 5, path, mutations.tokens, read)


def _checkpoints(folder):
    _start_training(folder / "input.json").save(path := folder / "checkpoint")
    structure = mutations.metadata("tenon.checkpoint")
    for name, data in [
        ("resume", path.read_bytes()),
        ("resume-format-1", (TESTS / "md" / "training" / "format_1.checkpoint").read_bytes()),
    ]:
        yield Target(f"{name}:structure", 4, data, structure, TrainingCheckpoint.load)
        yield Target(f"{name}:header", 3, data, mutations.header, TrainingCheckpoint.load)
        yield Target(f"{name}:bytes", 3, data, mutations.raw, Potential.load)


def targets(folder):
    for family in (_data, _input_files, _pair_table, _checkpoints):
        yield from family(folder)
