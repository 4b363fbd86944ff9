"""The se_e2_a model as an `nn.Module`. Forces come from autograd.

A `.tenon` file stores the weights under their parameter names, such as `fittings.0.layers.1.bias`,
so the attributes that form those names must stay as they are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.md import references, series
from tenon.md.config import MLP, DenseLayer, PotentialConfig, padded_width
from tenon.md.geometry import neighbour_list
from tenon.md.ops import NET_OPS, SERIES_OPS, Embed, plugin
from tenon.md.tables import pack_tables
from tenon.nn import functional as F

_NON_SMOOTH_ACTIVATIONS = ("relu", "relu6")


class EmbeddingSeries(NamedTuple):
    """The series of one centre type's embedding nets, as `embed_series` takes them."""

    coefficients: Tensor
    pieces: Tensor
    width: int


def _to_numpy(x: Tensor) -> Array:
    return x.detach().numpy().astype(np.float64)


class _DenseModule(nn.Module):
    def __init__(self, layer: DenseLayer, dtype: DType, bias_dtype: DType) -> None:
        super().__init__()
        self.weight = nn.Parameter(tn.tensor(layer.weight, dtype).contiguous())
        self.bias = nn.Parameter(tn.tensor(layer.bias, bias_dtype))
        timestep = layer.timestep
        self.timestep = None if timestep is None else nn.Parameter(tn.tensor(timestep, dtype))
        self.skip = layer.skip

    def to_config(self) -> DenseLayer:
        timestep = None if self.timestep is None else _to_numpy(self.timestep)
        return DenseLayer(_to_numpy(self.weight), _to_numpy(self.bias), timestep, self.skip)


class _MLPModule(nn.Module):
    """An embedding or fitting net. `last_bias_dtype` is the dtype of the last layer's bias."""

    def __init__(self, net: MLP, dtype: DType, last_bias_dtype: DType) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(
            _DenseModule(layer, dtype, last_bias_dtype if layer is net.layers[-1] else dtype)
            for layer in net.layers
        )
        self.activation = net.activation

    def to_config(self) -> MLP:
        return MLP(tuple(layer.to_config() for layer in self.layers), self.activation)

    def flat_weights(self) -> Tensor:
        """Returns the weights as `embed` takes them: each layer's matrix, bias and timestep."""
        parts = []
        for layer in self.layers:
            timestep = tn.ones_like(layer.bias) if layer.timestep is None else layer.timestep
            parts += [layer.weight.flatten(), layer.bias, timestep]
        return tn.cat(parts)

    def embed_in_float64(self, x: Tensor) -> Tensor:
        """Evaluates an embedding net in plain ops."""
        for layer in self.layers:
            timestep = None if layer.timestep is None else layer.timestep.double()
            weights = layer.weight.double(), layer.bias.double(), timestep
            x = references.dense_layer(x, *weights, layer.skip, self.activation)
        return x

    def forward(self, x: Tensor) -> Tensor:
        """Evaluates a fitting net, without its last bias, which the caller adds in float64."""
        *hidden, last = self.layers
        for layer in hidden:
            x = references.dense_layer(
                x, layer.weight, layer.bias, layer.timestep, layer.skip, self.activation
            )
        weight: Tensor = last.weight
        return (x @ weight).squeeze(1).double()


def _net_attributes(nets: Sequence[MLP]) -> dict[str, Any]:
    """Returns the attributes of the `embed` op that describe the nets, which must all be alike."""
    structures = set()
    for net in nets:
        widths = tuple(len(layer.bias) for layer in net.layers)
        skips = tuple(int(layer.skip) for layer in net.layers)
        structures.add((widths, skips, net.activation))
    if len(structures) > 1:
        raise ModelFileError(
            "expected embedding nets with the same widths, skip connections and activation, got "
            f"{sorted(structures)}. Train the model with one `neuron` setting for all types."
        )
    widths, skips, activation = structures.pop() if structures else ((), (), "none")
    return {"widths": widths, "skips": skips, "activation": activation}


class PotentialNetwork(nn.Module):
    """Computes a potential's energies, forces and virials.

    The module's parameters are the nets' weights. Geometry and atomic energies are float64,
    whatever the precision of the nets. `fittings` replaces the config's fitting nets.
    """

    def __init__(self, config: PotentialConfig, fittings: Sequence[MLP] = ()) -> None:
        super().__init__()
        self._config = config
        self.sel = config.sel
        self.dtype = dtype = as_dtype(config.precision)
        self.embeddings: Any = nn.ModuleList(
            _MLPModule(net, dtype, dtype) for net in config.embeddings
        )
        # The last bias is float64, since at hundreds of eV float32 resolves only 1e-5 eV.
        self.fittings: Any = nn.ModuleList(
            _MLPModule(net, dtype, tn.float64) for net in fittings or config.fittings
        )
        self._embed_attributes = {
            "sel": config.sel,
            "kept_width": config.padded_width,
            **_net_attributes(config.embeddings),
        }
        # All centre types share one (table, bounds) pair, or each has its own. The tables are used
        # only if there are no embedding nets.
        self.tables = [
            (tn.tensor(table, dtype), tn.tensor(bounds))
            for table, bounds in (() if config.embeddings else pack_tables(config))
        ]
        # If there are series, for all centre types or for each, they replace the embedding nets.
        self.series: list[EmbeddingSeries] = []
        self._env_statistics = tn.tensor(config.env_mean, dtype), tn.tensor(config.env_std, dtype)
        self._parameter_statistics = (
            tn.tensor(config.parameter_mean),
            tn.tensor(config.parameter_scale),
        )

    def to_config(self) -> PotentialConfig:
        return dataclasses.replace(
            self._config,
            embeddings=tuple(net.to_config() for net in self.embeddings),
            fittings=tuple(net.to_config() for net in self.fittings),
        )

    @property
    def has_smooth_embeddings(self) -> bool:
        return self.embeddings[0].activation not in _NON_SMOOTH_ACTIVATIONS

    def input_ranges(self, max_radial: Array) -> Array:
        """Returns the lower and upper bound of each embedding net's input, of shape (nets, 2).

        `max_radial` is the largest `switch(r) / r` for each centre type and neighbour type.
        """
        config = self._config
        # The input is 0 for an excluded neighbour, and otherwise lies between the values for an
        # empty slot and for the nearest neighbour. The margin of 1e-3 allows for rounding.
        radial = np.stack([np.zeros_like(max_radial), max_radial])
        ends = (radial - config.env_mean[..., 0]) / config.env_std[..., 0]
        ends = ends.reshape(-1, len(self.embeddings))
        return np.stack([ends.min(0, initial=0) - 1e-3, ends.max(0, initial=0) + 1e-3], 1)

    def find_pieces(self, net: int, lower: float, upper: float, max_pieces: int) -> Array:
        """Returns a row for each piece of a net's series: neighbour type, lower and upper bound."""
        function = self.embeddings[net].embed_in_float64
        tolerance = series.TOLERANCES[self._config.precision]
        bounds = series.find_pieces(function, lower, upper, tolerance, max_pieces)
        return np.insert(bounds, 0, net % len(self.sel), 1)

    def make_series(self, pieces: Tensor, chebyshev: Tensor) -> EmbeddingSeries:
        """Converts the Chebyshev coefficients of one centre type's nets for `self.series`."""
        width = chebyshev.shape[2]
        padding = padded_width(width, self._config.precision) - width
        coefficients = F.pad(series.to_powers(chebyshev).to(self.dtype), (0, padding))
        return EmbeddingSeries(coefficients.contiguous(), pieces, width)

    def environment(self, atom_type: int, vectors: Tensor, counts: Tensor) -> Tensor:
        """Returns the normalised environment matrix of atoms of one type."""
        config = self._config
        return plugin.prod_env_mat(  # type: ignore[no-any-return]
            vectors.to(self.dtype),
            counts,
            *(statistic[atom_type] for statistic in self._env_statistics),
            cutoff=config.rcut,
            smooth_start=config.rcut_smth,
            sel=config.sel,
            excluded=[int(flag) for flag in config.excluded[atom_type]],
        )

    def _descriptor(self, atom_type: int, vectors: Tensor, counts: Tensor) -> Tensor:
        mean = self._embedding_mean(atom_type, self.environment(atom_type, vectors, counts), counts)
        return (mean.transpose(1, 2) @ mean[:, :, : self._config.axis_neuron]).flatten(1)

    def _embedding_mean(self, atom_type: int, env: Tensor, counts: Tensor) -> Tensor:
        """Returns the mean over slots of `outer(env, embedding)`."""
        nets = list(self.embeddings)
        sel = self.sel
        if self.series:
            *inputs, width = self.series[atom_type % len(self.series)]
            return Embed.apply(SERIES_OPS, {"sel": sel, "width": width}, env, counts, *inputs)  # type: ignore[no-any-return]
        if not nets:
            table = self.tables[atom_type % len(self.tables)]
            width = self._config.width
            return plugin.embed_table(env, counts, *table, sel=sel, width=width)  # type: ignore[no-any-return]
        first = atom_type * len(sel) if len(nets) > len(sel) else 0
        weights = tn.stack([net.flat_weights() for net in nets[first : first + len(sel)]])
        return Embed.apply(NET_OPS, self._embed_attributes, env, counts, weights)  # type: ignore[no-any-return]

    def atom_energies(
        self, atom_type: int, vectors: Tensor, counts: Tensor, parameters: Tensor | None
    ) -> Tensor:
        """Returns the energies of atoms of one type. Each row of the inputs is one atom."""
        descriptor = self._descriptor(atom_type, vectors, counts)
        fitting = self.fittings[atom_type]
        mean, scale = self._parameter_statistics
        extra_inputs = [] if parameters is None else [((parameters - mean) * scale).to(self.dtype)]
        energies: Tensor = fitting(
            tn.cat([descriptor, *extra_inputs], 1) if extra_inputs else descriptor
        )
        if not self._config.subtracts_vacuum[atom_type]:
            return energies + (fitting.layers[-1].bias + float(self._config.energy_bias[atom_type]))  # type: ignore[no-any-return]
        # The last bias cancels in the difference from the output for a zero descriptor.
        zeros = tn.zeros(
            vectors.shape[0] if extra_inputs else 1, descriptor.shape[1], dtype=self.dtype
        )
        vacuum: Tensor = fitting(tn.cat([zeros, *extra_inputs], 1))
        return energies - vacuum + float(self._config.energy_bias[atom_type])

    def pair_gradients(
        self, atom_type: int, vectors: Tensor, counts: Tensor, parameters: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns `atom_energies`, and their gradients with respect to `vectors`."""
        is_training = tn.is_grad_enabled()
        with tn.enable_grad():
            vectors = vectors.detach().requires_grad_()
            energies = self.atom_energies(atom_type, vectors, counts, parameters)
            (gradients,) = tn.grad(energies.sum(), [vectors], create_graph=is_training)
        return (energies if is_training else energies.detach()), gradients

    def forward(
        self,
        coord: Tensor,
        box: Tensor | None,
        types: Tensor,
        atoms_by_type: Sequence[Tensor],
        parameters: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each frame's energy, forces and virial.

        `atoms_by_type` holds the indices of the atoms of each type.
        """
        config = self._config
        frames = coord.shape[0]
        vectors, index, counts = neighbour_list(coord, box, types, config.rcut, config.sel)
        energy = tn.zeros(frames, dtype=tn.float64)
        gradients = tn.zeros_like(vectors)
        for atom_type, atoms in enumerate(atoms_by_type):
            rows = [
                x if x is None else x.index_select(1, atoms).flatten(0, 1)
                for x in (vectors, counts, parameters)
            ]
            energies, type_gradients = self.pair_gradients(atom_type, *rows)  # type: ignore[arg-type]
            energy = energy + energies.reshape(frames, atoms.shape[0]).sum(1)
            gradients = gradients.index_add(
                1, atoms, type_gradients.reshape(frames, atoms.shape[0], *type_gradients.shape[1:])
            )
        virial = plugin.prod_virial(gradients, index, vectors).sum(1)
        return energy, plugin.prod_force(gradients, index), virial
