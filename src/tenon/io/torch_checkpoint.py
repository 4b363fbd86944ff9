"""Reads the files of `torch.save`, without PyTorch and without running their pickles.

Both formats hold one pickle, in which a tensor is a view of a storage, and a storage is a
persistent id with a key. The zip format has the member `data/KEY` for each storage. The legacy
format is five pickles in a row, of which the last lists the keys in the order in which the
storages follow.
"""

import struct
import zipfile
from dataclasses import dataclass
from typing import Any

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.device import Device
from tenon.core.dtypes import DType
from tenon.core.errors import DeviceError, ModelFileError
from tenon.core.layout import Layout, dense_layout, strided_layout
from tenon.core.shapes import Size
from tenon.core.tensor import Tensor
from tenon.importers.formats import FileFormat
from tenon.importers.unpickle import PickledObject, unpickle
from tenon.io.map_location import Placement
from tenon.io.pickled_values import (
    ValueBuilder,
    as_sizes,
    is_size,
    printable,
    translate_parse_errors,
)
from tenon.io.structure import state_dict_recipe
from tenon.io.tensor_reader import GET_IT_AGAIN, TensorReader, has_invalid_bools, read_tensor
from tenon.nn import Parameter

_STORAGE_NAMES = "Bool Byte Char Short Int Long Half BFloat16 Float Double"
_STORAGE_DTYPES = {
    f"{name}Storage": dtype
    for name, dtype in zip(_STORAGE_NAMES.split(), dtypes.DTYPES, strict=True)
}
# The lengths of the name and of the extra field end the fixed part of a zip member's header.
_MEMBER_HEADER = struct.Struct("<4s22xHH")
_UNSUPPORTED_TENSORS = {
    "torch._utils._rebuild_sparse_tensor": ("sparse", "Convert it with to_dense()"),
    "torch._utils._rebuild_qtensor": ("quantised", "Convert it with dequantize()"),
    "torch._utils._rebuild_nested_tensor": ("nested", "Split it with unbind()"),
    "torch._utils._rebuild_meta_tensor_no_storage": ("meta", "Give it values"),
}


def read_torch_checkpoint(
    reader: TensorReader, file_format: FileFormat, place: Placement, encoding: str
) -> Any:
    checkpoint = _ZipCheckpoint if file_format is FileFormat.TORCH_ZIP else _LegacyCheckpoint
    with translate_parse_errors():
        return checkpoint(reader, place, encoding).read()


@dataclass(eq=False)
class _Storage:
    """A storage that the pickle refers to. Its values are read when a tensor first needs them."""

    key: str
    type_name: str
    numel: int
    location: str
    values: Tensor | None = None


@dataclass(eq=False)
class _StorageView:
    """The part of a storage from the element `offset` on. Only PyTorch 0.3 wrote an offset."""

    storage: _Storage
    offset: int = 0


class _Checkpoint(ValueBuilder):
    """Builds PyTorch's values. Each format says where the pickle and the storages are."""

    def __init__(self, reader: TensorReader, place: Placement, encoding: str) -> None:
        super().__init__(reader.size, encoding)
        self._reader = reader
        self._place = place
        self._storages: dict[str, _Storage] = {}
        self.constants |= {f"torch.{dtype.name}": dtype for dtype in dtypes.DTYPES}
        self.builders |= {
            "torch.Size": lambda _, sizes: Size(as_sizes(sizes)),
            "torch.device": lambda _, *parts: _device(*parts),
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": self._parameter,
            "torch._utils._rebuild_parameter_with_state": self._parameter,
            "torch.nn.parameter.Parameter": self._parameter,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda _, x, *_device: x,
        }

    def read(self) -> Any:
        raise NotImplementedError

    def _read_values(self, storage: _Storage, layout: Layout) -> Tensor:
        raise NotImplementedError

    def _unpickle(self, source: Any) -> Any:
        return unpickle(source, self._persistent_load, self._encoding)

    def _persistent_load(self, identifier: Any) -> Any:
        match identifier:
            case ("module", cls, *_source):
                return cls
            case ("storage", PickledObject() as cls, str(key), str(location), numel, *view):
                offset = view[0][1] if view and view[0] else 0
                if is_size(numel) and is_size(offset):
                    storage = _Storage(key, cls.name.rpartition(".")[2], numel, location)
                    return _StorageView(self._storages.setdefault(key, storage), offset)
        raise ValueError("it has an invalid reference to a storage")

    def _build_object(self, node: PickledObject) -> Any:
        match node.name, node.arguments:
            case "torch._tensor._rebuild_from_type_v2", (rebuild, cls, arguments, state):
                if cls.name not in ("torch.Tensor", "torch.nn.parameter.Parameter"):
                    raise ModelFileError(self.refusal(cls.name, cls))
                x = self.build(PickledObject(rebuild.name, arguments))
                return self._with_attributes(x, self.build(state))
            case "torch._utils._rebuild_tensor_v3", (*_, PickledObject() as dtype):
                # PyTorch uses this function only for the dtypes that have no storage class.
                raise self._dtype_error(dtype.name.removeprefix("torch."))
        return super()._build_object(node)

    def build(self, node: Any) -> Any:
        if isinstance(node, _StorageView):
            values = self._values(node.storage)
            return values[node.offset :].detach() if node.offset else values
        return super().build(node)

    def refusal(self, name: str, node: PickledObject) -> str:
        if name in _UNSUPPORTED_TENSORS:
            kind, remedy = _UNSUPPORTED_TENSORS[name]
            return f"{self.path} is a {kind} tensor, which Tenon lacks. {remedy} before saving it."
        if isinstance(node.state, dict) and "_modules" in node.state:
            return (
                f"{self.path} is a whole pickled model, of the class {printable(name)}, and Tenon "
                "runs no code from a file. Save its weights in PyTorch, and load them:\n"
                + state_dict_recipe("torch")
            )
        return super().refusal(name, node)

    def _dtype_error(self, name: str) -> ModelFileError:
        return ModelFileError(
            f"{self.path} has the dtype {printable(name)}, which Tenon lacks. Save it as one of "
            f"{', '.join(dtype.name for dtype in dtypes.DTYPES)}."
        )

    def _dtype(self, storage: _Storage) -> DType:
        if storage.type_name not in _STORAGE_DTYPES:
            raise self._dtype_error(storage.type_name.removesuffix("Storage"))
        return _STORAGE_DTYPES[storage.type_name]

    def _values(self, storage: _Storage) -> Tensor:
        """The whole storage as a vector on its device."""
        if storage.values is None:
            dtype = self._dtype(storage)
            self.spend(storage.numel * dtype.itemsize)
            values = self._read_values(storage, dense_layout(dtype, [storage.numel]))
            if has_invalid_bools(values):
                raise ValueError(f"{self.path} holds booleans that are neither 0 nor 1")
            storage.values = self._place(values, storage.location)
        return storage.values

    def _tensor(
        self,
        _: PickledObject,
        storage: Tensor,
        offset: int,
        shape: Any,
        strides: Any,
        requires_grad: bool = False,
        _hooks: Any = None,
        metadata: Any = None,
    ) -> Tensor:
        shape, strides = as_sizes(shape), as_sizes(strides)
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if not is_size(offset) or storage.stride() != (1,):
            raise ValueError(f"{self.path} has an invalid storage")
        if 0 not in shape and offset + last >= storage.numel():
            raise ValueError(f"{self.path} reaches outside its storage")
        try:
            layout = strided_layout(storage.dtype, shape, strides).on(storage.device)
        except MemoryError:
            raise ValueError(f"{self.path} has the impossible shape {shape}") from None
        if 0 in shape:
            x = storage.new_empty(shape)
        else:
            x = _runtime.view(storage, layout, offset * storage.dtype.itemsize, None).detach()
        if metadata and metadata.get("neg"):
            self.spend(x.nbytes)
            x = -x
        return x.requires_grad_(requires_grad is True and x.is_floating_point())

    def _parameter(
        self,
        _: PickledObject,
        x: Tensor,
        requires_grad: bool,
        _hooks: Any = None,
        state: Any = None,
    ) -> Tensor:
        is_trainable = x.dtype in dtypes.FLOATS and requires_grad is True
        return self._with_attributes(Parameter(x, is_trainable), state)

    def _with_attributes(self, x: Tensor, state: Any) -> Tensor:
        if not isinstance(x, Tensor):
            raise ValueError(f"{self.path} is not a tensor")
        # Tenon keeps a tensor's own state in attributes that start with an underscore.
        attributes = self.attributes(state, type(x)).items()
        vars(x).update((name, value) for name, value in attributes if not name.startswith("_"))
        return x


def _device(type_name: str, index: int | None = None) -> Device | str:
    """Tenon's device, or the name of a device that Tenon lacks."""
    if not isinstance(type_name, str) or not isinstance(index, int | None):
        raise ValueError("it has an invalid device")
    name = type_name if index is None else f"{type_name}:{index}"
    try:
        return Device(name)
    except DeviceError:
        return name


def _check_little_endian(is_little_endian: bool) -> None:
    if not is_little_endian:
        raise ModelFileError(
            "a big-endian machine wrote it. Load it in PyTorch on this one, and save it again."
        )


class _ZipCheckpoint(_Checkpoint):
    def read(self) -> Any:
        try:
            self._zip = zipfile.ZipFile(self._reader.file)
        except zipfile.BadZipFile:
            raise ModelFileError(
                f"the file is cut short, or its end is damaged. {GET_IT_AGAIN}"
            ) from None
        members = self._zip.infolist()
        pickle_name = next((m.filename for m in members if m.filename.endswith("/data.pkl")), "")
        folder = pickle_name.removesuffix("data.pkl")
        self._members = {member.filename.removeprefix(folder): member for member in members}
        if "byteorder" in self._members:
            _check_little_endian(self._read_bytes("byteorder") != b"big")
        return self.build(self._unpickle(self._read_bytes("data.pkl")))

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise ValueError(f"the archive has no member {name}")
        member = self._members[name]
        is_encrypted = member.flag_bits & 1
        if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is encrypted, or compressed in a way that PyTorch never uses")
        if member.header_offset < 0:
            raise ValueError(f"{name} starts before the archive")
        return member

    def _data_position(self, member: zipfile.ZipInfo) -> int:
        """Where a member's bytes start. `zipfile` does not tell, and PyTorch may omit checksums."""
        self._reader.check_range(member.header_offset, _MEMBER_HEADER.size)
        file = self._reader.file
        file.seek(member.header_offset)
        signature, name_bytes, extra_bytes = _MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))
        if signature != b"PK\x03\x04":
            raise ValueError(f"{member.filename} has no header")
        return int(file.tell() + name_bytes + extra_bytes)

    def _read_bytes(self, name: str) -> bytes:
        member = self._member(name)
        self.spend(member.file_size)
        if member.CRC == 0 and member.compress_type == zipfile.ZIP_STORED:
            self._reader.file.seek(self._data_position(member))
            return self._reader.file.read(member.file_size)
        with self._zip.open(member) as stream:
            return stream.read(member.file_size)

    def _read_values(self, storage: _Storage, layout: Layout) -> Tensor:
        member = self._member(f"data/{storage.key}")
        if member.file_size != (expected := layout.numel * layout.dtype.itemsize):
            raise ValueError(f"{self.path} needs {expected} bytes, and has {member.file_size}")
        if member.compress_type == zipfile.ZIP_STORED:
            return self._reader.read(self._data_position(member), layout)
        with self._zip.open(member) as stream:
            return read_tensor(stream, layout)


class _LegacyCheckpoint(_Checkpoint):
    def read(self) -> Any:
        file = self._reader.file
        _magic, _version, system, root, keys = [self._unpickle(file) for _ in range(5)]
        _check_little_endian(system["little_endian"] is not False)
        # Each storage is its number of elements as 8 bytes, and then its values.
        self._positions: dict[str, int] = {}
        position = file.tell()
        for key in keys:
            if not isinstance(key, str) or key not in self._storages:
                raise ValueError("it lists a storage that no tensor uses")
            storage = self._storages[key]
            byte_count = 8 + storage.numel * self._dtype(storage).itemsize
            self._reader.check_range(position, byte_count)
            file.seek(position)
            if int.from_bytes(file.read(8), "little") != storage.numel:
                raise ValueError("a storage does not have the size that its tensors declare")
            self._positions[key] = position + 8
            position += byte_count
        result = self.build(root)
        # One stream may hold several checkpoints in a row.
        file.seek(position)
        return result

    def _read_values(self, storage: _Storage, layout: Layout) -> Tensor:
        return self._reader.read(self._positions[storage.key], layout)
