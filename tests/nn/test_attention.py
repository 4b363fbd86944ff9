import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tenon.nn import functional as F
from tests.nn.peer import assert_agree, build_pair, normal

BATCH, QUERIES, KEYS, WIDTH, HEADS = 3, 4, 5, 8, 2
PADDING = np.arange(KEYS) >= np.array([[5], [3], [1]])
CAUSAL_MASK = np.triu(np.ones((KEYS, KEYS), bool), 1)
SDPA = F.scaled_dot_product_attention, torch.nn.functional.scaled_dot_product_attention


@pytest.mark.parametrize(
    "call",
    [
        {},
        {"need_weights": False, "key_padding_mask": PADDING},
        {"attn_mask": CAUSAL_MASK[:QUERIES], "key_padding_mask": PADDING},
        {"attn_mask": normal(BATCH * HEADS, QUERIES, KEYS), "average_attn_weights": False},
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "bias": False},
        {"kdim": 3, "vdim": 6},
        {"add_bias_kv": True, "add_zero_attn": True},
    ],
)
def test_multihead_attention_matches_pytorch(options, call):
    sizes = (QUERIES, WIDTH), (KEYS, options.get("kdim", WIDTH)), (KEYS, options.get("vdim", WIDTH))
    inputs = [normal(n, BATCH, width, seed=seed) for seed, (n, width) in enumerate(sizes)]
    if options.get("batch_first"):
        inputs = [x.swapaxes(0, 1) for x in inputs]
    assert_agree(
        *build_pair(lambda nn: nn.MultiheadAttention(WIDTH, HEADS, **options)), *inputs, **call
    )


def test_self_attention_needs_no_batch():
    pair, x = build_pair(lambda nn: nn.MultiheadAttention(WIDTH, HEADS)), normal(KEYS, WIDTH)
    assert_agree(*pair, x, x, x, key_padding_mask=PADDING[1])


def test_is_causal_needs_no_mask():
    ours, theirs = build_pair(lambda nn: nn.MultiheadAttention(WIDTH, HEADS))
    assert_agree(
        lambda x: ours(x, x, x, is_causal=True),
        lambda x: theirs(x, x, x, attn_mask=torch.tensor(CAUSAL_MASK)),
        normal(KEYS, BATCH, WIDTH),
    )


def test_attention_drops_weights_only_in_training():
    layer, x = nn.MultiheadAttention(WIDTH, 1, dropout=0.5), tn.randn(30, WIDTH)
    assert 0.4 < (layer(x, x, x)[1].numpy() == 0).mean() < 0.6
    assert (layer.eval()(x, x, x)[1] > 0).all()


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu"}, {"bias": False}]
)
def test_the_encoder_matches_pytorch(options):
    def build(nn):
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 12, 0.0, batch_first=True, **options)
        return nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)

    x = normal(BATCH, KEYS, WIDTH)
    assert_agree(*build_pair(build), x, mask=CAUSAL_MASK, src_key_padding_mask=PADDING)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_whole_transformer_matches_pytorch(norm_first):
    def build(nn):
        return nn.Transformer(WIDTH, HEADS, 1, 2, 12, 0.0, norm_first=norm_first)

    causal_mask = nn.Transformer.generate_square_subsequent_mask(QUERIES, dtype=tn.float64).numpy()
    assert (
        causal_mask.tolist()
        == torch.nn.Transformer.generate_square_subsequent_mask(QUERIES).tolist()
    )
    source, target = normal(KEYS, BATCH, WIDTH), normal(QUERIES, BATCH, WIDTH)
    masks = {
        "tgt_mask": causal_mask,
        "src_key_padding_mask": PADDING,
        "memory_key_padding_mask": PADDING,
    }
    assert_agree(*build_pair(build), source, target, **masks)


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_that_sees_no_key_gives_zeros_and_finite_gradients(additive):
    is_visible = np.tril(np.ones((QUERIES, KEYS), bool), -1)
    inputs = normal(1, 2, QUERIES, 3), normal(1, 2, KEYS, 3), normal(1, 2, KEYS, 6)
    assert_agree(
        *SDPA, *inputs, attn_mask=np.where(is_visible, 0, -np.inf) if additive else is_visible
    )


def test_float16_scores_do_not_overflow():
    x = tn.tensor([[300.0, 300.0], [-300.0, 300.0]], dtype=tn.float16)
    assert F.scaled_dot_product_attention(x, x, x).tolist() == x.tolist()


def test_attention_under_autocast_gives_the_half_type():
    x = tn.randn(2, KEYS, WIDTH)
    with tn.autocast(tn.bfloat16):
        assert F.scaled_dot_product_attention(x, x, x, is_causal=True).dtype is tn.bfloat16


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda _, x: nn.MultiheadAttention(8, 3), "embed_dim is 8"),
        (lambda _, x: nn.TransformerEncoderLayer(8, 2, activation="tanh"), "'relu', 'gelu'"),
        (lambda layer, x: layer(x, x[..., :4], x), r"\(keys, batch, 8\)"),
        (lambda layer, x: layer(x, x[:, :1], x[:, :1]), "have shapes"),
        (lambda layer, x: layer(x, x, x, tn.ones(KEYS, BATCH)), r"Expected the shape \(3, 5\)"),
        (lambda layer, x: layer(x, x, x, tn.ones(BATCH, KEYS).long()), r"int64.*bool\(\)"),
        (lambda _, x: SDPA[0](x, x[..., :4], x), "have shapes"),
        (lambda _, x: SDPA[0](x, x.double(), x), "the same floating dtype"),
        (lambda _, x: SDPA[0](x, x, x, tn.ones(2, 1, 1, 1)), "attn_mask has shape"),
        (lambda _, x: SDPA[0](x, x, x, tn.ones(3, 3), is_causal=True), "is_causal"),
        (
            lambda _, x: SDPA[0](x, x[:2], x[:2], enable_gqa=True),
            "cannot share 2 key or value heads",
        ),
    ],
)
def test_invalid_use_raises_a_clear_error(call, text):
    with pytest.raises(tn.TenonError, match=text):
        call(nn.MultiheadAttention(WIDTH, HEADS), tn.ones(KEYS, BATCH, WIDTH))
