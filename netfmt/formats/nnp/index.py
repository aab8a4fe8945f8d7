"""The index that netfmt adds to an archive: where each tensor lies, and its checksum."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np
from isal.isal_zlib import crc32, crc32_combine

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.io import raw
from netfmt.io.files import Source
from netfmt.io.threads import Helper
from netfmt.io.zip_reader import Member
from netfmt.model.model import SolverState
from netfmt.model.tensors import Array, LazyTensor, Tensor, Tensors

if TYPE_CHECKING:
    from netfmt.formats.nnp.hdf5_writer import Place
    from netfmt.io.zip_writer import WrittenMember

_Type = tuple[tuple[int, ...], np.dtype[Any], int]  # shape, dtype and size in bytes
_WORTH_A_THREAD = 4 << 20
FORMAT_VERSION = 1
_DTYPES = {dtype.str: dtype for dtype in raw.STORED_DTYPES}

# What the index says about one member. docs/format.md lists the keys.
Entry = dict[str, Any]


def encoded(document: Mapping[str, Any]) -> bytes:
    text = json.dumps({"format_version": FORMAT_VERSION, **document}, separators=(",", ":")).encode()
    limits.check("the size of the index or the metadata", len(text), limits.HEADER_BYTES)
    return text


def stamp(content: "Member | WrittenMember") -> Entry:
    return {"size": content.size, "crc32": content.crc}


def tensor_entry(
    tensors: Sequence[tuple[str, Tensor]], places: "Mapping[str, Place]", written: "WrittenMember"
) -> Entry:
    """Columns, with each distinct dtype and shape written once: JSON of that form parses fastest."""
    types: dict[tuple[np.dtype[Any], tuple[int, ...]], int] = {}
    return stamp(written) | {
        "names": [name for name, _ in tensors],
        "type_numbers": [types.setdefault((raw.stored_dtype(t), t.shape), len(types)) for _, t in tensors],
        "types": [{"dtype": dtype.str, "shape": shape} for dtype, shape in types],
        "offsets": [places[name][0] for name, _ in tensors],
        "checksums": [written.checksums[places[name][1]] for name, _ in tensors],
    }


class Index:
    """What an archive's index says. An archive without one has an index that describes nothing."""

    def __init__(self, member: Member | None) -> None:
        self._label = member.label if member else ""
        self._document = _decoded(member) if member else {"members": {}}

    def describes(self, name: str, member: Member) -> bool:
        """False once someone has edited the member."""
        with _interpreting(self._label):
            return bool(stamp(member).items() <= self._document["members"].get(name, {}).items())

    def parameters(self, name: str, member: Member, mmap: bool) -> Tensors:
        with _interpreting(self._label):
            entry = self._document["members"][name]
            tensors = _tensors(entry, member, mmap)
            return Tensors.adopting(tensors, tensors.keys() & entry["frozen"])

    def states(self, name: str, member: Member, mmap: bool) -> dict[str, SolverState]:
        with _interpreting(self._label):
            entry = self._document["members"][name]
            states = {owner: SolverState(int(t)) for owner, t in entry["steps"].items()}
            for path, tensor in _tensors(entry, member, mmap).items():
                owner, _, key = path.rpartition("/")
                states[owner].tensors[key] = tensor
        return states


def metadata_in(member: Member) -> tuple[dict[str, str], dict[str, str]]:
    """The user's metadata, and the dtypes of the model's inputs and outputs."""
    document = _decoded(member)
    with _interpreting(member.label):
        metadata, dtypes = document["metadata"], document["dtypes"]
        if not all(isinstance(value, str) for value in (*metadata.values(), *dtypes.values())):
            raise TypeError("its values must be strings")
        return metadata, {name: np.dtype(dtype).name for name, dtype in dtypes.items()}


def _tensors(entry: Entry, member: Member, mmap: bool) -> dict[str, Tensor]:
    names, offsets, checksums = entry["names"], entry["offsets"], entry["checksums"]
    types = [_type(member, **description) for description in entry["types"]]
    layouts = [types[number] for number in entry["type_numbers"]]
    is_typed = set(map(type, names)) <= {str} and set(map(type, offsets)) <= {int}
    if not is_typed or not len(set(names)) == len(layouts) == len(offsets) == len(checksums):
        raise ValueError("its columns do not match")
    if sum(size for _, _, size in layouts) > member.size:
        raise ValueError(f'its tensors are larger than "{member.name}"')

    ahead = raw.ReadAhead(member.content)

    def read(position: int) -> Array:
        shape, dtype, size = layouts[position]
        if size > ahead.SMALL_BYTES or mmap:
            array, checksum = _read_with_checksum(member.content(), offsets[position], layouts[position], mmap)
        else:
            array = ahead.array(offsets[position], shape, dtype, size)
            checksum = crc32(array)
        if checksum != checksums[position]:
            raise FormatError(
                f'{member.label}: "{names[position]}" is damaged: its checksum is wrong. Get a fresh copy'
            )
        return array

    # MethodType binds an argument as functools.partial does, but makes one object for each tensor instead of three.
    return {
        name: LazyTensor(shape, dtype, MethodType(read, position))
        for position, (name, (shape, dtype, _)) in enumerate(zip(names, layouts, strict=True))
    }


def _read_with_checksum(source: Source, offset: int, layout: _Type, mmap: bool) -> tuple[Array, int]:
    shape, dtype, size = layout
    if mmap or size < _WORTH_A_THREAD or not source.handle.is_on_disk:
        array = raw.read_array(source, offset, shape, dtype, mmap, "a tensor")
        return array, crc32(array)
    array = np.empty(shape, dtype)
    data, half = array.reshape(-1).view(np.uint8).data, size // 2

    def fill(start: int, end: int) -> int:
        source.read_into(offset + start, data[start:end], "a tensor")
        return crc32(data[start:end])

    with Helper() as helper:
        helper.start(partial(fill, half, size))
        return array, crc32_combine(fill(0, half), helper.result(), size - half)


def _type(member: Member, dtype: str, shape: list[int]) -> _Type:
    return tuple(shape), _DTYPES[dtype], raw.checked_size(f"{member.label}: a tensor", shape, _DTYPES[dtype])


def _decoded(member: Member) -> dict[str, Any]:
    """The content of one of netfmt's own JSON members."""
    limits.check(f"{member.label}: the size", member.size, limits.HEADER_BYTES)
    with _interpreting(member.label):
        document: dict[str, Any] = json.loads(member.read())
        if (version := document["format_version"]) != FORMAT_VERSION:
            raise FormatError(
                f"{member.label}: has format version {version!r}, and this netfmt reads version {FORMAT_VERSION}. "
                "Upgrade netfmt"
            )
    return document


@contextlib.contextmanager
def _interpreting(label: str) -> Iterator[None]:
    """Report JSON of the wrong form, which only an edit can cause."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{label}: is not as netfmt writes it ({error!r}). Remove that member") from error
