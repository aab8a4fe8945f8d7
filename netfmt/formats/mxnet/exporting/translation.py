"""Walks a program, lowering what the rules refuse, and gathers what is left into one error."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netfmt.errors import Refusals, UnsupportedError, collecting_warnings, listed, naming, warn
from netfmt.formats.mxnet.exporting.fusion import COPY, WHOLE, block_fusion
from netfmt.formats.mxnet.exporting.writer import (
    VARIABLE,
    DraftNode,
    MxnetValue,
    StoredArray,
    SymbolWriter,
    exports,
    held_as,
)
from netfmt.formats.mxnet.layout import Layout
from netfmt.formats.mxnet.records import DTYPES
from netfmt.formats.options import Interface
from netfmt.graph.dims import SymbolicError, depends_on_data, symbols_in
from netfmt.graph.dtypes import FLOAT32, INDEX_INPUTS, PREDICATES, DType, gives_indices, type_names
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import DECOMPOSITIONS, layers_of, lower, refusal
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, stored_tensor
from netfmt.graph.wiring import dependency_order
from netfmt.message.float32 import dtypes_at_ends, lower_to_float32
from netfmt.model.tensors import LazyTensor, Tensors, array_of

_ON_ANY_DTYPE = PREDICATES | type_names("""
    Cast Identity Unlink Reshape Transpose Broadcast Concatenate Stack Split Slice Tile Flip Gather Where Abs Add2 AddN
    Sub2 Mul2 Div2 Mod2 Minimum2 Maximum2 AddScalar MulScalar RSubScalar MinimumScalar MaximumScalar Sum Prod
    ReduceMax ReduceMin
""")
_ON_FLOAT64 = type_names("""
    Affine BatchMatmul Mean Exp Log Log1p Expm1 Sin Cos Tanh Sigmoid ReLU Softmax LogSoftmax Floor Ceil Round Truncate
    Clip Pow2 PowScalar RDivScalar RPowScalar Embed
""")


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


def to_symbol(program: Program, training: bool = False, interface: Interface | None = None) -> Export:
    """With `training`, MXNet's gradients are nnabla's, or the program is refused.

    Dtypes are kept, unless the symbol is for training or MXNet lacks one of them.
    """
    every = (*program.inputs.values(), *program.parameters, *(y for call in program.calls for y in call.outputs))
    keeps_dtypes = not training and all(x.dtype.name in DTYPES for x in every)
    typed = {} if keeps_dtypes else dtypes_at_ends(program)

    def write(sized: Program) -> tuple[Program, SymbolWriter, dict[str, MxnetValue]]:
        is_native = functools.partial(_is_native, training=training)
        lowered = (
            lower(sized, is_native) if keeps_dtypes else lower_to_float32(sized, is_native, "the symbol", training)
        )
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
    if interface is not None:
        interface.note(program, export.inputs, {name: f"{names[head]}_output" for name, head in zip(outputs, heads)})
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
    for size in symbols_in(dim for x in (*call.present_inputs, *call.outputs) for dim in x.shape):
        op.input("", (size,))
    try:
        with collecting_warnings():
            _apply(op, call, {x: _stand_in(op, x) for x in call.present_inputs})
    except (UnsupportedError, SymbolicError):
        return False
    return True


def _stand_in(op: SymbolWriter, x: Variable) -> MxnetValue:
    return op.input(x.name, x.shape) if stored_tensor(x) is None else MxnetValue(op, x.shape, x)


def _apply(op: SymbolWriter, call: Call, values: Mapping[Variable, MxnetValue]) -> list[MxnetValue]:
    if call.type not in exports or call.arguments.get("channel_last"):
        raise UnsupportedError("MXNet has no operator for it")
    shapes = [x.shape for x in (*call.present_inputs, *call.outputs)]
    if any(0 in shape or depends_on_data(*shape) for shape in shapes):
        raise UnsupportedError("MXNet needs arrays that are not empty, and whose sizes do not depend on the data")
    op.result = call.outputs[0].shape
    indices = INDEX_INPUTS.get(call.type, ())
    operands = [x for at, x in enumerate(call.inputs) if x is not None and at not in indices]
    dtype = _computing_dtype(call, operands[0].dtype if operands else FLOAT32)
    takes_any_indices = call.type in ("Embed", "Gather") and not call.arguments.get("batch_dims")

    def operand(at: int, x: Variable) -> MxnetValue:
        if at in indices and takes_any_indices:
            return values[x]
        return _cast(values[x], held_as(x.dtype), FLOAT32 if at in indices else dtype)

    inputs = [x and operand(at, x) for at, x in enumerate(call.inputs)]
    results = exports[call.type](op, *inputs, arguments=call.arguments, computes_in=dtype)
    return [
        _cast(y.reshape(x.shape), _result_dtype(call, at, dtype), held_as(x.dtype))
        for at, (y, x) in enumerate(zip([results] if isinstance(results, MxnetValue) else results, call.outputs))
    ]


def _computing_dtype(call: Call, dtype: DType) -> DType:
    """MXNet's CPU build has kernels for every dtype only for its plainest operators. The others get float32."""
    if dtype.kind == "b" or (dtype.kind == "f" and dtype.itemsize <= 4):
        return FLOAT32
    if call.type in _ON_ANY_DTYPE or (dtype.kind == "f" and call.type in _ON_FLOAT64):
        return dtype if dtype.itemsize > 2 else np.dtype(np.int32)
    if dtype.itemsize > 2:
        warn(f"MXNet computes {call.type} in float32, where the model has {dtype}")
    return FLOAT32


def _result_dtype(call: Call, output: int, computing: DType) -> DType:
    """What the rule's operators give."""
    is_index = (call.type, output) == ("TopK", 1) or gives_indices(call.type, output, call.arguments)
    return FLOAT32 if is_index else computing


def _cast(x: MxnetValue, source: DType, target: DType) -> MxnetValue:
    return x if source == target else x.op.Cast(x, dtype=target.name)


def _written(program: Program, training: bool) -> tuple[SymbolWriter, dict[str, MxnetValue]]:
    op = SymbolWriter(training)
    values = {x: op.input(name, x.shape, x.dtype) for name, x in program.inputs.items()}
    # mx.nd.array makes float32 of anything, so a typed input takes that too.
    values |= {x: op.Cast(y, dtype=held_as(x.dtype).name) for x, y in values.items() if x.dtype != FLOAT32}
    values |= {x: MxnetValue(op, x.shape, x) for x in program.parameters}
    refusals, layers = Refusals(), layers_of(program)
    for call in program.calls:
        try:
            with naming(call.label, SymbolicError):
                results = _apply(op, call, values)
        except UnsupportedError as error:
            reason = refusal(call, training) or str(error)
            refusals.add(*layers[call], reason)
            results = [MxnetValue(op, x.shape, DraftNode(VARIABLE)) for x in call.outputs]
        for x, y in zip(call.outputs, results):
            values[x] = y
            op.sizes.note(y, x.shape)
            if isinstance(y.source, DraftNode) and y.source.outputs == 1:
                y.source.name = y.source.name or _node_name(x.name)
    refusals.raise_any("convert to MXNet")
    return op, {name: _cast(values[x], held_as(x.dtype), x.dtype) for name, x in program.outputs.items()}


def _node_name(output_name: str) -> str:
    """MXNet adds "_output" to a node's name, so a name that came from MXNet comes back as it was."""
    return output_name.removesuffix("_output")


def _heads(op: SymbolWriter, outputs: dict[str, MxnetValue]) -> list[DraftNode]:
    """A node of its own for each output, to carry its name."""
    heads: dict[DraftNode, None] = {}
    for name, y in outputs.items():
        if 0 in y.shape:
            raise UnsupportedError(f'cannot convert to MXNet: output "{name}" is empty, and MXNet has no empty arrays')
        node, _ = op.entry(y)
        if node.op == VARIABLE or node.outputs > 1 or node in heads:
            node, _ = op.entry(op(COPY, y, **WHOLE))
        node.name = _node_name(name)
        heads[node] = None
    return list(heads)


def _laid_out(entry: StoredArray) -> LazyTensor:
    tensor = stored_tensor(entry.parameter)
    assert tensor is not None
    dtype = held_as(entry.parameter.dtype)
    return LazyTensor(
        entry.layout.mxnet_shape,
        dtype,
        lambda: np.ascontiguousarray(entry.layout.to_mxnet(array_of(tensor)), dtype),
    )


MXNET_VERSION = 10901

# JSON writes these as escapes that MXNet's reader does not know.
_UNREADABLE = re.compile(r"[\x00-\x1f]")


def used_nodes(heads: Sequence[DraftNode], operators: Sequence[DraftNode]) -> list[DraftNode]:
    """The operators that the heads need, in order, each variable just before its first user."""

    def sources(node: DraftNode) -> list[DraftNode]:
        return [source for source, _ in node.inputs]

    needed = set(dependency_order(heads, sources))
    return dependency_order((node for node in operators if node in needed), sources)


def node_names(nodes: Iterable[DraftNode]) -> dict[DraftNode, str]:
    """Earlier nodes choose first."""
    unique = UniqueNames()
    names = {}
    for node in dict.fromkeys(nodes):
        kind = "constant" if node.op == VARIABLE else node.op.lstrip("_").lower()
        names[node] = unique.claim(_UNREADABLE.sub("_", node.name) or kind)
    return names


def symbol_of(nodes: Sequence[DraftNode], heads: Sequence[DraftNode], names: Mapping[DraftNode, str]) -> dict[str, Any]:
    position = {node: number for number, node in enumerate(nodes)}

    def described(node: DraftNode) -> dict[str, Any]:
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
