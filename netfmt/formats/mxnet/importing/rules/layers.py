"""Rules for dense layers, convolution and pooling."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import lowest
from netfmt.formats.mxnet.importing.rules.elementwise import cube_root
from netfmt.graph.build import windows
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import as_matrix, concatenate, move_axis, reshape, transpose
from netfmt.graph.build.layout import pad as padded
from netfmt.graph.build.ranking import largest
from netfmt.graph.dims import require_fixed, size_of
from netfmt.graph.operators import Window
from netfmt.graph.shapes.checks import rank
from netfmt.graph.variable import Variable

_CHANNELS_FIRST = (None, "NCW", "NCHW", "NCDHW")
_CHANNELS_LAST = ("NWC", "NHWC", "NDHWC")


def _check_bias(bias: Variable | None, no_bias: bool) -> None:
    if (bias is None) != no_bias:
        raise ShapeError(f"has {'no' if bias is None else 'a'} bias input, but no_bias is {no_bias}")


def _per_axis(values: Ints, default: int, kernel: Ints) -> Ints:
    if values and len(values) != len(kernel):
        raise ShapeError(f"{values} does not have one entry for each axis of kernel {kernel}")
    return values or (default,) * len(kernel)


def _windows(kernel: Ints, stride: Ints, dilate: Ints, pad: Ints) -> list[Window]:
    pad = _per_axis(pad if any(pad) else (), 0, kernel)
    if min(pad, default=-1) < 0:
        raise ShapeError(f"kernel {kernel} with pad {pad} is no window")
    return [
        Window(*sizes) for sizes in zip(kernel, _per_axis(stride, 1, kernel), _per_axis(dilate, 1, kernel), pad, pad)
    ]


def _check_fit(x: Variable, axes: Sequence[Window]) -> None:
    """nnabla would let a window overhang the input, where MXNet does not."""
    counts = [window.count(size) for window, size in zip(axes, x.shape[2:])]
    if x.ndim != len(axes) + 2 or any(isinstance(count, int) and count < 1 for count in counts):
        raise ShapeError(f"its kernel does not fit an input of shape {x.shape}. Check the input shapes")


@imports("FullyConnected", ignores="num_hidden")
def fully_connected(
    x: Variable, weight: Variable, bias: Variable | None = None, *, no_bias: bool = False, flatten: bool = True
) -> Variable:
    _check_bias(bias, no_bias)
    x = as_matrix(x, 1) if x.ndim == 1 and flatten else x
    return F.affine(x, transpose(weight, (1, 0)), bias, base_axis=1 if flatten else x.ndim - 1)


@imports("Convolution", ignores="num_filter")
def convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: str | None = None,
) -> Variable:
    _check_bias(bias, no_bias)
    one_of("layout", layout, *_CHANNELS_FIRST, *_CHANNELS_LAST)
    channel_axis = -1 if layout in _CHANNELS_LAST else 1
    x, weight = move_axis(x, channel_axis, 1), move_axis(weight, channel_axis, 1)
    axes = _windows(kernel, stride, dilate, pad)
    _check_fit(x, axes)
    return move_axis(windows.convolution(x, weight, bias, axes, num_group), 1, channel_axis)


@imports("Deconvolution", ignores="num_filter", limit="channels first")
def deconvolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: str | None = None,
) -> Variable:
    _check_bias(bias, no_bias)
    one_of("layout", layout, *_CHANNELS_FIRST)
    axes = _windows(kernel, stride, dilate, pad)
    if any(target_shape):
        sizes = zip(axes, require_fixed(x.shape[2:]), target_shape, strict=True)
        excess = [window.stride * (size - 1) + window.span - target for window, size, target in sizes]
        axes = _windows(kernel, stride, dilate, tuple((cut + 1) // 2 for cut in excess))
        adj = tuple(cut % 2 for cut in excess)
    axes = [dataclasses.replace(w, after=w.after - extra) for w, extra in zip(axes, _per_axis(adj, 0, kernel))]
    return windows.deconvolution(x, weight, bias, axes, num_group)


@imports("Pooling", limit="no average over an empty window")
def pooling(
    x: Variable,
    *,
    kernel: Ints = (),
    stride: Ints = (),
    pad: Ints = (),
    pool_type: str = "max",
    global_pool: bool = False,
    pooling_convention: str = "valid",
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Variable:
    one_of("layout", layout, *_CHANNELS_FIRST, *_CHANNELS_LAST)
    one_of("pooling_convention", pooling_convention, "valid", "full", "same")
    channel_axis = -1 if layout in _CHANNELS_LAST else 1
    x = move_axis(x, channel_axis, 1)
    if global_pool:
        y = _pooled_globally(x, pool_type, p_value)
    else:
        axes = _pooling_windows(x, kernel, stride, pad, pooling_convention)
        y = _pooled(x, axes, pool_type, p_value, count_include_pad is not False)
    return move_axis(y, 1, channel_axis)


@imports("Pooling_v1")
def first_pooling(
    x: Variable,
    *,
    kernel: Ints = (),
    stride: Ints = (),
    pad: Ints = (),
    pool_type: str = "max",
    global_pool: bool = False,
    pooling_convention: str = "valid",
) -> Variable:
    """Its padding is zeros, in a maximum too, and an average always divides by the size of the whole kernel."""
    one_of("pool_type", pool_type, "max", "avg", "sum")
    one_of("pooling_convention", pooling_convention, "valid", "full")
    if global_pool:
        return _pooled_globally(x, pool_type, None)
    axes = _pooling_windows(x, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        x = padded(x, [(window.before, window.after) for window in axes])
        axes = [dataclasses.replace(window, before=0, after=0) for window in axes]
    elif pool_type == "avg" and any(window.overhang for window in axes):
        return windows.sum_pool(x, axes) / math.prod(kernel)
    return _pooled(x, axes, pool_type, None, count_padding=True)


def _pooling_windows(x: Variable, kernel: Ints, stride: Ints, pad: Ints, convention: str) -> list[Window]:
    axes = _windows(kernel, stride, (), pad)
    if convention == "same":
        axes = [dataclasses.replace(w, overhang=max(w.span - 1 - w.before - w.after, 0)) for w in axes]
    _check_fit(x, axes)
    if convention == "full":
        axes = [dataclasses.replace(w, overhang=w.stride - 1) for w in axes]
    return [window.at(size) for window, size in zip(axes, x.shape[2:])]


def _pooled_globally(x: Variable, pool_type: str, p: int | None) -> Variable:
    rank("its input", x.shape, 3, 4, 5)
    axes = range(2, x.ndim)
    if pool_type == "avg":
        return F.global_average_pooling(x) if x.ndim == 4 else F.mean(x, axes, keepdims=True)
    if pool_type == "max":
        return largest(x, axes, keepdims=True)
    return _summed(lambda values: F.sum(values, axes, keepdims=True), x, pool_type, p)


def _pooled(x: Variable, axes: Sequence[Window], pool_type: str, p: int | None, count_padding: bool) -> Variable:
    if pool_type == "max":
        y = windows.max_pool(x, axes)
        return F.maximum_scalar(y, lowest(y.dtype)) if _may_have_empty_window(x, axes, False) else y
    if pool_type == "avg":
        if _may_have_empty_window(x, axes, count_padding):
            require_fixed(x.shape[2:])
            raise UnsupportedError("one of its windows holds nothing to average, and MXNet's back ends differ on that")
        return windows.average_pool(x, axes, count_padding)
    return _summed(lambda values: windows.sum_pool(values, axes), x, pool_type, p)


def _summed(total: Callable[[Variable], Variable], x: Variable, pool_type: str, p: int | None) -> Variable:
    one_of("pool_type", pool_type, "sum", "lp")
    if pool_type == "sum" or p == 1:
        return total(x)
    one_of("p_value", p, 2, 3)
    return total(x * x) ** 0.5 if p == 2 else cube_root(total(x * x * x))


def _may_have_empty_window(x: Variable, axes: Sequence[Window], count_padding: bool) -> bool:
    for window, size in zip(axes, x.shape[2:]):
        if isinstance(size, int):
            past_the_end = int(window.count(size) - 1) * window.stride - window.before - size
        else:  # at the worst size
            past_the_end = window.after + window.overhang - window.span
        if past_the_end >= (window.after if count_padding else 0):
            return True
        if window.before >= window.kernel and not count_padding:
            return True
    return False


@imports("im2col")
def image_to_columns(x: Variable, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()) -> Variable:
    axes = _windows(kernel, stride, dilate, pad)
    _check_fit(x, axes)
    x = padded(x, windows.margins(x, axes))
    for axis, window in reversed(list(enumerate(axes, 2))):
        x = take(x, windows.taps(dataclasses.replace(window, before=0, after=0), x.shape[axis]), axis, from_end=False)
    x = transpose(x, [0, 1, *range(3, x.ndim, 2), *range(2, x.ndim, 2)])
    return reshape(x, (x.shape[0], x.shape[1] * math.prod(kernel), size_of(x.shape[2 + len(kernel) :])))


@imports("Correlation")
def correlation(
    a: Variable,
    b: Variable,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Variable:
    """FlowNet's: a channel for each displacement of `b`, with the mean over a patch and over the channels."""
    rank("its input", a.shape, 4)
    if kernel_size % 2 == 0 or min(max_displacement, pad_size) < 0:
        raise ShapeError("kernel_size must be odd, and neither max_displacement nor pad_size negative")
    reach = max_displacement // stride2
    limits.spend("a correlation", nodes=4 * (2 * reach + 1) ** 2)
    a, b = (padded(x, [(pad_size, pad_size)] * 2) for x in (a, b))

    def moved(x: Variable, *shifts: int) -> Variable:
        return x[(..., *(slice(max_displacement + shift, shift - max_displacement or None) for shift in shifts))]

    still, channels = moved(a, 0, 0), []
    for shifts in itertools.product(range(-reach * stride2, reach * stride2 + 1, stride2), repeat=2):
        other = moved(b, *shifts)
        channels.append(F.mean(still * other if is_multiply else abs(still - other), 1, keepdims=True))
    return windows.average_pool(concatenate(channels, 1), [Window(kernel_size, stride1)] * 2, count_padding=True)
