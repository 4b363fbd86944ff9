"""Reads the files of `paddle.save`, such as `.pdparams` and `.pdopt`, which are plain pickles.

A state dict holds NumPy arrays, and a table that says which of them were tensors. Anywhere else,
a tensor is a call of `tuple` on its name and its array, or of `eval` on a variable that holds it.
"""

from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array, wrap_array
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.importers.unpickle import PickledObject, unpickle
from tenon.io.map_location import Placement
from tenon.io.pickled_values import ValueBuilder, as_sizes, translate_parse_errors
from tenon.io.tensor_reader import TensorReader

_NAME_TABLE_KEY = "StructuredToParameterName@@"
# With protocol 2 or 3, an array of more than 1 GiB is saved in slices, which this entry lists.
_SLICES_KEY = "UnpackBigParamInfor@@"
_TENSOR_DTYPES = {dtype.name for dtype in dtypes.DTYPES}


def read_paddle_checkpoint(reader: TensorReader, place: Placement) -> Any:
    with translate_parse_errors():
        return _PaddleCheckpoint(reader, place).read()


class _PaddleCheckpoint(ValueBuilder):
    def __init__(self, reader: TensorReader, place: Placement) -> None:
        super().__init__(reader.size, "latin-1")
        self._file = reader.file
        self._place = place
        self.builders |= {"builtins.tuple": self._named_tensor, "builtins.eval": self._variable}

    def read(self) -> Any:
        root = self.build(unpickle(self._file, encoding=self._encoding))
        if not isinstance(root, dict):
            return root
        for key, entry in root.pop(_SLICES_KEY, {}).items():
            slices = [_array(root.pop(name)) for name in entry["slices"]]
            self.spend(sum(part.nbytes for part in slices))
            root[key] = np.concatenate(slices).reshape(as_sizes(entry["OriginShape"]))
        names = root.pop(_NAME_TABLE_KEY, None)
        for key, value in root.items():
            if not isinstance(value, np.ndarray):
                continue
            # Converted models have no table, and Paddle takes each of their arrays as a tensor.
            if value.dtype.name in _TENSOR_DTYPES if names is None else key in names:
                self._path = [key]
                root[key] = self._tensor(value)
        return root

    def _named_tensor(self, _: PickledObject, pair: Any) -> Tensor:
        _name, array = pair
        return self._tensor(_array(array))

    def _variable(self, node: PickledObject, *arguments: Any) -> Tensor:
        match arguments:
            case (str("data"), {"data": np.ndarray() as array}):
                return self._tensor(array)
        raise ModelFileError(self.refusal("call of eval", node))

    def _tensor(self, array: Array) -> Tensor:
        self.spend(array.nbytes)
        # NumPy has no bfloat16, so Paddle saves its bits as uint16.
        if array.dtype == np.uint16:
            array = array.view(dtypes.bfloat16.numpy)
        if array.dtype.name not in _TENSOR_DTYPES:
            raise ModelFileError(
                f"{self.path} has the dtype {array.dtype}, which Tenon lacks. Convert it "
                "before saving it."
            )
        return self._place(wrap_array(array), "cpu")


def _array(value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        raise ValueError(f"expected a tensor's array, got a {type(value).__name__}")
    return value
