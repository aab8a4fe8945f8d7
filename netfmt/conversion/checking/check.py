"""Checks a conversion as far as the frameworks at hand allow, and says how far that was."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from netfmt.conversion.checking import values
from netfmt.conversion.checking.comparison import Comparison, NotComparableError, SourceFailedError, Trial
from netfmt.conversion.checking.feeds import FeedMaker, Kind, sizes_text
from netfmt.conversion.checking.job import Job
from netfmt.conversion.checking.references import References, interpreters_for
from netfmt.conversion.checking.stages import RANDOM_IN_NNABLA
from netfmt.conversion.checking.structure import require_running, require_same_content, require_same_interface
from netfmt.conversion.checking.values import Tolerance
from netfmt.conversion.source import SourceModel
from netfmt.conversion.writing import Writer, WrittenModel
from netfmt.errors import MismatchError, UnsupportedError, UsageError, collecting_warnings, listed, option, warn
from netfmt.formats.registry import MXNET, NNP, ONNX, Format
from netfmt.io.files import scratch_folder
from netfmt.model.tensors import Array


@dataclass(frozen=True)
class Check:
    """`summary` says in one line what was compared. `largest_error` is None if no outputs were, or to no purpose."""

    summary: str
    largest_error: float | None = None


def check_conversion(
    source: SourceModel,
    writer: Writer,
    written: WrittenModel,
    sample: Mapping[str, Array],
    reference: References,
    tolerance: float | None,
) -> Check:
    """Raises MismatchError if the result is not its source's equal."""
    frameworks = {each.framework: None for each in (source.reading.format, writer.format) if each.framework}
    interpreters = interpreters_for(frameworks, reference) if written.holds_network else {}
    # The conversion itself has given the warnings.
    with collecting_warnings(), scratch_folder() as scratch:
        check = _check(Job(source, writer, written, interpreters, scratch), sample, tolerance)
    if sample and check.largest_error is None:
        warn("no outputs were compared on your inputs")
    return check


def _check(job: Job, sample: Mapping[str, Array], tolerance: float | None) -> Check:
    if job.source.program is None:
        content = require_same_content(job.written)
        if not job.interpreters:
            return Check(f"checked: {content} read back unchanged")
    elif job.written.model is not None:
        require_same_content(job.written)
    else:
        require_same_interface(job)
    maker = FeedMaker(job.program, sample, job.saved_sizes, stays_calibrated=job.source.reading.format is MXNET)
    try:
        _require_independent_runs(job)
        comparison = _compare(job, maker, _tolerance(job) if tolerance is None else Tolerance.of(tolerance))
    except NotComparableError as reason:
        sizes = require_running(job, maker) if job.writer.format is ONNX else ""
        checked = f"structure and shapes{sizes}" if job.writer.format.is_readable else "that the code is valid Python"
        return Check(f"checked only {checked}: {reason}")
    return _summary(comparison)


def _require_independent_runs(job: Job) -> None:
    """netfmt against itself shows only what a step on one side alone does: a pass, or the layout of an .nnb."""
    source, target = job.source.reading.format, job.writer.format
    if not target.is_readable and not job.written.read_back and target.framework not in job.interpreters:
        raise NotComparableError(_advice(target))
    if not (job.interpreters or source is ONNX or job.writer.optimize or job.written.read_back):
        raise NotComparableError(_advice(source if source.framework else target))
    if NNP.framework in job.interpreters:
        for call in job.program.calls:
            if call.type in RANDOM_IN_NNABLA:
                raise NotComparableError(f"{call.type} is always random in nnabla, so outputs cannot be compared")


def _advice(lacking: Format) -> str:
    if not lacking.framework:
        return "nothing but netfmt runs the source here, so there are no values to compare with"
    return f"to compare values with real {lacking.title}, set {option('reference')} to auto, or to a Python that has it"


def _tolerance(job: Job) -> Tolerance:
    program = job.program
    computed = (y for call in program.calls for y in call.outputs)
    dtypes = {x.dtype for x in (*program.inputs.values(), *computed)}
    return values.FLOAT16 if job.writer.dtype == "float16" or np.dtype(np.float16) in dtypes else values.DEFAULT


def _compare(job: Job, maker: FeedMaker, tolerance: Tolerance) -> Comparison:
    """Compare with each way to run the source, until one agrees. The error is that of the first which ran."""
    result = job.result_runner(job.written)
    failures: list[tuple[Comparison, MismatchError | SourceFailedError]] = []
    for source in job.source_runners():
        maker.rewind()  # on other inputs, a fault that shows rarely would get a second chance
        comparison = Comparison(job, source, result, maker, tolerance)
        try:
            comparison.run()
            return comparison
        except (MismatchError, SourceFailedError) as error:
            failures.append((comparison, error))
        except UnsupportedError as error:
            if not comparison.trials:
                raise NotComparableError(f"{source.label} gives nothing to compare with: {error}") from error
            raise MismatchError(f"{source.label} runs, but {result.label} does not: {error}") from error
    comparison, failure = min(failures, key=lambda pair: isinstance(pair[1], SourceFailedError))
    if isinstance(failure, SourceFailedError):
        if maker.sample or job.source.reading.format.framework in job.interpreters:
            raise UsageError(str(failure))
        raise NotComparableError(str(failure))
    if comparison.failed_feed is None:
        raise failure
    sentences = [str(failure), comparison.first_difference()]
    if comparison.failed_feed.kind is Kind.WIDE:
        sentences.append(f"If your inputs are never that large, check with some of them: {option('sample')}")
    raise MismatchError(". ".join(sentences))


def _summary(comparison: Comparison) -> Check:
    trials, idle = comparison.trials, comparison.idle_outputs()
    compared = f"{comparison.label} on {comparison.maker.origin}{sizes_text(trial.feed for trial in trials)}"
    advice = f"Give inputs like the real ones with {option('sample')}"
    if idle.keys() == comparison.program.outputs.keys():
        reasons = " or ".join(dict.fromkeys(idle.values()))
        return Check(f"the check proved nothing: the outputs are {reasons}, comparing {compared}. {advice}")
    wide = [trial for trial in trials if trial.feed.kind is Kind.WIDE]
    usual = [trial for trial in trials if trial.feed.kind is not Kind.WIDE]
    parts = [f"checked {compared}: largest error {_errors(usual or wide)}"]
    if wide and usual:
        parts.append(f"on large inputs {_errors(wide)}")
    parts += comparison.notes
    if idle:
        parts.append(
            f"it proved nothing of {listed(idle, 3)}, which came out {' or '.join(dict.fromkeys(idle.values()))}"
        )
    return Check("; ".join(parts), max(trial.error for trial in usual or wide))


def _errors(trials: list[Trial]) -> str:
    scale = max(values.largest_value(y) for trial in trials for y in (*trial.expected.values(), *trial.inside.values()))
    return f"{max(trial.error for trial in trials):.2g}, in values up to {scale:.2g}"
