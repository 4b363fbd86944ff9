"""`.tenon` files. A mutant that loads is also run."""

import functools

import numpy as np

from tenon.inference import PASSES, Predictor
from tenon.io.conversion import convert
from tenon.md import Potential
from tests.md.reference import random_config
from tests.md.torch_cases import files as torch_files
from tests.runtime.graphs import floats
from tests.runtime.test_control import doubling_graph
from tests.runtime.test_files import graph_with_every_shape_check
from tools.fuzz import mutations, onnx_seeds
from tools.fuzz.targets.base import TESTS, Target
from tools.fuzz.targets.potentials import TINY

# The ONNX seeds whose converted files have ops that no other seed has.
_CONVERTED = "bottleneck", "recurrent", "qdq", "qoperator", "low_bit", "decoder"


def _run(inputs, path, **options):
    predictor = Predictor(path, **options)
    return predictor.run({name: inputs.get(name, 0) for name in predictor.inputs})


def _graph_targets(name, share, data, inputs):
    run = functools.partial(_run, inputs)
    yield Target(f"{name}.tenon:graph", share, data, mutations.metadata("tenon.graph"), run)
    yield Target(f"{name}.tenon:header", share / 8, data, mutations.header, run)
    yield Target(f"{name}.tenon:bytes", share / 4, data, mutations.raw, run)
    # Python reads the graph too when a pass is switched off.
    in_python = functools.partial(run, disabled_passes=PASSES[:1])
    plain = mutations.metadata("tenon.graph", "tenon.plain")
    yield Target(f"{name}.tenon:python", share / 20, data, plain, in_python)


def _networks(scratch):
    data = graph_with_every_shape_check().save(scratch).read_bytes()
    yield from _graph_targets("families", 90, data, {"x": floats(2, 4, 6, 6)})
    data = doubling_graph().save(scratch).read_bytes()
    yield from _graph_targets("loops", 70, data, {"x": floats(3), "count": 4})
    for name in ("convolutions", "transformer", "sizes_from_data"):
        path = TESTS / "inference" / "format_1" / f"{name}.tenon"
        inputs = dict(np.load(path.with_suffix(".npz")))
        yield from _graph_targets(name, 25, path.read_bytes(), inputs)
    source = scratch.with_suffix(".onnx")
    for name in _CONVERTED:
        model, inputs = onnx_seeds.seeds()[name]
        source.write_bytes(model.SerializeToString())
        convert(source, scratch)
        yield from _graph_targets(f"converted-{name}", 25, scratch.read_bytes(), inputs)


def _potentials(scratch):
    Potential(random_config(0, **TINY)).save(scratch)
    data, settings = scratch.read_bytes(), mutations.metadata("md.se_e2_a")
    rows = {
        "vectors": floats(2, 3, 3).astype(np.float64),
        "counts": np.int32([[1, 2], [0, 1]]),
        "parameters": np.ones((2, 1)),
    }
    rows = {f"{name}_{atom_type}": x for name, x in rows.items() for atom_type in range(2)}
    yield from _graph_targets("potential", 20, data, rows)
    yield Target("potential.tenon:settings", 10, data, settings, Potential.load)
    yield Target("potential.tenon:tensors", 5, data, mutations.header, Potential.load)

    scratch.write_bytes(torch_files("v2")["pth"])
    Potential.load(scratch).save(scratch)
    data, slots = scratch.read_bytes(), Predictor(scratch).inputs["vectors"].shape[1]
    rows = {
        "vectors": floats(2, slots, 3).astype(np.float64),
        "neighbour_types": np.int32([[0, 1] + [-1] * (slots - 2)] * 2),
        "atom_types": np.int32([1, 0]),
    }
    run = functools.partial(_run, rows)
    yield Target("mixed.tenon:graph", 10, data, mutations.metadata("tenon.graph"), run)
    yield Target("mixed.tenon:model", 10, data, mutations.metadata("md.model"), Potential.load)
    yield Target("mixed.tenon:tensors", 5, data, mutations.header, Potential.load)


def targets(folder):
    yield from _networks(folder / "original")
    yield from _potentials(folder / "original")
