"""Every case gives what real MXNet gave, in ONNX Runtime and in real nnabla."""

import json
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt.formats.mxnet.importing import RULES
from netfmt.formats.mxnet.operators import ALIASES
from tests.support.frameworks import ROOT
from tests.support.mxnet_graphs import SIZES, B, Graph, label, op, x
from tests.support.mxnet_numpy_cases import CASES

RECORDED = json.loads((Path(__file__).parent / "recorded" / "outputs.json").read_text())
DATA_DEPENDENT = {
    "_contrib_boolean_mask": ([x(values=[[1, 2], [3, 4], [5, 6]]), x(values=[1, 0, 2])], [[1, 2], [5, 6]]),
    "_npx_nonzero": ([x(values=[[0, 2], [3, 0]])], [[0, 1], [1, 0]]),
}
# nnabla computes in float32 alone, and its maximum and minimum drop a NaN.
BEYOND_NNABLA = ("wide_", "half", "non_finite")


def assert_recorded(case, outputs, run=0):
    """Integers are exact. So that tiny values count, the cases that are about them have no absolute tolerance."""
    assert list(outputs) == [name for name, *_ in RECORDED[case][run]]
    for name, dtype, shape, values in RECORDED[case][run]:
        assert outputs[name].shape == tuple(shape), f"{case}: {name}"
        atol = 0 if case.startswith("tiny") else 1e-5
        half = dtype == "float16" or case.startswith("half")
        tolerances = (2e-3, 2e-3) if half else (1e-4, atol) if "float" in dtype else (0, 0)
        np.testing.assert_allclose(
            outputs[name].ravel(), np.array(values, dtype), *tolerances, err_msg=f"{case}: {name}"
        )


def load(case, folder):
    """With the sizes of the first run, but for the batch."""
    graph = CASES[case]
    shapes = {
        name: [B if size == B else SIZES[0].get(size, size) for size in shape] for name, shape in graph.shapes.items()
    }
    return netfmt.load(graph.save(folder, case), input_shapes=shapes)


def as_onnx(case, folder):
    source, target = CASES[case].save(folder, case), folder / f"{case}.onnx"
    netfmt.convert(source, target, input_shapes=CASES[case].shapes, check=False)
    return target


# A warning would say that the batch was fixed, or that a weight was left out.
@pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")
@pytest.mark.parametrize("case", CASES)
def test_matches_mxnet_as_onnx(case, tmp_path):
    model = as_onnx(case, tmp_path)
    for run, inputs in enumerate(CASES[case].runs):
        outputs = netfmt.run(model, inputs)
        assert_recorded(case, outputs, run)
        assert [y.dtype.name for y in outputs.values()] == [dtype for _, dtype, *_ in RECORDED[case][run]]


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_matches_mxnet_in_nnabla(nnabla, tmp_path):
    cases = [case for case in CASES if not case.startswith(BEYOND_NNABLA)]
    for case in cases:
        netfmt.save(tmp_path / f"{case}.nnp", load(case, tmp_path), durable=False)
        np.savez(tmp_path / f"{case}.npz", **CASES[case].inputs)
    nnabla.run(
        """
        import sys
        import nnabla, numpy as np
        from nnabla.utils.load import load

        for case in sys.argv[1:]:
            print(case)
            nnabla.clear_parameters()
            executors = load([f"{case}.nnp"], prepare_data_iterator=False, batch_size=2, context="cpu").executors
            executor = executors["runtime"]
            for x in executor.dataset_assign:
                x.variable_instance.d = np.load(f"{case}.npz")[x.name].astype("float32")
            executor.forward_target.forward(clear_buffer=False)
            np.savez(f"{case}.out.npz", **{y.name: y.variable_instance.d for y in executor.output_assign})
        """,
        *cases,
        cwd=tmp_path,
    )
    for case in cases:
        with np.load(tmp_path / f"{case}.out.npz") as outputs:
            assert_recorded(case, outputs)


def test_every_rule_has_a_case():
    used = {ALIASES.get(node["op"], node["op"]) for graph in CASES.values() for node in graph.symbol["nodes"]}
    tested_apart = ("detection", "regions", "control", "quantization", "random")
    rules = {name for name, rule in RULES.items() if not rule.function.__module__.endswith(tested_apart)}
    assert rules - used == {"WarpCTC", "_CrossDeviceCopy", "_copyto", "_square_sum", *DATA_DEPENDENT}


def test_a_sum_of_squares(tmp_path):
    """MXNet runs it on sparse arrays only, so it has no recorded case."""
    graph = Graph(op("_square_sum", x(values=[[1, -2], [3, 4]]), axis=1, keepdims=True))
    netfmt.convert(graph.save(tmp_path), tmp_path / "net.onnx", input_shapes=graph.shapes, check=False)
    assert [y.tolist() for y in netfmt.run(tmp_path / "net.onnx", graph.inputs).values()] == [[[5], [25]]]


def test_no_other_spelling_hides_a_rule():
    assert not ALIASES.keys() & RULES.keys()


@pytest.mark.parametrize("operator", DATA_DEPENDENT)
def test_sizes_that_depend_on_the_data(operator, tmp_path):
    inputs, expected = DATA_DEPENDENT[operator]
    graph = Graph(op(operator, *inputs), numpy_shapes=True)
    netfmt.convert(graph.save(tmp_path), tmp_path / "net.onnx", input_shapes=graph.shapes, check=False)
    (y,) = netfmt.run(tmp_path / "net.onnx", graph.inputs).values()
    assert y.tolist() == expected


def test_warp_ctc_is_a_softmax_with_no_label(tmp_path):
    """It is a plug-in that no MXNet wheel has, so nothing is recorded."""
    labels = op("Cast", label("text"), dtype="int32")
    graph = Graph(op("WarpCTC", x(values=np.log([[1, 3], [4, 1]])), labels, input_length=2, label_length=1))
    (y,) = netfmt.run(netfmt.load(graph.save(tmp_path), input_shapes=graph.shapes), graph.inputs).values()
    np.testing.assert_allclose(y, [[0.25, 0.75], [0.8, 0.2]], rtol=1e-6)


def test_a_gluon_network_matches_mxnet(mxnet):
    assert "1 of 1 match" in mxnet.command(ROOT / "tools" / "checks" / "check_mxnet_zoo.py", "mobilenet0_25")
