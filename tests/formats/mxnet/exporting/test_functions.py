"""Every function's export, run in real MXNet, against what real nnabla gave."""

import numpy as np
import pytest

import netfmt
from netfmt.formats.mxnet.exporting import RULES
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import DECOMPOSITIONS, lower
from netfmt.graph.operators import OPERATORS
from netfmt.message.trace import trace
from tests.support.function_cases.table import CASES, differences
from tests.support.in_mxnet import run_all

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

REFUSED = {
    *("BoolGather", "NonZero", "Unique", "PackPaddedSequence", "PadPackedSequence", "ONNXNonMaxSuppression"),
    *("NmsDetection2d", "MaxPoolingBackward", "BitShift"),
    *("Randint", "RandBinomial", "RandomChoice"),
}


@pytest.fixture(scope="module")
def results(mxnet, tmp_path_factory):
    jobs = {case.id: (case.model(variable_batch=True), case.inputs) for case in CASES}
    return run_all(mxnet, tmp_path_factory.mktemp("functions"), jobs)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_mxnet_computes_what_nnabla_does(case, results):
    result = results[case.id]
    if case.type in REFUSED:
        assert result.startswith("refused") and case.type in result
        return
    assert not isinstance(result, str), f"{case}: {result}"
    expected = [np.atleast_1d(y) for y in case.expected.values()]
    for loader, outputs in result.items():
        assert not differences(outputs, expected, case.is_random), f"{case} in {loader}"


def last_of_each_function(cases):
    return {case.type: case for case in cases if case.type not in REFUSED}.values()


def test_mxnet_agrees_with_onnx_runtime_at_another_batch_size(mxnet, tmp_path):
    jobs, random = {}, np.random.RandomState(0)
    for case in last_of_each_function(case for case in CASES if "x(B" in case.source and not case.is_random):
        model, operands = case.model(variable_batch=True), case.parts(B=3)[0]
        if written_with_sizes_free(
            trace(model), lambda sized: lower(sized, lambda call: call.type in RULES)
        ).has_variable_batch:
            jobs[str(case)] = model, {name: operands[int(name[1:])].values(random) for name in case.inputs}
    for call, result in run_all(mxnet, tmp_path, jobs).items():
        assert not isinstance(result, str), f"{call}: {result}"
        expected = [np.atleast_1d(y) for y in netfmt.run(*jobs[call]).values()]
        assert not differences(result["executor"], expected), call
    assert len(jobs) > 150


@pytest.mark.parametrize("case", last_of_each_function(CASES), ids=lambda case: case.id)
def test_netfmt_reads_an_export_back(case, tmp_path):
    netfmt.save(tmp_path / "net-symbol.json", case.model(), durable=False)
    model = netfmt.load(tmp_path / "net-symbol.json")
    outputs = netfmt.run(model, {name: np.atleast_1d(case.inputs[name]) for name in trace(model).inputs})
    expected = [np.atleast_1d(y) for y in case.expected.values()]
    assert not differences(list(outputs.values()), expected, case.is_random), str(case)


def test_the_cases_reach_every_rule():
    assert {case.type for case in CASES} - REFUSED == {*RULES, *DECOMPOSITIONS} - OPERATORS.keys()
