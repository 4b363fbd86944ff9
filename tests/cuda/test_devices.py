"""Moving tensors between devices, and the errors for mixing devices."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.dispatch import dispatch_cache


def on_gpu(*values):
    return tn.tensor(values, device="cuda")


def test_a_tensor_moves_to_the_gpu_and_back():
    x = tn.arange(6.0).reshape(2, 3).T
    y = x.to("cuda")
    assert (y.device, y.is_cuda, x.is_cuda) == (tn.device("cuda:0"), True, False)
    assert y.to("cuda") is y.cuda() is y
    assert (y.stride(), y.tolist()) == (x.stride(), x.tolist())
    assert y.cpu().equal(x)
    assert repr(y[0]) == "tensor([0., 3.], device='cuda')"
    assert (x.to(y.double()).dtype, x.type_as(y).device) == (tn.float64, y.device)


def test_new_tensors_take_the_device_of_their_source():
    x = on_gpu(1.0, 2.0)
    created = [x.new_zeros(2), x.new_tensor([1]), tn.ones_like(x), tn.rand_like(x), tn.tensor(x)]
    created += [copy.deepcopy(x), pickle.loads(pickle.dumps(x)), tn.asarray([1], device="cuda")]
    assert all(y.is_cuda for y in created)
    assert not any(y.is_cuda for y in (tn.zeros(2), tn.zeros_like(x, device="cpu")))


def test_a_seed_gives_the_numbers_of_the_cpu():
    expected = tn.rand(7), tn.randperm(9)
    tn.manual_seed(0)
    assert tn.rand(7, device="cuda").cpu().equal(expected[0])
    assert tn.randperm(9, device="cuda").cpu().equal(expected[1])


def test_gradients_cross_devices():
    x = tn.tensor([1.0, 2.0], requires_grad=True)
    (first,) = tn.grad((x.cuda() ** 3).cpu().sum(), [x], create_graph=True)
    first.sum().backward()
    assert (first.tolist(), x.grad.tolist(), x.grad.is_cuda) == ([3, 12], [6, 12], False)


def test_numbers_indices_and_copies_may_come_from_the_cpu():
    x, scale = on_gpu(1.0, 2.0, 3.0), tn.tensor(2.0, requires_grad=True)
    (x * scale).sum().backward()
    assert (scale.grad.item(), scale.grad.is_cuda) == (6, False)
    assert x[tn.tensor([2, 0])].tolist() == x[[2, 0]].tolist() == [3, 1]
    x[1:] = tn.tensor([5.0, 6.0])
    assert tn.zeros(3).copy_(x).tolist() == [1, 5, 6]


def test_calls_that_are_replayed_follow_their_arguments():
    tn.empty_cache()
    for n in (1.0, 2.0, 3.0):
        x, y = on_gpu(n, 1.0), on_gpu(2.0, n)
        assert ((x - x).tolist(), (y - x).tolist()) == ([0, 0], [2 - n, n - 1])
        assert (x.cumsum(0).tolist(), x.cumsum(0, reverse=True).tolist()) == (
            [n, n + 1],
            [n + 1, 1],
        )
        assert ((x + int(n)).tolist(), x[1:].tolist(), x.clone().neg_()[0].item()) == (
            [2 * n, n + 1],
            [1],
            -n,
        )
        x.requires_grad_().cumsum(0).sum().backward()
        assert x.grad.tolist() == [2, 1]
        with tn.no_grad():
            assert not x.cumsum(0).requires_grad
    assert dispatch_cache.find_gpu_call(dispatch_cache.gpu_call_key(tn.cumsum, (y, 0), {}))


@pytest.mark.parametrize(
    "mix",
    [
        lambda x, y: x + y,
        lambda x, y: y + x,
        lambda x, y: x.add_(y),
        lambda x, y: y.add_(x),
        lambda x, y: y[0].add_(x[0]),
        lambda x, y: tn.add(x, x, out=y),
        lambda x, y: tn.add(y, y, out=x),
        lambda x, y: tn.cat([x, y]),
        lambda x, y: y[x.long()],
        lambda x, y: nn.Linear(2, 2)(x),
        lambda x, y: nn.Linear(2, 2).cuda()(y),
    ],
)
def test_mixing_devices_is_an_error_and_changes_nothing(mix):
    x, y = on_gpu(0.0, 1.0), tn.tensor([2.0, 3.0])
    # The second call would hit the dispatch cache, if the first had added an entry.
    for _ in range(2):
        with pytest.raises(tn.DeviceError, match=r"is on cuda.*is on the cpu.*to\(\)"):
            mix(x, y)
    assert (x.tolist(), y.tolist()) == ([0, 1], [2, 3])


@pytest.mark.parametrize("read", [tn.Tensor.numpy, np.asarray, memoryview])
def test_the_host_cannot_see_the_memory(read):
    with pytest.raises(tn.DeviceError, match=r"cpu\(\)"):
        read(on_gpu(1.0))


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(IndexError, match="index 2 is out of range"):
        on_gpu(1.0, 2.0)[on_gpu(0, 2)]


def test_graphs_refuse_the_gpu(tmp_path):
    x, layer, double = on_gpu(1.0, 2.0), nn.Linear(2, 2).cuda(), tn.compile(lambda x: x * 2)
    double(x.cpu())
    for attempt in (
        lambda: double(x),
        lambda: tn.compile(layer)(x),
        lambda: tn.compile(lambda y: y.cuda().cpu())(x.cpu()),
        lambda: tn.compile(lambda y: y + x.cpu())(tn.ones(2)),
        lambda: tn.compile(tn.relu)(x),
        lambda: tn.export(layer, tmp_path / "m.tenon", inputs={"x": tn.Spec((2,), tn.float32)}),
    ):
        with pytest.raises(tn.TraceError, match="graphs run only on the CPU"):
            attempt()


def test_a_predictor_refuses_the_gpu(tmp_path):
    tn.export(tn.relu, tmp_path / "m.tenon", inputs={"x": tn.Spec((2,), tn.float32)})
    with pytest.raises(tn.TenonError, match="on cuda"):
        tn.inference.Predictor(tmp_path / "m.tenon").run({"x": on_gpu(1.0, 2.0)})


def test_a_checkpoint_opens_on_either_device(tmp_path):
    x = tn.arange(6.0, device="cuda").reshape(2, 3)
    state = {"x": x, "columns": x.T, "half": x.bfloat16(), "empty": x[:0]}
    tn.save(state, tmp_path / "state")
    for device in (None, "cuda"):
        for name, y in tn.load(tmp_path / "state", map_location=device).items():
            assert (y.is_cuda, y.tolist()) == (bool(device), state[name].tolist())


def test_cupy_shares_memory_through_dlpack():
    x = on_gpu(1.0, 2.0)
    array = sys.modules["cupy"].from_dlpack(x)
    shared, copied = tn.from_dlpack(array), tn.tensor(array)
    array += 1
    assert (x.tolist(), shared.tolist(), copied.tolist()) == ([2, 3], [2, 3], [1, 2])
    assert shared.is_cuda


def test_a_second_gpu_must_be_selected_through_the_environment():
    with pytest.raises(tn.DeviceError, match="CUDA_VISIBLE_DEVICES"):
        tn.zeros(1).to("cuda:1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda patch, cupy: patch.setitem(sys.modules, "cupy", None), "needs the cuda extra"),
        (lambda patch, cupy: patch.setattr(cupy, "is_available", bool), "finds no GPU"),
        (lambda patch, cupy: patch.setattr(cupy, "__version__", "13.6.0"), "Upgrade it"),
        (lambda patch, cupy: patch.setattr(cupy, "__version__", "14.0.1"), "Upgrade it to 14.1"),
    ],
)
def test_asking_for_a_gpu_that_is_not_there(fake, monkeypatch, change, message):
    change(monkeypatch, fake)
    layer = nn.Linear(2, 2)
    assert not tn.cuda.is_available()
    for attempt in (tn.ones(1).cuda, layer.cuda, lambda: tn.ones(1, device="cuda")):
        with pytest.raises(tn.DeviceError, match=f"no device 'cuda' here.*{message}"):
            attempt()
    assert not layer(tn.ones(2)).is_cuda


def test_only_asking_for_the_gpu_imports_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("print('imported'); raise ImportError")
    code = "import tenon as tn; tn.ones(2).cumsum(0).cpu(); print(1); tn.cuda; print(2); "
    code += "print(tn.cuda.is_available())"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["1", "2", "imported", "False"]
