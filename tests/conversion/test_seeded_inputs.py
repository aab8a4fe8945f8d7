"""The check's inputs exercise the model, or the check says that they did not."""

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.graph.program import rewrite
from tests.support.onnx_graphs import graph, weights
from tests.support.report_models import model_of
from tests.support.small_models import save_onnx

IMAGE = "float[N,1,H,W] x"
HASHED = "g (int64[N] x) => (float[N] y) <int64 n = {3}, float[3] t = {5, 6, 7}> { k = Mod(x, n) y = Gather(t, k) }"
ELAPSED = "g (int64[N] a, int64[N] b) => (float[N] y) { d = Sub(a, b) y = Cast<to=1>(d) }"


@pytest.mark.parametrize("graph", [HASHED, ELAPSED])
@pytest.mark.filterwarnings("ignore:nnabla computes in float32")
def test_wide_integers_show_what_float32_loses(folder, graph):
    save_onnx("a.onnx", graph)
    assert "on large inputs 0," in netfmt.convert("a.onnx", "b.onnx").check.summary
    with pytest.raises(netfmt.MismatchError, match=r"on large seeded inputs.*never that large"):
        netfmt.convert("a.onnx", "a.nnp")
    small = {"x": [4, 8]} if graph is HASHED else {"a": [9, 7], "b": [1, 2]}
    assert netfmt.convert("a.onnx", "a.nnp", sample=small).check.largest_error == 0


def test_images_are_also_drawn_from_0_to_255(folder, miswrite):
    save_onnx("a.onnx", "g (float[N,3,4,4] x) => (float[N,3,4,4] y) { y = Relu(x) }")
    miswrite(lambda y: F.minimum_scalar(y, 127), "y")
    with pytest.raises(netfmt.MismatchError, match="on large seeded inputs"):
        netfmt.convert("a.onnx", "b.onnx")


def test_lengths_cover_the_sequence(folder, miswrite):
    steps = "float[6] t = {0, 1, 2, 3, 4, 5}, int64[1] one = {1}"
    nodes = "n = Unsqueeze(v, one) live = Less(t, n) m = Cast<to=1>(live) y = Mul(x, m)"
    save_onnx("a.onnx", f"g (float[40,6] x, float[40] v) => (float[40,6] y) <{steps}> {{ {nodes} }}")

    def strictly(program):
        return rewrite(program, lambda call, x: [F.less_equal(*x)] if call.type == "Less" else None)

    miswrite(strictly)
    with pytest.raises(netfmt.MismatchError):
        netfmt.convert("a.onnx", "b.onnx")


@pytest.mark.parametrize(
    ("nodes", "word"),
    [
        ("h = Sub(x, big) y = Relu(h)", "all zero"),
        ("h = Sub(x, big) r = Relu(h) y = Add(r, bias)", "constant"),
        ("h = Mul(x, big) y = Sigmoid(h)", "saturated"),
        ("h = Sub(x, big) y = Sqrt(h)", "not finite"),
    ],
)
def test_outputs_that_do_not_follow_the_inputs_prove_nothing(command, nodes, word):
    save_onnx(
        "a.onnx", f"g (float[N,3] x) => (float[N,3] y) <float big = {{1e8}}, float[3] bias = {{1, 2, 3}}> {{ {nodes} }}"
    )
    printed = command("convert a.onnx b.onnx")
    assert f"the check proved nothing: the outputs are {word}" in printed
    assert "--input" in printed
    assert netfmt.convert("a.onnx", "b.onnx").check.largest_error is None
    np.save("x.npy", np.float32([[1e-8, 2e8, 3e8]]) if word != "not finite" else np.float32([[2e8, 3e8, 4e8]]))
    assert "largest error" in command("convert a.onnx b.onnx -i x=x.npy")


def test_smaller_inputs_are_tried_before_giving_up(folder):
    save_onnx("a.onnx", "g (float[1,3] x) => (float[1,3] y) <float k = {400}> { h = Mul(x, k) y = Tanh(h) }")
    assert netfmt.convert("a.onnx", "b.onnx").check.largest_error is not None


def test_one_idle_output_is_named(folder):
    save_onnx("a.onnx", "g (float[N,3] x) => (float[N,3] y, float[N,3] z) { y = Sin(x) z = Sub(x, x) }")
    assert 'proved nothing of "z"' in netfmt.convert("a.onnx", "b.onnx").check.summary


def test_a_result_that_is_right_at_only_one_size_is_refused(folder, miswrite):
    save_onnx("a.onnx", f"g ({IMAGE}) => (float[N,1,W] y) <int64[1] at = {{2}}> {{ y = ReduceSum<keepdims=0>(x, at) }}")
    assert "H 35, W 41 and at batch 3, H 48, W 64" in netfmt.convert("a.onnx", "b.onnx").check.summary
    miswrite(lambda program: rewrite(program, lambda call, x: [F.mean(x[0], 2) * 35] if call.type == "Sum" else None))
    for sample in (None, {"x": np.random.default_rng(0).random((1, 1, 35, 9))}):
        with pytest.raises(netfmt.MismatchError, match="H 48"):
            netfmt.convert("a.onnx", "b.onnx", sample=sample)


def test_sizes_are_those_that_a_skip_connection_takes(folder):
    down = "d = MaxPool<kernel_shape=[32,32], strides=[32,32]>(x) u = Resize(d, , s) y = Concat<axis=1>(x, u)"
    save_onnx("a.onnx", f"g ({IMAGE}) => (float[N,2,H,W] y) <float[4] s = {{1, 1, 32, 32}}> {{ {down} }}")
    assert "H 64, W 96 and at batch 3, H 96, W 128" in netfmt.convert("a.onnx", "b.onnx").check.summary


def test_real_nnabla_runs_the_saved_size_and_another(folder, nnabla):
    x = netfmt.Variable([2, 1, 8, 8])
    netfmt.save("a.nnp", model_of({"x": x}, {"y": F.max_pooling(x, (2, 2), ignore_border=False)}))
    options = {"input_shapes": {"x": (-1, 1, "h", "w")}}
    sizes = "at batch 2, h 8, w 8 and at batch 3, h 35, w 41"
    assert f"only structure and shapes {sizes}" in netfmt.convert("a.nnp", "a.onnx", **options).check.summary
    check = netfmt.convert("a.nnp", "a.onnx", reference=nnabla.python, **options).check
    assert f"in real nnabla on seeded inputs {sizes}" in check.summary


def test_an_onnx_file_with_anchors_for_one_size_is_checked_at_that_size(command, folder):
    case = graph("r = Reshape(x, flat) y = Add(r, anchors)", x=(1, 1, 9, 11), flat=[1, -1], anchors=weights(99))
    (folder / "a.onnx").write_bytes(case.model.SerializeToString())
    printed = " ".join(command("convert a.onnx b.onnx --input-shape x=1,1,h,w").split())
    assert "at h 9, w 11: largest error 0" in printed
    assert "ran at no other size" in printed


def test_a_lone_open_width_is_tried_at_more_than_a_batch_would_be(folder):
    case = graph("y = Conv(x, w)", x=(1, 1, 8, "width"), w=weights(2, 1, 7, 7))
    (folder / "a.onnx").write_bytes(case.model.SerializeToString())
    assert netfmt.convert("a.onnx", "b.onnx", input_shapes={"x": (1, 1, 8, -1)}).check.largest_error == 0
