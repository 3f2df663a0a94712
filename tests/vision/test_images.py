import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin, TiffImagePlugin

from amaranet.base.errors import InputError
from amaranet.vision.inputs.images import check_image, read_image, upright_size

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)


def saved_and_read(path, image, **options):
    image.save(path, **options)
    return read_both_ways(path)


def read_both_ways(path):
    """The file's picture, which Pillow's image of it must give too: unread, read once, and loaded and closed."""
    picture = np.asarray(read_image(path))
    assert upright_size(path) == picture.shape[:2]
    with Image.open(path) as opened:
        for _ in range(2):
            np.testing.assert_array_equal(read_image(opened), picture)
    with Image.open(path) as closed:
        closed.load()
    np.testing.assert_array_equal(read_image(closed), picture)
    return picture


def check_refused_both_ways(path, message):
    with Image.open(path) as opened:
        for source in (path, opened, opened):
            with pytest.raises(InputError, match=f"{path.name}: .*{message}"):
                read_image(source)


def write_deep_colour(path, values):
    """Pillow writes no 16-bit colour."""
    height, width, _ = values.shape
    rows = [row.astype(">u2").tobytes() for row in values]
    if path.suffix == ".ppm":
        path.write_bytes(b"P6 %d %d 65535 " % (width, height) + b"".join(rows))
    elif path.suffix == ".tif":
        write_tiff(path, values.shape, 16, b"".join(rows))
    else:
        header, body = struct.pack(">IIB4B", width, height, 16, 2, 0, 0, 0), b"".join(b"\0" + row for row in rows)
        chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(body), b"IEND")
        framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def write_tiff(path, shape, bits, content, order=b"MM"):
    height, width, channels = shape
    tags = TiffImagePlugin.ImageFileDirectory_v2(prefix=order)
    tags.update({256: width, 257: height, 258: (bits,) * channels, 262: 1 + (channels > 1), 277: channels})
    tags.update({273: 0, 278: height, 279: len(content)})
    with path.open("wb") as file:
        tags.save(file)
        file.write(content)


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


@pytest.mark.parametrize(
    ("name", "image", "clear"),
    [
        ("palette.png", Image.fromarray(np.uint8([[0, 9]])).convert("P"), 9),
        ("palette.gif", Image.fromarray(np.uint8([[0, 9]])).convert("P"), 9),
        ("deep.png", Image.fromarray(np.uint16([[0, 9 * 257]])), 9 * 257),
    ],
)
def test_one_value_may_be_transparent(tmp_path, name, image, clear):
    assert saved_and_read(tmp_path / name, image, transparency=clear)[0, :, 0].tolist() == [0, 255]


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_a_sensors_unscaled_grey_is_refused(tmp_path, suffix, bits):
    Image.fromarray(GREY.astype(np.uint16) << bits - 8).save(path := tmp_path / f"sensor.{suffix}")
    check_refused_both_ways(path, f"only the low {bits} bits")


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_16_bit_colour_is_read_only_if_it_is_scaled(tmp_path, suffix):
    write_deep_colour(path := tmp_path / f"sensor.{suffix}", RGB * np.uint16(257))
    np.testing.assert_array_equal(read_both_ways(path), RGB)
    write_deep_colour(path, RGB.astype(np.uint16) * 16)
    check_refused_both_ways(path, "only the low 1[23] bits")


def test_12_bits_are_read_where_the_file_says_so(tmp_path):
    write_tiff(tmp_path / "a.tif", (1, 4, 1), 12, bytes.fromhex("000 333 ccc fff".replace(" ", "")), b"II")
    (tmp_path / "a.pgm").write_bytes(b"P5 4 1 4095 " + bytes.fromhex("0000 0333 0ccc 0fff"))
    Image.fromarray(np.uint16([[0, 0x3330, 0xCCC0, 0xFFF0]])).save(tmp_path / "a.png")
    for path in tmp_path.iterdir():
        assert read_both_ways(path)[0, :, 0].tolist() == [0, 51, 204, 255]


def test_a_dark_picture_that_was_widened_to_16_bits_is_read(tmp_path):
    dark = Image.fromarray(GREY // 32 * np.uint16(257))
    np.testing.assert_array_equal(saved_and_read(tmp_path / "night.png", dark), GREY_AS_RGB // 32)


def test_a_deep_tiff_may_count_from_white(tmp_path):
    write_tiff(path := tmp_path / "scan.tif", (1, 2, 1), 16, b"\0\0\xff\xff", b"II")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    assert read_both_ways(path)[0, :, 0].tolist() == [255, 0]


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_32_bits_are_refused_by_their_header(tmp_path, kind):
    image = Image.fromarray(GREY.astype(kind))
    image.save(path := tmp_path / "wide.tif")
    check_refused_both_ways(path, "32-bit")
    for source in (path, image):
        with pytest.raises(InputError, match="32-bit"):
            check_image(source)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_pages_are_not_lost(tmp_path, suffix):
    first, second = Image.fromarray(RGB), Image.fromarray(255 - RGB)
    first.save(path := tmp_path / f"pages.{suffix}", save_all=True, append_images=[second])
    check_refused_both_ways(path, "several pages or an animation")
    with pytest.raises(InputError, match="several pages"):
        check_image(path)


def test_a_phones_preview_is_no_second_picture(tmp_path):
    picture, preview = Image.new("RGB", (16, 8), (200, 30, 90)), Image.new("RGB", (4, 2))
    read = saved_and_read(tmp_path / "phone.jpg", picture, format="MPO", save_all=True, append_images=[preview])
    np.testing.assert_allclose(read, picture, atol=2)


def test_a_tiffs_thumbnail_is_no_second_page(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(path := tmp_path / "scan.tif", new=True) as file:
        Image.fromarray(RGB).save(file, "TIFF")
        file.newFrame()
        Image.new("RGB", (3, 2)).save(file, "TIFF", tiffinfo={254: 1})
    np.testing.assert_array_equal(read_both_ways(path), RGB)


@pytest.mark.parametrize("suffix", ["png", "gif", "tif", "webp"])
def test_a_callers_changes_to_an_image_count_and_are_kept(tmp_path, suffix):
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}")
    with Image.open(path) as image:
        image.paste(0, (0, 0, 4, 4))
        changed = np.asarray(image.convert("RGB"))
        np.testing.assert_array_equal(read_image(image), changed)
        np.testing.assert_array_equal(image.convert("RGB"), changed)


def test_an_image_without_pixels_is_refused(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as unread:
        pass
    for image, message in ((unread, "was closed"), (Image.new("RGB", (0, 4)), "no pixels")):
        with pytest.raises(InputError, match=message):
            read_image(image)


def test_a_16_bit_png_is_read_as_older_releases_of_pillow_open_it(tmp_path, monkeypatch):
    Image.fromarray(GREY * np.uint16(257)).save(tmp_path / "deep.png")
    monkeypatch.setitem(PngImagePlugin._MODES, (16, 0), ("I", "I;16B"))
    assert Image.open(tmp_path / "deep.png").mode == "I"
    np.testing.assert_array_equal(read_both_ways(tmp_path / "deep.png"), GREY_AS_RGB)
