"""Classify a real photo with a pretrained ResNet-18. Without the model hub, train on it instead."""

import sys
import time
from importlib.resources import files

import numpy as np

import tenon as tn
from tenon import cli, nn

MODEL = "timm/resnet18.a1_in1k"
try:
    PHOTOS = files("skimage") / "data"
except ImportError as error:
    raise SystemExit(f'{error}. Run `pip install ".[examples]"` in the checkout.') from None


def cut_patches(names: list[str], part: slice, count: int) -> tuple[tn.Tensor, tn.Tensor]:
    """Cut random 32x32 patches from the rows `part` of the photos. Each label is its photo."""
    random = np.random.default_rng(0)
    patches = []
    photos = [np.asarray(tn.vision.read_photo(str(PHOTOS / name)))[part, :, 0] for name in names]
    labels = random.integers(len(names), size=count)
    for label in labels:
        top, left = random.integers(np.subtract(photos[label].shape, 32))
        patch = photos[label][top : top + 32, left : left + 32]
        patches.append((patch - patch.mean()) / 64)
    return tn.tensor(np.stack(patches)[:, None], tn.float32), tn.tensor(labels)


def learn_textures() -> None:
    """Teach a small network to tell three textures apart, from photos that scikit-image ships."""
    names = ["brick.png", "grass.png", "gravel.png"]
    images, labels = cut_patches(names, slice(0, 384), 32 * 150)
    unseen, answers = cut_patches(names, slice(384, None), 300)
    tn.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(names)))
    optimizer = tn.optim.Adam(model.parameters(), lr=3e-3)

    start = time.perf_counter()
    for step, first in enumerate(range(0, len(images), 32), 1):
        optimizer.zero_grad()
        batch = slice(first, first + 32)
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        if step == 1 or step % 30 == 0:
            print(f"  step {step:3}  loss {loss.item():.3f}")
    seconds = time.perf_counter() - start

    model.eval()
    with tn.no_grad(), tn.profile() as profile:
        logits = model(unseen)
    accuracy = (logits.argmax(1) == answers).float().mean().item()
    print(f"\nAfter {seconds:.1f} s of training, {accuracy:.0%} of unseen patches are right.\n")
    print(profile)


def main() -> int:
    try:
        tn.vision.pretrained(MODEL)
    except tn.ModelFileError as error:
        print(f"{error}\n\nInstead, a small network learns to tell brick, grass and gravel apart.")
        learn_textures()
        return 0
    return cli.main(["classify", str(PHOTOS / "chelsea.png"), "--model", MODEL])


if __name__ == "__main__":
    sys.exit(main())
