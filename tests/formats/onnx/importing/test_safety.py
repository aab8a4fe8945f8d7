"""External data, limits and damaged ONNX files."""

import contextlib
import io
import random
import warnings

import numpy as np
import onnx
import pytest

import netfmt
from netfmt import api, errors
from netfmt.formats.onnx.file import _parsed
from netfmt.io.files import Source
from netfmt.io.locations import as_location
from tests.formats.onnx.importing.cases import CASES, END
from tests.support.onnx_graphs import B, graph, node, weights

WEIGHT = weights(3, 4)


@pytest.fixture
def with_data_at(tmp_path):
    """Writes folder/a.onnx, whose weight is at a location. The data is in folder/w.bin and in outside.bin."""
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "folder/w.bin", tmp_path / "outside.bin"):
        path.write_bytes(b"skip" + WEIGHT.tobytes())

    def write(location, offset="4"):
        model = node("MatMul", (B, 3), WEIGHT).model
        (tensor,) = model.graph.initializer
        tensor.ClearField("raw_data")
        tensor.data_location = tensor.EXTERNAL
        for key, value in (("location", str(location)), ("offset", offset)):
            tensor.external_data.add(key=key, value=value)
        (tmp_path / "folder/a.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "folder/a.onnx"

    return write


def test_external_data_is_read(with_data_at):
    np.testing.assert_array_equal(netfmt.load(with_data_at("w.bin")).parameters["in1"], WEIGHT)


@pytest.mark.parametrize("location", ["../outside.bin", "{tmp_path}/outside.bin", "link.bin", "up/outside.bin"])
def test_external_data_stays_inside_the_folder(with_data_at, tmp_path, location):
    (tmp_path / "folder/link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "folder/up").symlink_to(tmp_path)
    path = with_data_at(location.format(tmp_path=tmp_path))
    with pytest.raises(errors.FormatError, match="outside the model's folder"):
        netfmt.load(path)
    assert "outside the model's folder" in api.describe(path).problems[0]


def test_a_constant_node_cannot_reach_outside_either(with_data_at):
    path = with_data_at("../outside.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["in1"], value=model.graph.initializer.pop()))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(errors.FormatError, match="outside the model's folder"):
        netfmt.load(path)


def test_a_model_and_its_data_may_both_be_links_into_one_folder(with_data_at, tmp_path):
    path = with_data_at("w.bin")
    (tmp_path / "snapshot").mkdir()
    for name in ("a.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(path.parent / name)
    np.testing.assert_array_equal(netfmt.load(tmp_path / "snapshot/a.onnx").parameters["in1"], WEIGHT)


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [
        ("gone.bin", "4", "no such file"),
        ("w.bin", "8", "cut short"),
        ("w.bin", "x", "no number"),
        (".", "0", "no such file"),
    ],
)
def test_faulty_external_data(with_data_at, location, offset, message):
    with pytest.raises(errors.FormatError, match=message):
        netfmt.load(with_data_at(location, offset))


def test_external_data_needs_a_path(with_data_at):
    with pytest.raises(errors.UsageError, match="Give the model's path"):
        netfmt.load(io.BytesIO(with_data_at("w.bin").read_bytes()))


_DOUBLING = [f"F{n} (p) => (q) {{ r = local.F{n + 1}(p) q = local.F{n + 1}(r) }}" for n in range(40)]
_LOOP = "y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] w) { w = Neg(v) }>"


_NESTED = """y = Loop(n, go, x) <body = a (int64 i, bool c, float[2] v) => (bool c, float[2] w) {
    w = Loop(n, go, v) <body = b (int64 j, bool d, float[2] p) => (bool d, float[2] q) {
    q = Loop(n, go, p) <body = e (int64 k, bool f, float[2] r) => (bool f, float[2] s) { s = Neg(r) }> }> }>"""
_CHAIN = "c0 = ConstantOfShape(s) " + " ".join(f"c{n + 1} = Add(c{n}, c{n})" for n in range(40))
_GROWING = " ".join(f"c{n + 1} = Concat<axis=0>(c{n}, c{n})" for n in range(40))
_SIX_WAYS = 'm = ConstantOfShape(s) e = Einsum<equation="ab,cd,ef,gh,ij,kl->">(m, m, m, m, m, m) y = Add(x, e)'


@pytest.mark.parametrize(
    "case",
    [
        node("ConstantOfShape", [2**20, 2**20]),
        node("Range", 0, 2**40, 1),
        node("Resize", (1, 1, 2, 2), None, None, [1, 1, 2**40, 2]),
        graph("y = local.F(x)", functions=["F (p) => (q) { q = local.F(p) }"], x=(2,)),
        graph("y = local.F0(x)", functions=_DOUBLING, x=(2,)),
        graph("y = local.F22(x)", functions=_DOUBLING, x=(2,)),
        graph(_LOOP, x=(2,), n=END, go=True),
        graph(_NESTED, x=(2,), n=900, go=True),
        graph(f"{_CHAIN} y = Add(x, c40)", x=(1,), s=[2**26]),
        graph(f"c0 = Shape(x) {_GROWING}", outputs="c40", x=(B, 2)),
        graph(_SIX_WAYS, x=(2,), s=[40, 40]),
        graph("m = ConstantOfShape(s) p = MatMul(m, m) y = Add(x, p)", x=(1,), s=[8000, 8000]),
        graph("m = ConstantOfShape(s) p = Det(m) y = Add(x, p)", x=(1,), s=[8000, 8000]),
        graph("m = ConstantOfShape(s) y = MaxPool<kernel_shape=[999, 999]>(m)", s=[1, 1, 2000, 2000]),
    ],
)
def test_limits(case):
    with pytest.raises(errors.LimitError, match=r"past netfmt's limit"):
        case.imported()


def test_functions_that_double_are_not_inlined_to_describe_or_run_them():
    data = graph("y = local.F10(x)", functions=_DOUBLING, x=(2,)).model.SerializeToString()
    assert "past netfmt's limit" in api.describe(io.BytesIO(data)).problems[0]
    with pytest.raises(errors.LimitError):
        netfmt.run(io.BytesIO(data), {"x": [1, 2]})


def test_describing_a_list_that_doubles_does_not_build_it():
    case = graph(f"c0 = Shape(x) {_GROWING}", outputs="c40", x=(B, 2))
    assert api.describe(io.BytesIO(case.model.SerializeToString())).graphs[0].shapes["c40"] == (2**41,)


def test_a_cut_download_is_named():
    data = CASES["Conv"].model.SerializeToString()
    with pytest.raises(errors.FormatError, match="cut short"):
        netfmt.load(io.BytesIO(data[: len(data) // 2]))


@pytest.mark.parametrize("name", ["Conv uneven", "class token", "scan", "function", "Pad wrap", "MaxPool 4"])
def test_damage_raises_only_our_errors(name):
    data, chance, refused = CASES[name].model.SerializeToString(), random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.randrange(256)
        with warnings.catch_warnings(action="ignore"):
            with contextlib.suppress(netfmt.NetfmtError):
                api.describe(io.BytesIO(damaged))
            try:
                netfmt.load(io.BytesIO(damaged))
            except netfmt.NetfmtError:
                refused += 1
    assert refused


def test_at_a_url_large_weights_are_fetched_only_when_they_are_read():
    fsspec = pytest.importorskip("fsspec")
    arrays = {"small": weights(200), "large": weights(200, 200), "last": weights(200, 300)}
    data = graph(
        "a = Add(x, small) b = MatMul(a, large) y = MatMul(b, last)", x=(B, 200), **arrays
    ).model.SerializeToString()
    files = fsspec.filesystem("memory")
    files.pipe({"onnx/whole.onnx": data, "onnx/cut.onnx": data[:-100_000]})
    try:
        with contextlib.closing(Source.open(as_location("the model", "memory://onnx/whole.onnx"))) as source:
            assert len(_parsed(source)[0].SerializeToString()) < 2000
        parameters = netfmt.load("memory://onnx/whole.onnx").parameters
        for name, array in arrays.items():
            np.testing.assert_array_equal(parameters[name].reshape(array.shape), array)
        with pytest.raises(errors.FormatError, match="cut short"):
            netfmt.load("memory://onnx/cut.onnx")
    finally:
        files.rm("onnx", recursive=True)
