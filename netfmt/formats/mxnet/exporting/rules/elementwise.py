"""Activations, arithmetic and logic."""

import math

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.exporting.writer import MxnetValue, SymbolWriter, exports
from netfmt.graph.dtypes import BOOL, DType, is_integer
from netfmt.graph.variable import Variable, stored_tensor

_UNARY = {
    "Abs": "abs",
    "Exp": "exp",
    "Log": "log",
    "Erf": "erf",
    "Log1p": "log1p",
    "Expm1": "expm1",
    "Truncate": "trunc",
    "Sin": "sin",
    "Cos": "cos",
    "Tan": "tan",
    "Sinh": "sinh",
    "Cosh": "cosh",
    "ASin": "arcsin",
    "ACos": "arccos",
    "ATan": "arctan",
    "ASinh": "arcsinh",
    "ACosh": "arccosh",
    "ATanh": "arctanh",
    "LogicalNot": "logical_not",
    "HardSigmoid": "hard_sigmoid",
    "Unlink": "BlockGrad",
}
_ACTIVATIONS = {"ReLU": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "SoftSign": "softsign"}
_ROUNDINGS = {"Round": "round", "Ceil": "ceil", "Floor": "floor"}
_BINARY = {
    "Add2": "add",
    "Sub2": "sub",
    "Mul2": "mul",
    "Div2": "div",
    "Pow2": "power",
    "Minimum2": "minimum",
    "Maximum2": "maximum",
    "Equal": "equal",
    "NotEqual": "not_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "Less": "lesser",
    "LessEqual": "lesser_equal",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
}
_WITH_SCALAR = {
    "Add": "plus",
    "RSub": "rminus",
    "Mul": "mul",
    "RDiv": "rdiv",
    "Pow": "power",
    "RPow": "rpower",
    "Minimum": "minimum",
    "Maximum": "maximum",
    "Equal": "equal",
    "NotEqual": "not_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "Less": "lesser",
    "LessEqual": "lesser_equal",
}

for function, name in _UNARY.items():
    exports(function)(lambda op, x, name=name: op(name, x))
for function, name in _ACTIVATIONS.items():
    exports(function)(lambda op, x, name=name: op.Activation(x, act_type=name))
for function, name in _ROUNDINGS.items():
    exports(function)(lambda op, x, name=name: _straight_through(op, x, op(name, x)))
for function, name in _BINARY.items():
    exports(function)(lambda op, a, b, name=name: op.binary(f"broadcast_{name}", a, b))
for function, name in _WITH_SCALAR.items():
    exports(f"{function}Scalar")(lambda op, x, name=name, *, val: op(f"_{name}_scalar", x, scalar=val))


def _straight_through(op: SymbolWriter, x: MxnetValue, y: MxnetValue) -> MxnetValue:
    """nnabla passes the gradient through a step as if it were not there. MXNet passes none."""
    return op.BlockGrad(y) + (x - op.BlockGrad(x)) if op.training else y


@exports("Identity")
def identity(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return x  # oneDNN's graph pass breaks a symbol that has several copies in a row


@exports("Sign")
def sign(op: SymbolWriter, x: MxnetValue, *, alpha: float) -> MxnetValue:
    y = op.sign(x)
    return _straight_through(op, x, y + op.logical_not(y) * alpha if alpha else y)


@exports("LeakyReLU")
def leaky_relu(op: SymbolWriter, x: MxnetValue, *, alpha: float) -> MxnetValue:
    return op.LeakyReLU(x, act_type="leaky", slope=alpha)


@exports("ELU")
def elu(op: SymbolWriter, x: MxnetValue, *, alpha: float) -> MxnetValue:
    return op.LeakyReLU(x, act_type="elu", slope=alpha)


@exports("SELU")
def selu(op: SymbolWriter, x: MxnetValue, *, scale: float, alpha: float) -> MxnetValue:
    if not np.allclose((scale, alpha), (1.0507009873554805, 1.6732632423543772), rtol=1e-7):
        raise UnsupportedError("MXNet's SELU has fixed constants")
    if op.training:
        raise UnsupportedError("MXNet's SELU has a wrong gradient")
    return op.LeakyReLU(x, act_type="selu")


@exports("PReLU")
def prelu(op: SymbolWriter, x: MxnetValue, slope: MxnetValue, *, base_axis: int) -> MxnetValue:
    slope = slope.flat()
    if base_axis == 1 and x.ndim > 1 and slope.shape[0] == x.shape[1]:
        return op.LeakyReLU(x, slope, act_type="prelu")
    slope = slope.reshape([slope.shape[0] if axis == base_axis else 1 for axis in range(x.ndim)])
    return op.where(op("_greater_equal_scalar", x, scalar=0.0), x, x * slope)


@exports("ReLU6")
def relu6(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op.clip(x, a_min=0, a_max=6)


@exports("HardTanh")
def hard_tanh(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op.clip(x, a_min=-1, a_max=1)


@exports("SoftPlus")
def softplus(op: SymbolWriter, x: MxnetValue, *, beta: float) -> MxnetValue:
    return op.Activation(x * beta, act_type="softrelu") * (1 / beta)


def _softmax(op: SymbolWriter, operator: str, x: MxnetValue, axis: int) -> MxnetValue:
    if x.ndim > 2 and axis == x.ndim - 1:  # oneDNN's kernel crashes after a convolution, and takes no temperature
        return op(operator, x, axis=axis, temperature=1.0)
    return op(operator, x, axis=axis)


@exports("Softmax")
def softmax(op: SymbolWriter, x: MxnetValue, *, axis: int) -> MxnetValue:
    return _softmax(op, "softmax", x, axis)


@exports("LogSoftmax")
def log_softmax(op: SymbolWriter, x: MxnetValue, *, axis: int) -> MxnetValue:
    return _softmax(op, "log_softmax", x, axis)


@exports("IsNaN")
def is_nan(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op.broadcast_not_equal(x, x)


@exports("IsInf")
def is_inf(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op("_greater_scalar", op.abs(x), scalar=float(np.finfo(np.float32).max))


@exports("Where")
def where(op: SymbolWriter, condition: MxnetValue, chosen: MxnetValue, otherwise: MxnetValue) -> MxnetValue:
    condition = condition.reshape(condition.shape + (1,) * (chosen.ndim - condition.ndim))
    return op.where(condition.expand(chosen.shape), chosen, otherwise)


@exports("AddN")
def add_n(op: SymbolWriter, *terms: MxnetValue) -> MxnetValue:
    return op.add_n(*terms, num_args=len(terms))


@exports("Mod2")
def mod(op: SymbolWriter, a: MxnetValue, b: MxnetValue, *, fmod: bool, computes_in: DType) -> MxnetValue:
    """nnabla's result takes the divisor's sign, as MXNet's does, only for a parameter that holds integers."""
    if is_integer(computes_in):  # MXNet's own goes through float64
        rest = a - op.binary("broadcast_div", a, b) * b
        has_other_sign = op("_lesser_scalar", op.sign(rest) * op.sign(b), scalar=0)
        return rest if fmod else rest + has_other_sign * b
    tensor = stored_tensor(a.source) if isinstance(a.source, Variable) else None
    if tensor is not None and tensor.dtype.kind in "iu":
        b = op.fix(b)
        if not fmod:
            return op.binary("broadcast_mod", a, b)
    return op.binary("broadcast_mod", op.abs(a), op.abs(b)) * op.sign(a)


@exports("Dropout", ignores="seed", limit="left out, with a warning, unless the symbol is for training")
def dropout(op: SymbolWriter, x: MxnetValue, *, p: float) -> MxnetValue:
    if not op.training:
        raise UnsupportedError("it has no part in inference")
    return op.Dropout(x, p=p)


@exports("Cast")
def cast(op: SymbolWriter, x: MxnetValue, *, dtype: DType, lossless: bool) -> MxnetValue:
    """The driver casts each result to the dtype that the graph gives it."""
    return op("_not_equal_scalar", x, scalar=0) if dtype == BOOL and not lossless else x


@exports("Clip")
def clip(op: SymbolWriter, x: MxnetValue, *, low: float, high: float) -> MxnetValue:
    if not -math.inf < low <= high < math.inf:
        raise UnsupportedError("MXNet's clip takes two finite bounds")
    return op.clip(x, a_min=low, a_max=high)
