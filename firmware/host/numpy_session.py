"""Runs a host segment's ONNX model with NumPy alone, where there is no ONNX Runtime."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any, Literal, get_args, get_origin

import numpy as np

from amaranet.firmware.host.numpy_operators import GIVE_OTHER_TYPES, MOST_OUTPUTS, OPERATORS, OPSETS
from amaranet.firmware.host.onnx_reader import TYPES, Model, Node, Unreadable, read_model


class NumpySession:
    """It has the `run` of ONNX Runtime's sessions, which works only if nothing is `lacking`."""

    def __init__(self, content: bytes) -> None:
        self._model = read_model(content)
        self.lacking = list(dict.fromkeys(_lacks(self._model)))
        """The operators, or the forms of them, that it cannot run."""

    def run(self, names: Sequence[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return _run(self._model, names, feeds)


def _run(model: Model, names: Sequence[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    values = {**model.constants, **feeds}
    last_readers = {name: place for place, node in enumerate(model.nodes) for name in _reads(node)}
    for place, node in enumerate(model.nodes):
        values.update(zip(node.outputs, _evaluate(node, values), strict=False))
        for name in _reads(node):
            if last_readers[name] == place and name not in names:
                values.pop(name, None)
    # Copies, since a result may be a view of an input or a constant.
    return [np.array(values[name], model.end_types.get(name), order="C") for name in names]


def _bodies(node: Node) -> dict[str, Model]:
    return {name: value for name, value in node.attributes.items() if isinstance(value, Model)}


def _reads(node: Node) -> Iterator[str]:
    """A body may read any value from outside it."""
    yield from node.inputs
    for body in _bodies(node).values():
        yield from (name for inner in body.nodes for name in _reads(inner))


def _run_body(body: Model, outside: Mapping[str, np.ndarray], *inputs: np.ndarray) -> list[np.ndarray]:
    return _run(body, body.outputs, {**outside, **dict(zip(body.inputs, inputs, strict=True))})


def _widened(values: np.ndarray) -> np.ndarray:
    """Halves are computed in single precision, as ONNX Runtime does."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _evaluate(node: Node, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    inputs: list[Any] = [_widened(values[name]) if name else None for name in node.inputs]
    bodies = {name: partial(_run_body, body, values) for name, body in _bodies(node).items()}
    counted = {"num_outputs": len(node.outputs)} if node.op == "Split" else {}
    results = OPERATORS[node.op](*inputs, **counted | node.attributes | bodies)
    first, *others = map(np.asarray, results if isinstance(results, list) else [results])
    # NumPy's own promotion differs from ONNX's, and between its releases.
    return [first if node.op in GIVE_OTHER_TYPES else first.astype(inputs[0].dtype, copy=False), *others]


def _lacks(model: Model) -> Iterator[str]:
    for node in model.nodes:
        if lack := _lack(model, node):
            yield lack
        for body in _bodies(node).values():
            yield from _lacks(body)
    if None in model.end_types.values():
        yield "values that are not tensors of numbers"


def _lack(model: Model, node: Node) -> str | None:
    if node.op not in OPERATORS:
        return node.op
    if model.opset not in OPSETS:
        return f"{node.op} of opset {model.opset}"
    parameters = signature(OPERATORS[node.op]).parameters
    for name, value in node.attributes.items():
        if name not in parameters or isinstance(value, Unreadable):
            return f"{node.op} with {name}"
        annotation = parameters[name].annotation
        choices = TYPES if name == "to" else get_args(annotation) if get_origin(annotation) is Literal else None
        if choices and value not in choices:
            return f"{node.op} with {name} = {value}"
    if any(node.outputs[MOST_OUTPUTS.get(node.op, 1) :]):
        return f"{node.op} with {len(node.outputs)} outputs"
    if any(isinstance(model.constants.get(name), Unreadable) for name in node.inputs):
        return f"{node.op} of a type that NumPy lacks"
    return None
