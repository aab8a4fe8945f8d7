"""Walks a program through the rules."""

import re
from collections.abc import Sequence

import onnx

from netfmt.errors import Refusals, UnsupportedError, UsageError, naming
from netfmt.formats.onnx.exporting.assembly import Exported, assembled
from netfmt.formats.onnx.exporting.folding import deferred
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxWriter, Value, exports
from netfmt.graph.dims import SymbolicError, depends_on_data
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import lower, refusal
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, stored_tensor

DEFAULT_OPSET = 17
OLDEST_OPSET = 11


def translated(program: Program, opset: int | None) -> Exported:
    """Sizes stay free. One that a rule needs as a number is fixed, as `with_sizes_free` says."""
    opset = DEFAULT_OPSET if opset is None else opset
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"cannot write opset {opset!r}. Choose one from {OLDEST_OPSET} to {newest}")
    return written_with_sizes_free(program, lambda sized: _written(sized, opset))


def _written(program: Program, opset: int) -> Exported:
    op = OnnxWriter(opset)
    inputs = {name: op.input(x.dtype, x.shape) for name, x in program.inputs.items()}
    outputs = write_calls(op, program, list(inputs.values()))
    return assembled(op, inputs, dict(zip(program.outputs, outputs)), program.name)


def write_calls(op: OnnxWriter, program: Program, inputs: Sequence[Value]) -> list[Value]:
    """Write a whole program, or the body of a loop, on a value for each of its inputs. Returns its outputs."""
    program = lower(program, lambda call: _is_native(call, op.opset))
    outer = op.scope, op.operands, op.result_shape
    values = dict(zip(program.inputs.values(), inputs, strict=True))
    for variable, value in values.items():
        if value.known_shape is None:
            value.known_shape = variable.shape
    values |= {variable: _parameter(op, variable) for variable in program.parameters}
    refusals = Refusals()
    for call in program.calls:
        op.scope, op.result_shape = call.name or call.type, call.outputs[0].shape
        op.operands = [_in_own_dtype(values[x], x) if x else None for x in call.inputs]
        try:
            results = _results(op, call)
        except UnsupportedError as error:
            refusals.add(call.type, call.name or call.type, error)
            results = [Value(op, y.dtype) for y in call.outputs]
        for variable, value in zip(call.outputs, results):
            values[variable] = value
            _label(value, variable)
            if depends_on_data(*variable.shape):
                op.note_sizes(value, tuple(dim if depends_on_data(dim) else 0 for dim in variable.shape))
    refusals.raise_any("convert to ONNX")
    op.scope = "output"
    outputs = [_in_own_dtype(values[y], y) for y in program.outputs.values()]
    op.scope, op.operands, op.result_shape = outer
    return outputs


def _is_native(call: Call, opset: int) -> bool:
    if call.type not in exports or call.arguments.get("channel_last"):
        return False
    return call.type not in NATIVE_IF or NATIVE_IF[call.type](call, opset)


def _in_own_dtype(value: Value, variable: Variable) -> Value:
    """Rules take the dtypes that the graph has, and give whichever is natural, such as bool for a comparison."""
    return value if value.dtype == variable.dtype else value.astype(variable.dtype, lossless=value.dtype.kind != "f")


def _label(value: Value, variable: Variable) -> None:
    """The file may hold a value or the one that it was cast from, so both ask for the name."""
    for copy in filter(None, (value, value.exact)):
        copy.known_shape = variable.shape
        copy.name = copy.name or variable.name


def _parameter(op: OnnxWriter, variable: Variable) -> Value:
    if variable not in op.parameters:
        tensor = stored_tensor(variable)
        assert tensor is not None
        if not re.fullmatch(r"bool|u?int(8|16|32|64)|b?float(16|32|64)", tensor.dtype.name):
            raise UnsupportedError(f'cannot convert to ONNX: "{variable.name}" holds {tensor.dtype.name} values')
        if not tensor.dtype.isnative:
            native = tensor.dtype.newbyteorder()
            tensor = deferred(tensor, lambda array: array.astype(native), tensor.shape, native)
        op.parameters[variable] = op.stored(tensor, variable.name)
    return op.parameters[variable]


def _results(op: OnnxWriter, call: Call) -> list[Value]:
    if not _is_native(call, op.opset) and (reason := refusal(call)):
        raise UnsupportedError(reason)
    if call.type not in exports:
        raise UnsupportedError("ONNX cannot express it")
    arguments = {name: value for name, value in call.arguments.items() if name != "channel_last" or value}
    try:
        with naming(call.label, SymbolicError):
            results = exports[call.type](op, *op.operands, arguments=arguments)
    except SymbolicError as error:
        if depends_on_data(*error.sizes):
            raise UnsupportedError(str(error)) from None
        raise
    return [results] if isinstance(results, Value) else list(results)
