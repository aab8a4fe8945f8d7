"""Normalizations."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import imports
from netfmt.graph.build.arithmetic import add, multiply, where
from netfmt.graph.build.images import local_response_norm
from netfmt.graph.build.layout import along, expand, reshape, unsqueeze, with_rank
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, cast


@imports("BatchNormalization", limit="spatial=1; training mode only from opset 14")
def batch_normalization(
    x: Variable,
    scale: Variable,
    bias: Variable,
    mean: Variable,
    variance: Variable,
    *,
    training: bool,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Variable]:
    if not spatial or x.ndim < 2:
        raise UnsupportedError("its statistics must be by channel")
    gamma, beta, stored_mean, stored_variance = (along(v, 1, x.ndim) for v in (scale, bias, mean, variance))
    if training_mode:
        now_mean, now_variance = _moments(x, [0, *range(2, x.ndim)])
        pairs = (mean, now_mean), (variance, now_variance)
        running = [old * momentum + reshape(new, old.shape) * (1 - momentum) for old, new in pairs]
        return [(x - now_mean) * (now_variance + epsilon) ** -0.5 * gamma + beta, *running]
    return [
        F.batch_normalization(x, beta, gamma, stored_mean, stored_variance, 1, momentum, epsilon, batch_stat=training)
    ]


@imports("InstanceNormalization")
def instance_normalization(x: Variable, scale: Variable, bias: Variable, *, epsilon: float = 1e-5) -> Variable:
    return F.instance_normalization(x, along(bias, 1, x.ndim), along(scale, 1, x.ndim), eps=epsilon)


@imports("GroupNormalization", ignores="stash_type")
def group_normalization(
    x: Variable, scale: Variable, bias: Variable, *, num_groups: int, epsilon: float = 1e-5
) -> Variable:
    if scale.size != x.shape[1]:  # before opset 21 they are by group, not by channel
        scale, bias = (expand(unsqueeze(v, [1]), (num_groups, x.shape[1] // num_groups)) for v in (scale, bias))
    return F.group_normalization(x, along(bias, 1, x.ndim), along(scale, 1, x.ndim), num_groups, eps=epsilon)


@imports("LayerNormalization", ignores="stash_type")
def layer_normalization(
    x: Variable, scale: Variable, bias: Variable | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Variable]:
    axis = from_start(axis, x.ndim)
    mean, variance = _moments(x, range(axis, x.ndim))
    factor = (variance + epsilon) ** -0.5
    gamma, beta = with_rank(scale, x.ndim), bias and with_rank(bias, x.ndim)
    if axis and {v.shape for v in (gamma, beta) if v} == {(1,) * axis + x.shape[axis:]}:
        return [F.layer_normalization(x, beta, gamma, range(axis), epsilon), mean, factor]
    y = multiply(cast((_widened(x) - mean) * factor, x.dtype), gamma)
    return [add(y, beta) if beta else y, mean, factor]


@imports("RMSNormalization", ignores="stash_type")
def rms_normalization(x: Variable, scale: Variable, *, axis: int = -1, epsilon: float = 1e-5) -> Variable:
    wide = _widened(x)
    power = F.mean(wide * wide, range(from_start(axis, x.ndim), x.ndim), keep_dims=True)
    return multiply(cast(wide * (power + epsilon) ** -0.5, scale.dtype), scale)


@imports("LpNormalization")
def lp_normalization(x: Variable, *, axis: int = -1, p: int = 2) -> Variable:
    norm = F.sum(F.abs(x) ** p, axis, keep_dims=True) ** (1 / p)
    return x / where(norm <= 0, 1, norm)


@imports("LRN")
def lrn(x: Variable, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Variable:
    return local_response_norm(x, size, alpha, beta, bias)


def _widened(x: Variable) -> Variable:
    """Squares overflow in float16, so ONNX takes statistics in float32."""
    return cast(x, FLOAT32) if x.dtype.itemsize < 4 else x


def _moments(x: Variable, axes: Sequence[int]) -> tuple[Variable, Variable]:
    x = _widened(x)
    mean = F.mean(x, axes, keep_dims=True)
    return mean, F.mean((x - mean) ** 2, axes, keep_dims=True)
