"""Makes the archives of `trained_models`: `python -m tests.md.trained_peer NAME...`.

This runs in DeePMD-kit's own Python, with its PyTorch backend for the names that end in `-pt`.
The figures in the tests, and `tests/lammps/deepmd.json`, must then be recorded again.
"""

import contextlib
import itertools
import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from deepmd.infer import DeepPot
from deepmd.main import main

from benchmarks import water
from tests.md.training import samples

ARCHIVES = Path(__file__).with_name("trained_models")
_NET = {"rcut": 5.0, "rcut_smth": 1.0, "neuron": [4, 8], "axis_neuron": 3, "seed": 2}
_E2_A = _NET | {"type": "se_e2_a"}
_ATTENTION = _NET | {"type": "se_atten", "sel": 60, "attn": 6, "attn_layer": 2}
_STRIPPED = _NET | {"type": "se_atten_v2", "sel": 60, "attn_layer": 0}
_ANGLES = {"type": "se_e3", "sel": [12, 12], "rcut": 3.5, "neuron": [2, 4], "seed": 5}
# The elements, the descriptor and the fitting net's options of each model.
MODELS = {
    "water": ("OH", _E2_A | {"rcut": 4.5, "sel": [24, 44], "type_one_side": True}, {}),
    "parameters": (
        "OH",
        _E2_A | {"sel": [44, 48], "type_one_side": True, "exclude_types": [[1, 1]]},
        {"numb_fparam": 2, "numb_aparam": 1},
    ),
    "three-types": ("OHC", _E2_A | {"rcut": 5.7, "sel": [40, 48, 30], "resnet_dt": True}, {}),
    "hybrid": ("OH", {"type": "hybrid", "list": [_E2_A | {"sel": [40, 40]}, _ANGLES]}, {}),
    "attention": ("OHC", _ATTENTION, {}),
    "attention-pt": ("OHC", _ATTENTION, {}),
    "stripped": ("OHC", _STRIPPED, {}),
    "stripped-pt": ("OHC", _STRIPPED, {}),
}
SCRIPT = """\
variable model index water.pb
variable steps index 100
variable ensemble index nvt
units metal
read_data water.lmp
mass 1 16
mass 2 2
pair_style deepmd ${model}
pair_coeff * * O H
velocity all create 330 1 loop geom
timestep 0.0005
if "${ensemble} == nvt" then "fix move all nvt temp 330 330 0.1" else "fix move all nve"
thermo_style custom step pe ke etotal temp press vol
thermo_modify format float %.14g
thermo 10
run ${steps}
"""


def dp(name, *arguments):
    main(["--pt" if name.endswith("-pt") else "--tf", *arguments])
    if not name.endswith("-pt"):
        sys.modules["tensorflow"].compat.v1.reset_default_graph()


def frames(name):
    """Yields the name and the inputs of each case."""
    if name == "water":
        box = water.EDGE * np.eye(3).reshape(1, 9)
        yield "liquid", {"coord": water.frames(water.system())[:1], "box": box}, water.TYPES
        return
    random = np.random.RandomState(0)
    slanted = np.array([[7, 0, 0], [1.5, 6.5, 0], [-1, 2, 7.5]])
    for case, atoms, side, cell in [
        ("triclinic", 18, 3, slanted),
        ("tiny", 4, 2, 0.6 * slanted),
        ("open", 8, 2, 0.6 * slanted),
    ]:
        sites = random.permutation(list(itertools.product(range(side), repeat=3)))[:atoms]
        inputs = {"coord": (sites + random.uniform(0, 0.4, (2, atoms, 3))) / side @ cell}
        if case != "open":
            inputs["box"] = np.tile(cell.ravel(), (2, 1))
        if name == "parameters":
            inputs["fparam"] = np.c_[random.normal(3, 1, 2), np.ones(2)]
            inputs["aparam"] = random.normal(1, 1, (2, atoms, 1))
        yield case, inputs, np.arange(atoms) % len(MODELS[name][0])


def record_answers(name, model):
    potential, arrays = DeepPot(model), {}
    for case, inputs, types in frames(name):
        parameters = {key: inputs[key] for key in ("fparam", "aparam") if key in inputs}
        results = potential.eval(inputs["coord"], inputs.get("box"), types, True, **parameters)
        fields = "energy", "force", "virial", "atom_energy", "atom_virial"
        found = dict(zip(fields, results, strict=True))
        found |= {field: found[field][..., 0] for field in ("energy", "atom_energy")}
        arrays |= {f"{case}/{key}": x for key, x in (inputs | found | {"types": types}).items()}
    np.savez(f"{name}.npz", **arrays)


def record_water_runs():
    dp("water", "convert-backend", "water.pb", "water.dp")
    coord = water.frames(water.system())[0].round(4)
    Path("water.lmp").write_text(water.lammps_data(coord, water.EDGE, water.TYPES, 2))
    Path("in.lammps").write_text(SCRIPT)
    for ensemble, steps in (("nvt", "100"), ("nve", "500")):
        command = [Path(sys.executable).with_name("lmp"), "-in", "in.lammps"]
        command += ["-v", "ensemble", ensemble, "-v", "steps", steps]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        table = output.partition("Volume")[2].partition("Loop time")[0]
        Path(f"thermo-{ensemble}.txt").write_text(table.strip() + "\n")
    return ["water.dp", "water.lmp", "in.lammps", "thermo-nvt.txt", "thermo-nve.txt"]


def remove_code(path):
    """The folder `code` holds DeePMD-kit's own source, which an importer does not need."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if "/code/" not in name}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def make(name):
    elements, descriptor, options = MODELS[name]
    fitting = {"neuron": [10, 10], "seed": 3, **options}
    settings = {"type_map": list(elements), "descriptor": descriptor, "fitting_net": fitting}
    Path(f"{name}.json").write_text(json.dumps(settings))
    changes = {"model": settings, "training.disp_training": False}
    if name == "water":
        Path("water").symlink_to(water.system())
        changes |= {"training.training_data": {"systems": ["water"], "batch_size": 1}, "loss": {}}
        changes |= {"training.numb_steps": 600, "learning_rate.decay_steps": 100}
    samples.write_systems()
    samples.write_input(changes)
    model = f"{name}.pth" if name.endswith("-pt") else f"{name}.pb"
    dp(name, "train", "--skip-neighbor-stat", "input.json")
    dp(name, "freeze", "-o", model)
    record_answers(name, model)
    if name.endswith("-pt"):
        remove_code(model)
    extras = record_water_runs() if name == "water" else []
    with tarfile.open(ARCHIVES / f"{name}.tar.xz", "w:xz") as archive:
        for file in (model, f"{name}.json", f"{name}.npz", *extras):
            archive.add(file)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            make(name)
