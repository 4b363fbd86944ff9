"""Tiny frozen graphs with random weights, and DeePMD-kit 3.2.0's results for them.

A name that ends in a version was frozen by that release, and the others by 3.2.0. `answers.npz`
holds two frames, and each model's atomic energies and forces on them. The frame `open` leaves slots
empty, and in `dense` the atoms have more neighbours than slots.
"""

import lzma
from pathlib import Path

import numpy as np

from tenon.md.formats.frozen_graph import read_frozen_graph

MODELS = Path(__file__).with_name("frozen_graphs")
ANSWERS = dict(np.load(MODELS / "answers.npz"))
NAMES = sorted(
    name
    for path in MODELS.glob("*.pb.xz")
    if f"open/{(name := path.name.removesuffix('.pb.xz'))}" in ANSWERS
)


def content(name):
    return lzma.decompress((MODELS / f"{name}.pb.xz").read_bytes())


def read_model(name):
    return read_frozen_graph(content(name))


def evaluate(potential, frame):
    """Returns each atom's energy and force, in the layout of the answers."""
    fitting = potential.config.fitting
    counts = {"fparam": fitting.numb_fparam, "aparam": fitting.numb_aparam}
    parameters = {key: ANSWERS[f"{frame}/{key}"] for key, count in counts.items() if count}
    inputs = (ANSWERS.get(f"{frame}/{key}") for key in ("coord", "box", "types"))
    result = potential.evaluate(*inputs, **parameters)
    return np.column_stack([result.atom_energy[0], result.force[0]])


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
