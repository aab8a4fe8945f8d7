"""Lays a lowered Program out as the runtime's variables and functions, and writes the file or the C array."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netfmt.errors import warn
from netfmt.formats.left_out import warn_of_losses
from netfmt.formats.nnb import c_header
from netfmt.formats.nnb.buffers import plan_buffers
from netfmt.formats.nnb.encodings import FIXED8, FLOAT, Encoding
from netfmt.formats.nnb.faults import ram_faults, running_faults, traps
from netfmt.formats.nnb.file import Function, Memory, Network, View, serialize
from netfmt.formats.nnb.function_ids import NEW_AVERAGE_POOLING, NEW_AVERAGE_POOLING_LEVEL, OLDEST_IDS
from netfmt.formats.nnb.lowering import Lowered
from netfmt.formats.nnb.quantization import Encodings, choose_encodings, has_fast_kernel, root_of
from netfmt.formats.nnb.settings import Settings
from netfmt.formats.options import WriteOptions
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Call, Variable, stored_tensor
from netfmt.io.files import Destination, replacing
from netfmt.model.model import Model
from netfmt.model.tensors import Array, array_of

# A bias that is stored once for each row may be this large, or else as large as the weight.
_SMALL_BIAS_BYTES = 4096


def planned_network(lowered: Lowered, settings: Settings, encodings: Encodings | None = None) -> Network:
    """Without `encodings`, they are chosen with no calibration."""
    network = unplanned_network(lowered, settings, encodings or choose_encodings(lowered, settings, {}))
    plan_buffers(network)
    return network


def unplanned_network(lowered: Lowered, settings: Settings, encodings: Encodings) -> Network:
    """Each value has a memory of its own."""
    layout = _Layout(lowered, settings, encodings)
    for call in lowered.program.calls:
        if call.type != "Reshape":
            layout.add(call)
    outputs = [layout.output(y) for y in lowered.program.outputs.values()]
    is_new = any(function.id == NEW_AVERAGE_POOLING for function in layout.functions)
    return Network(layout.functions, layout.inputs, outputs, api_level=NEW_AVERAGE_POOLING_LEVEL if is_new else 1)


def _shape(x: Variable) -> tuple[int, ...]:
    """Rank 0 crashes the runtime."""
    return require_fixed(x.shape) or (1,)


def _new_view(shape: tuple[int, ...], encoding: Encoding) -> View:
    view = View(shape, encoding, Memory(0))
    view.memory.size = view.byte_count
    return view


def _stored_view(values: Array, encoding: Encoding) -> View:
    data = encoding.encode(values)
    return View(values.shape or (1,), encoding, Memory(len(data), data))


class _Layout:
    def __init__(self, lowered: Lowered, settings: Settings, encodings: Encodings) -> None:
        self._layers, self._settings, self._encodings = lowered.layers, settings, encodings
        self.functions: list[Function] = []
        self.inputs = [_new_view(_shape(x), FLOAT) for x in lowered.program.inputs.values()]
        self._given = dict(zip(lowered.program.inputs.values(), self.inputs))
        # Each value in every encoding that it has been needed in, with the one that it was computed in first.
        self._held = {x: {FLOAT: view} for x, view in self._given.items()}
        self._views: dict[tuple[object, ...], View] = {}

    def add(self, call: Call) -> None:
        """The kernels that compute in float have few traps, so those are what a function falls back on."""
        count = len(call.present_inputs)
        inputs, outputs = self._encodings.inputs.get(call, [FLOAT] * count), [FLOAT] * len(call.outputs)
        if call.type == "Concatenate" and inputs[0].is_fixed:
            joined = self._joined(call, inputs, *self._encodings.outputs[call])
            self._held[call.outputs[0]] = {joined.encoding: joined}
            return
        choices = [(inputs, self._encodings.outputs.get(call, outputs)), (inputs, outputs), ([FLOAT] * count, outputs)]
        inputs, outputs = next((pair for pair in choices if not any(traps(self._draft(call, *pair)))), choices[-1])
        function = self._draft(call, inputs, outputs)
        operands = list(zip(call.present_inputs, inputs))
        if call.type in ("Affine", "Convolution"):
            weight = self._stored(*operands[1], transposed=True) if call.type == "Affine" else self.view(*operands[1])
            function.inputs = [self.view(*operands[0]), weight, self._bias(call, function.inputs[2])]
        else:
            function.inputs = [self.view(*operand) for operand in operands]
        if call.type == "BatchMatmul":
            self._clear(function.outputs[0], function.name)
        self.functions.append(function)
        self._held |= {y: {view.encoding: view} for y, view in zip(call.outputs, function.outputs)}

    def _draft(self, call: Call, inputs: Sequence[Encoding], outputs: Sequence[Encoding]) -> Function:
        """The function, with inputs that have their shapes and encodings but no values yet."""
        is_new = call.type == "AveragePooling" and not call.arguments["including_pad"]
        name = self._layers[call]
        function = Function(
            NEW_AVERAGE_POOLING if is_new else OLDEST_IDS[call.type],
            [_new_view(_shape(x), encoding) for x, encoding in zip(call.present_inputs, inputs)],
            [_new_view(_shape(y), encoding) for y, encoding in zip(call.outputs, outputs)],
            call.arguments | ({"inplace": False} if "inplace" in call.arguments else {}),
            self._settings.implements.get(name, 0),
            name,
        )
        if call.type in ("Affine", "Convolution"):
            self._complete_layer(call, function)
        return function

    def _complete_layer(self, call: Call, function: Function) -> None:
        """Some kernels read a bias even when there is none. Spresense's float Affine reads another for each row."""
        (_, weight, *bias), y = function.inputs, function.outputs[0]
        encoding = bias[0].encoding if bias else y.encoding if function.is_integer else FLOAT
        shape = weight.shape[1:] if call.type == "Affine" else weight.shape[:1]
        if call.type == "Affine" and function.is_float and not function.implement and y.size > np.prod(shape):
            if y.byte_count <= max(weight.byte_count, _SMALL_BIAS_BYTES):
                shape = y.shape
            else:
                function.implement = 1
        if function.is_fast and not has_fast_kernel(call):
            function.implement = 1
        function.inputs[2:] = [_new_view(shape, encoding)]

    def _bias(self, call: Call, draft: View) -> View:
        bias = call.inputs[2]
        if bias and bias.size == draft.size:
            return self.view(bias, draft.encoding)
        key = bias, draft.shape, draft.encoding
        if key not in self._views:
            values = np.zeros((), np.float32) if bias is None else _values(bias)
            self._views[key] = _stored_view(np.broadcast_to(values, draft.shape), draft.encoding)
        return self._views[key]

    def _joined(self, call: Call, inputs: Sequence[Encoding], encoding: Encoding) -> View:
        """Concatenate is wrong in fixed point. Equal parts are stacked, and others are padded with zeros and added."""
        shape, name, axis = _shape(call.outputs[0]), self._layers[call], call.arguments["axis"]
        rows, width = math.prod(shape[:axis]), math.prod(shape[axis:])
        views = [self.view(*operand) for operand in zip(call.present_inputs, inputs)]
        parts = [dataclasses.replace(view, shape=(rows, view.size // rows)) for view in views]
        if len({part.shape for part in parts}) == 1:
            stacked = _new_view((rows, len(parts), width // len(parts)), encoding)
            return dataclasses.replace(self._append("Stack", parts, stacked, name, axis=1), shape=shape)
        starts = itertools.accumulate((part.shape[1] for part in parts), initial=0)
        padded = (
            self._padded(part, start, _new_view((rows, width), encoding), name) for part, start in zip(parts, starts)
        )
        total = next(padded)
        for term in padded:
            total = self._append("Add2", [total, term], _new_view((rows, width), encoding), name, inplace=False)
        return dataclasses.replace(total, shape=shape)

    def _padded(self, part: View, start: int, result: View, name: str) -> View:
        margins = start, result.shape[-1] - start - part.shape[-1]
        return self._append("Pad", [part], result, name, pad_width=margins, mode="constant", constant_value=0.0)

    def _clear(self, view: View, name: str) -> None:
        """BatchMatmul adds to its output. MulScalar by 0 would keep a NaN there for good, so this pads a zero."""
        self._padded(_stored_view(np.zeros(1), FLOAT), 0, View((view.size,), FLOAT, view.memory), name)

    def view(self, x: Variable, encoding: Encoding) -> View:
        root = root_of(x)
        if root not in self._held:
            return self._stored(x, encoding)
        held = self._held[root]
        if encoding not in held:
            held[encoding] = self._converted(root, next(iter(held.values())), encoding)
        view = held[encoding]
        if view.shape == _shape(x):
            return view
        key = root, _shape(x), encoding
        if key not in self._views:
            # On Spresense an input lies in the caller's memory, where no second variable can see it.
            is_given = view is self._given.get(root)
            self._views[key] = self._copy(view, _shape(x)) if is_given else dataclasses.replace(view, shape=_shape(x))
        return self._views[key]

    def _stored(self, x: Variable, encoding: Encoding, *, transposed: bool = False) -> View:
        key = root_of(x), _shape(x), encoding, transposed
        if key not in self._views:
            values = self._encodings.weights[x] if x in self._encodings.weights else _values(x)
            # The kernel reads (outputs, inputs), though the variable has the shape that it has in nnabla.
            values = values.reshape(len(values), -1).T.reshape(values.shape) if transposed else values
            self._views[key] = _stored_view(values, encoding)
        return self._views[key]

    def _converted(self, x: Variable, view: View, encoding: Encoding) -> View:
        """A kernel truncates. Half a step more makes that round if no value is negative, and else it takes a Round."""
        if encoding.is_fixed and encoding.type != view.encoding.type and x in self._encodings.nonnegative:
            return self._append("AddScalar", [view], _new_view(view.shape, encoding), x.name, val=encoding.step / 2)
        if encoding.type == FIXED8 and view.encoding == FLOAT and x in self._encodings.worth_rounding:
            steps = self._append("MulScalar", [view], _new_view(view.shape, FLOAT), x.name, val=1 / encoding.step)
            whole = self._append("Round", [steps], _new_view(view.shape, FLOAT), x.name)
            return self._append("MulScalar", [whole], _new_view(view.shape, encoding), x.name, val=encoding.step)
        return self._append("Identity", [view], _new_view(view.shape, encoding), x.name)

    def _append(self, kind: str, inputs: list[View], result: View, name: str, **arguments: object) -> View:
        """A function that no call of the Program stands for."""
        self.functions.append(Function(OLDEST_IDS[kind], inputs, [result], arguments, name=name))
        return result

    def _copy(self, view: View, shape: tuple[int, ...]) -> View:
        return self._append("Reshape", [view], _new_view(shape, view.encoding), "", shape=shape)

    def output(self, y: Variable) -> View:
        """The caller reads an output from a buffer that a function has written."""
        view = self.view(y, FLOAT)
        is_computed = view.memory.data is None and view is not self._given.get(root_of(y))
        return view if is_computed else self._copy(view, view.shape)


def _values(x: Variable) -> Array:
    tensor = stored_tensor(root_of(x))
    assert tensor is not None
    return np.asarray(array_of(tensor), np.float32).reshape(require_fixed(x.shape))


def save(
    destination: Destination, suffix: str, lowered: Lowered, network: Network, options: WriteOptions
) -> list[Path]:
    data = serialize(network)
    for level, message in (*ram_faults(network, len(data)), *running_faults(network)):
        if level != "note":
            warn(message)
    warn_of_losses(Model(metadata=lowered.source.metadata), suffix, kept=[])
    if suffix == c_header.SUFFIX:
        stem = destination.name[: -len(suffix)] if isinstance(destination, Path) else "model"
        data = c_header.text_of(data, network, stem, lowered.program).encode("ascii")
    with replacing(destination, durable=options.durable) as file:
        file.write(data)
    options.interface.note(lowered.program)
    return [destination] if isinstance(destination, Path) else []
