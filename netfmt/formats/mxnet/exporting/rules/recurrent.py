"""RNN, GRU and LSTM as MXNet's fused RNN. As in Gluon, its one flat vector is joined from the weights in the graph."""

from typing import Any

from netfmt.formats.mxnet.exporting.writer import MxnetValue, SymbolWriter, exports
from netfmt.formats.mxnet.operators import GATES
from netfmt.graph.dims import require_fixed, size_of

_DROPOUT = {"ignores": "dropout training", "limit": "no dropout between layers, as on nnabla's CPU build"}


def _matrices(weight: MxnetValue, cells: int, hidden: int) -> list[MxnetValue]:
    """For each layer and direction, the input matrix and then the recurrent one. nnabla has them side by side."""
    width = int(weight.shape[-1])
    rows = int(size_of(weight.shape[:-1])) // cells
    weight = weight.reshape((cells * rows, width))
    blocks = [weight.cut(0, cell * rows, (cell + 1) * rows) for cell in range(cells)]
    return [block.cut(1, *bounds) for block in blocks for bounds in ((0, width - hidden), (width - hidden, width))]


def _biases(op: SymbolWriter, bias: MxnetValue | None, mode: str, cells: int, hidden: int) -> MxnetValue:
    """For each layer and direction, the input bias and then the recurrent one."""
    size = len(GATES[mode]) * hidden
    if not bias:
        return op.full((cells, 2 * size), 0)
    bias = bias.reshape((cells, size + hidden * (mode == "gru")))
    parts = [bias, op.full((cells, size), 0)]
    if mode == "gru":  # nnabla's fourth bias is the recurrent one of the last gate
        parts = [bias.cut(1, 0, size), op.full((cells, size - hidden), 0), bias.cut(1, size, size + hidden)]
    return op.Concat(*parts, dim=1, num_args=len(parts), gives=(cells, 2 * size))


def _fused(op: SymbolWriter, mode: str, inputs: tuple[Any, ...], layers: int, bidirectional: bool) -> list[MxnetValue]:
    x, *states, first, later, bias = inputs
    directions, (hidden,) = 1 + bidirectional, require_fixed(states[0].shape[-1:])
    cells = layers * directions
    parts = _matrices(first, directions, hidden) + (_matrices(later, cells - directions, hidden) if layers > 1 else [])
    parts = [part.flat() for part in (*parts, _biases(op, bias, mode, cells, hidden))]
    vector = op.Concat(*parts, dim=0, num_args=len(parts), gives=[sum(part.shape[0] for part in parts)])
    states = [state.reshape((cells, *state.shape[2:])) for state in states]
    return op.several(
        "RNN",
        [x, vector, *states],
        [op.result, *(state.shape for state in states)],
        mode=mode,
        state_size=hidden,
        num_layers=layers,
        bidirectional=bidirectional,
        state_outputs=True,
    )


@exports("RNN", **_DROPOUT)
def rnn(op: SymbolWriter, *inputs: Any, num_layers: int, nonlinearity: str, bidirectional: bool) -> list[MxnetValue]:
    return _fused(op, f"rnn_{nonlinearity}", inputs, num_layers, bidirectional)


@exports("GRU", **_DROPOUT)
def gru(op: SymbolWriter, *inputs: Any, num_layers: int, bidirectional: bool) -> list[MxnetValue]:
    return _fused(op, "gru", inputs, num_layers, bidirectional)


@exports("LSTM", **_DROPOUT)
def lstm(op: SymbolWriter, *inputs: Any, num_layers: int, bidirectional: bool) -> list[MxnetValue]:
    return _fused(op, "lstm", inputs, num_layers, bidirectional)
