"""Variables whose values are known before the network runs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import UnsupportedError
from netfmt.graph.dims import Dim, Symbolic, fixed, is_fixed
from netfmt.graph.variable import Variable, producer, stored_tensor
from netfmt.model.tensors import Array, array_of

# float32 holds every integer up to this one.
EXACT_INTEGERS = 2**24


def constant(values: ArrayLike, name: str = "", need_grad: bool = False) -> Variable:
    """The values as float32. A number that float32 cannot hold is refused."""
    array = np.asarray(values)
    with np.errstate(over="ignore", invalid="ignore"):
        floats = array.astype(np.float32, order="C", copy=False)
        if array.dtype.kind in "iu":
            lost = floats.astype(array.dtype) != array
        else:
            lost = np.isinf(floats) != np.isinf(array.astype(np.float64)) if array.itemsize > 4 else np.False_
    if lost.any():
        raise UnsupportedError(f"nnabla computes in float32, which cannot hold the constant {array[lost].flat[0]}")
    if floats.ndim == 0 or floats.size == 0:  # nnabla's C++ runtime reads a parameter of rank 0 as zero
        return F.constant(float(floats.sum()), floats.shape)
    return Variable.from_numpy_array(floats, need_grad, name=name)


def known_values(x: Variable) -> Array | None:
    """The values of a parameter or a constant. None for anything that is computed at run time."""
    if (tensor := stored_tensor(x)) is not None:
        return array_of(tensor)
    call = producer(x)
    if call and call.type == "Constant" and is_fixed(x.shape) and int(x.size) <= 1:
        return np.full(fixed(x.shape), call.arguments["val"], np.float32)
    return None


def known_number(x: Variable) -> float | None:
    """The value of a constant that has one element."""
    values = known_values(x) if x.size == 1 else None
    return None if values is None else float(values.item())


def precomputed(compute: Callable[..., ArrayLike], *inputs: Variable, suffix: str = "") -> Variable | None:
    """`compute` on the inputs' values, as a parameter named after the first. None unless all of them are known."""
    arrays = []
    for x in inputs:
        if (values := known_values(x)) is None:
            return None
        arrays.append(values)
    name = inputs[0].name and inputs[0].name.removesuffix(suffix) + suffix
    return constant(compute(*arrays), name, any(x.need_grad for x in inputs))


def size_as_value(size: Dim) -> Variable:
    """A size as a scalar, counted at run time if it follows the batch."""
    if isinstance(size, Symbolic):
        return F.sum(F.constant(size.factor, (Symbolic(1, size.symbol),)), axes=0)
    return constant(size)


def positions(size: Dim) -> Variable:
    """0, 1, ... size - 1."""
    if isinstance(size, Symbolic):
        return F.cumsum(F.constant(1, (size,)), axis=0, exclusive=True)
    check_table_size(size)
    return constant(np.arange(size))


def check_table_size(elements: int) -> None:
    """Refuse a table of indices or weights that a file's arguments would make too large to build."""
    limits.check("the size in bytes of a computed constant", 8 * elements, limits.FOLDED_CONSTANT_BYTES)
