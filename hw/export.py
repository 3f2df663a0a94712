"""`amaranet verilog`: a folder that an FPGA project can take as it is."""

import os
from pathlib import Path

from amaranet.files import check_folder, write_bytes
from amaranet.hw.config_file import ConfigSource, load_config
from amaranet.hw.verilog_cache import accelerator_source


def write_verilog(folder: str | os.PathLike[str], *, config: ConfigSource = "default") -> list[Path]:
    """Returns the files written."""
    folder, config = Path(folder), load_config(config)
    check_folder(folder)
    files = {"amaranet.v": accelerator_source(config)}
    for name, text in files.items():
        write_bytes(folder / name, text.encode())
    return [folder / name for name in files]
