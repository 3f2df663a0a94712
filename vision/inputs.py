"""Whatever a user gives as input, as frames of the model's own blobs."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from amaranet.errors import InputError
from amaranet.files import check_file
from amaranet.firmware.preprocessing import Preprocessing
from amaranet.firmware.segments import Blob
from amaranet.vision import arrays
from amaranet.vision.files import files_within
from amaranet.vision.fitting import ImageInput, Placement
from amaranet.vision.images import IMAGE_SUFFIXES, check_image, read_image

OneSource = str | os.PathLike[str] | NDArray[Any] | Sequence[Path]
"""A file, a folder, an array, or a list of image files."""
Source = OneSource | Mapping[str, OneSource]

_ZIP_MAGIC = b"PK"


@dataclass(frozen=True, eq=False)
class Frame:
    name: str
    blobs: dict[str, NDArray[Any]]
    image: Path | None = None
    placement: Placement | None = None
    """Where `image` lies in the input, for taking boxes back to it."""


@dataclass(frozen=True)
class Frames:
    """Frames that are read one at a time, afresh on each pass."""

    count: int
    read: Callable[[], Iterator[Frame]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Frame]:
        return self.read()


def read_frames(
    source: Source,
    blobs: Sequence[Blob],
    preprocessing: Preprocessing,
    quantisation: Mapping[str, tuple[float, int]] | None = None,
) -> Frames:
    """The frames in `source`. Images get `preprocessing`; arrays are the model's own tensors.

    `quantisation` gives integer inputs' scales and zero points, by name, for normalised images.
    Arrays and image headers are checked here; an image's pixels are checked when its frame is read.
    """
    parts = []
    for blob, given in zip(blobs, _one_for_each(source, blobs), strict=True):
        if isinstance(given, arrays.ArraySource):
            parts.append(_array_frames([given], blob))
        elif given[0].suffix.lower() == ".npy":
            parts.append(_array_frames([_npy_file(path) for path in given], blob))
        else:
            parts.append(_image_frames(given, blob, preprocessing, (quantisation or {}).get(blob.name)))
    if len({len(part) for part in parts}) > 1:
        counts = ", ".join(f"{len(part)} for {blob.name!r}" for blob, part in zip(blobs, parts, strict=True))
        raise InputError(f"{_name_of(source)}: the inputs have different numbers of frames: {counts}")
    return Frames(len(parts[0]), lambda: map(_joined, zip(*parts, strict=True)))


def _name_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the input"


def _one_for_each(source: Source, blobs: Sequence[Blob]) -> list[arrays.ArraySource | list[Path]]:
    names = [blob.name for blob in blobs]
    if isinstance(source, Mapping):
        if set(source) != set(names):
            raise InputError(f"the inputs given are {list(source)}, but the model's are {names}")
        return [_locate(source[blob.name], blob) for blob in blobs]
    if len(blobs) == 1:
        return [_locate(source, blobs[0])]
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.is_dir() and check_file(path).startswith(_ZIP_MAGIC):
            return [_archive_member(path, blob, any_name=False) for blob in blobs]
    raise InputError(f"{_name_of(source)}: the model has several inputs, {names}; give a .npz file with these names")


def _locate(source: OneSource, blob: Blob) -> arrays.ArraySource | list[Path]:
    """An array, or a list of files of one kind."""
    if isinstance(source, list | tuple) and source and all(isinstance(item, str | os.PathLike) for item in source):
        return [Path(item) for item in source]
    if not isinstance(source, str | os.PathLike):
        try:
            return arrays.array_in_memory(f"the array for {blob.name!r}", np.asarray(source))
        except ValueError as error:
            raise InputError(f"the value for {blob.name!r} is not an array: {error}") from None
    path = Path(source)
    if path.is_dir():
        files = files_within(path, IMAGE_SUFFIXES) or files_within(path, frozenset({".npy"}))
        if not files:
            raise InputError(f"{path}: the folder has no images and no .npy files")
        return files
    head = check_file(path)
    if head.startswith(MAGIC_PREFIX):
        return arrays.array_in_file(path)
    if head.startswith(_ZIP_MAGIC) or path.suffix.lower() == ".npz":
        return _archive_member(path, blob, any_name=True)
    if path.suffix.lower() == ".bin":
        return arrays.zynqnet_input(path, blob)
    return [path]


def _npy_file(path: Path) -> arrays.ArraySource:
    if not check_file(path).startswith(MAGIC_PREFIX):
        raise InputError(f"{path}: is not a NumPy array file; write it with numpy.save")
    return arrays.array_in_file(path)


def _archive_member(path: Path, blob: Blob, *, any_name: bool) -> arrays.ArraySource:
    members = arrays.archive_members(path)
    if blob.name in members:
        return arrays.array_in_file(path, blob.name)
    if any_name and len(members) == 1:
        return arrays.array_in_file(path, members[0])
    raise InputError(f"{path}: has no array for the model's input {blob.name!r}; it holds {members}")


def _array_frames(sources: Sequence[arrays.ArraySource], blob: Blob) -> Frames:
    checked = [arrays.ArrayFrames(source, blob) for source in sources]

    def read() -> Iterator[Frame]:
        for array in checked:
            name = Path(array.name).name if Path(array.name).is_file() else blob.name
            for index, values in enumerate(array):
                yield Frame(name if len(array) == 1 else f"{name}[{index}]", {blob.name: values})

    return Frames(sum(map(len, checked)), read)


def _image_frames(
    paths: Sequence[Path], blob: Blob, preprocessing: Preprocessing, quantisation: tuple[float, int] | None
) -> Frames:
    for path in paths:
        check_image(path)
    try:
        image_input = ImageInput(blob, preprocessing, quantisation)
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    # Files in different sub-folders often share a name.
    root = os.path.commonpath([path.absolute().parent for path in paths])

    def read() -> Iterator[Frame]:
        for path in paths:
            values, placement = image_input.prepare(read_image(path))
            yield Frame(path.absolute().relative_to(root).as_posix(), {blob.name: values}, path, placement)

    return Frames(len(paths), read)


def _joined(parts: tuple[Frame, ...]) -> Frame:
    main = next((part for part in parts if part.image), parts[0])
    blobs = {name: values for part in parts for name, values in part.blobs.items()}
    return Frame(main.name, blobs, main.image, main.placement)
