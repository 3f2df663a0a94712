"""`amaranet eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from amaranet.cli.flags import HARDWARE_FLAGS, MODEL_FLAGS, BackendFlag, ModelArgument, with_flags
from amaranet.errors import HardwareError


@with_flags(MODEL_FLAGS, HARDWARE_FLAGS)
def command(
    model: ModelArgument,
    folder: Annotated[
        Path,
        typer.Option(
            "-i", "--input", metavar="FOLDER", help="Images in a sub-folder a class, or named by class number."
        ),
    ],
    backend: BackendFlag = "numpy",
    limit: Annotated[int | None, typer.Option(metavar="N", help="Score only N images, spread through it.")] = None,
    layers: Annotated[int, typer.Option(metavar="N", min=0, help="List the N layers that add most error.")] = 10,
    **options: Any,
) -> None:
    """Compare a classifier's int8 accuracy with float, and rank its layers by the error that they add."""
    from amaranet.cli import display
    from amaranet.evaluation import evaluate

    with display.progress_bar(f"Compiling {model}") as progress:
        result = evaluate(model, folder, backend=backend, limit=limit, progress=progress, **options)
    original = "float" if result.is_float else "as quantised"
    sides = {f"{original} (ONNX Runtime)": result.original, f"int8 ({backend})": result.int8}
    rows = [[name, f"{side.top1:.1%}", f"{side.top5:.1%}"] for name, side in sides.items()]
    display.show_table([f"{result.images} images", "top-1", "top-5"], rows, text_columns=1)
    change = 100 * (result.int8.top1 - result.original.top1)
    display.say(f"Top-1 changes by {change:+.1f} points; the two give the same class to {result.agreement:.1%}.")
    if worst := result.layers[:layers]:
        display.say()
        rows = [[layer.name, layer.op, f"{layer.error:.2%}"] for layer in worst]
        display.show_table(["layer", "op", "error added (RMS, of its output's)"], rows, text_columns=2)
    display.show_host_nodes(result.report)
    if not result.report["bit_exact"]:
        raise HardwareError(result.report["mismatch"])
