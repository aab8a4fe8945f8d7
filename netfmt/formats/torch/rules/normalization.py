"""Normalization layers. nnabla takes beta before gamma, both at full rank, and either can be absent."""

import numpy as np

from netfmt.formats.torch.members import Sizes, StateEntry
from netfmt.formats.torch.rules.layers import flat
from netfmt.formats.torch.syntax import Snippet, call, shortest, unless
from netfmt.formats.torch.training import NormalizedBy, TrainingSetUp
from netfmt.formats.torch.writer import TorchValue, Writer, exports, only_if
from netfmt.graph.dims import Shape, is_fixed, require_fixed, size_of
from netfmt.graph.dtypes import FLOAT32, INT64
from netfmt.graph.variable import Call

_ABSENT = "no_scale no_bias"  # an input that these switch off is None
_USUAL_EPS = 1e-5
_WRAPPERS = {NormalizedBy.STORED: "frozen_batch_norm", NormalizedBy.BATCH: "batch_statistics_norm"}


def _scale_and_shift(
    code: Writer, gamma: TorchValue | None, beta: TorchValue | None, shape: Shape
) -> dict[str, TorchValue | StateEntry | None]:
    """An nn layer has both or neither, so a frozen neutral one stands for the one that is absent."""
    if not (present := gamma or beta):
        return {}
    return {
        slot: code.reshape(x, shape) if x else StateEntry.filled(require_fixed(shape), present.dtype, neutral)
        for slot, x, neutral in (("weight", gamma, 1), ("bias", beta, 0))
    }


def _channels_are_fixed(call: Call) -> bool:
    return is_fixed([call.outputs[0].shape[call.arguments["axes"][0]]])


@exports("BatchNormalization", ignores=_ABSENT)
@only_if(_channels_are_fixed)
def batch_normalization(
    code: Writer,
    x: TorchValue,
    *weights: TorchValue,
    axes: Sizes,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    set_up: TrainingSetUp,
) -> TorchValue:
    """A float16 network keeps these weights in float32, and PyTorch can compute with them as they are."""
    channels = x.shape[axes[0]]
    if x.before("cast").dtype == np.float16 and x.dtype == FLOAT32:
        x = x.before("cast")
    moved = code.reshape(x, (1, channels)) if x.ndim == 1 else code.move_axis(x, axes[0], 1)
    images = moved if moved.ndim <= 5 else code.reshape(moved, (*moved.shape[:2], size_of(moved.shape[2:])))
    if all(w is None or (w.before("narrow").weight and w.before("narrow").dtype.itemsize == 4) for w in weights):
        weights = tuple(w and w.before("narrow") for w in weights)
    beta, gamma, mean, variance = (flat(code, weight) for weight in weights)
    statistics = set_up.statistics(batch_stat, mean.weight.source.name if mean and mean.weight else "")
    options = {
        "eps": unless(shortest(eps), _USUAL_EPS),
        "momentum": unless(round(1 - shortest(decay_rate), 9), 0.1),
    }
    layer = code.layer(
        f"nn.BatchNorm{max(images.ndim - 2, 1)}d",
        [channels],
        options | {"affine": None if gamma or beta else False},
        _scale_and_shift(code, gamma, beta, (channels,)),
        {"running_mean": mean, "running_var": variance, "num_batches_tracked": StateEntry.filled((), INT64, 0)},
    )
    if layer:
        text = call(_WRAPPERS[statistics], Snippet(layer), images) if statistics in _WRAPPERS else f"{layer}({images})"
    elif statistics == NormalizedBy.BATCH:
        text = call("F.batch_norm", images, None, None, gamma, beta, training=True, eps=options["eps"])
    else:
        stored = [Snippet(f"{weight}.detach()") for weight in (mean, variance)]
        is_updated = statistics == NormalizedBy.BY_MODE and all(w and w.weight for w in (mean, variance))
        mode = {"training": Snippet("self.training"), **options} if is_updated else {"eps": options["eps"]}
        text = call("F.batch_norm", images, *stored, gamma, beta, **mode)
    y = code.reshape(code.let(text, images.shape, x.dtype), moved.shape)
    return code.reshape(y, x.shape) if x.ndim == 1 else code.move_axis(y, 1, axes[0])


def _normalized_axes(call: Call) -> list[int]:
    return [axis for axis in range(call.outputs[0].ndim) if axis not in call.arguments["batch_axis"]]


def _spans_fixed_axes(call: Call) -> bool:
    return bool(axes := _normalized_axes(call)) and is_fixed(call.outputs[0].shape[axis] for axis in axes)


@exports("LayerNormalization", ignores=_ABSENT)
@only_if(_spans_fixed_axes)
def layer_normalization(
    code: Writer, x: TorchValue, beta: TorchValue | None, gamma: TorchValue | None, *, batch_axis: Sizes, eps: float
) -> TorchValue:
    order = [*batch_axis, *_normalized_axes(code.call)]
    moved = code.permute(x, order)
    shape, epsilon = moved.shape[len(batch_axis) :], unless(shortest(eps), _USUAL_EPS)
    parameters = _scale_and_shift(code, gamma, beta, shape)
    sizes = [shape[0] if len(shape) == 1 else shape]
    if parameters and (layer := code.layer("nn.LayerNorm", sizes, {"eps": epsilon}, parameters)):
        text = f"{layer}({moved})"
    else:
        scale, shift = (weight and code.reshape(weight, shape) for weight in (gamma, beta))
        text = call("F.layer_norm", moved, shape, weight=scale, bias=shift, eps=epsilon)
    return code.permute(code.let(text, moved.shape), [order.index(axis) for axis in range(x.ndim)])


def _is_per_channel(call: Call) -> bool:
    """Whether the data is (batch, channels, ...), and each weight has one value for each channel."""
    x, *weights = call.present_inputs
    is_usual = (call.arguments["batch_axis"], call.arguments["channel_axis"]) == ((0,), 1)
    return is_usual and is_fixed(x.shape[1:2]) and all(weight.size == x.shape[1] for weight in weights)


@exports("InstanceNormalization", ignores=f"channel_axis batch_axis {_ABSENT}")
@only_if(lambda call: _is_per_channel(call) and call.outputs[0].ndim <= 5 and size_of(call.outputs[0].shape[2:]) != 1)
def instance_normalization(
    code: Writer, x: TorchValue, beta: TorchValue | None, gamma: TorchValue | None, *, eps: float
) -> str:
    parameters, epsilon = _scale_and_shift(code, gamma, beta, x.shape[1:2]), unless(shortest(eps), _USUAL_EPS)
    options = {"eps": epsilon, "affine": True}
    if parameters and (layer := code.layer(f"nn.InstanceNorm{x.ndim - 2}d", x.shape[1:2], options, parameters)):
        return f"{layer}({x})"
    return call("F.instance_norm", x, weight=flat(code, gamma), bias=flat(code, beta), eps=epsilon)


@exports("GroupNormalization", ignores=f"channel_axis batch_axis {_ABSENT}")
@only_if(lambda call: _is_per_channel(call) and size_of(call.outputs[0].shape[1:]) != call.arguments["num_groups"])
def group_normalization(
    code: Writer, x: TorchValue, beta: TorchValue | None, gamma: TorchValue | None, *, num_groups: int, eps: float
) -> str:
    parameters, epsilon = _scale_and_shift(code, gamma, beta, x.shape[1:2]), unless(shortest(eps), _USUAL_EPS)
    if parameters and (layer := code.layer("nn.GroupNorm", (num_groups, x.shape[1]), {"eps": epsilon}, parameters)):
        return f"{layer}({x})"
    return call("F.group_norm", x, num_groups, weight=flat(code, gamma), bias=flat(code, beta), eps=epsilon)


@exports("SpectralNorm", ignores="test")
@only_if(lambda call: not call.arguments["output_u"])
def spectral_norm(code: Writer, w: TorchValue, u: TorchValue, *, dim: int, itr: int, eps: float, output_u: bool) -> str:
    update = Snippet("self.training") if u.weight else False
    return call("spectral_norm", w, u, dim=dim, iterations=itr, eps=shortest(eps), update=update)


@exports("MeanSubtraction")
def mean_subtraction(
    code: Writer, x: TorchValue, mean: TorchValue, t: TorchValue, *, base_axis: int, update_running_mean: bool
) -> str:
    if not update_running_mean:
        return f"{x} - {mean}.detach()"
    update = Snippet("self.training") if mean.weight and t.before("cast").weight else False
    return call("subtract_running_mean", x, mean, t.before("cast"), update=update)
