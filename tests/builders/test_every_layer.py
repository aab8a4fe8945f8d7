"""Every parametric function of nnabla is a layer, with its arguments, its parameters and its results."""

import pickle

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from tests.builders import layer_cases
from tests.builders.layer_cases import BATCH, CASES, SHAPES, VALUES, arguments_of, outputs_of
from tests.builders.oracle import run_in_python
from tests.builders.scripts import runnable

pytestmark = pytest.mark.filterwarnings("ignore:nnabla's C")


@pytest.fixture(scope="module")
def recorded(nnabla, tmp_path_factory):
    path = tmp_path_factory.mktemp("layers") / "recorded.pickle"
    nnabla.command(layer_cases.__file__, path)
    return pickle.loads(path.read_bytes())


def built(name, batch):
    layers = netfmt.Layers()
    shapes = {key: [batch if size == BATCH else size for size in shape] for key, shape in SHAPES.items()}
    inputs = {key: netfmt.Variable(shape) for key, shape in shapes.items()}
    return layers, inputs, {f"y{at}": y for at, y in enumerate(outputs_of(name, layers, F, inputs))}


@pytest.fixture(scope="module")
def computed(nnabla, tmp_path_factory):
    """What nnabla computes from our archives, which are built with a free batch wherever a case allows it."""
    folder, jobs = tmp_path_factory.mktemp("archives"), []
    for at, name in enumerate(CASES):
        _, inputs, outputs = built(name, BATCH if name == "LSTMCell" else -1)
        contents = runnable(inputs, outputs, 2 if name != "LSTMCell" else BATCH)
        del contents["executors"][0]["data"]
        netfmt.save(folder / f"{at}.nnp", contents)
        jobs.append((folder / f"{at}.nnp", BATCH, VALUES))
    return dict(zip(CASES, run_in_python(nnabla, folder, jobs)))


def test_no_parametric_function_is_missing_and_the_signatures_agree(recorded):
    signatures, layers = recorded[0], netfmt.Layers()
    scope_methods = {"get_parameter", "get_parameter_or_create", "get_parameters", "parameter_scope", "set_parameter"}
    assert {name for name in dir(layers) if not name.startswith("_")} == signatures.keys() | scope_methods
    assert {name: arguments_of(getattr(layers, name)) for name in signatures} == signatures


@pytest.mark.parametrize("name", CASES)
def test_parameters_start_as_nnablas(name, recorded):
    ours, expected = built(name, BATCH)[0].get_parameters(grad_only=False), recorded[1][name][0]
    assert sorted(ours) == sorted(expected)
    for key, (values, need_grad) in expected.items():
        assert (ours[key].shape, ours[key].need_grad) == (np.shape(values), need_grad), key
        np.testing.assert_allclose(ours[key].d, values, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_the_archive_computes_what_nnablas_layer_does(name, recorded, computed):
    assert isinstance(computed[name], dict), computed[name]
    for ours, expected in zip(computed[name].values(), recorded[1][name][1], strict=True):
        assert np.shape(ours) == np.shape(expected)
        np.testing.assert_allclose(ours, expected, atol=2e-5, equal_nan=False)
