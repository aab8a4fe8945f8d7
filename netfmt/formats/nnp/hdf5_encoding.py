"""The few structures of an HDF5 file that nnabla's files use, in their oldest versions, which every reader knows.

Names follow the HDF5 File Format Specification. The library itself needs far longer to create a dataset than to write
a typical tensor, and its bytes change with its release.
"""

import functools
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SUPERBLOCK_BYTES = 96

_UNDEFINED = (1 << 64) - 1
DATASPACE, DATATYPE, FILL_VALUE, LAYOUT, ATTRIBUTE, SYMBOL_TABLE = 1, 3, 5, 8, 12, 17
_DEFAULT_FILL = b"\2\2\2\1"
_NO_FREE_BLOCK = 1
# A node is stored at its full size, and most groups hold a few tensors. So these are below the library's 8 and 32.
_SYMBOLS_PER_NODE, _CHILDREN_PER_NODE = 4, 8
_TREE_NODE_BYTES = 32 + 16 * _CHILDREN_PER_NODE


# The address of an object's header and, for a group, of its B-tree and heap.
Link = tuple[int, int, int]

_LAYOUT_MESSAGE = struct.Struct("<HH4xBBQQ6x")
_HEADER_START = struct.Struct("<BxHII4x")
_SYMBOL = struct.Struct("<QQI4xQQ")
_HEAP_START = struct.Struct("<4s4xQQQ")
# What follows the heap in a group of a few members: a symbol node, a B-tree of one node, and the start of the header.
_SMALL_GROUP = struct.Struct(
    f"<4sBxH{_SYMBOLS_PER_NODE * _SYMBOL.size}s 4sxBH5Q{_TREE_NODE_BYTES - 48}x BxHII4x HH4xQQ"
)


class _Subtree(NamedTuple):
    address: int
    last_name: int


class Metadata:
    """Objects laid out one after another from the address `start`. Add members before their group."""

    def __init__(self, start: int) -> None:
        self.encoded = bytearray()
        self._start = start

    @property
    def end(self) -> int:
        return self._start + len(self.encoded)

    def dataset(self, shape: tuple[int, ...], dtype: np.dtype[Any], at: int, size: int, notes: Sequence[bytes]) -> Link:
        """A dataset whose `size` bytes lie `at` an address. `notes` come from `attribute`."""
        layout = _LAYOUT_MESSAGE.pack(LAYOUT, 24, 3, 1, at if size else _UNDEFINED, size)
        return self._header([*_description(shape, dtype), layout, *notes]), 0, 0

    def group(self, members: Mapping[str, Link], notes: list[bytes]) -> Link:
        names, symbols, last_name = bytearray(8), [], 0
        for name in sorted(members):  # Code points sort as their UTF-8 does.
            last_name = len(names)
            symbols.append(_symbol(last_name, members[name]))
            names += name.encode()
            names += bytes(8 - len(names) % 8)
        heap = self.end
        self.encoded += _HEAP_START.pack(b"HEAP", len(names), _NO_FREE_BLOCK, heap + _HEAP_START.size) + names
        if 0 < len(symbols) <= _SYMBOLS_PER_NODE and not notes:
            # The same bytes as below. Most groups are like this, and most of a save of small tensors goes to them.
            node = heap + _HEAP_START.size + len(names)
            tree = node + 8 + _SYMBOLS_PER_NODE * _SYMBOL.size
            self.encoded += _SMALL_GROUP.pack(
                b"SNOD", 1, len(symbols), b"".join(symbols),
                b"TREE", 0, 1, _UNDEFINED, _UNDEFINED, 0, node, last_name,
                1, 1, 1, 24, SYMBOL_TABLE, 16, tree, heap,
            )  # fmt: skip
            return tree + _TREE_NODE_BYTES, tree, heap
        starts = range(0, len(symbols), _SYMBOLS_PER_NODE)
        tree = self._tree([self._symbol_node(symbols[start : start + _SYMBOLS_PER_NODE]) for start in starts])
        return self._header([_message(SYMBOL_TABLE, struct.pack("<QQ", tree, heap)), *notes]), tree, heap

    def superblock(self, root: Link) -> bytes:
        fan_outs = struct.pack("<5xBBxHH4x", 8, 8, _SYMBOLS_PER_NODE // 2, _CHILDREN_PER_NODE // 2)
        return HDF5_SIGNATURE + fan_outs + struct.pack("<4Q", 0, _UNDEFINED, self.end, _UNDEFINED) + _symbol(0, root)

    def _add(self, structure: bytes) -> int:
        address = self.end
        self.encoded += structure
        return address

    def _header(self, messages: list[bytes]) -> int:
        body, address = b"".join(messages), self._start + len(self.encoded)
        self.encoded += _HEADER_START.pack(1, len(messages), 1, len(body)) + body
        return address

    def _symbol_node(self, symbols: Sequence[bytes]) -> _Subtree:
        entries = b"".join(symbols).ljust(_SYMBOLS_PER_NODE * _SYMBOL.size, b"\0")
        last_name = int.from_bytes(symbols[-1][:8], "little")
        return _Subtree(self._add(struct.pack("<4sBxH", b"SNOD", 1, len(symbols)) + entries), last_name)

    def _tree(self, children: list[_Subtree], level: int = 0) -> int:
        """Add one level of a B-tree, and the levels above it. A child lies between the names on either side of it."""
        nodes: list[_Subtree] = []
        for start in range(0, len(children) or 1, _CHILDREN_PER_NODE):
            own = children[start : start + _CHILDREN_PER_NODE]
            left = nodes[-1] if nodes else _Subtree(_UNDEFINED, 0)
            right = self.end + _TREE_NODE_BYTES if start + len(own) < len(children) else _UNDEFINED
            node = struct.pack("<4sxBH3Q", b"TREE", level, len(own), left.address, right, left.last_name)
            node += b"".join([struct.pack("<QQ", *child) for child in own])
            nodes.append(_Subtree(self._add(node.ljust(_TREE_NODE_BYTES, b"\0")), own[-1].last_name if own else 0))
        return nodes[0].address if len(nodes) == 1 else self._tree(nodes, level + 1)


def attribute(name: str, value: bool | int) -> bytes:
    """A bool or an int64, as h5py writes them."""
    return _attribute_start(name, isinstance(value, bool)) + value.to_bytes(8, "little", signed=True)


@functools.cache
def _attribute_start(name: str, is_bool: bool) -> bytes:
    return _message(ATTRIBUTE, attribute_opening(name, "?" if is_bool else "<i8") + bytes(8))[:-8]


@functools.cache
def attribute_opening(name: str, dtype: str) -> bytes:
    parts = [name.encode() + b"\0", datatype(np.dtype(dtype)), _dataspace(())]
    return struct.pack("<Bx3H", 1, *map(len, parts)) + b"".join(map(padded, parts))


@functools.lru_cache(1024)
def _description(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[bytes, ...]:
    bodies = {DATASPACE: _dataspace(shape), DATATYPE: datatype(dtype), FILL_VALUE: _DEFAULT_FILL}
    return tuple(_message(kind, body) for kind, body in bodies.items())


def _dataspace(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<BB6x{len(shape)}Q", 1, len(shape), *shape)


def datatype(dtype: np.dtype[Any]) -> bytes:
    """Little-endian, whatever `dtype` says. A bool is an enumeration over int8."""
    size, bits = dtype.itemsize, 8 * dtype.itemsize
    if dtype.kind == "b":
        names = padded(b"FALSE\0") + padded(b"TRUE\0")
        return struct.pack("<BHxI", 0x18, 2, size) + datatype(np.dtype("i1")) + names + b"\0\1"
    if dtype.kind == "f":
        exponent, mantissa = np.finfo(dtype).nexp, np.finfo(dtype).nmant
        parts = struct.pack("<2xH4BI", bits, mantissa, exponent, 0, mantissa, (1 << exponent - 1) - 1)
        return struct.pack("<3BxI", 0x11, 0x20, bits - 1, size) + parts
    return struct.pack("<BB2xI2xH", 0x10, 0x08 if dtype.kind == "i" else 0, size, bits)


def _symbol(name: int, link: Link) -> bytes:
    header, tree, heap = link
    return _SYMBOL.pack(name, header, tree > 0, tree, heap)


def _message(kind: int, body: bytes) -> bytes:
    body = padded(body)
    return struct.pack("<HH4x", kind, len(body)) + body


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)
