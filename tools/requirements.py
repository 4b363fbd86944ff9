"""Prints the requirements of an extra, or of `build`, so that pip installs them without a build."""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
PROJECT = SETTINGS["project"]


def requirements(extra: str) -> Iterator[str]:
    groups = PROJECT["optional-dependencies"] | {"build": SETTINGS["build-system"]["requires"]}
    for line in groups[extra]:
        name, _, inner = line.removesuffix("]").partition("[")
        if name != PROJECT["name"]:
            yield line
            continue
        for part in inner.split(","):
            yield from requirements(part)


if __name__ == "__main__":
    print(*requirements(sys.argv[1]), sep="\n")
