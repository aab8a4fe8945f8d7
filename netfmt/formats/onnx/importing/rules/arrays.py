"""Operators that make tensors, or move their values about."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import choice, imports, only
from netfmt.graph.build import images, layout
from netfmt.graph.build.arithmetic import add, less_equal, multiply, remainder, subtract, where
from netfmt.graph.build.constants import constant, full, known_number, positions, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, slice_axis
from netfmt.graph.dims import OPEN, Dim, Symbolic, SymbolicError, ceil_divide, equal_size, is_fixed, maximum, minimum
from netfmt.graph.dtypes import EXACT_INTEGERS, INT64, DType
from netfmt.graph.shapes.checks import from_start, replaced
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array

# Exporters write "to the end" as the largest int32 or int64, or nearly so.
_FAR = 2**30


@imports("Reshape")
def reshape(x: Variable, *, shape: Sequence[Dim], allowzero: int = 0) -> Variable:
    return layout.reshape(x, [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(shape)])


@imports("Flatten")
def flatten(x: Variable, *, axis: int = 1) -> Variable:
    return layout.as_matrix(x, axis)


@imports("Squeeze", limit="with no axes, a free size stays even when it is 1")
def squeeze(x: Variable, *, squeezed_sizes: set[Symbolic], axes: Any = None) -> Variable:
    if not _listed(axes):
        squeezed_sizes.update(dim for dim in x.shape if isinstance(dim, Symbolic))
    for axis in _listed(axes):
        size = x.shape[from_start(axis, x.ndim)]
        equal_size(size, 1, f"axis {axis} has the size {size}, and not 1")
    return layout.squeeze(x, _listed(axes) or [axis for axis, dim in enumerate(x.shape) if dim == 1])


@imports("Unsqueeze")
def unsqueeze(x: Variable, *, axes: Any) -> Variable:
    return layout.unsqueeze(x, _listed(axes))


@imports("Transpose")
def transpose(x: Variable, *, perm: Sequence[int] = ()) -> Variable:
    return layout.transpose(x, perm or range(x.ndim)[::-1])


@imports("Concat")
def concat(*parts: Variable, axis: int) -> Variable:
    return layout.concatenate(parts, axis)


@imports("Split")
def split(
    x: Variable, *, output_count: int, axis: int = 0, split: Sequence[Dim] = (), num_outputs: int = 0
) -> list[Variable]:
    count, size = num_outputs or output_count, x.shape[axis]
    if not split:
        part = size // count if isinstance(size, Symbolic) and not num_outputs else ceil_divide(size, count)
        split = [part] * (count - 1) + [size - part * (count - 1)]
    return layout.split(x, axis, split)


@imports("Slice", limit="no negative step toward the largest integer")
def slice_axes(
    x: Variable, *, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Variable:
    count = len(starts)
    for axis, start, end, step in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        if step < 0 and end in (OPEN, 2**63 - 1):
            raise UnsupportedError(
                f"with a negative step and the end {end}, ONNX Runtime runs back to the start, and the specification "
                "gives nothing. Export with the smallest integer as the end"
            )
        if step < 0 and isinstance(start, int) and start < -1:  # unlike Python, ONNX moves it inside the axis
            start = maximum(start + x.shape[axis], 0)
        if start == OPEN:  # nnabla's Slice would take it for no bound at all
            start += 1
        is_open = isinstance(end, int) and (end >= _FAR if step > 0 else end <= -_FAR)
        x = slice_axis(x, axis, start, None if is_open else end, step)
    return x


@imports("Expand")
def expand(x: Variable, *, shape: Sequence[Dim]) -> Variable:
    return layout.expand(x, shape)


@imports("Tile")
def tile(x: Variable, *, repeats: Sequence[Dim]) -> Variable:
    if 0 in repeats:
        return full([size * count for size, count in zip(x.shape, repeats, strict=True)], 0, x.dtype)
    for axis, count in enumerate(repeats):
        if isinstance(count, Symbolic):
            copies = layout.expand(layout.unsqueeze(x, [axis]), replaced(x.shape, axis, count, x.shape[axis]))
            x = layout.reshape(copies, replaced(x.shape, axis, count * x.shape[axis]))
    rest = [1 if isinstance(count, Symbolic) else count for count in repeats]
    return F.tile(x, rest) if set(rest) - {1} else x


@imports("Pad")
def pad(
    x: Variable,
    *,
    pads: Sequence[Dim],
    constant_value: Variable | None = None,
    axes: Sequence[int] = (),
    mode: str = "constant",
    value: float = 0.0,
) -> Variable:
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes or range(x.ndim), pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True):
        widths[from_start(axis, x.ndim)] = before, after
    if mode == "wrap":
        return _wrapped_around(x, widths)
    mode = choice("mode", mode, {"constant": "constant", "reflect": "reflect", "edge": "repeat"})
    fill = constant_value or constant(value)
    number = known_number(fill) if mode == "constant" else 0
    if number is None or (x.dtype.kind != "f" and abs(number) > EXACT_INTEGERS):  # Pad's own value is a float
        return where(layout.pad(F.constant(1, x.shape), widths), layout.pad(x, widths), layout.reshape(fill, ()))
    return layout.pad(x, widths, mode, number)


def _wrapped_around(x: Variable, widths: Sequence[tuple[Dim, Dim]]) -> Variable:
    x = layout.pad(x, [(minimum(before, 0), minimum(after, 0)) for before, after in widths])
    for axis, pair in enumerate(widths):
        size, (before, after) = x.shape[axis], (maximum(width, 0) for width in pair)
        if (before, after) == (0, 0):
            continue
        places = positions(before + size + after, INT64)
        if is_fixed((before, size, after)):
            places = constant((places.d - int(before)) % int(size), dtype=INT64)
        else:
            places = remainder(subtract(places, size_as_value(before, INT64)), size_as_value(size, INT64))
        x = take(x, places, axis, from_end=False)
    return x


@imports("DepthToSpace")
def depth_to_space(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    return images.depth_to_space(x, blocksize, choice("mode", mode, {"DCR": False, "CRD": True}))


@imports("SpaceToDepth")
def space_to_depth(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    return images.space_to_depth(x, blocksize, choice("mode", mode, {"DCR": False, "CRD": True}))


@imports("ConstantOfShape")
def constant_of_shape(*, input: Sequence[Dim], result_dtype: DType, value: Array | None = None) -> Variable:
    return full(input, 0 if value is None else value.item(), result_dtype)


@imports("Range", ignores="stash_type")
def range_of(*, start: Any, limit: Any, delta: Any, result_dtype: DType) -> Variable:
    given = [only(value) for value in (start, limit, delta)]
    start, limit, delta = (int(x) if isinstance(x, float) and x.is_integer() else x for x in given)
    if all(isinstance(value, Dim) for value in (start, limit, delta)):
        count = ceil_divide(limit - start, delta) if delta > 0 else ceil_divide(start - limit, -delta)
    elif is_fixed(given):
        count = math.ceil((limit - start) / delta)
    else:
        raise SymbolicError("it counts in fractions", given)
    steps = positions(maximum(count, 0), result_dtype)
    steps = steps if delta == 1 else multiply(steps, size_as_value(delta, result_dtype))
    return steps if start == 0 else add(steps, size_as_value(start, result_dtype))


@imports("EyeLike", ignores="dtype")
def eye_like(x: Variable, *, k: int = 0) -> Variable:
    return F.equal_scalar(_diagonals(x), k)


@imports("Trilu")
def trilu(x: Variable, *, k: Variable | None = None, upper: int = 1) -> Variable:
    edge = known_number(k) if k else 0
    if edge is not None:
        return F.trilu(x, int(edge), bool(upper))
    assert k
    k = layout.reshape(k, ())
    return where(less_equal(k, _diagonals(x)) if upper else less_equal(_diagonals(x), k), x, 0)


def _diagonals(x: Variable) -> Variable:
    """For each place in the last two axes, its column minus its row."""
    return along(positions(x.shape[-1], INT64), 1, 2) - along(positions(x.shape[-2], INT64), 0, 2)


def _listed(axes: Any) -> list[int]:
    return [] if axes is None else np.ravel(axes).astype(int).tolist()
