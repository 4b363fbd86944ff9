"""The deviation between several models' predictions, with DeePMD-kit's arguments and results.

The first dimension of `es`, `fs` and `vs` is the model, and the second is the frame. A deviation is
the root mean square distance from the models' mean, or from the labels if those are given. With
`relative`, it is divided by that number plus the magnitude of the mean or the label.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.stand_ins.deepmd.infer.deep_pot import DeepPot

__all__ = [
    "calc_model_devi",
    "calc_model_devi_e",
    "calc_model_devi_f",
    "calc_model_devi_v",
    "write_model_devi_out",
]


def _centre(values: Array, labels: Array | None) -> Array:
    return np.mean(values, 0) if labels is None else np.reshape(labels, np.shape(values)[1:])


def _deviation(values: Array, labels: Array | None) -> Array:
    return np.sqrt(np.square(values - _centre(values, labels)).mean(0))


def calc_model_devi_e(es: Array, real_e: Array | None = None) -> Array:
    """Returns each frame's deviation of the energies `es`, of shape (models, frames, 1)."""
    return _deviation(es, real_e).squeeze(-1)


def calc_model_devi_f(
    fs: Array, real_f: Array | None = None, relative: float | None = None, atomic: bool = False
) -> tuple[Array, ...]:
    """Returns the maximum, minimum and mean over each frame's atoms, and with `atomic` all values.

    `fs` has the shape (models, frames, atoms, 3).
    """
    deviation = np.linalg.norm(_deviation(fs, real_f), axis=-1)
    if relative is not None:
        deviation /= np.linalg.norm(_centre(fs, real_f), axis=-1) + relative
    summary = deviation.max(-1), deviation.min(-1), deviation.mean(-1)
    return (*summary, deviation) if atomic else summary


def calc_model_devi_v(
    vs: Array, real_v: Array | None = None, relative: float | None = None
) -> tuple[Array, ...]:
    """Returns the maximum, minimum and root mean square over each frame's nine components.

    `vs` has the shape (models, frames, 9).
    """
    deviation = _deviation(vs, real_v)
    if relative is not None:
        deviation /= np.linalg.norm(_centre(vs, real_v), axis=-1, keepdims=True) + relative
    return deviation.max(-1), deviation.min(-1), np.linalg.norm(deviation, axis=-1) / 3


def calc_model_devi(
    coord: Any,
    box: Any,
    atype: Any,
    models: Sequence[DeepPot],
    fname: str | os.PathLike[str] | None = None,
    frequency: int = 1,
    mixed_type: bool = False,
    fparam: Any = None,
    aparam: Any = None,
    real_data: Mapping[str, Array] | None = None,
    atomic: bool = False,
    relative: float | None = None,
    relative_v: float | None = None,
) -> Array:
    """Returns a row of the model deviation table for each frame, and appends them to `fname`.

    The columns are the step, three for the virial per atom, three for the force, one for the energy
    per atom, and with `atomic` one for each atom's force. The energy and the virial in `real_data`
    are per atom too.
    """
    options = {"fparam": fparam, "aparam": aparam, "mixed_type": mixed_type}
    results = [model.eval(coord, box, atype, **options) for model in models]
    energies, forces, virials = map(np.stack, zip(*results, strict=True))
    frames, atoms = forces.shape[1:3]
    real_e = real_f = real_v = None
    if real_data is not None:
        real_e, real_f, real_v = (real_data[name] for name in ("energy", "force", "virial"))
    force_columns = calc_model_devi_f(forces, real_f, relative, atomic)
    table = np.column_stack(
        [
            np.arange(frames) * frequency,
            *calc_model_devi_v(virials / atoms, real_v, relative_v),
            *force_columns[:3],
            calc_model_devi_e(energies / atoms, real_e),
            *force_columns[3:],
        ]
    )
    if fname:
        write_model_devi_out(table, fname, atomic=atomic)
    return table


def write_model_devi_out(
    devi: Array, fname: str | os.PathLike[str], header: str = "", atomic: bool = False
) -> Array:
    """Appends the table `devi` to the file, after a comment with `header` and the column names."""
    names = [f"{statistic}_devi_{x}" for x in "vf" for statistic in ("max", "min", "avg")]
    names += ["devi_e", "atm_devi_f(N)"] if atomic else ["devi_e"]
    titles = f"{'step':10}" + "".join(f"{name:19}" for name in names)
    formats = ["%12d", *["%19.6e"] * (devi.shape[1] - 1)]
    with open(fname, "ab") as file:
        np.savetxt(file, devi, formats, delimiter="", header=f"{header}\n{titles}")
    return devi
