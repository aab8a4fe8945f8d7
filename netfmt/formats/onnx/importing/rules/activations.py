"""Activation functions."""

import math
from collections.abc import Callable
from typing import Any

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import choice, imports, only
from netfmt.graph.build.arithmetic import clip, equal, exact_gelu, maximum, minimum, multiply, scaled, where
from netfmt.graph.build.constants import constant, full, known_number, positions
from netfmt.graph.build.layout import along, as_matrix, reshape, with_rank
from netfmt.graph.build.ranking import argmax
from netfmt.graph.dtypes import BOOL, INT64
from netfmt.graph.variable import Variable


@imports("LeakyRelu")
def leaky_relu(x: Variable, *, alpha: float = 0.01) -> Variable:
    return F.leaky_relu(x, alpha)


@imports("Elu")
def elu(x: Variable, *, alpha: float = 1.0) -> Variable:
    return F.elu(x, alpha)


@imports("Selu")
def selu(x: Variable, *, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Variable:
    return F.selu(x, scale=gamma, alpha=alpha)


@imports("Celu")
def celu(x: Variable, *, alpha: float = 1.0) -> Variable:
    return F.relu(x) + F.minimum_scalar((F.exp(x / alpha) - 1) * alpha, 0)


@imports("ThresholdedRelu")
def thresholded_relu(x: Variable, *, alpha: float = 1.0) -> Variable:
    return where(x > alpha, x, 0)


@imports("PRelu")
def prelu(x: Variable, slope: Variable) -> Variable:
    axes = [axis for axis, dim in enumerate(with_rank(slope, x.ndim).shape) if dim != 1]
    if len(axes) == 1 and x.dtype.kind == "f":
        return F.prelu(x, reshape(slope, [-1]), base_axis=axes[0])
    return where(x < 0, multiply(x, slope), x)


@imports("HardSigmoid")
def hard_sigmoid(x: Variable, *, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    return clip(x * alpha + beta, 0, 1)


@imports("HardSwish")
def hard_swish(x: Variable) -> Variable:
    return x * F.relu6(x + 3) / 6


@imports("Swish")
def swish(x: Variable, *, alpha: float = 1.0) -> Variable:
    return F.swish(x) if alpha == 1 else x * F.sigmoid(scaled(x, alpha))


@imports("Gelu")
def gelu(x: Variable, *, approximate: str = "none") -> Variable:
    return F.gelu(x) if choice("approximate", approximate, {"tanh": True, "none": False}) else exact_gelu(x)


@imports("Softplus")
def softplus(x: Variable) -> Variable:
    return F.softplus(x)


@imports("Clip")
def clip_between(x: Variable, *, min: Variable | float | None = None, max: Variable | float | None = None) -> Variable:
    low, high = (constant(bound, dtype=x.dtype) if isinstance(bound, float) else bound for bound in (min, max))
    lowest, highest = (known_number(bound) if bound else end for bound, end in ((low, -math.inf), (high, math.inf)))
    if lowest is not None and highest is not None and x.dtype.kind == "f":
        return F.relu6(x) if (lowest, highest) == (0, 6) else clip(x, lowest, highest)
    x = x if low is None else maximum(x, reshape(low, ()))
    return x if high is None else minimum(x, reshape(high, ()))


def _over_axis(function: Callable[[Variable, int], Variable], x: Variable, axis: int | None, version: int) -> Variable:
    """Before opset 13, the axis and all that follow it count as one."""
    if axis is None:
        axis = -1 if version >= 13 else 1
    if version >= 13 or axis in (-1, x.ndim - 1):
        return function(x, axis)
    return reshape(function(as_matrix(x, axis), 1), x.shape)


@imports("Softmax")
def softmax(x: Variable, *, version: int, axis: int | None = None) -> Variable:
    return _over_axis(F.softmax, x, axis, version)


@imports("LogSoftmax")
def log_softmax(x: Variable, *, version: int, axis: int | None = None) -> Variable:
    return _over_axis(F.log_softmax, x, axis, version)


@imports("Hardmax")
def hardmax(x: Variable, *, version: int, axis: int | None = None) -> Variable:
    def mark(x: Variable, axis: int) -> Variable:
        return equal(argmax(x, axis, keepdims=True), along(positions(x.shape[axis], INT64), axis, x.ndim))

    return _over_axis(mark, x, axis, version)


@imports("Dropout", ignores="seed", limit="in training mode, only for a target that trains")
def dropout(
    x: Variable, *, training: bool, only_first_output: bool, ratio: Any = 0.5, training_mode: Any = False
) -> list[Variable]:
    ones = full(x.shape, 1, x.dtype)
    if not only(ratio) or not (training or only(training_mode)):
        return [x, full(x.shape, True, BOOL)]
    if not training:
        raise UnsupportedError("in training mode its result is random")
    if only_first_output:
        return [F.dropout(x, only(ratio)), ones]
    factors = F.dropout(ones, only(ratio))
    return [x * factors, factors > 0]
