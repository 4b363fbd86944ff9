"""The se_e2_a model as a module. Its forces come from autograd."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.md import references
from tenon.md.config import MLP, DenseLayer, PotentialConfig
from tenon.md.geometry import neighbour_list
from tenon.md.ops import Embed, plugin
from tenon.md.tables import pack_tables


def _array(x: Tensor) -> Array:
    return x.detach().numpy().astype(np.float64)


class _Layer(nn.Module):
    def __init__(self, layer: DenseLayer, dtype: DType, bias_dtype: DType) -> None:
        super().__init__()
        self.weight = nn.Parameter(tn.tensor(layer.weight, dtype).contiguous())
        self.bias = nn.Parameter(tn.tensor(layer.bias, bias_dtype))
        timestep = layer.timestep
        self.timestep = None if timestep is None else nn.Parameter(tn.tensor(timestep, dtype))
        self.skip = layer.skip

    def to_config(self) -> DenseLayer:
        timestep = None if self.timestep is None else _array(self.timestep)
        return DenseLayer(_array(self.weight), _array(self.bias), timestep, self.skip)


class _Net(nn.Module):
    def __init__(self, net: MLP, dtype: DType, last_bias: DType) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(
            _Layer(layer, dtype, last_bias if layer is net.layers[-1] else dtype)
            for layer in net.layers
        )
        self.activation = net.activation

    def to_config(self) -> MLP:
        return MLP(tuple(layer.to_config() for layer in self.layers), self.activation)

    def flat(self) -> Tensor:
        """The weights as `embed` takes them."""
        parts = []
        for layer in self.layers:
            timestep = tn.ones_like(layer.bias) if layer.timestep is None else layer.timestep
            parts += [layer.weight.flatten(), layer.bias, timestep]
        return tn.cat(parts)

    def forward(self, x: Tensor) -> Tensor:
        """A fitting net's output, without its last bias."""
        *hidden, last = self.layers
        for each in hidden:
            x = references.layer(
                x, each.weight, each.bias, each.timestep, each.skip, self.activation
            )
        weight: Tensor = last.weight
        return (x @ weight).squeeze(1).double()


def _layers(nets: Sequence[MLP]) -> dict[str, Any]:
    """The attributes of `embed` that describe its nets."""
    forms = {
        (
            tuple(len(layer.bias) for layer in net.layers),
            tuple(int(layer.skip) for layer in net.layers),
            net.activation,
        )
        for net in nets
    }
    if len(forms) > 1:
        raise ModelFileError("the embedding nets differ in their layers. Give them all one form.")
    widths, skips, activation = forms.pop() if forms else ((), (), "none")
    return {"widths": widths, "skips": skips, "activation": activation}


class PotentialNetwork(nn.Module):
    """Its parameters are the nets' weights. Geometry and atoms' energies are always float64."""

    def __init__(self, config: PotentialConfig) -> None:
        super().__init__()
        self._config = config = config
        self.dtype = dtype = as_dtype(config.precision)
        self.embeddings: Any = nn.ModuleList(_Net(net, dtype, dtype) for net in config.embeddings)
        # An atom's energy is hundreds of eV, where float32 has steps of 1e-5.
        self.fittings: Any = nn.ModuleList(_Net(net, dtype, tn.float64) for net in config.fittings)
        self._embed = {
            "sel": config.sel,
            "kept_width": config.padded_width,
            **_layers(config.embeddings),
        }
        # One for all centres, or one for each. They serve only where there are no nets.
        self.tables = [
            (tn.tensor(table, dtype), tn.tensor(bounds))
            for table, bounds in (() if config.embeddings else pack_tables(config))
        ]
        self._statistics = tn.tensor(config.env_mean, dtype), tn.tensor(config.env_std, dtype)
        self._standard = tn.tensor(config.parameter_mean), tn.tensor(config.parameter_scale)

    def to_config(self) -> PotentialConfig:
        return dataclasses.replace(
            self._config,
            embeddings=tuple(net.to_config() for net in self.embeddings),
            fittings=tuple(net.to_config() for net in self.fittings),
        )

    def environment(self, kind: int, vectors: Tensor, counts: Tensor) -> Tensor:
        config = self._config
        return plugin.prod_env_mat(  # type: ignore[no-any-return]
            vectors.to(self.dtype),
            counts,
            *(by_centre[kind] for by_centre in self._statistics),
            cutoff=config.rcut,
            smooth_start=config.rcut_smth,
            sel=config.sel,
            excluded=[int(flag) for flag in config.excluded[kind]],
        )

    def _descriptor(self, kind: int, vectors: Tensor, counts: Tensor) -> Tensor:
        sums = self._sums(kind, self.environment(kind, vectors, counts), counts)
        return (sums.transpose(1, 2) @ sums[:, :, : self._config.axis_neuron]).flatten(1)

    def _sums(self, kind: int, env: Tensor, counts: Tensor) -> Tensor:
        """The mean over slots of `outer(env, embedding)`. Training has another way to it."""
        nets, sel = list(self.embeddings), self._config.sel
        if not nets:
            table, width = self.tables[kind % len(self.tables)], self._config.width
            return plugin.embed_table(env, counts, *table, sel=sel, width=width)  # type: ignore[no-any-return]
        own = (nets[kind * len(sel) :] if len(nets) > len(sel) else nets)[: len(sel)]
        weights = tn.stack([net.flat() for net in own])
        return Embed.apply(env, counts, weights, self._embed)  # type: ignore[no-any-return]

    def atom_energies(
        self, kind: int, vectors: Tensor, counts: Tensor, parameters: Tensor | None
    ) -> Tensor:
        """Those of atoms of one type, a row each."""
        descriptor, fitting = self._descriptor(kind, vectors, counts), self.fittings[kind]
        mean, scale = self._standard
        rest = [] if parameters is None else [((parameters - mean) * scale).to(self.dtype)]
        energies: Tensor = fitting(tn.cat([descriptor, *rest], 1) if rest else descriptor)
        if not self._config.subtracts_vacuum[kind]:
            return energies + (fitting.layers[-1].bias + float(self._config.energy_bias[kind]))  # type: ignore[no-any-return]
        nothing = tn.zeros(vectors.shape[0] if rest else 1, descriptor.shape[1], dtype=self.dtype)
        vacuum: Tensor = fitting(tn.cat([nothing, *rest], 1))
        return energies - vacuum + float(self._config.energy_bias[kind])

    def pair_gradients(
        self, kind: int, vectors: Tensor, counts: Tensor, parameters: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The same energies, and each one's gradient with respect to its atom's vectors."""
        trains = tn.is_grad_enabled()
        with tn.enable_grad():
            vectors = vectors.detach().requires_grad_()
            energies = self.atom_energies(kind, vectors, counts, parameters)
            (pairs,) = tn.grad(energies.sum(), [vectors], create_graph=trains)
        return energies if trains else energies.detach(), pairs

    def forward(
        self,
        coord: Tensor,
        box: Tensor | None,
        types: Tensor,
        members: Sequence[Tensor],
        parameters: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The energy, forces and virial of frames. `members` has the atoms of each type."""
        config, frames = self._config, coord.shape[0]
        vectors, index, counts = neighbour_list(coord, box, types, config.rcut, config.sel)
        energy, pairs = tn.zeros(frames, dtype=tn.float64), tn.zeros_like(vectors)
        for kind, atoms in enumerate(members):
            rows = [
                x if x is None else x.index_select(1, atoms).flatten(0, 1)
                for x in (vectors, counts, parameters)
            ]
            energies, own = self.pair_gradients(kind, *rows)  # type: ignore[arg-type]
            energy = energy + energies.reshape(frames, atoms.shape[0]).sum(1)
            pairs = pairs.index_add(1, atoms, own.reshape(frames, atoms.shape[0], *own.shape[1:]))
        virial = plugin.prod_virial(pairs, index, vectors).sum(1)
        return energy, plugin.prod_force(pairs, index), virial
