import numpy as np
import pytest
from PIL import Image

from amaranet.errors import InputError
from amaranet.vision.images import read_image

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)


def saved_and_read(path, image, **options):
    image.save(path, **options)
    return np.asarray(read_image(path))


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("été à Nîmes.PNG", Image.fromarray(RGB), RGB),
        ("plain.bmp", Image.fromarray(RGB), RGB),
        ("plain.ppm", Image.fromarray(RGB), RGB),
        ("opaque.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("palette.png", Image.fromarray(RGB).quantize(), RGB),
        ("palette.gif", Image.fromarray(RGB).quantize(), RGB),
        ("print.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("grey.png", Image.fromarray(GREY), GREY_AS_RGB),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY_AS_RGB),
        ("bits.png", Image.fromarray(GREY > 99), (GREY_AS_RGB > 99) * 255),
        *((f"deep.{kind}", Image.fromarray(GREY * np.uint16(257)), GREY_AS_RGB) for kind in ("png", "tif", "pgm")),
    ],
)
def test_every_mode_gives_the_same_picture(tmp_path, name, image, expected):
    np.testing.assert_array_equal(saved_and_read(tmp_path / name, image), expected)


def test_a_cmyk_jpeg_keeps_its_colour(tmp_path):
    image = Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK")
    np.testing.assert_allclose(saved_and_read(tmp_path / "print.jpg", image)[4, 4], (200, 30, 90), atol=2)


def test_transparency_shows_white(tmp_path):
    ink = Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 51]]], np.uint8))
    assert saved_and_read(tmp_path / "ink.png", ink)[0, :, 0].tolist() == [0, 255, 204]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(RGB, turns))
    np.testing.assert_array_equal(saved_and_read(tmp_path / f"a.{suffix}", stored, exif=exif, lossless=True), RGB)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "tif", "webp"])
def test_a_truncated_image_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(RGB).resize((90, 60)).save(path)
    whole = path.read_bytes()
    for length in (0, 5, 30, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=rf"cut\.{suffix}: .*(empty|corrupt)"):
            read_image(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_bytes(b"P6 60000 60000 255 ..."), "too large"),
        (lambda path: path.write_bytes(b"\0\0\0\x18ftypheic" + bytes(99)), "HEIC"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: Image.fromarray(GREY / np.float32(255)).save(path, "TIFF"), "32-bit"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, make, message):
    make(path := tmp_path / "photo.jpg")
    with pytest.raises(InputError, match=rf"photo\.jpg: .*{message}"):
        read_image(path)
