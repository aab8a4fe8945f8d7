"""Operators that make tensors, or move their values about."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.formats.onnx.importing.dtypes import is_integer
from netfmt.formats.onnx.importing.node import Node, choice, imports, only
from netfmt.formats.onnx.importing.values import Computed, Constant, Value, constant_value
from netfmt.graph.build import images, layout
from netfmt.graph.build.arithmetic import add, less_equal, multiply, where
from netfmt.graph.build.constants import check_table_size, constant, known_number, positions, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, slice_axis
from netfmt.graph.dims import BATCH, Dim, Symbolic, SymbolicError, at_batch, is_fixed, require_fixed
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


@imports("Squeeze", limit="with no axes, a variable batch stays even when it is 1")
def squeeze(x: Variable, *, node: Node, axes: Any = None) -> Variable:
    if not _listed(axes) and BATCH in x.shape:
        node.findings.squeezes_batch = True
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
def split(x: Variable, *, node: Node, axis: int = 0, split: Sequence[Dim] = (), num_outputs: int = 0) -> list[Variable]:
    count, size = num_outputs or node.output_count, x.shape[axis]
    if not split:
        part = size // count if isinstance(size, Symbolic) else -(-size // count)
        split = [part] * (count - 1) + [size - part * (count - 1)]
    return layout.split(x, axis, split)


@imports("Slice")
def slice_axes(
    x: Variable, *, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Variable:
    count = len(starts)
    for axis, start, end, step in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        if step < 0 and start != -1:  # ONNX moves a start before the axis to its first element, unlike Python
            start = max(int(start), -int(x.shape[axis]))
        is_open = isinstance(end, int) and (end >= _FAR if step > 0 else end <= -_FAR)
        x = slice_axis(x, axis, start, None if is_open else end, step)
    return x


@imports("Expand")
def expand(x: Variable, *, shape: Sequence[Dim]) -> Variable:
    return layout.expand(x, shape)


@imports("Tile")
def tile(x: Variable, *, repeats: Sequence[Dim]) -> Variable:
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
    pads: Sequence[int],
    constant_value: Variable | None = None,
    axes: Sequence[int] = (),
    mode: str = "constant",
    value: float = 0.0,
) -> Variable:
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes or range(x.ndim), require_fixed(pads), require_fixed(pads[len(pads) // 2 :])):
        widths[from_start(axis, x.ndim)] = before, after
    if mode == "wrap":
        x = layout.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
        for axis, (before, after) in enumerate(widths):
            if max(before, after) > 0:
                size = int(x.shape[axis])
                places = positions(max(before, 0) + size + max(after, 0)).d - max(before, 0)
                x = take(x, constant(places % size), axis)
        return x
    fill = constant_value or constant(value)
    if mode == "constant" and known_number(fill) is None:
        return where(layout.pad(F.constant(1, x.shape), widths), layout.pad(x, widths), layout.reshape(fill, ()))
    mode = choice("mode", mode, {"constant": "constant", "reflect": "reflect", "edge": "repeat"})
    return layout.pad(x, widths, mode, known_number(fill) or 0.0)


@imports("DepthToSpace")
def depth_to_space(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    return images.depth_to_space(x, blocksize, choice("mode", mode, {"DCR": False, "CRD": True}))


@imports("SpaceToDepth")
def space_to_depth(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    return images.space_to_depth(x, blocksize, choice("mode", mode, {"DCR": False, "CRD": True}))


@imports("ConstantOfShape")
def constant_of_shape(*, input: Sequence[Dim], value: Array | None = None) -> Variable:
    return layout.expand(constant(0 if value is None else value.reshape(())), input)


@imports("Range", ignores="stash_type", limit="constant arguments, or multiples of the batch")
def range_of(*, node: Node) -> list[Value]:
    start, limit, delta = (only(constant_value(value, "each argument")) for value in node.inputs)
    if not is_fixed([start, limit, delta]):
        count = (limit - start) // delta
        if int(at_batch([count], 1)[0]) < 1 or not is_integer(node.dtype()):
            raise SymbolicError("this range cannot follow the batch")
        steps = positions(count) if delta == 1 else multiply(positions(count), size_as_value(delta))
        return [Computed(steps if start == 0 else add(steps, size_as_value(start)), node.dtype())]
    count = max(math.ceil((limit - start) / delta), 0)
    check_table_size(count)
    return [Constant((start + np.arange(count) * delta).astype(node.dtype()))]


@imports("EyeLike", ignores="dtype")
def eye_like(x: Variable, *, k: int = 0) -> Variable:
    return F.equal_scalar(_diagonals(x), k)


@imports("Trilu")
def trilu(x: Variable, *, k: Variable | None = None, upper: int = 1) -> Variable:
    edge = layout.reshape(k or constant(0), ())
    return where(less_equal(edge, _diagonals(x)) if upper else less_equal(_diagonals(x), edge), x, constant(0))


def _diagonals(x: Variable) -> Variable:
    """For each place in the last two axes, its column minus its row."""
    return along(positions(x.shape[-1]), 1, 2) - along(positions(x.shape[-2]), 0, 2)


def _listed(axes: Any) -> list[int]:
    return [] if axes is None else np.ravel(axes).astype(int).tolist()
