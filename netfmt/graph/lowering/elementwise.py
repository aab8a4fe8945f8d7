"""Activations and arithmetic."""

import functools
import math
import operator

from netfmt import functions as F
from netfmt.graph.build.arithmetic import where
from netfmt.graph.lowering.registry import Sizes, decomposes, with_gradient_of
from netfmt.graph.variable import Variable


@decomposes("CReLU")
def crelu(x: Variable, *, axis: int) -> Variable:
    return F.concatenate(F.relu(x), F.relu(-x), axis=axis)


@decomposes("CELU")
def celu(x: Variable, *, alpha: float, axis: int) -> Variable:
    return F.concatenate(F.elu(x, alpha), F.elu(-x, alpha), axis=axis)


@decomposes("SELU")
def selu(x: Variable, *, scale: float, alpha: float) -> Variable:
    return F.elu(x, alpha) * scale


@decomposes("Swish")
def swish(x: Variable) -> Variable:
    return x * F.sigmoid(x)


@decomposes("Mish")
def mish(x: Variable) -> Variable:
    return x * F.tanh(F.log(1 + F.exp(F.minimum_scalar(x, 20))))  # from 20 on, the tanh is 1


@decomposes("GELU")
def gelu(x: Variable) -> Variable:
    return x * 0.5 * (1 + F.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


@decomposes("HardSigmoid")
def hard_sigmoid(x: Variable) -> Variable:
    return F.clip_by_value(x * 0.2 + 0.5, 0, 1)


@decomposes("TanhShrink")
def tanh_shrink(x: Variable) -> Variable:
    return x - F.tanh(x)


@decomposes("LogSigmoid")
def log_sigmoid(x: Variable) -> Variable:
    return -F.softplus(-x)


@decomposes("Sinc")
def sinc(x: Variable) -> Variable:
    is_zero = F.equal_scalar(x, 0)
    return where(is_zero, 1, F.sin(x) / (x + is_zero))


@decomposes("ResetNaN")
def reset_nan(x: Variable, *, val: float) -> Variable:
    return where(F.isnan(x), val, x)


@decomposes("ResetInf")
def reset_inf(x: Variable, *, val: float) -> Variable:
    return where(F.isinf(x), val, x)


@decomposes("BcAdd2")
def bc_add2(a: Variable, b: Variable) -> Variable:
    return a + b


@decomposes("AddN")
def add_n(*terms: Variable) -> Variable:
    return functools.reduce(operator.add, terms)


@decomposes("MulN")
def mul_n(*factors: Variable) -> Variable:
    return functools.reduce(operator.mul, factors)


@decomposes("ReduceSum")
def reduce_sum(x: Variable) -> Variable:
    return F.sum(x)


@decomposes("ReduceMean")
def reduce_mean(x: Variable) -> Variable:
    return F.mean(x)


@decomposes("Norm")
def norm(x: Variable, *, p: float, axes: Sizes, keep_dims: bool) -> Variable:
    return F.sum(abs(x) ** p, axes, keep_dims) ** (1 / p)


@decomposes("ATan2")
def atan2(y: Variable, x: Variable, *, training: bool) -> Variable:
    at_origin = F.logical_not(F.logical_or(x, y))
    angle = F.atan(y / (x + at_origin)) + (x < 0) * ((y >= 0) * 2 - 1) * math.pi
    if training:  # the quotient has no gradient where x is 0
        return with_gradient_of((F.unlink(x) * y - F.unlink(y) * x) / F.unlink(x * x + y * y + at_origin), angle)
    return angle


@decomposes("LogicalXor")
def logical_xor(a: Variable, b: Variable) -> Variable:
    return F.not_equal(F.logical_not(a), F.logical_not(b))


@decomposes("LogicalAndScalar")
def logical_and_scalar(x: Variable, *, val: bool) -> Variable:
    return F.not_equal_scalar(x, 0) * val


@decomposes("LogicalOrScalar")
def logical_or_scalar(x: Variable, *, val: bool) -> Variable:
    return F.maximum_scalar(F.not_equal_scalar(x, 0), val)


@decomposes("LogicalXorScalar")
def logical_xor_scalar(x: Variable, *, val: bool) -> Variable:
    return F.logical_not(x) if val else F.not_equal_scalar(x, 0)
