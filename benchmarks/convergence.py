"""Train on Fashion-MNIST with oneDNN on, with it off, and in PyTorch, and compare the accuracies.

The three start from the same weights and see the same batches, each in a process of its own.
"""

import argparse
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from tqdm import trange

import tenon as tn
from examples.fashion_mnist import DATA, RECIPES, Trainer, positive, read_split

RUNS = ("oneDNN on", "oneDNN off", "PyTorch")


def train(run: str, options: argparse.Namespace) -> tuple[float, list[float], float]:
    """Returns the test accuracy, the loss at each step, and the training time in seconds."""
    recipe = replace(RECIPES[options.model], steps=options.steps, batch_size=options.batch_size)
    tn.set_flags(use_onednn=run != "oneDNN off")
    tn.manual_seed(recipe.seed)
    framework, model = tn, recipe.network(tn.vision)
    if run == "PyTorch":
        import torch

        from benchmarks import torch_networks

        weights = {key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()}
        framework, model = torch, recipe.network(torch_networks)
        model.load_state_dict(weights)
    framework.set_num_threads(options.threads)
    trainer = Trainer(framework, model, recipe, read_split(options.data, "train"))
    start = time.perf_counter()
    for _ in trange(recipe.steps, desc=run, leave=False, disable=None):
        trainer.step()
    seconds = time.perf_counter() - start
    test = read_split(options.data, "t10k", options.test_images)
    return trainer.accuracy(test), trainer.losses, seconds


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convergence", description=__doc__)
    parser.add_argument("--model", choices=RECIPES, default="resnet18", help="Train this model.")
    parser.add_argument("--steps", type=positive, default=300, help="Train for this many steps.")
    parser.add_argument("--batch-size", type=positive, default=64, help="Use batches of this size.")
    parser.add_argument("--test-images", type=positive, help="Test on only this many images.")
    parser.add_argument(
        "--threads", type=positive, default=tn.get_num_threads(), help="Use this many threads."
    )
    parser.add_argument(
        "--data", type=Path, default=DATA, help="Read the data set here (default: %(default)s)."
    )
    parser.add_argument(
        "--out", type=Path, default=Path("runs"), help="Write the loss curves to this folder."
    )
    options = parser.parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)

    accuracies = []
    curves = []
    print("| Run | Test accuracy | First loss | Last loss | Seconds |\n|---|---|---|---|---|")
    for run in RUNS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            accuracy, losses, seconds = process.submit(train, run, options).result()
        figures = f"{accuracy:.2%} | {losses[0]:.4f} | {losses[-1]:.4f} | {seconds:.0f}"
        print(f"| {run} | {figures} |", flush=True)
        accuracies.append(accuracy)
        curves.append(losses)

    path = options.out / f"convergence-{options.model}.csv"
    rows = [("step", *RUNS), *zip(range(1, options.steps + 1), *curves, strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    gap = 100 * (max(accuracies) - min(accuracies))
    print(
        f"\nThe accuracies lie within {gap:.2f} points; the target is 1. The losses are in {path}."
    )


if __name__ == "__main__":
    main()
