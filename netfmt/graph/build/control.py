"""Loops and branches, from Python functions that build one step. All that a step reads must be among its arguments."""

from collections.abc import Callable, Sequence

from netfmt.graph.build.layout import reshape
from netfmt.graph.dtypes import BOOL
from netfmt.graph.operators import control  # noqa: F401 - importing it defines the operators
from netfmt.graph.program import Program, rewrite
from netfmt.graph.shapes.checks import least_rank, require
from netfmt.graph.variable import Call, Variable, apply, cast, placeholder, producer

Step = Callable[..., Sequence[Variable]]

# These lay a weight out for its layer, and are done once, outside. Other work stays inside: it may be random.
_LAYOUTS = ("Reshape", "Transpose")


def scan(
    step: Step, states: Sequence[Variable], sequences: Sequence[Variable], others: Sequence[Variable]
) -> Sequence[Variable]:
    """`step(*states, *slices, *others)` gives (*states, *results). Returns the last states, and the results stacked."""
    for sequence in sequences:
        least_rank("a sequence", sequence.shape, 1)
    own = [*map(_like, states), *(placeholder(x.shape[1:], x.dtype) for x in sequences)]
    (body,), captured = _bodies([step], own, others)
    arguments = {"body": body, "states": len(states), "sequences": len(sequences)}
    return apply("Scan", [*states, *sequences, *captured], arguments)


def while_loop(
    condition: Callable[..., Variable], step: Step, states: Sequence[Variable], others: Sequence[Variable], most: int
) -> Sequence[Variable]:
    """As `scan`, while `condition(*states, *others)` holds. The results have `most` rows, padded with 0."""

    def step_and_test(*inputs: Variable) -> list[Variable]:
        results = step(*inputs)
        return [_as_condition(condition(*results[: len(states)], *inputs[len(states) :])), *results]

    (body,), captured = _bodies([step_and_test], list(map(_like, states)), others)
    go = _as_condition(condition(*states, *others))
    return apply("Loop", [go, *states, *captured], {"body": body, "states": len(states), "most": most})


def branch(condition: Variable, then: Step, otherwise: Step, inputs: Sequence[Variable]) -> Sequence[Variable]:
    """`then(*inputs)` or `otherwise(*inputs)`."""
    bodies, captured = _bodies([then, otherwise], [], inputs)
    return apply("If", [_as_condition(condition), *captured], dict(zip(("then", "otherwise"), bodies)))


def inlined(body: Program, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of a copy of `body` that reads `inputs`."""
    given = dict(zip(body.inputs.values(), inputs, strict=True))
    copy = rewrite(body, lambda call, operands: apply(call.type, operands, call.arguments, call.name), given)
    return list(copy.outputs.values())


def _like(x: Variable) -> Variable:
    return placeholder(x.shape, x.dtype, need_grad=x.need_grad)


def _as_condition(x: Variable) -> Variable:
    require(x.size == 1, f"a condition must have one element, not the shape {x.shape}")
    return cast(reshape(x, ()), BOOL)


def _bodies(
    steps: Sequence[Step], own: Sequence[Variable], others: Sequence[Variable]
) -> tuple[list[Program], list[Variable]]:
    """For each step a body that takes (*own, *captured), and the values to give for `captured`."""
    outside = {_like(x): x for x in others}
    traced = [Program({}, _numbered("result", step(*own, *outside))) for step in steps]
    stand_ins: dict[Variable, Variable] = {}

    def capture(x: Variable) -> Variable:
        if x not in stand_ins:
            stand_ins[x] = _like(x)
            outside[stand_ins[x]] = x
        return stand_ins[x]

    def hoist(call: Call, inputs: list[Variable | None]) -> list[Variable] | None:
        if call.type in _LAYOUTS and inputs[0] in outside:
            return [capture(apply(call.type, [outside[inputs[0]]], call.arguments, call.name)[0])]
        return None

    closed = [rewrite(program, hoist, {x: capture(x) for x in program.parameters}) for program in traced]
    read = {x for body in closed for call in body.calls for x in call.present_inputs if not producer(x)}
    read |= {y for body in closed for y in body.outputs.values()}
    captured = [x for x in outside if x in read]
    inputs = _numbered("operand", [*own, *captured])
    return [Program(inputs, body.outputs, "body") for body in closed], [outside[x] for x in captured]


def _numbered(prefix: str, variables: Sequence[Variable]) -> dict[str, Variable]:
    return {f"{prefix}{number}": x for number, x in enumerate(variables)}
