"""A whole potential as an `nn.Module`. Forces come from autograd."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.tensor import Tensor
from tenon.md import descriptors, geometry, pair_terms
from tenon.md.blocks import Block, MixedBlock, TypedBlock
from tenon.md.config import PotentialConfig, exclusion_matrix
from tenon.md.descriptors.base import Descriptor
from tenon.md.fitting import Fitting
from tenon.md.ops import plugin


def _rows_of(x: Tensor, atoms: Tensor | None) -> Tensor:
    """Turns the (frames, atoms) dimensions of `x` into rows, for some of the atoms or for all."""
    return (x if atoms is None else x.index_select(1, atoms)).flatten(0, 1)


class PotentialNetwork(nn.Module):
    """Computes a potential's energies, forces and virials.

    The module's parameters are the nets' weights. Geometry and atomic energies are float64,
    whatever the precision of the nets. `descriptor` and `fitting` replace those of the config.
    """

    def __init__(
        self,
        config: PotentialConfig,
        descriptor: Descriptor | None = None,
        fitting: Fitting | None = None,
    ) -> None:
        super().__init__()
        self._config = config
        if descriptor is None:
            descriptor = descriptors.build(config.descriptor, config.precision)
        self.descriptor = descriptor
        self.fitting = Fitting(config.fitting, config.precision) if fitting is None else fitting
        self.pair_terms = nn.ModuleList(
            pair_terms.build(term, config.layout) for term in config.pair_terms
        )
        num_types = config.num_types
        self._excluded_pairs = tn.tensor(exclusion_matrix(config.pair_exclude_types, num_types))
        self._excluded_atoms = tn.tensor(np.isin(np.arange(num_types), config.atom_exclude_types))

    def to_config(self) -> PotentialConfig:
        return dataclasses.replace(
            self._config, descriptor=self.descriptor.to_config(), fitting=self.fitting.to_config()
        )

    def visible(self, block: Block) -> Block:
        """Returns the block without the neighbours that `pair_exclude_types` hides."""
        if not self._config.pair_exclude_types:
            return block
        return block.without_pairs(self._excluded_pairs)

    def atom_energies(self, block: Block, parameters: Tensor | None) -> Tensor:
        """Returns the energies of the block's atoms. `parameters` has a row for each of them."""
        block = self.visible(block)
        energies: Tensor = self.fitting(block, self.descriptor(block), parameters)
        for term in self.pair_terms:
            energies = term(block, energies)
        if not self._config.atom_exclude_types:
            return energies
        types = block.atom_type if isinstance(block, TypedBlock) else block.atom_types.long()
        return tn.where(self._excluded_atoms[types], 0.0, energies)

    def pair_gradients(self, block: Block, parameters: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns `atom_energies`, and their gradients with respect to the block's vectors."""
        is_training = tn.is_grad_enabled()
        with tn.enable_grad():
            vectors = block.vectors.detach().requires_grad_()
            energies = self.atom_energies(block._replace(vectors=vectors), parameters)
            (gradients,) = tn.grad(energies.sum(), [vectors], create_graph=is_training)
        return (energies if is_training else energies.detach()), gradients

    def _blocks(
        self, coord: Tensor, box: Tensor | None, types: Tensor, atoms_by_type: Sequence[Tensor]
    ) -> tuple[Any, list[Block]]:
        """Returns the neighbour list, and one block for each type or one for all atoms."""
        rcut, sel, mixed_types, is_sorted = self._config.layout
        if mixed_types:
            mixed = geometry.mixed_neighbour_list(coord, box, types, rcut, sel[0], sort=is_sorted)
            # A virtual atom has no neighbours, so only its energy needs a mask.
            atom_types = types.clamp(min=0).expand(*coord.shape[:2])
            rows = (_rows_of(x, None) for x in (atom_types, mixed.vectors, mixed.types))
            return mixed, [MixedBlock(*rows)]
        options = {"sort": is_sorted, "nearest_overall": self._config.nearest_overall}
        found = geometry.neighbour_list(coord, box, types, rcut, sel, **options)
        return found, [
            TypedBlock(atom_type, _rows_of(found.vectors, atoms), _rows_of(found.counts, atoms))
            for atom_type, atoms in enumerate(atoms_by_type)
        ]

    @tn.no_grad()
    def plan_batch(
        self, coord: Tensor, box: Tensor | None, types: Tensor, atoms_by_type: Sequence[Tensor]
    ) -> Any:
        """Returns the `plan` with which `forward` is fastest on these frames. It is not traced."""
        if type(self.descriptor).plan_batch is Descriptor.plan_batch:
            return None
        _, blocks = self._blocks(coord, box, types, atoms_by_type)
        return self.descriptor.plan_batch([self.visible(block) for block in blocks])

    def forward(
        self,
        coord: Tensor,
        box: Tensor | None,
        types: Tensor,
        atoms_by_type: Sequence[Tensor],
        parameters: Tensor | None = None,
        plan: Any = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each frame's energy, forces and virial. An atom of type -1 is virtual.

        In the layout by type, `types` has the shape (atoms,), and `atoms_by_type` holds the indices
        of the atoms of each type. In the mixed layout, `types` may have the shape (frames, atoms)
        too, and `atoms_by_type` is not used.
        """
        frames, num_atoms = coord.shape[:2]
        neighbours, blocks = self._blocks(coord, box, types, atoms_by_type)
        is_mixed = self._config.layout.mixed_types
        groups: Sequence[Tensor | None] = [None] if is_mixed else atoms_by_type
        with self.descriptor.following_plan(plan):
            results = [
                self.pair_gradients(
                    block, None if parameters is None else _rows_of(parameters, atoms)
                )
                for block, atoms in zip(blocks, groups, strict=True)
            ]
        if is_mixed:
            ((energies, gradients),) = results
            energy = tn.where(types >= 0, energies.reshape(frames, num_atoms), 0.0).sum(1)
            gradients = gradients.reshape(neighbours.vectors.shape)
        else:
            energy = tn.zeros(frames, dtype=tn.float64)
            gradients = tn.zeros_like(neighbours.vectors)
            for atoms, (energies, of_type) in zip(atoms_by_type, results, strict=True):
                energy = energy + energies.reshape(frames, atoms.shape[0]).sum(1)
                of_type = of_type.reshape(frames, atoms.shape[0], *of_type.shape[1:])
                gradients = gradients.index_add(1, atoms, of_type)
        virial = plugin.prod_virial(gradients, neighbours.atoms, neighbours.vectors).sum(1)
        return energy, plugin.prod_force(gradients, neighbours.atoms), virial
