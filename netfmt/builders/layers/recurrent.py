"""Recurrent layers. `x` is (time, batch, features), and a state is (layers, directions, batch, hidden)."""

from collections.abc import Callable

import numpy as np

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializer
from netfmt.builders.layers.linear import LinearLayers
from netfmt.builders.layers.scope import dim_of, glorot
from netfmt.graph.dims import Dim
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng, UniformInitializer, calc_uniform_lim_glorot
from netfmt.model.tensors import Array

# The axis of gates in each layer's weights and in its bias.
_GATES: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "rnn": ((), ()),
    "gru": ((3,), (4,)),
    "lstm": ((4,), (4,)),
}


class _RecurrentUniform(UniformInitializer):
    """The input's weights, within `lim`, beside the state's, which have limits of their own."""

    def _draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        *rows, hidden, columns = shape
        from_input = rng.uniform(*self.lim, (*rows, hidden, columns - hidden))
        from_state = rng.uniform(*calc_uniform_lim_glorot(hidden, hidden), (*rows, hidden, hidden))
        return np.concatenate([from_input, from_state], -1)


class StatefulLSTM:
    """Each call is one step of `lstm_cell`, from the `h` and `c` that the step before left here."""

    def __init__(
        self, step: Callable[..., tuple[Variable, Variable]], batch_size: Dim, state_size: int, name: str | None
    ) -> None:
        self._step, self.batch_size, self.state_size, self.name = step, batch_size, state_size, name
        self.reset_state()

    def reset_state(self) -> None:
        """The next step starts from zeros."""
        shape = Variable((self.batch_size, self.state_size)).shape
        self.h, self.c = F.constant(0, shape), F.constant(0, shape)

    def __call__(
        self, x: Variable, w_init: Initializer = None, b_init: Initializer = None, fix_parameters: bool = False
    ) -> Variable:
        self.h, self.c = self._step(x, self.h, self.c, self.state_size, w_init, b_init, fix_parameters, self.name)
        return self.h


class RecurrentLayers(LinearLayers):
    """As in nnabla, the number of layers is read from the shape of `h`, whatever `num_layers` says."""

    def rnn(
        self,
        x: Variable,
        h: Variable,
        w0_init: Initializer = None,
        w_init: Initializer = None,
        b_init: Initializer = None,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        dropout: float = 0.0,
        bidirectional: bool = False,
        training: bool = True,
        rng: Rng | None = None,
        with_bias: bool = True,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> tuple[Variable, ...]:
        """An Elman network: the outputs and the last `h`. Parameters: `rnn/weight_l0`, `rnn/weight`, `rnn/bias`."""
        inits = w0_init, w_init, b_init
        weights = self._weights("rnn", name, x, h, inits, bidirectional, rng, with_bias, fix_parameters)
        return F.rnn(x, h, *weights, int(h.shape[0]), nonlinearity, dropout, bidirectional, training)

    def gru(
        self,
        x: Variable,
        h: Variable,
        w0_init: Initializer = None,
        w_init: Initializer = None,
        b_init: Initializer = None,
        num_layers: int = 1,
        dropout: float = 0.0,
        bidirectional: bool = False,
        training: bool = True,
        rng: Rng | None = None,
        with_bias: bool = True,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> tuple[Variable, ...]:
        """Gated recurrent units: the outputs and the last `h`. Parameters: as in `rnn`, under `gru/`."""
        inits = w0_init, w_init, b_init
        weights = self._weights("gru", name, x, h, inits, bidirectional, rng, with_bias, fix_parameters)
        return F.gru(x, h, *weights, int(h.shape[0]), dropout, bidirectional, training)

    def lstm(
        self,
        x: Variable,
        h: Variable,
        c: Variable,
        w0_init: Initializer = None,
        w_init: Initializer = None,
        b_init: Initializer = None,
        num_layers: int = 1,
        dropout: float = 0.0,
        bidirectional: bool = False,
        training: bool = True,
        rng: Rng | None = None,
        with_bias: bool = True,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> tuple[Variable, ...]:
        """Long short-term memory: the outputs and the last `h` and `c`. Parameters: as in `rnn`, under `lstm/`."""
        inits = w0_init, w_init, b_init
        weights = self._weights("lstm", name, x, h, inits, bidirectional, rng, with_bias, fix_parameters)
        return F.lstm(x, h, c, *weights, int(h.shape[0]), dropout, bidirectional, training)

    def lstm_cell(
        self,
        x: Variable,
        h: Variable,
        c: Variable,
        state_size: int,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> tuple[Variable, Variable]:
        """One step on (batch, features): the new `h` and `c`. Parameters: `lstm/affine/W`, `lstm/affine/b`."""
        with self._layer_scope(name, "lstm"):
            gates = self.affine(F.concatenate(x, h, axis=1), (4, state_size), 1, w_init, b_init, fix_parameters)
        input_gate, output_gate, forget_gate, candidate = F.split(gates, axis=1)
        c = F.sigmoid(forget_gate) * c + F.sigmoid(input_gate) * F.tanh(candidate)
        return F.sigmoid(output_gate) * F.tanh(c), c

    def LSTMCell(
        self,
        batch_size: Dim,
        state_size: int,
        h: Variable | None = None,
        c: Variable | None = None,
        name: str | None = None,
    ) -> StatefulLSTM:
        """An `lstm_cell` that keeps its state from call to call. The state starts as `h` and `c`, or as zeros."""
        cell = StatefulLSTM(self.lstm_cell, batch_size, state_size, name)
        cell.h, cell.c = h or cell.h, c or cell.c
        return cell

    def _weights(
        self,
        kind: str,
        name: str | None,
        x: Variable,
        h: Variable,
        inits: tuple[Initializer, Initializer, Initializer],
        bidirectional: bool,
        rng: Rng | None,
        with_bias: bool,
        fix: bool,
    ) -> tuple[Variable, Variable | None, Variable | None]:
        make = self._maker(name, kind, fix)
        features, hidden, layers = int(dim_of(kind, x, 2)), int(dim_of(kind, h, 3)), int(h.shape[0])
        directions = 2 if bidirectional else 1
        gates, bias_gates = _GATES[kind]

        def weight(leaf: str, stack: tuple[int, ...], width: int, given: Initializer) -> Variable:
            initializer = glorot(given, rng, (width, hidden), _RecurrentUniform)
            return make(leaf, (*stack, directions, *gates, hidden, width + hidden), initializer)

        first = weight("weight_l0", (), features, inits[0])
        later = weight("weight", (layers - 1,), directions * hidden, inits[1]) if layers > 1 else None
        bias = make("bias", (layers, directions, *bias_gates, hidden), inits[2]) if with_bias else None
        return first, later, bias
