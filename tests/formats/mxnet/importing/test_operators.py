"""Every case gives what real MXNet gave, in ONNX Runtime and in real nnabla."""

import json
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt.formats.mxnet.importing import RULES
from netfmt.formats.mxnet.operators import ALIASES
from tests.support.frameworks import ROOT
from tests.support.mxnet_cases import CASES
from tests.support.mxnet_graphs import Graph, label, op, x

RECORDED = json.loads((Path(__file__).parent / "recorded" / "outputs.json").read_text())


def assert_recorded(case, outputs):
    assert list(outputs) == [name for name, _, _ in RECORDED[case]]
    for name, _, expected in RECORDED[case]:
        assert outputs[name].shape == np.shape(expected), f"{case}: {name}"
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-5, err_msg=f"{case}: {name}")


def load(case, folder):
    return netfmt.load(CASES[case].save(folder, case), input_shapes=CASES[case].shapes)


def as_onnx(case, folder):
    source, target = CASES[case].save(folder, case), folder / f"{case}.onnx"
    netfmt.convert(source, target, input_shapes=CASES[case].shapes, check=False)
    return target


# A warning would say that the batch was fixed, or that a weight was left out.
@pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")
@pytest.mark.parametrize("case", CASES)
def test_matches_mxnet_as_onnx(case, tmp_path):
    outputs = netfmt.run(as_onnx(case, tmp_path), CASES[case].inputs)
    assert_recorded(case, outputs)
    assert [y.dtype.name for y in outputs.values()] == [dtype for _, dtype, _ in RECORDED[case]]


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_matches_mxnet_in_nnabla(nnabla, tmp_path):
    for case, graph in CASES.items():
        netfmt.save(tmp_path / f"{case}.nnp", load(case, tmp_path), durable=False)
        np.savez(tmp_path / f"{case}.npz", **graph.inputs)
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
                x.variable_instance.d = np.load(f"{case}.npz")[x.name]
            executor.forward_target.forward(clear_buffer=False)
            np.savez(f"{case}.out.npz", **{y.name: y.variable_instance.d for y in executor.output_assign})
        """,
        *CASES,
        cwd=tmp_path,
    )
    for case in CASES:
        with np.load(tmp_path / f"{case}.out.npz") as outputs:
            assert_recorded(case, outputs)


def test_every_rule_has_a_case():
    used = {ALIASES.get(node["op"], node["op"]) for graph in CASES.values() for node in graph.symbol["nodes"]}
    tested_apart = ("detection", "regions", "control", "quantization")
    rules = {name for name, rule in RULES.items() if not rule.function.__module__.endswith(tested_apart)}
    assert rules - used == {"_random_normal_like", "_random_uniform_like", "WarpCTC"}


def test_warp_ctc_is_a_softmax_with_no_label(tmp_path):
    """It is a plug-in that no MXNet wheel has, so nothing is recorded."""
    labels = op("Cast", label("text"), dtype="int32")
    graph = Graph(op("WarpCTC", x(values=np.log([[1, 3], [4, 1]])), labels, input_length=2, label_length=1))
    (y,) = netfmt.run(netfmt.load(graph.save(tmp_path), input_shapes=graph.shapes), graph.inputs).values()
    np.testing.assert_allclose(y, [[0.25, 0.75], [0.8, 0.2]], rtol=1e-6)


def test_a_gluon_network_matches_mxnet(mxnet):
    assert "1 of 1 match" in mxnet.command(ROOT / "tools" / "checks" / "check_mxnet_zoo.py", "mobilenet0_25")
