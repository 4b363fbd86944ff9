"""`tenon.load` on the files of `torch.save`, against `torch.load`, and on damaged files."""

import argparse
import collections
import gzip
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.importers import unpickle
from tests.md.formats_cases import repacked

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
FOREIGN = Path(__file__).with_name("foreign")
both_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.pth"


def saved(value, is_zip=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=is_zip, **options)
    return file.getvalue()


def load(content, *arguments, **options):
    return tn.load(io.BytesIO(content), *arguments, **options)


def describe(value):
    """A value that is equal for a value of PyTorch's and its counterpart in Tenon."""
    if isinstance(value, torch.Tensor | tn.Tensor):
        strides = [step for size, step in zip(value.shape, value.stride(), strict=True) if size > 1]
        facts = type(value).__name__, tuple(value.shape), value.requires_grad, value.tolist()
        return describe(value.dtype), *facts, strides if value.numel() else None
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    if isinstance(value, dict):
        return type(value).__name__, [(key, describe(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [describe(item) for item in value]
    if isinstance(value, torch.dtype | tn.dtype | torch.device | tn.device):
        return str(value).rpartition(".")[2]
    return type(value).__name__, value


def every_kind_of_value():
    """The value of the files `foreign/torch_*.pt`, which PyTorch 2.13 wrote."""
    grid = torch.arange(24.0).reshape(2, 3, 4)
    tagged = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    tagged.role = "gain"
    return {
        "dtypes": {
            name: torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in DTYPES.split()
        },
        "views": [grid, grid.permute(2, 0, 1), grid[1, 1:, ::2], grid[0, 0, 1].expand(2, 3)],
        "odd": (torch.tensor(2.5), torch.zeros(2, 0), grid[2:], torch.ones(1).requires_grad_()),
        "parameters": [torch.nn.Parameter(grid), tagged, torch.nn.Buffer(torch.ones(1))],
        "state": torch.nn.BatchNorm1d(1).state_dict(),
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cpu")],
        "scalars": [np.float64(0.1), np.int32(-3), np.bool_(True), np.str_("é"), np.str_("")],
        "arrays": [np.eye(2, 3, dtype=">u4").T, np.array(["a", "bc"]), np.array([1, None])],
        "plain": [None, True, 2**70, -0.5, 1j, "é\n", b"\xff", b"", bytearray(b"x"), slice(1, 2)],
        "containers": [
            {(1, "a"): {2}, 0.5: frozenset([3])},
            collections.Counter([1, 1]),
            collections.defaultdict(list, a=[1]),
            collections.deque([1, 2], 5),
        ],
    }


@both_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_kind_of_value_equals_pytorchs(is_zip, protocol):
    content = saved(every_kind_of_value(), is_zip, pickle_protocol=protocol)
    actual = load(content)
    assert describe(actual) == describe(torch.load(io.BytesIO(content), weights_only=False))
    assert actual["parameters"][1].role == "gain"
    assert actual["state"]._metadata == {"": {"version": 2}}


@pytest.mark.parametrize("name", ["torch_zip.pt", "torch_legacy.pt"])
@pytest.mark.parametrize("mmap", [False, True])
def test_the_stored_files_load(name, mmap):
    assert describe(tn.load(FOREIGN / name, mmap=mmap)) == describe(every_kind_of_value())


@both_formats
def test_tied_weights_and_views_share_memory(is_zip):
    x = torch.zeros(2, 3)
    loaded = load(saved({"x": x, "tied": x.detach(), "column": x[:, 1], "same": x}, is_zip))
    loaded["column"].fill_(7)
    assert loaded["x"].tolist() == loaded["tied"].tolist() == [[0, 7, 0], [0, 7, 0]]
    assert loaded["same"] is loaded["x"]


@pytest.mark.parametrize(
    ("optimizer", "options", "scheduler", "arguments"),
    [
        ("AdamW", {}, "CosineAnnealingLR", [5]),
        ("SGD", {"momentum": 0.9}, "MultiStepLR", [[1, 3]]),
        ("Adam", {}, "OneCycleLR", [0.1, 10]),
        ("RMSprop", {}, "StepLR", [3]),
    ],
)
def test_a_pytorch_run_resumes_in_tenon(optimizer, options, scheduler, arguments):
    def build(library):
        model = library.nn.Sequential(library.nn.Linear(3, 2), library.nn.Tanh())
        stepper = getattr(library.optim, optimizer)(model.parameters(), lr=0.1, **options)
        return model, stepper, getattr(library.optim.lr_scheduler, scheduler)(stepper, *arguments)

    def train(library, model, stepper, schedule):
        for _ in range(2):
            stepper.zero_grad()
            model(library.arange(6.0).reshape(2, 3) / 6).square().sum().backward()
            stepper.step()
            schedule.step()
        return model[0].weight.tolist()

    torch.manual_seed(0)
    theirs, ours = build(torch), build(tn)
    train(torch, *theirs)
    for part, state in zip(ours, load(saved([x.state_dict() for x in theirs])), strict=True):
        part.load_state_dict(state)
    np.testing.assert_allclose(train(tn, *ours), train(torch, *theirs), atol=1e-6)


def saved_from_gpu():
    content = saved([torch.ones(2)])
    return repacked(content, "/data.pkl", lambda x: x.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))


@pytest.mark.parametrize(
    "map_location", [None, "cpu", tn.device("cpu"), {"cuda:1": "cpu"}, lambda storage, _: storage]
)
def test_a_checkpoint_from_a_gpu_loads_on_the_cpu(map_location):
    assert load(saved_from_gpu(), map_location)[0].tolist() == [1, 1]


def test_a_map_location_function_gets_each_storage_and_its_device():
    calls = []
    load(saved_from_gpu(), lambda storage, device: calls.append((storage.numel(), device)))
    assert calls == [(2, "cuda:1")]
    with pytest.raises(tn.ArgumentError, match="must return the storage"):
        load(saved_from_gpu(), lambda storage, _: storage[:1])
    with pytest.raises(tn.DeviceError, match="no device 'tpu'"):
        load(saved_from_gpu(), {"cuda:1": "tpu"})


def test_mmap_reads_the_file_late_and_never_writes_it(path):
    path.write_bytes(content := saved(torch.full((4,), 65, dtype=torch.uint8)))
    x = tn.load(path, mmap=True)
    with path.open("r+b") as file:
        file.write(content.replace(b"AAAA", b"BBBB"))
    assert x.add_(1).tolist() == [67] * 4
    assert tn.load(path).tolist() == [66] * 4
    with pytest.raises(tn.ArgumentError, match="mmap needs a path"):
        load(content, mmap=True)


def test_streams_of_every_sort():
    stream = io.BytesIO(saved(torch.ones(1), False) + saved(torch.zeros(1), False) + saved(3))
    assert [tn.load(stream).item(), tn.load(stream).item(), tn.load(stream)] == [1, 0, 3]
    with gzip.open(io.BytesIO(gzip.compress(saved(torch.ones(1))))) as unpacked:
        assert tn.load(unpacked).item() == 1
    read_end, write_end = os.pipe()
    os.write(write_end, saved(torch.ones(1)))
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        assert tn.load(pipe).item() == 1


def deflated(content):
    result = io.BytesIO()
    old = zipfile.ZipFile(io.BytesIO(content))
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    return result.getvalue()


def test_a_recompressed_archive_and_one_without_checksums_load():
    assert load(deflated(saved(torch.arange(3)))).tolist() == [0, 1, 2]
    torch.serialization.set_crc32_options(False)
    try:
        content = saved(torch.arange(3))
    finally:
        torch.serialization.set_crc32_options(True)
    assert load(content).tolist() == [0, 1, 2]


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@both_formats
@pytest.mark.parametrize("weights_only", [True, False])
def test_no_code_from_the_file_runs(tmp_path, is_zip, weights_only):
    content = saved({"x": [Call(os.mkdir, str(tmp_path / "made"))]}, is_zip)
    with pytest.raises(tn.ModelFileError, match=r"obj\['x'\]\[0\] is a pickled posix.mkdir"):
        load(content, weights_only=weights_only)
    assert not (tmp_path / "made").exists()


@both_formats
def test_a_whole_model_is_refused_with_the_two_lines_that_replace_it(is_zip, path):
    lines = r"\n +{}.save\(model.state_dict\(\), path\)\n +model.load_state_dict\(tenon.load"
    with pytest.raises(tn.ModelFileError, match="linear.Linear.*" + lines.format("torch")):
        load(saved(torch.nn.Linear(1, 1), is_zip))
    with pytest.raises(tn.ArgumentError, match=lines.format("tenon")):
        tn.save(tn.nn.Linear(1, 1), path)


def view_of_four(offset, shape, strides):
    storage = torch.ones(4)._typed_storage()
    return Call(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, {})


def nested(depth, copies=1):
    value = ()
    for _ in range(depth):
        value = (value,) * copies
    return value


def chain_of_shared_lists():
    lists = [[]]
    for _ in range(100):
        lists.append([lists[-1]])
    return lists


def with_cycle():
    value = {}
    value["self"] = value
    return value


REFUSED = {
    r"obj\['args'\] is a pickled argparse.Namespace": lambda: {"args": argparse.Namespace(a=1)},
    "pickled builtins.eval": lambda: Call(eval, "1"),
    "pickled builtins.print": lambda: print,
    "sparse tensor.*to_dense": lambda: torch.eye(2).to_sparse(),
    "dtype ComplexFloat, which Tenon lacks": lambda: torch.ones(1, dtype=torch.complex64),
    "dtype uint16, which Tenon lacks": lambda: torch.ones(1, dtype=torch.uint16),
    "NumPy dtype M8": lambda: np.datetime64("2020"),
    "reaches outside": lambda: view_of_four(1, (4,), (1,)),
    "outside its storage": lambda: view_of_four(0, (2, 2), (2**50, 1)),
    "invalid shape or stride": lambda: view_of_four(0, (2,), (-1,)),
    "invalid storage": lambda: view_of_four(-1, (1,), (1,)),
    "impossible shape": lambda: view_of_four(0, (2**50, 2**50), (0, 0)),
    "neither 0 nor 1": lambda: torch.tensor([2], dtype=torch.uint8).view(torch.bool),
    "nested more than 100 deep": lambda: nested(101),
    "more than 100 deep": chain_of_shared_lists,
    "more than 256 items": lambda: {nested(9, 2): 0},
    r"obj\['self'\] contains itself": with_cycle,
    "expands to more than 32 times": lambda: [Call(bytearray, x) for x in [bytes(1 << 20)] * 200],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(path, message):
    path.write_bytes(saved(REFUSED[message]()))
    with pytest.raises(tn.ModelFileError, match=message) as caught:
        tn.load(path)
    assert str(caught.value).startswith(f"{path}: ")


def test_views_of_one_storage_work_as_the_weights_of_a_compiled_model():
    flat = torch.linspace(-1, 1, 16)
    state = {"weight": flat[4:].view(4, 3).T, "bias": flat[1:4]}
    loaded = load(saved(state))
    layer = tn.compile(lambda x: tn.nn.functional.linear(x, **loaded))
    for _ in range(2):
        expected = torch.nn.functional.linear(torch.ones(2, 4), **state)
        np.testing.assert_allclose(layer(tn.ones(2, 4)).numpy(), expected, atol=1e-6)
        state["weight"].mul_(2)
        loaded["weight"].mul_(2)


def test_a_shared_value_is_built_once():
    value = load(saved(nested(90, 2)))
    assert value[0] is value[1]


def test_the_number_of_opcodes_is_limited(monkeypatch):
    monkeypatch.setattr(unpickle, "MAX_OPCODES", 100)
    with pytest.raises(tn.ModelFileError, match="more than 100 opcodes"):
        load(pickle.dumps(list(range(100))))


@both_formats
def test_a_truncated_file_is_reported_as_cut_short(is_zip):
    content = saved({"x": torch.ones(3)}, is_zip)
    for size in range(64, len(content)):
        with pytest.raises(tn.ModelFileError, match="cut short"):
            load(content[:size])


@pytest.mark.parametrize("factory", [int, str])
def test_a_defaultdict_of_a_type_that_protocol_2_renames(factory, tmp_path):
    torch.save(collections.defaultdict(factory, a=factory(1)), tmp_path / "counts.pt")
    assert tn.load(tmp_path / "counts.pt") == {"a": factory(1)}
