"""Unrolls loops, and computes both sides of a branch, for targets that have no control flow."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt import limits
from netfmt.graph.build.arithmetic import where
from netfmt.graph.build.control import inlined
from netfmt.graph.build.layout import stack
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable


@decomposes("Scan", limit="the length is fixed")
def unroll_scan(*inputs: Variable, body: Program, states: int, sequences: int) -> list[Variable]:
    carried, scanned, captured = inputs[:states], inputs[states : states + sequences], inputs[states + sequences :]
    length, steps = int(scanned[0].shape[0]), []
    _announce(body, length)
    for position in range(length):
        results = inlined(body, [*carried, *(sequence[position] for sequence in scanned), *captured])
        carried = tuple(results[:states])
        steps.append(results[states:])
    return [*carried, *_stacked(steps)]


@decomposes("Loop", limit="every step up to the bound runs, and the late ones are discarded")
def unroll_loop(go: Variable, *inputs: Variable, body: Program, states: int, most: int) -> list[Variable]:
    carried, captured, steps = list(inputs[:states]), inputs[states:], []
    _announce(body, most)
    for _ in range(most):
        go_on, *results = inlined(body, [*carried, *captured])
        carried = [where(go, new, old) for new, old in zip(results, carried)]
        steps.append([where(go, y, 0) for y in results[states:]])
        go = F.logical_and(go, go_on)
    return [*carried, *_stacked(steps)]


@decomposes("If", limit="both branches run")
def select_branch(condition: Variable, *inputs: Variable, then: Program, otherwise: Program) -> list[Variable]:
    return [where(condition, a, b) for a, b in zip(inlined(then, inputs), inlined(otherwise, inputs))]


def _announce(body: Program, steps: int) -> None:
    limits.spend(f"unrolling a loop of {steps:,} steps", nodes=steps * (len(body.calls) + 2 * len(body.outputs)))


def _stacked(steps: Sequence[Sequence[Variable]]) -> list[Variable]:
    return [stack(slices, 0) for slices in zip(*steps)]
