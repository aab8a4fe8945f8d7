"""Builds small MXNet checkpoints with no MXNet, and with the same values on every machine."""

import json
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

B = -1  # an axis that follows the batch
# What the free sizes are in the first run of a graph, and in a second if it has one with a name.
SIZES = {B: 2, "height": 5, "width": 4, "length": 4}, {B: 3, "height": 4, "width": 7, "length": 7}
DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]  # by MXNet's code


class Value(NamedTuple):
    node: dict
    output: int = 0

    def at(self, output):
        return Value(self.node, output)


def op(operator, *inputs, name=None, subgraphs=(), **attributes):
    attributes = {key: str(value) for key, value in attributes.items()}
    return Value({"op": operator, "name": name, "inputs": inputs, "attrs": attributes, "subgraphs": subgraphs})


def _variable(is_input, shape, values, low, name, attributes):
    dtype = attributes.pop("dtype", "float32")
    if dtype != "float32":
        attributes["__dtype__"] = DTYPES.index(dtype)
    variable = op("null", name=name, **attributes)
    variable.node.update(is_input=is_input, shape=shape or np.shape(values), values=values, low=low, dtype=dtype)
    return variable


def x(*shape, values=None, low=-2, name=None, **attributes):
    """An input, of `values` or of random ones between `low` and 2."""
    return _variable(True, shape, values, low, name, attributes)


def w(*shape, values=None, low=-2, name=None, **attributes):
    """A weight."""
    return _variable(False, shape, values, low, name, attributes)


def label(name):
    return op("null", name=name)


class Graph:
    """`symbol` is the JSON document. `shapes` and `inputs` are by input name, and `weights` by variable name."""

    def __init__(self, *heads, numpy_shapes=False):
        self.shapes, self.inputs, self.weights = {}, {}, {}
        self._second_inputs = {}
        self._nodes, self._places = [], {}
        self._random = np.random.RandomState(0)
        refs = [self._ref(head) for head in heads]
        variables = [index for index, node in enumerate(self._nodes) if node["op"] == "null"]
        version = {"mxnet_version": ["int", 10901]} | ({"is_np_shape": ["int", 1]} if numpy_shapes else {})
        self.symbol = {"nodes": self._nodes, "arg_nodes": variables, "heads": refs, "attrs": version}

    def _ref(self, value):
        node = value.node
        if id(node) not in self._places:
            inputs = [self._ref(source) for source in node["inputs"]]
            place = self._places[id(node)] = len(self._nodes)
            name = node["name"] or f"n{place}"
            self._nodes.append({"op": node["op"], "name": name, "attrs": node["attrs"], "inputs": inputs})
            if node["subgraphs"]:
                self._nodes[-1]["subgraphs"] = list(node["subgraphs"])
            if "shape" in node:
                self._fill(name, node)
        return [self._places[id(node)], value.output, 0]

    def _fill(self, name, node):
        shape = [SIZES[0].get(size, size) for size in node["shape"]]
        values = self._random.uniform(node["low"], 2, shape) if node["values"] is None else node["values"]
        (self.inputs if node["is_input"] else self.weights)[name] = np.reshape(values, shape).astype(node["dtype"])
        if node["is_input"]:
            self.shapes[name] = node["shape"]
            values = np.random.RandomState(1).uniform(node["low"], 2, 999) if node["values"] is None else values
            shape = [SIZES[1].get(size, size) for size in node["shape"]]
            self._second_inputs[name] = np.resize(values, shape).astype(node["dtype"])

    @property
    def runs(self):
        """The inputs of each run."""
        has_names = any(isinstance(size, str) for shape in self.shapes.values() for size in shape)
        return [self.inputs, self._second_inputs] if has_names else [self.inputs]

    def save(self, folder, prefix="net", epoch=0):
        """Returns the path of the symbol file."""
        path = Path(folder, f"{prefix}-symbol.json")
        path.write_text(json.dumps(self.symbol))
        arrays = {f"arg:{name}": values for name, values in self.weights.items()}
        Path(folder, f"{prefix}-{epoch:04d}.params").write_bytes(
            params_bytes(arrays, "is_np_shape" in self.symbol["attrs"])
        )
        return path


def file_bytes(records, names):
    """An array file around records that are already encoded."""
    encoded = [struct.pack("<Q", len(name.encode())) + name.encode() for name in names]
    return b"".join([struct.pack("<3Q", 0x112, 0, len(records)), *records, struct.pack("<Q", len(names)), *encoded])


def params_bytes(arrays, numpy_shapes=False):
    """Arrays by key, in version 2, or in version 3 for NumPy mode."""
    records = [
        struct.pack(
            f"<Iii{a.ndim}q3i", 0xF993FAC9 + numpy_shapes, 0, a.ndim, *a.shape, 1, 0, DTYPES.index(a.dtype.name)
        )
        + a.tobytes()
        for a in arrays.values()
    ]
    return file_bytes(records, list(arrays))
