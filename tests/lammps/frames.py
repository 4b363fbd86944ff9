"""Evaluates frames in LAMMPS, and compares them with DeePMD-kit's recorded answers.

`python -m tests.lammps.frames MODEL...` does so on 1 to 4 ranks, for models that have their answers
beside them in an `.npz` file, as those of `tests/md/trained_models` do.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tenon.md import Potential
from tests.lammps.running import lammps

# One eV/Å^3 in bars, as LAMMPS rounds it.
_BARS = 1.6021765e6
# The indices in a row-major virial of the components of `centroid/stress/atom`.
_CENTROID_ORDER = [0, 4, 8, 3, 6, 7, 1, 2, 5]


def recorded_frames(model):
    """Returns the first frame of each case of a model's answers."""
    frames = {}
    for key, array in np.load(model.with_suffix(".npz")).items():
        case, field = key.split("/")
        is_shared = field == "types" and array.ndim == 1
        frames.setdefault(case, {})[field] = array if is_shared else array[0]
    return frames


def _cell(frame):
    """Returns the frame's cell in LAMMPS's orientation, and the rotation that takes it there."""
    if "box" not in frame:
        return np.diag(np.ptp(frame["coord"], axis=0) + 30), np.eye(3)
    rotation, upper = np.linalg.qr(frame["box"].reshape(3, 3).T)
    signs = np.sign(upper.diagonal())
    return upper.T * signs, rotation * signs


def _script(model, type_map, frame, output):
    cell, rotation = _cell(frame)
    (a, _, _), (xy, b, _), (xz, yz, c) = cell.tolist()
    # The last of LAMMPS's types is for virtual atoms.
    types = np.where(frame["types"] < 0, len(type_map), frame["types"]) + 1
    wrapped = (frame["coord"] @ rotation @ np.linalg.inv(cell) % 1 @ cell).tolist()
    lines = ["frame", f"{len(types)} atoms", f"{len(type_map) + 1} atom types"]
    lines += [f"0 {a!r} xlo xhi", f"0 {b!r} ylo yhi", f"0 {c!r} zlo zhi"]
    lines += [f"{xy!r} {xz!r} {yz!r} xy xz yz", "", "Atoms # atomic", ""]
    lines += [f"{n + 1} {types[n]} {x!r} {y!r} {z!r}" for n, (x, y, z) in enumerate(wrapped)]
    output.with_suffix(".lmp").write_text("\n".join(lines) + "\n")
    script = f"clear; units metal; atom_modify map yes; read_data {output.name}.lmp; mass * 1; "
    keywords = (
        "fparam " + " ".join(map(repr, frame["fparam"].tolist())) if "fparam" in frame else ""
    )
    if "aparam" in frame:
        columns = frame["aparam"].reshape(len(types), -1)
        script += f"fix aparam all property/atom d2_aparam {columns.shape[1]}; "
        for (atom, column), value in np.ndenumerate(columns):
            script += f"set atom {atom + 1} d2_aparam[{column + 1}] {float(value)!r}; "
        names = " ".join(f"d2_aparam[{column + 1}]" for column in range(columns.shape[1]))
        script += f"compute values all property/atom {names}; "
        keywords += " aparam_from_compute values"
    return f"""{script} pair_style tenon {model} {keywords}
        pair_coeff * * {" ".join(type_map)} NULL
        compute energy all pe/atom; compute stress all centroid/stress/atom NULL pair
        dump all all custom 1 {output.name} c_energy fx fy fz c_stress[*]
        dump_modify all sort id header no format float %.17g; run 0; """


def convert(model, folder):
    """Saves the model in `folder`. Returns the file's name, its elements and its frames."""
    potential = Potential.load(model)
    potential.save(folder / f"{model.name}.tenon")
    return f"{model.name}.tenon", potential.type_map, recorded_frames(model)


def largest_errors(folder, converted, ranks):
    """Runs the results of `convert`. Returns each file's largest error in each per-atom field."""
    jobs = [(name, elements, x) for name, elements, frames in converted for x in frames.values()]
    script = "".join(_script(*job, folder / str(number)) for number, job in enumerate(jobs))
    (folder / "in.frames").write_text(script.replace("; ", "\n"))
    lammps(folder, "-in", "in.frames", ranks=ranks)
    errors = {}
    for number, (name, _, frame) in enumerate(jobs):
        energy, force, stress = np.split(np.loadtxt(folder / str(number), ndmin=2), [1, 4], axis=1)
        rotation = _cell(frame)[1]
        virial = -stress[:, np.argsort(_CENTROID_ORDER)].reshape(-1, 3, 3) / _BARS
        results = {
            "atom_energy": energy,
            "force": force @ rotation.T,
            "atom_virial": rotation @ virial @ rotation.T,
        }
        for field in results.keys() & frame.keys():
            error = abs(results[field].ravel() - frame[field].ravel()).max()
            by_field = errors.setdefault(name, {})
            by_field[field] = np.maximum(by_field.get(field, 0), error)
    return errors


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        models = [convert(Path(path), Path(scratch)) for path in sys.argv[1:]]
        for rank_count in range(1, 5):
            for file, by_field in largest_errors(Path(scratch), models, rank_count).items():
                cells = (f"{field} {error:.0e}" for field, error in sorted(by_field.items()))
                print(f"{file}, {rank_count} rank(s):", *cells)
