"""Checks a board, from its registers to a layer. It needs NumPy alone: `python3 -m amaranet.doctor pynq:FILE.bit`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from amaranet.base.errors import AmaranetError, HardwareError, InputError, printable
from amaranet.compiler.backend import build_program
from amaranet.compiler.schedule.costs import Goal
from amaranet.firmware.devices import open_device
from amaranet.firmware.driver import Device, Driver, read_config
from amaranet.firmware.format.tensors import Tensor
from amaranet.firmware.serial_device import SerialDevice
from amaranet.hw.config import FEATURES, IDENTITY, PRESETS
from amaranet.hw.registers import REGISTERS, WINDOW_ALIGNMENT
from amaranet.hw.rounding import Rounding
from amaranet.ir import graph
from amaranet.ir.graph import bare_graph
from amaranet.sim.reference import evaluate_layer

_MEMORY_BYTES = 8192
_FRAMES = 2
"""A result that was left in the memory, or in a cache, cannot pass for both."""
_PATTERN_STEP = 0x9E37_79B9
"""It is odd, so no two words of a memory are alike, and about half of the bits change from each to the next."""


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: Literal["ok", "absent", "FAILED"]
    """What is absent is optional."""
    detail: str


def show(findings: Iterable[Diagnosis]) -> bool:
    """Prints each as it comes, and returns whether none failed."""
    healthy = True
    for finding in findings:
        print(printable(f"{finding.state:<8}{finding.subject:<20}{finding.detail}"), flush=True)
        healthy &= finding.state != "FAILED"
    return healthy


def check_device(device: Device) -> Iterator[Diagnosis]:
    """Each check rests on those before it, so the first that fails is the last."""
    whole_memory: list[tuple[str, Callable[[Any], str], str]] = [
        ("whole memory", _check_whole_memory, "the memory chip, its pins and its clock")
    ]
    for subject, check, suspects in (
        ("ID registers", _check_identity, "the bitstream, its clock and the registers' address"),
        ("register writes", _check_registers, "the link to the registers"),
        ("host to memory", _check_memory, "the link, the memory, and the cache's flush and invalidate"),
        *(whole_memory if isinstance(device, SerialDevice) else ()),
        ("accelerator's DMA", _check_copy, "the memory port's width and addresses, the cache, and the interrupt"),
        ("known layer", _check_layer, "timing closure, the clock and the power supply"),
    ):
        try:
            yield Diagnosis(subject, "ok", check(device))
        except AmaranetError as error:
            yield Diagnosis(subject, "FAILED", f"{error}. Check {suspects}.")
            return


def _check_identity(device: Device) -> str:
    config = read_config(device)
    if config.name in PRESETS:
        units = "vector units" if config.vector_units else "no vector units"
        return f"the {config.name} preset, with {config.macs_per_cycle} multipliers and {units}"
    return ", ".join(f"{name} = {str(getattr(config, name)).lower()}" for name in (*IDENTITY, *FEATURES))


def _check_registers(device: Device) -> str:
    watchdog = REGISTERS["WATCHDOG"]
    try:
        for value in (0x5555_5555, 0xAAAA_AAAA, 0x0123_4567):
            device.write_register(watchdog.offset, value)
            if (read := device.read_register(watchdog.offset)) != value:
                raise HardwareError(f"0x{value:08X} reads back as 0x{read:08X}")
    finally:
        device.write_register(watchdog.offset, watchdog.reset)
    return "all 32 bits read back"


def _check_memory(device: Device) -> str:
    address = device.allocate(_MEMORY_BYTES)
    if address % WINDOW_ALIGNMENT or address + _MEMORY_BYTES > 1 << 32:
        raise HardwareError(f"the memory at 0x{address:X} is not aligned to {WINDOW_ALIGNMENT} bytes within 32 bits")
    pattern = np.random.default_rng(0).integers(0, 256, _MEMORY_BYTES, np.uint8)
    device.write_memory(0, pattern.tobytes())
    # An older run's bytes would pass for the first write, but not for this one, which also starts and ends mid-word.
    part = slice(1021, 2051)
    pattern[part] ^= 0xFF
    device.write_memory(part.start, pattern[part].tobytes())
    _compare(np.frombuffer(device.read_memory(0, _MEMORY_BYTES), np.uint8), pattern, "bytes")
    return f"{_MEMORY_BYTES:,} bytes at 0x{address:08X} read back"


def _check_whole_memory(device: SerialDevice) -> str:
    """The board writes the words and sums them itself, since the line would take minutes to carry them."""
    everywhere = range(device.memory_bytes)
    pattern = (np.arange(len(everywhere) // 4, dtype=np.uint32) * np.uint32(_PATTERN_STEP)).astype("<u4")
    for words, step in ((pattern, _PATTERN_STEP), (~pattern, 2**32 - _PATTERN_STEP)):
        device.fill(everywhere, int(words[0]), step)
        if blocks := device.differing_blocks(0, words.tobytes()):
            first = blocks[0]
            found = np.frombuffer(device.read_memory(first.start, len(first)), "<u4")
            expected, fault = words[first.start // 4 : first.stop // 4], "read again, the first is right"
            if len(wrong := np.flatnonzero(found != expected)):
                fault = (
                    f"0x{first.start + 4 * wrong[0]:08X} holds 0x{found[wrong[0]]:08X}, not 0x{expected[wrong[0]]:08X}"
                )
            raise HardwareError(f"blocks of {sum(map(len, blocks)):,} bytes in all have errors; {fault}")
    repeats = f"; the line had errors, so {device.link.repeats} exchanges were repeated" * bool(device.link.repeats)
    return f"each bit of {len(everywhere):,} bytes holds a 0 and a 1{repeats}"


def _check_copy(device: Device) -> str:
    source, result = (Tensor(name, (8, 16, 16)) for name in ("input", "output"))
    _run(device, graph.MaxPool("copy", "MaxPool", (source,), result, graph.Window((1, 1))))
    return f"{_FRAMES} copies of {np.prod(source.shape):,} bytes are exact"


def _check_layer(device: Device) -> str:
    config, random = read_config(device), np.random.default_rng(1)
    inputs, outputs = config.input_lanes, config.output_lanes
    source, result = Tensor("input", (6, 6, inputs)), Tensor("output", (6, 6, outputs))
    weights = random.integers(-128, 128, (outputs, 3, 3, inputs), np.int16)
    # The sums then spread over most of int8, and few are clipped.
    multipliers = np.full(outputs, int(2**39 / (384 * inputs**0.5)), np.int64)
    bias, shifts = random.integers(-9999, 9999, outputs, np.int64), np.full(outputs, 39, np.int64)
    rule = graph.Requantisation(bias, multipliers, shifts, Rounding.HALF_EVEN, 0)
    window = graph.Window((3, 3), padding=(1, 1))
    cycles = _run(device, graph.Conv("convolution", "Conv", (source,), result, weights, window, 1, rule))
    return f"a 3x3 convolution on every multiplier is bit-exact with NumPy, in {cycles:,} cycles"


def _run(device: Device, layer: graph.Layer) -> int:
    """Compares the layer with the reference on random frames, and returns the cycles of the last."""
    (source,) = layer.inputs
    whole = bare_graph([layer], {"input": source}, {"output": layer.output})
    driver = Driver(device, build_program(whole, layer.name, Goal(read_config(device))))
    for values in np.random.default_rng(2).integers(-128, 128, (_FRAMES, *source.shape), np.int8):
        (outputs,), counters = driver.run_segment(0, [{"input": values}])
        _compare(outputs["output"], evaluate_layer(layer, values), "values")
    return counters.cycles


def _compare(found: np.ndarray, expected: np.ndarray, unit: str) -> None:
    if len(wrong := np.flatnonzero(found != expected)):
        first = wrong[0]
        raise HardwareError(
            f"{len(wrong):,} of {expected.size:,} {unit} are wrong; "
            f"number {first:,} is {found.flat[first]}, not {expected.flat[first]}"
        )


def _main(arguments: list[str]) -> int:
    try:
        if len(arguments) != 1 or arguments[0].startswith("-"):
            raise InputError("name one device: python3 -m amaranet.doctor pynq:FILE.bit")
        with open_device(arguments[0]) as device:
            return 0 if show(check_device(device)) else 1
    except AmaranetError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
