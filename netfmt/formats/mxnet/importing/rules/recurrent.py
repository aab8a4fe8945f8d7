"""The rule for the fused RNN operator, whose weights are one flat vector."""

from collections.abc import Iterator, Sequence
from itertools import islice

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.operators import GATES
from netfmt.graph.build import recurrent
from netfmt.graph.build.arithmetic import matmul, where
from netfmt.graph.build.constants import full
from netfmt.graph.build.layout import (
    concatenate,
    move_axis,
    positions_along,
    reshape,
    split,
    split_evenly,
    stack,
)
from netfmt.graph.build.recurrent import Gate
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.shapes.checks import common, rank
from netfmt.graph.variable import Variable, apply, producer


@imports("RNN", ignores="lstm_state_clip_nan", limit="no state clipping or sequence lengths")
def rnn(
    x: Variable,
    packed: Variable,
    *states: Variable,
    mode: str,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    use_sequence_length: bool = False,
    training: bool,
) -> list[Variable]:
    one_of("mode", mode, *GATES)
    if mode != "lstm":
        one_of("projection_size", projection_size, None)
    one_of("lstm_state_clip_min", lstm_state_clip_min, None)
    one_of("lstm_state_clip_max", lstm_state_clip_max, None)
    one_of("use_sequence_length", use_sequence_length, False)
    rank("its input", x.shape, 3)
    directions, width = 1 + bidirectional, projection_size or state_size
    needed = [(num_layers * directions, x.shape[1], size) for size in (width, state_size)[: 1 + (mode == "lstm")]]
    problem = f"an input of shape {x.shape} needs states of shapes {needed}. Check the input shapes"
    if len(states) != len(needed):
        raise ShapeError(problem)
    for state, shape in zip(states, needed):
        common(state.shape, shape, problem)
    widths = [int(x.shape[2])] + [directions * width] * (num_layers - 1)
    layers = list(_layers(packed, len(GATES[mode]), widths, state_size, projection_size, directions))
    if training and num_layers > 1 and not p and not projection_size:
        y, *last = _all_layers(mode, x, states, [gates for gates, _ in layers])
        return [y, *last] if state_outputs else [y]
    last_states: list[list[Variable]] = []
    for (gates, projection), *first in zip(layers, *(split_evenly(state, 0, num_layers) for state in states)):
        x = F.dropout(x, p) if training and p and last_states else x
        x, *last = _layer(mode, x, first, gates) if projection is None else _projected(x, first, gates, projection)
        last_states.append(last)
    return [x, *(concatenate(parts, 0) for parts in zip(*last_states) if state_outputs)]


def _layer(mode: str, x: Variable, states: Sequence[Variable], gates: Sequence[Gate]) -> list[Variable]:
    if mode == "lstm":
        return recurrent.lstm(x, states[0], states[1], *gates)
    if mode == "gru":
        return recurrent.gru(x, states[0], *gates)
    return recurrent.rnn(x, states[0], gates[0], mode.removeprefix("rnn_"))


def _all_layers(mode: str, x: Variable, states: Sequence[Variable], layers: Sequence[Sequence[Gate]]) -> list[Variable]:
    """As one function, which a target for training can keep as one module."""
    weights, biases = [], []
    for gates in layers:
        parts = [gate.bias for gate in gates]
        if mode == "gru":
            parts[2:] = gates[2].input_bias, gates[2].hidden_bias
        weights.append(stack([gate.weight for gate in gates], 1) if len(gates) > 1 else gates[0].weight)
        biases.append(stack(parts, 1) if len(gates) > 1 else parts[0])
    directions = weights[0].shape[0]
    firsts = [reshape(state, (len(layers), directions, *state.shape[1:])) for state in states]
    arguments: dict[str, object] = {"num_layers": len(layers), "bidirectional": directions == 2}
    if mode.startswith("rnn_"):
        arguments["nonlinearity"] = mode.removeprefix("rnn_")
    inputs = [x, *firsts, weights[0], stack(weights[1:], 0), stack(biases, 0)]
    y, *last = apply(mode.partition("_")[0].upper(), inputs, arguments)
    return [y, *(reshape(state, first.shape) for state, first in zip(last, states))]


def _projected(x: Variable, states: Sequence[Variable], gates: Sequence[Gate], projection: Variable) -> list[Variable]:
    """An LSTM whose output and state are projected, as a plain one for each direction.

    The projection joins the hidden weights, and is applied to all outputs afterwards. The first state is the projection
    of nothing known, so it enters as further inputs of the first step.
    """
    directions, results = int(projection.shape[0]), []
    for direction in range(directions):
        first, cell, matrix = (each[direction : direction + 1] for each in (*states, projection))
        plain = []
        for gate in gates:
            own = Gate(*(part[direction : direction + 1] for part in gate))
            plain.append(own._replace(input_weight=own.weight, hidden_weight=F.batch_matmul(own.hidden_weight, matrix)))
        steps = F.flip(x, [0]) if direction else x
        at_start = where(positions_along(x.shape[0], 0, 3) < 1, first, 0)
        y, hidden, cell = recurrent.lstm(concatenate([steps, at_start], 2), full(cell.shape, 0, x.dtype), cell, *plain)
        y, hidden = (matmul(each, move_axis(matrix, 1, 2)) for each in (y, hidden))
        results.append((F.flip(y, [0]) if direction else y, hidden, cell))
    return [concatenate(parts, axis) for parts, axis in zip(zip(*results), (2, 0, 0))]


def _layers(
    packed: Variable, gates: int, widths: Sequence[int], hidden: int, projected: int | None, directions: int
) -> Iterator[tuple[list[Gate], Variable | None]]:
    """The gates and the projection of each layer, whose inputs have `widths`.

    The vector has an input matrix, a hidden one and any projection for each layer and direction, and then two biases.
    """
    rows = gates * hidden
    later: list[Shape] = [(rows, projected), (projected, hidden)] if projected else [(rows, hidden)]
    shapes = [shape for width in widths for shape in [(rows, width), *later] * directions]
    parts = _unpacked(packed, shapes + [(rows,)] * (2 * directions * len(widths)))
    matrices, biases = iter(parts[: len(shapes)]), iter(parts[len(shapes) :])
    for _ in widths:
        cells = [(*islice(matrices, 1 + len(later)), *islice(biases, 2)) for _ in range(directions)]
        stacked = [stack(tensors, 0) for tensors in zip(*cells)]
        yield Gate(*stacked[:2], *stacked[-2:]).split(gates), stacked[2] if projected else None


def _unpacked(packed: Variable, shapes: Sequence[Shape]) -> list[Variable]:
    """Gluon joins the vector from the very parts that are needed here."""
    sizes = [size_of(shape) for shape in shapes]
    join = producer(packed)
    is_joined = join and join.type == "Concatenate" and [part.size for part in join.present_inputs] == sizes
    parts = join.present_inputs if join and is_joined else split(packed, 0, sizes)
    return [reshape(part, shape) for part, shape in zip(parts, shapes)]
