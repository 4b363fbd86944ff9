"""One step of training: the loss of a batch, its gradient, and Adam's update."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np

from tenon import distributed, ops
from tenon.autograd import no_grad
from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.tensor import Tensor
from tenon.inference.compiled import compile as compiled
from tenon.md.config import PotentialConfig
from tenon.md.training import loss
from tenon.md.training.batches import Batches
from tenon.md.training.data import System, label_shapes
from tenon.md.training.series import SeriesNetwork
from tenon.md.training.settings import Settings
from tenon.optim import Adam

# Each graph keeps its own buffers.
_MAX_GRAPHS = 24
_EPSILON = 1e-8


class Trainer:
    """A network with its optimizer. `steps` is the length of the whole run."""

    def __init__(self, settings: Settings, model: PotentialConfig, batches: Batches, steps: int):
        self.network = SeriesNetwork(model)
        self.network.embeddings.requires_grad_(settings.model.descriptor.trainable)
        self.network.fittings.requires_grad_(settings.model.fitting_net.trainable)
        self._trained = [x for x in self.network.parameters() if x.requires_grad]
        self.optimizer = Adam(self._trained, betas=settings.adam_betas)
        self._settings, self._batches, self._steps = settings, batches, steps
        self._type_count = len(model.sel)
        shares: dict[Any, float] = defaultdict(float)
        for system, size, share in zip(
            batches.systems, batches.sizes, batches.probabilities, strict=True
        ):
            shares[self._kind(system, size)] += share
        commonest = sorted(shares, key=lambda kind: -shares[kind])[:_MAX_GRAPHS]
        self._graphs = {kind: compiled(self._backward) for kind in commonest}

    def _kind(self, system: System, frames: int) -> Any:
        """Batches of one kind share a graph, in which only sizes of 0 and 1 are fixed."""
        counts = np.minimum(np.bincount(system.types, minlength=self._type_count), 2)
        return frames > 1, "box" in system.arrays, *counts.tolist()

    def rate(self, step: int) -> float:
        return self._settings.learning_rate.rate(step, self._steps)

    def operands(self, step: int, system: System, frames: Array) -> tuple[Any, ...]:
        """The network's arguments, the labels and the prefactors."""
        arrays, terms = system.take(frames), self._settings.loss.prefactors
        parts = [arrays["fparam"][:, None].repeat(system.atoms, 1)] if "fparam" in arrays else []
        parts += [arrays["aparam"]] if "aparam" in arrays else []
        inputs = (
            self.network.pieces(arrays["coord"], arrays.get("box"), system.types),
            tensor(arrays["coord"]),
            tensor(arrays["box"]) if "box" in arrays else None,
            tensor(system.types),
            tuple(tensor(np.flatnonzero(system.types == kind)) for kind in range(self._type_count)),
            tensor(np.concatenate(parts, -1)) if parts else None,
        )
        # Zeros stand in for a missing label, so that it needs no other graph.
        blank = label_shapes(system.atoms)
        labels = {
            name: tensor(arrays[name] if name in arrays else np.zeros((len(frames), *blank[name])))
            for term in terms
            for name in loss.LABELS[term]
        }
        share = self.rate(step) / self._settings.learning_rate.start_lr
        return (
            inputs,
            labels,
            tensor(loss.prefactors(self._settings.loss, share, system.atoms, arrays)),
        )

    def loss(self, inputs: Any, labels: Any, prefactors: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the mean square error of each of its terms."""
        predicted = self.network.predict(*inputs)
        squares = ops.stack(loss.mean_squares(self._settings.loss, predicted, labels))
        return (squares * prefactors).sum(), squares

    def _backward(self, inputs: Any, labels: Any, prefactors: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        total = self.loss(inputs, labels, prefactors)[0]
        total.backward()
        return total.detach()

    def step(self, step: int) -> float:
        """Take the step after `step`, and give its loss, as the mean over the ranks."""
        ranks = distributed.size()
        place, frames = self._batches.draw(step, distributed.rank(), ranks)
        system = self._batches.systems[place]
        backward = self._graphs.get(self._kind(system, len(frames)), self._backward)
        total = backward(*self.operands(step, system, frames))
        for x in self._trained:
            # The nets of a type that the batch lacks still move with their momentum.
            if x.grad is None:
                x.grad = ops.zeros_like(x)
        if ranks > 1:
            total = self._averaged(total)
        # TensorFlow's Adam adds its epsilon before it corrects the second moment's bias.
        epsilon = _EPSILON / math.sqrt(1 - self._settings.adam_betas[1] ** (step + 1))
        rate = self.rate(step) * self._settings.learning_rate.scale(ranks)
        self.optimizer.param_groups[0].update(lr=rate, eps=epsilon)
        self.optimizer.step()
        return float(total)

    @no_grad()
    def _averaged(self, total: Tensor) -> Tensor:
        """Average the gradients and the loss in one message, between the graph and the update."""
        grads: list[Any] = [x.grad for x in self._trained]
        joined = ops.cat([x.reshape(-1) for x in (*grads, total)])
        *means, total = distributed.all_reduce(joined, "mean").split(
            [*(x.numel() for x in grads), 1]
        )
        for x, mean in zip(self._trained, means, strict=True):
            x.grad = mean.reshape(x.shape).to(x.dtype)
        return total

    @no_grad()
    def errors(self, step: int, batches: Batches, count: int) -> Array:
        """The roots of the loss and of each term, over `count` batches weighted by their atoms.

        A term is NaN if none of them has its labels.
        """
        terms = self._settings.loss.prefactors
        sums, weights = np.zeros((2, 1 + len(terms)))
        for place, frames in batches.sample(step, count):
            system = batches.systems[place]
            total, squares = self.loss(*self.operands(step, system, frames))
            roots = np.sqrt([total.item(), *squares.tolist()])
            roots[1:] /= [system.atoms if term in loss.EXTENSIVE else 1 for term in terms]
            known = np.array([True, *(loss.is_labelled(term, system.arrays) for term in terms)])
            sums[known] += roots[known] * system.atoms
            weights[known] += system.atoms
        return np.asarray(sums / np.where(weights, weights, np.nan))
