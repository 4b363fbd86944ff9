"""The `Tensor` class: its metadata, autograd state and Python protocols.

Its arithmetic methods are added by the declarations in `tenon.ops`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, overload

import numpy as np

from tenon import _runtime
from tenon.core import dtypes, errors
from tenon.core.arrays import (
    DLPACK_CPU,
    DLPACK_CUDA,
    WRITABLE,
    Array,
    as_numpy,
    check_on_cpu,
    copy_to_tensor,
    export_dlpack,
)
from tenon.core.device import CPU, CUDA, Device, MemoryFormat, TensorLayout, as_device, gpu
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from tenon.core.layout import channels_last_order
from tenon.core.methods import Methods
from tenon.core.shapes import Shape, Size, as_integers, normalize_axis
from tenon.core.tracing import current

if TYPE_CHECKING:
    from tenon.autograd.engine import BackwardPass, GradListener
    from tenon.dispatch.tape import GradNode


class Tensor(Methods):
    """A multi-dimensional array that autograd can track. Create one with `tenon.tensor`."""

    # This makes NumPy defer to the tensor, so that `array + tensor` is a tensor.
    __array_priority__ = 1000
    _grad: Tensor | None = None
    _retains_grad = False
    _hooks: dict[object, Callable[[Tensor], Any]] | None = None
    # For a leaf, creates the object that a backward pass notifies when the gradient is stored.
    _make_grad_listener: Callable[[BackwardPass], GradListener] | None = None
    # This tensor as it was before an in-place reshape. Views taken earlier have that as parent.
    _before_reshape: Tensor | None = None
    _marked_onednn = False
    # Rebuilds a view's autograd history after its memory was written. `tenon.dispatch` supplies it.
    _refresh_history: ClassVar[Callable[[Tensor], None]]

    def __new__(cls, data: Any = (), *sizes: int) -> Self:
        """Copy `data` in the default dtype. Given integers, return zeros of that shape instead."""
        data = np.asarray(data) if isinstance(data, Tensor) else data
        return _runtime.alias(from_data_or_sizes((data, *sizes), dtypes.get_default_dtype()), cls)

    @property
    def shape(self) -> Size:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return self._layout.rank

    @property
    def device(self) -> Device:
        return self._layout.device

    @property
    def is_cuda(self) -> bool:
        return self._layout.device is CUDA

    @property
    def is_cpu(self) -> bool:
        return self._layout.device is CPU

    # These are PyTorch's tests for the devices and the kinds of tensor that Tenon does not have.
    is_meta = is_mps = is_xpu = is_nested = is_quantized = False
    layout = TensorLayout.strided

    def is_complex(self) -> bool:
        return False

    def is_pinned(self) -> bool:
        return False

    def pin_memory(self) -> Self:
        """Return this tensor. Tenon's copies to the GPU do not use page-locked memory."""
        return self

    def get_device(self) -> int:
        """Return the index of the GPU, or -1 for the CPU."""
        return 0 if self.is_cuda else -1

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.numel() * self.element_size()

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    @overload
    def size(self, *, axis: int) -> int: ...
    def size(self, dim: int | None = None, *, axis: int | None = None) -> Size | int:
        dim = axis if dim is None else dim
        return self.shape if dim is None else self.shape[self._normalize_dim(dim)]

    @overload
    def stride(self) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    @overload
    def stride(self, *, axis: int) -> int: ...
    def stride(self, dim: int | None = None, *, axis: int | None = None) -> Shape | int:
        dim = axis if dim is None else dim
        return (
            self._layout.strides if dim is None else self._layout.strides[self._normalize_dim(dim)]
        )

    def _normalize_dim(self, dim: int) -> int:
        if self.ndim == 0:
            raise errors.IndexingError(
                f"a tensor with no axes has no axis {dim}. Omit the argument."
            )
        return normalize_axis(dim, self.ndim)

    def dim(self) -> int:
        return self._layout.rank

    def ndimension(self) -> int:
        return self._layout.rank

    def numel(self) -> int:
        return self._layout.numel

    def nelement(self) -> int:
        return self._layout.numel

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return self._address

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_contiguous(self, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> bool:
        row_major = memory_format is MemoryFormat.contiguous_format
        return self._layout.is_dense_in_order(None if row_major else channels_last_order(self.ndim))

    # Autograd.

    @property
    def requires_grad(self) -> bool:
        if self._stale:
            self._refresh_history()
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Choose whether gradients are computed for this leaf."""
        if requires_grad and not self.dtype.is_floating_point:
            raise DTypeError(
                f"a tensor of {self.dtype.name} has no gradient. Use a floating dtype."
            )
        if self.is_leaf:
            self._requires_grad = bool(requires_grad)
            if requires_grad:
                _runtime.link(self, None, None)
        elif not requires_grad:
            raise AutogradError(
                "only a leaf can stop requiring a gradient, and this tensor was computed by "
                f"{self.grad_fn}. Use detach()."
            )
        _runtime.mark_uncacheable()
        return self

    @property
    def grad_fn(self) -> GradNode | None:
        """The autograd node that produced this tensor, or None for a leaf."""
        return self._edge[0] if self.requires_grad and self._edge else None

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The gradient that calls of `backward` have accumulated for this tensor, or None."""
        if tracer := current.tracer:
            tracer.record_grad_access(self, reads=True)
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            if not isinstance(value, Tensor) or value.dtype is not self.dtype:
                actual = value.dtype.name if isinstance(value, Tensor) else type(value).__name__
                raise DTypeError(
                    f"grad must be None or a tensor of {self.dtype.name}, got {actual}. Convert it."
                )
            if value.shape != self.shape:
                raise ShapeError(f"grad has shape {value.shape}. Give it the shape {self.shape}.")
            if value.device is not self.device:
                raise errors.DeviceError(f"grad is on {value.device}. Move it to {self.device}.")
        if tracer := current.tracer:
            tracer.record_grad_access(self, reads=False)
        self._grad = value

    def detach(self) -> Tensor:
        """Return a tensor that shares this memory but is outside the autograd graph."""
        result = _runtime.alias(self, Tensor)
        if tracer := current.tracer:
            tracer.track(self, result)
        return result

    def detach_(self) -> Self:
        """Take this tensor out of the autograd graph."""
        self._edge = None
        self._requires_grad = False
        _runtime.link(self, None, None)
        return self

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor) or (self.requires_grad and not value.is_floating_point()):
            actual = value.dtype.name if isinstance(value, Tensor) else type(value).__name__
            raise DTypeError(
                "data must be a tensor, and a floating one if a gradient is required, "
                f"got {actual}. Convert it."
            )
        if self._base_id != value._base_id:
            _runtime.link(self, None, None)
        _runtime.rebind(self, value)
        if tracer := current.tracer:
            tracer.track(self)

    # Reading values.

    def numpy(self, *, force: bool = False) -> Array:
        """Return a NumPy array on the same memory, read-only if this tensor requires a gradient.

        With `force`, this is `detach().cpu().numpy()`.
        """
        if force:
            return self.detach().cpu().numpy()
        check_on_cpu(self)
        is_writable = self._access == WRITABLE and not self.requires_grad
        # If both ends of a linked copy could be written unseen, neither would be the newer one.
        return as_numpy(self, is_writable and not _runtime.is_exported_through_link(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("A tensor that requires a gradient cannot be shared. Use detach().")
        if self.is_cuda:
            return gpu.backend.to_dlpack(self, options)
        return export_dlpack(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA if self.is_cuda else DLPACK_CPU

    def tolist(self) -> Any:
        return as_numpy(self).tolist()

    def item(self) -> Any:
        """Return the only element as a Python number."""
        if self.numel() != 1:
            raise ShapeError(
                f"a tensor of shape {self.shape} is not one number. "
                "Reduce it first, with sum(), any() or all() for instance."
            )
        return as_numpy(self).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.is_floating_point or self.numel() != 1:
            raise DTypeError(
                f"only a tensor of one integer can be used as an index, "
                f"got {self._layout}. Use int()."
            )
        return int(self.item())

    def __len__(self) -> int:
        if self.ndim == 0:
            raise ArgumentError("a tensor with no axes has no length. Use item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Tensor | float) -> bool:
        return bool(self.eq(value).any())

    def __hash__(self) -> int:
        return id(self)

    # Printing, pickling and copying.

    def __repr__(self) -> str:
        if current.tracer and not current.tracer.is_literal(self):
            return f"traced({self._layout})"
        array = as_numpy(self)
        values = array.astype(np.float32) if self.dtype in dtypes.HALF_DTYPES else array
        with np.errstate(invalid="ignore"):
            has_fractions = self.is_floating_point() and (values % 1 > 0).any()
        mode: Any = "fixed" if has_fractions else "maxprec"
        parts = [
            np.array2string(values, precision=4, separator=", ", prefix="tensor(", floatmode=mode)
        ]
        if self.numel() == 0 and self.ndim > 1:
            parts.append(f"size={self.shape}")
        if self.is_cuda:
            parts.append("device='cuda'")
        implied_dtypes = [dtypes.get_default_dtype()]
        if self.numel():
            implied_dtypes += [dtypes.int64, dtypes.bool_]
        if self.dtype not in implied_dtypes:
            parts.append(f"dtype={self.dtype}")
        if self.requires_grad:
            parts.append(f"grad_fn={self.grad_fn}" if self.grad_fn else "requires_grad=True")
        return f"tensor({', '.join(parts)})"

    def __format__(self, specification: str) -> str:
        is_number = specification or (self.ndim == 0 and not current.tracer)
        return format(self.item() if is_number else str(self), specification)

    def _state(self) -> dict[str, Any]:
        """The attributes that a copy keeps: the user's own, and the gradient."""
        return {
            name: value
            for name, value in vars(self).items()
            if name == "_grad" or not name.startswith("_")
        }

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = type(self), as_numpy(self).copy(), self.requires_grad, self.device.type
        return rebuild, arguments, self._state()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        result = memo[id(self)] = _runtime.alias(self.detach().clone(), type(self))
        vars(result).update(copy.deepcopy(self._state(), memo))
        return result.requires_grad_(self.requires_grad)


def from_data_or_sizes(args: tuple[Any, ...], dtype: DType, device: Device = CPU) -> Tensor:
    """Create a tensor as PyTorch's tensor classes do: a copy of data, or zeros of given sizes."""
    data = args[0] if args else ()
    if len(args) > 1 or isinstance(data, int | np.integer | Size):
        shape = as_integers(args)
        if any(size < 0 for size in shape):
            raise ShapeError(f"Tensor: the shape is {shape}. Give sizes of 0 or more.")
        data = np.broadcast_to(0.0, shape)
    if isinstance(data, Tensor):
        # A copy that is made by an op stays in the autograd graph, and in a trace.
        return data.to(device, dtype, copy=True)
    return copy_to_tensor(np.asarray(data), dtype, device)


def rebuild(cls: type[Tensor], array: Array, requires_grad: bool, device: str = "cpu") -> Tensor:
    """Unpickle a tensor. Pickles refer to this function, so never rename or move it."""
    values = copy_to_tensor(array, dtypes.as_dtype(array.dtype), as_device(device))
    return _runtime.alias(values, cls).requires_grad_(requires_grad)


_runtime.set_types(Tensor, DType, errors.from_runtime)
