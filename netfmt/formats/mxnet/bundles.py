"""Archives that hold a checkpoint: SageMaker's model.tar.gz, a zip, or Model Server's .mar.

No member is ever given a path on disk.
"""

import gzip
import re
import shutil
import tarfile
import tempfile
import zlib
from pathlib import PurePosixPath

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.io import zip_reader
from netfmt.io.files import Source, reporting

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_TAR_MARK = slice(257, 262)
_WANTED = (".json", ".params", ".nd")
_OF_A_CHECKPOINT = re.compile(r"((^|[-/])symbol\.json|\.params|\.nd)$")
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
    if head.startswith(_ZIP):
        return any(_OF_A_CHECKPOINT.search(member.name) for member in zip_reader.members_of(source))
    try:
        return head.startswith(_GZIP) and zlib.decompressobj(wbits=31).decompress(head, 512)[_TAR_MARK] == b"ustar"
    except zlib.error:
        return False


def members_of(source: Source) -> dict[str, Source]:
    """The members that can be part of a checkpoint, by path.

    SageMaker's own algorithms put a zip of them, under a name with no suffix, inside the tar file.
    """
    if source.head().startswith(_ZIP):
        return _zip_members(source)
    members = _tar_members(source)
    own = {path: member for path, member in members.items() if _is_wanted(path)}
    if any(not path.endswith(".json") for path in own):
        return own
    zips = {path: member for path, member in members.items() if path not in own}
    return own | {f"{path}/{name}": inner for path, each in zips.items() for name, inner in _zip_members(each).items()}


def _is_wanted(path: str) -> bool:
    """SageMaker's factorization machines call their array file "params"."""
    return (path.endswith(_WANTED) or PurePosixPath(path).name == "params") and not zip_reader.is_junk(path)


def _zip_members(source: Source) -> dict[str, Source]:
    members = [member for member in zip_reader.members_of(source) if _is_wanted(member.name)]
    for member in members:
        member.verify()
    contents = {member.name: member.content() for member in members}
    return {path: content.window(0, content.size, f"{source.name}/{path}") for path, content in contents.items()}


def _tar_members(source: Source) -> dict[str, Source]:
    """Those that are wanted and those that are zips, as windows on one nameless temporary file."""
    places = {}
    with reporting(source.name), tempfile.TemporaryFile() as spool, _BoundedGzip(fileobj=source.stream()) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                inflated = 0
                for number, member in enumerate(archive, 1):
                    inflated += member.size
                    limits.check(f"{source.name}: the number of members", number, limits.MEMBERS)
                    limits.check_inflation(source.name, inflated, source.size)
                    path = str(PurePosixPath(member.name))
                    if member.isfile() and (file := archive.extractfile(member)):
                        stream.allow(member.size)
                        if (head := file.read(len(_ZIP))) == _ZIP or _is_wanted(path):
                            places[path] = spool.tell(), member.size
                            spool.write(head)
                            shutil.copyfileobj(file, spool, _CHUNK)
                    stream.allow(0)
            stream.allow(0)
            stream.read(_CHUNK)  # gzip compares its checksum on reaching the end
        except RecursionError:  # tarfile calls itself for each header that only extends the next
            raise FormatError(f"{source.name}: is damaged: it has a long chain of extended headers") from None
        except (
            tarfile.TarError,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
            ValueError,
            IndexError,
            OverflowError,
        ) as error:
            raise FormatError(f"{source.name}: is damaged: {error}. Was the download cut short?") from None
        spool.seek(0)
        whole = Source.open(spool)
    return {path: whole.window(*place, f"{source.name}/{path}") for path, place in places.items()}
