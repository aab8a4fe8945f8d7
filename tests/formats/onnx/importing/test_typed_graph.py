"""What nnabla cannot hold comes through all the same: free sizes, dtypes, shapes that follow the data, and training."""

import numpy as np
import pytest

from netfmt import errors
from netfmt.graph.dims import size_text
from tests.formats.onnx.importing.cases import END, bools, ints
from tests.support.onnx_graphs import B, Input, assert_same, floats, graph, node, run_in_onnx_runtime, weights
from tests.support.onnx_running import checked, dimensions, operators

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")

IMAGE, STEPS = (B, 4, "h", "w"), ("h", B, 2)
_SIZES = "s = Shape(x) h = Gather(s, two) w = Gather(s, three)"
_NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3}


def on_sizes(nodes, outputs="y", opset=18, **operands):
    return graph(f"{_SIZES} {nodes}", opset, outputs, x=IMAGE, **_NUMBERS, **operands)


def lstm(*extra, **attributes):
    return node("LSTM", STEPS, weights(1, 12, 2), weights(1, 12, 3), *extra, outputs=3, hidden_size=3, **attributes)


# These must come out as netfmt's own operators, which other targets have too.
FREE = {
    "Conv same": node("Conv", IMAGE, weights(2, 4, 3, 2), auto_pad="SAME_LOWER", strides=[2, 3]),
    "ConvTranspose same": node("ConvTranspose", IMAGE, weights(4, 1, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    "MaxPool ceil": node("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 3], ceil_mode=1),
    "AveragePool same": node("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    "GlobalMaxPool": node("GlobalMaxPool", IMAGE),
    "DepthToSpace": node("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    "Resize by a fraction": node("Resize", IMAGE, None, floats(1, 1, 1.5, 0.75), mode="linear"),
    "Resize 10": node("Resize", IMAGE, floats(1, 1, 0.5, 2), opset=10),
    "GridSample": node("GridSample", IMAGE, (B, "w", 3, 2)),
    "Pad wrap": node("Pad", IMAGE, [2, 1, 0, 3], None, [-1, 2], opset=19, mode="wrap"),
    "Slice backward": node("Slice", IMAGE, [-7, -1], [-END, 1], [2, 3], [-2, -1]),
    "Split unevenly": node("Split", IMAGE, outputs=2, axis=2, num_outputs=2),
    "Trilu": node("Trilu", IMAGE, 1),
    "LSTM": lstm(),
    "LSTM reverse": lstm(direction="reverse"),
    "position table": graph(
        "n = Shape<start=1>(x) p = Slice(t, zero, n) y = Add(x, p)", x=(B, "h"), t=weights(32), zero=[0]
    ),
    "range down": on_sizes("m = Neg(two) y = Range(h, three, m)"),
    "range of floats": on_sizes("f = Cast<to=1>(w) y = Range(a, f, b)", a=0.0, b=1.0),
    "padding to a multiple": on_sizes(
        "n = Neg(w) r = Mod(n, three) u = Unsqueeze(r, first) p = Concat<axis=0>(first, u) y = Pad(x, p, , last)",
        first=[0],
        last=[-1],
    ),
    "size through floats": graph(
        "s = Shape<start=2>(x) f = Cast<to=1>(s) m = Mul(f, c) d = Div(m, k) r = Ceil(d) i = Cast<to=7>(r) "
        "n = Shape<end=2>(x) t = Concat<axis=0>(n, i) y = Resize(x, , , t)",
        x=IMAGE,
        c=2.5,
        k=3.0,
    ),
    "division toward zero": on_sizes("d = Sub(h, w) y = Div(d, two) z = Mod<fmod=1>(d, three)", "y z"),
    "comparison of sizes": on_sizes("c = Less(h, w) y = Where(c, h, one)"),
    "expand after a crop": graph(
        "c = Conv(x, k) s = Shape(c) e = Equal(s, minus) t = Where(e, one, s) y = Expand(b, t)",
        x=IMAGE,
        k=weights(1, 4, 3, 3),
        b=weights(1),
        minus=-1,
        one=1,
    ),
    "scan": graph(
        """y, z = Scan(s, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = b (float[?, ?] p, float[?, ?] v) => (float[?, ?] q, float[?, ?] o) { q = Add(p, v) o = Mul(q, s) }>""",
        outputs="y z",
        s=(B, 2),
        x=STEPS,
    ),
    "long scan": graph(
        """y, z = Scan(s, x) <num_scan_inputs = 1,
        body = b (float[?] p, float[?] v) => (float[?] q, float[?] o) { q = Max(p, v) o = Tanh(q) }>""",
        outputs="y z",
        s=(B,),
        x=(20000, B),
    ),
    "loop over a size": graph(
        """s = Shape(x) n = Gather(s, zero) y, z = Loop(n, go, a) <
        body = b (int64 i, bool c, float[?, ?] p) => (bool d, float[?, ?] q, float[?, ?] o) {
        d = Identity(c) v = Gather(x, i) m = MatMul(p, k) q = Add(m, v) o = Tanh(q) }>""",
        outputs="y z",
        x=STEPS,
        a=(B, 2),
        k=weights(2, 2),
        zero=0,
        go=True,
    ),
    "NonZero": node("NonZero", bools(B, "h")),
    "Unique": node("Unique", ints(B, "h"), outputs=4, sorted=0),
    "Compress": node("Compress", (B, "h"), bools("h"), axis=1),
    "NonMaxSuppression": node("NonMaxSuppression", (B, "h", 4), (B, 2, "h"), [3], floats(0.1), floats(-1)),
    "low bits": node("BitwiseAnd", ints(B, "h", low=-(2**50), high=2**50), 1023),
}
# These have no form but ONNX's own.
KEPT = {
    "Reshape": graph("m = Mul(n, zero) t = Add(m, k) y = Reshape(x, t)", x=IMAGE, n=ints(2), zero=0, k=[2, -1]),
    "Slice": node("Slice", IMAGE, ints(1, low=0, high=3), [END], [2]),
    "TopK": node("TopK", IMAGE, ints(1, low=1, high=4), outputs=2),
    "ReduceSum": node("ReduceSum", IMAGE, ints(1, low=0, high=4)),
    "BitwiseXor": node("BitwiseXor", *[ints(B, "h", low=-(2**50), high=2**50)] * 2),
    "ScatterND": node("ScatterND", STEPS, [[2], [0]], (2, B, 2)),
    "LSTM with lengths": lstm(None, ints(B, dtype="int32", low=1, high=4)),
    "root of a size": on_sizes(
        "f = Cast<to=1>(h) r = Sqrt(f) i = Cast<to=7>(r) u = Unsqueeze(i, first) y = ConstantOfShape(u)", first=[0]
    ),
    "as many as the data says": graph(
        "p = NonZero(x) n = Shape<start=1>(p) y = ConstantOfShape(n) z = Add(n, n)", outputs="y z", x=bools(B, "h")
    ),
    "MatMulInteger": node("MatMulInteger", Input((B, 9000), "uint8", 250, 256), np.full((9000, 2), 127, np.uint8)),
}


def assert_exact(results, expected):
    assert_same(results, expected)
    for name, want in expected.items():
        assert results[name].dtype == want.dtype
        assert want.dtype.kind == "f" or np.array_equal(results[name], want)


@pytest.mark.parametrize("name", FREE | KEPT)
def test_one_import_serves_every_size(name):
    case = (FREE | KEPT)[name]
    program = case.program()
    assert any(call.type == "SourceNode" for call in program.calls) == (name in KEPT)
    model = checked(program)
    for batch, h, w in (1, 5, 12), (3, 10, 7), (2, 9, 4):
        assert_exact(run_in_onnx_runtime(model, case.feed(batch, h=h, w=w)), case.expected(batch, h=h, w=w))


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        (("batch_size", "past + 1", "2*rows"), None, ["batch_size", "past + 1", "2*rows"]),
        (("N", "length", 3), (-1, "steps", 3), ["N", "steps", 3]),
        ((None, None, 3), None, ["batch", "in0_1", 3]),
        (("steps", "batch", "B"), None, ["steps", "batch", "B"]),
    ],
)
def test_sizes_keep_their_names(declared, given, expected):
    model = checked(node("Relu", declared).program(input_shapes=given and {"in0": given}))
    assert dimensions(model.graph.input[0]) == dimensions(model.graph.output[0]) == expected


def test_inputs_that_lead_with_different_names_stay_apart():
    (y,) = node("Concat", ("n", 3), ("m", 3), axis=0).program().outputs.values()
    assert size_text(y.shape[0]) == "batch + m"
    with pytest.warns(errors.NetfmtWarning, match='"n", "m" all become the batch'):
        node("Add", ("n", 3), ("m", 3)).imported()


@pytest.mark.parametrize(
    "case",
    [
        graph("m = Mul(x, k) y = Mod(m, p)", x=ints(B, 4, low=10**8, high=10**9), k=1000003, p=2**31 - 1),
        node("ArgMin", ints(B, 9, low=2**40, high=2**40 + 9), axis=1),
        node("Clip", ints(B, 9, low=2**40, high=2**40 + 9), 2**40 + 3),
        node("Pad", ints(B, 2), [0, 1, 0, 0], 2**60 + 1),
        node("Pow", ints(B, 4, low=10**6, high=10**7), 2.0),
        graph("d = Sub(x, k) y = Cast<to=1>(d)", x=Input((B, 4), "float64", 1e12, 1e12 + 1), k=np.array(1e12)),
    ],
)
def test_wide_values_lose_no_digit(case):
    assert_exact(run_in_onnx_runtime(checked(case.program()), case.feed(2)), case.expected(2))


def test_a_shape_with_one_computed_size_keeps_the_others():
    nodes = "b = Shape<end=1>(x) t = Concat<axis=0>(b, n, four) y = Reshape(x, t)"
    (y,) = graph(nodes, x=(B, 8), n=ints(1), four=[4]).program().outputs.values()
    assert list(map(size_text, y.shape)) == ["batch", "?", "4"]


def test_a_nan_spoils_its_whole_norm():
    model = checked(node("LpNormalization", (2, 2)).program())
    (y,) = run_in_onnx_runtime(model, {"in0": np.float32([[np.nan, 1], [0, 0]])}).values()
    np.testing.assert_array_equal(y, [[np.nan, np.nan], [0, 0]])


def test_a_quantized_constant_saturates_and_a_quantized_weight_stays_one():
    nodes = "q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = Add(x, d)"
    case = graph(nodes, x=(3,), w=floats(1e10, -1e10, 0.3), s=0.1, z=np.int8(0))
    model = checked(case.program())
    assert_same(run_in_onnx_runtime(model, case.feed(1)), case.expected(1))
    assert "DequantizeLinear" in operators(model)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (node("Slice", (5,), [-1], [END], [0], [-1]), "runs back to the start"),
        (graph("s = Slice(w, a, e, z, a) y = Add(x, s)", x=(1,), w=weights(5), a=[-1], e=[END], z=[0]), "runs back"),
        (node("Conv", (1, 1, 8), weights(1, 1, 1), auto_pad="SAME_UPPER", strides=[4]), "SAME padding"),
        (node("Conv", (1, 1, "w"), weights(1, 1, 1), auto_pad="SAME_LOWER", strides=[4]), "SAME padding"),
        (node("MaxPool", (1, 1, 6), kernel_shape=[2], dilations=[2], auto_pad="SAME_LOWER"), "dilated pooling"),
        (node("Resize", (1, 1, 4, 3), None, floats(1, 1, 2, 1.1), mode="cubic", antialias=1), "copies the input"),
        (node("Resize", (1, 1, 5, 5), None, floats(1, 1, 1.1, 1.1), mode="linear"), "copies the input"),
    ],
)
def test_what_runtimes_read_differently_is_refused(case, message):
    with pytest.raises(errors.UnsupportedError, match=message):
        case.program()


def test_random_numbers_keep_their_distribution():
    nodes = "y = RandomNormalLike<mean=3.0, scale=0.5>(x) z = Bernoulli(x)"
    case = graph(nodes, outputs="y z", x=Input((B, 100), low=0.2, high=0.2))
    with pytest.warns(errors.NetfmtWarning, match="random"):
        y, z = run_in_onnx_runtime(checked(case.program()), case.feed(400)).values()
    assert (y.mean(), y.std(), z.mean()) == pytest.approx((3, 0.5, 0.2), abs=0.02)


def test_for_training_weights_stay_named_and_constants_are_frozen():
    case = graph(
        """g = Gemm<transB=1>(x, w, b) n = BatchNormalization<momentum=0.75>(g, gamma, beta, mean, variance)
        d = Dropout(n, ratio) m = Add(d, mask) k = Mul(m, keep) s = Mul(k, scale) y = Clip(s, low)""",
        x=(2, 3),
        w=weights(2, 3),
        **dict.fromkeys(("b", "gamma", "beta", "mean", "variance"), weights(2) + 2),
        ratio=0.25,
        mask=np.float32([[0, -np.inf], [0, 0]]),
        keep=np.float32([[1, 0], [1, 1]]),
        scale=0.5,
        low=floats(0.1),
    )
    program = case.program(training=True)
    assert {x.name for x in program.parameters if x.need_grad} == {"w", "b", "gamma", "beta"}
    arguments = {call.type: call.arguments for call in program.calls}
    assert (arguments["BatchNormalization"]["decay_rate"], arguments["Dropout"]["p"]) == (0.75, 0.25)
    assert "Dropout" not in {call.type for call in case.program().calls}


def test_a_buffer_of_pytorch_is_frozen():
    case = graph("a = Mul(x, scale) y = Mul(a, frequencies)", x=(2, 3), scale=weights(3), frequencies=weights(3))
    for name, kind in ("scale", "PARAMETER"), ("frequencies", "BUFFER"):
        notes = case.model.graph.value_info.add(name=name).metadata_props
        notes.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
    assert [x.name for x in case.program(training=True).parameters if x.need_grad] == ["scale"]


def test_layers_that_keep_the_size_of_their_export_are_named():
    case = graph(
        """blocks = Reshape(x, tiles) rows = Reshape(x, pairs) big = Resize(x, , , sizes) twice = Resize(x, , scales)
        mean = AveragePool<kernel_shape=[4, 4]>(x) half = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)""",
        outputs="blocks rows big twice mean half",
        x=(1, 2, 4, 4),
        tiles=[-1, 2, 4, 4],
        pairs=[1, -1, 2],
        sizes=[1, 2, 8, 8],
        scales=floats(1, 1, 2, 2),
    )
    for shape in (1, 2, 8, 8), (1, 2, "height", "width"):
        with pytest.warns(errors.NetfmtWarning, match=': "blocks", "big", "mean" kept the sizes'):
            case.program(input_shapes={"x": shape})
    case.program(input_shapes={"x": (1, 2, 4, 4)})


def test_a_refusal_names_the_sources_operator_once():
    case = node("NonMaxSuppression", (1, 3, 4), (1, 1, 3), [2], floats(0.5))
    with pytest.raises(errors.UnsupportedError) as refusal:
        case.imported()
    assert [each[:2] for each in refusal.value.nodes] == [("NonMaxSuppression", "out0")]
