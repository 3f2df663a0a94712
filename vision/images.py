"""Image files, as cameras and editors save them, decoded to upright 8-bit RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from amaranet.errors import InputError
from amaranet.files import check_file

# Pillow cannot decode HEIC. It is listed so that a folder of phone pictures is refused, rather than partly read.
IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tga tif tiff webp".split()  # noqa: SIM905
)
# Not all of Pillow's: its EPS reader starts Ghostscript, and others only recognise a file without decoding it.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    head = check_file(path)
    try:
        with warnings.catch_warnings():
            # Pillow warns of sizes that phones reach, and of EXIF fields that we never read.
            warnings.simplefilter("ignore")
            with Image.open(path, formats=_FORMATS) as image:
                yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the image is too large: {str(error).partition(', could be')[0]}") from None
    except UnidentifiedImageError:
        if head[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            raise InputError(f"{path}: HEIC images cannot be read; export it as JPEG or PNG") from None
        raise InputError(f"{path}: is not an image ({', '.join(_FORMATS)}), or its header is corrupt") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{path}: the image is truncated or corrupt: {error}") from None


def check_image(path: Path) -> None:
    """Reads the header alone, so that a bad file in a folder is refused before the first frame runs."""
    with _opened(path):
        pass


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width of what `read_image` gives."""
    with _opened(path) as stored:
        is_on_its_side = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return stored.size if is_on_its_side else (stored.height, stored.width)


def read_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it: turned by its EXIF tag, and with any transparency over white."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            image = _to_eight_bits(image, path)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def _to_eight_bits(image: Image.Image, path: Path) -> Image.Image:
    # Pillow's own conversion clips at 255, which leaves a 16-bit picture white.
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise InputError(f"{path}: has 32-bit pixels, whose range is unknown; give the model's own tensor as .npy")
    return Image.fromarray(np.rint(values / 257).astype(np.uint8))
