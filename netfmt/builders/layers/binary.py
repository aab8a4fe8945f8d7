"""Layers whose function itself rounds the weight, and keeps its state in parameters that no solver trains."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializer
from netfmt.builders.layers.linear import Sizes, affine_shapes, convolution_shapes
from netfmt.builders.layers.scope import ParameterScope
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng


class BinaryLayers(ParameterScope):
    def binary_connect_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        quantize_zero_to: float = 1.0,
        w_init: Initializer = None,
        wb_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """An `affine` by the signs of its weight. Parameters: `bicon_affine/W`, `Wb`, `b`."""
        make, make_state = (
            self._maker(name, "bicon_affine", fix_parameters),
            self._maker(name, "bicon_affine", fix=True),
        )
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        w, signs = shapes.make_weight(make, "W", w_init), shapes.make_weight(make_state, "Wb", wb_init)
        b = shapes.make_bias(make, b_init, with_bias)
        return F.binary_connect_affine(inp, w, signs, b, base_axis, quantize_zero_to)

    def binary_connect_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        quantize_zero_to: float = 1.0,
        w_init: Initializer = None,
        wb_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A `convolution` by the signs of its weight. Parameters: `bicon_conv/W`, `Wb`, `b`."""
        make, make_state = self._maker(name, "bicon_conv", fix_parameters), self._maker(name, "bicon_conv", fix=True)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group)
        w, signs = shapes.make_weight(make, "W", w_init), shapes.make_weight(make_state, "Wb", wb_init)
        b = shapes.make_bias(make, b_init, with_bias)
        return F.binary_connect_convolution(inp, w, signs, b, base_axis, pad, stride, dilation, group, quantize_zero_to)

    def binary_weight_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        quantize_zero_to: float = 1.0,
        w_init: Initializer = None,
        wb_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """An `affine` by signs, with a scale for each output. Parameters: `bwn_affine/W`, `Wb`, `alpha`, `b`."""
        make, make_state = self._maker(name, "bwn_affine", fix_parameters), self._maker(name, "bwn_affine", fix=True)
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        w, signs = shapes.make_weight(make, "W", w_init), shapes.make_weight(make_state, "Wb", wb_init)
        alpha, b = make_state("alpha", shapes.bias, 0), shapes.make_bias(make, b_init, with_bias)
        return F.binary_weight_affine(inp, w, signs, alpha, b, base_axis, quantize_zero_to)

    def binary_weight_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        quantize_zero_to: float = 1.0,
        w_init: Initializer = None,
        wb_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A `convolution` by signs, with a scale for each map. Parameters: `bwn_conv/W`, `Wb`, `alpha`, `b`."""
        make, make_state = self._maker(name, "bwn_conv", fix_parameters), self._maker(name, "bwn_conv", fix=True)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group)
        w, signs = shapes.make_weight(make, "W", w_init), shapes.make_weight(make_state, "Wb", wb_init)
        alpha, b = make_state("alpha", shapes.bias, 0), shapes.make_bias(make, b_init, with_bias)
        return F.binary_weight_convolution(
            inp, w, signs, alpha, b, base_axis, pad, stride, dilation, group, quantize_zero_to
        )

    def inq_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        num_bits: int = 4,
        inq_iterations: Sequence[int] = (),
        selection_algorithm: str = "random",
        seed: int = -1,
        w_init: Initializer = None,
        i_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """An `affine` whose weights turn into powers of two in stages. Parameters: `inq_affine/W`, `I`, `b`."""
        make, make_state = self._maker(name, "inq_affine", fix_parameters), self._maker(name, "inq_affine", fix=True)
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        w, is_fixed = shapes.make_weight(make, "W", w_init), make_state("I", shapes.weight, i_init)
        b = shapes.make_bias(make, b_init, with_bias)
        return F.inq_affine(inp, w, is_fixed, b, base_axis, num_bits, inq_iterations, selection_algorithm, seed)

    def inq_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        num_bits: int = 4,
        inq_iterations: Sequence[int] = (),
        selection_algorithm: str = "random",
        seed: int = -1,
        w_init: Initializer = None,
        i_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A `convolution` whose weights turn into powers of two in stages. Parameters: `inq_conv/W`, `I`, `b`."""
        make, make_state = self._maker(name, "inq_conv", fix_parameters), self._maker(name, "inq_conv", fix=True)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng, group)
        w, is_fixed = shapes.make_weight(make, "W", w_init), make_state("I", shapes.weight, i_init)
        b = shapes.make_bias(make, b_init, with_bias)
        return F.inq_convolution(
            inp,
            w,
            is_fixed,
            b,
            base_axis,
            pad,
            stride,
            dilation,
            group,
            num_bits,
            inq_iterations,
            selection_algorithm,
            seed,
        )
