"""Random numbers whose distribution is computed from uniform and normal draws.

A graph has no loop to reject a draw and try again. So several candidates are drawn at once, on a new first axis, and
the last that is accepted counts. There are enough that all fail less than once in a million draws.
"""

import math

from netfmt import functions as F
from netfmt.graph.build.arithmetic import add, divide, less, log1p, multiply, subtract, where
from netfmt.graph.build.constants import constant, full
from netfmt.graph.build.layout import along, unsqueeze
from netfmt.graph.dims import Shape
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.operators import random  # noqa: F401 - defines the operators
from netfmt.graph.variable import Variable, apply, cast

_GAMMA_RAISE = 4
_GAMMA_CANDIDATES = 3  # each is accepted with a chance of 0.99 at least
_POISSON_CANDIDATES = 11  # and each of these with 0.74
_LOW_RATE = 10
_MOST_AT_LOW_RATE = 36
_HALF_STEP = 2.0**-24


def gamma_draws(shape_parameter: Variable) -> Variable:
    return apply("GammaDraws", [shape_parameter], {})[0]


def poisson_draws(rate: Variable) -> Variable:
    return apply("PoissonDraws", [rate], {})[0]


def open_uniform(shape: Shape) -> Variable:
    """Never 0 or 1, so that logarithms of it stay finite."""
    return F.rand(_HALF_STEP, 1 - _HALF_STEP, shape)


def _last_accepted(candidates: Variable, accepted: Variable, otherwise: Variable) -> Variable:
    for candidate, is_accepted in zip(F.split(candidates, 0), F.split(accepted, 0)):
        otherwise = where(is_accepted, candidate, otherwise)
    return otherwise


@decomposes("GammaDraws")
def gamma(shape_parameter: Variable) -> Variable:
    """Marsaglia and Tsang's method, at a raised shape, where it rejects less. Uniform draws then lower the shape."""
    alpha = F.unlink(cast(shape_parameter, FLOAT32))
    centre = alpha + (_GAMMA_RAISE - 1 / 3)
    shape = (_GAMMA_CANDIDATES, *alpha.shape)
    root = F.relu(divide(F.randn(0, 1, shape), centre**0.5 * 3) + 1)
    # The step is taken back from the rounded root, so that the bound keeps its digits at a large shape.
    step = root - 1
    bound = multiply(centre * 3, F.log(root) - step * (1 - step * (1 / 2 - step * (1 / 3))))
    root = _last_accepted(root, F.log(open_uniform(shape)) < bound, full((), 1))
    # One draw for all four: ONNX Runtime's streams from three nodes can be linearly dependent.
    logarithms = F.split(F.log(open_uniform((_GAMMA_RAISE, *alpha.shape))), 0)
    lowerings = [logarithm / (alpha + raised) for raised, logarithm in enumerate(logarithms)]
    return centre * root * root * root * F.exp(F.add_n(*lowerings))


@decomposes("PoissonDraws")
def poisson(rate: Variable) -> Variable:
    rate = F.unlink(cast(rate, FLOAT32))
    low, high = F.minimum_scalar(rate, _LOW_RATE), F.maximum_scalar(rate, _LOW_RATE)
    return where(rate < _LOW_RATE, _poisson_by_inversion(low), _poisson_by_rejection(high))


def _poisson_by_inversion(rate: Variable) -> Variable:
    """The chances are summed from the tail, where float32 keeps their digits."""
    counts = range(_MOST_AT_LOW_RATE, 0, -1)
    rank = rate.ndim + 1
    log_factorials = along(constant([math.lgamma(count + 1) for count in counts]), 0, rank)
    chances = F.exp(subtract(multiply(along(constant(counts), 0, rank), F.log(rate)) - log_factorials, rate))
    return F.sum(less(open_uniform(rate.shape), F.cumsum(chances, 0)), 0)


def _poisson_by_rejection(rate: Variable) -> Variable:
    """Hörmann's transformed rejection, with Stirling's series for the factorial."""
    shape, mean = (_POISSON_CANDIDATES, *rate.shape), unsqueeze(rate, [0])
    b = mean**0.5 * 2.53 + 0.931
    a = b * 0.02483 - 0.059
    offset = open_uniform(shape) - 0.5
    margin = 0.5 - abs(offset)
    count = F.floor((a * 2 / margin + b) * offset + mean + 0.43)
    k = F.maximum_scalar(count, 1)
    excess = k - mean
    series = (1 / 12 - (1 / 360) / (k * k)) / k
    log_chance = where(count < 1, -mean, excess - k * log1p(excess / mean) - F.log(k * (2 * math.pi)) * 0.5 - series)
    height = open_uniform(shape) * (1.1328 / (b - 3.4) + 1.1239) / (a / (margin * margin) + b)
    return _last_accepted(count, (count >= 0) * (F.log(height) <= log_chance), F.floor(rate))


@decomposes("RandGamma", ignores="seed")
def rand_gamma(*, k: float, theta: float, shape: Shape) -> Variable:
    return gamma_draws(full(shape, k)) * theta


@decomposes("RandBeta", ignores="seed")
def rand_beta(*, alpha: float, beta: float, shape: Shape) -> Variable:
    """From the logarithms of two gamma draws, since at a small shape both draws may be 0 in float32."""

    def log_gamma_draws(k: float) -> Variable:
        return add(F.log(gamma_draws(full(shape, k + 1))), F.log(open_uniform(shape)) / k)

    return F.sigmoid(log_gamma_draws(alpha) - log_gamma_draws(beta))
