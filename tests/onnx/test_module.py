"""`tenon.onnx.load`: an imported model trains as its original does in PyTorch."""

import copy

import numpy as np
import pytest
import torch

import tenon as tn
from tests.onnx import networks
from tests.onnx.peer import assert_agree, normal, onnx_runtime, parsed


class ConvLstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3, 2, 1), torch.nn.BatchNorm2d(4)
        self.lstm, self.head = torch.nn.LSTM(4, 5, bidirectional=True), torch.nn.Linear(10, 3)

    def forward(self, x):
        x = self.norm(torch.nn.functional.max_pool2d(self.conv(x).relu(), 4))
        return self.head(self.lstm(x.flatten(2).permute(2, 0, 1))[0].mean(0))


def training_losses(library, module, x, labels, steps=4):
    optimizer, found = library.optim.SGD(module.parameters(), 0.05), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(module(x), labels)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


@pytest.mark.parametrize(
    "network", [ConvLstm, lambda: networks.VisionTransformer(12, 1)], ids=["mixed", "transformer"]
)
def test_training_follows_pytorch_and_the_result_exports(network, tmp_path):
    torch.manual_seed(0)
    original, x, labels = network(), normal(3, 3, 32, 32), np.array([0, 2, 1])
    # The exporter merges equal weights into one, so each is made different.
    for tensor in [*original.parameters(), *original.buffers()]:
        tensor.data += (torch.rand(tensor.shape) / 9).to(tensor.dtype)
    axes = {0: "batch", 2: "height", 3: "width"}
    path = networks.export(original, tmp_path / "m.onnx", False, torch.tensor(x), axes)
    module = tn.onnx.load(path).train()
    expected = training_losses(torch, original, torch.tensor(x), torch.tensor(labels))
    assert training_losses(tn, module, tn.tensor(x), tn.tensor(labels)) == pytest.approx(
        expected, rel=1e-4
    )

    tn.export(module.eval(), tmp_path / "m.tenon", module.inputs, list(module.outputs))
    other = normal(2, 3, 48, 64)
    found = tn.inference.Predictor(tmp_path / "m.tenon").run({"x": other})
    assert_agree(found, [original(torch.tensor(other)).detach().numpy()])


def gemm_and_batch_norm():
    text = """m (float[n, 9] x, float[n, 9] shift) => (float[n, 9] y, float[n, 9] hidden) {
        hidden = Gemm(x, "fc.weight", "fc.bias")
        normal = BatchNormalization(hidden, scale, training, mean, variance)
        half = Mul(normal, two)
        y = Add(half, shift) }"""
    vectors = ["fc.bias", "scale", "training", "mean", "variance"]
    weights = {name: abs(normal(9, seed=seed)) for seed, name in enumerate(vectors)}
    return parsed(text, **weights, **{"fc.weight": normal(9, 9), "two": np.array(2, "f")})


def to_arrays(tensors):
    return [x.detach().numpy() for x in tensors]


def test_weights_keep_their_names_and_statistics_are_buffers():
    module = tn.onnx.load(gemm_and_batch_norm())
    assert dict(module.named_parameters()).keys() == {"fc.weight", "fc.bias", "scale", "training_"}
    assert dict(module.named_buffers()).keys() == {"mean", "variance"}
    assert module.inputs["x"] == tn.Spec(("n", 9), tn.float32)


def test_inputs_go_in_order_or_by_name_and_any_value_can_be_an_output():
    module, inputs = (
        tn.onnx.load(gemm_and_batch_norm()),
        {"x": normal(2, 9), "shift": normal(2, 9, seed=1)},
    )
    y, hidden = expected = onnx_runtime(gemm_and_batch_norm())(inputs)
    assert_agree(to_arrays(module(**inputs)), expected)
    assert_agree(to_arrays(module(inputs["x"], shift=inputs["shift"])), expected)
    assert_agree(
        to_arrays([tn.onnx.load(gemm_and_batch_norm(), ["half"])(**inputs)]), [y - inputs["shift"]]
    )
    with pytest.raises(tn.ArgumentError, match=r"Give \['x', 'shift'\]"):
        module(hidden)
    with pytest.raises(tn.ArgumentError, match="hidden"):
        tn.onnx.load(gemm_and_batch_norm(), ["hiden"])
    with pytest.raises(tn.ShapeError, match="the Gemm node 'hidden'"):
        module(normal(2, 5), y)


def test_a_copy_and_a_checkpoint_have_weights_of_their_own(tmp_path):
    module, x = tn.onnx.load(gemm_and_batch_norm()), normal(2, 9)
    expected, duplicate = (
        onnx_runtime(gemm_and_batch_norm())({"x": x, "shift": x}),
        copy.deepcopy(module),
    )
    tn.save(module.state_dict(), tmp_path / "w.safetensors")
    with tn.no_grad():
        module.fc.weight.zero_()
    assert_agree(to_arrays(duplicate(x, x)), expected)
    assert (module(x, x)[1] == module.fc.bias).all()
    module.load_state_dict(tn.load(tmp_path / "w.safetensors"))
    assert_agree(to_arrays(module(x, x)), expected)


def test_a_compiled_step_trains_as_an_eager_one():
    def trained(wrap):
        module = tn.onnx.load(gemm_and_batch_norm())
        optimizer = tn.optim.SGD(module.parameters(), 0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            module(x, x)[0].square().mean().backward()
            optimizer.step()

        for rows in (2, 2, 3, 5):
            step(tn.tensor(normal(rows, 9)))
        return to_arrays(module.parameters())

    assert_agree(trained(tn.compile), trained(lambda step: step))


def test_gradients_pass_through_a_loop():
    text = """m (double[3] x) => (double[3] y) {
        count = Constant<value = int64 {3}>()
        y = Loop(count, "", x) <body = b (int64 i, bool c, double[3] old)
                                       => (bool d, double[3] new) {
            d = Identity(c)
            new = Mul(old, x) }> }"""
    x = tn.tensor([1.0, 2.0, -3.0], dtype=tn.float64, requires_grad=True)
    tn.onnx.load(parsed(text))(x).sum().backward()
    assert x.grad.tolist() == [4, 32, -108]
