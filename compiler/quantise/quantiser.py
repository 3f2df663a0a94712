"""Post-training quantisation, as the list of its steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from amaranet.compiler.linear import LINEAR
from amaranet.compiler.network import Network
from amaranet.compiler.partition.place import place
from amaranet.compiler.partition.rules import Rule
from amaranet.compiler.quantise.calibrate import Statistics, calibrate
from amaranet.compiler.quantise.drift import input_drifts
from amaranet.compiler.quantise.equalise import equalised
from amaranet.compiler.quantise.grids import check_ranges, choose_grids, unshareable
from amaranet.compiler.quantise.insert import insert_grids, own_weights
from amaranet.compiler.quantise.logits import channel_grids
from amaranet.compiler.quantise.methods import METHODS, Range
from amaranet.compiler.quantise.observe import Calibration
from amaranet.compiler.quantise.plan import Plan, first_plan
from amaranet.compiler.quantise.trial import settled
from amaranet.compiler.quantise.weights import quantise_weights
from amaranet.errors import InputError


def measure_ranges(network: Network, calibration: Calibration, method: str) -> dict[str, Range]:
    check_method(method)
    return calibrate(settled(first_plan(network)), calibration, method).ranges


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"there is no range method '{method}': choose from {', '.join(METHODS)}")


@dataclass(frozen=True, eq=False)
class Quantisation:
    plan: Plan
    """Its network is the float one, equalised, so that its values are those that `network` approximates."""
    network: Network


def quantise(
    network: Network, calibration: Calibration | None, ranges: Mapping[str, Range] | None, method: str
) -> Quantisation:
    """`ranges` override those that `calibration` gives. Alone, they hold no means with which to correct the biases."""
    check_method(method)
    plan = settled(first_plan(network))
    if plan.cuts and calibration is None and ranges is None:
        raise InputError("a float model needs calibration data: give --calibrate a folder of images or a .npy file")
    statistics = calibrate(plan, calibration, method) if plan.cuts and calibration else Statistics({})
    statistics.ranges.update(ranges or {})
    check_ranges(plan, statistics.ranges)
    plan = equalised(plan, statistics.ranges)
    if apart := unshareable(plan, statistics.ranges):
        plan = settled(Plan(plan.network, plan.host | apart))
    grids = choose_grids(plan, statistics.ranges)
    layers = statistics.windows.keys() - plan.host.keys()
    drifts = input_drifts(plan, grids, calibration, layers) if calibration and layers else {}
    weights = partial(quantise_weights, statistics=statistics, drifts=drifts)
    return Quantisation(plan, insert_grids(plan, grids, weights, channel_grids(plan, statistics.ranges, grids)))


def complete(network: Network, calibration: Calibration | None, method: str) -> Network:
    """Gives a quantised network the scales that it lacks, if a layer with int8 weights would otherwise be on the host.

    Quantisation-aware training often rounds only the layers' inputs, and leaves residual sums and outputs in float.
    """
    layers = [node for node in network.nodes if node.op in LINEAR and node.inputs[1] in network.quantised]
    plan = Plan(network, {})
    if calibration is None or not any(plan.rounded_at.get(node) in plan.cuts for node in layers):
        return network
    check_method(method)
    refused = place(network).host
    if not any(refused.get(node) is Rule.QUANTISED for node in layers):
        return network
    float_layers = {node.name: Rule.WEIGHT_FORMAT for node in network.nodes if node.op in LINEAR and node not in layers}
    at_fault = {node.name: rule for node, rule in refused.items() if rule not in (Rule.QUANTISED, Rule.AFTER_HOST)}
    plan = Plan(network, first_plan(network).host | float_layers | at_fault)
    ranges = calibrate(plan, calibration, method).ranges
    plan = Plan(network, plan.host | unshareable(plan, ranges))
    return insert_grids(plan, choose_grids(plan, ranges), own_weights)
