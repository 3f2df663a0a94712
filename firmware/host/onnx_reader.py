"""Reads a host segment's ONNX model without the onnx and protobuf packages, which a board lacks.

The numbers are those of the fields in onnx.proto. A damaged model raises ValueError.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

TYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64"},
}
"""Those of ONNX's element types that NumPy has."""
_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Unreadable:
    """In place of a value that is sound, but that NumPy cannot hold: a tensor of strings, say."""


@dataclass(frozen=True)
class Node:
    op: str
    """With its domain, unless that is ONNX's own."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """Or the graph in one of its nodes' attributes."""

    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: dict[str, Any]
    end_types: dict[str, str | None]
    """Of the inputs and outputs that state one. None for what is not a tensor of the `TYPES`."""


def read_model(content: bytes) -> Model:
    model = _Message(memoryview(content))
    versions = [entry.integer(2) for entry in model.messages(8) if entry.text(1) in ("", "ai.onnx")]
    return _graph(model.message(7), max(versions, default=0))


def _graph(graph: "_Message", opset: int) -> Model:
    inputs, outputs = graph.messages(11), graph.messages(12)
    ends = (*inputs, *outputs)
    return Model(
        opset,
        tuple(end.text(1) for end in inputs),
        tuple(end.text(1) for end in outputs),
        tuple(_node(node, opset) for node in graph.messages(1)),
        {tensor.text(8): _tensor(tensor) for tensor in graph.messages(5)},
        {end.text(1): TYPES.get(end.message(2).message(1).integer(1)) for end in ends if end.message(2).fields},
    )


class _Message:
    """Protobuf's wire format. Each field's values stay bytes until they are asked for as something."""

    def __init__(self, content: memoryview) -> None:
        self.fields: dict[int, list[memoryview]] = defaultdict(list)
        place = 0
        while place < len(content):
            key, place = _varint(content, place)
            if key & 7 == _VARINT:
                end = _varint(content, place)[1]
            elif key & 7 == _LENGTH:
                length, place = _varint(content, place)
                end = place + length
            else:
                end = place + _FIXED_BYTES.get(key & 7, len(content))
            if end > len(content):
                raise ValueError("a field runs past its message")
            self.fields[key >> 3].append(content[place:end])
            place = end

    def joined(self, field: int) -> bytes:
        """Repeated numbers are the same bytes, whether or not they were packed."""
        return b"".join(self.fields.get(field, ()))

    def message(self, field: int) -> "_Message":
        return _Message(memoryview(self.joined(field)))

    def messages(self, field: int) -> list["_Message"]:
        return list(map(_Message, self.fields.get(field, ())))

    def text(self, field: int) -> str:
        return self.joined(field).decode(errors="replace")

    def texts(self, field: int) -> tuple[str, ...]:
        return tuple(str(text, errors="replace") for text in self.fields.get(field, ()))

    def integers(self, field: int) -> list[int]:
        content, place, values = memoryview(self.joined(field)), 0, []
        while place < len(content):
            value, place = _varint(content, place)
            values.append(value - (value >> 63 << 64))
        return values

    def integer(self, field: int) -> int:
        return (self.integers(field) or [0])[-1]

    def floats(self, field: int) -> list[float]:
        return np.frombuffer(self.joined(field), "<f4").tolist()


def _varint(content: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(content[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value & (1 << 64) - 1, start + index + 1
    raise ValueError("a number has no end")


def _node(node: _Message, opset: int) -> Node:
    op = node.text(4) if node.text(7) in ("", "ai.onnx") else f"{node.text(7)}.{node.text(4)}"
    return Node(op, node.texts(1), node.texts(2), {it.text(1): _attribute(it, opset) for it in node.messages(5)})


def _attribute(attribute: _Message, opset: int) -> Any:
    match attribute.integer(20):
        case 1:
            return (attribute.floats(2) or [0.0])[-1]
        case 2:
            return attribute.integer(3)
        case 3:
            return attribute.text(4)
        case 4:
            return _tensor(attribute.message(5))
        case 5:
            return _graph(attribute.message(6), opset)
        case 6:
            return attribute.floats(7)
        case 7:
            return attribute.integers(8)
    return Unreadable()


def _tensor(tensor: _Message) -> np.ndarray | Unreadable:
    if tensor.integer(2) not in TYPES or tensor.integer(14):
        return Unreadable()
    dtype = np.dtype(TYPES[tensor.integer(2)])
    if content := tensor.joined(9) or tensor.joined(4) or tensor.joined(10):
        values = np.frombuffer(content, dtype.newbyteorder("<"))
    else:
        values = np.array(tensor.integers(5) or tensor.integers(7) or tensor.integers(11), np.int64)
        # A half's bits are stored as an integer.
        values = values.astype(np.uint16).view(dtype) if dtype == np.float16 else values.astype(dtype)
    return values.reshape(tensor.integers(1))
