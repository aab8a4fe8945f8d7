"""Sorts, roundings and random draws magnify any difference. Right conversions still pass, and wrong ones fail."""

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.conversion.checking.values import order_alike
from netfmt.graph.program import rewrite
from netfmt.graph.variable import Variable, apply
from tests.support.report_models import model_of
from tests.support.small_models import save_mxnet, save_onnx

IN_STAGES = "compared ahead of each"


def changing(call_type, change):
    """A change to a Program, which passes the first result of each such call through `change`."""

    def replace(call, inputs):
        if call.type != call_type:
            return None
        first, *rest = apply(call.type, inputs, call.arguments)
        return [change(first), *rest]

    return lambda program: rewrite(program, replace)


def last_bits(y):
    """What another framework's rounding might do."""
    signs = np.random.default_rng(0).choice([-1, 1], [size if isinstance(size, int) else 1 for size in y.shape])
    return y * Variable.from_numpy_array(np.float32(1 + 1e-6 * signs))


@pytest.fixture
def ranking(folder):
    """The scores are all near 1, so their order hangs on their last bits."""
    nodes = "h = Mul(x, tiny) s = Cos(h) best, y = TopK(s, k)"
    save_onnx(
        "a.onnx", f"g (float[N,50] x) => (int64[N,9] y) <float tiny = {{0.003}}, int64[1] k = {{9}}> {{ {nodes} }}"
    )


@pytest.mark.parametrize("target", ["b.onnx", "b.nnp", "b-symbol.json"])
@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_near_equal_scores_may_come_in_another_order(ranking, miswrite, target):
    miswrite(changing("Cos", last_bits))
    assert IN_STAGES in netfmt.convert("a.onnx", target).check.summary


def test_wrong_scores_fail_ahead_of_the_sort(ranking, miswrite):
    miswrite(changing("Cos", lambda y: last_bits(y) * 1.01))
    with pytest.raises(netfmt.MismatchError, match=r'value "s" is off.*first layer that differs is Cos'):
        netfmt.convert("a.onnx", "b.onnx")


def test_a_wrong_sort_fails_on_the_same_scores(ranking, miswrite):
    miswrite(changing("Cos", last_bits))
    miswrite(lambda y: F.flip(y, [1]), "y")
    with pytest.raises(netfmt.MismatchError, match='output "y" is off'):
        netfmt.convert("a.onnx", "b.onnx")


def test_real_mxnet_goes_on_from_the_results_boxes(folder, miswrite, mxnet):
    corners = np.arange(40)[:, None] + [0, 0, 0.5, 0.5]
    nodes = [
        ("null", "data", [], {}),
        ("null", "boxes", [], {}),
        ("_mul_scalar", "small", ["data"], {"scalar": "0.003"}),
        ("cos", "scores", ["small"], {}),
        ("Concat", "rows", ["scores", "boxes"], {"dim": "2", "num_args": "2"}),
        ("_contrib_box_nms", "nms", ["rows"], {"coord_start": "1", "score_index": "0"}),
    ]
    save_mxnet("a", nodes, {"arg:boxes": np.float32([corners])})
    miswrite(changing("Cos", last_bits))
    check = netfmt.convert("a-symbol.json", "a.onnx", input_shapes={"data": (1, 40, 1)}, reference=mxnet.python).check
    assert IN_STAGES in check.summary


def test_real_nnabla_goes_on_from_the_results_scores(folder, miswrite, nnabla):
    x = netfmt.Variable([2, 50])
    netfmt.save("a.nnp", model_of({"x": x}, {"y": F.max(F.cos(x * 0.003), 1, only_index=True)}))
    miswrite(changing("Cos", last_bits))
    assert IN_STAGES in netfmt.convert("a.nnp", "a.onnx", reference=nnabla.python).check.summary


@pytest.mark.parametrize(("shift", "is_right"), [(1e-3, True), (0.5, False)])
def test_a_few_roundings_may_flip(folder, miswrite, shift, is_right):
    nodes = "h = Sin(x) q = QuantizeLinear(h, step, zero) y = DequantizeLinear(q, step, zero)"
    save_onnx(
        "a.onnx", f"g (float[N,5000] x) => (float[N,5000] y) <float step = {{0.02}}, int8 zero = {{0}}> {{ {nodes} }}"
    )

    def replace(call, inputs):
        return (
            apply(call.type, [inputs[0] + 0.02 * shift, *inputs[1:]], call.arguments)
            if call.type == "Quantize"
            else None
        )

    miswrite(lambda program: rewrite(program, replace))
    if is_right:
        assert IN_STAGES in netfmt.convert("a.onnx", "b.onnx").check.summary
    else:
        with pytest.raises(netfmt.MismatchError, match='value "q"'):
            netfmt.convert("a.onnx", "b.onnx")


@pytest.fixture
def sampling(folder):
    nodes = "s = Cos(x) n = RandomNormalLike(x) m = Mul(n, s) y = Sin(m)"
    save_onnx("a.onnx", f"g (float[N,2000] x) => (float[N,2000] y) {{ {nodes} }}")


def test_a_random_network_is_compared_on_the_same_draws(sampling):
    check = netfmt.convert("a.onnx", "b.onnx").check
    assert "random draw" in check.summary
    assert check.largest_error < 1e-6


@pytest.mark.parametrize(
    ("call_type", "message"), [("Randn", "another distribution"), ("Cos", "is off"), ("Sin", "is off")]
)
def test_a_wrong_random_network_fails(sampling, miswrite, call_type, message):
    miswrite(changing(call_type, lambda y: y * 2))
    with pytest.raises(netfmt.MismatchError, match=message):
        netfmt.convert("a.onnx", "b.onnx")


def test_equal_scores_may_come_in_any_order_in_mxnet(folder, mxnet):
    nodes = [("null", "data", [], {}), ("relu", "scores", ["data"], {}), ("argsort", "order", ["scores"], {})]
    save_mxnet("a", nodes)
    check = netfmt.convert("a-symbol.json", "a.onnx", input_shapes={"data": (2, 99)}, reference=mxnet.python).check
    assert IN_STAGES in check.summary


@pytest.mark.parametrize(
    ("got", "is_alike"), [([1, 0, 2], True), ([0, 0, 2], False), ([0, 2, 1], False), ([0, 1, 3], False)]
)
def test_which_orders_are_alike(got, is_alike):
    assert order_alike(np.array([5, 5, 7]), np.arange(3), np.array(got), 0) == is_alike


def test_a_network_that_mxnet_quantized_is_compared_in_stages(folder, miswrite, mxnet):
    mxnet.run("""
        import mxnet as mx
        from mxnet.contrib.quantization import quantize_net
        mx.random.seed(0)
        net = mx.gluon.nn.HybridSequential()
        net.add(*(mx.gluon.nn.Conv2D(8, 3, activation="relu") for _ in range(3)))
        net.initialize(mx.init.Xavier())
        x = mx.nd.random.normal(shape=(2, 3, 32, 32))
        samples = mx.io.NDArrayIter(x, batch_size=2)
        net = quantize_net(net, calib_mode="naive", calib_data=samples, quantized_dtype="auto")
        net.hybridize()
        net(x)
        net.export("a")
    """)

    def replace(call, inputs):
        return (
            apply(call.type, [inputs[0] * (1 + 1e-4), *inputs[1:]], call.arguments) if call.type == "Quantize" else None
        )

    miswrite(lambda program: rewrite(program, replace))
    check = netfmt.convert(
        "a-symbol.json", "a.onnx", input_shapes={"data": (1, 3, 32, 32)}, reference=mxnet.python
    ).check
    assert IN_STAGES in check.summary
