"""Data and programs from outside the checkout. A test that lacks one skips, or fails in CI."""

import os
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

import pytest

from tenon import _runtime


def unavailable(reason: str) -> NoReturn:
    if os.environ.get("CI"):
        pytest.fail(f"CI must run this test, but {reason}", pytrace=False)
    pytest.skip(reason)


def shared(name: str) -> Path:
    """Other projects' potentials and data, from a folder `shared` beside the checkout.

    A clone need not have that folder, even in CI. If it is there, it must be complete.
    """
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared, with other projects' potentials")
    path = folder / name
    if not path.exists():
        unavailable(f"../shared/{name} is missing")
    return path


def _own_python(name: str, title: str) -> Path:
    path = Path(__file__).resolve().parents[1] / f"build/{name}/bin/python"
    if not path.exists():
        unavailable(f"{title} is not installed. Run `make {name}`")
    return path


def deepmd_python() -> Path:
    """The interpreter of DeePMD-kit's own environment."""
    return _own_python("deepmd", "DeePMD-kit")


def dpgen_python() -> Path:
    """The interpreter of DP-GEN's own environment."""
    return _own_python("dpgen", "DP-GEN")


def applications() -> Path:
    """The folder of the packages that `benchmarks/programs.py` uses."""
    path = Path(__file__).resolve().parents[1] / "build/apps"
    if not path.exists():
        unavailable("RapidOCR and the other applications are not installed. Run `make apps`")
    return path


def hub_model(name: str) -> Path:
    """The folder of a model from the hub, after fetching ImageNet's class names too."""
    from tenon import ModelFileError
    from tenon.vision.hub import fetch

    try:
        fetch("microsoft/resnet-50", "config.json")
        fetch(name, "config.json")
        return fetch(name, "model.safetensors").parent
    except ModelFileError as error:
        unavailable(str(error))


def fashion_mnist() -> Path:
    from examples.fashion_mnist import DATA

    if not DATA.is_dir():
        unavailable("the Debian package dataset-fashion-mnist is not installed")
    return DATA


def photo(name: str) -> Path:
    """One of the photos that scikit-image ships."""
    return Path(str(files("skimage") / "data" / name))


needs_onednn = pytest.mark.skipif(
    not _runtime.kernel_names(_runtime.Backend.onednn) and not os.environ.get("CI"),
    reason="this build has no oneDNN",
)
