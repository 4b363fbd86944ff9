"""Tenon's, PyTorch's and Paddle's checkpoints, and the index of a sharded one."""

import functools

import numpy as np

import tenon as tn
from tools.fuzz import mutations
from tools.fuzz.targets.base import TESTS, Target


def _own_checkpoints(scratch):
    weights = {"w": tn.ones(2, 3), "flags": tn.ones(2).bool(), "none": tn.ones(0, 2).half()}
    tn.save(
        {"model": weights, "state": [(1, 0.5, None), {3: float("inf")}], "a": np.uint32([1])},
        scratch,
    )
    data, structure = scratch.read_bytes(), mutations.metadata("tenon.checkpoint")
    yield Target("checkpoint:bytes", 50, data, mutations.raw, tn.load)
    yield Target("checkpoint:header", 40, data, mutations.header, tn.load)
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
        data = (TESTS / "io" / "foreign" / name.partition(":")[0]).read_bytes()
        yield Target(f"foreign-{name}", share, data, mutation, read)
    tn.save({"a": tn.ones(1)}, scratch.with_name("1.safetensors"))
    tn.save({"b": tn.ones(2)}, scratch.with_name("2.safetensors"))
    path = scratch.with_name("index")
    index = b'{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}'
    yield Target("foreign-index:bytes", 3, index, mutations.raw, tn.load, path)
    yield Target("foreign-index:values", 3, index, mutations.json_values, tn.load, path)


def targets(folder):
    yield from _own_checkpoints(folder / "original")
    yield from _foreign_checkpoints(folder / "original")
