"""Describes a network, and turns it into a Program that rounds as the board does.

Where a kernel is missing or broken, a function is read as nnabla means it. `faults` says what the board would do.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import FormatError, Refusals, ShapeError, UnsupportedError, UsageError, unknown_name, warn
from netfmt.formats.nnb.dataflow import Dataflow, Step, clears_buffer, follow_buffers
from netfmt.formats.nnb.encodings import BITS, FIXED16, FLOAT32, Encoding
from netfmt.formats.nnb.file import Function, Network
from netfmt.formats.nnb.function_ids import (
    FUNCTION_IDS,
    OLD_AVERAGE_POOLING,
    ONE_TO_ONE,
    SELECTING,
)
from netfmt.formats.options import ReadOptions
from netfmt.graph.build.arithmetic import clip, truncate
from netfmt.graph.build.layout import along, move_axis, placed, reshape, slice_axis, transpose
from netfmt.graph.build.ranking import largest
from netfmt.graph.catalogue import spec_of
from netfmt.graph.dims import OPEN, size_of
from netfmt.graph.program import Program
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, apply, parameter, producer, stored_tensor
from netfmt.message.replay import aligned
from netfmt.model.outline import GraphOutline, Layer, Outline
from netfmt.model.tensors import LazyTensor, Tensors
from netfmt.model.text import counted


def outline_of(network: Network, options: ReadOptions) -> Outline:
    """Weights are float32 and laid out as in .nnp. The graph's dtypes say how each value is stored."""
    flow = follow_buffers(network)
    _require_known(flow, options)
    graph = GraphOutline("main", flow.inputs, flow.outputs, list(map(_layer, flow.steps)), list(flow.weights))
    graph.shapes = {name: view.shape for name, view in flow.views.items()}
    graph.dtypes = {name: str(view.encoding) for name, view in flow.views.items()}
    buffers = f"{counted(len(network.buffers), 'buffer')} of {sum(each.size for each in network.buffers):,} bytes"
    kind = f".nnb version {network.version}, API level {network.api_level}, {buffers}"
    if types := sorted({view.encoding.type for view in flow.views.values()} - {FLOAT32}):
        kind += f", in {' and '.join(types)}"
    return Outline("nnb", kind, [graph], _tensors(flow), problems=flow.problems)


def _layer(step: Step) -> Layer:
    function = step.function
    arguments = {name: _plain(value) for name, value in function.arguments.items() if name != "inplace"}
    if function.implement:
        arguments["implement"] = function.implement
    return Layer(function.name, function.type, step.inputs, step.outputs, arguments)


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(str(np.float32(value))) if math.isfinite(value) else str(value)
    return list(value) if isinstance(value, tuple) else value


def _tensors(flow: Dataflow) -> Tensors:
    dtype = np.dtype(np.float32)
    return Tensors({name: LazyTensor(each.view.shape, dtype, each.values) for name, each in flow.weights.items()})


def program_of(network: Network, options: ReadOptions = ReadOptions()) -> Program:  # noqa: B008 - frozen
    """Inputs and outputs are float32 values, also where the board takes and gives raw integers."""
    flow = follow_buffers(network)
    _require_known(flow, options)
    ends = list(options.outputs or flow.outputs)
    steps, needed = _steps_behind(flow, ends, options.inputs)
    is_cut = bool(options.inputs or options.outputs)
    starts = [name for name in dict.fromkeys((*options.inputs, *flow.inputs)) if name in needed or not is_cut]
    inputs = {name: Variable(flow.views[name].shape, name=name) for name in starts}
    tensors = _tensors(flow)
    for name in options.weights.keys() & tensors.keys():
        tensors[name] = options.weights.lazy(name)
    values = {name: parameter(tensor, name, True, np.float32) for name, tensor in tensors.lazy_items()}
    values |= {name: _stored(x, flow.views[name].encoding, F.round) for name, x in inputs.items()}
    if needed - values.keys() - {name for step in steps for name in step.outputs}:
        raise FormatError(flow.problems[0])
    refusals = Refusals()
    for step in steps:
        function = step.function
        try:
            results = _results(step, [values[name] for name in step.inputs])
        except UnsupportedError as error:
            refusals.add(function.type, function.name, error)
            results = [Variable(view.shape) for view in function.outputs]
        for name, y in zip(step.outputs, results):
            if (call := producer(y)) and not y.name:
                y.name, call.name = name, call.name or function.name
            values.setdefault(name, y)
    refusals.raise_any("read the network")
    return Program(inputs, {name: values[name] for name in ends})


def _require_known(flow: Dataflow, options: ReadOptions) -> None:
    for name in (*options.inputs, *options.outputs, *options.input_shapes):
        if name not in flow.views:
            raise unknown_name("value", name, flow.views)
    for name, shape in options.input_shapes.items():
        if tuple(shape) != flow.views[name].shape:
            raise UsageError(f'the shapes in an .nnb file are fixed, and "{name}" has {flow.views[name].shape}')


def _steps_behind(flow: Dataflow, ends: Sequence[str], starts: Sequence[str]) -> tuple[list[Step], set[str]]:
    needed, steps = set(ends), []
    for step in reversed(flow.steps):
        if any(name in needed and name not in starts for name in step.outputs):
            steps.append(step)
            needed.update(step.inputs)
    return steps[::-1], needed


def _stored(x: Variable, encoding: Encoding, rounding: Callable[[Variable], Variable] = truncate) -> Variable:
    """The values that are left once `x` is stored. A kernel that computes in float truncates, and saturates."""
    if not encoding.is_fixed:
        return x
    return rounding(clip(x, *encoding.bounds) * (1 / encoding.step)) * encoding.step


def _results(step: Step, inputs: list[Variable]) -> list[Variable]:
    function = step.function
    if step.is_alias:
        (x,), (held,), (view,) = inputs, function.inputs, function.outputs
        x = reshape(x if held.size == view.size else slice_axis(reshape(x, (-1,)), 0, 0, view.size), view.shape)
        return [x if held.encoding == view.encoding else x * (view.encoding.step / held.encoding.step)]
    if function.id not in FUNCTION_IDS or FUNCTION_IDS[function.id].stored == "?":
        raise UnsupportedError(f"netfmt does not know the arguments of function id {function.id}")
    if clears_buffer(function):
        return [F.constant(0, function.outputs[0].shape)]
    ports = spec_of(function.type).inputs
    if not function.outputs or len(function.inputs) < sum(not port.optional for port in ports):
        raise ShapeError(f'"{function.name}" lacks an input or its output')
    results = _KERNELS.get(function.type, _as_in_nnabla)(function, inputs)
    if len(results) < len(function.outputs):
        raise ShapeError(f'"{function.name}" gives {len(results)} outputs, not {len(function.outputs)}')
    encodings = {view.encoding for view in (*function.inputs, *function.outputs)}
    is_exact = len(encodings) == 1 and function.type in SELECTING
    is_exact |= function.is_fast and function.is_integer and len(inputs) == 3
    for at, (y, view) in enumerate(zip(results, function.outputs)):
        if y.shape != view.shape and not (y.size == view.size and (function.type in ONE_TO_ONE or y.size == 1)):
            raise ShapeError(f'"{function.name}" gives shape {y.shape}, but the file has {view.shape} for that')
        results[at] = reshape(y if is_exact else _stored(y, view.encoding), view.shape)
    return results


def _as_in_nnabla(function: Function, inputs: Sequence[Variable], **changes: Any) -> list[Variable]:
    spec, arguments = spec_of(function.type), function.arguments | changes
    for name, argument in spec.arguments.items():
        if argument.computed and arguments.get(name) == () and name != "axes":
            del arguments[name]
        if name in ("no_bias", "no_scale"):
            arguments.setdefault(name, False)
    if "shape" in arguments and function.type in ("Reshape", "Broadcast", "Constant"):
        arguments["shape"] = function.outputs[0].shape  # the argument may have -1 for the batch
    return list(apply(function.type, aligned(spec, inputs, arguments), arguments, function.name))


def _with_bias(function: Function, y: Variable, bias: Variable) -> Variable:
    """The runtime's own kernels store the sum before they add the bias. Spresense's keep 32 bits and round once."""
    output = function.outputs[0].encoding
    if not function.is_fast:
        return _stored(y, output) + bias
    if not function.is_integer:
        return y + bias
    total = y + bias + output.step / 2
    if output.type == FIXED16:
        span = 2.0**32 * function.inputs[0].encoding.step * function.inputs[1].encoding.step
        total -= F.floor(total * (1 / span) + 0.5) * span
    return _stored(total, output, F.floor)


def _scale_and_bias(function: Function, inputs: list[Variable]) -> tuple[Variable | None, Variable | None]:
    rest: list[Variable | None] = [*inputs[2:], None, None]
    return (rest[0], rest[1]) if function.type.startswith("BinaryWeight") else (None, rest[0])


def _affine(function: Function, inputs: list[Variable]) -> list[Variable]:
    (x, weight, *_), (scale, bias) = inputs, _scale_and_bias(function, inputs)
    axis = from_start(function.arguments["base_axis"], x.ndim)
    if stored_tensor(weight) is None and weight.ndim:  # the kernel takes any weight to be (outputs, inputs)
        weight = reshape(transpose(reshape(weight, (-1, weight.shape[0])), (1, 0)), weight.shape)
    rows, width = size_of(x.shape[:axis]), size_of(weight.shape[1:])
    if bias and not scale and bias.size == width and not function.outputs[0].encoding.is_fixed:
        return [*apply("Affine", [x, weight, reshape(bias, weight.shape[1:])], {"base_axis": axis}, function.name)]
    (y,) = apply("Affine", [x, weight], {"base_axis": axis}, function.name)
    if scale:
        y *= placed(reshape(scale, weight.shape[1:]), axis, y.ndim)
    if not bias:
        return [y]
    bias = reshape(bias, (-1, width))
    if function.is_fast and function.is_float and bias.shape[0] == rows:
        return [y + reshape(bias, y.shape)]
    return [_with_bias(function, y, placed(reshape(slice_axis(bias, 0, 0, 1), y.shape[axis:]), axis, y.ndim))]


def _convolution(function: Function, inputs: list[Variable]) -> list[Variable]:
    (x, weight, *_), (scale, bias) = inputs, _scale_and_bias(function, inputs)
    output = function.outputs[0]
    arguments = {name: value for name, value in function.arguments.items() if value != ()}
    axis, is_transposed = from_start(arguments["base_axis"], x.ndim), function.type == "Deconvolution"
    if function.type == "DepthwiseConvolution":
        weight, arguments["group"] = reshape(weight, (*weight.shape[:1], 1, *weight.shape[1:])), x.shape[axis]

    def layer(*operands: Variable | None) -> Variable:
        return apply("Deconvolution" if is_transposed else "Convolution", operands, arguments, function.name)[0]

    if is_transposed and "output_padding" not in arguments and not arguments.get("channel_last"):
        sizes = zip(output.shape[axis + 1 :], layer(x, weight).shape[axis + 1 :])
        arguments["output_padding"] = [declared - size for declared, size in sizes]  # the kernel fills its output
    if not output.encoding.is_fixed and not scale:
        return [layer(x, weight, bias)]
    if arguments.get("channel_last"):
        raise UnsupportedError("no kernel says how it rounds with channel_last")
    y = layer(x, weight)
    if output.encoding.is_fixed and not function.is_fast:
        groups = arguments["group"]
        channels = int(x.shape[axis]) // groups
        limits.spend(f'the rounding of "{function.name}"', nodes=12 * channels)
        terms = [
            layer(
                slice_axis(x, axis, channel, None, channels),
                slice_axis(weight, 0, channel, None, channels)
                if is_transposed
                else slice_axis(weight, 1, channel, channel + 1),
            )
            for channel in range(channels)
        ]
        if function.is_integer and function.type == "Convolution":
            terms = [truncate(term * (1 / output.encoding.step)) * output.encoding.step for term in terms]
        y = _summed_in(output.encoding, terms) if terms else y
    if scale:
        y = _stored(y, output.encoding) * along(scale, axis, y.ndim)
    return [_with_bias(function, y, along(bias, axis, y.ndim)) if bias else y]


def _summed_in(encoding: Encoding, terms: Sequence[Variable]) -> Variable:
    """A kernel that adds up in its output truncates and saturates after every term."""
    total = _stored(terms[0], encoding)
    for term in terms[1:]:
        total = _stored(total + term, encoding)
    return total


def _sum(function: Function, inputs: list[Variable]) -> list[Variable]:
    (y,), encoding = _as_in_nnabla(function, inputs), function.outputs[0].encoding
    if not encoding.is_fixed or not inputs[0].size:
        return [y]
    x = inputs[0]
    axes = sorted(from_start(axis, x.ndim) for axis in function.arguments["axes"])
    rows = reshape(transpose(x, [axis for axis in range(x.ndim) if axis not in axes] + axes), (y.size, -1))
    limits.spend(f'the rounding of "{function.name}"', nodes=6 * int(rows.shape[1]))
    columns = move_axis(rows, 1, 0)
    return [reshape(_summed_in(encoding, apply("Split", [columns], {"axis": 0})), y.shape)]


def scalar_fraction_bits(function: Function) -> int:
    """Those that AddScalar and MulScalar give their constant, when they compute in integers."""
    encoding, value = function.inputs[0].encoding, function.arguments["val"]
    if function.type == "AddScalar" or not math.isfinite(value):
        return encoding.q
    return max(int(BITS[encoding.type] - 0.5 - math.log2(1 + abs(value))), 0)


def _arithmetic(function: Function, inputs: list[Variable]) -> list[Variable]:
    """In integers, a constant is rounded, and a sum saturates in the encoding of the first input."""
    changes = {}
    if function.is_integer and math.isfinite(value := function.arguments.get("val", math.nan)):
        scale = 2 ** scalar_fraction_bits(function)
        changes["val"] = math.copysign(math.floor(abs(value) * scale + 0.5), value) / scale
    (y,) = _as_in_nnabla(function, inputs, **changes)
    return [_stored(y, function.inputs[0].encoding) if function.is_integer and function.type != "MulScalar" else y]


def _average_pooling(function: Function, inputs: list[Variable]) -> list[Variable]:
    counts_padding = function.id == OLD_AVERAGE_POOLING or function.arguments["including_pad"]
    (y,) = _as_in_nnabla(function, inputs, including_pad=counts_padding)
    return [_stored(y, function.inputs[0].encoding) if function.is_integer else y]


def _softmax(function: Function, inputs: list[Variable]) -> list[Variable]:
    """The kernel keeps each power in its output until it has their sum."""
    x, axis, encoding = inputs[0], function.arguments["axis"], function.outputs[0].encoding
    if not encoding.is_fixed:
        return _as_in_nnabla(function, inputs)
    powers = F.exp(x - largest(x, [axis], keepdims=True))
    return [_stored(powers, encoding) / F.sum(powers, axis, keepdims=True)]


def _slice(function: Function, inputs: list[Variable]) -> list[Variable]:
    """The kernel never reads `stop`: it fills its output. A batch that was cut short at saving time is whole here."""
    starts, steps, shape = function.arguments["start"], function.arguments["step"], function.outputs[0].shape
    starts, steps = [0 if at == OPEN else at for at in starts], [1 if step == OPEN else step for step in steps]
    if min(starts, default=0) < 0 or min(steps, default=1) < 1:
        return _as_in_nnabla(function, inputs)
    stops = [start + step * size for start, step, size in zip(starts, steps, shape[len(shape) - len(starts) :])]
    return _as_in_nnabla(function, inputs, start=starts, stop=stops, step=steps)


def _dropout(function: Function, inputs: list[Variable]) -> list[Variable]:
    if function.arguments["p"]:
        warn("Dropout multiplies by 1 - p, as it does on a board. nnabla's own inference leaves it out")
    return [inputs[0] * (1 - function.arguments["p"])]


_KERNELS: dict[str, Callable[[Function, list[Variable]], list[Variable]]] = {
    **dict.fromkeys(("Affine", "BinaryConnectAffine", "BinaryWeightAffine"), _affine),
    **dict.fromkeys(("Convolution", "DepthwiseConvolution", "Deconvolution"), _convolution),
    **dict.fromkeys(("BinaryConnectConvolution", "BinaryWeightConvolution"), _convolution),
    **dict.fromkeys(("Add2", "Sub2", "AddScalar", "MulScalar"), _arithmetic),
    "AveragePooling": _average_pooling,
    "Sum": _sum,
    "Softmax": _softmax,
    "Slice": _slice,
    "Dropout": _dropout,
    "MeanSubtraction": lambda function, inputs: _as_in_nnabla(function, inputs, update_running_mean=False),
    # Zero counts as positive here, and as negative in nnabla.
    "BinaryTanh": lambda function, inputs: [F.sign(inputs[0], 1)],
    "BinarySigmoid": lambda function, inputs: [inputs[0] >= 0],
}
