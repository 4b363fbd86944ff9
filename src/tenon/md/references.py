"""The plug-in's ops, written in Tenon's own. `verify` holds the kernels to these."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tenon as tn
from tenon.core.tensor import Tensor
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


def layer(
    x: Tensor, weight: Tensor, bias: Tensor, timestep: Tensor | None, skip: bool, activation: str
) -> Tensor:
    y = ACTIVATIONS[activation](x @ weight + bias)
    y = y if timestep is None else y * timestep
    if not skip:
        return y
    return y + (x if y.shape[-1] == x.shape[-1] else tn.cat([x, x], -1))


def _by_slot(by_type: Tensor, sel: Sequence[int], dim: int = 0) -> Tensor:
    kinds = [kind for kind, slots in enumerate(sel) for _ in range(slots)]
    return by_type.index_select(dim, tn.tensor(kinds))


def _past_the_filled(counts: Tensor, sel: Sequence[int]) -> Tensor:
    """For each slot, how far it is past the filled ones of its section. Those are negative."""
    places = tn.tensor([place for slots in sel for place in range(slots)])
    return places - _by_slot(counts.clamp(min=0), sel, 1)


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
) -> Tensor:
    is_filled = (_past_the_filled(counts, sel) < 0).unsqueeze(-1)
    vectors = tn.where(is_filled, vectors, 1.0)
    r = vectors.square().sum(-1, keepdim=True).sqrt()
    u = ((r - smooth_start) / (cutoff - smooth_start)).clamp(0, 1)
    s = tn.where(is_filled, (u**3 * (-6 * u**2 + 15 * u - 10) + 1) / r, 0.0)
    env = (tn.cat([s, s * vectors / r], -1) - _by_slot(mean, sel)) / _by_slot(deviation, sel)
    return tn.where(is_filled & (_by_slot(tn.tensor(excluded), sel) != 0).unsqueeze(-1), 0.0, env)


def net(
    x: Tensor, weights: Tensor, widths: Sequence[int], skips: Sequence[int], activation: str
) -> Tensor:
    """`weights` holds each layer's matrix, bias and timestep in turn."""
    for width, skip in zip(widths, skips, strict=True):
        count = (x.shape[-1] + 2) * width
        rows, weights = weights[:count].reshape(-1, width), weights[count:]
        x = layer(x, rows[:-2], rows[-2], rows[-1], bool(skip), activation)
    return x


def _looked_up(x: Tensor, table: Tensor, bounds: Sequence[float]) -> Tensor:
    lower, upper, limit, fine, coarse, intervals = bounds
    near = x.detach().clamp(lower, limit)
    parts = tn.tensor([[lower, fine, 0], [upper, coarse, int((upper - lower) / fine)]], tn.float64)
    start, step, first = parts[(near[..., 0] >= upper).long()].split(1, -1)
    interval = (first + (near - start) / step).floor().clamp(0, intervals - 1)
    factors = table[interval[..., 0].long()]
    inside = tn.where(x == near, x, near)
    d = (inside - start - (interval - first) * step).to(x.dtype)
    value, slope = factors[..., 5, :], tn.zeros_like(d)
    for power in range(4, -1, -1):
        value, slope = value * d + factors[..., power, :], slope * d + value
    return value + slope * (x - inside)


def _embedded(
    x: Tensor, weights: Tensor, *, sel: Sequence[int], kept_width: int, **layers: Any
) -> Tensor:
    parts = enumerate(x.split(list(sel), 1))
    return tn.cat([net(part, weights[kind], **layers) for kind, part in parts], 1)


def _shares(counts: Tensor, sel: Sequence[int]) -> Tensor:
    """The first empty slot of a section stands for them all."""
    past = _past_the_filled(counts, sel)
    empty = _by_slot(tn.tensor(sel) - counts.clamp(min=0), sel, 1)
    return tn.where(past < 0, 1, tn.where(past == 0, empty, 0)).unsqueeze(-1)


def _mean(env: Tensor, counts: Tensor, embedded: Tensor, sel: Sequence[int]) -> Tensor:
    return (env * _shares(counts, sel)).transpose(1, 2) @ embedded / env.shape[1]


def _net_mean(env: Tensor, counts: Tensor, weights: Tensor, **attributes: Any) -> Tensor:
    return _mean(env, counts, _embedded(env[..., :1], weights, **attributes), attributes["sel"])


@tn.enable_grad()
def embed(env: Tensor, counts: Tensor, weights: Tensor, **attributes: Any) -> tuple[Tensor, Tensor]:
    x = env[..., :1].detach().requires_grad_()
    values = _embedded(x, weights, **attributes)
    # A gradient is linear in what arrives, so its own gradient is the derivative.
    arriving = tn.zeros_like(values).requires_grad_()
    (slopes,) = tn.grad(tn.grad(values, [x], [arriving], create_graph=True)[0].sum(), [arriving])
    is_used = _shares(counts, attributes["sel"]).unsqueeze(-1) > 0
    kept, width = tn.where(is_used, tn.stack([values, slopes], 2), 0.0), values.shape[-1]
    kept = F.pad(kept, (0, attributes["kept_width"] - width))
    return _net_mean(env, counts, weights, **attributes), kept


def embed_table(
    env: Tensor, counts: Tensor, table: Tensor, bounds: Tensor, *, sel: Sequence[int], width: int
) -> Tensor:
    parts = enumerate(env[..., :1].split(list(sel), 1))
    sections = [_looked_up(x, table[kind, ..., :width], bounds[kind].tolist()) for kind, x in parts]
    return _mean(env, counts, tn.cat(sections, 1), sel)


def _sent(values: Tensor, index: Tensor) -> Tensor:
    """For each atom, the sum of the values of the slots that it fills."""
    frames, atoms, _, width = values.shape
    targets = index.clamp(min=0) + atoms * tn.arange(frames).reshape(-1, 1, 1)
    total = tn.zeros(frames * atoms, width, dtype=values.dtype)
    total = total.index_add(0, targets.flatten(), _kept(values, index).reshape(-1, width))
    return total.reshape(frames, atoms, width)


def _kept(values: Tensor, index: Tensor) -> Tensor:
    return tn.where(index.unsqueeze(-1) >= 0, values, 0.0)


def prod_force(pairs: Tensor, index: Tensor) -> Tensor:
    return _kept(pairs, index).sum(2) - _sent(pairs, index)


def prod_virial(pairs: Tensor, index: Tensor, vectors: Tensor) -> Tensor:
    return -_sent((pairs.unsqueeze(-1) * vectors.unsqueeze(-2)).flatten(-2), index)


def _gradient(function: Callable[..., Tensor], *places: int) -> Callable[..., Any]:
    """The op that takes `function`'s operands and a gradient, and gives those of some operands."""

    @tn.enable_grad()
    def gradient(*operands: Tensor, **attributes: Any) -> Any:
        *inputs, grad = operands
        for place in places:
            if not inputs[place].requires_grad:
                inputs[place] = inputs[place].detach().requires_grad_()
        wanted = [inputs[place] for place in places]
        results = tn.grad(function(*inputs, **attributes), wanted, [grad], create_graph=True)
        return tuple(results) if len(places) > 1 else results[0]

    return gradient


def prod_force_gradient(grad: Tensor, index: Tensor) -> Tensor:
    pairs = tn.zeros(*index.shape, 3, dtype=grad.dtype)
    return _gradient(prod_force, 0)(pairs, index, grad)  # type: ignore[no-any-return]


REFERENCES: dict[str, Callable[..., Any]] = {
    "prod_env_mat": prod_env_mat,
    "prod_env_mat_gradient": _gradient(prod_env_mat, 0),
    "prod_env_mat_second": _gradient(_gradient(prod_env_mat, 0), 0, 4),
    "embed": embed,
    "embed_gradient": lambda *inputs, **options: _gradient(_net_mean, 0)(*inputs[:-1], **options),
    "embed_weight_gradient": _gradient(_net_mean, 2),
    "embed_second": _gradient(_gradient(_net_mean, 0), 2, 3),
    "embed_table": embed_table,
    "embed_table_gradient": _gradient(embed_table, 0),
    "prod_force": prod_force,
    "prod_force_gradient": prod_force_gradient,
    "prod_virial": prod_virial,
    "prod_virial_gradient": _gradient(prod_virial, 0, 2),
}
