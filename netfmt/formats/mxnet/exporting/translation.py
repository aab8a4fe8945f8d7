"""Walks a program, lowering what the rules refuse, and gathers what is left into one error."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netfmt.errors import Refusals, UnsupportedError, collecting_warnings, listed, warn
from netfmt.formats.mxnet.exporting.fusion import COPY, WHOLE, block_fusion
from netfmt.formats.mxnet.exporting.layout import Layout
from netfmt.formats.mxnet.exporting.writer import VARIABLE, Node, Stored, SymbolWriter, Value, exports
from netfmt.graph.dims import SymbolicError, depends_on_data
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import DECOMPOSITIONS, refusal
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, stored_tensor
from netfmt.message.float32 import dtypes_at_ends, lower_to_float32
from netfmt.model.tensors import LazyTensor, Tensors, array_of


class Placement(NamedTuple):
    """Where a parameter went: its key among the tensors, and how it was rearranged."""

    key: str
    layout: Layout


class Export(NamedTuple):
    """`tensors.frozen` has the keys that must not be trained. `parameters` goes by nnabla's names.

    `inputs` has MXNet's name for each input that the outputs need.
    """

    symbol: dict[str, Any]
    tensors: Tensors
    parameters: dict[str, Placement]
    inputs: dict[str, str]


def to_symbol(program: Program, training: bool = False) -> Export:
    """With `training`, MXNet's gradients are nnabla's, or the program is refused."""
    typed = dtypes_at_ends(program)

    def write(sized: Program) -> tuple[Program, SymbolWriter, dict[str, Value]]:
        lowered = lower_to_float32(sized, lambda call: _is_native(call, training), "the symbol", training)
        return lowered, *_written(lowered, training)

    program, op, outputs = written_with_sizes_free(program, write)
    heads = _heads(op, outputs)
    nodes = block_fusion(used_nodes(heads, op.nodes), heads)
    used = set(nodes)
    fed = {name: node for name, x in zip(program.inputs, op.inputs) if (node := op.entry(x)[0]) in used}
    stored = [entry for entry in op.stored if entry.node in used]
    names = node_names([*fed.values(), *(entry.node for entry in stored if entry.node.name), *heads, *nodes])

    export = Export(symbol_of(nodes, heads, names), Tensors(), {}, {name: names[node] for name, node in fed.items()})
    for entry in stored:
        is_state = entry.node in op.states
        key = ("aux:" if is_state else "arg:") + names[entry.node]
        export.tensors[key] = _laid_out(entry)
        if is_state or not entry.parameter.need_grad:
            export.tensors.frozen.add(key)
        if entry.parameter.name:
            export.parameters.setdefault(entry.parameter.name, Placement(key, entry.layout))
    _warn_of_changes(program, export, typed)
    return export


def _warn_of_changes(program: Program, export: Export, typed: Mapping[str, str]) -> None:
    if unused := [name for name in program.inputs if name not in export.inputs]:
        warn(f"no output depends on the values of {listed(unused)}, so the symbol has no such input")
    if renamed := [new for old, new in export.inputs.items() if new != old]:
        warn(f"MXNet cannot read every character in the names of the inputs, so they are now {listed(renamed)}")
    if typed:
        warn(f"the symbol takes and gives float32 throughout, so {listed(typed)} will be float32 too")


def _is_native(call: Call, training: bool) -> bool:
    """Where there is a decomposition to fall back on, the rule is tried out on a symbol of its own."""
    if call.arguments.get("channel_last"):
        return False
    if call.type not in DECOMPOSITIONS or call.type not in exports:
        return call.type in exports
    op = SymbolWriter(training)
    try:
        with collecting_warnings():
            _apply(op, call, {x: _stand_in(op, x) for x in call.present_inputs})
    except (UnsupportedError, SymbolicError):
        return False
    return True


def _stand_in(op: SymbolWriter, x: Variable) -> Value:
    return op.input(x.name, x.shape) if stored_tensor(x) is None else Value(op, x.shape, x)


def _apply(op: SymbolWriter, call: Call, values: Mapping[Variable, Value]) -> list[Value]:
    if call.type not in exports or call.arguments.get("channel_last"):
        raise UnsupportedError("MXNet has no operator for it")
    shapes = [x.shape for x in (*call.present_inputs, *call.outputs)]
    if any(0 in shape or depends_on_data(*shape) for shape in shapes):
        raise UnsupportedError("MXNet needs arrays that are not empty, and whose sizes do not depend on the data")
    op.result = call.outputs[0].shape
    inputs = [None if x is None else values[x] for x in call.inputs]
    results = exports[call.type](op, *inputs, arguments=call.arguments)
    return [y.reshape(x.shape) for y, x in zip([results] if isinstance(results, Value) else results, call.outputs)]


def _written(program: Program, training: bool) -> tuple[SymbolWriter, dict[str, Value]]:
    op = SymbolWriter(training)
    values = {x: op.input(name, x.shape) for name, x in program.inputs.items()}
    values |= {x: Value(op, x.shape, x) for x in program.parameters}
    refusals = Refusals()
    for call in program.calls:
        try:
            results = _apply(op, call, values)
        except UnsupportedError as error:
            reason = refusal(call, training) or str(error)
            refusals.add(call.type, call.name or call.outputs[0].name, reason)
            results = [Value(op, x.shape, Node(VARIABLE)) for x in call.outputs]
        for x, y in zip(call.outputs, results):
            values[x] = y
            if isinstance(y.source, Node) and y.source.outputs == 1:
                y.source.name = y.source.name or _node_name(x.name)
    refusals.raise_any("convert to MXNet")
    return op, {name: values[x] for name, x in program.outputs.items()}


def _node_name(output_name: str) -> str:
    """MXNet adds "_output" to a node's name, so a name that came from MXNet comes back as it was."""
    return output_name.removesuffix("_output")


def _heads(op: SymbolWriter, outputs: dict[str, Value]) -> list[Node]:
    """A node of its own for each output, to carry its name."""
    heads: dict[Node, None] = {}
    for name, y in outputs.items():
        if 0 in y.shape:
            raise UnsupportedError(f'cannot convert to MXNet: output "{name}" is empty, and MXNet has no empty arrays')
        node, _ = op.entry(y)
        if node.op == VARIABLE or node.outputs > 1 or node in heads:
            node, _ = op.entry(op(COPY, y, **WHOLE))
        node.name = _node_name(name)
        heads[node] = None
    return list(heads)


def _laid_out(entry: Stored) -> LazyTensor:
    tensor = stored_tensor(entry.parameter)
    assert tensor is not None
    return LazyTensor(
        entry.layout.mxnet_shape,
        np.dtype(np.float32),
        lambda: np.ascontiguousarray(entry.layout.to_mxnet(array_of(tensor)), np.float32),
    )


MXNET_VERSION = 10901

# JSON writes these as escapes that MXNet's reader does not know.
_UNREADABLE = re.compile(r"[\x00-\x1f]")


def used_nodes(heads: Sequence[Node], operators: Sequence[Node]) -> list[Node]:
    """The operators that the heads need, in order, each variable just before its first user."""
    needed = set(heads)
    for node in reversed(operators):
        if node in needed:
            needed.update(source for source, _ in node.inputs)
    ordered = (used for node in operators if node in needed for used in (*(x for x, _ in node.inputs), node))
    return list(dict.fromkeys(ordered))


def node_names(nodes: Iterable[Node]) -> dict[Node, str]:
    """Earlier nodes choose first."""
    unique = UniqueNames()
    names = {}
    for node in dict.fromkeys(nodes):
        kind = "constant" if node.op == VARIABLE else node.op.lstrip("_").lower()
        names[node] = unique.claim(_UNREADABLE.sub("_", node.name) or kind)
    return names


def symbol_of(nodes: Sequence[Node], heads: Sequence[Node], names: Mapping[Node, str]) -> dict[str, Any]:
    position = {node: number for number, node in enumerate(nodes)}

    def described(node: Node) -> dict[str, Any]:
        attributes = (
            {"attrs": {name: _text(value) for name, value in node.attributes.items()}} if node.attributes else {}
        )
        inputs = [[position[source], index, 0] for source, index in node.inputs]
        return {"op": node.op, "name": names[node], **attributes, "inputs": inputs}

    return {
        "nodes": [described(node) for node in nodes],
        "arg_nodes": [position[node] for node in nodes if node.op == VARIABLE],
        "heads": [[position[node], 0, 0] for node in heads],
        "attrs": {"mxnet_version": ["int", MXNET_VERSION]},
    }


def _text(value: Any) -> str:
    return str(tuple(value) if isinstance(value, list | range) else value)
