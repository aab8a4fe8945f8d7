"""Graphs that draw random numbers. The last axis of each output has DRAWS from one distribution."""

import numpy as np

from tests.support.mxnet_graphs import Graph, op, x

DRAWS = 20_000
LEVELS = [0.002, 0.05, 0.25, 0.5, 0.75, 0.95, 0.998]

_ARGUMENTS = {
    "uniform": {"low": -2, "high": 5},
    "normal": {"loc": 3, "scale": 0.5},
    "gamma": {"alpha": 2.5, "beta": 3},
    "exponential": {"lam": 4},
    "poisson": {"lam": 2.5},
    "negative_binomial": {"k": 3, "p": 0.2},
    "generalized_negative_binomial": {"mu": 6, "alpha": 0.5},
}
_ARRAYS = {
    "uniform": ([0, -1e6], [1e-6, 1e6]),
    "normal": ([1, -5], [0, 20]),
    "gamma": ([0.1, 0.9, 1, 7, 1e4], [1, 2, 3, 1e-6, 1]),
    "exponential": ([1e-4, 300],),
    "poisson": ([0, 0.01, 9.9, 10, 37.5, 2000],),
    "negative_binomial": ([1, 20], [0.5, 0.1]),
    "generalized_negative_binomial": ([2, 30], [0, 2]),
}
_IN_NUMPY_MODE = {
    "uniform": {"low": 1, "high": 3},
    "normal": {"loc": 1, "scale": 3},
    "uniform_n": {"low": 1, "high": 3},
    "normal_n": {"loc": 1, "scale": 3},
    "gamma": {"shape": 3, "scale": 2},
    "logistic": {"loc": 1, "scale": 3},
    "gumbel": {"loc": 1, "scale": 3},
    "exponential": {"scale": 3},
    "rayleigh": {"scale": 3},
    "weibull": {"a": 2},
    "pareto": {"a": 3},
    "powerd": {"a": 3},
    "bernoulli": {"prob": 0.3, "logit": None, "is_logit": False},
}
_like = x(DRAWS)
_chances = x(values=[[0.1, 0, 0.6, 0.3], [0.5, 0.5, 0, 0]])

RANDOM_CASES = {
    "arguments": Graph(
        *(op(f"_random_{name}", shape=(DRAWS,), **given) for name, given in _ARGUMENTS.items()),
        op("_random_randint", low=-3, high=4, shape=(DRAWS,), dtype="int64"),
    ),
    "like": Graph(*(op(f"_random_{name}_like", _like, **given) for name, given in _ARGUMENTS.items())),
    "arrays": Graph(
        *(op(f"_sample_{name}", *(x(values=a) for a in arrays), shape=(DRAWS,)) for name, arrays in _ARRAYS.items()),
        op("_sample_multinomial", _chances, shape=(DRAWS,)),
    ),
    "numpy": Graph(
        *(op(f"_npi_{name}", size=(DRAWS,), **given) for name, given in _IN_NUMPY_MODE.items()),
        op("_npi_normal", x(values=np.array([[0], [10]])), loc=None, scale=2, size=(2, DRAWS)),
        numpy_shapes=True,
    ),
}
