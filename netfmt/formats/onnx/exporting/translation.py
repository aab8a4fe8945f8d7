"""Walks a program through the rules."""

import re
from collections.abc import Iterator, Sequence

import onnx

from netfmt import limits
from netfmt.errors import Refusals, UnsupportedError, UsageError, naming
from netfmt.formats.onnx.exporting.assembly import Exported, assembled
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.formats.options import Interface
from netfmt.graph.dims import SymbolicError, depends_on_data
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import lower, refusal
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, stored_tensor
from netfmt.model.tensors import LazyTensor, array_of

DEFAULT_OPSET = 17
OLDEST_OPSET = 11


def translated(program: Program, opset: int | None, interface: Interface | None = None) -> Exported:
    """Sizes stay free. One that a rule needs as a number is fixed, as `with_sizes_free` says."""
    opset = _default_opset(program) if opset is None else opset
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"cannot write opset {opset!r}. Choose one from {OLDEST_OPSET} to {newest}")

    def write(sized: Program) -> Exported:
        op = OnnxWriter(opset)
        inputs = {name: op.input(x.dtype, x.shape) for name, x in sized.inputs.items()}
        outputs = write_calls(op, sized, list(inputs.values()))
        if interface:
            interface.note(sized)
        return assembled(op, inputs, dict(zip(sized.outputs, outputs)), sized)

    with limits.budget():
        return written_with_sizes_free(program, write)


def _default_opset(program: Program) -> int:
    """The usual one, or the nearest that has all the nodes that an ONNX source hands on as they are."""
    needs = [set(call.arguments["opsets"]) for call in _all_calls(program) if call.type == "SourceNode"]
    suitable = set(range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)).intersection(*needs)
    return min(suitable, key=lambda opset: abs(opset - DEFAULT_OPSET), default=DEFAULT_OPSET)


def _all_calls(program: Program) -> Iterator[Call]:
    for call in program.calls:
        yield call
        for body in call.arguments.values():
            if isinstance(body, Program):
                yield from _all_calls(body)


def write_calls(op: OnnxWriter, program: Program, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
    """Write a whole program, or the body of a loop, on a value for each of its inputs. Returns its outputs."""
    program = lower(program, lambda call: _is_native(call, op.opset))
    outer = op.call, op.scope, op.operands
    values = dict(zip(program.inputs.values(), inputs, strict=True))
    for variable, value in values.items():
        if value.known_shape is None:
            value.known_shape = variable.shape
    values |= {variable: _parameter(op, variable) for variable in program.parameters}
    refusals = Refusals()
    for call in program.calls:
        op.call, op.scope = call, call.name or call.type
        op.operands = [_in_own_dtype(values[x], x) if x else None for x in call.inputs]
        try:
            results = _results(op, call)
        except UnsupportedError as error:
            refusals.add(call.type, call.name or call.type, error)
            results = [OnnxValue(op, y.dtype) for y in call.outputs]
        for variable, value in zip(call.outputs, results):
            values[variable] = value
            _label(value, variable)
            if depends_on_data(*variable.shape):
                op.note_sizes(value, tuple(dim if depends_on_data(dim) else 0 for dim in variable.shape))
    refusals.raise_any("convert to ONNX")
    op.scope = "output"
    outputs = [_in_own_dtype(values[y], y) for y in program.outputs.values()]
    op.call, op.scope, op.operands = outer
    return outputs


def _is_native(call: Call, opset: int) -> bool:
    if call.type not in exports or call.arguments.get("channel_last"):
        return False
    return call.type not in NATIVE_IF or NATIVE_IF[call.type](call, opset)


def _in_own_dtype(value: OnnxValue, variable: Variable) -> OnnxValue:
    """Rules take the dtypes that the graph has, and give whichever is natural, such as bool for a comparison."""
    return value if value.dtype == variable.dtype else value.astype(variable.dtype, lossless=value.dtype.kind != "f")


def _label(value: OnnxValue, variable: Variable) -> None:
    """The file may hold a value or the one that it was cast from, so both ask for the name."""
    for copy in filter(None, (value, value.exact)):
        copy.known_shape = variable.shape
        copy.name = copy.name or variable.name


def _parameter(op: OnnxWriter, variable: Variable) -> OnnxValue:
    if variable not in op.parameters:
        tensor = stored_tensor(variable)
        assert tensor is not None
        if not re.fullmatch(r"bool|u?int(8|16|32|64)|b?float(16|32|64)", tensor.dtype.name):
            raise UnsupportedError(f'cannot convert to ONNX: "{variable.name}" holds {tensor.dtype.name} values')
        if not tensor.dtype.isnative:
            stored, native = tensor, tensor.dtype.newbyteorder()
            tensor = LazyTensor(stored.shape, native, lambda: array_of(stored).astype(native))
        op.parameters[variable] = op.stored(tensor, variable.name)
    return op.parameters[variable]


def _results(op: OnnxWriter, call: Call) -> Sequence[OnnxValue]:
    arguments = call.arguments
    if not _is_native(call, op.opset):
        if (reason := refusal(call)) or call.type not in exports:
            raise UnsupportedError(reason or "ONNX cannot express it")
    elif "channel_last" in arguments:
        arguments = {name: value for name, value in arguments.items() if name != "channel_last"}
    try:
        results = exports[call.type](op, *op.operands, arguments=arguments)
    except SymbolicError as error:
        if depends_on_data(*error.sizes):
            raise UnsupportedError(str(error)) from None
        with naming(call.label):
            raise
    return [results] if isinstance(results, OnnxValue) else results
