"""`amaranet verilog`."""

from pathlib import Path
from typing import Annotated

import typer

from amaranet.cli.flags import ConfigFlag


def command(
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    config: ConfigFlag = "default",
) -> None:
    """Write the accelerator's Verilog, with its register header and reference."""
    from amaranet.hw.export import write_verilog

    for path in write_verilog(folder, config=config):
        print(path)
