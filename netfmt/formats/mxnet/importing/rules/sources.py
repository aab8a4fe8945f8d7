"""Rules that make values from arguments and shapes alone."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from netfmt import functions as F
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_index, converted_number, dtype_named
from netfmt.graph.build import constants
from netfmt.graph.build.arithmetic import divide
from netfmt.graph.build.constants import check_table_size, constant, positions, size_as_value
from netfmt.graph.build.layout import reshape, stack
from netfmt.graph.dims import Shape
from netfmt.graph.dtypes import INT64, DType
from netfmt.graph.variable import Variable, cast


def _filled(shape: Shape, value: float, dtype: DType) -> Variable:
    return constants.full(shape, converted_number(dtype, value), dtype)


@imports("_full")
def full(*, shape: Ints, value: float, dtype: str = "float32", numpy_shapes: bool) -> Variable:
    return _filled(shape if shape or numpy_shapes else (1,), value, dtype_named(dtype))


@imports("_zeros", "_npi_zeros")
def zeros(*, shape: Ints, dtype: str | None = None, numpy_shapes: bool) -> Variable:
    return full(
        shape=shape, value=0, dtype="float32" if dtype in (None, "-1") else str(dtype), numpy_shapes=numpy_shapes
    )


@imports("_ones", "_npi_ones")
def ones(*, shape: Ints, dtype: str = "float32", numpy_shapes: bool) -> Variable:
    return full(shape=shape, value=1, dtype=dtype, numpy_shapes=numpy_shapes)


@imports("zeros_like", ignores="dtype")
def zeros_like(x: Variable) -> Variable:
    return _filled(x.shape, 0, x.dtype)


@imports("ones_like", ignores="dtype")
def ones_like(x: Variable) -> Variable:
    return _filled(x.shape, 1, x.dtype)


@imports("_npi_full_like")
def full_like(x: Variable, *, fill_value: float, dtype: str | None = None) -> Variable:
    return _filled(x.shape, fill_value, dtype_named(dtype) if dtype else x.dtype)


@imports("_arange", "_npi_arange", limit="not with infer_range")
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: str = "float32",
) -> Variable:
    """The count comes from the arguments as given, and the values from the start and the step in `dtype`."""
    one_of("infer_range", infer_range, False)
    start, stop = (0, start) if stop is None else (start, stop)
    count, result = max(math.ceil((stop - start) / step), 0), dtype_named(dtype)
    check_table_size(max(count * repeat, count))
    values = converted_number(result, start) + converted_number(result, step) * np.arange(count)
    return constant(np.repeat(values, repeat), dtype=result)


@imports("_contrib_arange_like")
def arange_like(
    x: Variable, *, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None
) -> Variable:
    y = positions(x.size if axis is None else x.shape[axis], as_index(x).dtype)
    if repeat != 1:
        y = divide(y, constant(repeat, dtype=y.dtype))
        y = F.floor(y) if y.dtype.kind == "f" else y
    y = y * converted_number(x.dtype, step) if step != 1 else y
    y = y + converted_number(x.dtype, start) if start else y
    return cast(reshape(y, x.shape) if axis is None else y, x.dtype)


def _table(dtype: str, size: int, make: Callable[[], ArrayLike]) -> Variable:
    check_table_size(size)
    return constant(make(), dtype=dtype_named(dtype))


@imports("_linspace")
def linspace(*, start: float, stop: float, num: int, endpoint: bool = True, dtype: str = "float32") -> Variable:
    return _table(dtype, num, lambda: np.linspace(start, stop, num, endpoint))


@imports("_npi_logspace")
def logspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, base: float = 10, dtype: str = "float32"
) -> Variable:
    return _table(dtype, num, lambda: np.logspace(start, stop, num, endpoint, base))


@imports("_eye", "_npi_eye")
def eye(*, N: int, M: int | None = None, k: int = 0, dtype: str = "float32") -> Variable:
    return _table(dtype, N * (M or N), lambda: np.eye(N, M or N, k))


@imports("_npi_identity")
def identity(*, shape: Ints, dtype: str = "float32") -> Variable:
    return eye(N=shape[0], dtype=dtype)


@imports("_npi_indices")
def indices(*, dimensions: Ints, dtype: str = "int32") -> Variable:
    return _table(dtype, len(dimensions) * math.prod(dimensions), lambda: np.indices(dimensions))


def _add_window(name: str) -> None:
    @imports(f"_npi_{name}")
    def window(*, M: int, dtype: str = "float32") -> Variable:
        return _table(dtype, M, lambda: getattr(np, name)(M))


for _name in ("hanning", "hamming", "blackman"):
    _add_window(_name)


@imports("shape_array")
def shape_array(x: Variable) -> Variable:
    return stack([size_as_value(size, INT64) for size in x.shape], 0)


@imports("size_array")
def size_array(x: Variable) -> Variable:
    return reshape(size_as_value(x.size, INT64), (1,))
