"""Tells nnabla's four kinds of file apart by their content."""

import enum
import itertools
import re

from netfmt.errors import FormatError
from netfmt.formats.nnp.hdf5_encoding import HDF5_SIGNATURE
from netfmt.formats.nnp.layout import VERSION_MEMBER, is_model_member
from netfmt.io.files import Source
from netfmt.io.zip_reader import first_name, is_junk, members_of
from netfmt.schema import messages as pb
from netfmt.schema import wire

_ROOT_FIELD = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*(?:version\s*:\s*["\']|(?:global_config|training_config|network|parameter|dataset'
    rb"|optimizer|monitor|executor)\s*:?\s*[{<\[])",
    re.MULTILINE,
)
_COMMENT_BYTES = 1 << 20  # How far down the first field may be.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class Kind(enum.Enum):
    ARCHIVE = "nnabla archive"
    HDF5 = "nnabla HDF5 file"
    TEXT = "nnabla text file"
    BINARY = "nnabla protobuf file"


def kind_of(source: Source) -> Kind | None:
    if (first := first_name(source)) is not None:
        return Kind.ARCHIVE if _is_archive(source, first) else None
    head = source.head()
    if head.startswith(HDF5_SIGNATURE):
        return Kind.HDF5
    if not _CONTROL_BYTE.search(head) and _ROOT_FIELD.search(source.head(_COMMENT_BYTES)):
        return Kind.TEXT
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and _ROOT_FIELD.search(head[2:].replace(b"\0", b"")):
        raise FormatError(f"{source.name}: is UTF-16 text, which nnabla does not read. Save it as UTF-8")
    return Kind.BINARY if binary_root(source) else None


def binary_root(source: Source) -> str | None:
    """The name of the message that a binary file holds: the usual root, or the Optimizer of `Solver.save_states`."""
    try:
        fields = list(itertools.islice(wire.fields_of(source.stream(), source.size), 3))
    except ValueError:
        return None
    numbers = {field.number for field in fields}
    if not fields or any(field.kind != wire.SIZED for field in fields):
        return None
    if numbers <= {1, 2}:  # Many other files start like these two fields.
        return "NNablaProtoBuf" if 2 in numbers and fields[-1].end == source.size else None
    if numbers <= {pb.Optimizer.DESCRIPTOR.fields_by_name[name].number for name in ("name", "solver")}:
        return "Optimizer"
    return "NNablaProtoBuf" if numbers <= set(pb.NNablaProtoBuf.DESCRIPTOR.fields_by_number) else None


def _is_archive(source: Source, first: str) -> bool:
    if not is_junk(first) and (first == VERSION_MEMBER or is_model_member(first)):
        return True
    names = [member.name for member in members_of(source)]
    if any(map(is_model_member, names)):
        return True
    if nested := [name for name in names if name.lower().endswith(".nnp")]:
        raise FormatError(f'{source.name}: is a zip file around the archive "{nested[0]}". Unzip it first')
    return False
