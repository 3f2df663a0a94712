"""Post-training quantisation, as the list of its steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from amaranet.compiler.network import Network
from amaranet.compiler.partition.rules import SCALES
from amaranet.compiler.quantise.calibrate import Statistics, calibrate
from amaranet.compiler.quantise.equalise import equalised
from amaranet.compiler.quantise.grids import check_ranges, choose_grids, unshareable
from amaranet.compiler.quantise.insert import insert_grids
from amaranet.compiler.quantise.methods import METHODS, Range
from amaranet.compiler.quantise.observe import Calibration
from amaranet.compiler.quantise.plan import Plan, first_plan
from amaranet.compiler.quantise.trial import settled
from amaranet.compiler.quantise.weights import quantise_weights
from amaranet.errors import InputError


def is_quantised(network: Network) -> bool:
    """Whether its activations have scales. One with int8 weights alone counts as float."""
    return any(node.op in SCALES.ops for node in network.nodes)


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
    """Stored `ranges` take the place of `calibration`, but hold no means with which to correct the biases."""
    check_method(method)
    plan = settled(first_plan(network))
    if ranges is not None or not plan.cuts:
        statistics = Statistics(dict(ranges or {}))
    elif calibration is not None:
        statistics = calibrate(plan, calibration, method)
    else:
        raise InputError("a float model needs calibration data: give --calibrate a folder of images or a .npy file")
    check_ranges(plan, statistics.ranges)
    plan = equalised(plan, statistics.ranges)
    if apart := unshareable(plan, statistics.ranges):
        plan = settled(Plan(plan.network, plan.host | apart))
    grids = choose_grids(plan, statistics.ranges)
    weights = partial(quantise_weights, input_means=statistics.input_means)
    return Quantisation(plan, insert_grids(plan, grids, weights))
