"""What a name in an ONNX graph stands for while the graph is converted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.graph.build.constants import constant, full
from netfmt.graph.dims import Shape, Symbolic, is_fixed, require_fixed, symbols_in
from netfmt.graph.dtypes import INT64, DType
from netfmt.graph.variable import Variable, parameter
from netfmt.model.tensors import Array, Tensor, array_of


@dataclass(eq=False)
class Constant:
    """A tensor that is known beforehand."""

    tensor: Tensor
    name: str = ""
    trainable: bool = False

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def array(self) -> Array:
        return array_of(self.tensor)

    @cached_property
    def variable(self) -> Variable:
        require_computable(self.dtype, "a constant")
        if self.tensor.size > 1 or self.trainable:
            return parameter(self.tensor, self.name, self.trainable)
        return constant(self.array, dtype=self.dtype)  # with no name, the kit takes it for a plain number


@dataclass(frozen=True)
class Ratio:
    """A size that was cast to a float and divided."""

    numerator: Symbolic
    denominator: int


@dataclass(frozen=True, eq=False)
class SizeArray:
    """A small tensor that follows from free sizes. `array` holds numbers, Symbolics and Ratios, as objects.

    `axis_sizes` are the sizes of the real axes that it was made from, and which therefore are not negative.
    """

    array: Array
    dtype: DType
    axis_sizes: frozenset[Symbolic]

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def symbols(self) -> tuple[Symbolic, ...]:
        return symbols_in(item.numerator if isinstance(item, Ratio) else item for item in self.array.flat)


class Unknown:
    """The result of a node that could not be converted."""


TensorValue = Variable | Constant | SizeArray
# A list is one of ONNX's sequences, and None is an absent input or an empty optional.
Value: TypeAlias = TensorValue | Unknown | list["Value"] | None


class OnlyInOnnx(UnsupportedError):
    """netfmt has no form of its own for the node, so it is kept as it is, for ONNX as the target.

    `value` is the input that would have to be known beforehand, if that is the cause.
    """

    def __init__(self, reason: str, value: Value = None) -> None:
        super().__init__(reason)
        self.value = value


class BetterInOnnx(Exception):
    """The rule would take many nodes. It is run again, with `decomposing`, only for a target that is not ONNX."""


def is_computable(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.type in (np.float16, np.float32, np.float64)


def require_computable(dtype: DType, what: str) -> DType:
    if not is_computable(dtype):
        name = "string" if dtype.kind == "O" else dtype
        raise UnsupportedError(f"{what} is of type {name}, which netfmt cannot compute with")
    return dtype


def value_of_sizes(
    sizes: Any, dtype: DType = INT64, axis_sizes: frozenset[Symbolic] | None = None
) -> Constant | SizeArray:
    """A tensor of one size, or of a list or an array of them. By default they are sizes of real axes."""
    array = np.array(sizes, object)
    if not any(isinstance(item, Symbolic | Ratio) for item in array.flat):
        return Constant(array.astype(dtype))
    if axis_sizes is None:
        axis_sizes = frozenset(item for item in array.flat if isinstance(item, Symbolic))
    return SizeArray(array, dtype, axis_sizes)


def empty_value(shape: Shape, dtype: DType) -> TensorValue:
    return Constant(np.zeros(require_fixed(shape), dtype)) if is_fixed(shape) else full(shape, 0, dtype)


def tensor_value(value: Value, role: str = "an input") -> TensorValue:
    if not isinstance(value, TensorValue):
        raise UnsupportedError(f"{role} is no plain tensor")
    return value


def constant_value(value: Value, role: str) -> Any:
    """The value as numbers and sizes in nested lists, for an argument that must be known beforehand."""
    if isinstance(value, Constant) or (
        isinstance(value, SizeArray) and not any(isinstance(item, Ratio) for item in value.array.flat)
    ):
        return value.array.tolist()
    raise OnlyInOnnx(f"{role} must be a constant, but is computed at run time", value)
