"""The quantised graphs that a program carries for the NumPy reference."""

from dataclasses import replace

from amaranet.compiler import graph
from amaranet.errors import InputError
from amaranet.firmware import records
from amaranet.firmware.program import CLASSES, Program


def dump_subgraphs(model: graph.Graph) -> bytes:
    """Without their cells, which the program has."""
    return records.dump([replace(s, cell=None) if isinstance(s, graph.Subgraph) else None for s in model.segments])


def load_subgraphs(program: Program) -> dict[int, graph.Subgraph]:
    """By the index of their segments."""
    if not program.graphs:
        raise InputError(f"{program.name}: was saved for a board's driver alone, so NumPy cannot check it")
    classes = [*CLASSES, *(kind for kind in vars(graph).values() if isinstance(kind, type))]
    try:
        segments = records.load(program.graphs, classes)
    except ValueError as error:
        raise InputError(f"{program.name}: its quantised graph is malformed ({error})") from None
    return {index: segment for index, segment in enumerate(segments) if segment}
