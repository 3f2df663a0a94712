"""The types and shapes of one node's outputs."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from amaranet.compiler.geometry import slides
from amaranet.compiler.network import Node
from amaranet.compiler.onnx_form import blob_of
from amaranet.compiler.runtime import node_model, on_onnx_runtime
from amaranet.errors import InputError
from amaranet.firmware.host import open_session
from amaranet.vision.shape_text import shape_text

Types = Mapping[str, onnx.TypeProto]

_SHAPE_DATA_LIMIT = 1024
"""A constant with more values than this is weights, on which no shape depends."""


def infer_outputs(node: Node, types: Types, constants: Mapping[str, np.ndarray], opsets: Mapping[str, int]) -> Types:
    """`types` covers what the node reads, constants included."""
    domain, _, op = node.op.rpartition(".")
    if domain not in opsets or not onnx.defs.has(op, opsets[domain], domain):
        return _ask_runtime(node, types, opsets)
    small = (name for name in node.inputs if name in constants and constants[name].size <= _SHAPE_DATA_LIMIT)
    data = {name: numpy_helper.from_array(constants[name], name) for name in small}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    schema = onnx.defs.get_schema(op, opsets[domain], domain)
    try:
        outputs = onnx.shape_inference.infer_node_outputs(schema, node.to_proto(), dict(types), data, None, imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, IndexError) as error:
        shapes = ", ".join(shape_text(blob_of(name, kind).shape) for name, kind in types.items())
        cause = str(error).strip().splitlines()[0].rpartition("Error] ")[2]
        raise InputError(f"{node} is not valid on inputs of {shapes}: {cause}") from error
    if any(name and (name not in outputs or not outputs[name].WhichOneof("value")) for name in node.outputs):
        return _ask_runtime(node, types, opsets)
    if op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"):
        _set_window_shape(node, types, outputs)
    return outputs


def _set_window_shape(node: Node, types: Types, outputs: Types) -> None:
    """Before opset 22, ONNX's inference counts a window in ceil mode that no runtime computes."""
    x, *rest = (blob_of(name, types[name]).shape for name in node.inputs[:2])
    if len(x) < 3 or min(x[1:]) < 1 or (rest and min(rest[0]) < 1):
        return
    if rest:
        weights, groups = rest[0], node.attributes.get("group", 1)
        channels = weights[1] * groups if node.op == "Conv" else weights[0]
        if channels != x[1] or groups < 1 or weights[0] % groups:
            raise InputError(f"{node} has weights of {shape_text(weights)} in {groups} group(s), for {x[1]} channels")
    axes = slides(node, x[2:], rest[0][2:] if rest else tuple(node.attributes["kernel_shape"]))
    for kind in outputs.values():
        for size, slide in zip(kind.tensor_type.shape.dim[2:], axes, strict=False):
            size.dim_value = slide.output


def _ask_runtime(node: Node, types: Types, opsets: Mapping[str, int]) -> Types:
    """For the operators that only ONNX Runtime knows; it also refuses those that nobody knows."""
    with on_onnx_runtime(node):
        session = open_session(node_model(node, types, opsets).SerializeToString())
    outputs = {}
    for output in session.get_outputs():
        outputs[output.name] = onnx.TypeProto()
        if output.type.startswith("tensor("):
            element = onnx.TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper())
            outputs[output.name] = helper.make_tensor_type_proto(element, output.shape or None)
    return outputs
