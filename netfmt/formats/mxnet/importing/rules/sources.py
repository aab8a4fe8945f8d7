"""Rules that make values from arguments and shapes alone."""

import math

import numpy as np

from netfmt import functions as F
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import cast_to
from netfmt.graph.build.arithmetic import divide
from netfmt.graph.build.constants import check_table_size, constant, positions, size_as_value
from netfmt.graph.build.layout import reshape, stack
from netfmt.graph.variable import Variable


@imports("_full")
def full(*, shape: Ints, value: float, dtype: str = "float32") -> Variable:
    return cast_to(F.constant(value, shape or [1]), dtype)


@imports("_zeros", ignores="dtype")
def zeros(*, shape: Ints) -> Variable:
    return full(shape=shape, value=0)


@imports("_ones", ignores="dtype")
def ones(*, shape: Ints) -> Variable:
    return full(shape=shape, value=1)


@imports("zeros_like", ignores="dtype")
def zeros_like(x: Variable) -> Variable:
    return F.constant(0, x.shape)


@imports("ones_like", ignores="dtype")
def ones_like(x: Variable) -> Variable:
    return F.constant(1, x.shape)


@imports("_random_uniform_like")
def uniform_like(x: Variable, *, low: float = 0, high: float = 1) -> Variable:
    return F.rand(low, high, x.shape)


@imports("_random_normal_like")
def normal_like(x: Variable, *, loc: float = 0, scale: float = 1) -> Variable:
    return F.randn(loc, scale, x.shape)


@imports("_arange", limit="not with infer_range")
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: str = "float32",
) -> Variable:
    one_of("infer_range", infer_range, False)
    start, stop = (0, start) if stop is None else (start, stop)
    count = math.ceil((stop - start) / step)
    check_table_size(max(count * repeat, count))
    return cast_to(constant(np.repeat(start + step * np.arange(count), repeat)), dtype)


@imports("_contrib_arange_like")
def arange_like(
    x: Variable, *, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None
) -> Variable:
    steps = positions(x.size if axis is None else x.shape[axis])
    y = (steps if repeat == 1 else F.floor(divide(steps, constant(repeat)))) * step + start
    return cast_to(reshape(y, x.shape) if axis is None else y, x.dtype.name)


@imports("shape_array")
def shape_array(x: Variable) -> Variable:
    return stack([size_as_value(size, "int64") for size in x.shape], 0)


@imports("size_array")
def size_array(x: Variable) -> Variable:
    return reshape(size_as_value(x.size, "int64"), (1,))
