"""From a Model's network to a Gluon block."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import mxnet as mx

from netfmt.errors import NetfmtError, ShapeError, UsageError
from netfmt.formats.mxnet.arrays import plain_name
from netfmt.formats.mxnet.exporting import to_symbol
from netfmt.formats.mxnet.layout import Layout
from netfmt.gluon.arrays import leaves, to_ndarray
from netfmt.gluon.batches import named_arrays
from netfmt.gluon.checks import warn_of_stuck_biases
from netfmt.gluon.weights import Slot, Slots, assign, is_constant
from netfmt.graph.dims import BATCH, at_batch
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model


def to_gluon(
    model: Model, *, executor: str | None = None, network: str | None = None, outputs: Sequence[str] = ()
) -> Any:
    """A SymbolBlock on the current context, by default of the first executor. It takes the inputs in order.

    Where an optimizer trains the same layers, the block has their training behaviour under `autograd.record()`.
    """
    if not isinstance(model, Model):
        raise UsageError(f"to_gluon takes a Model, such as netfmt.load gives, not {type(model).__name__}")
    program = trace(model, Selection(executor, network, outputs=outputs))
    compiled = _as_trained(model, program) or Compiled(program, training=False)
    warn_of_stuck_biases(compiled.dense_layers)
    return compiled.block


def _as_trained(model: Model, program: Program) -> "Compiled | None":
    """The same layers as an optimizer's network has them, if one does."""
    for name in dict.fromkeys(optimizer.network_name for optimizer in model.proto.optimizer):
        try:
            trained_form = trace(model, Selection(network=name, outputs=list(program.outputs)))
            if _inference_form(trained_form) == _inference_form(program):
                inputs = {key: trained_form.inputs.get(key, x) for key, x in program.inputs.items()}
                return Compiled(dataclasses.replace(trained_form, inputs=inputs), training=True)
        except NetfmtError:
            continue  # it has other outputs, or MXNet cannot train it
    return None


def _inference_form(program: Program) -> list[Any]:
    """Equal for two programs that differ only in what Gluon itself switches off outside training."""
    ids: dict[Variable | None, Any] = {None: None}
    ids |= {x: (name, x.shape) for name, x in program.inputs.items()}
    ids |= {x: (x.shape, x.d.tobytes()) if is_constant(x.name) else x.name for x in program.parameters}
    form: list[Any] = []
    for call in program.calls:
        if call.type in ("Dropout", "Unlink", "Identity"):
            ids[call.outputs[0]] = ids[call.inputs[0]]
        else:
            form.append((call.type, {**call.arguments, "batch_stat": False}, [ids[x] for x in call.inputs]))
            ids |= {y: (len(form), index) for index, y in enumerate(call.outputs)}
    return [*form, [ids[y] for y in program.outputs.values()]]


class Compiled:
    """A program as a block. It uses the parameters of `shared` wherever both lay one out alike.

    Attributes:
        slots: its parameters but the constants, by the program's names.
    """

    def __init__(self, program: Program, training: bool, shared: "Compiled | None" = None) -> None:
        export = to_symbol(program, training)
        self.program = program
        self._inputs = list(export.inputs)
        self._layouts: dict[str, tuple[str, Layout]] = {
            name: (plain_name(key), layout) for name, (key, layout) in export.parameters.items()
        }
        common = mx.gluon.ParameterDict()
        if shared:
            alike = [slot for name, slot in shared.slots.items() if shared._layouts[name] == self._layouts.get(name)]
            common.update({slot.parameter.name: slot.parameter for slot in alike})
        symbol = mx.sym.load_json(json.dumps(export.symbol, ensure_ascii=False))
        self.block = mx.gluon.SymbolBlock(
            list(symbol), [mx.sym.var(name, dtype="float32") for name in export.inputs.values()], common
        )
        self._ctx = mx.current_context()
        parameters = self.block.collect_params()
        for key in export.tensors:
            if (name := plain_name(key)) not in common:
                parameters[name].grad_req = "null" if key in export.tensors.frozen else "write"
                assign(parameters[name], export.tensors[key])
                parameters[name].reset_ctx(self._ctx)
        self.slots: Slots = {
            name: Slot(parameters[key], layout.to_nnabla, layout.to_mxnet)
            for name, (key, layout) in self._layouts.items()
            if not (is_constant(name) and parameters[key].grad_req == "null")
        }

    @property
    def dense_layers(self) -> list[tuple[Any, Any]]:
        """The weight and the bias of each Affine that has both as parameters."""
        pairs = [[x.name for x in call.present_inputs[1:]] for call in self.program.calls if call.type == "Affine"]
        found = [[self.slots[name].parameter for name in pair if name in self.slots] for pair in pairs]
        return [(pair[0], pair[1]) for pair in found if len(pair) == 2]

    def __call__(self, inputs: Any) -> dict[str, Any]:
        given = named_arrays(inputs, self._inputs)
        arrays = {name: to_ndarray(x, self._ctx) for name, x in given.items()}
        return dict(zip(self.program.outputs, leaves(self.block(*self._shaped(arrays)))))

    def _shaped(self, arrays: Mapping[str, Any]) -> list[Any]:
        """Axes of size 1 may be left out or added, so that labels of shape (n,) and (n, 1) both fit."""
        shapes = {name: self.program.inputs[name].shape for name in arrays}
        sizes = (arrays[name].shape[shape.index(BATCH) :] for name, shape in shapes.items() if BATCH in shape)
        batch = next((size[0] for size in sizes if size), 1)
        needed = {name: at_batch(shape, batch) or (1,) for name, shape in shapes.items()}
        for name, x in arrays.items():
            if [size for size in x.shape if size != 1] != [size for size in needed[name] if size != 1]:
                raise ShapeError(f'input "{name}" has shape {x.shape}, but the network needs {needed[name]}')
        return [x.reshape(needed[name]) for name, x in arrays.items()]
