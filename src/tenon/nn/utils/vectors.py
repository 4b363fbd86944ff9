"""A model's parameters as one vector."""

from collections.abc import Iterable

from tenon import ops
from tenon.autograd import no_grad
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Concatenate the flattened parameters."""
    return ops.cat([x.flatten() for x in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy consecutive parts of a vector into the parameters."""
    parameters = list(parameters)
    sizes = [x.numel() for x in parameters]
    if vec.shape != (sum(sizes),):
        raise ShapeError(
            f"vector_to_parameters: the vector has shape {vec.shape}. Pass {sum(sizes)} elements, "
            "as parameters_to_vector returns them."
        )
    with no_grad():
        for x, values in zip(parameters, vec.split(sizes), strict=True):
            x.copy_(values.reshape(x.shape))
