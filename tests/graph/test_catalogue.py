"""The function table, against the schema and against real nnabla's signatures."""

import inspect
import json

import numpy as np
import pytest

from netfmt import functions as F
from netfmt.graph.catalogue import function_types, spec_of
from netfmt.graph.shapes.registry import RULES
from netfmt.graph.variable import producer
from netfmt.schema import messages as pb
from tests.support.function_cases.table import CASES, Case

SPECS = [spec_of(function_type) for function_type in function_types()]


def test_each_of_the_228_functions_has_a_shape_rule_and_a_python_function():
    assert len(SPECS) == 228
    assert set(RULES) == set(function_types())
    assert {spec.python_name for spec in SPECS} <= set(F.__all__)


def test_the_table_names_every_argument_in_the_schema():
    fields = [field for field in pb.Function.DESCRIPTOR.fields if field.name.endswith("_param")]
    in_schema = {field.name: {argument.name for argument in field.message_type.fields} for field in fields}
    in_table = {spec.field: set(spec.arguments) for spec in SPECS if spec.field}
    in_table["sync_batch_normalization_param"].add("comm")  # a live communicator, of which a file holds nothing
    assert in_table == {name: in_schema[name] for name in in_table}
    loops = {"repeat_param", "recurrent_param"}
    assert set(in_schema) - set(in_table) == loops


def written_arguments(function_type, source):
    function = Case("", function_type, source).model().proto.network[0].function[0]
    return getattr(function, spec_of(function_type).field)


def test_defaults_are_written_because_nnabla_reads_an_absent_argument_as_zero():
    convolution = written_arguments("Convolution", "x(2,3,5,5), w(4,3,3,3)")
    assert (convolution.base_axis, convolution.group) == (1, 1)
    assert [list(sizes.dim) for sizes in (convolution.pad, convolution.stride)] == [[0, 0], [1, 1]]
    assert written_arguments("Softmax", "x(2,3,4)").axis == 2
    assert written_arguments("LeakyReLU", "x(2)").alpha == np.float32(0.1)
    assert list(written_arguments("Sum", "x(2,3)").axes) == [0, 1]


def test_negative_axes_are_written_from_the_start_because_they_crash_nnabla():
    assert list(written_arguments("Transpose", "x(2,3,4), axes=(0,-1,-2)").axes) == [0, 2, 1]
    assert list(written_arguments("Norm", "x(2,3,4), axes=(-1,0)").axes) == [0, 2]


@pytest.mark.parametrize("case", {case.type: case for case in CASES}.values(), ids=lambda case: case.type)
def test_the_python_function_makes_the_call_that_its_arguments_describe(case):
    call = producer(case.program().outputs["y0"])
    result = getattr(F, spec_of(case.type).python_name)(*call.inputs, **case.arguments)
    made = producer(result[0] if isinstance(result, tuple) else result)
    assert (made.type, made.inputs, made.arguments) == (call.type, call.inputs, call.arguments)


SIGNATURES = """
    import inspect, json, sys
    from nnabla import function_bases
    signatures = {name: inspect.signature(getattr(function_bases, name)).parameters for name in sys.argv[1:]}
    plain = lambda default: None if default is inspect.Parameter.empty else default
    print(json.dumps({name: {key: plain(p.default) for key, p in found.items()} for name, found in signatures.items()}))
"""


def test_names_order_and_defaults_are_nnablas(nnabla):
    real = json.loads(nnabla.run(SIGNATURES, *(spec.python_name for spec in SPECS)).splitlines()[-1])
    for name, theirs in real.items():
        ours = inspect.signature(getattr(F, name)).parameters
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in ours.values()):
            continue  # nnabla takes their arguments as **kw
        positional = [key for key, parameter in ours.items() if parameter.kind is not parameter.KEYWORD_ONLY]
        assert positional == [key for key in theirs if key not in ("n_outputs", "outputs", "comm")], name
        for key in positional:
            if theirs[key] is not None:
                assert np.array_equal(ours[key].default, theirs[key]), (name, key)
