"""Dataclasses as JSON followed by raw bytes. Reading builds only the classes that the caller names: no code runs."""

import json
import struct
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

ALIGNMENT = 16
_LENGTH = struct.Struct("<I")
_INTEGERS = ("<i1", "<i2", "<i4", "<i8")


def dump(value: object) -> bytes:
    """The JSON's length, the JSON, and then the bytes and integer arrays that it points to."""
    return dump_with_places(value)[0]


def dump_with_places(value: object) -> tuple[bytes, dict[bytes, int]]:
    """What `dump` gives, and where in it each `bytes` value starts."""
    payload = bytearray()
    starts: dict[bytes, int] = {}

    def store(content: bytes) -> list[int]:
        payload.extend(bytes(-len(payload) % ALIGNMENT))
        payload.extend(content)
        return [len(payload) - len(content), len(content)]

    def convert(item: Any) -> Any:
        if is_dataclass(item):
            return {"type": type(item).__name__, "of": {f.name: convert(getattr(item, f.name)) for f in fields(item)}}
        if isinstance(item, Enum):
            return {"type": type(item).__name__, "name": item.name}
        if isinstance(item, bytes):
            starts[item], length = store(item)
            return {"bytes": [starts[item], length]}
        if isinstance(item, np.ndarray):
            low, high = item.min(initial=0), item.max(initial=0)
            narrow = next(kind for kind in _INTEGERS if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
            content = store(item.astype(narrow).tobytes())
            return {"bytes": content, "stored": narrow, "dtype": item.dtype.name, "shape": item.shape}
        if isinstance(item, (tuple, list)):
            return [convert(each) for each in item]
        return item.item() if isinstance(item, np.generic) else item

    text = json.dumps(convert(value), separators=(",", ":")).encode()
    text += b" " * (-(len(text) + _LENGTH.size) % ALIGNMENT)
    head = _LENGTH.pack(len(text)) + text
    return head + payload, {content: len(head) + start for content, start in starts.items()}


def load(content: bytes | memoryview, classes: Iterable[type]) -> Any:
    """Raises ValueError if `content` is not what `dump` writes."""
    known: dict[str, Any] = {kind.__name__: kind for kind in classes}

    def convert(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(convert, item))
        if not isinstance(item, dict):
            return item
        if "of" in item:
            return known[item["type"]](**{name: convert(value) for name, value in item["of"].items()})
        if "name" in item:
            return known[item["type"]][item["name"]]
        start, length = item["bytes"]
        raw = payload[start : start + length]
        if start < 0 or len(raw) != length:
            raise ValueError("data lies past the end")
        if "shape" not in item:
            return bytes(raw)
        kind = np.dtype(item["dtype"]).str.replace("|", "<")
        if item["stored"] not in _INTEGERS or kind not in _INTEGERS:
            raise ValueError("an array is not of integers")
        return np.frombuffer(raw, item["stored"]).astype(kind).reshape(item["shape"])

    try:
        end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
        payload = memoryview(content)[end:]
        return convert(json.loads(bytes(content[_LENGTH.size : end])))
    except (AttributeError, KeyError, RecursionError, TypeError, struct.error) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
