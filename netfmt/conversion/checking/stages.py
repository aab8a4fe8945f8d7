"""Finds where a network must be compared in stages.

A sort, a threshold or a rounding turns an error of 1e-7 into another order of boxes or another integer, and a random
draw differs anyway. So the result also gives the values ahead of each such step. The source computes those itself, for
comparison, but goes on from the result's.
"""

import collections
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from netfmt.graph.dims import depends_on_data
from netfmt.graph.dtypes import PREDICATES
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, producer

_RANKINGS = {"TopK", "TopKData", "Sort", "ArgMax", "ArgMin", "SearchSorted", "Unique", "NonZero", "TopNError"}
_SUPPRESSIONS = {"Suppress", "Survivors", "NmsDetection2d", "ONNXNonMaxSuppression"}
_ROUNDINGS = {"Round", "RoundToEven", "Floor", "Ceil", "Truncate", "Sign", "BinarySigmoid", "BinaryTanh", "RoiPool"}
# These scale and round in one step, so two right programs can round the same input differently.
_QUANTIZERS = {"Quantize", "QuantizeLinear", "FixedPointQuantize", "MinMaxQuantize", "Pow2Quantize"}
_STEPS = _RANKINGS | _SUPPRESSIONS | _ROUNDINGS | _QUANTIZERS | PREDICATES | {"Mod2"}
# In inference these give their input.
_RANDOM_IN_TRAINING = ("RandomFlip", "RandomShift", "RandomErase")
# netfmt gives these their inference form, which real nnabla lacks.
RANDOM_IN_NNABLA = ("RandomCrop", "ImageAugmentation")


def is_random(call: Call) -> bool:
    kind = str(call.arguments.get("operator", call.type))
    if any(isinstance(body, Program) and any(map(is_random, body.calls)) for body in call.arguments.values()):
        return True
    draws = kind.startswith("Rand") or kind.endswith("Draws") or kind in ("Multinomial", "Bernoulli")
    return draws and kind not in (*_RANDOM_IN_TRAINING, *RANDOM_IN_NNABLA)


def is_step(call: Call) -> bool:
    """Whether the smallest change to a float input can make a large one to its result."""
    if not any(x.dtype.kind == "f" for x in call.present_inputs):
        return False
    if call.type == "Cast":
        return call.outputs[0].dtype.kind != "f"
    return call.type in _STEPS or any(call.arguments.get(name) for name in ("with_index", "only_index"))


@dataclass(frozen=True)
class Stages:
    """The names of the values at which a network is split, in running order.

    `rounded` are those just behind a quantizer. `drawn` are those just behind a random draw, with the draw.
    `orders` are positions that a sort gives, each with the value that was sorted and the axis.
    """

    values: list[str]
    rounded: Collection[str]
    drawn: dict[str, Call]
    orders: dict[str, tuple[str, int]]


def named_values(program: Program, known: Collection[str]) -> dict[str, Variable]:
    """The computed values that have one of the source's `known` names to themselves, in running order."""
    computed = [y for call in program.calls for y in call.outputs if y.name in known]
    counts = collections.Counter(y.name for y in computed)
    return {y.name: y for y in computed if counts[y.name] == 1 and not depends_on_data(*y.shape) and 0 not in y.shape}


def stages_of(program: Program, known: Collection[str]) -> Stages:
    named = named_values(program, known)
    ends = set(named.values())
    readers = collections.defaultdict(list)
    for call in program.calls:
        for x in call.present_inputs:
            readers[x].append(call)

    def earlier(x: Variable) -> list[Variable]:
        return list(call.present_inputs) if (call := producer(x)) else []

    def later(x: Variable) -> list[Variable]:
        return [y for call in readers[x] for y in call.outputs]

    draws = [call for call in program.calls if is_random(call)]
    drawn = {y: call for call in draws for y in _nearest(call.outputs, later, ends)}
    rounded = _nearest((y for call in program.calls if call.type in _QUANTIZERS for y in call.outputs), later, ends)
    # What is ahead of a draw is its distribution, which can be compared exactly.
    fed = [x for call in program.calls if is_step(call) for x in call.present_inputs]
    fed += [x for y in drawn for x in earlier(y)]
    orders: dict[Variable, tuple[str, int]] = {}
    for call in program.calls:
        if call.type == "TopK" and (keys := call.present_inputs[0]) in ends:
            casts = [reader.outputs[0] for reader in readers[call.outputs[1]] if reader.type == "Cast"]
            orders |= {y: (keys.name, call.arguments["axis"]) for y in (call.outputs[1], *casts) if y in ends}
    chosen = _nearest(fed, earlier, ends) | rounded | drawn.keys() | orders.keys()
    values = [name for name, y in named.items() if y in chosen]
    return Stages(
        values,
        {y.name for y in rounded},
        {y.name: call for y, call in drawn.items()},
        {y.name: order for y, order in orders.items()},
    )


def _nearest(
    start: Iterable[Variable], neighbours: Callable[[Variable], list[Variable]], ends: Collection[Variable]
) -> set[Variable]:
    """The first of `ends` on each path from `start`."""
    seen = set(start)
    pending = list(seen)
    while pending:
        if (x := pending.pop()) not in ends:
            new = set(neighbours(x)) - seen
            seen |= new
            pending += new
    return seen.intersection(ends)
