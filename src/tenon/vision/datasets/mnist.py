"""MNIST and the datasets that copy its files, which are in the IDX format."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.dtypes import int64
from tenon.core.tensor import Tensor
from tenon.importers.formats import FileFormat, describe_failed_download, detect_format
from tenon.vision.datasets.base import (
    DatasetError,
    ImageDataset,
    OptionalTransform,
    Root,
    class_indices,
    missing_files_error,
)
from tenon.vision.transforms.images import to_pil_image

# MNIST's training images take 47 MB.
MAX_IDX_BYTES = 1 << 30
_UNSIGNED_BYTE = 8


def read_idx(path: Path, rank: int) -> Array:
    """Read an IDX file of bytes, gzipped or not: a type, a rank, big-endian sizes and values."""
    if problem := describe_failed_download(path, "an IDX file"):
        raise DatasetError(f"{path}: {problem}")
    try:
        with (gzip.open if detect_format(path) is FileFormat.GZIP else open)(path, "rb") as file:
            if file.read(4) != bytes([0, 0, _UNSIGNED_BYTE, rank]):
                raise ValueError(f"it does not start as an IDX file of rank {rank}")
            shape = np.frombuffer(file.read(4 * rank), ">u4", rank).tolist()
            size = math.prod(shape)
            if size > MAX_IDX_BYTES:
                raise ValueError(f"it claims {size} bytes, and the limit is {MAX_IDX_BYTES}")
            values = file.read(size + 1)
        if len(values) != size:
            raise ValueError(f"its length does not match its shape {shape}")
        return np.frombuffer(values, np.uint8).reshape(shape)
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise DatasetError(f"{path}: the file is damaged: {error}. Download it again.") from None


class MNIST(ImageDataset):
    """Handwritten digits, from the four IDX files in `root/MNIST/raw/`, gzipped or not.

    Nothing is downloaded, whatever `download` is. If a file is missing, the error says where to get
    it.
    """

    _folder_name = "MNIST"
    _url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    _class_names = (
        "0 - zero,1 - one,2 - two,3 - three,4 - four,5 - five,6 - six,7 - seven,8 - eight,9 - nine"
    )
    data: Tensor
    targets: Tensor
    classes: list[str]
    class_to_idx: dict[str, int]

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        download: bool = False,
    ) -> None:
        super().__init__(transform, target_transform)
        self.root = root
        self.train = train
        self.classes = self._class_names.split(",")
        self.class_to_idx = class_indices(self.classes)
        folder = Path(root, self._folder_name, "raw").expanduser()
        split = "train" if train else "t10k"
        names = f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"
        image_path, label_path = (_find_idx(folder, name) for name in names)
        if image_path is None or label_path is None:
            raise missing_files_error(self, f"{names[0]}.gz and {names[1]}.gz", folder, self._url)
        self.data = tensor(read_idx(image_path, 3))
        self.targets = tensor(read_idx(label_path, 1), int64)
        if len(self.data) != len(self.targets):
            raise DatasetError(
                f"{image_path} has {len(self.data)} images, and {label_path} has "
                f"{len(self.targets)} labels. Download both again."
            )

    def __len__(self) -> int:
        return len(self.data)

    def _read(self, index: Any) -> tuple[Any, int]:
        return to_pil_image(_row(self.data, index)), int(_row(self.targets, index))


def _row(values: Any, index: Any) -> Any:
    """NumPy takes a new index much faster than a tensor does. Scripts may also assign a list."""
    return (values.numpy() if isinstance(values, Tensor) else values)[int(index)]


def _find_idx(folder: Path, name: str) -> Path | None:
    # Some unpackers restore the name that the file had before it was gzipped, which has a dot.
    candidates = name, f"{name}.gz", name.replace("-idx", ".idx")
    return next((folder / each for each in candidates if (folder / each).is_file()), None)


class FashionMNIST(MNIST):
    """Photos of clothes, from the four IDX files in `root/FashionMNIST/raw/`."""

    _folder_name = "FashionMNIST"
    _url = "https://github.com/zalandoresearch/fashion-mnist"
    _class_names = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


class KMNIST(MNIST):
    """Cursive Japanese characters, from the four IDX files in `root/KMNIST/raw/`."""

    _folder_name = "KMNIST"
    _url = "https://github.com/rois-codh/kmnist"
    _class_names = "o,ki,su,tsu,na,ha,ma,ya,re,wo"
