"""The ops that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest

import tenon as tn
from tests.onnx.peer import assert_agree, normal, one_node, onnx_runtime, saved

X = normal(2, 5, 8)
VECTOR = normal(8)
OTHER = normal(8, seed=1)
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
IDS = np.int32([[3, 1, 4, 1, 5], [2, 6, 5, 0, 0]])
PACKED = {"x": X, "w": normal(8, 24) / 3, "b": normal(24)}
SEPARATE = {"q": X, "k": normal(2, 5, 8, seed=1), "v": normal(2, 5, 12), "b": normal(28)}
SKIP = {"x": X, "skip": normal(2, 5, 8, seed=1), "gamma": VECTOR}
TABLES = {"words": normal(7, 8), "positions": normal(6, 8), "segment_table": normal(2, 8)}
EMBED = {"ids": IDS, "segments": IDS % 2, **TABLES, "gamma": VECTOR, "beta": OTHER, "mask": MASK}
HEADS = {"num_heads": 2}


def cross_attention(queries, keys):
    return SEPARATE | {"q": normal(2, queries, 8), "k": normal(2, keys, 8, seed=1)}


CASES = [
    ("Attention", PACKED, HEADS),
    ("Attention", PACKED | {"mask": MASK}, HEADS | {"scale": 0.3, "mask_filter_value": -3.0}),
    ("Attention", PACKED | {"mask": np.int32([5, 3])}, HEADS | {"unidirectional": 1}),
    ("Attention", PACKED | {"mask": np.int32([5, 3, 2, 1])}, HEADS),
    ("Attention", PACKED | {"mask": np.int32(normal(2, 5, 5) > -1)}, HEADS),
    ("Attention", PACKED, HEADS | {"qkv_hidden_sizes": [6, 6, 12]}),
    ("Attention", PACKED | {"mask": None, "past": None, "bias": normal(1, 2, 5, 5)}, HEADS),
    ("MultiHeadAttention", SEPARATE | {"mask": MASK, "bias": normal(2, 1, 5, 5)}, HEADS),
    ("MultiHeadAttention", SEPARATE, HEADS | {"unidirectional": 1}),
    *(
        ("MultiHeadAttention", cross_attention(*lengths) | mask, HEADS | {"unidirectional": 1})
        for lengths in [(3, 5), (1, 5), (2, 5), (7, 5)]
        for mask in ({}, {"mask": MASK})
    ),
    ("SkipLayerNormalization", SKIP, {}),
    ("SkipLayerNormalization", SKIP | {"beta": OTHER, "bias": VECTOR}, {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", SKIP | {"bias": OTHER}, {"epsilon": 0.1}),
    ("EmbedLayerNormalization", EMBED, {"outputs": 3}),
    (
        "EmbedLayerNormalization",
        EMBED | {"segments": None, "segment_table": None, "position_ids": IDS % 6},
        {"outputs": 2},
    ),
    ("Gelu", {"x": X}, {}),
    ("BiasGelu", {"x": X, "b": VECTOR}, {}),
    ("FastGelu", {"x": X, "b": VECTOR}, {}),
    ("QuickGelu", {"x": X}, {}),
    ("FusedMatMul", {"x": X, "w": normal(2, 3, 5)}, {"alpha": 0.5, "transA": 1, "transB": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_op_agrees_with_onnx_runtime(op, inputs, attributes, tmp_path):
    given = {name: x for name, x in inputs.items() if x is not None}
    shapes = {name: x.shape for name, x in given.items()}
    model = one_node(f"com.microsoft.{op}", 17, inputs, shapes, **attributes)
    expected = onnx_runtime(model)(given)
    assert_agree(tn.onnx.Backend.run_model(model, given), expected, 1e-5)
    assert_agree(tn.inference.Predictor(saved(model, tmp_path)).run(given), expected, 1e-5)
