"""Loops and branches give what real MXNet gives: as ONNX's own, and unrolled for the other targets."""

import numpy as np
import onnx
import pytest

import netfmt
from netfmt.formats.mxnet.importing.rules import control
from tests.support.recorded_runs import assert_close, in_framework, operators_used, record, rules_of

OPERATORS = {
    "foreach": "Scan",
    "foreach_without_states": "Scan",
    "foreach_from_zeros": "Scan",
    "foreach_of_a_vector": "Scan",
    "nested": "Scan",
    "while_loop": "Loop",
    "while_loop_of_states": "Loop",
    "cond": "If",
    "loop_in_a_branch": "If",
}


@pytest.fixture(scope="module")
def cases(mxnet, tmp_path_factory):
    return record(mxnet, "control", tmp_path_factory.mktemp("control"))


def test_every_rule_has_a_case(cases):
    assert cases.keys() == OPERATORS.keys()
    assert rules_of(control) <= operators_used(cases)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", OPERATORS)
def test_matches_mxnet_as_onnx_at_every_size(cases, name, opset, tmp_path):
    assert_close(cases[name].in_onnx_runtime(tmp_path, opset=opset))
    assert OPERATORS[name] in {node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node}


@pytest.mark.parametrize("framework", ["nnabla", "mxnet"])
def test_matches_mxnet_unrolled(cases, framework, request, tmp_path):
    assert_close(in_framework(framework, request.getfixturevalue(framework), cases.values(), tmp_path))


def test_the_steps_of_an_unrolled_loop_share_their_weights(cases, tmp_path):
    cases["foreach"].at_first_size(tmp_path / "net.nnp")
    assert sorted(netfmt.load(tmp_path / "net.nnp").parameters) == ["bias", "weight"]


def test_a_loop_that_never_runs_gives_zeros_and_its_first_states(cases):
    start = np.float32([[1, 2, 3], [4, 5, 6]])
    rows, count, last = netfmt.run(cases["while_loop"].symbol, {"a": start, "b": np.float32([0])}).values()
    assert (rows.shape, rows.any(), count.tolist(), last.tolist()) == ((5, 2, 3), False, [0], start.tolist())


def test_unrolling_asks_for_a_length(cases, tmp_path):
    with pytest.raises(netfmt.UsageError, match='Put a number for "length"'):
        netfmt.convert(cases["foreach"].symbol, tmp_path / "net.nnp", input_shapes=cases["foreach"].free)


def test_a_loop_too_long_to_unroll_is_refused_at_once(cases, tmp_path):
    with pytest.raises(netfmt.LimitError, match="unrolling a loop of 10,000,000 steps"):
        netfmt.convert(cases["foreach"].symbol, tmp_path / "net.nnp", input_shapes={"a": (10**7, 1, 3), "b": (1, 3)})
