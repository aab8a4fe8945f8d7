"""Affine and recurrent layers, and embeddings."""

from typing import Any

from netfmt.graph.dims import Shape, size_of
from netfmt.graph.shapes.checks import agree, at_least, expect, least_rank, rank, require
from netfmt.graph.shapes.registry import shape_of


@shape_of("Affine")
def affine(x: Shape, weight: Shape, bias: Shape | None, *, base_axis: int, **_: object) -> Shape:
    least_rank("weight", weight, 2)
    agree(f"the input's size from axis {base_axis} on and the weight's rows", size_of(x[base_axis:]), weight[0])
    expect(weight[1:], bias=bias)
    return x[:base_axis] + weight[1:]


@shape_of("BinaryConnectAffine", "INQAffine")
def quantized_affine(x: Shape, weight: Shape, rounded: Shape, bias: Shape | None, **arguments: Any) -> Shape:
    expect(weight, **{"the third input": rounded})
    return affine(x, weight, bias, **arguments)


@shape_of("BinaryWeightAffine")
def scaled_affine(x: Shape, weight: Shape, rounded: Shape, alpha: Shape, bias: Shape | None, **arguments: Any) -> Shape:
    agree("the size of alpha and the number of outputs", size_of(alpha), size_of(weight[1:]))
    return quantized_affine(x, weight, rounded, bias, **arguments)


@shape_of("Embed")
def embed(x: Shape, w: Shape) -> Shape:
    least_rank("w", w, 1)
    return x + w[1:]


def _recurrent(
    gates: Shape, biases: Shape, *inputs: Any, num_layers: int, bidirectional: bool, **_: object
) -> list[Shape]:
    """`gates` and `biases` are the axis that counts them in the weights and the bias. A plain RNN has none."""
    x, h, weight_l0, weight, bias = inputs
    rank("x", x, 3)
    rank("h", h, 4)
    at_least(1, num_layers=num_layers)
    (steps, batch, features), hidden, directions = x, h[3], 1 + bidirectional
    require((weight is None) == (num_layers == 1), "weight must be given if num_layers is over 1, and only then")
    expect((num_layers, directions, batch, hidden), h=h)
    expect((directions, *gates, hidden, features + hidden), weight_l0=weight_l0)
    expect((num_layers - 1, directions, *gates, hidden, directions * hidden + hidden), weight=weight)
    expect((num_layers, directions, *biases, hidden), bias=bias)
    return [(steps, batch, directions * hidden), h]


@shape_of("RNN")
def rnn(*inputs: Shape | None, **arguments: Any) -> list[Shape]:
    return _recurrent((), (), *inputs, **arguments)


@shape_of("GRU")
def gru(*inputs: Shape | None, **arguments: Any) -> list[Shape]:
    return _recurrent((3,), (4,), *inputs, **arguments)


@shape_of("LSTM")
def lstm(x: Shape, h: Shape, c: Shape, *weights: Shape | None, **arguments: Any) -> list[Shape]:
    expect(h, c=c)
    return [*_recurrent((4,), (4,), x, h, *weights, **arguments), c]
