"""`amaranet.run`."""

import json
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from amaranet.errors import AmaranetWarning, InputError
from amaranet.files import replacing
from amaranet.firmware.devices import device_config
from amaranet.firmware.program import SUFFIX, Program, load_program
from amaranet.firmware.runtime import run_frames
from amaranet.hw.config_file import load_config
from amaranet.inputs import adjust_labels, adjust_preprocessing, noise_frames, program_frames
from amaranet.options import PREPROCESSING, Options, PathLike
from amaranet.reporting import Report, make_report
from amaranet.sim.executor import check_backend, open_executor
from amaranet.vision.inputs import Frame, Frames

OnProgress = Callable[[str, float], None]

_AFTER_COMPILING = {
    *PREPROCESSING,
    "config",
    "labels",
    "task",
    "memory_latency",
    "memory_bandwidth",
    "memory_stalls",
    "seed",
}


@dataclass(frozen=True, eq=False)
class Result:
    outputs: dict[str, np.ndarray]
    """By the model's own names, with frames joined along the first dimension."""
    report: Report
    program: Program
    frame_names: tuple[str, ...]

    def save(self, folder: PathLike) -> None:
        """Writes outputs.npz and report.json."""
        with replacing(Path(folder) / "report.json") as report, replacing(Path(folder) / "outputs.npz") as outputs:
            report.write_text(json.dumps(self.report, indent=2) + "\n")
            # numpy.savez would take an output called "file" for its own argument.
            with zipfile.ZipFile(outputs, "w") as archive:
                for name, values in self.outputs.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, values, allow_pickle=False)


def run(
    model: object = "digits",
    input: Any = None,
    *,
    backend: str = "cocotb",
    device: str | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Result:
    """Runs a Program, a program's file, or anything that `compile` takes, on an array, an image or a folder.

    The outputs are the RTL's, unless `backend` is "numpy". `report["bit_exact"]` says whether NumPy's were the same.
    A `device`, such as "serial:/dev/ttyUSB0", runs it on a board instead.
    `progress` is told what is running, and the share of the job that is done.
    """
    check_backend(backend)
    settings = Options(**options)
    if device is not None and not settings.config and not _is_compiled(model):
        settings = replace(settings, config=device_config(device))
    program, source = prepare(model, input, settings)
    if source is None:
        warnings.warn(f"{program.name} was given no input, so it runs on random values", AmaranetWarning, stacklevel=2)
    frames = noise_frames(program.inputs) if source is None else program_frames(program, source)

    names: list[str] = []
    outputs: list[dict[str, np.ndarray]] = []

    def report_progress(what: str, share_of_batch: float) -> None:
        if progress:
            progress(what, (len(names) + share_of_batch * min(program.batch, len(frames) - len(names))) / len(frames))

    with open_executor(program, backend, settings.memory(), device) as executor:
        executor.on_layer = report_progress
        for batch in batches(frames, program.batch):
            report_progress(batch[0].name, 0)
            outputs += run_frames(program, [frame.blobs for frame in batch], executor.accelerate)
            names += [frame.name for frame in batch]
    report = make_report(program, settings.memory(), len(frames), backend if device is None else "device", executor)
    return Result(
        {name: _join(name, [each[name] for each in outputs]) for name in outputs[0]}, report, program, tuple(names)
    )


def prepare(model: object, source: Any, options: Options) -> tuple[Program, Any]:
    """The program, compiled if need be, and its input: `source`, or else a built-in model's sample."""
    if isinstance(model, Program):
        return _adjust(model, model.name, options), source
    if _is_compiled(model):
        return _adjust(load_program(str(model)), str(model), options), source
    # A compiled program runs without the importers, which take a second to load.
    from amaranet.compiling import compile_opened
    from amaranet.models import NOISE, open_model

    opened = open_model(model, options)
    source = opened.sample if source is None else source
    return compile_opened(opened, options, NOISE if source is None else source), source


def batches(frames: Frames, size: int) -> Iterator[list[Frame]]:
    remaining = iter(frames)
    while batch := list(islice(remaining, size)):
        yield batch


def _is_compiled(model: object) -> bool:
    return isinstance(model, Program) or (
        isinstance(model, (str, os.PathLike)) and Path(model).suffix.lower() == SUFFIX
    )


def _adjust(program: Program, name: str, options: Options) -> Program:
    if late := [option for option in options.given() if option not in _AFTER_COMPILING]:
        raise InputError(f"{name}: is compiled already, so --{late[0].replace('_', '-')} cannot apply")
    config = load_config(options.config or program.config)
    if differences := config.differences(program.config):
        raise InputError(f"{name}: was compiled for other hardware: in {config.name}, {'; '.join(differences)}")
    preprocessing = adjust_preprocessing(program.preprocessing, options)
    return replace(program, config=config, preprocessing=preprocessing, labels=adjust_labels(program.labels, options))


def _join(name: str, frames: list[np.ndarray]) -> np.ndarray:
    if len(frames) == 1:
        return frames[0]
    if len({frame.shape[1:] for frame in frames}) > 1:
        raise InputError(f"the output {name!r} has a different shape for each frame, so run them one at a time")
    return np.concatenate([np.atleast_1d(frame) for frame in frames])
