"""Random operators have real MXNet's distributions, in ONNX Runtime and in real nnabla."""

import json
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.formats.mxnet.importing import RULES
from netfmt.graph.program import Program
from netfmt.message.record import inference_model
from tests.support.mxnet_graphs import B, Graph, op, x
from tests.support.mxnet_random_cases import DRAWS, LEVELS, RANDOM_CASES

RECORDED = json.loads((Path(__file__).parent / "recorded" / "quantiles.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore:the network draws random numbers")


def assert_same_distribution(case, outputs):
    """At each of MXNet's quantiles, the share of draws up to it is the same within six standard errors."""
    assert len(outputs) == len(RECORDED[case])
    for (name, y), (shape, _, rows) in zip(outputs.items(), RECORDED[case]):
        assert list(y.shape) == shape, name
        for draws, (bounds, shares) in zip(y.reshape(-1, DRAWS), rows, strict=True):
            ours = (draws[:, None] <= np.array(bounds)).mean(axis=0)
            mean = (ours + shares) / 2
            assert np.all(abs(ours - shares) <= 6 * np.sqrt(2 * mean * (1 - mean) / DRAWS)), (
                name,
                LEVELS,
                ours,
                shares,
            )


def in_onnx(graph, folder):
    netfmt.convert(graph.save(folder), folder / "net.onnx", input_shapes=graph.shapes, check=False)
    return netfmt.run(folder / "net.onnx", graph.inputs)


@pytest.mark.parametrize("case", RANDOM_CASES)
def test_distributions_in_onnx(case, tmp_path):
    outputs = in_onnx(RANDOM_CASES[case], tmp_path)
    assert_same_distribution(case, outputs)
    assert [y.dtype.name for y in outputs.values()] == [dtype for _, dtype, _ in RECORDED[case]]


def test_distributions_in_nnabla(nnabla, tmp_path):
    graph = RANDOM_CASES["arrays"]
    netfmt.convert(graph.save(tmp_path), tmp_path / "net.nnp", input_shapes=graph.shapes, check=False)
    np.savez(tmp_path / "inputs.npz", **graph.inputs)
    nnabla.run(
        """
        import numpy as np
        from nnabla.utils.load import load

        executor = load(["net.nnp"], prepare_data_iterator=False, context="cpu").executors["runtime"]
        for x in executor.dataset_assign:
            x.variable_instance.d = np.load("inputs.npz")[x.name]
        executor.forward_target.forward(clear_buffer=False)
        np.savez("outputs.npz", **{y.name: y.variable_instance.d for y in executor.output_assign})
        """,
        cwd=tmp_path,
    )
    with np.load(tmp_path / "outputs.npz") as outputs:
        assert_same_distribution("arrays", dict(outputs))


def test_every_random_rule_has_a_case():
    used = {node["op"] for graph in RANDOM_CASES.values() for node in graph.symbol["nodes"]}
    rules = {name for name, rule in RULES.items() if rule.function.__module__.endswith("random")}
    assert rules - used == {"_shuffle"}


@pytest.mark.parametrize("batch", [2, B])
def test_draws_of_different_nodes_are_independent(batch, tmp_path):
    data = x(batch, DRAWS // 2)
    kinds = ["uniform", "uniform", "uniform", "normal", "normal", "gamma", "gamma", "exponential"]
    outputs = in_onnx(Graph(*(op(f"_random_{kind}_like", data) for kind in kinds)), tmp_path)
    eighths = [y.ravel().argsort().argsort() * 8 // DRAWS for y in outputs.values()]
    for first, a in enumerate(eighths):
        for b in eighths[:first]:
            counts = np.bincount(a * 8 + b, minlength=64)
            assert ((counts - DRAWS / 64) ** 2 / (DRAWS / 64)).sum() < 130  # chi-squared, of 49 degrees


def test_shuffle_moves_whole_rows(tmp_path):
    rows = np.arange(200).reshape(100, 2)
    (y,) = in_onnx(Graph(op("_shuffle", x(values=rows))), tmp_path).values()
    assert sorted(y.tolist()) == rows.tolist() != y.tolist()


def test_gamma_and_beta_of_nnabla_have_their_moments():
    outputs = {"gamma": F.rand_gamma(0.5, 2, (DRAWS,)), "beta": F.rand_beta(0.1, 0.3, (DRAWS,))}
    gamma, beta = netfmt.run(inference_model(Program({}, outputs)), {}).values()
    np.testing.assert_allclose([gamma.mean(), gamma.var()], [1, 2], rtol=0.15)
    np.testing.assert_allclose([beta.mean(), beta.var()], [0.25, 0.25 * 0.75 / 1.4], rtol=0.08)
