"""Runs a network on the user's samples: to see the values that it takes, and to measure what quantizing loses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfmt.errors import ShapeError, UsageError, collecting_warnings, listed, option, unknown_name
from netfmt.formats.nnb.quantization import root_of
from netfmt.formats.nnb.spread import Spread
from netfmt.graph.dims import require_fixed
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, producer
from netfmt.model.tensors import Array

# One array for each input or output, in order.
Arrays = list[Array]

_HELD_BACK_ONE_IN = 5
# Values are gathered up to this many bytes before they are counted, so that small tensors cost few calls.
_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Samples:
    """The inputs of each pass. A pass takes `per_pass` of the user's samples."""

    calibration: list[Arrays]
    test: list[Arrays]
    per_pass: int


def split_samples(program: Program, given: Mapping[str, Array], aliases: Mapping[str, str]) -> Samples:
    """A fifth is held back, drawn with a fixed seed, since samples are often sorted by class."""
    arrays = {name if name in program.inputs else aliases.get(name, name): x for name, x in given.items()}
    for name in arrays.keys() - program.inputs.keys():
        raise unknown_name("input", name, program.inputs)
    if missing := [name for name in program.inputs if name not in arrays]:
        raise UsageError(f"{option('calibration')} has no samples of the input {listed(missing)}")
    passes = {name: _passes(name, arrays[name], require_fixed(x.shape)) for name, x in program.inputs.items()}
    counts = {len(each) for each in passes.values()}
    if len(counts) > 1:
        found = ", ".join(f'{len(each):,} of "{name}"' for name, each in passes.items())
        raise UsageError(f"{option('calibration')} needs as many samples of each input, but has {found}")
    order = np.random.default_rng(0).permutation(counts.pop())
    feeds = [[each[index] for each in passes.values()] for index in order]
    held_back = max(len(feeds) // _HELD_BACK_ONE_IN, 1) if len(feeds) > 1 else 0
    name, first = next(iter(program.inputs.items()))
    per_pass = int(first.shape[0]) if first.shape and arrays[name].ndim <= first.ndim else 1
    return Samples(feeds[held_back:], feeds[:held_back], per_pass)


def _passes(name: str, samples: Array, shape: tuple[int, ...]) -> Array:
    """Samples may lie along the batch axis or along a new first axis, and axes of size 1 may be left out."""

    def sizes(dims: Sequence[int]) -> list[int]:
        return [size for size in dims if size != 1]

    size = math.prod(shape)
    if sizes(samples.shape[1:]) not in (sizes(shape), sizes(shape[1:])) and sizes(samples.shape) != sizes(shape):
        wanted = ", ".join(map(str, ("samples", *(shape[1:] if shape[:1] == (1,) else shape))))
        raise ShapeError(f'{option("calibration")} has shape {samples.shape} for "{name}", which takes ({wanted})')
    if samples.size < size:
        raise UsageError(f'{option("calibration")} has too few samples of "{name}" for one batch of shape {shape}')
    with np.errstate(over="ignore"):
        values = samples.astype(np.float32, copy=False).ravel()[: samples.size // size * size]
    if not np.isfinite(values).all():
        raise UsageError(f'{option("calibration")} has NaN or an infinity among the samples of "{name}"')
    return values.reshape(-1, *shape)


class Runner:
    """Runs a float32 Program of fixed sizes by position, as a board does."""

    def __init__(self, program: Program) -> None:
        from netfmt.formats.onnx.exporting import to_onnx
        from netfmt.runtime import Session

        self._shapes = {name: require_fixed(x.shape) for name, x in program.inputs.items()}
        with collecting_warnings():
            # Optimized, ONNX Runtime could move a scale across the rounding that it stands before.
            self._session = Session(to_onnx(program), optimize=False)

    def __call__(self, inputs: Arrays) -> Arrays:
        used = self._session.input_names
        feed = {name: x.reshape(shape) for (name, shape), x in zip(self._shapes.items(), inputs) if name in used}
        return list(self._session.run(feed).values())


def spreads_of(program: Program, feeds: Sequence[Arrays]) -> dict[Variable, Spread]:
    """The values that each input and each computed variable takes."""
    computed = [y for call in program.calls if call.type != "Reshape" for y in call.outputs]
    names = UniqueNames([*program.inputs, *(x.name for x in (*program.parameters, *computed))])
    taps = {names.claim("tap"): y for y in computed}
    run = Runner(Program(program.inputs, taps)) if taps else None
    layer_inputs = {root_of(call.present_inputs[0]) for call in program.calls if call.type in ("Affine", "Convolution")}
    spreads = {x: Spread(keeps_samples=x in layer_inputs) for x in (*program.inputs.values(), *computed)}
    chunk = max(_CHUNK_BYTES // sum(4 * int(x.size) for x in spreads), 1)
    for start in range(0, len(feeds), chunk):
        passes = [[*feed, *(run(feed) if run else ())] for feed in feeds[start : start + chunk]]
        for spread, values in zip(spreads.values(), zip(*passes), strict=True):
            spread.add(np.stack(values))
    return spreads


def outputs_on(program: Program, feeds: Sequence[Arrays]) -> Arrays:
    """Each output, with a new first axis for the passes."""
    run = Runner(program)
    return [np.stack(values).astype(np.float64) for values in zip(*map(run, feeds))]


def errors_of(expected: Array, actual: Array) -> Array:
    """Equal infinities, and NaN on both sides, are no error."""
    actual = actual.reshape(expected.shape)
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(expected - actual), nan=np.inf, posinf=np.inf)
    return np.where((expected == actual) | (np.isnan(expected) & np.isnan(actual)), 0, errors)


def relative_error(expected: Arrays, actual: Arrays) -> float:
    worst = 0.0
    for want, got in zip(expected, actual):
        error, scale = float(np.linalg.norm(errors_of(want, got))), float(np.linalg.norm(want[np.isfinite(want)]))
        worst = max(worst, error / scale if scale else math.inf if error else 0)
    return worst


def agreement(program: Program, expected: Arrays, actual: Arrays) -> float | None:
    """How often the top class is the same, in the first output that has one row of scores for each sample.

    A Sigmoid of one value is the chance of class 1.
    """
    for y, want, got in zip(program.outputs.values(), expected, actual):
        sizes = want.shape[2:] if want.ndim > 2 else want.shape[1:]
        classes = math.prod(sizes)
        if classes == max(sizes, default=1) > 1:
            return float(np.mean(want.reshape(-1, classes).argmax(1) == got.reshape(-1, classes).argmax(1)))
        if classes == 1 and (call := producer(root_of(y))) and call.type == "Sigmoid":
            return float(np.mean((want.ravel() > 0.5) == (got.ravel() > 0.5)))
    return None
