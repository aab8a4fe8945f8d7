"""Layers whose weight is a product of small factors. The factors start as an approximation of a whole weight."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializer, initial_values
from netfmt.builders.layers.linear import Sizes, WeightShapes, affine_shapes, convolution_shapes
from netfmt.builders.layers.scope import Maker, ParameterScope, parameter_shape
from netfmt.errors import ShapeError, UsageError
from netfmt.graph.dims import Shape
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng
from netfmt.model.tensors import Array

_CPD_SEED = 313


class FactorizedLayers(ParameterScope):
    def svd_affine(
        self,
        inp: Variable,
        n_outmaps: int | Sequence[int],
        r: int,
        base_axis: int = 1,
        uv_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """An `affine` of rank `r`. `uv_init` gives the whole weight. Parameters: `svd_affine/U`, `V`, `b`."""
        make = self._maker(name, "svd_affine", fix_parameters)
        shapes = affine_shapes(inp, n_outmaps, base_axis, rng)
        whole = self._whole_weight("uv_init", shapes, uv_init, r)
        factor_shapes = {"U": (len(whole), r), "V": (r, *shapes.bias)}
        u, v = _factors(make, factor_shapes, lambda: _truncated_svd(whole.reshape(len(whole), -1), r))
        return F.affine(F.affine(inp, u, None, base_axis), v, shapes.make_bias(make, b_init, with_bias), base_axis)

    def svd_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        r: int,
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        uv_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        name: str | None = None,
    ) -> Variable:
        """`r` filters for each input map, then a pointwise convolution. Parameters: `svd_conv/U`, `V`, `b`."""
        make = self._maker(name, "svd_conv", fix_parameters)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng)
        whole = self._whole_weight("uv_init", shapes, uv_init, r)
        inmaps = whole.shape[1]

        def factorize() -> list[Array]:
            filters, mixes = _truncated_svd(whole.reshape(len(whole), inmaps, -1).transpose(1, 2, 0), r)
            return [filters.transpose(0, 2, 1), mixes.transpose(2, 0, 1)]

        point = (1,) * len(kernel)
        u, v = _factors(make, {"U": (inmaps * r, *kernel), "V": (outmaps, inmaps * r, *point)}, factorize)
        filtered = F.depthwise_convolution(inp, u, None, base_axis, pad, stride, dilation, r)
        return F.convolution(filtered, v, shapes.make_bias(make, b_init, with_bias), base_axis)

    def cpd3_convolution(
        self,
        inp: Variable,
        outmaps: int,
        kernel: Sequence[int],
        r: int,
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        oik_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng | None = None,
        with_bias: bool = True,
        max_iter: int = 500,
        stopping_criterion: float = 1e-5,
        lambda_reg: float = 0.0,
        name: str | None = None,
    ) -> Variable:
        """Pointwise to `r` maps, a filter on each, and pointwise again. Parameters: `cpd3_conv/I`, `O`, `K`, `b`."""
        make = self._maker(name, "cpd3_conv", fix_parameters)
        shapes = convolution_shapes(inp, outmaps, kernel, base_axis, rng)
        whole = self._whole_weight("oik_init", shapes, oik_init, r)
        inmaps = whole.shape[1]
        if max_iter < 1:
            raise UsageError(f"max_iter must be at least 1, not {max_iter}")

        def factorize() -> list[Array]:
            tensor, start = whole.reshape(len(whole), inmaps, -1), rng or np.random.RandomState(_CPD_SEED)
            outputs, inputs, taps = _polyadic_factors(tensor, r, start, max_iter, stopping_criterion, lambda_reg)
            return [inputs.T, outputs, taps.T]

        point = (1,) * len(kernel)
        i, o, k = _factors(make, {"I": (r, inmaps, *point), "O": (outmaps, r, *point), "K": (r, *kernel)}, factorize)
        narrowed = F.convolution(inp, i, None, base_axis)
        filtered = F.depthwise_convolution(narrowed, k, None, base_axis, pad, stride, dilation)
        return F.convolution(filtered, o, shapes.make_bias(make, b_init, with_bias), base_axis)

    def _whole_weight(self, argument: str, shapes: WeightShapes, given: Initializer, rank: int) -> Array:
        if not isinstance(rank, numbers.Integral) or rank < 1:
            raise UsageError(f"the rank r must be a positive integer, not {rank!r}")
        shape = parameter_shape(argument, shapes.weight)
        if isinstance(given, np.ndarray) and given.size == math.prod(shape):
            given = given.reshape(shape)
        whole = initial_values(argument, shape, shapes.default_init if given is None else given, self._rng)
        if not np.isfinite(whole).all():
            raise UsageError(f"{argument} gives values that are not finite, which cannot be factorized")
        return whole


def _factors(make: Maker, shapes: Mapping[str, Shape], factorize: Callable[[], Sequence[Array]]) -> list[Variable]:
    """`factorize` runs only if a factor is new, and then once."""
    values = functools.cache(factorize)

    def factor(position: int, shape: tuple[int, ...]) -> Array:
        return values()[position].reshape(shape)

    return [make(leaf, shape, functools.partial(factor, at)) for at, (leaf, shape) in enumerate(shapes.items())]


def _truncated_svd(matrices: Array, rank: int) -> tuple[Array, Array]:
    """The two factors of the best approximation of this rank. The left one carries the singular values."""
    if rank > (most := min(matrices.shape[-2:])):
        raise ShapeError(f"the rank r is {rank}, but this weight has a rank of at most {most}")
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    return (left * values[..., None, :])[..., :rank], right[..., :rank, :]


def _polyadic_factors(tensor: Array, rank: int, rng: Rng, max_iter: int, tolerance: float, ridge: float) -> list[Array]:
    """A matrix of `rank` columns for each of three axes, by alternating least squares.

    The start, the scaling of the columns and the test for the end are nnabla's, so that the factors are too.
    """
    if not tensor.any():
        return [np.zeros((size, rank)) for size in tensor.shape]
    tensor = tensor.astype(np.float64)
    factors = [np.zeros((len(tensor), rank)), *(rng.random((size, rank)) for size in tensor.shape[1:])]
    energy, last_error = np.sum(tensor**2), math.inf
    for iteration in range(max_iter):
        for axis in range(3):
            a, b = factors[:axis] + factors[axis + 1 :]
            projected = np.einsum("ijk,jr,kr->ir", np.moveaxis(tensor, axis, 0), a, b, optimize=True)
            solved = projected @ np.linalg.pinv((a.T @ a) * (b.T @ b) + ridge * np.eye(rank))
            scales = np.maximum(solved.max(0), 1) if iteration else np.linalg.norm(solved, axis=0)
            factors[axis] = solved / scales
        approximation = np.einsum("r,ir,jr,kr->ijk", scales, *factors, optimize=True)
        error = np.sum((tensor - approximation) ** 2) / energy
        if abs(last_error - error) < tolerance:
            break
        last_error = error
    return [factors[0] * scales, *factors[1:]]
