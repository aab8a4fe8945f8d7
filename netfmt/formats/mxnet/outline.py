"""A symbol described in MXNet's own terms."""

from netfmt.formats.mxnet.importing import Boundary, infer_types
from netfmt.formats.mxnet.keys import matched
from netfmt.formats.mxnet.symbol import Symbol
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import Dim, follows_batch
from netfmt.model.outline import GraphOutline, Layer, Outline
from netfmt.model.tensors import Tensors


def outline_of(symbol: Symbol, arrays: Tensors, options: ReadOptions) -> Outline:
    """Labels are left out. Shapes are those that the import rules can reach, and what they refuse is no problem."""
    matching = matched(symbol, arrays)
    boundary = Boundary(symbol, matching.tensors, options)
    walk = infer_types(boundary)
    graph = GraphOutline("main", list(boundary.inputs.values()), [symbol.name_of(ref) for ref in boundary.outputs], [])
    graph.weights = list(boundary.weights.values())
    for index in boundary.order:
        node = symbol.nodes[index]
        if not node.is_variable:
            inputs = [symbol.name_of(ref) for ref in node.data_inputs]
            graph.layers.append(Layer(node.name, node.op, inputs, list(symbol.outputs[index].values()), node.arguments))
    for ref, value in walk.values.items():
        graph.shapes[symbol.name_of(ref)] = tuple(map(_shown, value.shape))
    graph.dtypes = {symbol.name_of(ref): dtype for ref, dtype in walk.dtypes.items()}
    matching.tensors.absorb(matching.unused)
    major, minor = divmod(symbol.version // 100, 100)
    kind = f"MXNet {'checkpoint' if arrays else 'symbol'}, version {major}.{minor}"
    return Outline("mxnet", kind, [graph], matching.tensors, problems=[str(fault) for fault in walk.faults])


def _shown(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim) if follows_batch(dim) else "?"
