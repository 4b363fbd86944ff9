"""Dropout and random numbers. They follow `tenon.manual_seed`, not their `seed` attribute."""

from __future__ import annotations

from typing import Any

from tenon import ops
from tenon.core import dtypes
from tenon.core.tensor import Tensor
from tenon.importers.op_table import ImportedNode
from tenon.importers.values import EdgeValue, IntInput
from tenon.onnx.element_types import dtype_from_code
from tenon.onnx.op_table import operator
from tenon.ops.random import sample_with_replacement


@operator("Dropout", max_outputs=2)
def dropout_v7(x: Tensor, *, ratio: float = 0.5, node: ImportedNode) -> Any:
    return (x, ops.ones_like(x)) if node.has_output(1) else x


# ONNX does not say which numbers a seed gives, so no result can be reproduced from it.
@operator("Dropout", since=10, max_outputs=2)
def dropout(
    x: Tensor,
    ratio: EdgeValue = None,
    training_mode: IntInput | None = None,
    *,
    seed: int = 0,
    node: ImportedNode,
) -> Any:
    if not training_mode:
        return (x, ops.ones_like(x, dtype=dtypes.bool_)) if node.has_output(1) else x
    ratio = 0.5 if ratio is None else ratio
    is_kept = ops.rand(x.shape) >= ratio
    return (x / (1 - ratio)).where(is_kept, 0), is_kept


@operator("RandomUniform")
def random_uniform(
    *, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.rand(shape, dtype=dtype_from_code(dtype)) * (high - low) + low


@operator("RandomNormal")
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.randn(shape, dtype=dtype_from_code(dtype)) * scale + mean


@operator("RandomUniformLike")
def random_uniform_like(
    x: EdgeValue, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float = 0
) -> Tensor:
    return (
        ops.rand(x.shape, dtype=dtype_from_code(dtype) if dtype else x.dtype) * (high - low) + low
    )


@operator("RandomNormalLike")
def random_normal_like(
    x: EdgeValue, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.randn(x.shape, dtype=dtype_from_code(dtype) if dtype else x.dtype) * scale + mean


# ONNX's own function for this op is wrong: it draws a 1 with the probability `1 - x`.
@operator("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float = 0) -> Tensor:
    return (ops.rand(x.shape) < x).to(dtype_from_code(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0) -> Tensor:
    weights = x.detach().softmax(-1).double()
    return sample_with_replacement(weights, sample_size, None).to(dtype_from_code(dtype))
