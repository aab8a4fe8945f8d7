"""Rules that draw random numbers. The results have MXNet's distributions, and come from the target's generator.

Each distribution is one function of a shape and its parameters. `_random_*` takes those as arguments, `_sample_*` as
arrays with a distribution for each element, and NumPy mode as either.
"""

from collections.abc import Callable, Sequence

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports
from netfmt.formats.mxnet.importing.dtypes import cast_to, dtype_named
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build.arithmetic import add, divide, expm1, less, less_equal, multiply, power, subtract, where
from netfmt.graph.build.constants import constant, known_number
from netfmt.graph.build.indexing import take, take_along
from netfmt.graph.build.layout import broadcast_shape, expand, placed, reshape, slice_axis, unsqueeze
from netfmt.graph.build.ranking import top_k
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.dtypes import EXACT_INTEGERS, FLOAT32
from netfmt.graph.lowering.random import gamma_draws, open_uniform, poisson_draws
from netfmt.graph.variable import Variable, cast

Distribution = Callable[..., Variable]


def _uniform(shape: Shape, low: Variable, high: Variable) -> Variable:
    start, end = known_number(low), known_number(high)
    if start is not None and end is not None and start < end:
        return F.rand(start, end, shape)
    return add(multiply(F.rand(0, 1, shape), subtract(high, low)), low)


def _normal(shape: Shape, loc: Variable, scale: Variable) -> Variable:
    mean, deviation = known_number(loc), known_number(scale)
    if mean is not None and deviation:
        return F.randn(mean, deviation, shape)
    return add(multiply(F.randn(0, 1, shape), scale), loc)


def _gamma(shape: Shape, alpha: Variable, beta: Variable) -> Variable:
    """`beta` is the scale."""
    return multiply(gamma_draws(expand(alpha, shape)), beta)


def _standard_exponential(shape: Shape) -> Variable:
    return -F.log(open_uniform(shape))


def _exponential(shape: Shape, lam: Variable) -> Variable:
    return divide(_standard_exponential(shape), lam)


def _poisson(shape: Shape, lam: Variable) -> Variable:
    return poisson_draws(expand(lam, shape))


def _negative_binomial(shape: Shape, k: Variable, p: Variable) -> Variable:
    return poisson_draws(_gamma(shape, k, (1 - p) / p))


def _generalized_negative_binomial(shape: Shape, mu: Variable, alpha: Variable) -> Variable:
    """At an `alpha` of 0, it is Poisson's."""
    is_plain = F.equal_scalar(alpha, 0)
    return poisson_draws(where(is_plain, mu, _gamma(shape, 1 / (alpha + is_plain), multiply(alpha, mu))))


def _logistic(shape: Shape, loc: Variable, scale: Variable) -> Variable:
    u = open_uniform(shape)
    return add(multiply(F.log(u) - F.log(1 - u), scale), loc)


# By name, each with the defaults of its parameters in order.
_CLASSIC: dict[str, tuple[Distribution, dict[str, float]]] = {
    "uniform": (_uniform, {"low": 0, "high": 1}),
    "normal": (_normal, {"loc": 0, "scale": 1}),
    "gamma": (_gamma, {"alpha": 1, "beta": 1}),
    "exponential": (_exponential, {"lam": 1}),
    "poisson": (_poisson, {"lam": 1}),
    "negative_binomial": (_negative_binomial, {"k": 1, "p": 1}),
    "generalized_negative_binomial": (_generalized_negative_binomial, {"mu": 1, "alpha": 1}),
}
_NUMPY: dict[str, tuple[Distribution, str]] = {
    "uniform": (_uniform, "low high"),
    "normal": (_normal, "loc scale"),
    "gamma": (_gamma, "shape scale"),
    "logistic": (_logistic, "loc scale"),
    "gumbel": (
        lambda shape, loc, scale: subtract(loc, multiply(F.log(_standard_exponential(shape)), scale)),
        "loc scale",
    ),
    "exponential": (lambda shape, scale: multiply(_standard_exponential(shape), scale), "scale"),
    "rayleigh": (lambda shape, scale: multiply((_standard_exponential(shape) * 2) ** 0.5, scale), "scale"),
    "weibull": (lambda shape, a: power(_standard_exponential(shape), 1 / a), "a"),
    "pareto": (lambda shape, a: expm1(_exponential(shape, a)), "a"),
    "powerd": (lambda shape, a: power(open_uniform(shape), 1 / a), "a"),
}


def _add_classic(name: str, draw: Distribution, defaults: dict[str, float]) -> None:
    def parameters(node: Node) -> list[Variable]:
        return [constant(node.get(key, float, default)) for key, default in defaults.items()]

    @imports(f"_random_{name}", ignores=" ".join(defaults))
    def from_arguments(*, shape: Ints, dtype: str | None = None, node: Node) -> Variable:
        return cast_to(draw(shape or (1,), *parameters(node)), dtype)

    @imports(f"_random_{name}_like", ignores=" ".join(defaults))
    def like(x: Variable, *, node: Node) -> Variable:
        return cast(draw(x.shape, *parameters(node)), x.dtype)

    @imports(f"_sample_{name}")
    def from_arrays(*arrays: Variable, shape: Ints = (), dtype: str | None = None) -> Variable:
        if len(arrays) != len(defaults):
            raise ShapeError(f"cannot have {len(arrays)} inputs")
        whole = (*arrays[0].shape, *shape)
        return cast_to(draw(whole, *(placed(cast(x, FLOAT32), 0, len(whole)) for x in arrays)), dtype)


def _numpy_parameters(node: Node, keys: Sequence[str], arrays: Sequence[Variable]) -> list[Variable]:
    """An argument that is None stands for the next input."""
    numbers = [node.get(key, float | None) for key in keys]
    if numbers.count(None) != len(arrays):
        raise ShapeError(f"cannot have {len(arrays)} inputs")
    remaining = iter(arrays)
    return [cast(next(remaining), FLOAT32) if number is None else constant(number) for number in numbers]


def _add_numpy(name: str, draw: Distribution, keys: str, suffix: str = "") -> None:
    @imports(f"_npi_{name}{suffix}", ignores=keys)
    def sample(*arrays: Variable, size: Ints | None = None, dtype: str | None = None, node: Node) -> Variable:
        """With the suffix, `size` comes before the shape of the parameters, and does not include it."""
        parameters = _numpy_parameters(node, keys.split(), arrays)
        own = broadcast_shape(*(x.shape for x in parameters))
        return cast_to(draw((*(size or ()), *own) if suffix or size is None else size, *parameters), dtype)


for _name, (_draw, _defaults) in _CLASSIC.items():
    _add_classic(_name, _draw, _defaults)
for _name, (_draw, _keys) in _NUMPY.items():
    _add_numpy(_name, _draw, _keys)
for _name in ("uniform", "normal"):
    _add_numpy(_name, *_NUMPY[_name], suffix="_n")


@imports("_npi_bernoulli", ignores="prob logit")
def bernoulli(
    *arrays: Variable, is_logit: bool, size: Ints | None = None, dtype: str = "float32", node: Node
) -> Variable:
    (given,) = _numpy_parameters(node, ["logit" if is_logit else "prob"], arrays)
    chance = F.sigmoid(given) if is_logit else given
    return cast_to(less(F.rand(0, 1, given.shape if size is None else size), chance), dtype)


@imports("_random_randint", limit=f"at most {EXACT_INTEGERS:,} different values")
def randint(*, low: int, high: int, shape: Ints, dtype: str | None = None, numpy_shapes: bool) -> Variable:
    if high - low > EXACT_INTEGERS:
        raise UnsupportedError(f"it draws from {high - low:,} values, and float32 tells {EXACT_INTEGERS:,} apart")
    steps = F.randint(0, high - low, shape if shape or numpy_shapes else (1,))
    return cast(steps, dtype_named(dtype or "int32"), lossless=True) + low


@imports("_sample_multinomial")
def multinomial(chances: Variable, *, shape: Ints = (), get_prob: bool = False, dtype: str = "int32") -> list[Variable]:
    """What the chances leave of 1 goes to the last class."""
    leading = chances.shape[:-1]
    bounds = unsqueeze(slice_axis(F.cumsum(cast(chances, FLOAT32), -1), -1, 0, -1), [-2])
    classes = F.sum(less_equal(bounds, F.rand(0, 1, (*leading, size_of(shape), 1))), -1)
    results = [cast(classes, dtype_named(dtype), lossless=True), F.log(take_along(chances, classes, -1))]
    return [reshape(y, (*leading, *shape) or (1,)) for y in results[: 1 + get_prob]]


@imports("_shuffle")
def shuffle(x: Variable) -> Variable:
    return take(x, top_k(F.rand(0, 1, x.shape[:1]), x.shape[0], 0)[1], 0, from_end=False)
