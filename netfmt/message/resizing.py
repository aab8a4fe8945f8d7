"""Lets the sizes that a network stores follow its inputs, where the file shows what they meant.

nnabla's message holds every size as a number: `interpolate(x, scale=(2, 2))` is stored as its output size, and a global
pooling as its kernel. At another input size nnabla would go on using those numbers, and be wrong without a word.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from netfmt import functions as F
from netfmt.errors import UnsupportedError, listed, warn
from netfmt.graph.build.constants import size_as_value
from netfmt.graph.build.ranking import largest
from netfmt.graph.dims import OPEN, Dim, Shape, size_of
from netfmt.graph.variable import Variable
from netfmt.message.loops import Step
from netfmt.message.reshaping import Merges, followed_reshape

Arguments = dict[str, Any]

_REDUCTIONS: dict[str, Callable[..., Variable]] = {"AveragePooling": F.mean, "SumPooling": F.sum, "MaxPooling": largest}
_STRETCHING = ("Broadcast", "Constant")
_BROADCASTING = ("Add2", "BcAdd2", "Sub2", "Mul2", "Div2", "Pow2", "Minimum2", "Maximum2")
_NOISE = ("Rand", "Randn")
# A slice's bound this near an end of a long axis counts from that end, as in `x[1:]`. Others may be shares of the size.
_NEAR, _LONG_AXIS_FACTOR = 3, 4


class Resizing:
    """`saved` has each variable's shape at the inputs it was saved with. `values` fills with the new variables."""

    def __init__(
        self,
        steps: Sequence[Step],
        saved: Mapping[str, Shape],
        values: Mapping[str, Variable],
        outputs: Collection[str],
    ) -> None:
        self._saved = saved
        self._values = values
        self._outputs = outputs
        self._changed: list[str] = []
        self._readers: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            for name in step.inputs:
                self._readers[name].append(step)
        self._stretched = {name for step in steps if step.type in _STRETCHING for name in step.outputs}
        self._merges: dict[str, Merges] = {}
        # What each saved size has become so far, by its axis from the end.
        self._became: dict[tuple[int, Dim], set[Dim]] = defaultdict(set)
        # For a sum over axes that have changed, its saved number of terms and its new one.
        self._terms: dict[str, tuple[Dim, Dim]] = {}

    def adapt(self, step: Step, inputs: list[Variable], arguments: Arguments) -> None:
        """Change `arguments`, or the first of `inputs`, in place. Refuses where the meaning of a size is not clear."""
        if not all(name in self._saved for name in (*step.inputs, *step.outputs[:1])):
            return
        self._note(step, inputs, arguments)
        if step.type in _STRETCHING and self._only_meets_larger_operands(step):
            arguments["shape"] = (1,) * (len(arguments["shape"]) - (inputs[0].ndim if inputs else 0))
            arguments["shape"] += inputs[0].shape if inputs else ()
            return
        before = dict(arguments)
        if not inputs and step.type in ("Constant", *_NOISE):
            arguments["shape"] = tuple(now or size for now, size in zip(self._partner_sizes(step), arguments["shape"]))
        elif inputs and len(self._saved[step.inputs[0]]) == inputs[0].ndim:
            self._follow(step, inputs, arguments)
        if arguments != before:
            self._changed.append(step.name)

    def _follow(self, step: Step, inputs: list[Variable], arguments: Arguments) -> None:
        old, new, result = self._saved[step.inputs[0]], inputs[0].shape, self._saved[step.outputs[0]]
        # The first few may have to follow though their own input has kept its shape.
        match step.type:
            case "Reshape":
                shape, merges = followed_reshape(old, new, result, self._merges[step.outputs[0]])
                self._merges[step.outputs[0]] = merges
                if (old, result) != (new, shape):
                    arguments["shape"] = shape
            case "Interpolate":
                end, partner = len(old) - arguments["channel_last"], self._partner_sizes(step)
                axes = range(end - len(arguments["output_size"]), end)
                arguments["output_size"] = tuple(_scaled(old[at], new[at], result[at], partner[at]) for at in axes)
            case "Broadcast" if len(old) == len(result):
                arguments["shape"] = tuple(
                    now if size == was else partner or size
                    for was, now, size, partner in zip(old, new, arguments["shape"], self._partner_sizes(step))
                )
            case "Unpooling":
                inputs[0] = _stretch_single_places(inputs[0], old, self._partner_sizes(step), arguments)
            case "MulScalar" if step.inputs[0] in self._terms:
                inputs[0] = _divide_by_terms(inputs[0], *self._terms[step.inputs[0]], arguments)
            case _ if old == new:
                pass
            case "ONNXResize" if arguments["sizes"]:
                arguments["sizes"] = tuple(map(_scaled, old, new, result))
            case "AveragePooling" | "MaxPooling" | "SumPooling":
                inputs[0] = _pool_whole_axes(step.type, inputs[0], old, arguments)
            case "Slice":
                _slice_from_the_ends(old, new, arguments)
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

    def _note(self, step: Step, inputs: Sequence[Variable], arguments: Arguments) -> None:
        """Remember what later steps need to know of this one."""
        merges = Merges.joined([self._merges[name] for name in step.inputs if name in self._merges])
        self._merges |= dict.fromkeys(step.outputs, merges)
        for name, x in zip(step.inputs, inputs):
            for back, (was, now) in enumerate(zip(self._saved[name][::-1], x.shape[::-1])):
                if was != now:
                    self._became[back, was].add(now)
        if step.type in ("Sum", "BatchMatmul") and len(old := self._saved[step.inputs[0]]) == inputs[0].ndim:
            axes = [-1 - arguments["transpose_a"]] if step.type == "BatchMatmul" else arguments["axes"]
            was, now = (size_of(shape[axis] for axis in axes) for shape in (old, inputs[0].shape))
            if was != now:
                self._terms[step.outputs[0]] = was, now

    def _partner_sizes(self, step: Step) -> list[Dim | None]:
        """For each axis of a result that must match another operand's, the size that this has become, if known."""
        name = step.outputs[0]
        shape = self._saved[name]
        sizes: list[Dim | None] = [None] * len(shape)
        for reader in self._readers[name]:
            is_joined = reader.type == "Concatenate"
            if not is_joined and reader.type not in _BROADCASTING:
                continue
            for partner in sorted(set(reader.inputs) - {name} - self._stretched):
                saved, known = self._saved.get(partner, ()), self._values.get(partner)
                for axis, size in enumerate(shape if len(saved) == len(shape) else ()):
                    became = {known.shape[axis]} if known else self._became[len(shape) - 1 - axis, size]
                    is_free_to_differ = is_joined and axis == reader.arguments["axis"] % len(shape)
                    if saved[axis] == size and len(became) == 1 and not is_free_to_differ:
                        (sizes[axis],) = became
        return sizes


def _scaled(old: Dim, new: Dim, stored: Dim, partner: Dim | None = None) -> Dim:
    """`partner` is the new size of what the result is added or joined to."""
    if old == stored:
        return new
    if old != new and isinstance(old, int) and isinstance(stored, int):
        if stored % old == 0:
            return new * (stored // old)
        if stored > 1 and old % stored == 0:
            return new // (old // stored)
    if partner or old == new:
        return partner or stored
    raise UnsupportedError(f"it resizes {old} to {stored}, which is no whole-number scale")


def _stretch_single_places(x: Variable, old: Shape, partner: Sequence[Dim | None], arguments: Arguments) -> Variable:
    """An Unpooling of a globally pooled map fills its partner's size. No kernel can be free, so that is a Broadcast."""
    kernel, shape = list(arguments["kernel"]), list(x.shape)
    first = x.ndim - len(kernel) - arguments["channel_last"]
    for axis in range(first, first + len(kernel)):
        if old[axis] == shape[axis] == 1 and (size := partner[axis]):
            kernel[axis - first], shape[axis] = 1, size
            arguments["kernel"] = tuple(kernel)
    return x if tuple(shape) == x.shape else F.broadcast(x, shape)


def _divide_by_terms(x: Variable, old: Dim, new: Dim, arguments: Arguments) -> Variable:
    """A sum that is divided by its number of terms stays a mean. A Gram matrix is divided by its side as well."""
    share = arguments["val"] * old if isinstance(old, int) and old > 1 else 0
    side = x.shape[-1] if x.ndim > 1 and x.shape[-1] == x.shape[-2] else 1
    if not any(isinstance(divisor, int) and math.isclose(share * divisor, 1, rel_tol=1e-6) for divisor in (1, side)):
        return x
    arguments["val"] = share
    return x / size_as_value(new).reshape((1,) * x.ndim)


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


def _slice_from_the_ends(old: Shape, new: Shape, arguments: Arguments) -> None:
    """nnabla keeps a negative bound, and stores an open one as the size. Any other counts from the end it is near."""
    start, stop, step = (list(arguments[name]) for name in ("start", "stop", "step"))
    for axis in range(-min(map(len, (start, stop, step, old))), 0):
        size, first, last = old[axis], start[axis], stop[axis]
        if size == new[axis] or not isinstance(size, int) or last == OPEN or (last < 0 and step[axis] > 0):
            continue
        near = min(_NEAR, (size - 1) // _LONG_AXIS_FACTOR)
        if step[axis] < 0 and first < 0 and last < -size:
            stop[axis] = OPEN
            continue
        is_known = first < step[axis] or min(first, size - first) <= near
        if not (step[axis] > 0 and is_known and min(last, size - last) <= near):
            raise UnsupportedError(
                f"it keeps {first}:{last} of an axis of size {size}, and the file does not say from which end "
                "that counts"
            )
        start[axis] = first - size if first >= max(size - near, step[axis]) else first
        stop[axis] = OPEN if last >= size else last - size if last > near else last
    arguments.update(start=tuple(start), stop=tuple(stop))
