"""Runs a whole quantised graph without hardware: the reference for its layers, and the host for the rest."""

from collections.abc import Mapping

import numpy as np

from amaranet.compiler.graph import Graph, Subgraph
from amaranet.firmware.host import run_host_segment
from amaranet.firmware.ports import from_tensor, to_tensor
from amaranet.sim.reference import Map, evaluate


def run_graph(graph: Graph, inputs: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, Map]]:
    """One frame's outputs, and every tensor of the accelerator's, both by name."""
    blobs = dict(inputs)
    tensors: dict[str, Map] = {}
    for segment in graph.segments:
        if isinstance(segment, Subgraph):
            tensors |= evaluate(
                segment, {port.tensor.name: to_tensor(port, blobs[port.blob.name]) for port in segment.inputs}
            )
            blobs |= {port.blob.name: from_tensor(port, tensors[port.tensor.name]) for port in segment.outputs}
        else:
            blobs |= run_host_segment(segment, blobs)
    return {blob.name: blobs[blob.name] for blob in graph.outputs}, tensors
