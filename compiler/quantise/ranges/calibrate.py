"""From calibration frames to a range for each value that is rounded."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from amaranet.compiler.ops import has_constant_weights, is_deep, operator_of
from amaranet.compiler.quantise.compensation import Windows
from amaranet.compiler.quantise.functions import function_after
from amaranet.compiler.quantise.logits import LARGEST_LOGIT, heads, logit_layers, with_room_for_scores
from amaranet.compiler.quantise.plan import Plan
from amaranet.compiler.quantise.qparams import choose_qparams, qparams_for
from amaranet.compiler.quantise.ranges import methods
from amaranet.compiler.quantise.ranges.equalise import channel_key, equalised, find_links
from amaranet.compiler.quantise.ranges.gains import with_gains
from amaranet.compiler.quantise.ranges.methods import Range
from amaranet.compiler.quantise.ranges.observe import Calibration, Data, Histogram, Probe, extremes_and_means
from amaranet.compiler.quantise.ranges.peaks import Peaks
from amaranet.compiler.quantise.ranges.staircase import best_pair, nearby
from amaranet.compiler.rewrite.regions import data_reads

_CLASS_HEADROOM = 4


@dataclass(frozen=True)
class Statistics:
    ranges: dict[str, Range]
    """By tensor, after equalisation; and by channel, before it, for heads and the tensors that are equalised."""
    input_means: dict[str, np.ndarray] = field(default_factory=dict)
    windows: dict[str, Windows] = field(default_factory=dict)
    """Both by layer."""


def calibrate(plan: Plan, data: Data, method: str, settled: Collection[str] = ()) -> Statistics:
    """The tensors that are `settled` have their ranges already, and get only their extremes here."""
    assert data.calibration
    calibration = data.calibration
    ranges = _channel_ranges(plan, calibration, settled)
    plan = equalised(plan, ranges, settled)
    plan, needs = with_gains(plan, ranges, settled, calibration)
    layers = [node for node in plan.placed if has_constant_weights(plan.network, node)]
    layer_inputs = [node.inputs[0] for node in layers]
    probe = Probe(plan.network, [*plan.rounded, *layer_inputs])
    result_pixels = _result_pixels(plan)
    # A classifier's pooling averages away most of what compensation would save, unless it has smooth functions.
    compensates = (result_pixels > 1 or bool(plan.interpolated)) and not plan.network.has_scales
    sampled = [node for node in layers if compensates and Windows.suit(plan.network, node)]
    windows = {node.name: Windows(plan.network, node) for node in sampled}
    is_roomy = method == "error" and not is_deep(plan.network)
    peaks = {name: Peaks() for name in plan.rounded if is_roomy and _is_vector(plan, name)}

    def frames() -> Iterator[dict[str, np.ndarray]]:
        for values in probe.over(calibration):
            # After the extremes, which refuse NaN and infinity.
            yield values
            for node in sampled:
                windows[node.name].add(values[node.inputs[0]])
            for name, totals in peaks.items():
                totals.add(values[name].reshape(1, 1, -1))

    head_outputs = [node.output for node in heads(plan)]
    extremes, means = extremes_and_means(frames(), list(plan.rounded), layer_inputs, by_channel=head_outputs)
    ranges |= {name: (float(low.min()), float(high.max())) for name, (low, high) in extremes.items()}
    ranges |= _by_channel(extremes, head_outputs)
    # A frame gives a vector's channel one value, so the next frames are likely to pass the extremes of a few dozen.
    for name, totals in peaks.items():
        (low, high), (wide_low, wide_high) = ranges[name], totals.ranges().ravel().tolist()
        if totals.varies:
            ranges[name] = min(wide_low, low) if low else 0.0, max(wide_high, high) if high else 0.0
    unclipped = {*settled, *plan.wide, *plan.interpolated, *(name for name, totals in peaks.items() if totals.varies)}
    clipped = [name for name in plan.rounded if name not in unclipped and _may_be_clipped(plan, name)]
    histograms = {name: Histogram(*ranges[name]) for name in clipped if np.ptp(ranges[name]) > 1e-20}
    if method != "minmax" and histograms:
        for values in probe.over(calibration):
            for name, histogram in histograms.items():
                histogram.add(values[name])
        if method == "percentile":
            ranges |= {name: methods.percentile_range(histogram) for name, histogram in histograms.items()}
        else:
            _choose_least_errors(plan, histograms, result_pixels, ranges)
    if plan.expectations:
        # Most of such a detector's noise comes from its stem, where finer steps are worth the peaks of sharp edges.
        needs |= {name: (low, 0.0) for name, (low, _) in needs.items() if _pixels(plan, name) > result_pixels}
    ranges |= {name: (min(ranges[name][0], low), max(ranges[name][1], high)) for name, (low, high) in needs.items()}
    features = plan.wide.intersection([*plan.class_features, *plan.squeezed])
    for name in (*features, *(name for name in plan.interpolated if plan.chain_after(name)[-1].output in features)):
        ranges[name] = _CLASS_HEADROOM * ranges[name][0], _CLASS_HEADROOM * ranges[name][1]
    for name, bound in data.extremes(plan.network, plan.rounded):
        ranges[name] = min(ranges[name][0], float(bound.min())), max(ranges[name][1], float(bound.max()))
    ranges = with_room_for_scores(plan, ranges)
    for node in logit_layers(plan):
        low, high = ranges[node.output]
        ranges[node.output] = max(low, -LARGEST_LOGIT), min(high, LARGEST_LOGIT)
    return Statistics(ranges, {node.name: means[node.inputs[0]] for node in layers}, windows)


def _choose_least_errors(
    plan: Plan, histograms: dict[str, Histogram], result_pixels: int, ranges: dict[str, Range]
) -> None:
    norms = {
        name: methods.FINE_NORM if _pixels(plan, name) > result_pixels > 1 else methods.NORM for name in plan.rounded
    }
    functions = {name: function_after(plan, name) for name in histograms}
    for name, (function, _) in functions.items():
        ranges[name] = methods.least_error_range(histograms[name], function, norms[name])
    if result_pixels == 1:
        return
    all_qparams = choose_qparams(plan, ranges)
    for name, (function, result) in functions.items():
        if result != name and result in histograms and result not in plan.unrounded:
            # A concatenation's other inputs have a say in its scale.
            is_tied = any(node.op == "Concat" for node in plan.network.readers(result))
            before, after = nearby(ranges[name]), [ranges[result]] if is_tied else nearby(ranges[result])
            choices = [all_qparams[result]] if is_tied else [qparams_for(*span) for span in after]
            first, second = best_pair(histograms[name], function, norms[name], before, choices)
            ranges[name], ranges[result] = before[first], after[second]


def _pixels(plan: Plan, name: str) -> int:
    return prod(plan.network.shape(name)[2:])


def _is_vector(plan: Plan, name: str) -> bool:
    return not plan.network.blobs[name].per_region and sum(size > 1 for size in plan.network.shape(name)) <= 1


def _result_pixels(plan: Plan) -> int:
    """Of the finest of the last values that are rounded: 1 for a classifier, and more for a detector."""
    names = list(plan.rounded)
    if plan.expectations:
        # Their values are a list of every head's cells and sides, which says nothing of how fine the heads are.
        names = [cut for node, cut in plan.rounded_at.items() if plan.is_layer(node) and node not in plan.expectations]
    makers = (node for name in names if (node := plan.network.producers.get(name)))
    earlier = plan.network.upstream_of(makers, data_reads)
    return max((_pixels(plan, name) for name in names if name not in earlier), default=1)


def _may_be_clipped(plan: Plan, name: str) -> bool:
    """An input has limits of its own, the tail's largest values are the answer, and a mean cancels only rounding."""
    reader = plan.network.sole_reader(name)
    is_averaged = reader is not None and operator_of(reader).averages
    return name in plan.inner and name not in plan.network.inputs and not is_averaged


def _channel_ranges(plan: Plan, calibration: Calibration, settled: Collection[str]) -> dict[str, Range]:
    if plan.network.has_scales or not (tensors := [link.tensor for link in find_links(plan, settled)]):
        return {}
    extremes, _ = extremes_and_means(Probe(plan.network, tensors).over(calibration), tensors, by_channel=tensors)
    return _by_channel(extremes, tensors)


def _by_channel(extremes: dict[str, np.ndarray], tensors: list[str]) -> dict[str, Range]:
    return {
        channel_key(name, channel): (low, high)
        for name in tensors
        for channel, (low, high) in enumerate(extremes[name].T.tolist())
    }
