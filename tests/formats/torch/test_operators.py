"""The internal operators, at two sizes of one written module: against ONNX Runtime, and real MXNet."""

import numpy as np
import pytest

import netfmt
from tests.support.onnx_graphs import B, Input, floats, graph, node, weights
from tests.support.recorded_runs import assert_close, record

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")

IMAGE, LINE = (B, 2, "h", "w"), (B, 2, "w")
SIZES = [(2, {"h": 7, "w": 10}), (1, {"h": 12, "w": 5})]


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def whole(dtype, low=-100):
    return Input((B, "w"), dtype, low, 100)


WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "pads": [2, 0, 1, 2]},
    {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [3, 2], "strides": [1, 2], "auto_pad": "SAME_LOWER"},
]
CASES = [
    *(node("MaxPool", IMAGE, **window) for window in WINDOWS),
    *(
        node("AveragePool", IMAGE, count_include_pad=count, opset=19, **window)
        for window in WINDOWS
        for count in (0, 1)
    ),
    node("MaxPool", LINE, kernel_shape=[2], dilations=[2], pads=[1, 1]),
    node("AveragePool", LINE, kernel_shape=[2], dilations=[2], opset=19),
    node("LpPool", LINE, kernel_shape=[3], strides=[2], p=2),
    node("GlobalMaxPool", IMAGE),
    node("Conv", IMAGE, weights(3, 2, 3, 2), weights(3), strides=[2, 2], auto_pad="SAME_UPPER"),
    node("Conv", LINE, weights(2, 1, 3), pads=[2, 0], dilations=[1], group=2),
    node("ConvTranspose", IMAGE, weights(2, 3, 3, 3), weights(3), strides=[2, 2], pads=[0, 1, 1, 0]),
    *(
        node("Resize", IMAGE, None, floats(1, 1, 2, 1.5), mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "asymmetric", "align_corners")
    ),
    node("Resize", (2, 2, "h", "w"), None, None, ints(2, 2, 5, 9), mode="linear"),
    node("TopK", whole("int64"), ints(3), largest=0, outputs=2),
    node("ArgMax", Input((B, "w"), whole=True), axis=1, select_last_index=1),
    node("ReduceMin", IMAGE, ints(1, 3)),
    node("Gather", weights(200, 3), whole("int64")),
    node("Gather", IMAGE, ints([0, -1], [2, 1]), axis=3),
    node("GatherElements", (B, 4), Input((B, 2), "int64", -4, 4), axis=1),
    node("Slice", IMAGE, ints(-2, 1), ints(0, -1), ints(3, 2), ints(-2, 1)),
    node("Pad", IMAGE, ints(0, 0, 1, 2, 0, 0, 2, 1), mode="reflect"),
    node("CumSum", whole("int32"), np.int64(1), exclusive=1, reverse=1),
    *(node(name, whole("int32"), ints(-7, dtype=np.int32)) for name in ("Div", "Mod", "Max", "Mul")),
    node("Mul", whole("uint8", 0), whole("uint8", 0)),
    node("Sub", whole("uint32", 0), whole("uint32", 0)),
    node("BitShift", whole("uint32", 0), ints(28, dtype=np.uint32), direction="LEFT"),
    node("ReduceMean", whole("int32"), ints(1)),
    node("Clip", whole("int64"), np.int64(-3), np.int64(50)),
    node("Round", Input((B, "w"))),
    node("NonZero", Input((B, "w"), whole=True)),
    node("Unique", whole("int64"), sorted=0, outputs=4),
    node("NonMaxSuppression", (B, "w", 4), (B, 2, "w"), ints(3), floats(0.1), floats(-1)),
    node("QuantizeLinear", IMAGE, floats(0.01, 0.1), ints(3, -4, dtype=np.int8)),
    graph("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", x=IMAGE, s=0.01, z=np.uint8(100)),
    node("QuantizeLinear", IMAGE, 2e-5, np.uint16(30000), opset=21),
    graph("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", opset=21, x=IMAGE, s=2**-15, z=np.uint16(30000)),
    node("DequantizeLinear", whole("uint16", 0), 0.5, np.uint16(30000), opset=21),
    graph("m = Less(x, t) i = Cast<to=7>(m) n = Not(m) y = Where(n, i, k)", x=LINE, t=0.5, k=np.int64(2**60 + 1)),
    graph("s = Shape(x) f = Cast<to=1>(s) y = Sqrt(f)", x=IMAGE),
    node(
        "LSTM",
        ("w", B, 3),
        weights(2, 8, 3),
        weights(2, 8, 2),
        weights(2, 16),
        hidden_size=2,
        direction="bidirectional",
        outputs=3,
    ),
    node("GRU", ("w", B, 3), (1, 6, 3), (1, 6, 2), (1, 12), hidden_size=2, linear_before_reset=1, outputs=2),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.model.graph.node[0].op_type)
def test_as_in_onnx_runtime(case, write, in_torch):
    program = case.program(training=True)
    path = write(program)
    for batch, sizes in SIZES:
        feed = case.feed(batch, **sizes)
        found, dtypes = in_torch(
            "outputs = outputs_of(load(path), inputs); result = outputs, [str(y.dtype) for y in outputs]",
            path=path,
            inputs=[feed[name] for name in program.inputs],
        )
        expected = list(case.expected(batch, **sizes).values())
        assert dtypes == [f"torch.{y.dtype}" for y in expected]
        for y, wanted in zip(found, expected, strict=True):
            assert y.shape == wanted.shape
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=2e-5)
            else:
                np.testing.assert_array_equal(y, wanted)


def test_detectors_and_loops_are_as_in_mxnet(mxnet, in_torch, new_path, tmp_path):
    def results(case):
        path = new_path()
        names = [port.name for port in netfmt.convert(case.symbol, path, input_shapes=case.free, check=False).inputs]
        for number, (feed, expected) in enumerate(case.runs):
            found = in_torch("result = outputs_of(load(path), inputs)", path=path, inputs=[feed[x] for x in names])
            for y, wanted in zip(found, expected, strict=True):
                yield f"{case.name}, run {number}", y, wanted

    cases = record(mxnet, "suppression,regions,control", tmp_path)
    assert len(cases) >= 20
    for case in cases.values():
        assert_close(results(case))


def test_a_refusal_names_the_operator_of_the_source(write):
    with pytest.raises(netfmt.UnsupportedError, match=r'1 x BitwiseAnd \("y"\)'):
        write(graph("y = BitwiseAnd(a, b)", a=whole("int64"), b=whole("int64")).program(training=True))
