"""A network as linked Python objects: the form that importers build, passes rewrite and exporters read."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from netfmt.graph.dims import BATCH, Shape, Sizes, Symbolic, depends_on_data, substitute, symbols_in
from netfmt.graph.variable import Call, Variable, apply, parameter, placeholder, producer, stored_tensor
from netfmt.graph.wiring import dependency_order
from netfmt.model.tensors import Tensor

# Given a call and its new inputs, returns new outputs, or None to keep the call as it is.
Replacement = Callable[[Call, list[Variable | None]], Sequence[Variable] | None]


@dataclass
class Program:
    """Named inputs and outputs. `batch_size` is the size that a free batch takes where a number is needed.

    `size_names` has what the source calls a free size, where that is not the name of its symbol.
    """

    inputs: dict[str, Variable]
    outputs: dict[str, Variable]
    name: str = "main"
    batch_size: int = 1
    metadata: dict[str, str] = field(default_factory=dict)
    size_names: dict[Symbolic, str] = field(default_factory=dict)

    @cached_property
    def calls(self) -> list[Call]:
        """The calls that the outputs need, in running order."""
        return calls_behind(self.outputs.values())

    @cached_property
    def parameters(self) -> list[Variable]:
        """The variables that hold values, in order of first use."""
        used = [variable for call in self.calls for variable in call.present_inputs] + list(self.outputs.values())
        inputs = set(self.inputs.values())
        return [v for v in dict.fromkeys(used) if stored_tensor(v) is not None and v not in inputs]

    @property
    def free_sizes(self) -> tuple[Symbolic, ...]:
        """The symbols in the shapes of the inputs."""
        return symbols_in(dim for variable in self.inputs.values() for dim in variable.shape)

    @property
    def has_variable_batch(self) -> bool:
        return BATCH in self.free_sizes


def calls_behind(outputs: Iterable[Variable]) -> list[Call]:
    """The calls that compute `outputs`, each after those that it reads."""

    def producers(variables: Iterable[Variable]) -> list[Call]:
        return [call for call in map(producer, variables) if call]

    return dependency_order(producers(outputs), lambda call: producers(call.present_inputs))


def rewrite(program: Program, replace: Replacement, swapped: Mapping[Variable, Variable] | None = None) -> Program:
    """A program with some calls replaced, and the inputs or parameters in `swapped` exchanged. Names carry over."""
    new = dict(swapped or {})
    for call in program.calls:
        inputs = [None if variable is None else new.get(variable, variable) for variable in call.inputs]
        outputs = replace(call, inputs)
        if outputs is None:
            if all(after is before for after, before in zip(inputs, call.inputs)):
                continue
            outputs = apply(call.type, inputs, call.arguments, call.name)
        for before, after in zip(call.outputs, outputs):
            new[before] = after
            if maker := producer(after):
                if depends_on_data(*after.shape):
                    after.shape = _with_old_data_sizes(before.shape, after.shape)
                if not after.name:
                    after.name = before.name
                    maker.name = maker.name or call.name
    return dataclasses.replace(
        program,
        inputs={name: new.get(variable, variable) for name, variable in program.inputs.items()},
        outputs={name: new.get(variable, variable) for name, variable in program.outputs.items()},
    )


def _with_old_data_sizes(before: Shape, after: Shape) -> Shape:
    """A call that is made again gets new symbols, but the arguments of later calls hold the old ones."""
    pairs = zip(before, after)
    return tuple(old if depends_on_data(old) and symbols_in([old]) == (old,) else dim for old, dim in pairs)


def swap(program: Program, swapped: Mapping[Variable, Variable]) -> Program:
    """The program with some inputs or parameters exchanged."""
    return rewrite(program, lambda call, inputs: None, swapped) if swapped else program


def fix_sizes(program: Program, sizes: Sizes) -> Program:
    """The same program with values for some of its free sizes."""
    if not sizes:
        return program

    def fix_argument(value: Any) -> Any:
        if isinstance(value, Symbolic):
            return substitute([value], sizes)[0]
        if isinstance(value, Program):
            return fix_sizes(value, sizes)
        return tuple(map(fix_argument, value)) if type(value) is tuple else value

    def fix_call(call: Call, inputs: list[Variable | None]) -> Sequence[Variable]:
        return apply(call.type, inputs, {name: fix_argument(x) for name, x in call.arguments.items()}, call.name)

    inputs = {x: placeholder(substitute(x.shape, sizes), x.dtype, x.name, x.need_grad) for x in program.inputs.values()}
    batch = sizes.get(BATCH)
    return dataclasses.replace(
        rewrite(program, fix_call, inputs), batch_size=batch if isinstance(batch, int) else program.batch_size
    )


def fix_batch(program: Program, batch_size: int | None = None) -> Program:
    """The same program at one batch size, by default its own."""
    return fix_sizes(program, {BATCH: batch_size or program.batch_size})


def with_parameters(program: Program, change: Callable[[str, Tensor], tuple[str, Tensor]]) -> Program:
    """The program with `change` made to the name and the stored tensor of each parameter. Dtypes stay as they are."""
    swapped = {}
    for x in program.parameters:
        if (tensor := stored_tensor(x)) is not None:
            name, new = change(x.name, tensor)
            if name != x.name or new is not tensor:
                swapped[x] = parameter(new, name, x.need_grad, x.dtype)
    return swap(program, swapped)
