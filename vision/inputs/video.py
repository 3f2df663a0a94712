"""Video files, cameras and network streams, decoded by PyAV to upright RGB pictures."""

import errno
import os
import re
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from amaranet.base.addresses import STREAM_SCHEMES, public_name, scheme_of
from amaranet.base.ahead import Ahead
from amaranet.base.errors import AmaranetWarning, InputError, ToolError
from amaranet.base.files import check_file
from amaranet.vision.pillow import TRANSPOSE

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (  # noqa: SIM905
        "264 265 3gp asf avi flv h264 h265 hevc ivf m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts webm "
        "wmv y4m"
    ).split()
)
SILENCE_SECONDS = 10.0
"""A camera or a stream that sends nothing for so long has broken off."""
READING_PATIENCE = 1.0
"""How many seconds to wait, on leaving, for a source that is in the middle of a frame."""

# Not playlists, which would have FFmpeg open other files or addresses.
_FILE_FORMATS = "asf,avi,flv,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,ogg,yuv4mpegpipe"
_OPTIONS = {
    "file": {"protocol_whitelist": "file", "format_whitelist": _FILE_FORMATS},
    "stream": {"protocol_whitelist": ",".join([*STREAM_SCHEMES, "tls", "crypto"]), "rtsp_flags": "prefer_tcp"},
    "camera": {},
}
_CAMERA = re.compile(r"(?:camera:|/dev/video)?(\d{1,3})|/dev/v4l/.+")
_USUAL_RATE = Fraction(25)
_WIDEST_PIXEL = 4
"""A header that claims more is damaged."""
_TURNS = {
    (-1, 0, 0, 1): TRANSPOSE.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): TRANSPOSE.FLIP_TOP_BOTTOM,
    (0, -1, 1, 0): TRANSPOSE.ROTATE_90,
    (-1, 0, 0, -1): TRANSPOSE.ROTATE_180,
    (0, 1, -1, 0): TRANSPOSE.ROTATE_270,
    (0, 1, 1, 0): TRANSPOSE.TRANSPOSE,
    (0, -1, -1, 0): TRANSPOSE.TRANSVERSE,
}
"""By the first two rows and columns of the display matrix, in which a phone notes how it was held."""


class BrokenVideoWarning(AmaranetWarning):
    """A video was cut short or damaged, or a stream broke off. Its good frames have been given."""


@dataclass(frozen=True)
class Moment:
    """A frame's place in its source."""

    number: int
    """From 0. Frames that were dropped count too."""
    seconds: float | None = None
    """Since the first frame."""
    is_live: bool = False


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame that has been decoded. Making it RGB is left until it is known to be wanted."""

    moment: Moment
    read_picture: Callable[[], Image.Image]


def import_av() -> ModuleType:
    try:
        import av
    except ImportError as error:
        raise ToolError(
            "video needs Amaranet's `video` extra: install it with pip install '.[video]', or pip install av"
        ) from error
    return av


def as_video(source: Any) -> "Video | None":
    """None if `source` is any other kind of input. Nothing is opened yet."""
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, Video) else None
    text = str(os.fspath(source))
    if scheme := scheme_of(text):
        if scheme not in STREAM_SCHEMES:
            raise InputError(f"{public_name(text)}: a stream's address starts with one of {', '.join(STREAM_SCHEMES)}")
        return Video("stream", f"{scheme}://{text.strip().partition('://')[2]}")
    if (match := _CAMERA.fullmatch(text)) and (text.startswith("/") or not os.path.lexists(text)):
        return Video("camera", f"/dev/video{int(match[1])}" if match[1] else text)
    is_video = Path(text).suffix.lower() in VIDEO_SUFFIXES and not os.path.isdir(text)  # noqa: PTH112 (as in job_files)
    return Video("file", text) if is_video else None


class Video:
    """`kind` is file, camera or stream. `name` is all that may be shown of its `location`."""

    def __init__(self, kind: str, location: str) -> None:
        self.kind, self._location = kind, location
        self.name = public_name(location) if kind == "stream" else location
        self.path = Path(location) if kind == "file" else None
        self.is_live = False
        self.rate = _USUAL_RATE
        """Frames a second. This and `is_live` are known once it has been opened."""
        self.fault: str | None = None
        """What was wrong with it, once it has been read to its end."""

    def __str__(self) -> str:
        return self.name

    def frame_name(self, number: int) -> str:
        return f"{self.path.name if self.path else self.name}[{number}]"

    def expected_frames(self) -> int:
        """By a file's header; 0 if nothing says. A stream is not opened for this, since it may serve only once."""
        if not self.path:
            return 0
        with self._open() as container:
            return _video_stream(container).frames or round((_stated_seconds(container) or 0) * self.rate)

    def count_frames(self) -> int:
        """Reads a file through, without decoding it."""
        if not self.path:
            raise InputError(
                f"{self.name}: is a {self.kind}, which can be read only once, so it cannot be calibrated on; "
                "give --calibrate a folder or a video file"
            )
        with self._open() as container:
            packets = _packets(container, _Tally())
            return sum(packet.size > 0 and not (packet.is_discard or packet.is_corrupt) for packet in packets)

    def shots(self, most: int | None = None) -> Generator[Shot, None, None]:
        """A file's first `most` frames. A live source gives its newest each time, and is never cut off."""
        decoded = self._decoded()
        first = next(decoded)
        # A live source must be read at its own pace, or its frames would grow old in the network's buffers.
        rest = Ahead(decoded, goes_stale=lambda shot: True, patience=READING_PATIENCE) if self.is_live else decoded
        with closing(rest):
            yield first
            yield from islice(rest, None if self.is_live else most and most - 1)
        if self.fault:
            warnings.warn(self.fault, BrokenVideoWarning, stacklevel=1)

    def _open(self) -> "InputContainer":
        av, location = import_av(), self._location
        head = check_file(self.path) if self.path else b""
        if self.path:
            # FFmpeg would take what comes before a colon for a protocol.
            location = f"file:{self.path.absolute()}"
        try:
            container = av.open(
                location,
                format="v4l2" if self.kind == "camera" else None,
                container_options=dict(_OPTIONS[self.kind]),
                metadata_errors="replace",
                timeout=None if self.path else SILENCE_SECONDS,
            )
        except av.FFmpegError as error:
            refusal = self._refusal(error, head)
        else:
            if stream := _video_stream(container):
                self.rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
                # What a server can give the length of is a recording, which will wait for us.
                self.is_live = self.kind == "camera" or not (
                    self.path or container.duration or (container.size or 0) > 0
                )
                return container
            container.close()
            refusal = "holds no video that can be decoded"
        # Out here, the error does not carry PyAV's, which quotes the whole address.
        raise InputError(f"{self.name}: {refusal}")

    def _refusal(self, error: Exception, head: bytes) -> str:
        if self.kind == "camera":
            is_absent = isinstance(error, FileNotFoundError)
            return "there is no such camera" if is_absent else f"the camera cannot be opened: {_cause(error)}"
        if self.kind == "stream":
            hint = "; in a password, write / ? # and @ as %2F %3F %23 and %40" if self.name.endswith("...") else ""
            return f"the stream cannot be opened: {_cause(error)}{hint}"
        if head[4:8] == b"ftyp":
            return "is cut short or corrupt: its index is missing, and without that none of its frames can be read"
        return "is not a video, or its header is cut short or corrupt"

    def _decoded(self) -> Generator[Shot, None, None]:
        tally, self.fault = _Tally(), None
        with self._open() as container:
            has_times = not container.format.flags & import_av().format.Flags.no_timestamps.value
            turn, seconds, last = None, 0.0, None
            for frame in _good_frames(container, tally, self.is_live):
                now = frame.time if has_times else time.monotonic() if self.is_live else None
                if not tally.good:
                    turn, pixel_shape = _turn(frame), _video_stream(container).sample_aspect_ratio
                elif now is None or last is None or now < last:
                    # A stream's first frame often has no time, and a clock may start again.
                    seconds += 1 / self.rate
                else:
                    seconds += now - last
                moment, last = Moment(tally.good, round(seconds, 6), self.is_live), now
                tally.good += 1
                yield Shot(moment, partial(_picture, frame, turn, pixel_shape))
            fault = self._fault(container, tally)
        if not tally.good:
            raise InputError(f"{self.name}: {f'{fault}, and ' if fault else ''}has no frame that can be decoded")
        self.fault = fault and f"{self.name}: {fault}; it gave {tally.good:,} good frame{'s' * (tally.good > 1)}"

    def _fault(self, container: "InputContainer", tally: "_Tally") -> str | None:
        if tally.error and not self.path:
            return f"broke off: {tally.error}"
        if self.is_live:
            return None
        stated = _stated_seconds(container)
        # Some formats do not say how long the last frame lasts.
        if stated and tally.seconds < stated - max(1.5 / self.rate, 0.05):
            return f"is cut short, at {tally.seconds:.2f} s of {stated:.2f} s"
        if tally.error or tally.damaged:
            return "is cut short or damaged"
        return None


class Sample(Video):
    """`count` frames, spread through a file's first `most`. They are decoded once, for calibration's many passes."""

    def __init__(self, video: Video, count: int, most: int | None = None) -> None:
        super().__init__(video.kind, video._location)
        self._count, self._most = count, most

    @cached_property
    def _shots(self) -> list[Shot]:
        total = self.count_frames()
        numbers = spread_numbers(min(total, self._most or total), self._count)
        with closing(self._decoded()) as decoded:
            return [shot for shot in islice(decoded, max(numbers, default=0) + 1) if shot.moment.number in numbers]

    def expected_frames(self) -> int:
        return len(self._shots)

    def shots(self, most: int | None = None) -> Generator[Shot, None, None]:
        yield from self._shots


def spread_numbers(total: int, count: int) -> set[int]:
    return {index * total // count for index in range(count)}


@dataclass
class _Tally:
    good: int = 0
    damaged: int = 0
    seconds: float = 0.0
    """Where the last packet ends, sound included."""
    error: str | None = None
    """What ended the reading."""


def _video_stream(container: "InputContainer") -> Any:
    """An album's cover is no video."""
    stream = container.streams.best("video")
    is_usable = stream and stream.codec_context and not stream.disposition & type(stream.disposition).attached_pic
    return stream if is_usable else None


def _stated_seconds(container: "InputContainer") -> float | None:
    """None for the formats whose length FFmpeg guesses from the file's size."""
    name, stream = container.format.name.partition(",")[0], _video_stream(container)
    if name == "avi":
        return float(stream.frames * stream.time_base)
    return container.duration / 1e6 if container.duration and name in ("flv", "matroska", "mov", "mxf") else None


def _packets(container: "InputContainer", tally: _Tally) -> Iterator[Any]:
    """The video's. The last is empty, and draws out the frames that the decoder still holds."""
    av, stream = import_av(), _video_stream(container)
    try:
        for packet in container.demux():
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                tally.seconds = max(tally.seconds, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream_index == stream.index:
                yield packet
    except av.FFmpegError as error:
        # FFmpeg gives this when a server that named no length hangs up, which is how such a stream ends.
        if error.errno != errno.EIO or (container.size or 0) > 0 or "v4l2" in container.format.name:
            tally.error = _cause(error)
    last = av.Packet()
    last.stream, last.time_base = stream, stream.time_base
    yield last


def _good_frames(container: "InputContainer", tally: _Tally, is_live: bool) -> Iterator["VideoFrame"]:
    av, has_begun = import_av(), False
    for packet in _packets(container, tally):
        # A recording may start between key frames, with frames that lean on what it lacks.
        has_begun = has_begun or packet.is_keyframe
        try:
            frames = [] if packet.is_corrupt and not is_live else packet.decode()
            tally.damaged += has_begun and packet.is_corrupt
        except av.FFmpegError:
            frames = []
            tally.damaged += has_begun
        for frame in frames:
            if frame.is_corrupt:
                tally.damaged += 1
            else:
                yield frame


def _cause(error: Any) -> str:
    if isinstance(error, import_av().ExitError):
        return f"nothing came for {SILENCE_SECONDS:g} s"
    return str(error.strerror)


def _turn(frame: "VideoFrame") -> "Image.Transpose | None":
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return None
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    return _TURNS.get(tuple(np.rint(corner / max(np.abs(corner).max(), 1)).tolist()))


def _picture(frame: "VideoFrame", turn: "Image.Transpose | None", pixel_shape: Fraction | None) -> Image.Image:
    """DV, DVDs and many recorders store pixels that are not square. `pixel_shape` is their width over their height."""
    picture = Image.fromarray(frame.to_ndarray(format="rgb24", threads=1))
    if pixel_shape and 1 / _WIDEST_PIXEL <= pixel_shape <= _WIDEST_PIXEL:
        picture = picture.resize((max(round(picture.width * pixel_shape), 1), picture.height))
    return picture if turn is None else picture.transpose(turn)
