"""A LiteX SoC whose own CPU classifies pictures with Amaranet. docs/litex.md describes it.

python classifier.py sim
python classifier.py sim model.anp -i cat.jpg -i dog.jpg
python classifier.py ulx3s model.anp -i cat.jpg
"""

import argparse
import logging
import os
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

import socs
from litex.build.sim.config import SimConfig
from litex.soc.cores.cpu import CPU_GCC_TRIPLE_RISCV32
from litex.soc.integration.builder import Builder

import amaranet
from amaranet.builtin.model import DATA
from amaranet.firmware.format.segments import HostSegment
from amaranet.hw.config_file import load_config
from amaranet.litex import add_driver
from amaranet.sim.bench.toolchain import find_toolchain
from amaranet.vision.inputs.camera import MOST_SIDE
from amaranet.vision.inputs.images import read_image
from amaranet.vision.picture_axes import picture_axes

FIRMWARE = Path(__file__).resolve().parent / "firmware"


def check_program(program, config):
    """What the firmware would refuse is better refused before a build."""
    if differences := program.other_sizes(config):
        raise amaranet.InputError(
            f"{program.name} is for other hardware than {config.name} ({'; '.join(differences)}): "
            "give the same --config here as to `amaranet compile`"
        )
    program.check_features(config, config.name)
    takes_a_picture = len(program.inputs) == 1 and picture_axes(program.inputs[0])
    if program.task != "classify" or len(program.outputs) != 1 or not takes_a_picture:
        raise amaranet.InputError(f"{program.name} is not a classifier of one picture, which this firmware needs")
    if nodes := [node for segment in program.segments if isinstance(segment, HostSegment) for node in segment.nodes]:
        raise amaranet.InputError(
            f"{program.name} has operators that only a PC can run, such as {nodes[0].name!r} ({nodes[0].reason}). "
            "Compile with --outputs to cut them off or, if they were moved there for accuracy, with --precision int8"
        )


def write_assets(folder, program, pictures):
    """The firmware gets each picture at its own size, as a camera would give it."""
    records = []
    for path in pictures:
        picture, name = read_image(path), path.name.encode("ascii", "replace")[:63]
        if max(picture.size) > MOST_SIDE:
            raise amaranet.InputError(
                f"{path}: has a side of more than {MOST_SIDE:,} pixels, which is the C driver's most"
            )
        pixels = picture.tobytes()
        records += [struct.pack("<II64s", *picture.size, name), pixels, bytes(-len(pixels) % 4)]
    assets = {"program": program.for_board().to_bytes(), "pictures": b"".join(records)}
    size = sum(map(len, assets.values()))
    _check_room("the program and the pictures", size, "flash", socs.FLASH.total_size - socs.FIRMWARE_OFFSET)
    _check_room("the program, its buffers and the pictures", size + program.buffers().size, "SDRAM", 32 << 20)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in assets.items():
        (folder / f"firmware_{name}.bin").write_bytes(content)


def _check_room(what, size, memory, memory_bytes):
    # The rest is for the code, the stack and the scratch.
    if size > (room := memory_bytes - (512 << 10)):
        raise amaranet.InputError(f"{what} take {size:,} bytes, and the {memory} has room for {room:,}")


def build(soc, folder, sources=FIRMWARE, **options):
    """Compiles the BIOS and the firmware, which it returns, and writes the gateware's sources and scripts."""
    builder = Builder(soc, output_dir=folder)
    add_driver(builder)
    builder.add_software_package("classifier", str(sources))
    builder.build(run=False, **options)
    return (folder / "software/classifier/classifier.bin").read_bytes()


def simulate(folder, config, sources=FIRMWARE, **options):
    # A memory's model takes its content when it is made, and the firmware needs the SoC's headers first.
    firmware = build(socs.simulated(config, b"", **options), folder, sources, build=False)
    soc, gateware = socs.simulated(config, firmware, **options), folder / "gateware"
    # LiteX always compiles for waveforms and for a debugger, which would double the time that this takes.
    (gateware / "no_waves.vlt").write_text("`verilator_config\ntracing_off\n")
    soc.platform.sources.insert(0, ("no_waves.vlt", "verilog", "work"))
    setup = SimConfig(default_clk="sys_clk", default_clk_freq=socs.CLOCK_HZ)
    setup.add_module("serial2console", "serial")
    build(soc, folder, sources, sim_config=setup, opt_level="'O1 -g0'", jobs=os.cpu_count())

    environment = dict(os.environ)
    if prefix := find_toolchain().prefix:
        # Amaranet's Verilator comes with a compiler, but that cannot see the system's libevent and json-c.
        environment["PATH"] += f"{os.pathsep}{prefix / 'bin'}"
        environment["MAKEFLAGS"] = "-s CXX=c++ LINK=c++ AR=ar"
    subprocess.run(["bash", "build_sim.sh"], cwd=gateware, env=environment, check=True)
    # With the terminal for its input, it would turn the echo off and leave it so.
    with subprocess.Popen(["obj_dir/Vsim"], cwd=gateware, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as simulator:
        simulator.stdin.close()
        is_done = False
        for line in simulator.stdout:
            print(line.decode(errors="replace"), end="", flush=True)
            is_done |= line.strip().startswith(b"done, after")
    if simulator.returncode or not is_done:
        raise amaranet.HardwareError("the firmware did not classify every picture; its last lines say why")


def build_ulx3s(folder, config, *, firmware_only=False, yowasp=False):
    soc, gateware = socs.ulx3s(config), folder / "gateware"
    firmware = build(soc, folder, build_name="ulx3s", timingstrict=True)
    (folder / "firmware.fbi").write_bytes(socs.flash_image(firmware))
    if not firmware_only:
        _build_bitstream(soc, gateware, yowasp)
        print(f"Wrote {gateware / 'ulx3s.bit'}.")
    print(f"Wrote {folder / 'firmware.fbi'}.")


def _build_bitstream(soc, gateware, yowasp):
    script = (gateware / "build_ulx3s.sh").read_text()
    if yowasp:
        # These run in a sandbox that hides some folders, so every source goes beside the script.
        for source in {gateware / path for path, *_ in soc.platform.sources} - set(gateware.iterdir()):
            shutil.copy(source, gateware)
        commands = gateware / "ulx3s.ys"
        commands.write_text(re.sub(r"(?m)^read_verilog .*/", "read_verilog ", commands.read_text()))
        script = re.sub(r"(?m)^(?=yosys|nextpnr|ecppack)", "yowasp-", script)
    if subprocess.run(["bash", "-c", script], cwd=gateware).returncode:
        raise amaranet.ToolError("no bitstream was made; the lines above say why")


def find_tools():
    """LiteX runs python3, meson and ninja by name, and this environment has them."""
    os.environ["PATH"] = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"


def check_tools(arguments):
    """LiteX would find that one is missing only after a minute of building."""
    needed = {"make": "apt install make"}
    if not any(shutil.which(f"{triple}-gcc") for triple in (os.getenv("LITEX_ENV_CC_TRIPLE"), *CPU_GCC_TRIPLE_RISCV32)):
        needed["riscv64-unknown-elf-gcc"] = "apt install gcc-riscv64-unknown-elf"
    if arguments.target == "sim":
        needed["c++"] = "apt install g++ libevent-dev libjson-c-dev"
    elif not arguments.firmware_only:
        advice = "pip install '.[synth]'" if arguments.yowasp else "install it, or use the synth extra's with --yowasp"
        needed |= {"yowasp-" * arguments.yowasp + tool: advice for tool in ("yosys", "nextpnr-ecp5", "ecppack")}
    for tool, advice in needed.items():
        if not shutil.which(tool):
            raise amaranet.ToolError(f"{tool} is not on PATH: {advice}")


def main():
    parser = argparse.ArgumentParser(description="Builds a LiteX SoC that classifies pictures by itself.")
    parser.add_argument("target", choices=["sim", "ulx3s"])
    parser.add_argument("program", nargs="?", type=Path, help="from `amaranet compile`; the default is digits")
    parser.add_argument("-i", "--input", type=Path, action="append", help="a picture; give it once for each")
    parser.add_argument("-o", "--output", type=Path, help="the default is out/litex_TARGET")
    parser.add_argument("--config", default="small", help="the accelerator's preset or file")
    parser.add_argument("--name", help="picks one model of a pack")
    parser.add_argument("--from-flash", action="store_true", help="sim: boot as the board does, which is slower")
    parser.add_argument("--firmware-only", action="store_true", help="ulx3s: make no bitstream")
    parser.add_argument("--yowasp", action="store_true", help="ulx3s: use the synth extra's Yosys and nextpnr")
    arguments = parser.parse_args()
    if arguments.program and not arguments.input:
        parser.error("a program of your own needs a picture: give -i")
    folder = (arguments.output or Path(f"out/litex_{arguments.target}")).resolve()
    if odd := re.search(r"[^\w./+@-]", str(folder)):
        parser.error(f"LiteX's makefiles cannot build in {folder}, which has {odd[0]!r} in it: give another -o")
    if arguments.from_flash if arguments.target == "ulx3s" else arguments.firmware_only or arguments.yowasp:
        parser.error("--from-flash goes with sim, and --firmware-only and --yowasp go with ulx3s")

    config = load_config(arguments.config)
    if arguments.program:
        program = amaranet.load(arguments.program, arguments.name)
    else:
        program = amaranet.compile("digits", config=config)
    check_program(program, config)
    write_assets(folder, program, arguments.input or [DATA / "digit.png"])
    find_tools()
    check_tools(arguments)
    if arguments.target == "sim":
        simulate(folder, config, from_flash=arguments.from_flash)
    else:
        build_ulx3s(folder, config, firmware_only=arguments.firmware_only, yowasp=arguments.yowasp)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    try:
        main()
    except (amaranet.AmaranetError, subprocess.CalledProcessError, OSError) as error:
        sys.exit(f"error: {error}")
