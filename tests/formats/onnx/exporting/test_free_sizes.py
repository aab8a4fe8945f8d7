"""Exports with free sizes, run at several of those against the exports at each fixed size."""

import re

import numpy as np
import pytest

from netfmt import functions as F
from netfmt.errors import UsageError
from netfmt.graph.dims import BATCH, SymbolicError, symbol
from netfmt.graph.dtypes import type_names
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, apply, placeholder
from netfmt.runtime import Session
from tests.support.function_cases.table import CASES, differences
from tests.support.onnx_running import checked, dimensions, exported, operators, random, result

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

FREE = {"B": BATCH, "H": symbol("height"), "W": symbol("width"), "L": symbol("length")}
TRIED = [{"B": 3, "H": 8, "W": 7, "L": 10}, {"B": 1, "H": 7, "W": 10, "L": 9}]

# Some of their cases hold tables or unrolled steps that depend on the size.
NEED_NUMBERS = type_names("AdaptiveSeparableConvolution AffineGrid BatchCholesky ISTFT Linspace ONNXResize Prune Shift")


def program_at(case, sizes):
    """Weights that follow the sizes become inputs. One more input tells the sizes that only arguments have."""
    operands, arguments = case.parts(**sizes)
    inputs, variables = {"sizes": Variable(sizes.values())}, []
    for at, (operand, array) in enumerate(zip(operands, case.arrays)):
        if operand is None or (operand.stored and operand.shape == array.shape == case.parts(**FREE)[0][at].shape):
            variables.append(operand and Variable.from_numpy_array(array))
        else:
            variables.append(inputs.setdefault(f"x{at}", placeholder(operand.shape, operand.dtype)))
    return Program(inputs, {f"y{at}": y for at, y in enumerate(apply(case.type, variables, arguments))})


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if re.search(r"\b[HWL]\b", case.source)],
    ids=lambda case: case.id,
)
def test_every_rule_follows_free_sizes(case):
    try:
        model = checked(program_at(case, FREE))
    except (SymbolicError, UsageError):
        assert case.type in NEED_NUMBERS
        return
    assert dimensions(model.graph.input[0]) == ["batch", "height", "width", "length"]
    free = Session(model)
    for sizes in TRIED:
        program, generator = program_at(case, sizes), np.random.RandomState(1)
        feed = {name: case.parts(**sizes)[0][int(name[1:])].values(generator) for name in list(program.inputs)[1:]}
        feed["sizes"] = np.zeros(tuple(sizes.values()))
        expected = Session(checked(program)).run(feed)
        assert not differences(list(free.run(feed).values()), list(expected.values()), case.is_random), sizes


def images():
    return Variable((BATCH, 2, FREE["H"], FREE["W"]))


def test_outputs_have_readable_sizes_and_whole_scales_need_none_at_run_time():
    x = images()
    pooled = F.max_pooling(x, (3, 3), (2, 2), ignore_border=False)
    model = exported(x, F.interpolate(pooled, [2 * size for size in pooled.shape[2:]], "linear"))
    assert operators(model) == ["MaxPool", "Resize"]
    assert dimensions(model.graph.output[0]) == ["batch", 2, "2*((height + 1) // 2)", "2*((width + 1) // 2)"]


def test_an_average_counts_no_more_than_its_padding_where_the_input_is_smaller_than_the_window():
    x = images()
    model = exported(x, F.average_pooling(x, (5, 5), (3, 3), pad=(1, 1)))
    np.testing.assert_allclose(result(model, np.ones((1, 2, 1, 2))), np.full((1, 2, 1, 1), 2 / 12))


def test_a_reshape_that_fits_only_some_sizes_fails_at_the_others():
    x = images()
    model = exported(x, x.reshape((BATCH, 2, FREE["H"] // 2, 2, FREE["W"] // 2, 2)))
    np.testing.assert_array_equal(result(model, random(1, 2, 4, 8)), random(1, 2, 4, 8).reshape(1, 2, 2, 2, 4, 2))
    with pytest.raises(UsageError, match="Reshape"):
        result(model, random(1, 2, 5, 8))


def test_an_empty_result_can_be_reshaped():
    x = Variable((-1, 2 * FREE["W"]))
    rows = F.bool_gather(x, F.sum(x, 1) > 0)
    y = rows.reshape((2, rows.shape[0], FREE["W"]))
    assert result(exported(x, y), -np.ones((2, 6))).shape == (2, 0, 3)


def test_sizes_keep_the_names_that_the_source_gave_them():
    x, names = Variable((BATCH, FREE["L"])), {BATCH: "N", FREE["L"]: "past + 1"}
    model = checked(Program({"x": x}, {"y": x.reshape((-1,))}, size_names=names))
    assert dimensions(model.graph.input[0]) == ["N", "past + 1"]
    assert dimensions(model.graph.output[0]) == ["N*(past + 1)"]
