"""The figures in a summary."""

import tracemalloc

import numpy as np
import onnx
import pytest

import netfmt
from netfmt import functions as F
from netfmt.model.tensors import LazyTensor
from netfmt.report import inspect
from tests.support.report_models import looped, model_of, training

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")


def test_the_training_set_up():
    summary = inspect(training())
    (optimizer,) = summary.optimizers
    assert (optimizer["type"], optimizer["step"]) == ("Adam", 3)
    assert optimizer["hyperparameters"] == {"alpha": 0.001, "beta1": 0.9, "beta2": 0, "eps": 0}
    assert (summary.datasets[0]["uri"], summary.monitors[0]["name"]) == ("digits.csv", "error")
    assert summary.executors[0]["inputs"][0].shape == ("B", 3)


def test_a_loop_is_listed_once_and_counted_in_full():
    (network,) = inspect(looped()).networks
    assert [layer.title for layer in network.layers] == ["start", "fc", "end"]
    assert (network.parameters, network.multiply_adds) == (5 * 9, 5 * 9)


def test_a_shared_weight_counts_once():
    x, w = netfmt.Variable([2, 3]), netfmt.Variable.from_numpy_array(np.ones((3, 3), np.float32), name="w")
    model = model_of({"x": x}, {"y": F.affine(F.affine(x, w), w)})
    assert [layer.parameters for layer in inspect(model).networks[0].layers] == [9, 0]


# Each count is the values computed (for a deconvolution, consumed) times the products that each takes part in.
COSTS = {
    "grouped": ((4, 8, 8), lambda n, x: n.convolution(x, 6, (3, 3), stride=(2, 2), group=2, name="c"), 54 * 18),
    "depthwise": ((4, 8, 8), lambda n, x: n.depthwise_convolution(x, (3, 3), name="c"), 144 * 9),
    "deconvolution": ((4, 5, 5), lambda n, x: n.deconvolution(x, 6, (2, 2), stride=(2, 2), name="c"), 100 * 24),
    "affine": ((4, 5), lambda n, x: n.affine(x, 7, name="c"), 7 * 20),
    "matmul": ((4, 5), lambda n, x: F.batch_matmul(x, x, transpose_a=True), 25 * 4),
}


@pytest.mark.parametrize("name", ["m.nnp", "m.onnx", "m-symbol.json"])
@pytest.mark.parametrize("case", COSTS)
def test_multiply_adds_agree_in_every_format(case, name, tmp_path):
    shape, build, expected = COSTS[case]
    x = netfmt.Variable([2, *shape])
    netfmt.save(tmp_path / name, model_of({"x": x}, {"y": build(netfmt.Layers(seed=0), x)}))
    assert inspect(tmp_path / name).networks[0].multiply_adds == expected


@pytest.mark.parametrize(
    ("inputs", "node", "expected"),
    [
        ("float[2,3,4] a, float[4,5] b", 'Einsum<equation="...ij,jk->...ik">(a, b)', 2 * 3 * 4 * 5),
        ("float[2,3] a", 'Einsum<equation="ij->ji">(a)', 0),
        ("float[3,3] a", 'Einsum<equation="ij,jk,kl">(a, a, a)', None),
        ("float[1,2,3,4] q, float[1,2,5,4] k, float[1,2,5,6] v", "Attention(q, k, v)", 2 * 3 * 5 * (4 + 6)),
    ],
)
def test_multiply_adds_of_einsum_and_attention(inputs, node, expected, tmp_path):
    if "Attention" in node and not onnx.defs.has("Attention"):
        pytest.skip("this onnx has no Attention")
    header = f'<ir_version: 10, opset_import: ["": {23 if "Attention" in node else 17}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => (float[] y) {{ y = {node} }}")
    onnx.save(model, tmp_path / "m.onnx")
    assert inspect(tmp_path / "m.onnx").networks[0].layers[0].multiply_adds == expected


@pytest.mark.parametrize("name", ["m.nnp", "m.onnx"])
def test_multiply_adds_of_stacked_recurrent_layers(name, tmp_path):
    x, h = netfmt.Variable([7, 2, 3]), netfmt.Variable([2, 2, 2, 5])
    first, rest = (np.ones(shape, np.float32) for shape in ((2, 3, 5, 8), (1, 2, 3, 5, 15)))
    weights = [netfmt.Variable.from_numpy_array(w, name=f"w{w.ndim}") for w in (first, rest)]
    y, _ = F.gru(x, h, *weights, num_layers=2, bidirectional=True, training=False)
    netfmt.save(tmp_path / name, model_of({"x": x, "h": h}, {"y": y}))
    assert inspect(tmp_path / name).networks[0].multiply_adds == 7 * 2 * (first.size + rest.size)


def statistics(array):
    return inspect(netfmt.Model(parameters={"w": array}), weights=True).tensors[0].statistics


def test_statistics_agree_with_numpy_across_pieces():
    finite = np.random.default_rng(0).normal(1000, 2, 600_000).astype(np.float32)
    s = statistics(np.concatenate([finite, np.float32([np.nan, np.inf, -np.inf])]))
    wide = finite.astype(np.float64)
    assert (s.nan, s.inf, s.zeros, s.minimum, s.maximum) == (1, 2, 0, wide.min(), wide.max())
    assert (s.mean, s.deviation) == pytest.approx((wide.mean(), wide.std()))
    assert s.histogram == np.histogram(wide, 12)[0].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("array", "mean", "zeros"),
    [
        (np.zeros((0, 2)), None, 0),
        ([np.nan], None, 0),
        (3.0, 3, 0),
        ([True, False], 0.5, 0.5),
        (np.float16([60000, 60000]), 60000, 0),
        ([-1e308, 1e308], 0, 0),
    ],
)
def test_statistics_of_odd_tensors(array, mean, zeros):
    assert (statistics(array).mean, statistics(array).zeros) == (mean, zeros)


def test_tensors_are_read_only_when_asked_for_and_one_at_a_time():
    reads = []

    def read():
        reads.append(1)
        return np.ones(1 << 21, np.float32)

    tensor = LazyTensor((1 << 21,), np.dtype("float32"), read)
    model = netfmt.Model(parameters={f"{kind}{n}/W": tensor for kind in ("conv", "fc") for n in range(6)})
    inspect(model), repr(model), model._repr_html_()
    assert not reads
    tracemalloc.start()
    inspect(model, weights="conv*")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(reads) == 6 and peak < 3 * tensor.nbytes
