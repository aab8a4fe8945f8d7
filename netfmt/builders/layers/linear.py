"""Layers that multiply by a weight."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializer
from netfmt.builders.layers.scope import Maker, ParameterScope, Transform, dim_of, glorot
from netfmt.errors import ShapeError
from netfmt.graph.dims import Dim, size_of
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng, UniformInitializer

Sizes = Sequence[int] | None

_UNIT_VARIANCE = UniformInitializer((-math.sqrt(3), math.sqrt(3)))


class WeightShapes(NamedTuple):
    """What a layer of any precision or rank needs to make its weight and bias."""

    weight: tuple[Dim, ...]
    bias: tuple[Dim, ...]
    default_init: Initializer

    def make_weight(self, make: Maker, leaf: str, given: Initializer, transform: Transform = None) -> Variable:
        return make(leaf, self.weight, self.default_init if given is None else given, transform)

    def make_bias(
        self, make: Maker, given: Initializer, with_bias: bool, transform: Transform = None
    ) -> Variable | None:
        return make("b", self.bias, given, transform) if with_bias else None


def affine_shapes(inp: Variable, n_outmaps: int | Sequence[int], base_axis: int, rng: Rng | None) -> WeightShapes:
    outputs = tuple(n_outmaps) if isinstance(n_outmaps, Iterable) else (n_outmaps,)
    dim_of("affine", inp, base_axis)
    inputs = size_of(inp.shape[base_axis:])
    return WeightShapes((inputs, *outputs), outputs, glorot(None, rng, (inputs, size_of(outputs))))


def convolution_shapes(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    base_axis: int,
    rng: Rng | None,
    group: int = 1,
    channel_last: bool = False,
) -> WeightShapes:
    channels = dim_of("convolution", inp, -1 if channel_last else base_axis)
    weight = (outmaps, *_filter(kernel, _share(channels, group), channel_last))
    return WeightShapes(weight, (outmaps,), _kernel_init(None, rng, kernel, channels, outmaps))


class LinearLayers(ParameterScope):
    def affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        apply_w: Transform = None,
        apply_b: Transform = None,
        name: str | None = None,
    ) -> Variable:
        """A fully connected layer over the axes from `base_axis` on. Parameters: `affine/W`, `affine/b`."""
        make = self._maker(name, "affine", fix_parameters)
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        w = shapes.make_weight(make, "W", w_init, apply_w)
        b = shapes.make_bias(make, b_init, with_bias, apply_b)
        return F.affine(inp, w, b, base_axis)

    def convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        channel_last: bool = False,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        apply_w: Transform = None,
        apply_b: Transform = None,
        name: str | None = None,
    ) -> Variable:
        """A convolution. Parameters: `conv/W`, `conv/b`."""
        make = self._maker(name, "conv", fix_parameters)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group, channel_last)
        w = shapes.make_weight(make, "W", w_init, apply_w)
        b = shapes.make_bias(make, b_init, with_bias, apply_b)
        return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)

    def deformable_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        offset: Variable,
        mask: Variable | None = None,
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        deformable_group: int = 1,
        channel_last: bool = False,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        apply_w: Transform = None,
        apply_b: Transform = None,
        name: str | None = None,
    ) -> Variable:
        """A convolution whose taps are moved by `offset`. Parameters: `deformable_conv/W`, `deformable_conv/b`."""
        make = self._maker(name, "deformable_conv", fix_parameters)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group, channel_last)
        w = shapes.make_weight(make, "W", w_init, apply_w)
        b = shapes.make_bias(make, b_init, with_bias, apply_b)
        return F.deformable_convolution(
            inp, w, offset, mask, b, base_axis, pad, stride, dilation, group, deformable_group, channel_last
        )

    def deconvolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        channel_last: bool = False,
        output_padding: Sizes = None,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        apply_w: Transform = None,
        apply_b: Transform = None,
        name: str | None = None,
    ) -> Variable:
        """A transposed convolution. Parameters: `deconv/W`, `deconv/b`."""
        make = self._maker(name, "deconv", fix_parameters)
        channels = dim_of("deconvolution", inp, -1 if channel_last else base_axis)
        shape = (channels, *_filter(kernel, _share(outmaps, group), channel_last))
        w = make("W", shape, _kernel_init(w_init, rng, kernel, channels, outmaps), apply_w)
        b = make("b", (outmaps,), b_init, apply_b) if with_bias else None
        return F.deconvolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last, output_padding)

    def depthwise_convolution(
        self,
        inp: Variable,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        multiplier: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A convolution of each channel by itself. Parameters: `depthwise_conv/W`, `depthwise_conv/b`."""
        make = self._maker(name, "depthwise_conv", fix_parameters)
        channels = dim_of("depthwise_convolution", inp, base_axis)
        outmaps = channels * multiplier
        w = make("W", _filter(kernel, outmaps), _kernel_init(w_init, rng, kernel, channels, outmaps))
        b = make("b", (outmaps,), b_init) if with_bias else None
        return F.depthwise_convolution(inp, w, b, base_axis, pad, stride, dilation, multiplier)

    def depthwise_deconvolution(
        self,
        inp: Variable,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        divisor: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A transposed convolution of each channel. Parameters: `depthwise_deconv/W`, `depthwise_deconv/b`."""
        make = self._maker(name, "depthwise_deconv", fix_parameters)
        channels = dim_of("depthwise_deconvolution", inp, base_axis)
        w = make("W", _filter(kernel, channels), _kernel_init(w_init, rng, kernel, channels, channels))
        b = make("b", (_share(channels, divisor),), b_init) if with_bias else None
        return F.depthwise_deconvolution(inp, w, b, base_axis, pad, stride, dilation, divisor)

    def embed(
        self,
        inp: Variable,
        n_inputs: int,
        n_features: int,
        initializer: Initializer = None,
        fix_parameters: bool = False,
        apply_w: Transform = None,
        name: str | None = None,
    ) -> Variable:
        """Looks up a row of features for each index. Parameter: `embed/W`."""
        make = self._maker(name, "embed", fix_parameters)
        w = make("W", (n_inputs, n_features), _UNIT_VARIANCE if initializer is None else initializer, apply_w)
        return F.embed(inp, w)

    def prelu(
        self,
        inp: Variable,
        base_axis: int = 1,
        shared: bool = True,
        fix_parameters: bool = False,
        slope_init: Initializer = None,
        name: str | None = None,
    ) -> Variable:
        """A ReLU with a learned slope below zero, `shared` or one for each channel. Parameter: `prelu/slope`."""
        make = self._maker(name, "prelu", fix_parameters)
        shape = () if shared else (dim_of("prelu", inp, base_axis),)
        return F.prelu(inp, make("slope", shape, 0.25 if slope_init is None else slope_init), base_axis)


def _kernel_init(given: Initializer, rng: Rng | None, kernel: Sequence[int], *maps: Dim) -> Initializer:
    return glorot(given, rng, [size_of(_filter(kernel, count)) for count in maps])


def _filter(kernel: Sequence[int], channels: Dim, channel_last: bool = False) -> tuple[Dim, ...]:
    if not isinstance(kernel, Iterable):
        raise ShapeError(f"kernel has a size for each spatial axis, such as (3, 3), and is not {kernel!r}")
    return (*kernel, channels) if channel_last else (channels, *kernel)


def _share(channels: Dim, groups: int) -> Dim:
    if groups < 1 or channels % groups:
        raise ShapeError(f"{channels} channels do not divide into {groups} groups")
    return channels // groups
