"""Image files, as cameras and editors save them, and Pillow's images, decoded to upright 8-bit RGB."""

import os
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from amaranet.base.errors import InputError, shape_text
from amaranet.base.files import check_file
from amaranet.vision.pillow import NEW_SUBFILE_TYPE, ORIENTATION, has_transparency, readable

# Pillow cannot decode HEIC. It is listed so that a folder of phone pictures is refused, rather than partly read.
IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tga tif tiff webp".split()  # noqa: SIM905
)
# Not all of Pillow's: its EPS reader starts Ghostscript, and others only recognise a file without decoding it.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")
_SENSOR_BITS = 14
"""Cameras store up to this many bits in 16, unscaled, and nothing in the file says so."""
_DEEP_COLOURS = ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 0xFFFF))
_REDUCED_COPY = 1
"""A bit of TIFF's NewSubfileType."""

ImageSource = Path | Image.Image


def image_file(source: ImageSource) -> Path | None:
    """A Pillow image remembers the file that it was opened from, if any."""
    name = source if isinstance(source, Path) else getattr(source, "filename", None)
    return Path(os.fsdecode(name)) if name else None


def image_name(source: ImageSource) -> str:
    """As messages give it."""
    return str(image_file(source) or "the Pillow image")


def check_image(source: ImageSource) -> None:
    """Reads the header alone, so that a bad file in a folder is refused before the first frame runs."""
    with _opened(source) as stored:
        _check_header(stored, image_name(source))


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width of what `read_image` gives."""
    with _opened(path) as stored:
        # Pillow gives a TIFF's size upright already.
        is_on_its_side = stored.format != "TIFF" and stored.getexif().get(ORIENTATION) in (5, 6, 7, 8)
        return stored.size if is_on_its_side else (stored.height, stored.width)


def read_image(source: ImageSource) -> Image.Image:
    """The picture as a viewer shows it: turned by its EXIF tag, and with any transparency over white."""
    name = image_name(source)
    with _opened(source) as stored:
        _check_header(stored, name)
        is_deep_colour = _is_deep_colour(stored)
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            image = _to_eight_bits(image, stored, name)
        elif is_deep_colour:
            _check_is_scaled(int(np.asarray(image.convert("RGB")).max()) << 8 | 0xFF, name)
        if has_transparency(image):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def array_pictures(source: Any, channel_order: str) -> list[Image.Image]:
    """Pictures as OpenCV has them: rows x columns of bytes, with 1, 3 or 4 channels. A stack or a list is several."""
    if isinstance(source, list | tuple) and source:
        return [picture for part in source for picture in array_pictures(part, channel_order)]
    if source is None:
        raise InputError("a picture is None, which is what OpenCV gives when it cannot read one")
    values = np.asarray(source)
    stack = values if values.ndim == 4 else np.atleast_3d(values)[None]
    if values.dtype != np.uint8 or not 2 <= values.ndim <= 4 or stack.shape[3] not in (1, 3, 4) or not stack.size:
        raise InputError(
            "with channel_order, an array is a picture, and must be uint8 of rows x columns x 1, 3 or 4 channels, "
            f"not {values.dtype} of {shape_text(values.shape)}"
        )
    colours = [2, 1, 0, 3] if channel_order == "bgr" else [0, 1, 2, 3]
    # Indexing by a list copies, so the caller may fill the array again.
    stack = stack[..., 0].copy() if stack.shape[3] == 1 else stack[..., colours[: stack.shape[3]]]
    return list(map(Image.fromarray, stack))


def read_stored_image(path: Path) -> Image.Image:
    """Upright, but otherwise as the file holds it, with any palette, transparency or depth."""
    with _opened(path) as stored:
        return ImageOps.exif_transpose(stored)


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    head = check_file(source) if isinstance(source, Path) else b""
    name = image_name(source)
    try:
        with warnings.catch_warnings():
            # Pillow warns of sizes that phones reach, and of EXIF fields that we never read.
            warnings.filterwarnings("ignore", module="PIL")
            if isinstance(source, Path):
                with Image.open(source, formats=readable(_FORMATS)) as image:
                    yield image
            elif getattr(source, "tile", None) and getattr(getattr(source, "fp", None), "closed", True):
                raise InputError(f"{name}: was closed before its pixels were read; call its load() while it is open")
            else:
                yield source
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: the image is too large: {str(error).partition(', could be')[0]}") from None
    except UnidentifiedImageError:
        if head[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            raise InputError(f"{name}: HEIC images cannot be read; export it as JPEG or PNG") from None
        formats = ", ".join(readable(_FORMATS))
        raise InputError(f"{name}: is not an image ({formats}), or its header is corrupt") from None
    # Pillow's readers raise the last three when a later page's header is broken.
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, struct.error) as error:
        raise InputError(f"{name}: the image is truncated or corrupt: {error}") from None


def _check_header(stored: Image.Image, name: str) -> None:
    if 0 in stored.size:
        raise InputError(f"{name}: has no pixels")
    is_signed = 2 in _tiff_tags(stored).get(SAMPLEFORMAT, ())
    # Pillow keeps a 16-bit PGM in 32 bits, and its older releases a 16-bit PNG too.
    if is_signed or stored.mode == "F" or (stored.mode == "I" and stored.format not in ("PNG", "PPM")):
        bits = _tiff_tags(stored).get(BITSPERSAMPLE, (32,))[0]
        kind = "float" if stored.mode == "F" else "signed" if is_signed else "integer"
        raise InputError(
            f"{name}: has {bits}-bit {kind} pixels, whose range is unknown; "
            "save it with 8 bits, or give the model's own tensor as .npy"
        )
    if _has_several_pictures(stored):
        raise InputError(f"{name}: holds several pages or an animation; give each picture as an image of its own")


def _tiff_tags(stored: Image.Image) -> Mapping[int, Any]:
    return getattr(stored, "tag_v2", {})


def _has_several_pictures(stored: Image.Image) -> bool:
    """A phone's MPO holds a preview or a depth map beside its picture, and a TIFF may hold smaller copies."""
    is_animated = False
    # Of a GIF that was loaded and then closed, there is only the one picture.
    with suppress(ValueError):
        is_animated = stored.format != "MPO" and getattr(stored, "is_animated", False)
    if not (is_animated and stored.format == "TIFF" and (path := image_file(stored))):
        return is_animated
    # Opened afresh, since turning the pages of a caller's image would discard its pixels.
    with Image.open(path, formats=["TIFF"]) as whole:
        later = islice(ImageSequence.Iterator(whole), 1, None)
        return any(not _tiff_tags(page).get(NEW_SUBFILE_TYPE, 0) & _REDUCED_COPY for page in later)


def _is_deep_colour(stored: Image.Image) -> bool:
    """Pillow keeps the high 8 of a colour's 16 bits. Outside TIFF, only its decoder's arguments show that."""
    if stored.format not in ("PNG", "PPM"):
        return 16 in _tiff_tags(stored).get(BITSPERSAMPLE, ())
    tiles = getattr(stored, "tile", ())
    # An image that has been loaded has forgotten them.
    if not tiles and (path := image_file(stored)) and path.is_file():
        with Image.open(path, formats=readable(_FORMATS)) as unread:
            tiles = unread.tile
    return any(arguments in _DEEP_COLOURS for *_, arguments in tiles)


def _to_eight_bits(image: Image.Image, stored: Image.Image, name: str) -> Image.Image:
    # Pillow's own conversion clips at 255, which leaves a 16-bit picture white.
    values, tags = np.asarray(image), _tiff_tags(stored)
    bits = tags.get(BITSPERSAMPLE, (16,))[0]
    is_clear = values == image.info.get("transparency", -1)
    # Multiples of 257 are an 8-bit picture that was widened, however dark it is.
    if bits == 16 and (values % 257).any():
        _check_is_scaled(int(values.max(where=~is_clear, initial=0)), name)
    levels = np.rint(values * (255 / (2**bits - 1))).astype(np.uint8)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:
        # White is zero, which Pillow undoes only up to 8 bits.
        levels = 255 - levels
    levels[is_clear] = 255
    return Image.fromarray(levels)


def _check_is_scaled(brightest: int, name: str) -> None:
    if brightest < 2**_SENSOR_BITS:
        raise InputError(
            f"{name}: has 16-bit pixels but uses only the low {brightest.bit_length()} bits, so it is either very dark "
            "or a sensor's unscaled values; save it with 8 bits, or give the model's own tensor as .npy"
        )
