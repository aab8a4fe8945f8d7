"""Tensors as runs of bytes in a file."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import numpy as np

from netfmt import limits
from netfmt.errors import FormatError, UnsupportedError, listed
from netfmt.io.files import CHUNK_BYTES, Source
from netfmt.model.tensors import Array, LazyTensor, Tensor, WidenedTensor, array_of

ALIGNMENT = 64
_SMALL_BYTES = 16 << 10
STORED_DTYPES = [
    np.dtype(f"<{code}") for code in ("b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")
]

_PLAIN_DTYPES = {dtype.newbyteorder(order) for dtype in STORED_DTYPES for order in ("<", ">")}
_SURROGATE = re.compile("[\ud800-\udfff]")

# A file is written as a list of these, so that its size is known before any tensor is read.
Piece = bytes | Tensor


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether a dtype is one that every format here can store: bool, or one of NumPy's own integers and floats."""
    return dtype in _PLAIN_DTYPES


def require_storable(tensors: Sequence[tuple[str, Tensor]]) -> None:
    """Refuse, before anything is written, what could not be read back."""
    limits.check("the number of tensors", len(tensors), limits.TENSORS)
    limits.check("the number of dimensions", max((len(tensor.shape) for _, tensor in tensors), default=0), limits.RANK)
    if unfit := [ascii(name)[1:-1] for name, _ in tensors if not name.isascii() and _SURROGATE.search(name)]:
        raise UnsupportedError(f"cannot store the names {listed(unfit)}, which are not valid Unicode")
    if odd := {name: tensor.dtype for name, tensor in tensors if not is_plain(tensor.dtype)}:
        kinds = ", ".join(sorted(set(map(str, odd.values()))))
        raise UnsupportedError(f"cannot store {listed(odd)} as {kinds}. Cast to a bool, integer or float dtype")


def stored_dtype(tensor: Tensor) -> np.dtype[Any]:
    return tensor.dtype if _is_little_endian(tensor.dtype) else tensor.dtype.newbyteorder("<")


def _is_little_endian(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative == (sys.byteorder == "little")


def total_size(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def bytes_of(piece: Piece) -> bytes | memoryview:
    """A tensor's values, little-endian and in C order."""
    if isinstance(piece, bytes):
        return piece
    if isinstance(piece, np.ndarray) and piece.nbytes <= _SMALL_BYTES and _is_little_endian(piece.dtype):
        return piece.tobytes()
    return np.ascontiguousarray(array_of(piece), stored_dtype(piece)).reshape(-1).view(np.uint8).data


def pieces_of(source: Source) -> list[Piece]:
    """A whole file, to be copied a chunk at a time."""
    sizes = {start: min(source.size - start, 8 * CHUNK_BYTES) for start in range(0, source.size, 8 * CHUNK_BYTES)}
    return [lazy_tensor(source, "its data", start, (size,), np.dtype("u1"), False) for start, size in sizes.items()]


def write_pieces(file: IO[bytes], pieces: Iterable[Piece]) -> None:
    for piece in pieces:
        file.write(bytes_of(piece))


def checked_size(label: str, shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    """The bytes that a shape from a file stands for. `label` reads like 'net.h5: "fc/W"'."""
    limits.check(f"{label}: the number of dimensions", len(shape), limits.RANK)
    if not all(type(dim) is int and dim >= 0 for dim in shape) or math.prod(filter(None, shape)) >= 1 << 58:
        raise FormatError(f"{label} has the impossible shape {tuple(shape)}. The file is damaged")
    return math.prod(shape) * dtype.itemsize


def read_array(source: Source, offset: int, shape: Sequence[int], dtype: np.dtype[Any], mmap: bool, part: str) -> Array:
    if mmap:
        return np.ndarray(shape, dtype, source.mapped(offset, math.prod(shape) * dtype.itemsize, part))
    array = np.empty(shape, dtype)
    source.read_into(offset, array.data, part)
    return array


class ReadAhead:
    """Reads small tensors. When they are asked for in order, one system call fetches many."""

    SMALL_BYTES = _SMALL_BYTES
    _BLOCK_BYTES = 256 << 10

    def __init__(self, source: Callable[[], Source]) -> None:
        self._source = source  # called late, since opening a deflated member inflates it
        self._block = (0, -1, b"")

    def array(self, offset: int, shape: Sequence[int], dtype: np.dtype[Any], size: int) -> Array:
        start, end, data = self._block  # one value, so that threads see a whole one
        if not start <= offset <= end - size:
            source = self._source()
            in_order = end >= 0 and abs(offset - end) <= self.SMALL_BYTES
            reach = max(size, min(self._BLOCK_BYTES, source.size - offset)) if in_order else size
            start, end, data = self._block = offset, offset + reach, source.read(offset, reach, "a tensor")
        return np.ndarray(shape, dtype, data, offset - start).copy()


def lazy_tensor(
    source: Source,
    name: str,
    offset: int,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    mmap: bool,
    verify: Callable[[], None] | None = None,
) -> LazyTensor:
    """The tensor at `offset`, which the file is known to hold in full. `verify` runs before each read."""
    part = f'"{name}"'
    source.require(offset, checked_size(f"{source.name}: {part}", shape, dtype), part)

    def read() -> Array:
        if verify:
            verify()
        return read_array(source, offset, shape, dtype, mmap, part)

    return LazyTensor(tuple(shape), dtype, read)


def from_bfloat16(bits: LazyTensor) -> LazyTensor:
    """float32 with the same values as the bfloat16 that `bits` holds as uint16."""

    def widen(narrow: Array) -> Array:
        wide = narrow.astype(np.uint32)
        wide <<= np.uint32(16)
        return wide.view(np.float32)

    return WidenedTensor(bits, "bfloat16", widen)
