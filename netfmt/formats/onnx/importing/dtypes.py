"""Makes float32 values behave as the integers and bools that they stand for."""

from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build.arithmetic import truncate, wrapped
from netfmt.graph.variable import Variable

DType = np.dtype[Any]

# Operators that can make a fraction of integers, and those that can leave the range of a narrow integer type.
_FRACTIONAL = {"Div", "Pow", "Gemm", "ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "Erf"}
_OVERFLOWING = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Einsum", "BitShift", "BitCast"}
_OVERFLOWING |= {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"}


def checked(dtype: DType, what: str) -> DType:
    if dtype.kind not in "biu" and dtype.name not in ("float16", "float32", "float64"):
        raise UnsupportedError(f"{what} is of type {'string' if dtype.kind == 'O' else dtype}, which nnabla lacks")
    return dtype


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_narrow(dtype: DType) -> bool:
    """Whether it is an integer type all of whose values float32 holds."""
    return is_integer(dtype) and dtype.itemsize <= 2


def is_wide(dtype: DType) -> bool:
    return is_integer(dtype) and not is_narrow(dtype)


def cast(x: Variable, source: DType, target: DType) -> Variable:
    if source == target or source.kind == "b":
        return x
    if target.kind == "b":
        return F.not_equal_scalar(x, 0)
    if is_integer(target) and not is_integer(source):
        x = truncate(x)
    return wrapped(x, target) if is_narrow(target) and not np.can_cast(source, target) else x


def as_result(x: Variable, operator: str, dtype: DType) -> Variable:
    """What an operator gives in `dtype`, from what it gives in floating point."""
    if is_integer(dtype) and operator in _FRACTIONAL:
        x = truncate(x)
    return wrapped(x, dtype) if is_narrow(dtype) and operator in _OVERFLOWING else x
