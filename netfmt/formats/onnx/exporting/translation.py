"""Walks a program through the rules."""

import re

import numpy as np
import onnx

from netfmt.errors import UnsupportedError, UnsupportedNode, UsageError, warn
from netfmt.formats.onnx.exporting.assembly import Exported, assembled
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, deferred, exports
from netfmt.graph.dims import UNKNOWN, SymbolicError, follows_batch
from netfmt.graph.lowering import lower, refusal
from netfmt.graph.program import Program, pinned
from netfmt.graph.variable import Call, Variable, stored_tensor

DEFAULT_OPSET = 17
OLDEST_OPSET = 11


def translated(program: Program, opset: int | None) -> Exported:
    """The batch stays symbolic. If a rule needs its size, it is fixed, with a warning."""
    opset = DEFAULT_OPSET if opset is None else opset
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"cannot write opset {opset!r}. Choose one from {OLDEST_OPSET} to {newest}")
    for name, dtype in program.dtypes.items():
        _require_numbers(name, dtype)
    if not program.has_variable_batch and any(follows_batch(d) for c in program.calls for d in c.outputs[0].shape):
        program = pinned(program)  # no input tells the batch size, so it is the saved one
    try:
        return _written(program, opset)
    except SymbolicError as error:
        exported = _written(pinned(program), opset)
        warn(f'network "{program.name}" is fixed at batch size {program.batch_size}: {error}')
        return exported


def _written(program: Program, opset: int) -> Exported:
    program = lower(program, lambda call: call.type in exports)
    op = OnnxWriter(opset)
    op.inputs = {name: Value(op, program.dtypes.get(name, "float32"), x.shape) for name, x in program.inputs.items()}
    values = {variable: op.inputs[name] for name, variable in program.inputs.items()}
    values |= {variable: _parameter(op, variable) for variable in program.parameters}
    unsupported = []
    for call in program.calls:
        op.scope, op.result_shape = call.name or call.type, call.outputs[0].shape
        try:
            results = _results(op, call, [values[x] if x else None for x in call.inputs])
        except UnsupportedError as error:
            unsupported.append(UnsupportedNode(call.type, op.scope, str(error)))
            results = [Value(op, np.float32) for _ in call.outputs]
        for variable, value in zip(call.outputs, results):
            values[variable] = value
            _label(value, variable)
    if unsupported:
        raise UnsupportedError.listing("convert to ONNX", unsupported)
    op.scope = "output"
    outputs = {name: values[y].astype(program.dtypes.get(name, "float32")) for name, y in program.outputs.items()}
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
    """Rules take float32, as nnabla's functions do, and give whichever type is natural."""
    if call.type not in exports:
        raise UnsupportedError(refusal(call) or "ONNX cannot express it")
    arguments = {name: value for name, value in call.arguments.items() if value or name != "channel_last"}
    try:
        results = exports[call.type](op, *(x and x.astype(np.float32) for x in inputs), arguments=arguments)
    except SymbolicError as error:
        if any(UNKNOWN in x.shape for x in call.present_inputs):
            raise UnsupportedError(str(error)) from None
        raise SymbolicError(f'{call.type} "{op.scope}" cannot follow the batch in ONNX: {error}') from None
    return [results] if isinstance(results, Value) else list(results)
