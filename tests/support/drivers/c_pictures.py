"""The C driver's pre-processing and decoders, on this machine or under QEMU, beside Python's."""

import shutil
import struct
import subprocess
from dataclasses import dataclass
from enum import IntFlag

import numpy as np
from PIL import Image

import amaranet
from amaranet.firmware.c_sources import FOLDER
from amaranet.firmware.format.buffers import Workspace
from amaranet.firmware.ports import to_tensor
from amaranet.vision.inputs.camera import Camera
from tests.support.drivers.c_binding import Status
from tests.support.drivers.c_build import BENCHES, SOURCES, STRICT

_ARM = "qemu-arm", "arm-linux-gnueabihf-gcc"
PROCESSORS = {
    "ARMv7-A": _ARM,
    "ARMv7-A without NEON": (*_ARM, "-DAMARANET_NO_NEON"),
    "RV32IM": (
        "qemu-riscv32",
        "riscv64-unknown-elf-gcc",
        "-march=rv32im",
        "-mabi=ilp32",
        "-Wl,--no-relax,--no-warn-rwx-segments",
    ),
}
"""Each one's emulator, and its compiler with flags."""
FORMATS = ("rgb", "bgr", "rgbx", "bgrx", "grey", "nv12", "nv21")
Step = IntFlag("Step", "FIT WRITE BOXES CLASSES")
BOX = np.dtype([("number", "<u4"), ("score", "<f4"), ("box", "<f4", 4), ("order", "<u8")])
GUESS = np.dtype([("number", "<u4"), ("score", "<f4")])


def missing_tools(processor):
    return [tool for tool in PROCESSORS[processor][:2] if not shutil.which(tool)]


def cross_build(processor, path):
    """Gives the command that runs the bench."""
    emulator, *compiler = PROCESSORS[processor]
    bare = "-O2", "-ffreestanding", "-nostdlib", "-static", "-fno-pie", "-fno-stack-protector"
    sources = BENCHES / "pictures.c", *SOURCES
    subprocess.run([*compiler, *STRICT, *bare, f"-I{FOLDER}", *sources, "-lgcc", "-o", path], check=True)
    return [emulator, path]


@dataclass(frozen=True)
class RawPicture:
    """`rows` are its bytes, with a row of them for each of the picture's and then each of its chroma's."""

    format: str
    size: tuple[int, int]
    rows: np.ndarray
    full_range: bool = False

    def image(self, folder):
        """As Python reads it."""
        height, width = self.size
        if self.format.startswith("nv"):
            self.rows.tofile(folder / "frame.yuv")
            return Camera(self.size, self.rows.shape[1], self.format, self.full_range).read(folder / "frame.yuv")
        raw = "L" if self.format == "grey" else self.format.upper()
        mode = "L" if raw == "L" else "RGB"
        return Image.frombytes(mode, (width, height), self.rows.tobytes(), "raw", raw, self.rows.shape[1]).convert(
            "RGB"
        )


def place_codes(memory, binding, values):
    """Writes a blob where the accelerator has it."""
    codes = to_tensor(binding.port, values).astype(np.int32)
    planes = [codes] if binding.port.tensor.dtype.planes == 1 else [(codes & 255) - 128, codes >> 8]
    for index, plane in enumerate(planes):
        first, steps = (
            binding.offset + binding.channel + index * binding.plane_bytes,
            (binding.row_bytes, binding.pixel_bytes, 1),
        )
        np.ndarray(codes.shape, np.int8, memory, first, steps)[...] = plane


def request(program, picture, steps, blobs=None, room=1000):
    """What the bench reads. `blobs` are those that a run has made."""
    content, plan = program.for_board().to_bytes(), Workspace(program)
    memory, workspace = bytearray(program.image_offset), bytearray(plan.size(program.batch, program.max_regions))
    for binding in program.segments[0].outputs if blobs else ():
        place_codes(memory, binding, blobs[binding.port.blob.name])
    for blob in program.outputs if blobs else ():
        values, offset = blobs[blob.name], plan.offsets[blob.name]
        if blob.per_region:
            offset = plan.frame_bytes + offset * program.max_regions
            struct.pack_into("<I", workspace, plan.state_bytes + plan.counts[blob.name], len(values))
        np.ndarray(values.shape, blob.dtype, workspace, plan.state_bytes + offset)[...] = values
    about = FORMATS.index(picture.format), *picture.size[::-1], picture.rows.shape[1], picture.full_range
    words = struct.pack("<9I", *about, len(content), picture.rows.size, steps, room)
    return b"".join([words, content, picture.rows.tobytes(), memory, workspace])


def answers(printed):
    """A status and bytes for the planning, and then for each step."""
    found = []
    while printed:
        status, size = struct.unpack_from("<2I", printed)
        found.append((Status(status), printed[8 : 8 + size]))
        printed = printed[8 + size :]
    return found


def ask(command, *arguments, **options):
    return answers(
        subprocess.run(command, input=request(*arguments, **options), stdout=subprocess.PIPE, check=True).stdout
    )


def blobs_of(program, inputs):
    """Every segment's outputs, from the NumPy reference."""
    blobs = dict(inputs)
    with amaranet.Runner(program, backend="numpy") as runner:
        for index in range(len(program.segments)):
            blobs |= runner.step(index, blobs)
    return blobs


def assert_same_boxes(content, expected, pixels=1e-2):
    found = np.frombuffer(content, BOX)
    assert found["number"].tolist() == [it.number for it in expected]
    np.testing.assert_allclose(found["score"], [it.score for it in expected], atol=1e-6)
    np.testing.assert_allclose(found["box"], np.reshape([it.box for it in expected], (-1, 4)), atol=pixels)
