"""Frames from image files and camera files."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from amaranet.errors import InputError
from amaranet.firmware.preprocessing import Preprocessing
from amaranet.firmware.segments import Blob
from amaranet.vision.camera import YUV_SUFFIXES
from amaranet.vision.fitting import ImageInput
from amaranet.vision.frames import Frame, Frames, Reading
from amaranet.vision.images import IMAGE_SUFFIXES, check_image, read_image


def picture_frames(
    paths: Sequence[Path],
    blob: Blob,
    preprocessing: Preprocessing,
    quantisation: tuple[float, int] | None,
    reading: Reading,
) -> Frames:
    readers = [_checked_reader(path, reading) for path in paths]
    try:
        image_input = ImageInput(blob, preprocessing, quantisation)
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    # Files in different sub-folders often share a name.
    root = os.path.commonpath([path.absolute().parent for path in paths])

    def read() -> Iterator[Frame]:
        for path, reader in zip(paths, readers, strict=True):
            values, placement = image_input.prepare(_region(reader(), reading.roi, path))
            if reading.roi:
                placement = replace(placement, origin=(reading.roi[1], reading.roi[0]))
            yield Frame(path.absolute().relative_to(root).as_posix(), {blob.name: values}, path, placement, reader)

    return Frames(len(paths), read)


def is_size_input(blob: Blob) -> bool:
    """Faster R-CNN's second input, in its Caffe form."""
    return blob.name == "im_info" and blob.shape in ((3,), (1, 3))


def with_size_input(frame: Frame, blob: Blob, size: tuple[int, int]) -> Frame:
    """The input's height and width, and by how much the picture was enlarged."""
    scale = min(frame.placement.scale) if frame.placement else 1
    return replace(frame, blobs=frame.blobs | {blob.name: np.array([*size, scale], blob.dtype).reshape(blob.shape)})


def _checked_reader(path: Path, reading: Reading) -> Callable[[], Image.Image]:
    if reading.camera and path.suffix.lower() not in IMAGE_SUFFIXES:
        reading.camera.check(path)
        return partial(reading.camera.read, path)
    if path.suffix.lower() in YUV_SUFFIXES:
        raise InputError(f"{path}: a raw frame does not hold its own size; give --yuv-size HEIGHTxWIDTH")
    check_image(path)
    return partial(read_image, path)


def _region(picture: Image.Image, roi: tuple[int, ...] | None, path: Path) -> Image.Image:
    if roi is None:
        return picture
    left, top, right, bottom = roi
    if right > picture.width or bottom > picture.height:
        raise InputError(
            f"{path}: is {picture.height} high and {picture.width} wide, "
            f"so --roi {left},{top},{right},{bottom} (left, top, right, bottom) reaches outside it"
        )
    return picture.crop((left, top, right, bottom))
