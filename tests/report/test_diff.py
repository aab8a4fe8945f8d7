"""diff passes over names and order, and finds each real change as one difference."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netfmt
from netfmt import functions as F
from netfmt.model.outline import GraphOutline, Layer
from netfmt.report import diff
from netfmt.report.matching import IndexedGraph, Matching
from tests.support.report_models import looped, model_of, rename, residual, training

W = "up0/affine/W"


def found(a, b, **options):
    comparison = diff(a, b, **options)
    assert comparison.same == (not comparison.differences)
    return [f"{difference.where}: {difference.what}" for difference in comparison.differences]


def scrambled(model):
    """The same model with other generated names, and its functions and variables in another order."""
    model = model.copy()
    network = model.proto.network[0]
    generated = [variable.name for variable in network.variable if variable.name.startswith("@")]
    for number, name in enumerate(reversed(generated)):
        rename(model, name, f"@other/{number}")
    for number, function in enumerate(network.function):
        function.name = f"f{number}"
    shuffler = random.Random(0)
    for entries in (network.function, network.variable):
        entries.sort(key=lambda _: shuffler.random())
    return model


@pytest.mark.parametrize("build", [training, looped, lambda: residual(4)])
def test_generated_names_and_order_do_not_count(build):
    assert found(build(), scrambled(build())) == []


def test_storage_does_not_count(tmp_path):
    netfmt.save(tmp_path / "a.nnp", training())
    netfmt.save(tmp_path / "b.nnp", training(), parameter_format=".protobuf", solver_state_format=".protobuf")
    netfmt.save(tmp_path / "c.nntxt", training())
    assert found(tmp_path / "a.nnp", tmp_path / "b.nnp") == found([tmp_path / "c.nntxt"], training()) == []


def function(model, kind):
    return next(each for each in model.proto.network[0].function if each.type == kind)


def variable(model, name):
    return next(each for each in model.proto.network[0].variable if each.name == name)


def state(model):
    return model.solver_states["opt"][W]


EDITS = {
    "base_axis: 1 -> 0": lambda m: setattr(function(m, "Affine").affine_param, "base_axis", 0),
    "type: Tanh -> Sigmoid": lambda m: setattr(function(m, "Tanh"), "type", "Sigmoid"),
    'input 0: "x" -> Affine': lambda m: function(m, "Add2").input.__setitem__(0, function(m, "Add2").input[1]),
    "context: added": lambda m: function(m, "Tanh").context.backends.append("cudnn"),
    "batch_size: 2 -> 8": lambda m: setattr(m.proto.network[0], "batch_size", 8),
    "shape: (-1, 3) -> (2, 3)": lambda m: variable(m, "x").shape.dim.__setitem__(0, 2),
    "initializer: added": lambda m: setattr(variable(m, W).initializer, "type", "Normal"),
    'dtype: "float32" -> "int32"': lambda m: m.dtypes.update(x="int32"),
    "alpha: 0.001 -> 0.01": lambda m: setattr(m.proto.optimizer[0].solver.adam_param, "alpha", 0.01),
    "max_epoch: 5 -> 6": lambda m: setattr(m.proto.training_config, "max_epoch", 6),
    'uri: "digits.csv" -> "b.csv"': lambda m: setattr(m.proto.dataset[0], "uri", "b.csv"),
    'monitor "error": removed': lambda m: m.proto.monitor.pop(),
    f'parameter_variable "{W}": removed': lambda m: m.proto.optimizer[0].parameter_variable.pop(0),
    "need_grad: True -> False": lambda m: m.parameters.frozen.add(W),
    "dtype: float32 -> float64": lambda m: m.parameters.update({W: m.parameters[W].astype(np.float64)}),
    "shape: (3, 4) -> (4, 3)": lambda m: m.parameters.update({W: m.parameters[W].T}),
    f'"{W}": 1 of 12': lambda m: m.parameters[W].put(0, np.nan),
    f'"{W}": removed': lambda m: m.parameters.pop(W),
    f'step: 3 -> 4 for "{W}"': lambda m: setattr(state(m), "t", 4),
    f'mean of "{W}": 12 of 12': lambda m: state(m).tensors["mean"].fill(0),
    'tensor "var": removed': lambda m: state(m).tensors.pop("var"),
    'optimizer "opt": removed': lambda m: m.solver_states.clear(),
    '"author": unset -> "me"': lambda m: m.metadata.update(author="me"),
    'member "notes.txt": added': lambda m: m.members.update({"notes.txt": b""}),
}


@pytest.mark.parametrize("expected", EDITS)
def test_one_edit_is_one_difference(expected):
    edited = scrambled(training())
    edited.proto.network[0].function.sort(key=lambda each: each.name)
    EDITS[expected](edited)
    (line,) = found(training(), edited)
    assert expected in line


def test_an_inserted_layer_does_not_disturb_the_rest():
    edited = residual(30)
    network = edited.proto.network[0]
    tanh = [each for each in network.function if each.type == "Tanh"][15]
    network.variable.add(name="extra", type="Buffer")
    network.function.add(name="new", type="Tanh", input=tanh.input, output=["extra"])
    tanh.input[0] = "extra"
    rewired, added = found(residual(30), edited)
    assert "input 0: Affine" in rewired and added.endswith("added")


def test_swapped_operands_and_outputs_count():
    x = netfmt.Variable([2, 3])
    a, b = F.tanh(x), F.sigmoid(x)
    assert found(model_of({"x": x}, {"y": a - b}), model_of({"x": x}, {"y": b - a}))
    assert found(model_of({"x": x}, {"p": a, "q": b}), model_of({"x": x}, {"p": b, "q": a}))


def test_an_executor_that_now_reads_another_inner_value():
    x = netfmt.Variable([2, 3])
    first = F.tanh(x)
    second = F.tanh(first)
    y = F.relu(second)
    assert found(model_of({"x": x}, {"y": y, "h": first}), model_of({"x": x}, {"y": y, "h": second}))


def test_chosen_names_count_and_a_renamed_weight_is_still_compared():
    edited = residual(1)
    rename(edited, W, "first/W")
    rename(edited, "y", "scores")
    edited.parameters["first/W"][0, 0] += 1
    expected = {'output "y": renamed to "scores"', f'"{W}": renamed to "first/W"', f'"{W}": 1 of 12'}
    assert expected <= set(found(residual(1), edited))


def test_the_count_of_a_loop_counts():
    edited = looped()
    edited.proto.network[0].repeat_info[0].times = 4
    assert found(looped(), edited) == ['network "net": loop.L: 5 -> 4']


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, -0.0], {}, None),
        ([1.0, 2.0], [1.0, 2.5], {}, (1, 0.5, 0.2)),
        ([1.0, 2.0], [1.0, 2.5], {"atol": 0.5}, None),
        ([1.0, 200.0], [2.0, 201.0], {"rtol": 0.01}, (1, 1, 0.5)),
        ([np.inf], [1.0], {"rtol": 9}, (1, np.inf, np.inf)),
        ([np.nan, 1.0], [1.0, 2.0], {"atol": 9}, (1, np.nan, np.nan)),
        ([2**62], [2**62 + 1], {}, (1, 1, 2**-62)),
        (np.int8([-128]), np.int8([127]), {}, (1, 255, 255 / 128)),
        ([True, False], [True, True], {}, (1, 1, 1)),
        (np.zeros((0, 3)), np.zeros((0, 3)), {}, None),
    ],
)
def test_distances(a, b, options, expected):
    differences = diff(netfmt.Model(parameters={"w": a}), netfmt.Model(parameters={"w": b}), **options).differences
    distances = [(d.distance.count, d.distance.largest, d.distance.relative) for d in differences]
    np.testing.assert_allclose(distances, [expected] if expected else [])


def test_a_negative_tolerance_is_refused():
    with pytest.raises(netfmt.UsageError, match="tolerance"):
        diff(training(), training(), atol=-1)


@settings(deadline=None, max_examples=300, derandomize=True)
@given(st.lists(st.lists(st.integers(0, 99), max_size=2), min_size=1, max_size=12), st.randoms())
def test_equal_graphs_are_paired_exactly_though_all_layers_look_alike(wiring, shuffler):
    def side(prefix, shuffle):
        names, layers = ["x"], []
        for number, sources in enumerate(wiring):
            layers.append(Layer("", "Op", [names[s % len(names)] for s in sources], [f"{prefix}{number}"]))
            names.append(f"{prefix}{number}")
        outputs = [name for name in names[1:] if not any(name in layer.inputs for layer in layers)]
        shuffle(layers)
        return IndexedGraph(GraphOutline("", ["x"], outputs, layers), lambda name: name == "x" or name in outputs)

    a, b = side("v", lambda layers: None), side("v", shuffler.shuffle)
    assert all(x == y for x, y in Matching(a, b).values.items())
    assert len(Matching(a, b).layers) == len(wiring)


def test_depth_is_no_obstacle():
    def chain(last):
        layers = [Layer("", "Tanh", [str(n)], [str(n + 1)]) for n in range(20_000)]
        layers[-1].type = last
        return IndexedGraph(GraphOutline("", ["0"], ["20000"], layers), "0".__eq__)

    assert len(Matching(chain("Tanh"), chain("ReLU")).layers) == 20_000
