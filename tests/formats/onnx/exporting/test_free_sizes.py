"""Exports with free sizes, run at several of those against the exports at each fixed size."""

import re

import numpy as np
import pytest

from netfmt.errors import NetfmtError, UsageError
from netfmt.graph.dims import BATCH, SymbolicError, symbol
from netfmt.graph.dtypes import type_names
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, apply, placeholder
from netfmt.runtime import Session
from tests.formats.onnx.exporting.test_rules import INEXPRESSIBLE
from tests.support.function_cases.table import CASES, differences
from tests.support.onnx_running import checked, dimensions

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

FREE = {"B": BATCH, "H": symbol("height"), "W": symbol("width"), "L": symbol("length")}
TRIED = [{"B": 3, "H": 8, "W": 7, "L": 10}, {"B": 1, "H": 7, "W": 10, "L": 9}, {"B":1,"H":1,"W":2,"L":3}]

# Some of their cases hold tables or unrolled steps that depend on the size.
NEED_NUMBERS = type_names("""
    AdaptiveSeparableConvolution AffineGrid BatchCholesky DeformableConvolution ImageAugmentation ISTFT Linspace
    NmsDetection2d ONNXResize PatchCorrelation Prune RandomCrop Shift STFT WarpByFlow WarpByGrid
""")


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
    [case for case in CASES if case.type not in INEXPRESSIBLE and re.search(r"\b[HWL]\b", case.source)],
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
        try:
            program, random = program_at(case, sizes), np.random.RandomState(1)
        except NetfmtError: continue
        feed = {name: case.parts(**sizes)[0][int(name[1:])].values(random) for name in list(program.inputs)[1:]}
        feed["sizes"] = np.zeros(tuple(sizes.values()))
        try:expected = Session(checked(program)).run(feed)
        except NetfmtError: continue
        assert not differences(list(free.run(feed).values()), list(expected.values()), case.is_random), sizes
