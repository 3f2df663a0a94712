"""Amaranet in a LiteX SoC. This needs the `litex` extra."""

from litex.soc.integration.builder import Builder

from amaranet.firmware.c_sources import FOLDER
from amaranet.hw.litex.core import Amaranet, add_amaranet

__all__ = ["Amaranet", "add_amaranet", "add_driver"]


def add_driver(builder: Builder) -> None:
    """Has the builder compile the C driver for the SoC's CPU, as software/libamaranet/libamaranet.a."""
    builder.add_software_package("libamaranet", str(FOLDER.with_name("litex")))
