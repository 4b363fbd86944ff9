"""Tiny models that Paddle 3.2.2 saved in both formats, with the answers of its predictor.

Each has a folder in the archive, named like `loop.json` or `loop.pdmodel`. Its `answers.json` lists
runs, each with its inputs, and with the dtype, the shape and evenly spaced elements of each output.
The call stacks that Paddle stores in a `.pdmodel` are emptied.
"""

import functools
import json
import tarfile
from pathlib import Path

import numpy as np


@functools.cache
def _read_archive():
    with tarfile.open(Path(__file__).with_name("models.tar.xz")) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def model_names():
    return sorted({name.partition("/")[0] for name in _read_archive()})


def unpack_model(name, folder):
    """Write a model's folder into `folder`, and return the path of its program."""
    (folder / name).mkdir(exist_ok=True)
    for path, data in _read_archive().items():
        if path.startswith(f"{name}/"):
            (folder / path).write_bytes(data)
    return folder / name / f"inference{Path(name).suffix}"


def recorded_runs(name):
    """The inputs of each run, with what `assert_matches` takes."""
    for run in json.loads(_read_archive()[f"{name}/answers.json"]):
        inputs = {key: np.array(values, dtype) for key, (dtype, values) in run["inputs"].items()}
        yield inputs, run["outputs"]


def assert_matches(outputs, answers):
    assert list(outputs) == list(answers)
    for name, (dtype, shape, samples) in answers.items():
        actual = np.asarray(outputs[name])
        assert (actual.dtype.name, list(actual.shape)) == (dtype, shape), name
        indices = np.linspace(0, actual.size - 1, len(samples)).astype(int)
        np.testing.assert_allclose(actual.ravel()[indices], samples, 1e-4, 1e-5, err_msg=name)
