"""Anomaly detection: finds the op whose gradient is the first to hold a NaN."""

import contextlib
from collections.abc import Iterator, Sequence
from types import SimpleNamespace

from tenon.core.errors import AutogradError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.tape import GradNode

mode = SimpleNamespace(checks_nan=False)


def check_gradients(node: GradNode, grads: Sequence[Tensor | None]) -> None:
    """Raise if one of the gradients that `node` computed holds a NaN. A trace has no values."""
    for index, grad in enumerate(grads):
        if grad is not None and not current.tracer and grad.isnan().any():
            raise AutogradError(
                f"{node.name()}: the gradient of input {index}, of shape {grad.shape}, holds NaN. "
                "Check that the op's inputs are finite and inside its domain."
            )


class set_detect_anomaly:
    """Make `backward` raise at the first NaN gradient, for good or until a `with` block ends."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = _set_checks_nan(bool(mode and check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _set_checks_nan(self._previous)


def _set_checks_nan(value: bool) -> bool:
    previous: bool = mode.checks_nan
    mode.checks_nan = value
    return previous


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """Within a `with` block, make `backward` raise at the first NaN gradient, naming its op."""
    with set_detect_anomaly(True, check_nan):
        yield
