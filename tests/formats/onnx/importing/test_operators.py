"""Every case of the table, at two batch sizes, against ONNX Runtime on the source."""

import copy
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import netfmt
from tests.formats.onnx.importing.cases import CASES
from tests.support.onnx_graphs import Case, assert_same, run_in_onnx_runtime
from tests.support.onnx_running import checked

BATCHES = (1, 3)

# ONNX Runtime 1.20 cannot run these, or departs from the specification.
_NEED_NEW_ORACLE = {"Add wraps", "ReduceSum of nothing", "Einsum diagonal", "DeformConv"}
_NEED_NEW_ORACLE |= {"MaxPool 2", "AveragePool 2", "LpPool 2"}
_ORACLE_IS_OLD = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32), reason="needs a newer ONNX Runtime as the oracle"
)
NAMES = [pytest.param(name, marks=[_ORACLE_IS_OLD] * (name in _NEED_NEW_ORACLE)) for name in CASES]

RUN_ARCHIVES = """
    import json, sys
    import nnabla, numpy as np
    from nnabla.utils.load import load

    for stem, batch in json.loads(sys.argv[1]):
        try:
            nnabla.clear_parameters()
            (executor,) = load([f"{stem}.nnp"], batch_size=batch, context="cpu").executors.values()
            feed = np.load(f"{stem}-{batch}.npz")
            for x in executor.dataset_assign:
                x.variable_instance.d = feed[x.name].astype("float32")
            executor.forward_target.forward()
            results = {y.name: y.variable_instance.d for y in executor.output_assign}
        except Exception as error:
            results = {repr(error)[:300]: 0}
        np.savez(f"{stem}-{batch}-results.npz", **results)
"""

pytestmark = pytest.mark.filterwarnings(
    "error::netfmt.NetfmtWarning", "ignore:.*C.. runtime", "ignore:.*rounds integers"
)


@pytest.fixture(scope="module")
def in_nnabla(nnabla, tmp_path_factory):
    """A function from a case's name and a batch size to what real nnabla gives. One process runs them all."""
    folder, runs = tmp_path_factory.mktemp("archives"), []
    for name, case in CASES.items():
        try:
            netfmt.save(folder / f"{name}.nnp", case.imported(), durable=False)
        except (netfmt.NetfmtError, netfmt.NetfmtWarning):
            continue  # the case's own tests then fail, and not all the others
        for batch in BATCHES:
            np.savez(folder / f"{name}-{batch}.npz", **case.feed(batch))
            runs.append((name, batch))
    nnabla.run(RUN_ARCHIVES, json.dumps(runs), cwd=folder)

    def results(name, batch):
        with np.load(folder / f"{name}-{batch}-results.npz") as arrays:
            return dict(arrays)

    return results


@pytest.mark.parametrize("name", NAMES)
def test_real_nnabla_agrees_with_onnx_runtime(name, in_nnabla):
    for batch in BATCHES:
        assert_same(in_nnabla(name, batch), CASES[name].expected(batch))


@pytest.mark.parametrize("name", NAMES)
def test_running_the_import_gives_the_same_values_and_dtypes(name):
    case = CASES[name]
    results, expected = netfmt.run(case.imported(), case.feed(3)), case.expected(3)
    assert_same(results, expected)
    assert [y.dtype for y in results.values()] == [y.dtype for y in expected.values()]


@pytest.mark.parametrize("name", NAMES)
def test_onnx_to_onnx_gives_the_same_values_and_dtypes(name):
    case = CASES[name]
    results, expected = run_in_onnx_runtime(checked(case.program()), case.feed(3)), case.expected(3)
    assert_same(results, expected)
    assert [y.dtype for y in results.values()] == [y.dtype for y in expected.values()]


@pytest.mark.parametrize("name", NAMES)
def test_folding_gives_the_same_values(name):
    case = CASES[name]
    constant = Case(copy.deepcopy(case.model), {})
    constant.model.graph.ClearField("input")
    constant.model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in case.feed(2).items())
    assert_same(netfmt.run(constant.imported(), {}), case.expected(2))
