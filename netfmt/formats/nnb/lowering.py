"""Brings a Program onto the runtime's kernels, and around their traps."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import Refusals, UnsupportedError, UsageError, listed, unknown_name, warn
from netfmt.formats.nnb import recurrent  # noqa: F401 - importing the rules registers them
from netfmt.formats.nnb.encodings import SIGN
from netfmt.formats.nnb.function_ids import KERNELS, NEW_AVERAGE_POOLING_LEVEL
from netfmt.formats.nnb.rewrites import REWRITES, Sizes, broadcast, rewrites, taken
from netfmt.formats.nnb.settings import Settings
from netfmt.graph import passes
from netfmt.graph.build.constants import check_table_size, constant, folding_weights, known_values
from netfmt.graph.build.layout import along, concatenate, placed, reshape, slice_axis, squeeze, transpose, unsqueeze
from netfmt.graph.dims import OPEN, depends_on_data, is_fixed, require_fixed, size_of
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import lower, refusal
from netfmt.graph.program import Program, fix_batch, rewrite
from netfmt.graph.variable import Call, Variable, parameter, producer, stored_tensor
from netfmt.message.float32 import lower_to_float32

# Their kernels crash, or compute something else than nnabla does.
_AVOIDED = {"DepthwiseConvolution", "Dropout", "MeanSubtraction"} | {name for name in KERNELS if "Binary" in name}
WRITTEN_TYPES = KERNELS - _AVOIDED
# Each input or output of a function needs a buffer of its own, and there are 16.
_MOST_OPERANDS, _JOINED_AT_ONCE = 6, 4


@dataclass(frozen=True)
class Lowered:
    """A network that is ready to be laid out.

    Attributes:
        source: the Program as it was given, at the sizes that are written.
        program: the same in float32, with only calls that a kernel gets right.
        layers: for each call of `program`, the name of the source's layer that it is a part of.
        origins: the source's calls, by those names.
    """

    source: Program
    program: Program
    layers: dict[Call, str]
    origins: dict[str, Call]


def lowered_for_board(program: Program, settings: Settings) -> Lowered:
    """A batch that is still free becomes 1."""
    with limits.budget():
        sized = fix_batch(program, 1) if program.has_variable_batch else program
        lowered = written_with_sizes_free(sized, lambda sized: _lowered(sized, settings))
    _require_known_names(lowered, settings)
    return lowered


def _lowered(source: Program, settings: Settings) -> Lowered:
    for x in source.inputs.values():
        require_fixed(x.shape)
    reasons: dict[str, str] = {}
    program = lower_to_float32(passes.optimize(source), _is_native, "a board")
    changed = True

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        nonlocal changed
        if call.type not in REWRITES or not _is_native(call) or _problem_of_shapes(call):
            return None
        try:
            result = REWRITES[call.type](*inputs, arguments=call.arguments, settings=settings)
        except UnsupportedError as error:
            reasons[call.type] = str(error)
            return None
        changed |= result is not None
        return [result] if isinstance(result, Variable) else result

    while changed:
        changed = False
        program = passes.fold_constants(lower(program, _is_native))
        with folding_weights():
            program = rewrite(program, replace)
    origins = {name: call for call, name in _layer_names(source).items()}
    lowered = Lowered(source, program, _layer_names(program), origins)
    _require_kernels(lowered, reasons)
    return lowered


def _is_native(call: Call) -> bool:
    """Whether it is for the rules here, and not for the decompositions that all targets share."""
    if call.type == "BatchNormalization":
        return len(call.arguments["axes"]) == 1 and not call.arguments["batch_stat"] and None not in call.inputs[3:]
    if call.type == "Interpolate":
        shapes = call.present_inputs[0].shape, call.outputs[0].shape
        enlarges = all(map(is_fixed, shapes)) and all(int(old) <= int(new) for old, new in zip(*shapes))
        return enlarges and call.arguments["mode"] == "linear" and not call.arguments["channel_last"]
    return (call.type in WRITTEN_TYPES or call.type in REWRITES) and not call.arguments.get("channel_last")


def _problem_of_shapes(call: Call) -> str:
    shapes = [x.shape for x in (*call.present_inputs, *call.outputs)]
    if any(depends_on_data(*shape) for shape in shapes):
        return "a size depends on the data, and all shapes are fixed on a board"
    is_dropped = call.type == "Concatenate" and 0 not in call.outputs[0].shape
    return "it has an empty tensor" if any(0 in shape for shape in shapes) and not is_dropped else ""


def _layer_names(program: Program) -> dict[Call, str]:
    """A rewrite names only its last call. The others take the name of the call that they lead to."""
    names: dict[Call, str] = {}
    inherited = {y: name for name, y in program.outputs.items()}
    for call in reversed(program.calls):
        own = call.name or next((y.name for y in call.outputs if y.name), "")
        names[call] = own or next(inherited[y] for y in call.outputs if y in inherited)
        inherited |= dict.fromkeys(call.present_inputs, names[call])
    return dict(reversed(names.items()))


def _require_kernels(lowered: Lowered, reasons: dict[str, str]) -> None:
    refusals, part_counts = Refusals(), Counter(_layer_names(lowered.source).values())
    for call, layer in lowered.layers.items():
        reason = _problem_of_shapes(call)
        if call.type not in WRITTEN_TYPES or not _is_native(call):
            reason = reason or reasons.get(call.type) or refusal(call) or f"the runtime has no kernel for {call.type}"
        if reason:
            # Where the importer made several calls of a layer, the last says nothing of what the layer was.
            refusals.add((lowered.origins[layer] if part_counts[layer] == 1 else call).type, layer, reason)
    refusals.raise_any("convert to .nnb")
    for name, x in (*lowered.program.inputs.items(), *lowered.program.outputs.items()):
        if 0 in x.shape:
            raise UnsupportedError(f'"{name}" is empty, and an .nnb file cannot have an empty input or output')


def _require_known_names(lowered: Lowered, settings: Settings) -> None:
    layers = dict.fromkeys([*lowered.layers.values(), *lowered.origins])
    for name in settings.keep_float:
        if name not in layers:
            raise unknown_name("layer", name, layers)
    source = lowered.source
    variables = {x.name for call in source.calls for x in (*call.present_inputs, *call.outputs)}
    variables |= {*source.inputs, *source.outputs}
    unknown = [name for name in settings.pins if name not in variables]
    unknown += [name for name in settings.implements if name not in layers]
    if unknown and len(unknown) == len(settings.pins) + len(settings.implements):
        raise UsageError(f"{settings.file_name}: is for another network. This one has no {listed(unknown)}")
    if unknown:
        warn(f"{settings.file_name}: the network has no {listed(unknown)}, so those settings are not used")


# The functions that have a kernel, where it falls short


@rewrites("Affine")
def affine(x: Variable, weight: Variable, bias: Variable | None, *, base_axis: int) -> Variable | None:
    """The writer rearranges the weight and the bias, so they must be stored."""
    if stored_tensor(weight) is None:
        rows = reshape(x, (1, size_of(x.shape[:base_axis]), -1))
        product = F.batch_matmul(rows, reshape(weight, (1, weight.shape[0], -1)))
        y = reshape(product, x.shape[:base_axis] + weight.shape[1:])
    elif bias and stored_tensor(bias) is None:
        y = F.affine(x, weight, base_axis=base_axis)
    else:
        return None
    return y + placed(bias, base_axis, y.ndim) if bias else y


@rewrites("Convolution", ignores="channel_last")
def convolution(
    *inputs: Any, base_axis: int, pad: Sizes, stride: Sizes, dilation: Sizes, group: int
) -> Variable | None:
    """Spresense's kernel, which is five times faster, takes only two axes."""
    x, weight, bias = inputs
    if len(pad) != 1:
        return None
    rows, filters = unsqueeze(x, [-2]), unsqueeze(weight, [-2])
    return squeeze(F.convolution(rows, filters, bias, base_axis, (0, *pad), (1, *stride), (1, *dilation), group), [-2])


def _signs(weight: Variable, binary_weight: Variable, zero: float) -> Variable:
    """The stored binary weight can be stale, so it is derived again. It keeps its name, for the settings."""
    values = known_values(weight)
    if values is None:
        return F.sign(weight, zero)
    return parameter(np.where(values == 0, zero, np.sign(values)).astype(np.float32), binary_weight.name)


@rewrites("BinaryWeightAffine")
def binary_weight_affine(*inputs: Any, base_axis: int, quantize_zero_to: float, settings: Settings) -> Variable:
    x, weight, binary_weight, _, bias = inputs
    signs, scale = _signs(weight, binary_weight, quantize_zero_to), F.mean(abs(weight), 0, keepdims=True)
    if not _is_stored_as_signs(binary_weight, settings):
        return F.affine(x, signs * scale, bias, base_axis)
    y = F.affine(x, signs, base_axis=base_axis) * placed(squeeze(scale, [0]), base_axis, base_axis + weight.ndim - 1)
    return y + placed(bias, base_axis, y.ndim) if bias else y


@rewrites("BinaryWeightConvolution")
def binary_weight_convolution(
    *inputs: Any,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    quantize_zero_to: float,
    settings: Settings,
) -> Variable:
    x, weight, binary_weight, _, bias = inputs
    signs = _signs(weight, binary_weight, quantize_zero_to)
    scale = F.mean(abs(weight), range(1, weight.ndim), keepdims=True)
    if not _is_stored_as_signs(binary_weight, settings):
        return F.convolution(x, signs * scale, bias, base_axis, pad, stride, dilation, group)
    y = F.convolution(x, signs, None, base_axis, pad, stride, dilation, group) * along(scale, base_axis, x.ndim)
    return y + along(bias, base_axis, y.ndim) if bias else y


def _is_stored_as_signs(weight: Variable, settings: Settings) -> bool:
    return weight.name in settings.pins and settings.pins[weight.name].type == SIGN


@rewrites("BatchMatmul")
def batch_matmul(a: Variable, b: Variable, *, transpose_a: bool, transpose_b: bool) -> Variable | None:
    """The kernel does not broadcast, and would transpose its inputs in place."""
    swapped = [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2]
    if transpose_a or transpose_b:
        return F.batch_matmul(transpose(a, swapped) if transpose_a else a, transpose(b, swapped) if transpose_b else b)
    if stored_tensor(b) is not None and size_of(b.shape[:-2]) == 1:
        return F.affine(a, reshape(b, b.shape[-2:]), base_axis=a.ndim - 1)
    if a.ndim == 2:
        return squeeze(F.batch_matmul(unsqueeze(a, [0]), unsqueeze(b, [0])), [0])
    if a.shape[:-2] == b.shape[:-2]:
        return None
    batch = F.batch_matmul(a, b).shape[:-2]
    return F.batch_matmul(broadcast(a, shape=batch + a.shape[-2:]), broadcast(b, shape=batch + b.shape[-2:]))


@rewrites("BatchNormalization", ignores="decay_rate batch_stat no_scale no_bias")
def batch_normalization(*inputs: Any, axes: Sizes, eps: float) -> Variable | None:
    x, beta, gamma, mean, variance = inputs
    if beta and gamma:
        return None
    beta, gamma = beta or F.constant(0, mean.shape), gamma or F.constant(1, mean.shape)
    return F.batch_normalization(x, beta, gamma, mean, variance, axes, eps=eps, batch_stat=False)


def _fitted_kernel(x: Variable, kernel: Sizes, pad: Sizes) -> Sizes:
    """nnabla gives a kernel that is a little larger than its padded input one place, where rounding down gives none."""
    return tuple(min(width, int(size) + 2 * side) for width, size, side in zip(kernel, x.shape[-len(kernel) :], pad))


@rewrites("SumPooling", ignores="channel_last")
def sum_pooling(x: Variable, *, kernel: Sizes, stride: Sizes, ignore_border: bool, pad: Sizes) -> Variable | None:
    fitted = _fitted_kernel(x, kernel, pad)
    return F.sum_pooling(x, fitted, stride, pad=pad) if ignore_border and fitted != kernel else None


@rewrites("MaxPooling", ignores="channel_last")
def max_pooling(x: Variable, *, kernel: Sizes, stride: Sizes, ignore_border: bool, pad: Sizes) -> Variable | None:
    """Ceil mode and SAME arrive as a Pad with -inf, which takes a buffer and has no fixed-point form."""
    if not ignore_border:
        return None
    if (fitted := _fitted_kernel(x, kernel, pad)) != kernel:
        return F.max_pooling(x, fitted, stride, pad=pad)
    call, rank = producer(x), len(kernel)
    if any(pad) or not call or call.type != "Pad":
        return None
    widths = (0,) * 2 * rank + call.arguments["pad_width"]
    if (call.arguments["mode"], call.arguments["constant_value"]) != ("constant", -math.inf) or any(
        widths[: -2 * rank]
    ):
        return None
    before, shape = widths[-2 * rank :: 2], F.max_pooling(x, kernel, stride).shape
    y = F.max_pooling(call.present_inputs[0], kernel, stride, ignore_border=False, pad=before)
    misses_input = any(side >= width for side, width in zip(before, kernel))
    if misses_input or any(int(found) < int(wanted) for found, wanted in zip(y.shape, shape)):
        return None
    return y[tuple(map(slice, shape))]


@rewrites("AveragePooling", ignores="channel_last")
def average_pooling(
    x: Variable,
    *,
    kernel: Sizes,
    stride: Sizes,
    ignore_border: bool,
    pad: Sizes,
    including_pad: bool,
    settings: Settings,
) -> Variable | None:
    """Below the level that can leave the padding out, it is counted, and the result corrected."""
    if ignore_border and (fitted := _fitted_kernel(x, kernel, pad)) != kernel:
        return F.average_pooling(x, fitted, stride, pad=pad, including_pad=including_pad)
    if including_pad or (any(pad) and (settings.api_level or math.inf) >= NEW_AVERAGE_POOLING_LEVEL):
        return None
    y = F.average_pooling(x, kernel, stride, ignore_border, pad, including_pad=True)
    for axis, width, step, margin in zip(range(x.ndim - len(kernel), x.ndim), kernel, stride, pad):
        if margin:
            size, starts = int(x.shape[axis]), np.arange(int(y.shape[axis])) * step - margin
            counted = np.minimum(starts + width, size + margin) - starts
            inside = np.minimum(starts + width, size) - np.maximum(starts, 0)
            y = y * along(constant(counted / np.where(inside > 0, inside, np.nan)), axis, y.ndim)
    return y


@rewrites("Sum")
def total(x: Variable, *, axes: Sizes, keep_dims: bool) -> Variable | None:
    if not axes:
        return x
    return reshape(F.sum(x, axes, keepdims=True), ()) if len(axes) == x.ndim and not keep_dims else None


@rewrites("Slice")
def slice_(x: Variable, *, start: Sizes, stop: Sizes, step: Sizes) -> Variable | None:
    """The kernel cannot step backwards."""
    kept = [range(first, -1 if end == OPEN else end, by) for first, end, by in zip(start, stop, step)]
    backward = [axis for axis, by in enumerate(step) if by < 0]
    if not backward:
        return x if tuple(map(len, kept)) == x.shape else None
    return F.flip(
        x[tuple(slice(min(each[0], each[-1]), max(each[0], each[-1]) + 1, abs(each.step)) for each in kept)], backward
    )


@rewrites("Pad", ignores="constant_value")
def pad_(x: Variable, *, pad_width: Sizes, mode: str) -> Variable | None:
    """The kernel has no mode that repeats the edge."""
    if not any(pad_width):
        return x
    if mode != "repeat":
        return None
    for axis, before, after in zip(range(x.ndim - len(pad_width) // 2, x.ndim), pad_width[::2], pad_width[1::2]):
        if before or after:
            size = int(x.shape[axis])
            check_table_size(before + size + after)
            x = taken(x, axis, np.arange(-before, size + after).clip(0, size - 1))
    return x


@rewrites("Transpose")
def transpose_(x: Variable, *, axes: Sizes) -> Variable | None:
    """Moving an axis of size 1 moves no value, and a Reshape costs nothing."""
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return reshape(x, [x.shape[axis] for axis in axes]) if moved == sorted(moved) else None


@rewrites("Split")
def split(x: Variable, *, axis: int) -> list[Variable] | None:
    """Each slice is taken only when it is needed."""
    count = int(x.shape[axis])
    if 1 < count <= _MOST_OPERANDS and x.ndim > 1:
        return None
    limits.spend("splitting a tensor", nodes=2 * count)
    return [squeeze(slice_axis(x, axis, index, index + 1), [axis]) for index in range(count)]


@rewrites("Stack")
def stack(*parts: Variable, axis: int) -> Variable | None:
    if len(parts) == 1 or not parts[0].ndim:
        return concatenate([unsqueeze(part, [axis]) for part in parts], axis)
    if len(parts) <= _MOST_OPERANDS:
        return None
    return concatenate([F.stack(*group, axis=axis) for group in _groups(parts)], axis)


@rewrites("Concatenate")
def concatenate_(*parts: Variable, axis: int) -> Variable | None:
    if len(parts) > _MOST_OPERANDS:
        return concatenate([concatenate(group, axis) for group in _groups(parts)], axis)
    return concatenate(parts, axis) if len(parts) == 1 or any(0 in part.shape for part in parts) else None


def _groups(parts: Sequence[Variable]) -> list[Sequence[Variable]]:
    return [parts[start : start + _JOINED_AT_ONCE] for start in range(0, len(parts), _JOINED_AT_ONCE)]
