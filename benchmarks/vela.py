"""What Arm's Vela compiler estimates for an Ethos-U65 with 256 MACs. Nothing here is simulated."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = (
    "--accelerator-config=ethos-u65-256",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U65_High_End",
    "--optimise=Performance",
)
MEMORY_MODES = ("Dedicated_Sram_512KB", "Sram_Only")
"""DRAM behind as much memory as `default` has on chip; and no DRAM at all, which suits Vela best."""


def vela_estimate(model: Path, memory_mode: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ethosu.vela", *SETTINGS, f"--memory-mode={memory_mode}"]
        subprocess.run([*command, "--output-dir", folder, model], check=True, stdout=subprocess.DEVNULL)
        (summary,) = Path(folder).glob("*_summary_*.csv")
        (row,) = csv.DictReader(summary.read_text().splitlines())
        return round(float(row["cycles_total"]))
