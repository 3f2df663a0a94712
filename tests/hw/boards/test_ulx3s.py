"""The real serial driver against the Verilog of the ULX3S's bitstream, through a terminal and the UART's pins."""

import json
import random
import struct
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import amaranet
from amaranet.cli import main
from amaranet.doctor import check_device
from amaranet.firmware import serial_link
from amaranet.firmware.driver import Driver
from amaranet.firmware.serial_device import SerialDevice
from amaranet.firmware.serial_link import Request
from amaranet.hw import sdram_chip
from amaranet.hw.boards import ulx3s
from amaranet.hw.boards.serial_protocol import REGISTERS_ADDRESS, Operation
from amaranet.hw.boards.serial_system import SerialSystem
from amaranet.hw.config import KIB, PRESETS
from amaranet.hw.registers import REGISTERS
from amaranet.hw.verilog.conversion import component_verilog
from amaranet.sim.ulx3s import build_board, terminal
from tests.support.hardware import NARROW, TINY, small_network

pytest.importorskip("litedram", reason="needs the synth extra")
serial = pytest.importorskip("serial", reason="needs the serial extra")

CONFIG = ulx3s.board_config(PRESETS["small"])
NO_SDRAM = """
module ulx3s(input clk25, rx, output tx, led_ready, led_busy, sdram_clk_en, sdram_cs, sdram_ras, sdram_cas, sdram_we,
             output [1:0] sdram_ba, sdram_dqm, output [12:0] sdram_a, inout [15:0] sdram_dq);
  pll clock(.clkin(clk25), .locked(led_ready));
  serial_system system(.clk(clk25), .rst(!led_ready), .rx, .tx, .busy(led_busy));
  assign {sdram_clk_en, sdram_cs, sdram_dqm} = '1, sdram_dq = led_ready || !led_busy ? 'z : 0;
endmodule
"""


@pytest.fixture(scope="module")
def board():
    return build_board(CONFIG)


@pytest.fixture(autouse=True)
def patient_host(monkeypatch):
    """A busy machine may stop the simulator for longer than a board is ever silent."""
    monkeypatch.setattr(serial_link, "_SILENCE_SECONDS", 30)


@contextmanager
def opened(board, **conditions):
    with board.power_up(**conditions) as (port, process), closing(SerialDevice(port)) as device:
        yield device
        assert process.poll() is None


def tap(device, sent=lambda content: content, received=lambda content: content):
    """Passes all that is on the line through these functions. Gives the list of the writes."""
    port, writes = device.link._port, []
    write, read = port.write, port.read
    port.write = lambda content: writes.append(content) or write(sent(content))
    port.read = lambda size: (content := read(size)) and (received(content) or port.read(1))
    return writes


def check_frames(driver, program, values, count=1):
    for frame in range(count):
        inputs = np.roll(values, frame)[None]
        outputs = driver.run({"input": inputs})
        for name, expected in amaranet.run(program, inputs, backend="numpy").outputs.items():
            np.testing.assert_array_equal(outputs[name], expected)


def test_digits_runs_through_the_pins_as_it_was_predicted_to(board, tmp_path):
    with board.power_up() as (port, _), pytest.raises(SystemExit, match="0"):
        main(["run", "digits", "--device", f"serial:{port}", "-o", str(tmp_path)])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["backend"], report["config"], report["clock_mhz"]) == ("device", "small", CONFIG.clock_mhz)
    assert report["bit_exact"] and report["memory"]["sdram"] and report["device_seconds"] > report["sim_seconds"] == 0
    assert report["predicted_cycles"] == pytest.approx(report["cycles"], rel=0.01)
    with np.load(tmp_path / "outputs.npz") as outputs:
        for name, expected in amaranet.run("digits", backend="numpy").outputs.items():
            np.testing.assert_array_equal(outputs[name], expected)


def test_a_frame_is_one_round_trip_and_weights_are_sent_once(board):
    layers, values = small_network()
    program = layers.compile(config=CONFIG)
    with opened(board) as device:
        writes = tap(device)
        driver = Driver(device, program)
        assert sum(map(len, writes)) > len(program.image)
        writes.clear()
        check_frames(driver, program, values, 3)
        assert len(writes) == 3 and all(len(write) < 1.1 * values.size + 600 for write in writes)

        writes.clear()
        Driver(device, program)
        assert sum(map(len, writes)) < 800 < len(program.image) / 2
        device.write_memory(program.image_offset + 8, b"junk")
        check_frames(Driver(device, program), program, values)


@pytest.mark.parametrize(("baud_error", "round_trip_ns"), [(-0.03, 3), (0.03, 9)])
def test_memory_keeps_every_byte_in_every_bank_and_on_every_address_pin(board, baud_error, round_trip_ns):
    content = bytes(range(256)) * 2
    with opened(board, baud_error=baud_error, round_trip_ns=round_trip_ns) as device:
        assert device.memory_bytes == 32 * KIB * KIB
        # Each lies across two rows, and starts and ends within a word.
        edges = [3 * KIB, *(1 << bit for bit in range(10, 25))]
        places = {edge - 5: content[index * 16 :][:16] for index, edge in enumerate(edges)}
        for offset, piece in places.items():
            device.write_memory(offset - 3, b"..." + bytes(len(piece)) + b"!")
            device.write_memory(offset, piece)
        for offset, piece in places.items():
            assert device.read_memory(offset - 3, len(piece) + 4) == b"..." + piece + b"!"
        assert device.link.repeats == 0


def test_the_chip_is_refreshed_in_time(board):
    with opened(board) as device:
        assert not device.wait_for_interrupt(int(0.065 * CONFIG.clock_mhz * 1e6))


def test_the_chip_needs_the_start_up(board, capfd):
    with board.power_up(clock_error=0.05) as (_, process):
        assert process.wait() == 1
    assert "before the pause" in capfd.readouterr().err


def doctor(device):
    return {finding.subject: (finding.state, finding.detail) for finding in check_device(device)}


def test_the_doctor_passes_the_board(board):
    """benchmarks/ulx3s.py runs it on all of the memory."""
    with opened(board) as device:
        device.memory_bytes = 40 * KIB
        findings = doctor(device)
    assert [state for state, _ in findings.values()] == ["ok"] * 6 and "40,960 bytes" in findings["whole memory"][1]


@pytest.mark.parametrize("stuck", [0, 1])
def test_the_doctor_finds_a_stuck_bit(board, monkeypatch, stuck):
    def fill(span, first, increment):
        SerialDevice.fill(device, span, first, increment)
        (word,) = struct.unpack("<I", device.read_memory(0x4010, 4))
        device.write_memory(0x4010, struct.pack("<I", word & ~0x200 | stuck << 9))

    monkeypatch.setattr("amaranet.doctor._check_memory", lambda device: "")
    with opened(board) as device:
        device.memory_bytes, device.fill = 17 * KIB, fill
        state, detail = doctor(device)["whole memory"]
    assert state == "FAILED" and "1,024 bytes in all have errors; 0x00004010 holds" in detail


@pytest.mark.parametrize(
    "unfinished",
    [
        b"\x00\x09\x00\x01\x00\x00\x00\x00\x00\x55\xdb",
        serial_link._frame(Request(Operation.READ, 0, 1 << 23), 0),
        serial_link._frame(Request(Operation.FILL, 0, 1 << 28, bytes(8)), 0),
        serial_link._frame(Request(Operation.WAIT, 0, 1 << 28), 0),
        serial_link._frame(Request(Operation.WRITE, 0, 5, bytes(8)), 0),
    ],
    ids=["half a request", "a long read", "a long fill", "a long wait", "too few words"],
)
def test_a_host_that_died_does_not_confuse_the_next(board, unfinished):
    with board.power_up() as (port, _):
        Path(port).write_bytes(unfinished)
        with closing(SerialDevice(port)) as device:
            assert device.clock_mhz == CONFIG.clock_mhz and device.link.repeats == 0


def test_a_run_that_was_left_going_is_stopped(board):
    layers, values = small_network()
    program = layers.compile(config=CONFIG)
    with board.power_up() as (port, _):
        with closing(SerialDevice(port)) as device:
            device.write_register(REGISTERS["WATCHDOG"].offset, 0)
            driver = Driver(device, program)
            check_frames(driver, program, values)
            # With no loads, the array waits for ever.
            device.write_register(REGISTERS["PARAMETERS_LENGTH"].offset, 0)
            device.write_register(REGISTERS["CONTROL"].offset, 1)
            assert device.read_register(REGISTERS["STATUS"].offset) == 1
        with closing(SerialDevice(port)) as device:
            check_frames(Driver(device, program), program, values)


def damaging(seed, every):
    """Flips, loses or adds a byte now and then. It spares the ends, where a lost fence would cost a time-out."""
    chance = random.Random(seed)

    def damage(content):
        pieces = [bytes([octet]) for octet in content]
        for index in range(len(content) - 24):
            if chance.random() < 1 / every:
                flipped = bytes([content[index] ^ 1 << chance.randrange(8)])
                pieces[index] = chance.choice([flipped, b"", pieces[index] + b"\xc0", pieces[index] + b"\xdb"])
        return b"".join(pieces)

    return damage


def test_a_noisy_line_changes_no_answer_and_no_other_byte(board):
    layers, values = small_network()
    program = layers.compile(config=CONFIG)
    with opened(board) as device:
        device.fill(beyond := range(program.memory_bytes, 64 * KIB), 0, 0)
        tap(device, damaging(0, 1500))
        check_frames(Driver(device, program), program, values, 4)
        assert device.link.repeats > 2
        assert not device.differing_blocks(program.image_offset, program.image + bytes(len(beyond)))


def test_no_damaged_byte_of_a_write_has_any_effect_nor_has_what_follows(board):
    watchdog = REGISTERS["WATCHDOG"]
    write = Request(Operation.WRITE, REGISTERS_ADDRESS + watchdog.offset, 1, b"\x01\x02\x03\x04")
    with opened(board) as device:
        device.link.exchange()
        sequence = device.link._sequence
        whole, following = (serial_link._frame(write, sequence + later) for later in (0, 1))
        for index in range(len(whole)):
            device.link._port.write(whole[:index] + bytes([whole[index] ^ 4]) + whole[index + 1 :] + following)
        assert device.read_register(watchdog.offset) == watchdog.reset
        device.link._port.write(serial_link._frame(write, sequence + 1))
        device.link._sequence += 1
        assert device.read_register(watchdog.offset) == 0x04030201


def test_only_the_replies_that_were_lost_are_asked_for_again(board):
    content, heard = random.Random(0).randbytes(3 * KIB), bytearray()

    def lose_a_byte(received):
        heard.extend(received)
        return received[1:] if len(heard) - len(received) < 1500 <= len(heard) else received

    with opened(board) as device:
        device.load(0, content)
        tap(device, received=lose_a_byte)
        assert device.read_memory(0, len(content)) == content
        assert device.link.repeats == 1 and 4 * KIB < len(heard) < 5.5 * KIB


def test_a_lost_fence_does_not_start_the_run_again(board, monkeypatch):
    layers, values = small_network()
    program = layers.compile(config=CONFIG)
    with opened(board) as device:
        driver = Driver(device, program)
        device.link._port.timeout = 0.5
        monkeypatch.setattr(serial_link, "_MOST_SILENCES", 100)
        writes = tap(device, lambda content: content[:-3] if len(writes) == 1 else content)
        check_frames(driver, program, values)
        assert len(writes) > 1 and max(map(len, writes[1:])) < 40


def test_a_line_that_always_fails_is_given_up_and_can_be_used_again(board):
    with opened(board) as device:
        device.load(0, b"kept")
        writes = tap(device, lambda content: content.replace(b"data", b"date"))
        device.write_memory(0, b"data")
        with pytest.raises(amaranet.HardwareError, match="corrupted on the serial line, in 8 tries"):
            device.read_memory(0, 4)
        assert len(writes) == 8 and device.read_memory(0, 4) == b"kept"


def test_a_board_that_is_reset_in_use_is_noticed_and_loaded_again(board):
    layers, values = small_network()
    program = layers.compile(config=CONFIG)
    with opened(board) as device:
        driver = Driver(device, program)
        device.write_register(REGISTERS["SIZE"].offset, 0)
        device.load(program.image_offset, bytes(64))
        device.link._port.write(serial_link._frame(Request(Operation.RESET), device.link._sequence - 1000))
        with pytest.raises(amaranet.HardwareError, match="was reset"):
            check_frames(driver, program, values)
        check_frames(driver, program, values)


def test_what_does_not_suit_the_board_is_refused(board):
    layers, values = small_network()
    program = layers.compile(config=CONFIG)
    with opened(board) as device:
        with pytest.raises(amaranet.InputError, match="output_lanes is 4, not 8"):
            Driver(device, layers.compile(config=TINY))
        with pytest.raises(amaranet.InputError, match="has 33,554,432"):
            Driver(device, replace(program, image=bytes(sdram_chip.BYTES)))
        device.allocate = lambda size: sdram_chip.BYTES
        with pytest.raises(amaranet.HardwareError, match="answered with an error"):
            Driver(device, program).run({"input": values[None]})


def test_another_board_can_have_block_ram():
    system = component_verilog(SerialSystem(ulx3s.board_config(NARROW), 48 * KIB), "serial_system")
    with opened(build_board(NARROW, {"ulx3s.v": system + NO_SDRAM})) as device:
        assert (device.memory_bytes, device.memory_kind) == (48 * KIB, "standard")
        assert [state for state, _ in doctor(device).values()] == ["ok"] * 6
        device.memory_bytes = 64 * KIB
        assert doctor(device)["whole memory"][0] == "FAILED"


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        replace(NARROW, clock_mhz=75),
        replace(NARROW, bus_bytes=16, input_lanes=16, output_lanes=16, gpool_channels=32, clock_mhz=50),
    ],
    ids=lambda config: f"{config.bus_bytes} bytes at {config.clock_mhz:g} MHz",
)
@pytest.mark.parametrize("round_trip_ns", [3, 9])
def test_wider_buses_and_slower_clocks_work_too(config, round_trip_ns):
    layers, values = small_network()
    program = layers.compile(config=config)
    with opened(build_board(config), round_trip_ns=round_trip_ns) as device:
        device.memory_bytes = 40 * KIB
        assert [state for state, _ in doctor(device).values()] == ["ok"] * 6
        check_frames(Driver(device, program), program, values, 2)


def test_a_port_with_no_board_is_named_and_has_its_latency_lowered(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(serial_link, "_SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(serial.Serial, "set_low_latency_mode", lambda port, low: asked.append(low))
    with terminal() as (_, port), pytest.raises(amaranet.HardwareError, match="bitstream loaded"):
        SerialDevice(port)
    assert asked == [True]
    with pytest.raises(amaranet.InputError, match="cannot be opened"):
        amaranet.run("digits", device=f"serial:{tmp_path / 'absent'}")


@pytest.mark.parametrize("chatter", [b"$GPGGA,", b"\xc0"])
def test_a_port_with_something_else_is_named(monkeypatch, chatter):
    monkeypatch.setattr(serial.Serial, "read", lambda port, size: chatter * 50)
    with terminal() as (_, port), pytest.raises(amaranet.HardwareError, match="not Amaranet's UART bridge"):
        SerialDevice(port)


def test_every_port_has_its_pin(tmp_path):
    ulx3s.write_sources(CONFIG, tmp_path)
    lines = (tmp_path / "ulx3s.lpf").read_text().splitlines()
    sites = {line.split('"')[1]: line.split('"')[3] for line in lines if line.startswith("LOCATE")}
    ports = (tmp_path / "ulx3s.v").read_text().partition("(")[2].partition(")")[0].split(", ")
    assert {name.partition("[")[0] for name in sites} == set(ports) and len(set(sites.values())) == 6 + 39
    named = ("clk25", "rx", "tx", "sdram_clk", "sdram_a[10]", "sdram_dq[15]", "sdram_dqm[1]")
    assert [sites[name] for name in named] == ["G2", "M1", "L4", "F19", "N19", "J17", "E20"]


def test_a_configuration_for_another_family_is_refused():
    with pytest.raises(amaranet.InputError, match="pack_products = false and ultra_ram = false"):
        ulx3s.board_config(PRESETS["large"])
