"""Reads photo files as upright RGB images, whatever their colour mode and bit depth."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tenon.core.errors import TenonError
from tenon.core.extras import require
from tenon.importers.formats import describe_failed_download

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow supports many more formats, but runs an external program to decode some of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
_WHITE_16_BIT = 65535


class PhotoError(TenonError, ValueError, OSError):
    """Raised when a photo is missing, damaged, too large or not in a supported format."""


def read_photo(path: str | os.PathLike[str]) -> Image:
    """Read a photo as an upright 8-bit RGB Pillow image. Transparent areas become white."""
    return decode_photo(path, to_upright_rgb)


def decode_photo(path: str | os.PathLike[str], convert: Callable[[Image], Image]) -> Image:
    """Open a photo and return `convert(image)`, which must read its pixels."""
    require("PIL.Image", "vision", "reading a photo")
    from PIL import Image, UnidentifiedImageError

    name = os.fspath(path)
    try:
        with open(name, "rb") as file, warnings.catch_warnings():
            # Pillow warns about damaged metadata and large photos, but reads both correctly.
            warnings.filterwarnings("ignore", module="PIL")
            return convert(Image.open(file, formats=_FORMATS))
    except FileNotFoundError:
        problem = "there is no such file. Check the path."
    except IsADirectoryError:
        problem = "this is a folder. Pass the path of a photo in it."
    except UnidentifiedImageError:
        problem = describe_failed_download(name, "a photo") or (
            "not a JPEG, PNG, WebP, GIF, BMP or TIFF image. Save the photo as one of those."
        )
    except (Image.DecompressionBombError, MemoryError):
        problem = "the image has too many pixels to read safely. Scale it down."
    except Exception as error:  # Pillow's decoders raise many exception types.
        if isinstance(error, OSError) and error.strerror:
            problem = f"cannot be read ({error.strerror}). Check the path and its permissions."
        else:
            problem = f"the image is damaged or cut short ({error}). Copy or save it again."
    raise PhotoError(f"{name}: {problem}")


def to_upright_rgb(image: Image) -> Image:
    """Return an RGB copy of `image`, rotated by its EXIF tag and composited onto white."""
    from PIL import Image, ImageOps

    image = image.copy()
    with contextlib.suppress(Exception):  # Damaged EXIF data does not affect the pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bit(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bit(image: Image) -> Image:
    """Rescale a 16-bit or float greyscale image, which Pillow's conversion would clip to white."""
    from PIL import Image

    values = np.asarray(image)
    white = 1.0 if image.mode == "F" else _WHITE_16_BIT
    intensities = np.nan_to_num(values.astype(np.float32) / white).clip(0, 1)
    if "transparency" in image.info:
        intensities[values == image.info["transparency"]] = 1
    return Image.fromarray((intensities * 255).round().astype(np.uint8))
