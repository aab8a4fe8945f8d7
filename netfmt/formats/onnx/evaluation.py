"""Computes one ONNX node on constants, for import and export alike."""

from collections.abc import Mapping

import numpy as np
import onnx

from netfmt.model.tensors import Array


def evaluate_node(node: onnx.NodeProto, opsets: Mapping[str, int], feed: Mapping[str, Array]) -> list[Array] | None:
    """The node's results, or None if onnx.reference cannot work them out."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models have nothing to fold

    try:
        with np.errstate(all="ignore"):
            if node.op_type == "Div" and feed[node.input[0]].dtype.kind in "iu":  # some releases of onnx round down
                a, b = (feed[name] for name in node.input)
                return [np.asarray((a - np.fmod(a, b)) // b)]
            # Given a bare node, it would ignore the opsets.
            inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (feed, node.output))
            graph = onnx.GraphProto(node=[node], input=inputs, output=outputs)
            return [np.asarray(y) for y in ReferenceEvaluator(graph, opsets=dict(opsets)).run(None, dict(feed))]
    except Exception:  # its faults come as any type, and the node can still be left to the runtime
        return None
