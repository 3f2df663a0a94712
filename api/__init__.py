"""Amaranet: an int8 CNN accelerator for FPGAs, with its compiler, driver and cycle-accurate simulation.

The names here are imported when they are first used, so that `amaranet.firmware` works on a board with NumPy alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from amaranet.errors import AmaranetError, AmaranetWarning, HardwareError, InputError, ToolError

if TYPE_CHECKING:
    from amaranet.checking import check
    from amaranet.compiling import compile_model as compile
    from amaranet.evaluation import evaluate
    from amaranet.exporting import export as verilog
    from amaranet.firmware.program import Program
    from amaranet.firmware.program import load_program as load
    from amaranet.hw.config import Config
    from amaranet.layers import Layers
    from amaranet.running import Result, run

_HOMES = {
    "Config": ("hw.config", "Config"),
    "Layers": ("layers", "Layers"),
    "Program": ("firmware.program", "Program"),
    "Result": ("running", "Result"),
    "check": ("checking", "check"),
    "compile": ("compiling", "compile_model"),
    "evaluate": ("evaluation", "evaluate"),
    "load": ("firmware.program", "load_program"),
    "run": ("running", "run"),
    "verilog": ("exporting", "export"),
}

__all__ = [
    "AmaranetError",
    "AmaranetWarning",
    "Config",
    "HardwareError",
    "InputError",
    "Layers",
    "Program",
    "Result",
    "ToolError",
    "check",
    "compile",
    "evaluate",
    "load",
    "run",
    "verilog",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'amaranet' has no attribute {name!r}")
    module, attribute = _HOMES[name]
    return getattr(import_module(f"amaranet.{module}"), attribute)
