"""Traces a live block into programs: one that predicts, and one that trains."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from netfmt.errors import NetfmtError, ShapeError, UnsupportedError, UsageError
from netfmt.formats.mxnet.importing import Imported, Origin, import_symbol
from netfmt.formats.mxnet.layout import Layout
from netfmt.formats.mxnet.symbol import symbol_of
from netfmt.formats.options import ReadOptions
from netfmt.formats.validation import as_shapes
from netfmt.gluon.arrays import leaves
from netfmt.gluon.batches import numbered
from netfmt.gluon.checks import require_block, running
from netfmt.gluon.weights import Slot, Slots, is_deferred
from netfmt.gluon.wiring import Loss, Wiring, blocks_within
from netfmt.graph.build.layout import reshape, transpose
from netfmt.graph.dims import BATCH
from netfmt.graph.names import ParameterNames
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Tensors

RUNTIME, TRAINING = "runtime", "training"


class Traced(NamedTuple):
    """The programs by name, and every parameter of the block, used or not, under the name that they give it."""

    programs: dict[str, Program]
    slots: Slots


@contextlib.contextmanager
def export_mode(block: Any) -> Iterator[None]:
    """Set `exporting` to True, for the time being, in each block within `block` that has such an attribute."""
    require_block(block)
    family = blocks_within(block)
    before = {member: member.exporting for member in family if hasattr(member, "exporting")}

    def switch(flags: Mapping[Any, bool]) -> None:
        for member, flag in flags.items():
            member.exporting = flag
        for member in family:
            if flags and isinstance(member, mx.gluon.HybridBlock):
                member._clear_cached_op()  # a hybridized block would stay on the path that it took first

    switch(dict.fromkeys(before, True))
    try:
        yield
    finally:
        switch(before)


def settle_shapes(wiring: Wiring) -> None:
    """Run the block once if parameters still wait for their shapes."""
    waiting = [parameter for parameter in wiring.parameters.values() if is_deferred(parameter)]
    if waiting and wiring.arguments:
        ctx, dtype = waiting[0].list_ctx()[0], waiting[0].dtype
        zeros = {name: mx.nd.zeros([abs(size) for size in wiring.shapes[name]], ctx, dtype) for name in wiring.inputs}
        with running("the block does not run on zeros of the given input shapes"), mx.autograd.pause():
            wiring.outputs(zeros)


def traced(wiring: Wiring, training: bool) -> Traced:
    """With `training`, there is a second program, whose outputs are the block's and then the losses."""
    if not wiring.arguments:
        raise UsageError("the shapes of the block's inputs are not known. Give input_shapes")
    settle_shapes(wiring)
    parameters = wiring.parameters
    arrays = {name: Slot(parameter).read() for name, parameter in parameters.items()}
    variables = {name: mx.sym.var(name) for name in (*wiring.inputs, *wiring.targets)}
    with _tracing(wiring), export_mode(wiring.block):
        outputs = wiring.outputs(variables)
    names = numbered("output", outputs)
    shapes = {name: wiring.shapes[name] for name in wiring.inputs}
    imports = {RUNTIME: _imported(dict(zip(leaves(names), leaves(outputs))), arrays, shapes, False)}
    if training:
        with _tracing(wiring):
            outputs = wiring.outputs(variables)
            losses = wiring.loss_values(outputs, variables)
        names = numbered("output", outputs)
        heads = dict(zip(leaves(names), leaves(outputs)))
        for loss in wiring.losses:
            for target in loss.targets:
                shapes[target] = wiring.shapes.get(target) or _usual_shape(
                    loss, wiring.prediction(loss, names), imports[RUNTIME].program
                )
        try:
            imports[TRAINING] = _imported(heads | losses, arrays, shapes, True)
        except ShapeError as error:
            targets = ", ".join(f'"{name}" {shapes[name]}' for name in wiring.targets)
            raise ShapeError(
                f"the loss does not fit its inputs {targets}. Give theirs in input_shapes: {error}"
            ) from None
    return _joined(imports, parameters, arrays)


@contextlib.contextmanager
def _tracing(wiring: Wiring) -> Iterator[None]:
    try:
        yield
    except NetfmtError:
        raise
    except Exception as error:  # the user's own code, which may fail in any way
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UnsupportedError(
            f'block "{wiring.block.name}" or its loss does not run on Symbols, as a HybridBlock must: {cause}. '
            "An NnpSaver without input_shapes saves any block"
        ) from error


def _imported(
    heads: Mapping[str, Any], arrays: Mapping[str, Any], shapes: Mapping[str, Any], training: bool
) -> Imported:
    symbol = symbol_of(json.loads(mx.sym.Group(list(heads.values())).tojson()))
    # An archive's networks compute in float32, whatever its arrays hold.
    used = Tensors({name: x.astype(np.float32, copy=False) for name, x in arrays.items() if name in symbol.variables})
    options = ReadOptions(
        as_shapes({name: shape for name, shape in shapes.items() if name in symbol.variables}), training=training
    )
    program, origins = import_symbol(symbol, used, options)
    inputs = {name: program.inputs.get(name, Variable(shape)) for name, shape in shapes.items()}
    renamed = dict(zip(program.outputs, heads))
    outputs = {renamed[name]: y for name, y in program.outputs.items()}
    return Imported(Program(inputs, outputs), origins)


def _usual_shape(loss: Loss, name: Any, runtime: Program) -> tuple[int, ...]:
    """A target is shaped like the output `name`, but for class numbers, which lack the axis of the classes."""
    if not isinstance(name, str) or name not in runtime.outputs:
        raise UsageError(f'"{loss.name}" takes several outputs, so input_shapes must have the shapes of its targets')
    shape = [-1 if dim == BATCH else int(dim) for dim in runtime.outputs[name].shape]
    if isinstance(loss.function, mx.gluon.loss.SoftmaxCrossEntropyLoss) and loss.function._sparse_label:
        del shape[loss.function._axis]
    return tuple(shape)


def _joined(imports: Mapping[str, Imported], parameters: Mapping[str, Any], arrays: Mapping[str, Any]) -> Traced:
    """Give the programs one set of parameters. One that they lay out in two ways keeps MXNet's layout."""
    wanted: dict[str, set[Origin]] = {name: set() for name in parameters}
    for imported in imports.values():
        for origin in imported.origins.values():
            wanted[origin.name].add(origin)
    names, slots, shared = ParameterNames(), {}, {}
    for name, parameter in parameters.items():
        _, layout = next(iter(wanted[name])) if len(wanted[name]) == 1 else Origin.as_stored(name, arrays[name].shape)
        key = names.claim(name)
        slots[key] = Slot(parameter, layout.to_nnabla, layout.to_mxnet)
        shared[name] = Variable.from_numpy_array(np.asarray(layout.to_nnabla(arrays[name]), order="C"), True, name=key)
    programs = {}
    for title, (program, origins) in imports.items():
        swapped = {
            x: _laid_out(shared[name], layout) if len(wanted[name]) > 1 else shared[name]
            for x, (name, layout) in origins.items()
        }
        programs[title] = dataclasses.replace(rewrite(program, lambda call, inputs: None, swapped), name=title)
    return Traced(programs, slots)


def _laid_out(x: Variable, layout: Layout) -> Variable:
    """`layout.to_nnabla`, as functions in the graph."""
    for shape, order in reversed(layout.steps):
        x = transpose(reshape(x, [shape[axis] for axis in order]), np.argsort(order).tolist())
    return reshape(x, layout.nnabla_shape)
