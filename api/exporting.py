"""`amaranet.verilog`: the accelerator, with the C driver beside it."""

import os
from pathlib import Path

from amaranet.files import check_folder, write_bytes
from amaranet.firmware.c_sources import driver_files
from amaranet.hw.config_file import ConfigSource, load_config
from amaranet.hw.export import write_verilog


def export(folder: str | os.PathLike[str], *, config: ConfigSource = "default", cores: int | None = None) -> list[Path]:
    """Writes the Verilog, its register header and reference, and the C driver in `driver/`. Returns the files."""
    driver = Path(folder) / "driver"
    check_folder(Path(folder))
    check_folder(driver)
    written = write_verilog(folder, config=load_config(config, cores))
    for name, content in driver_files().items():
        write_bytes(driver / name, content)
        written.append(driver / name)
    return written
