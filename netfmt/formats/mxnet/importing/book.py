"""The table of import rules, and how a node's inputs and attribute strings reach one.

A rule takes Variables by position, and MXNet's arguments as keywords whose annotations say how to parse them. Its
results have the dtypes that MXNet gives them. Weights hold no values while rules run, so whatever a rule does to one is
a function in the graph. It may also name these keywords:

    training: whether to keep what acts only in training.
    numpy_shapes: whether arrays may have no axes or no elements.
    node: the Node itself.
    readers: the needed Nodes that read its outputs, or None if one of those is an output of the graph.
    subgraphs: a Subgraph for each of the node's.
    values_of: a ValuesOf, for a rule that needs a weight's numbers to build its graph.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.attributes import parsed
from netfmt.formats.mxnet.symbol import Node, Symbol
from netfmt.graph.rules import RuleBook
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array

imports = RuleBook(ignores="num_args workspace cudnn_tune cudnn_off ctx forward_stype")

# The values of a weight or a constant, and None for anything else.
ValuesOf = Callable[[Variable], Array | None]


@functools.lru_cache(1024)
def _takes_inputs(operator: str, count: int) -> bool:
    rule = imports[operator]
    try:
        inspect.signature(rule.function).bind(*range(count), **dict.fromkeys(rule.keywords))
    except TypeError:
        return False
    return True


class Subgraph(Protocol):
    @property
    def symbol(self) -> Symbol: ...

    def __call__(self, inputs: Sequence[Variable], /) -> list[Variable]:
        """Its outputs, given a value for each of `symbol.inputs`."""


def converted(node: Node, inputs: Sequence[Variable], **context: Any) -> Sequence[Variable]:
    rule = imports[node.op]
    typed = rule.keywords.keys() - context.keys() - {"node"}
    arguments = {
        name: parsed(name, text, rule.keywords[name].annotation) if name in typed else text
        for name, text in node.arguments.items()
    }
    if not _takes_inputs(node.op, len(inputs)):
        raise ShapeError(f"cannot have {len(inputs)} inputs")
    outputs = rule(*inputs, arguments=arguments, node=node, **context)
    return [outputs] if isinstance(outputs, Variable) else list(outputs)


def one_of(name: str, value: object, *allowed: object) -> None:
    """Refuse an argument's value that the rule does not cover."""
    if value not in allowed:
        raise UnsupportedError(f"{name}={value} is not supported")
