"""Random numbers. They keep their distribution, but each runtime draws its own."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import imports
from netfmt.graph.dims import Dim
from netfmt.graph.variable import Variable


def _seed(seed: float | None) -> int:
    return -1 if seed is None else int(seed) % 2**31


@imports("RandomNormal", "RandomNormalLike", ignores="dtype")
def normal(
    like: Variable | None = None,
    *,
    shape: Sequence[Dim] = (),
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Variable:
    shape = like.shape if like else shape
    return F.randn(mean, scale, shape, _seed(seed)) if scale else F.constant(mean, shape)


@imports("RandomUniform", "RandomUniformLike", ignores="dtype")
def uniform(
    like: Variable | None = None,
    *,
    shape: Sequence[Dim] = (),
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Variable:
    shape = like.shape if like else shape
    return F.rand(low, high, shape, _seed(seed)) if low != high else F.constant(low, shape)


@imports("Bernoulli", ignores="dtype", limit="with no seed")
def bernoulli(chances: Variable, *, seed: float | None = None) -> Variable:
    if seed is not None:
        raise UnsupportedError("its seed asks for draws that no other operator repeats")
    return F.rand(0, 1, chances.shape) < chances
