"""The table of rules, and what a rule can learn about its node.

A rule takes the node's inputs as Variables, and its attributes as keywords. An input that has the name of one of the
rule's keywords goes there, so `axes` is the same to a rule in every opset. It must be a constant, and comes as Python
numbers, unless the keyword's type admits a Variable.
A rule that takes `node` and no Variables finds its inputs there as Values, and returns Values.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.dtypes import DType, as_result
from netfmt.formats.onnx.importing.findings import Findings
from netfmt.formats.onnx.importing.values import Computed, Value, constant_value, empty_value, tensor_value
from netfmt.graph.rules import Rule, RuleBook
from netfmt.graph.variable import Variable, cast

RULES = imports = RuleBook()

Choice = TypeVar("Choice")


class Apply(Protocol):
    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> Value:
        """Convert one more node, of opset 18 or later, and give its result."""


@dataclass(frozen=True)
class Node:
    """`version` is the opset in which the operator last changed. `output_dtypes` is empty for a rule on Values.

    `plan` announces a number of nodes to come, so that a loop past the limit is refused before it is written out.
    """

    operator: str
    version: int
    inputs: Sequence[Value]
    output_count: int
    output_dtypes: Sequence[DType]
    apply: Apply
    plan: Callable[[int], None]
    findings: Findings

    def dtype(self, index: int = 0) -> DType:
        """The type of an input."""
        return tensor_value(self.inputs[index]).dtype


@dataclass(frozen=True)
class Subgraph:
    """A graph in an attribute. Each `run` converts it anew."""

    run: Callable[[Sequence[Value]], list[Value]]
    node_count: int


def takes_values(rule: Rule) -> bool:
    return "node" in rule.keywords and _parameter_count(rule.function) == len(rule.keywords)


@functools.cache
def _parameter_count(function: Callable[..., Any]) -> int:
    return len(inspect.signature(function).parameters)


def run_on_variables(rule: Rule, node: Node, ports: Sequence[str], attributes: dict[str, Any]) -> list[Value]:
    """`ports` are the names that the operator's schema gives to its inputs."""
    arguments = attributes | ({"node": node} if "node" in rule.keywords else {})
    variables: list[Variable | None] = []
    for index, value in enumerate(node.inputs):
        port = ports[min(index, len(ports) - 1)].lower()
        if port not in rule.keywords:
            variables.append(None if value is None else tensor_value(value).variable)
        elif value is not None and Variable in typing.get_args(rule.keywords[port].annotation):
            arguments[port] = tensor_value(value).variable
        elif value is not None:
            arguments[port] = constant_value(value, f'input "{port}"')
    results = rule(*variables, arguments=arguments)
    results = [cast(y, np.float32, lossless=True) for y in ([results] if isinstance(results, Variable) else results)]
    return [
        empty_value(y.shape, dtype) if 0 in y.shape else Computed(as_result(y, node.operator, dtype), dtype)
        for y, dtype in zip(results, node.output_dtypes)
    ]


def only(value: Any) -> Any:
    """The number in a scalar, or in a list of one, which exporters write in its place."""
    while isinstance(value, list):
        (value,) = value
    return value


def choice(argument: str, value: str, choices: dict[str, Choice]) -> Choice:
    if value not in choices:
        raise UnsupportedError(f'{argument} "{value}" is not supported')
    return choices[value]
