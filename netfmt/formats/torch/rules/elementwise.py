"""Arithmetic, comparisons, activations and losses."""

import math

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.torch.members import Sizes
from netfmt.formats.torch.patterns import gated_activation, guarded_softmax, rms_norm
from netfmt.formats.torch.syntax import Snippet, call, shortest, unless
from netfmt.formats.torch.writer import TorchValue, Writer, dims, exports, only_if
from netfmt.graph.dims import size_of
from netfmt.graph.dtypes import BOOL, INT64, DType
from netfmt.graph.variable import Variable, producer

_SAME_NAME = "Abs ACos ACosh ASin ASinh ATan ATanh Cos Cosh Erf Exp Expm1 Log Log1p Sin Sinh Sigmoid Tan Tanh"
_UNARY = {name: f"torch.{name.lower()}({{}})" for name in _SAME_NAME.split()} | {
    "BinarySigmoid": "binary_sigmoid({})",
    "BinaryTanh": "binary_tanh({})",
    "ExactGELU": "F.gelu({})",
    "GELU": 'F.gelu({}, approximate="tanh")',
    "HardSigmoid": "F.hardsigmoid(1.2 * {})",
    "HardTanh": "F.hardtanh({})",
    "LogSigmoid": "F.logsigmoid({})",
    "Mish": "F.mish({})",
    "ReLU": "F.relu({})",
    "ReLU6": "F.relu6({})",
    "Sinc": "torch.sinc({} / torch.pi)",
    "SoftSign": "F.softsign({})",
    "Swish": "F.silu({})",
    "TanhShrink": "F.tanhshrink({})",
}
# As nnabla has it, gradients pass straight through these.
_ROUNDINGS = {
    "Ceil": "torch.ceil",
    "Floor": "torch.floor",
    "Round": "round_half_away",
    "RoundToEven": "torch.round",
    "Truncate": "torch.trunc",
}
_COMPARISONS = {"Equal": "==", "NotEqual": "!=", "Greater": ">", "GreaterEqual": ">=", "Less": "<", "LessEqual": "<="}
_LOGIC = {"LogicalAnd": "&", "LogicalOr": "|", "LogicalXor": "^"}
_SELU = 1.05070098735548, 1.673263242354377


def _add_unary(function_type: str, template: str) -> None:
    exports(function_type)(lambda code, x: template.format(x))


def _add_rounding(function_type: str, function: str) -> None:
    @exports(function_type)
    def rule(code: Writer, x: TorchValue, *, differentiable: bool) -> TorchValue:
        plain = x.before("detach")
        if plain.before("cast").dtype.kind in "iu":
            return x
        y = code.let(f"straight_through({function}, {x})" if differentiable else f"{function}({plain})")
        if function_type == "Truncate" or (
            function_type == "Floor" and _is_never_negative(code.call.present_inputs[0])
        ):
            y.origin = "truncate", plain, None  # which a cast to an integer does by itself
        return y


def _is_never_negative(x: Variable) -> bool:
    while (call := producer(x)) and call.type == "Unlink":
        x = call.present_inputs[0]
    return call is not None and call.type == "Clip" and min(call.arguments.values()) >= 0


def _add_comparison(function_type: str, symbol: str) -> None:
    @exports(function_type)
    def with_tensor(code: Writer, a: TorchValue, b: TorchValue) -> TorchValue:
        if a.before("cast").dtype == b.before("cast").dtype:
            a, b = a.before("cast"), b.before("cast")
        # Positions stay whole numbers, which a module in half precision could not count far with.
        a, b = (x.before("cast") if x.before("cast").dtype == INT64 else x for x in (a, b))
        left, right = code.operands(a, b, numbers=[1])
        return code.let(f"{left} {symbol} {right}", dtype=BOOL)

    @exports(f"{function_type}Scalar")
    def with_number(code: Writer, x: TorchValue, *, val: float) -> TorchValue:
        exact = x.before("cast")
        if exact.dtype == BOOL and val == 0 and symbol in ("==", "!=", ">"):
            return code.let(f"~{exact}", dtype=BOOL) if symbol == "==" else exact
        x = exact if exact.dtype == INT64 and float(val).is_integer() and abs(val) < 2**53 else x
        return code.let(f"{x} {symbol} {code.scalar(val, x.dtype)}", dtype=BOOL)


def _add_logic(function_type: str, symbol: str) -> None:
    @exports(function_type)
    def rule(code: Writer, a: TorchValue, b: TorchValue) -> TorchValue:
        left, right = code.operands(code.truth(a), code.truth(b))
        return code.let(f"{left} {symbol} {right}", dtype=BOOL)


for _add, _table in (
    (_add_unary, _UNARY),
    (_add_rounding, _ROUNDINGS),
    (_add_comparison, _COMPARISONS),
    (_add_logic, _LOGIC),
):
    for _entry in _table.items():
        _add(*_entry)


def _binary(code: Writer, template: str, a: TorchValue, b: TorchValue) -> str:
    return template.format(*code.operands(a, b, numbers=[0, 1]))


@exports("Add2", "BcAdd2")
def add(code: Writer, a: TorchValue, b: TorchValue) -> str:
    return _binary(code, "{} + {}", a, b)


@exports("Sub2")
def subtract(code: Writer, a: TorchValue, b: TorchValue) -> str:
    return _binary(code, "{} - {}", a, b)


@exports("Mul2")
def multiply(code: Writer, a: TorchValue, b: TorchValue) -> str:
    """A mask needs no cast to be a factor."""
    for x, pair in (a, code.call.present_inputs), (b, code.call.present_inputs[::-1]):
        if activation := gated_activation(*pair):
            return f"F.{activation}({x})"
    if found := rms_norm(code.call.outputs[0]):
        return _rms_norm(code, code.value_of(found[0]), code.value_of(found[1]), shortest(found[2]))
    if b.before("cast").dtype == BOOL and a.number is None:
        b = b.before("cast")
    elif a.before("cast").dtype == BOOL and b.number is None:
        a = a.before("cast")
    return _binary(code, "{} * {}", a, b)


def _rms_norm(code: Writer, x: TorchValue, gamma: TorchValue, eps: float) -> str:
    gamma = code.reshape(gamma, x.shape[-1:])
    layer = code.layer("nn.RMSNorm", gamma.shape, {"eps": eps}, {"weight": gamma})
    return f"{layer}({x})" if layer else call("F.rms_norm", x, gamma.shape, gamma, eps=eps)


@exports("Div2")
def divide(code: Writer, a: TorchValue, b: TorchValue) -> str:
    if code.dtype.kind == "f":
        return _binary(code, "{} / {}", a, b)
    return call("torch.div", *code.operands(a, b, numbers=[1]), rounding_mode="trunc")


@exports("Pow2")
def power(code: Writer, a: TorchValue, b: TorchValue) -> str:
    is_fraction = code.dtype.kind != "f" and (b.number or 0) < 0  # PyTorch takes such an exponent only as a tensor
    return "{} ** {}".format(*code.operands(a, b, numbers=[] if is_fraction else [0, 1]))


@exports("Mod2")
def modulo(code: Writer, a: TorchValue, b: TorchValue, *, fmod: bool) -> TorchValue:
    """nnabla heeds `fmod` only for integers, which a parameter's stored array may hold."""
    if a.dtype.kind == "f" and a.before("cast").weight and a.before("cast").dtype.kind in "iu":
        a, b = code.index(a), code.index(b)
    left, right = code.operands(a, b, numbers=[1])
    return code.let(
        f"torch.fmod({left}, {right})" if fmod or a.dtype.kind == "f" else f"{left} % {right}", dtype=a.dtype
    )


@exports("BitShift", limit="`x` must hold unsigned integers, as in nnabla")
def bit_shift(code: Writer, x: TorchValue, shift: TorchValue, *, direction: str) -> TorchValue:
    dtype = x.before("cast").dtype if code.dtype.kind == "f" else code.dtype
    if dtype.kind != "u":
        raise UnsupportedError("x must hold unsigned integers")
    function = f"shift_{direction.lower()}"
    return code.let(call(function, code.index(x), code.index(shift), bits=8 * dtype.itemsize), dtype=INT64)


@exports("AddScalar")
def add_scalar(code: Writer, x: TorchValue, *, val: float) -> str:
    return f"{x} + {code.scalar(val)}"


@exports("MulScalar")
def multiply_scalar(code: Writer, x: TorchValue, *, val: float) -> str | TorchValue:
    if val == 1:
        return x
    return f"-{x}" if val == -1 else f"{x} * {code.scalar(val)}"


@exports("PowScalar")
def power_scalar(code: Writer, x: TorchValue, *, val: float) -> str:
    roots = {0.5: "sqrt", -0.5: "rsqrt"}
    return f"torch.{roots[val]}({x})" if val in roots else f"{x} ** {code.scalar(val)}"


@exports("RSubScalar")
def subtract_from(code: Writer, x: TorchValue, *, val: float) -> str:
    return f"{code.scalar(val)} - {x}"


@exports("RDivScalar")
def divide_into(code: Writer, x: TorchValue, *, val: float) -> str:
    """`49 / x` would multiply by the reciprocal, which rounds twice."""
    return f"1 / {x}" if val == 1 else f"torch.div({code.scalar(val)}, {x})"


@exports("RPowScalar")
def raise_to(code: Writer, x: TorchValue, *, val: float) -> str:
    return f"{code.scalar(val)} ** {x}"


@exports("Maximum2")
def maximum(code: Writer, a: TorchValue, b: TorchValue) -> str:
    left, right = code.operands(a, b, numbers=[1])
    return f"torch.maximum({left}, {right})" if isinstance(right, TorchValue) else f"{left}.clamp(min={right})"


@exports("Minimum2")
def minimum(code: Writer, a: TorchValue, b: TorchValue) -> str:
    left, right = code.operands(a, b, numbers=[1])
    return f"torch.minimum({left}, {right})" if isinstance(right, TorchValue) else f"{left}.clamp(max={right})"


@exports("MaximumScalar")
def at_least(code: Writer, x: TorchValue, *, val: float) -> str:
    return f"F.relu({x})" if val == 0 else f"{x}.clamp(min={code.scalar(val)})"


@exports("MinimumScalar")
def at_most(code: Writer, x: TorchValue, *, val: float) -> str:
    return f"{x}.clamp(max={code.scalar(val)})"


@exports("Clip")
def clip(code: Writer, x: TorchValue, *, low: float, high: float) -> str | TorchValue:
    if (low, high, x.dtype.kind) == (0, 6, "f"):
        return f"F.relu6({x})"
    if x.before("cast").dtype == INT64 and all(math.isinf(bound) or bound == int(bound) for bound in (low, high)):
        x = x.before("cast")
    bounds = (-math.inf, math.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    lower = code.scalar(low, x.dtype) if low > bounds[0] else None
    upper = code.scalar(high, x.dtype) if high < bounds[1] else None
    text = call(f"{x}.clamp", lower, upper) if lower and upper else call(f"{x}.clamp", min=lower, max=upper)
    return code.let(text, dtype=x.dtype) if lower or upper else x


@exports("ATan2")
def atan2(code: Writer, y: TorchValue, x: TorchValue) -> str:
    return call("torch.atan2", *code.operands(y, x))


@exports("Sign")
def sign(code: Writer, x: TorchValue, *, alpha: float, differentiable: bool) -> str:
    if differentiable:
        return call("straight_through", Snippet("sign"), x, code.scalar(alpha))
    return call("sign", x.before("detach"), code.scalar(alpha)) if alpha else f"torch.sign({x.before('detach')})"


@exports("LogicalNot")
def logical_not(code: Writer, x: TorchValue) -> TorchValue:
    return code.let(f"~{code.truth(x)}", dtype=BOOL)


@exports("IsNaN", "IsInf")
def is_special(code: Writer, x: TorchValue) -> TorchValue:
    return code.let(f"torch.{code.call.type.lower()}({x})", dtype=BOOL)


@exports("Where")
def where(code: Writer, condition: TorchValue, a: TorchValue, b: TorchValue) -> str:
    """nnabla lines the condition up with the leading axes."""
    if found := guarded_softmax(code.call.outputs[0]):
        return call("masked_softmax", code.value_of(found[0]), dim=_softmax_dim(a, found[1]))
    mask = code.reshape(code.truth(condition), condition.shape + (1,) * (a.ndim - condition.ndim))
    return call("torch.where", *code.operands(mask, a, b, numbers=[1] if b.number is None else [2]))


@exports("Cast")
def cast(code: Writer, x: TorchValue, *, dtype: DType, lossless: bool) -> TorchValue:
    exact = x.before("cast")
    return code.cast(exact, dtype, lossless or np.can_cast(exact.dtype, dtype))


@exports("Identity")
def identity(code: Writer, x: TorchValue) -> TorchValue:
    return x


@exports("Unlink")
def unlink(code: Writer, x: TorchValue, *, differentiable: bool) -> TorchValue:
    if not differentiable:
        return x
    return TorchValue(lambda: code.let(f"{x}.detach()", x.shape, x.dtype), x.shape, x.dtype, origin=("detach", x, None))


@exports("ClipGradByValue")
def clip_gradient(code: Writer, x: TorchValue, low: TorchValue, high: TorchValue) -> str:
    return call("clip_gradient", *code.operands(x, low, high))


@exports("ClipGradByNorm")
def rescale_gradient(code: Writer, x: TorchValue, *, clip_norm: float, axes: Sizes) -> str:
    return call("rescale_gradient", x, code.scalar(clip_norm), dim=dims(axes))


@exports("TopKGrad")
def top_k_gradient(code: Writer, x: TorchValue, *, k: int, abs: bool, base_axis: int) -> str:
    return call("top_k_gradient", x, k, start_dim=base_axis, by_magnitude=abs)


@exports("LeakyReLU")
def leaky_relu(code: Writer, x: TorchValue, *, alpha: float) -> str:
    return call("F.leaky_relu", x, code.scalar(alpha))


@exports("ELU")
def elu(code: Writer, x: TorchValue, *, alpha: float) -> str:
    return call("F.elu", x, alpha=unless(shortest(alpha), 1))


@exports("SELU")
@only_if(lambda call: np.allclose((call.arguments["scale"], call.arguments["alpha"]), _SELU, rtol=1e-7, atol=0))
def selu(code: Writer, x: TorchValue, *, scale: float, alpha: float) -> str:
    return f"F.selu({x})"


@exports("SoftPlus")
def softplus(code: Writer, x: TorchValue, *, beta: float) -> str:
    return call("F.softplus", x, beta=unless(shortest(beta), 1))


def _softmax_dim(x: TorchValue, axis: int) -> int:
    return -1 if 1 < axis == x.ndim - 1 else axis


@exports("Softmax")
def softmax(code: Writer, x: TorchValue, *, axis: int) -> str:
    return call("F.softmax", x, dim=_softmax_dim(x, axis))


@exports("LogSoftmax")
def log_softmax(code: Writer, x: TorchValue, *, axis: int) -> str:
    return call("F.log_softmax", x, dim=_softmax_dim(x, axis))


@exports("SquaredError")
def squared_error(code: Writer, a: TorchValue, b: TorchValue) -> str:
    return _binary(code, "({} - {}) ** 2", a, b)


@exports("SoftmaxCrossEntropy")
def softmax_cross_entropy(code: Writer, x: TorchValue, label: TorchValue, *, axis: int) -> str:
    return call("cross_entropy", x, code.index(label), dim=axis)


@exports("CategoricalCrossEntropy")
def categorical_cross_entropy(code: Writer, x: TorchValue, label: TorchValue, *, axis: int) -> str:
    return call("negative_log_likelihood", x, code.index(label), dim=axis)


def _along(code: Writer, x: TorchValue, values: TorchValue, axis: int) -> TorchValue | Snippet:
    if values.number is not None:
        return code.scalar(values.number, values.dtype)
    return code.reshape(values, (size_of(values.shape), *[1] * (x.ndim - axis - 1))[: x.ndim])


@exports("Quantize")
def quantize(code: Writer, x: TorchValue, scale: TorchValue, zero_point: TorchValue, *, axis: int) -> TorchValue:
    arguments = x, _along(code, x, scale, axis), _along(code, x, zero_point, axis), zero_point.dtype
    y = code.let(call("quantize", *arguments))
    y.origin = "quantize", x, arguments
    return y


@exports("Dequantize")
def dequantize(code: Writer, x: TorchValue, scale: TorchValue, zero_point: TorchValue, *, axis: int) -> str:
    """Right after its own quantization, as in training that is aware of it, the gradient passes straight through."""
    before = producer(code.call.present_inputs[0])
    is_pair = before and before.inputs[1:] == code.call.inputs[1:] and before.arguments == code.call.arguments
    if is_pair and x.origin and x.origin[0] == "quantize" and x.origin[1].dtype == code.dtype:
        return call("straight_through", Snippet("fake_quantize"), *x.origin[2])
    centred = code.cast(x, scale.dtype)
    if zero_point.number != 0:
        centred = code.let(f"{centred} - {_along(code, x, code.cast(zero_point, scale.dtype), axis)}")
    return f"{centred} * {_along(code, x, scale, axis)}"
