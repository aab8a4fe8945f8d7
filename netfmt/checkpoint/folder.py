"""A folder of numbered checkpoints.

A checkpoint is a subfolder, plus a manifest that lists its files. The manifest is written last, by one rename, and
removed first. So a checkpoint exists whole or not at all, wherever the process is killed.
"""

import contextlib
import json
import math
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from netfmt.checkpoint.savers import Saver, SaverCollection
from netfmt.errors import FileError, FormatError, UsageError, collecting_warnings, unknown_name, warn
from netfmt.formats.validation import as_count, as_dict, as_number, wrong
from netfmt.io.files import Source, replacing, scratch_folder, sync_folder
from netfmt.io.locations import Location, PathLike, Url, as_location, files_under, names_in, remove_folder, reporting
from netfmt.io.remote import upload
from netfmt.io.staging import speaking_of

_VERSION = 1
_MANIFEST = re.compile(r"step-(\d{8,})\.json")
_SUBFOLDER = re.compile(r"step-(\d{8,})-[0-9a-f]{8}")
_TEMPORARY = re.compile(r"\.netfmt-.*\.tmp")
_PREFIX = "checkpoint"

# By folder, the step that this process has restored since it last saved there, through any CheckpointFolder.
_restored_steps: dict[Location, int] = {}


@dataclass(frozen=True)
class Checkpoint:
    """One complete checkpoint. `path` is the subfolder that holds its `files`."""

    step: int
    path: Location
    files: list[Location]
    metrics: dict[str, float]


class _History(NamedTuple):
    """The complete checkpoints. The run went back to before the `superseded` ones, and went on from there."""

    superseded: list[Checkpoint]
    current: list[Checkpoint]

    @property
    def oldest_first(self) -> list[Checkpoint]:
        return self.superseded + self.current


class CheckpointFolder:
    """Saves, finds and prunes checkpoints. One process may write to a folder at a time.

    Args:
        path: the folder or its URL. It is made on the first save.
        keep_last: how many of the latest steps to keep. By default, all.
        keep_best: the name of a metric. The checkpoint with its best value is kept as well.
        mode: whether the best value is the smallest ("min") or the largest ("max").
    """

    def __init__(
        self,
        path: PathLike,
        *,
        keep_last: int | None = None,
        keep_best: str | None = None,
        mode: Literal["min", "max"] = "min",
    ) -> None:
        if not isinstance(keep_best, str | None):
            raise wrong("keep_best", 'the name of a metric, such as "loss"', keep_best)
        if mode not in ("min", "max"):
            raise UsageError(f'mode is "min" or "max", not "{mode}"')
        self.path = as_location("the folder", path)
        self._keep_last = None if keep_last is None else as_count("keep_last", keep_last, 1)
        self._keep_best = keep_best
        self._mode = mode

    def save(
        self, step: int, savers: Saver | SaverCollection, metrics: Mapping[str, float] | None = None
    ) -> Checkpoint:
        """Write checkpoint `step`, in place of any with that number, then remove those that are not to be kept."""
        step, savers = as_count("the step", step), SaverCollection(savers)
        given = as_dict("metrics", metrics, "numbers by name")
        values = {name: as_number(f'the metric "{name}"', value) for name, value in given.items()}
        if values and self._keep_best is not None and self._keep_best not in values:
            raise unknown_name("metric", self._keep_best, values)
        superseded = self._superseded_by(step)
        subfolder = self.path / f"step-{step:08d}-{secrets.token_hex(4)}"
        with reporting(self.path):
            try:
                sizes = _write(savers, subfolder)
            except BaseException:
                with contextlib.suppress(FileError):
                    remove_folder(subfolder)
                raise
            manifest = {"version": _VERSION, "folder": subfolder.name, "files": sizes, "metrics": values}
            if superseded:
                manifest["supersedes"] = [checkpoint.path.name for checkpoint in superseded]
            with replacing(self._manifest_of(step), durable=True) as file:
                file.write(json.dumps(manifest, indent=2).encode())
            _restored_steps.pop(self._identity, None)
            self._prune(step)
        return Checkpoint(step, subfolder, [subfolder / name for name in sizes], values)

    def restore(self, savers: Saver | SaverCollection, step: int | None = None) -> Checkpoint:
        """Restore `step`, by default the latest complete one, and return it."""
        history = self._history().oldest_first
        found = {checkpoint.step: checkpoint for checkpoint in history}
        if not found:
            raise UsageError(f"{self.path}: holds no complete checkpoint")
        if step is not None and as_count("the step", step) not in found:
            raise UsageError(f"{self.path}: has no complete checkpoint of step {step}. It has {sorted(found)}")
        checkpoint = history[-1] if step is None else found[step]
        with _on_this_machine(checkpoint) as folder:
            SaverCollection(savers).restore(folder / _PREFIX)
        _restored_steps[self._identity] = checkpoint.step
        return checkpoint

    def checkpoints(self) -> list[Checkpoint]:
        """The complete checkpoints, by step. One that was damaged after it was saved is left out, with a warning."""
        return sorted(self._history().oldest_first, key=lambda checkpoint: checkpoint.step)

    def latest(self) -> Checkpoint | None:
        """Where to resume. It is None only if there is no checkpoint: a folder that cannot be read is an error."""
        return next(reversed(self._history().oldest_first), None)

    def best(self) -> Checkpoint | None:
        """The checkpoint with the best value of the `keep_best` metric. NaN is never the best."""
        if self._keep_best is None:
            raise UsageError("name a metric with keep_best to ask for the best checkpoint")
        return self._best_of(self.checkpoints())

    def _best_of(self, checkpoints: list[Checkpoint]) -> Checkpoint | None:
        def value(checkpoint: Checkpoint) -> float:
            return checkpoint.metrics.get(self._keep_best or "", math.nan)

        scored = [checkpoint for checkpoint in checkpoints if not math.isnan(value(checkpoint))]
        return (min if self._mode == "min" else max)(scored, key=value, default=None)

    @property
    def _identity(self) -> Location:
        return self.path if isinstance(self.path, Url) else self.path.resolve()

    def _manifest_of(self, step: int) -> Location:
        return self.path / f"step-{step:08d}.json"

    def _steps(self) -> list[int]:
        for folder in (self.path, *self.path.parents) if isinstance(self.path, Path) else ():
            with reporting(folder):
                try:
                    folder.stat()
                    break  # so all above it are there too
                except FileNotFoundError:
                    if folder.is_symlink():
                        raise FileError(f"{folder}: is a link to a folder that is not there. Mount its disk") from None
        return sorted({int(match[1]) for name in names_in(self.path) if (match := _MANIFEST.fullmatch(name))})

    def _history(self) -> _History:
        found = [entry for step in self._steps() if (entry := self._read(step))]
        superseded = {name for _, names in found for name in names}
        return _History(
            [checkpoint for checkpoint, _ in found if checkpoint.path.name in superseded],
            [checkpoint for checkpoint, _ in found if checkpoint.path.name not in superseded],
        )

    def _superseded_by(self, step: int) -> list[Checkpoint]:
        """Saving an earlier step than the latest, after a restore, abandons all that came after the restored one."""
        with collecting_warnings():  # Pruning gives the same ones.
            superseded, current = self._history()
        if not current or current[-1].step <= step:
            return superseded
        if (restored := _restored_steps.get(self._identity)) is None:
            warn(
                f"{self.path}: holds the later step {current[-1].step}, so step {step} is not the latest, and is "
                "pruned first. To go back, restore an earlier step before saving. To start over, use a new folder"
            )
            return superseded
        return superseded + [checkpoint for checkpoint in current if checkpoint.step > min(restored, step)]

    def _read(self, step: int) -> tuple[Checkpoint, set[str]] | None:
        """A checkpoint, and the subfolders that it supersedes."""
        path = self._manifest_of(step)
        with reporting(path), contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            manifest = json.loads(path.read_bytes())
            if manifest["version"] > _VERSION:
                raise FormatError(f"{path}: was written by a newer netfmt. Upgrade to read it")
            if _SUBFOLDER.fullmatch(manifest["folder"]):
                subfolder = self.path / manifest["folder"]
                present = {name: info.size for name, info in files_under(subfolder).items()}
                if manifest["files"].items() <= present.items():
                    files = [subfolder / name for name in manifest["files"]]
                    checkpoint = Checkpoint(step, subfolder, files, dict(manifest["metrics"]))
                    return checkpoint, set(manifest.get("supersedes", ()))
        warn(f"{path}: this checkpoint is damaged or has lost files, so it is passed over")
        return None

    def _prune(self, saved_step: int) -> None:
        complete = self._history().oldest_first
        best = self._best_of(sorted(complete, key=lambda checkpoint: checkpoint.step))
        kept = [*complete[-(self._keep_last or len(complete)) :], best]
        subfolders = {checkpoint.step: checkpoint.path.name for checkpoint in complete}
        for checkpoint in complete:
            if checkpoint not in kept and checkpoint.step != saved_step:
                self._manifest_of(checkpoint.step).unlink()
        listed_steps = set(self._steps())
        for name in names_in(self.path):
            if _TEMPORARY.fullmatch(name):  # from a save that was killed
                (self.path / name).unlink(missing_ok=True)
            elif match := _SUBFOLDER.fullmatch(name):
                step = int(match[1])
                # What is left of a damaged checkpoint stays, for its owner to rescue.
                if step not in listed_steps or subfolders.get(step, name) != name:
                    remove_folder(self.path / name)


def _write(savers: SaverCollection, subfolder: Location) -> dict[str, int]:
    """Fill a new subfolder, and return the size of each file by name. A saver is always given a local path."""
    if isinstance(subfolder, Url):
        with scratch_folder() as scratch, speaking_of(subfolder / _PREFIX, scratch / "files" / _PREFIX):
            sizes = _write(savers, scratch / "files")
            for name in sizes:
                upload([scratch / "files" / name], [subfolder / name])
        return sizes
    subfolder.mkdir(parents=True)
    files = [Path(file) for file in savers.save(subfolder / _PREFIX)]
    _flush(subfolder, files)
    return {file.relative_to(subfolder).as_posix(): file.stat().st_size for file in files}


@contextlib.contextmanager
def _on_this_machine(checkpoint: Checkpoint) -> Iterator[Path]:
    """The checkpoint's subfolder, or a copy of it."""
    if isinstance(checkpoint.path, Path):
        yield checkpoint.path
        return
    # A saver of the user's own may keep a file open, to read it later.
    with tempfile.TemporaryDirectory(prefix="netfmt-", ignore_cleanup_errors=True) as folder:
        for name in files_under(checkpoint.path):
            Source.open(checkpoint.path / name).copy_to(Path(folder, name))
        with speaking_of(checkpoint.path / _PREFIX, Path(folder, _PREFIX)):
            yield Path(folder)


def _flush(subfolder: Path, files: list[Path]) -> None:
    """A saver of the user's own may not have flushed its files."""
    for file in files:
        with open(file, "r+b") as opened:
            os.fsync(opened.fileno())
    sync_folder(subfolder)
