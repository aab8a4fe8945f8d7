"""Rules that work value by value: activations, arithmetic, comparisons and casts."""

import math
import operator
from collections.abc import Callable

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import cast_to
from netfmt.graph.build import arithmetic
from netfmt.graph.build.arithmetic import Binary, add, divide, multiply, truncate
from netfmt.graph.build.constants import constant
from netfmt.graph.build.layout import broadcast_shape, reshape
from netfmt.graph.variable import Variable

Unary = Callable[[Variable], Variable]


def cube_root(x: Variable) -> Variable:
    return F.sign(x, 0) * abs(x) ** (1 / 3)


def _mod(a: Variable, b: Variable) -> Variable:
    return arithmetic.where(F.equal_scalar(b, 0), constant(0), arithmetic.remainder(a, b))


ACTIVATIONS: dict[str, Unary] = {
    "relu": F.relu,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "softsign": F.softsign,
    "softrelu": F.softplus,
}

_UNARY: dict[str, Unary] = {
    **{name: ACTIVATIONS[name] for name in ("relu", "sigmoid", "tanh", "softsign")},
    **{name: getattr(F, name) for name in ("abs", "ceil", "floor", "round", "exp", "log", "erf", "logical_not")},
    **{name: getattr(F, name) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{f"arc{name}": getattr(F, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negative": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "sqrt": lambda x: x**0.5,
    "rsqrt": lambda x: x**-0.5,
    "cbrt": cube_root,
    "rcbrt": lambda x: 1 / cube_root(x),
    "expm1": lambda x: F.exp(x) - 1,
    "log1p": lambda x: F.log(x + 1),
    "log2": lambda x: divide(F.log(x), constant(math.log(2))),
    "log10": lambda x: divide(F.log(x), constant(math.log(10))),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "sign": lambda x: F.sign(x, 0),
    "fix": truncate,
    "trunc": truncate,
    "rint": lambda x: F.floor(x) + (x - F.floor(x) > 0.5),
    "_contrib_div_sqrt_dim": lambda x: x / math.sqrt(int(x.shape[-1])),
}

# By the word that the names of an operator's forms share.
_BINARY: dict[str, Binary] = {
    "add": add,
    "sub": arithmetic.broadcasting("Sub2"),
    "mul": multiply,
    "div": divide,
    "mod": _mod,
    "power": arithmetic.power,
    "hypot": lambda a, b: add(a * a, b * b) ** 0.5,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "equal": arithmetic.equal,
    "not_equal": arithmetic.not_equal,
    "greater": arithmetic.greater,
    "greater_equal": arithmetic.greater_equal,
    "lesser": arithmetic.less,
    "lesser_equal": arithmetic.less_equal,
    "logical_and": arithmetic.logical_and,
    "logical_or": arithmetic.logical_or,
    "logical_xor": arithmetic.logical_xor,
}
_WITH_SCALAR: dict[str, Callable[[Variable, float], Variable]] = {
    "_plus_scalar": operator.add,
    "_minus_scalar": operator.sub,
    "_rminus_scalar": F.r_sub_scalar,
    "_rdiv_scalar": F.r_div_scalar,
    "_rpower_scalar": F.r_pow_scalar,
    "_rmod_scalar": lambda x, scalar: _mod(constant(scalar), x),
}


def _add_unary(name: str, function: Unary) -> None:
    @imports(name)
    def unary(x: Variable) -> Variable:
        return cast_to(function(x), x.dtype.name)


def _add_scalar_form(name: str, function: Callable[[Variable, float], Variable]) -> None:
    @imports(name, ignores="is_int")
    def with_scalar(x: Variable, *, scalar: float = 1.0) -> Variable:
        return cast_to(function(x, int(scalar) if x.dtype.kind != "f" else scalar), x.dtype.name)


def _add_binary(word: str, function: Binary) -> None:
    @imports(f"broadcast_{word}")
    def broadcasting(a: Variable, b: Variable) -> Variable:
        broadcast_shape(a.shape, b.shape)
        return cast_to(function(a, b), a.dtype.name)

    @imports(f"elemwise_{word}" if word in ("add", "sub", "mul", "div") else f"_{word}")
    def same_shape(a: Variable, b: Variable) -> Variable:
        if a.shape != b.shape:
            raise ShapeError(f"its inputs differ in shape: {a.shape} and {b.shape}. Check the input shapes")
        return broadcasting(a, b)

    if word not in ("add", "sub"):
        _add_scalar_form(f"_{word}_scalar", lambda x, scalar: function(x, constant(scalar)))


for _name, _unary in _UNARY.items():
    _add_unary(_name, _unary)
for _name, _binary in _BINARY.items():
    _add_binary(_name, _binary)
for _name, _with_scalar in _WITH_SCALAR.items():
    _add_scalar_form(_name, _with_scalar)


@imports("add_n")
def add_n(*terms: Variable) -> Variable:
    return F.add_n(*terms) if len(terms) != 1 else terms[0]


@imports("clip")
def clip(x: Variable, *, a_min: float, a_max: float) -> Variable:
    if a_min > a_max:
        raise ShapeError(f"a_min {a_min} is above a_max {a_max}")
    return cast_to(arithmetic.clip(x, a_min, a_max), x.dtype.name)


@imports("smooth_l1")
def smooth_l1(x: Variable, *, scalar: float = 1.0) -> Variable:
    return F.huber_loss(x, F.constant(0, x.shape), delta=scalar**-2) * (scalar**2 / 2)


@imports("hard_sigmoid")
def hard_sigmoid(x: Variable, *, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    return arithmetic.clip(x * alpha + beta, 0, 1)


@imports("where")
def where(condition: Variable, a: Variable, b: Variable) -> Variable:
    return F.where(condition, a, b)


@imports("Cast", limit="float16 and float64 are computed as float32, and integers are exact up to 2^24")
def cast(x: Variable, *, dtype: str) -> Variable:
    one_of("dtype", dtype, "float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool")
    return cast_to(x, dtype)


@imports("Activation")
def activation(x: Variable, *, act_type: str) -> Variable:
    one_of("act_type", act_type, *ACTIVATIONS)
    return ACTIVATIONS[act_type](x)


@imports("LeakyReLU", limit="rrelu takes its mean slope, as in inference")
def leaky_relu(
    x: Variable,
    gamma: Variable | None = None,
    *,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    training: bool,
) -> Variable:
    if act_type == "prelu" and gamma is not None:
        return _prelu(x, gamma)
    if act_type == "rrelu" and not training:
        return F.leaky_relu(x, (lower_bound + upper_bound) / 2)
    if act_type == "gelu":
        return arithmetic.exact_gelu(x)
    one_of("act_type", act_type, "leaky", "elu", "selu")
    return F.selu(x) if act_type == "selu" else F.elu(x, slope) if act_type == "elu" else F.leaky_relu(x, slope)


def _prelu(x: Variable, gamma: Variable) -> Variable:
    if gamma.ndim == 1:
        return F.prelu(x, gamma, base_axis=min(1, x.ndim - 1))
    return F.relu(x) + multiply(F.minimum_scalar(x, 0), reshape(gamma, (*gamma.shape, *[1] * (x.ndim - gamma.ndim))))
