"""What the importers build, with a symbolic batch, runs in real nnabla at other batch sizes."""

import numpy as np
import pytest

import netfmt
from netfmt import Variable
from netfmt import functions as F
from netfmt.graph.dims import BATCH as B
from netfmt.graph.dims import at_batch
from netfmt.graph.program import Program
from netfmt.message.record import inference_model
from tests.builders.oracle import find_runtime, run_in_cpp, run_in_python

pytestmark = pytest.mark.filterwarnings("ignore:nnabla's C")

W = np.arange(6, dtype=np.float32).reshape(2, 3)
BATCHES = (1, 5)


def stored(values):
    return Variable.from_numpy_array(np.asarray(values, np.float32))


def reshape(shape):
    return (B, 2, 3), lambda x: x.reshape(shape), lambda x, b: x.reshape(at_batch(shape, b))


def broadcast(values, shape):
    return (B,), lambda x: F.broadcast(stored(values), shape), lambda x, b: np.broadcast_to(values, at_batch(shape, b))


def constant(shape):
    return (B,), lambda x: F.constant(2, shape), lambda x, b: np.full(at_batch(shape, b), 2)


def rand(shape):
    return (B,), lambda x: F.rand(0, 1, shape) < 2, lambda x, b: np.ones(at_batch(shape, b))


# The input's shape, the graph, and the same in NumPy.
PORTABLE = {
    "reshape_flat": reshape((B, 6)),
    "reshape_inner": reshape((2, B, 3)),
    "broadcast_first": broadcast(W[None], (B, 2, 3)),
    "broadcast_inner": broadcast(W[:, None], (2, B, 3)),
    "broadcast_fewer_axes": broadcast(W[0], (2, B, 3)),
    "broadcast_input": ((B, 1), lambda x: F.broadcast(x, (B, 3)), lambda x, b: np.tile(x, (1, 3))),
    "broadcast_input_inner": ((B, 1), lambda x: F.broadcast(x, (2, B, 3)), lambda x, b: np.tile(x, (2, 1, 3))),
    "constant_first": constant((B, 3)),
    "constant_inner": constant((3, B)),
    "fixed_reshape": ((B, 6), lambda x: F.sum(x, 0).reshape((3, 2)), lambda x, b: x.sum(0).reshape(3, 2)),
    "split_into_one": ((B, 1, 2), lambda x: F.split(x, 1)[0], lambda x, b: x[:, 0]),
    "concatenate_one": ((B, 2), F.concatenate, lambda x, b: x),
    "add_one": ((B, 2), F.add_n, lambda x, b: x),
    "multiply_one": ((B, 2), F.mul_n, lambda x, b: x),
    "stack_one": ((B, 2), F.stack, lambda x, b: x[None]),
    "slice": ((B, 4), lambda x: x[:, 1:3], lambda x, b: x[:, 1:3]),
    "crop": ((B, 4), F.random_crop, lambda x, b: x),
    "augmentation": ((B, 1, 2, 2), lambda x: F.image_augmentation(x) * 0, lambda x, b: x * 0),
    "output_is_input": ((B, 2), lambda x: x, lambda x, b: x),
    "output_is_parameter": ((B, 2), lambda x: stored(W), lambda x, b: W),
    "scalar_input": ((), lambda x: x * 2, lambda x, b: x * 2),
    "scalar_output": ((B, 2), F.sum, lambda x, b: x.sum()),
    "scalar_parameter": ((B, 2), lambda x: F.sum(x) * stored(3), lambda x, b: x.sum() * 3),
    "scalar_slope": ((B, 2), lambda x: F.prelu(x, stored(3)), lambda x, b: np.where(x > 0, x, 3 * x)),
}
# The C++ runtime has no way to express these, and stops with an error.
PYTHON_ONLY = {
    "reshape_multiple": reshape((2 * B, 3)),
    "reshape_all": reshape((6 * B,)),
    "reshape_inner_multiple": reshape((2, 3 * B)),
    "broadcast_multiple": broadcast(W[None], (2 * B, 2, 3)),
    "broadcast_inner_multiple": broadcast(W[:, None], (2, 2 * B, 3)),
    "constant_multiple": constant((2 * B,)),
    "rand_first": rand((B, 3)),
    "rand_inner": rand((3, B)),
    "rand_multiple": rand((2 * B,)),
    "batch_on_second_axis": ((2, B), lambda x: x * 2, lambda x, b: x * 2),
}
CASES = PORTABLE | PYTHON_ONLY


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("storable"), {}
    for name, (shape, build, _) in CASES.items():
        x = Variable(shape)
        netfmt.save(folder / f"{name}.nnp", inference_model(Program({"x": x}, {"y": build(x)})), durable=False)
        for batch in BATCHES:
            values = np.random.default_rng(0).standard_normal(at_batch(shape, batch), np.float32)
            made[name, batch] = folder / f"{name}.nnp", batch, {"x": values}
    return made


@pytest.fixture(scope="module")
def python_results(nnabla, jobs, tmp_path_factory):
    return dict(zip(jobs, run_in_python(nnabla, tmp_path_factory.mktemp("run"), jobs.values())))


@pytest.fixture(scope="module")
def runtime(nnabla):
    return find_runtime(nnabla)


@pytest.mark.parametrize("name", CASES)
def test_runs_in_the_python_loader(name, jobs, python_results):
    for batch in BATCHES:
        result, expected = python_results[name, batch], CASES[name][2](jobs[name, batch][2]["x"], batch)
        assert isinstance(result, dict), result
        assert np.shape(result["y"]) == expected.shape
        np.testing.assert_allclose(result["y"], expected, atol=1e-5)


@pytest.mark.parametrize("name", PORTABLE)
def test_runs_in_the_cpp_runtime(name, jobs, runtime):
    for batch in BATCHES:
        [result] = run_in_cpp(runtime, *jobs[name, batch])
        np.testing.assert_allclose(result, CASES[name][2](jobs[name, batch][2]["x"], batch).ravel(), atol=1e-5)


def test_an_input_that_is_a_multiple_of_the_batch_pins_it():
    x = Variable((2 * B, 3))
    with pytest.warns(netfmt.NetfmtWarning, match='batch is fixed at 4: .*input "x"'):
        model = inference_model(Program({"x": x}, {"y": x * 2}, batch_size=4))
    assert model.proto.network[0].variable[0].shape.dim == [8, 3]


def test_a_parameter_keeps_its_name_beside_an_output_named_like_its_scope():
    x = Variable((B, 2))
    weights = [Variable.from_numpy_array(W, name=name) for name in ("fc/W", "y")]
    model = inference_model(Program({"x": x}, {"fc": x @ weights[0], "y": x @ weights[1]}))
    assert list(model.parameters) == ["fc/W", "y_1"]
