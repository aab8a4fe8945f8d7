"""Protobuf's wire format, for what the library cannot do: skip tensor data, and read old field numbers."""

import io
from collections.abc import Iterator
from typing import IO, NamedTuple

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
_ONE_BYTE = [bytes((number,)) for number in range(0x80)]


class Field(NamedTuple):
    """Where a field lies: its tag at `start`, and its value from `value` to `end`."""

    number: int
    kind: int
    start: int
    value: int
    end: int


def varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return _ONE_BYTE[number]
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def tag(number: int, kind: int) -> bytes:
    return varint(number << 3 | kind)


def opening(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a string, a message or a packed list."""
    return tag(number, SIZED) + varint(size)


def sized(number: int, value: bytes) -> bytes:
    return opening(number, len(value)) + value


def fields_of(stream: IO[bytes], end: int, start: int = 0) -> Iterator[Field]:
    """The fields of the message from `start` to `end`, without reading their values. The last may run past `end`."""
    while start < end:
        stream.seek(start)
        number, kind = divmod(_read_varint(stream), 8)
        if kind == SIZED:
            size = _read_varint(stream)
            value = stream.tell()
        elif kind == VARINT:
            value = stream.tell()
            _read_varint(stream)
            size = stream.tell() - value
        elif kind in (FIXED32, FIXED64):
            value, size = stream.tell(), 4 if kind == FIXED32 else 8
        else:
            raise ValueError(f"there is no field at byte {start:,}")
        if not number:
            raise ValueError(f"there is no field at byte {start:,}")
        yield Field(number, kind, start, value, value + size)
        start = value + size


def split(message: bytes) -> list[Field]:
    fields = list(fields_of(io.BytesIO(message), len(message)))
    if fields and fields[-1].end > len(message):
        raise ValueError("a field runs past the end of its message")
    return fields


def _read_varint(stream: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise ValueError("a number is cut short")
