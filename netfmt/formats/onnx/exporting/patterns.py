"""Recognises chains of nodes that ONNX has a shorter form for, which runtimes also fuse into a convolution.

Each function looks back from the operands of a node that is about to be written. A chain that is so bypassed is dropped
with the other unused nodes, unless something else reads it.
"""

import math

from netfmt.formats.onnx.exporting.steps import repeated
from netfmt.formats.onnx.exporting.writer import OnnxNode, OnnxValue
from netfmt.graph.dims import Shape
from netfmt.graph.dtypes import FLOAT32


def _with_number(x: OnnxValue, op_type: str) -> tuple[OnnxValue, float] | None:
    """The other operand and the number, if `x` is computed by that operator from a float constant."""
    if x.node and x.node.type == op_type and len(x.node.inputs) == 2:
        for source, other in (x.node.inputs, x.node.inputs[::-1]):
            if source and other and isinstance(number := other.number, float) and source.known_shape == x.known_shape:
                return source, number
    return None


def as_clip(op_type: str, x: OnnxValue, bound: float | None) -> tuple[OnnxValue, float, float] | None:
    """The input and bounds of a Clip that equals this Max or Min of `x`, where `x` comes from the opposite one."""
    if bound is None or not (found := _with_number(x, "Min" if op_type == "Max" else "Max")):
        return None
    low, high = (bound, found[1]) if op_type == "Max" else (found[1], bound)
    return (found[0], low, high) if low <= high else None


def as_hard_sigmoid(x: OnnxValue, factor: float) -> OnnxValue | None:
    """`x * factor`, where that is `clip(v + 3, 0, 6) / 6` or the like, alone or times another value."""
    match x.node:
        case OnnxNode(type="Clip", inputs=[OnnxValue() as shifted, OnnxValue(number=0), OnnxValue(number=float(high))]):
            if math.isclose(high * factor, 1, rel_tol=1e-7):
                return hard_sigmoid_of(shifted, factor)
        case OnnxNode(type="Mul", inputs=[OnnxValue() as a, OnnxValue() as b]):
            for gate, other in (a, b), (b, a):
                if gate.node and gate.node.type == "Clip" and (y := as_hard_sigmoid(gate, factor)):
                    return other * y
    return None


def hard_sigmoid_of(x: OnnxValue, factor: float = 1.0) -> OnnxValue | None:
    """`clip(x * factor, 0, 1)`, where `x` is a value plus a number."""
    if x.dtype.itemsize > 4 or not (shifted := _with_number(x, "Add")):
        return None
    source, slope = _with_number(shifted[0], "Mul") or (shifted[0], 1.0)
    return x.op.HardSigmoid(source, alpha=slope * factor, beta=shifted[1] * factor)


def without_expansion(*operands: OnnxValue) -> list[OnnxValue]:
    """The operands of an operator that broadcasts, less each Expand to sizes that another operand has anyway."""
    kept = list(operands)
    for at, x in enumerate(operands):
        if x.node and x.node.type == "Expand" and x.known_shape is not None and (source := x.node.inputs[0]):
            others = (other.known_shape for place, other in enumerate(kept) if place != at)
            if x.known_shape in others:
                kept[at] = source if source.number is None else as_operand(source, x)
    return kept


def as_operand(number: OnnxValue, like: OnnxValue) -> OnnxValue:
    """ONNX Runtime broadcasts a scalar one element at a time where the last axis is 1, unless the ranks agree."""
    return number.reshape((1,) * like.ndim) if like.shape[-1:] == (1,) else number


def as_repeated_pixels(x: OnnxValue, shape: Shape) -> OnnxValue | None:
    """`x` in a new `shape`, where it is images with each row or column copied along an axis of its own."""
    if not (x.node and x.node.type == "Expand" and (x.ndim, len(shape), x.dtype) == (5, 4, FLOAT32)):
        return None
    source = x.node.inputs[0]
    for axis in 2, 3:
        before, (size, copies), after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
        is_merged = isinstance(copies, int) and copies > 0 and shape == (*before, size * copies, *after)
        if is_merged and source and source.known_shape == (*before, size, 1, *after):
            return repeated(x.op, source.reshape((*before, size, *after)), [int(copies), *[1] * len(after)])
    return None
