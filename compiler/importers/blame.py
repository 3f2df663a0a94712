"""Adds to an error the file or layer in which it arose."""

from collections.abc import Iterator
from contextlib import contextmanager

from amaranet.errors import InputError


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit}: {error}") from None
