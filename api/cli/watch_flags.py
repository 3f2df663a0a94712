"""Flags for looking inside a run."""

from pathlib import Path
from typing import Annotated

import typer

WaveFlag = Annotated[
    Path | None, typer.Option("--wave", metavar="FILE.fst|.vcd", help="Write a waveform, and a GTKWave save file.")
]
WaveLayerFlag = Annotated[str | None, typer.Option(metavar="NAME|INDEX", help="Trace this layer alone.")]
WaveCyclesFlag = Annotated[str | None, typer.Option(metavar="A:B", help="Trace these cycles alone.")]
DumpLayerFlag = Annotated[
    list[str] | None, typer.Option(metavar="NAME|all", help="Save this layer's output in DIR/layers.npz.")
]
InputFlag = Annotated[
    Path | None, typer.Option("-i", "--input", metavar="INPUT", help="An image, a raw frame, a folder or an array.")
]
