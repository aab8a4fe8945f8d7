"""Puts stored arrays in the place of a program's empty weights, laid out as the program reads them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netfmt.formats.mxnet.layout import Layout, Step
from netfmt.graph.dims import is_fixed, require_fixed
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, parameter
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of

_COLUMNS_IN_CACHE = 16


class Origin(NamedTuple):
    """The MXNet array that a value is made of, by reshaping and transposing alone."""

    name: str
    layout: Layout

    @classmethod
    def as_stored(cls, name: str, shape: tuple[int, ...]) -> "Origin":
        return cls(name, Layout(shape, (), shape))

    def after(self, call: Call) -> "Origin":
        """The origin of the result of a Reshape or Transpose of that value."""
        shape, steps = require_fixed(call.outputs[0].shape), self.layout.steps
        if call.type == "Transpose":
            steps = (Step(shape, tuple(np.argsort(call.arguments["axes"]).tolist())), *steps)
        return Origin(self.name, Layout(shape, steps, self.layout.mxnet_shape))


def with_weights(program: Program, weights: Mapping[Variable, Tensor]) -> tuple[Program, dict[Variable, Origin]]:
    """Where the graph reshapes or transposes a weight, its reading does. Also returns the origin of each parameter.

    A weight that is used in two layouts stays one parameter, in MXNet's.
    """
    origins = {weight: Origin.as_stored(weight.name, require_fixed(weight.shape)) for weight in weights}
    ends = list(program.outputs.values())
    for call in program.calls:
        if call.type in ("Reshape", "Transpose") and call.inputs[0] in origins and is_fixed(call.outputs[0].shape):
            origins[call.outputs[0]] = origins[call.present_inputs[0]].after(call)
        else:
            ends += call.present_inputs
    uses: dict[str, set[Origin]] = {weight.name: set() for weight in weights}
    for end in filter(origins.__contains__, ends):
        uses[origins[end].name].add(origins[end])
    made: dict[Origin, Variable] = {}
    for weight, tensor in weights.items():
        if used := uses[weight.name]:
            origin = next(iter(used)) if len(used) == 1 else origins[weight]
            made[origin] = _parameter(tensor, origin.layout, weight)
    parameters = {variable: origin for origin, variable in made.items()}

    def replace(call: Call, inputs: Sequence[Variable | None]) -> Sequence[Variable] | None:
        origin = origins.get(call.outputs[0])
        if origin and origin not in made:
            made[origin] = apply(call.type, inputs, call.arguments, call.name)[0]
        return [made[origin]] if origin else None

    swapped = {weight: made[origins[weight]] for weight in weights if origins[weight] in made}
    return rewrite(program, replace, swapped), parameters


def _parameter(tensor: Tensor, layout: Layout, weight: Variable) -> Variable:
    """It is read when first needed."""

    def read() -> Array:
        values = layout.to_nnabla(array_of(tensor))
        if values.flags.c_contiguous:
            return np.asarray(values, weight.dtype)
        copy = np.empty(values.shape, weight.dtype)
        for start in range(0, values.shape[-1], _COLUMNS_IN_CACHE):  # several times as fast as one transposing copy
            copy[..., start : start + _COLUMNS_IN_CACHE] = values[..., start : start + _COLUMNS_IN_CACHE]
        return copy

    return parameter(LazyTensor(layout.nnabla_shape, weight.dtype, read), weight.name, weight.need_grad)
