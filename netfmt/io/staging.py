"""Keeps the files of a result out of sight, on this machine, until they are complete and checked."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from netfmt.errors import collecting_warnings, rewording, warn
from netfmt.io.files import CHUNK_BYTES, replacing_all, scratch_folder
from netfmt.io.locations import Location, Url, reporting
from netfmt.io.remote import upload


@contextlib.contextmanager
def staging(target: Location, *, dry_run: bool = False) -> Iterator[Path]:
    """A local path with the target's name, in a hidden folder that is removed afterwards."""
    beside = target.parent if isinstance(target, Path) and not dry_run else None
    with reporting(target), scratch_folder(beside) as folder:
        staged = folder / Path(target.name).name
        with speaking_of(target, staged):
            yield staged


def publish(staged: Sequence[Path], target: Location) -> list[Location]:
    """Put the files beside the target, and return their new places. The first refers to the others, so it goes last."""
    published = [target if file.name == target.name else target.with_name(file.name) for file in staged]
    if isinstance(target, Url):
        upload(staged[::-1], [file for file in reversed(published) if isinstance(file, Url)])
        return published
    with replacing_all(published[::-1], durable=True) as copies:
        for file, copy in zip(staged[::-1], copies):
            with file.open("rb") as original:
                shutil.copyfileobj(original, copy, CHUNK_BYTES)
    return published


@contextlib.contextmanager
def speaking_of(target: Location, staged: Path) -> Iterator[None]:
    """Errors and warnings name the file that the user asked for, and not its local stand-in of the same name."""
    hidden = str(staged).removesuffix(staged.name)
    shown = f"{target.parent}/" if isinstance(target, Url) else str(target).removesuffix(target.name)
    caught: list[str] = []
    try:
        with collecting_warnings() as caught, rewording(lambda message: message.replace(hidden, shown)):
            yield
    finally:
        for message in caught:
            warn(message.replace(hidden, shown))
