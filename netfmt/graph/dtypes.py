"""The dtype that each of nnabla's functions computes in and gives.

A function computes in the one dtype of its operands, and gives that dtype. A comparison gives it too, as 0 and 1. On
integers, Div2 and Mean round toward zero, Mod2 heeds `fmod`, and an overflow wraps. Indices and conditions may have any
dtype. Indices that a function makes are float32, as in nnabla: graph/operators/ has the ones that give int64.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

DType = np.dtype[Any]

BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)

# float32 holds every integer up to this one.
EXACT_INTEGERS = 2**24


def type_names(text: str) -> frozenset[str]:
    """The types of functions or operators in a text, with white space between them."""
    return frozenset(text.split())


# Their results are 0 or 1.
PREDICATES = type_names("""
    Equal NotEqual Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr LogicalXor LogicalNot IsNaN IsInf
    EqualScalar NotEqualScalar GreaterScalar GreaterEqualScalar LessScalar LessEqualScalar
    LogicalAndScalar LogicalOrScalar LogicalXorScalar
""")
# Each value in their result is one of their operands'.
MOVES = type_names("""
    Identity Unlink Concatenate Split Stack Slice Pad Transpose Broadcast BroadcastTo Tile Flip Shift Reshape MatrixDiag
    MatrixDiagPart Trilu Meshgrid Gather GatherNd BoolGather BoolScatter BoolFill Embed Where Unique
""")
INTEGER_ARITHMETIC = type_names("""
    Add2 AddN BcAdd2 Sub2 Mul2 MulN Div2 Pow2 Mod2 BitShift AddScalar MulScalar RSubScalar Abs
    Sum Prod Mean CumSum CumProd Affine BatchMatmul Einsum ScatterAdd ScatterNd
""")
_ON_ANY_DTYPE = PREDICATES | MOVES | type_names("ScatterNd Shape NonZero")
_ON_INTEGERS = (
    _ON_ANY_DTYPE | INTEGER_ARITHMETIC | type_names("Minimum2 Maximum2 MinimumScalar MaximumScalar Sign ReLU")
)

# The positions of the inputs that are indices or conditions.
INDEX_INPUTS = {
    **dict.fromkeys(("Embed", "Where", "OneHot"), (0,)),
    **dict.fromkeys(("Gather", "GatherNd", "ScatterNd", "ScatterAdd", "BoolGather", "BoolScatter", "BoolFill"), (1,)),
    **dict.fromkeys(("SoftmaxCrossEntropy", "CategoricalCrossEntropy", "TopNError", "ConfusionMatrix"), (1,)),
    **dict.fromkeys(("PackPaddedSequence", "PadPackedSequence", "BitShift"), (1,)),
}
_GIVE_INDICES = type_names("Shape NonZero SearchSorted ONNXNonMaxSuppression")
_ALSO_GIVE_INDICES = type_names("Max Min Sort TopKData Unique PackPaddedSequence PadPackedSequence")


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_wide_integer(dtype: DType) -> bool:
    """Whether it has values that float32 cannot hold."""
    return is_integer(dtype) and dtype.itemsize > 2


def is_exact_cast(source: DType, target: DType) -> bool:
    """NumPy also calls int64 to float64 safe, though that rounds."""
    return bool(np.can_cast(source, target)) and (target.kind != "f" or target.itemsize > source.itemsize)


def holds(dtype: DType, number: float) -> bool:
    """Whether an integer type or bool has that value. Any float type is taken to."""
    if dtype.kind == "f":
        return True
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))


def promote(dtypes: Sequence[DType]) -> DType:
    """Floats win over integers. float32 gives way to another float, as it is what tables and plain constants have."""
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    return np.result_type(*([dtype for dtype in floats if dtype != FLOAT32] or floats or dtypes or [FLOAT32]))


def computing_dtype(function_type: str, operands: Sequence[DType], arguments: Mapping[str, Any]) -> DType:
    """float32, where the function or one of its numbers is not for the operands' own type."""
    dtype = promote(operands)
    numbers = [arguments[name] for name in ("val", "value", "constant_value", "alpha") if name in arguments]
    suits = function_type in (_ON_ANY_DTYPE if dtype == BOOL else _ON_INTEGERS)
    return dtype if dtype.kind == "f" or (suits and all(holds(dtype, number) for number in numbers)) else FLOAT32


def gives_indices(function_type: str, output: int, arguments: Mapping[str, Any]) -> bool:
    is_extra = function_type in _ALSO_GIVE_INDICES and (output > 0 or arguments.get("only_index", False))
    return function_type in _GIVE_INDICES or is_extra
