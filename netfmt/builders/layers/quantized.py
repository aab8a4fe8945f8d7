"""Layers that train a float weight and bias, and round or prune them on the way to an ordinary function."""

from collections.abc import Callable, Sequence

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializer
from netfmt.builders.layers.linear import Sizes, WeightShapes, affine_shapes, convolution_shapes
from netfmt.builders.layers.scope import ParameterScope, Transform
from netfmt.errors import UsageError
from netfmt.graph.dims import Shape
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng

Level = float | Variable

# The real range that a min-max layer starts with, on either side of 0.
_WEIGHT_RANGE, _RANGE = 2.0, 6.0


class QuantizedLayers(ParameterScope):
    """Each affine and convolution has the parameters `W` and `b`, and `W_q` and `b_q` for those that it rounds."""

    def fixed_point_quantized_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        quantize_w: bool = True,
        sign_w: bool = True,
        n_w: int = 8,
        delta_w: float = 2**-4,
        ste_fine_grained_w: bool = True,
        quantize_b: bool = True,
        sign_b: bool = True,
        n_b: int = 8,
        delta_b: float = 2**-4,
        ste_fine_grained_b: bool = True,
        name: str | None = None,
    ) -> Variable:
        """An `affine` by `n`-bit multiples of `delta`. Parameters: `fp_quantized_affine/W`, `W_q`, `b`, `b_q`."""
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        round_w = _bound(F.fixed_point_quantize, sign_w, n_w, delta_w, ste_fine_grained_w)
        round_b = _bound(F.fixed_point_quantize, sign_b, n_b, delta_b, ste_fine_grained_b)
        roundings = round_w if quantize_w else None, round_b if quantize_b else None
        w, b = self._rounded(
            name, "fp_quantized_affine", shapes, (w_init, b_init), roundings, fix_parameters, with_bias
        )
        return F.affine(inp, w, b, base_axis)

    def fixed_point_quantized_convolution(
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
        quantize_w: bool = True,
        sign_w: bool = True,
        n_w: int = 8,
        delta_w: float = 2**-4,
        ste_fine_grained_w: bool = True,
        quantize_b: bool = True,
        sign_b: bool = True,
        n_b: int = 8,
        delta_b: float = 2**-4,
        ste_fine_grained_b: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A `convolution` by `n`-bit multiples of `delta`. Parameters: `fp_quantized_conv/W`, `W_q`, `b`, `b_q`."""
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group, channel_last)
        round_w = _bound(F.fixed_point_quantize, sign_w, n_w, delta_w, ste_fine_grained_w)
        round_b = _bound(F.fixed_point_quantize, sign_b, n_b, delta_b, ste_fine_grained_b)
        roundings = round_w if quantize_w else None, round_b if quantize_b else None
        w, b = self._rounded(name, "fp_quantized_conv", shapes, (w_init, b_init), roundings, fix_parameters, with_bias)
        return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)

    def pow2_quantized_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        quantize_w: bool = True,
        sign_w: bool = True,
        with_zero_w: bool = False,
        n_w: int = 8,
        m_w: int = 2,
        ste_fine_grained_w: bool = True,
        quantize_b: bool = True,
        sign_b: bool = True,
        with_zero_b: bool = False,
        n_b: int = 8,
        m_b: int = 2,
        ste_fine_grained_b: bool = True,
        name: str | None = None,
    ) -> Variable:
        """An `affine` by powers of two up to 2**m. Parameters: `pow2_quantized_affine/W`, `W_q`, `b`, `b_q`."""
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        round_w = _bound(F.pow2_quantize, sign_w, with_zero_w, n_w, m_w, ste_fine_grained_w)
        round_b = _bound(F.pow2_quantize, sign_b, with_zero_b, n_b, m_b, ste_fine_grained_b)
        roundings = round_w if quantize_w else None, round_b if quantize_b else None
        w, b = self._rounded(
            name, "pow2_quantized_affine", shapes, (w_init, b_init), roundings, fix_parameters, with_bias
        )
        return F.affine(inp, w, b, base_axis)

    def pow2_quantized_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        quantize_w: bool = True,
        with_zero_w: bool = False,
        sign_w: bool = True,
        n_w: int = 8,
        m_w: int = 2,
        ste_fine_grained_w: bool = True,
        quantize_b: bool = True,
        with_zero_b: bool = False,
        sign_b: bool = True,
        n_b: int = 8,
        m_b: int = 2,
        ste_fine_grained_b: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A `convolution` by powers of two up to 2**m. Parameters: `pow2_quantized_conv/W`, `W_q`, `b`, `b_q`."""
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group)
        round_w = _bound(F.pow2_quantize, sign_w, with_zero_w, n_w, m_w, ste_fine_grained_w)
        round_b = _bound(F.pow2_quantize, sign_b, with_zero_b, n_b, m_b, ste_fine_grained_b)
        roundings = round_w if quantize_w else None, round_b if quantize_b else None
        w, b = self._rounded(
            name, "pow2_quantized_conv", shapes, (w_init, b_init), roundings, fix_parameters, with_bias
        )
        return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group)

    def pruned_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        prune_w: bool = True,
        rate_w: float = 0.9,
        prune_b: bool = True,
        rate_b: float = 0.9,
        name: str | None = None,
    ) -> Variable:
        """An `affine` without the smallest `rate` of its weights. Parameters: `pruned_affine/W`, `W_q`, `b`, `b_q`."""
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        round_w = _bound(F.prune, rate_w)
        round_b = _bound(F.prune, rate_b)
        roundings = round_w if prune_w else None, round_b if prune_b else None
        w, b = self._rounded(name, "pruned_affine", shapes, (w_init, b_init), roundings, fix_parameters, with_bias)
        return F.affine(inp, w, b, base_axis)

    def pruned_convolution(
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
        prune_w: bool = True,
        rate_w: float = 0.9,
        prune_b: bool = True,
        rate_b: float = 0.9,
        name: str | None = None,
    ) -> Variable:
        """A `convolution` without its smallest weights. Parameters: `pruned_conv/W`, `W_q`, `b`, `b_q`."""
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group, channel_last)
        round_w = _bound(F.prune, rate_w)
        round_b = _bound(F.prune, rate_b)
        roundings = round_w if prune_w else None, round_b if prune_b else None
        w, b = self._rounded(name, "pruned_conv", shapes, (w_init, b_init), roundings, fix_parameters, with_bias)
        return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)

    def min_max_quantize(
        self,
        x: Variable,
        ql_min: Level = 0,
        ql_max: Level = 255,
        decay: float = 0.999,
        x_min_max: bool = False,
        ema: bool = False,
        ste_fine_grained: bool = True,
        eps: float = 0.01,
        qr_min_init: Initializer = None,
        qr_max_init: Initializer = None,
        fix_parameters: bool = False,
        outputs: None = None,
        name: str | None = None,
    ) -> Variable:
        """Rounds to the levels `ql` of a range `qr`.

        Parameters: `min_max_quantize/ql_min`, `ql_max`, `qr_min`, `qr_max`.
        A level that is a Variable is no parameter, and gives the range its shape. `outputs` must be None.
        """
        if outputs is not None:
            raise UsageError("min_max_quantize cannot write into `outputs`, because building computes no values")
        if not isinstance(x, Variable):
            raise UsageError(f"min_max_quantize takes a Variable, not {type(x).__name__}")
        make_level = self._maker(name, "min_max_quantize", fix=True)
        lowest, highest = (
            level if isinstance(level, Variable) else make_level(leaf, (1,) * x.ndim, level)
            for leaf, level in (("ql_min", ql_min), ("ql_max", ql_max))
        )
        make = self._maker(name, "min_max_quantize", fix_parameters or (x_min_max and ema))
        low = make("qr_min", lowest.shape, -_RANGE if qr_min_init is None else qr_min_init)
        high = make("qr_max", lowest.shape, _RANGE if qr_max_init is None else qr_max_init)
        return F.min_max_quantize(x, low, high, lowest, highest, decay, x_min_max, ema, ste_fine_grained, eps)

    def min_max_quantized_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        quantize_w: bool = True,
        ql_min_w: Level = 0,
        ql_max_w: Level = 255,
        w_min_max: bool = False,
        qr_min_w_init: Initializer = None,
        qr_max_w_init: Initializer = None,
        ste_fine_grained_w: bool = True,
        quantize_b: bool = True,
        ql_min_b: Level = 0,
        ql_max_b: Level = 255,
        b_min_max: bool = False,
        qr_min_b_init: Initializer = None,
        qr_max_b_init: Initializer = None,
        ste_fine_grained_b: bool = True,
        eps: float = 0.01,
        name: str | None = None,
    ) -> Variable:
        """An `affine` whose weight and bias pass `min_max_quantize`. Parameters: under `min_max_quantized_affine/`."""
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        round_w = self._min_max_rounding(
            "w",
            (ql_min_w, ql_max_w),
            w_min_max,
            (qr_min_w_init, qr_max_w_init),
            ste_fine_grained_w,
            eps,
            fix_parameters,
        )
        round_b = self._min_max_rounding(
            "b",
            (ql_min_b, ql_max_b),
            b_min_max,
            (qr_min_b_init, qr_max_b_init),
            ste_fine_grained_b,
            eps,
            fix_parameters,
        )
        roundings = round_w if quantize_w else None, round_b if quantize_b else None
        w, b = self._rounded(
            name, "min_max_quantized_affine", shapes, (w_init, b_init), roundings, fix_parameters, with_bias
        )
        return F.affine(inp, w, b, base_axis)

    def min_max_quantized_convolution(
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
        quantize_w: bool = True,
        ql_min_w: Level = 0,
        ql_max_w: Level = 255,
        w_min_max: bool = False,
        qr_min_w_init: Initializer = None,
        qr_max_w_init: Initializer = None,
        ste_fine_grained_w: bool = True,
        quantize_b: bool = True,
        ql_min_b: Level = 0,
        ql_max_b: Level = 255,
        b_min_max: bool = False,
        qr_min_b_init: Initializer = None,
        qr_max_b_init: Initializer = None,
        ste_fine_grained_b: bool = True,
        eps: float = 0.01,
        name: str | None = None,
    ) -> Variable:
        """As `min_max_quantized_affine`, for a `convolution`. Parameters: under `min_max_quantized_conv/`."""
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group, channel_last)
        round_w = self._min_max_rounding(
            "w",
            (ql_min_w, ql_max_w),
            w_min_max,
            (qr_min_w_init, qr_max_w_init),
            ste_fine_grained_w,
            eps,
            fix_parameters,
        )
        round_b = self._min_max_rounding(
            "b",
            (ql_min_b, ql_max_b),
            b_min_max,
            (qr_min_b_init, qr_max_b_init),
            ste_fine_grained_b,
            eps,
            fix_parameters,
        )
        roundings = round_w if quantize_w else None, round_b if quantize_b else None
        w, b = self._rounded(
            name, "min_max_quantized_conv", shapes, (w_init, b_init), roundings, fix_parameters, with_bias
        )
        return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)

    def _min_max_rounding(
        self,
        leaf: str,
        levels: tuple[Level, Level],
        x_min_max: bool,
        inits: tuple[Initializer, Initializer],
        ste_fine_grained: bool,
        eps: float,
        fix: bool,
    ) -> Transform:
        limit = _WEIGHT_RANGE if leaf == "w" else _RANGE
        low, high = (default if given is None else given for given, default in zip(inits, (-limit, limit)))
        return lambda x: self.min_max_quantize(
            x,
            *levels,
            x_min_max=x_min_max,
            ste_fine_grained=ste_fine_grained,
            eps=eps,
            qr_min_init=low,
            qr_max_init=high,
            fix_parameters=fix,
            name=f"min_max_quantize_{leaf}",
        )

    def _rounded(
        self,
        name: str | None,
        kind: str,
        shapes: WeightShapes,
        inits: tuple[Initializer, Initializer],
        roundings: tuple[Transform, Transform],
        fix: bool,
        with_bias: bool,
    ) -> tuple[Variable, Variable | None]:
        """The weight and the bias, each through its rounding if it has one."""

        def rounded(leaf: str, shape: Shape, initializer: Initializer, rounding: Transform) -> Variable:
            exact = self.get_parameter_or_create(leaf, shape, initializer, not fix)
            if rounding is None:
                return exact
            # Where nnabla leaves the rounded values. No function reads it, but it takes its turn at the seed.
            self.get_parameter_or_create(f"{leaf}_q", shape, initializer, need_grad=False)
            return rounding(exact)

        with self._layer_scope(name, kind):
            w = rounded("W", shapes.weight, shapes.default_init if inits[0] is None else inits[0], roundings[0])
            return w, rounded("b", shapes.bias, inits[1], roundings[1]) if with_bias else None


def _bound(function: Callable[..., Variable], *arguments: float) -> Transform:
    return lambda x: function(x, *arguments)
