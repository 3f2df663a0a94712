"""The C driver on damaged programs, under the address and undefined-behaviour sanitisers."""

import os
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import amaranet
from amaranet.firmware.format.header import FORMAT_VERSION, HEADER
from amaranet.firmware.format.program import load_program
from tests.support.drivers import c_programs, port_programs
from tests.support.drivers.c_binding import Status
from tests.support.drivers.c_build import BENCHES, SOURCES, build, compiler
from tests.support.hardware import TINY
from tests.support.task_models import ssd_levels

SANITISERS = ["-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# The leak checker needs ptrace, which containers often deny, and the driver allocates nothing.
ENVIRONMENT = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
ROUNDS = os.environ.get("AMARANET_CORRUPTION_ROUNDS", "2000")
STORED_PACK = Path(__file__).parent / "stored" / f"version_{FORMAT_VERSION}" / "pack.anp"


def with_anchors():
    frames = np.random.default_rng(0).uniform(0, 255, (8, 3, 32, 32)).astype(np.float32)
    with TemporaryDirectory() as folder:
        model = ssd_levels(Path(folder, "ssd.onnx"))
        return amaranet.compile(model, config=TINY, task="ssd", calibrate=frames, precision="int8")


PROGRAMS = {
    "regions": c_programs.two_stages,
    "recurrent": lambda: c_programs.recurrent("lstm options")[0],
    "state": lambda: replace(load_program(STORED_PACK, "integer_lstm"), reset_every=2),
    "boxes": lambda: load_program(STORED_PACK, "boxes"),
    "anchors": with_anchors,
    "host": c_programs.sandwich,
    "float16": lambda: replace(c_programs.with_ports("float16", (2, 0, 1), by_channel=True), labels=("a", "b")),
    "wide": lambda: replace(port_programs.with_codes("uint16", "int64", scale=1.0), needs_vector_units=True),
    "softmax": lambda: c_programs.softmax_alone((2, 5, 3), "uint8", axis=1, scale=1 / 256, zero_point=-128),
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitised")
    probe = [compiler(), *SANITISERS, "-xc", "-", "-o", folder / "probe"]
    if (
        subprocess.run(probe, input=b"int main(void) { return 0; }", capture_output=True).returncode
        or subprocess.run([folder / "probe"], env=ENVIRONMENT, capture_output=True).returncode
    ):
        pytest.skip("the C compiler's sanitisers are not installed, or do not run here")
    return build(folder / "corrupt", *SANITISERS, BENCHES / "corrupt.c", *SOURCES)


@pytest.mark.parametrize("name", [pytest.param(it, marks=[pytest.mark.slow] * (it == "anchors")) for it in PROGRAMS])
def test_no_damage_makes_the_driver_misbehave(bench, tmp_path, name):
    content = PROGRAMS[name]().for_board().to_bytes()
    (tmp_path / "program.anp").write_bytes(content)
    (tables_end,) = struct.unpack_from("<I", content, HEADER.size)
    command = [bench, tmp_path / "program.anp", str(tables_end), ROUNDS]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    endings = dict(zip(Status, map(int, done.stdout.split()), strict=True))
    # The damage must get past the checksum, and some of it past the parser too.
    assert min(endings[Status.MALFORMED], endings[Status.OK]) > 500
    assert min(endings[Status.TRUNCATED], endings[Status.BAD_CHECKSUM]) > 50
