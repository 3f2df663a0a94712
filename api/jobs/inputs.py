"""What goes into a program: frames, and the options that shape them."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from amaranet.base.arguments import public
from amaranet.base.errors import AmaranetWarning, InputError, blaming, spelling
from amaranet.firmware.format.program import SUFFIX, AcceleratorSegment, Program
from amaranet.firmware.format.segments import Blob
from amaranet.firmware.format.settings import USUAL_CROP_FRACTION, Preprocessing
from amaranet.firmware.input_range import check_input_range
from amaranet.firmware.runtime import Blobs
from amaranet.jobs.options import RUNNING, Options, options_in
from amaranet.jobs.task_choice import suggesting_tasks
from amaranet.vision.inputs.camera import Camera
from amaranet.vision.inputs.frames import Described, Frame, Frames, Reading, video_in, with_video
from amaranet.vision.inputs.pictures import ImageInput, is_size_input, with_size_input
from amaranet.vision.inputs.sources import read_frames
from amaranet.vision.labels.label_files import read_labels
from amaranet.vision.picture_axes import picture_axes
from amaranet.vision.tasks import TASK_NAMES, check_settings, find_task

_AFTER_COMPILING = {*options_in("preprocessing", "answers", "decoding", "hardware"), *RUNNING, "name", "reset_every"}


def adjust_preprocessing(preprocessing: Preprocessing, options: Options) -> Preprocessing:
    adjusted = replace(preprocessing, **options.preprocessing.given())
    if options.preprocessing.crop_fraction is not None and adjusted.fit != "crop":
        raise InputError(f"{spelling('crop_fraction')} goes with --fit crop, but the fit is {adjusted.fit}")
    if options.preprocessing.fit == "crop" and adjusted.crop_fraction is None:
        return replace(adjusted, crop_fraction=USUAL_CROP_FRACTION)
    return adjusted


def task_preprocessing(preprocessing: Preprocessing, options: Options, takes_floats: bool) -> Preprocessing:
    """The task's defaults, under the options."""
    if options.answers.task:
        preprocessing = find_task(options.answers.task).with_defaults(
            preprocessing, takes_floats and options.preprocessing.mean is None
        )
    return adjust_preprocessing(preprocessing, options)


def with_task(program: Program, options: Options, model_names: tuple[str, ...] = ()) -> Program:
    """Refuses a task that the outputs do not suit. `model_names` are the classes that the model's file names."""
    task, decoding = options.answers.task or program.task, options.decoding.given()
    if task not in TASK_NAMES:
        message = f"this release does not know the program's task, {task!r}, so its outputs are not decoded as that"
        warnings.warn(message, AmaranetWarning, stacklevel=2)
    check_settings(task, decoding)
    program = replace(program, task=task, detector=replace(program.detector, **decoding))
    with suggesting_tasks(program):
        labels = find_task(task).labels(program, options.answers.labels is not None, model_names)
    return replace(program, labels=labels)


def adjust_labels(labels: tuple[str, ...], options: Options) -> tuple[str, ...]:
    if isinstance(options.answers.labels, (str, os.PathLike)):
        return read_labels(Path(options.answers.labels))
    return labels if options.answers.labels is None else tuple(map(str, options.answers.labels))


def adjusted(program: Program, name: str, options: Options) -> Program:
    """A compiled program, with the options that can still apply, apart from its hardware's."""
    if late := [option for option in options.given() if option not in _AFTER_COMPILING]:
        raise InputError(f"{name}: is compiled already, so {spelling(late[0])} cannot apply")
    # The task's defaults have been applied already, and perhaps overridden.
    options = options.changed(task=None) if options.answers.task == program.task else options
    takes_floats = any(blob.dtype.startswith("float") for blob in program.inputs)
    preprocessing = task_preprocessing(program.preprocessing, options, takes_floats)
    labels = adjust_labels(program.labels, options)
    # An SSD's names say whether it has a background.
    renames = options.answers.labels is not None and program.task == "ssd"
    if options.answers.task or options.decoding.anchors or options.decoding.keypoints is not None or renames:
        # They describe the outputs as they were read before.
        program = replace(program, heads=None)
    if options.state.reset_every is not None:
        program = replace(program, reset_every=options.state.reset_every, takes_sequences=False)
    return with_task(replace(program, preprocessing=preprocessing, labels=labels), options)


def is_compiled(model: object) -> bool:
    return isinstance(model, Program) or (
        isinstance(model, (str, os.PathLike)) and Path(model).suffix.lower() == SUFFIX
    )


def reading_of(options: Options) -> Reading:
    raw, chosen = options.camera, options.input
    camera = None if raw.yuv_size is None else Camera(raw.yuv_size, raw.yuv_stride, raw.yuv_format, raw.yuv_full_range)
    return Reading(camera, chosen.roi, chosen.input_layout, chosen.frames, options.arrays.channel_order)


def described(source: Any, options: Options) -> Any:
    """`source` with the options that say how to read it."""
    source, reading = with_video(source), reading_of(options)
    if source is None:
        if reading.camera or reading.roi or reading.layout or reading.most:
            raise InputError("--yuv-size, --roi, --input-layout and --frames describe an input, so give one with -i")
        return None
    return source if reading == Reading() else Described(source, reading)


def program_frames(program: Program, source: Any) -> Frames:
    rounds = any(isinstance(segment, AcceleratorSegment) for segment in program.segments)
    return read_frames(source, program.inputs, program.preprocessing, _input_scales(program), finite=rounds)


def for_source(program: Program, source: Any) -> Program:
    """A picture that a recurrent layer reads row by row is a whole sequence, on which the one before has no bearing."""
    if not program.takes_sequences or source is None or video_in(source):
        return program
    first = next(iter(program_frames(program, source)))
    return replace(program, reset_every=1) if first.read_picture else program


def frames_or_noise(program: Program, source: Any) -> Frames:
    """Each is checked as if it were a stream's first."""
    if source is None:
        return noise_frames(program.inputs)
    frames = program_frames(program, source)
    return Frames(len(frames), lambda: (checked_frame(program, frame) for frame in islice(frames, most_frames(source))))


def most_frames(source: Any) -> int | None:
    """A live source does not stop there by itself, since it cannot know which of its frames will be dropped."""
    return source.reading.most if isinstance(source, Described) else None


def checked_frame(program: Program, frame: Frame, state: Blobs | None = None) -> Frame:
    """Refuses one that the program's input cannot hold, with the `state` as it is now."""
    with blaming(frame.name):
        check_input_range(program, frame.blobs, frame.read_picture is not None, state)
    return frame


def check_preprocessing(program: Program) -> None:
    """Refuses pre-processing that none of the program's pictures could take. The others may come as arrays."""
    refusals, pictures = [], list(filter(picture_axes, program.inputs))
    for blob in pictures:
        try:
            ImageInput(blob, program.preprocessing, _input_scales(program).get(blob.name))
        except InputError as error:
            refusals.append(error)
    if refusals and len(refusals) == len(pictures):
        raise refusals[0]


def _input_scales(program: Program) -> dict[str, tuple[float, int]]:
    """The scale and zero point of each integer blob that goes straight to the accelerator."""
    return {
        binding.port.blob.name: (
            tensor.scale,
            tensor.zero_point - tensor.dtype.lowest * (binding.port.blob.dtype[0] == "u"),
        )
        for segment in program.segments
        if isinstance(segment, AcceleratorSegment)
        for binding in segment.inputs
        if binding.port.holds_codes and (tensor := binding.port.tensor)
    }


@public("preprocess", Options)
def preprocess(program: Program, input: Any, **options: Any) -> dict[str, np.ndarray]:
    """The program's own input tensors for what `run` would take, by name, with frames joined along the first dimension.

    `options` are those of pre-processing, and those that say how to read the input.
    """
    settings = Options(**options)
    if other := [
        name for name in settings.given() if name not in options_in("preprocessing", "camera", "input", "arrays")
    ]:
        raise InputError(f"{spelling(other[0])} is not an option of pre-processing")
    program = replace(program, preprocessing=adjust_preprocessing(program.preprocessing, settings))
    if (video := video_in(input)) and not (video.path or settings.input.frames):
        raise InputError(f"{video}: may never end, so give --frames")
    read = program_frames(program, described(input, settings))
    frames = [frame.blobs for frame in islice(read, settings.input.frames)]

    def joined(blob: Blob) -> np.ndarray:
        values = [frame[blob.name] for frame in frames]
        # A model with no batch dimension gets one.
        return values[0] if len(values) == 1 else (np.concatenate if blob.shape[:1] == (1,) else np.stack)(values)

    return {blob.name: joined(blob) for blob in program.inputs}


def noise_frames(blobs: Sequence[Blob]) -> Frames:
    """One seeded frame, for timing a model that has no input to hand."""
    random = np.random.default_rng(0)

    def noise(blob: Blob) -> np.ndarray:
        is_float = "float" in blob.dtype
        values = random.standard_normal(blob.shape) if is_float else random.integers(0, 256, blob.shape)
        return (values.astype(str) if blob.dtype == "object" else values).astype(blob.numpy_type)

    frame = Frame("random values", {blob.name: noise(blob) for blob in blobs})
    if axes := next(filter(None, map(picture_axes, blobs)), None):
        for blob in filter(is_size_input, blobs):
            frame = with_size_input(frame, blob, axes.size)
    return Frames(1, lambda: iter([frame]))
