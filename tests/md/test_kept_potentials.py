"""Saved potentials of each descriptor still give DeePMD-kit's results, from Python and from C.

The files in `kept_potentials` were saved by a release, and must never be rewritten. `answers.npz`
holds an open frame for each, and DeePMD-kit 3.2.0's atomic energies and forces on it. The forces of
`hybrid` are finite differences of the energies of DeePMD-kit's NumPy backend.
"""

import lzma
from pathlib import Path

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose

from tenon.md import Potential
from tenon.md.config import Record
from tests.capi.runner import run_from_c

KEPT = Path(__file__).with_name("kept_potentials")
ANSWERS = np.load(KEPT / "answers.npz")
NAMES = sorted({key.partition("/")[0] for key in ANSWERS})


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    paths = {name: folder / f"{name}.tenon" for name in NAMES}
    for name, path in paths.items():
        path.write_bytes(lzma.decompress((KEPT / f"{name}.tenon.xz").read_bytes()))
    return paths


def read_frame(name):
    return {key.partition("/")[2]: ANSWERS[key] for key in ANSWERS if key.startswith(f"{name}/")}


def read_metadata(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def neighbour_slots(metadata, coord, types):
    """Returns each atom's neighbours by slot, nearest first, with -1 for an empty slot."""
    sel = [int(count) for count in metadata["md.sel"].split()]
    sections = np.zeros_like(types) if metadata.get("md.mixed_types") == "1" else types
    slots = np.full((len(coord), sum(sel)), -1)
    for atom, row in enumerate(slots):
        distances = np.linalg.norm(coord - coord[atom], axis=1)
        others = np.argsort(distances)[1:]
        others = others[distances[others] < float(metadata["md.cutoff"])]
        for section, start in enumerate(np.cumsum([0, *sel[:-1]])):
            neighbours = others[sections[others] == section]
            row[start : start + len(neighbours)] = neighbours
    return slots


def run_graph(path, frame):
    """Returns the atomic energies and forces from the file's graph, fed as docs/format.md says."""
    metadata, coord, types = read_metadata(path), frame["coord"], frame["types"]
    slots = neighbour_slots(metadata, coord, types)
    is_filled = slots >= 0
    neighbour_types = np.where(is_filled, types[slots], -1).astype(np.int32)
    rows = {"vectors": (coord[slots] - coord[:, None]) * is_filled[..., None]}
    if "fparam" in frame:
        rows["parameters"] = np.c_[np.tile(frame["fparam"], (len(coord), 1)), frame["aparam"]]
    if metadata.get("md.mixed_types") == "1":
        rows |= {"neighbour_types": neighbour_types, "atom_types": types.astype(np.int32)}
        groups = {"": np.arange(len(coord))}
    else:
        all_types = np.arange(len(metadata["md.type_map"].split()))
        rows["counts"] = (neighbour_types[..., None] == all_types).sum(1, dtype=np.int32)
        groups = {f"_{index}": np.flatnonzero(types == index) for index in all_types}

    inputs = {key + end: x[atoms] for end, atoms in groups.items() for key, x in rows.items()}
    outputs = run_from_c(path, inputs)

    energy, force = np.empty(len(coord)), np.zeros_like(coord)
    for end, atoms in groups.items():
        energy[atoms] = outputs[f"energy{end}"]
        gradient = outputs[f"gradient{end}"] * is_filled[atoms, :, None]
        force[atoms] += gradient.sum(1)
        np.subtract.at(force, slots[atoms], gradient)
    return energy, force


@pytest.mark.parametrize("name", NAMES)
def test_python_rebuilds_the_potential(name, paths):
    frame = read_frame(name)
    potential = Potential.load(paths[name], exact=not name.endswith("compressed"))
    parameters = {key: frame.get(key) for key in ("fparam", "aparam")}
    result = potential.evaluate(frame["coord"], None, frame["types"], **parameters)
    assert_allclose(result.atom_energy[0], frame["atom_energy"], rtol=0, atol=1e-9)
    assert_allclose(result.force[0], frame["force"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_the_stored_graph_runs_from_c(name, paths):
    frame = read_frame(name)
    energy, force = run_graph(paths[name], frame)
    assert_allclose(energy, frame["atom_energy"], rtol=0, atol=1e-9)
    assert_allclose(force, frame["force"], rtol=0, atol=1e-9)


def test_every_class_that_a_file_can_name_is_in_a_kept_file(paths):
    # Loading a potential imports all kinds of descriptor.
    Potential.load(paths["dpa1"])
    models = "".join(read_metadata(path)["md.model"] for path in paths.values())
    base_classes = {"DescriptorConfig", "TypedDescriptorConfig", "PairTermConfig"}
    assert {name for name in Record.classes if f'"{name}"' not in models} == base_classes
