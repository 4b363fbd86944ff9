"""Evaluates a potential in plain NumPy, following the docstrings of `tenon.md.config`."""

import dataclasses
import itertools

import numpy as np

from tenon.md.config import MLP, DenseLayer, EmbeddingTable, FittingConfig, PotentialConfig
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig

ACTIVATIONS = {
    "none": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "softplus": lambda x: np.logaddexp(0, x),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def run_net(net, x, fitting=False):
    for layer in net.layers:
        y = x @ layer.weight + layer.bias
        if not (fitting and layer is net.layers[-1]):
            y = ACTIVATIONS[net.activation](y)
        if layer.timestep is not None:
            y = y * layer.timestep
        x = y + np.tile(x, y.shape[-1] // x.shape[-1]) if layer.skip else y
    return x


def look_up(table, x):
    """Evaluates `table` at the points `x`, which have the shape (points, 1)."""
    inside = np.clip(x[:, 0], table.lower, table.limit)
    fine_count = int((table.upper - table.lower) / table.fine)
    start, step, first = np.where(
        inside < table.upper,
        [[table.lower], [table.fine], [0]],
        [[table.upper], [table.coarse], [fine_count]],
    )
    index = np.minimum(first + (inside - start) // step, len(table.coefficients) - 1)
    distance = (inside - start - (index - first) * step)[:, None]
    coefficients = table.coefficients[index.astype(int)]
    value = sum(coefficients[:, k] * distance**k for k in range(6))
    slope = sum(k * coefficients[:, k] * distance ** (k - 1) for k in range(1, 6))
    return value + slope * (x - inside[:, None])


def embed(descriptor, centre, neighbour, x):
    """Evaluates a pair's embedding net, or its table if the descriptor has no nets."""
    choices, types = descriptor.embeddings or descriptor.tables, len(descriptor.sel)
    choice = choices[neighbour if len(choices) == types else centre * types + neighbour]
    return run_net(choice, x) if descriptor.embeddings else look_up(choice, x)


def images(coord, box, rcut):
    """Returns the (images, atoms, 3) periodic images, and the atoms wrapped into the cell."""
    if box is None:
        return coord[None], coord
    cell = np.reshape(box, (3, 3))
    inverse = np.linalg.inv(cell)
    coord = coord - np.floor(coord @ inverse) @ cell
    reach = np.ceil(rcut * np.linalg.norm(inverse, axis=0)).astype(int)
    shifts = np.array(list(itertools.product(*(range(-n, n + 1) for n in reach)))) @ cell
    return coord + shifts[:, None], coord


def atom_energies(config, coord, box, types, parameters=None):
    """Returns one frame's atomic energies. `parameters` is (atoms, numb_fparam + numb_aparam)."""
    se_a, fitting = config.descriptor, config.fitting
    types = np.asarray(types)
    all_images, coord = images(np.reshape(coord, (-1, 3)).astype(np.float64), box, se_a.rcut)
    given = np.zeros(0) if parameters is None else parameters
    extra = np.broadcast_to(given, (len(types), len(fitting.parameter_mean)))
    extra = (extra - fitting.parameter_mean) * fitting.parameter_scale
    energies = np.zeros(len(types))
    for atom, centre in enumerate(types):
        if centre < 0:
            continue
        t = 0
        for neighbour, slots in enumerate(se_a.sel):
            offsets = (all_images[:, types == neighbour] - coord[atom]).reshape(-1, 3)
            r = np.linalg.norm(offsets, axis=1)
            within = np.flatnonzero((r > 0) & (r < se_a.rcut))
            nearest = within[np.argsort(r[within], kind="stable")][:slots]
            offsets, r = offsets[nearest], r[nearest, None]
            u = np.clip((r - se_a.rcut_smth) / (se_a.rcut - se_a.rcut_smth), 0, 1)
            s = (u**3 * (-6 * u**2 + 15 * u - 10) + 1) / r
            rows = np.zeros((slots, 4))
            rows[: len(r)] = np.hstack([s, s * offsets / r])
            rows = (rows - se_a.env_mean[centre, neighbour]) / se_a.env_std[centre, neighbour]
            if se_a.excluded[centre, neighbour]:
                rows[: len(r)] = 0
            t = t + rows.T @ embed(se_a, centre, neighbour, rows[:, :1]) / sum(se_a.sel)
        descriptor = (t.T @ t[:, : se_a.axis_neuron]).ravel()
        net = fitting.nets[centre]
        energy = run_net(net, np.append(descriptor, extra[atom]), fitting=True)
        if fitting.subtracts_vacuum[centre]:
            energy -= run_net(net, np.append(0 * descriptor, extra[atom]), fitting=True)
        energies[atom] = energy[0] + fitting.energy_bias[centre]
    return energies


def random_config(
    seed,
    *,
    sel=(14, 18),
    rcut=4.0,
    rcut_smth=0.75,
    neuron=(3, 6, 12),
    axis_neuron=3,
    fitting_neuron=(7, 7),
    type_one_side=False,
    resnet_dt=False,
    exclude_types=(),
    set_davg_zero=False,
    numb_fparam=0,
    numb_aparam=0,
    atom_ener=False,
    activation="tanh",
    fitting_activation=None,
    precision="float64",
):
    """Returns a small model with one type for each entry of `sel`.

    `atom_ener` is one bool, or one for each type.
    """
    rng = np.random.default_rng(seed)
    types = len(sel)
    parameters = numb_fparam + numb_aparam

    def normal(*shape, scale=1.0):
        return (rng.normal(size=shape) * scale).astype(precision).astype(np.float64)

    def layers(*widths):
        for fan_in, fan_out in itertools.pairwise(widths):
            timestep = normal(fan_out, scale=0.5) if resnet_dt else None
            weight, bias = normal(fan_in, fan_out, scale=fan_in**-0.5), normal(fan_out, scale=0.5)
            yield DenseLayer(weight, bias, timestep, fan_out in (fan_in, 2 * fan_in))

    def fitting():
        widths = (neuron[-1] * axis_neuron + parameters, *fitting_neuron)
        last = DenseLayer(normal(widths[-1], 1), normal(1))
        return MLP((*layers(*widths), last), fitting_activation or activation)

    excluded = np.zeros((types, types), bool)
    for a, b in exclude_types:
        excluded[a, b] = excluded[b, a] = True
    mean = rng.uniform(0.02, 0.1, (types, types, 1)) * [not set_davg_zero, 0, 0, 0]
    descriptor = SeE2aConfig(
        rcut=rcut,
        rcut_smth=rcut_smth,
        sel=tuple(sel),
        axis_neuron=axis_neuron,
        env_mean=mean,
        env_std=rng.uniform(0.08, 0.2, (types, types, 2))[..., [0, 1, 1, 1]],
        excluded=excluded,
        embeddings=tuple(
            MLP(tuple(layers(1, *neuron)), activation)
            for _ in range(types if type_one_side else types**2)
        ),
    )
    fitting_config = FittingConfig(
        nets=tuple(fitting() for _ in range(types)),
        energy_bias=rng.normal(-5, 2, types),
        subtracts_vacuum=tuple(np.broadcast_to(atom_ener, types).tolist()),
        numb_fparam=numb_fparam,
        numb_aparam=numb_aparam,
        parameter_mean=rng.normal(size=parameters),
        parameter_scale=rng.uniform(0.5, 2, parameters),
    )
    type_map = tuple("O H C N F Na Mg Al Si P S Cl".split()[:types])  # noqa: SIM905
    return PotentialConfig(type_map, descriptor, fitting_config, precision)


def replace_descriptor(config, **changes):
    return dataclasses.replace(config, descriptor=dataclasses.replace(config.descriptor, **changes))


def random_tables(config):
    """Returns tables like those of a compressed model, with values that are unlike its nets'."""
    rng = np.random.default_rng(0)
    return tuple(
        EmbeddingTable(
            -2,
            4,
            24,
            0.5,
            2,
            rng.normal(size=(22, 6, config.descriptor.width)) / 4.0 ** np.arange(6)[:, None],
        )
        for _ in config.descriptor.embeddings
    )
