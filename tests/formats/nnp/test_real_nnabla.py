"""What we write works in nnabla's Python loaders, C++ runtime and converter, or saving says that it will not."""

import json
import warnings

import numpy as np
import pytest
from google.protobuf import text_format

import netfmt
from netfmt.formats.nnp.compatibility import incompatibilities
from netfmt.io.raw import STORED_DTYPES
from tests.builders.oracle import find_runtime, run_in_cpp
from tests.support.nnp_samples import OPTIMIZER, adder, full, saved

CHECK = """
import json, sys
import nnabla as nn
from nnabla.utils import load, nnp_graph
from nnabla.utils.converter.nnabla import NnpImporter
from nnabla.utils.converter.nnablart import NnbExporter

def in_python(path):
    nn.load_parameters(path)
    nn.graph_def.load(path)
    nn.clear_parameters()
    executor = load.load([path], prepare_data_iterator=False).executors["runtime"]
    (x,), (y,) = executor.dataset_assign, executor.output_assign
    x.variable_instance.d = 1
    executor.forward_target.forward()
    return y.variable_instance.d.tolist() == [[2, 1, 2]]

def in_nnp_loader(path):
    network = nnp_graph.NnpLoader(path).get_network("net")
    network.inputs["x"].d = 1
    network.outputs["y"].forward()
    return network.outputs["y"].d.tolist() == [[2, 1, 2]]

def as_nnb(path):
    NnbExporter(NnpImporter(path, expand_network=True).execute(), 1).execute("out.nnb", None, None, ["FLOAT32"])
    return b"\\0\\0\\x80\\x3f\\0\\0\\0\\0\\0\\0\\x80\\x3f" in open("out.nnb", "rb").read()

def works(check, path):
    nn.clear_parameters()
    try:
        return check(path)
    except Exception:
        return False

found = {path: [works(check, path) for check in (in_python, in_nnp_loader, as_nnb)] for path in sys.argv[1:]}
json.dump(found, open("found.json", "w"))
"""


def edited(text, model=None):
    """The adder, with more in its network."""
    model = model or adder()
    text_format.Merge(text, model.proto.network[0])
    return model


def with_extras():
    model = adder()
    model.members.update(dict.fromkeys(["README", "inner.nnp", "a.H5", "b.p", "d.x/LICENSE", "results.zip"], b"?"))
    model.metadata["key"] = "value"
    model.solver_states = full().solver_states
    return model


def through_last_function(kind, arguments):
    """The adder, with one more function that should change nothing."""
    model = adder()
    model.proto.network[0].function[0].output[0] = "h"
    variable = 'variable { name: "h" type: "Buffer" shape { dim: [-1, 3] } }'
    return edited(f'{variable} function {{ name: "last" type: "{kind}" input: "h" output: "y" {arguments} }}', model)


# The model, how its parameters are stored, and the worst that we predict.
CASES = {
    "extras": (with_extras(), ".h5", None),
    "protobuf": (with_extras(), ".protobuf", None),
    **{dtype.name: (adder(dtype=dtype), ".h5", "warning" if dtype.kind == "b" else None) for dtype in STORED_DTYPES},
    "big-endian": (adder(dtype=">f8"), ".h5", None),
    "odd-characters": (adder("a b/../w:0"), ".h5", None),
    "slash-in-protobuf": (adder("/a/w"), ".protobuf", None),
    "leading-slash": (adder("/a/w"), ".h5", "warning"),
    "trailing-slash": (adder("a/w/"), ".h5", "error"),
    "dot-scope": (adder("a/./w"), ".h5", "error"),
    "japanese-name": (adder("a/重み"), ".h5", "error"),
    "japanese-scope": (adder("層/w"), ".h5", "warning"),
    "later-minus-one": (through_last_function("Reshape", "reshape_param { shape { dim: [1, -1] } }"), ".h5", "warning"),
    "lion": (adder(more=OPTIMIZER.replace('"Adam" adam_param { alpha', '"Lion" lion_param { lr')), ".h5", "error"),
}


@pytest.fixture(scope="module")
def folder(nnabla, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    with warnings.catch_warnings(action="ignore"):
        for name, (model, form, _) in CASES.items():
            netfmt.save(folder / f"{name}.nnp", model, parameter_format=form, solver_state_format=form, durable=False)
    nnabla.run(CHECK, *(f"{name}.nnp" for name in CASES), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def runtime(nnabla):
    return find_runtime(nnabla)


@pytest.mark.parametrize("name", CASES)
def test_nnabla_does_what_we_predict(name, folder, runtime):
    in_python, in_nnp_loader, as_nnb = json.loads((folder / "found.json").read_text())[f"{name}.nnp"]
    try:
        in_cpp = run_in_cpp(runtime, folder / f"{name}.nnp", 1, {"x": np.ones((1, 3))})[0].tolist() == [2, 1, 2]
    except AssertionError:
        in_cpp = False
    assert CASES[name][2] == ("error" if not in_python else None if in_nnp_loader and in_cpp and as_nnb else "warning")


@pytest.mark.parametrize("name", CASES)
def test_saving_reports_the_prediction(name):
    model, form, worst = CASES[name]
    found = [entry for entry in incompatibilities(model, hdf5=form == ".h5") if entry.severity != "note"]
    assert min((entry.severity for entry in found), default=None) == worst
    with warnings.catch_warnings(record=True, action="always") as caught:
        saved(model, parameter_format=form)
    assert [str(warning.message) for warning in caught] == [entry.message for entry in found]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (netfmt.Model(parameters={"s": np.float32(1)}), 'reads a scalar as zero, and so misreads "s"'),
        (edited('function { name: "add" }'), 'share the name "add"'),
        (edited('function { name: "c" type: "Constant" constant_param { shape { dim: -1 } } }'), 'Constant "c"'),
        (edited('variable { name: "v" shape { dim: [3, -1] } }'), 'the shape of "v"'),
        (edited('variable { name: "w" type: "Parameter" repeat_id: "r" }', adder("w_r[0]")), 'zeros for "w"'),
        (adder(more='optimizer { name: "o" solver { lr_scheduler_type: "Custom" } }'), "no Custom scheduler"),
        (adder(more='optimizer { name: "o" solver { amsgrad_param { bias_correction: true } } }'), "bias_correction"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_known_traps_are_reported(model, words):
    with pytest.warns(netfmt.NetfmtWarning, match=words):
        saved(model)
