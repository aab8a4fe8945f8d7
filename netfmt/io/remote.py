"""Reads parts of a file at a URL, and uploads files so that none is ever seen half written."""

import collections
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from netfmt.errors import FileError, FormatError
from netfmt.io.locations import Url, file_info, info_in

_LEAST_BYTES = 16 << 10
_MOST_AHEAD_BYTES = 8 << 20
_MOST_BYTES = 64 << 20
_BLOCKS_KEPT = 8
# These show an object only once its upload is complete, and rename by copying.
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az", "oci", "oss", "http", "https"}


class RemoteFile:
    """Fetches ranges. Small reads share a request, which grows while they follow one another."""

    def __init__(self, url: Url) -> None:
        details = url.details()
        if details["type"] == "directory":
            raise FileError(f"{url}: Is a directory")
        self._url, self._info = url, info_in(details)
        self._blocks: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=_BLOCKS_KEPT)
        self._end, self._ahead = -_LEAST_BYTES, _LEAST_BYTES
        self._whole = url.read_bytes() if self._info.size < 0 else None
        self.size = self._info.size if self._whole is None else len(self._whole)

    def read(self, offset: int, size: int) -> memoryview:
        """At most `size` bytes, and at least one."""
        for start, data in [(0, self._whole)] if self._whole is not None else list(self._blocks):
            if start <= offset < start + len(data):
                return memoryview(data)[offset - start :][:size]
        in_order = 0 <= offset - self._end < _LEAST_BYTES
        self._ahead = min(2 * self._ahead, _MOST_AHEAD_BYTES) if in_order else _LEAST_BYTES
        end = min(offset + min(max(size, self._ahead), _MOST_BYTES), self.size)
        start = max(min(offset, self.size - _LEAST_BYTES), 0)  # A zip is read backwards from its end.
        with self._url.access() as (store, path):
            data = store.cat_file(path, start=start, end=end)
        if file_info(self._url) != self._info:
            raise changed_while_open(self._url)
        if len(data) == self.size:  # A web server may ignore the range.
            start, self._whole = 0, data
        elif len(data) != end - start:
            raise FileError(f"{self._url}: the server sent {len(data):,} bytes where {end - start:,} were asked for")
        elif size < len(data):
            self._blocks.append((start, data))
        self._end = end
        return memoryview(data)[offset - start :][:size]


def changed_while_open(name: str) -> FormatError:
    return FormatError(
        f"{name}: was overwritten while it was open, so its old and new contents would mix. Load it again"
    )


def upload(files: Sequence[Path], targets: Sequence[Url]) -> None:
    """Put each file in its target's place, in order, once all of them have arrived. The targets share a store."""
    is_object_store = _is_object_store(targets[0])
    if is_object_store and len(files) == 1:
        _put(files[0], targets[0])
        return
    with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as undo:

        def temporary_beside(target: Url) -> Url:
            temporary = target.with_name(temporary_name())
            cleanup.callback(_discard, temporary)
            return temporary

        arrived = [temporary_beside(target) for target in targets]
        for file, temporary, target in zip(files, arrived, targets):
            _put(file, temporary, shown=target)
        for temporary, target in zip(arrived[:-1], targets):
            if not target.exists():
                undo.callback(_discard, target)
            elif is_object_store:
                _transfer(target, old := temporary_beside(target))
                undo.callback(_transfer, old, target)
            _transfer(temporary, target)
        _transfer(arrived[-1], targets[-1])
        undo.pop_all()


def temporary_name() -> str:
    return f".netfmt-{os.urandom(8).hex()}.tmp"


def _is_object_store(url: Url) -> bool:
    with url.access() as (store, _):
        return not _OBJECT_STORES.isdisjoint([store.protocol] if isinstance(store.protocol, str) else store.protocol)


def _put(file: Path, target: Url, shown: Url | None = None) -> None:
    with target.access() as (_, path), (shown or target).access() as (store, _):
        store.put_file(str(file), path, **({"method": "put"} if target.is_web else {}))


def _transfer(source: Url, target: Url) -> None:
    """Give `target` the content of `source` in one step. `source` may or may not be left."""
    with source.access() as (_, old), target.access() as (store, new):
        (store.cp_file if _is_object_store(target) else store.mv)(old, new)


def _discard(file: Url) -> None:
    with contextlib.suppress(FileError):  # The error that led here says more.
        file.unlink(missing_ok=True)
