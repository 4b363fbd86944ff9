"""The learning curve, in the columns of DeePMD-kit's lcurve.out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tenon.core.arrays import Array
from tenon.core.files import replace_atomically


def header(terms: Iterable[str], validates: bool) -> str:
    names = ["rmse", *(f"rmse_{term}" for term in terms)]
    sets = ("val", "trn")[not validates :]
    columns = "".join("  " + "".join(f" {f'{name}_{x}':>11}" for x in sets) for name in names)
    return (
        f"# step {columns}   {'lr':8}\n"
        "# If there is no available reference data, rmse_*_{val,trn} will print nan\n"
    )


def row(step: int, errors: Sequence[Array], rate: float) -> str:
    """`errors` has those of the validation data, if any, and then those of the training data."""
    pairs = zip(*errors, strict=True)
    columns = "".join("  " + "".join(f" {x:11.2e}" for x in pair) for pair in pairs)
    return f"{step:7d}{columns}   {rate:8.1e}\n"


class Curve:
    """A file that starts as `text`. What a killed run wrote after that is dropped."""

    def __init__(self, path: Path, text: str, tell: Callable[[str], None]) -> None:
        self._path, self.text = path, text
        if path.exists() and not path.is_file():
            return
        if path.exists() and not (text and path.read_bytes().startswith(text.encode())):
            backups = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
            backup = path.rename(next(name for name in backups if not name.exists()))
            tell(f"The earlier {path} is now {backup}.")
        with replace_atomically(path) as file:
            file.write(text.encode())

    def add(self, line: str) -> None:
        self.text += line
        with self._path.open("ab") as file:
            file.write(line.encode())
