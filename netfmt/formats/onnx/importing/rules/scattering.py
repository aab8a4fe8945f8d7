"""Operators that write at indices."""

import math

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import add, equal, remainder, where
from netfmt.graph.build.constants import check_table_size, constant, positions, size_as_value
from netfmt.graph.build.indexing import coordinates, scatter
from netfmt.graph.build.layout import along, concatenate, expand, move_axis, reshape, unsqueeze
from netfmt.graph.dims import require_fixed, size_of
from netfmt.graph.dtypes import EXACT_INTEGERS
from netfmt.graph.variable import Variable

_REDUCTIONS = "reduction none, add, mul, max or min"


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
    steps = along(positions(update.shape[axis]), axis, cache.ndim)
    steps = steps if starts is None else add(steps, along(starts, 0, cache.ndim))
    if choice("mode", mode, {"linear": False, "circular": True}):
        steps = remainder(steps, size_as_value(cache.shape[axis]))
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
    neutral = choice("reduction", reduction, {"mul": 1.0, "max": -math.inf, "min": math.inf})
    depth, count = int(places.shape[0]), size_of(places.shape[1:])
    rows, width = require_fixed([size_of(x.shape[:depth]), size_of(x.shape[depth:])])
    if rows > EXACT_INTEGERS:
        raise UnsupportedError(f"float32 cannot number {rows:,} places")
    check_table_size(int(count) * rows * width)
    targets = F.gather_nd(reshape(positions(rows), x.shape[:depth]), places)
    hits = equal(reshape(targets, (count, 1, 1)), along(positions(rows), 1, 3))
    candidates = where(hits, reshape(updates, (count, 1, width)), constant(neutral))
    candidates = concatenate([reshape(x, (1, rows, width)), candidates], 0)
    if reduction == "mul":
        return reshape(F.prod(candidates, 0), x.shape)
    return reshape((ranking.largest if reduction == "max" else ranking.smallest)(candidates, [0], False), x.shape)
