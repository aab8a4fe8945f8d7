"""Rules for dense layers, convolution and pooling."""

import dataclasses
from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import LOWEST
from netfmt.formats.mxnet.importing.rules.elementwise import cube_root
from netfmt.graph.build import windows
from netfmt.graph.build.layout import as_matrix, move_axis, transpose
from netfmt.graph.dims import require_fixed
from netfmt.graph.operators import Window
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


def _sizes_under(x: Variable, axes: Sequence[Window]) -> tuple[int, ...]:
    """The spatial sizes. nnabla would let a window overhang them, where MXNet does not."""
    sizes = require_fixed(x.shape[2:])
    if len(sizes) != len(axes) or any(window.count(size) < 1 for window, size in zip(axes, sizes)):
        raise ShapeError(f"its kernel does not fit an input of shape {x.shape}. Check the input shapes")
    return sizes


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
    _sizes_under(x, axes)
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


@imports("Pooling", "Pooling_v1", limit="no average over an empty window")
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
    if global_pool and pool_type == "avg":
        y = F.global_average_pooling(x) if x.ndim == 4 else F.mean(x, range(2, x.ndim), keepdims=True)
    elif global_pool:
        y = _pooled(x, _windows(require_fixed(x.shape[2:]), (), (), ()), pool_type, p_value, True)
    else:
        axes = _windows(kernel, stride, (), pad)
        if pooling_convention == "same":
            axes = [dataclasses.replace(w, overhang=max(w.span - 1 - w.before - w.after, 0)) for w in axes]
        sizes = _sizes_under(x, axes)
        if pooling_convention == "full":
            axes = [dataclasses.replace(w, overhang=w.stride - 1) for w in axes]
        axes = [window.at(size) for window, size in zip(axes, sizes)]
        y = _pooled(x, axes, pool_type, p_value, count_include_pad is not False)
    return move_axis(y, 1, channel_axis)


def _pooled(x: Variable, axes: Sequence[Window], pool_type: str, p: int | None, count_padding: bool) -> Variable:
    one_of("pool_type", pool_type, "max", "avg", "sum", "lp")
    if pool_type == "max":
        y = windows.max_pool(x, axes)
        return F.maximum_scalar(y, LOWEST) if _has_empty_window(x, axes, False) else y
    if pool_type == "avg":
        if _has_empty_window(x, axes, count_padding):
            raise UnsupportedError("one of its windows holds nothing to average, and MXNet's back ends differ on that")
        return windows.average_pool(x, axes, count_padding)
    if pool_type == "sum" or p == 1:
        return windows.sum_pool(x, axes)
    one_of("p_value", p, 2, 3)
    return windows.sum_pool(x * x, axes) ** 0.5 if p == 2 else cube_root(windows.sum_pool(x * x * x, axes))


def _has_empty_window(x: Variable, axes: Sequence[Window], count_padding: bool) -> bool:
    for window, size in zip(axes, require_fixed(x.shape[2:])):
        last_start = (window.count(size) - 1) * window.stride - window.before
        if last_start >= size + window.after * count_padding or (window.before >= window.kernel and not count_padding):
            return True
    return False
