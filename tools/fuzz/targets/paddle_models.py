"""Paddle's programs and their weights. A mutant that loads is also run."""

import functools

import tenon as tn
from tests.paddle.saved_models import unpack_model
from tests.runtime.graphs import floats
from tools.fuzz import mutations
from tools.fuzz.targets.base import Target


def _run(program, weights):
    predictor = tn.paddle.create_predictor(tn.paddle.Config(program, weights))
    return predictor.run([floats(1, 4, 6, 8)])


def targets(folder):
    """The seeds have no loop, since a mutant of a loop may rightly never end."""
    for name, label, share, mutation in [
        ("norms.pdmodel", "bytes", 3, mutations.raw),
        ("norms.json", "bytes", 3, mutations.raw),
        ("norms.json", "values", 3, mutations.json_values),
    ]:
        program = unpack_model(name, folder)
        weights = program.with_suffix(".pdiparams")
        read = functools.partial(_run, weights=weights)
        yield Target(f"paddle-{name}:{label}", share, program.read_bytes(), mutation, read)
    read = functools.partial(_run, program)
    yield Target("paddle-norms.pdiparams:bytes", 2, weights.read_bytes(), mutations.raw, read)
