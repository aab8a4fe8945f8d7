"""An archive's members as the files of a folder, and back."""

from collections.abc import Mapping
from pathlib import Path

from netfmt.errors import UsageError
from netfmt.formats.nnp import layout
from netfmt.formats.nnp.kinds import Kind, kind_of
from netfmt.formats.nnp.reading import Reader
from netfmt.io import raw
from netfmt.io.files import Destination, Source, replacing
from netfmt.io.zip_reader import Member, is_junk, is_safe_name, members_of
from netfmt.io.zip_writer import writing_zip


def unpacked_members(source: Source) -> dict[str, Member]:
    """The members by relative paths, none of which leads out of a folder. Call `verify` before using `content`."""
    if kind_of(source) is not Kind.ARCHIVE:
        raise UsageError(f"{source.name}: is not a .nnp archive, so it has no members")
    members = {}
    for stored_name, member in layout.relative(members_of(source)):
        name = layout.unsheltered(stored_name)
        if stored_name != name and (layout.is_model_member(name) or name in layout.OWN_MEMBERS):
            name = stored_name  # It would pass for a part of the model.
        if not is_safe_name(name):
            name = layout.defused(name) if layout.is_model_member(name) else layout.escape_member_name(name)
        members[name] = member
    return members


def pack_members(files: Mapping[str, Path], destination: Destination, label: str, *, durable: bool = True) -> None:
    """Zip files as they are, by relative path. Nothing is written unless the result reads. `label` names the folder."""
    names = sorted((name for name in files if not is_junk(name)), key=layout.rank)
    if not any(map(layout.is_model_member, names)):
        raise UsageError(f"{label}: holds no .nntxt, .prototxt, .protobuf or .h5 file to pack")
    with replacing(destination, durable=durable) as file:
        with writing_zip(file) as archive:
            for name in names:
                is_extra = not (layout.is_model_member(name) or name in layout.OWN_MEMBERS)
                stored_name = layout.escape_member_name(layout.unsheltered(name)) if is_extra else name
                archive.add(stored_name, raw.pieces_of(Source.open(files[name])))
        packed = Source.open(file)
        Reader([packed.window(0, packed.size, label)], mmap=False)
