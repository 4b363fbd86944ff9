"""CIFAR-10 and CIFAR-100, from their "python version", whose pickles are read without running."""

import gzip
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.importers.formats import describe_failed_download
from tenon.importers.unpickle import unpickle
from tenon.io.pickled_values import ValueBuilder, translate_parse_errors
from tenon.vision.datasets.base import (
    DatasetError,
    ImageDataset,
    OptionalTransform,
    Root,
    class_indices,
    missing_files_error,
)
from tenon.vision.transforms.images import to_pil_image

# The largest member, CIFAR-100's training set, takes 155 MB.
MAX_MEMBER_BYTES = 1 << 30
_URL = "https://www.cs.toronto.edu/~kriz/cifar.html"


class CIFAR10(ImageDataset):
    """Small photos in 10 classes, from `root/cifar-10-batches-py/` or `cifar-10-python.tar.gz`.

    Nothing is downloaded, whatever `download` is. If a file is missing, the error says where to get
    it.
    """

    _archive_name = "cifar-10-python.tar.gz"
    _folder_name = "cifar-10-batches-py"
    _train_files: Sequence[str] = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file = "test_batch"
    _meta_file = "batches.meta"
    _key_prefix = ""
    data: Array
    targets: list[int]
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
        folder = Path(root).expanduser()
        names = [self._meta_file, *(self._train_files if train else [self._test_file])]
        paths = [folder / self._folder_name / name for name in names]
        if all(path.is_file() for path in paths):
            source = folder / self._folder_name
            contents = [path.read_bytes() for path in paths]
        elif (source := folder / self._archive_name).is_file():
            contents = _read_members(source, [f"{self._folder_name}/{name}" for name in names])
        else:
            raise missing_files_error(self, self._archive_name, folder, _URL)
        meta, *batches = map(_read_pickle, contents, paths)
        try:
            self.classes = list(meta[f"{self._key_prefix}label_names"])
            self.targets = [int(x) for batch in batches for x in batch[f"{self._key_prefix}labels"]]
            planes = np.concatenate([batch["data"] for batch in batches], dtype=np.uint8)
            self.data = planes.reshape(len(self.targets), 3, 32, 32).transpose(0, 2, 3, 1)
            self.class_to_idx = class_indices(self.classes)
        except (LookupError, TypeError, ValueError) as error:
            raise DatasetError(
                f"{source}: the files are not those of {type(self).__name__} "
                f"({type(error).__name__}: {error}). Download them again."
            ) from None

    def __len__(self) -> int:
        return len(self.data)

    def _read(self, index: Any) -> tuple[Any, int]:
        return to_pil_image(self.data[index]), self.targets[index]


class CIFAR100(CIFAR10):
    """Small photos in 100 classes, from `root/cifar-100-python/` or `cifar-100-python.tar.gz`."""

    _archive_name = "cifar-100-python.tar.gz"
    _folder_name = "cifar-100-python"
    _train_files = ("train",)
    _test_file = "test"
    _meta_file = "meta"
    _key_prefix = "fine_"


def _read_members(path: Path, names: list[str]) -> list[bytes]:
    """Read the members in one pass over the archive, and write nothing to disk."""
    if problem := describe_failed_download(path, "a tar archive"):
        raise DatasetError(f"{path}: {problem}")
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                is_wanted = member.name in names and member.size <= MAX_MEMBER_BYTES
                if is_wanted and member.isfile() and (file := archive.extractfile(member)):
                    contents[member.name] = file.read()
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DatasetError(f"{path}: the file is damaged: {error}. Download it again.") from None
    for name in names:
        if name not in contents:
            raise DatasetError(f"{path}: the archive has no valid {name}. Download it again.")
    return [contents[name] for name in names]


def _read_pickle(content: bytes, path: Path) -> Any:
    try:
        with translate_parse_errors():
            return ValueBuilder(len(content), "latin-1").build(
                unpickle(content, encoding="latin-1")
            )
    except ModelFileError as error:
        raise DatasetError(f"{path}: {error}") from None
