"""Reads an ONNX model as a Program."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx

from netfmt.errors import GraphError, LimitError, UnsupportedError, UsageError, listed, naming, option, warn
from netfmt.formats.onnx.cutting import batch_name, cut, is_named, shape_of
from netfmt.formats.onnx.file import OnnxFile, name_of, opsets_of
from netfmt.formats.onnx.importing.masking import with_masks_as_where
from netfmt.formats.onnx.importing.rules import RULES
from netfmt.formats.onnx.importing.translation import Translation
from netfmt.formats.onnx.importing.values import Constant, Value, empty_value, require_computable
from netfmt.formats.onnx.importing.weights import trainable_weights
from netfmt.formats.onnx.tensors import dtype_of
from netfmt.formats.options import ReadOptions
from netfmt.graph.build.constants import folding_weights
from netfmt.graph.dims import (
    BATCH,
    Dim,
    Shape,
    Sizes,
    Symbolic,
    SymbolicError,
    is_fixed,
    size_text,
    substitute,
    symbol,
)
from netfmt.graph.free_sizes import with_sizes_free
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import placeholder
from netfmt.io.files import Source

__all__ = ["RULES", "read_program"]


def read_program(sources: Sequence[Source], options: ReadOptions) -> Program:
    whole = OnnxFile.open(sources, options.weights)
    with naming(whole.name, LimitError), contextlib.nullcontext() if options.training else folding_weights():
        file = with_masks_as_where(cut(whole, options))
        opset, newest = opsets_of(file.proto.opset_import).get("", 1), onnx.defs.onnx_opset_version()
        if opset > newest:
            raise UnsupportedError(f"is of opset {opset}, and onnx {onnx.__version__} ends at {newest}. Upgrade onnx")
        inputs, ranks = _InputSizes.of(file), _declared_ranks(whole.proto.graph)
        weights = trainable_weights(file)
        program = with_sizes_free(
            lambda fixed: _program(file, inputs, fixed, weights, ranks, options.training), inputs.shapes
        )
        _warn_of_held_sizes(whole, program)
    program.metadata = file.metadata
    program.size_names = inputs.own_names(whole.proto.graph)
    return program


@dataclass
class _InputSizes:
    """The shapes of the inputs, and the size that each of the file's names stands for."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    named: dict[str, Symbolic] = field(default_factory=dict)
    identifiers: UniqueNames = field(default_factory=lambda: UniqueNames(["B", "batch"]))

    @classmethod
    def of(cls, file: OnnxFile) -> "_InputSizes":
        batch = batch_name(file.proto.graph)
        sizes = cls(named={batch: BATCH} if batch else {})
        has_batch = batch is not None
        for port in file.proto.graph.input:
            if not port.type.HasField("tensor_type"):
                raise UnsupportedError(
                    f'input "{port.name}" is no plain tensor. {option("inputs")} starts the network later'
                )
            if (declared := shape_of(port.type)) is None:
                raise UsageError(
                    f'{file.name}: the file gives input "{port.name}" no shape. Give it with {option("input_shapes")}, '
                    f"as in {port.name}=-1,3,height,width"
                )
            dims: list[Dim] = []
            for axis, dim in enumerate(declared):
                if isinstance(dim, int) or is_named(dim):
                    dims.append(dim if isinstance(dim, int) else sizes._parsed(dim))
                elif axis == 0 and not has_batch:
                    dims.append(BATCH)
                    has_batch = True
                else:
                    dims.append(sizes._new_symbol(f"{port.name}_{axis}"))
            sizes.shapes[port.name] = tuple(dims)
        return sizes

    def _parsed(self, text: str) -> Dim:
        """A multiple is read as one. Any other expression is a size of its own, since files often misstate them."""
        multiple = re.fullmatch(r"([1-9]\d{0,8}) ?\* ?([A-Za-z_]\w*)", text, re.ASCII)
        factor, name = (int(multiple[1]), multiple[2]) if multiple else (1, text)
        if name not in self.named:
            is_batch = name == "batch" and BATCH not in self.named.values()
            self.named[name] = BATCH if is_batch else self._new_symbol(name)
        return factor * self.named[name]

    def _new_symbol(self, name: str) -> Symbolic:
        identifier = "_".join(re.findall(r"\w+", name, re.ASCII))[:56]
        return symbol(self.identifiers.claim(identifier if identifier.isidentifier() else f"size_{identifier}"))

    def own_names(self, original: onnx.GraphProto) -> dict[Symbolic, str]:
        """What the file, or else the caller, calls each size, where that is not the name of its symbol."""
        names = {size: name for name, size in self.named.items()}
        if names.get(BATCH) == "batch":  # a -1 from the caller leaves the file's name
            pairs = (zip(shape_of(port.type) or (), self.shapes.get(port.name, ())) for port in original.input)
            old = (str(name) for name, dim in itertools.chain(*pairs) if dim == BATCH and is_named(name))
            names[BATCH] = next((name for name in old if name not in self.named), "batch")
        return {size: name for size, name in names.items() if name != size_text(size)}


def _declared_ranks(graph: onnx.GraphProto) -> dict[str, int]:
    shapes = {value.name: shape_of(value.type) for value in (*graph.value_info, *graph.output)}
    return {name: len(shape) for name, shape in shapes.items() if shape is not None}


def _program(
    file: OnnxFile, sizes: _InputSizes, fixed: Sizes, weights: set[str], ranks: dict[str, int], training: bool
) -> Program:
    values: dict[str, Value] = {name: Constant(w, name, name in weights) for name, w in file.weights.lazy_items()}
    inputs = {}
    for port in file.proto.graph.input:
        dtype = require_computable(dtype_of(port.type.tensor_type.elem_type), f'input "{port.name}"')
        x = inputs[port.name] = placeholder(substitute(sizes.shapes[port.name], fixed), dtype, port.name)
        values[port.name] = empty_value(x.shape, dtype) if 0 in x.shape else x
    translation = Translation(file, dict(zip(sizes.named, substitute(sizes.named.values(), fixed))), training)
    try:
        outputs = translation.run(values)
    except (GraphError, UnsupportedError) as error:
        if BATCH in translation.squeezed_sizes and not isinstance(error, SymbolicError):
            raise SymbolicError(f"a Squeeze with no axes is meant to drop it: {error}", [BATCH]) from error
        raise
    if BATCH in translation.squeezed_sizes and any(ranks.get(name) != y.ndim for name, y in outputs.items()):
        raise SymbolicError("the outputs' declared shapes do not show that a Squeeze with no axes keeps it", [BATCH])
    if kept := sorted(map(size_text, translation.squeezed_sizes)):
        warn(
            f"{file.name}: a Squeeze with no axes drops {listed(kept)} in ONNX when it is 1. The result keeps that axis"
        )
    leading = [x.shape[0] for x in inputs.values() if x.shape and 0 not in x.shape]
    is_static = leading and all(is_fixed(x.shape) for x in inputs.values())
    return Program(inputs, outputs, batch_size=int(leading[0]) if is_static else 1)


def _warn_of_held_sizes(file: OnnxFile, program: Program) -> None:
    """Name the layers that keep the size of the export. `file` is as it was saved, and `program` is resized."""
    graph = file.proto.graph
    variables = {y.name: y for call in program.calls for y in call.outputs} | program.inputs

    def is_resized(name: str, saved: tuple[int | str, ...]) -> bool:
        shape = variables[name].shape if name in variables else ()
        return any(isinstance(was, int) and was != now for was, now in zip(saved[1:], shape[1:]))

    if not any(is_resized(port.name, shape_of(port.type) or ()) for port in graph.input):
        return
    shapes = {name: shape_of(value_type) or () for name, value_type in file.inferred_types().items()}
    constants = {*file.weights, *(node.output[0] for node in graph.node if node.op_type == "Constant")}

    def holds_size(node: onnx.NodeProto) -> bool:
        x, y = node.input[0], node.output[0]
        if node.op_type == "Resize":
            return not constants.isdisjoint(node.input[3:])
        if node.op_type in ("AveragePool", "MaxPool", "LpPool"):
            return any(each.name == "kernel_shape" and tuple(each.ints) == shapes[x][2:] for each in node.attribute)
        # The -1 that was meant for the batch takes up the other sizes.
        kept_batch = node.op_type == "Reshape" and node.input[-1] in constants and shapes[x][:1] == shapes[y][:1]
        return kept_batch and y in variables and variables[x].shape[:1] != variables[y].shape[:1]

    known = (node for node in graph.node if node.input and {node.input[0], node.output[0]} <= shapes.keys())
    if held := [name_of(x) for x in known if is_resized(x.input[0], shapes[x.input[0]]) and holds_size(x)]:
        warn(
            f"{file.name}: {listed(held)} kept the sizes that it was exported at, so the outputs may not be what was "
            "meant at others. Export it again with dynamic axes"
        )
