"""Small systems with random labels, and input files for them.

The figures that the tests attribute to DeePMD-kit come from running its release 3.2.0 on these
systems, with the TensorFlow backend.
"""

import itertools
import json
from pathlib import Path

import numpy as np

SIDE = 7.0
SYSTEMS = {
    "a": {"types": [0, 1, 1] * 6, "frames": 3},
    "b": {"types": [1, 0, 0, 1, 0] * 2, "frames": 2, "without": ("virial", "box")},
    "c": {"types": [1, 1, 0] * 9, "frames": 7},
}


def random_arrays(types, frames, without=()):
    random = np.random.RandomState(len(types))
    atoms = len(types)
    grid = np.array(list(itertools.product(range(3), repeat=3)))[:atoms] * SIDE / 3
    arrays = {
        "coord": (grid + random.normal(0, 0.3, (frames, atoms, 3))).reshape(frames, -1),
        "box": np.tile(np.eye(3).ravel() * SIDE, (frames, 1)),
        "energy": random.normal(sum(types) - 3 * atoms, 1, frames),
        "force": random.normal(size=(frames, 3 * atoms)),
        "virial": random.normal(size=(frames, 9)),
        "fparam": np.c_[random.normal(3, 1, frames), np.ones(frames)],
        "aparam": random.normal(1, 1, (frames, atoms)),
        "atom_pref": random.uniform(size=(frames, atoms)),
    }
    return {name: array for name, array in arrays.items() if name not in without}


def write_system(folder, types, frames, without=(), names="O H"):
    folder = Path(folder)
    (folder / "set.000").mkdir(parents=True)
    np.savetxt(folder / "type.raw", types, "%d")
    if names:
        (folder / "type_map.raw").write_text("\n".join(names.split()))
    if "box" in without:
        (folder / "nopbc").touch()
    for name, array in random_arrays(types, frames, without).items():
        np.save(folder / "set.000" / name, array)


def write_systems():
    for name, system in SYSTEMS.items():
        write_system(f"data/{name}", **system)


def input_dict(changes=()):
    """Returns default settings with `changes` applied by dotted path. None removes a key."""
    descriptor = {"type": "se_e2_a", "rcut": 4.0, "neuron": [4, 8], "axis_neuron": 3, "seed": 1}
    keys = {
        "model": {
            "type_map": ["O", "H"],
            "descriptor": descriptor,
            "fitting_net": {"neuron": [6, 6], "seed": 1},
        },
        "learning_rate": {"start_lr": 0.01, "stop_lr": 0.001, "decay_steps": 2},
        "loss": {"start_pref_v": 0.1, "limit_pref_v": 1},
        "training": {
            "training_data": {"systems": ["data/a"], "batch_size": 3},
            "numb_steps": 5,
            "disp_freq": 1,
            "seed": 1,
        },
    }
    for path, value in dict(changes).items():
        *sections, last = path.split(".")
        section = keys
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = json.loads(json.dumps(value))
        if value is None:
            del section[last]
    return keys


def write_input(changes=(), name="input.json"):
    Path(name).write_text(json.dumps(input_dict(changes), indent=1))
    return Path(name)
