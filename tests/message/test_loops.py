"""Networks as Neural Network Console writes them: with loops, generators and initializers."""

import io

import numpy as np
import pytest

import netfmt
from netfmt.schema import messages as pb


def network_of(variables, functions, loops):
    """Variables are "name shape [loops]", with a trailing * on the name of a parameter."""
    model = netfmt.Model()
    network = model.proto.network.add(name="net", batch_size=2, function=functions)
    for loop, times in loops.items():
        network.repeat_info.add(id=loop, times=times)
    for name, shape, *ids in map(str.split, variables):
        variable = network.variable.add(name=name.rstrip("*"), type="Parameter" if "*" in name else "Buffer")
        variable.shape.dim.extend(map(int, shape.split(",")))
        variable.repeat_id.extend(ids)
    executor = model.proto.executor.add(name="runtime", network_name="net")
    executor.data_variable.add(variable_name="x", data_name="x")
    executor.output_variable.add(variable_name="y", data_name="y")
    return model


def function(kind, inputs, output, loops="", **arguments):
    return pb.Function(
        name=f"make_{output}", type=kind, input=inputs.split(), output=[output], repeat_id=loops.split(), **arguments
    )


def nested_repeat(declared="w{a}{b}", stored="w[{}][{}]"):
    """y = x times six weights, one for each pass of two nested loops."""
    outer, inner = ({"repeat_param": pb.RepeatParameter(repeat_id=i, times=n)} for i, n in (("a", 2), ("b", 3)))
    model = network_of(
        ["x -1,2", "p -1,2 a", "q -1,2 a b", f"{declared}* 1,2 a b", "r -1,2 a b", "s -1,2 a", "y -1,2"],
        [
            function("RepeatStart", "x s", "p", "a", **outer),
            function("RepeatStart", "p r", "q", "a b", **inner),
            function("Mul2", f"q {declared}", "r", "a b"),
            function("RepeatEnd", "r", "s", "a", **inner),
            function("RepeatEnd", "s", "y", **outer),
        ],
        {"a": 2, "b": 3},
    )
    for a, b in np.ndindex(2, 3):
        model.parameters[stored.format(a, b)] = np.float32([[3 * a + b + 1, -1]])
    return model


def running_sum():
    """y[t] = x[t] + y[t - 1], from a generated first state of 10."""
    loop = {"recurrent_param": pb.RecurrentParameter(repeat_id="t", length=3, axis=1)}
    model = network_of(
        ["x -1,3,2", "first -1,2", "step -1,2 t", "before -1,2 t", "h -1,2 t", "y -1,3,2"],
        [
            function("RecurrentInput", "x", "step", "t", **loop),
            function("Delay", "h first", "before", "t", **loop),
            function("Add2", "step before", "h", "t"),
            function("RecurrentOutput", "h", "y", **loop),
        ],
        {"t": 3},
    )
    model.proto.executor[0].generator_variable.add(variable_name="first", type="Constant", multiplier=10)
    return model


@pytest.mark.parametrize(
    ("declared", "stored"), [("w{a}{b}", "w[{}][{}]"), ("w", "w_a[{}]_b[{}]"), ("w", "w_a_{}_b_{}")]
)
def test_nested_loops_find_their_weights_under_each_naming_scheme(declared, stored):
    outputs = netfmt.run(nested_repeat(declared, stored), {"x": np.ones((3, 2))})
    assert outputs["y"].tolist() == [[720, 1]] * 3


def test_a_recurrent_loop_starts_from_its_generated_state():
    x = np.arange(30, dtype=np.float32).reshape(5, 3, 2)
    assert netfmt.run(running_sum(), {"x": x})["y"].tolist() == (10 + x.cumsum(axis=1)).tolist()


@pytest.mark.parametrize("user", ["optimizer", "monitor"])
def test_a_network_without_an_executor_takes_the_generators_of_its_training(user):
    model = running_sum()
    generators = model.proto.executor.pop().generator_variable
    getattr(model.proto, user).add(name="train", network_name="net", generator_variable=generators)
    assert netfmt.run(model, {"x": np.zeros((1, 3, 2))})["y"].tolist() == [[[10, 10]] * 3]


@pytest.mark.parametrize("build", [nested_repeat, running_sum])
def test_loops_compute_what_they_do_in_nnabla(build, nnabla, tmp_path):
    netfmt.save(tmp_path / "loop.nnp", build())
    check = netfmt.convert(tmp_path / "loop.nnp", tmp_path / "loop.onnx", reference=nnabla.python).check
    assert "real nnabla" in check.summary
    assert check.largest_error < 1e-3


def test_missing_weights_are_named_and_init_draws_them():
    model = nested_repeat()
    del model.parameters["w[1][2]"]
    with pytest.raises(netfmt.GraphError, match=r'"w\[1\]\[2\]".*--init'):
        netfmt.run(model, {"x": np.ones((1, 2))})
    with pytest.raises(netfmt.GraphError, match="no initializer"):
        netfmt.run(model, {"x": np.ones((1, 2))}, init=True)
    model.proto.network[0].variable[3].initializer.MergeFrom(pb.Initializer(type="Constant", multiplier=0.5))
    assert netfmt.run(model, {"x": np.ones((1, 2))}, init=True)["y"].tolist() == [[60, -0.5]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda net: setattr(net.repeat_info[0], "times", 10**12), "past netfmt's limit"),
        (lambda net: net.ClearField("repeat_info"), "no repeat_info"),
        (lambda net: net.function[2].input.__setitem__(1, "h"), "cycle"),
        (lambda net: net.function[2].input.__setitem__(1, "ghost"), "neither declares nor computes"),
        (lambda net: net.function[2].ClearField("repeat_id"), "outside its loop"),
        (lambda net: net.function[1].input.pop(), "wrong inputs"),
        (lambda net: setattr(net.function[2], "type", "Frobnicate"), "3 x Frobnicate"),
    ],
)
def test_a_broken_network_is_refused_with_its_cause(damage, message):
    model = running_sum()
    damage(model.proto.network[0])
    with pytest.raises(netfmt.NetfmtError, match=message):
        netfmt.save(io.BytesIO(), model, extension=".onnx")


def test_a_slice_stored_with_the_saved_batch_size_keeps_a_larger_batch():
    bounds = pb.SliceParameter(start=[0, 1], stop=[2, 3], step=[1, 1])
    model = network_of(["x -1,4", "y -1,2"], [function("Slice", "x", "y", slice_param=bounds)], {})
    with pytest.warns(netfmt.NetfmtWarning, match="whole batch"):
        assert netfmt.run(model, {"x": np.ones((5, 4))})["y"].shape == (5, 2)


def test_a_network_that_needs_its_saved_batch_size_is_fixed_at_it():
    model = network_of(["x -1,4", "w* 2,4", "y -1,4"], [function("Add2", "x w", "y")], {})
    model.parameters["w"] = np.ones((2, 4), np.float32)
    with pytest.warns(netfmt.NetfmtWarning, match="batch is fixed at 2"):
        netfmt.save(io.BytesIO(), model, extension=".onnx")


def test_init_draws_the_same_weights_for_a_run_as_for_an_archive(tmp_path):
    model = network_of(
        ["x -1,2", "second* 1,2", "first* 1,2", "h -1,2", "y -1,2"],
        [function("Mul2", "x first", "h"), function("Add2", "h second", "y")],
        {},
    )
    for variable in model.proto.network[0].variable[1:3]:
        variable.initializer.type, variable.initializer.multiplier = "Normal", 1
    netfmt.save(tmp_path / "drawn.nnp", model, init=True)
    first, second = (netfmt.load(tmp_path / "drawn.nnp").parameters[name] for name in ("first", "second"))
    assert not np.array_equal(first, second)
    np.testing.assert_allclose(netfmt.run(model, {"x": np.full((1, 2), 2)}, init=True)["y"], 2 * first + second, 1e-6)


def test_a_training_network_that_is_kept_alone_keeps_its_generators(tmp_path):
    model = running_sum()
    generators = model.proto.executor.pop().generator_variable
    model.proto.monitor.add(name="error", network_name="net", generator_variable=generators)
    with pytest.warns(netfmt.NetfmtWarning, match="training set-up is dropped"):
        netfmt.save(tmp_path / "alone.nnp", model, network="net")
    y = netfmt.run(netfmt.load(tmp_path / "alone.nnp"), {"x": np.ones((1, 3, 2))})["y"]
    assert y[0, :, 0].tolist() == [11, 12, 13]
