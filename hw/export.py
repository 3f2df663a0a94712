"""`amaranet verilog`: a folder that an FPGA project can take as it is."""

import os
from pathlib import Path

from amaranet.files import check_folder, write_bytes
from amaranet.hw.c_header import register_header
from amaranet.hw.config import IDENTITY, Config
from amaranet.hw.config_file import ConfigSource, load_config
from amaranet.hw.reference_pages import register_reference
from amaranet.hw.verilog_cache import accelerator_source


def write_verilog(folder: str | os.PathLike[str], *, config: ConfigSource = "default") -> list[Path]:
    """Returns the files written."""
    folder, config = Path(folder), load_config(config)
    check_folder(folder)
    files = {
        "amaranet.v": _heading(config) + accelerator_source(config),
        "amaranet_registers.h": register_header(),
        "registers.md": f"# Amaranet's registers\n\n{register_reference()}",
    }
    for name, text in files.items():
        write_bytes(folder / name, text.encode())
    return [folder / name for name in files]


def _heading(config: Config) -> str:
    settings = (f"//   {name} = {str(getattr(config, name)).lower()}\n" for name in (*IDENTITY, "pack_products"))
    return f"// The Amaranet accelerator; the top module is `amaranet`. Generated from:\n{''.join(settings)}\n"
