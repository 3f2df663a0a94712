"""Whatever used a device before, a frame gives its own program's outputs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import amaranet
from amaranet.firmware.allocation import Allocation
from amaranet.firmware.driver import Driver
from amaranet.sim.verilator_device import VerilatorDevice
from tests.support.hardware import TINY, small_network

NETWORKS = [small_network(seed) for seed in (0, 1)]
PROGRAMS = [layers.compile(config=TINY) for layers, _ in NETWORKS]
FRAMES = [values[None] for _, values in NETWORKS]


@pytest.fixture
def device():
    with closing(VerilatorDevice(TINY)) as device:
        yield device


def check(driver, program, frame):
    outputs = driver.run({"input": frame})
    for name, expected in amaranet.run(program, frame, backend="numpy").outputs.items():
        np.testing.assert_array_equal(outputs[name], expected)


@pytest.mark.parametrize("cycles", [1500, 100_000], ids=["while it runs", "once it has ended"])
@pytest.mark.parametrize("is_new", [False, True], ids=["the same driver", "a new one"])
def test_the_frame_after_an_interrupted_one_is_its_own(device, monkeypatch, cycles, is_new):
    def interrupted(_):
        assert device.advance(cycles) == (cycles > 1500)
        raise KeyboardInterrupt

    driver = Driver(device, PROGRAMS[0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device, "wait_for_interrupt", interrupted)
        driver.run({"input": FRAMES[0]})
    check(Driver(device, PROGRAMS[0]) if is_new else driver, PROGRAMS[0], FRAMES[1])


@pytest.mark.parametrize("threads", [1, 2])
def test_two_programs_take_turns(device, threads):
    drivers = [Driver(device, program) for program in PROGRAMS]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(check, drivers * 3, PROGRAMS * 3, FRAMES * 3))


def test_a_program_that_has_the_device_to_itself_is_loaded_once(device):
    driver, device.allocate, write, sizes = Driver(device, PROGRAMS[0]), None, device.write_memory, []
    device.write_memory = lambda offset, content: sizes.append(len(content)) or write(offset, content)
    for frame in FRAMES:
        check(driver, PROGRAMS[0], frame)
    assert len(sizes) == 2 and len(PROGRAMS[0].image) not in sizes


def test_an_allocation_that_has_lost_its_blobs_says_so(device):
    allocation = Allocation(device, PROGRAMS[0])
    allocation.frames[0]["input"] = FRAMES[0]
    other = Allocation(device, PROGRAMS[1])
    with pytest.raises(amaranet.InputError, match="another program has taken"):
        allocation.run()
    other.frames[0]["input"] = FRAMES[1]
    other.run()
