"""RNN, GRU and LSTM: one ONNX operator for each layer."""

from collections.abc import Sequence

from netfmt.errors import warn
from netfmt.formats.onnx.exporting.steps import cut, stacked
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports

_TRAINING = "training num_layers"


@exports("RNN", ignores=_TRAINING)
def rnn(
    op: OnnxWriter,
    x: OnnxValue,
    h: OnnxValue,
    *weights: OnnxValue | None,
    nonlinearity: str,
    bidirectional: bool,
    dropout: float,
) -> list[OnnxValue]:
    activations = [{"tanh": "Tanh", "relu": "Relu"}[nonlinearity]] * (1 + bidirectional)
    return _layers(op, "RNN", x, [h], weights, dropout, activations=activations)


@exports("GRU", ignores=f"{_TRAINING} bidirectional")
def gru(op: OnnxWriter, x: OnnxValue, h: OnnxValue, *weights: OnnxValue | None, dropout: float) -> list[OnnxValue]:
    return _layers(op, "GRU", x, [h], weights, dropout, linear_before_reset=1)


@exports("LSTM", ignores=f"{_TRAINING} bidirectional")
def lstm(
    op: OnnxWriter, x: OnnxValue, h: OnnxValue, c: OnnxValue, *weights: OnnxValue | None, dropout: float
) -> list[OnnxValue]:
    return _layers(op, "LSTM", x, [h, c], weights, dropout)


# For each of ONNX's gates, and then each of its input and hidden biases: nnabla's number for it. -1 is zeros.
_ORDERS = {
    "RNN": ([0], [0, -1]),
    "GRU": ([1, 0, 2], [1, 0, 2, -1, -1, 3]),
    "LSTM": ([0, 3, 1, 2], [0, 3, 1, 2, -1, -1, -1, -1]),
}


def _layers(
    op: OnnxWriter,
    op_type: str,
    x: OnnxValue,
    states: Sequence[OnnxValue],
    weights: Sequence[OnnxValue | None],
    dropout: float,
    **attributes: object,
) -> list[OnnxValue]:
    if dropout:
        warn(f"{op_type} is written in its inference form, without dropout")
    count, directions, _, hidden = states[0].shape
    first, later, bias = weights
    assert first
    gates, biases = _ORDERS[op_type]
    attributes |= {"hidden_size": hidden, "direction": "forward" if directions == 1 else "bidirectional"}

    def arranged(parts: OnnxValue, order: list[int], *tail: int) -> OnnxValue:
        """Gates in ONNX's order, one after another."""
        parts = op.Reshape(parts, [directions, -1, hidden, *tail])
        if -1 in order:
            parts = op.Pad(parts, [0, 0, 0, 0, 1, 0])
        return op.Reshape(op.Gather(parts, order, axis=1), [directions, -1, *tail])

    finals = []
    for layer in range(int(count)):
        weight = op.Gather(later, layer - 1) if layer else first
        size = int(x.shape[2])
        matrix = arranged(weight, gates, size + int(hidden))
        offsets = bias and arranged(op.Gather(bias, layer), biases)
        operands = x, cut(op, matrix, 2, 0, size), cut(op, matrix, 2, size), offsets, None
        y, *final = op.several(
            op_type, 1 + len(states), *operands, *(op.Gather(state, layer) for state in states), **attributes
        )
        x = op.Squeeze(y, axes=[1]) if directions == 1 else op.Reshape(y.transpose([0, 2, 1, 3]), [0, 0, -1])
        x.known_shape = op.result_shape
        finals.append(final)
    return [x, *(stacked(op, by_layer, 0) for by_layer in zip(*finals))]
