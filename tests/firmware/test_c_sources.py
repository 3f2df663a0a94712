"""The C driver's files: current, shipped, and portable."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import amaranet
from amaranet.firmware.c_sources import FOLDER, driver_files, generated_headers
from tests.support.drivers.c_build import SOURCES, STRICT, build
from tests.support.hardware import TINY

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", generated_headers())
def test_a_generated_header_is_current(name):
    assert (FOLDER / name).read_text() == generated_headers()[name], "run python -m amaranet.firmware.c_sources"


def test_the_package_data_has_every_file():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    packaged = {path for pattern in patterns["amaranet.firmware"] for path in (ROOT / "firmware").glob(pattern)}
    assert packaged >= {ROOT / "firmware/c" / name for name in driver_files()}


def test_the_verilog_comes_with_the_driver(tmp_path):
    written = amaranet.verilog(tmp_path, config=TINY)
    assert sorted(written) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {tmp_path / "amaranet.v", tmp_path / "driver/amaranet.h"} < set(written)
    build(tmp_path / "linux_uio", *tmp_path.glob("driver/*.c"), tmp_path / "driver/examples/linux_uio.c")


def test_the_driver_needs_no_library_and_has_no_variables(tmp_path):
    flags = ["-r", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-pic"]
    joined = build(tmp_path / "driver.o", *flags, *SOURCES)
    if not shutil.which("nm"):
        pytest.skip("needs nm")
    symbols = [line.split()[-2:] for line in subprocess.check_output(["nm", joined], text=True).splitlines()]
    assert ["T", "amaranet_run"] in symbols
    # A compiler may call these two for a structure, even in freestanding code.
    assert {name for kind, name in symbols if kind in "UBbDd"} <= {"memcpy", "memset"}


@pytest.mark.parametrize(
    ("target", "example", "machine"),
    [
        ("arm-freestanding-eabihf", "bare_metal.c", 40),
        ("aarch64-freestanding-none", "bare_metal.c", 183),
        ("arm-linux-gnueabihf", "linux_uio.c", 40),
        ("aarch64-linux-gnu", "linux_uio.c", 183),
    ],
)
def test_it_compiles_for_arm(tmp_path, target, example, machine):
    pytest.importorskip("ziglang", reason="needs the ziglang package, for its cross-compiler")
    (tmp_path / "all.c").write_text("".join(f'#include "{path}"\n' for path in SOURCES))
    for source in (tmp_path / "all.c", FOLDER / "examples" / example):
        command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *STRICT, "-c", source, "-o", "out.o"]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(tmp_path / "cache"))
        subprocess.run(command, cwd=tmp_path, env=os.environ | caches, check=True)
        # The ELF header's e_machine.
        assert (tmp_path / "out.o").read_bytes()[18] == machine
