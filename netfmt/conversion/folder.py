"""Converts every model in a folder, in parallel, going on past failures."""

import multiprocessing
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from netfmt.conversion.single import Conversion, convert
from netfmt.errors import MismatchError, NetfmtError, UsageError, collecting_warnings
from netfmt.formats.registry import FOREIGN_GRAPHS, suffix_named
from netfmt.formats.validation import as_count, as_path
from netfmt.io.files import PathLike, reporting

_GRAPHS = (".nnp", ".nntxt", ".prototxt", ".protobuf", ".onnx", "-symbol.json", ".tar.gz")


@dataclass
class FolderConversion:
    """The outcome for one model of a folder: its `conversion`, or else its `error`."""

    source: Path
    conversion: Conversion | None = None
    error: str | None = None
    mismatch: bool = False
    warnings: list[str] = field(default_factory=list)


def convert_folder(
    source: PathLike,
    target: PathLike,
    to: str,
    *,
    jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> list[FolderConversion]:
    """Convert each model under `source` to the same place under `target`. Returns the outcomes in name order.

    Workers are new processes, so a script must call this under `if __name__ == "__main__":`.

    Args:
        to: the format: "onnx", "nnp", "mxnet", "safetensors" or any other extension.
        jobs: how many to convert at once. By default, one for each processor.
        progress: called with the number done and the total.
        options: passed on to `convert`.
    """
    folder, destination = as_path("the source", source), as_path("the target", target)
    jobs = (os.cpu_count() or 1) if jobs is None else as_count("the number of jobs", jobs, 1)
    if not folder.is_dir():
        raise UsageError(f"{folder}: is not a folder")
    if destination.is_file():
        raise UsageError(f"{destination}: is a file, but a folder is converted to a folder")
    targets = _targets(folder, destination, suffix_named(to))
    if not targets:
        raise UsageError(f"{folder}: holds no models")
    outcomes: dict[Path, FolderConversion] = {}
    for outcome in _converted(targets, jobs, options):
        outcomes[outcome.source] = outcome
        if progress:
            progress(len(outcomes), len(targets))
    return [outcomes[path] for path in targets]


def _targets(folder: Path, destination: Path, suffix: str) -> dict[Path, Path]:
    # Loose weights are models of their own only where the target needs no graph.
    wanted = _GRAPHS if suffix in FOREIGN_GRAPHS else (*_GRAPHS, ".h5", ".safetensors")
    inside = destination.resolve() if destination.resolve().is_relative_to(folder.resolve()) else None
    stems: dict[Path, Path] = {}
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        ending = next((ending for ending in wanted if path.name.lower().endswith(ending)), None)
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)
        earlier_output = ending == suffix and inside in path.resolve().parents
        if ending and path.is_file() and not hidden and not earlier_output:
            stems[path] = relative.with_name(path.name[: -len(ending)])
    # net.nnp and net.nntxt would both become net.onnx, so such names keep their extension.
    counts = Counter(stems.values())
    return {
        path: destination / f"{stem if counts[stem] == 1 else path.relative_to(folder)}{suffix}"
        for path, stem in stems.items()
    }


def _converted(targets: dict[Path, Path], jobs: int, options: dict[str, Any]) -> Iterator[FolderConversion]:
    abandoned = []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(jobs, len(targets)), context, start_worker) as pool:
        try:
            with held():
                futures = {
                    pool.submit(interruptible, _convert_one, source, target, options): source
                    for source, target in targets.items()
                }
            for future in as_completed(futures):
                if isinstance(future.exception(), BrokenProcessPool):
                    abandoned.append(futures[future])
                else:
                    yield future.result()
        finally:
            pool.shutdown(cancel_futures=True)
    # A worker that dies takes the whole pool with it, so its neighbours each get another try.
    for source in abandoned:
        if len(targets) == 1:
            yield FolderConversion(source, error="the process that was converting it died")
        else:
            yield from _converted({source: targets[source]}, 1, options)


def _convert_one(source: Path, target: Path, options: dict[str, Any]) -> FolderConversion:
    outcome = FolderConversion(source)
    with collecting_warnings() as outcome.warnings:
        try:
            if not options.get("dry_run"):
                with reporting(target.parent):
                    target.parent.mkdir(parents=True, exist_ok=True)
            outcome.conversion = convert(source, target, **options)
        except Exception as error:  # even a fault of ours must not stop the other models
            outcome.error = str(error) if isinstance(error, NetfmtError) else f"{source}: {error!r}"
            outcome.mismatch = isinstance(error, MismatchError)
    return outcome


T = TypeVar("T")

_pressed = False
_working = False


@contextmanager
def held() -> Iterator[None]:
    """Put off Ctrl-C. A worker that starts inside inherits this, until it calls `start_worker`."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_worker() -> None:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a shell script's background job
        signal.signal(signal.SIGINT, _on_press)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})


def interruptible(task: Callable[..., T], *arguments: object) -> T:
    """Run a task in a worker."""
    global _working
    try:
        _working = True
        if _pressed:
            raise KeyboardInterrupt
        return task(*arguments)
    finally:
        _working = False


def _on_press(*_: object) -> None:
    global _pressed
    # A second press must not break into the clean-up after the first.
    first, _pressed = not _pressed, True
    if first and _working:
        raise KeyboardInterrupt
