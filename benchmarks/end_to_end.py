"""Whole processes of unmodified programs, under `tenon exec` and on their own engines."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks import programs
from benchmarks.harness import ROOT, TENON, Entrant, Row
from benchmarks.paddle_models import PADDLE, PADDLE_PYTHON

_FOLDER = ROOT / "build" / "benchmarks"
# The number of pages, batches or paragraphs in a process.
_INPUTS = 5
# The largest difference from a program's results on its own engine. Piper's sound peaks at 1.
_TOLERANCES = {"boxes": 0, "scores": 1e-4, "vectors": 1e-5, "sound": 2e-3}


def rows() -> Iterator[Row]:
    for program in programs.PROGRAMS:
        peer, library, python = _own_engine(program)
        for title, is_first in (("first", True), ("later", False)):
            entrants = [
                Entrant(TENON, "tenon", under_exec, {"program": program, "is_first": is_first}),
                Entrant(peer, library, on_own_engine, {"program": program}, python=python),
            ]
            yield Row(f"tenon exec, {program}, {title} start", entrants, {peer: 1.0})


def _own_engine(program: str) -> tuple[str, str, str]:
    """The name of a program's engine, its module, and the Python that has it."""
    if program == "rapidocr-paddle":
        return PADDLE, "paddle", PADDLE_PYTHON
    return "ONNX Runtime", "onnxruntime", sys.executable


def run(
    program: str, count: int, with_tenon: bool, **variables: str
) -> tuple[programs.Results, str]:
    """Runs a program in a new process. Returns its results and its standard error."""
    prefix = [sys.executable, "-m", "tenon", "exec", sys.executable]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "results.npz")
        command = prefix if with_tenon else [_own_engine(program)[2]]
        command += ["-m", programs.__name__, program, str(count), str(output)]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
        process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{program} failed:\n{process.stderr}")
        return dict(np.load(output)), process.stderr


def assert_same_results(actual: programs.Results, expected: programs.Results) -> None:
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        if name in _TOLERANCES:
            np.testing.assert_allclose(actual[name], array, 0, _TOLERANCES[name], err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], array, err_msg=name)


def on_own_engine(_: ModuleType, program: str) -> Callable[[], object]:
    return lambda: run(program, _INPUTS, with_tenon=False)


def under_exec(_: ModuleType, program: str, is_first: bool) -> Callable[[], object]:
    """A first start finds no model in Tenon's cache, and traces each one."""
    from huggingface_hub.constants import HF_HOME

    expected = run(program, _INPUTS, with_tenon=False)[0]
    _FOLDER.mkdir(parents=True, exist_ok=True)

    def call() -> None:
        with tempfile.TemporaryDirectory(dir=_FOLDER) as empty:
            cache = {"XDG_CACHE_HOME": empty, "HF_HOME": HF_HOME} if is_first else {}
            results, notices = run(program, _INPUTS, with_tenon=True, **cache)
        assert "which Tenon refuses" not in notices, notices
        assert_same_results(results, expected)

    return call
