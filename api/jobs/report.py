"""The figures of a run, as report.json has them. What is not the RTL's own has `predicted` in its name, or is None."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np

from amaranet.firmware.format.launches import AcceleratorSegment, Launch
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.settings import Fidelity
from amaranet.hw.commands import Queue, Transfer, command_bytes
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.model.prediction import predict
from amaranet.hw.model.timing import transfer_words
from amaranet.hw.registers import Activity
from amaranet.sim.executor import Executor, cycles_by_layer

Report = dict[str, Any]


def make_report(program: Program, memory: MemoryTiming, frames: int, backend: str, executor: Executor | None) -> Report:
    """Every count is the sum over `frames`. Without an executor nothing has run, and each has the most regions."""
    measured = executor if executor and executor.is_rtl else None
    config, layers = program.config, list(_layers(program, memory, frames, executor))
    on_accelerator = [layer for layer in layers if layer["placement"] == "accelerator"]
    macs = sum(layer["macs"] for layer in on_accelerator)
    cycles = measured.cycles if measured else None
    host_seconds = (executor.host.seconds if executor else None) if program.needs_host else 0.0
    seconds = None if cycles is None else cycles / config.clock_mhz / 1e6 + (host_seconds or 0)
    return {
        "model": program.name,
        "task": program.task,
        "config": config.name,
        "backend": backend,
        "frames": frames,
        "cycles": cycles,
        "predicted_cycles": sum(layer["predicted_cycles"] for layer in on_accelerator),
        "macs": macs,
        "host_macs": sum(layer["macs"] for layer in layers) - macs,
        "cores": config.cores,
        "macs_per_cycle": config.cores * config.macs_per_cycle,
        "on_chip_bytes": config.cores * config.on_chip_bytes,
        "clock_mhz": config.clock_mhz,
        "utilisation": _utilisation(macs, cycles, program) or (0.0 if measured else None),
        "frames_per_second": frames / seconds if seconds else None,
        "host_seconds": host_seconds,
        "fidelity": fidelity_report(program.fidelity),
        "activity": _by_activity(measured.total_activities) if measured else None,
        "dram_read_bytes": measured.read_bytes if measured else None,
        "dram_write_bytes": measured.write_bytes if measured else None,
        "memory": asdict(memory),
        "bit_exact": not (measured and measured.mismatch),
        "mismatch": str(measured.mismatch) if measured and measured.mismatch else None,
        "sim_seconds": measured.seconds if measured and backend != "device" else 0.0,
        "device_seconds": measured.seconds if measured and backend == "device" else None,
        "segments": list(_segments(program, frames, executor)),
        "layers": layers,
    }


def fidelity_report(fidelity: Fidelity | None) -> dict[str, Any] | None:
    return asdict(fidelity) | {"corrections": list(map(asdict, fidelity.corrections))} if fidelity else None


def _utilisation(macs: int, cycles: int | None, program: Program) -> float | None:
    return macs / (cycles * program.config.cores * program.config.macs_per_cycle) if cycles else None


def _by_activity(cycles: Any) -> dict[str, int]:
    return {activity.name.lower(): round(cycles[activity]) for activity in Activity}


def _starts(program: Program, index: int, frames: int, executor: Executor | None) -> Counter[int]:
    """How often an accelerator segment starts, by the number of items that it takes."""
    if executor:
        return Counter({items: count for (started, items), count in executor.starts.items() if started == index})
    segment, starts = program.segments[index], Counter[int]()
    assert isinstance(segment, AcceleratorSegment)
    times, items = 1, program.max_regions if segment.kind == "roi" else 1
    if segment.cell:
        times, items = segment.cell.products.shape[0] * segment.cell.rounds, segment.cell.products.shape[1]
    for first in range(0, frames, program.batch):
        for portion in segment.portions(items * min(program.batch, frames - first)):
            starts[len(portion)] += times
    return starts


def _items(segment: AcceleratorSegment, starts: Counter[int]) -> int:
    """Its frames, regions or time steps. A step that takes two rounds is still one of the model's."""
    return sum(items * count for items, count in starts.items()) // (segment.cell.rounds if segment.cell else 1)


def _segments(program: Program, frames: int, executor: Executor | None) -> Iterator[dict[str, Any]]:
    for index, segment in enumerate(program.segments):
        about: dict[str, Any] = {"kind": segment.kind}
        if isinstance(segment, AcceleratorSegment):
            starts = _starts(program, index, frames, executor)
            cycles = executor.segment_cycles[index] if executor and executor.is_rtl else None
            about |= {"items": _items(segment, starts), "starts": starts.total(), "cycles": cycles}
        yield about


def _layers(program: Program, memory: MemoryTiming, frames: int, executor: Executor | None) -> Iterator[dict[str, Any]]:
    measured = executor if executor and executor.is_rtl else None
    for index, segment in enumerate(program.segments):
        if not isinstance(segment, AcceleratorSegment):
            regions = executor.host.regions[index] if executor else frames * program.max_regions
            for node in segment.nodes:
                about = {"name": node.name, "op": node.op, "placement": "host", "segment": index, "reason": node.reason}
                yield about | {"cycles": 0, "macs": node.macs * (regions if node.per_region else frames)}
            continue
        starts, launches = _starts(program, index, frames, executor), Counter[Launch]()
        for count, times in starts.items():
            launches[segment.launch_for(count)] += times
        items, (predicted, traffic) = _items(segment, starts), _from_commands(program, segment, launches, memory)
        recorded = measured.activities.get(index, None if starts else np.zeros_like(predicted)) if measured else None
        for position, layer in enumerate(segment.layers):
            activity = None if recorded is None else recorded[position]
            cycles = None if activity is None else round(activity.sum())
            yield {
                "name": layer.name,
                "op": layer.op,
                "placement": "accelerator",
                "segment": index,
                "shape": list(layer.shape),
                "cycles": cycles,
                "macs": layer.macs * items,
                "utilisation": _utilisation(layer.macs * items, cycles, program),
                "activity": None if activity is None else _by_activity(activity),
                "predicted_cycles": round(predicted[position].sum()),
                "predicted_activity": _by_activity(predicted[position]),
                "dram_read_bytes": int(traffic[position, 0]),
                "dram_write_bytes": int(traffic[position, 1]),
            }


def _from_commands(
    program: Program, segment: AcceleratorSegment, launches: Counter[Launch], memory: MemoryTiming
) -> tuple[np.ndarray, np.ndarray]:
    """For each layer, its predicted cycles by Activity, and the bytes that its commands read and write."""
    predicted = np.zeros((len(segment.layers), len(Activity)))
    traffic = np.zeros((len(segment.layers), 2), np.int64)
    for launch, times in launches.items():
        cores = [program.commands(queues) for queues in launch.cores]
        predicted += cycles_by_layer(segment, launch, predict(cores, program.config, memory).activities) * times
        for core, queue in product(range(len(cores)), Queue):
            for layer, command in zip(launch.cores[core][queue].layers, cores[core][queue], strict=True):
                traffic[layer, 0] += command_bytes(queue) * times
                if isinstance(command, Transfer):
                    moved = transfer_words(command) * program.config.word_bytes
                    traffic[layer, int(queue == Queue.STORE)] += moved * times
    return predicted, traffic


_WORTH_A_MENTION = 0.05
_STALLS = {
    "wait_image": "waiting for its input from DRAM; a larger image_cache_bytes or a faster memory would help",
    "wait_parameters": "waiting for weights, which it uses too few times to hide; --batch shares them among frames",
    "wait_pipeline": "waiting for the results of the layer before; fewer strips would help",
    "wait_store": "waiting for its output to reach DRAM; a faster memory would help",
    "wait_post": "waiting for post-processing, as its sums are short; a larger bus_bytes gives that more lanes",
    "wait_command": "waiting for commands, as its tiles are small; larger caches or a lower latency would help",
    "finishing": "storing the last results",
}


def advise(report: Report, milliseconds: float) -> list[str]:
    """A paragraph for each layer that takes longer than this a frame, slowest first."""
    cycles_a_millisecond = report["clock_mhz"] * 1000 * report["frames"]
    found = []
    for layer in report["layers"]:
        if layer["placement"] == "accelerator":
            activity = layer["activity"] or layer["predicted_activity"]
            if (cycles := sum(activity.values())) > milliseconds * cycles_a_millisecond:
                kind = "" if layer["activity"] else " (predicted)"
                heading = f"{layer['name']}: {cycles / cycles_a_millisecond:.3g} ms{kind}"
                causes = _causes(layer["macs"] / report["macs_per_cycle"], activity)
                lines = [
                    f"  {share / cycles:4.0%} {why}" for share, why in causes if share >= _WORTH_A_MENTION * cycles
                ]
                found.append((cycles, "\n".join([heading, *lines])))
    return [text for _, text in sorted(found, key=lambda pair: -pair[0])]


def _causes(full_cycles: float, activity: dict[str, int]) -> list[tuple[float, str]]:
    idle_lanes = (
        "with lanes idle: it is depthwise, or its channels are no multiple of the array's lanes"
        if full_cycles
        else "pooling or moving values, a word of channels a cycle; a larger bus_bytes would help"
    )
    causes = [
        (full_cycles, "multiplying at the full rate; only a larger array or a smaller layer would help"),
        (activity["active"] - full_cycles, idle_lanes),
        *((activity[name], why) for name, why in _STALLS.items()),
    ]
    return sorted(causes, reverse=True)
