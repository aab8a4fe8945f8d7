"""Functions that slide a window: convolutions and pooling."""

from typing import Any

from netfmt.graph.dims import Dim, Shape, is_fixed, size_of
from netfmt.graph.shapes.checks import (
    agree,
    around,
    at_least,
    at_most,
    broadcast,
    entries,
    expect,
    rank,
    require,
)
from netfmt.graph.shapes.registry import shape_of


def positions(size: Dim, window: Dim, stride: Dim, padding: Dim) -> Dim:
    """How many times a window fits. `padding` is that of both sides together."""
    if not is_fixed((size, window, stride, padding)):
        return (size + (padding - window + stride)) // stride
    room = size + padding - window
    # C++ divides toward zero, so a window that overhangs by less than one stride still counts once.
    require(room + stride > 0, f"a window of {window} does not fit a padded size of {size + padding}")
    return max(int(room), 0) // stride + 1


def _parts(x: Shape, base_axis: int, channel_last: bool) -> tuple[Shape, Dim, Shape]:
    """The leading axes, the channels and the spatial axes."""
    if channel_last:
        return x[:base_axis], x[-1], x[base_axis:-1]
    return x[:base_axis], x[base_axis], x[base_axis + 1 :]


def _joined(leading: Shape, channels: Dim, sizes: Shape, channel_last: bool) -> Shape:
    return (*leading, *sizes, channels) if channel_last else (*leading, channels, *sizes)


def _spans(sizes: Shape, kernel: Shape, *, pad: Shape, stride: Shape, dilation: Shape, **_: object) -> Shape:
    """Check the geometry, and give the length that the dilated kernel covers on each axis."""
    require(sizes, "x needs a channel axis and a spatial axis from base_axis on")
    entries(len(sizes), pad=pad, stride=stride, dilation=dilation)
    at_least(1, kernel=kernel, stride=stride, dilation=dilation)
    at_least(0, pad=pad)
    return tuple(step * (size - 1) + 1 for size, step in zip(kernel, dilation))


def _convolved(sizes: Shape, kernel: Shape, **geometry: Any) -> Shape:
    spans = _spans(sizes, kernel, **geometry)
    return tuple(map(positions, sizes, spans, geometry["stride"], (2 * pad for pad in geometry["pad"])))


def _deconvolved(sizes: Shape, kernel: Shape, output_padding: Shape | None = None, **geometry: Any) -> Shape:
    spans = _spans(sizes, kernel, **geometry)
    extras = (0,) * len(sizes) if output_padding is None else output_padding
    entries(len(sizes), output_padding=extras)
    at_least(0, output_padding=extras)
    require(all(a < b for a, b in zip(extras, geometry["stride"])), "output_padding must be less than stride")
    axes = zip(sizes, spans, geometry["stride"], geometry["pad"], extras)
    result = tuple(stride * size + (span - stride - 2 * pad + extra) for size, span, stride, pad, extra in axes)
    at_least(1, **{"each output size": result})
    return result


def _filters(weight: Shape, spatial_axes: int, group: int, channel_last: bool) -> tuple[Dim, Dim, Shape]:
    """The size of a weight's first axis, its channels over all groups, and its kernel."""
    rank("weight", weight, 2 + spatial_axes)
    at_least(1, group=group)
    require(weight[0] % group == 0, f"{group} groups do not divide the weight's first axis")
    _, channels, kernel = _parts(weight, 1, channel_last)
    return weight[0], channels * group, kernel


@shape_of("Convolution")
def convolution(
    x: Shape, weight: Shape, bias: Shape | None, *, base_axis: int, group: int, channel_last: bool = False, **rest: Any
) -> Shape:
    leading, channels, sizes = _parts(x, base_axis, channel_last)
    maps, needed, kernel = _filters(weight, len(sizes), group, channel_last)
    agree("the channels of x and of the weight", channels, needed)
    expect((maps,), bias=bias)
    return _joined(leading, maps, _convolved(sizes, kernel, **rest), channel_last)


@shape_of("Deconvolution")
def deconvolution(
    x: Shape, weight: Shape, bias: Shape | None, *, base_axis: int, group: int, channel_last: bool, **rest: Any
) -> Shape:
    leading, channels, sizes = _parts(x, base_axis, channel_last)
    needed, maps, kernel = _filters(weight, len(sizes), group, channel_last)
    agree("the channels of x and of the weight", channels, needed)
    expect((maps,), bias=bias)
    return _joined(leading, maps, _deconvolved(sizes, kernel, **rest), channel_last)


def _depthwise_parts(x: Shape, weight: Shape, base_axis: int) -> tuple[Shape, Dim, Shape]:
    rank("x", x, base_axis + 2, base_axis + 3)
    rank("weight", weight, len(x) - base_axis)
    return _parts(x, base_axis, channel_last=False)


@shape_of("DepthwiseConvolution")
def depthwise(x: Shape, weight: Shape, bias: Shape | None, *, base_axis: int, multiplier: int, **rest: Any) -> Shape:
    leading, channels, sizes = _depthwise_parts(x, weight, base_axis)
    maps = agree("the weight's first axis and the channels times multiplier", weight[0], channels * multiplier)
    expect((maps,), bias=bias)
    return (*leading, maps, *_convolved(sizes, weight[1:], **rest))


@shape_of("DepthwiseDeconvolution")
def depthwise_up(x: Shape, weight: Shape, bias: Shape | None, *, base_axis: int, divisor: int, **rest: Any) -> Shape:
    leading, channels, sizes = _depthwise_parts(x, weight, base_axis)
    channels = agree("the channels of x and of the weight", channels, weight[0])
    require(divisor > 0 and channels % divisor == 0, f"divisor {divisor} does not divide {channels} channels")
    expect((channels // divisor,), bias=bias)
    return (*leading, channels // divisor, *_deconvolved(sizes, weight[1:], **rest))


@shape_of("BinaryConnectConvolution", "INQConvolution")
def quantized_convolution(x: Shape, weight: Shape, rounded: Shape, bias: Shape | None, **arguments: Any) -> Shape:
    expect(weight, **{"the third input": rounded})
    return convolution(x, weight, bias, **arguments)


@shape_of("BinaryWeightConvolution")
def scaled_convolution(x: Shape, weight: Shape, rounded: Shape, alpha: Shape, bias: Shape | None, **rest: Any) -> Shape:
    agree("the size of alpha and the number of outputs", size_of(alpha), size_of(weight[:1]))
    return quantized_convolution(x, weight, rounded, bias, **rest)


@shape_of("FusedConvolution")
def fused_convolution(
    x: Shape, weight: Shape, bias: Shape | None, *more: Shape | None, pad: Shape, **rest: Any
) -> Shape:
    beta, gamma, mean, variance, z = more
    base_axis, channel_last = rest["base_axis"], rest["channel_last"]
    leading, channels, sizes = _parts(x, base_axis, channel_last)
    plain = len(pad) == len(sizes) and (rest["pad_mode"], rest["constant_value"]) == ("constant", 0)
    require(plain or not (channel_last and any(pad)), "with channel_last, nnabla can only pad evenly, with zeros")
    if len(pad) == 2 * len(sizes):  # one entry for each side
        at_least(0, pad=pad)
        sizes = tuple(size + (before + after) for size, before, after in zip(sizes, pad[::2], pad[1::2]))
        pad = (0,) * len(sizes)
    y = convolution(_joined(leading, channels, sizes, channel_last), weight, bias, pad=pad, **rest)
    require(more[:4].count(None) in (0, 4), "beta, gamma, mean and variance must be given together")
    require(bias is None or beta is None, "a bias and batch normalization exclude each other")
    per_channel = _joined((1,) * base_axis, weight[0], (1,) * len(sizes), channel_last)
    expect(per_channel, beta=beta, gamma=gamma, mean=mean, variance=variance)
    if rest["nonlinearity"] in ("leaky_relu", "elu"):
        entries(1, nonlinearity_args=rest["nonlinearity_args"])
    return y if z is None else broadcast(y, z)


@shape_of("DeformableConvolution")
def deformable_convolution(
    x: Shape,
    weight: Shape,
    offset: Shape,
    mask: Shape | None,
    bias: Shape | None,
    *,
    deformable_group: int,
    **rest: Any,
) -> Shape:
    rank("x", x, 4)
    require(rest["base_axis"] == 1, "base_axis must be 1")
    y = convolution(x, weight, bias, **rest)
    channel_last = rest["channel_last"]
    leading, channels, sizes = _parts(x, 1, channel_last)
    require(deformable_group > 0 and channels % deformable_group == 0, "deformable_group must divide the channels")
    taps = deformable_group * size_of(_parts(weight, 1, channel_last)[2])
    expect(_joined(leading, 2 * taps, sizes, channel_last), offset=offset)
    expect(_joined(leading, taps, sizes, channel_last), mask=mask)
    return y


@shape_of("AdaptiveSeparableConvolution")
def adaptive_separable_convolution(x: Shape, vertical: Shape, horizontal: Shape) -> Shape:
    rank("x", x, 4)
    sizes = []
    for axis, name, kernel in ((2, "vertical_kernel", vertical), (3, "horizontal_kernel", horizontal)):
        rank(name, kernel, 4)
        agree(f"the batch sizes of x and {name}", x[0], kernel[0])
        sizes.append(positions(x[axis], kernel[1], 1, 0))
        at_most(f"the output's axis {axis}", sizes[-1], kernel[axis])
        at_most(f"axis {axis} of {name}", kernel[axis], x[axis])
    return (*x[:2], *sizes)


@shape_of("MaxPooling", "AveragePooling", "SumPooling")
def pooling(
    x: Shape, *, kernel: Shape, stride: Shape, pad: Shape, ignore_border: bool, channel_last: bool, **_: object
) -> Shape:
    require(len(kernel) in (2, 3), f"kernel needs 2 or 3 entries, not {len(kernel)}")
    entries(len(kernel), stride=stride, pad=pad)
    at_least(1, kernel=kernel, stride=stride)
    at_least(0, pad=pad)
    leading, sizes, trailing = around(x, len(kernel), channel_last)
    if ignore_border:
        return (*leading, *map(positions, sizes, kernel, stride, (2 * side for side in pad)), *trailing)
    return (*leading, *map(positions, sizes, (1,) * len(kernel), stride, pad), *trailing)


@shape_of("MaxPoolingBackward")
def max_pooling_backward(dy: Shape, x: Shape, **arguments: Any) -> Shape:
    expect(pooling(x, **arguments), dy=dy)
    return x


@shape_of("GlobalAveragePooling")
def global_average_pooling(x: Shape) -> Shape:
    rank("x", x, 2, 3, 4)  # given more, nnabla averages the wrong elements
    return (*x[:2], 1, 1)


@shape_of("Unpooling")
def unpooling(x: Shape, *, kernel: Shape, channel_last: bool) -> Shape:
    require(1 <= len(kernel) <= 3, f"kernel needs 1 to 3 entries, not {len(kernel)}")
    at_least(1, kernel=kernel)
    leading, sizes, trailing = around(x, len(kernel), channel_last)
    return (*leading, *(size * factor for size, factor in zip(sizes, kernel)), *trailing)


@shape_of("PatchCorrelation")
def patch_correlation(
    x1: Shape, x2: Shape, *, patch: Shape, shift: Shape, patch_step: Shape, shift_step: Shape, padding: Shape
) -> Shape:
    rank("x1", x1, 4)
    expect(x1, x2=x2)
    entries(2, patch=patch, shift=shift, patch_step=patch_step, shift_step=shift_step)
    entries(4, padding=padding)
    at_least(1, patch=patch, patch_step=patch_step, shift_step=shift_step)
    at_least(0, shift=shift, padding=padding)
    top, bottom, left, right = padding
    padded = x1[1] + (top + bottom), x1[2] + (left + right)
    for size, window in zip(padded, patch):
        at_most("the patch", window, size)
    shifts = (2 * reach // step + 1 for reach, step in zip(shift, shift_step))
    return (x1[0], *map(positions, padded, patch, patch_step, (0, 0)), *shifts)
