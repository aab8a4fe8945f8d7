"""Finds the datasets of an HDF5 file that has only the structures of hdf5_encoding.py, as nnabla's files do.

The library takes several times as long for each dataset. Any other file, and every damaged one, is left to it.
"""

import functools
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.formats.nnp import hdf5_encoding as hdf5
from netfmt.io import raw
from netfmt.io.files import Source

_PAGE_BYTES = 4096
_MOST_STRUCTURE_BYTES = 64 << 20
_CONTINUATION = 16
_WITHOUT_EFFECT = (0, 4, hdf5.FILL_VALUE, 18)  # a gap, the two kinds of fill value, and the time of change
_SHARED_FLAG = 2
_DTYPES = {hdf5.padded(hdf5.datatype(dtype)): dtype for dtype in raw.STORED_DTYPES}
_NEED_GRAD, _INDEX = hdf5.attribute_opening("need_grad", "?"), hdf5.attribute_opening("index", "<i8")
_MESSAGE_HEADER = struct.Struct("<HHB3x")


class PlainDataset(NamedTuple):
    """A contiguous parameter, with nnabla's two attributes."""

    name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    position: int
    need_grad: int


def plain_datasets(source: Source) -> list[PlainDataset] | None:
    """None if the file holds anything but such datasets and their groups."""
    try:
        return list(_Walk(source).datasets())
    except (FormatError, ValueError, LookupError, struct.error):
        return None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the file needs the HDF5 library")


class _Walk:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._page = (0, b"")
        self._unread = source.size  # No two structures overlap, so a cycle soon reads more than there is.

    def _read(self, address: int, size: int) -> bytes:
        self._unread -= size or 1
        start, data = self._page
        if self._unread < 0 or not start <= address <= start + len(data) - size:
            _require(self._unread >= 0 and size <= _MOST_STRUCTURE_BYTES)
            start = max(address - _PAGE_BYTES, 0)
            end = max(min(address + _PAGE_BYTES, self._source.size), address + size)
            start, data = self._page = start, self._source.read(start, end - start)
        return data[address - start : address - start + size]

    def datasets(self) -> Iterator[PlainDataset]:
        superblock = self._read(0, hdf5.SUPERBLOCK_BYTES)
        base, end, root = struct.unpack_from("<Q8xQ16xQ", superblock, 24)
        _require(superblock[8:15] == b"\0\0\0\0\0\x08\x08" and base == 0 and end <= self._source.size)
        pending, count = [("", root)], 0
        while pending:
            path, address = pending.pop()
            messages, attributes = self._header(address)
            if hdf5.SYMBOL_TABLE not in messages:
                yield _dataset(path[:-1], messages, attributes, end)
                continue
            members = self._members(*struct.unpack("<QQ", messages[hdf5.SYMBOL_TABLE]))
            count += len(members)
            _require(len(messages) == 1 and path.count("/") < limits.NESTING_DEPTH and count <= 4 * limits.TENSORS)
            pending += [(f"{path}{name}/", header) for name, header in members.items()]

    def _header(self, address: int) -> tuple[dict[int, bytes], list[bytes]]:
        """An object's messages by kind, and its attributes."""
        version, size = struct.unpack("<B7xI4x", self._read(address, 16))
        _require(version == 1)
        messages: dict[int, bytes] = {}
        attributes, blocks = [], [(address + 16, size)]
        while blocks:
            block, end = self._read(*blocks.pop()), 0
            while end < len(block):
                kind, size, flags = _MESSAGE_HEADER.unpack_from(block, end)
                end += 8 + size
                body = block[end - size : end]
                _require(not flags & _SHARED_FLAG and kind not in messages and end <= len(block))
                if kind == hdf5.ATTRIBUTE:
                    attributes.append(body)
                elif kind == _CONTINUATION:
                    blocks.append(struct.unpack_from("<QQ", body))
                elif kind not in _WITHOUT_EFFECT:
                    messages[kind] = body
        return messages, attributes

    def _members(self, tree: int, heap: int) -> dict[str, int]:
        """The address of each member's header, by name."""
        signature, size, address = struct.unpack("<5s3xQ8xQ", self._read(heap, 32))
        names, nodes = self._read(address, size), [tree]
        _require(signature == b"HEAP\0" and names.startswith(bytes(8)))
        members: dict[str, int] = {}
        while nodes:
            signature, count = struct.unpack("<5sxH", self._read(node := nodes.pop(), 8))
            if signature == b"TREE\0":
                nodes += struct.unpack("<" + "8xQ" * count, self._read(node + 24, 16 * count))
                continue
            _require(signature == b"SNOD\1")
            previous = ""
            for start, header, cache in struct.iter_unpack("<QQI20x", self._read(node + 8, 40 * count)):
                name = names[start : names.index(0, start)].decode()
                self._unread -= len(name) >> 3  # Names may overlap in a damaged heap.
                _require(cache < 2 and name > previous and name not in members and name != "." and "/" not in name)
                members[name], previous = header, name
        return members


def _dataset(name: str, messages: dict[int, bytes], attributes: list[bytes], end: int) -> PlainDataset:
    shape, dtype = _shape(messages[hdf5.DATASPACE]), _DTYPES[messages[hdf5.DATATYPE]]
    form, offset, size = struct.unpack_from("<2sQQ", messages[hdf5.LAYOUT])
    position, need_grad = sorted(attributes)  # The length of its name leads each.
    _require(len(messages) == 3 and form == b"\3\1" and size == math.prod(shape) * dtype.itemsize <= end - offset)
    _require(position.startswith(_INDEX) and need_grad.startswith(_NEED_GRAD) and name)
    (number,) = struct.unpack_from("<q", position, len(_INDEX))
    return PlainDataset(name, offset, shape, dtype, number, need_grad[len(_NEED_GRAD)])


@functools.lru_cache(1024)
def _shape(dataspace: bytes) -> tuple[int, ...]:
    version, rank, flags = dataspace[:3]
    _require(version == 1 and flags < 2)
    return struct.unpack_from(f"<{rank}Q", dataspace, 8)
