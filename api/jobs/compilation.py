"""`amaranet.compile` and `amaranet.check`."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import numpy as np
from onnx import TensorProto

from amaranet.base.arguments import public
from amaranet.base.errors import AmaranetWarning, InputError, blaming
from amaranet.base.file_guard import current_guard, guarding
from amaranet.base.files import replacing, write_bytes
from amaranet.base.free_memory import return_freed_memory
from amaranet.compiler import stage_models
from amaranet.compiler.backend import schedule_graph
from amaranet.compiler.builder import rules
from amaranet.compiler.builder.rules import Rule
from amaranet.compiler.codings import codings_of
from amaranet.compiler.explanation import Explanation, explain
from amaranet.compiler.network import Network, limits
from amaranet.compiler.network.onnx_form import OUTPUTS_KEY, to_onnx
from amaranet.compiler.network.state import SEQUENCES_KEY
from amaranet.compiler.ops import OPERATORS, RULES
from amaranet.compiler.pipeline import Compilation, CompileTarget
from amaranet.compiler.schedule.choices import Aim, Group
from amaranet.compiler.schedule.costs import Goal
from amaranet.compiler.schedule.file import ScheduleFile, dump_schedule
from amaranet.compiler.schedule.search import choose_groups
from amaranet.compiler.yolo_exports import graph_anchors
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.settings import Detector
from amaranet.ir.graph import Graph
from amaranet.jobs.board_needs import warn_of_memory, warn_of_runtimes
from amaranet.jobs.inputs import check_preprocessing, task_preprocessing, with_task
from amaranet.jobs.job_files import STAGE_FILES, declare_files
from amaranet.jobs.model import Model, open_model, start_compilation, warn_about_calibration
from amaranet.jobs.options import Options
from amaranet.jobs.task_choice import check_stated_task, choose_task
from amaranet.vision.head_layout import with_heads
from amaranet.vision.tasks import DEFAULT_TASK, check_settings, find_task

_BYTES = (TensorProto.INT8, TensorProto.UINT8)

_log = logging.getLogger(__name__)


@public("compile", Options)
def compile_model(model: object, **options: Any) -> Program:
    """Compiles a model file, a built-in model's name, or an ONNX, PyTorch or Keras model. `options` are Options'."""
    settings = Options(**options)
    declare_files(settings, model)
    # Only the second half is kept, so the model and its networks are freed before the program is built.
    finish = _first_half(open_model(model, settings), settings, None, is_final=True)[0]
    program = finish()
    del finish
    return_freed_memory()
    return replace(program, sources=current_guard().inputs)


@guarding()
def compile_opened(
    model: Model, options: Options, frames: Any = None, *, is_final: bool = False
) -> tuple[Program, Compilation]:
    """The arguments are `start_compilation`'s."""
    finish, compilation = _first_half(model, options, frames, is_final=is_final)
    return finish(), compilation


def _first_half(
    model: Model, options: Options, frames: Any, *, is_final: bool
) -> tuple[Callable[[], Program], Compilation]:
    """Goes as far as the quantised graph. The function that it gives does the rest, and holds no more than it needs."""
    declare_files(options, model.name, frames)
    model, compilation = start_with_task(model, options, frames, is_final=is_final)
    check_settings(model.task, options.decoding.given())
    check_stated_task(model.name, model.task, model.defaults.task)
    config = options.hardware.chosen()
    scheduling = options.scheduling
    given = ScheduleFile(Path(scheduling.schedule), scheduling.auto_spill) if scheduling.schedule else None
    goal = Goal(config, options.memory_timing(), cast(Aim, scheduling.optimise), scheduling.batch)
    goal = replace(goal, transposed=given.transposed) if given else goal
    name = model.name
    compilation.target = CompileTarget(goal, given or choose_groups, options.naming.name or Path(name).stem)
    with blaming(name):
        compilation = _as_scheduled(compilation, given) if given and config.vector_units else compilation
        outline = outline_of(model, options, compilation.normalised)
        # Where `--outputs` has cut a decoder away, the heads still need its anchors.
        if find_task(model.task).gives_logits and options.model.outputs and not options.decoding.anchors:
            outline = _with_anchors(outline, graph_anchors(model.onnx, options.model.input_shape))
        outline = with_task(outline, options, model.defaults.labels)
        back_end = compilation.back_end_alone()
    if options.hardware.board:
        warn_of_runtimes(name, back_end.graph.segments, options.hardware.board)
    warn_about_calibration(model, options, compilation, frames)
    about = {key: getattr(outline, key) for key in ("preprocessing", "task", "detector", "labels", "codings")}
    about |= {"note": model.note, "description": options.naming.description or ""}
    takes_sequences = any(entry.key == SEQUENCES_KEY for entry in model.onnx.metadata_props)
    about["takes_sequences"] = takes_sequences and options.state.reset_every is None and not options.state.feed_back
    dump_stages = scheduling.dump_graph and partial(_dump_stages, Path(scheduling.dump_graph), compilation)

    def finish() -> Program:
        with blaming(name):
            program = with_heads(replace(back_end.program, config=config, **about))
            if given:
                given.check_all_used(back_end.schedule.transposed)
            check_preprocessing(program)
        if options.hardware.board:
            warn_of_memory(name, program.memory_bytes, options.hardware.board)
        if program.batch < scheduling.batch:
            message = f"{name} keeps state, so its frames run one at a time, and --batch has no effect"
            warnings.warn(message, AmaranetWarning, stacklevel=1)
        if dump_stages:
            dump_stages(back_end.schedule.groups)
        if scheduling.dump_schedule:
            text = dump_schedule(
                back_end.schedule.groups, back_end.schedule.transposed, replace(goal, batch=program.batch)
            )
            write_bytes(Path(scheduling.dump_schedule), text.encode())
        return program

    return finish, compilation


def _as_scheduled(compilation: Compilation, given: ScheduleFile) -> Compilation:
    """A schedule that was made without vector units names other layers. It is followed, and the units are left idle."""
    goal = compilation.target.goal
    if _suits(given, compilation.graph, goal):
        return compilation
    goal = replace(goal, config=replace(goal.config, vector_units=False))
    plain = replace(compilation, target=replace(compilation.target, goal=goal))
    with suppress(InputError):
        if _suits(given, plain.graph, goal):
            return plain
    return compilation


def _suits(given: ScheduleFile, graph: Graph, goal: Goal) -> bool:
    trial = copy.copy(given)
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        trial.check_all_used(schedule_graph(graph, goal, trial).transposed)
        return True
    return False


def with_task_defaults(model: Model, options: Options) -> Model:
    """With the task that is named or can be chosen, and that task's pre-processing."""
    return start_with_task(model, options)[0]


def start_with_task(
    model: Model, options: Options, frames: Any = None, *, is_final: bool = False
) -> tuple[Model, Compilation]:
    """`with_task_defaults` and `start_compilation` together, which share the stage that shows the outputs."""
    is_marked = any(entry.key == OUTPUTS_KEY for entry in model.onnx.metadata_props)
    if find_task(options.answers.task).gives_logits and not is_marked:
        model = replace(model, onnx=copy.deepcopy(model.onnx))
        model.onnx.metadata_props.add(key=OUTPUTS_KEY, value="logits")
    takes_bytes = model.onnx.graph.input[:1] and model.onnx.graph.input[0].type.tensor_type.elem_type in _BYTES
    preprocessing = task_preprocessing(model.preprocessing, options, not takes_bytes)
    # What a model states of itself is surer than what is usual for its task.
    stated = model.defaults.preprocessing
    model = replace(model, preprocessing=replace(preprocessing, **stated), task=options.answers.task or model.task)
    compilation = start_compilation(model, options, frames, is_final=is_final)
    if model.task:
        return model, compilation
    with blaming(model.name):
        outline = outline_of(model, options, compilation.normalised)
    outline = replace(outline, labels=model.defaults.labels)
    model = replace(model, task=choose_task(model.name, outline, model.defaults.task))
    # A stretch stays, since a program that decodes the outputs itself counts on it.
    task, asked = find_task(model.task), {**stated, **options.preprocessing.given()}
    is_open = not (takes_bytes or {"mean", "std"} & {*asked})
    preprocessing = replace(task.with_defaults(model.preprocessing, is_open, fitting=False), **asked)
    if "fit" not in asked and preprocessing.fit == "stretch" and task.preprocessing.get("fit") == "letterbox":
        _log.info("Its pictures are stretched; give --task %s for the letterbox that such models expect", model.task)
    if preprocessing == model.preprocessing:
        return model, compilation
    model = replace(model, preprocessing=preprocessing)
    return model, start_compilation(model, options, frames, is_final=is_final)


def outline_of(model: Model, options: Options, network: Network) -> Program:
    """All that a task reads of a program, before the long work of making its segments."""
    inputs, outputs = (
        tuple(network.blobs[name] for name in names) for names in (network.given_inputs, network.given_outputs)
    )
    takes_points = model.task is None or "keypoints" in find_task(model.task).settings
    detector = Detector(keypoints=model.defaults.keypoints if takes_points else None)
    return Program(
        *(model.name, options.hardware.chosen(), inputs, outputs, (), 0, b"", b""),
        preprocessing=model.preprocessing,
        task=model.task or DEFAULT_TASK,
        detector=replace(detector, **options.decoding.given()),
        labels=model.labels,
        codings=codings_of(network),
    )


def _with_anchors(program: Program, by_grid: dict[tuple[int, ...], np.ndarray]) -> Program:
    shapes = {blob.shape[axis : axis + 2] for blob in program.outputs for axis in (1, 2)}
    anchors = tuple(size for grid, sizes in by_grid.items() if grid in shapes for size in sizes.ravel().tolist())
    return replace(program, detector=replace(program.detector, anchors=anchors or None))


def _dump_stages(folder: Path, compilation: Compilation, groups: list[Group]) -> None:
    networks = map(to_onnx, (compilation.normalised, compilation.quantised))
    models = (
        compilation.model,
        *networks,
        stage_models.partitioned_model(compilation.graph),
        stage_models.scheduled_model(groups),
    )
    # All or none, so that the folder never mixes two compilations' stages.
    with ExitStack() as files:
        for name, stage in zip(STAGE_FILES, models, strict=True):
            files.enter_context(replacing(folder / name)).write_bytes(stage.SerializeToString())


Table = tuple[list[str], list[list[str]]]
"""Headings, and rows."""


@public("check", Options)
def check(model: object, **options: Any) -> Explanation:
    """Where each of a model's nodes would run, and why. `options` are as for `compile`, but none is needed."""
    settings = Options(**options)
    opened, compilation = start_with_task(open_model(model, settings), settings)
    with blaming(opened.name):
        return explain(compilation)


def limit_tables() -> dict[str, Table]:
    """By title. `check --limits` prints these, and docs/operators.md holds them."""
    rows: dict[tuple[str, str], list[str]] = {}
    for operator in filter(attrgetter("runs_as"), OPERATORS):
        rows.setdefault((operator.runs_as, _labels(operator.rules)), []).extend(operator.names)
    operators = [[", ".join(sorted(names)), *about] for about, names in rows.items()]
    operators.append(["all of these", "", _labels(rules.FOR_EVERY_NODE)])
    sizes = [
        ["a model with its weights", f"{limits.MOST_MODEL_BYTES >> 20:,} MiB"],
        ["nodes in a model", f"{limits.MOST_NODES:,}"],
        ["values in one tensor", f"{limits.MOST_TENSOR_VALUES:,}"],
    ]
    return {
        "Operators": (["operator", "runs as", "rules"], operators),
        "Rules": (["rule", "what it demands", "a way out"], [[r.label, r.demand, r.way_out] for r in RULES]),
        "Sizes": (["what", "at most"], sizes),
    }


def _labels(listed: Iterable[Rule]) -> str:
    return ", ".join(rule.label for rule in listed)
