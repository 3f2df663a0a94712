"""The figures of a run, as report.json has them. What is not the RTL's own has `predicted` in its name, or is None."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from amaranet.compiler.prediction import predict, transfer_words
from amaranet.firmware.program import AcceleratorSegment, Program
from amaranet.firmware.segments import HostSegment
from amaranet.hw.commands import Queue, Transfer, command_bytes
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.registers import Activity
from amaranet.sim.executor import Executor

Report = dict[str, Any]


def make_report(program: Program, memory: MemoryTiming, frames: int, backend: str, executor: Executor | None) -> Report:
    """Every count is the sum over `frames`. Without an executor, nothing has run."""
    measured = executor if executor and executor.is_rtl else None
    config, layers = program.config, list(_layers(program, memory, frames, measured))
    on_accelerator = [layer for layer in layers if layer["placement"] == "accelerator"]
    macs = sum(layer["macs"] for layer in on_accelerator)
    cycles = measured.cycles if measured else None
    return {
        "model": program.name,
        "config": config.name,
        "backend": backend,
        "frames": frames,
        "cycles": cycles,
        "predicted_cycles": sum(layer["predicted_cycles"] for layer in on_accelerator),
        "macs": macs,
        "host_macs": sum(layer["macs"] for layer in layers) - macs,
        "macs_per_cycle": config.macs_per_cycle,
        "on_chip_bytes": config.on_chip_bytes,
        "clock_mhz": config.clock_mhz,
        "utilisation": _utilisation(macs, cycles, program) or (0.0 if measured else None),
        "frames_per_second": frames * config.clock_mhz * 1e6 / cycles if cycles else None,
        "activity": _by_activity(measured.total_activities) if measured else None,
        "dram_read_bytes": measured.read_bytes if measured else None,
        "dram_write_bytes": measured.write_bytes if measured else None,
        "memory": asdict(memory),
        "bit_exact": not (measured and measured.mismatch),
        "mismatch": str(measured.mismatch) if measured and measured.mismatch else None,
        "sim_seconds": measured.seconds if measured else 0.0,
        "layers": layers,
    }


def _utilisation(macs: int, cycles: int | None, program: Program) -> float | None:
    return macs / (cycles * program.config.macs_per_cycle) if cycles else None


def _by_activity(cycles: Any) -> dict[str, int]:
    return {activity.name.lower(): round(cycles[activity]) for activity in Activity}


def _layers(program: Program, memory: MemoryTiming, frames: int, measured: Executor | None) -> Iterator[dict[str, Any]]:
    runs = -(-frames // program.batch)
    for index, segment in enumerate(program.segments):
        if not isinstance(segment, AcceleratorSegment):
            for node in segment.nodes if isinstance(segment, HostSegment) else [segment.node]:
                about = {"name": node.name, "op": node.op, "placement": "host", "reason": node.reason}
                yield about | {"cycles": 0, "macs": node.macs * frames}
            continue
        predicted, traffic = _from_commands(program, segment, memory)
        for position, layer in enumerate(segment.layers):
            activity = measured.activities[index][position] if measured and index in measured.activities else None
            cycles = None if activity is None else int(activity.sum())
            yield {
                "name": layer.name,
                "op": layer.op,
                "placement": "accelerator",
                "shape": list(layer.shape),
                "cycles": cycles,
                "macs": layer.macs * frames,
                "utilisation": _utilisation(layer.macs * frames, cycles, program),
                "activity": None if activity is None else _by_activity(activity),
                "predicted_cycles": round(predicted[position].sum()) * runs,
                "predicted_activity": _by_activity(predicted[position] * runs),
                "dram_read_bytes": int(traffic[position, 0]) * runs,
                "dram_write_bytes": int(traffic[position, 1]) * runs,
            }


def _from_commands(
    program: Program, segment: AcceleratorSegment, memory: MemoryTiming
) -> tuple[np.ndarray, np.ndarray]:
    """For each layer, its predicted cycles by Activity, and the bytes that its commands read and write."""
    queues = program.commands(segment)
    predicted = np.zeros((len(segment.layers), len(Activity)))
    activities = np.reshape(predict(queues, program.config, memory).activities, (-1, len(Activity)))
    np.add.at(predicted, segment.queues[Queue.COMPUTE].layers, activities)
    traffic = np.zeros((len(segment.layers), 2), np.int64)
    for queue, commands in zip(Queue, queues, strict=True):
        for layer, command in zip(segment.queues[queue].layers, commands, strict=True):
            traffic[layer, 0] += command_bytes(queue)
            if isinstance(command, Transfer):
                traffic[layer, int(queue == Queue.STORE)] += transfer_words(command) * program.config.bus_bytes
    return predicted, traffic
