"""Datasets with one folder of files for each class."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenon.core.errors import ArgumentError
from tenon.vision.datasets.base import (
    DatasetError,
    ImageDataset,
    OptionalTransform,
    Root,
    class_indices,
)
from tenon.vision.photos import decode_photo

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    """Read an image as RGB. As in torchvision, EXIF orientation and transparency are ignored."""
    return decode_photo(path, lambda image: image.convert("RGB"))


class DatasetFolder(ImageDataset):
    """The files under `root/CLASS/`, which `loader` reads. Classes are numbered alphabetically.

    A file counts if it ends in one of `extensions`, or if `is_valid_file` accepts its path.
    """

    samples: list[tuple[str, int]]
    targets: list[int]
    classes: list[str]
    class_to_idx: dict[str, int]

    def __init__(
        self,
        root: Root,
        loader: Callable[[str], Any],
        extensions: Sequence[str] | None = None,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(transform, target_transform)
        name = type(self).__name__
        if (extensions is None) == (is_valid_file is None):
            raise ArgumentError(f"{name}: give either extensions or is_valid_file.")
        self.root = os.path.expanduser(root)
        self.loader = loader
        self.extensions = extensions
        if not os.path.isdir(self.root):
            raise DatasetError(f"{name}: {self.root} is not a folder. Check the path.")
        self.classes, self.class_to_idx = self.find_classes(self.root)
        suffixes = (extensions,) if isinstance(extensions, str) else tuple(extensions or ())
        is_sample = is_valid_file or (lambda path: path.lower().endswith(suffixes))
        self.samples = []
        for class_name, target in sorted(self.class_to_idx.items()):
            folder = os.path.join(self.root, class_name)
            paths = list(filter(is_sample, _walk_files(folder)))
            if not paths and not allow_empty:
                wanted = f"that ends in {', '.join(suffixes)}" if suffixes else "that is valid"
                raise DatasetError(
                    f"{name}: {folder} has no file {wanted}. Remove the folder, or set allow_empty."
                )
            self.samples += [(path, target) for path in paths]
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        """The names of the classes, and the index of each. Hidden folders are not classes."""
        with os.scandir(directory) as entries:
            classes = sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))
        if not classes:
            raise DatasetError(
                f"{type(self).__name__}: {directory} has no class folders. Put each class's files "
                f"in a folder of its own, such as {os.path.join(directory, 'cat')}."
            )
        return classes, class_indices(classes)

    def __len__(self) -> int:
        return len(self.samples)

    def _read(self, index: Any) -> tuple[Any, int]:
        path, target = self.samples[index]
        return self.loader(path), target


def _walk_files(folder: str) -> Iterator[str]:
    for parent, _, names in sorted(os.walk(folder, followlinks=True)):
        # macOS leaves `._NAME`, which holds only metadata, beside each file that it copies.
        yield from (os.path.join(parent, n) for n in sorted(names) if not n.startswith("._"))


class ImageFolder(DatasetFolder):
    """The images under `root/CLASS/`, as RGB Pillow images. Classes are numbered alphabetically."""

    imgs: list[tuple[str, int]]

    def __init__(
        self,
        root: Root,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(
            root, loader, extensions, transform, target_transform, is_valid_file, allow_empty
        )
        self.imgs = self.samples
