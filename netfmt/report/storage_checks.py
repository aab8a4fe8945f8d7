"""Checks of how an nnabla file is stored, for what netfmt reads and real nnabla does not."""

import posixpath
import zipfile
from collections.abc import Iterator

import h5py
from google.protobuf.message import DecodeError

from netfmt.formats.nnp import layout
from netfmt.formats.nnp.binary_reader import read_binary
from netfmt.formats.nnp.hdf5_reader import read_hdf5
from netfmt.formats.nnp.kinds import Kind, binary_root, kind_of
from netfmt.formats.nnp.scopes import confusable
from netfmt.io.files import Source
from netfmt.io.zip_reader import is_junk, members_of
from netfmt.message.loops import stored_arguments
from netfmt.model.tensors import Tensors
from netfmt.report.findings import Finding, about
from netfmt.schema import messages as pb

_BOM = b"\xef\xbb\xbf"


def check_storage(source: Source) -> Iterator[Finding]:
    """`source` is a file that netfmt has read without error."""
    if kind_of(source) is not Kind.ARCHIVE:
        yield from _content(source, in_archive=False)
        return
    entries = zipfile.ZipFile(source.stream()).infolist()
    parsed = (entry.filename for entry in entries if _is_mistaken(entry.filename))
    yield from about(parsed, "error", "nnabla", "nnabla takes extra members for a part of the model, and fails on them")
    packed = (entry.filename for entry in entries if entry.compress_type > zipfile.ZIP_DEFLATED)
    yield from about(packed, "warning", "nnabla", "nnabla's C++ runtime cannot inflate bzip2 or LZMA members")
    members = [member for member in members_of(source) if layout.is_model_member(member.name)]
    capitals = (member.name for member in members if not posixpath.splitext(member.name)[1].islower())
    yield from about(capitals, "error", "nnabla", "nnabla passes over members whose extension is not in lower case")
    for member in members:
        yield from _content(member.content(), in_archive=True)


def _is_mistaken(name: str) -> bool:
    """nnabla goes by a member's extension alone. Those that mislead it are the ones that netfmt renames."""
    plain = f"member{posixpath.splitext(name)[1]}"
    return layout.escape_member_name(plain) != plain and (is_junk(name) or not layout.is_model_member(name))


def _content(source: Source, in_archive: bool) -> Iterator[Finding]:
    kind = kind_of(source)
    if kind is Kind.HDF5:
        yield from _hdf5(source)
    elif kind is Kind.BINARY and binary_root(source) != "Optimizer":
        yield from _binary_graph(source, in_archive)
    elif source.head().startswith(_BOM):
        yield Finding("error", "nnabla", f"{source.name}: nnabla fails on the byte order mark at its start")


def _hdf5(source: Source) -> Iterator[Finding]:
    content = read_hdf5(source, False, None)
    if not isinstance(content, Tensors):
        message = "from HDF5, nnabla gives a parameter the solver state of another whose name starts with its own"
        yield from about(confusable(content), "error", "nnabla", message)
        return
    unmarked, unnumbered, compressed = [], [], []
    with h5py.File(source.stream(), "r") as file:
        for name in content:
            dataset = file[name]
            if "need_grad" not in dataset.attrs:
                unmarked.append(name)
            if "index" not in dataset.attrs:
                unnumbered.append(name)
            if dataset.compression:
                compressed.append(name)
    yield from about(unmarked, "error", "nnabla", "nnabla fails on datasets with no need_grad attribute")
    if len(unnumbered) < len(content):
        yield from about(unnumbered, "error", "nnabla", "nnabla fails if only some datasets lack an index")
    yield from about(compressed, "warning", "nnabla", "nnabla's C++ runtime reads compressed data as zeros")


def _binary_graph(source: Source, in_archive: bool) -> Iterator[Finding]:
    ours, _ = read_binary(source, False, None)
    if not ours.network:
        return
    if in_archive:
        yield Finding("warning", "nnabla", f"{source.name}: nnabla's C++ runtime reads no binary graph")
    try:
        is_misread = _arguments(pb.NNablaProtoBuf.FromString(source.read())) != _arguments(ours)
    except DecodeError:
        is_misread = True
    if is_misread:
        message = f"{source.name}: has the field numbers of an older release, so nnabla 1.39 misreads it"
        yield Finding("warning", "nnabla", message)


def _arguments(proto: "pb.NNablaProtoBuf") -> str:
    """As text, in which NaN equals NaN."""
    return repr([stored_arguments(function) for network in proto.network for function in network.function])
