"""Unrolls the loops that Neural Network Console writes: Repeat, Recurrent and Delay."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netfmt import limits
from netfmt.errors import GraphError
from netfmt.graph.catalogue import is_function, spec_of
from netfmt.schema import messages as pb
from netfmt.schema.fields import plain_fields

LOOP_FUNCTIONS = ("RepeatStart", "RepeatEnd", "RecurrentInput", "RecurrentOutput", "Delay")

Passes = Mapping[str, int]


@dataclass(slots=True)
class Step:
    """One function of the unrolled network, with its arguments as the file has them."""

    name: str
    type: str
    inputs: list[str]
    outputs: list[str]
    arguments: dict[str, Any]


@dataclass
class FlatNetwork:
    """A network with no loops. `aliases` has the name that nnabla's converter gives to a variable in a loop."""

    variables: "dict[str, pb.Variable]"
    nodes: list[Step]
    aliases: dict[str, str]


def unroll(network: "pb.Network") -> FlatNetwork:
    loops = _Loops(network)
    copies = sum(math.prod(map(loops.times, item.repeat_id)) for item in network.variable) + sum(
        math.prod(map(loops.times, item.repeat_id)) for item in network.function
    )
    if network.repeat_info:
        limits.check(f'the unrolled size of network "{network.name}"', copies, limits.UNROLLED_NODES)
    flat = FlatNetwork({}, [], {})
    for variable in network.variable:
        for passes in loops.passes(variable.repeat_id):
            name = _indexed(variable.name, passes, "_{}[{}]")
            flat.variables[name] = variable
            if passes:
                flat.aliases[name] = _indexed(variable.name, passes, "_{}_{}")
    for function in network.function:
        arguments = stored_arguments(function)
        for passes in loops.passes(function.repeat_id):
            if node := loops.node(function, passes, arguments):
                flat.nodes.append(node)
    return flat


def stored_arguments(function: "pb.Function") -> dict[str, Any]:
    """A function's arguments as the file has them: an absent one is zero."""
    field = spec_of(function.type).field if is_function(function.type) else None
    return plain_fields(getattr(function, field)) if field else {}


def _indexed(name: str, passes: Passes, suffix: str) -> str:
    for loop, index in passes.items():
        pattern = f"{{{loop}}}"
        name = name.replace(pattern, f"[{index}]") if pattern in name else name + suffix.format(loop, index)
    return name


class _Loops:
    def __init__(self, network: "pb.Network") -> None:
        self._times = {loop.id: loop.times for loop in network.repeat_info}
        self._loops_of = {variable.name: list(variable.repeat_id) for variable in network.variable}

    def times(self, loop: str) -> int:
        if self._times.get(loop, 0) < 1:
            raise GraphError(f'loop "{loop}" has no repeat_info that says how often it runs')
        return self._times[loop]

    def passes(self, loops: Sequence[str]) -> Iterator[Passes]:
        for indices in itertools.product(*(range(self.times(loop)) for loop in loops)):
            yield dict(zip(loops, indices))

    def name(self, variable: str, passes: Passes) -> str:
        try:
            return _indexed(variable, {loop: passes[loop] for loop in self._loops_of.get(variable, ())}, "_{}[{}]")
        except KeyError as loop:
            raise GraphError(f'variable "{variable}" is used outside its loop {loop}') from None

    def node(self, function: "pb.Function", passes: Passes, arguments: dict[str, Any]) -> Step | None:
        name = _indexed(function.name, passes, "_{}[{}]")
        if function.type in LOOP_FUNCTIONS:
            return self._loop_node(function, name, passes)
        inputs, outputs = ([self.name(v, passes) for v in names] for names in (function.input, function.output))
        return Step(name, function.type, inputs, outputs, arguments)

    def _loop_node(self, function: "pb.Function", name: str, passes: Passes) -> Step | None:
        kind = function.type
        loop = (function.repeat_param if kind.startswith("Repeat") else function.recurrent_param).repeat_id
        feeds_back = kind in ("RepeatStart", "Delay")
        inside = feeds_back or kind == "RecurrentInput"
        if len(function.input) != 1 + feeds_back or len(function.output) != 1 or inside != (loop in passes):
            raise GraphError(f'{kind} "{function.name}" has the wrong inputs, outputs or repeat_id for loop "{loop}"')
        axis = {"axis": function.recurrent_param.axis}
        x, y = function.input[0], function.output[0]

        def in_pass(variable: str, index: int) -> str:
            return self.name(variable, {**passes, loop: index})

        def in_every_pass(variable: str) -> list[str]:
            return [in_pass(variable, index) for index in range(self.times(loop))]

        if kind == "RecurrentInput":
            return None if passes[loop] else Step(name, "Split", [self.name(x, passes)], in_every_pass(y), axis)
        if kind == "RecurrentOutput":
            return Step(name, "Stack", in_every_pass(x), [self.name(y, passes)], axis)
        if kind == "RepeatEnd":
            source = in_pass(x, self.times(loop) - 1)
        else:
            first, fed_back = function.input if kind == "RepeatStart" else reversed(function.input)
            source = in_pass(fed_back, passes[loop] - 1) if passes[loop] else self.name(first, passes)
        return Step(name, "Identity", [source], [self.name(y, passes)], {})
