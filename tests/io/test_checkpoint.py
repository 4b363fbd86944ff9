"""`tenon.save` and `tenon.load`, against PyTorch's safetensors, and on damaged files."""

import collections
import io
import json
import math
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import tenon as tn
from tenon import _runtime

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
FORMAT_1 = Path(__file__).with_name("format_1.safetensors")
FORMAT_2 = Path(__file__).with_name("format_2.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def fingerprint(value):
    """Text that differs wherever two values differ in type, order or content."""
    if hasattr(value, "tolist"):
        return f"{str(value.dtype).split('.')[-1]}{tuple(value.shape)}{value.tolist()}"
    if isinstance(value, dict):
        return repr({key: fingerprint(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return repr(type(value)(map(fingerprint, value)))
    return repr(value)


def weights(library):
    values = library.tensor([[0, 1, 2], [3, 5, 127]])
    return {name: values.to(getattr(library, name)) for name in DTYPES.split()} | {
        "scalar": library.tensor(2.5),
        "empty": library.zeros(2, 0),
        "größe": library.tensor([math.nan, -math.inf, -0.0]),
    }


def nested_checkpoint():
    return {
        "model": {"0.weight": tn.tensor([[1.5, -2.0]]), "0.bias": tn.tensor([3], tn.bfloat16)},
        "state": {0: {"step": tn.tensor(4.0)}, "0": {"step": tn.tensor(5.0)}},
        "numbers": [1, 1.0, 0.1, -0.0, 2**70, math.inf, -math.inf, math.nan, True, None],
        "containers": ((), [], {}, (0.9, "é\n"), {"tensor": "text"}),
        "__metadata__": tn.tensor([True]),
    }


def safetensors_bytes(header, values=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + values


def header_entry(dtype="U8", shape=(2,), span=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": span}


def checkpoint_bytes(description):
    return safetensors_bytes({"__metadata__": {"tenon.checkpoint": json.dumps(description)}})


def test_pytorch_reads_the_weights(path):
    tn.save(weights(tn), path)
    assert fingerprint(sorted(safetensors.torch.load_file(path).items())) == fingerprint(
        sorted(weights(torch).items())
    )


def test_reads_pytorchs_weights(path):
    safetensors.torch.save_file(weights(torch), path, {"note": "any text"})
    assert fingerprint(sorted(tn.load(path).items())) == fingerprint(sorted(weights(tn).items()))


def test_views_and_shared_tensors_are_saved_as_their_values(path):
    x = tn.arange(24.0).reshape(1, 2, 3, 4).requires_grad_()
    views = {
        "x": x,
        "tied": x,
        "permuted": x.permute(3, 1, 0, 2),
        "sliced": x[0, 1, 1:, ::2],
        "column": x[0, 0, :, 1],
        "expanded": x[0, 0, 0, 1].expand(2, 3),
        "reversed": tn.from_numpy(np.arange(3.0)[::-1]),
        "onednn": x.to_onednn(),
    }
    tn.save(views, path)
    assert fingerprint(tn.load(path)) == fingerprint(views)
    assert fingerprint(sorted(safetensors.torch.load_file(path).items())) == fingerprint(
        sorted(views.items())
    )


@pytest.mark.parametrize(
    "make",
    [nested_checkpoint, dict, lambda: 3, lambda: tn.ones(2), lambda: {"__metadata__": tn.ones(1)}],
)
def test_a_value_comes_back_with_its_types_and_order(path, make):
    tn.save(make(), path)
    assert fingerprint(tn.load(path)) == fingerprint(make())


def test_numpy_numbers_come_back_as_python_numbers(path):
    tn.save({np.int64(1): [np.float32(0.5), np.float64("inf"), np.bool_(True)]}, path)
    assert repr(tn.load(path)) == "{1: [0.5, inf, True]}"


def test_numpy_arrays_come_back_as_arrays(path):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.T, grid.astype("u4").T, grid.astype(">f8"), np.array(1j), np.ones((0, 2), "u2")]
    with path.open("wb") as file:
        tn.save(arrays, file)
        loaded = tn.load(path)
    for actual, expected in zip(loaded, arrays, strict=True):
        assert type(actual) is np.ndarray
        assert (actual.dtype.name, actual.tolist()) == (expected.dtype.name, expected.tolist())


def test_a_state_dict_keeps_its_modules_versions_and_its_plain_names(path):
    state = collections.OrderedDict({"bn.weight": tn.ones(1)})
    state._metadata = {"bn": {"version": 2}}
    tn.save(state, path)
    assert tn.load(path)._metadata == {"bn": {"version": 2}}
    assert list(safetensors.torch.load_file(path)) == ["bn.weight"]


def test_a_mapped_file_is_never_written(path):
    tn.save(weights(tn), path)
    mapped = tn.load(path, mmap=True)
    assert fingerprint(mapped) == fingerprint(weights(tn))
    assert mapped["float32"].zero_().sum().item() == 0
    assert fingerprint(tn.load(path)) == fingerprint(weights(tn))


def test_pytorch_finds_a_checkpoints_tensors_by_their_paths(path):
    tn.save(nested_checkpoint(), path)
    assert safetensors.torch.load_file(path)["model.0.weight"].tolist() == [[1.5, -2.0]]


def test_the_first_format_still_loads():
    assert fingerprint(tn.load(FORMAT_1, map_location="cpu", weights_only=True)) == fingerprint(
        nested_checkpoint()
    )


def test_the_second_format_still_loads():
    loaded = tn.load(FORMAT_2)
    expected = [np.float32([[1.5, -2]]), np.uint32([7, 2**32 - 1]), np.array(1j), np.ones((0, 2))]
    assert {type(array) for array in loaded["arrays"]} == {np.ndarray}
    assert fingerprint(loaded["arrays"]) == fingerprint(expected)
    assert fingerprint(loaded["model"]) == fingerprint({"bn.weight": tn.ones(1)})
    assert loaded["model"]._metadata == {"bn": {"version": 2}}


def test_loaded_tensors_own_pooled_memory(path):
    tn.save({"x": tn.ones(1 << 16)}, path)
    x = tn.load(path)["x"]
    path.write_bytes(b"")
    assert x.add_(1).sum().item() == 1 << 17
    held = _runtime.pooled_bytes_in_use()
    del x
    assert held - _runtime.pooled_bytes_in_use() >= 1 << 18


def test_a_failed_write_leaves_the_old_file_whole(path):
    tn.save({"x": tn.ones(2)}, path)
    program = """if True:
        import resource, sys, tenon as tn
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        tn.save({"x": tn.zeros(10_000)}, sys.argv[1])
    """
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert f"File too large: '{path}'" in result.stderr
    assert tn.load(path)["x"].tolist() == [1, 1]
    assert list(path.parent.iterdir()) == [path]


def cyclic_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tn.nn.Linear(1, 1), r"obj is a tenon.*Linear.*Save its state_dict\(\)"),
        (lambda: {"a": [0, torch.ones(1)]}, r"obj\['a'\]\[1\] is a torch.Tensor.*tenon.tensor"),
        (lambda: {"a": {1.5: 0}}, r"obj\['a'\] has the key 1.5"),
        (lambda: [{1}], r"obj\[0\] is a set"),
        (cyclic_list, "contains itself"),
    ],
)
def test_an_unsupported_value_is_named_with_its_path(path, make, message):
    with pytest.raises(TypeError, match=message):
        tn.save(make(), path)
    assert not list(path.parent.iterdir())


def test_a_name_must_be_valid_unicode(path):
    tn.save({"poids é 重 😀": tn.ones(1)}, path)
    with pytest.raises(tn.ModelFileError, match=r"surrogate.*a\\ud800"):
        tn.save({"a\ud800": tn.ones(1)}, path)
    assert list(safetensors.torch.load_file(path)) == list(tn.load(path)) == ["poids é 重 😀"]


def test_swapped_arguments_are_refused(path):
    with pytest.raises(TypeError, match="save: the file is a dict"):
        tn.save(str(path), {"x": tn.ones(1)})


def test_a_missing_file_raises_file_not_found(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        tn.load(path)


BAD_FILES = {
    "is empty": b"",
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
    "web page": b"<!DOCTYPE html><html></html>",
    "is a JSON document": b'{"architecture": "resnet18"}',
    "not a safetensors file": b"some other kind of file",
    "header is not JSON": safetensors_bytes(b'{"x": \xff}'),
    "is not JSON": safetensors_bytes(b'{"x":' + b"[" * 100_000),
    "one name twice": safetensors_bytes(b'{"x": 1, "x": 2}'),
    "metadata is not": safetensors_bytes({"__metadata__": {"a": 1}}),
    "'x' has no valid dtype": safetensors_bytes({"x": header_entry(shape=[-2, -1])}, b"12"),
    "'x' has the dtype F8_E4M3": safetensors_bytes({"x": header_entry("F8_E4M3")}, b"12"),
    "'x' has 2 bytes for F32": safetensors_bytes({"x": header_entry("F32")}, b"12"),
    "no tensor can have": safetensors_bytes({"x": header_entry(shape=[0, 2**70], span=[0, 0])}),
    "'y' does not start": safetensors_bytes(
        {"x": header_entry(), "y": header_entry(span=[1, 3])}, b"123"
    ),
    "cut short: it has": safetensors_bytes({"x": header_entry(shape=[2**50], span=[0, 2**50])}),
    "header accounts for": safetensors_bytes({"x": header_entry()}, b"123"),
    "neither 0 nor 1": safetensors_bytes({"x": header_entry("BOOL")}, b"12"),
    "structure cannot be read": checkpoint_bytes({"version": 1, "value": {"tensor": "absent"}}),
    r"format 3 is newer than this Tenon reads \(up to 2\)": checkpoint_bytes({"version": 3}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(path, message):
    path.write_bytes(BAD_FILES[message])
    with pytest.raises(tn.ModelFileError, match=message) as caught:
        tn.load(path)
    assert str(caught.value).startswith(f"{path}: ")


def test_a_file_truncated_anywhere_is_reported_as_cut_short():
    whole = FORMAT_1.read_bytes()
    for size in range(1, len(whole)):
        with pytest.raises(tn.ModelFileError, match="cut short"):
            tn.load(io.BytesIO(whole[:size]))


def test_a_damaged_header_raises_no_other_error():
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        content = bytearray(FORMAT_1.read_bytes())
        content[rng.randrange(len(content))] = rng.choice(b'019-.e[]{}",:\\ \x00\xff')
        try:
            tn.load(io.BytesIO(content))
        except tn.ModelFileError:
            refused += 1
    assert refused > 1000
