"""Writes the learning curve, with the columns of DeePMD-kit's lcurve.out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tenon.core.arrays import Array
from tenon.core.files import replace_atomically


def format_header(terms: Iterable[str], has_validation: bool) -> str:
    names = ["rmse", *(f"rmse_{term}" for term in terms)]
    sets = ("val", "trn") if has_validation else ("trn",)
    columns = ""
    for name in names:
        titles = [f"{name}_{data_set}" for data_set in sets]
        columns += "  " + "".join(f" {title:>11}" for title in titles)
    return (
        f"# step {columns}   {'lr':8}\n"
        "# If there is no available reference data, rmse_*_{val,trn} will print nan\n"
    )


def format_row(step: int, errors: Sequence[Array], rate: float) -> str:
    """Formats one line. `errors` holds the validation errors, if any, then the training errors."""
    pairs = zip(*errors, strict=True)
    columns = "".join("  " + "".join(f" {x:11.2e}" for x in pair) for pair in pairs)
    return f"{step:7d}{columns}   {rate:8.1e}\n"


class LearningCurve:
    """The learning curve's file, which is reset to `text`, the curve saved in the checkpoint.

    Lines that a killed run wrote after the checkpoint are dropped. A file from another run is
    renamed, not overwritten.
    """

    def __init__(self, path: Path, text: str, log: Callable[[str], None]) -> None:
        self._path = path
        self.text = text
        # A device such as /dev/null is only appended to.
        if path.exists() and not path.is_file():
            return
        if path.exists() and not (text and path.read_bytes().startswith(text.encode())):
            backups = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
            backup = path.rename(next(name for name in backups if not name.exists()))
            log(f"Renamed the existing {path} to {backup}.")
        with replace_atomically(path) as file:
            file.write(text.encode())

    def add(self, line: str) -> None:
        self.text += line
        with self._path.open("ab") as file:
            file.write(line.encode())
