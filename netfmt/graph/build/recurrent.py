"""One layer of nnabla's fused RNN, GRU or LSTM, from the matrices of each gate.

`x` is (steps, batch, inputs), a state is (directions, batch, hidden), and `y` is (steps, batch, directions * hidden).
"""

from typing import NamedTuple

import numpy as np

from netfmt import functions as F
from netfmt.graph.build.constants import precomputed
from netfmt.graph.build.layout import concatenate, split_evenly, squeeze, stack, unsqueeze
from netfmt.graph.variable import Variable


class Gate(NamedTuple):
    """Weights of shape (directions, hidden, inputs) and (directions, hidden, hidden). Biases (directions, hidden)."""

    input_weight: Variable
    hidden_weight: Variable
    input_bias: Variable
    hidden_bias: Variable

    def split(self, count: int) -> list["Gate"]:
        """The gates whose rows lie one after the other in this one."""
        return [Gate(*parts) for parts in zip(*(split_evenly(tensor, 1, count) for tensor in self))]

    @property
    def weight(self) -> Variable:
        return concatenate([self.input_weight, self.hidden_weight], 2)

    @property
    def bias(self) -> Variable:
        return precomputed(np.add, self.input_bias, self.hidden_bias) or self.input_bias + self.hidden_bias


def rnn(x: Variable, h: Variable, gate: Gate, nonlinearity: str = "tanh") -> list[Variable]:
    """Returns y and the last state."""
    h, bias = unsqueeze(h, [0]), unsqueeze(gate.bias, [0])
    y, h = F.rnn(x, h, gate.weight, bias=bias, nonlinearity=nonlinearity, bidirectional=h.shape[1] == 2)
    return [y, squeeze(h, [0])]


def gru(x: Variable, h: Variable, reset: Gate, update: Gate, new: Gate) -> list[Variable]:
    """Returns y and the last state. The reset applies after the product with the state."""
    weight = stack([reset.weight, update.weight, new.weight], 1)
    bias = unsqueeze(stack([reset.bias, update.bias, new.input_bias, new.hidden_bias], 1), [0])
    y, h = F.gru(x, unsqueeze(h, [0]), weight, bias=bias, bidirectional=h.shape[0] == 2)
    return [y, squeeze(h, [0])]


def lstm(x: Variable, h: Variable, c: Variable, enter: Gate, forget: Gate, cell: Gate, output: Gate) -> list[Variable]:
    """Returns y, and the last hidden and cell states. `enter` is the input gate."""
    gates = enter, forget, cell, output
    weight = stack([gate.weight for gate in gates], 1)
    bias = unsqueeze(stack([gate.bias for gate in gates], 1), [0])
    y, h, c = F.lstm(x, unsqueeze(h, [0]), unsqueeze(c, [0]), weight, bias=bias, bidirectional=h.shape[0] == 2)
    return [y, squeeze(h, [0]), squeeze(c, [0])]
