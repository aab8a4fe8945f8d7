"""Inputs for a check: the user's own or seeded ones, at sizes that the network accepts."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from netfmt.errors import NetfmtError, ShapeError, UsageError, collecting_warnings, unknown_name
from netfmt.graph.build.constants import known_number
from netfmt.graph.dims import (
    BATCH,
    Shape,
    Symbolic,
    depends_on_data,
    linear_form,
    require_fixed,
    size_text,
    substitute,
)
from netfmt.graph.dtypes import EXACT_INTEGERS, INDEX_INPUTS, MOVES, PREDICATES
from netfmt.graph.program import Program, fix_sizes
from netfmt.graph.variable import Call, Variable
from netfmt.model.tensors import Array

Arrays = dict[str, Array]
SizeValues = dict[Symbolic, int]

# Functions with an input of indices: its position, and that of the input whose `axis` it indexes.
_TABLES = {
    "Embed": (0, 1),
    **dict.fromkeys(("Gather", "Take", "TakeAlong", "ScatterAdd"), (1, 0)),
    **dict.fromkeys(("SoftmaxCrossEntropy", "CategoricalCrossEntropy", "TopNError", "ConfusionMatrix"), (1, 0)),
}
_ORDERINGS = ("Less", "LessEqual", "Greater", "GreaterEqual")
_CONDITIONS = ("Where", "BoolGather", "BoolScatter", "BoolFill")
# Functions whose result is an index whatever their input was.
_MAKES_INDICES = ("ArgMax", "ArgMin", "TopK", "Max", "Min", "Sort", "TopKData", "SearchSorted", "NonZero", "Shape")
# The length to try for the first free axis, and what each further one adds, so that a swap of two shows. Odd lengths
# come first, since they tell floor from ceiling, and then the multiples that skip connections need.
_LENGTHS = [(35, 6), (48, 16), (64, 32), (96, 32), (13, 2), (8, 4), (131, 6), (128, 64), (5, 2), (256, 64), (224, 0)]
_LENGTHS += [(3, 0), (2, 0), (512, 128), (640, 0), (1024, 0), (4001, 0), (16000, 0), (1, 0)]
_MOST_ELEMENTS = 1 << 24


class Kind(enum.Enum):
    """How seeded values are drawn."""

    USUAL = enum.auto()  # standard normal, and small integers
    WIDE = enum.auto()  # 0 to 255 for images, and integers that float32 cannot hold
    POSITIVE = enum.auto()  # for networks that take logarithms or roots
    SMALL = enum.auto()  # for networks that the others saturate


@dataclass(frozen=True)
class Feed:
    """Inputs for one run. `forced` has values inside the network that take the place of the computed ones."""

    inputs: Arrays
    sizes: SizeValues
    kind: Kind
    forced: Arrays = field(default_factory=dict)

    def nudged(self, step: float, seed: int) -> "Feed":
        """With each float changed at random by up to `step` of itself."""
        generator = np.random.default_rng(seed)
        inputs = {
            name: np.asarray(x * generator.uniform(1 - step, 1 + step, x.shape), x.dtype) if x.dtype.kind == "f" else x
            for name, x in self.inputs.items()
        }
        return dataclasses.replace(self, inputs=inputs)


def sizes_text(feeds: Iterable[Feed]) -> str:
    """ " at batch 2 and 3", or " at batch 2, height 35 and at batch 3, height 48", or nothing."""
    distinct = list(dict.fromkeys(tuple(feed.sizes.items()) for feed in feeds if feed.sizes))
    if distinct and len(distinct[0]) == 1:
        return f" at {size_text(distinct[0][0][0])} {' and '.join(str(sizes[0][1]) for sizes in distinct)}"
    return " and".join(" at " + ", ".join(f"{size_text(name)} {n}" for name, n in sizes) for sizes in distinct)


def sizes_in(pairs: Iterable[tuple[Shape, Sequence[object]]]) -> SizeValues:
    """The values of the free sizes that give each shape the numbers of its partner, as far as it has any."""
    sizes: SizeValues = {}
    for shape, numbers in pairs:
        for dim, number in zip(shape, numbers):
            if isinstance(number, int) and (form := linear_form(dim)):
                sizes.setdefault(form[1], max((number - form[2]) // form[0], 1))
    return sizes


class FeedMaker:
    """Makes feeds for a program. The inputs that `sample` lacks are seeded.

    `stays_calibrated` draws an input that is quantized within its range, for a source that miscomputes beyond it.
    """

    def __init__(
        self, program: Program, sample: Mapping[str, Array], saved_sizes: SizeValues, *, stays_calibrated: bool = False
    ) -> None:
        for name in sample.keys() - program.inputs.keys():
            raise unknown_name("input", name, program.inputs)
        self.program = program
        self.sample = {name: _in_dtype(name, x, program.inputs[name]) for name, x in sample.items()}
        self._given_sizes = sizes_in((program.inputs[name].shape, x.shape) for name, x in sample.items())
        self._saved_sizes = {size: n for size, n in saved_sizes.items() if size in program.free_sizes and size != BATCH}
        self._bounds = _index_bounds(program, through_hashes=True)
        self._hard_bounds = _index_bounds(program, through_hashes=False)
        self._compared = _compared_as_they_are(program)
        self._calibrated = _calibrated_ranges(program) if stays_calibrated else {}
        self.rewind()
        for name, x in sample.items():
            if x.shape != (shape := substitute(program.inputs[name].shape, self._given_sizes)):
                raise ShapeError(f'input "{name}" has shape {x.shape}, but the model takes {shape}')

    def rewind(self) -> None:
        """Draw the same values again from here on."""
        self._generator = np.random.default_rng(0)

    @property
    def origin(self) -> str:
        return "your inputs" if self.sample else "seeded inputs"

    def sizes(self) -> Iterator[SizeValues]:
        """Values for the free sizes at which the shapes fit, starting with the user's, or else the saved ones."""
        first_batch = self._given_sizes.get(BATCH, 2)
        batches = itertools.cycle([first_batch, 2 if first_batch > 2 else 3])
        free = self.program.free_sizes
        if not set(free) - {BATCH}:
            yield from ({BATCH: next(batches)} for _ in range(2)) if free else [{}]
            if free and all(x.shape[:1] != (BATCH,) for x in self.program.inputs.values()):
                yield from ({BATCH: length} for length, _ in _LENGTHS)  # a lone -1 may stand for a width
            return
        batch = next(batches)
        seen: list[SizeValues] = []
        for variants in self._candidates():
            for lengths in variants:
                wanted = lengths | {BATCH: batch} | ({} if seen else self._given_sizes)
                sizes = {size: wanted[size] for size in free}
                is_new = all(sizes | {BATCH: 0} != other | {BATCH: 0} for other in seen)
                if is_new and self._accepts(sizes, is_known=not seen and bool(self._given_sizes or self._saved_sizes)):
                    seen.append(sizes)
                    yield sizes
                    batch = next(batches)
                    break

    def _candidates(self) -> Iterator[list[SizeValues]]:
        """For each length, sizes that differ, and then equal ones: sizes with two names may have to be one."""
        forms = [form for x in self.program.inputs.values() for form in map(linear_form, x.shape) if form]
        factors = dict.fromkeys(self.program.free_sizes, 1) | {size: factor for factor, size, _ in forms}
        factors.pop(BATCH, None)
        if self._saved_sizes.keys() == factors.keys():
            yield [self._saved_sizes]
        for length, step in _LENGTHS:
            yield [
                {size: math.ceil((length + at * gap) / factors[size]) for at, size in enumerate(factors)}
                for gap in (step, 0)
            ]
        yield from ([sizes] for sizes in itertools.islice(_sizes_that_reshape(self.program), 4))

    def _accepts(self, sizes: SizeValues, *, is_known: bool) -> bool:
        """Sizes that are not known to be of use must be cheap to run, and leave no layer empty."""
        shapes = [require_fixed(substitute(x.shape, sizes)) for x in self.program.inputs.values()]
        if not is_known and sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
            return False
        try:
            with collecting_warnings():
                sized = fix_sizes(self.program, sizes)
        except NetfmtError:
            return False
        return is_known or _empty_values(sized) <= _empty_values(self.program)

    def feed(self, sizes: SizeValues, kind: Kind) -> Feed:
        shapes = {name: require_fixed(substitute(x.shape, sizes)) for name, x in self.program.inputs.items()}
        inputs = {
            name: _repeated_to(self.sample[name], shapes[name])
            if name in self.sample
            else np.asarray(self._drawn(name, x, shapes[name], kind, shapes), x.dtype)
            for name, x in self.program.inputs.items()
        }
        return Feed(inputs, sizes, kind)

    def _drawn(
        self, name: str, x: Variable, shape: tuple[int, ...], kind: Kind, shapes: Mapping[str, tuple[int, ...]]
    ) -> Array:
        draw, is_float = self._generator, x.dtype.kind == "f"
        if x.dtype.kind == "b" or ("mask" in name.lower() and len(shape) < 4):
            mask = np.array(draw.integers(0, 2, shape))
            if shape and shape[-1] > 1:
                mask[..., 0] = 1  # a row with nothing in it has no softmax
            return mask
        if len(shape) == 1 and (x in self._compared or "length" in name.lower()):
            # The length of each sequence. Of a sequence's first two axes, time is the one that is not the batch.
            starts = [other[:2] for other in shapes.values() if len(other) > 1]
            if steps := [sum(start) - shape[0] for start in starts if shape[0] in start]:
                return draw.integers(1, min(steps) + 1, shape)
        if x in self._hard_bounds or (x in self._bounds and kind is not Kind.WIDE):
            return draw.integers(0, self._bounds[x], shape)
        if is_float and x in self._bounds:
            return draw.integers(0, min(EXACT_INTEGERS, int(np.finfo(x.dtype).max)), shape)
        if not is_float:
            return _integers(draw, x, shape, kind)
        if x in self._calibrated and kind in (Kind.USUAL, Kind.WIDE):
            low, high = self._calibrated[x]
            values = draw.standard_normal(shape) * high / 4
            return np.asarray(values if low else np.abs(values))
        if kind is Kind.WIDE:
            return draw.integers(0, 256, shape) if len(shape) >= 4 else 5 * draw.standard_normal(shape)
        if kind is Kind.POSITIVE:
            return draw.uniform(0.1, 0.9, shape)
        return np.asarray(draw.standard_normal(shape) * (0.01 if kind is Kind.SMALL else 1))


def _empty_values(program: Program) -> int:
    return sum(0 in y.shape for call in program.calls for y in call.outputs)


def _integers(draw: np.random.Generator, x: Variable, shape: tuple[int, ...], kind: Kind) -> Array:
    """Never 0, which may be a divisor."""
    if kind is not Kind.WIDE:
        return draw.integers(1, 3 if kind is Kind.SMALL else 10, shape)
    if x.dtype.itemsize > 2:
        # Timestamps, in seconds or milliseconds. They lie close together, so that their differences need every digit.
        return 1_700_000_000 * (1000 if x.dtype.itemsize > 4 else 1) + draw.integers(0, 1000, shape)
    limits = np.iinfo(x.dtype)
    values = draw.integers(limits.min + 1, limits.max + 1, shape)
    return np.where(values == 0, 1, values)


def _in_dtype(name: str, array: Array, x: Variable) -> Array:
    with np.errstate(all="ignore"):
        fitted = array.astype(x.dtype)
    if x.dtype.kind != "f" and not np.array_equal(fitted, array):
        raise UsageError(f'input "{name}" takes {x.dtype}, which cannot hold the values given')
    return fitted


def _repeated_to(array: Array, shape: tuple[int, ...]) -> Array:
    for axis, (have, want) in enumerate(zip(array.shape, shape)):
        if have != want:
            array = array.take(np.arange(want) % max(have, 1), axis)
    return array


def _compared_as_they_are(program: Program) -> set[Variable]:
    """The variables whose own values are compared for order with another's, as lengths are with positions."""
    compared: set[Variable] = set()
    for call in reversed(program.calls):
        keeps_values = call.type in MOVES or call.type in ("Cast", "Truncate", "Floor")
        if call.type in _ORDERINGS or (keeps_values and not compared.isdisjoint(call.outputs)):
            compared.update(call.present_inputs)
    return compared


def _calibrated_ranges(program: Program) -> dict[Variable, tuple[float, float]]:
    """The ends of the range of each value that is quantized with one known step."""
    ranges = {}
    for call in program.calls:
        if call.type == "Quantize" and (step := known_number(call.present_inputs[1])):
            levels = np.iinfo(call.outputs[0].dtype)
            ranges[call.present_inputs[0]] = levels.min * step, levels.max * step
    return ranges


def _index_bounds(program: Program, *, through_hashes: bool) -> dict[Variable, int]:
    """For each variable that ends up as an index or a count, a bound that keeps it in range.

    Any value makes a valid index once it is a remainder. `through_hashes` bounds such values all the same.
    """
    bounds: dict[Variable, int] = {}
    for call in reversed(program.calls):
        limits = _own_bounds(call)
        is_closed = (
            call.type in _MAKES_INDICES or call.type in PREDICATES or (call.type == "Mod2" and not through_hashes)
        )
        if not is_closed and (below := [bounds[y] for y in call.outputs if y in bounds]):
            limits = dict.fromkeys(call.present_inputs, min(below)) | limits
        for x, bound in limits.items():
            bounds[x] = min(bounds.get(x, bound), bound)
    return bounds


def _own_bounds(call: Call) -> dict[Variable, int]:
    inputs = call.inputs
    if call.type in _TABLES:
        indices, table = (call.present_inputs[at] for at in _TABLES[call.type])
        size = table.shape[call.arguments.get("axis", 0)]
        return {indices: max(size, 1) if isinstance(size, int) else 2}
    if call.type in INDEX_INPUTS and call.type not in _CONDITIONS:
        return {x: 2 for at, x in enumerate(inputs) if at in INDEX_INPUTS[call.type] and x is not None}
    # An integer here may be an exponent, a number of steps, or a size to allocate.
    has_body = any(isinstance(argument, Program) for argument in call.arguments.values())
    makes_size = any(depends_on_data(*y.shape) for y in call.outputs) and call.type == "SourceNode"
    if has_body or makes_size or call.type == "Pow2":
        return {x: 4 for x in call.present_inputs if x.dtype.kind in "iu"}
    return {}


def _sizes_that_reshape(program: Program) -> Iterator[SizeValues]:
    """Equal lengths that suit the reshapes which fit only some, as before a dense layer."""
    reshapes = (call for call in program.calls if call.type == "Reshape")
    gaps = {call.present_inputs[0].size - call.outputs[0].size for call in reshapes} - {0}
    for length in range(1, 1025) if gaps else ():
        sizes = dict.fromkeys(program.free_sizes, length)
        if all(substitute([gap], sizes) == (0,) or depends_on_data(gap) for gap in gaps):
            yield sizes
