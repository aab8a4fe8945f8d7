"""Models of a few nodes, saved in one line."""

import json

import numpy as np
import onnx
import onnx.parser

import netfmt


def save_onnx(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "custom": 1]> {graph}'), path)


def save_mxnet(prefix, nodes, arrays=None):
    """Each node is (operator, name, the names of its inputs, attributes). The last is the output."""
    places = {name: at for at, (_, name, _, _) in enumerate(nodes)}
    graph = {
        "nodes": [
            {"op": op, "name": name, "attrs": attributes, "inputs": [[places[x], 0, 0] for x in inputs]}
            for op, name, inputs, attributes in nodes
        ],
        "arg_nodes": [at for at, node in enumerate(nodes) if node[0] == "null"],
        "heads": [[len(nodes) - 1, 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    with open(f"{prefix}-symbol.json", "w") as file:
        json.dump(graph, file)
    netfmt.save(f"{prefix}-0000.params", netfmt.Model(parameters={k: np.asarray(x) for k, x in (arrays or {}).items()}))
