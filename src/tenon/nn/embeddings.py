"""Tables of learned embeddings."""

from typing import Any, Self

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.parameter import Parameter


class _Table(BuiltinModule):
    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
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
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        shape = (num_embeddings, embedding_dim)
        if _weight is None:
            self._add_parameter("weight", shape, device, dtype)
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight)
        else:
            raise self._argument_error(f"the weight has shape {_weight.shape}. Expected {shape}.")
        self.weight.requires_grad_(not _freeze)

    @classmethod
    def _from_table(cls, embeddings: Tensor, freeze: bool, **options: Any) -> Self:
        weight = Parameter(embeddings, requires_grad=False)
        if weight.ndim != 2:
            raise ShapeError(
                f"{cls.__name__}: expected a table of shape (num_embeddings, embedding_dim), got "
                f"{weight.shape}."
            )
        rows, columns = weight.shape
        return cls(rows, columns, _weight=weight, **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])


class Embedding(_Table):
    """Looks up each integer index in a learned table of `num_embeddings` vectors.

    The row `padding_idx` starts at zero and receives no gradient. `functional.embedding` describes
    the other options.
    """

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, **options: Any
    ) -> Self:
        """Build an embedding whose weight shares the memory of the matrix `embeddings`."""
        return cls._from_table(embeddings, freeze, padding_idx=padding_idx, **options)

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return ops.embedding(input, self.weight, self.padding_idx, *options)


class EmbeddingBag(_Table):
    """Computes the "sum", "mean" or "max" of bags of embeddings, as `embedding_bag` does."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        options = max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(
            num_embeddings, embedding_dim, padding_idx, *options, _weight, False, device, dtype
        )
        self.mode = self._check_choice("mode", mode, ("sum", "mean", "max"))
        self.include_last_offset = include_last_offset

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """Build a table whose weight shares the memory of the matrix `embeddings`."""
        return cls._from_table(embeddings, freeze, **options)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return ops.embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
