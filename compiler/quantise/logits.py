"""Ranges and scales for a last layer that gives logits.

Its scores saturate, but a detector's box sizes lie in a few of the same steps. So where the host takes the values
straight from the layer, a channel that stays inside the range gets a finer scale of its own.
"""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np

from amaranet.compiler.network import Network, Node
from amaranet.compiler.ops import has_constant_weights, only_moves
from amaranet.compiler.quantise.plan import Plan
from amaranet.compiler.quantise.qparams import per_channel, qparams_for
from amaranet.compiler.quantise.ranges.equalise import channel_key
from amaranet.compiler.quantise.ranges.methods import Range
from amaranet.firmware.format.tensors import QuantParams

LARGEST_LOGIT = 7.0
"""Beyond this a sigmoid is within 0.001 of its limit."""
_SURE_LOGIT = 5.0
"""A score of 0.993."""
_LEAST_RANGE = (-2.0, 3.0)
"""Of a channel, so that what calibration did not see still comes out between 0.12 and 0.95."""
_SUM_UNITS = (2.0**-18, 0.99)
"""In a channel's steps. Its zero point joins its bias, and must neither overflow that nor be lost in its rounding."""


def _last_layers(plan: Plan) -> Iterator[Node]:
    layers = (node for node in plan.placed if has_constant_weights(plan.network, node))
    return (node for node in layers if node.output in plan.rounded and node.output not in plan.inner)


def logit_layers(plan: Plan) -> list[Node]:
    return [node for node in _last_layers(plan) if _is_logit(plan.network, node.output)]


def with_room_for_scores(plan: Plan, ranges: Mapping[str, Range]) -> dict[str, Range]:
    """A detector's scores say "nothing" nearly everywhere, and calibration may hold no object that it is sure of.

    So a last map that goes below the lowest logit reaches a sure one too, which costs it less than a bit.
    """
    wider = {}
    for node in _last_layers(plan):
        (low, high), ends = ranges[node.output], list(_ends(plan.network, node.output, past_joins=True))
        are_scores = low < -LARGEST_LOGIT and all(end is None or end.op == "Sigmoid" for end in ends)
        if are_scores and prod(plan.network.shape(node.output)[2:]) > 1:
            wider[node.output] = low, max(high, _SURE_LOGIT)
            wider |= {end.output: (0.0, 1.0) for end in ends if end and end.output in ranges}
    return {**ranges, **wider}


def _ends(network: Network, name: str, past_joins: bool = False) -> Iterator[Node | None]:
    """What reads this value once it has been moved about. None stands for an output."""
    yield from [None] * (name in network.outputs)
    for node in network.readers(name):
        if only_moves(network, node) or (past_joins and node.op == "Concat"):
            yield from (end for part in node.outputs for end in _ends(network, part, past_joins))
        else:
            yield node


def _is_logit(network: Network, name: str) -> bool:
    states = (network.producers[state] for state in network.next_states if state in network.producers)
    is_kept = name in network.next_states or name in network.upstream_of(states)
    return all(end.op == "Sigmoid" if end else network.gives_logits and not is_kept for end in _ends(network, name))


def heads(plan: Plan) -> list[Node]:
    """The logit layers that give maps to the host. A vector's few values say too little of each channel."""
    return [
        node
        for node in logit_layers(plan)
        if node.op == "Conv" and prod(plan.network.shape(node.output)[2:]) > 1 and not plan.network.has_scales
        if all(end is None or end.name in plan.host for end in _ends(plan.network, node.output))
    ]


def channel_qparams(
    plan: Plan, ranges: Mapping[str, Range], all_qparams: Mapping[str, QuantParams]
) -> dict[str, QuantParams]:
    """By tensor, for the heads that have a channel to refine."""
    found = {}
    for node in heads(plan):
        whole, (lowest, highest) = all_qparams[node.output], ranges[node.output]
        weights, x = plan.network.constants[node.inputs[1]], all_qparams.get(plan.qparams_source(node.inputs[0]))
        units = np.abs(weights).reshape(len(weights), -1).max(axis=1) / whole.dtype.highest * (x.scale if x else 0)
        chosen = []
        for channel, unit in enumerate(units):
            low, high = ranges.get(channel_key(node.output, channel), (lowest, highest))
            own = qparams_for(min(low, _LEAST_RANGE[0]), min(max(high, _LEAST_RANGE[1]), LARGEST_LOGIT))
            suits = low > lowest and own.scale < whole.scale and _SUM_UNITS[0] < unit / own.scale < _SUM_UNITS[1]
            chosen.append(own if suits else whole)
        if len(set(chosen)) > 1:
            found[node.output] = per_channel(chosen)
    return found
