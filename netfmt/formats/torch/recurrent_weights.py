"""Finds the tensors of nn.LSTM, nn.GRU and nn.RNN among the source's weights.

nnabla's functions take gates, directions and layers packed in three arrays, and importers build those from the source's
own weights. The packing is run on the positions of the elements, which tells where each value of a tensor comes from.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from netfmt.formats.torch.members import Reader, StateEntry
from netfmt.graph.build.constants import known_values
from netfmt.graph.dims import OPEN, is_fixed, require_fixed
from netfmt.graph.program import Program, calls_behind
from netfmt.graph.variable import Call, Variable, producer, stored_tensor
from netfmt.graph.wiring import dependency_order
from netfmt.model.tensors import Array

_ZERO = -1  # the position of a value that is always 0
# An array is the sum of the values at two positions, as a gate's bias is that of its input and its hidden bias.
Positions = Array


@dataclass(eq=False)
class RecurrentWeights:
    """`tensors` are by PyTorch's names. Of the `partly_trained` biases, the source has only the last third."""

    tensors: dict[str, StateEntry]
    partly_trained: list[str]


def state_count(call: Call) -> int:
    return len(call.outputs) - 1


def calls_to_write(program: Program, recurrent: Collection[Call]) -> list[Call]:
    """All but those that only pack the weights of the `recurrent` calls."""

    def producers(variables: Collection[Variable | None]) -> list[Call]:
        return [call for x in variables if x is not None and (call := producer(x))]

    depths: dict[Call, int] = {}
    for call in program.calls:
        depths[call] = 1 + max(map(depths.__getitem__, producers(call.inputs)), default=0)

    def deepest_first(call: Call) -> list[Call]:
        """So a mask or a shortcut is computed just before it is used."""
        return sorted(producers(operands(call, recurrent)), key=lambda source: -depths[source])

    return dependency_order(producers(program.outputs.values()), deepest_first)


def operands(call: Call, recurrent: Collection[Call]) -> tuple[Variable | None, ...]:
    return call.inputs[: 1 + state_count(call)] if call in recurrent else call.inputs


def recurrent_weights(program: Program, trainable: Collection[Variable]) -> dict[Call, RecurrentWeights]:
    """For each call whose weights a layer can hold: they are stored, and nothing but an equal layer uses them."""
    numbering = _Numbering()
    packings: dict[tuple[Variable | None, ...], dict[str, Array] | None] = {}
    layers: dict[bytes, tuple[dict[str, Array], list[Call]]] = {}
    for call in program.calls:
        if call.type in ("RNN", "GRU", "LSTM"):
            weights = call.inputs[1 + state_count(call) :]
            if weights not in packings:
                packings[weights] = _positions_by_name(
                    call, [numbering.positions(x) if x else None for x in weights], weights
                )
            if positions := packings[weights]:
                layers.setdefault(b"".join(x.tobytes() for x in positions.values()), (positions, []))[1].append(call)
    uses = np.zeros(numbering.count + 1, np.int64)
    for positions, _ in layers.values():
        uses += np.bincount(np.concatenate([x.ravel() for x in positions.values()]) + 1, minlength=len(uses))
    uses[0] = 0
    found: dict[Call, RecurrentWeights | None] = {}
    for positions, calls in layers.values():
        is_apart = all(uses[x + 1].max(initial=0) <= 1 for x in positions.values())
        if is_apart and len({str(call.arguments) for call in calls}) == 1:
            found |= dict.fromkeys(calls, _layer(calls[0], positions, numbering, trainable))
    recurrent = {call: weights for call, weights in found.items() if weights}
    while recurrent:
        elsewhere = {x for call in calls_to_write(program, recurrent) for x in operands(call, recurrent)}
        elsewhere |= set(program.outputs.values())
        shared = [
            c for c, own in recurrent.items() if any(elsewhere.intersection(x.sources) for x in own.tensors.values())
        ]
        if not shared:
            break
        recurrent = {call: weights for call, weights in recurrent.items() if call not in shared}
    return recurrent


class _Numbering:
    """Gives every element of the weights that it meets a position."""

    def __init__(self) -> None:
        self.count = 0
        self.starts: dict[Variable, int] = {}

    def positions(self, x: Variable) -> Positions | None:
        """With a first axis of two. None if `x` is computed in any other way than by moving and adding weights."""
        known: dict[Variable, Positions | None] = {}

        def of(variable: Variable) -> Positions | None:
            return known[variable] if producer(variable) else self._of_leaf(variable)

        for call in calls_behind([x]):
            inputs = [of(variable) for variable in call.present_inputs]
            if len(call.outputs) > 1 or not is_fixed(call.outputs[0].shape) or any(each is None for each in inputs):
                return None
            known[call.outputs[0]] = _moved(call, [each for each in inputs if each is not None])
        return of(x)

    def _of_leaf(self, x: Variable) -> Positions | None:
        if stored_tensor(x) is None:
            return None
        positions = np.full((2, int(x.size)), _ZERO)
        if (values := known_values(x)) is None or values.any():
            if x not in self.starts:
                self.starts[x], self.count = self.count, self.count + int(x.size)
            positions[0] = self.starts[x] + np.arange(int(x.size))
        return positions.reshape(2, *require_fixed(x.shape))

    def stored(self, positions: Array, like: Variable) -> StateEntry:
        def places(weight: Variable) -> Array:
            inside: Array = (positions >= self.starts[weight]) & (positions < self.starts[weight] + int(weight.size))
            return inside

        low, high = positions.min(initial=self.count, where=positions != _ZERO), positions.max(initial=_ZERO)
        nearby = [x for x, start in self.starts.items() if start <= high and start + int(x.size) > low]
        sources = tuple(x for x in nearby if places(x).any())

        def arrange(read: Reader) -> Array:
            values = np.zeros(positions.shape, like.dtype)
            for weight in sources:
                values[places(weight)] = read(weight).ravel()[positions[places(weight)] - self.starts[weight]]
            return values

        return StateEntry(positions.shape, like.dtype, sources, arrange)


def _moved(call: Call, inputs: list[Positions]) -> Positions | None:
    given, shape = call.arguments, (2, *require_fixed(call.outputs[0].shape))
    match call.type:
        case "Constant" if given["val"] == 0:
            return np.full(shape, _ZERO)
        case "Reshape" | "Identity":
            return inputs[0].reshape(shape)
        case "Broadcast" if inputs[0].ndim == len(shape):
            return np.broadcast_to(inputs[0], shape)
        case "Transpose":
            return inputs[0].transpose(0, *(axis + 1 for axis in given["axes"]))
        case "Slice":
            stops = [None if stop == OPEN else stop for stop in given["stop"]]
            return inputs[0][(slice(None), *map(slice, given["start"], stops, given["step"]))]
        case "Concatenate":
            return np.concatenate(inputs, given["axis"] + 1)
        case "Stack":
            return np.stack(inputs, given["axis"] + 1)
        case "Add2" if all(x.shape == shape and (x[1] == _ZERO).all() for x in inputs):
            return np.stack([inputs[0][0], inputs[1][0]])
    return None


def _positions_by_name(
    call: Call, packed: list[Positions | None], weights: tuple[Variable | None, ...]
) -> dict[str, Array] | None:
    first, later, bias = packed
    if first is None or any(x is not None and positions is None for x, positions in zip(weights, packed)):
        return None
    if any(x is not None and (x[1] != _ZERO).any() for x in (first, later)):
        return None
    hidden = int(call.outputs[1].shape[3])
    found: dict[str, Array] = {}
    for layer, direction, suffix in _cells(call):
        matrix = first[0, direction] if later is None or layer == 0 else later[0, layer - 1, direction]
        rows = matrix.reshape(-1, matrix.shape[-1])
        found |= {f"weight_ih_{suffix}": rows[:, :-hidden], f"weight_hh_{suffix}": rows[:, -hidden:]}
        if bias is not None:
            of_input, of_hidden = bias[:, layer, direction].reshape(2, -1)
            if call.type == "GRU":  # the hidden bias of the last gate comes fourth
                if (of_hidden[2 * hidden :] != _ZERO).any():
                    return None
                of_input, of_hidden = of_input[: 3 * hidden], np.append(of_hidden[: 2 * hidden], of_input[3 * hidden :])
            found |= {f"bias_ih_{suffix}": of_input, f"bias_hh_{suffix}": of_hidden}
    return found


def _cells(call: Call) -> Iterator[tuple[int, int, str]]:
    for layer, direction in itertools.product(*map(range, require_fixed(call.outputs[1].shape[:2]))):
        yield layer, direction, f"l{layer}_reverse" if direction else f"l{layer}"


def _layer(
    call: Call, positions: dict[str, Array], numbering: _Numbering, trainable: Collection[Variable]
) -> RecurrentWeights | None:
    """None if only a part of some tensor trains."""
    weights = RecurrentWeights({name: numbering.stored(x, call.outputs[0]) for name, x in positions.items()}, [])
    for name, tensor in weights.tensors.items():
        is_trained, is_zero = {x in trainable for x in tensor.sources}, positions[name] == _ZERO
        if is_trained == {True} and is_zero.any():
            if call.type != "GRU" or not np.array_equal(is_zero, np.arange(is_zero.size) < is_zero.size // 3 * 2):
                return None
            weights.partly_trained.append(name)
        elif len(is_trained) > 1:
            return None
    return weights
