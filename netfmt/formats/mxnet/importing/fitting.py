"""Keeps an image's size free where a node needs a number that several sizes give, as a dense layer after a stride does.

The result then runs at the sizes that MXNet runs at, and fails at the others.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence

from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.weights import needed_features
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build.arithmetic import add
from netfmt.graph.build.constants import constant, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import reshape
from netfmt.graph.dims import (
    BATCH,
    Dim,
    Symbolic,
    depends_on_data,
    is_fixed,
    linear_form,
    maximum,
    size_of,
    size_text,
    substitute,
    symbols_in,
)
from netfmt.graph.dtypes import INT64
from netfmt.graph.variable import Variable, cast

# The number that each of some sizes has to be.
Needs = dict[Dim, int]

_JOINS = re.compile(r"elemwise_\w+|add_n|Concat|_npi_concatenate")
_SIDES = range(1, 2**16)


def failing_unless_zero(size: Dim, x: Variable) -> Variable:
    """`x`, plus what a table of one zero has at `size`.

    A Reshape or a Gather of `x` would not do, since ONNX Runtime rewrites those into forms that any size passes.
    """
    if size == 0:
        return x
    zero = take(constant([0], dtype=x.dtype), size_as_value(size, INT64), 0, from_end=False)
    return cast(add(x, zero), x.dtype, lossless=True)


def fitted(node: Node, inputs: Sequence[Variable]) -> tuple[list[Variable], Needs]:
    """The node's inputs with numbers for the sizes that it needs as such, and those numbers."""
    if node.op in ("FullyConnected", "RNN") and len(inputs) > 1:
        return _with_features(node, *inputs)
    numbers: dict[int, int] = {}
    if node.op in ("squeeze", "_np_squeeze") and inputs and inputs[0].ndim:
        numbers = {axis % inputs[0].ndim: 1 for axis in node.get("axis", Ints | None) or ()}
    elif _JOINS.fullmatch(node.op) and len({x.ndim for x in inputs}) == 1 and inputs[0].ndim:
        numbers = {axis: dim for x in inputs for axis, dim in enumerate(x.shape) if isinstance(dim, int)}
        if "concat" in node.op.lower():
            joined = node.get("dim", int, 1) if node.op == "Concat" else node.get("axis", int | None, 0)
            numbers = {} if joined is None else {at: n for at, n in numbers.items() if at != joined % inputs[0].ndim}
    results, needs = [], Needs()
    for x in inputs:
        own = {axis: number for axis, number in numbers.items() if _has_several_solutions(x.shape[axis])}
        shape = [own.get(axis, dim) for axis, dim in enumerate(x.shape)]
        if own and not is_fixed(shape):
            needs |= {x.shape[axis]: number for axis, number in own.items()}
            x = reshape(failing_unless_zero(sum(maximum(a - b, b - a) for a, b in zip(x.shape, shape)), x), shape)
        results.append(x)
    return results, needs


def _with_features(node: Node, x: Variable, weight: Variable, *others: Variable) -> tuple[list[Variable], Needs]:
    """A reshape is test enough here, since it changes one size."""
    kept = x.shape[: 1 if node.op == "FullyConnected" and node.get("flatten", bool, True) else -1]
    size = size_of(x.shape[len(kept) :])
    may_fit = _has_several_solutions(size) and is_fixed(weight.shape) and not is_fixed(kept)
    if may_fit and (features := needed_features(node, weight.shape)):
        return [reshape(x, (*kept, features)), weight, *others], {size: features}
    return [x, weight, *others], {}


def _has_several_solutions(size: Dim) -> bool:
    return not (is_fixed([size]) or linear_form(size) or BATCH in symbols_in([size]) or depends_on_data(size))


def fitting_sizes(needs: Mapping[Dim, int]) -> str:
    """For people, as in "height = width = 97 to 112". Empty if no such ranges meet all `needs`."""
    ranges: dict[tuple[Symbolic, ...], range] = {}
    for size, number in needs.items():
        free = symbols_in([size])
        ranges[free] = _sides_that_give(number, size, ranges.get(free, _SIDES))
    if not all(ranges.values()):
        return ""
    return ", ".join(
        f"{' = '.join(map(size_text, free))} = {sides[0]}" + (f" to {sides[-1]}" if sides[1:] else "")
        for free, sides in ranges.items()
    )


def _sides_that_give(number: int, size: Dim, sides: range) -> range:
    def size_at(side: int) -> int:
        return int(substitute([size], dict.fromkeys(symbols_in([size]), side))[0])

    return sides[bisect_left(sides, number, key=size_at) : bisect_right(sides, number, key=size_at)]
