"""Ways to corrupt a file. Each takes the file's bytes, and returns a function of a `Random`."""

import ast
import itertools
import json
import pickle as pickling
import pickletools
import re
from collections import defaultdict

from tenon.md.formats import graphdef
from tests.md.formats_cases import repacked
from tests.runtime.graphs import walk_json

_WORDS = b"0 -1 1e999 .nan 99999999999 null true [] {} [[1]] x".split()
_EXTREMES = [-(2**63), 2**63 - 1, 2**64, 2**40, 2**31, 2**20, -1, 0]
_ODD_VALUES = [None, [], {}, "", 0.5, True, [[1]], "\0", "\ud800", 1e308]


def _mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        offset, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        removed, inserted = rng.choice(
            [
                *[(1, rng.randbytes(1)), (1, b"\0"), (4, b"\xff\xff\xff\x7f")] * 3,
                *[(8, data[other : other + 8])] * 2,
                *[(len(data), b""), (rng.randrange(64), b""), (0, data[other : other + 32])],
            ]
        )
        data[offset : offset + removed] = inserted
    return bytes(data)


def raw(data):
    return lambda rng: _mutate_bytes(data, rng)


def words(text):
    spans = [word.span() for word in re.finditer(rb"(?<=[:-] )[\w.+-]+", text)]

    def mutate(rng):
        start, end = rng.choice(spans)
        return text[:start] + rng.choice(_WORDS) + text[end:]

    return mutate


def tokens(text):
    """Replace, drop or repeat the words and numbers of a text file."""
    parts = re.split(rb"([\w.+-]+)", text)

    def mutate(rng):
        mutant = list(parts)
        for _ in range(rng.choice([1, 1, 2])):
            index = rng.randrange(1, len(parts), 2)
            others = [rng.choice(parts[1::2]), b"", b"nan", parts[index] + b" " + parts[index]]
            mutant[index] = rng.choice(_WORDS + 3 * others)
        return b"".join(mutant)

    return mutate


def _mutate_npy_header(data, rng):
    start = len(b"\x93NUMPY") + 4
    end = data.index(b"\n", start)
    fields = ast.literal_eval(data[start:end].decode())
    shapes = [(), (0,), (rng.choice(_EXTREMES),), (*fields["shape"], 1), fields["shape"][::-1]]
    dtypes = [">f4", "<f2", "<i4", "<u8", "?", "<c8", "<U1", "S0", "V4", "O", "<M8[s]", "<f16"]
    key, values = rng.choice([("shape", shapes), ("descr", [*dtypes, [("a", "<f4")]])])
    fields[key] = rng.choice(values if rng.random() < 0.8 else _ODD_VALUES)
    return data[:start] + ascii(fields).encode().ljust(end - start) + data[end:]


def npy_header(data):
    """Change the shape or the dtype in an `.npy` file, or in the array `x` of an `.npz` file."""
    if not data.startswith(b"PK"):
        return lambda rng: _mutate_npy_header(data, rng)
    return lambda rng: repacked(data, "x.npy", lambda x: _mutate_npy_header(x, rng))


def nodes(data):
    """Rewire or alter the nodes of a TensorFlow graph."""

    def mutate(rng):
        graph = graphdef.parse(data)
        found = [node for node in graph.node if "gradients" not in node.name]
        for node in rng.sample(found, rng.choice([1, 4, 16])):
            other = rng.choice(found)
            if node.input and rng.random() < 0.7:
                node.input[rng.randrange(len(node.input))] = rng.choice([other, node]).name
            elif node.op == "Const":
                sizes = graphdef.attribute(node, "value").tensor.tensor_shape.dim
                sizes.add(size=rng.choice([-1, 0, 2, 1 << 20, 1 << 40]))
            else:
                node.op = other.op
        return graph.SerializeToString()

    return mutate


def pickle(archive):
    """Corrupt the pickle inside a zip archive of PyTorch's."""
    return lambda rng: repacked(archive, "/data.pkl", lambda x: _mutate_bytes(x, rng))


def _mutate_opcodes(data, rng):
    """Replace, drop or repeat whole opcodes, so that most mutants get past the parser."""
    starts = [position for _, _, position in pickletools.genops(data)]
    parts = [data[start:end] for start, end in itertools.pairwise([*starts, len(data)])]
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        index = rng.randrange(1, len(parts) - 1)
        alike = [part for part in parts if part[:1] == parts[index][:1]]
        literal = pickling.dumps(rng.choice([*_EXTREMES, *_ODD_VALUES, 1, 2, 5]), 2)[2:-1]
        reference = b"h" + rng.randbytes(1)
        choices = [*rng.choices(alike, k=4), literal, literal, rng.choice(parts), reference, b""]
        parts[index] = rng.choice(choices)
    return b"".join(parts)


def opcodes(data):
    """Corrupt the opcodes of a plain pickle, or of the pickle inside a zip archive."""
    if not data.startswith(b"PK"):
        return lambda rng: _mutate_opcodes(data, rng)
    return lambda rng: repacked(data, "/data.pkl", lambda x: _mutate_opcodes(x, rng))


def json_values(data):
    mutate = _json_mutator(data)
    return lambda rng: mutate(rng).encode()


def _json_mutator(text):
    """Change one or two JSON values, usually to a value that the same key has elsewhere."""
    document, groups = json.loads(text), defaultdict(list)
    for path, value in walk_json(document):
        groups[next((key for key in path[::-1] if isinstance(key, str)), "")].append((path, value))
    groups = list(groups.values())

    def mutate(rng):
        undo = []
        for group in rng.sample(groups, rng.choice([1, 1, 1, 2])):
            (*parents, key), old = rng.choice(group)
            choices = [rng.choice(group)[1], rng.choice(group)[1], rng.choice(_ODD_VALUES)]
            if isinstance(old, int):
                choices += [old - 1, old + 1, 2 * old, rng.choice(_EXTREMES)]
            elif isinstance(old, list):
                choices += [old[1:], old + old[-1:], old[::-1]]
            elif isinstance(old, dict):
                choices.append(dict(list(old.items())[1:]))
            elif key == "dtype":
                choices += ["float64", "bfloat16", "bool", "int8", "BOOL", "I32"]
            owner = document
            for parent in parents:
                owner = owner[parent]
            undo.append((owner, key, old, json.loads(json.dumps(rng.choice(choices)))))
        for owner, key, _, new in undo:
            owner[key] = new
        result = json.dumps(document)
        for owner, key, old, _ in undo:
            owner[key] = old
        return result

    return mutate


def _split_safetensors(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return data[8:end], data[end:]


def _join_safetensors(text, tensors):
    return len(text).to_bytes(8, "little") + text.encode() + tensors


def header(data):
    """Corrupt the JSON header of a safetensors file."""
    text, tensors = _split_safetensors(data)
    mutate = _json_mutator(text)
    return lambda rng: _join_safetensors(mutate(rng), tensors)


def metadata(key, *copies):
    """Corrupt the JSON under `key` in safetensors metadata, and copy it to the keys in `copies`."""

    def prepare(data):
        text, tensors = _split_safetensors(data)
        whole = json.loads(text)
        entries = whole["__metadata__"]
        mutate = _json_mutator(entries[key])

        def mutated(rng):
            entries.update(dict.fromkeys([key, *copies], mutate(rng)))
            return _join_safetensors(json.dumps(whole), tensors)

        return mutated

    return prepare
