"""The members of a zip file, each a window on the file or inflated once."""

import contextlib
import os
import re
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from isal.isal_zlib import crc32, crc32_combine

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.io.files import Source
from netfmt.io.threads import Helper

LOCAL_SIGNATURE = b"PK\x03\x04"
UTF8_FLAG = 0x800
_ENCRYPTED_FLAG = 0x1
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END_RECORD_BYTES = 22
_JUNK_NAMES = (".ds_store", "thumbs.db", "desktop.ini")
_SMALL_BYTES = 1 << 20
_SPAN_BYTES = 16 << 20


class Member:
    """One file in a zip. `name` is its path with slashes, and `label` names it in messages."""

    def __init__(
        self, archive: Source, directory: zipfile.ZipFile, entry: zipfile.ZipInfo, encoding: str | None
    ) -> None:
        self._archive, self._directory, self._entry = archive, directory, entry
        self._raw_name = entry.orig_filename.encode("utf-8" if entry.flag_bits & UTF8_FLAG else "cp437")
        self.exact_name = _decoded_name(self._raw_name, encoding)
        self.name = self.exact_name.replace("\\", "/")  # Older Windows tools write backslashes.
        self.label = f"{archive.name}: {self.name}"
        self.size, self.stored_size, self.crc = entry.file_size, entry.compress_size, entry.CRC
        self._content: Source | None = None
        self._verified = False
        self._lock = threading.RLock()

    @property
    def is_junk(self) -> bool:
        """An array in an .npz is never junk, even if its key is "._b"."""
        if not is_junk(self.name):
            return False
        return not (self.exact_name.endswith(".npy") and self.head(6) == b"\x93NUMPY")

    def stored(self) -> Source:
        """The bytes as the zip has them, once the member's own header agrees with the directory."""
        if self._entry.flag_bits & _ENCRYPTED_FLAG:
            raise FormatError(f"{self.label}: is encrypted. Unzip it with its password first")
        start = self._entry.header_offset
        header = self._archive.read(start, _LOCAL_HEADER.size + len(self._raw_name), f'"{self.name}"')
        signature, name_size, extra_size = _LOCAL_HEADER.unpack_from(header)
        if (signature, name_size, header[_LOCAL_HEADER.size :]) != (
            LOCAL_SIGNATURE,
            len(self._raw_name),
            self._raw_name,
        ):
            raise self._damaged("its header does not match the zip directory")
        return self._archive.window(start + len(header) + extra_size, self.stored_size, self.label)

    def content(self) -> Source:
        """The member's bytes, for a caller that has checksums of its own or will call `verify`."""
        if self._content is None:
            with self._lock:
                self._content = self._content or self.open()
        return self._content

    def preview(self) -> Source:
        """The member's bytes, to find the tensors in it. They are verified now if that is cheap."""
        if self.size <= _SMALL_BYTES:
            self.verify()
        return self.content()

    def verify(self) -> None:
        """Check the CRC of the whole member, once."""
        with self._lock:
            if not self._verified:
                self._expect_checksum(_checksum_in_parallel(self.content()))
                self._verified = True

    def read(self) -> bytes:
        data = self.open().read()
        self.expect([data])
        return data

    def head(self, size: int) -> bytes:
        """The first bytes, unverified, without inflating the rest."""
        if self._entry.compress_type == zipfile.ZIP_STORED:
            return self.open().head(size)
        return next(self._inflated(self.stored(), size), b"")

    def expect(self, buffers: Iterable[Any]) -> None:
        """Check that `buffers` make up the member's content."""
        self._expect_checksum(_checksum(buffers))

    def _expect_checksum(self, crc: int) -> None:
        if crc != self.crc:
            raise self._damaged("its checksum is wrong")

    def open(self) -> Source:
        """As `content`, but nothing keeps what was inflated."""
        content = self.stored()
        if self._entry.compress_type != zipfile.ZIP_STORED:
            content = Source.of_chunks(self._inflated(content, 1 << 18), self.size, self.label)
        if content.size != self.size:
            raise self._damaged("its size does not match the zip directory")
        return content

    def _inflated(self, stored: Source, step: int) -> Iterator[bytes]:
        import bz2
        import lzma

        # zipfile bounds what one read inflates for deflate only. Small reads bound LZMA, but not bzip2.
        method = self._entry.compress_type
        step = step if method == zipfile.ZIP_DEFLATED else min(step, 1 << 12)
        try:
            with (
                bz2.open(stored.stream()) if method == zipfile.ZIP_BZIP2 else self._directory.open(self._entry) as file
            ):
                while file.tell() <= self.size and (chunk := file.read(step)):
                    yield chunk
        except NotImplementedError as error:
            raise FormatError(f"{self.label}: cannot be inflated ({error}). Zip it again with deflate") from error
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError) as error:
            raise self._damaged(f"it cannot be inflated ({error})") from error

    def _damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self.label}: is damaged: {reason}. Get a fresh copy of the file")


def _decoded_name(name: bytes, encoding: str | None) -> str:
    """Finder writes UTF-8 without saying so. Windows writes its own code page, which the zip does not name."""
    # In Shift-JIS the second byte of a character can be that of a backslash, which must not become a folder's end.
    for candidate in ("utf-8", encoding or ("cp932" if re.search(rb"[\x81-\xfc]\\", name) else "cp437")):
        with contextlib.suppress(UnicodeError):
            return name.decode(candidate)
    return name.decode("cp437")


def _checksum(buffers: Iterable[Any]) -> int:
    crc = 0
    for buffer in buffers:
        crc = crc32(buffer, crc)
    return crc


def _checksum_in_parallel(source: Source) -> int:
    if source.size <= _SPAN_BYTES or not source.handle.is_on_disk:
        return _checksum(source.chunks())
    step = max(_SPAN_BYTES, -(-source.size // (os.cpu_count() or 1)))
    spans = [source.window(start, min(step, source.size - start), source.name) for start in range(0, source.size, step)]
    crc = 0
    with contextlib.ExitStack() as stack:
        helpers = [stack.enter_context(Helper()) for _ in spans]
        for span, helper in zip(spans, helpers):
            helper.start(partial(_checksum, span.chunks()))
        for span, helper in zip(spans, helpers):
            crc = crc32_combine(crc, helper.result(), span.size)
    return crc


def is_junk(name: str) -> bool:
    """Whether a member is a folder's own entry, or something that Finder or Explorer adds."""
    *folders, base = name.split("/")
    return not base or base.startswith("._") or base.lower() in _JUNK_NAMES or "__MACOSX" in folders


def is_safe_name(name: str) -> bool:
    """Whether a member of this name reads back under it, and unzips inside the chosen folder on any system."""
    escapes = re.search(r"^[A-Za-z]:|[\\\x00-\x1f]", name) or {"", ".", ".."} & set(name.split("/"))
    return not escapes and not is_junk(name)


def first_name(source: Source) -> str | None:
    """The name of the first member if the file starts as a zip does. A cut download still has it."""
    head = source.head()
    if len(head) < _LOCAL_HEADER.size or not head.startswith(LOCAL_SIGNATURE):
        return None
    return head[_LOCAL_HEADER.size :][: _LOCAL_HEADER.unpack_from(head)[1]].decode(errors="replace")


def members_of(source: Source, encoding: str | None = None) -> list[Member]:
    """Every member but the junk, in the directory's order. `encoding` is that of names that are not UTF-8."""
    count = _member_count(source)
    try:
        directory = zipfile.ZipFile(source.stream())
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, OverflowError, struct.error) as error:
        raise FormatError(f"{source.name}: its zip directory is damaged ({error}). Get a fresh copy") from error
    members = [Member(source, directory, entry, encoding) for entry in directory.infolist()]
    # One wrong length in the directory hides the entries after it, and zipfile does not notice.
    if len(members) != count:
        raise FormatError(f"{source.name}: its zip directory is damaged: it lists {len(members)} of {count} members")
    # In a cut file, the last directory can be that of a zip inside it.
    if all(entry.header_offset for entry in directory.infolist()) and first_name(source) is not None:
        raise _cut_short(source)
    limits.check_inflation(source.name, sum(member.size for member in members), source.size)
    for member in members:
        if is_junk(member.name):
            member.stored()  # Damage to a name must not pass for junk.
    return [member for member in members if not member.is_junk]


def _member_count(source: Source) -> int:
    """The number of members that the end record states, within the limits."""
    for reach in (128, 128 + 0xFFFF):  # A comment may follow the record.
        tail = source.read(max(source.size - reach, 0))
        end = tail.rfind(b"PK\x05\x06", 0, max(len(tail) - _END_RECORD_BYTES + 4, 0))
        if end >= 76 or (end >= 0 and len(tail) == source.size):
            break
    if end < 0:
        raise _cut_short(source)
    count, directory_size = struct.unpack_from("<HI", tail, end + 10)
    if end >= 76 and tail.startswith(b"PK\x06\x06", end - 76):
        count, directory_size = struct.unpack_from("<QQ", tail, end - 44)
    limits.check(f"{source.name}: the number of members", count, limits.MEMBERS)
    limits.check(f"{source.name}: the size of the zip directory", directory_size, limits.ZIP_DIRECTORY_BYTES)
    return int(count)


def _cut_short(source: Source) -> FormatError:
    return FormatError(f"{source.name}: is a zip that ends early, at byte {source.size:,}. Was the download cut short?")
