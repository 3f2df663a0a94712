"""Finds a classifier's final softmax, which the driver computes without ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace

from amaranet.compiler.network import Network, Node
from amaranet.compiler.partition.arithmetic import Grid
from amaranet.compiler.partition.elementwise import grid_of
from amaranet.compiler.partition.place import Placement
from amaranet.compiler.partition.rules import SCALES, Rule
from amaranet.compiler.rewrite.fold import RESHAPES
from amaranet.firmware.segments import HostNode, SoftmaxSegment


def final_softmaxes(network: Network, placement: Placement, nodes: Sequence[Node]) -> list[SoftmaxSegment]:
    """Segments for all of these host nodes, if final softmaxes are all that they are, and otherwise none."""
    segments, covered = [], 0
    for node in nodes:
        if node.op == "Softmax" and node.inputs[0] in placement.exits and (found := _follow(network, node)):
            segments.append(found[0])
            covered += found[1]
    return segments if covered == len(nodes) else []


def _follow(network: Network, softmax: Node) -> tuple[SoftmaxSegment, int] | None:
    """The segment from `softmax` to an output, and how many nodes it stands for."""
    last, count = softmax, 1
    grids: set[Grid | None] = set()
    while last.output not in network.outputs:
        if (node := network.sole_reader(last.output)) is None or network.variables(node) != [node.inputs[0]]:
            return None
        if node.op in SCALES.ops:
            grids.add(grid_of(network, node))
        elif node.op not in RESHAPES and not (node.op == "Cast" and _is_float(network, node.inputs[0], node.output)):
            return None
        last, count = node, count + 1
    if len(grids) > 1 or None in grids or network.readers(last.output) or not network.is_static(last.output):
        return None
    scores, result = network.blobs[softmax.inputs[0]], network.blobs[last.output]
    record = HostNode(softmax.name, softmax.op, Rule.FINAL_SOFTMAX.reason)
    segment = SoftmaxSegment(scores, result, record, softmax.attributes.get("axis", -1) % len(scores.shape))
    if grids and (grid := grids.pop()):
        segment = replace(segment, scale=grid.scale, zero_point=grid.zero_point)
    by_region = scores.per_region == result.per_region and (segment.axis > 0 or not scores.per_region)
    return (segment, count) if scores.dtype == "float32" and by_region else None


def _is_float(network: Network, *names: str) -> bool:
    return all(network.blobs[name].dtype.startswith("float") for name in names)
