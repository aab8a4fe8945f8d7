"""The forms of normalisation that MXNet has a layer for. The others are lowered to arithmetic."""

from typing import Any

from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.exporting.writer import MxnetValue, Sizes, SymbolWriter, exports
from netfmt.graph.dims import Dim, require_fixed, size_of

_ABSENT = "no_scale no_bias"  # an input that these switch off is None


def _gamma_and_beta(op: SymbolWriter, gamma: MxnetValue | None, beta: MxnetValue | None, size: Dim) -> list[MxnetValue]:
    shape = require_fixed([size])
    vectors = [x.flat() if x else op.full(shape, neutral) for x, neutral in ((gamma, 1), (beta, 0))]
    if any(x.shape != shape for x in vectors):
        raise UnsupportedError("MXNet's layer has a scale and a bias of another shape")
    return vectors


def _require_channels_first(x: MxnetValue, channel_axis: int, batch_axis: Sizes) -> None:
    if x.ndim < 3 or channel_axis != 1 or batch_axis != (0,):
        raise UnsupportedError("MXNet's layer takes a batch, then channels, then spatial axes")


@exports("BatchNormalization", ignores=_ABSENT)
def batch_normalization(
    op: SymbolWriter, *inputs: Any, axes: Sizes, decay_rate: float, eps: float, batch_stat: bool
) -> MxnetValue:
    x, beta, gamma, mean, variance = inputs
    if len(axes) != 1 or x.ndim < 2 or not mean or not variance:
        raise UnsupportedError("MXNet's layer needs one channel axis and running statistics")
    if batch_stat and not op.training:
        raise UnsupportedError("MXNet's layer uses the statistics of the batch only when it trains")
    return op.BatchNorm(
        x,
        *_gamma_and_beta(op, gamma, beta, x.shape[axes[0]]),
        op.state(mean.flat()),
        op.state(variance.flat()),
        axis=axes[0],
        eps=eps,
        momentum=decay_rate,
        fix_gamma=False,
        use_global_stats=not batch_stat,
    )


@exports("LayerNormalization", ignores=_ABSENT)
def layer_normalization(
    op: SymbolWriter, x: MxnetValue, beta: MxnetValue | None, gamma: MxnetValue | None, *, batch_axis: Sizes, eps: float
) -> MxnetValue:
    leading = len(batch_axis)
    if sorted(batch_axis) != list(range(leading)):
        raise UnsupportedError("MXNet's layer normalises the last axes")
    size = size_of(x.shape[leading:])
    return op.LayerNorm(x.reshape((*x.shape[:leading], size)), *_gamma_and_beta(op, gamma, beta, size), eps=eps)


@exports("InstanceNormalization", ignores=_ABSENT)
def instance_normalization(
    op: SymbolWriter, *inputs: Any, channel_axis: int, batch_axis: Sizes, eps: float
) -> MxnetValue:
    x, beta, gamma = inputs
    _require_channels_first(x, channel_axis, batch_axis)
    return op.InstanceNorm(x, *_gamma_and_beta(op, gamma, beta, x.shape[1]), eps=eps)


@exports("GroupNormalization", ignores=_ABSENT)
def group_normalization(
    op: SymbolWriter, *inputs: Any, num_groups: int, channel_axis: int, batch_axis: Sizes, eps: float
) -> MxnetValue:
    x, beta, gamma = inputs
    _require_channels_first(x, channel_axis, batch_axis)
    # MXNet's own scale and bias are per group, and nnabla's are per channel.
    y = op.GroupNorm(x, *_gamma_and_beta(op, None, None, num_groups), num_groups=num_groups, eps=eps)
    return y * (gamma or 1) + (beta or 0)
