"""Layers that normalize an input or a weight. With `output_stat`, a layer returns (y, mean, variance)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializer, Initializers, checked_param_init
from netfmt.builders.layers.scope import ParameterScope, dim_of
from netfmt.errors import UsageError
from netfmt.graph.build.arithmetic import mean_over
from netfmt.graph.build.layout import in_groups, other_axes
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.shapes.normalization import kept
from netfmt.graph.variable import Variable, stored_tensor
from netfmt.initializer import NormalInitializer
from netfmt.model.tensors import Array

Axes = int | Sequence[int]

_INITIAL = {"beta": 0, "gamma": 1, "mean": 0, "var": 1}


class NormalizationLayers(ParameterScope):
    def batch_normalization(
        self,
        inp: Variable,
        axes: Axes = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-5,
        batch_stat: bool = True,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        no_scale: bool = False,
        no_bias: bool = False,
        name: str | None = None,
    ) -> Any:
        """Normalizes over all but `axes`. Parameters: `bn/beta`, `bn/gamma`, `bn/mean`, `bn/var`."""
        axes = _axes("batch_normalization", inp, axes)
        operands = self._batch_parameters(name, kept(inp.shape, axes), fix_parameters, param_init, no_bias, no_scale)
        y = _on_one_axis(
            F.batch_normalization, inp, operands, axes, decay_rate=decay_rate, eps=eps, batch_stat=batch_stat
        )
        return _with_statistics(y, inp, axes, batch_stat) if output_stat else y

    def fused_batch_normalization(
        self,
        inp: Variable,
        z: Variable | None = None,
        axes: Axes = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-5,
        batch_stat: bool = True,
        nonlinearity: str = "relu",
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        no_scale: bool = False,
        no_bias: bool = False,
        name: str | None = None,
    ) -> Any:
        """`batch_normalization`, plus `z`, through a ReLU, as one function. It has the same parameters."""
        axes = _axes("fused_batch_normalization", inp, axes)
        shape = kept(inp.shape, axes)
        operands = _filled(self._batch_parameters(name, shape, fix_parameters, param_init, no_bias, no_scale), shape)
        y = _on_one_axis(
            F.fused_batch_normalization,
            inp,
            [*operands, z],
            axes,
            decay_rate=decay_rate,
            eps=eps,
            batch_stat=batch_stat,
            nonlinearity=nonlinearity,
        )
        return _with_statistics(y, inp, axes, batch_stat) if output_stat else y

    def sync_batch_normalization(
        self,
        inp: Variable,
        comm: object,
        group: str = "world",
        axes: Axes = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-5,
        batch_stat: bool = True,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        no_scale: bool = False,
        no_bias: bool = False,
        name: str | None = None,
    ) -> Any:
        """`batch_normalization` over the devices of `group`, with the same parameters. No file holds `comm`."""
        if output_stat:
            raise UsageError("sync_batch_normalization has no output_stat: the statistics lie on several devices")
        axes = _axes("sync_batch_normalization", inp, axes)
        shape = kept(inp.shape, axes)
        operands = _filled(self._batch_parameters(name, shape, fix_parameters, param_init, no_bias, no_scale), shape)
        return _on_one_axis(
            F.sync_batch_normalization,
            inp,
            operands,
            axes,
            group=group,
            decay_rate=decay_rate,
            eps=eps,
            batch_stat=batch_stat,
        )

    def mean_subtraction(
        self,
        inp: Variable,
        base_axis: int = 1,
        update_running_mean: bool = True,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> Variable:
        """Subtracts the running mean of the samples. Parameters, never trained: `mean_subtraction/mean` and `/t`."""
        dim_of("mean_subtraction", inp, base_axis)
        running = self._maker(name, "mean_subtraction", fix=True)
        mean, count = running("mean", inp.shape[base_axis:], 0), running("t", (1,), 0)
        return F.mean_subtraction(inp, mean, count, base_axis, update_running_mean)

    def layer_normalization(
        self,
        inp: Variable,
        batch_axis: Axes = 0,
        eps: float = 1e-5,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        no_scale: bool = False,
        no_bias: bool = False,
        name: str | None = None,
    ) -> Any:
        """Normalizes each sample. Parameters: `layer_normalization/beta`, `layer_normalization/gamma`."""
        kind = "layer_normalization"
        batch = _axes(kind, inp, batch_axis)
        shape = kept(inp.shape, other_axes(inp, batch))
        beta, gamma = self._shift_and_scale(name, kind, shape, fix_parameters, param_init, no_bias, no_scale)
        y = F.layer_normalization(inp, beta, gamma, batch_axis=batch, eps=eps)
        return _with_statistics(y, inp, batch) if output_stat else y

    def instance_normalization(
        self,
        inp: Variable,
        channel_axis: int = 1,
        batch_axis: Axes = 0,
        eps: float = 1e-5,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        no_scale: bool = False,
        no_bias: bool = False,
        name: str | None = None,
    ) -> Any:
        """Normalizes each channel of each sample. Parameters: `instance_normalization/beta` and `/gamma`."""
        kind = "instance_normalization"
        channel, batch = _axes(kind, inp, channel_axis), _axes(kind, inp, batch_axis)
        shape = kept(inp.shape, channel)
        beta, gamma = self._shift_and_scale(name, kind, shape, fix_parameters, param_init, no_bias, no_scale)
        y = F.instance_normalization(inp, beta, gamma, channel_axis=channel_axis, batch_axis=batch, eps=eps)
        return _with_statistics(y, inp, batch + channel) if output_stat else y

    def group_normalization(
        self,
        inp: Variable,
        num_groups: int,
        channel_axis: int = 1,
        batch_axis: Axes = 0,
        eps: float = 1e-5,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        no_scale: bool = False,
        no_bias: bool = False,
        name: str | None = None,
    ) -> Any:
        """Normalizes each group of channels of each sample. Parameters: `group_normalization/beta` and `/gamma`."""
        kind = "group_normalization"
        [channel], batch = _axes(kind, inp, channel_axis), _axes(kind, inp, batch_axis)
        shape = kept(inp.shape, [channel])
        beta, gamma = self._shift_and_scale(name, kind, shape, fix_parameters, param_init, no_bias, no_scale)
        y = F.group_normalization(inp, beta, gamma, num_groups, channel_axis, batch, eps)
        if not output_stat:
            return y
        # As in nnabla, a batch axis after the channels counts in the grouped shape.
        return _with_statistics(y, in_groups(inp, channel, num_groups), [channel, *batch])

    def spectral_norm(
        self,
        w: Variable,
        dim: int = 0,
        itr: int = 1,
        eps: float = 1e-12,
        test: bool = False,
        u_init: Initializer = None,
        fix_parameters: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A weight over its largest singular value, for `apply_w`. Parameter, never trained: `spectral-norm/u`."""
        make = self._maker(name, "spectral-norm", fix=True)
        u = make("u", (dim_of("spectral_norm", w, dim),), NormalInitializer() if u_init is None else u_init)
        normalized: Variable = F.spectral_norm(w, u, dim % w.ndim, itr, eps, test)
        return normalized

    def weight_normalization(
        self,
        w: Variable,
        dim: int = 0,
        eps: float = 1e-12,
        g_init: Initializer = None,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> Variable:
        """A weight with a learned norm, for `apply_w`. Parameter: `wn/g`, which starts as the norm that `w` has."""
        size = dim_of("weight_normalization", w, dim)

        def norm(shape: tuple[int, ...]) -> Array:
            if stored_tensor(w) is None:
                raise UsageError("weight_normalization needs g_init for a weight that holds no values")
            return np.asarray(np.sqrt(np.sum(w.d**2, tuple(other_axes(w, [dim % w.ndim]))) + eps))

        g = self._maker(name, "wn", fix_parameters)("g", (size,), norm if g_init is None else g_init)
        return F.weight_normalization(w, g, dim, eps)

    def _shift_and_scale(
        self, name: str | None, kind: str, shape: Shape, fix: bool, given: Initializers, no_bias: bool, no_scale: bool
    ) -> tuple[Variable | None, Variable | None]:
        make, given = self._maker(name, kind, fix), checked_param_init(given, _INITIAL)
        beta = None if no_bias else make("beta", shape, _initializer(given, "beta"))
        gamma = None if no_scale else make("gamma", shape, _initializer(given, "gamma"))
        return beta, gamma

    def _batch_parameters(
        self, name: str | None, shape: Shape, fix: bool, given: Initializers, no_bias: bool, no_scale: bool
    ) -> list[Variable | None]:
        """beta, gamma, and the running mean and variance."""
        learned = self._shift_and_scale(name, "bn", shape, fix, given, no_bias, no_scale)
        running = self._maker(name, "bn", fix=True)
        return [*learned, *(running(leaf, shape, _initializer(given, leaf)) for leaf in ("mean", "var"))]


def _initializer(given: Initializers, leaf: str) -> Initializer:
    return (given or {}).get(leaf, _INITIAL[leaf])


def _filled(parameters: Sequence[Variable | None], shape: Shape) -> list[Variable]:
    """With constants for an absent beta or gamma, for the functions that cannot do without them."""
    return [x or F.constant(value, shape) for x, value in zip(parameters, _INITIAL.values())]


def _axes(layer: str, x: Variable, axes: Axes) -> list[int]:
    """`axes` in order and counted from 0, once they are known to be axes of `x`."""
    listed = list(axes) if isinstance(axes, Iterable) else [axes]
    for axis in listed:
        dim_of(layer, x, axis)
    return sorted(axis % x.ndim for axis in listed)


def _on_one_axis(
    function: Callable[..., Variable],
    x: Variable,
    operands: Sequence[Variable | None],
    axes: list[int],
    **arguments: Any,
) -> Variable:
    """nnabla's batch normalizations take one axis, so several are merged into a last one."""
    if len(axes) == 1:
        return function(x, *operands, axes=axes, **arguments)
    others = other_axes(x, axes)
    order = others + axes

    def merged(operand: Variable) -> Variable:
        moved = F.transpose(operand, order)
        return moved.reshape((*moved.shape[: len(others)], size_of(moved.shape[len(others) :])))

    y = function(*(operand and merged(operand) for operand in (x, *operands)), axes=len(others), **arguments)
    return F.transpose(y.reshape([x.shape[axis] for axis in order]), np.argsort(order).tolist())


def _with_statistics(y: Variable, x: Variable, axes: list[int], batch_stat: bool = True) -> tuple[Variable, ...]:
    """The statistics are functions of their own, which every runtime and exporter has, and not further outputs."""
    if not batch_stat:
        raise UsageError("output_stat needs batch_stat=True. The running statistics are the parameters mean and var")
    reduced = other_axes(x, axes)
    mean = mean_over(x, reduced)
    return y, mean, mean_over((x - mean) ** 2, reduced)
