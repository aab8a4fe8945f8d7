"""Symbols made for training: real MXNet's gradients against real nnabla's, and what cannot be trained."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt import Variable
from netfmt import functions as F
from netfmt.formats.mxnet.exporting import to_symbol
from netfmt.graph.catalogue import spec_of
from netfmt.graph.program import Program
from tests.support.function_cases.table import CASES

SCRIPT = Path(__file__).with_name("gradients.py")


def exported(case):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", netfmt.NetfmtWarning)
            return to_symbol(case.program(), training=True)
    except netfmt.UnsupportedError:
        return None


def is_comparable(case):
    on_cpu = not case.arguments.get("channel_last") and case.type not in ("SyncBatchNormalization", "FFT", "IFFT")
    return on_cpu and not case.is_random and not case.arguments.get("only_index")


@pytest.fixture(scope="module")
def exports():
    return {case: export for case in CASES if is_comparable(case) and (export := exported(case)) and export.inputs}


def nnabla_job(case):
    outputs = len(case.expected)
    return {
        "name": spec_of(case.type).python_name,
        "operands": [x if x is None else x.tolist() for x in case.arrays],
        "arguments": case.arguments,
        "outputs": outputs if outputs > 1 or case.type in ("Split", "Meshgrid") else -1,
    }


def mxnet_job(case, export):
    return {
        "symbol": json.dumps(export.symbol),
        "inputs": {name: case.inputs[name].tolist() for name in export.inputs},
        "tensors": {key.partition(":")[2]: tensor.tolist() for key, tensor in export.tensors.items()},
    }


@pytest.fixture(scope="module")
def gradients(exports, nnabla, mxnet, tmp_path_factory):
    ledger = tmp_path_factory.mktemp("gradients") / "ledger.json"

    def computed(name, framework, jobs):
        ledger.write_text(json.dumps(jobs))
        framework.command(SCRIPT, name, ledger)
        return json.loads(ledger.read_text())

    return (
        computed("nnabla", nnabla, {case.id: nnabla_job(case) for case in exports}),
        computed("mxnet", mxnet, {case.id: mxnet_job(case, export) for case, export in exports.items()}),
    )


def test_mxnet_gives_the_gradients_that_nnabla_does(exports, gradients):
    faults, compared = [], 0
    for case, export in exports.items():
        expected, found = (results[case.id] for results in gradients)
        if isinstance(found, str):
            faults += [f"{case}: {found}"] * bool(expected)
            continue
        for position, wanted in expected.items():
            if f"x{position}" in export.inputs:
                got = np.reshape(found[f"x{position}"], np.shape(wanted))
            elif f"w{position}" in found:
                got = export.parameters[f"w{position}"].layout.to_nnabla(np.array(found[f"w{position}"]))
            else:  # a running statistic, or a buffer that nnabla works in
                continue
            compared += 1
            if not np.all(np.isclose(got, wanted, rtol=1e-3, atol=1e-4) | np.isnan(wanted)):
                faults.append(f"{case}: operand {position}")
    assert not faults, "\n".join(faults)
    assert compared > 500


@pytest.fixture
def layers():
    return netfmt.Layers(seed=0)


def operators(export):
    return {node["op"]: node.get("attrs", {}) for node in export.symbol["nodes"]}


def test_layers_keep_their_training_form(layers):
    x = Variable((-1, 4))
    y = F.unlink(F.dropout(layers.batch_normalization(x, batch_stat=True, name="bn"), p=0.25))
    export = to_symbol(Program({"x": x}, {"y": y}), training=True)
    assert operators(export)["BatchNorm"]["use_global_stats"] == "False"
    assert operators(export)["Dropout"] == {"p": "0.25"}
    assert "BlockGrad" in operators(export)
    assert export.tensors.frozen == {"aux:bn/bn/mean", "aux:bn/bn/var"}


def test_a_parameter_used_in_two_layouts_is_one_argument():
    x, w = Variable((-1, 3)), Variable.from_numpy_array(np.arange(6, dtype="f").reshape(3, 2), True, name="w")
    y = F.affine(F.affine(x, w), F.transpose(w, (1, 0)))
    export = to_symbol(Program({"x": x}, {"y": y}), training=True)
    key, layout = export.parameters["w"]
    assert list(export.tensors) == [key] == ["arg:w"]
    np.testing.assert_array_equal(export.tensors[key], w.d.T)
    np.testing.assert_array_equal(layout.to_mxnet(w.d), w.d.T)
    np.testing.assert_array_equal(layout.to_nnabla(w.d.T), w.d)


def test_a_function_that_changes_its_gradient_is_refused():
    x = Variable((-1, 4))
    with pytest.raises(netfmt.UnsupportedError, match=r"ClipGradByNorm.*changes the gradient"):
        to_symbol(Program({"x": x}, {"y": F.clip_grad_by_norm(x)}), training=True)
