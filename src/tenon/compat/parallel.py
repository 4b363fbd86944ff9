"""PyTorch's wrappers for training on several devices or processes."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenon import cuda, distributed
from tenon.core.device import Device
from tenon.core.tensor import Tensor
from tenon.distributed.process_group import ProcessGroup, check_group
from tenon.graph.tracing import pytree
from tenon.nn.module import Module

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]

DeviceId = Device | str | int


def _check_devices(device_ids: Sequence[DeviceId] | None, output_device: DeviceId | None) -> None:
    """Raise if one of the devices is a GPU other than the one that Tenon uses."""
    for device in (*(device_ids or ()), output_device):
        if device is not None:
            Device(device)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[DeviceId] | None = None,
    output_device: DeviceId | None = None,
    dim: int = 0,
    module_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Call `module` on the whole of `inputs`, since there is at most one GPU to split them over."""
    args = inputs if isinstance(inputs, tuple) else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*args, **(module_kwargs or {}))


class DataParallel(Module):
    """Runs `module` on the whole batch, as PyTorch's does with one GPU or with none."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceId] | None = None,
        output_device: DeviceId | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        self.dim = dim
        self.device_ids = list(range(cuda.device_count()))
        if self.device_ids:
            _check_devices(device_ids, output_device)
            module.cuda()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            args, kwargs = _to_gpu((args, kwargs))
        return self.module(*args, **kwargs)


def _to_gpu(value: Any) -> Any:
    """Move the tensors in nested containers to the GPU."""
    leaves: list[Any] = []
    structure = pytree.flatten(value, leaves)
    return pytree.unflatten(structure, (x.cuda() if isinstance(x, Tensor) else x for x in leaves))


class DistributedDataParallel(distributed.DataParallel):
    """`tenon.distributed.DataParallel`, with PyTorch's arguments.

    `gradient_as_bucket_view` and `static_graph` only permit optimisations, which Tenon does not
    make. `static_graph` also permits unused parameters.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceId] | None = None,
        output_device: DeviceId | None = None,
        *,
        broadcast_buffers: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        _check_devices(device_ids, output_device)
        check_group("DistributedDataParallel", process_group)
        bucket_size = {} if bucket_cap_mb is None else {"bucket_cap_mb": bucket_cap_mb}
        super().__init__(
            module,
            broadcast_buffers=broadcast_buffers,
            find_unused_parameters=find_unused_parameters or static_graph,
            **bucket_size,
        )
        self.device_ids = device_ids

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.device_ids and any(x.is_cuda for x in self.parameters()):
            args, kwargs = _to_gpu((args, kwargs))
        return super().forward(*args, **kwargs)
