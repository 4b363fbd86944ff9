"""What `quantize` returns, and `tenon quantize` prints."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_LISTED_LAYERS = 5


class LayerReport(NamedTuple):
    """One layer of a quantised model."""

    name: str
    # One of "linear", "convolution", "transposed convolution", "embedding" and "recurrent".
    op: str
    # One of "4-bit", "int8", "int8 storage" and "float".
    precision: str
    # The error of the worst output when only this layer is quantised. None if it was not measured.
    error: float | None
    # If the layer was kept at a higher precision, the error that it had at the lowest.
    avoided_error: float | None


@dataclass(frozen=True)
class QuantizationReport:
    """What quantisation changed. `print` shows it."""

    # The bytes of the model's files, before and after.
    sizes: tuple[int, int]
    # The time of one run on this CPU, before and after. None if the model could not be run.
    seconds: tuple[float, float] | None
    # For each output, the norm of its change relative to its norm about its mean.
    errors: dict[str, float]
    layers: list[LayerReport]
    # The inputs on which the time and the errors were measured.
    measured_on: str
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        before, after = self.sizes
        change = _ratio(before, after, "smaller", "larger")
        yield f"size     {_size(before)} -> {_size(after)}, {change}"
        if self.seconds:
            old, new = self.seconds
            change = _ratio(old, new, "faster", "slower")
            yield f"time     {_duration(old)} -> {_duration(new)}, {change} on this CPU"
            yield f"inputs   {self.measured_on}"
        worst = sorted(self.errors.items(), key=lambda item: -item[1])
        for name, error in worst[:_LISTED_LAYERS]:
            yield f"error    {error:.2%} in {name}"
        if len(worst) > _LISTED_LAYERS:
            yield f"error    less in the other {len(worst) - _LISTED_LAYERS} outputs"
        counts = Counter(layer.precision for layer in self.layers).most_common()
        summary = ", ".join(f"{count} {precision}" for precision, count in counts)
        yield f"layers   {summary or 'none'}"
        yield from _table(
            "These layers lose the most accuracy. Each figure is that layer's own error.",
            [(layer.error, layer) for layer in self.layers if layer.error],
        )
        yield from _table(
            "These layers were kept at a higher precision. Each figure is the error avoided.",
            [(x.avoided_error, x) for x in self.layers if x.avoided_error is not None],
        )
        if self.notes:
            yield from ["", *self.notes]


def _table(title: str, rows: list[tuple[float, LayerReport]]) -> Iterator[str]:
    if rows:
        yield from ["", title]
    for error, layer in sorted(rows, key=lambda row: -row[0])[:_LISTED_LAYERS]:
        yield f"  {error:7.2%}  {layer.name} ({layer.op}, {layer.precision})"
    if len(rows) > _LISTED_LAYERS:
        yield f"           and {len(rows) - _LISTED_LAYERS} more"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _ratio(before: float, after: float, better: str, worse: str) -> str:
    return (
        f"{before / after:.2f}x {better}" if after <= before else f"{after / before:.2f}x {worse}"
    )
