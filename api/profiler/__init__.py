"""`amaranet.report`: where a run's cycles go, as one page and as a trace for Perfetto."""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from amaranet.base.arguments import public
from amaranet.base.errors import InputError
from amaranet.base.files import PathLike, claim_output, write_bytes
from amaranet.firmware.runtime import Tensors, run_frames
from amaranet.hw.registers import ACTIVITY_MEANINGS
from amaranet.jobs.execution import OnProgress, prepare
from amaranet.jobs.frame_results import batches
from amaranet.jobs.inputs import frames_or_noise
from amaranet.jobs.monitor.listing import Listings
from amaranet.jobs.options import Options
from amaranet.jobs.report import Report, make_report
from amaranet.profiler import timeline
from amaranet.profiler.perfetto import trace_text
from amaranet.sim.executor import check_backend, open_executor


def report_paths(path: PathLike) -> tuple[Path, Path]:
    """The page and the trace. A name that is no page's is a folder's."""
    page = Path(path) if Path(path).suffix.lower() in (".html", ".htm") else Path(path) / "report.html"
    return page, page.with_suffix(".trace.json")


@public("report", Options)
def write_report(
    model: object = "digits",
    input: Any = None,
    path: PathLike = "report.html",
    *,
    backend: str = "cocotb",
    progress: OnProgress | None = None,
    **options: Any,
) -> Report:
    """Runs the first frame, or batch, of what `run` takes on the RTL. Returns the figures, as `run` gives them."""
    check_backend(backend)
    if backend == "numpy":
        raise InputError("a report shows the RTL's cycles, and --backend numpy runs none")
    settings, (page, trace) = Options(**options), report_paths(path)
    for output in (page, trace):
        claim_output(output, "-o")
    prepared = prepare(model, input, settings)
    program, source = prepared.program, prepared.source
    frames = frames_or_noise(program, source)
    batch, listings = next(batches(frames, program.batch)), Listings(program)
    cores: list[list[timeline.Start]] = [[] for _ in range(program.config.cores)]
    with open_executor(program, backend, settings.memory_timing()) as executor:

        def accelerate(index: int, items: Sequence[Tensors]) -> Sequence[Tensors]:
            origin, outputs = executor.cycles, executor.accelerate(index, items)
            assert executor.last_run and executor.last_run.recordings
            for core, recording in enumerate(executor.last_run.recordings):
                cores[core].append(timeline.Start(listings.of(index, len(items), core), recording, origin))
            return outputs

        executor.on_layer = progress or executor.on_layer
        run_frames(program, [frame.blobs for frame in batch], accelerate, executor.host)
    report, errors = make_report(program, settings.memory_timing(), len(batch), backend, executor), None
    if compilation := prepared.compilation:
        layers = compilation.layer_errors([frame.blobs for frame in batch])
        errors = {"against": "float" if compilation.checked else "rounding", "layers": list(map(asdict, layers))}

    tracks: dict[str, list[timeline.Slice]] = {}
    caches: dict[str, list[tuple[int, float]]] = {}
    for core, starts in enumerate(cores):
        whose = f"Core {core}: " * (len(cores) > 1)
        tracks |= {whose + title: slices for title, slices in timeline.tracks(starts).items()}
        caches |= {whose + title: shares for title, shares in timeline.occupancy(starts, program.config).items()}
    data = {
        "report": report,
        "input": "random values" if source is None else ", ".join(frame.name for frame in batch),
        "memory_ports": program.config.memory_ports,
        "bytes_per_cycle": len(program.config.master_ports)
        * program.config.axi_bytes
        / settings.memory_timing().beat_cycles(program.config.axi_bytes),
        "activities": {kind.name.lower(): meaning for kind, meaning in ACTIVITY_MEANINGS.items()},
        "tracks": {title: [astuple(slice_) for slice_ in slices] for title, slices in tracks.items()},
        "caches": caches,
        "errors": errors,
    }
    write_bytes(trace, trace_text(program.name, tracks, caches, program.config.clock_mhz).encode())
    write_bytes(page, _page(data).encode())
    return report


def _page(data: dict[str, Any]) -> str:
    """A model's names reach the page only as JSON with no `<` in it, and the scripts put them only into text."""
    files = resources.files(__name__)
    return Template((files / "page.html").read_text("utf-8")).substitute(
        style=(files / "page.css").read_text("utf-8"),
        scripts="".join((files / name).read_text("utf-8") for name in ("page.js", "timeline.js")),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
