"""Files that earlier releases wrote. If one stops opening, mend the reader: scripts/store_programs.py only adds."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import amaranet
from amaranet.compiler import graph
from amaranet.firmware.header import FORMAT_VERSION, HEADER
from amaranet.firmware.program import CLASSES, load_pack
from amaranet.inspecting import describe_program, disassembly
from amaranet.sim.verilator_device import VerilatorDevice
from tests.firmware.c_binding import CDriver, Status

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("file", ["program.anp", "pack.anp"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_version_runs_under_both_drivers(library, version, file):
    path = STORED / f"version_{version}" / file
    blobs = np.load(path.with_name("blobs.npz"))
    assert HEADER.unpack_from(path.read_bytes())[1] == version
    for program in load_pack(path).programs:
        inputs = {blob.name: blobs[f"{program.name}:{blob.name}"] for blob in program.inputs}
        result = amaranet.run(path, inputs, name=program.name, backend="verilator")
        assert result.report["bit_exact"] and result.report["cycles"] > 0
        with closing(VerilatorDevice(program.config)) as simulator:
            driver = CDriver(library, SimpleNamespace(to_bytes=path.read_bytes), simulator, name=program.name)
            assert driver.load() == Status.OK
            (from_c,) = driver.run([inputs])
        for blob in program.outputs:
            for outputs in result.outputs, from_c:
                np.testing.assert_allclose(outputs[blob.name], blobs[f"{program.name}:{blob.name}"], atol=1e-6)
        assert not any("ILLEGAL" in line for line in (*describe_program(program), *disassembly(program)))


def test_the_newest_files_hold_every_class_that_a_file_can():
    content = b"".join(path.read_bytes() for path in (STORED / f"version_{FORMAT_VERSION}").glob("*.anp"))
    layers = [kind for kind in vars(graph).values() if isinstance(kind, type) and issubclass(kind, graph.Layer)]
    absent = [kind.__name__ for kind in (*CLASSES, *layers) if f'"type":"{kind.__name__}"'.encode() not in content]
    assert absent == ["Layer"]
