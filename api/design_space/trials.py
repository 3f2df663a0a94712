"""What a worker finds out about one model on one configuration, at three costs."""

from dataclasses import dataclass, replace
from typing import Literal, cast

from amaranet.base.errors import InputError
from amaranet.compiler.backend import build_program
from amaranet.compiler.lower.lowering import lower
from amaranet.compiler.schedule.choices import Aim
from amaranet.compiler.schedule.costs import Goal
from amaranet.compiler.schedule.search import tile_stage
from amaranet.firmware.runtime import Blobs, run_frames
from amaranet.hw.config import Config
from amaranet.hw.memory_timing import STANDARD_MEMORY
from amaranet.ir.graph import Graph, Subgraph
from amaranet.jobs.options import Options
from amaranet.jobs.report import make_report
from amaranet.sim.executor import open_executor

Depth = Literal["screen", "predict", "simulate"]


@dataclass(frozen=True, eq=False)
class Workload:
    """A model, quantised once for all the configurations, and a frame for the RTL."""

    name: str
    graph: Graph
    frame: Blobs


@dataclass(frozen=True)
class Verdict:
    cycles: int = 0
    """For a batch."""
    memory_bytes: int = 0
    refusal: str | None = None
    """Why the model cannot be compiled for this configuration."""
    mismatch: str | None = None


@dataclass(frozen=True, eq=False)
class Trials:
    workloads: tuple[Workload, ...]
    options: Options

    def __call__(self, item: tuple[Depth, Config, int]) -> Verdict:
        depth, config, index = item
        workload, options = self.workloads[index], self.options
        goal = Goal(config, options.memory_timing(), cast(Aim, options.scheduling.optimise), options.scheduling.batch)
        try:
            if depth == "screen":
                return Verdict(_layer_by_layer(workload.graph, goal))
            program = build_program(workload.graph, workload.name, goal)
        except InputError as error:
            return Verdict(refusal=f"{workload.name}: {error}")
        if depth == "predict":
            report = make_report(program, goal.memory, goal.batch, "numpy", None)
            return Verdict(report["predicted_cycles"], program.memory_bytes)
        with open_executor(program, "verilator", goal.memory) as executor:
            run_frames(program, [workload.frame] * goal.batch, executor.accelerate)
        mismatch = f"{workload.name}: {executor.mismatch}" if executor.mismatch else None
        return Verdict(executor.cycles, program.memory_bytes, mismatch=mismatch)


def _layer_by_layer(graph: Graph, goal: Goal) -> int:
    """The scheduler's score with nothing fused, on one core: good for ranking, at a tenth of a compile's time."""
    # On SDRAM, the traffic that fusion would have saved outweighs all that tells the arrays apart.
    goal, total = replace(goal, memory=STANDARD_MEMORY) if goal.memory.sdram else goal, 0.0
    for segment in graph.segments:
        if isinstance(segment, Subgraph):
            times = graph.max_regions if any(port.blob.per_region for port in segment.inputs) else 1
            if segment.cell:
                times = segment.cell.products.shape[0] * segment.cell.products.shape[1] * segment.cell.rounds
            total += times * sum(tile_stage(stage, goal)[1] for stage in lower(segment, goal.config).stages)
    return round(total)
