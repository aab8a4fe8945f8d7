"""Converts an ONNX model to an nnabla network."""

import re
import shlex
from collections.abc import Sequence

import onnx

from netfmt.errors import GraphError, LimitError, UnsupportedError, UsageError, listed, naming, warn
from netfmt.formats.onnx.cutting import BATCH_NAME, batch_symbols, cut, shape_of
from netfmt.formats.onnx.file import OnnxFile, opsets_of
from netfmt.formats.onnx.importing.dtypes import checked, is_wide
from netfmt.formats.onnx.importing.findings import Findings
from netfmt.formats.onnx.importing.masking import with_masks_as_where
from netfmt.formats.onnx.importing.rules import RULES
from netfmt.formats.onnx.importing.translation import Translation
from netfmt.formats.onnx.importing.values import Computed, Constant, Value, empty_value, tensor_value
from netfmt.formats.onnx.tensors import dtype_of
from netfmt.formats.options import ReadOptions
from netfmt.graph.build.constants import folding_weights
from netfmt.graph.dims import BATCH, Shape, SymbolicError, at_batch, is_fixed
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.io.files import Source
from netfmt.message.float32 import with_typed_ends
from netfmt.model.outline import OutlineShape

__all__ = ["RULES", "read_program"]


def read_program(sources: Sequence[Source], options: ReadOptions) -> Program:
    whole = OnnxFile.open(sources, options.weights)
    file = with_masks_as_where(cut(whole, options))
    opset, newest = opsets_of(file.proto.opset_import).get("", 1), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise UnsupportedError(f"is of opset {opset}, and onnx {onnx.__version__} ends at {newest}. Upgrade onnx")
    shapes = input_shapes(file)
    with naming(file.name, LimitError), folding_weights():
        program = _program_at_any_batch(file, shapes, _declared_ranks(whole.proto.graph))
    program.metadata = file.metadata
    return program


def _declared_ranks(graph: onnx.GraphProto) -> dict[str, int]:
    shapes = {value.name: shape_of(value.type) for value in (*graph.value_info, *graph.output)}
    return {name: len(shape) for name, shape in shapes.items() if shape is not None}


def _program_at_any_batch(file: OnnxFile, shapes: dict[str, Shape], ranks: dict[str, int]) -> Program:
    """Or at a batch of 1, where only that converts."""
    findings = Findings()
    try:
        program = _program(file, shapes, findings)
        if findings.squeezes_batch and any(ranks.get(name) != y.ndim for name, y in program.outputs.items()):
            raise SymbolicError("The outputs' declared shapes do not show that a Squeeze with no axes keeps the batch")
    except (GraphError, UnsupportedError) as error:
        if not (isinstance(error, SymbolicError) or findings.squeezes_batch or findings.counts_batch):
            raise
        findings = Findings()
        program = _program(file, {name: at_batch(shape, 1) for name, shape in shapes.items()}, findings)
        warn(f"{file.name}: the batch is fixed at 1, and --input-shape picks another size. {error}")
    findings.report(file.name)
    return program


def _program(file: OnnxFile, shapes: dict[str, Shape], findings: Findings) -> Program:
    values: dict[str, Value] = {name: Constant(w, name, trainable=True) for name, w in file.weights.lazy_items()}
    inputs = {}
    for port in file.proto.graph.input:
        name, shape = port.name, shapes[port.name]
        dtype = checked(dtype_of(port.type.tensor_type.elem_type), f'input "{name}"')
        if 0 in shape:  # nnabla would read the 0 as the batch
            values[name] = empty_value(shape, dtype)
        else:
            values[name] = inputs[name] = Computed(Variable(shape, name=name), dtype, is_wide(dtype))
    results = Translation(file, findings).run(values)
    outputs = {name: tensor_value(value, f'output "{name}"') for name, value in results.items()}
    dtypes = {name: checked(value.dtype, f'"{name}"').name for name, value in (inputs | outputs).items()}
    findings.dtypes.update(dtypes.values())
    findings.empty_inputs += [name for name in shapes if name not in inputs]
    leading = [value.shape[0] for value in inputs.values() if value.shape]
    program = Program(
        inputs={name: value.variable for name, value in inputs.items()},
        outputs={name: value.variable for name, value in outputs.items()},
        batch_size=int(leading[0]) if leading and all(map(is_fixed, shapes.values())) else 1,
    )
    return with_typed_ends(program, {name: dtype for name, dtype in dtypes.items() if dtype != "float32"})


def input_shapes(file: OnnxFile) -> dict[str, Shape]:
    """Any other open size is an error that shows the flag to type."""
    batches = batch_symbols(file.proto.graph)
    shapes, flags = {}, []
    for port in file.proto.graph.input:
        if not port.type.HasField("tensor_type"):
            raise UnsupportedError(f'input "{port.name}" is no plain tensor. --inputs starts the network later')
        declared = shape_of(port.type)
        dims = [-1 if dim in batches else dim for dim in (("?", "?") if declared is None else declared)]
        if declared and dims[0] == "?" and -1 not in dims:
            dims[0] = -1
        if any(isinstance(dim, str) for dim in dims):
            flags.append(_flag(port.name, tuple(dims)))
        else:
            shapes[port.name] = tuple(BATCH if dim == -1 else int(dim) for dim in dims)
    if flags:
        raise UsageError(
            f"{file.name}: the file leaves sizes open, and only the batch can stay so. Put numbers for the capitals in "
            f"{' '.join(flags)} (in Python, input_shapes=)"
        )
    if len(merged := sorted(batches - {BATCH_NAME})) > 1:
        warn(f"{file.name}: the sizes {listed(merged)} all become the batch. --input-shape sets them apart")
    return shapes


def _flag(name: str, dims: OutlineShape) -> str:
    sizes = [re.sub(r"\W", "", dim).upper() or "SIZE" if isinstance(dim, str) else str(dim) for dim in dims]
    return "--input-shape " + shlex.quote(f"{name}={','.join(sizes)}")
