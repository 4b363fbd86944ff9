"""Train ResNet-18 or MobileNetV2 on Fashion-MNIST.

The data set is Zalando Research's. On Debian or Ubuntu: apt install dataset-fashion-mnist
Under `mpirun -n N`, the ranks share each batch.
"""

import argparse
import gzip
import math
import sys
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tenon as tn
from tenon.distributed import DataParallel, all_reduce, broadcast, rank, size

try:
    from matplotlib.figure import Figure
    from tqdm import tqdm
except ImportError as error:
    raise SystemExit(f'{error}. Run `pip install ".[examples]"` in the checkout.') from None

DATA = Path("/usr/share/datasets/fashion-mnist")
TRAINING_IMAGES = 60_000
MEAN, STD = 0.286, 0.353

# Normalised images (count, 1, 28, 28), and their classes.
Split = tuple[NDArray[np.float32], NDArray[np.int64]]


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters, which determine the result of a run."""

    model: str
    steps: int
    peak_rate: float
    batch_size: int = 128
    weight_decay: float = 0.05
    seed: int = 0

    def network(self, networks: ModuleType) -> Any:
        options = {"dropout": 0.0} if self.model == "mobilenet_v2" else {}
        build = getattr(networks, self.model)
        return build(num_classes=10, in_channels=1, stem_stride=2, **options)


EPOCH = TRAINING_IMAGES // Recipe.batch_size
RECIPES = {
    "resnet18": Recipe("resnet18", steps=2 * EPOCH, peak_rate=2e-3),
    "mobilenet_v2": Recipe("mobilenet_v2", steps=3 * EPOCH, peak_rate=6e-3),
}


def read_idx(folder: Path, name: str, axes: int) -> NDArray[np.uint8]:
    """Read an IDX file, gzipped or not, as an array of bytes."""
    path = next((p for p in (folder / f"{name}.gz", folder / name) if p.is_file()), None)
    if path is None:
        sys.exit(
            f"{folder} has no {name}.gz. Install the Debian package dataset-fashion-mnist, "
            "or give --data a folder with Fashion-MNIST's four files."
        )
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        shape = np.frombuffer(data, ">u4", axes, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        sys.exit(f"{path} is not a whole IDX file ({error}). Download it again.")


def read_split(folder: Path, prefix: str, count: int | None = None) -> Split:
    """The first `count` images of the split "train" or "t10k"."""
    images = read_idx(folder, f"{prefix}-images-idx3-ubyte", 3)[:count, None]
    labels = read_idx(folder, f"{prefix}-labels-idx1-ubyte", 1)[:count]
    return (images / np.float32(255) - MEAN) / STD, labels.astype(np.int64)


class Trainer:
    """AdamW on a one-cycle schedule. `framework` is `tenon` or `torch`, which share an API."""

    def __init__(self, framework: ModuleType, model: Any, recipe: Recipe, data: Split) -> None:
        self.framework, self.model, self.recipe, self.data = framework, model, recipe, data
        self.parallel = DataParallel(model) if framework is tn else model
        self.optimizer = framework.optim.AdamW(model.parameters(), weight_decay=recipe.weight_decay)
        self.scheduler = framework.optim.lr_scheduler.OneCycleLR(
            self.optimizer, recipe.peak_rate, total_steps=recipe.steps, pct_start=0.15
        )
        self.norms = [m for m in model.modules() if isinstance(m, framework.nn.BatchNorm2d)]
        self.losses: list[float] = []

    def next_batch(self) -> list[Any]:
        """This rank's share of the next batch, which depends only on the seed and the step."""
        count, length = len(self.data[0]), self.recipe.batch_size
        epoch, position = divmod(len(self.losses), max(1, count // length))
        order = np.random.default_rng([self.recipe.seed, epoch]).permutation(count)
        rows = order[position * length : (position + 1) * length][rank() :: size()]
        return [self.framework.tensor(array[rows]) for array in self.data]

    def step(self) -> None:
        images, labels = self.next_batch()
        self.model.train()
        # The first batch replaces the initial statistics, which would spoil a short run's test.
        for norm in self.norms:
            norm.momentum = 0.1 if self.losses else 1.0
        self.optimizer.zero_grad()
        loss = self.framework.nn.functional.cross_entropy(self.parallel(images), labels)
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        self.losses.append(all_reduce(loss.item(), "mean"))

    def accuracy(self, data: Split) -> float:
        images, labels = data
        correct = 0
        self.model.eval()
        with self.framework.no_grad():
            for first in range(0, len(images), 250)[rank() :: size()]:
                predictions = self.model(self.framework.tensor(images[first : first + 250])).argmax(
                    1
                )
                correct += int(np.sum(predictions.numpy() == labels[first : first + 250]))
        return all_reduce(correct) / len(images)


def save_checkpoint(trainer: Trainer, path: Path) -> None:
    """`tn.save` replaces the file atomically, so the run may be stopped at any moment."""
    checkpoint = {
        "recipe": asdict(trainer.recipe),
        "model": trainer.model.state_dict(),
        "optimizer": trainer.optimizer.state_dict(),
        "scheduler": trainer.scheduler.state_dict(),
        "random": tn.get_rng_state(),
        "losses": tn.tensor(trainer.losses),
    }
    tn.save(checkpoint, path)


def load_checkpoint(trainer: Trainer, path: Path) -> None:
    """Restore the trainer's state. Rank 0 reads the file and broadcasts it."""
    checkpoint = broadcast(tn.load(path) if rank() == 0 else {})
    if checkpoint.get("recipe") != asdict(trainer.recipe):
        sys.exit(
            f"{path} is from a run with other settings: {checkpoint.get('recipe')}. "
            "Give the same ones, or another --out."
        )
    trainer.model.load_state_dict(checkpoint["model"])
    trainer.optimizer.load_state_dict(checkpoint["optimizer"])
    trainer.scheduler.load_state_dict(checkpoint["scheduler"])
    tn.set_rng_state(checkpoint["random"])
    trainer.losses = checkpoint["losses"].tolist()


def save_curve(losses: list[float], title: str, folder: Path) -> None:
    rows = [f"{step},{loss:.6f}\n" for step, loss in enumerate(losses, 1)]
    (folder / "loss.csv").write_text("".join(["step,loss\n", *rows]))
    steps, window = np.arange(1, len(losses) + 1), math.ceil(len(losses) / 40)
    smooth = np.convolve(losses, np.ones(window) / window, "valid")
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, losses, color="C0", alpha=0.25, label="each batch")
    axes.plot(steps[window - 1 :], smooth, color="C0", label=f"mean of the last {window}")
    axes.set(title=title, xlabel="step", ylabel="training loss", ylim=(0, 2.5))
    axes.legend()
    figure.savefig(folder / "loss.png", dpi=120)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=RECIPES, default="resnet18")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--epochs", type=positive, help="Train this long (ResNet 2, MobileNetV2 3)."
    )
    length.add_argument("--steps", type=positive, help="Train for this many batches instead.")
    parser.add_argument(
        "--batch-size",
        type=positive,
        default=Recipe.batch_size,
        help="Set the total over all ranks.",
    )
    parser.add_argument("--rate", type=float, help="Set the peak learning rate.")
    parser.add_argument("--test-images", type=positive, help="Test on only this many images.")
    parser.add_argument(
        "--data", type=Path, default=DATA, help="Read the data from %(default)s or here."
    )
    parser.add_argument("--out", type=Path, help="Write here instead of runs/fashion-mnist-MODEL.")
    parser.add_argument("--save-every", type=positive, default=100, metavar="STEPS")
    parser.add_argument("--resume", action="store_true", help="Continue from the last checkpoint.")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    if options.batch_size % size():
        sys.exit(f"{size()} ranks cannot share a batch of {options.batch_size}. Set --batch-size.")
    defaults = RECIPES[options.model]
    epochs = options.epochs or defaults.steps // EPOCH
    recipe = replace(
        defaults,
        steps=options.steps or epochs * max(1, TRAINING_IMAGES // options.batch_size),
        peak_rate=options.rate or defaults.peak_rate,
        batch_size=options.batch_size,
    )
    test = read_split(options.data, "t10k", options.test_images)
    tn.manual_seed(recipe.seed)
    trainer = Trainer(tn, recipe.network(tn.vision), recipe, read_split(options.data, "train"))

    out = options.out or Path("runs", f"fashion-mnist-{recipe.model}")
    checkpoint = out / "checkpoint.safetensors"
    is_rank_zero = rank() == 0
    if is_rank_zero:
        out.mkdir(parents=True, exist_ok=True)
    if options.resume and broadcast(checkpoint.exists()):
        load_checkpoint(trainer, checkpoint)
    elif options.resume and is_rank_zero:
        print(f"{out} has no checkpoint yet. Starting from the first step.")

    start, done = time.perf_counter(), len(trainer.losses)
    steps = range(done + 1, recipe.steps + 1)
    with tqdm(steps, initial=done, total=recipe.steps, disable=not is_rank_zero) as progress:
        for step in progress:
            trainer.step()
            progress.set_postfix(loss=f"{np.mean(trainer.losses[-20:]):.3f}", refresh=False)
            if is_rank_zero and (step % options.save_every == 0 or step == recipe.steps):
                save_checkpoint(trainer, checkpoint)
                save_curve(trainer.losses, recipe.model, out)
    seconds = time.perf_counter() - start

    result = f"{recipe.model}: test accuracy {trainer.accuracy(test):.2%}"
    if not is_rank_zero:
        return
    save_curve(trainer.losses, result, out)
    print(f"{result} on {len(test[0])} images. {recipe.steps - done} steps took {seconds:.0f} s.")
    print(f"The checkpoint, loss.csv and loss.png are in {out}.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. Add --resume to continue from the last checkpoint.")
    except (tn.TenonError, OSError) as error:
        sys.exit(str(error))
