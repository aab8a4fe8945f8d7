"""Every function against real nnabla: its recorded outputs, and its gradients."""

import json

import numpy as np
import pytest

from netfmt.formats.torch import rules  # noqa: F401 - importing the rules registers them
from netfmt.formats.torch.writer import exports
from netfmt.graph.catalogue import function_types, spec_of
from netfmt.graph.dims import BATCH, SymbolicError
from netfmt.graph.lowering import DECOMPOSITIONS
from netfmt.graph.operators import OPERATORS
from tests.support.frameworks import ROOT
from tests.support.function_cases.table import CASES, differences

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

# These are written in their inference form, with a warning.
UNTRAINED = {"Assign", "INQAffine", "INQConvolution", "MinMaxQuantize", "Sink", "VATNoise"}
NOT_ON_A_CPU = {"SyncBatchNormalization", "FFT", "IFFT"}


def uses_batch_statistics(case):
    return "batch_stat" in spec_of(case.type).arguments and case.arguments.get("batch_stat", True)


@pytest.fixture(scope="module")
def paths(write):
    def program(case):
        try:
            return case.program(BATCH)
        except SymbolicError:
            return case.program()

    return {case: write(program(case)) for case in CASES}


@pytest.fixture(scope="module")
def results(paths, in_torch):
    """For each case its outputs, and its inputs' gradients for a weighted sum of them, or else an error."""
    found = in_torch(
        """
        def run(path, inputs, is_training):
            module, inputs = load(path).train(is_training), [torch.tensor(x, requires_grad=True) for x in inputs]
            outputs = outputs_of(module, inputs)
            loss = sum((y * torch.arange(1, y.numel() + 1).cos().reshape(y.shape)).sum() for y in outputs)
            if loss.requires_grad:
                loss.backward()
            doubles = outputs_of(module.double(), [x.double() for x in inputs])
            assert {y.dtype for y in outputs} == {torch.float32} and {y.dtype for y in doubles} == {torch.float64}
            return outputs, [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]

        result = []
        for job in jobs:
            try:
                result.append(run(*job))
            except Exception as error:
                result.append(repr(error))
        """,
        jobs=[(path, list(case.inputs.values()), uses_batch_statistics(case)) for case, path in paths.items()],
    )
    return dict(zip(paths, found))


def test_every_function_and_operator_has_a_rule_or_a_decomposition():
    assert not {*function_types(), *OPERATORS} - exports.keys() - DECOMPOSITIONS.keys()


def test_outputs_are_those_of_nnabla(results):
    faults = [
        f"{case}: {fault}"
        for case, result in results.items()
        if (
            fault := result
            if isinstance(result, str)
            else differences(result[0], list(case.expected.values()), case.is_random)
        )
    ]
    assert not faults, "\n".join(faults)


def nnabla_job(case):
    outputs = len(case.expected)
    return {
        "name": spec_of(case.type).python_name,
        "operands": [x if x is None else x.tolist() for x in case.arrays],
        "arguments": case.arguments,
        "outputs": outputs if outputs > 1 or case.type in ("Split", "Meshgrid") else -1,
    }


def has_wrong_gradient_in_nnabla(case):
    """Sort permutes the gradient the wrong way round, and ScatterNd wipes that of the array that it starts from."""
    return case.type == "Sort" or (case.type == "ScatterNd" and case.arrays[2] is not None)


def is_comparable(case):
    if has_wrong_gradient_in_nnabla(case):
        return False
    has_gradient = case.inputs and not case.is_random and not case.arguments.get("only_index")
    return has_gradient and not case.arguments.get("channel_last") and case.type not in UNTRAINED | NOT_ON_A_CPU


def test_gradients_are_those_of_nnabla(results, nnabla, tmp_path):
    cases, ledger = [case for case in CASES if is_comparable(case)], tmp_path / "ledger.json"
    ledger.write_text(json.dumps({case.id: nnabla_job(case) for case in cases}))
    nnabla.command(ROOT / "tests/formats/mxnet/exporting/gradients.py", "nnabla", ledger)
    expected, faults, compared = json.loads(ledger.read_text()), [], 0
    for case in cases:
        for name, found in zip(case.inputs, [] if isinstance(results[case], str) else results[case][1]):
            if (wanted := expected[case.id].get(name[1:])) is not None:
                compared += 1
                if not np.all(np.isclose(found, wanted, rtol=1e-3, atol=1e-4) | np.isnan(wanted)):
                    faults.append(f"{case}: {name}")
    assert not faults, "\n".join(faults)
    assert compared > 500
