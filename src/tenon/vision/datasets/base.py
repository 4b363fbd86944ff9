"""What the image datasets share: their error, and applying the transforms to a sample."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tenon.core.errors import TenonError
from tenon.utils.data import Dataset

Root: TypeAlias = str | os.PathLike[str]
OptionalTransform: TypeAlias = Callable[[Any], Any] | None


class DatasetError(TenonError, ValueError, FileNotFoundError):
    """Raised when a dataset's files are missing or damaged."""


class ImageDataset(Dataset[tuple[Any, Any]]):
    """Sample `i` is `(transform(image), target_transform(target))`."""

    def __init__(self, transform: OptionalTransform, target_transform: OptionalTransform) -> None:
        self.transform = transform
        self.target_transform = target_transform

    def _read(self, index: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image, target = self._read(index)
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target


def class_indices(classes: Sequence[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(classes)}


def missing_files_error(dataset: object, files: str, folder: Path, url: str) -> DatasetError:
    return DatasetError(
        f"{type(dataset).__name__}: the files are missing, and Tenon downloads no datasets. "
        f"Get {files} from {url}, and put the download in {folder.absolute()}."
    )
