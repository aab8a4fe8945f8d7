"""Variables whose values are known before the network runs, or follow from its sizes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import UnsupportedError
from netfmt.graph.dims import Dim, Symbolic, is_fixed, require_fixed
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.variable import Variable, apply, parameter, producer, stored_tensor
from netfmt.model.tensors import Array, array_of

_folds_weights = ContextVar("folds_weights", default=False)


@contextmanager
def folding_weights() -> Iterator[None]:
    """Let the kit work on weights ahead of time. Otherwise a weight stays the one parameter that it is, and unread."""
    token = _folds_weights.set(True)
    try:
        yield
    finally:
        _folds_weights.reset(token)


def as_float32(array: Array) -> Array:
    """A number that float32 cannot hold is refused."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = array.astype(np.float32, order="C", copy=False)
        if array.dtype.kind in "iu":
            lost = floats.astype(array.dtype) != array
        else:
            lost = np.isinf(floats) != np.isinf(array.astype(np.float64)) if array.itemsize > 4 else np.False_
    if lost.any():
        raise UnsupportedError(f"the target computes in float32, which cannot hold the constant {array[lost].flat[0]}")
    return floats


def constant(values: ArrayLike, name: str = "", need_grad: bool = False, dtype: DTypeLike = FLOAT32) -> Variable:
    """The values in `dtype`."""
    if np.dtype(dtype) != FLOAT32:
        with np.errstate(over="ignore", invalid="ignore"):
            return parameter(np.asarray(values).astype(dtype, order="C"), name, need_grad)
    floats = as_float32(np.asarray(values))
    if floats.ndim == 0 or floats.size == 0:
        return F.constant(float(floats.sum()), floats.shape)
    return parameter(floats, name, need_grad)


def full(shape: Sequence[Dim], number: float, dtype: DTypeLike = FLOAT32) -> Variable:
    if np.dtype(dtype) == FLOAT32:
        return F.constant(number, shape)
    one = constant(np.full((1,) * len(shape), number), dtype=dtype)
    return one if one.shape == tuple(shape) else F.broadcast(one, shape)


def known_values(x: Variable) -> Array | None:
    """The values of a constant or, while `folding_weights`, of a weight. None for anything else."""
    if (tensor := stored_tensor(x)) is not None:
        is_weight = x.need_grad or (bool(x.name) and tensor.dtype.kind == "f")
        return None if is_weight and not _folds_weights.get() else array_of(tensor).astype(x.dtype, copy=False)
    call = producer(x)
    if call and call.type == "Constant" and is_fixed(x.shape) and int(x.size) <= 1:
        return np.full(require_fixed(x.shape), call.arguments["val"], np.float32)
    return None


def known_number(x: Variable) -> float | None:
    """The value of a constant that has one element. That of an integer type is an `int`."""
    values = known_values(x) if x.size == 1 else None
    number: float | None = None if values is None else values.item()
    return number


def precomputed(compute: Callable[..., ArrayLike], *inputs: Variable, suffix: str = "") -> Variable | None:
    """`compute` on the inputs' values, with the dtype and the name of the first. None unless all of them are known."""
    arrays = []
    for x in inputs:
        if (values := known_values(x)) is None or x.dtype != inputs[0].dtype:
            return None
        arrays.append(values)
    name = inputs[0].name and inputs[0].name.removesuffix(suffix) + suffix
    return constant(compute(*arrays), name, any(x.need_grad for x in inputs), inputs[0].dtype)


def size_as_value(size: Dim, dtype: DTypeLike = FLOAT32) -> Variable:
    """A size as a scalar."""
    if isinstance(size, Symbolic):
        return apply("Size", [], {"size": size, "dtype": np.dtype(dtype)})[0]
    return constant(size, dtype=dtype)


def positions(size: Dim, dtype: DTypeLike = FLOAT32) -> Variable:
    """0, 1, ... size - 1."""
    if isinstance(size, Symbolic):
        return apply("Range", [], {"count": size, "dtype": np.dtype(dtype)})[0]
    check_table_size(size)
    return constant(np.arange(size), dtype=dtype)


def check_table_size(*sizes: int) -> None:
    """Refuse a table of indices or weights that a file's arguments would make too large to build."""
    limits.check("the size in bytes of a computed constant", 8 * math.prod(sizes), limits.FOLDED_CONSTANT_BYTES)
