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
SEPARATE = {"q": X, "k": normal(2, 5, 8, seed=1), "value": normal(2, 5, 12), "b": normal(28)}
EQUAL_WIDTHS = SEPARATE | {"value": normal(2, 5, 8, seed=2), "b": normal(24)}
SKIP = {"x": X, "skip": normal(2, 5, 8, seed=1), "gamma": VECTOR}
TABLES = {"words": normal(7, 8), "positions": normal(6, 8), "segment_table": normal(2, 8)}
EMBED = {"ids": IDS, "segments": IDS % 2, **TABLES, "gamma": VECTOR, "beta": OTHER, "mask": MASK}
HEADS = {"num_heads": 2}
CAUSAL = {"unidirectional": 1}
PAST = normal(2, 2, 2, 3, 4)
LONG_MASK = np.int32([[1] * 8, [1, 0, 1, 1, 1, 1, 1, 0]])


def angles(pairs):
    return {"cos": np.cos(normal(9, pairs)), "sin": np.sin(normal(9, pairs))}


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
    *(
        ("Attention", PACKED | {"mask": mask, "past": PAST}, HEADS | CAUSAL | {"outputs": 2})
        for mask in (None, LONG_MASK)
    ),
    *(
        (
            "MultiHeadAttention",
            EQUAL_WIDTHS | {"mask": mask, "bias": None, "pk": PAST[0], "pv": PAST[1]},
            HEADS | causal | {"outputs": 3},
        )
        for mask in (None, LONG_MASK)
        for causal in ({}, CAUSAL)
    ),
    ("RotaryEmbedding", {"x": X, "ids": np.int64(IDS), **angles(2)}, {}),
    ("RotaryEmbedding", {"x": X, "ids": np.int64([2]), **angles(2)}, {"interleaved": 1}),
    (
        "RotaryEmbedding",
        {"x": normal(2, 3, 5, 8), "ids": np.int64(IDS), **angles(2)},
        {"num_heads": 3, "rotary_embedding_dim": 4},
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


def grouped_query(new, past, lengths, **optional):
    """The inputs of GroupQueryAttention, for 4 query heads and 2 key heads of 32 features."""
    batch = len(lengths)
    return {
        "q": normal(batch, new, 128),
        "k": normal(batch, new, 64),
        "value": normal(batch, new, 64, seed=1),
        "pk": None if past is None else normal(batch, 2, past, 32),
        "pv": None if past is None else normal(batch, 2, past, 32, seed=1),
        "lengths": np.int32(lengths) - 1,
        "total": np.array(max(lengths), np.int32),
        **dict.fromkeys(["cos", "sin", "ids", "bias", "sinks"]),
        **optional,
    }


ROTARY = {"do_rotary": 1}
GROUPED_QUERY_CASES = {
    "first prompt": (grouped_query(5, 0, [5, 5], **angles(16)), ROTARY),
    "no past": (grouped_query(5, None, [5]), {"scale": 0.3}),
    "padded prompt": (grouped_query(5, 0, [5, 3]), {}),
    "one token": (grouped_query(1, 6, [7, 7], **angles(8)), ROTARY | {"rotary_interleaved": 1}),
    "ragged batch": (grouped_query(1, 6, [7, 4], **angles(16)), ROTARY),
    "later prompt": (grouped_query(3, 4, [7], **angles(16)), ROTARY),
    "buffer with room": (grouped_query(1, 9, [5, 3]), {}),
    "packed": (grouped_query(1, 6, [7], q=normal(1, 1, 256), k=None, value=None), {}),
    "window": (grouped_query(6, 0, [6]), {"local_window_size": 2}),
    "positions": (grouped_query(1, 3, [4, 4], **angles(16), ids=np.int64([[6], [2]])), ROTARY),
    "prompt positions": (grouped_query(3, 0, [3], **angles(16), ids=np.int64([[2, 7, 1]])), ROTARY),
    "bias": (grouped_query(2, 3, [5], bias=normal(1, 4, 2, 5)), {}),
    "softcap": (grouped_query(2, 3, [5]), {"softcap": 1.5, "smooth_softmax": 1}),
    "sinks": (grouped_query(2, 3, [5], sinks=normal(4)), {}),
}


def grouped_query_model(inputs, attributes):
    given = {name: x for name, x in inputs.items() if x is not None}
    shapes = {name: x.shape for name, x in given.items()}
    attributes = attributes | {"num_heads": 4, "kv_num_heads": 2}
    op = "com.microsoft.GroupQueryAttention"
    return one_node(op, 17, inputs, shapes, outputs=3, **attributes), given


@pytest.mark.parametrize("case", GROUPED_QUERY_CASES)
def test_grouped_query_attention_agrees_with_onnx_runtime(case, tmp_path):
    model, given = grouped_query_model(*GROUPED_QUERY_CASES[case])
    expected = onnx_runtime(model)(given)
    assert_agree(tn.onnx.Backend.run_model(model, given), expected, 1e-5)
    assert_agree(tn.inference.Predictor(saved(model, tmp_path)).run(given), expected, 1e-5)


def test_grouped_query_attention_refuses_a_length_beyond_its_past():
    model, given = grouped_query_model(grouped_query(1, 3, [6]), {})
    with pytest.raises(tn.TenonError, match="start at 5, but the cache allows 0 to 3"):
        tn.onnx.Backend.run_model(model, given)


HALF_A_PAST = {
    "Attention": {"q": PAST[0], "k": PAST[0], "value": PAST[0], "mask": None, "pk": PAST[1]},
    "com.microsoft.MultiHeadAttention": EQUAL_WIDTHS | {"mask": None, "bias": None, "pk": PAST[0]},
    "com.microsoft.GroupQueryAttention": grouped_query(1, 3, [1], pv=None),
}


@pytest.mark.parametrize("op", HALF_A_PAST)
def test_past_keys_without_past_values_are_refused(op):
    heads = {} if op == "Attention" else HEADS | ({"kv_num_heads": 1} if "Group" in op else {})
    model = one_node(op, 23, HALF_A_PAST[op], {}, **heads)
    with pytest.raises(tn.ArgumentError, match="only one of past_key and past_value"):
        tn.onnx.Backend.run_model(model, {})
