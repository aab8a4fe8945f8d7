"""A graph built with concrete sizes follows the batch where it should, and nowhere else."""

import sys

import numpy as np
import pytest

import netfmt
from netfmt import Variable
from netfmt import functions as F
from tests.builders.oracle import run_in_python
from tests.builders.scripts import runnable

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning", "ignore:nnabla's C")

W = np.arange(16, dtype=np.float32).reshape(4, 4)


def stored(values):
    return Variable.from_numpy_array(values)


def time_major(x, n):
    return F.tanh(F.transpose(x, (1, 0, 2)).reshape((4 * n, 4))).reshape((4, n, 4))


def recurrent(x, n):
    state = F.constant(0, (1, 1, n, 4))
    return netfmt.Layers().lstm(F.transpose(x, (1, 0, 2)), state, state)[0]


def shared_constant(x, n):
    ones = F.constant(1, (n, 4, 4))
    return F.exp(ones) * (x + ones)


# Each builds from an input of (n, 4, 4). At n = 4, every size equals the batch size.
FOLLOWING = {
    "flatten": lambda x, n: x.reshape((n, 16)),
    "merge_and_split": lambda x, n: F.tanh(x.reshape((n * 4, 4))).reshape((n, 4, 4)),
    "time_major": time_major,
    "stacked_halves": lambda x, n: F.concatenate(x, x * 2, axis=0).reshape((2, n, 16)),
    "tiled": lambda x, n: F.tile(x, (4, 1, 1)).reshape((4, n, 16)),
    "slice": lambda x, n: x[:, 1:3, 0],
    "slice_of_second_axis": lambda x, n: F.transpose(x, (1, 0, 2))[1:],
    "constant": lambda x, n: x + F.constant(2, (n, 4, 4)),
    "constant_through_functions": lambda x, n: x + F.transpose(F.constant(2, (4, n * 4)).reshape((4, n, 4)), (1, 0, 2)),
    "shared_constant": shared_constant,
    "constant_weight": lambda x, n: F.affine(x, F.constant(2, (4, 4)), base_axis=2),
    "random": lambda x, n: x * (F.rand(0, 1, (n, 4, 4)) < 2),
    "broadcast_weight": lambda x, n: F.concatenate(x, F.broadcast(stored(W[None]), (n, 4, 4)), axis=1),
    "broadcast_input": lambda x, n: F.broadcast(F.sum(x, 2, True), (n, 4, 4)),
    "reshaped_weight": lambda x, n: F.affine(x, stored(W.ravel()).reshape((4, 4)), base_axis=2),
    "reduced_batch": lambda x, n: F.sum(x, 0).reshape((4, 2, 2)),
    "base_axis": lambda x, n: netfmt.Layers().affine(x, 4, base_axis=2),
    "zero_state": recurrent,
}
FIXED = {
    "second_sample": lambda x, n: x[1],
    "split_batch": lambda x, n: x.reshape((2, 2, 16)),
    "weight_for_each_sample": lambda x, n: x + stored(np.ones((n, 4, 4))),
}


def contents(build, n):
    x = Variable((n, 4, 4))
    return runnable({"x": x}, {"y": build(x, n)}, n)


def input_shapes(proto):
    fed = {entry.variable_name for entry in proto.executor[0].data_variable}
    return {entry.name: tuple(entry.shape.dim) for entry in proto.network[0].variable if entry.name in fed}


@pytest.fixture(scope="module")
def results(nnabla, tmp_path_factory):
    """What nnabla computes at batch size 3, from a graph built at 4, at 2, and fixed at 3."""
    folder, jobs = tmp_path_factory.mktemp("batch"), {}
    x = np.random.default_rng(0).standard_normal((3, 4, 4))
    for name, build in FOLLOWING.items():
        for n in (2, 3, 4):
            netfmt.save(folder / f"{name}{n}.nnp", contents(build, n), variable_batch_size=n != 3, durable=False)
            jobs[name, n] = folder / f"{name}{n}.nnp", 3, {"x": x}
    return dict(zip(jobs, run_in_python(nnabla, folder, jobs.values())))


@pytest.mark.parametrize("name", FOLLOWING)
def test_runs_at_another_batch_size_as_if_built_for_it(name, results):
    assert isinstance(results[name, 3], dict), results[name, 3]
    assert results[name, 4] == results[name, 3]
    assert results[name, 2] == results[name, 3]


@pytest.mark.parametrize("name", FIXED)
def test_a_graph_that_depends_on_its_batch_size_is_pinned(name):
    with pytest.warns(netfmt.NetfmtWarning, match="is fixed at"):
        assert input_shapes(netfmt.create_proto(contents(FIXED[name], 4))) == {"x": (4, 4, 4)}


def test_an_input_that_is_a_weight_stays_fixed():
    x, w, t = Variable((4, 4)), Variable((4, 3)), Variable((4, 3))
    proto = netfmt.create_proto(runnable({"x": x, "w": w, "t": t}, {"y": F.affine(x, w) - t}))
    assert input_shapes(proto) == {"x": (-1, 4), "w": (4, 3), "t": (-1, 3)}


def test_a_graph_may_be_saved_with_another_batch_size_than_it_was_built_with():
    x = Variable((16, 2, 3))
    proto = netfmt.create_proto(runnable({"x": x}, {"y": x.reshape((16, 6))}, batch_size=1))
    assert (proto.network[0].batch_size, input_shapes(proto)) == (1, {"x": (-1, 2, 3)})


def test_a_batch_on_a_later_axis_must_be_declared():
    x = Variable((5, 4))
    with pytest.warns(netfmt.NetfmtWarning, match="Write -1"):
        assert input_shapes(netfmt.create_proto(runnable({"x": x}, {"y": -x}))) == {"x": (5, 4)}
    x = Variable((4, -1))
    assert input_shapes(netfmt.create_proto(runnable({"x": x}, {"y": -x}))) == {"x": (4, -1)}
    assert input_shapes(netfmt.create_proto(runnable({"x": x}, {"y": -x}, 2), False, False)) == {"x": (4, 2)}


def test_dropping_the_batch_axis_at_batch_size_one_pins_it():
    assert input_shapes(netfmt.create_proto(contents(FOLLOWING["flatten"], 1))) == {"x": (-1, 4, 4)}
    with pytest.warns(netfmt.NetfmtWarning, match="does not keep the batch"):
        assert input_shapes(netfmt.create_proto(contents(lambda x, n: F.softmax(x[0], 0), 1))) == {"x": (1, 4, 4)}


def test_noise_built_at_batch_size_one_is_a_warning():
    x = Variable((1, 3))
    with pytest.warns(netfmt.NetfmtWarning, match="all samples share"):
        netfmt.create_proto(runnable({"x": x}, {"y": x + F.randn(shape=(1, 3))}, 1))


def chain(length):
    """Half of it leads from a constant, so that the batch has to flow backward as well."""
    y = x = Variable((4, 2))
    offset = F.constant(1, (4, 2))
    for _ in range(length // 2 - 1):
        y, offset = F.tanh(y), F.sin(offset)
    return runnable({"x": x}, {"y": y + offset})


def test_fifty_thousand_functions_build_save_and_load(tmp_path):
    netfmt.save(tmp_path / "chain.nnp", chain(50_000), durable=False)
    proto = netfmt.load(tmp_path / "chain.nnp").proto
    assert len(proto.network[0].function) == 50_001  # the constant is stored as a Constant and a Broadcast
    assert input_shapes(proto) == {"x": (-1, 2)}


def test_the_work_is_linear_in_the_length(tmp_path):
    def lines_run(length):
        count = 0

        def tracer(frame, event, argument):
            nonlocal count
            count += 1
            return tracer

        previous = sys.gettrace()
        sys.settrace(tracer)
        try:
            netfmt.save(tmp_path / "chain.nnp", chain(length), durable=False)
            netfmt.load(tmp_path / "chain.nnp")
        finally:
            sys.settrace(previous)
        return count

    lines_run(10)  # imports and caches
    assert lines_run(1600) < 8.1 * lines_run(200)
