"""MXNet's binary array file, in every record version."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from netfmt import limits
from netfmt.errors import FormatError, UnsupportedError, listed, warn
from netfmt.io import raw
from netfmt.io.files import Source
from netfmt.io.raw import from_bfloat16
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of

MAGIC = struct.pack("<Q", 0x112)
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_CPU = (1, 0)

# By MXNet's code for each.
DTYPES = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16".split()  # noqa: SIM905


class Record(NamedTuple):
    """One entry. `key` is None in an unnamed list. NumPy has no bfloat16, so such a `tensor` is float32."""

    key: str | None
    tensor: Tensor
    bfloat16: bool = False


def read_records(source: Source, mmap: bool) -> list[Record]:
    """Walk the headers, leaving the values in the file."""
    cursor = _Cursor(source, mmap)
    count = cursor.numbers("Q", 3)[2]
    limits.check(f"{source.name}: the number of arrays", count, limits.TENSORS)
    records = []
    for number in range(count):
        cursor.part = f"array {number + 1:,} of {count:,}"
        records.append(cursor.record())
    limits.spend_on_inflation(source.name, sum(record.tensor.nbytes for record in records), source.size)
    cursor.part = "the list of names"
    named = cursor.number("Q")
    if named not in (0, count):
        raise cursor.damaged(f"has {named:,} names for {count:,} arrays")
    return [record._replace(key=cursor.name()) for record in records] if named else records


def write_records(file: IO[bytes], records: Sequence[Record]) -> None:
    """Write version 2, which every MXNet since 0.12 loads. It has no scalars, so they get shape (1,)."""
    raw.require_storable([(record.key or str(number), record.tensor) for number, record in enumerate(records)])
    if scalars := [record.key or str(number) for number, record in enumerate(records) if not record.tensor.shape]:
        warn(f"MXNet's array file has no scalars, so {listed(scalars)} changed from shape () to (1,)")
    file.write(MAGIC + struct.pack("<QQ", 0, len(records)))
    for record in records:
        values = np.atleast_1d(array_of(record.tensor))
        dtype = values.dtype.name
        if dtype not in DTYPES:
            raise UnsupportedError(f'"{record.key}" is of type {dtype}, which MXNet does not have')
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        if record.bfloat16 and dtype == "float32" and not values.view("<u2")[..., ::2].any():
            values, dtype = values.view("<u2")[..., 1::2].copy(), "bfloat16"
        header = _V2, _DENSE, values.ndim, *values.shape, *_CPU, DTYPES.index(dtype)
        file.write(struct.pack(f"<Iii{values.ndim}q3i", *header))
        file.write(raw.bytes_of(values))
    names = [record.key.encode() for record in records if record.key is not None]
    file.write(struct.pack("<Q", len(names)))
    file.writelines(struct.pack("<Q", len(name)) + name for name in names)


class _Cursor:
    """A position in the file. `part` says where that is, for messages."""

    def __init__(self, source: Source, mmap: bool) -> None:
        self.source = source
        self.mmap = mmap
        self.offset = 0
        self.part = "the header"

    def damaged(self, fault: str) -> FormatError:
        return FormatError(f"{self.source.name}: {self.part} {fault}. The file is damaged")

    def take(self, size: int) -> bytes:
        data = self.source.read(self.offset, size, self.part)
        self.offset += size
        return data

    def numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def number(self, code: str) -> int:
        return self.numbers(code, 1)[0]

    def name(self) -> str:
        try:
            return self.take(self.number("Q")).decode()
        except UnicodeDecodeError:
            raise self.damaged("is not UTF-8") from None

    def sizes(self, code: str, rank: int) -> tuple[int, ...]:
        """A rank of -1 is an unknown shape, as is a size of -1."""
        if not -1 <= rank <= limits.RANK:
            raise self.damaged(f"has rank {rank:,}")
        return (-1,) if rank == -1 else self.numbers(code, rank)

    def shape(self) -> tuple[int, ...]:
        return self.sizes("q", self.number("i"))

    def dtype(self) -> str:
        code = self.number("i")
        if not 0 <= code < len(DTYPES):
            raise self.damaged(f"has the unknown dtype code {code}")
        return DTYPES[code]

    def record(self) -> Record:
        version = self.number("I")
        storage = self.number("i") if version in (_V2, _V3) else _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise self.damaged(f"has the unknown storage code {storage}")
        stored_shape = None if storage == _DENSE else self.shape()
        shape = self.shape() if version in (_V1, _V2, _V3) else self.sizes("I", version)
        if -1 in shape if version == _V3 else not shape:  # an array that was never given values
            return Record(None, np.empty(0, np.float32))
        self.take(8)  # the device
        dtype = self.dtype()
        index_headers = [(self.dtype(), self.shape()) for _ in range(storage)]
        if stored_shape and len(index_shape := index_headers[-1][1]) == 1:
            # MXNet goes by the indices. It writes a stale count if the array is still being computed.
            stored_shape = (*index_shape, *stored_shape[1:])
        tensor = self.values(dtype, shape if stored_shape is None else stored_shape)
        if indices := [self.values(*header) for header in index_headers]:
            tensor = densified(f"{self.source.name}: {self.part}", shape, tensor, *indices)
        return Record(None, tensor, dtype == "bfloat16")

    def values(self, dtype: str, shape: tuple[int, ...]) -> LazyTensor:
        stored: np.dtype[Any] = np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")
        size = raw.checked_size(f"{self.source.name}: {self.part}", shape, stored)
        self.source.require(self.offset, size, self.part)
        read = functools.partial(raw.read_array, self.source, self.offset, shape, stored, self.mmap, self.part)
        self.offset += size
        tensor = LazyTensor(shape, stored, read)
        return from_bfloat16(tensor) if dtype == "bfloat16" else tensor


def densified(where: str, shape: tuple[int, ...], values: LazyTensor, *indices: LazyTensor) -> LazyTensor:
    """`indices` are the row numbers of a row-sparse array, or the row pointers and column numbers of a CSR one."""
    damaged = FormatError(f"{where} is sparse, and its indices do not fit its shape {shape}. The file is damaged")
    if min(shape, default=-1) < 0 or any(index.dtype.kind != "i" or len(index.shape) != 1 for index in indices):
        raise damaged
    dense_bytes = math.prod(filter(None, shape)) * values.dtype.itemsize
    limits.check_inflation(where, dense_bytes, values.nbytes)

    def read() -> Array:
        dense = np.zeros(shape, values.dtype)
        if not values.size:
            return dense
        positions = [index.read() for index in indices]
        if len(positions) == 2:
            counts = np.diff(positions[0])
            if ((counts < 0) | (counts > values.size)).any() or counts.sum() != values.size:
                raise damaged
            positions[0] = np.repeat(np.arange(len(counts)), counts)
        if len(positions) > len(shape) or values.shape != (len(positions[0]), *shape[len(positions) :]):
            raise damaged
        if any(len(at) != values.shape[0] or at.min() < 0 or at.max() >= size for at, size in zip(positions, shape)):
            raise damaged
        dense[tuple(positions)] = values.read()
        return dense

    return LazyTensor(shape, values.dtype, read)
