"""Rules for normalization layers."""

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import promoted
from netfmt.formats.mxnet.operators import BATCH_NORMS
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build.images import local_response_norm
from netfmt.graph.build.layout import along, reshape
from netfmt.graph.shapes.checks import from_start, least_rank
from netfmt.graph.variable import Variable, cast

_NO_STATISTICS = "its mean and variance cannot be outputs"


@imports(
    *BATCH_NORMS,
    ignores="output_mean_var ndev key min_calib_range max_calib_range",
    limit=_NO_STATISTICS,
)
def batch_norm(
    x: Variable,
    gamma: Variable,
    beta: Variable,
    mean: Variable,
    variance: Variable,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    axis: int = 1,
    training: bool,
    node: Node,
) -> Variable:
    """On float16 data, the weights and the arithmetic are float32."""
    beta, gamma, mean, variance = (along(weight, axis, x.ndim) for weight in (beta, gamma, mean, variance))
    scale = None if fix_gamma else gamma
    batch_stat = training and not use_global_stats
    y = F.batch_normalization(promoted(x, variance)[0], beta, scale, mean, variance, [axis], momentum, eps, batch_stat)
    return cast(F.relu(y) if node.op.endswith("WithReLU") else y, x.dtype)


@imports("InstanceNorm")
def instance_norm(x: Variable, gamma: Variable, beta: Variable, *, eps: float = 1e-3) -> Variable:
    least_rank("its input", x.shape, 3)
    return F.instance_normalization(x, along(beta, 1, x.ndim), along(gamma, 1, x.ndim), eps=eps)


@imports("LayerNorm", ignores="output_mean_var", limit=_NO_STATISTICS)
def layer_norm(x: Variable, gamma: Variable, beta: Variable, *, axis: int = -1, eps: float = 1e-5) -> Variable:
    others = [other for other in range(x.ndim) if other != from_start(axis, x.ndim)]
    return F.layer_normalization(x, along(beta, axis, x.ndim), along(gamma, axis, x.ndim), batch_axis=others, eps=eps)


@imports("GroupNorm", ignores="output_mean_var", limit=_NO_STATISTICS)
def group_norm(x: Variable, gamma: Variable, beta: Variable, *, num_groups: int = 1, eps: float = 1e-5) -> Variable:
    if gamma.size == num_groups:  # MXNet 2 has one for each channel instead
        return reshape(instance_norm(reshape(x, (x.shape[0], num_groups, -1)), gamma, beta, eps=eps), x.shape)
    return F.group_normalization(x, along(beta, 1, x.ndim), along(gamma, 1, x.ndim), num_groups, eps=eps)


@imports("L2Normalization")
def l2_normalization(x: Variable, *, eps: float = 1e-10, mode: str = "instance") -> Variable:
    axes = {"instance": range(1, x.ndim), "channel": range(1, 2), "spatial": range(2, x.ndim)}
    one_of("mode", mode, *axes)
    return x / (F.sum(x * x, axes[mode], keepdims=True) + eps) ** 0.5


@imports("LRN", limit="nsize is odd")
def lrn(x: Variable, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2) -> Variable:
    if nsize % 2 == 0:
        raise UnsupportedError(f"nsize={nsize} is even, so its window has no centre")
    return local_response_norm(x, nsize, alpha, beta, knorm)
