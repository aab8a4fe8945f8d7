"""The real frameworks as references: given, found or built."""

import sys
from importlib.machinery import ModuleSpec

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.conversion.checking.runners import FrameworkRunner
from tests.support.onnx_graphs import B, graph, weights
from tests.support.report_models import model_of
from tests.support.small_models import save_mxnet

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@posix_only
def test_auto_builds_the_environment_once_and_says_so(command, folder, monkeypatch, caplog, nnabla):
    stand_in = f"""
        echo "$@" >> {folder}/calls
        case "$*" in *--offline*) [ -e {folder}/built ] || exit 1;; *) touch {folder}/built;; esac
        while [ "$1" != python ]; do shift; done; shift
        exec {nnabla.python} "$@"
    """
    uv = script(folder / "uv", stand_in)
    monkeypatch.setattr("uv.find_uv_bin", lambda: uv)
    for _ in range(2):
        assert "in real nnabla" in command("convert lenet.nnp a.onnx --reference auto")
    (message,) = caplog.messages
    assert "installing nnabla==1.39.0 for Python 3.10" in message
    calls = (folder / "calls").read_text().splitlines()
    assert all("--python 3.10" in call and "--with=nnabla==1.39.0" in call for call in calls)
    assert all("--offline" in call for call in calls[-2:])


@posix_only
@pytest.mark.parametrize(
    ("complaint", "message"),
    [
        ("nnabla==1.39.0 has no wheels with a matching platform tag", "nnabla has no wheel for"),
        ("Failed to fetch", "uv could not install nnabla: Failed to fetch"),
    ],
)
def test_auto_says_why_it_cannot_build(command, folder, monkeypatch, complaint, message):
    uv = script(folder / "uv", f"echo '{complaint}' >&2; exit 1")
    monkeypatch.setattr("uv.find_uv_bin", lambda: uv)
    assert message in command("convert lenet.nnp a.onnx --reference auto", status=2)
    assert not (folder / "a.onnx").exists()


def test_auto_names_the_extra_and_builds_only_what_is_needed(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "uv", None)
    assert "netfmt[reference]" in command("convert lenet.nnp a.onnx --reference auto", status=2)
    command("convert lenet.nnp a.onnx")
    command("convert a.onnx b.onnx --reference auto")
    command("convert lenet.nnp a.npz --reference auto")


@posix_only
@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("raise ImportError('libgomp is missing')", "cannot import nnabla: ImportError: libgomp is missing"),
        (
            "def load(*_, **__): raise RuntimeError('no such function')",
            "does not run on seeded inputs: no such function",
        ),
        ("def load(*_, **__): __import__('os')._exit(9)", "the process died: exit status 9"),
    ],
)
def test_a_reference_that_cannot_run_is_an_error(command, folder, module, message):
    (folder / "nnabla/utils").mkdir(parents=True)
    (folder / "nnabla/__init__.py").write_text("def clear_parameters(): pass")
    (folder / "nnabla/utils/load.py").write_text(module)
    python = script(folder / "python", f'PYTHONPATH={folder} exec {sys.executable} "$@"')
    assert message in command(f"convert lenet.nnp a.onnx --reference {python}", status=2)
    assert not (folder / "a.onnx").exists()


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_a_float16_checkpoint_is_compared(folder, mxnet):
    nodes = [
        ("null", "data", [], {"__dtype__": "2"}),
        ("null", "w", [], {"__dtype__": "2"}),
        ("Convolution", "conv", ["data", "w"], {"kernel": "(3, 3)", "num_filter": "2", "no_bias": "True"}),
    ]
    save_mxnet("a", nodes, {"arg:w": np.random.default_rng(0).normal(size=(2, 1, 3, 3)).astype("float16")})
    check = netfmt.convert("a-symbol.json", "a.onnx", input_shapes={"data": (1, 1, 5, 5)}, reference=mxnet.python).check
    assert "in real MXNet" in check.summary
    assert check.largest_error < 1e-2


def test_a_fault_of_onednn_does_not_refuse_a_right_conversion(folder, mxnet):
    nodes = [("null", "data", [], {}), ("null", "label", [], {}), ("SoftmaxOutput", "y", ["data", "label"], {})]
    save_mxnet("a", nodes)
    check = netfmt.convert("a-symbol.json", "a.onnx", input_shapes={"data": (2, 5, 1, 1)}, reference=mxnet.python).check
    assert check.largest_error < 1e-6


def test_mxnet_without_onednn_judges_the_inputs_that_failed_and_no_others(folder, miswrite, monkeypatch, mxnet):
    save_mxnet("a", [("null", "data", [], {}), ("tanh", "y", ["data"], {})])
    miswrite(lambda y: y + 1, "y_output")
    first_inputs, run = {}, FrameworkRunner.run

    def recording(runner, feeds, watch=()):
        first_inputs.setdefault(runner.variant, [feed.inputs["data"] for feed in feeds])
        return run(runner, feeds, watch)

    monkeypatch.setattr(FrameworkRunner, "run", recording)
    with pytest.raises(netfmt.MismatchError):
        netfmt.convert("a-symbol.json", "a.onnx", input_shapes={"data": (2, 5)}, reference=mxnet.python)
    np.testing.assert_array_equal(first_inputs[" without oneDNN"], first_inputs[""])


def test_pytorch_code_is_run_in_eval_mode(command, miswrite, torch):
    x = netfmt.Variable([4, 3])
    weights = [netfmt.Variable.from_numpy_array(np.float32([[1, 2, 3]]), name=name) for name in ("b", "g", "m", "v")]
    model = model_of({"x": x}, {"y": F.dropout(F.batch_normalization(x, *weights, batch_stat=True), 0.5)})
    del model.proto.executor[:]  # so it is a training network
    netfmt.save("a.nnp", model)
    assert "a.py in real PyTorch against a.nnp (run by netfmt" in command(
        f"convert a.nnp a.py --reference {torch.python}"
    )
    miswrite(lambda y: y * 1.1, "y")
    command(f"convert a.nnp a.py --reference {torch.python}", status=1)


def test_an_onnx_file_that_was_exported_in_training_mode_follows_the_mode_in_pytorch(command, folder, torch):
    case = graph(
        """
        h, new_mean, new_variance = BatchNormalization<training_mode=1, momentum=0.75>(x, gamma, beta, mean, variance)
        y = Dropout(h, ratio, on)
        """,
        x=(B, 3),
        **{name: weights(3, low=low, high=5) for low, name in enumerate(["beta", "gamma", "mean", "variance"])},
        ratio=0.25,
        on=True,
    )
    (folder / "a.onnx").write_bytes(case.model.SerializeToString())
    assert "a.py in real PyTorch against a.onnx" in command(f"convert a.onnx a.py --reference {torch.python}")
    assert all(x in (folder / "a.py").read_text() for x in ("nn.BatchNorm1d(3, momentum=0.25)", "nn.Dropout(0.25)"))


def test_without_pytorch_the_line_says_that_the_code_did_not_run(command, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "checked only that the code is valid Python" in command("convert lenet.nnp a.py")


def test_pytorch_in_this_interpreter_needs_no_reference(command, monkeypatch, torch):
    monkeypatch.setattr("sys.executable", torch.python)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: ModuleSpec(name, None, origin="__init__.py"))
    assert "a.py in real PyTorch" in command("convert lenet.nnp a.py")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: ModuleSpec(name, None))  # a folder of that name
    assert "checked only that the code is valid Python" in command("convert lenet.nnp a.py")
