"""ONNX models, their external data, and their entries in the cache. A mutant is also run."""

import contextlib
import copy
import functools
import os
from pathlib import Path

import numpy as np
import onnx

import tenon as tn
from tenon.core import cache
from tools.fuzz import mutations, onnx_mutations, onnx_seeds
from tools.fuzz.targets.base import Target, file_target


@contextlib.contextmanager
def _allowing_huge_results(path):
    """A valid model may pad or resize beyond any memory. Only reading it must fit the limit."""
    try:
        yield
    except MemoryError as error:
        tn.onnx.load(path)
        raise tn.TenonError(error) from None


def _run(inputs, path):
    with _allowing_huge_results(path):
        session = tn.onnx.InferenceSession(path)
        return session.run(None, {x.name: inputs.get(x.name, 0) for x in session.get_inputs()})


def _run_module(inputs, path):
    with _allowing_huge_results(path):
        return tn.onnx.load(path)(*inputs.values())


def _single_files():
    for name, (model, inputs) in onnx_seeds.seeds().items():
        data, run = model.SerializeToString(), functools.partial(_run, inputs)
        run_module = functools.partial(_run_module, inputs)
        yield Target(f"onnx-{name}:nodes", 6, data, onnx_mutations.nodes, run)
        yield Target(f"onnx-{name}:module", 3, data, onnx_mutations.nodes, run_module)
        yield Target(f"onnx-{name}:bytes", 6, data, mutations.raw, run)


def _external_data(folder):
    model, inputs = onnx_seeds.seeds()["qdq"]
    path, data = folder / "external.onnx", folder / "external.data"
    options = {"location": data.name, "size_threshold": 32}
    onnx.save(copy.deepcopy(model), path, save_as_external_data=True, **options)

    def run(_):
        return _run(inputs, path)

    yield file_target("onnx-external:entries", 4, path, onnx_mutations.external_data, run)
    yield file_target("onnx-external:data", 1, data, mutations.raw, run)


def _cache_entries(folder):
    model, inputs = onnx_seeds.seeds()["recurrent"]
    path, entries = folder / "cached.onnx", Path(os.environ["XDG_CACHE_HOME"], "tenon", "models")
    path.write_bytes(model.SerializeToString())
    older = set(entries.glob("*"))
    expected = _run(inputs, path)
    (entry,) = set(entries.glob("*")) - older
    ((_, content),) = cache.read_entries("models", entry.name, 1)

    def check_results(_):
        np.testing.assert_equal(_run(inputs, path), expected)

    def run_with_valid_checksum(mutant):
        cache.write_entry("models", entry.name, mutant.read_bytes(), 1 << 20)
        return _run(inputs, path)

    yield file_target("cache:bytes", 1, entry, mutations.raw, check_results)
    for label, mutation in [
        ("graph", mutations.metadata("optimized")),
        ("signature", mutations.metadata("signature")),
        ("locations", mutations.metadata("locations")),
    ]:
        yield Target(f"cache:{label}", 1, content, mutation, run_with_valid_checksum)


def targets(folder):
    yield from _single_files()
    yield from _external_data(folder)
    yield from _cache_entries(folder)
