"""A symbol described in MXNet's own terms."""

import zlib

from netfmt.formats.mxnet.importing import Boundary, infer_types
from netfmt.formats.mxnet.keys import matched
from netfmt.formats.mxnet.symbol import Node, Symbol
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import Dim, depends_on_data
from netfmt.model.outline import GraphOutline, Layer, Outline
from netfmt.model.tensors import Tensors


def outline_of(symbol: Symbol, arrays: Tensors, options: ReadOptions) -> Outline:
    """Labels are left out. Shapes are those that the import rules can reach, and what they refuse is no problem."""
    matching = matched(symbol, arrays, options)
    boundary = Boundary(symbol, matching.tensors, options)
    walk = infer_types(boundary, options)
    graph = GraphOutline("main", list(boundary.inputs.values()), [symbol.name_of(ref) for ref in boundary.outputs], [])
    graph.weights = list(boundary.weights.values())
    for index in boundary.order:
        node = symbol.nodes[index]
        if not node.is_variable:
            inputs = [symbol.name_of(ref) for ref in node.data_inputs]
            outputs = list(symbol.outputs[index].values())
            graph.layers.append(Layer(node.name, node.op, inputs, outputs, _arguments(node)))
    graph.shapes = {symbol.name_of(ref): tuple(map(_shown, value.shape)) for ref, value in walk.values.items()}
    dtypes = boundary.dtypes | {ref: value.dtype for ref, value in walk.values.items()}
    graph.dtypes = {symbol.name_of(ref): dtype.name for ref, dtype in dtypes.items()}
    matching.tensors.absorb(matching.unused)
    major, minor = divmod(symbol.version // 100, 100)
    kind = f"MXNet {'checkpoint' if arrays else 'symbol'}, version {major}.{minor}"
    return Outline("mxnet", kind, [graph], matching.tensors, problems=[str(fault) for fault in walk.faults])


def _arguments(node: Node) -> dict[str, str]:
    """Subgraphs stand as a checksum, so that a comparison sees a change in one."""
    if not node.subgraphs:
        return node.arguments
    return node.arguments | {"subgraphs": f"CRC {zlib.crc32(repr(node.subgraphs).encode()):08x}"}


def _shown(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else "?" if depends_on_data(dim) else str(dim)
