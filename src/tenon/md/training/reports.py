"""Writes the results of a test in the lines and files of DeePMD-kit's `dp test`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tenon.core.files import replace_atomically
from tenon.md.training.evaluation import UNITS, Comparisons, SystemTest, comment_text, mae_and_rmse

# For each quantity, the titles of its MAE and of its RMSE.
_TITLES = {
    "energy": ("Energy MAE", "Energy RMSE"),
    "energy/atom": ("Energy MAE/Natoms", "Energy RMSE/Natoms"),
    "force": ("Force  MAE", "Force  RMSE"),
    "weighted force": ("Force weighted MAE", "Force weighted RMSE"),
    "virial": ("Virial MAE", "Virial RMSE"),
    "virial/atom": ("Virial MAE/Natoms", "Virial RMSE/Natoms"),
    "stress": ("Stress MAE", "Stress RMSE"),
    "atom energy": ("Atomic ener MAE", "Atomic ener RMSE"),
}
_COMPONENTS = [row + column for row in "xyz" for column in "xyz"]
# For each quantity, its file's suffix, and the names of its columns.
_DETAIL_FILES = {
    "energy": (".e.out", ["e"]),
    "energy/atom": (".e_peratom.out", ["e"]),
    "force": (".f.out", ["fx", "fy", "fz"]),
    "virial": (".v.out", [f"v{name}" for name in _COMPONENTS]),
    "virial/atom": (".v_peratom.out", [f"v{name}" for name in _COMPONENTS]),
    "stress": (".s.out", [f"s{name}" for name in _COMPONENTS]),
}


def format_errors(comparisons: Comparisons) -> Iterator[str]:
    for name, titles in _TITLES.items():
        if name in comparisons:
            for title, error in zip(titles, mae_and_rmse(comparisons[name]), strict=True):
                yield f"{title:19}: {error:e} {UNITS[name]}"


def write_details(prefix: Path, tests: Sequence[SystemTest]) -> None:
    """Writes a table for each quantity: the labels, and then the predictions.

    As in DeePMD-kit, zeros stand for a missing label, and the stress is written only if it has one.
    """
    for name, (suffix, columns) in _DETAIL_FILES.items():
        included = [test for test in tests if name != "stress" or name in test.comparisons]
        if not included:
            continue
        unit = f" ({UNITS[name]})" if name == "stress" else ""
        titles = " ".join(f"{side}_{column}" for side in ("data", "pred") for column in columns)
        system_name = comment_text(included[0].system.name)
        with replace_atomically(prefix.with_suffix(suffix)) as file:
            file.write(f"# {system_name}{unit}: {titles}\n".encode())
            for test in included:
                np.savetxt(file, np.hstack(test.pairs[name].reshape(2, -1, len(columns))))
