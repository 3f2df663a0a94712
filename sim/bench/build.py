"""Verilator builds, cached by a hash of all that goes into them."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import IO

from amaranet.base.cache import cached_folder
from amaranet.base.errors import ToolError
from amaranet.base.subprocesses import run_program
from amaranet.hw.config import Config
from amaranet.hw.verilog.cache import accelerator_source
from amaranet.sim.bench import netlist
from amaranet.sim.bench.toolchain import find_toolchain, linker, mend_toolchain, vector_flags

FAST_FLAGS = (
    "-O3",
    "--x-assign",
    "fast",
    "--x-initial",
    "fast",
    "--no-assert",
    "-fno-dfg",
    "-fno-table",
    "-MAKEFLAGS",
    "OPT_FAST=-O2 OPT_GLOBAL=-O2",
)
# The block is already in order, and its temporaries are local variables only while it is one function.
ONE_BLOCK_FLAGS = ("-fno-split", "-fno-reorder", "--output-split", "0")
_QUICK_TO_BUILD = ("-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0")
_MODEL_SOURCES = ("bench.sv", "model.cpp", "axi_memory.h", "sdram_timing.h", "recorder.h", "fast_signs.h")

_log = logging.getLogger(__name__)


class BuildError(ToolError):
    """Verilator, or its compiler, refused the sources."""


def build_library(config: Config, verilog: str | None = None, coverage: bool = False) -> Path:
    """The accelerator and its memory as a shared library. `verilog` takes the place of the generated text."""
    flags, extras = _library_flags(config), ["library.cpp"]
    if coverage:
        flags, extras = [*flags, "--coverage-line"], [*extras, "coverage.cpp"]
    sources = _bench_sources(config, extras, verilog)
    return verilate(f"the {config.name} accelerator", "bench", sources, flags, rewrite=not (verilog or coverage))


def build_watched_library(config: Config, verilog: str, taps: Sequence[Sequence[str]], vcd: bool) -> Path:
    """The same with harness/watch.cpp. `taps` has each core's statements, the first's being taps.svh's TAPS."""
    sources = _bench_sources(config, ["watch.cpp", "library.cpp", "taps.svh"], verilog)
    sources["library.h"] = sources.pop("library.cpp")
    # Verilator limits a macro's size, so each further core has a block of its own.
    further = ("\n".join(["always @(posedge aclk) if (aresetn) begin", *lines, "end\n"]) for lines in taps[1:])
    sources["tap_list.svh"] = "`define TAPS " + " \\\n".join(taps[0]) + "\n" + "".join(further)
    flags = [*_library_flags(config), "-DWATCHED", "--trace" if vcd else "--trace-fst"]
    return verilate(f"the {config.name} accelerator, with waveforms", "bench", sources, flags)


def build_cocotb_bench(config: Config, wave: bool = False) -> Path:
    """The accelerator, its memory and its clock as an executable that runs cocotb tests."""
    flags = [*FAST_FLAGS, *_bench_flags(config), "-DCOCOTB", "-LDFLAGS", "-rdynamic"]
    sources = _bench_sources(config, ["ports.vlt", "clocked_top.h"])
    return _verilate_for_cocotb(f"the {config.name} accelerator", "bench", sources, flags, wave, rewrite=not wave)


def build_cocotb_design(top: str, verilog: str, wave: bool = False) -> Path:
    """Any Verilog as an executable that runs cocotb tests, with the ports of `top` for them to drive."""
    public = f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n'
    return _verilate_for_cocotb(top, top, {"ports.vlt": public, f"{top}.v": verilog}, _QUICK_TO_BUILD, wave)


def _bench_flags(config: Config) -> list[str]:
    ports = len(config.master_ports)
    further_ports = (f"-DPORT_{port}" for port in range(1, ports))
    return [f"-GBUS_BYTES={config.axi_bytes}", f"-GCORES={config.cores}", f"-GPORTS={ports}", *further_ports]


def _library_flags(config: Config) -> list[str]:
    return [*FAST_FLAGS, *_bench_flags(config), "-CFLAGS", "-fPIC", "-LDFLAGS", linker().shared]


def _bench_sources(config: Config, extras: Sequence[str], verilog: str | None = None) -> dict[str, str]:
    harness = resources.files("amaranet.sim") / "harness"
    sources = {name: (harness / name).read_text() for name in (*extras, *_MODEL_SOURCES)}
    return sources | {"amaranet.v": _stagger_memories(verilog or accelerator_source(config))}


def _stagger_memories(verilog: str) -> str:
    """Adds unused rows. Memories 4 KiB apart, all read at one row, evict each other from a CPU's cache."""
    return re.sub(r"(?m)^(  reg \S+ \w+ \[)(\d{3,})(?=:0\];)", lambda row: f"{row[1]}{int(row[2]) + 16}", verilog)


def _verilate_for_cocotb(
    what: str, top: str, sources: dict[str, str], flags: Sequence[str], wave: bool, rewrite: bool = False
) -> Path:
    from cocotb_tools import config as cocotb

    main = (cocotb.share_dir / "lib" / "verilator" / "verilator.cpp").read_text()
    if "clocked_top.h" in sources:
        main = f'#include "clocked_top.h"\n{main}'
    # The library is linked from a copy, so that the build neither names nor outlives one Python environment.
    flags = [*flags, "--vpi", "-LDFLAGS", f"-L. -lcocotbvpi_verilator {linker().leave_undefined}"]
    library = (cocotb.libs_dir / "libcocotbvpi_verilator.so").read_bytes()
    files: dict[str, str | bytes] = {**sources, "main.cpp": main, "libcocotbvpi_verilator.so": library}
    return verilate(f"{what}, under cocotb", top, files, [*flags, *(["--trace-fst"] if wave else [])], rewrite)


def verilate(
    what: str, top: str, files: Mapping[str, str | bytes], flags: Sequence[str], rewrite: bool = False
) -> Path:
    """`rewrite` puts amaranet.v through the netlist package, which keeps no name but those of its ports."""
    toolchain = find_toolchain()
    rewriter = sorted(file.read_bytes() for file in Path(netlist.__file__).parent.glob("*.py")) if rewrite else []
    command = [
        *("verilator", "--cc", "--exe", "--build", "--prefix", "Vtop", "--Mdir", ".", "-o", "../simulator"),
        *("--top-module", top, "--timescale", "1ns/1ns", "-Wno-fatal", "-Wno-lint", "-Wno-style"),
        *toolchain.flags(shared=any("-shared" in flag for flag in flags)),
        *flags,
        *((*ONE_BLOCK_FLAGS, "-CFLAGS", " ".join(vector_flags())) if rewrite else ()),
        *(name for name in files if not name.endswith((".h", ".svh", ".so"))),
    ]

    def compile_into(folder: Path) -> None:
        mend_toolchain(toolchain)
        _log.info("Building the simulator of %s (once)", what)
        work = folder / "work"
        work.mkdir()
        for name, content in files.items():
            (work / name).write_bytes(content.encode() if isinstance(content, str) else content)
        log = folder / "build.log"
        with log.open("w") as output:
            if rewrite:
                _rewrite(work / "amaranet.v", output)
            jobs = ["-j", str(os.cpu_count() or 1)]
            result = run_program(command + jobs, cwd=work, env=toolchain.environment, stdout=output, stderr=output)
        if result.returncode:
            raise BuildError(f"Verilator could not build the simulator: see {log}")
        shutil.rmtree(work)

    key = [toolchain.version, *command, *files.values(), *rewriter]
    return cached_folder("simulator", key, compile_into) / "simulator"


def _rewrite(file: Path, log: IO[str]) -> None:
    """In a process of its own, which may recurse deeply and takes its tables of nodes with it."""
    command = [sys.executable, "-m", netlist.__name__, "amaranet"]
    result = run_program(command, input=file.read_text(), stdout=subprocess.PIPE, stderr=log, text=True)
    if result.returncode:
        raise BuildError(f"could not prepare the Verilog for the simulator: see {log.name}")
    file.write_text(result.stdout)
