"""`amaranet sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from amaranet.cli.flags import HARDWARE_FLAGS, MODEL_FLAGS, BoardFlag, ClusterFlag, JobsFlag, with_flags

if TYPE_CHECKING:
    from amaranet.design_space import Sweep

_OF_MODELS = [
    *("input_shape", "inputs", "outputs", "weights", "random_weights", "max_regions", "calibrate", "precision"),
    *("mean", "std", "bgr", "fit", "pad_value", "task", "feed_back", "initial_state", "constant", "reset_every"),
]
_OF_HARDWARE = ("config", "optimise", "batch", "memory_kind", "memory_latency", "memory_bandwidth")


@with_flags({name: MODEL_FLAGS[name] for name in _OF_MODELS}, {name: HARDWARE_FLAGS[name] for name in _OF_HARDWARE})
def sweep_command(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Model files, or built-in models.")],
    board: BoardFlag,
    folder: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="By default, sweep/ and the board's name.")
    ] = None,
    input: Annotated[
        Path | None, typer.Option("-i", "--input", metavar="FILE", help="For the RTL; by default, random values.")
    ] = None,
    cores: Annotated[int | None, typer.Option(metavar="N", help="Engines in the accelerator.")] = None,
    share: Annotated[float, typer.Option(metavar="FRACTION", help="The most of each resource to take.")] = 1.0,
    candidates: Annotated[int, typer.Option(metavar="N", help="The most configurations to compile for.")] = 32,
    confirm: Annotated[int, typer.Option(metavar="N", help="Run the best N on the RTL.")] = 3,
    jobs: JobsFlag = None,
    cluster: ClusterFlag = None,
    **options: Any,
) -> None:
    """Find the array, caches and bus that run some models fastest on a board."""
    from amaranet.cli import display
    from amaranet.cli.progress import progress_bar
    from amaranet.design_space import sweep
    from amaranet.design_space.outcome import sweep_folder

    folder = folder or Path("sweep", board.lower())
    sweep_folder(folder)
    options |= {"cores": cores, "share": share, "candidates": candidates, "confirm": confirm, "input": input}
    with progress_bar("Reading the models") as progress:
        result = sweep(*models, board=board, jobs=jobs, cluster=cluster, progress=progress, **options)
    written = result.save(folder)
    _show(result)
    display.say(f"Wrote {', '.join(map(str, written))}. `--config` takes the first.")
    if not any(path.suffix == ".png" for path in written):
        display.say("The plot needs Amaranet's `plot` extra: install it with pip install '.[plot]'")


def _show(result: "Sweep") -> None:
    from amaranet.cli import display
    from amaranet.design_space.candidates import describe

    winner, start, front = result.candidates[0], result.start, result.front
    shown = [candidate for candidate in result.candidates if candidate.cycles or candidate in (winner, start, *front)]
    rows = [
        [
            "winner" if candidate is winner else "start" if candidate is start else "",
            describe(candidate.config).replace(" bus", ""),
            *(f"{amount:,g}" for amount in candidate.estimated_resources.values()),
            f"{sum(candidate.predicted_cycles):,}",
            f"{sum(candidate.cycles):,}" if candidate.cycles else "",
        ]
        for candidate in shown
    ]
    rows.append(["", f"the {result.board} has", *(f"{amount:,}" for amount in result.available.values())])
    headings = ["", "array, bus, image + weights", *result.available, "predicted cycles", "RTL cycles"]
    display.show_table(headings, rows, text_columns=2)
    display.say(
        f"Resources are estimates. {result.dropped:,} configurations did not fit; "
        f"{result.screened:,} were screened, and {len(result.candidates):,} compiled for."
    )
    display.say()
    basis = "on the RTL, bit-exact" if winner.cycles else "predicted"
    for model, cycles in zip(result.models, winner.cycles or winner.predicted_cycles, strict=True):
        time = f"{result.milliseconds((cycles,)):,.4g} ms a frame on the accelerator at {result.config.clock_mhz:g} MHz"
        display.say(f"{display.one_line(model)}: {cycles:,} cycles {basis}; {time}.")
    if start and start is not winner:
        gain = sum(start.predicted_cycles) / sum(winner.predicted_cycles)
        display.say(f"The winner is predicted to be {gain:.2f} times as fast as the starting configuration.")
