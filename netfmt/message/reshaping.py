"""Works out what a Reshape that was saved at one size does at another."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from netfmt.errors import UnsupportedError
from netfmt.graph.dims import Dim, Shape, at_batch, is_fixed, require_fixed, size_of

# Stands for the batch while axes are matched by their sizes. No other size is a multiple of it.
_BATCH_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Merges:
    """What the Reshapes ahead of a value have merged, for one that undoes it.

    `axes` has the new sizes of merged axes, by their saved sizes and their new product. It is None where two differ.
    `batches` is for a batch that was saved as 1, and so left no trace in the axis that took it in. By that axis's saved
    and new size, it has the batch, and whether it came first.
    """

    axes: Mapping[tuple[Shape, Dim], Shape | None] = field(default_factory=dict)
    batches: Mapping[tuple[Dim, Dim], tuple[Dim, bool]] = field(default_factory=dict)

    @classmethod
    def joined(cls, operands: Sequence["Merges"]) -> "Merges":
        if operands and all(each is operands[0] for each in operands):
            return operands[0]
        axes: dict[tuple[Shape, Dim], Shape | None] = {}
        for key, sizes in (item for each in operands for item in each.axes.items()):
            axes[key] = sizes if axes.get(key, sizes) == sizes else None
        return cls(axes, {key: batch for each in operands for key, batch in each.batches.items()})


def followed_reshape(old: Shape, new: Shape, target: Shape, merges: Merges) -> tuple[Shape, Merges]:
    """The result's shape at an input of shape `new`, where `old` gave `target`. And `merges` with this one's."""
    shape = list(target)
    runs = list(_matching_axes(old, target))
    added = {targets.start for sources, targets in runs if not old[sources]}
    for sources, targets in runs:
        was, wanted = old[sources], target[targets]
        if not was:
            continue
        now, batch, is_first = _without_batch(was, new[sources], wanted, merges)
        shape[targets] = _regrouped(was, now, wanted, merges)
        if was != now and len(sizes := _unless_one(now, was)) > 1:
            key = _unless_one(was, was), size_of(now)
            merges = dataclasses.replace(merges, axes={**merges.axes, key: sizes})
        if batch == 1:
            continue
        edge, beside = (targets.start, targets.start - 1) if is_first else (targets.stop - 1, targets.stop)
        if beside in added:
            shape[0 if is_first and added >= set(range(beside)) else beside] = batch
        else:
            shape[edge] *= batch
            batches = {**merges.batches, (target[edge], shape[edge]): (batch, is_first)}
            merges = dataclasses.replace(merges, batches=batches)
    return tuple(shape), merges


def _unless_one(sizes: Shape, saved: Shape) -> Shape:
    return tuple(size for size, was in zip(sizes, saved) if was != 1)


def _without_batch(was: Shape, now: Shape, wanted: Shape, merges: Merges) -> tuple[Shape, Dim, bool]:
    """`now` without a batch that was saved as 1 at either end of it, that batch, and whether it came first."""
    for at, is_first in (0, True), (len(was) - 1, False):
        batch, came_first = (now[at], is_first) if was[at] == 1 else merges.batches.get((was[at], now[at]), (1, True))
        if batch != 1 and came_first == is_first and size_of(wanted) != 1:
            return (*now[:at], now[at] // batch, *now[at + 1 :]), batch, is_first
    return now, 1, True


def _regrouped(was: Shape, now: Shape, wanted: Shape, merges: Merges) -> Shape:
    """The new sizes of axes that held the same elements as those of sizes `was`, which have become `now`."""
    total = size_of(now)
    if len(wanted) == 1:
        return (total,)
    if (key := (_unless_one(wanted, wanted), total)) in merges.axes:
        if (sizes := merges.axes[key]) is None:
            raise UnsupportedError(
                f"it splits an axis into {wanted}, and axes of those sizes were merged in two orders"
            )
        remaining = iter(sizes)
        return tuple(1 if size == 1 else next(remaining) for size in wanted)
    if not wanted or was == now:
        return wanted
    # The axes that changed lie within one of the result's, as the places of a detector's head do. Failing that, a
    # single axis has more blocks of the same size.
    changed = [at for at in range(len(was)) if was[at] != now[at]]
    ahead, behind = (_elements(part) for part in (was[: changed[0]], was[changed[-1] + 1 :]))
    holders = [
        at
        for at in range(len(wanted))
        if ahead % _elements(wanted[:at]) == 0 and behind % _elements(wanted[at + 1 :]) == 0
    ]
    if holders or len(_unless_one(was, was)) == 1:
        at = holders[0] if holders else 0
        others = size_of((*wanted[:at], *wanted[at + 1 :]))
        if not is_fixed(now) or total % others == 0:
            return (*wanted[:at], total // others, *wanted[at + 1 :])
    raise UnsupportedError(f"it turns axes of sizes {was} into {wanted}, which says nothing about {now}")


def _elements(shape: Shape) -> int:
    return math.prod(require_fixed(at_batch(shape, _BATCH_PRIME)))


def _matching_axes(old: Shape, target: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements before and after a Reshape."""
    a, b = (require_fixed(at_batch(shape, _BATCH_PRIME)) for shape in (old, target))
    i = j = 0
    while i < len(a) or j < len(b):
        if b[j : j + 1] == (1,) and a[i : i + 1] != (1,):
            yield slice(i, i), slice(j, j + 1)
            j += 1
            continue
        i_end, j_end = i + 1, j + 1
        while (have := math.prod(a[i:i_end])) != (want := math.prod(b[j:j_end])) and i_end + j_end <= len(a + b):
            i_end, j_end = i_end + (have < want), j_end + (have > want)
        while a[i_end : i_end + 1] == (1,) and b[j_end : j_end + 1] != (1,):
            i_end += 1
        yield slice(i, i_end), slice(j, j_end)
        i, j = i_end, j_end
