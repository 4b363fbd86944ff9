"""Layers that multiply by a matrix, or look up its rows."""

import math
from typing import Self

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.layer import AnyDevice, Layer
from tenon.nn.parameter import Parameter


class Affine(Layer):
    """A layer whose weight and bias start uniform within `1 / sqrt(fan_in)` of zero."""

    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(Affine):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = self._count("in_features", in_features)
        self.out_features = self._count("out_features", out_features)
        self._add_parameter("weight", (out_features, in_features), device, dtype)
        self._add_parameter("bias", (out_features,) if bias else None, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A table of vectors. The row `padding_idx` starts at zero and gets no gradient."""

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = self._count("num_embeddings", num_embeddings)
        self.embedding_dim = self._count("embedding_dim", embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise self._error(
                f"padding_idx is {padding_idx}. Use one of the {num_embeddings} rows."
            )
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self._add_parameter("weight", (num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A table on the memory of the matrix `embeddings`."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(f"Embedding: the table has shape {weight.shape}. Give a matrix.")
        # With no columns, no random numbers are drawn.
        result = cls(len(weight), 0, padding_idx)
        result.embedding_dim, result.weight = weight.shape[1], weight
        return result

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return ops.embedding(input, self.weight, self.padding_idx)
