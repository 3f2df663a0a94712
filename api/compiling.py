"""`amaranet.compile`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from amaranet.compiler import frontend, stages
from amaranet.compiler.backend import build_program
from amaranet.compiler.graph import Graph
from amaranet.compiler.lower.passes import Lowered
from amaranet.compiler.schedule.choices import Aim, Group
from amaranet.compiler.schedule.costs import Goal
from amaranet.compiler.schedule.file import ScheduleFile, dump_schedule
from amaranet.compiler.schedule.search import choose_groups
from amaranet.errors import InputError
from amaranet.files import write_bytes
from amaranet.firmware.program import Program
from amaranet.hw.config_file import load_config
from amaranet.models import Model, build_graph, frontend_arguments, naming, open_model
from amaranet.options import Options


def compile_model(model: object, **options: Any) -> Program:
    """Compiles a model file, a built-in model's name, or an ONNX, PyTorch or Keras model. `options` are Options'."""
    settings = Options(**options)
    return compile_opened(open_model(model, settings), settings)


def compile_opened(model: Model, options: Options, fallback: Any = None) -> Program:
    if options.dump_schedule and Path(options.dump_schedule).suffix.lower() != ".toml":
        raise InputError(f"{options.dump_schedule}: a schedule's name must end in .toml")
    goal = Goal(load_config(options.config or "default"), options.memory(), cast(Aim, options.optimise), options.batch)
    given = ScheduleFile(Path(options.schedule), options.auto_spill) if options.schedule else None
    groups: list[Group] = []

    def scheduler(lowered: Lowered, goal: Goal) -> Sequence[Group]:
        chosen = (given or choose_groups)(lowered, goal)
        groups.extend(chosen)
        return chosen

    graph = build_graph(model, options, fallback)
    with naming(model):
        program = build_program(graph, Path(model.name).stem, goal, scheduler)
        if given:
            given.check_all_used()
    if options.dump_schedule:
        write_bytes(Path(options.dump_schedule), dump_schedule(groups).encode())
    if options.dump_graph:
        _dump_stages(Path(options.dump_graph), model, frontend_arguments(model, options, fallback), graph, groups)
    return replace(program, preprocessing=model.preprocessing, labels=model.labels, note=model.note)


def _dump_stages(folder: Path, model: Model, arguments: dict[str, Any], graph: Graph, groups: list[Group]) -> None:
    cut = {name: arguments[name] for name in ("input_shapes", "outputs")}
    models = {
        "imported": model.onnx,
        "normalised": frontend.normalise_model(model.onnx, **cut),
        "quantised": frontend.quantise_model(model.onnx, **arguments),
        "partitioned": stages.partitioned_model(graph),
        "scheduled": stages.scheduled_model(groups),
    }
    for number, (name, stage) in enumerate(models.items(), 1):
        write_bytes(folder / f"{number}-{name}.onnx", stage.SerializeToString())
