"""Exported files reach the fused kernels, so that each transformer layer runs as seven kernels."""

import numpy as np
import pytest
import torch

import tenon as tn
from tests.onnx import networks
from tests.onnx.peer import assert_agree, from_hub, normal, onnx_runtime, parsed, saved

LAYER = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
OPTIMISED = """m (float[batch, length, 32] x, int32[batch, length] mask) => (float[?, ?, 32] y) {
    heads = com.microsoft.Attention<num_heads = 4>(x, packed, packed_bias, mask)
    mixed = MatMul(heads, outward)
    middle = com.microsoft.SkipLayerNormalization(mixed, x, gain, shift, bias)
    wide = MatMul(middle, up)
    activated = com.microsoft.BiasGelu(wide, up_bias)
    narrow = MatMul(activated, down)
    y = com.microsoft.SkipLayerNormalization(narrow, middle, gain, shift, bias)
}"""


def kernels(path, inputs):
    """Check the model's outputs against ONNX Runtime, and return the ops of a warm run."""
    predictor = tn.inference.Predictor(path)
    assert_agree(predictor.run(inputs), onnx_runtime(path)(inputs))
    for _ in range(2):
        with tn.profile() as profile:
            predictor.run(inputs)
    return [event.op for event in profile.events]


def test_minilm():
    visible = np.int64(np.arange(40) < [[40], [9]])
    inputs = {"input_ids": 2000 * visible, "attention_mask": visible, "token_type_ids": 0 * visible}
    ops = kernels(from_hub("onnx/model.onnx"), inputs)
    assert ops[ops.index("layer_norm") + 1 :] == 6 * LAYER


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_vision_transformer(dynamo, tmp_path):
    network, image = networks.VisionTransformer(24, 2), normal(2, 3, 48, 32)
    path = networks.export(network, tmp_path / "m.onnx", dynamo, torch.tensor(image), {0: "batch"})
    ops = kernels(path, {"x": image})
    assert ops[ops.index("layer_norm") + 1 :] == [*LAYER, *LAYER, "linear"]


def test_an_encoder_that_onnx_runtime_optimised(tmp_path):
    shapes = {"packed": (32, 96), "outward": (32, 32), "up": (32, 48), "down": (48, 32)}
    shapes |= {"packed_bias": (96,), "up_bias": (48,), "gain": (32,), "shift": (32,), "bias": (32,)}
    weights = {name: normal(*shape, seed=len(name)) / 4 for name, shape in shapes.items()}
    inputs = {"x": normal(2, 7, 32), "mask": np.int32(np.arange(7) < [[7], [4]])}
    ops = kernels(saved(parsed(OPTIMISED, **weights), tmp_path), inputs)
    # The `mul` zeroes the output of a query whose keys are all masked.
    assert ops[ops.index("attention") :] == ["attention", *LAYER[2:]]
