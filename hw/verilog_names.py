"""Names for the wires and ports between modules that Amaranth leaves numbered."""

import re

_ESCAPED = re.compile(r"\\(\S+) ")
_INSTANCE = re.compile(r"^  (\w+) (\w+) \(\n(.*?)^  \);\n", re.MULTILINE | re.DOTALL)
_NUMBERED_WIRE = re.compile(r"\.(?!port_\d)(\w+)\((_\d+)\)")
_NUMBERED_PORT = re.compile(r"(?:assign |\.)(port_\d+_\d+)(?: = |\()(?!port_\d)([a-z]\w*)")
_OUTPUT = re.compile(r"^  output (?:\[\d+:0\] )?(\w+);", re.MULTILINE)
_WORD = re.compile(r"\w+")


def plain_names(verilog: str) -> str:
    """No escaped identifiers, which some tools mangle."""
    taken = set(_WORD.findall(_ESCAPED.sub(" ", verilog)))
    names: dict[str, str] = {}
    for escaped in dict.fromkeys(_ESCAPED.findall(verilog)):
        if escaped.startswith("$auto$verilog_backend"):
            names[escaped] = "at_start"
        else:
            # A name that was escaped, though it has no odd character, is a keyword.
            taken.add(escaped)
            names[escaped] = _unused(re.sub(r"\W", "_", escaped), taken)
    return _ESCAPED.sub(lambda match: names[match[1]], verilog)


def name_connections(modules: list[str]) -> list[str]:
    """Each takes the name of what drives it."""
    verilog = "".join(modules := _name_wires(modules))
    taken = set(_WORD.findall(verilog))
    ports = {port: _unused(f"{source}_port", taken) for port, source in dict(_NUMBERED_PORT.findall(verilog)).items()}
    return _name_wires([_renamed(module, ports) for module in modules])


def _name_wires(modules: list[str]) -> list[str]:
    outputs = {module.partition("(")[0].split()[1]: set(_OUTPUT.findall(module)) for module in modules}

    def name(module: str) -> str:
        taken = set(_WORD.findall(module))
        wires = {
            wire: _unused(f"{instance}_{port}", taken)
            for inner, instance, connections in _INSTANCE.findall(module)
            for port, wire in _NUMBERED_WIRE.findall(connections)
            if port in outputs.get(inner, ())
        }
        return _renamed(module, wires)

    return [name(module) for module in modules]


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _renamed(text: str, names: dict[str, str]) -> str:
    return _WORD.sub(lambda word: names.get(word[0], word[0]), text)
