"""The potentials and cells of the molecular dynamics rows. DeePMD-kit makes the potentials.

`python -m benchmarks.md_models` makes them all, into `build/md-models`. Otherwise each is made when
a row first needs it.
"""

import contextlib
import fcntl
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import ROOT

WATER = ROOT.parent / "shared" / "deepmd"
CACHE = ROOT / "build" / "md-models"
CELL_ATOMS = 192
SMALL_CELL_ATOMS = 24
_TRAINING_FRAMES = 10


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
    """The shared cell of 64 water molecules, or one of eight at the same density."""
    path = WATER / "water.lmp"
    edge = float(path.read_text().splitlines()[3].split()[1])
    if atoms == CELL_ATOMS:
        table = np.loadtxt(path, skiprows=10)
        return Cell(table[:, 2:], edge, _relabel(model, table[:, 1].astype(int) - 1))
    # The molecules sit near the sites of a lattice. Each points its hydrogens at two neighbours.
    sites = np.array(list(itertools.product((0.5, 1.5), repeat=3))) * edge / 4
    bonds = np.array([[0, 0, 0], [0.95, -0.12, 0], [-0.12, 0.95, 0]])
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, sites.shape)
    coord = (sites + jitter + bonds[:, None]).reshape(-1, 3)
    return Cell(coord, edge / 2, _relabel(model, np.repeat([0, 1, 1], len(sites))))


def write_input(model: str, folder: Path) -> Path:
    """Writes the model's training input into `folder`, with any data that it alone needs."""
    keys = json.loads((WATER / "input.json").read_text())
    elements, descriptor = MODELS[model]
    keys["model"]["type_map"] = elements
    keys["model"]["descriptor"] |= descriptor
    for name in ("training_data", "validation_data"):
        data = keys["training"][name]
        systems = [WATER / path for path in data["systems"]]
        if model != "water":
            systems = [_copy_frames(model, systems[0], folder / name)]
        data["systems"] = [str(system) for system in systems]
    (folder / "input.json").write_text(json.dumps(keys))
    return folder / "input.json"


def _copy_frames(model: str, source: Path, system: Path) -> Path:
    (system / "set.000").mkdir(parents=True)
    for path in (source / "set.000").iterdir():
        np.save(system / "set.000" / path.name, np.load(path)[:_TRAINING_FRAMES])
    np.savetxt(system / "type.raw", _relabel(model, np.loadtxt(source / "type.raw", int)), "%d")
    (system / "type_map.raw").write_text("\n".join(MODELS[model][0]))
    return system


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

    if model != "water":
        settings = write_input(model, Path.cwd())
        keys = json.loads(settings.read_text())
        keys["training"] |= {"numb_steps": 1, "disp_training": False}
        settings.write_text(json.dumps(keys))
        dp("train", settings)
        dp("freeze", "-o", plain)
    elif backend == "TensorFlow":
        plain.write_bytes((WATER / "water.pb").read_bytes())
    else:
        dp("convert-backend", WATER / "water.dp", plain)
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
