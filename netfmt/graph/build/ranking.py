"""Extremes and their positions."""

from collections.abc import Sequence

from netfmt.graph.dims import Dim
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, apply


def largest(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    return _extreme("ReduceMax", x, axes, keepdims)


def smallest(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    return _extreme("ReduceMin", x, axes, keepdims)


def _extreme(operator: str, x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    reduced = tuple(sorted({from_start(axis, x.ndim) for axis in axes}))
    return apply(operator, [x], {"axes": reduced, "keep_dims": bool(keepdims)})[0] if reduced else x


def argmax(x: Variable, axis: int, keepdims: bool, last: bool = False) -> Variable:
    """The position of the first largest value, or of the last, as int64."""
    return apply("ArgMax", [x], {"axis": from_start(axis, x.ndim), "keep_dims": bool(keepdims), "last": last})[0]


def argmin(x: Variable, axis: int, keepdims: bool, last: bool = False) -> Variable:
    return apply("ArgMin", [x], {"axis": from_start(axis, x.ndim), "keep_dims": bool(keepdims), "last": last})[0]


def top_k(x: Variable, k: Dim, axis: int, descending: bool = True) -> tuple[Variable, Variable]:
    """The first `k` values in sorted order, and their int64 indices. Of equal values, the earlier comes first."""
    values, indices = apply("TopK", [x], {"k": k, "axis": from_start(axis, x.ndim), "descending": descending})
    return values, indices


def suppress(
    boxes: Variable,
    scores: Variable,
    most: Dim,
    iou_threshold: float,
    score_threshold: float | None = None,
    centred: bool = False,
) -> Variable:
    """Non-maximum suppression of (images, boxes, 4) by (images, classes, boxes), as rows of (image, class, box)."""
    thresholds = {"iou_threshold": iou_threshold, "score_threshold": score_threshold}
    return apply("Suppress", [boxes, scores], {"most": most, **thresholds, "centred": centred})[0]
