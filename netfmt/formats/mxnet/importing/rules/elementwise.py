"""Rules that work value by value: activations, arithmetic, comparisons and casts, in both of MXNet's modes.

The classic operators give the dtype that they take. Those of NumPy mode promote mixed operands, and compare to bool.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_float, cast_to, number_in, promoted
from netfmt.formats.mxnet.importing.rules.shapes import alike
from netfmt.graph.build import arithmetic
from netfmt.graph.build.arithmetic import Binary, add, divide, multiply, truncate, where
from netfmt.graph.build.constants import full, known_number, size_as_value
from netfmt.graph.build.layout import reshape
from netfmt.graph.dtypes import BOOL, FLOAT32, INT64, is_integer
from netfmt.graph.variable import Variable, cast

Unary = Callable[[Variable], Variable]

_ERFINV_MIDDLE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERFINV_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def cube_root(x: Variable) -> Variable:
    return F.sign(x, 0) * abs(x) ** (1 / 3)


def _sign(x: Variable) -> Variable:
    """0 for NaN too."""
    return (x > 0) - (x < 0)


def _log_gamma(x: Variable) -> Variable:
    """Of the absolute value. Small arguments move up to Stirling's series, and negative ones are reflected."""
    z = where(x < 0, 1 - x, x)
    small = F.minimum_scalar(z, 4)
    steps = where(z < 4, F.log(small * (small + 1) * (small + 2) * (small + 3)), 0)
    z = where(z < 4, z + 4, z)
    series = (1 / 12 - (1 / 360 - (1 / 1260) / (z * z)) / (z * z)) / z
    direct = (z - 0.5) * (F.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series - steps
    sine = abs(F.sin((x - F.round(x)) * math.pi))
    return where(x < 0, where(sine > 0, math.log(math.pi) - F.log(sine) - direct, math.inf), direct)


def _inverse_erf(x: Variable) -> Variable:
    """Giles's two polynomials for single precision, one for the middle and one for the tails."""
    w = -F.log((1 - x) * (1 + x))
    middle, tails = _polynomial(_ERFINV_MIDDLE, w - 2.5), _polynomial(_ERFINV_TAILS, w**0.5 - 3)
    return x * where(F.isinf(w), math.inf, where(w < 5, middle, tails))


def _polynomial(coefficients: Sequence[float], x: Variable) -> Variable:
    return functools.reduce(lambda y, term: y * x + term, coefficients[2:], x * coefficients[0] + coefficients[1])


def _gamma(x: Variable) -> Variable:
    is_negative = (x < 0) * F.not_equal_scalar(arithmetic.fmod(F.floor(x), number_in(x.dtype, 2)), 0)
    is_pole = (x < 0) * F.equal(x, F.floor(x))
    return where(is_pole, math.nan, F.exp(_log_gamma(x)) * (1 - 2 * is_negative))


def _mod(a: Variable, b: Variable) -> Variable:
    """With the sign of `b`, and 0 where that is 0."""
    if known_number(b):
        return arithmetic.remainder(a, b)
    if known_number(a) is not None:
        a = a * 1  # nnabla's Mod2 cannot read what comes straight from a Constant
    is_zero = F.equal_scalar(b, 0)
    return where(is_zero, 0, arithmetic.remainder(a, b + is_zero))


def _hypot(a: Variable, b: Variable) -> Variable:
    """With no square that could overflow or vanish."""
    long, short = arithmetic.maximum(abs(a), abs(b)), arithmetic.minimum(abs(a), abs(b))
    ratio = where(F.equal(long, short), 1, short / long)
    return long * (ratio * ratio + 1) ** 0.5


def _copy_sign(a: Variable, b: Variable) -> Variable:
    return where(b >= 0, abs(a), -abs(a))


def _in_floats(function: Binary) -> Binary:
    return lambda a, b: function(as_float(a), as_float(b))


def _on_bools(function: Binary) -> Binary:
    def checked(a: Variable, b: Variable) -> Variable:
        if a.dtype != BOOL:
            raise UnsupportedError(f"it is supported on bool, and not on {a.dtype}")
        return function(a, b)

    return checked


ACTIVATIONS: dict[str, Unary] = {
    "relu": F.relu,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "softsign": F.softsign,
    "softrelu": F.softplus,
    "log_sigmoid": F.log_sigmoid,
    "mish": F.mish,
}

# On integers, MXNet computes these exactly.
_EXACT: dict[str, Unary] = {
    "negative": lambda x: 0 - x if is_integer(x.dtype) else -x,
    "abs": F.abs,
    "relu": F.relu,
    "sign": _sign,
}
# And these in float64, which shows in their results.
_IN_DOUBLE = ("sqrt", "exp", "expm1")
# Their gradient is 0, where nnabla's functions pass it straight through.
_ROUNDINGS: dict[str, Unary] = {
    **{name: getattr(F, name) for name in ("ceil", "floor", "round")},
    "fix": truncate,
    "trunc": truncate,
    "rint": lambda x: F.floor(x) + (x - F.floor(x) > 0.5),
}
_UNARY: dict[str, Unary] = {
    **_EXACT,
    **_ROUNDINGS,
    **{name: ACTIVATIONS[name] for name in ("sigmoid", "tanh", "softsign")},
    **{name: getattr(F, name) for name in ("exp", "log", "erf", "logical_not")},
    **{name: getattr(F, name) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{f"arc{name}": getattr(F, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "sqrt": lambda x: x**0.5,
    "rsqrt": lambda x: x**-0.5,
    "cbrt": cube_root,
    "rcbrt": lambda x: 1 / cube_root(x),
    "expm1": arithmetic.expm1,
    "log1p": arithmetic.log1p,
    "log2": lambda x: divide(F.log(x), number_in(x.dtype, math.log(2))),
    "log10": lambda x: divide(F.log(x), number_in(x.dtype, math.log(10))),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "erfinv": _inverse_erf,
    "gamma": _gamma,
    "gammaln": _log_gamma,
    "_contrib_round_ste": F.round,
    "_contrib_sign_ste": lambda x: F.sign(x, 0),
}
_IN_NUMPY_MODE = {
    "abs": "_npi_absolute",
    "relu": "_npx_relu",
    "sigmoid": "_npx_sigmoid",
    **{
        name: f"_npi_{name}"
        for name in """
            negative sign ceil floor fix trunc rint tanh exp log sin cos tan sinh cosh arcsin arccos arctan arcsinh
            arccosh arctanh reciprocal square sqrt cbrt expm1 log1p log2 log10 degrees radians
        """.split()  # noqa: SIM905
    },
}
_TESTS: dict[str, Unary] = {
    "logical_not": F.logical_not,
    "isnan": F.isnan,
    "isinf": F.isinf,
    "isposinf": lambda x: F.equal_scalar(x, math.inf),
    "isneginf": lambda x: F.equal_scalar(x, -math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
}

# By the word that the names of an operator's forms share.
_COMPARISONS: dict[str, Binary] = {
    "equal": arithmetic.equal,
    "not_equal": arithmetic.not_equal,
    "greater": arithmetic.greater,
    "greater_equal": arithmetic.greater_equal,
    "lesser": arithmetic.less,
    "lesser_equal": arithmetic.less_equal,
}
_BINARY: dict[str, Binary] = {
    "add": add,
    "sub": arithmetic.subtract,
    "mul": multiply,
    "div": divide,
    "mod": _mod,
    "power": _in_floats(arithmetic.power),
    "hypot": _in_floats(_hypot),
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "logical_and": arithmetic.logical_and,
    "logical_or": arithmetic.logical_or,
    "logical_xor": arithmetic.logical_xor,
    **_COMPARISONS,
}
_NUMPY_BINARY: dict[str, Binary] = {
    **{word: _BINARY[word] for word in ("add", "mod", "power", "hypot")},
    "subtract": arithmetic.subtract,
    "multiply": multiply,
    "copysign": _copy_sign,
    "arctan2": arithmetic.broadcasting("ATan2"),
    "ldexp": _in_floats(lambda a, b: multiply(a, 2**b)),
    **{f"bitwise_{word}": _on_bools(_BINARY[f"logical_{word}"]) for word in ("and", "or", "xor")},
}


def _swapped(function: Binary) -> Binary:
    return lambda a, b: function(b, a)


def _minus(x: Variable, scalar: Variable) -> Variable:
    number = known_number(scalar)
    return x - number if number is not None and x.dtype.kind == "f" else arithmetic.subtract(x, scalar)


_WITH_SCALAR: dict[str, Binary] = {
    **{f"_{word}_scalar": function for word, function in _BINARY.items() if word not in ("add", "sub")},
    **{f"_r{word}_scalar": _swapped(_BINARY[word]) for word in ("div", "mod", "power")},
    **{f"_npi_{word}_scalar": function for word, function in _NUMPY_BINARY.items() if word != "hypot"},
    **{
        f"_npi_r{word}_scalar": _swapped(_NUMPY_BINARY[word])
        for word in ("subtract", "mod", "power", "copysign", "arctan2", "ldexp")
    },
    "_plus_scalar": add,
    "_minus_scalar": _minus,
    "_npi_subtract_scalar": _minus,
    "_rminus_scalar": _swapped(arithmetic.subtract),
}


def _add_unary(name: str, function: Unary) -> None:
    @imports(name, *[_IN_NUMPY_MODE[name]] if name in _IN_NUMPY_MODE else ())
    def unary(x: Variable, *, training: bool) -> Variable:
        operand = F.unlink(x) if training and name in _ROUNDINGS else x
        if is_integer(x.dtype) and name in _ROUNDINGS:
            return x
        if is_integer(x.dtype) and x.dtype.itemsize > 2 and name in _IN_DOUBLE:
            operand = cast(operand, np.float64)
        return cast(function(operand if name in _EXACT else as_float(operand)), x.dtype)


def _add_test(name: str, function: Unary) -> None:
    @imports(f"_npi_{name}")
    def test(x: Variable) -> Variable:
        return cast(function(as_float(x)), BOOL)


def _add_scalar_form(name: str, function: Binary) -> None:
    @imports(name, limit="on bool" if "bitwise" in name else "")
    def with_scalar(x: Variable, *, scalar: float = 1.0, is_int: bool = True) -> Variable:
        if x.dtype.kind != "f" and not is_int:
            x = cast(x, np.float64)
        elif x.dtype == BOOL and "bitwise" not in name:
            x = cast(x, INT64)
        if name == "_div_scalar" and is_integer(x.dtype) and not int(scalar):
            raise ShapeError(f"it divides integers by {scalar}, which as an integer is 0")
        return cast(function(x, number_in(x.dtype, scalar)), x.dtype)


def _add_binary(word: str, function: Binary) -> None:
    @imports(f"broadcast_{word}")
    def broadcasting(a: Variable, b: Variable) -> Variable:
        a, b = promoted(a, b)
        return cast(function(a, b), a.dtype)

    @imports(f"elemwise_{word}" if word in ("add", "sub", "mul", "div") else f"_{word}")
    def same_shape(a: Variable, b: Variable) -> Variable:
        return broadcasting(*alike(a, b))


def _add_numpy_binary(word: str, function: Binary) -> None:
    @imports(f"_npi_{word}", limit="on bool" if "bitwise" in word else "")
    def broadcasting(a: Variable, b: Variable) -> Variable:
        a, b = promoted(a, b)
        return cast(function(a, b), a.dtype)


def _add_numpy_comparison(word: str, function: Binary) -> None:
    @imports(f"_npi_{word}")
    def broadcasting(a: Variable, b: Variable) -> Variable:
        return cast(function(*promoted(a, b)), BOOL)

    @imports(f"_npi_{word}_scalar")
    def with_scalar(x: Variable, *, scalar: float = 1.0, is_int: bool = True) -> Variable:
        x = cast(x, np.float64) if is_integer(x.dtype) and not is_int else x
        return cast(function(x, number_in(x.dtype, scalar)), BOOL)


for _name, _unary in _UNARY.items():
    _add_unary(_name, _unary)
for _name, _unary in _TESTS.items():
    _add_test(_name, _unary)
for _name, _binary in _BINARY.items():
    _add_binary(_name, _binary)
for _name, _binary in _NUMPY_BINARY.items():
    _add_numpy_binary(_name, _binary)
for _name, _binary in _COMPARISONS.items():
    _add_numpy_comparison(_name.replace("lesser", "less"), _binary)
for _name, _binary in _WITH_SCALAR.items():
    _add_scalar_form(_name, _binary)


@imports("_npi_true_divide")
def true_divide(a: Variable, b: Variable) -> Variable:
    return divide(*map(as_float, promoted(a, b)))


@imports("_npi_true_divide_scalar", ignores="is_int")
def true_divide_by_scalar(x: Variable, *, scalar: float = 1.0) -> Variable:
    x = as_float(x)
    return divide(x, number_in(x.dtype, scalar))


@imports("_npi_rtrue_divide_scalar", ignores="is_int")
def true_divide_scalar(x: Variable, *, scalar: float = 1.0) -> Variable:
    return scalar / as_float(x)


@imports("_npi_bitwise_not", limit="on bool and signed integers")
def bitwise_not(x: Variable) -> Variable:
    one_of("dtype", x.dtype.name, "bool", "int8", "int32", "int64")
    return F.logical_not(x) if x.dtype == BOOL else -1 - x


@imports("_npi_around")
def around(x: Variable, *, decimals: int = 0, training: bool) -> Variable:
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    operand, factor = as_float(F.unlink(x) if training else x), 10.0 ** abs(decimals)
    ten = number_in(operand.dtype, factor)
    if decimals < 0:
        return cast(arithmetic.round_to_even(divide(operand, ten)) * factor, x.dtype)
    return divide(arithmetic.round_to_even(operand * factor), ten) if decimals else arithmetic.round_to_even(operand)


@imports("_npi_nan_to_num", ignores="copy")
def nan_to_num(x: Variable, *, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Variable:
    if x.dtype.kind != "f":
        return x
    most = float(np.finfo(x.dtype).max)
    y = where(F.equal_scalar(x, math.inf), most if posinf is None else posinf, x)
    y = where(F.equal_scalar(x, -math.inf), -most if neginf is None else neginf, y)
    return where(F.isnan(x), nan, y)


@imports("_npi_polyval")
def polyval(coefficients: Variable, x: Variable) -> Variable:
    terms = F.split(coefficients, 0) if coefficients.size != 1 else [reshape(coefficients, ())]
    return functools.reduce(lambda y, term: add(y * x, term), terms, full(x.shape, 0, x.dtype))


@imports("_contrib_quadratic")
def quadratic(x: Variable, *, a: float = 0, b: float = 0, c: float = 0) -> Variable:
    return cast(x * (x * a + b) + c, x.dtype)


@imports("_contrib_div_sqrt_dim")
def divide_by_root_of_width(x: Variable) -> Variable:
    width = x.shape[-1]
    return x / math.sqrt(width) if isinstance(width, int) else divide(x, size_as_value(width) ** 0.5)


@imports("add_n")
def add_n(*terms: Variable) -> Variable:
    return F.add_n(*alike(*terms)) if len(terms) != 1 else terms[0]


@imports("clip")
def clip(x: Variable, *, a_min: float, a_max: float) -> Variable:
    if a_min > a_max:
        raise ShapeError(f"a_min {a_min} is above a_max {a_max}")
    if is_integer(x.dtype):
        limits = np.iinfo(x.dtype)
        a_min, a_max = (int(min(max(bound, limits.min), limits.max)) for bound in (a_min, a_max))
    return arithmetic.clip(x, a_min, a_max)


@imports("smooth_l1", ignores="is_int")
def smooth_l1(x: Variable, *, scalar: float = 1.0) -> Variable:
    bend = scalar**-2
    near = arithmetic.clip(x, -bend, bend)
    return where(abs(x) <= bend, near * near * (scalar**2 / 2), abs(x) - bend / 2)


@imports("hard_sigmoid")
def hard_sigmoid(x: Variable, *, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    return arithmetic.clip(x * alpha + beta, 0, 1)


@imports("where")
def select(condition: Variable, a: Variable, b: Variable) -> Variable:
    """The condition may also be a vector that picks rows."""
    return F.where(*alike(condition, a, b)) if condition.ndim == a.ndim else F.where(condition, *alike(a, b))


@imports("_npi_where")
def select_broadcasting(condition: Variable, a: Variable, b: Variable) -> Variable:
    return where(condition, *promoted(a, b))


@imports("_npi_where_lscalar")
def select_scalar_first(condition: Variable, x: Variable, *, scalar: float = 0) -> Variable:
    return where(condition, number_in(x.dtype, scalar), x)


@imports("_npi_where_rscalar")
def select_scalar_second(condition: Variable, x: Variable, *, scalar: float = 0) -> Variable:
    return where(condition, x, number_in(x.dtype, scalar))


@imports("_npi_where_scalar2")
def select_scalars(condition: Variable, *, x: float = 0, y: float = 0) -> Variable:
    return where(condition, number_in(FLOAT32, x), number_in(FLOAT32, y))


@imports("Cast", "amp_cast", limit="bfloat16 is computed as float32")
def cast_values(x: Variable, *, dtype: str) -> Variable:
    return cast_to(x, dtype)


@imports("amp_multicast", ignores="num_outputs")
def cast_together(*inputs: Variable, cast_narrow: bool = False) -> list[Variable]:
    dtype = (min if cast_narrow else max)((x.dtype for x in inputs), key=operator.attrgetter("itemsize"))
    return [cast(x, dtype) for x in inputs]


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
