"""A folder of numbered checkpoints.

A checkpoint is a subfolder, plus a manifest that lists its files. The manifest is written last, by one rename, and
removed first. So a checkpoint exists whole or not at all, wherever the process is killed.
"""

import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from netfmt.checkpoint.savers import Saver, SaverCollection
from netfmt.errors import FormatError, UsageError, unknown_name, warn
from netfmt.formats.validation import as_count, as_dict, as_number, as_path, wrong
from netfmt.io.files import PathLike, replacing, reporting, sync_folder

_VERSION = 1
_MANIFEST = re.compile(r"step-(\d{8,})\.json")
_SUBFOLDER = re.compile(r"step-(\d{8,})-[0-9a-f]{8}")
_PREFIX = "checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    """One complete checkpoint. `path` is the subfolder that holds its `files`."""

    step: int
    path: Path
    files: list[Path]
    metrics: dict[str, float]


class CheckpointFolder:
    """Saves, finds and prunes checkpoints. One process may write to a folder at a time.

    Args:
        path: the folder, which is made on the first save.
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
        self.path = as_path("the folder", path)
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
        subfolder = self.path / f"step-{step:08d}-{secrets.token_hex(4)}"
        with reporting(self.path):
            subfolder.mkdir(parents=True)
            try:
                files = savers.save(subfolder / _PREFIX)
                _flush(subfolder, files)
            except BaseException:
                shutil.rmtree(subfolder, ignore_errors=True)
                raise
            sizes = {file.relative_to(subfolder).as_posix(): file.stat().st_size for file in files}
            manifest = {"version": _VERSION, "folder": subfolder.name, "files": sizes, "metrics": values}
            with replacing(self._manifest_of(step), durable=True) as file:
                file.write(json.dumps(manifest, indent=2).encode())
            self._prune(step)
        return Checkpoint(step, subfolder, files, values)

    def restore(self, savers: Saver | SaverCollection, step: int | None = None) -> Checkpoint:
        """Restore `step`, by default the latest complete one, and return it."""
        found = {checkpoint.step: checkpoint for checkpoint in self.checkpoints()}
        if not found:
            raise UsageError(f"{self.path}: holds no complete checkpoint")
        if step is not None and as_count("the step", step) not in found:
            raise UsageError(f"{self.path}: has no complete checkpoint of step {step}. It has {list(found)}")
        checkpoint = found[max(found) if step is None else step]
        SaverCollection(savers).restore(checkpoint.path / _PREFIX)
        return checkpoint

    def checkpoints(self) -> list[Checkpoint]:
        """The complete checkpoints, by step. One that was damaged after it was saved is left out, with a warning."""
        found = [checkpoint for step in self._steps() if (checkpoint := self._read(step))]
        return sorted(found, key=lambda checkpoint: checkpoint.step)

    def latest(self) -> Checkpoint | None:
        return next(reversed(self.checkpoints()), None)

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

    def _manifest_of(self, step: int) -> Path:
        return self.path / f"step-{step:08d}.json"

    def _steps(self) -> list[int]:
        return [int(match[1]) for path in self.path.glob("step-*") if (match := _MANIFEST.fullmatch(path.name))]

    def _read(self, step: int) -> Checkpoint | None:
        path = self._manifest_of(step)
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["version"] > _VERSION:
                raise FormatError(f"{path}: was written by a newer netfmt. Upgrade to read it")
            subfolder = self.path / manifest["folder"]
            sizes = {subfolder / name: size for name, size in manifest["files"].items()}
            if _SUBFOLDER.fullmatch(manifest["folder"]) and all(f.stat().st_size == n for f, n in sizes.items()):
                return Checkpoint(step, subfolder, list(sizes), dict(manifest["metrics"]))
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            pass
        warn(f"{path}: this checkpoint is damaged or has lost files, so it is passed over")
        return None

    def _prune(self, saved_step: int) -> None:
        complete = self.checkpoints()
        kept = [*complete[-(self._keep_last or len(complete)) :], self._best_of(complete)]
        current = {checkpoint.step: checkpoint.path for checkpoint in complete}
        for checkpoint in complete:
            if checkpoint not in kept and checkpoint.step != saved_step:
                self._manifest_of(checkpoint.step).unlink()
        listed_steps = set(self._steps())
        for path in self.path.iterdir():
            if match := _SUBFOLDER.fullmatch(path.name):
                step = int(match[1])
                # What is left of a damaged checkpoint stays, for its owner to rescue.
                if step not in listed_steps or current.get(step, path) != path:
                    shutil.rmtree(path)


def _flush(subfolder: Path, files: list[Path]) -> None:
    """A saver of the user's own may not have flushed its files."""
    for file in files:
        with open(file, "r+b") as opened:
            os.fsync(opened.fileno())
    sync_folder(subfolder)
