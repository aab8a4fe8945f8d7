"""Changes that keep a foreign network's values, and make it compute and train in nnabla as it did at home.

They take a float32 program of nnabla's functions.
"""

import math
from collections.abc import Callable, Sequence

from netfmt import functions as F
from netfmt.graph.build.arithmetic import mean_over
from netfmt.graph.build.layout import in_groups, other_axes, reshape
from netfmt.graph.dtypes import INDEX_INPUTS, MOVES, PREDICATES, type_names
from netfmt.graph.program import Program, rewrite, swap
from netfmt.graph.variable import Call, Variable, apply

# What they take after the data are weights, which stay plain parameters even when they are frozen.
_LAYERS = type_names("""
    Affine Convolution Deconvolution DepthwiseConvolution DepthwiseDeconvolution DeformableConvolution Embed PReLU RNN
    GRU LSTM BatchNormalization InstanceNormalization LayerNormalization GroupNormalization
""")


def adapt_to_nnabla(program: Program) -> Program:
    return keep_constants_constant(with_differentiable_steps(rewrite(_inline_numbers(program), _centre_first)))


def _centre_first(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    """nnabla's normalizations compute E[x²] - mean², which loses every digit on a pale image and can be negative."""
    x, arguments = inputs[0] if inputs else None, call.arguments
    if x is None or call.type not in ("LayerNormalization", "InstanceNormalization", "GroupNormalization"):
        return None
    kept, grouped = [*arguments["batch_axis"]], x
    if call.type != "LayerNormalization":
        kept.append(axis := arguments["channel_axis"])
        if call.type == "GroupNormalization":
            grouped = in_groups(x, axis, arguments["num_groups"])
    centred = reshape(grouped - mean_over(grouped, other_axes(grouped, kept)), x.shape)
    return apply(call.type, [centred, *inputs[1:]], arguments, call.name)


def _weights_of_layers(program: Program) -> set[Variable]:
    return {x for call in program.calls if call.type in _LAYERS for x in call.present_inputs[1:]}


def _inline_numbers(program: Program) -> Program:
    """A constant of one element becomes a function, which no loader can take for something to train."""
    weights = _weights_of_layers(program)
    numbers = [x for x in program.parameters if x.size == 1 and not x.need_grad and x not in weights]
    return swap(program, {x: F.constant(float(x.d.item()), x.shape) for x in numbers})


def keep_constants_constant(program: Program) -> Program:
    """NnpLoader ignores `need_grad`, and would train masks and tables. Behind an Unlink their gradient is 0."""
    constants = {x for x in program.parameters if not x.need_grad} - _weights_of_layers(program)
    unlinked = {x: F.unlink(x) for x in constants}

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        indices = INDEX_INPUTS.get(call.type, ())
        guarded = [unlinked.get(x, x) if x and at not in indices else x for at, x in enumerate(inputs)]
        return (
            None if call.type == "Unlink" or guarded == inputs else apply(call.type, guarded, call.arguments, call.name)
        )

    return rewrite(program, replace) if constants else program


def _is_nan(x: Variable) -> Variable:
    return F.reset_nan(F.reset_inf(x, 0) * 0, 1)


def _is_true(x: Variable) -> Variable:
    return F.binary_sigmoid(F.reset_nan(abs(x), 1))


# In functions that have a backward pass. A difference of equal infinities is NaN, where BinarySigmoid gives 0.
_STEPS: dict[str, Callable[..., Variable]] = {
    "Greater": lambda a, b: F.binary_sigmoid(a - b),
    "Less": lambda a, b: F.binary_sigmoid(b - a),
    "GreaterEqual": lambda a, b: 1 - F.binary_sigmoid(b - a),
    "LessEqual": lambda a, b: 1 - F.binary_sigmoid(a - b),
    "Equal": lambda a, b: 1 - F.binary_sigmoid(abs(a - b)),
    "NotEqual": lambda a, b: F.binary_sigmoid(abs(a - b)),
    "LogicalNot": lambda a: 1 - _is_true(a),
    "LogicalAnd": lambda a, b: _is_true(a) * _is_true(b),
    "LogicalOr": lambda a, b: _is_true(abs(a) + abs(b)),
    "LogicalXor": lambda a, b: abs(_is_true(a) - _is_true(b)),
    "IsNaN": _is_nan,
    "IsInf": lambda a: _is_nan(F.reset_nan(a, 0) * 0),
}
# What each gives for a NaN, where the form above gives the opposite.
_FOR_NAN = {"GreaterEqual": 0, "LessEqual": 0, "Equal": 0, "NotEqual": 1}


def with_differentiable_steps(program: Program) -> Program:
    """Give comparisons and indices a gradient of 0.

    nnabla's backward pass fails at a comparison, or at Embed's indices, if any parameter lies before it. An Unlink on
    either side does not stop that, so those functions are replaced.
    """
    behind_parameters, never_nan = set(program.parameters), set[Variable]()
    for call in program.calls:
        if behind_parameters.intersection(call.present_inputs):
            behind_parameters.update(call.outputs)
        is_number = call.type == "Constant" and not math.isnan(call.arguments["val"])
        if call.type in PREDICATES or is_number or (call.type in MOVES and never_nan.issuperset(call.present_inputs)):
            never_nan.update(call.outputs)

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        operands, kind = [x for x in inputs if x], call.type.removesuffix("Scalar")
        if call.type == "Embed" and call.inputs[0] in behind_parameters and operands[0].ndim:
            return [F.gather(operands[1], operands[0], 0)]
        if kind not in _STEPS or call.outputs[0] not in behind_parameters or math.isnan(call.arguments.get("val", 0)):
            return None
        number = [F.constant(call.arguments["val"], (1,) * call.outputs[0].ndim)] if "val" in call.arguments else []
        step = _STEPS[kind](*operands, *number)
        for before, x in zip(call.inputs, operands) if kind in _FOR_NAN else ():
            if before not in never_nan:
                step = F.maximum2(step, _is_nan(x)) if _FOR_NAN[kind] else step * (1 - _is_nan(x))
        return [F.unlink(step)]

    return rewrite(program, replace)
