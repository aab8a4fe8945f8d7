"""Operators that write at indices."""

from netfmt import functions as F
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.formats.onnx.importing.values import OnlyInOnnx
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import add, equal, remainder, where
from netfmt.graph.build.constants import positions, size_as_value
from netfmt.graph.build.indexing import coordinates, scatter
from netfmt.graph.build.layout import along, concatenate, expand, move_axis, reshape, unsqueeze
from netfmt.graph.dims import require_fixed, size_of
from netfmt.graph.dtypes import INT64
from netfmt.graph.variable import Variable

_REDUCTIONS = "reduction none, add, mul, max or min"
_MOST_PAIRS = 1 << 27


@imports("ScatterND", limit=_REDUCTIONS)
def scatter_nd(x: Variable, indices: Variable, updates: Variable, *, reduction: str = "none") -> Variable:
    places = move_axis(indices, -1, 0)
    if places.ndim == 1:
        places, updates = unsqueeze(places, [1]), unsqueeze(updates, [0])
    return _updated(x, places, updates, reduction)


@imports("ScatterElements", "Scatter", limit=_REDUCTIONS)
def scatter_elements(
    x: Variable, indices: Variable, updates: Variable, *, axis: int = 0, reduction: str = "none"
) -> Variable:
    return _updated(x, coordinates(indices, axis), updates, reduction)


@imports("TensorScatter")
def tensor_scatter(
    cache: Variable, update: Variable, starts: Variable | None = None, *, axis: int = -2, mode: str = "linear"
) -> Variable:
    steps = along(positions(update.shape[axis], INT64), axis, cache.ndim)
    steps = steps if starts is None else add(steps, along(starts, 0, cache.ndim))
    if choice("mode", mode, {"linear": False, "circular": True}):
        steps = remainder(steps, size_as_value(cache.shape[axis], INT64))
    return _updated(cache, coordinates(expand(steps, update.shape), axis), update, "none")


def _updated(x: Variable, places: Variable, updates: Variable, reduction: str) -> Variable:
    """`places` has one row for each of the first axes of `x`."""
    if 0 in updates.shape:
        return x
    if reduction == "add":
        return x + scatter(updates, places, x.shape, add=True)
    if reduction == "none":
        written = scatter(F.constant(1, updates.shape), places, x.shape)
        return F.where(written, scatter(updates, places, x.shape), x)
    return _scatter_reducing(x, places, updates, reduction)


def _scatter_reducing(x: Variable, places: Variable, updates: Variable, reduction: str) -> Variable:
    """Sets every update beside every row of `x`, and reduces over those that belong there."""
    choice("reduction", reduction, dict.fromkeys(("mul", "max", "min")))
    depth, count = int(places.shape[0]), size_of(places.shape[1:])
    rows, width = require_fixed([size_of(x.shape[:depth]), size_of(x.shape[depth:])])
    if int(count) * rows * width > _MOST_PAIRS:
        raise OnlyInOnnx(f'it is too large for reduction "{reduction}", which compares every update with every row')
    targets = F.gather_nd(reshape(positions(rows, INT64), x.shape[:depth]), places)
    hits = equal(reshape(targets, (count, 1, 1)), along(positions(rows, INT64), 1, 3))
    old = reshape(x, (1, rows, width))
    candidates = where(hits, reshape(updates, (count, 1, width)), 1 if reduction == "mul" else old)
    candidates = concatenate([old, candidates], 0)
    if reduction == "mul":
        return reshape(F.prod(candidates, 0), x.shape)
    return reshape((ranking.largest if reduction == "max" else ranking.smallest)(candidates, [0], False), x.shape)
