"""A Variable's operators and indexing, against NumPy and against the graphs that real nnabla builds."""

import json

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.errors import ShapeError, UsageError
from netfmt.graph.dims import BATCH
from netfmt.graph.program import Program, calls_behind
from netfmt.graph.variable import Variable
from netfmt.message.record import inference_model

SHAPES = {"x": (2, 3, 4), "y": (2, 1, 4), "m": (4, 5), "v": (4,), "t": (2, 4, 3), "u": (3, 2, 4, 2)}
ARITHMETIC = [
    *(f"{a} {operator} {b}" for operator in ("+", "-", "*", "/", "**") for a, b in ("xy", "x2", "2x")),
    *("-x", "+x - 1", "np.float32(2) * x", "x[0] @ m", "x @ t"),
]
INDEXING = [
    *("x[1]", "x[-1, 2, 0]", "x[:, 1:]", "x[..., ::-1]", "x[:, 2:0:-1, -3::2]", "x[None, ..., None, 1]", "x[:, :99]"),
    *("x[[1, 0, 1]]", "x[[1, 0], [2, -1]]", "x[np.array([[0, 1], [1, 1]])]", "x[np.array([False, True])]"),
]
# nnabla lacks these, or builds them from other functions.
OTHERS = [
    *(f"{a} {operator} {b}" for operator in ("<", "<=", ">", ">=") for a, b in ("xy", "x1", "1x")),
    *(
        "abs(1 - x)",
        "x[:, -99:2]",
        "x[:, 99::-1]",
        "x[0, [2, 1]]",
        "x @ m",
        "x @ v",
        "v @ m",
        "v @ v",
        "v @ t",
        "x @ u",
    ),
]


def variables():
    return {name: Variable(shape) for name, shape in SHAPES.items()}


@pytest.mark.parametrize("expression", ARITHMETIC + INDEXING + OTHERS)
def test_an_expression_gives_what_numpy_gives(expression):
    generator = np.random.default_rng(0)
    arrays = {name: generator.integers(1, 4, shape).astype("float32") for name, shape in SHAPES.items()}
    inputs = variables()
    model = inference_model(Program(inputs, {"result": eval(expression, {"np": np, **inputs})}))
    result, expected = netfmt.run(model, arrays)["result"], eval(expression, {"np": np, **arrays})
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=1e-6)


GRAPHS = """
    import json, sys
    import nnabla as nn, numpy as np
    shapes, expressions = json.loads(sys.argv[1]), sys.argv[2:]
    graphs = {expression: [] for expression in expressions}
    for expression, calls in graphs.items():
        result = eval(expression, {"np": np, **{name: nn.Variable(shape) for name, shape in shapes.items()}})
        result.visit(lambda call: calls.append([call.info.type_name, call.outputs[0].shape]))
    print(json.dumps(graphs))
"""


def test_an_expression_builds_the_functions_that_it_builds_in_nnabla(nnabla):
    real = json.loads(nnabla.run(GRAPHS, json.dumps(SHAPES), *ARITHMETIC, *INDEXING).splitlines()[-1])
    for expression, theirs in real.items():
        calls = calls_behind([eval(expression, {"np": np, **variables()})])
        assert [[call.type, list(call.outputs[0].shape)] for call in calls] == theirs, expression


def test_indexing_keeps_a_variable_batch():
    assert Variable((-1, 5, 4))[:, 1:3, 0].shape == (BATCH, 2)


def test_variables_can_be_indices():
    assert Variable((5, 4, 3))[Variable((-1,)), Variable((-1,))].shape == (BATCH, 3)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x[2]", ShapeError, "index 2 is outside an axis of size 2"),
        ("x[[0, 2]]", ShapeError, "outside"),
        ("x[0, 0, 0, 0]", ShapeError, "too many indices"),
        ("x[:, [0, 1]]", UsageError, "functions.gather"),
        ("x[x > 0]", UsageError, "bool_gather"),
        ("Variable((2.5, 3))", UsageError, "a list of integers"),
        ("x[0.5]", UsageError, "indexed by"),
        ("x[True]", UsageError, "indexed by"),
        ("x + np.ones(4)", UsageError, "a Variable or a number, not ndarray"),
        ("x - 'a'", UsageError, "a Variable or a number, not str"),
        ("x / 0", UsageError, "divided by the number 0"),
        ("x.d", UsageError, "holds no values"),
        ("x.apply(needs_grad=True)", UsageError, 'Did you mean "need_grad"'),
        ("F.relu(np.ones(3))", ShapeError, "of type ndarray, not a Variable"),
        ("F.batch_normalization(x, batch_stat=False)", ShapeError, "mean and variance are required"),
        ("Variable((2, -2))", ShapeError, "negative size"),
    ],
)
def test_a_mistake_is_explained(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, {"np": np, "F": F, "Variable": Variable, **variables()})


def test_apply_sets_attributes_and_returns_the_variable():
    x = Variable((2,))
    assert x.apply(name="x", need_grad=True, persistent=True, d=3) is x
    assert (x.name, x.need_grad, x.persistent, x.d.tolist()) == ("x", True, True, [3, 3])


def test_batch_statistics_need_no_running_ones():
    x, values = Variable((4, 2)), np.arange(8, dtype="float32").reshape(4, 2) ** 2
    model = inference_model(Program({"x": x}, {"y": F.batch_normalization(x, None, None, None, None)}))
    expected = (values - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(netfmt.run(model, {"x": values})["y"], expected, rtol=1e-5)
