"""Checks a conversion as far as the frameworks at hand allow, and says how far that was."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from netfmt.api import load
from netfmt.conversion.checking import values
from netfmt.conversion.checking.feeds import Feed, Feeds, feeds_for
from netfmt.conversion.checking.runners import FRAMEWORK_NAMES, ForEachFeed, Runner, frameworks_in
from netfmt.conversion.checking.sides import Job, native_result, native_source, through_onnx
from netfmt.conversion.checking.structure import as_written, require_same_content, require_same_interface
from netfmt.errors import (
    MismatchError,
    NetfmtError,
    UnsupportedError,
    UsageError,
    collecting_warnings,
    warn,
)
from netfmt.formats.registry import FOREIGN_GRAPHS, ONNX, WEIGHTS_ONLY
from netfmt.graph.program import Program, fix_batch
from netfmt.io.files import PathLike
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model

_RANDOM = ("Rand", "Randint", "Randn", "RandBinomial", "RandBeta", "RandGamma", "RandomChoice")
_RANDOM_IN_NNABLA = ("RandomCrop", "ImageAugmentation")


@dataclass(frozen=True)
class Check:
    """`summary` says in one line what was compared. `largest_error` is None if no outputs were."""

    summary: str
    largest_error: float | None = None


class _NotComparableError(Exception):
    """Why outputs cannot be compared."""


def check_conversion(job: Job, sample: Mapping[str, ArrayLike], reference: PathLike | Sequence[PathLike]) -> Check:
    """Raises MismatchError if the result is not its source's equal."""
    pythons = frameworks_in(reference)
    involved = [each.framework for each in (job.reading.format, job.target_format) if each.framework]
    if pythons and not pythons.keys() & involved:
        raise UsageError(f"the reference has {' and '.join(pythons)}, which runs neither side of this conversion")
    with collecting_warnings():  # the conversion itself has given them
        check = _check(job, sample, pythons, involved)
    if sample and check.largest_error is None:
        warn("no outputs were compared on your inputs")
    return check


def _check(job: Job, sample: Mapping[str, ArrayLike], pythons: Mapping[str, str], involved: list[str]) -> Check:
    written = None if job.suffix in FOREIGN_GRAPHS else load(job.files)
    if written is not None and job.program is None:
        content = require_same_content(job, written)
        if job.suffix in WEIGHTS_ONLY or not written.proto.network or not pythons:
            return Check(f"checked: {content} read back unchanged")
    program = job.program or trace(job.model or Model(), job.selection)
    if written is not None and job.program:
        if not trace(written).has_variable_batch:
            program = fix_batch(program)
    elif job.target_format.is_foreign:
        if not job.target_format.is_readable:
            return Check(f"not checked: netfmt cannot run {job.target_format.title} files")
        program = as_written(job, program, require_same_interface(job, program))
    try:
        if not pythons and job.reading.format is not ONNX:
            if job.target_format is ONNX:
                _require_running(job, program, sample)
            framework = FRAMEWORK_NAMES[involved[0]]
            raise _NotComparableError(f"to compare values, give --reference a Python that has {framework}")
        with tempfile.TemporaryDirectory() as scratch:
            return _compare_outputs(job, written, program, sample, pythons, Path(scratch))
    except _NotComparableError as reason:
        return Check(f"checked only structure and shapes: {reason}")


def _require_running(job: Job, program: Program, sample: Mapping[str, ArrayLike]) -> None:
    """Loading proves that ONNX Runtime has every kernel. Only the user's own inputs are sure to be valid."""
    from netfmt.runtime import Session

    try:
        session = Session(job.path, optimize=False)
    except UnsupportedError as error:
        raise MismatchError(str(error)) from error
    for feed in feeds_for(program, sample).feeds[:1] if sample else ():
        session.run(feed)


def _compare_outputs(
    job: Job,
    written: Model | None,
    program: Program,
    sample: Mapping[str, ArrayLike],
    pythons: Mapping[str, str],
    scratch: Path,
) -> Check:
    for call in program.calls:
        if call.type in _RANDOM or (call.type in _RANDOM_IN_NNABLA and "nnabla" in pythons):
            raise _NotComparableError(f"{call.type} is random, so outputs cannot be compared")
    try:
        source = native_source(job, program, pythons, scratch) or through_onnx(job.source_name, program)
        result = native_result(job, written, program, pythons, scratch) or _read_back(job, written, program)
    except UnsupportedError as error:
        raise _NotComparableError(f"netfmt cannot run both sides, but --reference can: {error}") from error
    feeds, expected = _expected(source, program, sample)
    tolerance = job.tolerance or (values.FLOAT16_SCALE_TOLERANCE if job.dtype == "float16" else values.SCALE_TOLERANCE)
    try:
        actual = result.run(feeds)
    except NetfmtError as error:
        raise MismatchError(f"{source.label} runs, but {result.label} does not: {error}") from error
    compared = f"{result.label} against {source.label}"
    largest = 0.0
    for number, (want, got) in enumerate(zip(expected, actual)):
        try:
            largest = max(largest, values.largest_error(want, got, tolerance))
        except MismatchError as error:
            one = feeds.only(number)
            culprit = _culprit(job, source, result, one, tolerance)
            raise MismatchError(f"{error}, comparing {compared} on {one}. {culprit}") from None
    scale = max((values.largest_value(y) for outputs in expected for y in outputs.values()), default=0)
    return Check(f"checked {compared} on {feeds}: largest error {largest:.2g}, in values up to {scale:.2g}", largest)


def _read_back(job: Job, written: Model | None, source: Program) -> Runner:
    name = f"{job.path.name} (read back from disk)"
    program = trace(written or load(job.files), Selection(batch_size=None if written else job.selection.batch_size))
    runner = through_onnx(name, program)
    if written is not None or program.has_variable_batch or not source.has_variable_batch:
        return runner

    def at_shapes_of(feed: Feed) -> Runner:
        """MXNet's batch can be free where nnabla's cannot, so such a symbol is read anew for each size."""
        return through_onnx(name, trace(load(job.files, input_shapes={x: feed[x].shape for x in program.inputs})))

    return ForEachFeed(runner.label, at_shapes_of)


def _expected(source: Runner, program: Program, sample: Mapping[str, ArrayLike]) -> tuple[Feeds, list[Feed]]:
    """The source's outputs, on inputs that it accepts and that give numbers rather than NaN, if there are such."""
    outcome: tuple[Feeds, list[Feed]] | None = None
    failure = None
    for positive in (False, True):
        feeds = feeds_for(program, sample, positive=positive)
        try:
            outcome = feeds, source.run(feeds)
        except UnsupportedError as error:
            raise _NotComparableError(f"{source.label} gives nothing to compare with: {error}") from error
        except NetfmtError as error:
            if sample:
                raise
            failure = error
            continue
        if sample or all(np.isfinite(y).all() for outputs in outcome[1] for y in outputs.values()):
            return outcome
    if outcome is None:
        raise _NotComparableError(f"{source.label} does not run on seeded inputs (-i gives your own): {failure}")
    if not any(np.isfinite(y).any() for outputs in outcome[1] for y in outputs.values()):
        raise _NotComparableError(f"{source.label} gives no finite values on seeded inputs (-i gives your own)")
    return outcome


def _culprit(job: Job, source: Runner, result: Runner, feeds: Feeds, tolerance: float) -> str:
    try:
        (expected,), (actual,) = source.run(feeds, layers=True), result.run(feeds, layers=True)
    except NetfmtError as error:
        return f"The layers could not be compared: {error}"
    value = values.first_difference(expected, actual, tolerance)
    if value is None:
        return "No layer that has the same name on both sides differs"
    layers = (layer for graph in job.reading.outline().graphs for layer in graph.layers)
    names = (f'{layer.type} "{layer.name}"' for layer in layers if value in layer.outputs and layer.name)
    return f'The first layer that differs is {next(names, "the one")} that computes "{value}"'
