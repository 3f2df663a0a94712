"""From calibration frames to a range for each value that gets a grid."""

from dataclasses import dataclass, field

import numpy as np

from amaranet.compiler.linear import has_constant_weights
from amaranet.compiler.network import Node
from amaranet.compiler.quantise import methods
from amaranet.compiler.quantise.equalise import channel_key, equalised, find_links
from amaranet.compiler.quantise.methods import Function, Range
from amaranet.compiler.quantise.observe import Calibration, Histogram, Probe, extremes_and_means
from amaranet.compiler.quantise.plan import Plan
from amaranet.compiler.runtime import run_node


@dataclass(frozen=True)
class Statistics:
    ranges: dict[str, Range]
    """By tensor, after equalisation; and by channel, before it, for the tensors that are equalised."""
    input_means: dict[str, np.ndarray] = field(default_factory=dict)
    """By layer."""


def calibrate(plan: Plan, calibration: Calibration, method: str) -> Statistics:
    ranges = _channel_ranges(plan, calibration)
    plan = equalised(plan, ranges)
    layers = [node for node in plan.placed if has_constant_weights(plan.network, node)]
    layer_inputs = [node.inputs[0] for node in layers]
    probe = Probe(plan.network, [*plan.cuts, *layer_inputs])
    extremes, means = extremes_and_means(probe.over(calibration), list(plan.cuts), layer_inputs)
    ranges |= {name: (float(low), float(high)) for name, (low, high) in extremes.items()}
    clipped = [name for name in plan.cuts if _may_be_clipped(plan, name)]
    histograms = {name: Histogram(*ranges[name]) for name in clipped if np.ptp(ranges[name]) > 1e-20}
    if method != "minmax" and histograms:
        for values in probe.over(calibration):
            for name, histogram in histograms.items():
                histogram.add(values[name])
        for name, histogram in histograms.items():
            if method == "percentile":
                ranges[name] = methods.percentile_range(histogram)
            else:
                ranges[name] = methods.least_error_range(histogram, _function_after(plan, name))
    return Statistics(ranges, {node.name: means[node.inputs[0]] for node in layers})


def _may_be_clipped(plan: Plan, name: str) -> bool:
    """An input has limits of its own, the tail's largest values are the answer, and a mean cancels only rounding."""
    reader = plan.network.sole_reader(name)
    is_averaged = reader is not None and reader.op in ("GlobalAveragePool", "AveragePool", "ReduceMean")
    return name in plan.inner and name not in plan.network.inputs and not is_averaged


def _channel_ranges(plan: Plan, calibration: Calibration) -> dict[str, Range]:
    if plan.network.has_scales or not (tensors := [link.tensor for link in find_links(plan)]):
        return {}
    extremes, _ = extremes_and_means(Probe(plan.network, tensors).over(calibration), tensors, by_channel=True)
    return {
        channel_key(name, channel): (low, high)
        for name in tensors
        for channel, (low, high) in enumerate(extremes[name].T.tolist())
    }


def _function_after(plan: Plan, name: str) -> Function:
    """The element-wise function through which alone this value reaches the next cut, or else the identity."""
    network = plan.network
    chain: list[Node] = []
    inside = {name}
    for node in plan.placed:
        if node in plan.tables and inside.issuperset(network.variables(node)):
            chain.append(node)
            if node.output not in plan.cuts:
                inside.add(node.output)
    leaks = any(value in network.outputs or not set(chain).issuperset(network.readers(value)) for value in inside)
    if leaks or sum(node.output in plan.cuts for node in chain) != 1:
        return lambda x: x

    def function(x: np.ndarray) -> np.ndarray:
        values = {name: x}
        for node in chain:
            arguments = [values[n] if n in values else network.constants[n].flat[0] if n else None for n in node.inputs]
            (values[node.output],) = run_node(node, arguments, network.opsets)
        return values[chain[-1].output]

    return function
