"""Amaranet: an int8 CNN accelerator for FPGAs, with its compiler, driver and cycle-accurate simulation.

The names here are imported when they are first used, so that `amaranet.firmware` works on a board with NumPy alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from amaranet.errors import AmaranetError, AmaranetWarning, HardwareError, InputError, ToolError

if TYPE_CHECKING:
    from amaranet.checking import check
    from amaranet.compiling import compile_model as compile
    from amaranet.debugging import debug, reproduce
    from amaranet.evaluation import evaluate
    from amaranet.exporting import export as verilog
    from amaranet.firmware.program import Pack, Program, load_pack
    from amaranet.firmware.program import load_program as load
    from amaranet.hw.config import Config
    from amaranet.inputs import preprocess
    from amaranet.layers import Layers
    from amaranet.packing import pack
    from amaranet.profiling import write_report as report
    from amaranet.results import Result
    from amaranet.running import run
    from amaranet.stepping import Runner
    from amaranet.sweeping import Sweep, sweep

_HOMES = {
    "Config": ("hw.config", "Config"),
    "Layers": ("layers", "Layers"),
    "Pack": ("firmware.program", "Pack"),
    "Program": ("firmware.program", "Program"),
    "Result": ("results", "Result"),
    "Runner": ("stepping", "Runner"),
    "Sweep": ("sweeping", "Sweep"),
    "check": ("checking", "check"),
    "compile": ("compiling", "compile_model"),
    "debug": ("debugging", "debug"),
    "evaluate": ("evaluation", "evaluate"),
    "load": ("firmware.program", "load_program"),
    "load_pack": ("firmware.program", "load_pack"),
    "pack": ("packing", "pack"),
    "preprocess": ("inputs", "preprocess"),
    "report": ("profiling", "write_report"),
    "reproduce": ("debugging", "reproduce"),
    "run": ("running", "run"),
    "sweep": ("sweeping", "sweep"),
    "verilog": ("exporting", "export"),
}

__all__ = [
    "AmaranetError",
    "AmaranetWarning",
    "Config",
    "HardwareError",
    "InputError",
    "Layers",
    "Pack",
    "Program",
    "Result",
    "Runner",
    "Sweep",
    "ToolError",
    "check",
    "compile",
    "debug",
    "evaluate",
    "load",
    "load_pack",
    "pack",
    "preprocess",
    "report",
    "reproduce",
    "run",
    "sweep",
    "verilog",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'amaranet' has no attribute {name!r}")
    module, attribute = _HOMES[name]
    return getattr(import_module(f"amaranet.{module}"), attribute)
