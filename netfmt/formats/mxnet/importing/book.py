"""The table of import rules, and how a node's inputs and attribute strings reach one.

A rule takes Variables by position, and MXNet's arguments as keywords whose annotations say how to parse them.
It may also take `training`, and `element`, the name of its first input's dtype.
Weights hold no values while rules run, so whatever a rule does to one is a function in the graph.
"""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.attributes import parsed
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.rules import RuleBook
from netfmt.graph.variable import Variable, cast

imports = RuleBook(ignores="num_args workspace cudnn_tune cudnn_off ctx is_int forward_stype")

_signature = functools.cache(inspect.signature)


def converted(node: Node, inputs: Sequence[Variable], **context: Any) -> Sequence[Variable]:
    rule = imports[node.op]
    arguments = {
        name: parsed(name, text, rule.keywords[name].annotation) if name in rule.keywords else text
        for name, text in node.arguments.items()
    }
    try:
        _signature(rule.function).bind(*inputs, **dict.fromkeys(rule.keywords))
    except TypeError:
        raise ShapeError(f"cannot have {len(inputs)} inputs") from None
    outputs = rule(*inputs, arguments=arguments, **context)
    return [cast(y, FLOAT32, lossless=True) for y in ([outputs] if isinstance(outputs, Variable) else outputs)]


def one_of(name: str, value: object, *allowed: object) -> None:
    """Refuse an argument's value that the rule does not cover."""
    if value not in allowed:
        raise UnsupportedError(f"{name}={value} is not supported")
