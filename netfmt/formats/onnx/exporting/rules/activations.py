"""Activation functions."""

import math

from netfmt.formats.onnx.exporting.steps import along, flat
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports


@exports("ReLU")
def relu(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Relu(x) if x.dtype.kind == "f" else op.extreme("Max", x, 0)


@exports("ReLU6")
def relu6(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Clip(x, 0, 6)


@exports("LeakyReLU")
def leaky_relu(op: OnnxWriter, x: OnnxValue, *, alpha: float) -> OnnxValue:
    return op.LeakyRelu(x, alpha=alpha)


@exports("PReLU")
def prelu(op: OnnxWriter, x: OnnxValue, slope: OnnxValue, *, base_axis: int) -> OnnxValue:
    slope = flat(slope)
    return op.PRelu(x, slope.reshape(() if slope.shape == (1,) else along(base_axis, x.ndim, slope.shape[0])))


@exports("ELU")
def elu(op: OnnxWriter, x: OnnxValue, *, alpha: float) -> OnnxValue:
    return op.Elu(x, alpha=alpha)


@exports("SELU")
def selu(op: OnnxWriter, x: OnnxValue, *, scale: float, alpha: float) -> OnnxValue:
    return op.Selu(x, alpha=alpha, gamma=scale)


@exports("GELU")
def gelu(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    if op.opset >= 20:
        return op.Gelu(x, approximate="tanh")
    return x * 0.5 * (op.Tanh((x + op.Pow(x, 3.0) * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@exports("ExactGELU")
def exact_gelu(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """Before opset 20, in the order that ONNX Runtime fuses."""
    return op.Gelu(x) if op.opset >= 20 else x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


@exports("HardSigmoid")
def hard_sigmoid(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.HardSigmoid(x, alpha=0.2, beta=0.5)


@exports("HardTanh")
def hard_tanh(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Clip(x, -1, 1)


@exports("SoftPlus")
def softplus(op: OnnxWriter, x: OnnxValue, *, beta: float) -> OnnxValue:
    return op.Softplus(x) if beta == 1 else op.Softplus(x * beta) / beta


@exports("SoftSign")
def softsign(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Softsign(x)


@exports("Softmax")
def softmax(op: OnnxWriter, x: OnnxValue, *, axis: int) -> OnnxValue:
    return _along_one_axis(op, "Softmax", x, axis)


@exports("LogSoftmax")
def log_softmax(op: OnnxWriter, x: OnnxValue, *, axis: int) -> OnnxValue:
    return _along_one_axis(op, "LogSoftmax", x, axis)


def _along_one_axis(op: OnnxWriter, op_type: str, x: OnnxValue, axis: int) -> OnnxValue:
    """Before opset 13 these operators take in every axis from `axis` on, so it is swapped with the last."""
    order = list(range(x.ndim))
    if op.opset < 13:
        order[axis], order[-1], axis = order[-1], axis, x.ndim - 1
    return op.several(op_type, 1, x.transpose(order), axis=axis)[0].transpose(order)
