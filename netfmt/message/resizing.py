"""Lets the sizes that a network stores follow its inputs, where the file shows what they meant.

nnabla's message holds every size as a number: `interpolate(x, scale=(2, 2))` is stored as its output size, and a global
pooling as its kernel. At another input size nnabla would go on using those numbers, and be wrong without a word.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from netfmt import functions as F
from netfmt.errors import UnsupportedError, listed, warn
from netfmt.graph.build.ranking import largest
from netfmt.graph.dims import OPEN, Dim, Shape, at_batch, is_fixed, require_fixed, size_of
from netfmt.graph.variable import Variable
from netfmt.message.loops import Step

Arguments = dict[str, Any]

_REDUCTIONS: dict[str, Callable[..., Variable]] = {"AveragePooling": F.mean, "SumPooling": F.sum, "MaxPooling": largest}
_STRETCHING = ("Broadcast", "Constant")
_BROADCASTING = ("Add2", "BcAdd2", "Sub2", "Mul2", "Div2", "Pow2", "Minimum2", "Maximum2")
# Stands for the batch while axes are matched by their sizes. No other size is a multiple of it.
_BATCH_PRIME = 2**31 - 1


class Resizing:
    """`saved` has the shape of each variable at the inputs that the network was saved with."""

    def __init__(self, steps: Sequence[Step], saved: Mapping[str, Shape], outputs: Collection[str] = ()) -> None:
        self._saved = saved
        self._outputs = outputs
        self._changed: list[str] = []
        self._readers: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            for name in step.inputs:
                self._readers[name].append(step)
        self._stretched = {name for step in steps if step.type in _STRETCHING for name in step.outputs}
        # For axes that a Reshape has merged, their new sizes by their saved ones, for a Reshape that undoes it.
        self._merged: dict[tuple[Shape, Dim], Shape] = {}

    def adapt(self, step: Step, inputs: list[Variable], arguments: Arguments) -> None:
        """Change `arguments`, or the first of `inputs`, in place. Refuses where the meaning of a size is not clear."""
        if not all(name in self._saved for name in (*step.inputs, *step.outputs[:1])):
            return
        if step.type in _STRETCHING and self._only_meets_larger_operands(step):
            arguments["shape"] = (1,) * (len(arguments["shape"]) - (inputs[0].ndim if inputs else 0))
            arguments["shape"] += inputs[0].shape if inputs else ()
            return
        if not inputs or (old := self._saved[step.inputs[0]]) == inputs[0].shape or len(old) != inputs[0].ndim:
            return
        new, result, before = inputs[0].shape, self._saved[step.outputs[0]], dict(arguments)
        match step.type:
            case "Reshape":
                arguments["shape"] = self._reshaped(old, new, result)
            case "Interpolate":
                end = len(old) - arguments["channel_last"]
                axes = range(end - len(arguments["output_size"]), end)
                arguments["output_size"] = tuple(_scaled(old[axis], new[axis], result[axis]) for axis in axes)
            case "ONNXResize" if arguments["sizes"]:
                arguments["sizes"] = tuple(map(_scaled, old, new, result))
            case "AveragePooling" | "MaxPooling" | "SumPooling":
                inputs[0] = _pool_whole_axes(step.type, inputs[0], old, arguments)
            case "Slice":
                arguments["stop"] = _slice_stops(old, new, arguments)
            case "Broadcast" | "RandomCrop" | "ImageAugmentation":
                sizes = zip(old[::-1], new[::-1], arguments["shape"][::-1])
                kept = tuple(now if size == was else size for was, now, size in sizes)[::-1]
                arguments["shape"] = (*arguments["shape"][: -len(kept)], *kept)
            case "Split" if old[arguments["axis"]] != new[arguments["axis"]]:
                raise UnsupportedError(f"it has an output for each of {old[arguments['axis']]} places on an axis")
            case "WarpByGrid" if (
                inputs[1].shape == self._saved[step.inputs[1]] and result == old and old[1:] != new[1:]
            ):
                raise UnsupportedError("its grid has the size of the saved image")
        if arguments != before:
            self._changed.append(step.name)

    def report(self) -> None:
        if self._changed:
            warn(f"the sizes stored in {listed(self._changed)} now follow the input. nnabla itself would keep them")

    def _only_meets_larger_operands(self, step: Step) -> bool:
        """Whether a value is only stretched to meet others, which broadcasting does as well at any size."""
        name = step.outputs[0]
        return (
            name not in self._outputs
            and bool(self._readers[name])
            and all(
                reader.type in _BROADCASTING
                and any(self._saved.get(x) == self._saved[name] and x not in self._stretched for x in reader.inputs)
                for reader in self._readers[name]
            )
        )

    def _reshaped(self, old: Shape, new: Shape, target: Shape) -> Shape:
        shape: list[Dim] = []
        for sources, targets in _matching_axes(old, target):
            was, now, wanted = old[sources], new[sources], target[targets]
            if was == now:
                shape += wanted
            elif len(wanted) == 1:
                self._merged[tuple(size for size in was if size != 1), size_of(now)] = tuple(
                    size for size, saved in zip(now, was) if saved != 1
                )
                shape.append(size_of(now))
            elif sizes := self._merged.get((tuple(size for size in wanted if size != 1), size_of(now))):
                remaining = iter(sizes)
                shape += [1 if size == 1 else next(remaining) for size in wanted]
            elif sum(size != 1 for size in was) == 1 and (not is_fixed(now) or size_of(now) % size_of(wanted[1:]) == 0):
                shape += [size_of(now) // size_of(wanted[1:]), *wanted[1:]]  # more blocks of the same size
            else:
                raise UnsupportedError(f"it turns axes of sizes {was} into {wanted}, which says nothing about {now}")
        return tuple(shape)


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


def _scaled(old: Dim, new: Dim, stored: Dim) -> Dim:
    if old in (new, stored):
        return new if old == stored else stored
    if isinstance(old, int) and isinstance(stored, int):
        if stored % old == 0:
            return new * (stored // old)
        if stored > 1 and old % stored == 0:
            return new // (old // stored)
    raise UnsupportedError(f"it resizes {old} to {stored}, which is no whole-number scale")


def _pool_whole_axes(function_type: str, x: Variable, old: Shape, arguments: Arguments) -> Variable:
    """A kernel that was as long as its axis stays so. No kernel can be as long as a free axis, so that is reduced."""
    kernel = list(arguments["kernel"])
    stride, pad = list(arguments["stride"] or kernel), arguments["pad"] or (0,) * len(kernel)
    first = x.ndim - len(kernel) - arguments["channel_last"]
    is_global = tuple(kernel) == old[first : first + len(kernel)]
    free = []
    for at, size in enumerate(x.shape[first : first + len(kernel)]):
        if size != old[first + at] == kernel[at] and not pad[at] and (is_global or kernel[at] > 1):
            kernel[at] = stride[at] = size if isinstance(size, int) else 1
            if not isinstance(size, int):
                free.append(first + at)
            arguments.update(kernel=tuple(kernel), stride=tuple(stride))
    return _REDUCTIONS[function_type](x, free, True) if free else x


def _slice_stops(old: Shape, new: Shape, arguments: Arguments) -> list[int]:
    """A stop at the end of the axis follows it, if the start is in the first step or counts from the end."""
    start, stop, step = (list(arguments[name]) for name in ("start", "stop", "step"))
    for axis in range(-min(map(len, (start, stop, step, old))), 0):
        size = old[axis]
        is_relative = stop[axis] == OPEN or (stop[axis] < 0 and step[axis] > 0)
        if size == new[axis] or not isinstance(size, int) or is_relative:
            continue
        if not (start[axis] < step[axis] and step[axis] > 0 and stop[axis] >= size):
            raise UnsupportedError(
                f"it keeps {start[axis]}:{stop[axis]} of an axis of size {size}, and the file does not say from which "
                "end that counts"
            )
        stop[axis] = OPEN
    return stop
