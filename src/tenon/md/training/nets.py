"""The settings of a dense net, and the random weights that it starts from."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tenon.md.config import ACTIVATIONS, MAX_LAYERS, MAX_WIDTH, MLP, PRECISIONS, DenseLayer
from tenon.md.layers import MLPModule
from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import InputSection, boolean, integer, list_of, one_of
from tenon.md.training.tf_random import random_normal

_MAX_WEIGHTS = 1 << 30
# DeePMD-kit uses one seed each for a layer's matrix, bias and timestep.
_SEEDS_PER_LAYER = 3

parse_seed = integer(0, 2**64)


@dataclass(frozen=True)
class NetSettings:
    neuron: tuple[int, ...]
    activation_function: str
    resnet_dt: bool
    precision: str
    # One flag for the whole net, or one for each layer if they differ.
    trainable: bool | tuple[bool, ...]
    seed: int | None
    # The file and the section, which start an error message.
    location: str = field(compare=False)

    def error(self, message: str) -> InputError:
        """Returns an error for `message`, which must start with a key of the net's section."""
        return InputError(self.location + message)

    def first_seed(self) -> int:
        return secrets.randbits(31) if self.seed is None else self.seed

    def seed_after(self, num_nets: int) -> int:
        """Returns the first seed that `num_nets` embedding nets leave unused."""
        return self.first_seed() + _SEEDS_PER_LAYER * num_nets * (len(self.neuron) + 1)

    def check_size(self, num_weights: int, keys: str = "neuron") -> None:
        if num_weights > _MAX_WEIGHTS:
            raise self.error(
                f"{keys} would give the nets {num_weights:,} weights, and the limit is "
                f"{_MAX_WEIGHTS:,}. Make the nets narrower."
            )

    def new_embeddings(self, count: int, inputs: int = 1, first: int = 0) -> tuple[MLP, ...]:
        """Returns embedding nets with the seeds of the section's nets `first` and up."""
        # DeePMD-kit skips one layer's seeds before each embedding net.
        seeds = [self.seed_after(net) + _SEEDS_PER_LAYER for net in range(first, first + count)]
        return self._new_nets(seeds, (inputs, *self.neuron), is_fitting=False)

    def new_fittings(self, count: int, inputs: int) -> tuple[MLP, ...]:
        seeds = [self.seed_after(net) for net in range(count)]
        return self._new_nets(seeds, (inputs, *self.neuron, 1), is_fitting=True)

    def _new_nets(
        self, seeds: list[int], widths: tuple[int, ...], is_fitting: bool
    ) -> tuple[MLP, ...]:
        shapes = list(itertools.pairwise(widths))
        self.check_size(len(seeds) * sum(fan_in * fan_out for fan_in, fan_out in shapes))

        def new_layer(first_seed: int, index: int, fan_in: int, fan_out: int) -> DenseLayer:
            seed = first_seed + _SEEDS_PER_LAYER * index
            if is_fitting:
                skip = 0 < index < len(shapes) - 1 and fan_out == fan_in
            else:
                skip = fan_out in (fan_in, 2 * fan_in)
            timestep = (0.1 if is_fitting else 1) + 0.001 * random_normal(seed + 2, fan_out)
            linear = new_linear(seed, fan_in, fan_out)
            has_timestep = skip and self.resnet_dt
            return DenseLayer(linear.weight, linear.bias, timestep if has_timestep else None, skip)

        return tuple(
            MLP(
                tuple(new_layer(seed, index, *shape) for index, shape in enumerate(shapes)),
                self.activation_function,
            )
            for seed in seeds
        )

    def freeze_layers(self, nets: Iterable[MLPModule]) -> None:
        """Stops the gradients of the layers that are not `trainable`."""
        flags = self.trainable
        for net in nets:
            for index, layer in enumerate(net.layers):
                layer.requires_grad_(flags if isinstance(flags, bool) else flags[index])


def new_linear(seed: int, fan_in: int, fan_out: int) -> DenseLayer:
    weight = random_normal(seed, fan_in, fan_out) / (fan_in + fan_out) ** 0.5
    return DenseLayer(weight, random_normal(seed + 1, fan_out))


def read_net(
    section: InputSection, default_neuron: tuple[int, ...], precision: str, is_fitting: bool = False
) -> NetSettings:
    neuron = section.take("neuron n_neuron", list_of(integer(1, MAX_WIDTH)), default_neuron)
    # A fitting net has an output layer after those in `neuron`.
    num_layers = len(neuron) + is_fitting
    if not 0 < num_layers <= MAX_LAYERS:
        raise section.error(
            f"neuron gives the net {num_layers} layers, expected 1 to {MAX_LAYERS}. List the width "
            "of each layer."
        )

    def parse_trainable(value: Any) -> bool | tuple[bool, ...]:
        flags = list_of(boolean)(value) if isinstance(value, list) else (boolean(value),)
        if len(set(flags)) == 1:
            return flags[0]
        if len(flags) != num_layers:
            last = ", of which the last is the output layer" if is_fitting else ""
            raise ValueError(f"true, false, or a list of them for the {num_layers} layers{last}")
        return flags

    activation = one_of(*ACTIVATIONS, linear="none", gelu_tf="gelu")
    return NetSettings(
        neuron=neuron,
        activation_function=section.take("activation_function", activation, "tanh"),
        resnet_dt=section.take("resnet_dt", boolean, is_fitting),
        precision=section.take("precision", one_of(*PRECISIONS, default="float64"), precision),
        trainable=section.take("trainable", parse_trainable, True),
        seed=section.optional("seed", parse_seed),
        location=section.location,
    )


def describe_net(net: MLP, is_fitting: bool = False) -> dict[str, Any]:
    """Returns the input file's keys for an existing net."""
    hidden = net.layers[:-1] if is_fitting else net.layers
    return {
        "neuron": tuple(len(layer.bias) for layer in hidden),
        "activation_function": net.activation,
    }
