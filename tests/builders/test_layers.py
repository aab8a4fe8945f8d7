"""Layers: names, scopes and sharing. test_against_nnabla.py compares each layer and its weights with nnabla's."""

import numpy as np
import pytest

import netfmt
from netfmt import Layers, Variable
from tests.builders.oracle import run_in_python
from tests.builders.scripts import runnable

X = Variable((4, 3))
IMAGE = Variable((4, 3, 8, 8))


def test_scopes_nest_and_limit_get_parameters():
    layers = Layers()
    with layers.parameter_scope("outer"):
        with layers.parameter_scope("/a/b/"):
            layers.affine(X, 2, name="fc", with_bias=False)
        layers.batch_normalization(X, no_bias=True)
        assert list(layers.get_parameters()) == ["a/b/fc/affine/W", "bn/gamma"]
    layers.prelu(X, name="outer2")
    everything = ["outer/a/b/fc/affine/W", "outer/bn/gamma", "outer/bn/mean", "outer/bn/var", "outer2/prelu/slope"]
    assert list(layers.get_parameters(grad_only=False)) == everything


def test_a_parameter_is_trained_unless_every_use_fixes_it():
    layers = Layers()
    layers.affine(X, 2, name="fixed", fix_parameters=True)
    for fix in (True, False, True):
        layers.affine(X, 2, name="shared", fix_parameters=fix)
    assert list(layers.get_parameters()) == ["shared/affine/W", "shared/affine/b"]


def test_the_seed_decides_the_weights():
    def weight(seed):
        layers = Layers(seed=seed)
        layers.affine(X, 2)
        return layers.get_parameters()["affine/W"].d.tolist()

    assert weight(0) == weight(0) != weight(1)


def test_an_initializer_is_copied():
    layers, zeros = Layers(), np.zeros(2)
    layers.affine(X, 2, w_init=0.5, b_init=zeros)
    zeros += 1
    assert [w.d.tolist() for w in layers.get_parameters().values()] == [[[0.5, 0.5]] * 3, [0, 0]]


def test_batch_normalization_keeps_several_axes(nnabla, tmp_path):
    x, values = Variable((4, 3, 5, 2)), np.random.default_rng(0).standard_normal((6, 3, 5, 2))
    gamma = np.arange(6).reshape(1, 3, 1, 2)
    y = Layers().batch_normalization(x, axes=(1, -1), param_init={"gamma": gamma})
    netfmt.save(tmp_path / "net.nnp", runnable({"x": x}, {"y": y}))
    [result] = run_in_python(nnabla, tmp_path, [(tmp_path / "net.nnp", 6, {"x": values})])
    expected = (values - values.mean((0, 2), keepdims=True)) / np.sqrt(values.var((0, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(result["y"], expected * gamma, atol=1e-4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda layers: [layers.affine(X, n) for n in (2, 5)], r'"affine/W" has shape \(3, 2\).*another name'),
        (lambda layers: layers.affine(np.ones((4, 3)), 2), "takes a Variable, not ndarray"),
        (lambda layers: layers.affine(X, 0), "cannot have shape"),
        (lambda layers: layers.affine(X, 2.5), "cannot have shape"),
        (lambda layers: layers.affine(X, 2, base_axis=2), "there is no axis 2"),
        (lambda layers: layers.affine(Variable((-1, 3)), 2, base_axis=0), "needs numbers for the sizes"),
        (lambda layers: layers.affine(X, 2, w_init=np.ones((2, 3))), r"its initializer gives \(2, 3\)"),
        (lambda layers: layers.affine(X, 2, w_init="glorot"), "must be an array"),
        (lambda layers: layers.convolution(IMAGE, 4, 3), r"such as \(3, 3\)"),
        (lambda layers: layers.convolution(IMAGE, 4, (3, 3), group=2), "3 channels do not divide into 2 groups"),
        (lambda layers: layers.batch_normalization(X, param_init={"gama": 1}), 'Did you mean "gamma"'),
        (lambda layers: layers.layer_normalization(X, output_stat=True), "no output_stat"),
        (lambda layers: layers.affine(X, 2, rng=0), "RandomState"),
        (lambda layers: layers.rnn(X, X), "there is no axis 2"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        mistake(Layers())


def test_a_network_stores_the_initializers_that_a_file_can_describe():
    layers, init = Layers(), netfmt.initializer
    h = layers.affine(X, 2, w_init=init.NormalInitializer(0.5), b_init=init.ConstantInitializer(2), name="a")
    y = layers.affine(h, 2, w_init=init.UniformInitializer((-3, 3)), b_init=init.UniformInitializer((0, 1)), name="b")
    variables = netfmt.builders.network("net", {"y": y}, {"x": X}).variable
    stored = [(v.initializer.type, v.initializer.multiplier) for v in variables if v.type == "Parameter"]
    assert stored == [("Normal", 0.5), ("Constant", 2), ("Uniform", 3), ("", 0)]
