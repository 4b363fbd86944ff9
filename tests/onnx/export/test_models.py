"""Whole models export with dynamic dimensions, and match in ONNX Runtime and OpenVINO."""

from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.io.conversion import convert
from tenon.nn import functional as F
from tests.needs import hub_model
from tests.onnx.export.runtimes import (
    RUNTIMES,
    assert_runtimes_match,
    in_onnx_runtime,
    op_types,
)
from tests.onnx.peer import assert_agree, from_hub, normal

IMAGES = {"image": tn.Spec(("batch", 3, "height", "width"))}
RELEASED_FILES = Path(__file__).parents[2] / "inference" / "format_1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def with_random_statistics(model):
    tn.manual_seed(0)
    with tn.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                for x in (module.weight, module.running_var):
                    x.uniform_(0.5, 1.5)
                for x in (module.bias, module.running_mean):
                    x.uniform_(-0.2, 0.2)
    return model.eval()


def check_vision_network(model, path):
    tn.export(model, path, IMAGES)
    assert_runtimes_match(path, model, [normal(1, 3, 64, 64)], [normal(2, 3, 33, 47)])
    layers = {"Conv", "BatchNormalization", "GlobalAveragePool", "Gemm"}
    assert layers <= set(op_types(path)) <= layers | {"Relu", "Clip", "Add", "MaxPool", "Reshape"}


@pytest.mark.parametrize("name", ["mobilenet_v2", "resnext50_32x4d"])
def test_a_vision_network_exports_as_onnx_layers(name, path):
    check_vision_network(with_random_statistics(getattr(tn.vision, name)(num_classes=7)), path)


def test_a_pretrained_resnet_exports(path):
    model = tn.vision.pretrained(hub_model("timm/resnet18.a1_in1k"))
    tn.export(model, path, IMAGES)
    assert_runtimes_match(path, model, [normal(1, 3, 224, 224)], [normal(2, 3, 50, 70)])


def test_a_transformer_encoder_exports_with_its_masks(path):
    layer = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True)
    model = nn.TransformerEncoder(layer, 2).eval()

    def encode(x, padding):
        positions = tn.arange(x.shape[1])
        return model(x, positions > positions.unsqueeze(1), padding)

    specs = {"x": tn.Spec(("batch", "t", 16)), "padding": tn.Spec(("batch", "t"), tn.bool)}
    tn.export(encode, path, specs)
    inputs = [
        [normal(batch, t, 16), np.arange(t) > np.arange(batch)[:, None] + 2]
        for batch, t in [(1, 1), (3, 9), (2, 40)]
    ]
    assert_runtimes_match(path, encode, *inputs)
    assert {"LayerNormalization", "Gelu", "Softmax", "Gemm"} <= set(op_types(path))


def test_minilm_goes_from_onnx_to_tenon_and_back(path):
    source = from_hub("onnx/model.onnx")
    module = tn.onnx.load(source)
    tn.export(module, path, module.inputs, list(module.outputs))
    assert op_types(path).count("LayerNormalization") == 13
    assert op_types(path).count("Gelu") == 6

    def tokens(batch, length):
        ids = np.random.default_rng(length).integers(1000, 20_000, (batch, length))
        mask = np.arange(length) < length - np.arange(batch)[:, None]
        return [ids, mask.astype(np.int64), np.zeros_like(ids)]

    original = in_onnx_runtime(source)
    for load in RUNTIMES:
        run = load(path)
        for inputs in (tokens(1, 5), tokens(3, 37)):
            assert_agree(run(inputs), original(inputs))


@pytest.mark.parametrize(
    ("layer", "options"),
    [("LSTM", {"bidirectional": True}), ("GRU", {}), ("RNN", {"nonlinearity": "relu"})],
)
def test_a_recurrent_layer_exports_with_a_dynamic_length(layer, options, path):
    model = getattr(nn, layer)(5, 8, 2, batch_first=True, **options).eval()
    tn.export(model, path, {"x": tn.Spec(("batch", "t", 5))})
    assert_runtimes_match(path, model, [normal(1, 1, 5)], [normal(3, 17, 5)])
    assert layer in op_types(path)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)])
        self.up = nn.ModuleList([nn.ConvTranspose2d(4, 4, 2, 2), nn.ConvTranspose2d(8, 4, 2, 2)])

    def forward(self, x):
        skips = []
        for layer in self.down:
            skips.append(F.leaky_relu(F.instance_norm(layer(x))))
            x = F.max_pool2d(skips[-1], 2)
        for layer in self.up:
            x, skip = layer(x), skips.pop()
            dy, dx = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
            x = tn.cat([skip, F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], 1)
        return x


def test_a_unet_exports_for_sizes_that_do_not_halve_evenly(path):
    model = UNet()
    tn.export(model, path, IMAGES)
    shapes = [(1, 3, 32, 32), (2, 3, 33, 47), (1, 3, 10, 9)]
    assert_runtimes_match(path, model, *([normal(*shape)] for shape in shapes))
    assert {"InstanceNormalization", "LeakyRelu", "Pad", "ConvTranspose"} <= set(op_types(path))


@pytest.mark.parametrize("name", ["control_flow", "convolutions", "sizes_from_data", "transformer"])
def test_a_released_file_converts(name, path):
    source = RELEASED_FILES / f"{name}.tenon"
    convert(source, path)
    predictor, arrays = tn.inference.Predictor(source), np.load(RELEASED_FILES / f"{name}.npz")

    def run(*inputs):
        outputs = predictor.run(dict(zip(predictor.inputs, inputs, strict=True)))
        return list(map(tn.tensor, outputs.values()))

    assert_runtimes_match(path, run, [arrays[name] for name in predictor.inputs])
