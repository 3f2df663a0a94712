"""`python -m amaranet run`, where there is only NumPy and Pillow. It takes a compiled program and a device."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any, NoReturn

from amaranet.base.command_line import as_command
from amaranet.base.errors import InputError, spelling
from amaranet.firmware import devices
from amaranet.firmware.driver import Driver, read_config
from amaranet.firmware.format.program import SUFFIX, Program, load_program
from amaranet.firmware.runtime import HostWork, Tensors, load_host_segments
from amaranet.jobs.frame_loop import FrameLoop, Work
from amaranet.jobs.frame_results import Outputs
from amaranet.jobs.inputs import adjusted, described, for_source, is_compiled
from amaranet.jobs.job_files import declare_files
from amaranet.jobs.lines import frame_printer, one_line, say, show_result
from amaranet.jobs.options import Options, options_in
from amaranet.jobs.options.forms import parse_sources
from amaranet.jobs.results import Result, run_folder
from amaranet.vision.inputs.frames import Frame, video_in
from amaranet.vision.inputs.video import BrokenVideoWarning

_FLAGS = options_in("preprocessing", "answers", "decoding", "camera", "input") | {
    name: options_in("naming", "state")[name] for name in ("name", "reset_every")
}
_ONLY_RUN = "Without its dependencies, Amaranet has only `run`, for a compiled program on a --device."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(
            f"{message}. {_ONLY_RUN} See `python3 -m amaranet run --help`, and python3 -m amaranet.doctor."
        )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("python3 -m amaranet", description=_ONLY_RUN)
    run = parser.add_subparsers(metavar="run", required=True).add_parser("run", allow_abbrev=False)
    run.add_argument("model", metavar=f"MODEL{SUFFIX}")
    run.add_argument("--device", required=True, metavar="KIND:PLACE", help="pynq:FILE.bit or serial:PORT.")
    run.add_argument(
        "-i", "--input", action="append", metavar="[NAME=]INPUT", help="An image, a raw frame, a folder or an array."
    )
    run.add_argument("-o", "--output", type=Path, metavar="DIR", help="Write the results here, and draw them.")
    for name, flag in _FLAGS.items():
        if flag.form.flag_type is bool:
            run.add_argument(spelling(name), action="store_true", default=None, help=flag.help)
        else:
            run.add_argument(spelling(name), metavar=flag.metavar, help=flag.help)
    return parser


def _with_values_attached(arguments: Sequence[str]) -> list[str]:
    """argparse would take the value in `--mean -1,0,1` for a flag."""
    with_values = {spelling(name) for name, flag in _FLAGS.items() if flag.form.flag_type is not bool}
    words = iter(arguments)
    return [f"{word}={value}" if word in with_values and (value := next(words, None)) else word for word in words]


class _Device:
    """Runs a loop's frames on a board, and keeps the figures."""

    def __init__(self, device: str, loop: FrameLoop[dict[str, float]]) -> None:
        self._device, self._loop = device, loop
        self._cycles, self._host = 0, HostWork()

    def start(self, exits: ExitStack) -> tuple[Work[dict[str, float]], Callable[[], None]]:
        board = exits.enter_context(devices.open_device(self._device))
        self._hardware = {"config": read_config(board).name, "backend": "device", "clock_mhz": board.clock_mhz}
        self._driver, self._started = Driver(board, self._loop.path.running), perf_counter()
        return self._work, lambda: None

    def _work(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Outputs, dict[str, float]]]:
        for frame, outputs in self._loop.path.run(frames, self._accelerate, self._host):
            yield frame, outputs, {"cycles": self._cycles, "host_seconds": self._host.seconds}

    def _accelerate(self, index: int, items: Sequence[Tensors]) -> Sequence[Tensors]:
        outputs, counters = self._driver.run_segment(index, items)
        self._cycles += counters.cycles
        return outputs

    def describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        program, loop = self._loop.path.running, self._loop
        about = {"model": program.name, "task": program.task, **self._hardware, "frames": loop.kept.count}
        return about | (loop.figures or {}) | {"seconds": perf_counter() - self._started}, {}


def _run(program: Program, source: Any, device: str, folder: Path | None, options: Options) -> Result:
    """What can be refused without the board is refused before its bitstream is loaded."""
    video = video_in(source)
    saved = run_folder(folder, has_layers=False, is_video=bool(video)) if folder else None
    loop: FrameLoop[dict[str, float]] = FrameLoop(program, source, options, saved, bool(folder and not video))
    load_host_segments(program)
    board = _Device(device, loop)
    return loop.run(board.start, board.describe, overlap=True, on_frame=frame_printer(folder) if video else None)


def _show_speed(report: dict[str, Any]) -> None:
    frames, clock = report["frames"], report["clock_mhz"]
    counted = f"{report['cycles']:,} cycles" + f" for {frames} frames" * (frames > 1)
    say(
        f"Device ({one_line(report['config'])}): {counted}: "
        f"{report['cycles'] / clock / 1000 / frames:,.3g} ms a frame at {clock:g} MHz."
    )
    say(f"With reading and decoding, a frame took {1000 * report['seconds'] / frames:,.1f} ms.")


def main(arguments: Sequence[str] | None = None) -> None:
    with as_command():
        given = _parser().parse_args(_with_values_attached(sys.argv[1:] if arguments is None else arguments))
        options = Options(**{name: value for name in _FLAGS if (value := getattr(given, name)) is not None})
        if not is_compiled(given.model):
            raise InputError(f"{given.model}: is no {SUFFIX} file; make one on a PC, with `amaranet compile --board`")
        source = described(parse_sources(*given.input) if given.input else None, options)
        declare_files(options, given.model, source)
        program = for_source(adjusted(load_program(given.model, options.naming.name), given.model, options), source)
        # It becomes the error below, once the good frames have been shown.
        warnings.simplefilter("ignore", BrokenVideoWarning)
        result = _run(program, source, given.device, given.output, options)
        show_result(result, given.output)
        _show_speed(result.report)
        if fault := result.report.get("video", {}).get("fault"):
            raise InputError(fault)
        sys.exit(0)
