"""Cross-layer equalisation: evens out the channels of the tensors next to depthwise layers.

A depthwise layer mixes no channels, so their ranges drift far apart, and one scale for the tensor erases the small
ones. A channel can be scaled up in the layer that makes it and down in the layer that reads it, with the same result.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from amaranet.compiler import linear
from amaranet.compiler.network import Draft, Network, Node
from amaranet.compiler.partition.elementwise import clamp_limits
from amaranet.compiler.quantise.methods import Range
from amaranet.compiler.quantise.plan import Plan

MAX_FACTOR = 8
"""A channel that was nearly silent on the calibration data may not be on other data."""


@dataclass(frozen=True)
class Pair:
    first: Node
    second: Node

    @property
    def tensor(self) -> str:
        return self.second.inputs[0]


def channel_key(tensor: str, channel: int) -> str:
    """The name under which one channel's range is stored."""
    return f"{tensor}[{channel}]"


def find_pairs(plan: Plan) -> list[Pair]:
    network, pairs = plan.network, []
    convolutions = [node for node in plan.placed if node.op == "Conv"]
    for first in convolutions:
        reader = network.sole_reader(first.output)
        while reader and _commutes_with_scaling(network, reader):
            reader = network.sole_reader(reader.output)
        if reader in convolutions and (_is_depthwise(network, first) or _is_depthwise(network, reader)):
            pairs.append(Pair(first, reader))
    return pairs


def _is_depthwise(network: Network, node: Node) -> bool:
    return bool(node.attributes.get("group", 1) > 1 and network.shape(node.inputs[1])[1] == 1)


def _commutes_with_scaling(network: Network, node: Node) -> bool:
    """ReLU6 does, on the calibrated range: no channel is scaled past the largest, which has met the same limit."""
    if limits := clamp_limits(network, node):
        return limits[0] == 0
    if node.op == "Pad":
        only_pixels = network.shape(node.inputs[0])[:2] == network.shape(node.output)[:2]
        return only_pixels and not np.any(network.constants.get(node.input(2), bool(node.input(2))))
    return node.op in ("LeakyRelu", "MaxPool") and len(node.outputs) == 1


def equalised(plan: Plan, ranges: Mapping[str, Range]) -> Plan:
    """Leaves alone the pairs whose channels have no ranges."""
    network, draft = plan.network, Draft(plan.network)
    parameters: dict[Node, list[np.ndarray]] = {}
    for pair in find_pairs(plan):
        keys = [channel_key(pair.tensor, channel) for channel in range(network.shape(pair.tensor)[1])]
        if not all(key in ranges for key in keys):
            continue
        peaks = np.abs([ranges[key] for key in keys]).max(axis=1)
        # Half way, in ratio: the rest is headroom, and spares the next layer's weights.
        factors = np.sqrt(peaks.max() / np.maximum(peaks, peaks.max() / MAX_FACTOR**2)) if peaks.any() else peaks + 1
        for node in (pair.first, pair.second):
            weights = network.constants[node.inputs[1]]
            parameters.setdefault(node, [weights, linear.bias_of(network, node, len(weights))])
        first, second = parameters[pair.first], parameters[pair.second]
        first[:] = first[0] * linear.per_output(factors, first[0]), first[1] * factors
        second[0] = second[0] / linear.per_input(pair.second, factors, second[0])
    for node in network.nodes:
        names = [draft.constant(f"{node.name}/equalised", v.astype(np.float32)) for v in parameters.get(node, ())]
        draft.nodes.append(replace(node, inputs=(node.inputs[0], *names)) if names else node)
    return Plan(draft.finish(), plan.host)
