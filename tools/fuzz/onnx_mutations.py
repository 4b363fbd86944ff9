"""Ways to corrupt an ONNX model that leave a valid protobuf, and so get past the parser."""

import numpy as np
import onnx
from onnx import numpy_helper

from tenon.onnx.functions import walk_graphs

_EXTREMES = [-(2**63), 2**63 - 1, 2**40, -2, -1, 0, 1, 2, 3]
_ODD_FLOATS = [0, -1, 1e-30, 1e30, np.inf, np.nan]


def _odd_integer(old, rng):
    neighbours = [old + step for step in (-1, 1) if abs(old) < 2**62]
    return rng.choice(_EXTREMES + 3 * neighbours)


def _mutate_integers(values, rng):
    """Change, drop or repeat one item of a list."""
    index = rng.randrange(len(values) or 1)
    item = values[index : index + 1]
    changed = [_odd_integer(x, rng) for x in item]
    values[:] = values[:index] + rng.choice([changed, changed, [], 2 * item]) + values[index + 1 :]


def _rewire(graph, rng):
    node = rng.choice(graph.node)
    names = [x.name for x in (*graph.input, *graph.initializer)]
    names += [name for other in graph.node for name in other.output]
    edges = node.input if rng.random() < 0.85 else node.output
    index = rng.randrange(len(edges) + 1)
    replacement = rng.choice([[rng.choice(names)]] * 6 + [[""], []])
    edges[:] = edges[:index] + replacement + edges[index + 1 :]


def _change_op(graph, rng):
    node, other = rng.choices(graph.node, k=2)
    node.op_type, node.domain = other.op_type, other.domain


def _change_attribute(graph, rng):
    owners = [node for node in graph.node if node.attribute]
    if not owners:
        return
    node = rng.choice(owners)
    attribute, choice = rng.choice(node.attribute), rng.random()
    if choice < 0.1:
        node.attribute.remove(attribute)
    elif choice < 0.2:
        attribute.type = rng.choice(onnx.AttributeProto.AttributeType.values())
    elif attribute.ints:
        _mutate_integers(attribute.ints, rng)
    else:
        attribute.i, attribute.f = _odd_integer(attribute.i, rng), rng.choice(_ODD_FLOATS)
        attribute.s = rng.choice([b"", b"\xff", b"nearest", b"cubic", b"edge", b"bidirectional"])


def _change_elements(graph, rng):
    """Give an initializer other elements, another shape or another type, but keep it valid."""
    if not graph.initializer:
        return
    tensor = rng.choice(graph.initializer)
    x = np.array(numpy_helper.to_array(tensor))
    if x.size and rng.random() < 0.4:
        odd = np.array(rng.choice(_ODD_FLOATS if x.dtype.kind == "f" else _EXTREMES))
        x.flat[rng.randrange(x.size)] = odd.astype(x.dtype)
    else:
        rows = np.atleast_1d(x)
        dtype = rng.choice(["float32", "float64", "float16", "int8", "uint8", "int64", "bool"])
        reshaped = [x.T, x[None], x.ravel(), rows[:0], rows[1:], rows[..., :1], rows.repeat(2, 0)]
        x = rng.choice([*reshaped, x.astype(dtype), x.astype(dtype)])
    tensor.CopyFrom(numpy_helper.from_array(x, tensor.name))


def _change_declaration(graph, rng):
    """Change the type or the shape that an initializer, an input or an output claims to have."""
    value = rng.choice([*graph.initializer, *graph.input, *graph.output])
    changes_type, code = rng.random() < 0.4, rng.randrange(30)
    if isinstance(value, onnx.TensorProto):
        if changes_type:
            value.data_type = code
        else:
            _mutate_integers(value.dims, rng)
    elif changes_type:
        value.type.tensor_type.elem_type = code
    else:
        dims = value.type.tensor_type.shape.dim
        dim = rng.choice(dims) if dims and rng.random() < 0.8 else dims.add()
        if rng.random() < 0.7:
            dim.dim_value = _odd_integer(dim.dim_value, rng)
        else:
            dim.dim_param = rng.choice(["", "n", "a + b", "past_length"])


def nodes(data):
    """Change one part of a model's graph or of a subgraph, and sometimes the opset too."""
    changes = [_rewire, _change_attribute, _change_elements] * 3 + [_change_op, _change_declaration]

    def mutate(rng):
        model = onnx.ModelProto.FromString(data)
        graphs = [model.graph] * 3 + list(walk_graphs(model.graph))
        rng.choice(changes)(rng.choice(graphs), rng)
        if rng.random() < 0.1:
            model.opset_import[0].version = rng.randrange(32)
        return model.SerializeToString()

    return mutate


def external_data(data):
    """Change where a tensor says that its data lies, within the model's own folder."""

    def mutate(rng):
        model = onnx.ModelProto.FromString(data)
        tensor = rng.choice([x for x in model.graph.initializer if x.external_data])
        entry = rng.choice(tensor.external_data)
        if rng.random() < 0.2:
            entry.key = rng.choice(["", "offset", "length", "location", "tenon.inline"])
        elif rng.random() < 0.2:
            _mutate_integers(tensor.dims, rng)
        else:
            entry.value = str(rng.choice([*_EXTREMES, "", ".", "\0", "1e3", "x" * 300]))
        return model.SerializeToString()

    return mutate
