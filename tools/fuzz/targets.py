"""The fuzzer's targets. Each is a seed file, a mutation, a reader, and a share of the mutants."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf import text_format

import tenon as tn
from tenon.inference import PASSES, Predictor
from tenon.md import Potential, formats
from tenon.md.formats import graphdef
from tests.md.formats_cases import content
from tests.md.reference import random_config
from tests.md.torch_cases import files as torch_files
from tests.paddle.saved_models import unpack_model
from tests.runtime.graphs import floats
from tests.runtime.test_control import doubling_graph
from tests.runtime.test_files import graph_with_every_shape_check
from tools.fuzz import mutations

KEPT = Path(__file__).parents[2] / "tests" / "inference" / "format_1"
FOREIGN = Path(__file__).parents[2] / "tests" / "io" / "foreign"
TINY = dict(sel=(1, 2), neuron=(2,), axis_neuron=1, fitting_neuron=(2,), numb_fparam=1)


class Target(NamedTuple):
    name: str
    # The target's relative share of the mutants. Slow readers get few.
    share: float
    original: bytes
    mutation: Callable
    read: Callable[[Path], object]


def _run(inputs, path, **options):
    predictor = Predictor(path, **options)
    return predictor.run({name: inputs.get(name, 0) for name in predictor.inputs})


def _models(scratch):
    families = graph_with_every_shape_check().save(scratch).read_bytes(), {"x": floats(2, 4, 6, 6)}
    loops = doubling_graph().save(scratch).read_bytes(), {"x": floats(3), "count": 4}
    seeds = {"families": (*families, 170), "loops": (*loops, 120)}
    for name in ("convolutions", "transformer", "sizes_from_data"):
        path = KEPT / f"{name}.tenon"
        seeds[name] = path.read_bytes(), dict(np.load(path.with_suffix(".npz"))), 35
    Potential(random_config(0, **TINY)).save(scratch)
    rows = {
        "vectors": floats(2, 3, 3).astype(np.float64),
        "counts": np.int32([[1, 2], [0, 1]]),
        "parameters": np.ones((2, 1)),
    }
    rows = {f"{name}_{kind}": x for name, x in rows.items() for kind in range(2)}
    seeds["potential"] = (potential := scratch.read_bytes(), rows, 20)
    for name, (data, inputs, share) in seeds.items():
        run = functools.partial(_run, inputs)
        graph, plain = (
            mutations.metadata("tenon.graph"),
            mutations.metadata("tenon.graph", "tenon.plain"),
        )
        yield Target(f"{name}.tenon:graph", share, data, graph, run)
        yield Target(f"{name}.tenon:header", share / 8, data, mutations.header, run)
        yield Target(f"{name}.tenon:bytes", share / 4, data, mutations.raw, run)
        # Python reads the graph too when a pass is switched off.
        in_python = functools.partial(run, disabled_passes=PASSES[:1])
        yield Target(f"{name}.tenon:python", share / 20, data, plain, in_python)
    settings = mutations.metadata("md.se_e2_a")
    yield Target("potential.tenon:settings", 10, potential, settings, Potential.load)
    yield Target("potential.tenon:tensors", 5, potential, mutations.header, Potential.load)
    scratch.write_bytes(torch_files("v2")["pth"])
    Potential.load(scratch).save(scratch)
    mixed, model = scratch.read_bytes(), mutations.metadata("md.model")
    yield Target("mixed.tenon:model", 10, mixed, model, Potential.load)
    yield Target("mixed.tenon:tensors", 5, mixed, mutations.header, Potential.load)


def _checkpoints(scratch):
    weights = {"w": tn.ones(2, 3), "flags": tn.ones(2).bool(), "none": tn.ones(0, 2).half()}
    tn.save(
        {"model": weights, "state": [(1, 0.5, None), {3: float("inf")}], "a": np.uint32([1])},
        scratch,
    )
    data, structure = scratch.read_bytes(), mutations.metadata("tenon.checkpoint")
    yield Target("checkpoint:bytes", 80, data, mutations.raw, tn.load)
    yield Target("checkpoint:header", 60, data, mutations.header, tn.load)
    yield Target("checkpoint:structure", 30, data, structure, tn.load)


def _load_and_touch(path, **options):
    """Load a checkpoint, and read the corners of each tensor, where a bad view would end."""
    values = [tn.load(path, **options)]
    for value in values:
        if isinstance(value, tn.Tensor) and value.numel():
            value[(0,) * value.ndim].item(), value[(-1,) * value.ndim].item()
        elif isinstance(value, dict | list | tuple) and len(values) < 10_000:
            values += value.values() if isinstance(value, dict) else value


def _foreign_checkpoints(scratch):
    mapped = functools.partial(_load_and_touch, mmap=True)
    for name, share, mutation, read in [
        ("torch_zip.pt:bytes", 20, mutations.raw, _load_and_touch),
        ("torch_zip.pt:mapped", 10, mutations.raw, mapped),
        ("torch_zip.pt:pickle", 10, mutations.pickle, _load_and_touch),
        ("torch_zip.pt:opcodes", 30, mutations.opcodes, _load_and_touch),
        ("torch_legacy.pt:bytes", 20, mutations.raw, _load_and_touch),
        ("linear.pdparams:bytes", 10, mutations.raw, _load_and_touch),
        ("nested.pdopt:opcodes", 20, mutations.opcodes, _load_and_touch),
    ]:
        data = (FOREIGN / name.partition(":")[0]).read_bytes()
        yield Target(f"foreign-{name}", share, data, mutation, read)
    tn.save({"a": tn.ones(1)}, scratch.with_name("1.safetensors"))
    tn.save({"b": tn.ones(2)}, scratch.with_name("2.safetensors"))
    index = b'{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}'
    yield Target("foreign-index:bytes", 3, index, mutations.raw, tn.load)
    yield Target("foreign-index:values", 3, index, mutations.json_values, tn.load)


def _potentials(scratch):
    formats.write(random_config(0, **TINY), path := scratch.with_suffix(".yaml"))
    text = text_format.MessageToBytes(graphdef.parse(content("compressed.pb")))
    for name, share, data, mutation in [
        ("pb:bytes", 30, content("options.pb"), mutations.raw),
        ("pb:nodes", 5, content("options.pb"), mutations.nodes),
        ("pb:nodes-of-tables", 5, content("float32-compressed.pb"), mutations.nodes),
        ("pb:text", 0.2, text, mutations.words),
        ("pth:bytes", 20, content("options.pth"), mutations.raw),
        ("pth:pickle", 30, content("compressed.pth"), mutations.pickle),
        ("pth:dpa1", 10, torch_files("v2")["pth"], mutations.pickle),
        ("pt:pickle", 10, torch_files("hybrid")["pt"], mutations.pickle),
        ("yaml:bytes", 20, path.read_bytes(), mutations.raw),
        ("yaml:words", 8, path.read_bytes(), mutations.words),
        ("dp:bytes", 0.3, content("compressed.dp"), mutations.raw),
    ]:
        yield Target(name, share, data, mutation, Potential.load)


def _run_paddle(program, weights):
    predictor = tn.paddle.create_predictor(tn.paddle.Config(program, weights))
    return predictor.run([floats(1, 4, 6, 8)])


def _paddle_models(scratch):
    """The seeds have no loop, since a mutant of a loop may rightly never end."""
    for name, label, share, mutation in [
        ("norms.pdmodel", "bytes", 3, mutations.raw),
        ("norms.json", "bytes", 3, mutations.raw),
        ("norms.json", "values", 3, mutations.json_values),
    ]:
        program = unpack_model(name, scratch.parent)
        weights = program.with_suffix(".pdiparams")
        read = functools.partial(_run_paddle, weights=weights)
        yield Target(f"paddle-{name}:{label}", share, program.read_bytes(), mutation, read)
    read = functools.partial(_run_paddle, program)
    yield Target("paddle-norms.pdiparams:bytes", 2, weights.read_bytes(), mutations.raw, read)


def targets(folder):
    makers = _models, _checkpoints, _foreign_checkpoints, _paddle_models, _potentials
    return [t for make in makers for t in make(folder / "original")]
