"""The linear layer and the embedding table."""

import math
from typing import Self

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.parameter import Parameter


class WeightedModule(BuiltinModule):
    """A module whose weight and bias are initialised uniformly within `±1 / sqrt(fan_in)`."""

    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(WeightedModule):
    """Computes `input @ weight.T + bias` over the last dimension of the input.

    The weight has the shape (out_features, in_features).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = self._check_count("in_features", in_features)
        self.out_features = self._check_count("out_features", out_features)
        self._add_parameter("weight", (out_features, in_features), device, dtype)
        self._add_parameter("bias", (out_features,) if bias else None, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class Embedding(BuiltinModule):
    """Looks up each integer index in a learned table of `num_embeddings` vectors.

    The row `padding_idx` starts at zero and receives no gradient.
    """

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = self._check_count("num_embeddings", num_embeddings)
        self.embedding_dim = self._check_count("embedding_dim", embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise self._argument_error(
                f"padding_idx is {padding_idx}. Use the index of one of the {num_embeddings} rows."
            )
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self._add_parameter("weight", (num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """Build an embedding whose weight shares the memory of the matrix `embeddings`."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(
                f"Embedding: expected a table of shape (num_embeddings, embedding_dim), got "
                f"{weight.shape}."
            )
        # A table with no columns draws no random numbers when it is initialised.
        result = cls(len(weight), 0, padding_idx)
        result.embedding_dim = weight.shape[1]
        result.weight = weight
        return result

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return ops.embedding(input, self.weight, self.padding_idx)
