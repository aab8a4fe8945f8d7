"""The table of rules, and how a node's inputs and attributes reach its rule.

A rule takes the node's inputs as Variables, and its attributes as keywords. An input that has the name of one of the
rule's keywords goes there, so `axes` is the same to a rule in every opset. It must be known beforehand, and comes as
numbers and sizes, unless the keyword's type admits a Variable. Each result is cast to the dtype that ONNX gives it.

A rule may also name these keywords:

    operator, version    the operator, and the opset in which it last changed
    output_count         the number of the node's outputs
    only_first_output    whether nothing reads the others
    result_dtype         that of the first output
    training             whether the network is to be trained
    decomposing          whether the target is known not to be ONNX: see `BetterInOnnx`
    squeezed_sizes       a set, for the free sizes that a Squeeze kept
    inputs               the inputs as Values. Such a rule takes no Variables, and returns Values
    convert, plan        for a rule on Values: see `Convert` and `Plan`
    variable             for a rule on Values: gives a tensor as a Variable
"""

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.values import TensorValue, Value, constant_value
from netfmt.graph.rules import Rule, RuleBook
from netfmt.graph.variable import Variable

RULES = imports = RuleBook()

Choice = TypeVar("Choice")
# Announces a number of nodes to come, so that a loop past the limit is refused before it is unrolled.
Plan = Callable[[int], None]
AsVariable = Callable[[TensorValue], Variable]


class Convert(Protocol):
    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> Value:
        """Convert one more node, of opset 18 or later, and give its result."""


class Run(Protocol):
    def __call__(self, inputs: Sequence[Value], repeats: int, captured: Sequence[Variable] = ()) -> list[Value]:
        """Convert a subgraph anew. `repeats` runs are to come. `captured` stand in for the outer variables."""


@dataclass(frozen=True)
class Subgraph:
    """A graph in an attribute. `captured` are the variables that it reads from the graphs around it."""

    run: Run
    node_count: int
    captured: Sequence[Variable]


def rule_inputs(
    rule: Rule, ports: Sequence[str], inputs: Sequence[TensorValue | None], variable: AsVariable
) -> tuple[list[Variable | None], dict[str, Any]]:
    """The inputs that go by position, and those that go by keyword. `ports` are their names in the schema."""
    variables: list[Variable | None] = []
    keywords: dict[str, Any] = {}
    for index, value in enumerate(inputs):
        port = ports[min(index, len(ports) - 1)].lower()
        if port not in rule.keywords:
            variables.append(variable(value) if value else None)
        elif value and Variable in typing.get_args(rule.keywords[port].annotation):
            keywords[port] = variable(value)
        elif value:
            keywords[port] = constant_value(value, f'input "{port}"')
    return variables, keywords


def only(value: Any) -> Any:
    """The number in a scalar, or in a list of one, which exporters write in its place."""
    while isinstance(value, list):
        (value,) = value
    return value


def choice(argument: str, value: str, choices: Mapping[str, Choice]) -> Choice:
    if value not in choices:
        raise UnsupportedError(f'{argument} "{value}" is not supported')
    return choices[value]
