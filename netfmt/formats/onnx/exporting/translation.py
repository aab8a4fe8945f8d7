"""Walks a program through the rules."""

import re

import onnx

from netfmt.errors import Refusals, UnsupportedError, UsageError, naming
from netfmt.formats.onnx.exporting.assembly import Exported, assembled
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, deferred, exports
from netfmt.graph.dims import SymbolicError, depends_on_data
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import lower, refusal
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable, stored_tensor

DEFAULT_OPSET = 17
OLDEST_OPSET = 11


def translated(program: Program, opset: int | None) -> Exported:
    """The batch stays symbolic. If a rule needs its size, it is fixed, with a warning."""
    opset = DEFAULT_OPSET if opset is None else opset
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"cannot write opset {opset!r}. Choose one from {OLDEST_OPSET} to {newest}")
    return written_with_sizes_free(program, lambda sized: _written(sized, opset))


def _written(program: Program, opset: int) -> Exported:
    program = lower(program, lambda call: call.type in exports and not call.arguments.get("channel_last"))
    op = OnnxWriter(opset)
    op.inputs = {name: Value(op, x.dtype, x.shape) for name, x in program.inputs.items()}
    for value in op.inputs.values():
        op.sizes.note(value, value.shape)
    values = {variable: op.inputs[name] for name, variable in program.inputs.items()}
    values |= {variable: _parameter(op, variable) for variable in program.parameters}
    refusals = Refusals()
    for call in program.calls:
        op.scope, op.result_shape = call.name or call.type, call.outputs[0].shape
        try:
            results = _results(op, call, [values[x] if x else None for x in call.inputs])
        except UnsupportedError as error:
            refusals.add(call.type, op.scope, error)
            results = [Value(op, y.dtype) for y in call.outputs]
        for variable, value in zip(call.outputs, results):
            values[variable] = value
            _label(value, variable)
            op.sizes.note(value, variable.shape)
    refusals.raise_any("convert to ONNX")
    op.scope = "output"
    outputs = {name: values[y].astype(y.dtype) for name, y in program.outputs.items()}
    return assembled(op, outputs, program.name)


def _label(value: Value, variable: Variable) -> None:
    """Where there are integers behind a value, the file may hold either. Both ask for the name."""
    for twin in filter(None, (value, value.exact)):
        twin.known_shape = variable.shape
        twin.name = twin.name or variable.name


def _require_numbers(name: str, dtype: str) -> None:
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|b?float(16|32|64)", dtype):
        raise UnsupportedError(f'cannot convert to ONNX: "{name}" holds {dtype} values')


def _parameter(op: OnnxWriter, variable: Variable) -> Value:
    tensor = stored_tensor(variable)
    assert tensor is not None
    _require_numbers(variable.name, tensor.dtype.name)
    if not tensor.dtype.isnative:
        native = tensor.dtype.newbyteorder()
        tensor = deferred(tensor, lambda array: array.astype(native), tensor.shape, native)
    return op.stored(tensor, variable.name)


def _results(op: OnnxWriter, call: Call, inputs: list[Value | None]) -> list[Value]:
    """Rules take the dtypes that the graph has, and give whichever type is natural."""
    if call.type not in exports:
        raise UnsupportedError(refusal(call) or "ONNX cannot express it")
    arguments = {name: value for name, value in call.arguments.items() if value or name != "channel_last"}
    typed = [value and x and value.astype(x.dtype) for value, x in zip(inputs, call.inputs)]
    try:
        with naming(call.label, SymbolicError):
            results = exports[call.type](op, *typed, arguments=arguments)
    except SymbolicError as error:
        if depends_on_data(*error.sizes):
            raise UnsupportedError(str(error)) from None
        raise
    return [results] if isinstance(results, Value) else list(results)
