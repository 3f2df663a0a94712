"""Classifies one input on a PYNQ board, with NumPy alone: python3 on_board.py amaranet.bit MODEL.anp INPUT.npy"""

import sys

import numpy as np

import amaranet
from amaranet.firmware.devices import open_device
from amaranet.firmware.driver import Driver

bitstream, model, tensor = sys.argv[1:]
program = amaranet.load(model)
with open_device(f"pynq:{bitstream}") as device:
    outputs = Driver(device, program).run({program.inputs[0].name: np.load(tensor)})
np.savez("outputs.npz", **outputs)
best = int(outputs[program.outputs[0].name].argmax())
print(f"class {best}", *program.labels[best : best + 1])
