"""Flags, environment variables, autocast, and sharing a process with PyTorch or a fork."""

import os
import subprocess
import sys
import threading

import pytest

import tenon as tn
from tests.needs import needs_onednn

F = tn.nn.functional


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


PRINT_BACKEND_AND_THREADS = """
import tenon as tn
with tn.profile() as profile:
    tn.nn.functional.conv2d(tn.ones(1, 32, 28, 28), tn.ones(32, 32, 1, 1))
print(profile.events[-1].backend, tn.get_num_threads())
"""


@needs_onednn
@pytest.mark.parametrize(("switch", "backend"), [("0", "native"), ("1", "onednn")])
def test_the_environment_chooses_backend_and_threads(switch, backend):
    result = run_python(PRINT_BACKEND_AND_THREADS, TENON_USE_ONEDNN=switch, TENON_THREADS="3")
    assert result.stdout.split() == [backend, "3"], result.stderr


@pytest.mark.parametrize("name", ["TENON_USE_ONEDNN", "TENON_THREADS"])
def test_an_invalid_environment_variable_is_named_in_the_error(name):
    assert f"{name} is 'many'" in run_python("import tenon; tenon.ones(1)", **{name: "many"}).stderr


def test_flags_hold_for_a_block_and_for_one_thread():
    default = tn.get_num_threads()
    seen = []
    with tn.flags(threads=default + 1):
        thread = threading.Thread(target=lambda: seen.append(tn.get_num_threads()))
        thread.start()
        thread.join()
        seen.append(tn.get_num_threads())
    assert [*seen, tn.get_num_threads()] == [default, default + 1, default]


@pytest.mark.parametrize("setting", [{"threads": 0}, {"cache_bytes": -1}, {"use_onednn": "no"}])
def test_bad_flags_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        tn.set_flags(**setting)


@pytest.mark.parametrize("imports", ["torch, tenon", "tenon, torch"])
def test_pytorch_and_tenon_keep_their_own_thread_counts_in_one_process(imports):
    code = f"""
import {imports}
torch.set_num_threads(1)
tenon.set_flags(threads=3)
x, w = torch.randn(4, 16, 32, 32), torch.randn(16, 16, 3, 3)
ours = tenon.nn.functional.conv2d(tenon.from_dlpack(x), tenon.from_dlpack(w)).relu()
torch.testing.assert_close(torch.from_dlpack(ours), torch.conv2d(x, w).relu(), atol=1e-3, rtol=0)
print(torch.get_num_threads(), tenon.get_num_threads())
"""
    result = run_python(code)
    assert result.stdout.split() == ["1", "3"], result.stderr


def test_a_forked_child_can_run_threaded_kernels():
    code = """
import os, tenon as tn
def work():
    y = tn.nn.functional.conv2d(tn.ones(4, 16, 64, 64), tn.ones(16, 16, 3, 3))
    return y.relu().mean().item()
work()
if os.fork() == 0:
    print(work(), tn.rand(1).shape, flush=True)
    os._exit(0)
os.wait()
"""
    result = run_python(code, TENON_THREADS="2")
    assert result.stdout.strip() == "144.0 (1,)", result.stderr


def test_autocast_lowers_matmuls_and_keeps_losses_and_weights_in_float32():
    model = tn.nn.Sequential(
        tn.nn.Conv2d(3, 16, 3),
        tn.nn.BatchNorm2d(16),
        tn.nn.ReLU(),
        tn.nn.Flatten(),
        tn.nn.Linear(576, 5),
    )
    x, labels = tn.randn(8, 3, 8, 8), tn.randint(5, (8,))
    exact = F.cross_entropy(model(x), labels)
    (expected,) = tn.grad(exact, model[0].weight)
    with tn.verify():
        with tn.autocast(tn.bfloat16):
            logits = model(x)
            loss = F.cross_entropy(logits, labels)
        loss.backward()
    gradient = model[0].weight.grad
    assert (logits.dtype, loss.dtype, gradient.dtype) == (tn.bfloat16, tn.float32, tn.float32)
    assert loss.item() == pytest.approx(exact.item(), rel=2e-2)
    assert F.cosine_similarity(gradient.flatten(), expected.flatten(), 0) > 0.99
    assert model(x).dtype is tn.float32
