"""The program that the pair style runs for a model that it cannot use as it is.

It prints the path of the converted file, or else the error, and then its status is 1.
"""

import argparse
import hashlib
import os
import sys
from pathlib import Path

import tenon.md
from tenon.core import installed
from tenon.core.errors import ModelFileError, TenonError
from tenon.md.lammps.cache import cached

_NAME = "model.tenon"


def converted(model: Path, precision: str | None, tabulate: bool) -> Path:
    digest = _digest(model)

    def make(folder: Path) -> None:
        tenon.md.Potential.load(model, precision=precision, tabulate=tabulate).save(folder / _NAME)
        if _digest(model) != digest:
            raise ModelFileError(f"{model}: it changed while it was read. Run again.")

    # Builds from a repository can differ and have one version.
    code = [*installed.LIBRARY.parent.rglob("*.so"), *Path(__file__).parents[1].rglob("*.py")]
    build = (tenon.__version__, max(path.stat().st_mtime for path in code))
    return cached("model", (digest, precision, tabulate, build), make) / _NAME


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--precision")
    parser.add_argument("--tabulate", action="store_true")
    try:
        reply, status = str(converted(**vars(parser.parse_args()))), 0
    except (TenonError, OSError) as error:
        reply, status = str(error), 1
    sys.stdout.buffer.write(os.fsencode(reply))
    return status


if __name__ == "__main__":
    sys.exit(main())
