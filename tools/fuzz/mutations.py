"""Ways to damage a file. Each is made from the file's bytes, and then called with a `Random`."""

import json
import re
from collections import defaultdict

from tenon.md.formats import graphdef
from tests.md.formats_cases import repacked
from tests.runtime.graphs import parts

_WORDS = b"0 -1 1e999 .nan 99999999999 null true [] {} [[1]] x".split()
_EXTREMES = [-(2**63), 2**63 - 1, 2**64, 2**40, 2**31, 2**20, -1, 0]
_STRANGERS = [None, [], {}, "", 0.5, True, [[1]], "\0", "\ud800", 1e308]


def _with_other_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        place, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        removed, put = chance.choice(
            [
                *[(1, chance.randbytes(1)), (1, b"\0"), (4, b"\xff\xff\xff\x7f")] * 3,
                *[(8, data[other : other + 8])] * 2,
                *[(len(data), b""), (chance.randrange(64), b""), (0, data[other : other + 32])],
            ]
        )
        data[place : place + removed] = put
    return bytes(data)


def raw(data):
    return lambda chance: _with_other_bytes(data, chance)


def words(text):
    spans = [word.span() for word in re.finditer(rb"(?<=[:-] )[\w.+-]+", text)]

    def mutate(chance):
        start, end = chance.choice(spans)
        return text[:start] + chance.choice(_WORDS) + text[end:]

    return mutate


def nodes(data):
    """Of a TensorFlow graph."""

    def mutate(chance):
        graph = graphdef.parse(data)
        found = [node for node in graph.node if "gradients" not in node.name]
        for node in chance.sample(found, chance.choice([1, 4, 16])):
            other = chance.choice(found)
            if node.input and chance.random() < 0.7:
                node.input[chance.randrange(len(node.input))] = chance.choice([other, node]).name
            elif node.op == "Const":
                sizes = graphdef.attribute(node, "value").tensor.tensor_shape.dim
                sizes.add(size=chance.choice([-1, 0, 2, 1 << 20, 1 << 40]))
            else:
                node.op = other.op
        return graph.SerializeToString()

    return mutate


def pickle(archive):
    """Of a TorchScript archive."""
    return lambda chance: repacked(archive, "/data.pkl", lambda x: _with_other_bytes(x, chance))


def _in_json(text):
    """Changes a value or two, mostly to what stands under the same key elsewhere."""
    document, groups = json.loads(text), defaultdict(list)
    for path, value in parts(document):
        groups[next((key for key in path[::-1] if isinstance(key, str)), "")].append((path, value))
    groups = list(groups.values())

    def mutate(chance):
        undo = []
        for group in chance.sample(groups, chance.choice([1, 1, 1, 2])):
            (*parents, key), old = chance.choice(group)
            choices = [chance.choice(group)[1], chance.choice(group)[1], chance.choice(_STRANGERS)]
            if isinstance(old, int):
                choices += [old - 1, old + 1, 2 * old, chance.choice(_EXTREMES)]
            elif isinstance(old, list):
                choices += [old[1:], old + old[-1:], old[::-1]]
            elif isinstance(old, dict):
                choices.append(dict(list(old.items())[1:]))
            elif key == "dtype":
                choices += ["float64", "bfloat16", "bool", "int8", "BOOL", "I32"]
            owner = document
            for parent in parents:
                owner = owner[parent]
            undo.append((owner, key, old, json.loads(json.dumps(chance.choice(choices)))))
        for owner, key, _, new in undo:
            owner[key] = new
        result = json.dumps(document)
        for owner, key, old, _ in undo:
            owner[key] = old
        return result

    return mutate


def _taken_apart(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return data[8:end], data[end:]


def _put_together(text, tensors):
    return len(text).to_bytes(8, "little") + text.encode() + tensors


def header(data):
    """Of a safetensors file."""
    text, tensors = _taken_apart(data)
    mutate = _in_json(text)
    return lambda chance: _put_together(mutate(chance), tensors)


def metadata(key, *copies):
    """The JSON under a key of a safetensors file's metadata, which its `copies` then hold too."""

    def prepare(data):
        text, tensors = _taken_apart(data)
        whole = json.loads(text)
        entries = whole["__metadata__"]
        mutate = _in_json(entries[key])

        def mutated(chance):
            entries.update(dict.fromkeys([key, *copies], mutate(chance)))
            return _put_together(json.dumps(whole), tensors)

        return mutated

    return prepare
