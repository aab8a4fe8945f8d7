"""RNN, GRU and LSTM, unrolled into Affines and activations. Every step shares the weights."""

from collections.abc import Callable
from typing import Any

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import warn
from netfmt.formats.nnb.rewrites import rewrites
from netfmt.graph.build.layout import concatenate, reshape, slice_axis, squeeze, transpose
from netfmt.graph.variable import Variable, apply

# From the input, the states, the input's and the state's weights, and the biases: the next states, the output first.
Cell = Callable[[Variable, list[Variable], Variable, Variable, list[Variable | None]], list[Variable]]


def _entry(x: Variable, index: int) -> Variable:
    return squeeze(slice_axis(x, 0, index, index + 1), [0])


def _gates(x: Variable, count: int) -> tuple[Variable, ...]:
    return apply("Split", [reshape(x, (x.shape[0], count, -1))], {"axis": 1})


@rewrites("RNN", ignores="num_layers bidirectional")
def rnn(x: Variable, h: Variable, *weights: Any, nonlinearity: str, dropout: float, training: bool) -> list[Variable]:
    def cell(x: Variable, states: list[Variable], w: Variable, u: Variable, biases: list[Any]) -> list[Variable]:
        total = F.affine(x, w, biases[0]) + F.affine(states[0], u)
        return [F.tanh(total) if nonlinearity == "tanh" else F.relu(total)]

    return _unrolled(cell, lambda bias: [bias], x, [h], *weights, drops=bool(dropout and training))


@rewrites("GRU", ignores="num_layers bidirectional")
def gru(x: Variable, h: Variable, *weights: Any, dropout: float, training: bool) -> list[Variable]:
    def cell(x: Variable, states: list[Variable], w: Variable, u: Variable, biases: list[Any]) -> list[Variable]:
        x_reset, x_update, x_new = _gates(F.affine(x, w, biases[0]), 3)
        h_reset, h_update, h_new = _gates(F.affine(states[0], u, biases[1]), 3)
        new = F.tanh(x_new + F.sigmoid(x_reset + h_reset) * h_new)
        return [new + F.sigmoid(x_update + h_update) * (states[0] - new)]

    def biases(bias: Variable) -> list[Variable]:
        """The fourth belongs to the state's part of the third gate."""
        width = int(bias.size) // 4
        last = slice_axis(bias, 0, 3 * width, None)
        return [slice_axis(bias, 0, 0, 3 * width), concatenate([F.constant(0, (2 * width,)), last], 0)]

    return _unrolled(cell, biases, x, [h], *weights, drops=bool(dropout and training))


@rewrites("LSTM", ignores="num_layers bidirectional")
def lstm(x: Variable, h: Variable, c: Variable, *weights: Any, dropout: float, training: bool) -> list[Variable]:
    def cell(x: Variable, states: list[Variable], w: Variable, u: Variable, biases: list[Any]) -> list[Variable]:
        enter, forget, new, output = _gates(F.affine(x, w, biases[0]) + F.affine(states[0], u), 4)
        memory = F.sigmoid(forget) * states[1] + F.sigmoid(enter) * F.tanh(new)
        return [F.sigmoid(output) * F.tanh(memory), memory]

    return _unrolled(cell, lambda bias: [bias], x, [h, c], *weights, drops=bool(dropout and training))


def _unrolled(
    cell: Cell,
    split_bias: Callable[[Variable], list[Variable]],
    x: Variable,
    initial: list[Variable],
    first_weight: Variable,
    later_weights: Variable | None,
    bias: Variable | None,
    *,
    drops: bool,
) -> list[Variable]:
    """`x` is (steps, batch, inputs), and each state (layers, directions, batch, hidden)."""
    steps, (layers, directions) = int(x.shape[0]), map(int, initial[0].shape[:2])
    limits.spend("unrolling a recurrent layer", nodes=20 * steps * layers * directions)
    if drops and layers > 1:
        warn("the dropout between recurrent layers is left out, as is usual for inference")
    finals = []
    for layer in range(layers):
        weights = _entry(later_weights, layer - 1) if layer and later_weights else first_weight
        sequences = []
        for direction in range(directions):
            matrix, width = _entry(weights, direction), x.shape[2]
            matrix = transpose(reshape(matrix, (-1, matrix.shape[-1])), (1, 0))
            w, u = slice_axis(matrix, 0, 0, width), slice_axis(matrix, 0, width, None)
            biases = split_bias(reshape(_entry(_entry(bias, layer), direction), (-1,))) if bias else []
            states = [_entry(_entry(state, layer), direction) for state in initial]
            outputs = {}
            for step in reversed(range(steps)) if direction else range(steps):
                states = cell(_entry(x, step), states, w, u, [*biases, None, None])
                outputs[step] = states[0]
            sequences.append(F.stack(*(outputs[step] for step in range(steps)), axis=0))
            finals.append(states)
        x = concatenate(sequences, 2)
    return [x, *(reshape(F.stack(*last, axis=0), state.shape) for last, state in zip(zip(*finals), initial))]
