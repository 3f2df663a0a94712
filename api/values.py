"""Callers' numbers and flags as plain Python values, whether they come as those or as NumPy's."""

from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from amaranet.errors import InputError

_KINDS: dict[type, tuple[Any, str]] = {
    bool: ((bool, np.bool_), "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


def plain(name: str, value: Any, kind: type) -> Any:
    accepted, description = _KINDS[kind]
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{name} is {value!r}, but must be {description}")
    return kind(value)


def make_fields_plain(record: Any) -> None:
    """Each field of a frozen dataclass takes the type of its default, where that is a plain value."""
    for each in fields(record):
        if type(each.default) in _KINDS:
            object.__setattr__(record, each.name, plain(each.name, getattr(record, each.name), type(each.default)))
