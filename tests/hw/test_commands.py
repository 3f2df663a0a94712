from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amaranet.hw.commands import OPCODES, Queue, Tile, command_bytes, command_kind, decode, encode
from amaranet.hw.fields import members, pack, width_of
from amaranet.hw.registers import CORE_STRIDE, REGISTERS


def any_record(kind, **fixed):
    def any_value(member):
        if member.is_record:
            return any_record(member.kind)
        if issubclass(member.kind, (Enum, bool)):
            return st.from_type(member.kind)
        return st.integers(member.bits.lowest, member.bits.highest)

    return st.builds(kind, **{member.name: any_value(member) for member in members(kind)} | fixed)


@pytest.mark.parametrize("queue", Queue)
@given(data=st.data())
def test_a_command_decodes_to_itself(queue, data):
    command = data.draw(any_record(command_kind(queue), opcode=st.sampled_from(OPCODES[queue])))
    assert width_of(type(command)) <= 8 * command_bytes(queue)
    assert decode(queue, encode(command)) == command


def test_a_count_is_stored_less_one_and_nothing_is_cut_off():
    assert pack(Tile(groups=3, rows=4096)) == 2 | 4095 << 12
    for rows in (0, 4097):
        with pytest.raises(OverflowError, match=f"rows is {rows}, outside 1 to 4096"):
            pack(Tile(rows=rows))


def test_cleared_memory_is_no_command():
    with pytest.raises(ValueError, match="Opcode"):
        decode(Queue.IMAGE, bytes(64))


def test_registers_do_not_overlap():
    offsets = [register.offset for register in REGISTERS.values()]
    assert len(set(offsets)) == len(offsets)
    assert max(offsets) < CORE_STRIDE
