"""The registers as a C header, from their one definition."""

from enum import Enum

from amaranet.hw.fields import members
from amaranet.hw.registers import COMMAND_SET_VERSION, CORE_STRIDE, MAGIC, REGISTERS, WINDOW_ALIGNMENT


def register_header() -> str:
    lines = [
        "/* Amaranet's registers: byte offsets, each of 32 bits. Generated; do not edit. */",
        "#ifndef AMARANET_REGISTERS_H",
        "#define AMARANET_REGISTERS_H",
        "",
        f"#define AMARANET_MAGIC 0x{MAGIC:08X}u",
        f"#define AMARANET_COMMAND_SET_VERSION {COMMAND_SET_VERSION}u",
        f"#define AMARANET_WINDOW_ALIGNMENT {WINDOW_ALIGNMENT}u",
        f"#define AMARANET_CORE_STRIDE 0x{CORE_STRIDE:X}u /* for the registers from IMAGE_ADDRESS on */",
    ]
    for each in REGISTERS.values():
        lines += ["", f"/* {each.meaning} */", f"#define AMARANET_REG_{each.name} 0x{each.offset:02X}u"]
        for member in members(each.layout) if each.layout else ():
            name = f"AMARANET_{each.name}_{member.name.upper()}"
            lines.append(f"#define {name}_MASK 0x{member.bits.highest << member.offset:X}u /* {member.bits.meaning} */")
            if member.kind is not bool:
                lines.append(f"#define {name}_SHIFT {member.offset}")
            if issubclass(member.kind, Enum):
                lines += [f"#define {name}_{value.name} {value.value}u" for value in member.kind]
    return "\n".join([*lines, "", "#endif", ""])
