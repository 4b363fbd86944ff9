"""One training step: the loss of a batch, its gradient, and Adam's update."""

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
from tenon.md.network import PotentialNetwork
from tenon.md.training import loss
from tenon.md.training.batches import FrameSampler
from tenon.md.training.data import System, label_shapes
from tenon.md.training.settings import TrainingSettings
from tenon.nn.utils import clip_grad_norm_
from tenon.optim import Adam

# Each compiled graph holds its own buffers. Batches that need further graphs run eagerly.
_MAX_GRAPHS = 24
_EPSILON = 1e-8


class Trainer:
    """A network and its optimizer. `steps` is the number of steps in the whole run."""

    def __init__(
        self, settings: TrainingSettings, model: PotentialConfig, batches: FrameSampler, steps: int
    ):
        self.network = PotentialNetwork(model)
        settings.model.descriptor.freeze(self.network.descriptor)
        settings.model.fitting_net.freeze_layers(self.network.fitting.nets)
        self._trainable = [x for x in self.network.parameters() if x.requires_grad]
        self._adam_options: dict[str, Any] = {
            "betas": settings.adam_betas,
            "weight_decay": settings.weight_decay,
            "decoupled_weight_decay": settings.decoupled_weight_decay,
        }
        self.optimizer = Adam(self._trainable, **self._adam_options)
        self._settings = settings
        self._batches = batches
        self._steps = steps
        self._num_types = model.num_types
        self._mixed_types = model.layout.mixed_types
        probabilities: dict[Any, float] = defaultdict(float)
        for system, size, probability in zip(
            batches.systems, batches.sizes, batches.probabilities, strict=True
        ):
            probabilities[self._graph_key(system, size)] += probability
        most_common = sorted(probabilities, key=lambda key: -probabilities[key])[:_MAX_GRAPHS]
        self._graphs = {key: compiled(self._backward) for key in most_common}

    def load_optimizer(self, saved: dict[str, Any]) -> None:
        """Restores Adam's running averages. Its options stay those of the settings."""
        self.optimizer.load_state_dict(saved)
        self.optimizer.param_groups[0].update(self._adam_options)

    def _graph_key(self, system: System, frames: int) -> Any:
        """Returns a key that is equal for batches that can share a compiled graph.

        A graph's dimensions are dynamic, except for those of size 0 or 1.
        """
        if self._mixed_types:
            return frames > 1, "box" in system.arrays, system.atoms > 1, system.is_mixed
        counts = np.minimum(np.bincount(system.types, minlength=self._num_types), 2)
        return frames > 1, "box" in system.arrays, *counts.tolist()

    def rate(self, step: int) -> float:
        return self._settings.learning_rate.rate(step, self._steps)

    def prepare_batch(self, step: int, system: System, frames: Array) -> tuple[Any, ...]:
        """Returns the arguments of `loss` for a batch: inputs, labels and prefactors."""
        arrays = system.float64_arrays(frames)
        terms = self._settings.loss.prefactors
        parameters = []
        if "fparam" in arrays:
            parameters.append(arrays["fparam"][:, None].repeat(system.atoms, 1))
        if "aparam" in arrays:
            parameters.append(arrays["aparam"])
        if self._mixed_types:
            types = system.frame_types[frames]
            atoms_by_type = []
        else:
            types = system.types
            atoms_by_type = [np.flatnonzero(types == index) for index in range(self._num_types)]
        atoms = (
            tensor(arrays["coord"]),
            tensor(arrays["box"]) if "box" in arrays else None,
            tensor(types),
            tuple(map(tensor, atoms_by_type)),
        )
        inputs = (
            *atoms,
            tensor(np.concatenate(parameters, -1)) if parameters else None,
            self.network.plan_batch(*atoms),
        )
        # A missing label is replaced with zeros, so that the batch can use the same graph.
        shapes = label_shapes(system.atoms)
        labels = {
            name: tensor(arrays[name] if name in arrays else np.zeros((len(frames), *shapes[name])))
            for term in terms
            for name in loss.LABELS[term]
        }
        if system.is_mixed:
            labels["padding"] = tensor(system.atoms / (types >= 0).sum(1))
        lr_ratio = self.rate(step) / self._settings.learning_rate.start_lr
        return (
            inputs,
            labels,
            tensor(loss.prefactors(self._settings.loss, lr_ratio, system.atoms, arrays)),
        )

    def loss(self, inputs: Any, labels: Any, prefactors: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the loss, and the mean square error of each of its terms."""
        predicted = self.network(*inputs)
        squares = ops.stack(loss.mean_squares(self._settings.loss, predicted, labels))
        return (squares * prefactors).sum(), squares

    def _backward(self, inputs: Any, labels: Any, prefactors: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        total = self.loss(inputs, labels, prefactors)[0]
        total.backward()
        return total.detach()

    def step(self, step: int) -> float:
        """Runs training step `step`, counting from 0. Returns its loss, averaged over the ranks."""
        ranks = distributed.size()
        system, frames = self._batches.draw(step, distributed.rank(), ranks)
        key = self._graph_key(system, len(frames))
        # The mixed layout has so few keys that each gets a graph.
        if self._mixed_types and key not in self._graphs:
            self._graphs[key] = compiled(self._backward)
        backward = self._graphs.get(key, self._backward)
        total = backward(*self.prepare_batch(step, system, frames))
        for x in self._trainable:
            # The nets of a type that is absent from the batch still move with their momentum.
            if x.grad is None:
                x.grad = ops.zeros_like(x)
        if ranks > 1:
            total = self._average_over_ranks(total)
        if self._settings.gradient_max_norm:
            clip_grad_norm_(self._trainable, self._settings.gradient_max_norm)
        # TensorFlow's Adam adds epsilon before the bias correction of the second moment.
        epsilon = _EPSILON / math.sqrt(1 - self._settings.adam_betas[1] ** (step + 1))
        rate = self.rate(step) * self._settings.learning_rate.scale(ranks)
        self.optimizer.param_groups[0].update(lr=rate, eps=epsilon)
        self.optimizer.step()
        return float(total)

    @no_grad()
    def _average_over_ranks(self, total: Tensor) -> Tensor:
        """Averages the gradients and the loss over the ranks, in a single all-reduce."""
        grads: list[Any] = [x.grad for x in self._trainable]
        flat = ops.cat([x.reshape(-1) for x in (*grads, total)])
        sizes = [x.numel() for x in grads]
        *means, total = distributed.all_reduce(flat, "mean").split([*sizes, 1])
        for x, mean in zip(self._trainable, means, strict=True):
            x.grad = mean.reshape(x.shape).to(x.dtype)
        return total

    def _mean_squares(self, predicted: Any, labels: Any) -> Array:
        return ops.stack(loss.mean_squares(self._settings.loss, predicted, labels)).numpy()

    @no_grad()
    def errors(self, step: int, batches: FrameSampler, count: int) -> Array:
        """Returns the square root of the loss, and the RMSE of each term, over `count` batches.

        Batches are weighted by their atom counts. A term is NaN if no batch has its labels.
        """
        terms = self._settings.loss.prefactors
        is_extensive = [term in loss.EXTENSIVE_TERMS for term in terms]
        sums, weights = np.zeros((2, 1 + len(terms)))
        for system, frames in batches.sample(step, count):
            inputs, labels, prefactors = self.prepare_batch(step, system, frames)
            predicted = self.network(*inputs)
            squares = self._mean_squares(predicted, labels)
            total = squares @ prefactors.numpy()
            if system.is_mixed:
                # An error for each atom is divided by the number of real atoms before squaring.
                labels["padding"] = labels["padding"].square()
                squares = np.where(is_extensive, self._mean_squares(predicted, labels), squares)
            rmse = np.sqrt([total, *squares])
            rmse[1:] /= np.where(is_extensive, system.atoms, 1)
            arrays = system.select_frames(frames).arrays
            has_labels = np.array([True, *(loss.is_labelled(term, arrays) for term in terms)])
            sums[has_labels] += rmse[has_labels] * system.atoms
            weights[has_labels] += system.atoms
        return np.asarray(sums / np.where(weights, weights, np.nan))
