"""What a run gives, and the files that it becomes."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from amaranet.files import PathLike, replacing, write_bytes
from amaranet.firmware.program import Program
from amaranet.reporting import Report
from amaranet.vision.boxes import Detection
from amaranet.vision.drawing import draw_detections
from amaranet.vision.layouts import as_nhwc, to_layout
from amaranet.vision.picture_axes import channels_last
from amaranet.watching import LayerDump, save_layers
from amaranet.watching.dumps import write_arrays


@dataclass(frozen=True, eq=False)
class Result:
    outputs: dict[str, np.ndarray]
    """By the model's own names, with frames joined along the first dimension."""
    report: Report
    program: Program
    frame_names: tuple[str, ...]
    detections: Sequence[Sequence[Detection]] | None = None
    """A detector's, for each frame."""
    layers: dict[str, LayerDump] = field(default_factory=dict)
    """What `dump_layer` asked for, by name."""
    _pictures: Sequence[Callable[[], Image.Image] | None] = field(default=(), repr=False)
    _layout: str | None = None

    def save(self, folder: PathLike) -> None:
        """Writes outputs.npz and report.json; a detector's pictures with their boxes; and outputs in a layout."""
        folder = Path(folder)
        with replacing(folder / "report.json") as report, replacing(folder / "outputs.npz") as outputs:
            report.write_text(json.dumps(self.report, indent=2) + "\n")
            write_arrays(outputs, self.outputs)
        if self.layers:
            save_layers(self.layers, folder)
        if self._layout:
            last = any(map(channels_last, self.program.inputs))
            for stem, values in zip(_file_stems(self.outputs), self.outputs.values(), strict=True):
                write_bytes(folder / f"{stem}.{self._layout}.bin", to_layout(as_nhwc(values, last), self._layout))
        stems = _file_stems(name.removesuffix(PurePosixPath(name).suffix) for name in self.frame_names)
        for stem, read, detections in zip(stems, self._pictures, self.detections or (), strict=False):
            if read:
                with replacing(folder / f"{stem}.boxes.jpg") as file:
                    draw_detections(read(), detections).save(file, "JPEG", quality=90)


def _file_stems(names: Iterable[str]) -> list[str]:
    """Safe on any file system, and all different."""
    taken: dict[str, str] = {}
    for index, name in enumerate(names):
        stem = re.sub(r"[^\w.-]+", "_", name).strip("._").encode()[-180:].decode(errors="ignore") or "_"
        while stem.casefold() in taken:
            stem += f"-{index}"
        taken[stem.casefold()] = stem
    return list(taken.values())
