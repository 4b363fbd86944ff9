"""Reading photos as people save them."""

from __future__ import annotations

import contextlib
import os
import warnings
from typing import TYPE_CHECKING

import numpy as np

from tenon.core.errors import TenonError
from tenon.core.extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, and runs an outside program for some of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_WHITE_16_BIT = 65535


class PhotoError(TenonError, ValueError, OSError):
    """A photo cannot be read."""


def read_photo(path: str | os.PathLike[str]) -> Image:
    """The photo in a file, as an upright Pillow image of 8-bit RGB. Transparency shows white."""
    require("PIL.Image", "vision", "reading a photo")
    from PIL import Image, UnidentifiedImageError

    name = os.fspath(path)
    try:
        with open(name, "rb") as file, warnings.catch_warnings():
            # Pillow warns of damaged metadata and of large photos, and reads both well.
            warnings.filterwarnings("ignore", module="PIL")
            return as_seen(Image.open(file, formats=_FORMATS))
    except FileNotFoundError:
        problem = "there is no such file. Check the path."
    except IsADirectoryError:
        problem = "this is a folder. Name the photos in it."
    except UnidentifiedImageError:
        problem = "not a JPEG, PNG, WebP, GIF, BMP or TIFF image. Save the photo as one of those."
    except (Image.DecompressionBombError, MemoryError):
        problem = "the image has too many pixels to read safely. Scale it down."
    except Exception as error:  # Pillow's decoders raise many kinds.
        if isinstance(error, OSError) and error.strerror:
            problem = f"cannot be read ({error.strerror}). Check the path and its permissions."
        else:
            problem = f"the image is damaged or cut short ({error}). Copy or save it again."
    raise PhotoError(f"{name}: {problem}")


def as_seen(image: Image) -> Image:
    """A copy of `image` in RGB, as a viewer shows it."""
    from PIL import Image, ImageOps

    image = image.copy()
    with contextlib.suppress(Exception):  # Damaged EXIF data does not spoil the pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bit(image)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bit(image: Image) -> Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    from PIL import Image

    values = np.asarray(image)
    white = 1.0 if image.mode == "F" else _WHITE_16_BIT
    shades = np.nan_to_num(values.astype(np.float32) / white).clip(0, 1)
    if "transparency" in image.info:
        shades[values == image.info["transparency"]] = 1
    return Image.fromarray((shades * 255).round().astype(np.uint8))
