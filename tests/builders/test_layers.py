"""Layers: names, scopes and sharing. test_against_nnabla.py compares each layer and its weights with nnabla's."""

import numpy as np
import pytest

import netfmt
from netfmt import Layers, Variable
from tests.builders.oracle import run_in_python
from tests.builders.scripts import runnable

X = Variable((4, 3))
IMAGE = Variable((4, 3, 8, 8))
WORDS = Variable((5, 4, 8))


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


def test_a_dict_holds_parameters_apart_and_they_load_again(tmp_path):
    def build(layers):
        first, second, y = {}, {}, X
        for scope in first, second:
            with layers.parameter_scope("fc", scope):
                y = layers.affine(y, 3, with_bias=False)
        assert list(first) == list(second) == ["fc/affine/W"]
        assert layers.get_parameters() == {}
        return y, [scope["fc/affine/W"].d.tolist() for scope in (first, second)]

    y, weights = build(Layers(0))
    netfmt.save(tmp_path / "net.nnp", runnable({"x": X}, {"y": y}))
    assert weights[0] != weights[1]
    assert build(Layers(1, netfmt.load(tmp_path / "net.nnp").parameters))[1] == weights


def test_fixed_parameters_are_not_trained():
    layers = Layers()
    layers.transformer(WORDS, WORDS, 8, 2, 1, 1, 4, fix_parameters=True)
    layers.min_max_quantized_affine(X, 2, fix_parameters=True)
    layers.svd_affine(X, 2, 1, fix_parameters=True)
    layers.get_parameter_or_create("own", (2,), None, True, False)
    assert layers.get_parameters() == {}


def test_a_parent_is_the_function_as_nnabla_shows_it():
    layers = Layers()
    h = layers.convolution(IMAGE, 2, (1, 1), with_bias=False)
    y = netfmt.functions.max_pooling(h, (2, 2))
    assert IMAGE.parent is None
    assert h.parent.inputs == [IMAGE, layers.get_parameter("conv/W")]
    assert (y.parent.name, y.parent.info.type_name, y.parent.outputs) == ("MaxPooling", "MaxPooling", [y])
    pooling = {"kernel": [2, 2], "stride": [2, 2], "ignore_border": True, "pad": [0, 0], "channel_last": False}
    assert y.parent.info.args == y.parent.arguments == pooling
    assert len({y.parent, y.parent, h.parent}) == 2


def test_synchronized_normalization_has_the_parameters_of_the_plain_one():
    layers = Layers()
    y = layers.sync_batch_normalization(IMAGE, object(), "node", no_bias=True)
    assert (y.parent.name, y.parent.arguments["group"]) == ("SyncBatchNormalization", "node")
    assert [x.name for x in y.parent.inputs[2:]] == ["bn/gamma", "bn/mean", "bn/var"]


def test_a_transformer_drops_out_after_each_step_but_not_inside_attention():
    y = Layers().transformer(WORDS, WORDS, 8, 2, 1, 1, 4, dropout=0.25)
    network = netfmt.builders.network("net", {"y": y}, {"x": WORDS}, variable_batch_size=False)
    assert [f.dropout_param.p for f in network.function if f.type == "Dropout"] == [0.25] * 7


def test_a_cell_starts_again_after_reset_state():
    x = Variable((-1, 3))
    cell = Layers().LSTMCell(-1, 2)
    outputs = {"first": cell(x), "second": cell(x)}
    cell.reset_state()
    model = netfmt.Model()
    netfmt.builders.network("net", {**outputs, "again": cell(x)}, {"x": x}, model=model)
    netfmt.builders.executor("runtime", output=["first", "second", "again"], model=model)
    result = netfmt.run(model, {"x": np.ones((5, 3), np.float32)})
    assert result["first"].tolist() == result["again"].tolist() != result["second"].tolist()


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
        (lambda layers: layers.batch_normalization(X, batch_stat=False, output_stat=True), "needs batch_stat"),
        (lambda layers: layers.sync_batch_normalization(X, None, output_stat=True), "several devices"),
        (lambda layers: layers.layer_normalization(X, param_init={"gama": 1}, no_scale=True, no_bias=True), "gama"),
        (lambda layers: layers.svd_affine(X, 2, 3), "rank of at most 2"),
        (lambda layers: layers.svd_affine(X, 2, 1, uv_init=np.nan), "not finite"),
        (lambda layers: layers.cpd3_convolution(IMAGE, 2, (3, 3), 0), "positive integer"),
        (lambda layers: layers.weight_normalization(X * 2), "needs g_init"),
        (lambda layers: layers.min_max_quantize(X, outputs=[X]), "cannot write into"),
        (lambda layers: layers.multi_head_attention(WORDS, WORDS, WORDS, 3), "3 heads must divide"),
        (lambda layers: layers.multi_head_attention(WORDS, WORDS, WORDS[1:], 2), "value"),
        (lambda layers: layers.multi_head_attention(WORDS, WORDS, WORDS, 2, key_padding_mask=X), "key_padding_mask"),
        (lambda layers: layers.transformer(WORDS, WORDS), "embed_dim, 512"),
        (lambda layers: layers.parameter_scope("a", []).__enter__(), "takes a dict"),
        (lambda layers: layers.set_parameter("a", np.ones(2)), "takes a Variable"),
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
