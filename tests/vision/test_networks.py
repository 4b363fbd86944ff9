import contextlib
import copy
import math

import numpy as np
import pytest
import torch

import tenon as tn
from benchmarks import torch_networks
from tenon import _runtime
from tests import needs

# From torchvision: the parameter count, the number of state_dict entries, and one key and shape.
PUBLISHED = {
    "resnet18": (11_689_512, 122, "layer2.0.downsample.0.weight", (128, 64, 1, 1)),
    "resnet34": (21_797_672, 218, "layer3.5.bn2.running_var", (256,)),
    "resnet50": (25_557_032, 320, "layer1.0.downsample.1.bias", (256,)),
    "resnet101": (44_549_160, 626, "layer3.22.conv3.weight", (1024, 256, 1, 1)),
    "resnext50_32x4d": (25_028_904, 320, "layer4.2.conv2.weight", (1024, 32, 3, 3)),
    "mobilenet_v2": (3_504_872, 314, "features.17.conv.1.0.weight", (960, 1, 3, 3)),
}
PHOTOS = ["chelsea.png", "coffee.png", "rocket.jpg"]


def build_in_both_frameworks(name, **options):
    """Build the network in Tenon and in PyTorch, with the same weights."""
    torch.manual_seed(0)
    ours, theirs = getattr(tn.vision, name)(**options), getattr(torch_networks, name)(**options)
    copy_weights(theirs, ours)
    return ours, theirs


def copy_weights(theirs, ours):
    ours.load_state_dict({k: tn.tensor(v.numpy()) for k, v in theirs.state_dict().items()})


def assert_same_logits(ours, theirs, images):
    with tn.no_grad(), torch.no_grad():
        with tn.profile() as profile:
            logits = ours(tn.tensor(images)).numpy()
        expected = theirs(torch.tensor(images)).numpy()
    assert expected.std(axis=0).mean() > 0.01, "the logits must depend on the image"
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)

    has_onednn = _runtime.backend_facts(_runtime.Backend.onednn)
    convolutions = [e for e in profile.events if e.op == "conv2d"]
    assert len(convolutions) == sum(isinstance(module, tn.nn.Conv2d) for module in ours.modules())
    if has_onednn and _runtime.current_flags().use_onednn:
        assert all(e.backend == "onednn" or "is faster" in e.reason for e in convolutions)
    assert [e.op for e in profile.events if e.backend == "reference"] == []


@pytest.mark.parametrize("name", PUBLISHED)
def test_state_dict_matches_torchvision(name):
    parameters, entries, key, shape = PUBLISHED[name]
    model = getattr(tn.vision, name)()
    shapes = {key: tuple(value.shape) for key, value in model.state_dict().items()}
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    assert (len(shapes), shapes[key]) == (entries, shape)
    with torch.device("meta"):
        torch_state = getattr(torch_networks, name)().state_dict()
    assert list(shapes.items()) == [(key, tuple(value.shape)) for key, value in torch_state.items()]


def test_initialisation_matches_torchvision():
    tn.manual_seed(0)
    resnet, mobilenet = tn.vision.resnet18().state_dict(), tn.vision.mobilenet_v2().state_dict()
    for weight, deviation in (
        (resnet["layer2.0.conv1.weight"], math.sqrt(2 / (128 * 9))),
        (resnet["fc.weight"], math.sqrt(1 / (3 * 512))),
        (mobilenet["features.17.conv.1.0.weight"], math.sqrt(2 / (960 * 9))),
        (mobilenet["classifier.1.weight"], 0.01),
    ):
        assert weight.numpy().std() == pytest.approx(deviation, rel=0.05)
    assert not mobilenet["classifier.1.bias"].numpy().any()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_pretrained_logits_match_pytorch_on_real_photos(name):
    from safetensors.torch import load_file

    folder = needs.hub_model(f"timm/{name}.a1_in1k")
    ours, theirs = tn.vision.pretrained(f"timm/{name}.a1_in1k"), getattr(torch_networks, name)()
    theirs.load_state_dict(load_file(folder / "model.safetensors"))
    images = np.stack([ours.preprocess(needs.photo(photo)).numpy() for photo in PHOTOS])
    assert_same_logits(ours, theirs.eval(), images)
    assert_same_logits(ours, theirs, images[::-1].copy())
    assert "cat" in ours.labels[ours(tn.tensor(images[:1])).argmax().item()]


def calibrate_batch_norms(theirs, images):
    """Set the running statistics from `images`, so that eval mode gives logits of a usual size."""
    for module in theirs.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        theirs(torch.tensor(images))
    theirs.eval()


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("resnext50_32x4d", 128, {}),
        ("mobilenet_v2", 128, {}),
        ("resnet18", 28, {"stem_stride": 2, "in_channels": 1, "num_classes": 10}),
        ("resnet18", 16, {"stem_stride": 1}),
        ("mobilenet_v2", 28, {"stem_stride": 2, "in_channels": 1, "num_classes": 10}),
        ("mobilenet_v2", 16, {"stem_stride": 1}),
    ],
)
def test_logits_with_random_weights_match_pytorch(name, size, options):
    ours, theirs = build_in_both_frameworks(name, **options)
    shape = (8, options.get("in_channels", 3), size, size)
    images = np.random.default_rng(0).standard_normal(shape, np.float32)
    calibrate_batch_norms(theirs, images)
    copy_weights(theirs, ours)
    assert_same_logits(ours.eval(), theirs, images)


@contextlib.contextmanager
def before_each_relu(model, hook):
    relus = [module for module in model.modules() if type(module).__name__.startswith("ReLU")]
    handles = [relu.register_forward_pre_hook(lambda _, inputs: hook(*inputs)) for relu in relus]
    yield
    for handle in handles:
        handle.remove()


def losses_and_gradients(framework, model, images, labels):
    """Return the loss with each image's loss for every label, and all gradients, as two arrays."""
    model.zero_grad()
    logits = model(framework.tensor(images))
    loss = framework.nn.functional.cross_entropy(logits, framework.tensor(labels))
    loss.backward()
    losses = np.append(loss.item(), -logits.detach().log_softmax(1).numpy())
    return losses, np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])


def float32_errors(framework, model, exact_model, images, labels):
    """The errors of the float32 losses and gradients against float64, on the same ReLU branches.

    An input that rounds to the other side of a ReLU's kink changes the gradients a thousand times
    more than all other rounding does. That happens by chance in either framework and would decide
    the comparison, so the float64 model is made to take the float32 model's branches.
    """
    relu_inputs = []

    def match_relu_branch(x):
        rounded = torch.tensor(relu_inputs.pop(0))
        crossed = ((x > 0) != (rounded > 0)) | ((x < 6) != (rounded < 6))
        shift = torch.where(crossed, rounded - x.detach(), 0)
        assert shift.abs().max() < 1e-2
        return x + shift

    with before_each_relu(
        model, lambda x: relu_inputs.append(x.detach().numpy().astype(np.float64))
    ):
        results = losses_and_gradients(framework, model, images.astype(np.float32), labels)
    with before_each_relu(exact_model, match_relu_branch):
        exact = losses_and_gradients(torch, exact_model, images, labels)
    return np.array([np.linalg.norm(a - b) for a, b in zip(results, exact, strict=True)])


@pytest.mark.parametrize("name", ["resnet18", "resnext50_32x4d", "mobilenet_v2"])
def test_loss_and_gradients_match_pytorch(name):
    options = {"num_classes": 10} | ({"dropout": 0.0} if name == "mobilenet_v2" else {})
    ours, theirs = build_in_both_frameworks(name, **options)
    exact_model = copy.deepcopy(theirs).double()
    random = np.random.default_rng(0)
    images = random.standard_normal((4, 3, 64, 64), np.float32).astype(np.float64)
    batch = images, random.integers(10, size=4)

    our_errors = float32_errors(tn, ours, exact_model, *batch)
    their_errors = float32_errors(torch, theirs, exact_model, *batch)
    np.testing.assert_array_less(our_errors / their_errors, 2)

    results = losses_and_gradients(tn, ours.double(), *batch)
    exact_results = losses_and_gradients(torch, exact_model, *batch)
    for result, exact in zip(results, exact_results, strict=True):
        assert np.abs(result - exact).max() <= 1e-9


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
@pytest.mark.parametrize("option", [{"num_classes": 0}, {"in_channels": 1.5}, {"stem_stride": 3}])
def test_an_invalid_option_is_named_in_the_error(name, option):
    with pytest.raises(tn.TenonError, match=next(iter(option))):
        getattr(tn.vision, name)(**option)
