"""Runs a potential on its descriptor's fast form, with the nets as a fallback for some atoms."""

from __future__ import annotations

import dataclasses

import numpy as np

from tenon.core.tensor import Tensor
from tenon.md.blocks import Block
from tenon.md.config import FittingConfig, PotentialConfig
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.fitting import Fitting
from tenon.md.network import PotentialNetwork


class AcceleratedNetwork:
    """A potential for inference. `fast` is `exact` itself if the descriptor has no faster form."""

    def __init__(self, config: PotentialConfig, builds_tables: bool, requests_tables: bool) -> None:
        self.exact = self.fast = PotentialNetwork(config).requires_grad_(False)
        # A first layer with a skip connection needs the descriptor at its full width.
        may_narrow = not any(net.layers[0].skip for net in config.fitting.nets)
        options = Acceleration(builds_tables, requests_tables, may_narrow)
        descriptor = self.exact.descriptor.accelerate(options)
        if descriptor is not None:
            folded = _fold_fitting(config, descriptor)
            fitting = self.exact.fitting if folded is None else Fitting(folded, config.precision)
            self.fast = PotentialNetwork(config, descriptor, fitting).requires_grad_(False)

    @property
    def is_tabulated(self) -> bool:
        return self.fast.descriptor.is_tabulated

    def pair_gradients(self, block: Block, parameters: Tensor | None) -> tuple[Tensor, Tensor]:
        """Like `PotentialNetwork.pair_gradients`.

        An atom's result is independent of the other rows.
        """
        energies, gradients = self.fast.pair_gradients(block, parameters)
        if self.fast is self.exact:
            return energies, gradients
        is_uncovered = self.fast.descriptor.uncovered_rows(self.fast.visible(block))
        if is_uncovered is None:
            return energies, gradients
        rows = is_uncovered.nonzero()[:, 0]
        exact_energies, exact_gradients = self.exact.pair_gradients(
            block.select(rows), None if parameters is None else parameters[rows]
        )
        return (
            energies.index_copy(0, rows, exact_energies),
            gradients.index_copy(0, rows, exact_gradients),
        )


def _fold_fitting(config: PotentialConfig, descriptor: Descriptor) -> FittingConfig | None:
    """Returns the fitting nets for a descriptor that is narrowed, or None if it is not."""
    nets = config.fitting.nets
    size = config.descriptor.output_size
    is_mixed = config.layout.mixed_types
    folded_nets = []
    is_narrowed = False
    for index in range(len(nets) if is_mixed else config.num_types):
        net = nets[index % len(nets)]
        first, *others = net.layers
        weight = first.weight[:size]
        folded = descriptor.fold_weight(None if is_mixed else index, weight)
        is_narrowed |= not np.array_equal(folded, weight)
        first = dataclasses.replace(first, weight=np.concatenate([folded, first.weight[size:]]))
        folded_nets.append(dataclasses.replace(net, layers=(first, *others)))
    return dataclasses.replace(config.fitting, nets=tuple(folded_nets)) if is_narrowed else None
