"""Keeps a conversion's files out of sight until they have passed their check."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from netfmt.errors import collecting_warnings, rewording, warn
from netfmt.io.files import CHUNK_BYTES, replacing_all, reporting


@contextlib.contextmanager
def staging(target: Path, *, dry_run: bool) -> Iterator[Path]:
    """A path with the target's name, in a hidden folder that is removed afterwards."""
    with (
        reporting(target),
        tempfile.TemporaryDirectory(prefix=".netfmt-", dir=None if dry_run else target.parent) as folder,
        _speaking_of(target, Path(folder, target.name)),
    ):
        yield Path(folder, target.name)


def publish(staged: Sequence[Path], target: Path) -> list[Path]:
    """Put the files beside the target, and return their new paths. The first refers to the others, so it goes last."""
    published = [target.with_name(file.name) for file in staged]
    with replacing_all(published[::-1], durable=True) as copies:
        for file, copy in zip(staged[::-1], copies):
            with file.open("rb") as original:
                shutil.copyfileobj(original, copy, CHUNK_BYTES)
    return published


@contextlib.contextmanager
def _speaking_of(target: Path, staged: Path) -> Iterator[None]:
    """Errors and warnings name the file that the user asked for."""
    hidden, shown = (str(path).removesuffix(target.name) for path in (staged, target))
    caught: list[str] = []
    try:
        with collecting_warnings() as caught, rewording(lambda message: message.replace(hidden, shown)):
            yield
    finally:
        for message in caught:
            warn(message.replace(hidden, shown))
