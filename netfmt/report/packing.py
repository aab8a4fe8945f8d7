"""An archive as a folder of files that can be edited, and back."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from netfmt.api import load, save
from netfmt.errors import FormatError, UsageError, listed
from netfmt.formats.nnp import layout
from netfmt.formats.nnp.kinds import Kind, kind_of
from netfmt.formats.nnp.packing import pack_members, unpacked_members
from netfmt.formats.nnp.text_reader import parse_text
from netfmt.formats.reading import InputShapes, Reading
from netfmt.formats.registry import suffix_of
from netfmt.formats.validation import as_path
from netfmt.io.files import PathLike, Source, reporting
from netfmt.io.zip_reader import Member, is_junk
from netfmt.model.model import Model
from netfmt.report.subject import Reportable

_LEFT_BY_EDITORS = re.compile(r"\.(git|idea|vscode)/.*|(.*/)?(.*~|\..*\.sw[a-p]|#.*#|\.#.*)")


def unpack(
    source: Reportable, folder: PathLike, *, input_shapes: InputShapes = None, epoch: int | None = None
) -> list[Path]:
    """Write an archive's members into a new or empty folder, and return their paths.

    Any other model, and an archive whose graph is binary, is first made into an archive with a network.nntxt.
    """
    folder = as_path("the folder", folder)
    if not isinstance(source, Model):
        reading = Reading.of(source, input_shapes=input_shapes, epoch=epoch)
        if members := _editable_members(reading):
            with _filling(folder):
                return _extract(members, folder)
        source = reading.model()
    with _filling(folder), tempfile.TemporaryFile(dir=folder) as archive:
        save(archive, source)
        archive.seek(0)
        return _extract(unpacked_members(Source.open(archive)), folder)


def _editable_members(reading: Reading) -> dict[str, Member] | None:
    """The text is not parsed, so an archive with a syntax error can be unpacked and mended."""
    first, *others = reading.sources
    if others or reading.options.weights or reading.options.input_shapes or kind_of(first) is not Kind.ARCHIVE:
        return None
    members = unpacked_members(first)
    return members if any(map(_is_text, members)) else None


def _is_text(name: str) -> bool:
    return name.lower().endswith(layout.TEXT_EXTENSIONS)


def _extract(members: Mapping[str, Member], folder: Path) -> list[Path]:
    for name, member in members.items():
        member.verify()
        with reporting(path := folder / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(member.content().chunks())
    return [folder / name for name in members]


@contextlib.contextmanager
def _filling(folder: Path) -> Iterator[None]:
    """Lend a folder that holds nothing, not even a link that leads out of it, and take back a failed attempt."""
    with reporting(folder):
        existed = folder.exists()
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder}: is not an empty folder. Name a new one")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield
        except BaseException:
            for entry in folder.iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            if not existed:
                folder.rmdir()
            raise


def pack(folder: PathLike, destination: PathLike) -> list[Path]:
    """Make an archive of an unpacked folder, or save it in another format. Returns the files written."""
    folder, destination = as_path("the folder", folder), as_path("the file to write", destination)
    files = _files_in(folder, destination)
    for path in (files[name] for name in files if _is_text(name)):
        # Loading passes over an unknown field, but in a file just edited it is a slip that nnabla would reject.
        if unknown := parse_text(Source.open(path).read(), str(path))[1]:
            raise FormatError(f"{path}: nnabla has no field {listed(unknown)}. Correct or remove it")
    if suffix_of(str(destination)) == ".nnp":
        pack_members(files, destination, str(folder))
        return [destination]
    with reporting(destination), tempfile.TemporaryFile(dir=destination.parent) as archive:
        pack_members(files, archive, str(folder))
        archive.seek(0)
        return save(destination, load(archive))


def _files_in(folder: Path, destination: Path) -> dict[str, Path]:
    with reporting(folder):
        if not folder.is_dir():
            raise UsageError(f"{folder}: is not a folder. pack takes the folder first, then the file to write")
        found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        return {
            name: path
            for name, path in found.items()
            if not (is_junk(name) or _LEFT_BY_EDITORS.fullmatch(name) or path.resolve() == destination.resolve())
        }
