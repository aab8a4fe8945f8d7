"""Converts every model in a folder, in parallel, going on past failures."""

import contextlib
import hashlib
import json
import os
import queue
import re
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netfmt import __version__
from netfmt.conversion.fleet_options import Keywords, OptionTables, is_default, require_keywords
from netfmt.conversion.fleet_report import REPORT_NAME, Blocker, FolderConversion, Report, rank_blockers
from netfmt.conversion.isolation import CrashError, Processes
from netfmt.conversion.single import convert
from netfmt.errors import (
    FileError,
    FormatError,
    GraphError,
    LimitError,
    MismatchError,
    NetfmtError,
    UnsupportedError,
    UsageError,
    collecting_warnings,
    on_command_line,
    warn,
)
from netfmt.formats.mxnet.bundles import is_bundle
from netfmt.formats.registry import FOREIGN_GRAPHS, FORMATS, SUFFIXES, suffix_named
from netfmt.formats.validation import as_count, as_number, wrong
from netfmt.io.files import Source
from netfmt.io.locations import FileInfo, Location, PathLike, as_location, files_under, reporting, without_secrets

_GRAPHS = (
    *(ending for each in FORMATS if each.is_readable for ending in each.graph_endings if ending != ".nnb.h"),
    *(".tar.gz", ".mar", ".zip"),
)
_CAUSES = {
    MismatchError: "the result differs from the source",
    UnsupportedError: "unsupported content",
    LimitError: "past a limit",
    FormatError: "damaged, or not a model",
    FileError: "cannot be read or written",
    GraphError: "shapes or weights do not fit",
    UsageError: "needs other options",
}
# Enough to keep a large cluster busy, and few enough to keep memory flat.
_MOST_SUBMITTED = 512

# Those of a worker in someone else's pool, which go when that worker does.
_worker_processes = Processes()


@dataclass(frozen=True)
class _Task:
    """`name` is relative to the source folder. `run` keeps Dask from taking a retry for work that it has done."""

    name: str
    source: Location
    target: Location
    keywords: Keywords
    fingerprint: str
    timeout: float | None
    working_folder: str
    on_command_line: bool
    run: str


def convert_folder(
    source: PathLike,
    target: PathLike,
    to: str,
    *,
    jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    pool: Executor | None = None,
    options: PathLike | Mapping[str, Mapping[str, Any]] | None = None,
    timeout: float | None = None,
    resume: bool = True,
    on_outcome: Callable[[FolderConversion], None] | None = None,
    **keywords: Any,
) -> list[FolderConversion]:
    """Convert each model under `source` to the same place under `target`. Returns the outcomes in name order.

    Either may be a URL. Each model is converted in a child process, and netfmt-report.json in `target` follows the run.

    Args:
        to: the format: "onnx", "nnp", "mxnet", "torch", "safetensors" or any other extension.
        jobs: how many to convert at once, where there is no `pool`. By default, one for each processor.
        progress: called with the number done and the total.
        pool: where to convert, such as a Dask client's `get_executor()`. Its workers read and write the files.
        options: a TOML file, or a dict, with a table of `convert`'s keywords for each glob. Later tables win.
        timeout: the seconds after which a model is given up.
        resume: skip the models whose source, options and netfmt version are those of the report.
        on_outcome: called with each outcome as it comes in.
        keywords: passed on to `convert`, for every model. `options` win over them.
    """
    folder, destination, suffix = as_location("the source", source), as_location("the target", target), suffix_named(to)
    jobs = (os.cpu_count() or 1) if jobs is None else as_count("the number of jobs", jobs, 1)
    if timeout is not None and not 0 < (timeout := as_number("the timeout", timeout)) < 1e9:
        raise wrong("the timeout", "a positive number of seconds", timeout)
    if pool is not None and not hasattr(pool, "submit"):
        raise wrong("pool", "a concurrent.futures.Executor", pool)
    if not folder.is_dir():
        raise UsageError(f"{folder}: is not a folder")
    if destination.is_file():
        raise UsageError(f"{destination}: is a file, but a folder is converted to a folder")
    require_keywords(keywords)
    files = {name: info for name, info in files_under(folder).items() if not _is_hidden(name)}
    candidates = [name for name in files if not name.lower().endswith(".zip") or _may_hold_a_checkpoint(folder / name)]
    targets = _target_names(candidates, suffix, _path_within(destination, folder))
    if not targets:
        raise UsageError(f"{folder}: holds no models")
    tables = OptionTables(options, targets)
    is_survey = bool(keywords.get("dry_run"))
    report = None if is_survey else Report(destination, files_under(destination), targets)
    outcomes: dict[str, FolderConversion] = {}

    def record(name: str, outcome: FolderConversion) -> None:
        outcomes[name] = outcome
        if on_outcome:
            on_outcome(outcome)
        if progress:
            progress(len(outcomes), len(targets))

    def tasks() -> Iterator[_Task]:
        working_folder, is_command, run = os.getcwd(), on_command_line.get(), uuid.uuid4().hex
        for name, versions in _versions_of_sources(files, targets):
            own = keywords | tables.of(name) | ({"dry_run": True} if is_survey else {})
            places = folder / name, destination / targets[name]
            fingerprint = _fingerprint(targets[name], versions, own)
            if report and resume and (earlier := report.finished(name, fingerprint, *places)):
                record(name, earlier)
            else:
                yield _Task(name, *places, own, fingerprint, timeout, working_folder, is_command, run)

    try:
        with contextlib.closing(_results(tasks(), pool, jobs)) as results:
            for result in results:
                if result:
                    if report:
                        report.add(result[0].name, result[0].fingerprint, result[1])
                    record(result[0].name, result[1])
                if report:
                    report.write_if_due()
    finally:
        if report:
            report.write()
    ranking = rank_blockers(outcomes.values())
    for outcome in (outcome for outcome in outcomes.values() if outcome.blockers):
        operators = {blocker.operator for blocker in outcome.blockers}
        outcome.blockers = [blocker for blocker in ranking if blocker.operator in operators]
    return [outcomes[name] for name in targets]


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", REPORT_NAME) for part in name.split("/"))


def _may_hold_a_checkpoint(archive: Location) -> bool:
    """Most zips beside models hold data. One that cannot be read is taken for a model, so that it is reported."""
    try:
        with contextlib.closing(Source.open(archive)) as source:
            return is_bundle(source)
    except NetfmtError:
        return True


def _path_within(inner: Location, outer: Location) -> str | None:
    """What the names in `inner` start with, as seen from `outer`, if it lies inside."""
    inside, around = (f"{x.resolve().as_posix() if isinstance(x, Path) else x}/" for x in (inner, outer))
    return inside.removeprefix(around) if inside.startswith(around) else None


def _target_names(files: Iterable[str], suffix: str, target_prefix: str | None) -> dict[str, str]:
    # Loose weights are models of their own only where the target needs no graph.
    wanted = _GRAPHS if suffix in FOREIGN_GRAPHS else (*_GRAPHS, ".h5", ".safetensors")
    stems = {}
    for name in files:
        ending = next((ending for ending in wanted if name.lower().endswith(ending)), None)
        is_earlier_output = ending == suffix and target_prefix is not None and name.startswith(target_prefix)
        if ending and not is_earlier_output:
            stems[name] = name[: -len(ending)]
    # net.nnp and net.nntxt would both become net.onnx, so such names keep their extension.
    counts = Counter(stems.values())
    return {name: (stem if counts[stem] == 1 else name) + suffix for name, stem in stems.items()}


def _versions_of_sources(
    files: Mapping[str, FileInfo], models: Mapping[str, str]
) -> Iterator[tuple[str, list[object]]]:
    """Each model with what tells that it has changed: its own file, and those beside it that it may read."""
    arrays: dict[str, list[object]] = defaultdict(list)
    others: dict[str, Any] = defaultdict(hashlib.sha256)
    for name, info in files.items():
        if name.lower().endswith(".params"):
            arrays[re.sub(r"(-\d+)?\.\w+$", "", name)].append((name, *info))
        elif not name.lower().endswith((*SUFFIXES, *_GRAPHS)):
            others[name.rpartition("/")[0]].update(repr((name, *info)).encode())
    for name in models:
        versions: list[object] = [name, *files[name]]
        if name.lower().endswith(("-symbol.json", ".onnx")):
            versions += [*arrays[name[: -len("-symbol.json")]], others[name.rpartition("/")[0]].hexdigest()]
        yield name, versions


def _fingerprint(target: str, versions: list[object], keywords: Keywords) -> str:
    def plain(value: Any) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        array = np.ascontiguousarray(value)
        return repr(value) if array.dtype.hasobject else [array.shape, array.dtype.str, _digest(array.tobytes())]

    named = [keywords.get(name) or () for name in ("plugin", "nnb_settings")]
    paths = [Path(path) for value in named for path in ([value] if isinstance(value, str | os.PathLike) else value)]
    contents = [_digest(path.read_bytes()) for path in paths if path.is_file()]
    given = {name: value for name, value in keywords.items() if not is_default(name, value)}
    return _digest(
        json.dumps([__version__, target, versions, dict(sorted(given.items())), contents], default=plain).encode()
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _results(
    tasks: Iterator[_Task], pool: Executor | None, jobs: int
) -> Generator[tuple[_Task, FolderConversion] | None, None, None]:
    """Each task with its outcome as it finishes, and None for each second in which none did."""
    processes = Processes()
    local = ThreadPoolExecutor(jobs)
    finished: queue.SimpleQueue[Future[FolderConversion]] = queue.SimpleQueue()
    running: dict[Future[FolderConversion], _Task] = {}

    def submit(task: _Task) -> None:
        nonlocal pool
        try:
            future = pool.submit(_convert_in_worker, task) if pool else local.submit(_convert_apart, processes, task)
        except BrokenExecutor:
            warn("a worker died and took the pool with it, so this process converts the models that are left")
            pool = None
            return submit(task)
        running[future] = task
        future.add_done_callback(finished.put)

    try:
        while True:
            while len(running) < max(_MOST_SUBMITTED if pool else 0, 2 * jobs) and (task := next(tasks, None)):
                submit(task)
            if not running:
                return
            try:
                future = finished.get(timeout=1)
            except queue.Empty:
                yield None
                continue
            task = running.pop(future)
            try:
                outcome = future.result()
            except BrokenExecutor:
                submit(task)
                continue
            except Exception as error:  # such as Dask's KilledWorker, once it has given up on the task
                outcome = FolderConversion(task.source, error=f"{task.source}: {error!r}", cause="its worker failed")
            yield task, outcome
    finally:
        for future in list(running):
            future.cancel()
        processes.close()
        local.shutdown()


def _convert_in_worker(task: _Task) -> FolderConversion:
    return _convert_apart(_worker_processes, task)


def _convert_apart(processes: Processes, task: _Task) -> FolderConversion:
    try:
        return processes.call(_convert_one, task, timeout=task.timeout)
    except CrashError as error:
        if isinstance(task.target, Path):
            for leftover in Path(task.working_folder, task.target.parent).glob(f".netfmt-{error.pid}-*/"):
                shutil.rmtree(leftover, ignore_errors=True)
        cause = "timed out" if error.timed_out else "crashed"
        return FolderConversion(task.source, error=f"{task.source}: {error}", cause=cause)


def _convert_one(task: _Task) -> FolderConversion:
    outcome = FolderConversion(task.source)
    on_command_line.set(task.on_command_line)
    with contextlib.suppress(OSError):  # a worker on another machine has no such folder
        os.chdir(task.working_folder)
    with collecting_warnings() as outcome.warnings:
        try:
            if not task.keywords.get("dry_run"):
                with reporting(task.target.parent):
                    task.target.parent.mkdir(parents=True, exist_ok=True)
            outcome.conversion = convert(task.source, task.target, **task.keywords)
            nodes = outcome.conversion.unsupported
        except Exception as error:  # even a fault of ours must not stop the other models
            message = str(error) if isinstance(error, NetfmtError) else f"{task.source}: {error!r}"
            outcome.error, outcome.mismatch = without_secrets(message), isinstance(error, MismatchError)
            causes = (cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
            outcome.cause = next(causes, "a fault in netfmt")
            nodes = error.nodes if isinstance(error, UnsupportedError) else []
    if nodes:
        outcome.cause = "unsupported operators"
        outcome.blockers = [Blocker(operator, 1) for operator in dict.fromkeys(node.type for node in nodes)]
    return outcome
