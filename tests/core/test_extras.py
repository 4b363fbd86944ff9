"""A missing optional dependency gives an error that says how to install it."""

import importlib.metadata
import subprocess
import sys

import pytest

from tenon.core.extras import require


def test_a_missing_extra_names_its_own_packages(monkeypatch):
    requirements = ["numpy>=2", 'a>=1.5; extra == "md"', "b ; extra == 'md'", 'c; extra == "mpi"']
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: requirements)
    with pytest.raises(ImportError, match=r"This needs the md extra.*`pip install 'a>=1.5' b`, or"):
        require("tenon.nowhere", "md", "This")


def test_tenon_imports_without_extras_and_using_one_names_the_install_command():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "ase", "PIL", "huggingface_hub", "mpi4py"]))
        from tenon import *
        import tenon
        for use in ("onnx.load", "md.Calculator", "vision.read_photo('x')"):
            try:
                eval(f"tenon.{use}")
            except ImportError as error:
                print(error)
    """
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    for line, extra in zip(lines, ["onnx", "md", "vision"], strict=True):
        assert f'`pip install ".[{extra}]"`' in line
