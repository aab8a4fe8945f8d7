"""Losses and error metrics."""

import numpy as np

from netfmt import functions as F
from netfmt.graph.build.arithmetic import sum_over, truncate, where
from netfmt.graph.build.layout import move_axis, positions_along
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.variable import Variable, producer


def _floored_log(x: Variable) -> Variable:
    return F.log(F.maximum_scalar(x, float(np.finfo(np.float32).tiny)))


def _is_class(label: Variable, x: Variable, axis: int) -> Variable:
    return F.equal(truncate(F.unlink(label)), positions_along(x.shape[axis], axis, x.ndim))


def _at_label(x: Variable, label: Variable, axis: int) -> Variable:
    """0 for a negative label, which is how nnabla leaves a sample out."""
    return sum_over(where(_is_class(label, x, axis), x, 0), [axis])


@decomposes("SoftmaxCrossEntropy")
def softmax_cross_entropy(x: Variable, label: Variable, *, axis: int) -> Variable:
    return -_at_label(F.log_softmax(x, axis), label, axis)


@decomposes("CategoricalCrossEntropy")
def categorical_cross_entropy(x: Variable, label: Variable, *, axis: int) -> Variable:
    return -_at_label(_floored_log(x), label, axis)


@decomposes("SigmoidCrossEntropy")
def sigmoid_cross_entropy(x: Variable, target: Variable) -> Variable:
    return F.softplus(x) - x * truncate(F.unlink(target))  # nnabla reads the target as an integer


@decomposes("BinaryCrossEntropy")
def binary_cross_entropy(x: Variable, target: Variable, *, training: bool) -> Variable:
    # ONNX Runtime's Sigmoid is off by 1e-7, which near 0 is far off in a logarithm. This form's gradient overflows.
    if not training and (before := producer(x)) and before.type == "Sigmoid":
        x = 1 / (1 + F.exp(-before.present_inputs[0]))
    return -(target * _floored_log(x) + (1 - target) * _floored_log(1 - x))


@decomposes("SquaredError")
def squared_error(a: Variable, b: Variable) -> Variable:
    difference = a - b
    return difference * difference


@decomposes("AbsoluteError")
def absolute_error(a: Variable, b: Variable) -> Variable:
    return abs(a - b)


@decomposes("HuberLoss")
def huber_loss(a: Variable, b: Variable, *, delta: float) -> Variable:
    distance = abs(a - b)
    near = F.minimum_scalar(distance, delta)
    return near * (2 * distance - near)


@decomposes("EpsilonInsensitiveLoss")
def epsilon_insensitive_loss(a: Variable, b: Variable, *, epsilon: float) -> Variable:
    return F.relu(abs(a - b) - epsilon)


@decomposes("KLMultinomial")
def kl_multinomial(p: Variable, q: Variable, *, base_axis: int) -> Variable:
    terms = p * (F.log(p + 1e-8) - F.log(q + 1e-8))
    return sum_over(terms, range(base_axis, p.ndim)).reshape((*p.shape[:base_axis], 1))


@decomposes("BinaryError")
def binary_error(x: Variable, target: Variable) -> Variable:
    return F.not_equal(x >= 0.5, target >= 0.5)


@decomposes("TopNError")
def top_n_error(x: Variable, label: Variable, *, axis: int, n: int) -> Variable:
    return sum_over(x >= _at_label(x, label, axis), [axis]) > n


@decomposes("ConfusionMatrix")
def confusion_matrix(x: Variable, label: Variable, *, axis: int) -> Variable:
    guess = F.max(x, axis, keepdims=True, only_index=True)
    actual, guessed = (
        move_axis(_is_class(y, x, axis), axis, 0).reshape((1, x.shape[axis], -1)) for y in (label, guess)
    )
    return F.batch_matmul(actual, guessed, transpose_b=True).reshape((x.shape[axis], x.shape[axis]))
