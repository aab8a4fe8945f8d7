"""Imported networks in real nnabla, loaded as people load them: by NnpLoader, which takes every tensor for a weight."""

import itertools
import json

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.graph.build import arithmetic
from netfmt.graph.build.constants import constant, size_as_value
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, parameter
from netfmt.message.record import inference_model

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

RUN = """
import json, sys, numpy as np, nnabla as nn
from nnabla.utils.nnp_graph import NnpLoader
loader, results = NnpLoader("net.nnp"), []
for feed in json.loads(sys.argv[1]):
    net = loader.get_network("main", batch_size=len(feed))
    net.inputs["x"].d = feed
    y = net.outputs["y"]
    y.forward()
    for weight in nn.get_parameters().values():
        weight.grad.zero()
    if y.need_grad:
        y.backward()
    results.append([y.d.tolist(), {name: float(abs(w.g).sum()) for name, w in nn.get_parameters().items()}])
print(json.dumps(results))
"""
VALUES = np.float32([-np.inf, -3e38, -1, 0, 1e-40, 1, 3e38, np.inf, np.nan])
PAIRS = np.array(list(itertools.product(VALUES, VALUES)))
COMPARISONS = "greater greater_equal less less_equal equal not_equal logical_and logical_or logical_xor".split()  # noqa: SIM905


@pytest.fixture
def in_nnabla(nnabla, tmp_path):
    def run(x, y, *feeds):
        netfmt.save(tmp_path / "net.nnp", inference_model(Program({"x": x}, {"y": y}), is_foreign=True))
        return json.loads(nnabla.run(RUN, json.dumps([feed.tolist() for feed in feeds]), cwd=tmp_path).splitlines()[-1])

    return run


def test_comparisons_keep_their_values_and_let_the_gradient_by(in_nnabla):
    x = Variable((-1, 2))
    scaled = x * parameter(np.ones((1, 2), "f"), "scale", need_grad=True)
    a, b = scaled[:, :1], scaled[:, 1:]
    columns = [getattr(F, name)(a, b) for name in COMPARISONS] + [F.isnan(a), F.isinf(a), F.logical_not(a), a >= 1]
    [(y, _)] = in_nnabla(x, F.concatenate(*columns, axis=1), PAIRS)
    a, b = PAIRS.T
    expected = [getattr(np, name)(a, b) for name in COMPARISONS] + [np.isnan(a), np.isinf(a), a == 0, a >= 1]
    np.testing.assert_array_equal(y, np.transpose(expected))


def test_constants_get_no_gradient_and_may_be_indices(in_nnabla):
    x, table = Variable((-1, 2)), parameter(np.ones((3, 2), "f"), "table", need_grad=True)
    y = (x + F.sum(F.embed(constant([[0, 2]], "ids"), table), 1)) * constant([[2, 3]], "mask")
    [(y, gradients)] = in_nnabla(x, y, np.ones((1, 2)))
    assert (y, gradients) == ([[6, 9]], {"table": 10, "ids": 0, "mask": 0})


def test_a_count_of_the_batch_follows_a_loader_that_is_used_again(in_nnabla):
    x = Variable((-1, 1))
    results = in_nnabla(x, arithmetic.divide(x, size_as_value(x.shape[0])), np.ones((2, 1)), np.ones((4, 1)))
    assert [y[0] for y, _ in results] == [[0.5], [0.25]]


def test_a_pale_image_is_normalized(in_nnabla):
    x, image = Variable((-1, 4, 50)), (1000 + np.random.default_rng(0).normal(0, 0.1, (1, 4, 50))).astype("f")
    results = F.instance_normalization(x), F.layer_normalization(x), F.group_normalization(x, num_groups=2)
    [(y, _)] = in_nnabla(x, F.concatenate(*results, axis=0), image)
    for result, groups in zip(y, (4, 1, 2)):
        rows = image.astype(float).reshape(groups, -1)
        expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
        np.testing.assert_allclose(result, expected.reshape(4, 50), atol=1e-3)


def test_a_constant_can_be_divided_for_its_remainder(in_nnabla):
    x = Variable((-1, 2))
    [(y, _)] = in_nnabla(x, F.mod2(F.constant(7, (1,)).reshape((1, 1)), x), np.float32([[2, 4]]))
    assert y == [[1, 3]]
