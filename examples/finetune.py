"""Fine-tune a pretrained ResNet on your photos: a folder with one folder for each class.

The result is a model folder for `tenon classify --model` and `tn.vision.pretrained`.
"""

import argparse
import json
import random
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tenon as tn
from tenon import nn
from tenon.utils.data import DataLoader, Dataset

try:
    from tqdm import tqdm
except ImportError as error:
    raise SystemExit(f'{error}. Run `pip install ".[examples]"` in the checkout.') from None


class Photos(Dataset):
    """Photos and their labels. With `mirror`, each is flipped horizontally half of the time."""

    def __init__(self, items: list[tuple[Path, int]], model: Any, mirror: bool) -> None:
        self.items, self.preprocess, self.mirror = items, model.preprocess, mirror

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[tn.Tensor, int]:
        path, label = self.items[index]
        image = self.preprocess(path)
        return image.flip(2) if self.mirror and random.random() < 0.5 else image, label


def is_photo(path: Path) -> bool:
    try:
        tn.vision.read_photo(path)
    except tn.vision.PhotoError as error:
        print(f"Skipping {error}", file=sys.stderr)
        return False
    return True


def find_photos(root: Path) -> dict[str, list[Path]]:
    """The readable photos of each class. Hidden files and folders are left out."""
    classes: dict[str, list[Path]] = {}
    for path in sorted(root.glob("*/**/*")):
        parts = path.relative_to(root).parts
        if path.is_file() and not any(part.startswith(".") for part in parts) and is_photo(path):
            classes.setdefault(parts[0], []).append(path)
    if len(classes) < 2:
        sys.exit(f"{root} has photos of fewer than two classes. Give it one folder for each class.")
    return classes


def accuracy(model: nn.Module, photos: Photos, batch_size: int) -> float:
    with tn.no_grad():
        batches = DataLoader(photos, batch_size)
        right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
    return right / len(photos)


def save(model: Any, labels: list[str], folder: Path) -> None:
    config = {
        "architecture": model.architecture,
        "num_classes": len(labels),
        "label_names": labels,
        "pretrained_cfg": asdict(model.preprocess),
    }
    tn.save(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="This folder has cats/1.jpg, dogs/1.jpg, ...")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="Start from this model.")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument(
        "--rate", type=float, default=5e-3, help="Set the head's peak learning rate."
    )
    parser.add_argument("--out", type=Path, default=Path("runs/finetune"))
    options = parser.parse_args(argv)
    if min(options.epochs, options.batch_size, options.rate) <= 0:
        parser.error("--epochs, --batch-size and --rate must be positive")

    random.seed(0)
    tn.manual_seed(0)
    classes = find_photos(options.photos)
    model = tn.vision.pretrained(options.model)
    if not hasattr(model, "fc"):
        sys.exit(f"{options.model} is not a ResNet. Pass a ResNet as --model.")
    options.out.mkdir(parents=True, exist_ok=True)

    training, held_out = [], []
    for label, paths in enumerate(classes.values()):
        items = [(path, label) for path in random.sample(paths, len(paths))]
        held_out += items[: len(items) // 5]
        training += items[len(items) // 5 :]
    batches = DataLoader(Photos(training, model, mirror=True), options.batch_size, shuffle=True)

    # Only the last stage and a new head are trained. The model stays in eval mode, since a few
    # photos would give batch norm worse statistics than ImageNet did.
    model.requires_grad_(False)
    model.layer4.requires_grad_(True)
    model.fc = nn.Linear(model.fc.in_features, len(classes))
    groups = [{"params": model.layer4.parameters()}, {"params": model.fc.parameters()}]
    optimizer = tn.optim.AdamW(groups)
    scheduler = tn.optim.lr_scheduler.OneCycleLR(
        optimizer, [options.rate / 20, options.rate], total_steps=options.epochs * len(batches)
    )

    for epoch in range(1, options.epochs + 1):
        total = 0.0
        for images, labels in tqdm(batches, desc=f"epoch {epoch}", leave=False):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            scheduler.step()
            total += loss.item() * len(labels)
        report = f"epoch {epoch}: loss {total / len(training):.3f}"
        if held_out:
            right = accuracy(model, Photos(held_out, model, mirror=False), options.batch_size)
            report += f", {right:.0%} right of {len(held_out)} held-out photos"
        print(report)

    save(model, list(classes), options.out)
    print(f"Try it: tenon classify PHOTO --model {options.out}")


if __name__ == "__main__":
    try:
        main()
    except (tn.TenonError, OSError) as error:
        sys.exit(str(error))
