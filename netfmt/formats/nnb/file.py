"""The bytes of an .nnb file, and the network that they hold. docs/nnb.md has the layout."""

import itertools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from netfmt import limits
from netfmt.errors import FormatError, UnsupportedError
from netfmt.formats.nnb.encodings import FIXED8, FIXED16, FLOAT32, TYPES, Encoding
from netfmt.formats.nnb.function_ids import FUNCTION_IDS, OLD_AVERAGE_POOLING
from netfmt.graph.catalogue import Argument
from netfmt.io.files import Source

# The version, the API level, five lists, the number of blocks and the length of the data area.
_HEADER = struct.Struct("<14I")
_VARIABLE = struct.Struct("<IIiIi")
_FUNCTION = struct.Struct("<HHIiIi")
_LIST = struct.Struct("<Ii")
# The unit of a buffer's size, by version.
_BUFFER_UNITS = {2: 4, 3: 1}
# Files from before there were API levels hold a checksum in that field.
_HIGHEST_TRUE_LEVEL = 5000
# Offsets and sizes are signed 32-bit numbers in the runtime.
_MOST_BYTES = 2**31 - 1


@dataclass(eq=False)
class Memory:
    """A block of the file, which has `data`, or a buffer, which the runtime allocates."""

    size: int
    data: bytes | None = None


@dataclass(eq=False)
class View:
    """One of the file's variables: a shape and an encoding laid over a memory, from its first byte."""

    shape: tuple[int, ...]
    encoding: Encoding
    memory: Memory

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_count(self) -> int:
        return self.encoding.byte_count(self.size)


@dataclass(eq=False)
class Function:
    """An `implement` of 0 picks Spresense's own kernel, where it has one. No file holds a `name`."""

    id: int
    inputs: list[View]
    outputs: list[View]
    arguments: dict[str, Any] = field(default_factory=dict)
    implement: int = 0
    name: str = ""

    @property
    def type(self) -> str:
        return FUNCTION_IDS[self.id].type if self.id in FUNCTION_IDS else f"Function{self.id}"

    @property
    def types(self) -> set[str]:
        return {view.encoding.type for view in (*self.inputs, *self.outputs)}

    @property
    def is_float(self) -> bool:
        return self.types == {FLOAT32}

    @property
    def is_integer(self) -> bool:
        """With one fixed-point type throughout, a kernel computes in integers. With any mixture, it does in float."""
        return self.types in ({FIXED16}, {FIXED8})

    @property
    def is_fast(self) -> bool:
        """Whether Spresense runs its own kernel in place of the runtime's."""
        if self.implement or self.type != "Convolution":
            return not self.implement and self.type == "Affine"
        operand_types = {view.encoding.type for view in (*self.inputs[:2], *self.outputs)}
        return self.arguments["dilation"] == (1, 1) and len(operand_types) == 1


@dataclass
class Network:
    """`functions` are in running order."""

    functions: list[Function]
    inputs: list[View]
    outputs: list[View]
    buffers: list[Memory] = field(default_factory=list)
    api_level: int = 1
    version: int = 2

    @property
    def views(self) -> list[View]:
        used = (view for function in self.functions for view in (*function.inputs, *function.outputs))
        return list(dict.fromkeys((*self.inputs, *used, *self.outputs)))

    @property
    def written_memories(self) -> dict[Memory, None]:
        """All that the caller or a function writes to, as an ordered set. A block of the file may be among them."""
        views = (*self.inputs, *(view for function in self.functions for view in function.outputs))
        return dict.fromkeys(view.memory for view in views)

    @property
    def writes_to_itself(self) -> bool:
        """Whether a function keeps its result in a block of the file, which must then lie in RAM."""
        return any(memory.data is not None for memory in self.written_memories)


def has_header(source: Source) -> bool:
    """There is no magic number, so the header's fields must fit each other and the start of the table of offsets."""
    head = source.head()
    if len(head) < _HEADER.size + 4:
        return False
    version, _, *lists, blocks, length = _HEADER.unpack_from(head)
    counts, numbers = lists[::2], lists[1::2]
    offsets = struct.unpack_from(f"<{min(blocks, (len(head) - _HEADER.size) // 4)}I", head, _HEADER.size)
    return (
        version in _BUFFER_UNITS
        and max(numbers) < blocks <= length <= _MOST_BYTES
        and 4 * sum(counts) + _VARIABLE.size * counts[1] + _FUNCTION.size * counts[2] <= length
        and counts[1] > 0 < counts[4]
        and all(offset <= length and offset % 4 == 0 for offset in offsets)
    )


def parse(source: Source) -> Network:
    return _Parser(source).network()


class _Parser:
    """Checks each count and each number against the block that it points to."""

    def __init__(self, source: Source) -> None:
        self._name = source.name
        self._header = source.read(0, _HEADER.size, "its header")
        *_, count, length = _HEADER.unpack(self._header)
        starts = struct.unpack(f"<{count}I", source.read(_HEADER.size, 4 * count, "its table of blocks"))
        area = source.read(_HEADER.size + 4 * count, length, "its data")
        if any(start > length or start % 4 for start in starts):
            raise self._damaged("a block starts past the end of the data, or not at a multiple of 4 bytes")
        # A block stores no length, so it reaches to the next one.
        spans = itertools.pairwise([*sorted({*starts, length}), length])
        by_start = {start: Memory(end - start, area[start:end]) for start, end in spans}
        self._blocks = [by_start[start] for start in starts]
        # Lists that share one block could make a small file ask for any amount of work.
        self._entries_left = length

    def network(self) -> Network:
        version, level = struct.unpack_from("<II", self._header)
        if version not in _BUFFER_UNITS:
            raise FormatError(f"{self._name}: has version {version}, and netfmt reads versions 2 and 3 of .nnb")
        sizes = self._list(self._header, 8, "the list of buffers")
        if min(sizes, default=0) < 0:
            raise self._damaged("a buffer has a negative size")
        buffers = [Memory(size * _BUFFER_UNITS[version]) for size in sizes]
        numbers = self._list(self._header, 16, "the list of variables")
        limits.check(f"{self._name}: the number of variables", len(numbers), limits.TENSORS)
        views = [self._view(number, buffers, f"variable {at}") for at, number in enumerate(numbers)]
        numbers = self._list(self._header, 24, "the list of functions")
        limits.check(f"{self._name}: the number of functions", len(numbers), limits.UNROLLED_NODES)
        functions = [self._function(number, views, position) for position, number in enumerate(numbers)]
        inputs = self._views(self._header, 32, views, "the list of inputs")
        outputs = self._views(self._header, 40, views, "the list of outputs")
        return Network(functions, inputs, outputs, buffers, 1 if level > _HIGHEST_TRUE_LEVEL else level, version)

    def _damaged(self, fault: str) -> FormatError:
        return FormatError(f"{self._name}: {fault}. The file is damaged")

    def _block(self, number: int, part: str) -> Memory:
        if not 0 <= number < len(self._blocks):
            raise self._damaged(f"{part} is in block {number:,}, but there are {len(self._blocks):,} blocks")
        return self._blocks[number]

    def _fields(self, layout: str, data: bytes | None, offset: int, part: str) -> tuple[Any, ...]:
        if data is None or offset + struct.calcsize(layout) > len(data):
            raise self._damaged(f"{part} is longer than its block")
        return struct.unpack_from(layout, data, offset)

    def _list(self, data: bytes | None, offset: int, part: str) -> tuple[int, ...]:
        count, number = self._fields(_LIST.format, data, offset, part)
        entries = self._fields(f"<{count}i", self._block(number, part).data, 0, part) if count else ()
        self._entries_left -= count
        if self._entries_left < 0:
            raise self._damaged("its lists have more entries than it has bytes")
        return entries

    def _views(self, data: bytes | None, offset: int, views: Sequence[View], part: str) -> list[View]:
        positions = self._list(data, offset, part)
        for position in positions:
            if not 0 <= position < len(views):
                raise self._damaged(f"{part} has variable {position:,}, but there are {len(views):,} variables")
        return [views[position] for position in positions]

    def _view(self, number: int, buffers: Sequence[Memory], part: str) -> View:
        data = self._block(number, part).data
        *_, word, place = self._fields(_VARIABLE.format, data, 0, part)
        shape = self._list(data, 4, f"the shape of {part}")
        limits.check(f"{self._name}: the rank of {part}", len(shape), limits.RANK)
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MOST_BYTES:
            raise self._damaged(f"{part} has the impossible shape {shape}")
        if word & 15 >= len(TYPES):
            raise self._damaged(f"{part} has the unknown type {word & 15}")
        if ~place >= len(buffers):
            raise self._damaged(f"{part} is in buffer {~place:,}, but there are {len(buffers):,} buffers")
        encoding = Encoding(TYPES[word & 15], word >> 4 & 15)
        memory = buffers[~place] if place < 0 else self._block(place, part)
        return View(shape, encoding if encoding.is_fixed else Encoding(encoding.type), memory)

    def _function(self, number: int, views: Sequence[View], position: int) -> Function:
        part = f"function {position}"
        data = self._block(number, part).data
        function_id, implement, *_ = self._fields(_FUNCTION.format, data, 0, part)
        inputs, outputs = (self._views(data, offset, views, part) for offset in (4, 12))
        function = Function(function_id, inputs, outputs, implement=implement)
        function.name = f"{function.type}_{position}"
        offset = _FUNCTION.size
        for argument in FUNCTION_IDS[function_id].arguments if function_id in FUNCTION_IDS else ():
            layout = _layout(argument)
            offset += 0 if layout == "<?" else -offset % 4
            where = f"{argument.name} of {part}"
            value: Any = (
                self._list(data, offset, where) if argument.repeated else self._fields(layout, data, offset, where)[0]
            )
            if argument.allowed:
                if not 0 <= value < len(argument.allowed):
                    raise self._damaged(f"{where} has the unknown value {value:,}")
                value = argument.allowed[value]
            function.arguments[argument.name] = value
            offset += struct.calcsize(layout)
        if function_id == OLD_AVERAGE_POOLING:  # its last flag is older than channel_last
            function.arguments["including_pad"] = function.arguments.pop("channel_last")
        return function


def _layout(argument: Argument) -> str:
    if argument.repeated:
        return _LIST.format
    return "<?" if argument.element is bool else "<f" if argument.element is float else "<i"


def serialize(network: Network) -> bytes:
    """No two lists share a block, because a kernel may change its own."""
    blocks: list[bytes] = []

    def block(data: bytes) -> int:
        blocks.append(data + bytes(-len(data) % 4))
        return len(blocks) - 1

    def new_list(entries: Sequence[int]) -> tuple[int, int]:
        return len(entries), block(struct.pack(f"<{len(entries)}i", *entries))

    views = {view: position for position, view in enumerate(network.views)}
    _require_addressable("a tensor", max(view.byte_count for view in views))
    places = {memory: ~position for position, memory in enumerate(network.buffers)}
    variables, functions = [], []
    for view, position in views.items():
        if view.memory not in places:
            assert view.memory.data is not None
            places[view.memory] = block(view.memory.data)
        word = view.encoding.q << 4 | TYPES.index(view.encoding.type)
        variables.append(block(_VARIABLE.pack(position, *new_list(view.shape), word, places[view.memory])))
    for function in network.functions:
        inputs, outputs = (new_list([views[view] for view in side]) for side in (function.inputs, function.outputs))
        data = _FUNCTION.pack(function.id, function.implement, *inputs, *outputs)
        for argument in FUNCTION_IDS[function.id].arguments:
            is_old_flag = function.id == OLD_AVERAGE_POOLING and argument.name == "channel_last"
            value: Any = function.arguments["including_pad" if is_old_flag else argument.name]
            layout = _layout(argument)
            data += bytes(0 if layout == "<?" else -len(data) % 4)
            try:
                value = argument.allowed.index(value) if argument.allowed else value
                data += struct.pack(layout, *(new_list(value) if argument.repeated else [value]))
            except (struct.error, OverflowError):
                fault = f'{argument.name} of "{function.name}" is {value}, and an .nnb file has 32 bits for it'
                raise UnsupportedError(fault) from None
        functions.append(block(data))
    sizes = [-(-memory.size // _BUFFER_UNITS[network.version]) for memory in network.buffers]
    ports = ([views[view] for view in side] for side in (network.inputs, network.outputs))
    lists = [number for entries in (sizes, variables, functions, *ports) for number in new_list(entries)]
    *starts, length = itertools.accumulate(map(len, blocks), initial=0)
    _require_addressable("the file", length)
    header = _HEADER.pack(network.version, network.api_level, *lists, len(blocks), length)
    return b"".join([header, struct.pack(f"<{len(starts)}I", *starts), *blocks])


def _require_addressable(what: str, byte_count: int) -> None:
    if byte_count > _MOST_BYTES:
        raise UnsupportedError(f"{what} would take {byte_count:,} bytes, and .nnb ends at 2 GiB")
