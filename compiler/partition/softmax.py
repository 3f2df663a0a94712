"""Finds a classifier's final softmax, which the driver computes without ONNX Runtime."""

from dataclasses import replace

import numpy as np

from amaranet.compiler.network import Network, Node
from amaranet.compiler.partition.arithmetic import Grid
from amaranet.compiler.partition.place import Placement
from amaranet.compiler.partition.rules import Rule
from amaranet.compiler.rewrite.fold import RESHAPES
from amaranet.firmware.segments import HostNode, SoftmaxSegment


def final_softmaxes(network: Network, placement: Placement) -> list[SoftmaxSegment]:
    """Segments for all of the host's nodes, if final softmaxes are all that it has, and otherwise none."""
    segments, covered = [], 0
    for node in placement.host:
        if node.op == "Softmax" and node.inputs[0] in placement.exits and (found := _follow(network, node)):
            segments.append(found[0])
            covered += found[1]
    return segments if covered == len(placement.host) else []


def _follow(network: Network, softmax: Node) -> tuple[SoftmaxSegment, int] | None:
    """The segment from `softmax` to an output, and how many nodes it stands for."""
    last, count = softmax, 1
    grids: set[Grid] = set()
    while last.output not in network.outputs:
        if (node := network.sole_reader(last.output)) is None or network.variables(node) != [node.inputs[0]]:
            return None
        if node.op in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero_point = (network.constants.get(node.input(position), np.zeros(1)) for position in (1, 2))
            dtype = network.blobs[node.output if node.op == "QuantizeLinear" else node.inputs[0]].dtype
            if scale.size != 1 or dtype not in ("int8", "uint8"):
                return None
            grids.add(Grid(float(scale.item()), int(zero_point.item()) - (128 if dtype == "uint8" else 0)))
        elif node.op not in RESHAPES and not (node.op == "Cast" and _is_float(network, node.inputs[0], node.output)):
            return None
        last, count = node, count + 1
    if len(grids) > 1 or network.readers(last.output) or not network.is_static(last.output):
        return None
    scores, result = network.blobs[softmax.inputs[0]], network.blobs[last.output]
    record = HostNode(softmax.name, softmax.op, Rule.FINAL_SOFTMAX.reason)
    segment = SoftmaxSegment(scores, result, record, softmax.attributes.get("axis", -1) % len(scores.shape))
    for scale_, zero_point_ in grids:
        segment = replace(segment, scale=scale_, zero_point=zero_point_)
    return (segment, count) if scores.dtype == "float32" else None


def _is_float(network: Network, *names: str) -> bool:
    return all(network.blobs[name].dtype.startswith("float") for name in names)
