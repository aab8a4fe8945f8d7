"""The rule for the fused RNN operator, whose weights are one flat vector."""

from collections.abc import Iterator, Sequence

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.operators import GATES
from netfmt.graph.build import recurrent
from netfmt.graph.build.layout import concatenate, reshape, split, split_evenly, stack
from netfmt.graph.build.recurrent import Gate
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.variable import Variable, producer


@imports("RNN", ignores="lstm_state_clip_nan", limit="no projection, state clipping or sequence lengths")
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
    one_of("projection_size", projection_size, None)
    one_of("lstm_state_clip_min", lstm_state_clip_min, None)
    one_of("lstm_state_clip_max", lstm_state_clip_max, None)
    one_of("use_sequence_length", use_sequence_length, False)
    directions = 1 + bidirectional
    needed = [(num_layers * directions, x.shape[1], state_size)] * (1 + (mode == "lstm"))
    if [state.shape for state in states] != needed:
        raise ShapeError(f"an input of shape {x.shape} needs states of shapes {needed}. Check the input shapes")
    gates = len(GATES[mode])
    layers = _layers(packed, gates * state_size, int(x.shape[2]), state_size, num_layers, directions)
    last_states: list[list[Variable]] = []
    for weights, *first in zip(layers, *(split_evenly(state, 0, num_layers) for state in states)):
        x = F.dropout(x, p) if training and p and last_states else x
        x, *last = _layer(mode, x, first, weights.split(gates))
        last_states.append(last)
    return [x, *(concatenate(parts, 0) for parts in zip(*last_states) if state_outputs)]


def _layer(mode: str, x: Variable, states: Sequence[Variable], gates: Sequence[Gate]) -> list[Variable]:
    if mode == "lstm":
        return recurrent.lstm(x, states[0], states[1], *gates)
    if mode == "gru":
        return recurrent.gru(x, states[0], *gates)
    return recurrent.rnn(x, states[0], gates[0], mode.removeprefix("rnn_"))


def _layers(packed: Variable, rows: int, inputs: int, hidden: int, count: int, directions: int) -> Iterator[Gate]:
    """The vector has an input and a hidden matrix for each layer and direction, and then their biases."""
    widths = [inputs] + [directions * hidden] * (count - 1)
    shapes: list[Shape] = [(rows, columns) for width in widths for columns in (width, hidden) * directions]
    parts = _unpacked(packed, shapes + [(rows,)] * len(shapes))
    for start in range(0, len(shapes), 2 * directions):
        firsts = start, start + 1, len(shapes) + start, len(shapes) + start + 1
        yield Gate(*(stack(parts[first : first + 2 * directions : 2], 0) for first in firsts))


def _unpacked(packed: Variable, shapes: Sequence[Shape]) -> list[Variable]:
    """Gluon joins the vector from the very parts that are needed here."""
    sizes = [size_of(shape) for shape in shapes]
    join = producer(packed)
    is_joined = join and join.type == "Concatenate" and [part.size for part in join.present_inputs] == sizes
    parts = join.present_inputs if join and is_joined else split(packed, 0, sizes)
    return [reshape(part, shape) for part, shape in zip(parts, shapes)]
