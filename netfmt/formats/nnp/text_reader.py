"""Reads protobuf's text format.

Text with one field on each line, as nnabla and netfmt write it, is translated straight to the wire format, which is
several times as fast as the library's parser. Any other text, and every syntax error, is left to the library.
"""

import codecs
import io
import re
import struct
from typing import Any, NamedTuple

from google.protobuf import text_encoding, text_format
from google.protobuf.message import DecodeError

from netfmt import limits
from netfmt.errors import FormatError, LimitError, option
from netfmt.schema import messages as pb
from netfmt.schema import wire

_LINE = re.compile(
    rb'\s*+(?:([A-Za-z_]\w*+)\s*+(?::\s*+("[^"\\]*+(?:\\.[^"\\]*+)*+"|[-+.\w]++)|:?\s*+\{)|(\}))?\s*+(?:#.*+\s*+)?'
)
_INTEGER = re.compile(rb"-?(?:0|[1-9]\d{0,17})")
_REAL = re.compile(rb"-?(?:(?:0|[1-9]\d*+)(?:\.\d*+)?(?:e[-+]?\d++)?|inf)|nan")
_REMEMBERED_LINES = 4096
_UNSEEN = b"unseen"
_BACKSLASH = ord("\\")
_HIGH_ESCAPE = re.compile(rb"\\[23x]")
_STRING = re.compile(rb'"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"')


class _IrregularError(Exception):
    """The text needs the library's parser."""


class _Opening(NamedTuple):
    """A line that opens a message. An unknown message has no tag."""

    tag: bytes
    scope: "_Scope"


def as_utf8(data: bytes, encoding: str, label: str) -> bytes:
    """Text in UTF-8, whether its other characters stand as they are or as escapes. What is UTF-8 already stays."""

    def recoded(text: bytes) -> bytes:
        try:
            text.decode()
        except UnicodeDecodeError:
            return text.decode(encoding).encode()
        return text

    def recoded_string(string: re.Match[bytes]) -> bytes:
        if not _HIGH_ESCAPE.search(string[1]):
            return string[0]
        return b'"%s"' % text_encoding.CEscape(recoded(text_encoding.CUnescape(string[1].decode())), False).encode()

    try:
        return _STRING.sub(recoded_string, recoded(data))
    except UnicodeError as error:
        raise FormatError(f"{label}: is neither UTF-8 nor {encoding} text. Correct {option('encoding')}") from error


def _not_utf8(label: str, line: int) -> FormatError:
    return FormatError(
        f"{label}: line {line} is not UTF-8 text. Save the file as UTF-8, "
        f"or name its encoding with {option('encoding')}, such as cp932 for Shift-JIS"
    )


def parse_text(data: bytes, label: str) -> "tuple[pb.NNablaProtoBuf, list[str]]":
    """The root message, and the fields that were skipped because the schema lacks them."""
    data, translator = data.removeprefix(codecs.BOM_UTF8), _Translator(label)
    try:
        return pb.NNablaProtoBuf.FromString(translator.encode(data)), list(translator.unknown.values())
    except (_IrregularError, DecodeError, ValueError, OverflowError):
        return _parse_with_library(data, label)


def _parse_with_library(data: bytes, label: str) -> "tuple[pb.NNablaProtoBuf, list[str]]":
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(label, data.count(b"\n", 0, error.start) + 1) from error
    try:
        try:
            return text_format.Merge(text, pb.NNablaProtoBuf()), []
        except text_format.ParseError as error:
            if not (first := re.search(r'"netfmt\.(\w+)" has no field named "(.*?)"', str(error))):
                raise
            unknown = f"{first[1]}.{first[2]} on line {error.GetLine()}, and any like it further on"
        return text_format.Merge(text, pb.NNablaProtoBuf(), allow_unknown_field=True), [unknown]
    except text_format.ParseError as error:
        # The library quotes the whole line first, however long it is.
        reason = re.sub(r"^[\d: ]*('.*': )?", "", " ".join(str(error).split()))[:200]
        line = error.GetLine() or text.count("\n") + 1
        if isinstance(error.__context__, UnicodeDecodeError):
            # A string's escapes are at fault, and the library names the line of what follows the string.
            escaped = [n for n, each in enumerate(data.split(b"\n")[:line], 1) if _HIGH_ESCAPE.search(each)]
            raise _not_utf8(label, max(escaped, default=line)) from error
        raise FormatError(f"{label}: has a syntax error on line {line}: {reason}") from error
    except (ValueError, OverflowError) as error:
        raise FormatError(f"{label}: has a value that its field cannot hold: {error}") from error
    except RecursionError as error:
        raise LimitError(f"{label}: its nesting is past netfmt's limit of {limits.NESTING_DEPTH}") from error


class _Scope:
    """One type of message, and what the lines met in it mean: encoded bytes, an opening, or None for its end."""

    def __init__(self, descriptor: Any) -> None:
        self.descriptor = descriptor
        self.fields = {field.name.encode(): field for field in descriptor.fields} if descriptor else {}
        # By how a line starts, up to its quote, the tag of the string field that it gives.
        self.string_tags: dict[bytes, bytes] = {}
        self.meanings: dict[bytes, bytes | _Opening | None] = {}


class _Translator:
    def __init__(self, label: str) -> None:
        self.unknown: dict[str, str] = {}
        self._label = label
        self._scopes: dict[Any, _Scope] = {}

    def encode(self, text: bytes) -> bytes:
        scope, body = self._scope(pb.NNablaProtoBuf.DESCRIPTOR), bytearray()
        outer: list[tuple[_Scope, bytearray, bytes]] = []
        meaning: bytes | _Opening | None
        for number, line in enumerate(io.BytesIO(text), 1):
            if (meaning := scope.meanings.get(line, _UNSEEN)) is _UNSEEN:
                meaning = self._plain_string(scope, line) or self._meaning(scope, line, number)
                if len(scope.meanings) < _REMEMBERED_LINES:
                    scope.meanings[line] = meaning
            if isinstance(meaning, bytes):
                body += meaning
            elif meaning:
                outer.append((scope, body, meaning.tag))
                scope, body = meaning.scope, bytearray()
                if len(outer) > limits.NESTING_DEPTH:
                    limits.check(f"{self._label}: the nesting on line {number}", len(outer), limits.NESTING_DEPTH)
            elif outer:
                inner = body
                scope, body, tag = outer.pop()
                if tag:
                    body += tag + wire.varint(len(inner)) + inner
            else:
                raise _IrregularError
        if outer:
            raise _IrregularError
        return bytes(body)

    def _plain_string(self, scope: _Scope, line: bytes) -> bytes | None:
        """Most lines that are new differ from an earlier one only in a name."""
        parts = line.split(b'"')
        if len(parts) == 3 and parts[0] in scope.string_tags and parts[2].isspace() and _BACKSLASH not in parts[1]:
            return scope.string_tags[parts[0]] + wire.varint(len(parts[1])) + parts[1]
        return None

    def _meaning(self, scope: _Scope, line: bytes, number: int) -> bytes | _Opening | None:
        if not (match := _LINE.fullmatch(line)):
            raise _IrregularError
        name, value, closing = match.groups()
        if name is None:
            return None if closing else b""
        if (field := scope.fields.get(name)) is None:
            if scope.descriptor:
                unknown = f"{scope.descriptor.name}.{name.decode()}"
                self.unknown.setdefault(unknown, f"{unknown} on line {number}")
            return b"" if value else _Opening(b"", self._scope(None))
        if value and field.type == field.TYPE_STRING and len(scope.string_tags) < _REMEMBERED_LINES:
            scope.string_tags[line[: match.start(2)]] = wire.tag(field.number, wire.SIZED)
        if value:
            return _encoded(field, value)
        if field.message_type is None:
            raise _IrregularError
        return _Opening(wire.tag(field.number, wire.SIZED), self._scope(field.message_type))

    def _scope(self, descriptor: Any) -> _Scope:
        if descriptor not in self._scopes:
            self._scopes[descriptor] = _Scope(descriptor)
        return self._scopes[descriptor]


def _encoded(field: Any, value: bytes) -> bytes:
    kind = field.type
    if kind == field.TYPE_STRING and value.startswith(b'"'):
        text = value[1:-1]
        return wire.sized(field.number, text_encoding.CUnescape(text.decode()) if b"\\" in text else text)
    if kind == field.TYPE_FLOAT and _REAL.fullmatch(value):
        return wire.tag(field.number, wire.FIXED32) + struct.pack("<f", float(value))
    if kind == field.TYPE_DOUBLE and _REAL.fullmatch(value):
        return wire.tag(field.number, wire.FIXED64) + struct.pack("<d", float(value))
    if kind == field.TYPE_BOOL and value in (b"true", b"false"):
        return wire.tag(field.number, wire.VARINT) + wire.varint(value == b"true")
    fits = kind == field.TYPE_INT64 or (kind == field.TYPE_UINT32 and value.isdigit() and int(value) < 1 << 32)
    if fits and _INTEGER.fullmatch(value):
        return wire.tag(field.number, wire.VARINT) + wire.varint(int(value))
    raise _IrregularError
