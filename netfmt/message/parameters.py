"""Finds the values of a network's parameters: stored in the model, or drawn from their initializers."""

import math
import re
import zlib
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from netfmt import limits
from netfmt.errors import GraphError, ShapeError, listed
from netfmt.graph.variable import Variable
from netfmt.message.loops import FlatNetwork
from netfmt.model.model import Model
from netfmt.model.tensors import Array, Tensor
from netfmt.schema import messages as pb

_SCALED = re.compile(r"(Normal|Uniform)(Affine|Convolution|CLConv)(He|HeForward|HeBackward|Glorot)")


def stored_name(flat: FlatNetwork, name: str, stored: Collection[str]) -> str | None:
    """The key under which a network's parameter is stored, if it is."""
    normalised = "/".join(part for part in name.split("/") if part not in ("", "."))
    return next((key for key in (name, flat.aliases.get(name), normalised) if key and key in stored), None)


def drawn_values(flat: FlatNetwork, names: Iterable[str]) -> dict[str, Tensor]:
    """Values for the parameters that have an initializer. Each depends on its name alone, not on what else is drawn."""
    drawn: dict[str, Tensor] = {}
    shapes = {name: tuple(flat.variables[name].shape.dim) for name in names}
    size = sum(4 * abs(math.prod(shape)) for shape in shapes.values())
    limits.check("the size of the parameters to draw", size, limits.FOLDED_CONSTANT_BYTES)
    for name, shape in shapes.items():
        variable = flat.variables[name]
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        if min(shape, default=0) >= 0 and (values := _draw(variable.initializer, shape, generator)) is not None:
            drawn[name] = values
    return drawn


def parameter_variables(model: Model, flat: FlatNetwork, names: Sequence[str], init: bool) -> dict[str, Variable]:
    keys = {name: stored_name(flat, name, model.parameters) for name in names}
    tensors = {name: model.parameters.lazy(key) for name, key in keys.items() if key}
    if init:
        tensors |= drawn_values(flat, [name for name in names if name not in tensors])
    if missing := [name for name in names if name not in tensors]:
        advice = "They have no initializer either" if init else "Give their file too, or draw them with --init"
        raise GraphError(f"the model has no values for the weights {listed(missing)}. {advice}")
    for name, tensor in tensors.items():
        require_shape(name, tensor, tuple(flat.variables[name].shape.dim))
    frozen = model.parameters.frozen
    return {name: Variable.from_numpy_array(t, keys[name] not in frozen, name=name) for name, t in tensors.items()}


def require_shape(name: str, tensor: Tensor, declared: tuple[int, ...]) -> None:
    """A network that declares no shape, or one with a batch, takes any."""
    if declared and min(declared) >= 0 and declared != tensor.shape:
        raise ShapeError(f'weight "{name}" is stored with shape {tensor.shape}, but the network needs {declared}')


def _draw(initializer: "pb.Initializer", shape: tuple[int, ...], generator: "np.random.Generator") -> Array | None:
    """Float32 values, or None if the initializer is absent or unknown."""
    kind, scale = initializer.type, initializer.multiplier
    if match := _SCALED.fullmatch(kind):
        kind = match[1]
        scale *= math.sqrt((2 if kind == "Normal" else 6) / max(_fan(match[2], match[3], shape), 1))
    values: Array
    if kind == "Normal":
        values = generator.standard_normal(shape)
    elif kind == "Uniform":
        values = generator.uniform(-1, 1, shape)
    elif kind == "Constant":
        values = np.ones(shape)
    elif kind == "Range":
        values = np.arange(math.prod(shape)).reshape(shape)
    else:
        return None
    return np.asarray(values * scale, np.float32)


def _fan(layer: str, scheme: str, shape: tuple[int, ...]) -> int:
    first, rest = math.prod(shape[:1]), math.prod(shape[1:])
    kernel = {"Affine": 1, "Convolution": math.prod(shape[2:]), "CLConv": math.prod(shape[1:-1])}[layer]
    inputs, outputs = (first, rest) if layer == "Affine" else (rest, first)
    return {"HeBackward": kernel * outputs, "Glorot": inputs + outputs}.get(scheme, inputs)
