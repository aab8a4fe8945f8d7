"""Runs the source and the result of a conversion on the same inputs, and judges what they give."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from netfmt.conversion.checking import values
from netfmt.conversion.checking.feeds import Arrays, Feed, FeedMaker, Kind, SizeValues, sizes_text
from netfmt.conversion.checking.job import Job
from netfmt.conversion.checking.runners import Run, Runner
from netfmt.conversion.checking.stages import Stages, is_random, is_step, named_values, stages_of
from netfmt.conversion.checking.values import Tolerance
from netfmt.errors import MismatchError, NetfmtError, UsageError, option
from netfmt.formats.registry import MXNET, ONNX
from netfmt.graph.dims import depends_on_data
from netfmt.graph.dtypes import MOVES
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, producer
from netfmt.io.files import scratch_folder
from netfmt.model.tensors import Array

_SQUASHING = ("Softmax", "Sigmoid", "Tanh", "HardSigmoid", "HardTanh")
# Two samples of one distribution fail the Kolmogorov-Smirnov test this often.
_FALSE_ALARMS = 1e-9
_ROUNDS = 3


class NotComparableError(Exception):
    """Why outputs cannot be compared."""


class SourceFailedError(UsageError):
    """The source ran on none of the inputs."""


@dataclass
class Trial:
    """One feed, what the source gave, and at last the result's largest error, there or in the values `inside`."""

    feed: Feed
    expected: Arrays
    error: float = 0.0
    inside: Arrays = field(default_factory=dict)


@dataclass
class Comparison:
    """`notes` say what else was needed for the two to agree, for the user."""

    job: Job
    source: Runner
    result: Runner
    maker: FeedMaker
    tolerance: Tolerance
    trials: list[Trial] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    failed_feed: Feed | None = None
    _ran: list[Trial] = field(default_factory=list)
    _failures: list[NetfmtError] = field(default_factory=list)

    @property
    def program(self) -> Program:
        return self.job.program

    def run(self) -> None:
        """Raises MismatchError if they differ."""
        self._run_source()
        actual = self._run_result(self.result, [trial.feed for trial in self.trials])
        if any(map(is_random, self.program.calls)):
            self._compare_in_stages(self.trials, actual, is_random=True)
            return
        pairs = [(trial, outputs) for trial, outputs in zip(self.trials, actual) if not self._agrees(trial, outputs)]
        if not pairs:
            return
        trials, actual = [trial for trial, _ in pairs], [outputs for _, outputs in pairs]
        has_steps = any(map(is_step, self.program.calls))
        if has_steps and self._stages.values:
            try:
                self._compare_in_stages(trials, actual, is_random=False)
                return
            except NotComparableError:
                pass  # the outputs as they are must decide
        noise = self._nudged_runs([trial.feed for trial in trials], ())
        for trial, outputs, others in zip(trials, actual, noise):
            is_capped = has_steps or trial.feed.kind is not Kind.WIDE
            slack = self._slack(trial.expected, [self._outputs(run) for run in others], is_capped=is_capped)
            trial.error = self._judge(trial.feed, trial.expected, outputs, slack)
        self.notes["the source's own rounding noise was allowed for"] = None

    def _agrees(self, trial: Trial, actual: Arrays) -> bool:
        try:
            trial.error = values.largest_error(trial.expected, actual, self.tolerance)
        except MismatchError:
            return False
        return True

    def _judge(self, feed: Feed, expected: Arrays, actual: Arrays, slack: Arrays, kind: str = "output") -> float:
        try:
            return values.largest_error(expected, actual, self.tolerance, slack, kind)
        except MismatchError as error:
            raise self._mismatch(str(error), feed) from None

    def _mismatch(self, problem: str, feed: Feed) -> MismatchError:
        self.failed_feed = feed
        inputs = f"large {self.maker.origin}" if feed.kind is Kind.WIDE else self.maker.origin
        return MismatchError(f"{problem}, comparing {self.label} on {inputs}{sizes_text([feed])}")

    @property
    def label(self) -> str:
        return f"{self.result.label} against {self.source.label}"

    def _outputs(self, run: Run) -> Arrays:
        if run.note:
            self.notes[run.note] = None
        try:
            return run.named({name: name for name in self.program.outputs})
        except UsageError as error:
            raise MismatchError(f"in {self.source.label}, {error}") from None

    def _run_source(self) -> None:
        """Find inputs that the source accepts, and on which it gives numbers that follow them."""
        sizes = self.maker.sizes()
        # A table of positions may be too short for a size at which the shapes fit, so further ones are tried.
        for _ in range(_ROUNDS):
            if self._size_count < 2 and (pair := list(itertools.islice(sizes, 2))):
                self._try_sizes(pair)
        if not self.trials:
            reason = self._failures[0] if self._failures else "no sizes were found that it takes"
            advice = f"If it needs inputs of a certain kind, give some with {option('sample')}"
            raise SourceFailedError(f"{self.source.label} does not run on seeded inputs: {reason}. {advice}")
        if self.program.free_sizes and self._size_count < 2:
            self.notes["the source ran at no other size that was tried"] = None

    @property
    def _size_count(self) -> int:
        return len({tuple(trial.feed.sizes.values()) for trial in self.trials})

    def _try_sizes(self, pair: list[SizeValues]) -> None:
        is_seeded = bool(self.program.inputs) and not self.maker.sample
        for kind, other in (Kind.USUAL, Kind.WIDE), (Kind.POSITIVE, Kind.SMALL):
            # Feeds of one size are neighbours, so that a model which is built for each size is built less often.
            feeds = [self.maker.feed(sizes, kind) for sizes in pair]
            if is_seeded:
                feeds.insert(1, self.maker.feed(pair[0], other))
            runs = self.source.run(feeds)
            if self.maker.sample and not self._ran and isinstance(runs[0], NetfmtError):
                raise SourceFailedError(f"{self.source.label} does not run on your inputs: {runs[0]}")
            self._failures += [run for run in runs if isinstance(run, NetfmtError)]
            new = [Trial(feed, self._outputs(run)) for feed, run in zip(feeds, runs) if isinstance(run, Run)]
            self._ran += new
            self.trials = _most_finite(self._ran) if is_seeded else self._ran
            usual = [trial for trial in new if trial.feed.kind is kind]
            if not is_seeded or (usual and all(map(_is_finite, usual)) and not self.idle_outputs()):
                return

    def _run_result(self, result: Runner, feeds: Sequence[Feed]) -> list[Arrays]:
        outputs = []
        for feed, run in zip(feeds, result.run(feeds)):
            if isinstance(run, NetfmtError):
                raise MismatchError(f"{self.source.label} runs{sizes_text([feed])}, but {result.label} does not: {run}")
            if run.note:
                self.notes[run.note] = None
            outputs.append(dict(run.outputs))
        return outputs

    def idle_outputs(self) -> dict[str, str]:
        """The outputs that would have agreed even after a wrong conversion, each with a word for why."""
        follows = set(self.program.inputs.values())
        for call in self.program.calls:
            if call.type != "Shape" and not follows.isdisjoint(call.present_inputs):
                follows.update(call.outputs)
        reasons = {name: self._why_idle(name, y) for name, y in self.program.outputs.items() if y in follows}
        return {name: reason for name, reason in reasons.items() if reason}

    def _why_idle(self, name: str, y: Variable) -> str:
        arrays = [trial.expected[name] for trial in self.trials]
        if not any(np.isfinite(array).any() for array in arrays):
            return "not finite" if any(array.size for array in arrays) else "empty"
        if all(values.largest_value(array) <= self.tolerance.absolute for array in arrays):
            return "all zero"
        while (call := producer(y)) and (call.type in MOVES or call.type == "Cast") and len(call.present_inputs) == 1:
            y = call.present_inputs[0]
        is_squashed = call is not None and call.type in _SQUASHING
        if is_squashed and all(np.all(np.abs(array - np.round(array)) <= 1e-6) for array in arrays):
            return "saturated"
        pairs = [(a, b) for a, b in itertools.combinations(self.trials, 2) if a.feed.sizes == b.feed.sizes]
        if pairs:
            is_constant = all(values.agree(a.expected[name], b.expected[name], self.tolerance) for a, b in pairs)
        else:
            is_constant = all(array.size > 1 and np.all(array == array.flat[0]) for array in arrays)
        return "constant" if is_constant else ""

    def _nudged_runs(self, feeds: Sequence[Feed], watch: Sequence[str]) -> list[list[Run]]:
        """For each feed, the source's runs on two copies that differ in their last bits."""
        runs = self.source.run([feed.nudged(self.tolerance.rounding, seed) for feed in feeds for seed in (1, 2)], watch)
        return [[run for run in runs[at : at + 2] if isinstance(run, Run)] for at in range(0, len(runs), 2)]

    def _slack(self, expected: Arrays, others: list[Arrays], *, is_capped: bool) -> Arrays:
        return {
            name: values.slack_for_noise(y, [other[name] for other in others], self.tolerance, is_capped=is_capped)
            for name, y in expected.items()
        }

    @functools.cached_property
    def _layers(self) -> dict[str, str]:
        """The source's layer for each of its values."""
        layers = (layer for graph in self.job.source.reading.outline().graphs for layer in graph.layers)
        return {
            y: f'{layer.type} "{layer.name}"' if layer.name else layer.type for layer in layers for y in layer.outputs
        }

    @functools.cached_property
    def _stages(self) -> Stages:
        return stages_of(self.program, self._layers)

    def _run_inside(self, feeds: Sequence[Feed], watch: Sequence[str]) -> list[tuple[Feed, Run, Run]]:
        """Convert again with the values in `watch` as further outputs, so that any target gives them.

        For each feed: itself with that result's values at the stages forced, the source's run on it, and the result's.
        """
        program = self.job.source.program
        if program is None:
            raise NotComparableError("nothing was translated")
        variables = named_values(program, set(watch))
        unique = UniqueNames([*program.inputs, *program.outputs, *self._layers])
        keys = {name: unique.claim(f"watched{at}") for at, name in enumerate(variables)}
        exposed = dataclasses.replace(program, outputs=program.outputs | {keys[x]: y for x, y in variables.items()})
        try:
            with scratch_folder() as folder:
                written = self.job.writer.plain().write_program(folder / self.job.written.path.name, exposed)
                outputs = self._run_result(self.job.result_runner(written), feeds)
            results = [Run(list(each.items()), {name: each[key] for name, key in keys.items()}) for each in outputs]
            stages = [name for name in self._stages.values if name in keys]
            feeds = [
                dataclasses.replace(feed, forced={x: run.watched[x].astype(variables[x].dtype) for x in stages})
                for feed, run in zip(feeds, results)
            ]
            runs = self.source.run(feeds, list(keys))
        except NetfmtError as error:
            raise NotComparableError(str(error)) from error
        for run in runs:
            if isinstance(run, NetfmtError):
                raise NotComparableError(str(run))
        triples = [(feed, run, result) for feed, run, result in zip(feeds, runs, results) if isinstance(run, Run)]
        # Only ONNX says in which order equal values come.
        for name, (sorted_name, axis) in () if self.job.source.reading.format is ONNX else self._stages.orders.items():
            for feed, run, result in triples:
                if {name, sorted_name} <= run.watched.keys() & feed.forced.keys() and values.order_alike(
                    feed.forced[sorted_name], run.watched[name], result.watched[name], axis
                ):
                    run.watched[name] = result.watched[name]
        return triples

    def _compare_in_stages(self, trials: list[Trial], actual: list[Arrays], *, is_random: bool) -> None:
        """With draws, the outputs are those of the second conversion, whose draws the source is given."""
        stages = self._stages
        for trial, outputs in zip(trials, actual):
            for name, y in trial.expected.items() if is_random else ():
                if outputs[name].size != y.size and not depends_on_data(*self.program.outputs[name].shape):
                    raise self._mismatch(f'output "{name}" has shape {outputs[name].shape}, not {y.shape}', trial.feed)
        if is_random and not stages.drawn:
            raise NotComparableError("the network is random, and the source has no name for what it draws")
        inside = self._run_inside([trial.feed for trial in trials], stages.values)
        if any(stages.drawn.keys() - run.watched.keys() for _, run, _ in inside):
            raise NotComparableError(f"the network is random, and {self.source.label} cannot be given other draws")
        for trial, outputs, (feed, run, result) in zip(trials, actual, inside):
            for name, call in stages.drawn.items():
                count = math.prod(size if isinstance(size, int) else 1 for size in call.outputs[0].shape)
                if not _are_alike(run.watched[name], result.watched[name], count):
                    raise self._mismatch(f'the random value "{name}" has another distribution', feed)
            expected = {
                name: y for name, y in run.watched.items() if not self._is_excused(name, y, result.watched[name])
            }
            try:
                error = values.largest_error(expected, result.watched, self.tolerance)
            except MismatchError:
                (others,) = self._nudged_runs([feed], stages.values)
                noise = self._slack(expected, [x.watched for x in others], is_capped=feed.kind is not Kind.WIDE)
                error = self._judge(feed, expected, result.watched, noise, "value")
                self.notes["the source's own rounding noise was allowed for"] = None
            # An output at a stage has been compared above, and must now be the same in the file itself.
            forced = {name: feed.forced[y.name] for name, y in self.program.outputs.items() if y.name in run.watched}
            trial.expected, trial.inside = self._outputs(run) | forced, expected
            trial.error = max(
                error, self._judge(feed, trial.expected, dict(result.outputs) if is_random else outputs, {})
            )
        step = "random draw" if is_random else "sort, threshold or rounding"
        self.notes[f"compared ahead of each {step}, and then from the same values on"] = None

    def _is_excused(self, name: str, want: Array, got: Array) -> bool:
        """Whether a value was drawn at random, or is quantized and differs no more than right ones can."""
        if name not in self._stages.rounded or np.array_equal(want, got):
            return name in self._stages.drawn
        if is_alike := values.rounded_alike(want, got, may_saturate=self.job.source.reading.format is MXNET):
            self.notes["a few quantized values on the way differ, as rounding or saturation explains"] = None
        return is_alike

    def first_difference(self) -> str:
        """After a mismatch, a sentence that says where it starts."""
        assert self.failed_feed is not None
        feed = dataclasses.replace(self.failed_feed, forced={})
        try:
            ((_, run, result),) = self._run_inside([feed], list(named_values(self.program, self._layers)))
        except NotComparableError as reason:
            return f"The layers could not be compared: {reason}"
        for name, got in result.watched.items():
            want = run.watched.get(name)
            if not (want is None or values.agree(want, got, self.tolerance) or self._is_excused(name, want, got)):
                return f'The first layer that differs is {self._layers[name]} that computes "{name}"'
        return "No single layer differs by that much"


def _is_finite(trial: Trial) -> bool:
    return all(np.isfinite(y).all() for y in trial.expected.values())


def _most_finite(trials: list[Trial]) -> list[Trial]:
    """Frameworks differ in how they pass NaN and overflow on, so runs that have those count only if all do."""
    without_nan = [trial for trial in trials if not any(np.isnan(y).any() for y in trial.expected.values())]
    return list(filter(_is_finite, trials)) or without_nan or list(trials)


def _are_alike(a: Array, b: Array, draws: int) -> bool:
    """The two-sample Kolmogorov-Smirnov test, for arrays that each hold `draws` independent values or more."""
    a, b = (np.sort(x, axis=None).astype(np.float64) for x in (a, b))
    points = np.concatenate([a, b])
    points += 1e-3 * np.abs(points) + 1e-6  # so that rounding does not part a value that many draws share
    gap = np.abs(np.searchsorted(a, points) / a.size - np.searchsorted(b, points) / b.size).max()
    return bool(gap <= math.sqrt(-math.log(_FALSE_ALARMS / 2) / min(draws, a.size)))
