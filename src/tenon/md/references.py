"""Reference implementations of the plug-in's ops, written in Tenon's own ops.

`tn.verify` compares the kernels with these. The files of `plugins/deepmd` give each op's shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.series import values_and_slopes
from tenon.nn import functional as F

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "tanh": tn.tanh,
    "relu": F.relu,
    "relu6": F.relu6,
    "softplus": lambda x: F.softplus(x, threshold=40.0),
    "sigmoid": tn.sigmoid,
    "gelu": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def dense_layer(
    x: Tensor, weight: Tensor, bias: Tensor, timestep: Tensor | None, skip: bool, activation: str
) -> Tensor:
    """Evaluates a `DenseLayer`."""
    y = ACTIVATIONS[activation](x @ weight + bias)
    y = y if timestep is None else y * timestep
    if not skip:
        return y
    return y + (x if y.shape[-1] == x.shape[-1] else tn.cat([x, x], -1))


def _repeat_by_slot(by_type: Tensor, sel: Sequence[int], dim: int = 0) -> Tensor:
    """Repeats each neighbour type's entry along `dim`, once for each of the type's slots."""
    slot_types = [atom_type for atom_type, slots in enumerate(sel) for _ in range(slots)]
    return by_type.index_select(dim, tn.tensor(slot_types))


def _offset_from_first_empty(counts: Tensor, sel: Sequence[int]) -> Tensor:
    """Returns each slot's index minus that of the first empty slot of its section.

    Filled slots therefore get negative values.
    """
    positions = tn.tensor([position for slots in sel for position in range(slots)])
    return positions - _repeat_by_slot(counts.clamp(min=0), sel, 1)


def prod_env_mat(
    vectors: Tensor,
    counts: Tensor,
    mean: Tensor,
    deviation: Tensor,
    *,
    cutoff: float,
    smooth_start: float,
    sel: Sequence[int],
    excluded: Sequence[int],
    protection: float = 0.0,
) -> Tensor:
    is_filled = (_offset_from_first_empty(counts, sel) < 0).unsqueeze(-1)
    vectors = tn.where(is_filled, vectors, 1.0)
    r = vectors.square().sum(-1, keepdim=True).sqrt()
    u = ((r - smooth_start) / (cutoff - smooth_start)).clamp(0, 1)
    s = tn.where(is_filled, (u**3 * (-6 * u**2 + 15 * u - 10) + 1) / (r + protection), 0.0)
    rows = tn.cat([s, s * vectors / (r + protection)], -1)
    env = (rows - _repeat_by_slot(mean, sel)) / _repeat_by_slot(deviation, sel)
    is_excluded = (_repeat_by_slot(tn.tensor(excluded), sel) != 0).unsqueeze(-1)
    return tn.where(is_filled & is_excluded, 0.0, env)


def embedding_net(
    x: Tensor, weights: Tensor, widths: Sequence[int], skips: Sequence[int], activation: str
) -> Tensor:
    """Evaluates an embedding net. `weights` holds each layer's matrix, bias and timestep."""
    for width, skip in zip(widths, skips, strict=True):
        count = (x.shape[-1] + 2) * width
        rows = weights[:count].reshape(-1, width)
        weights = weights[count:]
        x = dense_layer(x, rows[:-2], rows[-2], rows[-1], bool(skip), activation)
    return x


def evaluate_table(x: Tensor, table: Tensor, bounds: Sequence[float]) -> Tensor:
    """Evaluates one `EmbeddingTable` at `x`."""
    lower, upper, limit, fine, coarse, intervals = bounds
    clamped = x.detach().clamp(lower, limit)
    segments = tn.tensor(
        [[lower, fine, 0], [upper, coarse, int((upper - lower) / fine)]], tn.float64
    )
    start, step, first = segments[(clamped[..., 0] >= upper).long()].split(1, -1)
    interval = (first + (clamped - start) / step).floor().clamp(0, intervals - 1)
    coefficients = table[interval[..., 0].long()]
    # Inside the table's range, the gradient flows through the polynomial.
    inside = tn.where(x == clamped, x, clamped)
    d = (inside - start - (interval - first) * step).to(x.dtype)
    # Horner's rule gives the value and the derivative together.
    value, slope = coefficients[..., 5, :], tn.zeros_like(d)
    for power in range(4, -1, -1):
        value, slope = value * d + coefficients[..., power, :], slope * d + value
    return value + slope * (x - inside)


def _embed_slots(
    x: Tensor, weights: Tensor, *, sel: Sequence[int], kept_width: int, **layers: Any
) -> Tensor:
    """Applies each neighbour type's embedding net to that type's slots."""
    embedded = [
        embedding_net(section, weights[atom_type], **layers)
        for atom_type, section in enumerate(x.split(list(sel), 1))
    ]
    return tn.cat(embedded, 1)


def slot_multiplicity(counts: Tensor, sel: Sequence[int]) -> Tensor:
    """Returns the number of slots that each slot counts for in the mean.

    The empty slots of a section are identical, so the first one counts for them all.
    """
    offset = _offset_from_first_empty(counts, sel)
    empty = _repeat_by_slot(tn.tensor(sel) - counts.clamp(min=0), sel, 1)
    return tn.where(offset < 0, 1, tn.where(offset == 0, empty, 0)).unsqueeze(-1)


def _mean_over_slots(env: Tensor, counts: Tensor, embedded: Tensor, sel: Sequence[int]) -> Tensor:
    return (env * slot_multiplicity(counts, sel)).transpose(1, 2) @ embedded / env.shape[1]


def _embed_and_average(env: Tensor, counts: Tensor, weights: Tensor, **attributes: Any) -> Tensor:
    embedded = _embed_slots(env[..., :1], weights, **attributes)
    return _mean_over_slots(env, counts, embedded, attributes["sel"])


def embed(env: Tensor, counts: Tensor, weights: Tensor, **attributes: Any) -> tuple[Tensor, Tensor]:
    values, slopes = values_and_slopes(
        lambda x: _embed_slots(x, weights, **attributes), env[..., :1]
    )
    is_used = slot_multiplicity(counts, attributes["sel"]).unsqueeze(-1) > 0
    saved = tn.where(is_used, tn.stack([values, slopes], 2), 0.0)
    saved = F.pad(saved, (0, attributes["kept_width"] - values.shape[-1]))
    return _embed_and_average(env, counts, weights, **attributes), saved


def embed_table(
    env: Tensor, counts: Tensor, table: Tensor, bounds: Tensor, *, sel: Sequence[int], width: int
) -> Tensor:
    sections = [
        evaluate_table(x, table[atom_type, ..., :width], bounds[atom_type].tolist())
        for atom_type, x in enumerate(env[..., :1].split(list(sel), 1))
    ]
    return _mean_over_slots(env, counts, tn.cat(sections, 1), sel)


def evaluate_series(x: Tensor, coefficients: Tensor, bounds: Tensor) -> Tensor:
    """Evaluates a piecewise power series at `x`. `bounds` has a row for each piece."""
    if not bounds.shape[0]:
        return x * tn.zeros(coefficients.shape[2], dtype=x.dtype)
    piece = (x.detach() >= bounds[1:, 0]).sum(-1)
    lower, upper = bounds[piece].split(1, -1)
    u = 2 * (x - lower) / (upper - lower) - 1
    u = (u.detach().clamp(-1, 1) + (u - u.detach())).to(x.dtype)
    value = tn.zeros_like(u)
    for coefficient in reversed(coefficients.unbind(1)):
        value = value * u + coefficient[piece]
    return value


def embed_series(
    env: Tensor,
    counts: Tensor,
    coefficients: Tensor,
    pieces: Tensor,
    *,
    sel: Sequence[int],
    width: int,
) -> Tensor:
    sections = []
    for atom_type, x in enumerate(env[..., :1].split(list(sel), 1)):
        own = (pieces[:, 0] == atom_type).nonzero()[:, 0]
        sections.append(evaluate_series(x, coefficients[own, :, :width], pieces[own, 1:]))
    return _mean_over_slots(env, counts, tn.cat(sections, 1), sel)


def symmetric_descriptor(mean: Tensor, tail: Tensor, *, width: int, axis_neuron: int) -> Tensor:
    full = mean.transpose(1, 2) @ mean[:, :, :axis_neuron]
    return tn.cat([*(full[:, k:, k] for k in range(axis_neuron)), tail], 1)


def _scatter_to_neighbours(values: Tensor, index: Tensor) -> Tensor:
    """Adds each slot's values to the neighbour atom that fills the slot."""
    frames, atoms, _, width = values.shape
    targets = index.clamp(min=0) + atoms * tn.arange(frames).reshape(-1, 1, 1)
    total = tn.zeros(frames * atoms, width, dtype=values.dtype)
    total = total.index_add(
        0, targets.flatten(), _mask_empty_slots(values, index).reshape(-1, width)
    )
    return total.reshape(frames, atoms, width)


def _mask_empty_slots(values: Tensor, index: Tensor) -> Tensor:
    return tn.where(index.unsqueeze(-1) >= 0, values, 0.0)


def prod_force(pairs: Tensor, index: Tensor) -> Tensor:
    return _mask_empty_slots(pairs, index).sum(2) - _scatter_to_neighbours(pairs, index)


def prod_virial(pairs: Tensor, index: Tensor, vectors: Tensor) -> Tensor:
    return -_scatter_to_neighbours((pairs.unsqueeze(-1) * vectors.unsqueeze(-2)).flatten(-2), index)


def spline_interval(distances: Tensor, *, start: float, step: float, count: int) -> Tensor:
    return ((distances - start) / step).clamp(max=count).int()


def backward_op(function: Callable[..., Tensor], *indices: int) -> Callable[..., Any]:
    """Returns the backward op of `function`.

    That op takes the function's inputs and then the gradient of its output. It returns the
    gradients of the inputs at `indices`.
    """

    @tn.enable_grad()
    def gradient(*args: Tensor, **attributes: Any) -> Any:
        *inputs, grad = args
        for index in indices:
            if not inputs[index].requires_grad:
                inputs[index] = inputs[index].detach().requires_grad_()
        wanted = [inputs[index] for index in indices]
        results = tn.grad(function(*inputs, **attributes), wanted, [grad], create_graph=True)
        return tuple(results) if len(indices) > 1 else results[0]

    return gradient


def prod_force_gradient(grad: Tensor, index: Tensor) -> Tensor:
    pairs = tn.zeros(*index.shape, 3, dtype=grad.dtype)
    return backward_op(prod_force, 0)(pairs, index, grad)  # type: ignore[no-any-return]


def embed_gradient(*inputs: Tensor, **attributes: Any) -> Any:
    # The last input holds the saved embeddings, which the reference computes again.
    return backward_op(_embed_and_average, 0)(*inputs[:-1], **attributes)


def embed_series_gradient(*inputs: Tensor, **attributes: Any) -> Any:
    # The last input is the transpose of the coefficients.
    return backward_op(embed_series, 0)(*inputs[:-1], **attributes)


REFERENCES: dict[str, Callable[..., Any]] = {
    "prod_env_mat": prod_env_mat,
    "prod_env_mat_gradient": backward_op(prod_env_mat, 0),
    "prod_env_mat_second": backward_op(backward_op(prod_env_mat, 0), 0, 4),
    "embed": embed,
    "embed_gradient": embed_gradient,
    "embed_weight_gradient": backward_op(_embed_and_average, 2),
    "embed_second": backward_op(backward_op(_embed_and_average, 0), 2, 3),
    "embed_series": embed_series,
    "embed_series_gradient": embed_series_gradient,
    "embed_series_weight_gradient": backward_op(embed_series, 2),
    "embed_series_second": backward_op(backward_op(embed_series, 0), 2, 4),
    "embed_table": embed_table,
    "embed_table_gradient": backward_op(embed_table, 0),
    "spline_interval": spline_interval,
    "symmetric_descriptor": symmetric_descriptor,
    "symmetric_descriptor_gradient": backward_op(symmetric_descriptor, 0),
    "prod_force": prod_force,
    "prod_force_gradient": prod_force_gradient,
    "prod_virial": prod_virial,
    "prod_virial_gradient": backward_op(prod_virial, 0, 2),
}
