"""The C driver's files. `python -m amaranet.firmware.c_sources` brings the two generated headers up to date."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from amaranet.firmware.format.file_layout import (
    BLOB_ALIGNMENT,
    HARDWARE,
    ROWS,
    Fit,
    Function,
    Kind,
    Operation,
    Type,
    pack_row,
)
from amaranet.firmware.format.header import FORMAT_VERSION, HEADER, MAGIC
from amaranet.firmware.format.heads import BoxForm, Trait
from amaranet.firmware.format.launches import MOST_MEMORY_BITS
from amaranet.firmware.host.pooling import FURTHEST_PIXEL, MOST_SAMPLES
from amaranet.hw.commands import Queue, command_bytes
from amaranet.hw.registers import Activity
from amaranet.hw.verilog.references import register_header

FOLDER = Path(__file__).parent / "c"
_C_TYPES = {"I": "uint32_t", "i": "int32_t", "f": "float"}


def driver_files() -> dict[str, bytes]:
    """By path within the driver's folder."""
    return {path.relative_to(FOLDER).as_posix(): path.read_bytes() for path in sorted(FOLDER.rglob("*.[ch]"))}


def generated_headers() -> dict[str, str]:
    return {"amaranet_registers.h": register_header(), "amaranet_format.h": _format_header()}


def _format_header() -> str:
    lines = [
        "/* The tables of Amaranet's program file: little-endian 32-bit words. Generated; do not edit. */",
        "#ifndef AMARANET_FORMAT_H",
        "#define AMARANET_FORMAT_H",
        "",
        "#include <stdint.h>",
        "",
        f"#define AMARANET_FILE_MAGIC {{{', '.join(f'0x{byte:02X}' for byte in MAGIC)}}}",
        f"#define AMARANET_FORMAT_VERSION {FORMAT_VERSION}u",
        f"#define AMARANET_HEADER_BYTES {HEADER.size}u",
        f"#define AMARANET_BLOB_ALIGNMENT {BLOB_ALIGNMENT}u",
        f"#define AMARANET_MOST_SAMPLES {MOST_SAMPLES}",
        f"#define AMARANET_MOST_MEMORY_BITS {MOST_MEMORY_BITS}",
        f"#define AMARANET_FURTHEST_PIXEL {FURTHEST_PIXEL}",
        f"#define AMARANET_COMMAND_BYTES {{{', '.join(str(command_bytes(queue)) for queue in Queue)}}}",
        "",
        "/* The ID registers that a root's `hardware` may name. */",
        f"#define AMARANET_HARDWARE_FIELDS {len(HARDWARE)}",
        "#define AMARANET_HARDWARE { \\",
        *(f'    {{"{name}", AMARANET_REG_{name.upper()}}}, \\' for name in HARDWARE),
        "}",
    ]
    for kind, total in (
        (Type, ""),
        (Kind, ""),
        (Operation, ""),
        (Function, ""),
        (Fit, ""),
        (BoxForm, ""),
        (Trait, ""),
        (Queue, "QUEUES"),
        (Activity, "ACTIVITIES"),
    ):
        members = [f"    {_c_name(kind).upper()}_{member.name} = {member.value}," for member in kind]
        lines += ["", f"enum {_c_name(kind)} {{", *members, "};"]
        lines += [f"#define AMARANET_{total} {len(kind)}"] if total else []
    for row in ROWS:
        lines += ["", *_structure(row)]
    return "\n".join([*lines, "", "#endif", ""])


def _structure(row: Any) -> list[str]:
    lines = [f"/* {row.__doc__} */", "typedef struct {"]
    for column in fields(row):
        code, meaning, count = (column.metadata[key] for key in ("code", "meaning", "count"))
        for kind in (*ROWS, Type, Kind, Operation, Function, Fit, BoxForm, Trait):
            meaning = re.sub(rf"\b{kind.__name__}\b", _c_name(kind), meaning)
        declared = f"{_C_TYPES.get(code) or _c_name(code)} {column.name}{f'[{count}]' * (count > 1)}"
        lines.append(f"    {declared}; /* {meaning} */")
    name = _c_name(row)
    return [
        *lines,
        f"}} {name};",
        f"typedef char {name}_is_unpadded[sizeof({name}) == {len(pack_row(row()))} ? 1 : -1];",
    ]


def _c_name(kind: type) -> str:
    return "amaranet" + re.sub("[A-Z]", r"_\g<0>", kind.__name__).lower()


if __name__ == "__main__":
    for name, text in generated_headers().items():
        (FOLDER / name).write_text(text)
