"""The potentials and cells of the molecular dynamics rows. DeePMD-kit makes the potentials.

`python -m benchmarks.md_models` makes them all, into `build/benchmarks/md`. Otherwise each is made
when a row first needs it.
"""

import contextlib
import fcntl
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import water
from benchmarks.harness import ROOT

CACHE = ROOT / "build" / "benchmarks" / "md"
CELL_ATOMS = len(water.TYPES)
SMALL_CELL_ATOMS = 24
# Training makes the embedding nets steeper, and so their tables larger.
_WATER_TRAINING_STEPS = 1000


class Backend(NamedTuple):
    """A backend of DeePMD-kit: its flag of `dp`, its models' suffix, and its environment."""

    flag: str
    suffix: str
    environment: Path

    @property
    def python(self) -> Path:
        return self.environment / "bin" / "python"


BACKENDS = {
    "TensorFlow": Backend("--tf", ".pb", ROOT / "build" / "deepmd"),
    "PyTorch": Backend("--pt", ".pth", ROOT / "build" / "deepmd-torch"),
}

# The settings of DeePMD-kit's DPA-1 example for water.
_DPA1 = {"type": "se_atten_v2", "sel": 120, "type_one_side": False, "attn": 128}
# For each model, its elements and how its descriptor differs from the stock water model's. The five
# elements are water's atoms relabelled. Only `water` is trained; the others have taken one step.
MODELS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "water": (["O", "H"], {}),
    "five-elements": (
        ["O", "H", "S", "F", "Cl"],
        {"sel": [28, 32, 28, 32, 32], "type_one_side": False},
    ),
    "dpa1": (["O", "H"], _DPA1 | {"attn_layer": 0}),
    "dpa1-attention": (["O", "H"], _DPA1 | {"attn_layer": 2}),
}


class Cell(NamedTuple):
    """Atoms in a periodic cube."""

    coord: np.ndarray
    edge: float
    types: np.ndarray


def installed_backends() -> list[str]:
    """TensorFlow, which `make bench` installs, and PyTorch after `make deepmd-torch`."""
    return ["TensorFlow", *(["PyTorch"] if BACKENDS["PyTorch"].python.exists() else [])]


def _relabel(model: str, types: np.ndarray) -> np.ndarray:
    """With five elements, the oxygens take two of them in turn, and the hydrogens three."""
    if len(MODELS[model][0]) == 2:
        return types
    turns = np.arange(len(types))
    return np.where(types == 0, np.take([0, 2], turns % 2), np.take([1, 3, 4], turns % 3))


def cell(model: str, atoms: int) -> Cell:
    """The cell of 64 water molecules, or one of eight at the same density."""
    edge = water.EDGE
    if atoms == CELL_ATOMS:
        return Cell(water.frames(water.system())[0], edge, _relabel(model, water.TYPES))
    # The molecules sit near the sites of a lattice. Each points its hydrogens at two neighbours.
    sites = np.array(list(itertools.product((0.5, 1.5), repeat=3))) * edge / 4
    bonds = np.array([[0, 0, 0], [0.95, -0.12, 0], [-0.12, 0.95, 0]])
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, sites.shape)
    coord = (sites + jitter + bonds[:, None]).reshape(-1, 3)
    return Cell(coord, edge / 2, _relabel(model, np.repeat([0, 1, 1], len(sites))))


def training_input(model: str, steps: int) -> dict[str, Any]:
    """The input of `dp train`, without its data. `water` has the sizes of DeePMD-kit's example."""
    elements, changes = MODELS[model]
    descriptor = {"type": "se_e2_a", "sel": [46, 92], "rcut": 6.0, "rcut_smth": 0.5, "seed": 1}
    descriptor |= {"neuron": [25, 50, 100], "axis_neuron": 16, "type_one_side": True}
    fitting = {"neuron": [240, 240, 240], "seed": 1}
    return {
        "model": {"type_map": elements, "descriptor": descriptor | changes, "fitting_net": fitting},
        "learning_rate": {"type": "exp", "start_lr": 1e-3, "stop_lr": 1e-5, "decay_steps": 100},
        "loss": {"type": "ener"},
        "training": {"numb_steps": steps, "seed": 1, "training_data": {"batch_size": 1}},
    }


def write_input(model: str, folder: Path, steps: int = 5000) -> Path:
    """Writes the model's training input and its data into `folder`."""
    system = shutil.copytree(water.system(), folder / "data")
    np.savetxt(system / "type.raw", _relabel(model, water.TYPES), "%d")
    (system / "type_map.raw").write_text("\n".join(MODELS[model][0]))
    keys = training_input(model, steps)
    keys["training"]["training_data"]["systems"] = [str(system)]
    (folder / "input.json").write_text(json.dumps(keys))
    return folder / "input.json"


def model_file(model: str, backend: str, compressed: bool) -> Path:
    """Returns the model's file, which DeePMD-kit makes on first use."""
    folder = CACHE / f"{model}-{backend.lower()}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                command = [BACKENDS[backend].python, "-m", __spec__.name, model, backend, scratch]
                subprocess.run(command, cwd=ROOT, check=True)
                Path(scratch, "made").rename(folder)
    return folder / (("compressed" if compressed else "plain") + BACKENDS[backend].suffix)


def recorded_forces(file: Path, atoms: int) -> np.ndarray:
    """The forces that DeePMD-kit's Python interface gave for a model file and a cell."""
    return np.load(_forces_path(file, atoms))


def _forces_path(file: Path, atoms: int) -> Path:
    return file.with_name(f"{file.stem}-forces-{atoms}.npy")


def _make(model: str, backend: str) -> None:
    """Runs in DeePMD-kit's environment. Writes the model's files into the new folder `made`."""
    from deepmd.infer import DeepPot
    from deepmd.main import main

    flag, suffix, _ = BACKENDS[backend]
    plain, compressed = (Path("made", name + suffix) for name in ("plain", "compressed"))
    plain.parent.mkdir()

    def dp(*arguments: object) -> None:
        main([flag, *map(str, arguments)])
        if backend == "TensorFlow":
            sys.modules["tensorflow"].compat.v1.reset_default_graph()

    dp("train", write_input(model, Path.cwd(), _WATER_TRAINING_STEPS if model == "water" else 1))
    dp("freeze", "-o", plain)
    files = [plain]
    if not MODELS[model][1].get("attn_layer"):
        dp("compress", "-i", plain, "-o", compressed)
        files.append(compressed)
    for file in files:
        potential = DeepPot(str(file))
        for atoms in (SMALL_CELL_ATOMS, CELL_ATOMS):
            coord, edge, types = cell(model, atoms)
            forces = potential.eval(coord[None], edge * np.eye(3)[None], types)[1]
            np.save(_forces_path(file, atoms), forces[0])


if __name__ == "__main__":
    if sys.argv[1:]:
        with contextlib.chdir(sys.argv[3]):
            _make(*sys.argv[1:3])
    else:
        for pair in itertools.product(MODELS, installed_backends()):
            print(model_file(*pair, compressed=False))
