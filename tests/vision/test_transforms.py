"""The transforms and the image utilities, against torchvision's recorded results."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import tenon as tn
from tenon.vision import transforms as T
from tenon.vision.transforms import augmentation
from tenon.vision.transforms import functional as F
from tenon.vision.utils import save_image
from tests.vision.transform_cases import CASES, RESULTS, draws, run

IMAGE = Image.new("RGB", (6, 4), (200, 100, 50))


@pytest.mark.parametrize(("kind", "call"), CASES)
def test_a_transform_equals_torchvisions(kind, call, monkeypatch):
    monkeypatch.setattr(augmentation, "_draw", draws())
    actual = run(kind, call, tn, tn.vision)
    with np.load(RESULTS) as results:
        expected = results[f"arr_{CASES.index((kind, call))}"]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if kind == "uint8" and actual.dtype == np.uint8:
        # These are computed in floats, whose last bit decides the rounding of a few pixels.
        difference = np.abs(actual.astype(int) - expected)
        assert difference.max() <= 1
        assert difference.mean() < 0.1
    else:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 if kind != "rgb" else 0)


def test_random_transforms_follow_the_seed_and_survive_pickling():
    augment = T.Compose([T.RandomResizedCrop(3), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.ToTensor()])

    def sample(transform, seed):
        tn.manual_seed(seed)
        return transform(IMAGE).tolist()

    assert (
        sample(augment, 0) == sample(pickle.loads(pickle.dumps(augment)), 0) != sample(augment, 1)
    )
    assert "size=(3, 3), scale=(0.08, 1.0)" in repr(augment)


def test_choices_have_their_probabilities():
    tn.manual_seed(0)
    choose = T.RandomChoice([lambda _: 0, lambda _: 1, lambda _: 2], p=[1, 0, 3])
    counts = np.bincount([choose(None) for _ in range(1000)])
    assert counts[1] == 0
    assert 200 < counts[0] < 300
    corners = {T.RandomCrop.get_params(IMAGE, (3, 4))[:2] for _ in range(100)}
    assert corners == {(top, left) for top in range(2) for left in range(3)}


def test_tensor_transforms_are_differentiable():
    x = tn.rand(1, 5, 6, dtype=tn.float64).requires_grad_()
    assert tn.autograd.gradcheck(tn.nn.Sequential(T.Resize(3), T.Normalize([0.5], [0.2])), (x,))


def test_sixteen_bits_keep_their_values():
    image = Image.fromarray(np.array([[0, 65535]], np.uint16))
    assert T.ToTensor()(image).tolist() == [[[0, 65535]]]


def test_save_image_rounds_and_clips(tmp_path):
    x = tn.tensor([[-1.0, 0.25, 0.5, 2.0]], requires_grad=True)
    save_image(x, tmp_path / "a.png")
    save_image(x, stream := io.BytesIO(), "png")
    for source in (tmp_path / "a.png", stream):
        assert np.asarray(Image.open(source)).tolist() == [[[v] * 3 for v in (0, 64, 128, 255)]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Normalize([0.5], [0.5])(IMAGE), r"Apply ToTensor\(\) first"),
        (lambda: T.Normalize([0.5] * 3, [0.5] * 3)(tn.ones(1, 2, 2)), "3 values.*1 channels"),
        (lambda: T.Normalize([0.5], [0])(tn.ones(1, 2, 2)), "holds a zero"),
        (lambda: T.ToTensor()(tn.ones(1, 2, 2)), "only once"),
        (lambda: T.Resize(2)(np.ones((2, 2))), "got numpy.ndarray.*ToPILImage"),
        (lambda: T.Resize(0)(IMAGE), "positive integers"),
        (lambda: T.Resize(2, "bilinear")(IMAGE), "Use an InterpolationMode"),
        (lambda: T.Resize(2, Image.LANCZOS)(tn.ones(1, 3, 3)), "cannot be resampled with lanczos"),
        (lambda: T.RandomCrop(5)(IMAGE), "only 4 by 6"),
        (lambda: T.Compose([T.ToTensor]), "Give an instance"),
        (lambda: T.ColorJitter(hue=0.6), "range of hue"),
        (lambda: F.to_pil_image(tn.ones(5, 2, 2)), "1 to 4 channels"),
        (lambda: save_image(tn.ones(2, 2), "picture"), "no image suffix"),
    ],
)
def test_a_mistake_is_explained(call, message):
    with pytest.raises(tn.TenonError, match=message):
        call()
