"""Dropout, augmentation and random numbers. They have the source's distributions, and come from PyTorch's generator."""

from netfmt.formats.torch.members import Sizes
from netfmt.formats.torch.syntax import Snippet, call, shortest
from netfmt.formats.torch.writer import TorchValue, Writer, exports
from netfmt.graph.dims import Shape, size_of

_MODE = Snippet("self.training")


@exports("Dropout")
def dropout(code: Writer, x: TorchValue, *, p: float) -> str:
    return f"{code.layer('nn.Dropout', [shortest(p)], {}, {})}({x})"


@exports("RandomFlip")
def random_flip(code: Writer, x: TorchValue, *, axes: Sizes, base_axis: int) -> str:
    return call("random_flip", x, axes, batch_dims=base_axis, training=_MODE)


@exports("RandomCrop")
def random_crop(code: Writer, x: TorchValue, *, shape: Shape, base_axis: int) -> str:
    return call("random_crop", x, code.sizes(code.shape[base_axis:]), training=_MODE)


def _empty(code: Writer) -> str:
    return call(f"{code.members.anchor(code.dtype)}.new_empty", *code.sizes(code.shape) or [()])


@exports("Rand", ignores="shape")
def uniform(code: Writer, *, low: float, high: float) -> str:
    return call(f"{_empty(code)}.uniform_", code.scalar(low), code.scalar(high))


@exports("Randn", ignores="shape")
def normal(code: Writer, *, mu: float, sigma: float) -> str:
    return call(f"{_empty(code)}.normal_", code.scalar(mu), code.scalar(abs(sigma)))


@exports("Randint", ignores="shape")
def whole(code: Writer, *, low: int, high: int) -> str:
    return call(f"{_empty(code)}.random_", low, high)


def _sampled(code: Writer, distribution: str, *numbers: float) -> str:
    parameters = [code.filled((), number, code.dtype) for number in numbers]
    return call(f"{call(f'torch.distributions.{distribution}', *parameters)}.sample", code.sizes(code.shape))


@exports("RandBinomial", ignores="shape")
def binomial(code: Writer, *, n: int, p: float) -> str:
    return _sampled(code, "Binomial", n, p)


@exports("RandBeta", ignores="shape")
def beta(code: Writer, *, alpha: float, beta: float) -> str:
    return _sampled(code, "Beta", alpha, beta)


@exports("RandGamma", ignores="shape")
def gamma(code: Writer, *, k: float, theta: float) -> str:
    return _sampled(code, "Gamma", k, 1 / theta)


@exports("GammaDraws")
def gamma_draws(code: Writer, shapes: TorchValue) -> str:
    return f"torch.distributions.Gamma({shapes}, 1, validate_args=False).sample()"


@exports("PoissonDraws")
def poisson_draws(code: Writer, rates: TorchValue) -> str:
    return f"torch.poisson({rates})"


@exports("RandomChoice")
def random_choice(code: Writer, x: TorchValue, weights: TorchValue, *, shape: Shape, replace: bool) -> TorchValue:
    rows, count = (size_of(x.shape[:-1]), x.shape[-1]), size_of(shape)
    picks = call("torch.multinomial", code.reshape(weights, rows), code.size(count), replacement=replace)
    return code.reshape(code.let(f"{code.reshape(x, rows)}.gather(1, {picks})", (rows[0], count)), code.shape)
