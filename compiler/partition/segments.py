"""Groups placed layers and host nodes into as few segments as their dependencies allow."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from amaranet.compiler.graph import Graph, Layer, Subgraph
from amaranet.compiler.linear import count_macs
from amaranet.compiler.network import NOT_A_TENSOR, Network, Node
from amaranet.compiler.partition.place import Placement
from amaranet.compiler.partition.rules import SCALES
from amaranet.compiler.partition.softmax import final_softmaxes
from amaranet.compiler.runtime import blaming
from amaranet.errors import InputError
from amaranet.firmware.host import open_session
from amaranet.firmware.segments import Blob, HostNode, HostSegment, Port, SoftmaxSegment, Tensor

Step = Layer | Node


def make_graph(network: Network, placement: Placement) -> Graph:
    stages = _stages(placement)
    softmaxes = final_softmaxes(network, placement)
    ports = _Ports(network, placement, stages)
    segments: list[Subgraph | HostSegment | SoftmaxSegment] = []
    for stage in sorted(set(stages.values())):
        if layers := [layer for layer in placement.layers if stages[layer] == stage]:
            segments.append(ports.subgraph(layers))
        elif not softmaxes:
            segments.append(_host_segment(network, placement, [n for n in placement.host if stages[n] == stage]))
    return Graph(_blobs(network, network.inputs), _blobs(network, network.outputs), (*segments, *softmaxes))


def _stages(placement: Placement) -> dict[Step, int]:
    """Stages alternate between the two sides, and each step takes the first that it can."""
    by_tensor = {layer.output: layer for layer in placement.layers}
    by_value: dict[str, Step] = {name: node for node in placement.host for name in node.outputs}
    by_value |= {name: by_tensor[port.tensor] for name, port in placement.exits.items()}
    sources: dict[Step, list[tuple[Step, bool]]] = {}  # Each with whether its result passes through a port.
    for layer in placement.layers:
        names = [placement.entries[tensor].blob.name for tensor in layer.inputs if tensor in placement.entries]
        sources[layer] = [(by_tensor[tensor], False) for tensor in layer.inputs if tensor in by_tensor]
        sources[layer] += [(by_value[name], True) for name in names if name in by_value]
    for node in placement.host:
        sources[node] = [(by_value[name], name in placement.exits) for name in node.reads if name in by_value]
    order = list(TopologicalSorter({step: [s for s, _ in found] for step, found in sources.items()}).static_order())

    def starting_with(first_side: type) -> dict[Step, int]:
        stages: dict[Step, int] = {}
        for step in order:
            earliest = max((stages[source] + through_port for source, through_port in sources[step]), default=0)
            stages[step] = earliest + (earliest + (not isinstance(step, first_side))) % 2
        return stages

    return min(starting_with(Layer), starting_with(Node), key=lambda stages: len(set(stages.values())))


class _Ports:
    """The placement's ports, and more for the tensors that pass from one accelerator segment to another."""

    def __init__(self, network: Network, placement: Placement, stages: dict[Step, int]) -> None:
        self.entries = dict(placement.entries)
        self.exits = list(placement.exits.values())
        names = network.names()
        made_in = {layer.output: stages[layer] for layer in placement.layers}
        for layer in placement.layers:
            for tensor in layer.inputs:
                if tensor not in self.entries and made_in[tensor] != stages[layer]:
                    port = Port(Blob(names.fresh(f"{tensor.name}/int8"), tensor.shape, "int8"), tensor, (0, 1, 2))
                    self.entries[tensor] = port
                    self.exits.append(port)

    def subgraph(self, layers: Sequence[Layer]) -> Subgraph:
        made = {layer.output for layer in layers}
        read: dict[Tensor, None] = dict.fromkeys(t for layer in layers for t in layer.inputs if t not in made)
        exits = sorted((port for port in self.exits if port.tensor in made), key=lambda port: port.blob.name)
        return Subgraph(tuple(self.entries[tensor] for tensor in read), tuple(exits), tuple(layers))


def _host_segment(network: Network, placement: Placement, nodes: list[Node]) -> HostSegment:
    own = set(nodes)
    made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
    wanted = {*network.outputs, *(port.blob.name for port in placement.entries.values())}
    wanted.update(name for node in placement.host if node not in own for name in node.reads)
    inputs = list(dict.fromkeys(name for node in nodes for name in network.variables(node) if name not in made))
    outputs = [name for name in made if name in wanted]
    for name in outputs:
        if network.blobs[name].dtype == NOT_A_TENSOR:
            raise InputError(f"'{name}' is not a tensor, so it cannot pass between segments")
    model = network.part(nodes, inputs, outputs).to_onnx().SerializeToString()
    with blaming("the host's part of the model"):
        open_session(model)
    listed = [node for node in nodes if node.op not in SCALES.ops] or nodes
    records = tuple(HostNode(n.name, n.op, placement.host[n].reason, count_macs(network, n)) for n in listed)
    return HostSegment(_blobs(network, inputs), _blobs(network, outputs), records, model)


def _blobs(network: Network, names: Sequence[str]) -> tuple[Blob, ...]:
    return tuple(network.blobs[name] for name in names)
