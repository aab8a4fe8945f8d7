"""RNN, GRU and LSTM: the fused function where it computes the same, and else one step after another."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netfmt import functions as F
from netfmt import limits
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.formats.onnx.importing.values import BetterInOnnx, OnlyInOnnx
from netfmt.graph.build import recurrent as fused
from netfmt.graph.build.arithmetic import clip as clipped
from netfmt.graph.build.arithmetic import where
from netfmt.graph.build.constants import constant, full, known_values
from netfmt.graph.build.layout import along, move_axis, reshape, slice_axis, split_evenly, squeeze, stack, transpose
from netfmt.graph.build.recurrent import Gate
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Variable

Activation = Callable[[Variable], Variable]
States = list[Variable]

# The function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Variable], tuple[float, ...]]] = {
    "relu": (F.relu, ()),
    "tanh": (F.tanh, ()),
    "sigmoid": (F.sigmoid, ()),
    "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()),
    "leakyrelu": (F.leaky_relu, (0.01,)),
    "elu": (F.elu, (1.0,)),
    "hardsigmoid": (lambda x, alpha, beta: clipped(x * alpha + beta, 0, 1), (0.2, 0.5)),
}


@dataclass(frozen=True)
class _Unit:
    """One gate in one direction, with its weights laid out for Affine."""

    input_weight: Variable
    hidden_weight: Variable
    input_bias: Variable
    hidden_bias: Variable

    @classmethod
    def of(cls, gate: Gate, direction: int) -> "_Unit":
        parts = [_of_direction(tensor, direction) for tensor in gate]
        return cls(*(transpose(part, range(part.ndim)[::-1]) for part in parts))

    def of_input(self, x: Variable) -> Variable:
        return F.affine(x, self.input_weight, self.input_bias)

    def of_state(self, h: Variable) -> Variable:
        return F.affine(h, self.hidden_weight, self.hidden_bias)

    def __call__(self, x: Variable, h: Variable) -> Variable:
        return self.of_input(x) + self.of_state(h)


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Its `units` and `peepholes` are in ONNX's order of gates."""

    units: Sequence[_Unit]
    activations: Sequence[Activation]
    peepholes: Sequence[Variable]
    clip: float | None
    linear_before_reset: bool

    def rnn(self, x: Variable, h: Variable) -> States:
        return [self._activated(0, self.units[0](x, h))]

    def gru(self, x: Variable, h: Variable) -> States:
        update, reset, new = self.units
        z, r = self._activated(0, update(x, h)), self._activated(0, reset(x, h))
        recalled = r * new.of_state(h) if self.linear_before_reset else new.of_state(r * h)
        return [(1 - z) * self._activated(1, new.of_input(x) + recalled) + z * h]

    def lstm(self, x: Variable, h: Variable, c: Variable) -> States:
        def gate(index: int, memory: Variable) -> Variable:
            total = self.units[index](x, h)
            return self._activated(0, total + self.peepholes[index] * memory if self.peepholes else total)

        c = gate(2, c) * c + gate(0, c) * self._activated(1, self.units[3](x, h))
        return [gate(1, c) * self.activations[2](c), c]

    def _activated(self, index: int, x: Variable) -> Variable:
        return self.activations[index](clipped(x, -self.clip, self.clip) if self.clip else x)


_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_STEPS: dict[str, Callable[..., States]] = {"RNN": _Cell.rnn, "GRU": _Cell.gru, "LSTM": _Cell.lstm}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# About how many functions one step takes when it is unrolled.
_FUNCTIONS_PER_STEP = 40


@imports(*_STEPS, ignores="hidden_size", limit="no input_forget; no Affine, ScaledTanh or ThresholdedRelu activation")
def recurrent(
    x: Variable,
    weight: Variable,
    recurrence: Variable,
    bias: Variable | None = None,
    lengths: Variable | None = None,
    h: Variable | None = None,
    c: Variable | None = None,
    peepholes: Variable | None = None,
    *,
    operator: str,
    decomposing: bool,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Variable]:
    if input_forget:
        raise OnlyInOnnx("it has input_forget=1")
    x, kind, backward = move_axis(x, layout, 0), operator, choice("direction", direction, _BACKWARD)
    directions, rows, hidden = require_fixed(recurrence.shape)
    biases = split_evenly(bias or constant(np.zeros((directions, 2 * rows)), dtype=x.dtype), 1, 2)
    gates = Gate(weight, recurrence, *biases).split(rows // hidden)
    zeros = full((directions, x.shape[1], hidden), 0, x.dtype)
    states = [move_axis(state, layout, 0) if state else zeros for state in ((h, c) if kind == "LSTM" else (h,))]
    defaults = _DEFAULT_ACTIVATIONS[kind] * directions
    names = [name.lower() for name in activations[: len(defaults)]] or defaults
    if lengths and (known := known_values(lengths)) is not None and set(known.tolist()) == {x.shape[0]}:
        lengths = None

    has_extras = lengths or peepholes or clip or (kind == "GRU" and not linear_before_reset)
    if not has_extras and (names == defaults or (kind == "RNN" and set(names) == {"relu"})):
        y, *states = _fused(kind, F.flip(x, 0) if backward[0] else x, states, gates, names[0])
        y = reshape(F.flip(y, 0) if backward[0] else y, (*x.shape[:2], directions, hidden))
    elif not decomposing and not layout:  # ONNX Runtime has no other layout
        raise BetterInOnnx
    else:
        limits.spend(f"unrolling {kind}", nodes=int(x.shape[0]) * directions * _FUNCTIONS_PER_STEP)
        functions, count, runs = _activations(names, activation_alpha, activation_beta), len(defaults) // directions, []
        for index, is_backward in enumerate(backward):
            units = [_Unit.of(gate, index) for gate in gates]
            peeps = split_evenly(slice_axis(peepholes, 0, index, index + 1), 1, 3) if peepholes else []
            cell = _Cell(units, functions[index * count :], peeps, clip, bool(linear_before_reset))
            first = [_of_direction(state, index) for state in states]
            runs.append(_unrolled(functools.partial(_STEPS[kind], cell), x, first, lengths, is_backward))
        y, *states = (stack(parts, 0 if position else 2) for position, parts in enumerate(zip(*runs)))
    return [transpose(y, (1, 0, 2, 3) if layout else (0, 2, 1, 3)), *(move_axis(state, 0, layout) for state in states)]


def _fused(kind: str, x: Variable, states: States, gates: Sequence[Gate], activation: str) -> list[Variable]:
    if kind == "LSTM":
        enter, output, forget, cell = gates
        return fused.lstm(x, states[0], states[1], enter, forget, cell, output)
    if kind == "GRU":
        update, reset, new = gates
        return fused.gru(x, states[0], reset, update, new)
    return fused.rnn(x, states[0], gates[0], activation)


def _unrolled(
    step: Callable[..., States], x: Variable, states: States, lengths: Variable | None, backward: bool
) -> list[Variable]:
    """The outputs as (steps, batch, hidden), and the last states. A sequence that has ended keeps its state."""
    order = -1 if backward else 1
    outputs = []
    for time, row in list(enumerate(F.split(x, axis=0)))[::order]:
        updated = step(row, *states)
        output = updated[0]
        if lengths:
            running = along(lengths > time, 0, 2)
            updated = [where(running, new, old) for new, old in zip(updated, states)]
            output = where(running, output, 0)
        states = updated
        outputs.append(output)
    return [stack(outputs[::order], 0), *states]


def _of_direction(x: Variable, index: int) -> Variable:
    return squeeze(slice_axis(x, 0, index, index + 1), [0])


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each function takes the next alpha and beta if it has a use for them."""
    supplies = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        function, defaults = choice("activation", name, _ACTIVATIONS)
        values = [next(supply, default) for supply, default in zip(supplies, defaults)]
        return lambda x: function(x, *values)

    return [bound(name) for name in names]
