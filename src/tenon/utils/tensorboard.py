"""Logs for TensorBoard, written by tensorboardX. Importing this needs the tensorboard extra."""

import functools
from collections.abc import Callable
from typing import Any

from tenon.core.dtypes import compute_dtype
from tenon.core.errors import TenonError
from tenon.core.extras import require
from tenon.core.tensor import Tensor
from tenon.graph.tracing import pytree

__all__ = ["SummaryWriter"]

_Writer: Any = require("tensorboardX", "tensorboard", "SummaryWriter").SummaryWriter


def _to_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.to(compute_dtype(value.dtype)).numpy(force=True)


def _accepting_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = pytree.flatten((args, kwargs), leaves)
        args, kwargs = pytree.unflatten(structure, map(_to_array, leaves))
        return method(*args, **kwargs)

    return wrapper


class SummaryWriter(_Writer):  # type: ignore[misc]
    """tensorboardX's writer, whose `add_scalar`, `add_image` and other methods take tensors."""

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        """Raise an error, since TensorBoard cannot show Tenon's graphs."""
        raise TenonError("add_graph: Tenon cannot log a graph. Use tenon.trace(...).dot().")


for _name in dir(_Writer):
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _accepting_tensors(getattr(_Writer, _name)))
