"""An archive as a folder of files that can be edited, and back."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from netfmt.api import load, save
from netfmt.errors import FileError, FormatError, UsageError, listed
from netfmt.formats.nnp import layout
from netfmt.formats.nnp.kinds import Kind, kind_of
from netfmt.formats.nnp.packing import pack_members, unpacked_members
from netfmt.formats.nnp.text_reader import parse_text
from netfmt.formats.reading import InputShapes, Plugins, Reading
from netfmt.formats.registry import suffix_of
from netfmt.io.files import Source, replacing, scratch_folder
from netfmt.io.locations import Location, PathLike, Url, as_location, files_under, names_in, remove_folder, reporting
from netfmt.io.staging import staging
from netfmt.io.zip_reader import Member, is_junk
from netfmt.model.model import Model
from netfmt.report.outlined_model import Reportable

_LEFT_BY_EDITORS = re.compile(r"\.(git|idea|vscode)/.*|(.*/)?(.*~|\..*\.sw[a-p]|#.*#|\.#.*)")


def unpack(
    source: Reportable,
    folder: PathLike,
    *,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
) -> list[Location]:
    """Write an archive's members into a new or empty folder, and return their paths.

    Any other model, and an archive whose graph is binary, is first made into an archive with a network.nntxt.
    """
    folder = as_location("the folder", folder)
    if not isinstance(source, Model):
        reading = Reading.of(
            source,
            input_shapes=input_shapes,
            epoch=epoch,
            plugin=plugin,
            pair_by_order=pair_by_order,
            encoding=encoding,
        )
        if members := _editable_members(reading):
            with _filling(folder):
                return _extract(members, folder)
        source = reading.model()
    with _filling(folder), scratch_folder(folder if isinstance(folder, Path) else None) as scratch:
        with (scratch / "archive").open("xb") as archive:
            save(archive, source)
        return _extract(unpacked_members(Source.open(scratch / "archive")), folder)


def _editable_members(reading: Reading) -> dict[str, Member] | None:
    """The text is not parsed, so an archive with a syntax error can be unpacked and mended."""
    first, *others = reading.sources
    options = reading.options
    if others or options.weights or options.input_shapes or options.encoding or kind_of(first) is not Kind.ARCHIVE:
        return None
    members = unpacked_members(first)
    return members if any(map(_is_text, members)) else None


def _is_text(name: str) -> bool:
    return name.lower().endswith(layout.TEXT_EXTENSIONS)


def _extract(members: Mapping[str, Member], folder: Location) -> list[Location]:
    # The graph goes last, so that what a killed run leaves does not pass for a model without its weights.
    for name in sorted(members, key=_is_text):
        members[name].verify()
        if isinstance(target := folder / name, Path):
            members[name].content().copy_to(target)
        else:
            with replacing(target, durable=False) as file:
                file.writelines(members[name].content().chunks())
    return [folder / name for name in members]


@contextlib.contextmanager
def _filling(folder: Location) -> Iterator[None]:
    """Lend a folder that holds nothing, not even a link that leads out of it, and take back a failed attempt."""
    with reporting(folder):
        existed = folder.exists()
        if existed and (not folder.is_dir() or names_in(folder)):
            raise UsageError(f"{folder}: is not an empty folder. Name a new one")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield
        except BaseException:
            with contextlib.suppress(FileError):  # The error that led here says more.
                for entry in [folder / name for name in names_in(folder)] if existed else [folder]:
                    remove_folder(entry) if entry.is_dir() else entry.unlink(missing_ok=True)
            raise


def pack(folder: PathLike, destination: PathLike) -> list[Location]:
    """Make an archive of an unpacked folder, or save it in another format. Returns the files written."""
    folder, destination = as_location("the folder", folder), as_location("the file to write", destination)
    files = _files_in(folder, destination)
    for file in (files[name] for name in files if _is_text(name)):
        # Loading passes over an unknown field, but in a file just edited it is a slip that nnabla would reject.
        if unknown := parse_text(Source.open(file).read(), str(file))[1]:
            raise FormatError(f"{file}: nnabla has no field {listed(unknown)}. Correct or remove it")
    if suffix_of(str(destination)) == ".nnp":
        pack_members(files, destination, str(folder))
        return [destination]
    with staging(destination) as archive:
        pack_members(files, archive, str(folder))
        return save(destination, load(archive))


def _files_in(folder: Location, destination: Location) -> dict[str, Location]:
    with reporting(folder):
        if not folder.is_dir():
            raise UsageError(f"{folder}: is not a folder. pack takes the folder first, then the file to write")
        names = (name for name in files_under(folder) if not (is_junk(name) or _LEFT_BY_EDITORS.fullmatch(name)))
        return {name: folder / name for name in names if _resolved(folder / name) != _resolved(destination)}


def _resolved(file: Location) -> Location:
    return file if isinstance(file, Url) else file.resolve()
