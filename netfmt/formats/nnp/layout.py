"""The names of an archive's members, and what each name means."""

import posixpath
from collections.abc import Sequence
from urllib.parse import quote, unquote

from netfmt.io.zip_reader import Member, is_safe_name

VERSION_MEMBER = "nnp_version.txt"
GRAPH_MEMBER = "network.nntxt"
PROTOBUF_STATE_MEMBER = "optimizer.protobuf.optimizer"
INDEX_MEMBER = "netfmt/index.json"
GRAPH_COPY_MEMBER = "netfmt/network.pb"
METADATA_MEMBER = "netfmt/metadata.json"
OWN_MEMBERS = (VERSION_MEMBER, METADATA_MEMBER, GRAPH_COPY_MEMBER, INDEX_MEMBER)

# The key in `Model.solver_states` for state that names no optimizer and fits none.
UNNAMED_OPTIMIZER = "optimizer"

TEXT_EXTENSIONS = (".nntxt", ".prototxt")
_MODEL_EXTENSIONS = (*TEXT_EXTENSIONS, ".protobuf", ".h5", ".optimizer")
_HDF5_STATE_ENDING = "_optimizer.h5.optimizer"
_ESCAPED_FOLDER = "netfmt/members/"


def is_model_member(name: str) -> bool:
    return name.lower().endswith(_MODEL_EXTENSIONS)


def relative(members: Sequence[Member]) -> list[tuple[str, Member]]:
    """Members by their names within the folder that the model is in, if the archive was zipped from one."""
    shared = posixpath.commonprefix([member.name for member in members if is_model_member(member.name)])
    folder = shared[: shared.rfind("/") + 1]
    return [(member.name.removeprefix(folder), member) for member in members]


def rank(name: str) -> tuple[int, str]:
    """A key that sorts members as nnabla and netfmt write them."""
    endings = (VERSION_MEMBER, *_MODEL_EXTENSIONS)
    usual = next((place for place, ending in enumerate(endings) if name.lower().endswith(ending)), len(endings))
    return (len(endings) + OWN_MEMBERS.index(name) if name in OWN_MEMBERS[1:] else usual), name


def state_member(optimizer: str, solver_type: str) -> str:
    return f"{optimizer}_{solver_type if solver_type.isalnum() else 'Solver'}{_HDF5_STATE_ENDING}"


def optimizer_of(member: str) -> str | None:
    """The optimizer that an HDF5 state member is named after."""
    return member.rsplit("_", 2)[0] if member.lower().endswith(_HDF5_STATE_ENDING) else None


def _breaks_nnabla(name: str) -> bool:
    """Whether nnabla would parse an extra member: it takes any part of an extension that it knows for the whole."""
    extension = posixpath.splitext(name)[1].lower()
    return any(known.startswith(extension) for known in (*_MODEL_EXTENSIONS, ".nnp"))


def flat_name(name: str) -> str:
    """Any name as one harmless file name with the same ending."""
    return "_" + quote(name, safe="")


def escape_member_name(name: str) -> str:
    """The name under which an extra member is stored: its own, unless that is taken or would do harm."""
    if _breaks_nnabla(name) or not is_safe_name(name) or name in OWN_MEMBERS or name.startswith(_ESCAPED_FOLDER):
        return _escaped(name)
    return name


def moved_aside(name: str) -> str:
    """Another name for a member, from which packing gives the same model."""
    return flat_name(name) if is_model_member(name) else _escaped(name)


def _escaped(name: str) -> str:
    return f"{_ESCAPED_FOLDER}{flat_name(name)}.bin"


def unescape_member_name(name: str) -> str:
    is_escaped = name.startswith(f"{_ESCAPED_FOLDER}_") and name.endswith(".bin")
    return unquote(name.removeprefix(f"{_ESCAPED_FOLDER}_").removesuffix(".bin")) if is_escaped else name
