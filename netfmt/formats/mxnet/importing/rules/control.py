"""Rules for loops and branches. The arguments that end in `_locs` say which value goes to which input of a subgraph."""

from collections.abc import Sequence

from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import Subgraph, imports
from netfmt.graph.build import control
from netfmt.graph.build.layout import reshape
from netfmt.graph.shapes.checks import entries, require
from netfmt.graph.variable import Variable


def _picked(values: Sequence[Variable], places: Sequence[int]) -> list[Variable]:
    require(all(0 <= place < len(values) for place in places), f"it has no inputs {tuple(places)}")
    return [values[place] for place in places]


def _rotated(values: Sequence[Variable], count: int) -> list[Variable]:
    """MXNet puts a loop's states after its other results."""
    return [*values[count:], *values[:count]]


@imports("_foreach", ignores="num_outputs")
def foreach(
    *inputs: Variable,
    num_out_data: int,
    in_data_locs: Ints,
    in_state_locs: Ints,
    remain_locs: Ints,
    subgraphs: Sequence[Subgraph],
) -> list[Variable]:
    (body,) = subgraphs
    places = [*in_state_locs, *in_data_locs, *remain_locs]
    require(sorted(places) == list(range(len(inputs))), "its inputs and those of its body do not pair up")
    sequences, rest = inputs[: len(in_data_locs)], inputs[len(in_data_locs) :]
    states, others = rest[: len(in_state_locs)], rest[len(in_state_locs) :]

    def step(*operands: Variable) -> list[Variable]:
        by_place = dict(zip(places, operands))
        return _rotated(body([by_place[place] for place in sorted(places)]), num_out_data)

    # MXNet has no scalars here: a slice of a vector has one element.
    sequences = tuple(reshape(x, (*x.shape, 1)) if x.ndim == 1 else x for x in sequences)
    return _rotated(control.scan(step, states, sequences, others), len(states))


@imports("_while_loop", ignores="num_outputs", limit="the states keep their shapes")
def while_loop(
    *inputs: Variable,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
    subgraphs: Sequence[Subgraph],
) -> list[Variable]:
    """The rows after the last step, which MXNet leaves undefined, are 0."""
    test, body = subgraphs
    count, state_of = len(func_var_locs), {func_input_locs[place]: at for at, place in enumerate(func_var_locs)}

    def condition(*operands: Variable) -> Variable:
        current = [operands[state_of.get(place, count + place)] for place in range(len(inputs))]
        return test(_picked(current, cond_input_locs))[0]

    def step(*operands: Variable) -> list[Variable]:
        given = _picked(operands[count:], func_input_locs)
        for place, state in zip(func_var_locs, operands):
            given[place] = state
        return _rotated(body(given), num_out_data)

    states = _picked(_picked(inputs, func_input_locs), func_var_locs)
    return _rotated(control.while_loop(condition, step, states, inputs, max_iterations), count)


@imports("_cond", ignores="num_outputs", limit="both branches give the same shapes")
def cond(
    *inputs: Variable,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
    subgraphs: Sequence[Subgraph],
) -> Sequence[Variable]:
    entries(3, subgraphs=subgraphs)
    test, then, otherwise = subgraphs
    return control.branch(
        test(_picked(inputs, cond_input_locs))[0],
        lambda *operands: then(_picked(operands, then_input_locs)),
        lambda *operands: otherwise(_picked(operands, else_input_locs)),
        inputs,
    )
