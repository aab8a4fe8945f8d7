"""Drops the calls that change nothing, and those that undo each other's rearranging."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.graph.build.layout import transpose
from netfmt.graph.dtypes import PREDICATES, type_names
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, producer, stored_tensor

# With one input, and an output of its shape, these change nothing.
_SHAPING = type_names("Identity Reshape Pad Broadcast Tile Concatenate AddN MulN Sum Mean Unpooling")
_NEUTRAL_NUMBERS = {"AddScalar": 0, "MulScalar": 1, "PowScalar": 1}

_ELEMENTWISE = PREDICATES | type_names("""
    ReLU ReLU6 LeakyReLU ELU SELU GELU ExactGELU Swish Mish Sigmoid HardSigmoid Tanh HardTanh SoftPlus SoftSign Clip
    Cast Abs Exp Log Erf Sign Round Floor Ceil Add2 AddN BcAdd2 Sub2 Mul2 Div2 Pow2 Maximum2 Minimum2
    AddScalar MulScalar PowScalar RSubScalar RDivScalar MaximumScalar MinimumScalar
""")
# These follow any order of the axes, once their own `axis` or `axes` do.
_ALONG_AXES = type_names("BatchNormalization Concatenate Softmax LogSoftmax")


def drop_identities(program: Program) -> Program:
    results = set(program.outputs.values())

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        x, y = inputs[0] if len(inputs) == 1 else None, call.outputs[0]
        if x is None or (y in results and (producer(x) is None or call.inputs[0] in results)):
            return None  # an output needs a variable of its own
        if call.type == "Cast" and (before := producer(x)) and before.type == "Cast" and before.arguments["lossless"]:
            return before.present_inputs if before.present_inputs[0].dtype == y.dtype and y not in results else None
        return [x] if (x.shape, x.dtype) == (y.shape, y.dtype) and _changes_nothing(call) else None

    return rewrite(program, replace)


def _changes_nothing(call: Call) -> bool:
    """Given that the shape and the dtype stay."""
    if call.type in _NEUTRAL_NUMBERS:
        return bool(call.arguments["val"] == _NEUTRAL_NUMBERS[call.type])
    if call.type == "Slice":
        return all(step > 0 for step in call.arguments["step"])
    if call.type == "Transpose":
        return list(call.arguments["axes"]) == sorted(call.arguments["axes"])
    return call.type in _SHAPING


def merge_reshapes(program: Program) -> Program:
    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if call.type == "Reshape" and inputs[0] and (before := producer(inputs[0])) and before.type == "Reshape":
            return [F.reshape(before.present_inputs[0], call.outputs[0].shape)]
        return None

    return drop_identities(rewrite(program, replace))


def cancel_transposes(program: Program) -> Program:
    """Neighbours are merged. Transposes are also moved past the calls between them, if that leaves fewer."""
    merged = rewrite(program, _merged_transposes)
    if not _count_transposes(merged):
        return merged
    moved = rewrite(merged, lambda call, inputs: _merged_transposes(call, inputs) or _transposed_later(call, inputs))
    return drop_identities(min(merged, moved, key=_count_transposes))


def _count_transposes(program: Program) -> int:
    """Those of parameters cost nothing, once they are folded."""
    moves = (call for call in program.calls if call.type == "Transpose" and not _changes_nothing(call))
    return sum(stored_tensor(call.present_inputs[0]) is None for call in moves)


def _transpose_behind(x: Variable | None) -> Call | None:
    call = producer(x) if x else None
    return call if call and call.type == "Transpose" else None


def _merged_transposes(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    if call.type != "Transpose" or not (before := _transpose_behind(inputs[0])):
        return None
    axes = [before.arguments["axes"][axis] for axis in call.arguments["axes"]]
    return [F.transpose(before.present_inputs[0], axes)]


def _transposed_later(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    """The call on the values before their Transpose, with that after it. Parameters are transposed to match."""
    if call.type not in _ELEMENTWISE and call.type not in _ALONG_AXES:
        return None
    behind = [_transpose_behind(x) for x in inputs if x and stored_tensor(x) is None]
    orders = {before and before.arguments["axes"] for before in behind}
    if len(orders) != 1 or not (order := orders.pop()) or list(order) == sorted(order):
        return None
    inverse = sorted(range(len(order)), key=order.__getitem__)
    arguments = dict(call.arguments)
    if "axis" in arguments:
        arguments["axis"] = order[arguments["axis"]]
    if "axes" in arguments:
        arguments["axes"] = [order[axis] for axis in arguments["axes"]]
    (y,) = apply(call.type, [x and transpose(x, inverse) for x in inputs], arguments, call.name)
    return [F.transpose(y, order)]
