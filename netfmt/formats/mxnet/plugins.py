"""Rules that users write for `Custom` operators and those of forks. Only a path that the caller gives is ever run."""

import ast
import inspect
import keyword
import os
import runpy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from netfmt.errors import NetfmtError, UnsupportedError, UsageError
from netfmt.formats.mxnet.attributes import parsed
from netfmt.formats.mxnet.operators import ALIASES
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.variable import Variable
from netfmt.io.files import PathLike, reporting

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "mxnet_operators"


def mxnet_operator(name: str) -> Callable[[Function], Function]:
    """Mark a function in a plugin file as the rule for an MXNet operator, or for the `op_type` of a `Custom` one.

    The function takes the node's inputs as Variables and its attributes as keywords, and returns a Variable or several.
    An attribute arrives as a Python literal if it reads as one, and else as a string. A keyword `training` is told
    whether to keep what acts only in training.
    """
    if not isinstance(name, str):
        raise UsageError('the decorator needs the name of the operator, as in @netfmt.mxnet_operator("my_op")')

    def mark(function: Function) -> Function:
        setattr(function, _MARK, (*getattr(function, _MARK, ()), ALIASES.get(name, name)))
        return function

    return mark


def operator_name(node: Node) -> str:
    return node.arguments.get("op_type", node.op) if node.op == "Custom" else node.op


@dataclass(frozen=True)
class Plugin:
    """One marked function."""

    path: str
    function: Callable[..., Any]

    def __call__(self, node: Node, inputs: Sequence[Variable], training: bool) -> list[Variable]:
        signature = inspect.signature(self.function)
        where = f"{self.function.__name__}() in {self.path}"
        arguments = {name: _value(name, text, signature) for name, text in _attributes(node).items()}
        if "training" in signature.parameters:
            arguments.setdefault("training", training)
        try:
            signature.bind(*inputs, **arguments)
        except TypeError as error:
            raise UnsupportedError(f"{where} does not fit the node: {error}") from None
        try:
            result = self.function(*inputs, **arguments)
        except NetfmtError:
            raise
        except Exception as error:  # the user's own code, which may fail in any way
            raise UsageError(f"{where} raised {type(error).__name__}: {error}") from error
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(y, Variable) for y in outputs):
            raise UsageError(f"{where} must return a Variable or a list of them, not {type(result).__name__}")
        return outputs


def load_plugins(paths: Iterable[PathLike]) -> dict[str, Plugin]:
    """Run each file, and gather its marked functions by operator. A later file wins."""
    plugins: dict[str, Plugin] = {}
    for path in (os.fspath(path) for path in paths):
        with reporting(path):
            os.stat(path)
        try:
            namespace = runpy.run_path(path)
        except Exception as error:  # the user's own code, which may fail in any way
            raise UsageError(f"the plugin {path} raised {type(error).__name__}: {error}") from error
        functions = filter(inspect.isfunction, namespace.values())
        found = {name: Plugin(path, function) for function in functions for name in getattr(function, _MARK, ())}
        if not found:
            raise UsageError(f'the plugin {path} has no function that is marked with @netfmt.mxnet_operator("name")')
        plugins |= found
    return plugins


def skeleton(nodes: Sequence[Node]) -> str:
    """A plugin to fill in, with a function for each operator among `nodes`. Names from the file stay text in it."""
    lines = ["import netfmt", "from netfmt import functions as F"]
    for number, name in enumerate(list(dict.fromkeys(map(operator_name, nodes)))[:8]):
        uses = [node for node in nodes if operator_name(node) == name]
        counts = sorted(len(node.data_inputs) for node in uses)
        inputs = [f"x{at}" if at < counts[0] else f"x{at}=None" for at in range(counts[-1])]
        keys = list(dict.fromkeys(key for node in uses for key in _attributes(node)))
        plain = [key for key in keys if _is_identifier(key) and key not in (f"x{at}" for at in range(len(inputs)))]
        keywords = [key if all(key in node.arguments for node in uses) else f"{key}=None" for key in plain]
        parameters = inputs if len(inputs) <= 12 else ["*inputs"]
        if keywords:
            parameters += keywords if "*inputs" in parameters else ["*", *keywords]
        if len(plain) < len(keys):
            parameters.append("**others")
        function = name.strip("_").lower() if _is_identifier(name.strip("_").lower()) else f"operator{number}"
        lines += ["", f"@netfmt.mxnet_operator({name!a})", f"def {function}({', '.join(parameters)}):"]
        lines.append("    return ...  # its outputs, built with F")
    return "\n".join(f"    {line}" for line in lines)


def _is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name not in ("netfmt", "F")


def _attributes(node: Node) -> dict[str, str]:
    return {name: text for name, text in node.arguments.items() if (node.op, name) != ("Custom", "op_type")}


def _value(name: str, text: str, signature: inspect.Signature) -> Any:
    kind = signature.parameters[name].annotation if name in signature.parameters else None
    if kind in (str, bool, int, float):
        return parsed(name, text, kind)
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
