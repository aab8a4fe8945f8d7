"""Finds the layers that an exporter took apart or merged, so that each becomes one nn layer again."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.formats.torch.members import stored_values
from netfmt.formats.torch.names import is_generated, layer_of
from netfmt.graph.build.arithmetic import exact_gelu
from netfmt.graph.build.constants import known_number
from netfmt.graph.program import Program, calls_behind, rewrite, swap
from netfmt.graph.variable import Call, Variable, apply, producer, stored_tensor

_RECURRENT = ("RNN", "GRU", "LSTM")


def restore_layers(program: Program) -> Program:
    program = swap(program, _tied_heads(program))
    uses = _uses(program)
    projections = functools.cache(_separate_projections)

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        found = None
        if call.type == "Add2":
            for y, bias, original in zip(inputs, inputs[::-1], call.present_inputs):
                if y and bias and uses[original] == 1 and y.shape == call.outputs[0].shape and _is_weight(bias):
                    found = found or _with_bias(y, bias) or _as_layer_norm(y, bias) or _as_group_norm(y, bias)
        elif call.type == "MulScalar" and call.arguments["val"] == 0.5:
            found = _as_gelu(inputs[0])
        elif call.type == "Mul2":
            found = _as_tanh_gelu(*inputs)
        elif call.type == "Slice" and inputs[0] and (merged := producer(_before_reshapes(inputs[0]))):
            parts = projections(merged, inputs[0].shape[-1]) if merged.type == "Affine" else {}
            part = parts.get((call.arguments["start"][-1], call.arguments["stop"][-1]))
            if part and part.size == call.outputs[0].size:
                found = part.reshape(call.outputs[0].shape) if set(call.arguments["step"]) == {1} else None
        return [found] if found else None

    program = rewrite(program, replace)
    while stack := _recurrent_stack(program):
        program = swap(program, _as_one_layer(*stack))
    return program


def _uses(program: Program) -> Counter[Variable]:
    return Counter([*(x for call in program.calls for x in call.present_inputs), *program.outputs.values()])


def _made_by(x: Variable | None, function_type: str, **arguments: object) -> list[Variable]:
    """The inputs of the call that makes `x`, if it is such a call."""
    call = producer(x) if x else None
    is_match = call and call.type == function_type and all(call.arguments[k] == v for k, v in arguments.items())
    return call.present_inputs if call and is_match else []


def _with_number(x: Variable | None, scalar_type: str, tensor_type: str) -> tuple[Variable | None, float]:
    """The two operands of a function whose second is a number, in either of its forms."""
    call = producer(x) if x else None
    if call and call.type == scalar_type:
        return call.inputs[0], call.arguments["val"]
    if call and call.type == tensor_type and (number := known_number(_before_reshapes(call.present_inputs[1]))):
        return call.inputs[0], number
    return None, math.nan


def _before_reshapes(x: Variable) -> Variable:
    while source := _made_by(x, "Reshape"):
        x = source[0]
    return x


def _is_weight(x: Variable) -> bool:
    while source := _made_by(x, "Reshape") or _made_by(x, "Transpose"):
        x = source[0]
    return stored_tensor(x) is not None and (x.need_grad or bool(x.name))


def _tied_heads(program: Program) -> dict[Variable, Variable]:
    """PyTorch's exporters store a head that is tied to an embedding as a nameless, transposed copy of its table."""

    def matrices(function_type: str, at: int) -> list[Variable]:
        operands = dict.fromkeys(call.present_inputs[at] for call in program.calls if call.type == function_type)
        return [x for x in operands if x.ndim == 2 and x.need_grad and stored_tensor(x) is not None]

    ties = {}
    for table, head in itertools.product(matrices("Take", 0), matrices("Affine", 1)):
        if (
            is_generated(head.name)
            and head is not table
            and (head.shape[::-1], head.dtype) == (table.shape, table.dtype)
        ):
            values = stored_values(table)
            if values.min() != values.max() and np.array_equal(values.T, stored_values(head)):
                ties[head] = F.transpose(table, (1, 0))
    return ties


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


def _before_scaling(y: Variable) -> Sequence[Variable]:
    """The factors of a product, with a weight last. Anything else stands for both."""
    factors = _made_by(y, "Mul2")
    return factors[::-1] if factors and _is_weight(factors[0]) else factors or (y, y)


def _axes_of_mean_square(mean: Variable | None, x: Variable) -> tuple[int, ...] | None:
    """None unless `mean` is that of the squares of `x`."""
    squares = next(iter(_made_by(mean, "Mean", keep_dims=True)), None)
    is_square = _with_number(squares, "PowScalar", "Pow2") == (x, 2) or _made_by(squares, "Mul2") == [x, x]
    return averaging.arguments["axes"] if is_square and mean and (averaging := producer(mean)) else None


def _as_layer_norm(y: Variable, beta: Variable) -> Variable | None:
    """(x - mean) / sqrt(variance + eps) * gamma, as ONNX has it before opset 17."""
    standardized, gamma = _before_scaling(y)
    centred, deviation = _made_by(standardized, "Div2") or (y, y)
    x, mean = _made_by(centred, "Sub2") or (y, y)
    if not (averaging := producer(mean)) or _made_by(mean, "Mean", keep_dims=True) != [x]:
        return None
    axes = averaging.arguments["axes"]
    padded, root = _with_number(deviation, "PowScalar", "Pow2")
    variance, eps = _with_number(padded, "AddScalar", "Add2")
    is_square = _axes_of_mean_square(variance, centred) == axes
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    if root != 0.5 or not is_square or not _is_weight(gamma) or not gamma.shape == beta.shape == shape:
        return None
    others = [axis for axis in range(x.ndim) if axis not in axes]
    fused: Variable = F.layer_normalization(x, beta, gamma, batch_axis=others, eps=eps)
    return fused


def _as_group_norm(y: Variable, beta: Variable) -> Variable | None:
    """PyTorch's exporters make each group one channel of an InstanceNorm, with ones and zeros for its weights."""

    def is_filler(weight: Variable | None, number: int) -> bool:
        weight = weight and _before_reshapes(weight)
        if not weight or stored_tensor(weight) is None or not is_generated(weight.name):
            return False
        return bool((stored_values(weight) == number).all())

    standardized, gamma = _before_scaling(y)
    operands = _made_by(
        grouped := _before_reshapes(standardized), "InstanceNormalization", channel_axis=1, batch_axis=(0,)
    )
    if len(operands) != 3 or not is_filler(operands[1], 0) or not is_filler(operands[2], 1) or y.ndim < 2:
        return None
    (batch, channels), groups, call = y.shape[:2], grouped.shape[1], producer(grouped)
    is_per_channel = _is_weight(gamma) and gamma.shape == beta.shape == (1, channels, *[1] * (y.ndim - 2))
    if (
        not call
        or not is_per_channel
        or standardized.shape != y.shape
        or grouped.shape[0] != batch
        or channels % groups
    ):
        return None
    arguments = {**call.arguments, "num_groups": groups}
    return apply("GroupNormalization", [operands[0].reshape(y.shape), beta, gamma], arguments, call.name)[0]


def rms_norm(y: Variable) -> tuple[Variable, Variable, float] | None:
    """The input, the weight and the epsilon, if `y` is x / sqrt(mean(x ** 2) + eps) * weight along the last axis."""
    scaled, gamma = _before_scaling(y)
    x, factor = _made_by(scaled, "Mul2") or (y, y)
    reciprocal = _made_by(factor, "RDivScalar", val=1)
    padded, power = _with_number(reciprocal[0] if reciprocal else factor, "PowScalar", "Pow2")
    mean, eps = _with_number(padded, "AddScalar", "Add2")
    if power != (0.5 if reciprocal else -0.5) or _axes_of_mean_square(mean, x) != (x.ndim - 1,):
        return None
    return (x, gamma, eps) if _is_weight(gamma) and gamma.shape == (*[1] * (x.ndim - 1), x.shape[-1]) else None


def guarded_softmax(y: Variable) -> tuple[Variable, int] | None:
    """The input and the axis, if `y` is a softmax with zeros in the place of NaN, as exported attention has it."""
    condition, zero, weights = _made_by(y, "Where") or (y, y, y)
    softmax = producer(weights)
    while source := _made_by(condition, "Cast"):
        condition = source[0]
    while source := _made_by(zero, "Broadcast") or _made_by(zero, "Reshape"):
        zero = source[0]
    is_zero = known_number(zero) == 0 or (
        (call := producer(zero)) and call.type == "Constant" and not call.arguments["val"]
    )
    if not softmax or softmax.type != "Softmax" or _made_by(condition, "IsNaN") != [weights] or not is_zero:
        return None
    return softmax.present_inputs[0], softmax.arguments["axis"]


def _as_tanh_gelu(half: Variable | None, gate: Variable | None) -> Variable | None:
    """x * 0.5 * (tanh((x + x ** 3 * 0.044715) * sqrt(2 / pi)) + 1), as GPT-2 spells it."""
    x, halving = _with_number(half, "MulScalar", "Mul2")
    tanh, one = _with_number(gate, "AddScalar", "Add2")
    polynomial, scale = _with_number(next(iter(_made_by(tanh, "Tanh")), None), "MulScalar", "Mul2")
    linear, cubic = _made_by(polynomial, "Add2") or (None, None)
    cube, factor = _with_number(cubic, "MulScalar", "Mul2")
    if not x or linear is not x or _with_number(cube, "PowScalar", "Pow2") != (x, 3):
        return None
    is_gelu = np.allclose((halving, one, scale, factor), (0.5, 1, math.sqrt(2 / math.pi), 0.044715), rtol=2e-7, atol=0)
    return F.gelu(x) if is_gelu else None


def _as_gelu(doubled: Variable | None) -> Variable | None:
    """x * (erf(x / sqrt(2)) + 1), which is then halved."""
    x, gate = _made_by(doubled, "Mul2") or (None, None)
    erf, one = _with_number(gate, "AddScalar", "Add2")
    source, divisor = _with_number(next(iter(_made_by(erf, "Erf")), None), "", "Div2")
    return exact_gelu(x) if x and source is x and one == 1 and math.isclose(divisor**2, 2, rel_tol=2e-7) else None


def gated_activation(x: Variable, gate: Variable) -> str:
    """PyTorch's name for `x * gate`, if the gate is the sigmoid of `x` or MobileNetV3's hard one."""
    if _made_by(gate, "Sigmoid") == [x]:
        return "silu"
    bounded, divisor = _with_number(gate, "", "Div2")
    shifted = next(iter(_made_by(bounded, "Clip", low=0, high=6) or _made_by(bounded, "ReLU6")), None)
    return "hardswish" if divisor == 6 and _with_number(shifted, "AddScalar", "Add2") == (x, 3) else ""


def _separate_projections(call: Call, width: object) -> dict[tuple[int, int], Variable]:
    """GluonNLP's BERT interleaves the rows of its query, key and value layers head by head, and cuts the result apart.

    Returns each layer's own result, by the bounds of its part within the `width` values of one head.
    """
    x, weight, bias = call.inputs
    rows = next(iter(_made_by(weight, "Transpose", axes=(1, 0))), None)
    weights = _made_by(rows and _before_reshapes(rows), "Concatenate", axis=1)
    biases = _made_by(bias and _before_reshapes(bias), "Concatenate", axis=1)
    if not rows or not weights or len(biases) != len(weights) or not all(map(_is_weight, weights + biases)):
        return {}
    heads = weights[0].shape[0]
    if any(b.shape[0] != heads or w.size != b.size * rows.shape[1] for w, b in zip(weights, biases)):
        return {}
    bounds = [0, *itertools.accumulate(int(b.size // heads) for b in biases)]
    layers = [(F.transpose(w.reshape((b.size, -1)), (1, 0)), b.reshape((b.size,))) for w, b in zip(weights, biases)]
    results = [apply("Affine", [x, *layer], call.arguments)[0] for layer in layers]
    return dict(zip(itertools.pairwise(bounds), results)) if bounds[-1] == width else {}


def _recurrent_stack(program: Program) -> tuple[Call, Call, float] | None:
    """Two calls that are layers of one of the source's, and the dropout between them."""
    candidates = [call for call in program.calls if call.type in _RECURRENT and call.arguments["num_layers"] == 1]
    uses = _uses(program) if candidates else Counter()
    for upper in candidates:
        x, dropout = upper.present_inputs[0], 0.0
        if (between := producer(x)) and between.type == "Dropout" and uses[x] == 1:
            x, dropout = between.present_inputs[0], between.arguments["p"]
        lower = producer(x)
        if not lower or lower.type != upper.type or x is not lower.outputs[0] or uses[x] > 1:
            continue
        if lower.arguments["num_layers"] > 1 and lower.arguments["dropout"] != dropout:
            continue
        settings = [{**call.arguments, "num_layers": 1, "dropout": 0} for call in (lower, upper)]
        if settings[0] != settings[1] or lower.outputs[1].shape[1:] != upper.outputs[1].shape[1:]:
            continue
        is_independent = lower not in calls_behind(upper.present_inputs[1:])
        if is_independent and lower.inputs[-1] and upper.inputs[-1] and _layer_name(lower) == _layer_name(upper):
            return lower, upper, dropout
    return None


def _layer_name(call: Call) -> set[str]:
    weight = call.inputs[-3]
    assert weight
    leaves = [weight, *(x for step in calls_behind([weight]) for x in step.present_inputs)]
    return {layer_of(x.name) for x in leaves if stored_tensor(x) is not None}


def _as_one_layer(lower: Call, upper: Call, dropout: float) -> dict[Variable, Variable]:
    """What takes the place of the results of the two."""
    x, *states, first, later, bias = lower.inputs
    _, *upper_states, upper_first, _, upper_bias = upper.inputs
    assert upper_first and bias and upper_bias
    count, added = lower.arguments["num_layers"], upper_first.reshape((1, *upper_first.shape))
    weights = first, F.concatenate(later, added, axis=0) if later else added, F.concatenate(bias, upper_bias, axis=0)
    joined = [apply("Concatenate", pair, {"axis": 0})[0] for pair in zip(states, upper_states)]
    arguments = {**lower.arguments, "num_layers": count + 1, "dropout": dropout}
    y, *last = apply(lower.type, [x, *joined, *weights], arguments, lower.name)
    swapped = {upper.outputs[0]: y}
    for state, of_lower, of_upper in zip(last, lower.outputs[1:], upper.outputs[1:]):
        swapped |= {of_lower: state[:count], of_upper: state[count:]}
    return swapped
