"""Puts together again the layers that an exporter took apart, so that each becomes one nn layer."""

from collections import Counter
from collections.abc import Sequence

from netfmt import functions as F
from netfmt.graph.build.constants import known_number
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, producer, stored_tensor


def fuse_layers(program: Program) -> Program:
    uses = Counter([*(x for call in program.calls for x in call.present_inputs), *program.outputs.values()])

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if call.type != "Add2":
            return None
        for at in 0, 1:
            y, bias = inputs[at], inputs[1 - at]
            if not y or not bias or uses[call.present_inputs[at]] > 1 or y.shape != call.outputs[0].shape:
                continue
            if _is_weight(bias) and (fused := _with_bias(y, bias) or _as_layer_norm(y, bias)):
                return [fused]
        return None

    return rewrite(program, replace)


def _made_by(x: Variable | None, function_type: str, **arguments: object) -> list[Variable]:
    """The inputs of the call that makes `x`, if it is such a call."""
    call = x and producer(x)
    is_match = call and call.type == function_type and all(call.arguments[k] == v for k, v in arguments.items())
    return call.present_inputs if call and is_match else []


def _is_weight(x: Variable) -> bool:
    while source := _made_by(x, "Reshape") or _made_by(x, "Transpose"):
        x = source[0]
    return stored_tensor(x) is not None and (x.need_grad or bool(x.name))


def _with_bias(y: Variable, bias: Variable) -> Variable | None:
    """A product or a convolution with no bias, and a vector that is added to its channels."""
    call = producer(y)
    if not call or call.type not in ("Affine", "Convolution", "Deconvolution") or call.arguments.get("channel_last"):
        return None
    x, weight, own_bias = call.inputs
    axis = call.arguments["base_axis"]
    if own_bias or not weight or not _is_weight(weight) or (call.type == "Affine" and weight.ndim != 2):
        return None
    if not bias.size == bias.shape[axis] == y.shape[axis]:
        return None
    return apply(call.type, [x, weight, bias.reshape((bias.size,))], call.arguments, call.name)[0]


def _as_layer_norm(y: Variable, beta: Variable) -> Variable | None:
    """(x - mean) / sqrt(variance + eps) * gamma over the last axes, as ONNX has it before opset 17."""
    factors = _made_by(y, "Mul2")
    standardized, gamma = factors[::-1] if factors and _is_weight(factors[0]) else factors or (y, y)
    centred, deviation = _made_by(standardized, "Div2") or (None, None)
    x, mean = _made_by(centred, "Sub2") or (None, None)
    if not x or not mean or not (averaging := producer(mean)) or _made_by(mean, "Mean", keep_dims=True) != [x]:
        return None
    axes = averaging.arguments["axes"]
    (padded,) = _made_by(deviation, "PowScalar", val=0.5) or [y]
    variance, eps = _sum_with_number(padded)
    (squares,) = _made_by(variance, "Mean", axes=axes, keep_dims=True) or [None]
    bases = _made_by(squares, "PowScalar", val=2) or _made_by(squares, "Mul2") or _made_by(squares, "Pow2")[:1]
    if len(power := _made_by(squares, "Pow2")) == 2 and known_number(power[1]) != 2:
        return None
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    if set(bases) != {centred} or not _is_weight(gamma) or not gamma.shape == beta.shape == shape:
        return None
    others = [axis for axis in range(x.ndim) if axis not in axes]
    fused: Variable = F.layer_normalization(x, beta, gamma, batch_axis=others, eps=eps)
    return fused


def _sum_with_number(x: Variable) -> tuple[Variable | None, float]:
    if (call := producer(x)) and call.type == "AddScalar":
        return call.inputs[0], call.arguments["val"]
    return None, 0.0
