"""Changes to a training program that leave its values alone, and make its gradients agree in both frameworks."""

from collections import Counter
from collections.abc import Sequence

from netfmt import functions as F
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply
from netfmt.message.adapting import with_differentiable_steps

_STRAIGHT_THROUGH = ("Round", "Ceil", "Floor", "Sign")


def with_flat_steps(program: Program) -> Program:
    """Give comparisons, roundings and indices the gradient that they have in MXNet, which is 0."""
    learned = set(program.parameters)
    for call in program.calls:
        if learned.intersection(call.present_inputs):
            learned.update(call.outputs)

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if call.outputs[0] not in learned:
            return None
        if call.type in _STRAIGHT_THROUGH or call.arguments.get("only_index"):
            return [F.unlink(y) for y in apply(call.type, inputs, call.arguments, call.name)]
        return None

    return with_differentiable_steps(rewrite(program, replace))


def is_batch_norm(call: Call) -> bool:
    """Whether it normalizes by the statistics of the batch."""
    return call.type == "BatchNormalization" and call.arguments["batch_stat"]


def without_cancelled_gradients(program: Program) -> Program:
    """A batch norm cancels the bias before it. What MXNet gives for that 0 is rounding error, which Adam magnifies."""
    uses = Counter([*(x for call in program.calls for x in call.present_inputs), *program.outputs.values()])
    axes = {call.inputs[0]: call.arguments["axes"] for call in program.calls if is_batch_norm(call)}

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if call.type not in ("Affine", "Convolution", "Deconvolution") or (bias := inputs[2]) is None:
            return None
        [y] = call.outputs
        if bias.ndim > 1 or uses[y] > 1 or axes.get(y) != (call.arguments["base_axis"],):
            return None
        return apply(call.type, [*inputs[:2], F.unlink(bias)], call.arguments, call.name)

    return rewrite(program, replace)
