"""Computes ahead of time whatever depends on no input."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netfmt import limits
from netfmt.graph.dims import OPEN, is_fixed, require_fixed
from netfmt.graph.dtypes import DType
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program, rewrite, with_parameters
from netfmt.graph.variable import Call, Variable, parameter, producer, stored_tensor
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of

# A result of up to this many elements is computed at once, and may be larger than its operands.
SMALL = 4096
# Reading a lazy result repeats all the steps behind it, so one with more is computed at once.
_MOST_STEPS = 32
# Lazy results take no memory, but they fill the file. Together they may be this many times the weights' size.
_GROWTH = 16


@dataclass(frozen=True)
class _Recipe:
    compute: Callable[..., ArrayLike]
    operands: Sequence[Tensor]
    shape: tuple[int, ...]
    dtype: DType
    steps: int

    def __call__(self) -> Array:
        with np.errstate(all="ignore"):
            return (
                np.asarray(self.compute(*map(array_of, self.operands)))
                .astype(self.dtype, copy=False)
                .reshape(self.shape)
            )


def _steps_behind(tensor: Tensor) -> int:
    return tensor.read.steps if isinstance(tensor, LazyTensor) and isinstance(tensor.read, _Recipe) else 0


class ConstantFolder:
    """Decides what is computed ahead of time, for the passes and the exporters alike. The runtime computes the rest.

    A large weight stays in its file until the result is written, so that one at a time is in memory.
    """

    def __init__(self) -> None:
        self._memory_left = self._file_left = limits.FOLDED_CONSTANT_BYTES
        self._seen: dict[int, Tensor] = {}

    def reserve(self, size: int, dtype: DType, operands: Sequence[Tensor]) -> bool:
        """Whether a result of `size` elements may be computed now, and kept in memory."""
        if size > max(SMALL, sum(x.size for x in operands)) or size * dtype.itemsize > self._memory_left:
            return False
        self._memory_left -= size * dtype.itemsize
        return True

    def fold(
        self, compute: Callable[..., ArrayLike], operands: Sequence[Tensor], shape: Sequence[int], dtype: DType
    ) -> Tensor | None:
        """What `compute` makes of the operands' arrays, or None if that is too large."""
        recipe = _Recipe(compute, operands, tuple(shape), dtype, 1 + sum(map(_steps_behind, operands)))
        size, given = math.prod(shape), sum(x.size for x in operands)
        if max(size, given) <= SMALL or size > given or recipe.steps > _MOST_STEPS:
            return recipe() if self.reserve(size, dtype, operands) else None
        for x in operands:
            if id(x) not in self._seen and not _steps_behind(x):
                self._seen[id(x)] = x
                self._file_left += _GROWTH * x.nbytes
        if size * dtype.itemsize > self._file_left:
            return None
        self._file_left -= size * dtype.itemsize
        return LazyTensor(recipe.shape, dtype, recipe)


def fold_constants(program: Program) -> Program:
    """Calls on constants and weights become parameters, named after the first weight that went into them."""
    folder, results = ConstantFolder(), set(program.outputs.values())
    inputs = set(program.inputs.values())
    done: dict[Hashable, Sequence[Variable] | None] = {}

    def replace(call: Call, operands: list[Variable | None]) -> Sequence[Variable] | None:
        present = [x for x in operands if x is not None]
        if call.type not in _FORMULAS or not results.isdisjoint(call.outputs):
            return None
        if any(x in inputs or constant_tensor(x) is None for x in present):
            return None
        key = (call.type, *operands, repr(call.arguments))  # an unrolled loop repeats the same work on a weight
        if key not in done:
            done[key] = _folded(folder, call, present)
        return done[key]

    return with_distinct_names(rewrite(program, replace), program)


def constant_tensor(x: Variable) -> Tensor | None:
    """The values of a parameter, or the one value that fills a Constant of a fixed shape."""
    call = producer(x)
    if call and call.type == "Constant" and is_fixed(x.shape):
        with np.errstate(over="ignore"):
            return np.array(call.arguments["val"], x.dtype)
    return stored_tensor(x)


def values_of(x: Variable, array: Array) -> Array:
    """The array of `constant_tensor(x)` in the shape and dtype of `x`."""
    return np.broadcast_to(array.astype(x.dtype, copy=False), require_fixed(x.shape))


def with_distinct_names(program: Program, before: Program) -> Program:
    """Number the new parameters whose names are taken, as when a weight is also still read as it was."""
    old = {id(stored_tensor(x)) for x in before.parameters}
    names = UniqueNames(x.name for x in program.parameters if id(stored_tensor(x)) in old)
    return with_parameters(program, lambda name, x: (name if id(x) in old or not name else names.claim(name), x))


def _folded(folder: ConstantFolder, call: Call, operands: Sequence[Variable]) -> list[Variable] | None:
    tensors = [tensor for x in operands if (tensor := constant_tensor(x)) is not None]
    if not all(is_fixed(y.shape) for y in call.outputs) or not _is_safe(call, operands, tensors):
        return None
    name = next((x.name for x in operands if x.name and stored_tensor(x) is not None), "")
    outputs = []
    for position, y in enumerate(call.outputs):

        def compute(*arrays: Array, position: int = position) -> ArrayLike:
            values = _FORMULAS[call.type](call.arguments, *map(values_of, operands, arrays))
            return np.array(values[position] if call.type == "Split" else values, order="C")

        if (tensor := folder.fold(compute, tensors, require_fixed(y.shape), y.dtype)) is None:
            return None
        outputs.append(parameter(tensor, name, y.need_grad))
    return outputs


def _is_safe(call: Call, operands: Sequence[Variable], tensors: Sequence[Tensor]) -> bool:
    """Whether NumPy's answer is the function's, and takes no longer than reading the operands."""
    if sum(int(x.size) for x in operands) > len(operands) * max([SMALL, *(x.size for x in tensors)]):
        return False
    if call.type in ("Take", "Embed"):
        indices, table = (0, 1) if call.type == "Embed" else (1, 0)
        size, values = int(operands[table].shape[call.arguments.get("axis", 0)]), array_of(tensors[indices])
        return bool(((values >= -size) & (values < size)).all())
    if call.type == "Slice":
        return is_fixed((*call.arguments["start"], *call.arguments["stop"]))
    return call.type not in ("Div2", "RDivScalar", "Pow2", "Mean") or call.outputs[0].dtype.kind == "f"


def _sliced(arguments: Mapping[str, Any], x: Array) -> Array:
    bounds = zip(arguments["start"], arguments["stop"], arguments["step"])
    return np.asarray(x[tuple(slice(start, None if stop == OPEN else stop, step) for start, stop, step in bounds)])


def _padded(arguments: Mapping[str, Any], x: Array) -> Array:
    widths = np.reshape((0,) * (2 * x.ndim - len(arguments["pad_width"])) + arguments["pad_width"], (-1, 2))
    if arguments["mode"] == "constant":
        return np.pad(x, widths, constant_values=arguments["constant_value"])
    return np.pad(x, widths, "edge" if arguments["mode"] == "repeat" else "reflect")


def _rounded_away(x: Array) -> ArrayLike:
    return np.where(abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))


Formula = Callable[..., Any]


def _elementwise(function: Formula) -> Formula:
    return lambda arguments, *arrays: function(*arrays)


def _with_number(function: Formula, is_first: bool = False) -> Formula:
    def formula(arguments: Mapping[str, Any], x: Array) -> Any:
        number = np.asarray(arguments["val"]).astype(x.dtype)
        return function(number, x) if is_first else function(x, number)

    return formula


def _reduction(function: Formula) -> Formula:
    return lambda arguments, x: function(x, axis=arguments["axes"])


_ELEMENTWISE: dict[str, Formula] = {
    **dict.fromkeys(("Identity", "Reshape", "Cast"), np.asarray),  # each result is given its shape and dtype
    **{name: getattr(np, name.lower()) for name in ("Abs", "Ceil", "Cos", "Exp", "Expm1", "Floor", "Log", "Log1p")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Tanh")},
    "Truncate": np.trunc,
    "RoundToEven": np.rint,
    "Round": _rounded_away,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "LogicalNot": np.logical_not,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "BcAdd2": np.add,
    "AddN": lambda *terms: functools.reduce(np.add, terms),
    "Where": lambda mask, a, b: np.where(mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)), a, b),
}
# The function of two variables, then those with a number second and first.
_BINARY: dict[tuple[str, ...], Formula] = {
    ("Add2", "AddScalar", ""): np.add,
    ("Sub2", "", "RSubScalar"): np.subtract,
    ("Mul2", "MulScalar", ""): np.multiply,
    ("Div2", "", "RDivScalar"): np.divide,
    ("Pow2", "PowScalar", "RPowScalar"): np.power,
    ("Maximum2", "MaximumScalar", ""): np.maximum,
    ("Minimum2", "MinimumScalar", ""): np.minimum,
    ("Equal", "EqualScalar", ""): np.equal,
    ("NotEqual", "NotEqualScalar", ""): np.not_equal,
    ("Less", "LessScalar", ""): np.less,
    ("LessEqual", "LessEqualScalar", ""): np.less_equal,
    ("Greater", "GreaterScalar", ""): np.greater,
    ("GreaterEqual", "GreaterEqualScalar", ""): np.greater_equal,
}
# Each takes the call's arguments, and then an array for each input.
_FORMULAS: dict[str, Any] = {
    "Sum": _reduction(np.sum),
    "Mean": _reduction(np.mean),
    "Prod": _reduction(np.prod),
    "Sign": lambda arguments, x: np.where(x > 0, 1, np.where(x < 0, -1, arguments["alpha"])),
    "Transpose": lambda arguments, x: x.transpose(arguments["axes"]),
    "Broadcast": lambda arguments, x: np.broadcast_to(x, arguments["shape"]),
    "Tile": lambda arguments, x: np.tile(x, arguments["reps"]),
    "Flip": lambda arguments, x: np.flip(x, arguments["axes"]),
    "Slice": _sliced,
    "Pad": _padded,
    "Split": lambda arguments, x: np.moveaxis(x, arguments["axis"], 0),
    "Stack": lambda arguments, *arrays: np.stack(arrays, arguments["axis"]),
    "Concatenate": lambda arguments, *arrays: np.concatenate(arrays, arguments["axis"]),
    "Take": lambda arguments, x, indices: np.take(x, indices.astype(np.int64), arguments["axis"]),
    "Embed": lambda arguments, indices, table: table[indices.astype(np.int64)],
}
_FORMULAS |= {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{names[0]: _elementwise(function) for names, function in _BINARY.items()},
    **{names[1]: _with_number(function) for names, function in _BINARY.items() if names[1]},
    **{names[2]: _with_number(function, is_first=True) for names, function in _BINARY.items() if names[2]},
}
