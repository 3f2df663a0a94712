"""A cocotb test of your own on the whole accelerator. Give a name such as run.fst for a waveform."""

import sys

import cocotb
import numpy as np
from cocotb.task import bridge

import amaranet
from amaranet.firmware.driver import Driver
from amaranet.hw.memory_timing import MemoryTiming
from amaranet.sim.cocotb_device import CocotbDevice
from amaranet.sim.cocotb_runner import run_bench


@cocotb.test()
async def pooling_survives_a_stalling_memory(dut):
    device = await CocotbDevice.start(dut, MemoryTiming(stalls=0.3))
    image = np.random.default_rng(0).integers(-128, 128, (8, 8, 16), np.int8)
    layers = amaranet.Layers(image)
    layers.max_pool(2)

    # The driver blocks, as it would on a board, so it runs through cocotb's bridge.
    driver = await bridge(Driver)(device, layers.compile())
    outputs = await bridge(driver.run)({"input": image[None]})

    assert np.array_equal(outputs["output"][0], image.reshape(4, 2, 4, 2, 16).max(axis=(1, 3)))
    assert not device.model.violation
    cocotb.log.info("%d cycles", device.model.recording().cycles)


if __name__ == "__main__":
    run_bench(__file__, "default", wave=sys.argv[1] if sys.argv[1:] else None)
