"""The program that the LAMMPS pair style runs to convert a model to a `.tenon` file.

It prints the path of the converted file. On failure it prints the error and exits with status 1.
Warnings about the model go to standard error, on every run.
"""

import argparse
import hashlib
import os
import sys
import warnings
from pathlib import Path

import tenon.md
from tenon.core import install_paths
from tenon.core.cache import cached_folder
from tenon.core.errors import ModelFileError, TenonError

_MODEL_NAME = "model.tenon"
_WARNINGS_NAME = "warnings.txt"


def convert_cached(model: Path, precision: str | None, tabulate: bool, exact: bool = False) -> Path:
    """Returns the path of the converted model in the cache, converting it on first use."""
    if model.is_dir():
        # A folder has no digest. Loading it raises an error that says which file to give instead.
        tenon.md.Potential.load(model)
    digest = _file_digest(model)

    def convert_into(folder: Path) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", RuntimeWarning)
            potential = tenon.md.Potential.load(model, precision, tabulate, exact=exact)
            potential.save(folder / _MODEL_NAME)
        (folder / _WARNINGS_NAME).write_text("\n".join(str(x.message) for x in caught), "utf-8")
        if _file_digest(model) != digest:
            raise ModelFileError(f"{model}: the file changed during conversion. Run again.")

    # Two builds from a checkout can share a version number, so the key includes file times.
    installed_files = [
        *install_paths.LIBRARY.parent.rglob("*.so"),
        *Path(__file__).parents[1].rglob("*.py"),
    ]
    build_id = (tenon.__version__, max(path.stat().st_mtime for path in installed_files))
    key = (digest, precision, tabulate, exact, build_id)
    return cached_folder("model", key, convert_into) / _MODEL_NAME


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="The model file to convert.")
    parser.add_argument("--precision", help="Run the nets in float32 or float64.")
    parser.add_argument("--tabulate", action="store_true", help="Tabulate the embedding nets.")
    parser.add_argument("--exact", action="store_true", help="Keep the embedding nets.")
    options = parser.parse_args()
    try:
        converted = convert_cached(**vars(options))
        for line in converted.with_name(_WARNINGS_NAME).read_text("utf-8").splitlines():
            print(f"WARNING: pair_style tenon: {options.model}: {line}", file=sys.stderr)
        output = str(converted)
        status = 0
    except (TenonError, OSError) as error:
        output = str(error)
        status = 1
    sys.stdout.buffer.write(os.fsencode(output))
    return status


if __name__ == "__main__":
    sys.exit(main())
