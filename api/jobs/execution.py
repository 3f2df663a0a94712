"""`amaranet.run`, and `amaranet.Runner`, which takes a segment at a time."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from amaranet.base.arguments import public
from amaranet.base.errors import AmaranetWarning, InputError, spelling
from amaranet.base.file_guard import current_guard
from amaranet.base.files import PathLike
from amaranet.firmware.devices import Board, open_device
from amaranet.firmware.driver import read_config
from amaranet.firmware.format.program import Program, load_program
from amaranet.firmware.runtime import Accelerate, run_frames, step_frame
from amaranet.firmware.state import ModelState
from amaranet.hw.config import Config
from amaranet.jobs.board_needs import warn_of_memory
from amaranet.jobs.frame_loop import FrameLoop, Work
from amaranet.jobs.frame_results import FramePath, FrameResult, Outputs
from amaranet.jobs.inputs import (
    adjusted,
    checked_frame,
    described,
    for_source,
    is_compiled,
    program_frames,
)
from amaranet.jobs.job_files import declare_files
from amaranet.jobs.monitor import LayerDump, Watch
from amaranet.jobs.options import Options
from amaranet.jobs.report import Report, fidelity_report, make_report
from amaranet.jobs.results import Result, layout_files, run_folder
from amaranet.sim.executor import Executor, check_backend, open_executor
from amaranet.vision.inputs.frames import Frame, video_in, with_video
from amaranet.vision.inputs.video import Video, import_av
from amaranet.vision.tasks import find_task

if TYPE_CHECKING:
    from amaranet.compiler.pipeline import Compilation
    from amaranet.vision.publishing import Publish

OnProgress = Callable[[str, float], None]


@public("run", Options)
def run(
    model: object = "digits",
    input: Any = None,
    *,
    folder: PathLike | None = None,
    backend: str = "cocotb",
    device: str | None = None,
    progress: OnProgress | None = None,
    on_frame: Callable[[FrameResult], None] | None = None,
    keep_outputs: bool = True,
    wave: PathLike | None = None,
    wave_layer: str | int | None = None,
    wave_cycles: str | tuple[int, int] | None = None,
    dump_layer: str | Sequence[str] = (),
    **options: Any,
) -> Result:
    """Runs a Program, a program's file, or anything that `compile` takes, on an array, an image, a folder or a video.

    The outputs are the RTL's, unless `backend` is "numpy". `report["bit_exact"]` says whether NumPy's were the same.
    A `device`, such as "serial:/dev/ttyUSB0", runs it on a board instead.
    `progress` is told what is running, and the share of the job that is done. `on_frame` is given each frame's result.
    The result is saved in `folder`, if one is given, which is checked before any work is done.
    Without `keep_outputs`, only the task's answers are kept; and of a video's frames, nothing.
    docs/debugging.md describes `wave` and those after it.
    """
    check_backend(backend)
    kind = backend if device is None else "device"
    watch, settings = Watch(kind, wave, wave_layer, wave_cycles, dump_layer), Options(**options)
    if video := video_in(input := with_video(input)):
        keep_outputs = _check_video(video, settings, keep_outputs)
    saved = None if folder is None else run_folder(folder, bool(dump_layer), is_video=bool(video))
    # Subscribers can join while the model compiles.
    with _open_publisher(settings.output.publish) as publish, open_board(device) as board:
        # Frames that come only once cannot be compiled for, and should not wait for the float model.
        is_final = bool(video and not video.path)
        prepared = prepare(model, input, settings, board, is_final=is_final)
        program, source = for_source(prepared.program, prepared.source), prepared.source
        checked = prepared.compilation and prepared.compilation.checked
        comparison = checked.start_run(program.reset_every) if checked and source is not None and not is_final else None
        if saved:
            saved.claim(*layout_files((blob.name for blob in program.outputs), settings.output.output_layout))
        if publish and not find_task(program.task).finds_boxes:
            message = f"{program.name} has no detector's --task, so its frames are published without boxes"
            warnings.warn(message, AmaranetWarning, stacklevel=3)
        loop: FrameLoop[Executor] = FrameLoop(program, source, settings, saved, keep_outputs)
        timing = _with_memory_of(board, settings).memory_timing()

        def start(exits: ExitStack) -> tuple[Work[Executor], Callable[[], None]]:
            if progress:
                progress("Starting", 0)
            executor = exits.enter_context(open_executor(loop.path.running, backend, timing, board))
            accelerate = exits.enter_context(watch.over(program, timing, executor))
            return partial(_run_frames, loop.path, executor, accelerate, progress, len(loop.frames)), executor.cancel

        def describe() -> tuple[Report, dict[str, LayerDump]]:
            report = make_report(program, timing, loop.kept.count, kind, loop.figures)
            if fidelity := comparison and comparison.fidelity():
                report["fidelity"] = fidelity_report(fidelity)
            return report, watch.layers

        def compare(frame: Frame, done: FrameResult) -> None:
            if comparison:
                comparison.add(frame.blobs, done.outputs)

        def announce(done: FrameResult) -> None:
            if publish:
                publish(done.picture, done.detections or [])
            if on_frame:
                on_frame(done)

        result = loop.run(start, describe, overlap=bool(video), check=compare, on_frame=announce)

    fidelity = comparison and comparison.fidelity()
    if fidelity and not fidelity.holds and result.report["bit_exact"] and comparison and comparison.must_hold:
        raise InputError(
            f"{program.name}: these are not the model's answers: '{fidelity.tensor}' has {fidelity}; "
            "give --calibrate frames like all of those that it ran"
        )
    return result


def _check_video(video: Video, options: Options, keep_outputs: bool) -> bool:
    """Refuses what can be known before compiling. Gives whether outputs can be kept, for which it must have an end."""
    import_av()
    video.expected_frames()
    if options.output.output_layout:
        raise InputError(f"{video}: is a video, whose outputs are not saved, so --output-layout cannot apply")
    return keep_outputs and bool(video.path or options.input.frames)


def _run_frames(
    path: FramePath,
    executor: Executor,
    accelerate: Accelerate,
    progress: OnProgress | None,
    count: int,
    frames: Iterable[Frame],
) -> Iterator[tuple[Frame, Outputs, Executor]]:
    done = 0

    def report_progress(what: str, share_of_batch: float) -> None:
        if progress:
            progress(
                what, min((done + share_of_batch * min(path.running.batch, count - done)) / count, 1) if count else 0
            )

    def announced(frame: Frame) -> Frame:
        report_progress(frame.name, 0)
        return frame

    executor.on_layer = report_progress
    for frame, outputs in path.run(map(announced, frames), accelerate, executor.host):
        done += 1
        yield frame, outputs, executor.so_far()


def _open_publisher(endpoint: str | int | None) -> AbstractContextManager["Publish | None"]:
    if endpoint is None:
        return nullcontext()
    from amaranet.vision.publishing import open_publisher

    return open_publisher(str(endpoint))


def open_board(device: str | None) -> AbstractContextManager[Board | None]:
    return nullcontext() if device is None else open_device(device)


@dataclass(frozen=True, eq=False)
class Prepared:
    program: Program
    source: Any
    """Its input: the one given, or else a built-in model's sample."""
    compilation: "Compilation | None" = None
    """None if it came compiled."""


def prepare(
    model: object, source: Any, options: Options, board: Board | None = None, *, is_final: bool = False
) -> Prepared:
    """Compiles the model if need be. If that `is_final`, no frames are known yet, so it is as strict as `compile`."""
    declare_files(options, model, source)
    if board is not None:
        config = _config_on(board, options, is_compiled(model))
        options = _with_memory_of(board, options).changed(board=None, config=config)
    if isinstance(model, Program):
        return Prepared(_adjust(model, model.name, options, board), described(source, options))
    if is_compiled(model):
        program = load_program(str(model), options.naming.name)
        return Prepared(_adjust(program, str(model), options, board), described(source, options))
    # A compiled program runs without the importers, which take a second to load.
    from amaranet.jobs.compilation import compile_opened
    from amaranet.jobs.model import NOISE, open_model

    opened = open_model(model, options, source)
    source = described(opened.sample if source is None else opened.without_unused(source, options), options)
    frames = None if is_final else NOISE if source is None else source
    program, compilation = compile_opened(opened, options, frames, is_final=is_final)
    return Prepared(program, source, compilation)


def _with_memory_of(board: Board | None, options: Options) -> Options:
    """A device need not say what memory it has."""
    return options.with_memory(getattr(board, "memory_kind", options.hardware.memory_kind()))


def _config_on(board: Board, options: Options, is_compiled: bool) -> Config:
    """`--board` and `--config` may keep the compiler from some of a device's units, but they change no device."""
    found, hardware = read_config(board), options.hardware
    given = hardware.chosen(found)
    if differences := found.differences(given):
        flags = " and ".join(map(spelling, hardware.given()))
        raise InputError(
            f"the device is other hardware than {given.name}: there {'; '.join(differences)}. "
            f"Leave out {flags} to use it as it is, or build its bitstream again"
        )
    vector_units = found.vector_units and (given.vector_units or is_compiled)
    return replace(given, vector_units=vector_units, clock_mhz=board.clock_mhz)


def _adjust(program: Program, name: str, options: Options, board: Board | None) -> Program:
    program = adjusted(program, name, options)
    config = options.hardware.chosen(program.config)
    if differences := program.other_sizes(config):
        raise InputError(f"{name}: was compiled for other hardware: in {config.name}, {'; '.join(differences)}")
    if options.hardware.board:
        warn_of_memory(name, program.memory_bytes, options.hardware.board)
    program.check_features(config, f"the configuration {config.name!r}" if board is None else "the device")
    return replace(program, config=config)


class Runner:
    """Keeps a program loaded, to run a frame or a segment at a time. The arguments are `run`'s. Close it after use."""

    @public("Runner", Options)
    def __init__(self, model: object, *, backend: str = "cocotb", device: str | None = None, **options: Any) -> None:
        check_backend(backend)
        self._options, self._backend = Options(**options), backend if device is None else "device"
        self._steps: Counter[int] = Counter()
        with ExitStack() as exits:
            board = exits.enter_context(open_board(device))
            self._options = _with_memory_of(board, self._options)
            program = prepare(model, None, self._options, board, is_final=True).program
            self.program = replace(program, sources=current_guard().inputs)
            self._state = ModelState(program.states, program.reset_every)
            self._executor = exits.enter_context(
                open_executor(self.program, backend, self._options.memory_timing(), board)
            )
            self._exits: ExitStack | None = exits.pop_all()

    @property
    def state(self) -> dict[str, np.ndarray]:
        """What a streaming model's next frame starts from, by name. Its entries may be replaced."""
        return self._state.values

    def reset(self) -> None:
        """Puts a streaming model's state back as it was before the first frame."""
        self._state.reset()

    @public("run")
    def run(self, source: Any) -> dict[str, np.ndarray]:
        """The model's outputs for one frame, which is anything that `read` takes."""
        executor = self._open_executor()
        (outputs,) = run_frames(self.program, [self.read(source)], executor.accelerate, executor.host, self._state)
        self._steps.update(range(len(self.program.segments)))
        return outputs

    @public("read")
    def read(self, source: Any) -> dict[str, np.ndarray]:
        """The model's inputs by name, from one image or one frame's arrays."""
        frames = program_frames(self.program, described(source, self._options))
        if len(frames) != 1:
            raise InputError(f"a Runner reads one frame at a time, and this input has {len(frames)}")
        return checked_frame(self.program, next(iter(frames)), self.state).blobs

    @public("step")
    def step(self, index: int, blobs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The outputs of `program.segments[index]` for one frame. `blobs` holds its inputs, and may hold more."""
        executor = self._open_executor()
        outputs = step_frame(self.program, index, blobs, executor.accelerate, self._state, executor.host)
        self._steps[index] += 1
        return outputs

    def _open_executor(self) -> Executor:
        if self._exits is None:
            raise InputError("this Runner has been closed")
        return self._executor

    def report(self) -> Report:
        """As `run` gives it, for all the steps so far. `frames` is the most that any one segment has run."""
        frames = max(self._steps.values(), default=0)
        return make_report(self.program, self._options.memory_timing(), frames, self._backend, self._executor)

    def close(self) -> None:
        if self._exits is not None:
            self._exits.close()
            self._exits = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
