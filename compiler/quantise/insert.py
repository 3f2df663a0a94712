"""Writes a planned float network as a QDQ one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from amaranet.compiler.draft import Draft
from amaranet.compiler.linear import has_constant_weights
from amaranet.compiler.network import Network, Node
from amaranet.compiler.partition.arithmetic import Grid
from amaranet.compiler.quantise.plan import Plan

WeightQuantiser = Callable[[Draft, Node, Grid], list[str]]
"""From a layer and its input's grid, the names of its new weights and bias."""
_REACH = 254.9
"""In steps from zero. Within this, an unrounded value is as safe to add as one on its grid, whatever its function."""


def own_weights(draft: Draft, node: Node, x: Grid) -> list[str]:
    return list(node.inputs[1:])


def insert_grids(
    plan: Plan,
    grids: Mapping[str, Grid],
    quantise_weights: WeightQuantiser,
    by_channel: Mapping[str, Sequence[Grid]] | None = None,
) -> Network:
    """Host nodes carry their rule as a note, so that the QDQ model alone gives the same placement."""
    network, draft = plan.network, Draft(plan.network)
    blobs = dict(network.blobs)
    rounded: dict[str, str] = {}
    named_elsewhere = {*network.outputs, *(name for node in network.nodes for name in node.captured)}
    # A blob that passes to the host keeps the model's own name, for callers who run segments themselves.
    named_elsewhere.update(name for node in network.nodes if node.name in plan.host for name in node.reads)

    def cut(name: str, real: str) -> None:
        scale, zero_point = np.transpose((by_channel or {}).get(name, grids[name]))
        grid = [
            draft.constant(f"{name}/scale", np.array(scale, np.float32)),
            draft.constant(f"{name}/zero_point", np.array(zero_point, np.int8)),
        ]
        codes = draft.add("QuantizeLinear", [real, *grid])
        rounded[name] = draft.add("DequantizeLinear", [codes, *grid], name if real != name else "")
        blobs[codes] = replace(blobs[name], name=codes, dtype="int8")
        blobs.update({new: replace(blobs[name], name=new) for new in (real, rounded[name])})

    def limit(name: str) -> None:
        ends = (np.array(sign * _REACH * grids[name].scale, np.float32) for sign in (-1, 1))
        rounded[name] = draft.add("Clip", [name, *(draft.constant(f"{name}/limit", end) for end in ends)])
        blobs[rounded[name]] = replace(blobs[name], name=rounded[name])

    for name in network.inputs:
        if name in plan.cuts:
            cut(name, name)
    for node in network.nodes:
        rule = plan.host.get(node.name)
        # A host node reads the host's own values, and the model's inputs, unrounded.
        exact = [name for name in node.inputs if rule and (name in network.inputs or plan.made_by_host(name))]
        inputs = [name if name in exact else rounded.get(name, name) for name in node.inputs]
        if not rule and has_constant_weights(network, node):
            inputs[1:] = quantise_weights(draft, node, grids.get(plan.grid_source(node.inputs[0]), Grid(1.0, 0)))
        renamed = (name for name in node.outputs if name in plan.cuts and name in named_elsewhere and not rule)
        real = {name: draft.names.fresh(f"{name}/real") for name in renamed}
        outputs = tuple(real.get(name, name) for name in node.outputs)
        draft.nodes.append(replace(node, inputs=tuple(inputs), outputs=outputs, note=rule.reason if rule else ""))
        for name, output in zip(node.outputs, outputs, strict=True):
            if name in plan.unrounded:
                limit(name)
            elif name in plan.cuts:
                cut(name, output)
    return replace(draft.finish(), blobs=blobs)
