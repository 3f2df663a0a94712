"""The checks that every file from a user passes first, so that each kind of accident has one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from amaranet.errors import InputError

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


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order of name, less the hidden ones that file managers and archivers leave."""
    with reading(folder):
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX", "@eaDir")))


def files_within(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """The files with these suffixes, in either case: the folder's own or, if it has none, its sub-folders'."""
    entries = visible_entries(folder)
    own = [entry for entry in entries if entry.suffix.lower() in suffixes and not entry.is_dir()]
    # A link back to a parent would never end.
    below = (entry for entry in entries if entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve()))
    return own or [file for entry in below for file in files_within(entry, suffixes)]


def shape_text(shape: tuple[int, ...]) -> str:
    """A shape as `--input-shape` spells it."""
    return "x".join(map(str, shape)) or "scalar"
