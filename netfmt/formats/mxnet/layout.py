"""How the elements of a parameter are rearranged between MXNet and a Program, in either direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeVar


class Rearrangeable(Protocol):
    """A NumPy array, or a value in a symbol."""

    def reshape(self, shape: Sequence[int], /) -> Self: ...

    def transpose(self, order: Sequence[int], /) -> Self: ...


Values = TypeVar("Values", bound=Rearrangeable)


class Step(NamedTuple):
    """A reshape, then a transpose."""

    shape: tuple[int, ...]
    order: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Fits anything that is shaped like the parameter, such as its gradient or its solver state."""

    nnabla_shape: tuple[int, ...]
    steps: tuple[Step, ...]
    mxnet_shape: tuple[int, ...]

    def to_mxnet(self, values: Values) -> Values:
        for shape, order in self.steps:
            values = values.reshape(shape).transpose(order)
        return values.reshape(self.mxnet_shape)

    def to_nnabla(self, values: Values) -> Values:
        for shape, order in reversed(self.steps):
            inverse = [order.index(axis) for axis in range(len(order))]
            values = values.reshape([shape[axis] for axis in order]).transpose(inverse)
        return values.reshape(self.nnabla_shape)
