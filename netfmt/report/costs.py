"""Multiply-adds of the convolutions, matrix products and recurrent layers of all three formats."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netfmt.model.outline import GraphOutline, Layer

Sizes = Sequence[int]
# The shape of the input at a position, or () if the layer has none there.
Operands = Callable[[int], Sizes]
Rule = Callable[[Operands, Sizes, Mapping[str, Any]], int]

_GATES = {"LSTM": 4, "GRU": 3}


def _convolution(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    return math.prod(y) * math.prod(x(1)[1:])


def _deconvolution(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    return math.prod(x(0)) * math.prod(x(1)[1:])


def _dense(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    """The three tensors hold m*k, k*n and m*n values, however they are flattened or transposed."""
    return math.isqrt(math.prod(x(0)) * math.prod(x(1)) * math.prod(y))


def _matrix_product(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    transposed = str(arguments.get("transpose_a")).lower() in ("true", "1")
    return math.prod(y) * x(0)[-2 if transposed else -1]


def _onnx_recurrence(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    return math.prod(x(0)[:2]) * (math.prod(x(1)) + math.prod(x(2)))


def _stacked_recurrence(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    """Each gate of each unit sees its layer's input and its own direction's state."""
    hidden = int(arguments.get("state_size") or x(1)[-1])
    seen = x(0)[-1] + hidden + (int(arguments["num_layers"]) - 1) * (y[-1] + hidden)
    return math.prod(y) * _GATES.get(arguments["mode"].upper(), 1) * seen


def _einsum(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    """One product for each combination of the indices. With three operands it would depend on the order."""
    terms = str(arguments.get("equation") or arguments["subscripts"]).replace(" ", "").partition("->")[0].split(",")
    if len(terms) > 2:
        raise ValueError
    sizes: dict[str | int, int] = {}
    for position, term in enumerate(terms):
        before, _, after = term.partition("...")
        broadcast = range(len(before) + len(after) - len(x(position)), 0)
        for index, size in zip([*before, *broadcast, *after], x(position)):
            sizes[index] = max(size, sizes.get(index, 1))
    return math.prod(sizes.values()) if len(terms) == 2 else 0


def _attention(x: Operands, y: Sizes, arguments: Mapping[str, Any]) -> int:
    """Each value of the queries and of the result meets every key, those of the cache too."""
    keys = x(1)[-2] + (x(4)[-2] if x(4) else 0)
    return keys * (math.prod(x(0)) + math.prod(y))


# By format, a pattern for the layer's type and its rule.
_RULES: dict[str, dict[str, Rule]] = {
    "nnabla": {
        r"(Fused|Depthwise|Deformable|Binary\w+|INQ)?Convolution": _convolution,
        r"(Depthwise)?Deconvolution": _deconvolution,
        r"\w*Affine": _dense,
        r"BatchMatmul": _matrix_product,
        r"Einsum": _einsum,
        r"RNN|GRU|LSTM": _stacked_recurrence,
    },
    "onnx": {
        r"Conv|ConvInteger|DeformConv": _convolution,
        r"ConvTranspose": _deconvolution,
        r"Gemm": _dense,
        r"MatMul|MatMulInteger": _matrix_product,
        r"Einsum": _einsum,
        r"Attention": _attention,
        r"RNN|GRU|LSTM": _onnx_recurrence,
    },
    "mxnet": {
        r"Q?Convolution(_v1)?": _convolution,
        r"Deconvolution": _deconvolution,
        r"Q?FullyConnected|dot": _dense,
        r"batch_dot|_linalg_gemm2?": _matrix_product,
        r"_npi_einsum": _einsum,
        r"RNN": _stacked_recurrence,
    },
}
_RULES["nnb"] = _RULES["nnabla"]  # a board runs nnabla's own functions


def multiply_adds(format_name: str, graph: GraphOutline, layer: Layer) -> int | None:
    """For one pass with a variable batch at 1. Other kinds of layer count as 0, and None is for unknown shapes."""
    rules = _RULES.get(format_name, {})
    rule = next((rule for pattern, rule in rules.items() if re.fullmatch(pattern, layer.type)), None)
    if rule is None:
        return 0

    def operand(position: int) -> Sizes:
        name = layer.inputs[position] if position < len(layer.inputs) else ""
        return _sizes(graph, name) if name else ()

    try:
        result = _sizes(graph, next(filter(None, layer.outputs), ""))
        return rule(operand, result, {"mode": layer.type, **layer.arguments})
    except (LookupError, ValueError):
        return None


def _sizes(graph: GraphOutline, name: str) -> Sizes:
    """Raises ValueError for any symbol but the batch, which is "B" or whatever the first input calls its axis 0."""
    leading = graph.shapes.get(graph.inputs[0], ())[:1] if graph.inputs else ()
    batch = {"B", *(dim for dim in leading if isinstance(dim, str) and dim != "?")}
    return [math.prod(1 if part in batch else int(part) for part in str(dim).split("*")) for dim in graph.shapes[name]]
