import math

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tenon.nn import functional as F
from tests.nn.peer import assert_agree, assert_close, integers, normal

LOGITS, LABELS = 2 * normal(7, 4), integers(7, below=4)
PROBABILITIES, OTHER_PROBABILITIES = (1 / (1 + np.exp(normal(7, 4, seed=seed))) for seed in (1, 2))
WEIGHT = np.array([0.5, 1.0, 2.0, 3.0])

LOSSES = [
    ("MSELoss", {}, LOGITS, PROBABILITIES),
    ("L1Loss", {}, LOGITS, PROBABILITIES),
    ("HuberLoss", {"delta": 0.7}, LOGITS, PROBABILITIES),
    ("SmoothL1Loss", {"beta": 0.7}, LOGITS, PROBABILITIES),
    ("SmoothL1Loss", {"beta": 0}, LOGITS, PROBABILITIES),
    ("NLLLoss", {}, LOGITS, LABELS),
    ("NLLLoss", {"weight": WEIGHT, "ignore_index": int(LABELS[0])}, LOGITS, LABELS),
    ("CrossEntropyLoss", {}, LOGITS, LABELS),
    ("CrossEntropyLoss", {}, LOGITS, LABELS.astype(np.uint8)),
    ("CrossEntropyLoss", {"weight": WEIGHT}, LOGITS[0], np.array(2)),
    ("CrossEntropyLoss", {"weight": WEIGHT}, normal(2, 4, 3, 5), integers(2, 3, 5, below=4)),
    (
        "CrossEntropyLoss",
        {"weight": WEIGHT, "label_smoothing": 0.2},
        LOGITS,
        np.where(LABELS == 1, -100, LABELS),
    ),
    ("CrossEntropyLoss", {"weight": WEIGHT, "label_smoothing": 0.2}, LOGITS, PROBABILITIES),
    ("BCELoss", {"weight": WEIGHT}, PROBABILITIES, OTHER_PROBABILITIES),
    ("BCEWithLogitsLoss", {}, 500 * LOGITS, PROBABILITIES.round()),
    (
        "BCEWithLogitsLoss",
        {"weight": PROBABILITIES, "pos_weight": WEIGHT},
        LOGITS,
        OTHER_PROBABILITIES,
    ),
    ("KLDivLoss", {}, LOGITS, PROBABILITIES),
    ("KLDivLoss", {"log_target": True}, LOGITS, PROBABILITIES),
]


def build_loss(library, name, **options):
    tensors = {k: library.tensor(x) for k, x in options.items() if isinstance(x, np.ndarray)}
    return getattr(library.nn, name)(**options | tensors)


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("name", "options", "x", "target"), LOSSES)
def test_a_loss_matches_pytorch(name, options, x, target, reduction):
    pair = [build_loss(library, name, reduction=reduction, **options) for library in (tn, torch)]
    assert_agree(*pair, x, target)


def test_kl_divergence_ignores_targets_of_zero():
    pair = [build_loss(library, "KLDivLoss", reduction="batchmean") for library in (tn, torch)]
    assert_agree(*pair, LOGITS, target=PROBABILITIES.round())


def test_cosine_similarity_matches_pytorch():
    pair = [build_loss(library, "CosineSimilarity", dim=-1) for library in (tn, torch)]
    assert_agree(*pair, LOGITS, WEIGHT)
    assert_agree(*pair, LOGITS, x2=np.zeros(4))


def test_a_logit_of_minus_infinity_for_another_class_matches_pytorch():
    scores = np.array([[-np.inf, 1.0, 2.0], [-np.inf, 0.0, 3.0]])
    assert_agree(nn.CrossEntropyLoss(), torch.nn.CrossEntropyLoss(), scores, np.array([1, -100]))


@pytest.mark.parametrize("count", [0, 7])
def test_the_mean_over_no_targets_is_nan_with_no_gradient(count):
    pair = nn.CrossEntropyLoss(), torch.nn.CrossEntropyLoss()
    assert_agree(*pair, LOGITS[:count], np.full(count, -100))


def test_a_saturated_sigmoid_gives_a_finite_loss_and_gradient():
    def loss(library):
        function = library.nn.functional.binary_cross_entropy
        return lambda x, target: function(x.sigmoid(), target, reduction="none")

    logits = np.array([-800.0, -800.0, 800.0, 800.0])
    assert_agree(loss(tn), loss(torch), logits, target=np.array([0.0, 1.0, 0.0, 1.0]))


def test_a_probability_out_of_range_gives_nan():
    losses = F.binary_cross_entropy(tn.tensor([-0.5, 1.5]), tn.tensor([0.0, 1.0]), reduction="none")
    assert np.isnan(losses.numpy()).all()


def test_float16_losses_do_not_overflow_in_intermediates():
    loss = F.cross_entropy(tn.zeros(70000, 3).half(), tn.zeros(70000).long())
    assert loss.dtype is tn.float16
    assert loss.item() == np.float16(math.log(3))
    assert F.mse_loss(tn.tensor([300.0, 0.0]).half(), tn.zeros(2).half()).item() == np.float16(45e3)


def test_autocast_keeps_losses_in_float32():
    with tn.autocast(tn.bfloat16):
        loss = F.cross_entropy(tn.tensor(LOGITS).bfloat16(), tn.tensor(LABELS))
    scores = torch.tensor(LOGITS).bfloat16().float()
    assert_close(loss, torch.nn.functional.cross_entropy(scores, torch.tensor(LABELS)), 1e-6)


@pytest.mark.parametrize("label", [4, -1])
@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_a_class_out_of_range_is_refused_even_after_a_good_call(loss, label):
    loss(tn.ones(2, 4), tn.tensor([0, 3]))
    with pytest.raises(IndexError, match=rf"{loss.name}: index {label} is out of range.*0 to 3"):
        loss(tn.ones(2, 4), tn.tensor([0, label]))


def test_a_target_that_broadcasts_the_input_gets_a_warning():
    with pytest.warns(UserWarning, match="each prediction with several targets"):
        F.mse_loss(tn.ones(11, 1), tn.ones(11))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x, y: F.cross_entropy(x, y[:3]), r"needs class indices of shape \(7,\)"),
        (lambda x, y: F.cross_entropy(x, y.float()), r"long\(\)"),
        (lambda x, y: F.cross_entropy(x, x.long()), "holds probabilities"),
        (lambda x, y: F.cross_entropy(x, x, ignore_index=0), "ignore_index"),
        (lambda x, y: F.cross_entropy(x, y, tn.ones(3)), r"a weight of shape \(4,\)"),
        (lambda x, y: F.cross_entropy(x, y, label_smoothing=2), "label_smoothing is 2"),
        (lambda x, y: F.cross_entropy(x.long(), y), "does not take int64"),
        (lambda x, y: F.cross_entropy(x[0, 0], y), "0-dimensional"),
        (lambda x, y: F.nll_loss(x, y, reduction="avg"), "nll_loss: reduction is 'avg'"),
        (lambda x, y: nn.MSELoss(reduction="avg"), "MSELoss: reduction is 'avg'"),
        (lambda x, y: F.mse_loss(x, y), "do not broadcast"),
        (lambda x, y: F.huber_loss(x, x, delta=0), "delta is 0"),
        (lambda x, y: F.smooth_l1_loss(x, x, beta=-1), "beta is -1"),
        (lambda x, y: F.binary_cross_entropy(x, x[0]), "must have the input's shape"),
        (lambda x, y: F.binary_cross_entropy_with_logits(x[0], x[0], x), "a weight has shape"),
    ],
)
def test_invalid_use_raises_a_clear_error(call, text):
    with pytest.raises(tn.TenonError, match=text):
        call(tn.tensor(LOGITS), tn.tensor(LABELS))
