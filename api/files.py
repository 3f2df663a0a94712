"""Reading users' files with clear errors, and writing ours whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from amaranet.errors import InputError

PathLike = str | os.PathLike[str]

_HEAD_BYTES = 64
_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the operating system's refusals into InputError."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None


def check_file(path: Path, *, most_bytes: int | None = None) -> bytes:
    """Refuses what cannot be a usable file of any format. Returns the first bytes, which tell formats apart."""
    with reading(path):
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path}: is {'a folder' if path.is_dir() else 'a device or a pipe'}, not a file")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{path}: the file is empty")
    if head.startswith(_LFS_POINTER):
        raise InputError(f"{path}: is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path}: is a web page, not the file itself; download it again from the page's raw link")
    if most_bytes is not None and size > most_bytes:
        raise InputError(f"{path}: is {size / 2**20:,.0f} MiB, past the limit of {most_bytes / 2**20:,.0f} MiB")
    return head


def read_text(path: Path, *, most_bytes: int, errors: str = "strict") -> str:
    """A UTF-8 file's text, whatever its line ends, with or without a byte-order mark."""
    check_file(path, most_bytes=most_bytes)
    try:
        with reading(path):
            text = path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path}: is not UTF-8 text (it holds zero bytes); save it as UTF-8")
    return text


def read_bytes(path: Path, *, most_bytes: int) -> bytes:
    check_file(path, most_bytes=most_bytes)
    with reading(path):
        return path.read_bytes()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path, which takes the place of `path` if the block succeeds."""
    temporary = path.parent / f".{secrets.token_hex(4)}.{path.name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def check_folder(folder: Path) -> None:
    """Refuses, before any work is done, a place for results that could not be written."""
    with reading(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{folder}: cannot be written: {existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{folder}: cannot be written: permission denied")
