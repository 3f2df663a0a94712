"""`amaranet synth`."""

from pathlib import Path
from typing import Annotated

import typer

from amaranet.cli.flags import ConfigFlag, CoresFlag


def command(
    target: Annotated[str, typer.Option(metavar="FAMILY", help="xc7, xcup or ecp5.")],
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="For report.json and the logs.")],
    config: ConfigFlag = "default",
    cores: CoresFlag = None,
    route: Annotated[bool, typer.Option(help="On ECP5, also place and route, for the clock.")] = True,
) -> None:
    """Synthesise the accelerator with Yosys, and report its resources."""
    from amaranet.cli.resources import show_resources
    from amaranet.hw.config_file import load_config
    from amaranet.hw.synthesis import synthesise

    show_resources(synthesise(load_config(config, cores), target, folder, route=route))
