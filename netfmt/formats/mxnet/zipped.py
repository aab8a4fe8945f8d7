"""The zip of .npy files that MXNet 2 writes in the place of an array file."""

from collections.abc import Mapping

from netfmt.errors import FormatError
from netfmt.formats.mxnet.records import Record
from netfmt.formats.mxnet.sparse import densified
from netfmt.io.files import Source
from netfmt.io.npy import read_npy
from netfmt.io.zip_reader import Member, first_name, members_of
from netfmt.model.tensors import LazyTensor

_SPARSE_PARTS = ("data", "indptr", "indices", "shape", "format")


def is_array_zip(source: Source) -> bool:
    """Only the file's name or the keys' roles tell it from any other .npz."""
    first = first_name(source) or ""
    return first.endswith(".npy") and (source.name.endswith((".params", ".nd")) or first.startswith(("arg:", "aux:")))


def read_zip(source: Source, mmap: bool) -> list[Record]:
    members = {member.name.removesuffix(".npy"): member for member in members_of(source)}
    tensors = {}
    for name, member in members.items():
        key, _, part = name.rpartition("/")
        if part not in _SPARSE_PARTS or f"{key}/format" not in members:
            tensors[name] = read_npy(member, mmap)
        elif key not in tensors:
            tensors[key] = _sparse(f'{source.name}: "{key}"', key, members)
    return [Record(key, tensor) for key, tensor in tensors.items()]


def _sparse(where: str, key: str, members: Mapping[str, Member]) -> LazyTensor:
    parts = {
        part: read_npy(members[name], False) for part in _SPARSE_PARTS[:-1] if (name := f"{key}/{part}") in members
    }
    if not {"data", "indices", "shape"} <= parts.keys() or parts["shape"].dtype.kind != "i":
        raise FormatError(f"{where} is sparse, but lacks its data, indices or shape. The file is damaged")
    shape = tuple(parts.pop("shape").read().ravel().tolist())
    return densified(where, shape, *parts.values())
