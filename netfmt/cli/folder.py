"""The part of `netfmt convert` that is for a folder: its flags, and its report."""

import argparse
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from netfmt.cli import flags, terminal
from netfmt.errors import UsageError, listed
from netfmt.model.text import counted

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from netfmt.conversion import FolderConversion

MISMATCH = 1
FAILURE = 2
_FLAGS = ("jobs", "options", "dask", "timeout", "no_resume")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("folders").add_argument
    add("--to", metavar="FORMAT", help="onnx, nnp, mxnet, torch, nnb or any other ending")
    add("--options", metavar="FILE.toml", help="a table of options for each glob of models")
    add("--jobs", type=flags.count, metavar="N", help="models to convert at once (default: one for each processor)")
    add("--dask", metavar="ADDRESS", help="convert on the Dask cluster with this scheduler")
    add("--timeout", type=float, metavar="SECONDS", help="give up on a model after this long")
    add("--no-resume", action="store_true", default=None, help="also convert the models that have not changed")


def refuse_flags(arguments: argparse.Namespace) -> None:
    """For a conversion of one model."""
    if given := [name for name in _FLAGS if getattr(arguments, name) is not None]:
        raise UsageError(f"--{given[0].replace('_', '-')} is for a folder")
    if arguments.to:
        raise UsageError("--to is for a folder. A file's format is told by the end of its name")


def execute(arguments: argparse.Namespace, keywords: dict[str, Any]) -> int:
    from netfmt.conversion import convert_folder

    if not arguments.to:
        raise UsageError(f"{arguments.files[0]} is a folder, so name the format to write, as in --to onnx")
    if arguments.dask and arguments.jobs:
        raise UsageError("--jobs is for this machine. With --dask, the cluster's threads set how many run at once")

    def show(outcome: "FolderConversion") -> None:
        if outcome.conversion and (nodes := outcome.conversion.unsupported):
            kinds = listed(dict.fromkeys(node.type for node in nodes))
            outcome.error = f"{outcome.source}: {counted(len(nodes), 'node')} cannot be converted: {kinds}"
        if not arguments.json and not outcome.skipped:
            _show_outcome(outcome)

    with _cluster(arguments.dask) as pool, terminal.progress("Converting") as progress:
        outcomes = convert_folder(
            arguments.files[0],
            arguments.target,
            arguments.to,
            jobs=arguments.jobs,
            progress=progress,
            pool=pool,
            options=arguments.options,
            timeout=arguments.timeout,
            resume=not arguments.no_resume,
            on_outcome=show,
            **keywords,
        )
    if arguments.json:
        terminal.print_json(outcomes)
    else:
        _show_summary(outcomes, arguments.dry_run)
    failed = [outcome for outcome in outcomes if outcome.error]
    return 0 if not failed else MISMATCH if all(outcome.mismatch for outcome in failed) else FAILURE


@contextlib.contextmanager
def _cluster(address: str | None) -> "Iterator[Executor | None]":
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise UsageError('--dask needs Dask. Install it with: pip install "netfmt[dask]"') from None
    try:
        client: Any = distributed.Client(address, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"{address}: no Dask scheduler answers there: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def _show_outcome(outcome: "FolderConversion") -> None:
    for warning in outcome.warnings:
        terminal.complain("warning", f"{outcome.source}: {warning}")
    if outcome.error:
        named = str(outcome.source) in outcome.error
        terminal.say_failure(outcome.error if named else f"{outcome.source}: {outcome.error}", "failed  ")
    else:
        check = outcome.conversion and outcome.conversion.check
        terminal.say(f"{outcome.source}: {check.summary}" if check else outcome.source, "green", label="ok      ")


def _show_summary(outcomes: "list[FolderConversion]", is_survey: bool) -> None:
    from netfmt.conversion.fleet_report import by_cause, how_checked, rank_blockers

    good = [outcome for outcome in outcomes if not outcome.error]
    if failures := by_cause({str(outcome.source): outcome for outcome in outcomes}):
        terminal.heading("Failures")
        terminal.table([">models", "cause", "first"], [[len(x), cause, x[0]] for cause, x in failures.items()])
    if blockers := rank_blockers(outcomes):
        alone = Counter(outcome.blockers[0].operator for outcome in outcomes if len(outcome.blockers) == 1)
        terminal.heading("Operators in the way")
        rows = [[blocker.models, alone[blocker.operator], blocker.operator] for blocker in blockers]
        terminal.table([">models", ">it alone", "operator"], rows)
    if good and not is_survey:
        terminal.heading("Converted")
        terminal.table([">models", "check"], [[n, how] for how, n in Counter(map(how_checked, good)).most_common()])
    terminal.say()
    verb, skipped = "can be converted" if is_survey else "converted", sum(outcome.skipped for outcome in good)
    totals = f"{len(good):,} of {counted(len(outcomes), 'model')} {verb}, {len(outcomes) - len(good):,} failed"
    terminal.say(f"{totals}. Skipped {skipped:,} that had not changed" if skipped else totals)
