"""Finding a checkpoint's files, matching keys to the graph, describing, merging and writing."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pytest

import netfmt
from netfmt.api import describe
from tests.support.mxnet_cases import batch_norm, dense
from tests.support.mxnet_graphs import B, Graph, label, op, params_bytes, w, x

SHAPES = {"data": (1, 2)}
ONES = np.ones((3, 2), np.float32)


def network(prefix=""):
    return Graph(dense(x(B, 2, name="data"), w(3, 2, name=f"{prefix}dense0_weight"), name="fc"))


def weight_of(model):
    (weight,) = model.parameters.values()
    return weight[0, 0]


def bundle(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def with_arrays(graph, arrays):
    return [io.BytesIO(json.dumps(graph.symbol).encode()), io.BytesIO(params_bytes(arrays))]


@pytest.fixture
def epochs(tmp_path):
    """A symbol file, beside epochs whose weights all equal their number."""
    path = network().save(tmp_path, "a[1]")
    for epoch in (0, 9999, 10000):
        (tmp_path / f"a[1]-{epoch:04d}.params").write_bytes(params_bytes({"arg:dense0_weight": ONES * epoch}))
    (tmp_path / "a[1]-b-20000.params").write_bytes(b"of another model")
    return path


def test_epochs(epochs):
    params = epochs.with_name("a[1]-9999.params")
    assert weight_of(netfmt.load(epochs, input_shapes=SHAPES)) == 10000
    assert weight_of(netfmt.load(epochs, input_shapes=SHAPES, epoch=0)) == 0
    assert weight_of(netfmt.load([params, epochs], input_shapes=SHAPES)) == 9999
    with pytest.raises(netfmt.UsageError, match=r"no a\[1\]-0007.params.*0, 9999, 10000"):
        netfmt.load(epochs, input_shapes=SHAPES, epoch=7)


def test_a_params_file_brings_its_symbol_only_when_asked_about_a_graph(epochs):
    params = epochs.with_name("a[1]-9999.params")
    assert not netfmt.load(params).proto.network
    assert netfmt.run(netfmt.load(params, input_shapes=SHAPES), {"data": [[1, 1]]})["fc_output"].max() == 19998
    epochs.unlink()
    with pytest.raises(netfmt.UsageError, match="no graph"):
        netfmt.load(params, input_shapes=SHAPES)


def test_weights_from_a_file_of_another_format(epochs, tmp_path):
    np.savez(tmp_path / "w.npz", dense0_weight=ONES * 5)
    assert weight_of(netfmt.load([epochs, tmp_path / "w.npz"], input_shapes=SHAPES)) == 5


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def files_of(graph, prefix):
    return {
        f"{prefix}-symbol.json": json.dumps(graph.symbol).encode(),
        f"{prefix}-0000.params": params_bytes(graph.weights),
    }


@pytest.mark.parametrize(
    "wrap", [lambda data: data, lambda data: bundle({"notes": b"", "model_algo-1": data})], ids=["zip", "tar"]
)
def test_a_zip_of_symbol_and_params(wrap):
    members = {"__MACOSX/a/._net-symbol.json": b"\0", "a/manifest.json": b"{}", **files_of(network(), "a/net")}
    model = netfmt.load(io.BytesIO(wrap(zipped(members))), input_shapes=SHAPES)
    assert weight_of(model) == network().weights["dense0_weight"][0, 0]


def test_the_bare_names_of_a_factorization_machine():
    files = files_of(network(), "net")
    members = {"symbol.json": files["net-symbol.json"], "params": files["net-0000.params"], "meta.json": b"{}"}
    model = netfmt.load(io.BytesIO(bundle({"model_algo-1": zipped(members)})), input_shapes=SHAPES)
    assert weight_of(model) == network().weights["dense0_weight"][0, 0]


def test_a_damaged_zip_member_is_noticed():
    data = bytearray(zipped(files_of(network(), "net")))
    data[60] ^= 1
    with pytest.raises(netfmt.FormatError, match="damaged"):
        netfmt.load(io.BytesIO(data), input_shapes=SHAPES)


def test_a_model_server_archive_tells_its_input_shape():
    signature = {"inputs": [{"data_name": "data", "data_shape": [0, 1, 2]}], "input_type": "image/jpeg"}
    members = {"MAR-INF/MANIFEST.json": "{}", "signature.json": json.dumps(signature), "service.py": "raise SystemExit"}
    model = netfmt.load(io.BytesIO(zipped(members | files_of(network(), "net"))))
    assert model.proto.network[0].variable[0].shape.dim == [-1, 1, 2]


def test_a_long_chain_of_extended_tar_headers():
    header = tarfile.TarInfo("extension")
    header.type = tarfile.XHDTYPE
    with pytest.raises(netfmt.FormatError):
        netfmt.load(io.BytesIO(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT) * 1500)))


@pytest.fixture
def predictor(tmp_path):
    """The files of a GluonTS predictor, whose network does not read its second input."""
    graph = Graph(dense(op("elemwise_add", x(B, 2, name="data0"), x(B, 2, name="data2")), w(3, 2)))
    names = {"input_names": ["past_target", "feat_static_cat", "past_observed_values"]}
    files = {"parameters.json": json.dumps(names).encode(), **files_of(graph, "prediction_net")}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    return files


def test_a_gluonts_predictor_names_its_inputs(predictor, tmp_path):
    for source in tmp_path, io.BytesIO(bundle(predictor)):
        assert describe(source).graphs[0].inputs == ["past_target", "past_observed_values"]
    own = netfmt.load(tmp_path / "prediction_net-symbol.json", input_shapes={"data0": (1, 2), "data2": (1, 2)})
    assert [each.variable_name for each in own.proto.executor[0].data_variable] == ["data0", "data2"]


def test_a_gluonts_predictor_with_no_symbol_gets_the_call_that_writes_one(predictor, tmp_path):
    (tmp_path / "prediction_net-symbol.json").rename(tmp_path / "prediction_net-network.json")
    members = {
        "prediction_net-network.json": b"{}",
        "prediction_net-0000.params": predictor["prediction_net-0000.params"],
    }
    for source in tmp_path, io.BytesIO(bundle(members)):
        with pytest.raises(netfmt.UsageError, match=r"as_symbol_block_predictor\(dataset"):
            netfmt.load(source)


def test_saved_parameters_pair_by_order_as_gluon_loads_them(mxnet, tmp_path):
    mxnet.run(
        """
        import mxnet as mx, numpy as np
        from mxnet.gluon import nn, rnn
        from mxnet.gluon.model_zoo.vision import BasicBlockV1, BasicBlockV2

        net = nn.HybridSequential()
        with net.name_scope():  # a shortcut is made after the layers that it runs beside
            net.add(BasicBlockV1(3, 1, True), BasicBlockV2(3, 1, True), nn.HybridLambda(lambda F, x: x.mean(axis=3)))
            net.add(rnn.GRU(2, 2, layout="NTC", bidirectional=True, input_size=4), nn.Dense(2))
        net.initialize()
        net.hybridize()
        x = mx.nd.random.normal(shape=(2, 3, 4, 4))
        net(x)
        for parameter in net.collect_params().values():
            parameter.set_data(mx.nd.random.uniform(0.05, 0.3, parameter.shape))
        np.savez("run.npz", x=x.asnumpy(), y=net(x).asnumpy())
        net.export("net")
        net.save_parameters("net-0000.params")
        """,
        cwd=tmp_path,
    )
    run, shapes = np.load(tmp_path / "run.npz"), {"data": (2, 3, 4, 4)}
    with pytest.raises(netfmt.GraphError, match="--pair-by-order"):
        netfmt.load(tmp_path / "net-symbol.json", input_shapes=shapes)
    with pytest.warns(netfmt.NetfmtWarning, match=r"conv2_weight <- 0.downsample.0.weight \(3, 3, 1, 1\)"):
        model = netfmt.load(tmp_path / "net-symbol.json", input_shapes=shapes, pair_by_order=True)
    np.testing.assert_allclose(*netfmt.run(model, {"data": run["x"]}).values(), run["y"], rtol=1e-4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"0.weight": ONES, "1.weight": ONES}, "the graph has 1 and the file 2"),
        ({"0.weight": ONES.T}, r"has shape \(2, 3\)"),
    ],
)
def test_pairing_by_order_needs_equal_kinds_and_shapes(arrays, message):
    graph = Graph(dense(x(B, 2, name="data"), w(3, 2, name="dense0_weight", __shape__=(3, 0))))
    with pytest.raises(netfmt.GraphError, match=message):
        netfmt.load(with_arrays(graph, arrays), input_shapes=SHAPES, pair_by_order=True)


def test_two_symbols(epochs):
    with pytest.raises(netfmt.UsageError, match="each hold a graph"):
        netfmt.load([epochs, epochs])


SAGEMAKER = {
    "./._model-symbol.json": b"\0\5\x16\7",
    "./model-symbol.json": json.dumps(network().symbol).encode(),
    "./model-0001.params": params_bytes({"arg:dense0_weight": ONES}),
    "./model-0002.params": params_bytes({"arg:dense0_weight": ONES * 2}),
    "./model-shapes.json": b'[{"name": "data", "shape": [4, 2]}]',
    "../hyperparams.json": b"{}",
}


def test_sagemaker_archive(tmp_path):
    path = tmp_path / "model.tar.gz"
    path.write_bytes(bundle(SAGEMAKER))
    assert weight_of(netfmt.load(path)) == 2
    assert weight_of(netfmt.load(path, epoch=1)) == 1
    assert describe(path).graphs[0].shapes["data"] == (4, 2)
    assert describe(path, input_shapes=SHAPES).graphs[0].shapes["data"] == (1, 2)
    assert list(tmp_path.iterdir()) == [path]


def test_sagemakers_own_algorithms_use_another_prefix():
    members = {name.replace("model-", "image-classification-"): data for name, data in SAGEMAKER.items()}
    members["./model-shapes.json"] = members.pop("./image-classification-shapes.json")
    assert describe(io.BytesIO(bundle(members))).graphs[0].shapes["data"] == (4, 2)


def huge_member(kind):
    member = tarfile.TarInfo("model-0000.params")
    member.size, member.type = 7 << 30, kind
    return gzip.compress(member.tobuf())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bundle(SAGEMAKER)[:-20], "damaged"),
        (bundle(SAGEMAKER)[:-8] + bytes(8), "damaged"),
        (bundle({"model.pt": b"x"}), "holds no MXNet"),
        (bundle({**SAGEMAKER, "b-symbol.json": SAGEMAKER["./model-symbol.json"]}), "one model"),
        (bundle({**SAGEMAKER, "./model-shapes.json": b"[1]"}), 'each with a "name"'),
        (huge_member(tarfile.REGTYPE), "limit"),
        (huge_member(tarfile.GNUTYPE_LONGNAME), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(data, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        netfmt.load(io.BytesIO(data))


@pytest.mark.parametrize("key", ["dense0_weight", "sequential3_dense0_weight", "arg:other_dense0_weight"])
def test_keys_with_another_gluon_prefix(key):
    with pytest.warns(netfmt.NetfmtWarning, match='start with "net0_"'):
        model = netfmt.load(with_arrays(network("net0_"), {key: ONES}), input_shapes=SHAPES)
    assert list(model.parameters) == ["net0_dense0_weight"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            ["0.weight"],
            r'0 matched; 1 missing \("dense0_weight"\); 1 unused \("0.weight"\).*save_parameters.*export\(\)',
        ),
        (["dense1_weight"], "saved with this symbol"),
        ([], "Give its .params file"),
    ],
)
def test_keys_that_do_not_fit(keys, message):
    with pytest.raises(netfmt.GraphError, match=message):
        netfmt.load(with_arrays(network(), dict.fromkeys(keys, ONES)), input_shapes=SHAPES)


@pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")
def test_recurrent_weights_that_were_saved_gate_by_gate(mxnet, tmp_path):
    mxnet.run(
        """
        import mxnet as mx, numpy as np

        cells = [mx.rnn.LSTMCell(2), mx.rnn.GRUCell(2), mx.rnn.FusedRNNCell(2, 2, bidirectional=True, prefix="a_")]
        cells += [mx.rnn.FusedRNNCell(2, mode=mode) for mode in ("gru", "rnn_tanh")]
        data = mx.sym.var("data")
        symbol = mx.sym.Group([cell.unroll(3, data, layout="TNC", merge_outputs=True)[0] for cell in cells])
        shapes = symbol.infer_shape(data=(3, 2, 4))[0]
        values = {name: mx.nd.random.normal(shape=shape) for name, shape in zip(symbol.list_arguments(), shapes)}
        outputs = [y.asnumpy() for y in symbol.eval(**values)]
        np.savez("expected.npz", values.pop("data").asnumpy(), *outputs)
        mx.rnn.save_rnn_checkpoint(cells, "net", 0, symbol, values, {})
        """,
        cwd=tmp_path,
    )
    with np.load(tmp_path / "expected.npz") as stored:
        data, *expected = stored.values()
    outputs = netfmt.run(netfmt.load(tmp_path / "net-symbol.json", input_shapes={"data": (3, -1, 4)}), {"data": data})
    for found, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("last_gate", [{}, {"l0_i2h_o_weight": ONES.T}], ids=["absent", "misshapen"])
def test_gates_that_make_no_weight_stay_apart(last_gate):
    graph = Graph(dense(x(B, 2, name="data"), w(3, 2, name="l0_i2h_weight")))
    arrays = {"l0_i2h_r_weight": ONES[:1], "l0_i2h_z_weight": ONES[:1], **last_gate}
    with pytest.raises(netfmt.GraphError, match=r'1 missing \("l0_i2h_weight"\); . unused'):
        netfmt.load(with_arrays(graph, arrays), input_shapes=SHAPES)


def test_real_mxnet_checks_warp_ctc_and_a_sum_of_squares(mxnet, tmp_path):
    scores = op("broadcast_add", x(B, 3, name="data"), op("_square_sum", w(1, 4), axis=1, keepdims=True))
    graph = Graph(op("WarpCTC", scores, label("label"), input_length=1, label_length=1))
    conversion = netfmt.convert(
        graph.save(tmp_path), tmp_path / "net.onnx", input_shapes=graph.shapes, reference=mxnet.python
    )
    assert conversion.check.largest_error < 1e-5


def test_real_mxnet_checks_a_graph_whose_labels_are_reshaped(mxnet, tmp_path):
    labels = op("Reshape", label("softmax_label"), shape=(-1,))
    path = Graph(op("SoftmaxOutput", dense(x(B, 2, name="data"), w(3, 2)), labels)).save(tmp_path)
    conversion = netfmt.convert(path, tmp_path / "net.onnx", input_shapes=SHAPES, reference=mxnet.python)
    assert conversion.check.largest_error < 1e-5


def test_unused_arrays_are_reported():
    with pytest.warns(netfmt.NetfmtWarning, match='"fc7_weight"'):
        netfmt.load(with_arrays(network(), {"dense0_weight": ONES, "fc7_weight": ONES}), input_shapes=SHAPES)


def test_a_stored_batch_does_not_hide_the_input():
    arrays = {"arg:dense0_weight": ONES, "arg:data": ONES}
    assert list(netfmt.load(with_arrays(network(), arrays), input_shapes=SHAPES).parameters) == ["dense0_weight"]
    with pytest.warns(netfmt.NetfmtWarning, match="data=-1,2"):
        netfmt.load(with_arrays(network(), arrays))


def test_stored_inputs_of_other_names_are_pointed_out():
    graph = Graph(dense(w(1, 2, name="noise"), w(3, 2)))
    with pytest.warns(netfmt.NetfmtWarning, match='no inputs.*values for "noise"'):
        netfmt.load(with_arrays(graph, graph.weights))


def test_describing_needs_no_shapes_weights_or_rules():
    features = op("Convolution", x(name="data"), w(name="k"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    graph = Graph(op("SoftmaxOutput", op("Custom", features, w(name="c_bias"), name="odd"), label("y"), name="out"))
    text = json.dumps(graph.symbol).encode()
    (outline,) = describe(io.BytesIO(text)).graphs
    assert (outline.inputs, outline.weights, outline.outputs) == (["data"], ["k", "c_bias"], ["out_output"])
    assert [layer.type for layer in outline.layers] == ["Convolution", "Custom", "SoftmaxOutput"]
    (outline,) = describe(io.BytesIO(text), input_shapes={"data": (-1, 3, 8, 8)}).graphs
    assert outline.shapes == {"data": ("B", 3, 8, 8), "k": (4, 3, 3, 3), "conv_output": ("B", 4, 6, 6)}


def test_a_size_left_open_is_described_as_unknown():
    text = json.dumps(Graph(op("_zeros", shape=(2, 0), name="state")).symbol).encode()
    assert describe(io.BytesIO(text)).graphs[0].shapes == {"state_output": (2, "?")}


def test_a_misshapen_weight_is_a_problem():
    (problem,) = describe(with_arrays(network(), {"dense0_weight": ONES.T}), input_shapes=SHAPES).problems
    assert '"dense0_weight" has shape (2, 3), but an input of shape (1, 2) needs (3, 2)' in problem


@pytest.fixture
def to_merge(tmp_path):
    graph = Graph(batch_norm(dense(dense(x(1, 2, name="data"), w(2, 2, name="a")), w(2, 2, name="b")), 2))
    graph.save(tmp_path, "vgg", 10)
    files = {
        "pretrained": ("vgg-0010.params", {"arg:a": ONES, "arg:b": ONES, "arg:data": ONES, "arg:fc8": ONES}),
        "args": ("style_args.nd", {"b": ONES * 2, "n5": ONES, "n6": ONES, "data": ONES}),
        "auxs": ("style_auxs.nd", {"n7": ONES * 3, "n8": ONES * 4}),
    }
    for name, arrays in files.values():
        (tmp_path / name).write_bytes(params_bytes(arrays))
    return {role: tmp_path / name for role, (name, _) in files.items()}


@pytest.mark.filterwarnings("error")
def test_merging(to_merge, tmp_path):
    symbol, params = netfmt.merge_checkpoint(tmp_path / "out-symbol.json", **to_merge, inputs="data", epoch=3)
    assert symbol.read_bytes() == (tmp_path / "vgg-symbol.json").read_bytes()
    assert params.name == "out-0003.params"
    factors = {"arg:a": 1, "arg:b": 2, "arg:n5": 1, "arg:n6": 1, "aux:n7": 3, "aux:n8": 4}
    assert params.read_bytes() == params_bytes({key: ONES * factor for key, factor in factors.items()})


@pytest.mark.parametrize(("roles", "names"), [(["pretrained"], "a b"), (["args", "auxs"], "b n5 n6 n7 n8")])
def test_merging_one_source(to_merge, tmp_path, roles, names):
    files = {role: to_merge[role] for role in roles}
    with pytest.warns(netfmt.NetfmtWarning, match="no file has values"):
        _, params = netfmt.merge_checkpoint(tmp_path / "out-symbol.json", tmp_path / "vgg-symbol.json", **files)
    assert list(netfmt.load(params).parameters) == names.split()


def test_merging_warns_of_a_misspelt_input(to_merge, tmp_path):
    with pytest.warns(netfmt.NetfmtWarning, match='no input "nose"'):
        netfmt.merge_checkpoint(tmp_path / "out-symbol.json", **to_merge, inputs=["data", "nose"])


def test_merging_refuses(to_merge, tmp_path):
    destination = tmp_path / "out-symbol.json"
    with pytest.raises(netfmt.UsageError, match="nothing to merge"):
        netfmt.merge_checkpoint(destination)
    with pytest.raises(netfmt.UsageError, match="symbol file"):
        netfmt.merge_checkpoint(destination, args=to_merge["args"])
    with pytest.raises(netfmt.UsageError, match='Did you mean "data"'):
        netfmt.merge_checkpoint(destination, **to_merge, inputs=["date"])
    assert not destination.exists()


def test_saving_replaces_both_files_or_neither(epochs, tmp_path):
    model = netfmt.load(epochs, input_shapes=SHAPES)
    written = netfmt.save(tmp_path / "out-symbol.json", model, epoch=12)
    assert [path.name for path in written] == ["out-symbol.json", "out-0012.params"]
    with pytest.warns(netfmt.NetfmtWarning, match="out-0012.params is of a later epoch"):
        netfmt.save(tmp_path / "out-symbol.json", model)
    (tmp_path / "blocked-symbol.json").mkdir()
    with pytest.raises(netfmt.FileError):
        netfmt.save(tmp_path / "blocked-symbol.json", model)
    assert not (tmp_path / "blocked-0000.params").exists()
