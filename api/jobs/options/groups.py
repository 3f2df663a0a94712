"""Every option, in groups by what they govern. One line here gives Python its keyword and the commands their flag."""

# ruff: noqa: RUF009 (`option` gives a dataclass field)

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from amaranet.base.errors import InputError, spelling
from amaranet.hw.boards.vivado import ZYNQ_BOARDS
from amaranet.jobs.options import forms
from amaranet.vision.tasks import TASK_NAMES

if TYPE_CHECKING:
    from amaranet.hw.config import Config
    from amaranet.hw.config_file import ConfigSource

MOST_BATCH = 256
CONFIG_HELP = "small, default, large, xc7z020, k26, or a TOML file."
BOARD_HELP = " or ".join(", ".join(["ulx3s", *ZYNQ_BOARDS]).rsplit(", ", 1)) + "."
CORES_HELP = "Engines, each with a memory port of its own, in place of the configuration's number."


@dataclass(frozen=True)
class Option:
    form: forms.Form
    help: str
    metavar: str | None
    default: Callable[[], Any]


def option(form: forms.Form, help: str, metavar: str | None = None, default: Any = None) -> Any:
    """A default of None leaves the choice to the model. One that is a function is called when it is needed."""
    declared = Option(form, help, metavar or form.pattern, default if callable(default) else lambda: default)
    return field(default_factory=declared.default, metadata={"option": declared})


@dataclass(frozen=True)
class Group:
    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {member.name: member.metadata["option"] for member in fields(cls)}

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            if (value := getattr(self, name)) is not None or declared.default() is not None:
                object.__setattr__(self, name, declared.form.read(name, value))
        self.check()

    def check(self) -> None:
        """Refuses values that are out of range, or that do not go together."""

    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        settings = ((name, getattr(self, name), declared.default()) for name, declared in self.declared().items())
        return {
            name: value
            for name, value, default in settings
            if value is not None and (default is None or value != default)
        }


def _check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{spelling(name)} is one of {', '.join(choices)}, not {value!r}")


def _standard_memory(name: str) -> Callable[[], Any]:
    def default() -> Any:
        from amaranet.hw.memory_timing import STANDARD_MEMORY

        return getattr(STANDARD_MEMORY, name)

    return default


@dataclass(frozen=True)
class ModelOptions(Group):
    """Which part of the model to take, and how to read it."""

    input_shape: Any = option(forms.SHAPES, "An input's shape, if the model leaves it open.")
    inputs: Sequence[str] | None = option(forms.NAMES, "Start the model at these tensors.")
    outputs: Sequence[str] | None = option(forms.NAMES, "Cut the model at these tensors.")
    weights: str | os.PathLike[str] | None = option(
        forms.PATH, "A prototxt's .caffemodel, or ZynqNet's weights.bin.", "FILE"
    )
    random_weights: bool = option(forms.SWITCH, "Fill a bare prototxt with seeded weights, for timing.", default=False)
    strict: bool = option(forms.SWITCH, "Refuse a model that needs ONNX Runtime on the host.", default=False)
    max_regions: int | None = option(
        forms.WHOLE_NUMBER, "The most regions that a detector's box head takes in a frame.", "N"
    )

    def names_among(self, end: str, tensors: Collection[str]) -> Sequence[str] | None:
        """Settles whether `inputs` or `outputs` of "a,b" means two tensors, or one with a comma in its name."""
        names = getattr(self, end)
        if not (isinstance(names, forms.SplitNames) and names != (names.text,) and names.text in tensors):
            return names
        if all(name in tensors for name in names):
            raise InputError(
                f"--{end} {names.text!r} could mean the tensor of that name, or {' and '.join(map(repr, names))}; "
                "in Python, give a list"
            )
        return (names.text,)


@dataclass(frozen=True)
class StateOptions(Group):
    """The inputs that the driver supplies, and what it carries from frame to frame."""

    feed_back: Any = option(forms.LINKS, "Give an input what this output held in the frame before.")
    initial_state: Any = option(forms.VALUES, "What a state starts from, in place of zeros: numbers, or a .npy file.")
    constant: Any = option(forms.VALUES, "Fix an input to a number, a list of them, or a .npy file.")
    reset_every: int | None = option(
        forms.WHOLE_NUMBER, "Start the state afresh after each N frames; 1 keeps all frames apart.", "N"
    )

    def check(self) -> None:
        if self.reset_every is not None and not 0 <= self.reset_every < 1 << 32:
            raise InputError(f"--reset-every is {self.reset_every}, but must be a number of frames, or 0 for never")


@dataclass(frozen=True)
class QuantisationOptions(Group):
    """How a float model becomes int8."""

    calibrate: Any = option(
        forms.CALIBRATION, "Images, a video or a .npy to quantise a float model on.", "[NAME=]FOLDER|FILE"
    )
    calibration_method: str | None = option(forms.TEXT_OR_OBJECT, "minmax, percentile or error (the default).", "NAME")
    precision: str = option(
        forms.TEXT,
        "auto mends what int8 harms (the default); int8 keeps plain int8 throughout.",
        "auto|int8",
        default="auto",
    )

    def check(self) -> None:
        if self.calibration_method is not None:
            from amaranet.compiler.quantise.ranges.methods import METHODS

            _check_choice("calibration_method", self.calibration_method, tuple(METHODS))
        _check_choice("precision", self.precision, ("auto", "int8"))


@dataclass(frozen=True)
class PreprocessingOptions(Group):
    """How a picture becomes the model's input. Each overrides the field of `Preprocessing` that has its name."""

    mean: float | Sequence[float] | None = option(
        forms.CHANNELS, "Subtracted from pixels of 0 to 255, in the model's channel order."
    )
    std: float | Sequence[float] | None = option(forms.CHANNELS, "Divides pixels after that.")
    bgr: bool | None = option(forms.SWITCH, "The model takes blue first.")
    fit: str | None = option(forms.TEXT_OR_OBJECT, "crop, letterbox or stretch an image to the input.", "HOW")
    crop_fraction: float | None = option(forms.NUMBER, "The central share that crop keeps; by default, 0.875.", "SHARE")
    pad_value: float | None = option(forms.NUMBER, "The pixel value of a letterbox's bars.", "V")
    resampling: str | None = option(forms.TEXT_OR_OBJECT, "bilinear or bicubic.", "FILTER")


@dataclass(frozen=True)
class AnswerOptions(Group):
    """What the outputs mean."""

    task: str | None = option(forms.TEXT_OR_OBJECT, f"{', '.join(TASK_NAMES[:-1])} or {TASK_NAMES[-1]}.", "TASK")
    labels: str | os.PathLike[str] | Sequence[str] | Mapping[int, str] | None = option(
        forms.LABELS, "Class names, one a line.", "FILE"
    )

    def check(self) -> None:
        if self.task is not None:
            _check_choice("task", self.task, TASK_NAMES)


@dataclass(frozen=True)
class DecodingOptions(Group):
    """Which boxes a detector keeps. Each overrides the field of `Detector` that has its name."""

    score_threshold: float | None = option(forms.NUMBER, "A detector keeps the boxes that score more than this.", "P")
    nms_threshold: float | None = option(
        forms.NUMBER, "It drops a box that overlaps a better one of its class by more.", "IOU"
    )
    max_detections: int | None = option(forms.WHOLE_NUMBER, "The most boxes in a frame.", "N")
    anchors: Sequence[float] | None = option(
        forms.ANCHORS, "YOLOv5's sizes in pixels, from the finest head on; or a file of an SSD's centres and sizes."
    )
    keypoints: Sequence[int] | None = option(forms.KEYPOINTS, "A YOLOv8 pose head's, such as 17,3; or 0 for none.")

    def check(self) -> None:
        from amaranet.firmware.format.settings import Detector

        Detector(**self.given())


@dataclass(frozen=True)
class NamingOptions(Group):
    """What the program says of itself."""

    name: str | None = option(forms.TEXT, "The program's name; in a pack, the model to run.", "NAME")
    description: str | None = option(forms.TEXT, "Stored in the program.", "TEXT")


@dataclass(frozen=True)
class CameraOptions(Group):
    """How a raw camera frame is laid out."""

    yuv_size: tuple[int, int] | None = option(forms.SIZE, "Raw files are NV12 or NV21 frames of this height and width.")
    yuv_stride: int | None = option(
        forms.WHOLE_NUMBER, "From one of their rows to the next; by default, the width.", "BYTES"
    )
    yuv_format: str | None = option(
        forms.LOWER_CASE, "nv12 or nv21; by default the file's suffix, or else nv12.", "FORMAT"
    )
    yuv_full_range: bool = option(forms.SWITCH, "Their luma runs from 0 to 255, not from 16 to 235.", default=False)

    def check(self) -> None:
        if self.yuv_size is None and (needless := list(self.given())):
            raise InputError(f"{spelling(needless[0])} goes with --yuv-size")


@dataclass(frozen=True)
class InputOptions(Group):
    """How to read the frames of a run."""

    roi: tuple[int, int, int, int] | None = option(
        forms.RECTANGLE, "Take only this part of each picture: left, top, right, bottom."
    )
    input_layout: str | None = option(
        forms.LAYOUT, "The input is a raw tensor in this layout, such as NHCW_8W4C.", "LAYOUT"
    )
    frames: int | None = option(forms.WHOLE_NUMBER, "Stop after this many frames.", "N")

    def check(self) -> None:
        if self.frames is not None and self.frames < 1:
            raise InputError(f"--frames is {self.frames}, but must be at least 1")


@dataclass(frozen=True)
class ArrayOptions(Group):
    """What arrays in memory are. The command line has none, so these have no flags."""

    channel_order: str | None = option(forms.LOWER_CASE, "They are pictures, in this order: bgr or rgb.")

    def check(self) -> None:
        if self.channel_order not in (None, "bgr", "rgb"):
            raise InputError(f"channel_order is bgr, as OpenCV has it, or rgb, not {self.channel_order!r}")


@dataclass(frozen=True)
class OutputOptions(Group):
    """Where else the outputs of a run go."""

    output_layout: str | None = option(forms.LAYOUT, "Also write each output as a raw tensor in this layout.", "LAYOUT")
    publish: str | int | None = option(
        forms.TEXT_OR_OBJECT,
        "Send boxes and pictures over ZeroMQ: a port on loopback, or tcp://ADDRESS:PORT.",
        "ENDPOINT",
    )


@dataclass(frozen=True)
class HardwareOptions(Group):
    """Which accelerator to use."""

    board: str | None = option(forms.TEXT, f"{BOARD_HELP} It stands for the board's fastest preset.", "NAME")
    config: "ConfigSource | None" = option(forms.TEXT_OR_OBJECT, CONFIG_HELP, "PRESET|FILE")
    cores: int | None = option(forms.WHOLE_NUMBER, CORES_HELP, "N")

    def check(self) -> None:
        if self.board is not None:
            from amaranet.hw.boards.catalogue import find_board

            find_board(self.board)

    def memory_kind(self) -> str:
        if self.board is None:
            return "standard"
        from amaranet.hw.boards.catalogue import BUDGETS

        return BUDGETS[self.board.lower()].memory_kind

    def chosen(self, otherwise: "ConfigSource" = "default") -> "Config":
        """`config` comes before the preset of `board`, but must suit that board."""
        if self.board is None:
            from amaranet.hw.config_file import load_config

            return load_config(self.config or otherwise, self.cores)
        from amaranet.hw.boards.catalogue import config_for

        return config_for(self.board, self.config, self.cores)


@dataclass(frozen=True)
class SchedulingOptions(Group):
    """How the compiler schedules the layers, and what it writes about its work."""

    optimise: str = option(forms.TEXT, "Schedule for latency (the default) or for bandwidth.", "AIM", default="latency")
    batch: int = option(forms.WHOLE_NUMBER, "Frames to run for each load of the weights.", "N", default=1)
    schedule: str | os.PathLike[str] | None = option(forms.PATH, "Follow this schedule.", "FILE")
    auto_spill: bool = option(forms.SWITCH, "Mend the groups of a schedule that do not fit.", default=False)
    dump_schedule: str | os.PathLike[str] | None = option(forms.PATH, "Write the schedule as TOML.", "FILE")
    dump_graph: str | os.PathLike[str] | None = option(
        forms.PATH, "Write each of the compiler's stages as ONNX.", "DIR"
    )

    def check(self) -> None:
        if self.auto_spill and not self.schedule:
            raise InputError("--auto-spill goes with --schedule")
        _check_choice("optimise", self.optimise, ("latency", "bandwidth"))
        if not 1 <= self.batch <= MOST_BATCH:
            raise InputError(f"--batch is {self.batch}, but must be from 1 to {MOST_BATCH}")


@dataclass(frozen=True)
class MemoryOptions(Group):
    """The memory to schedule for and to simulate."""

    memory_kind: str | None = option(
        forms.TEXT, "standard, or sdram as on the ULX3S. A board or a device has its own.", "KIND"
    )
    memory_latency: int = option(
        forms.WHOLE_NUMBER, "From a request to its first beat.", "CYCLES", default=_standard_memory("latency")
    )
    memory_bandwidth: float = option(
        forms.NUMBER, "A cycle, each way; at most 1.", "BEATS", default=_standard_memory("bandwidth")
    )

    def check(self) -> None:
        if self.memory_kind is not None:
            from amaranet.hw.memory_timing import MEMORY_KINDS

            _check_choice("memory_kind", self.memory_kind, list(MEMORY_KINDS))
            if self.memory_kind != "standard" and (others := [name for name in self.given() if name != "memory_kind"]):
                raise InputError(f"{spelling(others[0])} changes the standard memory, not {self.memory_kind}")


@dataclass(frozen=True)
class StallOptions(Group):
    """Random delays in the simulated memory."""

    memory_stalls: float = option(
        forms.NUMBER,
        "Stall each AXI channel with this chance, and vary the latency.",
        "P",
        default=_standard_memory("stalls"),
    )
    seed: int = option(forms.WHOLE_NUMBER, "For those stalls.", "N", default=_standard_memory("seed"))
