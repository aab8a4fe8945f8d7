"""Affine and convolution layers."""

from collections.abc import Sequence
from typing import Any

from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.exporting.rules.arrays import padded
from netfmt.formats.mxnet.exporting.writer import MxnetValue, Sizes, SymbolWriter, exports
from netfmt.graph.dims import Shape, require_fixed, size_of

_SPATIAL_LIMIT = "1 to 3 spatial axes"


def one_batch_axis(shape: Shape, channel_axis: int) -> Shape:
    """MXNet's layers have exactly one axis before the channels."""
    if not 1 <= len(shape) - channel_axis - 1 <= 3:
        raise UnsupportedError(f"MXNet takes {_SPATIAL_LIMIT}")
    return (size_of(shape[:channel_axis]), *shape[channel_axis:])


def _varies(*weights: MxnetValue | None) -> bool:
    """oneDNN keeps a layer's weights from its first run, so weights that depend on an input must go round it."""
    return any(weight.varies for weight in weights if weight)


@exports("Affine")
def affine(
    op: SymbolWriter, x: MxnetValue, weight: MxnetValue, bias: MxnetValue | None, *, base_axis: int
) -> MxnetValue:
    width, units = weight.shape[0], size_of(weight.shape[1:])
    flatten = base_axis == 1 and x.ndim > 1
    batch = x.shape[:base_axis] or (1,)
    if _varies(weight, bias):
        rows = size_of(batch)
        y = op.dot(x.reshape((rows, width)), weight.reshape((width, units)), gives=(rows, units))
        return y + bias.reshape((1, units)) if bias else y
    units = int(units)
    return op.FullyConnected(
        x if flatten else x.reshape((*batch, width)),
        weight.reshape((width, units)).transpose((1, 0)),
        bias and bias.flat(),
        num_hidden=units,
        no_bias=not bias,
        flatten=flatten,
        gives=(*batch, units),
    )


def _convolved(op: SymbolWriter, operator: str, inputs: Sequence[Any], base_axis: int, **geometry: Any) -> MxnetValue:
    x, weight, bias = inputs
    operands = [x.reshape(one_batch_axis(x.shape, base_axis)), weight, bias]
    in_double = operator == "Convolution" and _varies(weight, bias)  # a type that oneDNN leaves alone
    y = op(
        operator,
        *(op.Cast(operand, dtype="float64") if in_double else operand for operand in operands if operand),
        kernel=require_fixed(weight.shape[2:]),
        num_filter=int(op.result[base_axis]),
        no_bias=not bias,
        **geometry,
        gives=one_batch_axis(op.result, base_axis),
    )
    return op.Cast(y, dtype="float32") if in_double else y


@exports("Convolution", limit=_SPATIAL_LIMIT)
def convolution(
    op: SymbolWriter, *inputs: Any, base_axis: int, pad: Sizes, stride: Sizes, dilation: Sizes, group: int
) -> MxnetValue:
    x, weight, bias = inputs
    # nnabla also counts a window that overhangs the padded input, if it is the only one.
    spans = zip(x.shape[base_axis + 1 :], require_fixed(weight.shape[2:]), pad, dilation)
    missing = [max(d * (k - 1) + 1 - size - 2 * p, 0) if isinstance(size, int) else 0 for size, k, p, d in spans]
    x = padded(op, x, [width for after in missing for width in (0, after)])
    geometry = {"pad": pad, "stride": stride, "dilate": dilation, "num_group": group}
    return _convolved(op, "Convolution", (x, weight, bias), base_axis, **geometry)


@exports("Deconvolution", limit=_SPATIAL_LIMIT)
def deconvolution(
    op: SymbolWriter,
    *inputs: Any,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    output_padding: Sizes,
) -> MxnetValue:
    if len(stride) > 2 or (len(stride) == 1 and dilation != (1,)):
        raise UnsupportedError("MXNet's CPU back ends do not both compute it")
    geometry = {"pad": pad, "stride": stride, "dilate": dilation, "adj": output_padding, "num_group": group}
    return _convolved(op, "Deconvolution", inputs, base_axis, **geometry)


@exports("RoiAlign")
def roi_align(
    op: SymbolWriter,
    x: MxnetValue,
    boxes: MxnetValue,
    *,
    output_size: Sizes,
    spatial_scale: tuple[float, ...],
    sampling_ratio: int,
) -> MxnetValue:
    down, across = spatial_scale
    if down != across:
        boxes, across = boxes * op.table([[1, across, down, across, down]]), 1.0
    return op(
        "_contrib_ROIAlign",
        x,
        boxes,
        pooled_size=output_size,
        spatial_scale=across,
        sample_ratio=sampling_ratio,
        aligned=True,
        gives=op.result,
    )
