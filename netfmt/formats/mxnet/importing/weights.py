"""The shapes that a layer needs its weights to have, and what weights say about the layer's input."""

from collections.abc import Mapping

from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.operators import BATCH_NORMS, GATES
from netfmt.formats.mxnet.symbol import Node, Ref, Symbol
from netfmt.graph.dims import (
    Dim,
    Shape,
    size_of,
)
from netfmt.graph.shapes.checks import from_start
from netfmt.model.tensors import Tensor

_SHAPE_KEEPERS = (*BATCH_NORMS, "_copy", "Cast", "BlockGrad", "Dropout", "Activation")


def weight_shapes(node: Node, x: Shape) -> list[Shape]:
    """For each of `node.weight_inputs`, given the shape of the first input. Empty where several would do."""
    filters, groups = node.get("num_filter", int, 0), node.get("num_group", int, 1)
    kernel = node.get("kernel", Ints, ())
    channel_last = node.get("layout", str, "").endswith("C")
    match node.op:
        case "Convolution" if channel_last:
            return [(filters, *kernel, x[-1] // groups), (filters,)]
        case "Convolution":
            return [(filters, x[1] // groups, *kernel), (filters,)]
        case "Deconvolution" if not channel_last:
            return [(x[1], filters // groups, *kernel), (filters,)]
        case "FullyConnected":
            units = node.get("num_hidden", int, 0)
            return [(units, size_of(x[1:]) if node.get("flatten", bool, True) else x[-1]), (units,)]
        case "Embedding":
            return [(node.get("input_dim", int, 0), node.get("output_dim", int, 0))]
        case "RNN":
            return [(_packed_size(node, x[-1]),)]
        case "UpSampling":
            scale = node.get("scale", int, 1)
            return [(x[1], 1, *[2 * scale - scale % 2] * 2)]
        case op if op in (*BATCH_NORMS, "InstanceNorm", "LayerNorm"):
            return [(x[from_start(node.get("axis", int, -1 if op == "LayerNorm" else 1), len(x))],)] * 4
    return []


def usual_weight_shapes(node: Node, x: Shape) -> list[Shape]:
    """What MXNet gives weights that have no values yet."""
    if node.op in ("LeakyReLU", "GroupNorm"):
        return [(node.get("num_groups", int, 1) if node.op == "GroupNorm" else x[1],)] * 2
    return weight_shapes(node, x)


def _packed_size(node: Node, features: Dim) -> Dim:
    hidden, layers = node.get("state_size", int, 0), node.get("num_layers", int, 1)
    directions = 1 + node.get("bidirectional", bool, False)
    projected = (node.get("mode", str) == "lstm" and node.get("projection_size", int | None)) or 0
    width = projected or hidden
    columns = features + (layers - 1) * directions * width + layers * (width + 2)
    size: Dim = directions * hidden * (len(GATES.get(node.get("mode", str, ""), ())) * columns + layers * projected)
    return size


def needed_features(node: Node, weight: Shape) -> int | None:
    """How many values a dense or recurrent layer with this first weight takes from each sample or step."""
    if node.op == "RNN" and (step := int(_packed_size(node, 1) - _packed_size(node, 0))):
        return int(size_of(weight) - _packed_size(node, 0)) // step
    return int(weight[1]) if node.op == "FullyConnected" and len(weight) == 2 else None


def implied_by_weights(symbol: Symbol, start: Ref, tensors: Mapping[str, Tensor]) -> str:
    """What the first layer that reads a value needs of it, for people. Empty if nothing is known."""
    same_shape = {start}
    for index, node in enumerate(symbol.nodes):
        if node.op == "RNN" and same_shape.intersection(node.inputs[2:4]):
            cells = node.get("num_layers", int, 1) * (1 + node.get("bidirectional", bool, False))
            return f'RNN "{node.name}" needs shape ({cells}, batch, {node.get("state_size", int, 0)})'
        if not node.inputs or node.inputs[0] not in same_shape:
            continue
        if node.op in _SHAPE_KEEPERS or node.op.endswith("_scalar"):
            same_shape.add(Ref(index))
        weight = tensors.get(symbol.name_of(node.weight_inputs[0])) if node.weight_inputs else None
        if weight is not None and (len(weight.shape) > 1 or node.op == "RNN") and (need := _need(node, weight.shape)):
            return f"{node.label} needs {need}"
    return ""


def _need(node: Node, weight: tuple[int, ...]) -> str:
    if node.op == "RNN":
        return f"shape (steps, batch, {features})" if (features := needed_features(node, weight)) else ""
    spatial = ", ".join({3: ["width"], 4: ["height", "width"]}.get(len(weight), ["depth", "height", "width"]))
    needs = {
        "Convolution": f"shape (batch, {weight[1] * node.get('num_group', int, 1)}, {spatial})",
        "Deconvolution": f"shape (batch, {weight[0]}, {spatial})",
        "FullyConnected": f"{weight[1]} values " + ("a sample" if node.get("flatten", bool, True) else "a row"),
        "Embedding": f"indices below {weight[0]}",
    }
    return "" if node.get("layout", str, "").endswith("C") else needs.get(node.op, "")
