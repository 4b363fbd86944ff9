"""Batch norm is fused in training, and is folded under autocast."""

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.inference.verify_model import verify_model
from tests import needs


def kernels(compiled):
    return [n.op.name for n in compiled.graph.nodes if not n.constant and not n.op.is_view]


def losses(library, x, weight, bias):
    functional = library.nn.functional
    norm = lambda x: functional.batch_norm(x, None, None, weight, bias, training=True)  # noqa: E731
    plain = functional.relu6(norm(x))
    added = (x + norm(plain * x)).relu()
    both = (norm(added * x) + norm(x * x)).relu()
    shared = norm(both * x)
    return (shared.relu() * shared).sin().sum()


@pytest.mark.parametrize("channels_last", [False, True])
def test_fused_batch_norms_give_the_gradients_of_pytorch(channels_last):
    random = np.random.default_rng(0)
    arrays = [random.normal(2, 3, shape) for shape in [(4, 19, 5, 6), 19, 19]]
    torch_inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = torch.autograd.grad(losses(torch, *torch_inputs), torch_inputs)

    @tn.compile
    def gradients(*inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        return tn.grad(losses(tn, *inputs), inputs)

    tenon_inputs = [tn.tensor(array) for array in arrays]
    tenon_inputs[0] = tenon_inputs[0].to_onednn() if channels_last else tenon_inputs[0]
    for actual, reference in zip(gradients(*tenon_inputs), expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), reference.numpy(), rtol=1e-9, atol=1e-9)
    names = kernels(gradients)
    assert (names.count("fused_batch_norm_training"), names.count("batch_norm_training")) == (3, 2)
    assert names.count("fused_batch_norm_backward") == 1


def test_a_nan_passes_through_a_fused_batch_norm():
    x = tn.randn(6, 3, 4)
    x[1, 1, 1] = float("nan")
    compiled = tn.compile(
        lambda x: tn.nn.functional.batch_norm(x, None, None, training=True).relu()
    )
    assert compiled(x).isnan().sum((0, 2)).tolist() == [0, 24, 0]
    assert kernels(compiled)[-1] == "fused_batch_norm_training"


def test_bfloat16_on_request_keeps_the_top_class_of_real_photos(tmp_path):
    needs.hub_model("timm/resnet18.a1_in1k")
    model, path = tn.vision.pretrained("timm/resnet18.a1_in1k"), tmp_path / "m.tenon"
    photos = ["chelsea.png", "coffee.png", "rocket.jpg"]
    images = tn.stack([model.preprocess(needs.photo(name)) for name in photos])
    with tn.no_grad():
        expected = model(images).argmax(1).tolist()
        with tn.autocast(tn.bfloat16):
            compiled = tn.compile(model)
            logits = compiled(images)
            tn.export(lambda x: model(x).float(), path, {"x": tn.Spec(("batch", 3, 224, 224))})
    assert (logits.dtype, logits.argmax(1).tolist()) == (tn.bfloat16, expected)
    assert set(kernels(compiled)) == {
        "copy",
        "conv",
        "fused_conv",
        "max_pool",
        "avg_pool",
        "linear",
    }
    assert kernels(compiled).count("copy") == 1
    predictor = tn.inference.Predictor(path)
    assert predictor.run({"x": images})["output_0"].argmax(1).tolist() == expected


def test_a_model_exported_in_bfloat16_passes_verify(tmp_path):
    model, path = tn.vision.resnet18(num_classes=9).eval(), tmp_path / "m.tenon"
    model = tn.nn.Sequential(model.conv1, model.bn1, model.relu, model.layer1)
    with tn.autocast(tn.bfloat16):
        tn.export(model, path, {"x": tn.Spec((1, 3, 16, 16))})
    findings = list(verify_model(tn.inference.Predictor(path), {"x": tn.randn(1, 3, 16, 16)}))
    assert [finding for finding in findings if not finding.passed] == []
