"""Works out beforehand the nodes whose inputs are constants or sizes, and keeps count of what that costs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from netfmt import limits
from netfmt.formats.onnx.evaluation import evaluate_node
from netfmt.formats.onnx.file import name_of
from netfmt.formats.onnx.importing.signatures import Result
from netfmt.formats.onnx.importing.sizes import fold_sizes
from netfmt.formats.onnx.importing.values import Constant, SizeArray, TensorValue, empty_value, is_computable
from netfmt.graph.dims import OPEN, Shape, is_fixed, require_fixed
from netfmt.graph.shapes.matrices import einsum_terms
from netfmt.graph.variable import Variable


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Every release of onnx.reference computes the operators below as specified. The others are left to their rules.
# These take a step or two for each element, so whole weights may pass through them.
_QUICK = _names("""
    Add Cast Concat DequantizeLinear Div Flatten Gather Mul Neg QuantizeLinear Reshape Slice Split Squeeze Sub
    Transpose Unsqueeze
""")
_FOLDED = _QUICK | _names("""
    Abs And ArgMax ArgMin BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Compress ConstantOfShape Cos CumSum Equal
    Exp Expand EyeLike Floor GatherElements GatherND Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log MatMul Max
    MelWeightMatrix Min Mod NonZero Not Or Pad Pow Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round ScatterElements ScatterND Sign Sin Sqrt Sum Tanh
    Tile Trilu Where Xor
""")
# The slower operators are folded up to this many elements, at this many operations for each.
_SMALL, _SLOW_COST = 1 << 18, 100
_MOST_SIZES = 256
# Work on the file's own weights is no runaway: this much is free for each byte of the file.
_FREE_PER_BYTE = {"bytes": 16, "operations": 1000}


class Folder:
    """With `training`, no weight is folded, so each stays the parameter that it is."""

    def __init__(self, file_size: int, training: bool) -> None:
        self._training = training
        self._free = Counter({kind: file_size * rate for kind, rate in _FREE_PER_BYTE.items()})

    def fold(
        self,
        node: onnx.NodeProto,
        opsets: Mapping[str, int],
        inputs: Sequence[TensorValue | None],
        results: Sequence[Result],
    ) -> Sequence[TensorValue] | None:
        """The node's results, if they can be known beforehand."""
        if any(x and 0 in x.shape for x in inputs) and all(shape and 0 in shape for _, shape in results):
            return [empty_value(shape or (), dtype) for dtype, shape in results]
        known = [value for value in inputs if not isinstance(value, Variable)]
        if len(known) < len(inputs) or node.op_type not in _FOLDED or not _reference_is_right(node, known, results):
            return None
        trainable = any(isinstance(x, Constant) and x.trainable for x in known)
        if trainable and self._training and all(is_computable(x.dtype) for x in known if x):
            return None
        taken = sum(_count(x.shape) for x in known if x)
        made = sum(_count(shape) for _, shape in results if shape is not None)
        if any(shape is None for _, shape in results):
            if node.op_type not in ("Compress", "NonZero", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
                return None  # nothing bounds its size
            made = taken * max(len(x.shape) for x in known if x) if node.op_type == "NonZero" else taken
        if any(isinstance(x, SizeArray) for x in known):
            return fold_sizes(node, opsets, known, results[0].dtype) if max(taken, made) <= _MOST_SIZES else None
        work = max(taken, made, _products(node, [x.shape for x in known if x], made) // _SLOW_COST)
        if work > _SMALL and (node.op_type not in _QUICK or made > taken):
            return None
        operations = work * (1 if node.op_type in _QUICK else _SLOW_COST)
        self._spend(node, bytes=made * results[0].dtype.itemsize, operations=operations)
        arrays = evaluate_node(node, opsets, {name: x.array for name, x in zip(node.input, known) if x})
        if not arrays or any(result.shape not in (None, array.shape) for result, array in zip(results, arrays)):
            return None
        return [
            Constant(array.astype(dtype, copy=False), trainable=trainable and dtype.kind == "f" and array.ndim > 0)
            for array, (dtype, _) in zip(arrays, results)
        ]

    def charge(self, node: onnx.NodeProto, inputs: Sequence[TensorValue | None], results: Sequence[Variable]) -> None:
        """Count a node on constants that was not folded, since whatever loads the result will fold it."""
        made = sum(_count(y.shape) for y in results)
        products = _products(node, [x.shape for x in inputs if x], made)
        self._spend(node, bytes=made * results[0].dtype.itemsize, operations=made + products)

    def _spend(self, node: onnx.NodeProto, **amounts: int) -> None:
        beyond = Counter(amounts) - self._free
        self._free -= Counter(amounts)
        limits.spend(f'the constant "{name_of(node)}"', **beyond)


def _count(shape: Shape) -> int:
    """The number of elements, where each free size is 1."""
    return math.prod(dim for dim in shape if isinstance(dim, int))


def _products(node: onnx.NodeProto, shapes: Sequence[Shape], made: int) -> int:
    """The number of steps in a node that reads many elements for each of the `made` ones, as a product does."""
    if node.op_type == "Einsum":
        terms = einsum_terms(node.attribute[0].s.decode())[0]
        sizes: dict[str, int] = {}
        for term, shape in zip(terms, shapes):
            before, _, after = term.partition(".")
            end = len(shape) - len(after)
            for label, part in zip(
                f"{before}.{after}", [*zip(shape[: len(before)]), shape[len(before) : end], *zip(shape[end:])]
            ):
                sizes[label] = max(sizes.get(label, 1), _count(part))
        return math.prod(sizes.values())
    if node.op_type == "Gemm":
        return math.isqrt(made * _count(shapes[0]) * _count(shapes[1]))
    if node.op_type in ("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"):
        return made * _count(shapes[3 if node.op_type == "QLinearConv" else 1][1:])
    if node.op_type in ("RNN", "GRU", "LSTM"):
        return _count(shapes[0][:2]) * (_count(shapes[1]) + _count(shapes[2]))
    if node.op_type == "Det":
        return _count(shapes[0]) * _count(shapes[0][-1:])
    if node.op_type in ("MatMul", "MatMulInteger", "QLinearMatMul"):
        return made * _count(shapes[0][-1:])
    windows = (each.ints or [each.i] for each in node.attribute if each.name in ("kernel_shape", "size"))
    return made * math.prod(next(windows, [0]))


def _reference_is_right(
    node: onnx.NodeProto, inputs: Sequence[Constant | SizeArray | None], results: Sequence[Result]
) -> bool:
    """False where onnx.reference, ONNX Runtime and the specification part, or where the rule does better."""
    present = [x for x in inputs if x]
    if node.op_type == "ScatterElements":
        is_plain = not any(attribute.name == "reduction" for attribute in node.attribute)
        return is_plain and all(len(x.shape) == 1 for x in present)
    if node.op_type == "ScatterND":
        return not any(attribute.name == "reduction" and attribute.s != b"none" for attribute in node.attribute)
    if node.op_type == "GatherElements":
        return len(present[0].shape) == 1
    if node.op_type == "Slice" and len(inputs) == 5:
        x, starts, ends, axes, steps = inputs
        if not (x and isinstance(starts, Constant) and isinstance(ends, Constant) and isinstance(steps, Constant)):
            return False
        if isinstance(axes, SizeArray) or not is_fixed(x.shape):
            return False
        sizes = np.take(require_fixed(x.shape), axes.array if axes else range(steps.array.size))
        return not ((steps.array < 0) & ((starts.array < -sizes) | (ends.array >= OPEN))).any()
    if node.op_type == "QuantizeLinear":  # it wraps at 2**31, so it is kept for the types that nothing else has
        if is_computable(results[0].dtype) or not all(isinstance(x, Constant) and x.array.size for x in present):
            return False
        return float(abs(present[0].array).max()) < 2**30 * float(abs(present[1].array).min())
    if node.op_type == "DequantizeLinear":  # a quantized weight stays quantized
        return not is_computable(present[0].dtype) or _count(present[0].shape) <= 1
    return True
