"""Random access to what we read, and atomic replacement of what we write."""

import contextlib
import io
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO

from netfmt.errors import FileError, FormatError, UsageError

PathLike = str | os.PathLike[str]
Destination = Path | IO[bytes]

CHUNK_BYTES = 1 << 20
_SPOOL_BYTES = 16 << 20
_HAS_PREADV = hasattr(os, "preadv")


class _Handle:
    """Positioned reads on one open file, safe from several threads."""

    def __init__(self, file: IO[bytes], owned: bool) -> None:
        self.file = file
        self.descriptor = file.fileno() if owned else None
        self._lock = threading.Lock()
        self._map: memoryview | None = None
        if owned:
            weakref.finalize(self, file.close)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if self.descriptor is not None and _HAS_PREADV:
            return os.preadv(self.descriptor, [buffer], offset)
        with self._lock:
            self.file.seek(offset)
            data = self.file.read(buffer.nbytes)
        buffer.cast("B")[: len(data)] = data
        return len(data)

    def mapped(self) -> memoryview | None:
        if self._map is None and self.descriptor is not None:
            with contextlib.suppress(OSError, ValueError):
                self._map = memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))
        return self._map


class Source:
    """A file, or a window on one. It stays open while anything refers to it, so it can be replaced on disk."""

    def __init__(self, handle: _Handle, name: str, start: int, size: int, path: Path | None = None) -> None:
        self.handle = handle
        self.name = name
        self.start = start
        self.size = size
        self.path = path

    @classmethod
    def open(cls, file: PathLike | IO[bytes]) -> "Source":
        """Open a path, or adopt a binary file object: from its position, or from its start if that is the end."""
        if isinstance(file, str | os.PathLike):
            with reporting(file):
                opened = open(file, "rb", buffering=0)  # noqa: SIM115 - the handle closes it
                if not opened.seekable():
                    with opened:
                        return cls.of_bytes(opened.read(), os.fspath(file))
                size = os.fstat(opened.fileno()).st_size
            return cls(_Handle(opened, owned=True), os.fspath(file), 0, size, Path(file))
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
            raise UsageError(f"expected a path or a file opened in binary mode, not {type(file).__name__}")
        name = file.name if isinstance(getattr(file, "name", None), str) else "<file>"
        with reporting(name):
            if getattr(file, "closed", False) or not getattr(file, "readable", lambda: True)():
                raise UsageError(f"{name}: is not open for reading")
            if not getattr(file, "seekable", lambda: False)():
                return cls.of_bytes(file.read(), name)
            start = file.tell()
            file.seek(0, os.SEEK_END)
            end = file.tell()
            start = start if start < end else 0
            size = end - start
            if type(file) is io.BytesIO:
                return cls(_Handle(io.BytesIO(file.getvalue()), owned=False), name, start, size)
            if isinstance(getattr(file, "raw", file), io.FileIO):
                # Our own descriptor lets tensors be read after the caller has closed theirs.
                return cls(_Handle(io.FileIO(os.dup(file.fileno())), owned=True), name, start, size)
        return cls(_Handle(file, owned=False), name, start, size)

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> "Source":
        return cls(_Handle(io.BytesIO(data), owned=False), name, 0, len(data))

    @classmethod
    def of_chunks(cls, chunks: Iterable[bytes], size: int, name: str) -> "Source":
        """Gather about `size` bytes: in memory if they are few, else in a temporary file that has no name."""
        if size <= _SPOOL_BYTES:
            return cls.of_bytes(b"".join(chunks), name)
        with reporting(name):
            handle = _Handle(tempfile.TemporaryFile(), owned=True)  # noqa: SIM115 - the handle closes it
            handle.file.writelines(chunks)
            handle.file.flush()
            return cls(handle, name, 0, handle.file.tell())

    def require(self, offset: int, size: int, part: str) -> None:
        """Refuse a range that the file does not hold, before any memory is set aside for it."""
        if offset < 0 or size < 0:
            raise FormatError(f"{self.name}: {part} has a negative size or position. The file is damaged")
        if offset + size > self.size:
            raise FormatError(
                f"{self.name}: ends at byte {self.size:,}, inside {part}, "
                f"which needs {offset + size - self.size:,} more. Was the download cut short?"
            )

    def window(self, offset: int, size: int, name: str) -> "Source":
        self.require(offset, size, name)
        return Source(self.handle, name, self.start + offset, size)

    def read_into(self, offset: int, buffer: memoryview, part: str = "its data") -> None:
        """Fill a contiguous buffer. This runs once for each tensor, so the usual case is kept short."""
        size = buffer.nbytes
        if not 0 <= offset <= self.size - size:
            self.require(offset, size, part)
        try:
            done = self.handle.read_into(self.start + offset, buffer) if size else 0
            while done < size:
                count = self.handle.read_into(self.start + offset + done, buffer.cast("B")[done:])
                if not count:
                    raise FormatError(f"{self.name}: was shortened while it was open, so {part} is gone")
                done += count
        except (OSError, ValueError) as error:
            raise FileError(f"{self.name}: cannot read {part}: {error}") from error

    def read(self, offset: int = 0, size: int | None = None, part: str = "its data") -> bytes:
        size = self.size - offset if size is None else size
        self.require(offset, size, part)
        buffer = bytearray(size)
        self.read_into(offset, memoryview(buffer), part)
        return bytes(buffer)

    def mapped(self, offset: int, size: int, part: str = "its data") -> memoryview:
        """A read-only view on a memory map, or on a copy where the file cannot be mapped."""
        self.require(offset, size, part)
        whole, start = self.handle.mapped(), self.start + offset
        if whole is None or start + size > len(whole):
            return memoryview(self.read(offset, size, part))
        return whole[start : start + size]

    def chunks(self) -> Iterator[memoryview]:
        """The content in order. Each chunk is overwritten by the next."""
        buffer = memoryview(bytearray(min(self.size, CHUNK_BYTES)))
        for offset in range(0, self.size, CHUNK_BYTES):
            chunk = buffer[: self.size - offset]
            self.read_into(offset, chunk)
            yield chunk

    def head(self, size: int = 512) -> bytes:
        return self.read(0, min(size, self.size))

    def stream(self) -> BinaryIO:
        """A seekable file object with a position of its own."""
        return io.BufferedReader(_Stream(self), 4096)


class _Stream(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(self._source.size - self._position, 0)]
        if len(view):
            self._source.read_into(self._position, view)
        self._position += len(view)
        return len(view)


@contextlib.contextmanager
def reporting(name: PathLike) -> Iterator[None]:
    """Turn the operating system's errors into ours."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{os.fspath(name)}: {error.strerror or error}") from error


@contextlib.contextmanager
def replacing_all(paths: Sequence[Path], *, durable: bool) -> Iterator[list[BinaryIO]]:
    """New files that take the place of `paths`, in order, once all of them are complete."""
    targets = [Path(os.path.realpath(path)) for path in paths]
    with reporting(paths[-1]), contextlib.ExitStack() as cleanup:
        files: list[BinaryIO] = []
        for target in targets:
            if target.exists() and not target.is_file():
                raise FileError(f"{target}: is not a regular file, so it cannot be replaced")
            temporary = target.with_name(f".netfmt-{os.urandom(8).hex()}.tmp")
            cleanup.callback(temporary.unlink, missing_ok=True)
            files.append(cleanup.enter_context(open(temporary, "x+b")))
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
        yield files
        for file in files:
            file.flush()
            if durable:
                os.fsync(file.fileno())
            file.close()
        for file, target in zip(files, targets):
            os.replace(file.name, target)
        if durable:
            for folder in {target.parent for target in targets}:
                sync_folder(folder)


@contextlib.contextmanager
def replacing(destination: Destination, *, durable: bool) -> Iterator[IO[bytes]]:
    """An empty, seekable file. Once complete, it replaces the path or is copied to the caller's file object."""
    if isinstance(destination, Path):
        with replacing_all([destination], durable=durable) as (file,):
            yield file
        return
    if isinstance(destination, io.TextIOBase) or getattr(destination, "closed", False):
        raise UsageError("the file object to save to must be open in binary mode")
    with reporting("<file>"), tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, destination, CHUNK_BYTES)


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
