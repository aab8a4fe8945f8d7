"""What a name in an ONNX graph stands for while the graph is converted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build.arithmetic import add, multiply
from netfmt.graph.build.constants import constant, size_as_value
from netfmt.graph.dims import BATCH, Shape, at_batch, is_fixed, linear_form, require_fixed
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array, Tensor, array_of


@dataclass(eq=False)
class Computed:
    """A tensor that the network computes. nnabla holds it as float32, whatever its `dtype` in ONNX.

    `unbounded` marks integers whose size is up to the data, as that of a mask or a position is not.
    """

    variable: Variable
    dtype: np.dtype[Any]
    unbounded: bool = False

    @property
    def shape(self) -> Shape:
        return self.variable.shape


@dataclass(eq=False)
class Constant:
    """A tensor that is known beforehand. With `per_batch`, its value is `tensor + per_batch * batch`."""

    tensor: Tensor
    name: str = ""
    trainable: bool = False
    per_batch: Array | None = None

    @classmethod
    def of_sizes(cls, sizes: Any) -> "Constant":
        """An int64 tensor of one dimension, or of a list of them."""
        dims = np.array(sizes, object)
        require_fixed(dim for dim in dims.flat if not linear_form(dim))
        return cls.linear(*(np.array(at_batch(dims.flat, batch), np.int64).reshape(dims.shape) for batch in (1, 2)))

    @classmethod
    def linear(cls, at_one: Array, at_two: Array) -> "Constant":
        """From its values at batches of 1 and 2."""
        if np.array_equal(at_one, at_two):
            return cls(at_one)
        per_batch = np.where(at_one == at_two, 0, at_two.astype(np.int64) - at_one.astype(np.int64))
        return cls(np.asarray(at_one - per_batch, at_one.dtype), per_batch=per_batch)

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype

    def at_batch(self, size: int) -> Array:
        array = array_of(self.tensor)
        return array if self.per_batch is None else np.asarray(array + self.per_batch * size, array.dtype)

    def as_python(self) -> Any:
        """A number or nested lists, with a Symbolic for each multiple of the batch."""
        array = array_of(self.tensor)
        if self.per_batch is None:
            return array.tolist()
        items = [BATCH * factor.item() + item.item() for item, factor in zip(array.flat, self.per_batch.flat)]
        return np.array(items, object).reshape(array.shape).tolist()

    @cached_property
    def variable(self) -> Variable:
        if self.dtype.kind in "OSUc":
            raise UnsupportedError("nnabla has no strings or complex numbers")
        if self.per_batch is not None:
            return add(multiply(constant(self.per_batch), size_as_value(BATCH)), constant(self.at_batch(0)))
        name = ascii_name(self.name)
        if self.dtype == np.float32 and self.tensor.size > 1:  # it can stay unread
            return Variable.from_numpy_array(self.tensor, self.trainable, name=name)
        return constant(self.at_batch(1), name, self.trainable and self.dtype.kind == "f")


class Unknown:
    """The result of a node that could not be converted."""


TensorValue = Computed | Constant
# A list is one of ONNX's sequences, and None is an absent input or an empty optional.
Value: TypeAlias = TensorValue | Unknown | list["Value"] | None


def ascii_name(name: str) -> str:
    """nnabla's NnpLoader fails on any other name."""
    return name if name.isascii() else name.encode("ascii", "backslashreplace").decode().replace("\\", "")


def empty_value(shape: Shape, dtype: np.dtype[Any]) -> TensorValue:
    return Constant(np.zeros(require_fixed(shape), dtype)) if is_fixed(shape) else Computed(F.constant(0, shape), dtype)


def tensor_value(value: Value, role: str = "an input") -> TensorValue:
    if not isinstance(value, TensorValue):
        raise UnsupportedError(f"{role} is no plain tensor")
    return value


def constant_value(value: Value, role: str) -> Any:
    """The value as Python numbers, for an argument that nnabla needs before it runs."""
    if not isinstance(value, Constant):
        raise UnsupportedError(f"{role} must be a constant, but is computed at run time")
    return value.as_python()


def onnx_type(value: TensorValue) -> onnx.TypeProto:
    dims = [dim if isinstance(dim, int) else repr(dim) for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), dims)
