"""Normalisations of activations and of weights."""

from collections.abc import Sequence
from typing import Any

from netfmt import functions as F
from netfmt.errors import warn
from netfmt.graph.build.arithmetic import mean_over, sum_over
from netfmt.graph.build.layout import in_groups, move_axis, other_axes, placed, reshape
from netfmt.graph.dims import size_of
from netfmt.graph.lowering.registry import Sizes, decomposes, refuse_training
from netfmt.graph.variable import Variable

_ABSENT = "no_scale no_bias"  # an input that these switch off is None
_UPDATES = "it updates a stored value on each run"


def _standardized(x: Variable, axes: Sequence[int], eps: float) -> Variable:
    centred = x - mean_over(x, axes)
    return centred / (mean_over(centred * centred, axes) + eps) ** 0.5


def _scaled(x: Variable, beta: Variable | None, gamma: Variable | None) -> Variable:
    x = x * gamma if gamma else x
    return x + beta if beta else x


@decomposes("BatchNormalization", ignores=f"decay_rate {_ABSENT}")
def batch_normalization(
    x: Variable,
    beta: Variable | None,
    gamma: Variable | None,
    mean: Variable | None,
    variance: Variable | None,
    *,
    axes: Sizes,
    eps: float,
    batch_stat: bool,
    training: bool,
) -> Variable:
    if batch_stat or not mean or not variance:
        refuse_training(training and mean is not None, _UPDATES)
        return tensor_normalization(x, beta, gamma, axes=axes, eps=eps)
    return _scaled((x - F.unlink(mean)) / (F.unlink(variance) + eps) ** 0.5, beta, gamma)


@decomposes("SyncBatchNormalization", ignores="group", limit="statistics are those of one device")
def sync_batch_normalization(*inputs: Any, axes: Sizes, decay_rate: float, eps: float, batch_stat: bool) -> Variable:
    x, beta, gamma, mean, variance = inputs
    return F.batch_normalization(x, beta, gamma, mean, variance, axes, decay_rate, eps, batch_stat)


@decomposes("FusedBatchNormalization", ignores="nonlinearity")  # which is always ReLU
def fused_batch_normalization(*inputs: Any, axes: Sizes, decay_rate: float, eps: float, batch_stat: bool) -> Variable:
    x, beta, gamma, mean, variance, z = inputs
    y = F.batch_normalization(x, beta, gamma, mean, variance, axes, decay_rate, eps, batch_stat)
    return F.relu(y + z if z else y)


@decomposes("TensorNormalization", ignores=_ABSENT)
def tensor_normalization(
    x: Variable, beta: Variable | None, gamma: Variable | None, *, axes: Sizes, eps: float
) -> Variable:
    return _scaled(_standardized(x, other_axes(x, axes), eps), beta, gamma)


@decomposes("LayerNormalization", ignores=_ABSENT)
def layer_normalization(
    x: Variable, beta: Variable | None, gamma: Variable | None, *, batch_axis: Sizes, eps: float
) -> Variable:
    return tensor_normalization(x, beta, gamma, axes=batch_axis, eps=eps)


@decomposes("InstanceNormalization", ignores=_ABSENT)
def instance_normalization(
    x: Variable, beta: Variable | None, gamma: Variable | None, *, channel_axis: int, batch_axis: Sizes, eps: float
) -> Variable:
    return tensor_normalization(x, beta, gamma, axes=(*batch_axis, channel_axis), eps=eps)


@decomposes("GroupNormalization", ignores=_ABSENT)
def group_normalization(
    x: Variable,
    beta: Variable | None,
    gamma: Variable | None,
    *,
    num_groups: int,
    channel_axis: int,
    batch_axis: Sizes,
    eps: float,
) -> Variable:
    grouped = in_groups(x, channel_axis, num_groups)
    kept = [channel_axis, *batch_axis]  # nnabla does not move a later batch axis along for the new one
    return _scaled(_standardized(grouped, other_axes(grouped, kept), eps).reshape(x.shape), beta, gamma)


@decomposes("WeightStandardization")
def weight_standardization(w: Variable, *, channel_axis: int, eps: float) -> Variable:
    return _standardized(w, other_axes(w, [channel_axis]), eps)


@decomposes("WeightNormalization")
def weight_normalization(w: Variable, g: Variable, *, dim: int, eps: float) -> Variable:
    return w * (sum_over(w * w, other_axes(w, [dim])) + eps) ** -0.5 * placed(g, dim, w.ndim)


@decomposes("NormNormalization", ignores="eps")  # nnabla ignores it too
def norm_normalization(x: Variable, *, p: float, axes: Sizes) -> Variable:
    return x / F.norm(x, p, axes, keepdims=True)


@decomposes("SpectralNorm", limit="`u` keeps its stored value")
def spectral_norm(
    w: Variable, u: Variable, *, dim: int, itr: int, eps: float, test: bool, output_u: bool, training: bool
) -> list[Variable]:
    if not test:
        refuse_training(training, _UPDATES)
        warn("SpectralNorm gives the result of its next run every time, because it does not update u")
    rows = move_axis(w, dim, 0)
    matrix = reshape(rows, (rows.shape[0], size_of(rows.shape[1:])))
    left = reshape(u, (rows.shape[0], 1))
    for _ in range(itr):
        right = _unit(sum_over(matrix * left, [0]), eps)
        left = _unit(sum_over(matrix * right, [1]), eps)
    sigma = F.sum(matrix * F.unlink(left * right))
    return [w / placed(sigma, 0, w.ndim), u][: 1 + output_u]


def _unit(x: Variable, eps: float) -> Variable:
    return x / (sum_over(x * x, [0, 1]) + eps) ** 0.5


@decomposes("MeanSubtraction", limit="the running mean keeps its stored value")
def mean_subtraction(
    x: Variable,
    mean: Variable,
    t: Variable | None,
    *,
    base_axis: int,
    update_running_mean: bool,
    training: bool,
) -> Variable:
    mean = placed(F.unlink(mean), base_axis, x.ndim)
    if update_running_mean and t:
        refuse_training(training, _UPDATES)
        warn("MeanSubtraction gives the result of its next run every time, because it does not update its mean")
        mean += (mean_over(x, range(base_axis)) - mean) / (reshape(t, (1,) * x.ndim) + 1)
    return x - mean
