"""The one form of memory that the blocks use."""

from amaranth import Module
from amaranth.hdl import ShapeLike
from amaranth.lib import memory


def ram(
    m: Module, name: str, shape: ShapeLike, depth: int, *, style: str | None = None, read_domain: str = "sync"
) -> tuple[memory.WritePort, memory.ReadPort]:
    """A write port and a read port that is not transparent. `style` is Vivado's and Yosys's `ram_style`."""
    attributes = {"ram_style": style} if style else {}
    m.submodules[name] = cells = memory.Memory(shape=shape, depth=depth, init=[], attrs=attributes)
    write, read = cells.write_port(), cells.read_port(domain=read_domain)
    for side, port in (("write", write), ("read", read)):
        for path, _, signal in port.signature.flatten(port):
            if hasattr(signal, "name"):
                signal.name = f"{name}_{side}_{path[0]}"
    return write, read
