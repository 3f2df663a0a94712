"""Cross-layer equalisation: evens out the channels of the tensors next to depthwise layers.

A depthwise layer mixes no channels, so their ranges drift far apart, and one scale for the tensor erases the small
ones. A channel can be scaled up in the layer that makes it and down in those that read it, with the same result.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from amaranet.compiler import linear
from amaranet.compiler.draft import Draft
from amaranet.compiler.network import Network, Node
from amaranet.compiler.partition.elementwise import clamp_limits
from amaranet.compiler.quantise.methods import Range
from amaranet.compiler.quantise.plan import Plan

MAX_FACTOR = 8
"""A channel that was nearly silent on the calibration data may not be on other data."""

Reader = tuple[Node, int]
"""A convolution, and the input channel at which it finds the tensor's first."""


@dataclass(frozen=True)
class Link:
    maker: Node
    tensor: str
    readers: tuple[Reader, ...]


def channel_key(tensor: str, channel: int) -> str:
    """The name under which one channel's range is stored."""
    return f"{tensor}[{channel}]"


def find_links(plan: Plan) -> list[Link]:
    links = []
    for node in plan.placed:
        if node.op == "Conv" and (readers := _readers(plan, node.output, 0, plan.rounded_at[node])):
            tensor = plan.rounded_at[node]
            if any(_is_depthwise(plan.network, layer) for layer in (node, *(reader for reader, _ in readers))):
                links.append(Link(node, tensor, tuple(readers)))
    return links


def _is_depthwise(network: Network, node: Node) -> bool:
    return bool(node.attributes.get("group", 1) > 1 and network.shape(node.inputs[1])[1] == 1)


def _readers(plan: Plan, name: str, offset: int, cut: str | None) -> list[Reader] | None:
    """The convolutions in which every path from this value ends, if scaling a channel commutes with all on the way."""
    network, found = plan.network, []
    cut = None if name == cut else cut
    if name in network.outputs:
        return None
    for node in network.readers(name):
        if node.name in plan.host or node.inputs.count(name) != 1:
            return None
        if node.op == "Conv":
            found.append((node, offset))
            continue
        if node.op == "Concat" and node.attributes["axis"] % len(network.shape(name)) == 1:
            before = sum(network.shape(part)[1] for part in node.inputs[: node.inputs.index(name)])
        elif _commutes_with_scaling(network, node, is_fused=cut is not None):
            before = 0
        else:
            return None
        if (further := _readers(plan, node.output, offset + before, cut)) is None:
            return None
        found += further
    return found


def _commutes_with_scaling(network: Network, node: Node, is_fused: bool) -> bool:
    """A fused ReLU6 does, on the calibrated range: no channel is scaled past the largest, which has met that limit."""
    if limits := clamp_limits(network, node):
        return limits[0] == 0 and (is_fused or limits[1] == np.inf)
    if node.op == "Pad":
        only_pixels = network.shape(node.inputs[0])[:2] == network.shape(node.output)[:2]
        return only_pixels and not np.any(network.constants.get(node.input(2), bool(node.input(2))))
    return node.op in ("LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool")


def equalised(plan: Plan, ranges: Mapping[str, Range]) -> Plan:
    """Leaves alone the tensors whose channels have no ranges."""
    network, draft = plan.network, Draft(plan.network)
    output_factors: dict[Node, np.ndarray] = {}
    input_factors: dict[Node, np.ndarray] = {}
    for link in find_links(plan):
        keys = [channel_key(link.tensor, channel) for channel in range(network.shape(link.tensor)[1])]
        if not all(key in ranges for key in keys) or not (peaks := np.abs([ranges[key] for key in keys]).max(1)).any():
            continue
        # Half way, in ratio: the rest is headroom, and spares the next layer's weights.
        factors = output_factors[link.maker] = np.sqrt(peaks.max() / np.maximum(peaks, peaks.max() / MAX_FACTOR**2))
        for node, offset in link.readers:
            whole = input_factors.setdefault(node, np.ones(network.shape(node.inputs[0])[1]))
            whole[offset : offset + len(factors)] = factors
    for node in network.nodes:
        if node in output_factors or node in input_factors:
            weights = network.constants[node.inputs[1]]
            factors = output_factors.get(node, np.ones(len(weights)))
            change = linear.per_output(factors, weights)
            if node in input_factors:
                change = change / linear.per_input(node, input_factors[node], weights)
            parameters = weights * change.astype(np.float32), linear.bias_of(network, node, len(weights)) * factors
            names = (draft.constant(f"{node.name}/equalised", part.astype(np.float32)) for part in parameters)
            node = replace(node, inputs=(node.inputs[0], *names))
        draft.nodes.append(node)
    return Plan(draft.finish(), plan.host)
