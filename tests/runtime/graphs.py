"""Builds graphs and files by hand, as docs/format.md specifies them, without the tracer."""

import copy
import json

import numpy as np

import tenon as tn
from tenon import _runtime
from tenon.core.dtypes import DTYPES
from tenon.core.layout import dense_layout
from tenon.io.safetensors import write_tensors

_LIST_KEYS = "sizes guards values inputs constants nodes outputs updates"
NO_WINDOW = {"kernel": [], "stride": [], "padding": [], "dilation": [], "count_include_pad": 0}


class Graph:
    """A graph's JSON under construction. Methods take and return values as their indices."""

    def __init__(self):
        self.json = {"ops": {}, "plugins": {}, **{key: [] for key in _LIST_KEYS.split()}}
        self.tensors = {}

    def _add(self, key, item):
        self.json[key].append(item)
        return len(self.json[key]) - 1

    def size(self, *instruction):
        return {"size": self._add("sizes", list(instruction))}

    def guard(self, size, test, text):
        self._add("guards", {**size, "is": test, "text": text})

    def value(self, shape, dtype="float32", order=None):
        order = list(order or range(len(shape)))
        name = f"v{len(self.json['values'])}"
        return self._add("values", {"name": name, "dtype": dtype, "shape": shape, "order": order})

    def input(self, name, shape, dtype="float32"):
        self._add("inputs", {"name": name, "value": (value := self.value(shape, dtype))})
        return value

    def constant(self, array):
        value = self.value(list(array.shape), array.dtype.name)
        self.tensors[f"c{value}"] = tn.tensor(array)
        self._add("constants", {"value": value, "tensor": f"c{value}"})
        return value

    def node(self, op, inputs, outputs, **attributes):
        keys = {k: attributes.pop(k) for k in ("constant", "overwrites") if k in attributes}
        self.json["ops"][op] = 1
        node = {"op": op, "inputs": inputs, "outputs": outputs, "attributes": attributes}
        self._add("nodes", node | keys)

    def op(self, op, inputs, shape=None, dtype=None, order=None, **attributes):
        """Add a node with one output, which by default has its first input's dtype and shape."""
        first = self.json["values"][inputs[0]] if inputs else {"dtype": "float32"}
        shape = first["shape"] if shape is None else shape
        value = self.value(copy.deepcopy(shape), dtype or first["dtype"], order)
        self.node(op, inputs, [value], **attributes)
        return value

    def returns(self, *values):
        for value in values:
            self._add("outputs", {"name": f"out{len(self.json['outputs'])}", "value": value})
        return self

    def update(self, input_index, value):
        self._add("updates", {"input": input_index, "value": value})
        return self

    def model(self, use_onednn=True, threads=1):
        return _runtime.Model(json.dumps(self.json), self.tensors, threads, use_onednn)

    def session(self, threads=1):
        return _runtime.Session(self.model(threads=threads))

    def run(self, *inputs):
        return run(self.session(), *inputs)

    def steps(self, *inputs):
        """The names of the kernels that a run on these inputs calls, in order."""
        return [op for op, _, _ in self.session().steps(tensors(inputs))]

    def save(self, path, **metadata):
        all_metadata = {"tenon.format": "1", "tenon.graph": json.dumps(self.json)} | metadata
        with path.open("wb") as file:
            write_tensors(file, self.tensors, all_metadata)
        return path


def floats(*shape, seed=0):
    """A random float32 array that depends only on its shape and `seed`."""
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def tensors(arrays):
    return [x if isinstance(x, tn.Tensor) else tn.tensor(x) for x in arrays]


def layout(code, shape, order):
    """The callback with which a session makes the layouts of its outputs."""
    return dense_layout(DTYPES[code], shape, order)


def run(session, *inputs):
    return [y.numpy() for y in session.run(tensors(inputs), layout, True)]


def load(path):
    return _runtime.Model.load(bytes(path), 1, True)


def window(axes, stride=1, padding=0):
    """The attributes of a sliding window over `axes` spatial axes."""
    return {"stride": [stride] * axes, "padding": [padding] * axes, "dilation": [1] * axes}


def set_at_path(document, path, value):
    """Replace the item of a JSON document that the keys in `path` lead to."""
    *parents, last = path
    for key in parents:
        document = document[key]
    document[last] = value


def walk_json(document, path=()):
    """Yield the path and the value of every item in a JSON document, at any depth."""
    if isinstance(document, dict | list):
        for key, value in document.items() if isinstance(document, dict) else enumerate(document):
            yield (*path, key), value
            yield from walk_json(value, (*path, key))


def mutate(document, rng):
    """A copy of a graph's JSON with one item replaced at random."""
    document = copy.deepcopy(document)
    # Most mutations keep the structure valid, so that only an op's schema or check can catch them.
    field = rng.choice(["attributes", "attributes", "shape", "inputs", "dtype", "op", None])
    candidates = [
        (path, value) for path, value in walk_json(document) if not field or field in path
    ]
    path, old = rng.choice(candidates)
    same_type = [value for _, value in candidates if type(value) is type(old)]
    choices = [rng.choice(same_type), rng.choice(same_type), rng.choice([None, [], {}, "", 0.5])]
    if isinstance(old, int):
        extreme = rng.choice([-(2**63), 2**63 - 1, 2**64, 2**40, 2**31, -1, 0])
        choices += [old - 1, old + 1, 2 * old, extreme]
    if isinstance(old, list):
        choices += [old[1:], old + old[-1:], old[::-1]]
    if field == "dtype":
        choices += ["float64", "bfloat16", "bool", "int8"]
    set_at_path(document, path, copy.deepcopy(rng.choice(choices)))
    return document
