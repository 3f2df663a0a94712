"""The loop of `run`, on a PC and on a board: each frame is run, decoded, recorded and kept. NumPy and Pillow alone."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from amaranet.base.errors import AmaranetError, AmaranetWarning
from amaranet.base.result_folder import ResultFolder
from amaranet.firmware.format.program import Program
from amaranet.jobs.frame_results import FramePath, FrameResult, Outputs, overlapped
from amaranet.jobs.inputs import noise_frames, program_frames
from amaranet.jobs.options import Options
from amaranet.jobs.recording import Recording
from amaranet.jobs.results import KeptFrames, Result, frames_text
from amaranet.vision.inputs.frames import Frame, video_in

if TYPE_CHECKING:
    from amaranet.jobs.monitor import LayerDump
    from amaranet.jobs.report import Report

Figures = TypeVar("Figures")
Work = Callable[[Iterable[Frame]], Iterator[tuple[Frame, Outputs, Figures]]]
"""Each frame comes with the figures up to it, since the accelerator may be further on when the run is stopped."""

_log = logging.getLogger(__name__)


class FrameLoop(Generic[Figures]):
    """Making one opens no device, and refuses what it can of the input. Without a `source`, the input is noise."""

    def __init__(
        self, program: Program, source: Any, options: Options, saved: ResultFolder | None, keep_outputs: bool
    ) -> None:
        if source is None:
            message = f"{program.name} was given no input, so it runs on random values"
            warnings.warn(message, AmaranetWarning, stacklevel=4)
        self._saved, self._video, self._layout = saved, video_in(source), options.output.output_layout
        self.frames = noise_frames(program.inputs) if source is None else program_frames(program, source)
        self.path = FramePath(program, options.input.frames, checks=source is not None)
        self.kept = KeptFrames(program, len(self.frames), keep_outputs, self._video)
        self.figures: Figures | None = None
        """Of the frames that have been kept."""
        self._recording = Recording(saved.path, self._video) if saved and self._video else None

    def run(
        self,
        start: Callable[[ExitStack], tuple[Work[Figures], Callable[[], None]]],
        describe: Callable[[], tuple["Report", dict[str, "LayerDump"]]],
        *,
        overlap: bool,
        check: Callable[[Frame, FrameResult], None] | None = None,
        on_frame: Callable[[FrameResult], None] | None = None,
    ) -> Result:
        """`start` opens the accelerator, and gives its work and what cancels that. `describe` follows its closing.

        Whatever stops a video, the results of the frames so far are saved.
        """
        try:
            with ExitStack() as exits:
                if self._recording:
                    exits.callback(self._recording.close)
                (work, cancel), batch = start(exits), self.path.running.batch
                ran = exits.enter_context(overlapped(self.frames, work, batch, cancel)) if overlap else None
                for frame, outputs, figures in ran or work(self.frames):
                    done = self.path.result(frame, outputs)
                    if check:
                        check(frame, done)
                    if self._recording:
                        self._recording.add(done)
                    self.figures = figures
                    self.kept.add(done, frame.read_picture)
                    if on_frame:
                        on_frame(done)
        except BaseException:
            if self._video and self.kept.count:
                # A failure to save must not hide what ended the run.
                with suppress(AmaranetError, OSError):
                    self._finish(*describe())
                where = f"; their results are in {self._saved.path}" if self._saved else ""
                _log.info("Stopped after %s%s.", frames_text(self.kept.count, self.path.dropped), where)
            raise
        return self._finish(*describe())

    def _finish(self, report: "Report", layers: dict[str, "LayerDump"]) -> Result:
        result = self.kept.result(report, layers, self._layout, self._recording.written if self._recording else ())
        if self._saved:
            result.save(self._saved.path)
        return result
