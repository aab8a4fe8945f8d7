"""Shape arithmetic: nodes on arrays of free sizes, worked out exactly, for every value of those sizes."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from netfmt.formats.onnx.evaluation import evaluate_node
from netfmt.formats.onnx.importing.values import Constant, Ratio, SizeArray, value_of_sizes
from netfmt.graph.dims import OPEN, Dim, Symbolic, always_at_least, depends_on_data, maximum, minimum, remainder
from netfmt.graph.dtypes import DType

Item = Dim | Ratio | float

# These only move values about. The numbers are the inputs that hold the values, and the others say where they go.
_MOVES: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape", "Slice"), (0,)),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), (0,)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), (0, 2)),
    "Concat": range(2**31),
    "Where": (1, 2),
}
_REDUCTIONS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMax": "Max", "ReduceMin": "Min"}
# Floats hold a size times a fraction exactly if its denominator is a power of two up to this.
_FINEST = 1024


class _NotExact(Exception):
    """The result is no expression in the sizes, so the network computes it."""


def fold_sizes(
    node: onnx.NodeProto, opsets: Mapping[str, int], inputs: Sequence[Constant | SizeArray | None], dtype: DType
) -> list[Constant | SizeArray] | None:
    """The results of a node on small arrays, or None. `dtype` is theirs."""
    axis_sizes = frozenset[Symbolic]().union(*(x.axis_sizes for x in inputs if isinstance(x, SizeArray)))
    if dtype.name not in ("bool", "int32", "int64", "float32", "float64"):
        return None
    try:
        if node.op_type in _MOVES:
            arrays = _moved(node, opsets, inputs)
        else:
            arrays = [_computed(node, [x for x in inputs if x], _Arithmetic(dtype, axis_sizes))]
        return [value_of_sizes(array, dtype, axis_sizes) for array in arrays]
    except (_NotExact, ArithmeticError):
        return None


def _moved(node: onnx.NodeProto, opsets: Mapping[str, int], inputs: Sequence[Constant | SizeArray | None]) -> list[Any]:
    """The node is run on the numbers of the items, which shows where each one goes."""
    items: list[Item] = []
    feed, renamed = {}, onnx.NodeProto()
    renamed.CopyFrom(node)
    for position, value in enumerate(inputs):
        if value is None:
            continue
        name = renamed.input[position] = f"input {position}"
        if position in _MOVES[node.op_type]:
            feed[name] = np.arange(value.array.size, dtype=np.int64).reshape(value.array.shape) + len(items)
            items += value.array.ravel().tolist()
        elif isinstance(value, Constant):
            feed[name] = value.array
        else:
            raise _NotExact
    reduces = any(attribute.name == "reduction" and attribute.s != b"none" for attribute in node.attribute)
    if reduces or (places := evaluate_node(renamed, opsets, feed)) is None:
        raise _NotExact
    return [np.array(items, object)[place] for place in places]


def _computed(node: onnx.NodeProto, inputs: Sequence[Constant | SizeArray], arithmetic: "_Arithmetic") -> Any:
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    arrays = [value.array.astype(object) for value in inputs]
    operations = arithmetic.operations(fmod=bool(attributes.get("fmod")))
    if node.op_type in _REDUCTIONS and arrays[0].ndim == 1 and not attributes.get("noop_with_empty_axes"):
        total = functools.reduce(operations[_REDUCTIONS[node.op_type]], arrays[0])
        return [total] if attributes.get("keepdims", 1) else total
    if node.op_type not in operations:
        raise _NotExact
    if node.op_type in ("Max", "Min"):
        return functools.reduce(np.frompyfunc(operations[node.op_type], 2, 1), arrays)
    return np.frompyfunc(operations[node.op_type], len(arrays), 1)(*arrays)


class _Arithmetic:
    """ONNX's operators on single items, with results of `dtype`."""

    def __init__(self, dtype: DType, axis_sizes: frozenset[Symbolic]) -> None:
        self._dtype = dtype
        self._axis_sizes = axis_sizes

    def operations(self, fmod: bool) -> dict[str, Callable[..., Item]]:
        return {
            "Abs": lambda a: maximum(_whole(a), -_whole(a)) if not self._is_at_least(_whole(a), 0) else a,
            "Add": lambda a, b: _sum(a, b, 1),
            "Cast": self._cast,
            "Ceil": lambda a: -(-_fraction(a)[0] // _fraction(a)[1]),
            "Div": self._divide,
            "Equal": self._equal,
            "Floor": lambda a: operator.floordiv(*_fraction(a)),
            "Greater": lambda a, b: not self._at_least(b, a),
            "GreaterOrEqual": self._at_least,
            "Less": lambda a, b: not self._at_least(a, b),
            "LessOrEqual": lambda a, b: self._at_least(b, a),
            "Max": lambda a, b: self._extreme(a, b, maximum),
            "Min": lambda a, b: self._extreme(a, b, minimum),
            "Mod": self._fmod if fmod else lambda a, b: remainder(_whole(a), _whole(b)),
            "Mul": _product,
            "Neg": lambda a: _product(a, -1),
            "Pow": _power,
            "Sub": lambda a, b: _sum(a, b, -1),
        }

    def _is_at_least(self, size: Dim, bound: int) -> bool:
        """Whether that can be proved. Beside an axis that the data sizes, none is empty."""
        least = ((axis, 0 if depends_on_data(axis) else 1) for axis in self._axis_sizes)
        return always_at_least(size, bound) or any(always_at_least(size - axis + low, bound) for axis, low in least)

    def _at_least(self, a: Item, b: Item) -> bool:
        a, b = _whole(a), _whole(b)
        for number, size, answer in (a, b, True), (b, a, False):
            if isinstance(number, int) and isinstance(size, Symbolic) and abs(number) >= OPEN:  # beyond any size
                return answer == (number > 0)
        if self._is_at_least(a - b, 0) or self._is_at_least(b - a, 1):
            return self._is_at_least(a - b, 0)
        raise _NotExact

    def _equal(self, a: Item, b: Item) -> bool:
        difference = _whole(a) - _whole(b)
        if self._is_at_least(difference, 1) or self._is_at_least(-difference, 1):
            return False
        return self._at_least(a, b) and self._at_least(b, a)

    def _extreme(self, a: Item, b: Item, extreme: Callable[[Dim, Dim], Dim]) -> Item:
        try:
            return a if self._at_least(a, b) == (extreme is maximum) else b
        except _NotExact:
            return extreme(_whole(a), _whole(b))

    def _truncated(self, a: Dim, b: Dim) -> Dim:
        """The quotient, rounded toward zero."""
        if isinstance(b, int) and b < 0:
            a, b = -a, -b
        if b == 0 or not self._is_at_least(b, 0):
            raise _NotExact
        if self._is_at_least(a, 0) or remainder(a, b) == 0:
            return a // b
        return maximum(a, 0) // b - maximum(-a, 0) // b

    def _fmod(self, a: Item, b: Item) -> Dim:
        return _whole(a) - self._truncated(_whole(a), _whole(b)) * _whole(b)

    def _divide(self, a: Item, b: Item) -> Item:
        if self._dtype.kind != "f":
            return self._truncated(_whole(a), _whole(b))
        (top, bottom), (other_top, other_bottom) = _exact_fraction(a), _exact_fraction(b)
        if not isinstance(other_top, int) or other_top <= 0:
            raise _NotExact
        return _ratio(top * other_bottom, bottom * other_top)

    def _cast(self, a: Item) -> Item:
        if self._dtype.kind == "b":
            return not self._equal(a, 0)
        return a if self._dtype.kind == "f" else self._truncated(*_fraction(a))


def _fraction(item: Item) -> tuple[Dim, int]:
    if isinstance(item, Ratio):
        return item.numerator, item.denominator
    if isinstance(item, Symbolic):
        return item, 1
    if not math.isfinite(item):
        raise _NotExact
    return item.as_integer_ratio()


def _exact_fraction(item: Item) -> tuple[Dim, int]:
    """For one that a float holds without rounding, so that more can be computed from it."""
    top, bottom = _fraction(item)
    if _FINEST % bottom:
        raise _NotExact
    return top, bottom


def _whole(item: Item) -> Dim:
    top, bottom = _fraction(item)
    if bottom != 1:
        raise _NotExact
    return top


def _ratio(top: Dim, bottom: int) -> Item:
    if max(map(abs, top.terms.values() if isinstance(top, Symbolic) else [top])) >= 2**63:  # it would wrap
        raise _NotExact
    if remainder(top, bottom) == 0:
        return top // bottom
    return Ratio(top, bottom) if isinstance(top, Symbolic) else top / bottom


def _sum(a: Item, b: Item, sign: int) -> Item:
    (top, bottom), (other_top, other_bottom) = _exact_fraction(a), _exact_fraction(b)
    shared = max(bottom, other_bottom)
    return _ratio(top * (shared // bottom) + other_top * (sign * shared // other_bottom), shared)


def _product(a: Item, b: Item) -> Item:
    (top, bottom), (other_top, other_bottom) = _exact_fraction(a), _exact_fraction(b)
    return _ratio(top * other_top, bottom * other_bottom)


def _power(base: Item, exponent: Item) -> Item:
    count = _whole(exponent)
    if not isinstance(count, int) or not 0 <= count <= 4:
        raise _NotExact
    return _ratio(math.prod([_whole(base)] * count), 1)
