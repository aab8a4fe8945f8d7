"""Named arrays that are read on first use."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netfmt.errors import UsageError

Array = NDArray[Any]


class LazyTensor:
    """An array that is still in its file. `read` fetches and verifies it each time."""

    __slots__ = ("dtype", "read", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[], Array]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.read = read

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class WidenedTensor(LazyTensor):
    """float32 with the values of a narrower float that NumPy lacks, whose name is `stored_dtype`."""

    __slots__ = ("stored_bytes", "stored_dtype")

    def __init__(self, bits: LazyTensor, stored_dtype: str, widen: Callable[[Array], Array]) -> None:
        super().__init__(bits.shape, np.dtype(np.float32), lambda: widen(bits.read()))
        self.stored_dtype = stored_dtype
        self.stored_bytes = bits.nbytes


Tensor = Array | LazyTensor


def stored_form(tensor: Tensor) -> tuple[str, int]:
    """The name of the dtype and the size in bytes, as the file has them."""
    if isinstance(tensor, WidenedTensor):
        return tensor.stored_dtype, tensor.stored_bytes
    return tensor.dtype.name, tensor.nbytes


def array_of(tensor: Tensor) -> Array:
    """The values of a tensor. Nothing keeps them, so a loop over many tensors holds one at a time."""
    return tensor.read() if isinstance(tensor, LazyTensor) else tensor


def detached(value: Any) -> Any:
    """PyTorch hands NumPy the values of a tensor that requires grad only once it is detached."""
    return value.detach() if getattr(value, "requires_grad", False) else value


class Tensors(MutableMapping[str, Array]):
    """An ordered mapping of NumPy arrays. An array is read when first asked for, and edits to it then stay.

    `frozen` holds the names whose `need_grad` is false.
    """

    def __init__(self, tensors: Mapping[str, ArrayLike | LazyTensor] | None = None) -> None:
        self._tensors: dict[str, Tensor] = {}
        self.frozen: set[str] = set()
        if isinstance(tensors, Tensors):
            self._tensors, self.frozen = dict(tensors._tensors), set(tensors.frozen)
        else:
            for name, tensor in (tensors or {}).items():
                self[name] = tensor

    @classmethod
    def adopting(cls, tensors: dict[str, Tensor], frozen: Iterable[str] = ()) -> "Tensors":
        """Wrap a reader's own dict, with no work for each tensor."""
        adopted = cls()
        adopted._tensors, adopted.frozen = tensors, set(frozen)
        return adopted

    def lazy(self, name: str) -> Tensor:
        """The tensor as it stands, read or not. Either kind has `shape`, `dtype`, `size` and `nbytes`."""
        return self._tensors[name]

    def lazy_items(self) -> list[tuple[str, Tensor]]:
        return list(self._tensors.items())

    def absorb(self, other: "Tensors") -> None:
        """Take over another mapping's tensors without reading them. Its own win."""
        self._tensors |= other._tensors
        self.frozen = {name for name in self.frozen if name not in other} | other.frozen

    def __getitem__(self, name: str) -> Array:
        tensor = self._tensors[name]
        if isinstance(tensor, LazyTensor):
            array = tensor.read()
            if self._tensors[name] is not tensor:  # Another thread came first, and its array may have been edited.
                return self[name]
            tensor = self._tensors[name] = array
        return tensor

    def __setitem__(self, name: str, tensor: ArrayLike | LazyTensor) -> None:
        if not isinstance(name, str):
            raise UsageError(f"a tensor's name must be a string, not {name!r}")
        try:
            self._tensors[name] = tensor if isinstance(tensor, LazyTensor) else np.asarray(detached(tensor))
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f'"{name}" is not an array: {error}') from error

    def __delitem__(self, name: str) -> None:
        del self._tensors[name]
        self.frozen.discard(name)

    def clear(self) -> None:
        """Unlike the inherited method, this reads nothing."""
        self._tensors.clear()
        self.frozen.clear()

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<Tensors: {len(self)} holding {sum(tensor.size for tensor in self._tensors.values()):,} values>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensors, (dict(self),), {"frozen": self.frozen}
