"""Loops and branches. A body is a Program that holds no parameters: all that it reads from outside is an input."""

from collections.abc import Iterable, Sequence

from netfmt.graph.dims import Dim
from netfmt.graph.dtypes import BOOL
from netfmt.graph.operators import TensorType, Typed, defines
from netfmt.graph.program import Program
from netfmt.graph.shapes.checks import agree, at_least, expect, least_rank, require

CONTROL_FLOW = frozenset({"Scan", "Loop", "If"})


@defines("Scan")
def scan(*inputs: Typed, body: Program, states: int, sequences: int) -> list[TensorType]:
    """Runs `body` for each place on the first axis of the sequences.

    It takes (*states, *sequences, *captured) and gives (*states, *stacked). The body takes and gives the same, with one
    slice in the place of each sequence and each stacked result.
    """
    at_least(1, sequences=sequences)
    length = None
    for sequence in inputs[states : states + sequences]:
        least_rank("a sequence", sequence.shape, 1)
        length = agree(
            "the lengths of the sequences", sequence.shape[0] if length is None else length, sequence.shape[0]
        )
    assert length is not None
    return _carried_and_stacked(inputs[:states], list(body.outputs.values()), length)


@defines("Loop")
def loop(go: Typed, *inputs: Typed, body: Program, states: int, most: int) -> list[TensorType]:
    """Runs `body` while `go` holds, `most` times at most.

    It takes (go, *states, *captured) and gives (*states, *stacked), with zeros for the steps that did not run. The body
    takes (*states, *captured) and gives (go, *states, *slices).
    """
    go_on, *results = body.outputs.values()
    _require_conditions(go, go_on)
    at_least(1, most=most)
    return _carried_and_stacked(inputs[:states], results, most)


@defines("If")
def if_(condition: Typed, *_: Typed, then: Program, otherwise: Program) -> list[TensorType]:
    """The outputs of one of two bodies. Each takes all the inputs after the condition."""
    _require_conditions(condition)
    return _same_types("the results of the two branches", then.outputs.values(), otherwise.outputs.values())


def _require_conditions(*conditions: Typed) -> None:
    require(all(x.shape == () and x.dtype == BOOL for x in conditions), "a condition is a single bool")


def _carried_and_stacked(states: Sequence[Typed], results: Sequence[Typed], length: Dim) -> list[TensorType]:
    carried = _same_types("the states before and after a step", states, results[: len(states)])
    return carried + [((length, *y.shape), y.dtype) for y in results[len(states) :]]


def _same_types(what: str, first: Iterable[Typed], second: Iterable[Typed]) -> list[TensorType]:
    first, second = list(first), list(second)
    require(len(first) == len(second), f"{what} differ in number: {len(first)} and {len(second)}")
    for a, b in zip(first, second):
        expect(a.shape, **{f"each of {what}": b.shape})
        require(a.dtype == b.dtype, f"{what} differ in dtype: {a.dtype} and {b.dtype}")
    return [(x.shape, x.dtype) for x in first]
