"""Keeps MXNet's default back end, oneDNN, from the shortcuts by which it would crash or give wrong values."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from netfmt.formats.mxnet.exporting.writer import DraftNode

# A copy that MXNet neither removes, as it does `_copy`, nor makes in place.
COPY = "slice_axis"
WHOLE: dict[str, Any] = {"axis": 0, "begin": 0, "end": None}

_FUSES_WITH_ITS_USER = ("Convolution", "FullyConnected", "BatchNorm", "elemwise_add")
_ACTIVATIONS = ("Activation", "LeakyReLU", "clip", "abs", "exp")


def block_fusion(nodes: Sequence[DraftNode], heads: Sequence[DraftNode]) -> list[DraftNode]:
    """A node that oneDNN must not join to its users gets a copy, which takes its name and its users."""
    unsafe = {node for node in _wrongly_fused(nodes, set(heads)) if node.op in _FUSES_WITH_ITS_USER}
    unsafe.update(_blocked_before_reshape(nodes))
    result = []
    for node in nodes:
        if node in unsafe:
            result.append(dataclasses.replace(node, name=""))
            node.op, node.inputs, node.attributes = COPY, [(result[-1], 0)], dict(WHOLE)
        result.append(node)
    return result


def _wrongly_fused(nodes: Sequence[DraftNode], heads: set[DraftNode]) -> Iterator[DraftNode]:
    uses = Counter(source for node in nodes for source, _ in node.inputs)
    for node in nodes:
        sources = [source for source, _ in node.inputs]
        # A fused node has one output, so an output of the symbol would get its user's values.
        yield from (source for source in sources if source in heads)
        if node.op == "elemwise_add":  # the shortcut of a pre-activation residual block would be misread
            yield from (source for source in sources if uses[source] > 1 and source.op != "elemwise_add")
        elif node.op in _ACTIVATIONS and sources[0].op == "FullyConnected" and uses[sources[0]] > 1:
            yield sources[0]  # its other users would get the activation too
        elif node.op == "BatchNorm" and (node.attributes["axis"] != 1 or any(x.varies for x in sources[1:])):
            yield sources[0]  # it would be folded into a convolution's weights, once, and along axis 1


def _blocked_before_reshape(nodes: Sequence[DraftNode]) -> Iterator[DraftNode]:
    """A 3-D convolution leaves its channels in blocks, which Reshape would take for plain data."""
    blocked: set[DraftNode] = set()
    for node in nodes:
        inherited = any(source in blocked for source, _ in node.inputs)
        if inherited and node.op == "Reshape":
            yield node.inputs[0][0]
        elif (inherited and node.outputs == 1) or (node.op == "Convolution" and len(node.attributes["kernel"]) == 3):
            blocked.add(node)
