"""Gives each weight its values, in the layout that its layers use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.graph.dims import is_fixed, require_fixed
from netfmt.graph.dtypes import EXACT_INTEGERS
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of

_ARGUMENT = {"Reshape": "shape", "Transpose": "axes"}


@dataclass(frozen=True)
class Layout:
    """How a parameter comes from the MXNet array `name`. Each step has a function, its argument and its input shape."""

    name: str
    steps: tuple[tuple[str, Any, Any], ...] = ()

    def apply(self, array: Array) -> Array:
        """Lay out the weight, or anything of its shape, such as a solver's state."""
        for function, argument, _ in self.steps:
            array = array.reshape(argument) if function == "Reshape" else array.transpose(argument)
        return np.asarray(array, order="C")

    def undo(self, array: Array) -> Array:
        """Back to MXNet's layout."""
        for function, argument, shape in reversed(self.steps):
            array = array.reshape(shape) if function == "Reshape" else array.transpose(np.argsort(argument))
        return np.asarray(array, order="C")

    def then(self, call: Call) -> "Layout":
        step = call.type, call.arguments[_ARGUMENT[call.type]], call.present_inputs[0].shape
        return Layout(self.name, (*self.steps, step))


def with_weights(program: Program, weights: Mapping[Variable, Tensor]) -> tuple[Program, dict[Variable, Layout]]:
    """Put parameters in the place of the empty `weights`. Where the graph reshapes or transposes one, its reading does.

    A weight that is used in two layouts stays one parameter, in MXNet's.
    """
    layouts = {weight: Layout(weight.name) for weight in weights}
    ends = list(program.outputs.values())
    for call in program.calls:
        if call.type in _ARGUMENT and call.inputs[0] in layouts and is_fixed(call.outputs[0].shape):
            layouts[call.outputs[0]] = layouts[call.present_inputs[0]].then(call)
        else:
            ends += call.present_inputs
    uses: dict[str, dict[Layout, Variable]] = {weight.name: {} for weight in weights}
    for end in filter(layouts.__contains__, ends):
        uses[layouts[end].name][layouts[end]] = end
    made: dict[Layout, Variable] = {}
    for weight, tensor in weights.items():
        used = uses[weight.name]
        if used:
            layout, like = next(iter(used.items())) if len(used) == 1 else (layouts[weight], weight)
            made[layout] = _parameter(tensor, layout, like)
    parameters = {parameter: layout for layout, parameter in made.items()}

    def replace(call: Call, inputs: Sequence[Variable | None]) -> Sequence[Variable] | None:
        layout = layouts.get(call.outputs[0])
        if layout and layout not in made:
            made[layout] = apply(call.type, inputs, call.arguments, call.name)[0]
        return [made[layout]] if layout else None

    swapped = {weight: made[layouts[weight]] for weight in weights if layouts[weight] in made}
    return rewrite(program, replace, swapped), parameters


def _parameter(tensor: Tensor, layout: Layout, like: Variable) -> Variable:
    """In float32, as nnabla computes in nothing else. It is read when first needed."""

    def read() -> Array:
        values = np.atleast_1d(array_of(tensor))
        if values.dtype.kind in "iu" and np.abs(values.astype(np.float64)).max(initial=0) > EXACT_INTEGERS:
            raise UnsupportedError(f'"{layout.name}" holds integers that are too large for float32')
        return layout.apply(values.astype(np.float32, copy=False))

    lazy = LazyTensor(require_fixed(like.shape), np.dtype(np.float32), read)
    return Variable.from_numpy_array(lazy, like.need_grad, name=layout.name)
