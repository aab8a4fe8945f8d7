"""Batch, layer, group and instance normalization. nnabla takes beta before gamma, both at full rank."""

import numpy as np

from netfmt.formats.onnx.exporting.steps import flat, other_axes, reduced, widened
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import Shape, is_fixed, require_fixed, size_of

Axes = tuple[int, ...]


@exports("BatchNormalization", ignores="no_scale no_bias")
def batch_normalization(
    op: OnnxWriter,
    x: OnnxValue,
    beta: OnnxValue | None,
    gamma: OnnxValue | None,
    mean: OnnxValue | None,
    variance: OnnxValue | None,
    *,
    axes: Axes,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
) -> OnnxValue:
    if batch_stat or mean is None or variance is None:
        return _scaled(_standardized(op, x, other_axes(x, axes), eps), gamma, beta)
    if axes != (1,) or not is_fixed(x.shape[1:2]):
        return _scaled(x - mean, (gamma or 1) / op.Sqrt(variance + eps), beta)
    scale, bias = _or_neutral(x, gamma, beta, x.shape[1:2])
    return op.BatchNormalization(x, scale, bias, flat(mean), flat(variance), epsilon=eps, momentum=decay_rate)


@exports("LayerNormalization", ignores="no_scale no_bias")
def layer_normalization(
    op: OnnxWriter, x: OnnxValue, beta: OnnxValue | None, gamma: OnnxValue | None, *, batch_axis: Axes, eps: float
) -> OnnxValue:
    axes, first = other_axes(x, batch_axis), len(batch_axis)
    shape = x.shape[first:]
    if op.opset < 17 or axes[:1] != [first] or not is_fixed(shape) or x.dtype == np.float64:
        return _scaled(_standardized(op, x, axes, eps), gamma, beta)
    if _all_shaped((1,) * first + shape, gamma, beta):
        return op.LayerNormalization(x, *_or_neutral(x, gamma, beta, shape), axis=first, epsilon=eps)
    return _scaled(op.LayerNormalization(x, *_or_neutral(x, None, None, shape), axis=first, epsilon=eps), gamma, beta)


@exports("InstanceNormalization", ignores="no_scale no_bias")
def instance_normalization(
    op: OnnxWriter,
    x: OnnxValue,
    beta: OnnxValue | None,
    gamma: OnnxValue | None,
    *,
    channel_axis: int,
    batch_axis: Axes,
    eps: float,
) -> OnnxValue:
    is_usual = (batch_axis, channel_axis) == ((0,), 1) and x.ndim > 2 and is_fixed(x.shape[1:2])
    if is_usual and x.dtype != np.float64 and _all_shaped((1, x.shape[1], *[1] * (x.ndim - 2)), gamma, beta):
        return op.InstanceNormalization(x, *_or_neutral(x, gamma, beta, x.shape[1:2]), epsilon=eps)
    return _scaled(_standardized(op, x, other_axes(x, [*batch_axis, channel_axis]), eps), gamma, beta)


@exports("GroupNormalization", ignores="no_scale no_bias")
def group_normalization(
    op: OnnxWriter,
    x: OnnxValue,
    beta: OnnxValue | None,
    gamma: OnnxValue | None,
    *,
    num_groups: int,
    channel_axis: int,
    batch_axis: Axes,
    eps: float,
) -> OnnxValue:
    """InstanceNormalization over the groups is the form that runtimes know, and every opset has."""
    if (batch_axis, channel_axis) == ((0,), 1) and x.dtype != np.float64:
        groups = x.reshape((x.shape[0], num_groups, size_of(x.shape[1:]) // num_groups))
        y = op.InstanceNormalization(groups, *_or_neutral(x, None, None, (num_groups,)), epsilon=eps)
    else:  # nnabla counts batch_axis after it has split the channel axis in two
        split = (num_groups, x.shape[channel_axis] // num_groups)
        groups = x.reshape(x.shape[:channel_axis] + split + x.shape[channel_axis + 1 :])
        y = _standardized(op, groups, other_axes(groups, [*batch_axis, channel_axis]), eps)
    return _scaled(y.reshape(x.shape), gamma, beta)


def _standardized(op: OnnxWriter, x: OnnxValue, axes: list[int], eps: float) -> OnnxValue:
    centred = widened(x) - reduced(op, "ReduceMean", widened(x), axes, True)
    return (centred / op.Sqrt(reduced(op, "ReduceMean", centred * centred, axes, True) + eps)).astype(x.dtype)


def _scaled(x: OnnxValue, gamma: OnnxValue | None, beta: OnnxValue | None) -> OnnxValue:
    x = x * gamma if gamma else x
    return x + beta if beta else x


def _all_shaped(shape: Shape, *values: OnnxValue | None) -> bool:
    return all(value is None or value.shape == shape for value in values)


def _or_neutral(
    x: OnnxValue, gamma: OnnxValue | None, beta: OnnxValue | None, shape: Shape
) -> tuple[OnnxValue, OnnxValue]:
    """ONNX's operators need both."""
    scale = gamma.reshape(shape) if gamma else x.op.constant(np.ones(require_fixed(shape)), x.dtype)
    return scale, beta.reshape(shape) if beta else x.op.constant(np.zeros(require_fixed(shape)), x.dtype)
