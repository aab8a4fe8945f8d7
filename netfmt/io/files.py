"""Random access to what we read, and atomic replacement of what we write."""

import contextlib
import functools
import io
import mmap
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO

from netfmt.errors import FileError, FormatError, UsageError
from netfmt.io.locations import Location, Url, located
from netfmt.io.locations import PathLike as PathLike
from netfmt.io.locations import reporting as reporting
from netfmt.io.remote import RemoteFile, changed_while_open, temporary_name, upload

Destination = Path | IO[bytes]

CHUNK_BYTES = 1 << 20
_SPOOL_BYTES = 16 << 20
_HAS_PREADV = hasattr(os, "preadv")
_MOST_READ_BYTES = 1 << 30  # macOS refuses one read of 2 GiB.
_CLOCK_TICK_SECONDS = 0.005
# Their file objects seek in another file, whose position forked processes share, and often by inflating from its start.
_WRAPPING_MODULES = {"zipfile", "tarfile", "gzip", "bz2", "lzma"}


class _Handle:
    """Positioned reads, safe from several threads. A read may give fewer bytes than were asked for."""

    is_on_disk = False

    def read_into(self, offset: int, buffer: memoryview) -> int:
        raise NotImplementedError

    def mapped(self) -> memoryview | None:
        return None

    def close(self) -> None:
        """Let go of a file that is ours."""


class _FileObjectHandle(_Handle):
    """A file object, read by seeking in it."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._lock = threading.Lock()
        self._process = os.getpid()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if os.getpid() != self._process and not isinstance(self._file, io.BytesIO):
            raise UsageError(
                f"{self._name}: was loaded from a file object in another process, and the two would disturb each "
                "other's reads. Load it from its path or URL, or load it after the fork"
            )
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(buffer.nbytes)
        buffer.cast("B")[: len(data)] = data
        return len(data)


class _DiskHandle(_FileObjectHandle):
    """A file that is ours to close. Its size and time of change show whether another program has written to it."""

    is_on_disk = True

    def __init__(self, file: IO[bytes], name: str) -> None:
        super().__init__(file, name)
        self._close = weakref.finalize(self, file.close)
        self._map: memoryview | None = None
        self.size, self.changed_at = self._state()

    def close(self) -> None:
        self._close()

    def _state(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._state() != (self.size, self.changed_at):
            raise changed_while_open(self._name)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if buffer.nbytes > _MOST_READ_BYTES:
            buffer = buffer.cast("B")[:_MOST_READ_BYTES]
        count = os.preadv(self._file.fileno(), [buffer], offset) if _HAS_PREADV else super().read_into(offset, buffer)
        self._require_unchanged()
        return count

    def mapped(self) -> memoryview | None:
        self._require_unchanged()
        if self._map is None:
            with contextlib.suppress(OSError, ValueError):
                self._map = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return self._map


class _UrlHandle(_Handle):
    def __init__(self, url: Url) -> None:
        self.file = RemoteFile(url)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        data = self.file.read(offset, buffer.nbytes)
        buffer.cast("B")[: len(data)] = data
        return len(data)


# The handles that are open on the files of each scratch folder.
_open_in_scratch: dict[Path, list["weakref.ref[_DiskHandle]"]] = {}


@contextlib.contextmanager
def scratch_folder(inside: Path | None = None) -> Iterator[Path]:
    """A hidden temporary folder. Sources on its files are closed with it, since Windows cannot delete an open file."""
    # The process is in the name, so that whoever sees it die can clean up.
    with tempfile.TemporaryDirectory(prefix=f".netfmt-{os.getpid()}-", dir=inside) as name:
        handles = _open_in_scratch[Path(name)] = []
        try:
            yield Path(name)
        finally:
            del _open_in_scratch[Path(name)]
            for reference in handles:
                if handle := reference():
                    handle.close()


class Source:
    """A file, or a window on one. It stays open while anything refers to it, so it can be replaced on disk."""

    def __init__(self, handle: _Handle, name: str, start: int, size: int, location: Location | None = None) -> None:
        self.handle = handle
        self.name = name
        self.start = start
        self.size = size
        self.location = location

    def close(self) -> None:
        """Close the file now, for every window on it. Windows neither deletes nor renames an open file."""
        self.handle.close()

    @property
    def path(self) -> Path | None:
        """The location, if it is on this machine."""
        return self.location if isinstance(self.location, Path) else None

    @classmethod
    def open(cls, file: PathLike | IO[bytes]) -> "Source":
        """Open a path or a URL, or adopt a binary file object: from its position, or its start if that is the end."""
        if not isinstance(file, str | os.PathLike):
            return cls._adopt(file)
        location = located(file)
        if isinstance(location, Url):
            remote = _UrlHandle(location)
            return cls(remote, str(location), 0, remote.file.size, location)
        name = os.fspath(file)
        with reporting(name):
            opened = open(location, "rb", buffering=0)  # noqa: SIM115 - the handle closes it
            if not opened.seekable():
                with opened:
                    return cls.of_bytes(opened.read(), name)
            handle = _DiskHandle(opened, name)
        scratch = next(filter(_open_in_scratch.__contains__, location.parents), None) if _open_in_scratch else None
        if scratch:
            _open_in_scratch[scratch].append(weakref.ref(handle))
        elif 0 <= (age := time.time() - handle.changed_at / 1e9) < _CLOCK_TICK_SECONDS:
            time.sleep(_CLOCK_TICK_SECONDS - age)  # A second write within one tick would leave the time as it is.
        return cls(handle, name, 0, handle.size, location)

    @classmethod
    def _adopt(cls, file: IO[bytes]) -> "Source":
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
                return cls(_FileObjectHandle(io.BytesIO(file.getvalue()), name), name, start, size)
            if isinstance(getattr(file, "raw", file), io.FileIO):
                # Our own descriptor lets tensors be read after the caller has closed theirs.
                file.flush()
                return cls(_DiskHandle(io.FileIO(os.dup(file.fileno())), name), name, start, size)
            if isinstance(file, tempfile.SpooledTemporaryFile) or type(file).__module__ in _WRAPPING_MODULES:
                file.seek(start)
                return cls.of_chunks(iter(functools.partial(file.read, CHUNK_BYTES), b""), size, name)
        return cls(_FileObjectHandle(file, name), name, start, size)

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> "Source":
        return cls(_FileObjectHandle(io.BytesIO(data), name), name, 0, len(data))

    @classmethod
    def of_chunks(cls, chunks: Iterable[bytes], size: int, name: str) -> "Source":
        """Gather about `size` bytes: in memory if they are few, else in a temporary file that has no name."""
        if size <= _SPOOL_BYTES:
            return cls.of_bytes(b"".join(chunks), name)
        with reporting(name), tempfile.TemporaryFile() as file:
            file.writelines(chunks)
            file.flush()
            handle = _DiskHandle(io.FileIO(os.dup(file.fileno())), name)
        return cls(handle, name, 0, handle.size)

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

    def copy_to(self, path: Path) -> None:
        """Write the content to a new local file, making its folder."""
        with reporting(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(self.chunks())

    def head(self, size: int = 512) -> bytes:
        return self.read(0, min(size, self.size))

    def stream(self) -> io.BufferedReader:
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
def replacing_all(paths: Sequence[Location], *, durable: bool) -> Iterator[list[BinaryIO]]:
    """New files that take the place of `paths`, in order, once all of them are complete."""
    if urls := [path for path in paths if isinstance(path, Url)]:
        with reporting(urls[-1]), scratch_folder() as folder:
            copies = [folder / str(number) for number in range(len(urls))]
            with contextlib.ExitStack() as opened:
                yield [opened.enter_context(open(copy, "x+b")) for copy in copies]
            upload(copies, urls)
        return
    targets = [Path(os.path.realpath(path)) for path in paths]
    with reporting(paths[-1]), contextlib.ExitStack() as cleanup:
        files: list[BinaryIO] = []
        for target in targets:
            if target.exists() and not target.is_file():
                raise FileError(f"{target}: is not a regular file, so it cannot be replaced")
            temporary = target.with_name(temporary_name())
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
def replacing(destination: Location | IO[bytes], *, durable: bool) -> Iterator[IO[bytes]]:
    """An empty, seekable file. Once complete, it replaces the path or is copied to the caller's file object."""
    if isinstance(destination, Path | Url):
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
