"""Branches and loops. A loop is unrolled, unless its number of passes is a free size, or it is a long Scan."""

import itertools
import sys
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import AsVariable, Convert, Plan, Subgraph, imports, only
from netfmt.formats.onnx.importing.rules.structure import stacked, unstacked
from netfmt.formats.onnx.importing.values import (
    Constant,
    OnlyInOnnx,
    TensorValue,
    Value,
    constant_value,
    tensor_value,
    value_of_sizes,
)
from netfmt.graph.build import control
from netfmt.graph.build.constants import positions
from netfmt.graph.build.layout import move_axis
from netfmt.graph.dims import OPEN, Symbolic, SymbolicError, maximum
from netfmt.graph.dtypes import INT64
from netfmt.graph.variable import Variable

# Exporters give a while loop a huge trip count. One that has run this many passes is expected to run them all.
_PATIENCE = 1000
# A Scan that would take more nodes stays a loop. A runtime spends about this many operations to start a node.
_MOST_UNROLLED, _OPERATIONS_PER_NODE = 2000, 1000


@imports("If", limit="a condition that is no constant runs both branches, whose results must have equal shapes")
def branch(*, inputs: Sequence[Value], convert: Convert, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    (condition,) = inputs
    if isinstance(condition, Constant):
        return (then_branch if condition.array.item() else else_branch).run([], 1)
    try:
        pairs = list(zip(then_branch.run([], 1), else_branch.run([], 1)))
    except SymbolicError as error:  # the size that one branch needs may be the very thing that the condition tests
        raise SymbolicError(str(error), error.sizes) from None
    if any(tensor_value(a).shape != tensor_value(b).shape for a, b in pairs):
        raise OnlyInOnnx("the shape of its result depends on its condition", condition)
    condition = convert("Squeeze", condition)
    return [convert("Where", condition, a, b) for a, b in pairs]


@imports("Loop", limit="the number of passes must not depend on the data")
def loop(
    *, inputs: Sequence[Value], convert: Convert, plan: Plan, variable: AsVariable, output_count: int, body: Subgraph
) -> list[Value]:
    count, condition = [*inputs, None, None][:2]
    state = inputs[2:]
    passes = sys.maxsize if count is None else only(constant_value(count, "the trip count"))
    going: Value = condition or Constant(np.array(True))
    has_tensors = all(isinstance(x, TensorValue) for x in state)
    if isinstance(passes, Symbolic) and has_tensors and only(constant_value(going, "the condition")):
        return _counted_loop(body, passes, [variable(tensor_value(x)) for x in state], variable)
    passes = int(passes)
    rows = []
    for index in range(passes):
        if not only(constant_value(going, "the condition")):
            break
        expected = passes - index if passes < OPEN or index >= _PATIENCE else 1
        plan(expected * body.node_count)
        results = body.run([value_of_sizes(index), going, *state], expected)
        going, state = results[0], results[1 : 1 + len(state)]
        rows.append(results[1 + len(state) :])
    return [*state, *(stacked(convert, [row[i] for row in rows], 0) for i in range(output_count - len(state)))]


def _counted_loop(body: Subgraph, passes: Symbolic, states: Sequence[Variable], variable: AsVariable) -> list[Value]:
    count = len(states)

    def step(*given: Variable) -> list[Variable]:
        going, *results = body.run([given[count], Constant(np.array(True)), *given[:count]], 1, given[count + 1 :])
        is_steady = isinstance(going, Constant) and going.array.all()
        if not is_steady or any(
            isinstance(y, list) or tensor_value(y).shape != x.shape for x, y in zip(states, results)
        ):
            raise SymbolicError("a loop that can end early, or whose state grows, needs a number of passes", [passes])
        return [variable(tensor_value(y)) for y in results]

    return list(control.scan(step, states, [positions(maximum(passes, 0), INT64)], body.captured))


@imports("Scan", limit="from opset 9")
def scan(
    *,
    inputs: Sequence[Value],
    convert: Convert,
    plan: Plan,
    variable: AsVariable,
    version: int,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if version < 9:
        raise UnsupportedError("its form in opset 8 is too old. onnx.version_converter updates a model")
    state, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    layouts = [
        (tensor_value(x), axis or 0, backward)
        for x, axis, backward in itertools.zip_longest(scanned, scan_input_axes, scan_input_directions)
    ]
    length = layouts[0][0].shape[layouts[0][1]]
    if isinstance(length, Symbolic) or length * body.node_count > _MOST_UNROLLED:
        repeats = 1 if isinstance(length, Symbolic) else length
        plan(body.node_count)
        limits.spend("Scan", operations=repeats * body.node_count * _OPERATIONS_PER_NODE)
        sequences = [_flipped(move_axis(variable(x), axis, 0), backward) for x, axis, backward in layouts]

        def step(*given: Variable) -> list[Variable]:
            return [variable(tensor_value(y)) for y in body.run(given[: len(inputs)], repeats, given[len(inputs) :])]

        outputs = control.scan(step, [variable(tensor_value(x)) for x in state], sequences, body.captured)
        stacks = itertools.zip_longest(outputs[len(state) :], scan_output_axes, scan_output_directions)
        return [*outputs[: len(state)], *(move_axis(_flipped(y, back), 0, axis or 0) for y, axis, back in stacks)]
    plan(length * body.node_count)
    columns = [unstacked(convert, plan, x, axis)[:: -1 if backward else 1] for x, axis, backward in layouts]
    rows: list[list[Value]] = []
    for items in zip(*columns, strict=True):
        results = body.run([*state, *items], len(columns[0]) - len(rows))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    gathered = itertools.zip_longest(zip(*rows), scan_output_axes, scan_output_directions)
    return [*state, *(stacked(convert, items[:: -1 if back else 1], axis or 0) for items, axis, back in gathered)]


def _flipped(x: Variable, backward: int | None) -> Variable:
    return F.flip(x, 0) if backward else x
