"""What `netfmt convert` can change on the way, and whole folders."""

import json
import os
import re
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import netfmt
from netfmt import functions as F
from tests.support.report_models import model_of
from tests.support.small_models import save_onnx

X = {"x": np.random.default_rng(0).random((3, 1, 28, 28), np.float32)}


def outputs_of(path):
    return next(iter(netfmt.run(netfmt.load(path), X).values()))


@pytest.fixture
def graph_and_weights(folder):
    model = netfmt.load("lenet.nnp")
    netfmt.save("net.nntxt", model, include_params=False)
    netfmt.save("w.safetensors", netfmt.Model(parameters={f"module.{k}": w for k, w in model.parameters.items()}))


def test_weights_go_into_a_graph_once_their_names_fit(command, folder, graph_and_weights):
    assert 'Unused: "module.conv1/conv/W"' in command("convert net.nntxt w.safetensors out.nnp", status=2)
    preview = command("convert net.nntxt w.safetensors out.nnp --strip-prefix module. --dry-run")
    assert ["module.fc2/affine/b", "fc2/affine/b"] in [line.split() for line in preview.splitlines()]
    assert not (folder / "out.nnp").exists()
    command("convert net.nntxt w.safetensors out.nnp --strip-prefix module.")
    np.testing.assert_array_equal(outputs_of("out.nnp"), outputs_of("lenet.nnp"))


def test_a_rename_reaches_the_graph(command):
    command("convert lenet.nnp out.nnp --rename fc=dense")
    assert "dense1/affine/W" in netfmt.load("out.nnp").parameters
    np.testing.assert_array_equal(outputs_of("out.nnp"), outputs_of("lenet.nnp"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("out.nnp --rename fc1=fc2", "would be named"),
        ("out.nnp --rename nothing=x", 'no weight has "nothing"'),
        ("out.nnp --strip-prefix module.", "no weight starts with"),
        ("out.nnp --opset 17", "only an ONNX file"),
        ("out.onnx --executor runtim", 'Did you mean "runtime"'),
        ("out.onnx --outputs z", 'no variable "z"'),
        ("out.onnx --batch-size 0", "at least 1"),
        ("out.onnx --epoch 3", "only an MXNet checkpoint"),
        ("out.onnx --jobs 2", "--jobs is for a folder"),
        ("out.onnx --outputs ,", "one or more names"),
        ("out.onnx --no-check --reference python", "cannot go with --no-check"),
        ("out.npz --batch-size 2", "has no batch size"),
        ("out-symbol.json --dtype float16", "in float32"),
        ("out.onnx --quantize fixed8", "--quantize is only for .nnb files"),
        ("out.onnx --pair-by-order", "--pair-by-order is only for MXNet files"),
        ("out.onnx --encoding zlib", "the encoding must be"),
        ("out.onnx --tolerance nan", "the tolerance must be"),
        ("out.npz --optimize", "no network for --optimize"),
        ("out.pt", ".safetensors"),
        ("nowhere/out.nnp", "nowhere/out.nnp: No such file"),
    ],
)
def test_a_bad_request_is_one_line_and_writes_nothing(command, folder, flags, message):
    (line,) = command(f"convert lenet.nnp {flags}", status=2).splitlines()
    assert message in line
    assert [path.name for path in folder.iterdir()] == ["lenet.nnp"]


def test_a_cast_keeps_integers_and_refuses_an_overflow(command):
    np.savez("w.npz", w=np.float32([[1, 2], [3, 4]]).T, steps=np.int64([7]))
    command("convert w.npz w.safetensors --dtype float16")
    stored = netfmt.load("w.safetensors").parameters
    assert (stored["w"].dtype, stored["steps"].dtype, stored["w"].tolist()) == ("float16", "int64", [[1, 3], [2, 4]])
    np.savez("big.npz", w=np.float32([1e6]))
    assert "too large for float16" in command("convert big.npz big.nnp --dtype float16", status=2)


def test_deploying_drops_training_and_attaches_metadata(command):
    model = netfmt.load("lenet.nnp")
    training = model.proto.network.add(name="training")
    training.variable.add(name="head", type="Parameter").shape.dim.append(1)
    model.parameters["head"] = np.ones(1, np.float32)
    model.proto.optimizer.add(name="opt", network_name="training").solver.type = "Sgd"
    model.solver_states["opt"] = {"head": netfmt.SolverState(3)}
    netfmt.save("training.nnp", model)
    command("convert training.nnp out.nnp --deploy --batch-size 16 --metadata licence=MIT")
    deployed = netfmt.load("out.nnp")
    assert [(network.name, network.batch_size) for network in deployed.proto.network] == [("lenet", 16)]
    assert (list(deployed.proto.optimizer), deployed.solver_states, deployed.metadata) == ([], {}, {"licence": "MIT"})
    assert list(deployed.parameters) == list(netfmt.load("lenet.nnp").parameters)


@pytest.mark.parametrize(("flags", "batch"), [("", ""), ("--batch-size 8", 8)])
def test_the_batch_is_symbolic_unless_it_is_set(command, flags, batch):
    command(f"convert lenet.nnp out.onnx {flags}")
    (x,) = onnx.load("out.onnx").graph.input
    assert (x.name, x.type.tensor_type.shape.dim[0].dim_value or "") == ("x", batch)


@pytest.mark.parametrize("ending", [".nnp", ".onnx"])
def test_two_halves_of_a_cut_network_make_the_whole(command, ending):
    middle = netfmt.load("lenet.nnp").proto.network[0].function[2].output[0]
    command(f"convert lenet.nnp head{ending} --outputs {middle}")
    command(f"convert lenet.nnp tail{ending} --inputs {middle}")
    y = netfmt.run(netfmt.load(f"tail{ending}"), {middle: outputs_of(f"head{ending}")})["y"]
    np.testing.assert_allclose(y, outputs_of("lenet.nnp"), atol=1e-6)


def test_converting_a_file_onto_itself_keeps_its_permissions(command, folder):
    (folder / "lenet.nnp").chmod(0o600)
    command("convert lenet.nnp lenet.nnp --metadata a=b")
    assert netfmt.load("lenet.nnp").metadata == {"a": "b"}
    assert (folder / "lenet.nnp").stat().st_mode & 0o777 == 0o600


def test_a_folder_goes_on_past_failures(command, folder):
    (folder / "models/deep").mkdir(parents=True)
    shutil.copy("lenet.nnp", "models/deep/a.NNP")
    shutil.copy("lenet.nnp", "models/b.nnp")
    netfmt.save("models/b.protobuf", netfmt.load("lenet.nnp"))
    (folder / "models/broken.nnp").write_text("<html>")
    (folder / "models/notes.txt").write_text("not a model")
    printed = command("convert models out --to onnx --jobs 2", status=2)
    assert "3 of 4 models converted, 1 failed" in printed
    assert "broken.nnp: is an HTML" in printed
    written = sorted(path.relative_to(folder / "out").as_posix() for path in (folder / "out").rglob("*.onnx"))
    assert written == ["b.nnp.onnx", "b.protobuf.onnx", "deep/a.onnx"]


def test_the_report_as_json(command):
    report = json.loads(command("convert lenet.nnp m-symbol.json --epoch 7 --json"))
    assert report["files"] == ["m-symbol.json", "m-0007.params"]
    assert report["check"]["largest_error"] is None


def test_a_forgotten_target_does_not_empty_the_weights(command, folder, graph_and_weights):
    assert "The last name is the target" in command("convert net.nntxt w.safetensors", status=2)
    assert len(netfmt.load("w.safetensors").parameters) == 8


def test_float16_halves_an_onnx_file(command, folder):
    command("convert lenet.nnp full.onnx")
    assert "largest error" in command("convert full.onnx half.onnx --dtype float16")
    assert (folder / "half.onnx").stat().st_size < 0.55 * (folder / "full.onnx").stat().st_size
    np.testing.assert_allclose(outputs_of("half.onnx"), outputs_of("lenet.nnp"), atol=1e-3)


@pytest.mark.parametrize("source", ["fixed.nnp", "fixed.onnx"])
def test_a_fixed_batch_can_be_changed(command, source):
    x = netfmt.Variable([1, 4])
    model = model_of({"x": x}, {"y": F.softmax(x, axis=1)})
    netfmt.save("variable.nnp", model)
    command(f"convert variable.nnp {source} --input-shape x=1,4")
    assert "was fixed at 1" in command(f"convert {source} out.onnx --batch-size 3")
    np.testing.assert_allclose(netfmt.run("out.onnx", {"x": np.ones((3, 4))})["y"], np.full((3, 4), 0.25))


def test_a_batch_that_a_reshape_holds_on_to_is_refused(command):
    command("convert lenet.nnp fixed.onnx --batch-size 1")
    assert "cannot be set to 3: Reshape" in command("convert fixed.onnx out.nnp --batch-size 3", status=2)


def test_a_batch_that_the_outputs_do_not_follow_is_refused(command):
    x = netfmt.Variable([2, 3])
    netfmt.save("sum.onnx", model_of({"x": x}, {"y": F.sum(x, axis=0)}), batch_size=2)
    assert 'output "y" would go from' in command("convert sum.onnx out.nnp --batch-size 4", status=2)


def test_inputs_of_another_batch_are_no_mismatch(command):
    command("convert lenet.nnp lenet.onnx")
    np.save("x.npy", X["x"])
    assert "has shape (3, 1, 28, 28)" in command("convert lenet.onnx out.onnx -i x=x.npy --batch-size 2", status=2)
    assert "at batch 3" in command("convert lenet.onnx out.nnp -i x=x.npy --batch-size 2")  # only its default


def test_a_cut_is_made_in_the_chosen_executors_network(command):
    x = netfmt.Variable([2, 3])
    other = model_of({"x": x}, {"a,b": F.relu(x), "c": F.tanh(x), "d": F.exp(x)})
    other.proto.network[0].name = other.proto.executor[0].network_name = other.proto.executor[0].name = "other"
    model = netfmt.load("lenet.nnp")
    model.proto.MergeFrom(other.proto)
    netfmt.save("two.nnp", model)
    command(r"convert two.nnp out.onnx --executor other --outputs a\,b --outputs c")
    assert [y.name for y in onnx.load("out.onnx").graph.output] == ["a,b", "c"]


def test_a_later_epoch_beside_the_target_is_a_warning(command):
    command("convert lenet.nnp m-symbol.json --epoch 7")
    assert "m-0007.params is of a later epoch" in command("convert lenet.nnp m-symbol.json")


def test_a_params_file_brings_its_symbol_where_a_graph_is_needed(command, graph_and_weights):
    command("convert lenet.nnp m-symbol.json")
    command("convert m-0000.params out.onnx")
    np.testing.assert_allclose(outputs_of("out.onnx"), outputs_of("lenet.nnp"), atol=1e-6)
    netfmt.save("m-0000.params", netfmt.Model(parameters=netfmt.load("lenet.nnp").parameters))
    model = netfmt.load(["net.nntxt", "m-0000.params"], input_shapes={"x": (3, 1, 28, 28)})
    assert model.proto.network[0].name == "lenet"


def test_nothing_is_published_unless_everything_can_be(command, folder):
    (folder / "m-symbol.json").mkdir()
    assert "cannot be replaced" in command("convert lenet.nnp m-symbol.json", status=2)
    assert sorted(path.name for path in folder.iterdir()) == ["lenet.nnp", "m-symbol.json"]


@pytest.mark.parametrize(("source", "layer"), [("lenet.nnp", "conv2"), ("lenet.onnx", "Convolution_1")])
def test_a_cut_takes_the_layer_names_that_inspect_shows(command, source, layer):
    command("convert lenet.nnp lenet.onnx")
    assert layer in command(f"inspect {source}")
    command(f"convert {source} head.onnx --outputs {layer}")
    np.savez("x.npz", **X)
    assert outputs_of("head.onnx").shape == (3, 16, 8, 8)
    assert "(3, 16, 8, 8)" in command(f"run {source} -i x.npz --outputs {layer}")


def test_the_arrays_of_a_checkpoint_keep_their_roles(command, folder):
    command("convert lenet.nnp m-symbol.json")
    command("convert m-symbol.json copy.params")
    assert (folder / "copy.params").read_bytes() == (folder / "m-0000.params").read_bytes()


@pytest.mark.parametrize("flags", ["--strip-prefix net_", "--rename net_="])
@pytest.mark.parametrize("middle", ["a.params", "a.safetensors"])
def test_a_renamed_auxiliary_state_stays_one(command, folder, flags, middle):
    netfmt.save("m.params", netfmt.Model(parameters={"arg:net_gamma": np.ones(2), "aux:net_mean": np.ones(2)}))
    command(f"convert m.params {middle} {flags}")
    command(f"convert {middle} out.params")
    assert re.findall(rb"a(?:rg|ux):[a-z_]+", (folder / "out.params").read_bytes()) == [b"arg:gamma", b"aux:mean"]


@pytest.mark.parametrize("target", ["b.onnx", "b.nnp"])
def test_float16_leaves_a_table_of_integers_alone(command, target):
    weights = "int64[3] t = {70001, 2049, 5}, float[3] w = {0.1, 0.2, 0.3}"
    nodes = "y = Gather(t, x) z = Gather(w, x)"
    save_onnx("a.onnx", f"g (int64[N] x) => (int64[N] y, float[N] z) <{weights}> {{ {nodes} }}")
    command(f"convert a.onnx {target} --dtype float16")
    outputs = netfmt.run(target, {"x": [0, 1]})
    assert outputs["y"].tolist() == [70001, 2049]
    assert outputs["z"].tolist() == np.float16([0.1, 0.2]).tolist()


@pytest.mark.parametrize("target", ["a.onnx", "a.nnp", "a.safetensors"])
def test_float16_says_what_it_flushes_to_zero(command, target):
    assert "flushes" not in command(f"convert lenet.nnp {target} --dtype float16")
    model = netfmt.load("lenet.nnp")
    model.parameters["fc2/affine/b"] = np.float32([1e-9] * 5 + [0] + [1e-3] * 4)
    netfmt.save("small.nnp", model)
    printed = command(f"convert small.nnp {target} --dtype float16")
    assert 'float16 flushes 5 small values to zero, in "fc2/affine/b". That is 50%' in printed


def test_float16_says_that_it_rounds_whole_numbers(command):
    np.savez("w.npz", rows=np.float32([1, 2049]))
    assert 'rounds the whole numbers in "rows"' in command("convert w.npz w.h5 --dtype float16")


@pytest.mark.parametrize(
    ("target", "batch", "output"),
    [("a.onnx", "batch", "y"), ("a.nnp", "batch", "y"), ("a-symbol.json", "batch", "y_output"), ("a.nnb", 1, "y")],
)
def test_the_report_has_the_inputs_and_outputs_as_written(command, target, batch, output):
    report = json.loads(command(f"convert lenet.nnp {target} --json"))
    assert report["inputs"] == [{"name": "x", "shape": [batch, 1, 28, 28], "dtype": "float32"}]
    assert report["outputs"] == [{"name": output, "shape": [batch, 10], "dtype": "float32"}]


def test_conversions_on_several_threads_leave_warnings_alone(folder):
    netfmt.convert("lenet.nnp", "lenet.onnx")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda at: netfmt.convert("lenet.onnx", f"{at}.nnp"), range(8)))
        netfmt.convert("lenet.nnp", "w.npz")
    assert all(result.check.largest_error < 1e-5 for result in results)
    assert ["no place for the networks" in str(warning.message) for warning in caught] == [True]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of open files")
@pytest.mark.parametrize("target", ["a-symbol.json", "a.nnp", "a.onnx", "a.nnb"])
def test_no_staged_file_is_open_when_its_folder_goes(folder, monkeypatch, target):
    netfmt.convert("lenet.nnp", "lenet.onnx")
    held = []

    def remove(path, *arguments, remove=shutil.rmtree, **options):
        links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
        held.append([link for link in links if link.startswith(os.path.realpath(path))])
        remove(path, *arguments, **options)

    monkeypatch.setattr(shutil, "rmtree", remove)
    netfmt.convert("lenet.onnx", target)
    assert held
    assert not any(held)


def test_sources_targets_and_inputs_can_be_urls(command, folder):
    store = f"memory://{folder.name}"
    command(f"convert lenet.nnp {store}/a.onnx")
    netfmt.save(f"{store}/x.npz", netfmt.Model(parameters=X))
    assert "on your inputs" in command(f"convert {store}/a.onnx {store}/m-symbol.json -i {store}/x.npz")
    assert "largest error" in command(f"convert {store}/m-symbol.json {store}/b.nnp --optimize")
    command(f"run {store}/b.nnp -i x={store}/x.npz -o y.npz")
    np.testing.assert_allclose(*np.load("y.npz").values(), outputs_of("lenet.nnp"), atol=1e-6)


def test_a_folder_with_one_checkpoint_is_that_model(command, folder):
    (folder / "model").mkdir()
    assert "holds no MXNet symbol" in command("convert model out.onnx", status=2)
    command("convert lenet.nnp model/m-symbol.json")
    command("convert model out.onnx")
    np.testing.assert_allclose(outputs_of("out.onnx"), outputs_of("lenet.nnp"), atol=1e-6)
    assert "--to onnx" in command("convert model out", status=2)
