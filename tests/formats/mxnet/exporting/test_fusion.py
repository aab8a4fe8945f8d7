"""Small graphs that MXNet's default back end gets wrong unless they are written with care, against ONNX Runtime."""

import functools
import itertools

import numpy as np
import pytest

import netfmt
from netfmt import Variable
from netfmt import functions as F
from netfmt.graph.program import Program
from netfmt.message.record import inference_model
from tests.support.in_mxnet import run_all

SIZE = 16  # oneDNN stores channels in blocks of up to 16
RANDOM = np.random.default_rng(0)


def weight(*shape):
    return Variable.from_numpy_array((RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("f"))


def conv(x):
    return F.convolution(x, weight(SIZE, SIZE, *[3] * (x.ndim - 2)), weight(SIZE), pad=[1] * (x.ndim - 2))


def dense(x):
    return F.affine(x, weight(SIZE, SIZE), weight(SIZE))


def norm(x, axis=1):
    shape = [size if at == axis else 1 for at, size in enumerate(x.shape)]
    variance = Variable.from_numpy_array(RANDOM.uniform(0.5, 2, shape).astype("f"))
    return F.batch_normalization(x, weight(*shape), weight(*shape), weight(*shape), variance, [axis], batch_stat=False)


def then(*steps):
    return lambda x: functools.reduce(lambda y, step: step(y), steps, x)


def residual(branch, shortcut_first):
    return lambda x: x + branch(x) if shortcut_first else branch(x) + x


IMAGE, VOLUME, MATRIX = (2, SIZE, 4, SIZE), (2, SIZE, 2, 3, 4), (SIZE, SIZE)
GRAPHS = {
    "copies in a row": (IMAGE, then(conv, F.identity, F.identity, F.identity, conv)),
    "an output that is also used": (IMAGE, then(conv, lambda y: [y, F.relu(norm(y))])),
    "a convolution added to itself": (IMAGE, then(conv, lambda y: y + y)),
    "normalisation along the width": (IMAGE, then(conv, lambda y: norm(y, axis=3))),
    "softmax along the width": (IMAGE, then(conv, F.softmax)),
    "a reshaped volume": (VOLUME, then(conv, lambda y: F.tanh(y.reshape((-1, 4))).reshape(VOLUME))),
    "seven axes": (IMAGE, then(lambda x: x.reshape((2, 4, 4, 2, 2, 4, 4)), lambda y: F.concatenate(y, -y, axis=3))),
    "a gate after a dense layer": (MATRIX, then(dense, lambda y: F.sigmoid(y) * y + F.tanh(y))),
    "a dense weight from the input": (MATRIX, lambda x: F.affine(x, F.tanh(x))),
    "a kernel from the input": (IMAGE, lambda x: F.convolution(x, x[:, :, :3, :3] * 0.1)),
}
STEMS = {"conv": conv, "conv norm": then(conv, norm), "conv relu": then(conv, F.relu)}
BRANCHES = {
    "conv": conv,
    "conv norm": then(conv, norm),
    "relu conv relu conv": then(F.relu, conv, F.relu, conv),
    "norm relu conv relu conv": then(norm, F.relu, conv, F.relu, conv),
}
for stem, branch, shortcut_first in itertools.product(STEMS, BRANCHES, (True, False)):
    block = residual(BRANCHES[branch], shortcut_first)
    name = f"{stem}, then blocks of {branch}, shortcut {'first' if shortcut_first else 'last'}"
    GRAPHS[name] = (IMAGE, then(STEMS[stem], block, block, block, F.relu))


def job(shape, build):
    x = Variable(shape)
    outputs = y if isinstance(y := build(x), list) else [y]
    program = Program({"x": x}, {f"y{at}": y for at, y in enumerate(outputs)})
    return inference_model(program), {"x": RANDOM.standard_normal(shape).astype("f")}


@pytest.fixture(scope="module")
def jobs():
    return {name: job(*graph) for name, graph in GRAPHS.items()}


@pytest.fixture(scope="module")
def results(jobs, mxnet, tmp_path_factory):
    return run_all(mxnet, tmp_path_factory.mktemp("fusion"), jobs)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_default_back_end_gives_the_true_values(name, jobs, results):
    assert not isinstance(results[name], str), results[name]
    expected = list(netfmt.run(*jobs[name]).values())
    for outputs in results[name].values():
        for got, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)
