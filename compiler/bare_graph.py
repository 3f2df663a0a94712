"""A graph straight from layers, with no model behind it."""

from collections.abc import Mapping, Sequence

from amaranet.compiler.graph import Graph, Layer, Subgraph
from amaranet.firmware.segments import Blob, Port, Tensor


def bare_graph(layers: Sequence[Layer], inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Graph:
    """One accelerator segment. Its blobs have these names, and are the tensors' int8 values as 1 x H x W x C."""
    sources, results = (
        tuple(Port(Blob(name, (1, *tensor.shape), "int8"), tensor, (0, 1, 2)) for name, tensor in side.items())
        for side in (inputs, outputs)
    )
    blobs = tuple(port.blob for port in sources), tuple(port.blob for port in results)
    return Graph(*blobs, (Subgraph(sources, results, tuple(layers)),))
