"""The model.tar.gz that SageMaker writes. No member is ever given a path on disk."""

import gzip
import shutil
import tarfile
import tempfile
import zlib
from pathlib import PurePosixPath

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.io.files import Source, reporting

_GZIP = b"\x1f\x8b"
_TAR_MARK = slice(257, 262)
_WANTED = (".json", ".params", ".nd")
_CHUNK = 1 << 20


class _BoundedGzip(gzip.GzipFile):
    """tarfile gathers a long name in memory, at whatever size its header claims, so each member has an allowance."""

    _asked, _allowed = 0, _CHUNK

    def allow(self, size: int) -> None:
        """Let `size` bytes of data, and one header, be read from here."""
        self._asked, self._allowed = 0, size + _CHUNK

    def read(self, size: int | None = -1) -> bytes:
        self._asked += size or 0
        limits.check("the size of a tar header", self._asked, self._allowed)
        return super().read(size)


def is_bundle(source: Source) -> bool:
    head = source.head(4096)
    try:
        return head.startswith(_GZIP) and zlib.decompressobj(wbits=31).decompress(head, 512)[_TAR_MARK] == b"ustar"
    except zlib.error:
        return False


def members_of(source: Source) -> dict[str, Source]:
    """The members that can be part of a checkpoint, by path, as windows on one nameless temporary file."""
    places = {}
    with reporting(source.name), tempfile.TemporaryFile() as spool, _BoundedGzip(fileobj=source.stream()) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                inflated = 0
                for number, member in enumerate(archive, 1):
                    inflated += member.size
                    limits.check(f"{source.name}: the number of members", number, limits.MEMBERS)
                    limits.check_inflation(source.name, inflated, source.size)
                    path = PurePosixPath(member.name)
                    wanted = member.isfile() and path.suffix in _WANTED and not path.name.startswith("._")
                    if wanted and (file := archive.extractfile(member)):
                        places[str(path)] = spool.tell(), member.size
                        stream.allow(member.size)
                        shutil.copyfileobj(file, spool, _CHUNK)
                    stream.allow(0)
            stream.allow(0)
            stream.read(_CHUNK)  # gzip compares its checksum on reaching the end
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise FormatError(f"{source.name}: is damaged: {error}. Was the download cut short?") from None
        spool.seek(0)
        whole = Source.open(spool)
    return {path: whole.window(*place, f"{source.name}/{path}") for path, place in places.items()}
