"""Works out the shapes of inputs that neither the caller nor the symbol tells.

Each rank is tried with every size free, and the rules pin the sizes that the weights allow one value for. If one choice
of ranks alone converts, that is the answer.
"""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from netfmt.errors import ShapeError, UsageError, collecting_warnings, listed, option, warn
from netfmt.formats.mxnet.importing.boundary import Boundary
from netfmt.formats.mxnet.importing.walk import Walk
from netfmt.formats.mxnet.importing.weights import implied_by_weights
from netfmt.formats.mxnet.symbol import Ref
from netfmt.graph.dims import BATCH, Dim, Shape, Sizes, Symbolic, SymbolicError, substitute, symbol, symbols_in
from netfmt.graph.names import UniqueNames

_RANKS = (2, 3, 4, 1, 5)  # the usual ones first
_MOST_TRIALS = 125
_MOST_GUESSES = 40
_MOST_NAMED = 12
_UNKNOWN = "unknown_"
_ALIGNS_AXES = re.compile(r"elemwise_\w+|add_n|Concat|(broadcast|_npi)_(add|sub|mul|div|subtract|multiply|true_divide)")
_CONVOLUTIONS = ("Convolution", "Deconvolution", "_contrib_quantized_conv", "_sg_mkldnn_conv")
_SPACE = {1: ("length",), 2: ("height", "width"), 3: ("frames", "height", "width")}

Shapes = dict[Ref, Shape]
WalkAt = Callable[[Sizes], Walk]


class ShapeTrial(NamedTuple):
    """Shapes that may fit.

    With `feeds_batch`, a layer's batch is one of their sizes, and not an axis that broadcasting added. Unless it
    `converts`, some of their free sizes cannot take any value. Without `keeps_batch`, the batch has to be 1.
    """

    shapes: Shapes
    feeds_batch: bool
    converts: bool
    keeps_batch: bool

    @property
    def likelihood(self) -> tuple[int, ...]:
        all_have_batch = all(BATCH in shape for shape in self.shapes.values())
        ones = sum(shape.count(1) for shape in self.shapes.values())
        return self.feeds_batch, self.converts, self.keeps_batch, all_have_batch, -ones


def complete_shapes(boundary: Boundary, walk_at: WalkAt) -> None:
    """Add the shapes that `boundary` lacks, or raise an error with the most that is known of them."""
    open_inputs = [ref for ref in boundary.inputs if ref not in boundary.shapes]
    alone = {ref: list(_trials(boundary, walk_at, {ref: _ranks(boundary, ref)})) for ref in open_inputs}
    ranks = {ref: [len(trial.shapes[ref]) for trial in trials] for ref, trials in alone.items()}
    if len(open_inputs) == 1:
        trials = alone[open_inputs[0]]
    elif math.prod(map(len, ranks.values())) <= _MOST_TRIALS:
        trials = list(_trials(boundary, walk_at, ranks))
    else:
        trials = _first_fit_and_rivals(boundary, walk_at, alone)
    likely = _likeliest(trials)
    if len(likely) != 1:
        together = dict.fromkeys(alone, likely) if likely and likely[0].converts else alone
        raise UsageError(_request_for_shapes(boundary, together))
    shapes = likely[0].shapes
    boundary.shapes |= shapes
    if sum(trial.feeds_batch == likely[0].feeds_batch for trial in trials) > 1:
        taken = " ".join(_as_flag(boundary.inputs[ref], shape) for ref, shape in shapes.items())
        warn(f"the symbol stores no input shape, so it is taken to be {taken}. {option('input_shapes')} gives another")


def _first_fit_and_rivals(
    boundary: Boundary, walk_at: WalkAt, alone: Mapping[Ref, list[ShapeTrial]]
) -> list[ShapeTrial]:
    """For too many inputs to try all ranks: the most usual ones that convert, and those that differ in one input."""
    ranks = {}
    for ref, trials in alone.items():
        ranks[ref] = [len(trial.shapes[ref]) for trial in sorted(trials, key=lambda trial: not trial.converts)]
    for choice in itertools.islice(_earliest_first(list(ranks.values())), _MOST_GUESSES):
        chosen = {ref: [rank] for ref, rank in zip(ranks, choice)}
        if (fit := next(_trials(boundary, walk_at, chosen), None)) and fit.converts:
            rivals = (chosen | {ref: [rank for rank in ranks[ref] if [rank] != chosen[ref]]} for ref in ranks)
            return [fit, *(trial for rival in rivals for trial in _trials(boundary, walk_at, rival))]
    return []


def _earliest_first(options: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Each choice of one from every list, by the sum of their places in those."""
    movable = [at for at, each in enumerate(options) if each[1:]]
    for total in range(sum(map(len, options))):
        for moved in itertools.combinations_with_replacement(movable, total):
            if all(moved.count(at) < len(options[at]) for at in moved):
                yield [each[moved.count(at)] for at, each in enumerate(options)]


def _likeliest(trials: list[ShapeTrial]) -> list[ShapeTrial]:
    best = max((trial.likelihood for trial in trials), default=None)
    return [trial for trial in trials if trial.likelihood == best]


def _ranks(boundary: Boundary, ref: Ref) -> list[int]:
    stated = boundary.stated_sizes(ref)
    return [len(stated)] if stated else list(_RANKS)


def _trials(boundary: Boundary, walk_at: WalkAt, ranks: Mapping[Ref, list[int]]) -> Iterator[ShapeTrial]:
    known = boundary.shapes
    for choice in itertools.product(*ranks.values()):
        shapes = {ref: _unknown_shape(boundary, ref, rank) for ref, rank in zip(ranks, choice)}
        boundary.shapes = known | shapes
        try:
            with collecting_warnings():
                trial = _trial(boundary, walk_at, shapes)
        finally:
            boundary.shapes = known
        if trial:
            yield trial


def _unknown_shape(boundary: Boundary, ref: Ref, rank: int) -> Shape:
    sizes = boundary.stated_sizes(ref) or (None,) * rank
    return tuple(size or symbol(f"{_UNKNOWN}{ref.node}_{ref.output}_{axis}") for axis, size in enumerate(sizes))


def _trial(boundary: Boundary, walk_at: WalkAt, shapes: Shapes) -> ShapeTrial | None:
    """None if no sizes can fit these ranks."""
    unknowns = symbols_in(dim for shape in shapes.values() for dim in shape)
    pinned: dict[Symbolic, Dim] = {}
    batches: set[Symbolic] = set()
    feeds_batch = False
    while True:
        walk = walk_at(pinned)
        fault = walk.faults[0] if walk.faults else None
        if fault is not None and not isinstance(fault, ShapeError):
            raise fault
        if fault is not None and not isinstance(fault, SymbolicError):
            return None
        roles = _size_roles(walk)
        names = _with_batch(roles, shapes)
        feeds_batch |= any(roles.get(size) == "batch" for size in unknowns)
        solved = {size: value for size, value in fault.solution.items() if size in unknowns} if fault else {}
        # A graph that needs a number for its batch alone is tried at 1, as the conversion will do.
        at_one = [size for size in (fault.sizes if fault else ()) if size == BATCH or names.get(size) == "batch"]
        if any(isinstance(value, int) and value < 1 for value in solved.values()):
            return None
        if fault and not solved and (multiples := _split_sizes(walk, set(fault.sizes).intersection(unknowns))):
            unknowns += symbols_in(multiples.values())
            solved = multiples
        if solved := solved or dict.fromkeys(at_one[:1], 1):
            batches.update(size for size, value in solved.items() if value == 1 and size in at_one)
            if solved.keys() - pinned.keys():
                pinned = dict(zip(pinned, substitute(pinned.values(), solved))) | solved
                continue
        sizes = {size: BATCH if size in batches else value for size, value in pinned.items()}
        sizes |= _equal_sizes(walk, unknowns)
        converts = fault is None and not walk.needs
        return ShapeTrial(_named(boundary, shapes, sizes, names), feeds_batch, converts, keeps_batch=not batches)


def _split_sizes(walk: Walk, unknowns: Collection[Symbolic]) -> dict[Symbolic, Dim]:
    """Each unknown size that is split evenly, as a multiple of a new one, which the weights may then settle."""
    multiples: dict[Symbolic, Dim] = {}
    for node in walk.symbol.nodes:
        if node.op == "SliceChannel" and node.inputs and (x := walk.values.get(node.inputs[0])) is not None:
            count, axis = node.get("num_outputs", int, 1), node.get("axis", int, 1)
            if (
                count > 1
                and -x.ndim <= axis < x.ndim
                and isinstance(size := x.shape[axis], Symbolic)
                and size in unknowns
            ):
                multiples[size] = count * symbol(f"{size!r}_part")
    return multiples


def _equal_sizes(walk: Walk, unknowns: Collection[Symbolic]) -> dict[Symbolic, Dim]:
    """Each unknown size that a node joins with another on one axis, to the one that stands for both."""
    equal: dict[Symbolic, Dim] = {}
    for node in walk.symbol.nodes:
        if not _ALIGNS_AXES.fullmatch(node.op) or not all(ref in walk.values for ref in node.inputs):
            continue
        shapes = [walk.values[ref].shape[::-1] for ref in node.inputs]
        for from_end, dims in enumerate(zip(*shapes), 1):
            if node.op == "Concat" and node.get("dim", int, 1) in (-from_end, len(shapes[0]) - from_end):
                continue
            sizes = [size for size in symbols_in(substitute(dims, equal)) if size in substitute(dims, equal)]
            for size in sizes[1:]:
                kept, merged = sorted((substitute([sizes[0]], equal)[0], size), key=unknowns.__contains__)
                if isinstance(merged, Symbolic) and merged in unknowns:
                    equal = {key: kept if value == merged else value for key, value in equal.items()} | {merged: kept}
    return equal


def _size_roles(walk: Walk) -> dict[Symbolic, str]:
    """What each size is to the first layer that shows it."""
    names: dict[Symbolic, str] = {}
    for node in walk.symbol.nodes:
        roles: list[tuple[Dim, str]] = []
        given = [walk.values[ref].shape for ref in node.inputs if ref in walk.values]
        if not node.inputs or node.inputs[0] not in walk.values:
            continue
        if node.op in _CONVOLUTIONS and len(given[0]) - 2 in _SPACE:
            space = given[0][1:-1] if node.get("layout", str, "").endswith("C") else given[0][2:]
            roles = list(zip((given[0][0], *space), ("batch", *_SPACE[len(space)])))
        elif node.op in ("RNN", "_foreach"):
            roles = list(zip(given[0], ("length", "batch")))
        if node.op == "RNN":
            states = [walk.values[ref].shape for ref in node.inputs[2:4] if ref in walk.values]
            roles += [(state[1], "batch") for state in states if len(state) == 3]
        for dim, role in roles:
            if len(symbols := symbols_in([dim])) == 1:
                names.setdefault(symbols[0], role)
    return names


def _with_batch(roles: Mapping[Symbolic, str], shapes: Shapes) -> dict[Symbolic, str]:
    """Where no layer shows the batch of an input, that is its first axis."""
    names = dict(roles)
    for shape in shapes.values():
        if isinstance(shape[0], Symbolic) and "batch" not in (names.get(size) for size in symbols_in(shape)):
            names.setdefault(shape[0], "batch")
    return names


def _named(boundary: Boundary, shapes: Shapes, pinned: Sizes, names: Mapping[Symbolic, str]) -> Shapes:
    """Where several inputs have sizes of their own, those get the input's name: one name would make them equal."""
    shapes = {ref: substitute(shape, pinned) for ref, shape in shapes.items()}
    given = symbols_in(dim for shape in boundary.shapes.values() for dim in shape)
    sizes: dict[Symbolic, Dim] = {size: size for size in (BATCH, *given) if not repr(size).startswith(_UNKNOWN)}
    unique = UniqueNames(["batch", *map(repr, sizes)])
    own: dict[Ref, list[Symbolic]] = {}
    for ref, shape in shapes.items():
        new = [size for size in symbols_in(shape) if size not in sizes]
        sizes |= {size: size for size in new}
        if batch := next((size for size in new if names.get(size) == "batch"), None):
            sizes[batch] = BATCH
        if free := [size for size in new if size != batch]:
            own[ref] = free
    for ref, free in own.items():
        prefix = re.sub(r"\W|^(?=\d)", "_", boundary.inputs[ref], flags=re.ASCII)[:40] + "_"
        is_alone = len(own) == 1 and len(boundary.shapes) == len(boundary.inputs)
        for size, usual in zip(free, itertools.chain(_SPACE.get(len(free), ()), itertools.repeat("size"))):
            sizes[size] = symbol(unique.claim(("" if is_alone else prefix) + names.get(size, usual)))
    return {ref: substitute(shape, sizes) for ref, shape in shapes.items()}


def _as_flag(name: str, shape: Shape) -> str:
    return f"{name}={','.join('-1' if dim == BATCH else str(dim) for dim in shape)}"


def _request_for_shapes(boundary: Boundary, trials: Mapping[Ref, list[ShapeTrial]]) -> str:
    tensors = dict(boundary.tensors.lazy_items())
    names = {ref: boundary.inputs[ref] for ref in trials}
    sentences = [f"the symbol does not store the shape of input {listed(names.values(), _MOST_NAMED)}"]
    flags = []
    for ref, name in itertools.islice(names.items(), _MOST_NAMED):
        if hint := implied_by_weights(boundary.symbol, ref, tensors):
            sentences.append(f'For "{name}", {hint}')
        likely = [trial for trial in trials[ref] if trial.feeds_batch] or trials[ref]
        by_rank = {len(trial.shapes[ref]): trial for trial in likely}
        fitting = [trial.shapes[ref] for trial in by_rank.values() if trial.converts]
        telling = [shape for shape in fitting if any(isinstance(dim, int) for dim in shape)]
        if len(telling) > 1 and len(names) <= 2:
            sentences.append(f"Shapes such as {' and '.join(_as_flag(name, shape) for shape in telling[:3])} fit")
        flags.append(_as_flag(name, likely[-1].shapes[ref]) if len(by_rank) == 1 else f"{name}=SIZE,SIZE,...")
    sentences.append(
        f"Give {option('input_shapes')} {' '.join(flags)}, with -1 for the batch and a name for a free size"
    )
    if labels := [name for ref, name in names.items() if ref in boundary.labels]:
        sentences.append(f"If only training needs {listed(labels)}, end the network earlier with {option('outputs')}")
    return ". ".join(sentences)
