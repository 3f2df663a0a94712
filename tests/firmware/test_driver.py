"""The driver on the Verilated RTL, with faults put into the program and the memory."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import amaranet
from amaranet import HardwareError, InputError
from amaranet.firmware.driver import Driver
from amaranet.hw.commands import Queue, Waits, command_bytes, encode
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.hw.registers import REGISTERS
from amaranet.sim.verilator_device import VerilatorDevice
from tests.hardware import NARROW, TINY, small_network


class Rig:
    def __init__(self, device):
        layers, values = small_network()
        self.device, self.inputs = device, {"input": values[None]}
        self.program = layers.compile(config=TINY, tiles={})
        self.segment = self.program.segments[0]
        self.driver = Driver(device, self.program)
        device.write_register(REGISTERS["WATCHDOG"].offset, 2000)

    def offset(self, queue, index):
        return self.segment.queues[queue].offset + index * command_bytes(queue)

    def change(self, queue, index, **fields):
        command = replace(self.program.command(self.segment, queue, index), **fields)
        self.device.write_memory(self.offset(queue, index), encode(command))

    def fails(self, message):
        """The bus must be left clean, and the next run right."""
        with pytest.raises(HardwareError, match=message):
            self.driver.run(self.inputs)
        assert self.device.model.idle
        self.device.model.fail(0, 0)
        self.device.write_memory(self.program.image_offset, self.program.image)
        self.check()

    def check(self):
        expected = amaranet.run(self.program, self.inputs, backend="numpy").outputs["output"]
        np.testing.assert_array_equal(self.driver.run(self.inputs)["output"], expected)
        assert not self.device.model.violation


@pytest.fixture(params=[MemoryTiming(), MemoryTiming(stalls=0.4, waits_for_both=True)], ids=["standard", "awkward"])
def rig(request):
    with closing(VerilatorDevice(TINY, request.param)) as device:
        yield Rig(device)


@pytest.mark.parametrize("queue", Queue)
def test_an_illegal_command_is_named(rig, queue):
    rig.device.write_memory(rig.offset(queue, 2), b"\0")
    rig.fails(f"a command is illegal, at command 2 of the {queue.name.lower()} queue")


@pytest.mark.parametrize("queue", [Queue.IMAGE, Queue.PARAMETERS, Queue.STORE])
def test_no_access_leaves_the_window(rig, queue):
    rig.change(queue, 3, memory_address=rig.program.memory_bytes // TINY.bus_bytes - 1, words=2)
    rig.fails(f"outside the program's memory, at command 3 of the {queue.name.lower()} queue")


@pytest.mark.parametrize("queue", [Queue.IMAGE, Queue.PARAMETERS, Queue.STORE])
def test_a_bus_error_names_its_command(rig, queue):
    spare = rig.program.memory_bytes
    rig.driver = Driver(rig.device, replace(rig.program, image=rig.program.image + bytes(4096)))
    rig.device.model.fail(spare, 4)
    rig.change(queue, 3, memory_address=spare // TINY.bus_bytes)
    rig.fails(f"answered with an error, at command 3 of the {queue.name.lower()} queue")


def test_a_bus_error_on_a_fetch_names_the_command_fetched(rig):
    rig.device.model.fail(rig.offset(Queue.COMPUTE, 5), 4)
    rig.fails("answered with an error, at command 5 of the compute queue")


def test_the_watchdog_stops_a_hang(rig):
    rig.change(Queue.COMPUTE, 1, waits=Waits(store=1_000_000))
    rig.fails(r"hung.* at command 1 of the compute queue \(CONVOLVE for layer 'conv0'\)")


def test_a_run_that_never_ends_is_stopped(rig):
    tile = rig.program.command(rig.segment, Queue.COMPUTE, 1).tile
    rig.driver = Driver(rig.device, rig.program, patience=10)
    rig.change(Queue.COMPUTE, 1, tile=replace(tile, rows=4096, columns=60000))
    rig.fails(r"had not ended after .* command 1 of the compute queue \(CONVOLVE for layer 'conv0'\)")


@pytest.mark.parametrize("cycles", [3, 60, 700, 2500])
def test_a_reset_in_mid_run_leaves_nothing_behind(rig, cycles):
    rig.check()
    rig.device.write_register(REGISTERS["CONTROL"].offset, 1)
    assert not rig.device.advance(cycles)
    rig.device.reset()
    rig.driver = Driver(rig.device, rig.program)
    rig.check()


def test_a_program_for_other_hardware_is_refused_field_by_field(rig):
    with pytest.raises(InputError, match="input_lanes is 16, not 8; bus_bytes is 4, not 8; image_cache_bytes is 2048"):
        Driver(rig.device, small_network()[0].compile(config=NARROW))


def test_a_board_needs_numpy_alone(tmp_path):
    amaranet.compile("digits").save(tmp_path / "digits.anp")
    script = """
import sys
before = set(sys.modules)
import amaranet, amaranet.firmware.driver
amaranet.load(sys.argv[1])
print(*sorted({name.split(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "digits.anp"], text=True)
    assert [name for name in printed.split() if not name.startswith("_")] == ["amaranet", "numpy"]
