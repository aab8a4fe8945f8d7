"""What `netfmt convert` compares, and what it does when the result is wrong."""

import sys

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.conversion.checking.values import largest_error
from netfmt.conversion.writing import Writer
from netfmt.graph.program import rewrite, with_parameters
from netfmt.model.tensors import array_of
from tests.support.small_models import save_onnx


@pytest.fixture
def faulty_writer(monkeypatch):
    """Makes `convert` write another bias for conv2 than it was given."""

    def damage(name, tensor):
        return name, array_of(tensor) + 1 if name == "conv2/conv/b" else tensor

    def write_program(writer, path, program, write=Writer.write_program):
        return write(writer, path, with_parameters(program, damage))

    def save(path, model, **options):
        model = model.copy()
        model.parameters.update(damage(*item) for item in model.parameters.lazy_items())
        return netfmt.save(path, model, **options)

    monkeypatch.setattr(Writer, "write_program", write_program)
    monkeypatch.setattr("netfmt.conversion.writing.save", save)


def test_without_a_reference_it_says_that_no_values_were_compared(command):
    printed = command("convert lenet.nnp lenet.onnx")
    assert "checked only structure and shapes" in printed
    assert "real nnabla, set --reference to auto" in printed
    assert "not checked" in command("convert lenet.nnp lenet.onnx --no-check")


@pytest.mark.parametrize("target", ["back.nnp", "back.onnx", "back-symbol.json"])
def test_from_onnx_it_compares_outputs_at_two_batch_sizes(command, target):
    command("convert lenet.nnp lenet.onnx")
    printed = command(f"convert lenet.onnx {target}")
    assert "against lenet.onnx in ONNX Runtime on seeded inputs at batch 2 and 3: largest error" in printed


def test_the_users_inputs_are_used(command):
    np.save("x.npy", np.ones((5, 1, 28, 28)))
    np.save("small.npy", np.ones((5, 28)))
    command("convert lenet.nnp lenet.onnx")
    assert "on your inputs at batch 5 and 2" in command("convert lenet.onnx back.nnp -i x=x.npy")
    assert "has shape (5, 28)" in command("convert lenet.onnx back.nnp -i x=small.npy", status=2)
    assert 'Did you mean "x"' in command("convert lenet.onnx back.nnp -i xx=x.npy", status=2)


def test_references_run_both_sides(command, nnabla, mxnet):
    both = f"--reference {nnabla.python} --reference {mxnet.python}"
    assert "in real MXNet against lenet.nnp in real nnabla" in command(f"convert lenet.nnp m-symbol.json {both}")
    assert "in real nnabla against m-symbol.json in real MXNet" in command(f"convert m-symbol.json back.nnp {both}")


def test_a_reference_without_a_framework_is_an_error(command):
    assert "neither nnabla nor MXNet" in command(f"convert lenet.nnp a.onnx --reference {sys.executable}", status=2)
    assert "no/python" in command("convert lenet.nnp a.onnx --reference no/python", status=2)


def test_a_mismatch_names_the_first_layer_and_leaves_the_old_file(command, folder, faulty_writer):
    netfmt.save("lenet.onnx", netfmt.load("lenet.nnp"))
    (folder / "back.onnx").write_text("old")
    printed = command("convert lenet.onnx back.onnx", status=1)
    assert "first layer that differs" in printed
    assert "Convolution_out_1" in printed
    assert (folder / "back.onnx").read_text() == "old"
    assert sorted(path.name for path in folder.iterdir()) == ["back.onnx", "lenet.nnp", "lenet.onnx"]


@pytest.mark.parametrize(("target", "framework"), [("a.onnx", "nnabla"), ("a-symbol.json", "mxnet")])
def test_a_reference_finds_a_mismatch(command, folder, faulty_writer, request, target, framework):
    python = request.getfixturevalue(framework).python
    assert "Convolution_1" in command(f"convert lenet.nnp {target} --reference {python}", status=1)
    assert [path.name for path in folder.iterdir()] == ["lenet.nnp"]


def test_a_weight_that_reads_back_differently_is_a_mismatch(command, faulty_writer):
    assert 'weight "conv2/conv/b" reads back differently' in command("convert lenet.nnp w.safetensors", status=1)


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[N,3] x) => (float[N,3] y) { y = Log(x) }",
        "g (int64[N,9] x) => (float[N,9] y) <float[3] t = {1, 2, 3}> { y = Gather(t, x) }",
    ],
)
def test_seeded_inputs_suit_the_network(folder, graph):
    save_onnx("a.onnx", graph)
    assert netfmt.convert("a.onnx", "a.nnp").check.largest_error < 1e-6


def test_a_dry_run_lists_everything_and_a_cut_gets_past_it(command, folder):
    save_onnx(
        "a.onnx",
        "g (float[N,3] x) => (float[N,3] y) { h = Relu(x) a = custom.Foo(h) b = custom.Foo(a) y = custom.Bar(b) }",
    )
    printed = command("convert a.onnx a.nnp --dry-run", status=2)
    assert "2 x" in printed
    assert "Foo" in printed
    assert "Bar" in printed
    assert "Nothing was written" in command("convert a.onnx a.nnp --dry-run --outputs h")
    assert not (folder / "a.nnp").exists()
    assert "largest error 0" in command("convert a.onnx a.nnp --outputs h")


@pytest.mark.parametrize(
    ("want", "got"),
    [
        ([1.0], [np.nan]),
        ([np.inf], [-np.inf]),
        ([1e-4, 0.0], [2e-4, 0.0]),
        ([100_000], [100_001]),
        ([[1.0, 1]], [1.0, 1]),
        ([2**60], [2**60 + 1]),
        ([50_000.0, 3], [50_001.0, 3]),
        ([-1e4, 0.5, 0.25], [-1e4, 0.5, 0.26]),
        ([-1e4] * 99 + [-2e4, 0.5, 0.3, 0.25], [-1e4] * 99 + [-2e4, 0.5, 0.3, 0.26]),
        ([-1e9, -10_000.2, -9999.5, 0.5, 0.3, 0.25], [-1e9, -10_000.2, -9999.5, 0.5, 0.3, 0.26]),
    ],
)
def test_what_counts_as_different(want, got):
    with pytest.raises(netfmt.MismatchError):
        largest_error({"y": np.array(want)}, {"y": np.array(got)})


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_a_running_sum_along_the_batch_keeps_it_variable_in_mxnet(folder, mxnet, exclusive, reverse):
    node = f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    save_onnx("a.onnx", f"g (float[4,batch,5] x) => (float[4,batch,5] y) <int64 axis = {{1}}> {{ {node} }}")
    assert "at batch 2 and 3" in netfmt.convert("a.onnx", "a-symbol.json", reference=mxnet.python).check.summary
    assert "at batch 2 and 3" in netfmt.convert("a.onnx", "a-symbol.json").check.summary


def test_a_batch_that_the_exporter_fixed_is_checked_at_that_size(folder, nnabla, mxnet):
    x = netfmt.Variable([-1, 3])
    network = {"name": "net", "batch_size": 4, "outputs": {"y": netfmt.functions.cumprod(x, 0)}, "names": {"x": x}}
    netfmt.save("a.nnp", {"networks": [network]})
    with pytest.warns(netfmt.NetfmtWarning, match="batch is fixed at 4"):
        check = netfmt.convert("a.nnp", "a-symbol.json", reference=[nnabla.python, mxnet.python]).check
    assert check.largest_error < 1e-5


def test_a_value_near_zero_may_be_off_by_what_its_neighbours_are():
    want = np.concatenate([np.linspace(5, 50, 20), [1e-7, 2e-7, 3e-7]])
    assert largest_error({"y": want}, {"y": want + 1e-4}) == pytest.approx(1e-4)


def test_the_line_says_who_ran_a_nnp(command):
    command("convert lenet.nnp lenet.onnx")
    assert "back.nnp (read back, and run by netfmt, not by nnabla)" in command("convert lenet.onnx back.nnp")


def test_a_mask_does_not_hide_an_error_in_the_other_values(folder, miswrite):
    save_onnx("a.onnx", "g (float[N,4] x) => (float[N,4] y) <float[4] m = {0, 0, -1e4, -1e4}> { y = Add(x, m) }")
    miswrite(lambda y: y + 0.05, "y")
    with pytest.raises(netfmt.MismatchError, match=r"off by up to 0\.05"):
        netfmt.convert("a.onnx", "b.onnx")


def test_a_tolerance_widens_or_narrows_the_check(command, miswrite):
    save_onnx("a.onnx", "g (float[N,4] x) => (float[N,4] y) { y = Sin(x) }")
    miswrite(lambda y: y * 1.005, "y")
    command("convert a.onnx b.onnx", status=1)
    command("convert a.onnx b.onnx --tolerance 1e-2")
    miswrite(lambda y: y * (1.0005 / 1.005), "y")
    command("convert a.onnx b.onnx")
    command("convert a.onnx b.onnx --tolerance 1e-5", status=1)


def test_a_source_that_magnifies_rounding_is_no_mismatch(folder, miswrite):
    save_onnx("a.onnx", "g (float[N,1,4,4] x) => (float[N,1,4,4] y) { h = Mul(x, x) y = Sin(h) }")

    def one_bit_off(program):
        return rewrite(program, lambda call, x: [F.sin(x[0] * (1 + 2**-23))] if call.type == "Sin" else None)

    miswrite(one_bit_off)
    assert "rounding noise" in netfmt.convert("a.onnx", "b.onnx").check.summary


def test_an_optimized_result_is_compared_with_its_source(command, monkeypatch):
    assert "against lenet.nnp (run by netfmt, not by nnabla)" in command("convert lenet.nnp a.nnp --optimize")
    monkeypatch.setattr("netfmt.graph.passes.optimize", lambda x: with_parameters(x, lambda n, w: (n, -array_of(w))))
    command("convert lenet.nnp a.onnx --optimize", status=1)


def test_an_nnb_is_read_back_and_compared(command, miswrite):
    assert "largest error" in command("convert lenet.nnp a.nnb")
    miswrite(lambda y: y * 1.1, "y")
    command("convert lenet.nnp a.nnb", status=1)
