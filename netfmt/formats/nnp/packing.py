"""An archive's members as the files of a folder, and back."""

import contextlib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import IO

from netfmt.errors import UsageError
from netfmt.formats.nnp import layout
from netfmt.formats.nnp.kinds import Kind, kind_of
from netfmt.formats.nnp.reading import Reader
from netfmt.io import raw
from netfmt.io.files import Source, replacing
from netfmt.io.locations import Location
from netfmt.io.zip_reader import Member, is_junk, is_safe_name, members_of
from netfmt.io.zip_writer import writing_zip


def unpacked_members(source: Source) -> dict[str, Member]:
    """The members by relative paths, none of which leads out of a folder. Call `verify` before using `content`."""
    if kind_of(source) is not Kind.ARCHIVE:
        raise UsageError(f"{source.name}: is not a .nnp archive, so it has no members")
    members = {}
    for stored_name, member in layout.relative(members_of(source)):
        name = layout.unescape_member_name(stored_name)
        if stored_name != name and (layout.is_model_member(name) or name in layout.OWN_MEMBERS):
            name = stored_name  # It would pass for a part of the model.
        if not is_safe_name(name):
            name = layout.flat_name(name) if layout.is_model_member(name) else layout.escape_member_name(name)
        members[name] = member
    # A zip can hold "a" beside "a/b", and a folder cannot.
    folders = {str(folder) for name in members for folder in PurePosixPath(name).parents}
    return {layout.moved_aside(name) if name in folders else name: member for name, member in members.items()}


def pack_members(files: Mapping[str, Location], destination: Location | IO[bytes], label: str) -> None:
    """Zip files as they are, by relative path. Nothing is written unless the result reads. `label` names the folder."""
    names = sorted((name for name in files if not is_junk(name)), key=layout.rank)
    if not any(map(layout.is_model_member, names)):
        raise UsageError(f"{label}: holds no .nntxt, .prototxt, .protobuf or .h5 file to pack")
    with replacing(destination, durable=True) as file:
        with writing_zip(file) as archive:
            for name in names:
                is_extra = not (layout.is_model_member(name) or name in layout.OWN_MEMBERS)
                stored_name = layout.escape_member_name(layout.unescape_member_name(name)) if is_extra else name
                archive.add(stored_name, raw.pieces_of(Source.open(files[name])))
        with contextlib.closing(Source.open(file)) as packed:
            Reader([packed.window(0, packed.size, label)], mmap=False)
