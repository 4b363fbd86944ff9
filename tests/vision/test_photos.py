import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tenon.vision import PhotoError, read_photo
from tenon.vision.preprocessing import Preprocessing
from tests import needs

ORIENTATION = 0x0112


@pytest.fixture(scope="module")
def cat():
    with Image.open(needs.photo("chelsea.png")) as image:
        return image.convert("RGB").resize((90, 60))


def save_and_read(image, path, **options):
    image.save(path, **options)
    result = read_photo(path)
    assert result.mode == "RGB"
    return np.asarray(result).astype(int)


def encode_png(width, height, depth, colour_type, rows):
    def chunk(chunk_type, body):
        return (
            struct.pack(">I", len(body))
            + chunk_type
            + body
            + struct.pack(">I", zlib.crc32(chunk_type + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "a.png", {}),
        ("RGB", "a.jpg", {"quality": 95}),
        ("RGB", "progressive.JPEG", {"quality": 95, "progressive": True}),
        ("RGB", "misnamed.jpg", {"format": "PNG"}),
        ("RGB", "a.webp", {"lossless": True}),
        ("RGB", "a.bmp", {}),
        ("RGBA", "a.png", {}),
        ("CMYK", "a.jpg", {"quality": 95}),
        ("CMYK", "a.tiff", {}),
        ("L", "a.jpg", {"quality": 95}),
        ("LA", "a.png", {}),
        ("1", "a.png", {}),
        ("P", "a.png", {}),
        ("P", "a.gif", {}),
    ],
)
def test_every_mode_and_format_reads_as_rgb(cat, tmp_path, mode, name, options):
    image = cat.convert(mode)
    difference = save_and_read(image, tmp_path / name, **options) - np.asarray(image.convert("RGB"))
    assert np.abs(difference).mean() <= (3 if "quality" in options else 0)


def test_high_bit_depth_grey_is_scaled_not_clipped(cat, tmp_path):
    grey = np.asarray(cat.convert("L"))
    grey_16_bit = grey.astype(np.uint16) * 257
    for name, values in (
        ("a.png", grey_16_bit),
        ("a.tiff", grey_16_bit),
        ("b.tiff", grey / np.float32(255)),
    ):
        assert (save_and_read(Image.fromarray(values), tmp_path / name) == grey[..., None]).all()


def test_16_bit_colour_reads_as_8_bit(cat, tmp_path):
    rows = [(row.astype(np.uint16) * 257).astype(">u2").tobytes() for row in np.asarray(cat)]
    (tmp_path / "a.png").write_bytes(encode_png(*cat.size, 16, 2, rows))
    np.testing.assert_array_equal(read_photo(tmp_path / "a.png"), cat)


def test_transparent_areas_become_white(tmp_path):
    path = tmp_path / "a.png"
    alpha = Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [9, 9, 9, 255]]], np.uint8))
    assert save_and_read(alpha, path)[0, :, 0].tolist() == [255, 127, 9]
    palette = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    palette.putpalette([9, 9, 9, 0, 0, 0, 7, 7, 7])
    assert save_and_read(palette, path, transparency=0)[0, :, 0].tolist() == [255, 0, 7]
    assert save_and_read(palette, path, transparency=b"\0\x80\xff")[0, :, 0].tolist() == [
        255,
        127,
        7,
    ]
    grey_16_bit = Image.fromarray(np.array([[514, 771]], np.uint16))
    assert save_and_read(grey_16_bit, path, transparency=514)[0, :, 0].tolist() == [255, 3]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_rotation_is_undone(cat, tmp_path, name, orientation, stored):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    options = {"quality": 95} if name == "a.jpg" else {}
    upright = save_and_read(
        cat.transpose(Image.Transpose[stored]), tmp_path / name, exif=exif, **options
    )
    assert np.abs(upright - np.asarray(cat)).mean() < 3


@pytest.mark.filterwarnings("error")
def test_damaged_exif_is_ignored(cat, tmp_path):
    assert save_and_read(cat, tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\xff").shape == (
        60,
        90,
        3,
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.mkdir(), "a folder"),
        (lambda path: path.touch(), "not a JPEG"),
        (lambda path: path.write_text("<html>Not found</html>"), "a web page"),
        (lambda path: path.write_bytes(needs.photo("rocket.jpg").read_bytes()[:9000]), "cut short"),
        (lambda path: path.write_bytes(needs.photo("coffee.png").read_bytes()[:9000]), "cut short"),
        (lambda path: path.write_bytes(encode_png(60_000, 60_000, 8, 2, [])), "too many pixels"),
        (lambda path: path.symlink_to(path), "cannot be read"),
    ],
)
def test_a_bad_file_gets_one_error_that_names_it(tmp_path, make, cause):
    path = tmp_path / "holiday.jpg"
    make(path)
    with pytest.raises(PhotoError, match=f"^{re.escape(str(path))}: .*{cause}") as caught:
        read_photo(path)
    assert caught.value.__context__ is None


def preprocessing(size=(3, 32, 32), mode="center"):
    return Preprocessing(size, 0.8, mode, "bicubic", (0.5,) * size[0], (0.25,) * size[0])


@pytest.mark.parametrize(
    ("mode", "resized", "crop"),
    [("center", (60, 40), (14, 4, 46, 36)), ("squash", (40, 40), (4, 4, 36, 36))],
)
def test_preprocessing_resizes_crops_and_normalises(cat, mode, resized, crop):
    pixels = np.asarray(cat.resize(resized, Image.Resampling.BICUBIC).crop(crop))
    expected = (pixels.transpose(2, 0, 1) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(preprocessing(mode=mode)(cat).numpy(), expected, atol=1e-6)


def test_a_rectangular_input_size_rounds_as_timm_does(cat):
    # To cover 25x20 pixels, an 89x60 photo shrinks to 29.67x20, which timm rounds to 30x20.
    # The tolerance is one 8-bit level.
    photo = cat.crop((0, 0, 89, 60))
    pixels = np.asarray(photo.resize((30, 20), Image.Resampling.BICUBIC).crop((5, 2, 25, 18)))
    expected = (pixels.transpose(2, 0, 1) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(preprocessing((3, 16, 20))(photo).numpy(), expected, atol=0.016)


@pytest.mark.parametrize("photo_size", [(1, 1), (1, 500_000), (500_000, 1), (33, 47)])
@pytest.mark.parametrize("size", [(3, 224, 224), (1, 24, 40)])
def test_any_aspect_ratio_gives_the_input_size(photo_size, size):
    result = preprocessing(size)(Image.new("RGB", photo_size, "white"))
    np.testing.assert_array_equal(result.numpy(), np.full(size, 2, np.float32), strict=True)
