"""Models train on the GPU to the weights that they reach on the CPU."""

import copy

import numpy as np
import pytest

import tenon as tn
from tenon import nn, optim
from tenon.cuda import convolution
from tenon.nn import functional as F
from tests.distributed.launching import mpirun


def convolutional_model():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU6(inplace=True),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 2, 2, stride=2, groups=2),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(8, 3),
    )


class AttentionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(12, 6)
        self.norm = nn.LayerNorm(6)
        self.attention = nn.MultiheadAttention(6, 2, bias=False, batch_first=True)
        self.lstm = nn.LSTM(6, 3, batch_first=True)

    def forward(self, x):
        x = self.norm(x.flatten(1, 2) + self.positions(tn.arange(12, device=x.device)))
        return self.lstm(F.gelu(self.attention(x, x, x, is_causal=True)[0])[:, -2:])[0].mean(1)


OPTIMIZERS = {
    "SGD": lambda weights: optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
    "AdamW": lambda weights: optim.AdamW(weights, 0.01, amsgrad=True),
    "RMSprop": lambda weights: optim.RMSprop(weights, 0.01, momentum=0.5),
}


def train(model, optimizer, steps):
    device = next(model.parameters()).device
    for step in steps:
        tn.manual_seed(step)
        x, labels = tn.randn(4, 2, 6, 6, dtype=tn.float64), tn.randint(3, (4,))
        optimizer.zero_grad()
        F.cross_entropy(model(x.to(device)), labels.to(device)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("build", [convolutional_model, AttentionModel])
def test_training_that_moves_to_the_gpu_reaches_the_weights_of_the_cpu(build, name):
    expected = build().double()
    model = copy.deepcopy(expected)
    train(expected, OPTIMIZERS[name](expected.parameters()), range(3))

    cpu_optimizer = OPTIMIZERS[name](model.parameters())
    train(model, cpu_optimizer, range(1))
    optimizer = OPTIMIZERS[name](model.to("cuda").parameters())
    optimizer.load_state_dict(cpu_optimizer.state_dict())
    with tn.profile() as profile:
        train(model, optimizer, range(1, 3))
    assert not [event for event in profile.events if event.backend == "reference"]
    for key, x in model.state_dict().items():
        assert x.is_cuda
        tn.testing.assert_close(x.cpu(), expected.state_dict()[key], rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_brings_no_tensor_to_the_host(fake, name):
    model = convolutional_model().double().cuda()
    train(model, OPTIMIZERS[name](model.parameters()), range(2))
    assert set(fake.downloads) <= {1}


def test_the_conv_cumsum_loss_and_sgd_program_and_its_profile(is_real):
    side = 1000 if is_real else 40
    images, first = tn.rand(2, 3, side, side), nn.Conv2d(3, 3, 2)
    nn.init.constant_(first.weight, 2.0)
    changes = []
    for device in ("cpu", "cuda"):
        conv, x = copy.deepcopy(first).to(device), images.to(device)
        optimizer = optim.SGD(conv.parameters(), lr=1e-2 / side**4)
        with tn.profile() as profile:
            sums = conv(x).reshape(-1, 1).cumsum(0)
            F.mse_loss(sums, tn.zeros_like(sums)).backward()
            optimizer.step()
        changes.append(conv.weight.detach().cpu().numpy() - 2)
    np.testing.assert_allclose(*changes, rtol=1e-4)
    assert changes[0].max() < -0.1
    assert {event.backend for event in profile.events} == {"cuda"}
    ops = [event.op for event in profile.events]
    assert [ops.count(op) for op in ("conv2d", "cumsum", "sgd_update")] == [1, 2, 1]


def test_a_convolution_whose_patches_would_fill_the_memory_runs_in_chunks(monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_PATCH_VALUES", 700)
    monkeypatch.setattr(convolution, "_SUM_CHUNK_ROWS", 7)
    conv = nn.Conv2d(2, 4, 3, groups=2, device="cuda")
    x = tn.randn(5, 2, 6, 6, device="cuda", requires_grad=True)
    with tn.verify(), tn.profile() as profile:
        conv(x).square().sum().backward()
    assert sum(event.op.startswith("conv") for event in profile.events) == 3


RANKS = """
import sys, tenon as tn
from tests.cuda import stand_in
sys.modules.update({} if sys.argv[1] == "True" else stand_in.MODULES)
own = tn.distributed.rank() + 1.0
norm = tn.distributed.DataParallel(tn.nn.BatchNorm1d(1).cuda())
(norm(tn.tensor([[0.0], [20 * own]], device="cuda")) * own).sum().backward()
total = tn.distributed.all_reduce(tn.full((1,), own, device="cuda"))
results = norm.module.bias.grad, norm.module.running_mean, total
assert [(x.item(), x.is_cuda) for x in results] == [(3, True), (1, True), (3, True)], results
"""


def test_two_ranks_average_gradients_that_are_on_the_gpu(is_real):
    job = mpirun(2, "-c", RANKS, is_real)
    assert job.returncode == 0, job.stderr


def test_autocast():
    layer, x = nn.Linear(3, 2), tn.randn(4, 3)
    expected = layer(x).detach()
    with tn.autocast("cuda", tn.bfloat16):
        y = layer.cuda()(x.cuda())
    y.sum().backward()
    assert (y.dtype, layer.weight.grad.dtype) == (tn.bfloat16, tn.float32)
    tn.testing.assert_close(y.float().cpu(), expected, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("name", [name for name in nn.init.__all__ if name.endswith("_")])
def test_an_initializer_gives_the_values_of_the_cpu(name):
    results = []
    for device in ("cpu", "cuda"):
        tn.manual_seed(0)
        x = tn.empty((4, 4, 3) if name == "dirac_" else (4, 4), device=device)
        results.append(getattr(nn.init, name)(x, *[0.5] * (name in ("constant_", "sparse_"))))
    tn.testing.assert_close(results[1].cpu(), results[0])


def test_functions_hooks_and_gradcheck():
    class Pair(tn.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return first * 2 + second * 3

    x = tn.randn(3, dtype=tn.float64, device="cuda", requires_grad=True)
    assert tn.autograd.gradcheck(lambda x: Pair.apply(x.cumsum(0).tanh())[0], [x])
    x.register_hook(lambda grad: grad.cpu())
    with pytest.raises(tn.DeviceError):
        x.sum().backward()
