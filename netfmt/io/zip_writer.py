"""Writes a zip of stored, aligned members, with the same bytes for the same content.

zipfile would checksum on the writing thread with zlib, which takes longer than the write itself.
"""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32, crc32_combine

from netfmt import limits
from netfmt.io.raw import ALIGNMENT, Piece, bytes_of, total_size
from netfmt.io.threads import Helper
from netfmt.io.zip_reader import LOCAL_SIGNATURE, UTF8_FLAG

ZIP64_FROM = 0xFFFF_FFFF
_SEE_ZIP64 = 0xFFFF_FFFF
_MOST_ENTRIES = 0xFFFF
_JANUARY_1980 = 0x21
_MADE_ON_UNIX = 3 << 8
_REGULAR_FILE = 0o100644 << 16
_PADDING_FIELD = 0xD935
_CRC_POSITION = 14
_BUFFER_BYTES, _BUFFERS = 1 << 20, 3
_WORTH_RELEASING_THE_GIL = 64 << 10


class WrittenMember(NamedTuple):
    """A member's size and CRC-32, and the CRC-32 of each piece of it."""

    size: int
    crc: int
    checksums: list[int]


@contextlib.contextmanager
def writing_zip(file: IO[bytes]) -> Iterator["ZipWriter"]:
    """`file` must be empty and seekable."""
    with Helper() as helper:
        writer = ZipWriter(file, helper)
        yield writer
        writer.finish()


class _Copier:
    """Checksums and writes a copy of the data, so that the two agree even if another thread is changing an array.

    One buffer is filled while the helper writes the others, so it never waits for work.
    """

    def __init__(self, file: IO[bytes], helper: Helper) -> None:
        self._file, self._helper = file, helper
        self._buffers = itertools.cycle([np.empty(_BUFFER_BYTES, np.uint8).data for _ in range(_BUFFERS)])
        self._buffer, self._filled, self._unwritten = next(self._buffers), 0, 0

    def add(self, data: bytes | memoryview) -> int:
        """Returns the CRC-32 of this data."""
        crc = 0
        while len(data) > (room := _BUFFER_BYTES - self._filled):
            data = memoryview(data)
            crc, data = self._fill(data[:room], crc), data[room:]
            self._helper.start(partial(self._file.write, self._buffer))
            self._buffer, self._filled, self._unwritten = next(self._buffers), 0, self._unwritten + 1
            self._wait_until_unwritten(_BUFFERS - 1)
        return self._fill(data, crc)

    def finish(self) -> None:
        self._wait_until_unwritten(0)
        self._file.write(self._buffer[: self._filled])
        self._filled = 0

    def _fill(self, data: bytes | memoryview, crc: int) -> int:
        copy = self._buffer[self._filled : self._filled + len(data)]
        if len(data) < _WORTH_RELEASING_THE_GIL:
            copy[:] = data
        else:  # NumPy lets the helper run meanwhile
            np.copyto(np.frombuffer(copy, np.uint8), np.frombuffer(data, np.uint8))
        self._filled += len(data)
        return crc32(copy, crc)

    def _wait_until_unwritten(self, most: int) -> None:
        while self._unwritten > most:
            self._helper.result()
            self._unwritten -= 1


class ZipWriter:
    def __init__(self, file: IO[bytes], helper: Helper) -> None:
        self._file = file
        self._copier = _Copier(file, helper)
        self._directory: list[bytes] = []

    def add(self, name: str, pieces: Sequence[Piece]) -> WrittenMember:
        """Write one member, holding one piece in memory at a time."""
        limits.check("the number of members", len(self._directory) + 1, limits.MEMBERS)
        encoded, size, start = name.encode(), total_size(pieces), self._file.tell()
        limits.check(f'the length of the member name "{name[:40]}"', len(encoded), 0xFFFF)
        self._file.write(_local_header(encoded, size, start))
        crc, checksums = 0, []
        for data in map(bytes_of, pieces):
            checksums.append(self._copier.add(data))
            crc = crc32_combine(crc, checksums[-1], len(data))
        self._copier.finish()
        end = self._file.tell()
        self._file.seek(start + _CRC_POSITION)
        self._file.write(struct.pack("<I", crc))
        self._file.seek(end)
        self._directory.append(_directory_entry(encoded, size, crc, start))
        return WrittenMember(size, crc, checksums)

    def finish(self) -> None:
        start, count = self._file.tell(), len(self._directory)
        size = self._file.write(b"".join(self._directory))
        limits.check("with names this long, the size of the zip directory", size, limits.ZIP_DIRECTORY_BYTES)
        if start + size >= ZIP64_FROM or count >= _MOST_ENTRIES:
            self._file.write(struct.pack("<4sQHH8x4Q", b"PK\x06\x06", 44, 45, 45, count, count, size, start))
            self._file.write(struct.pack("<4s4xQI", b"PK\x06\x07", start + size, 1))
            count, start = min(count, _MOST_ENTRIES), _SEE_ZIP64
        self._file.write(struct.pack("<4s4xHHII2x", b"PK\x05\x06", count, count, size, start))


def _local_header(name: bytes, size: int, start: int) -> bytes:
    zip64 = size >= ZIP64_FROM
    extra = struct.pack("<HHQQ", 1, 16, size, size) if zip64 else b""
    padding = -(start + 30 + len(name) + len(extra) + 6) % ALIGNMENT
    extra += struct.pack("<HHH", _PADDING_FIELD, 2 + padding, ALIGNMENT) + bytes(padding)
    return LOCAL_SIGNATURE + _shared_fields(name, extra, size, 0, zip64) + name + extra


def _directory_entry(name: bytes, size: int, crc: int, start: int) -> bytes:
    zip64 = max(size, start) >= ZIP64_FROM
    extra = struct.pack("<HHQQQ", 1, 24, size, size, start) if zip64 else b""
    opening = struct.pack("<4sH", b"PK\x01\x02", _MADE_ON_UNIX | 45)
    closing = struct.pack("<6xII", _REGULAR_FILE, _SEE_ZIP64 if zip64 else start)
    return opening + _shared_fields(name, extra, size, crc, zip64) + closing + name + extra


def _shared_fields(name: bytes, extra: bytes, size: int, crc: int, zip64: bool) -> bytes:
    version, size = (45, _SEE_ZIP64) if zip64 else (20, size)
    flags = 0 if name.isascii() else UTF8_FLAG
    return struct.pack("<HH4xHIIIHH", version, flags, _JANUARY_1980, crc, size, size, len(name), len(extra))
