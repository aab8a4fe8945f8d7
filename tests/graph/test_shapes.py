"""The shape rules, against the shapes that real nnabla gave."""

import random
import re

import pytest

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.graph.catalogue import function_types, spec_of
from netfmt.graph.dims import BATCH, SymbolicError, at_batch, data_size, depends_on_data
from netfmt.graph.variable import Variable, apply
from netfmt.message.trace import trace
from tests.support.function_cases.running import UNRUNNABLE, export, in_nnabla, inferred
from tests.support.function_cases.table import CASES, SIZES, Case, differences
from tests.support.oracles import jobs

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)

MISMATCHES = [
    ("Add2", "x(2,3), x(3)", "the same number of axes"),
    ("Mul2", "x(2,3), x(2,4)", "equal, or one of them 1"),
    ("AddN", "x(2,3), x(2,1)", "the same shape"),
    ("Affine", "x(2,3,4), w(3,5)", "12 and 3"),
    ("Affine", "x(2,3), w(3,5), w(1,5)", "bias needs shape (5,), not (1, 5)"),
    ("Convolution", "x(2,3,5,5), w(4,2,3,3)", "channels of x and of the weight differ: 3 and 2"),
    ("Convolution", "x(2,4,5,5), w(3,2,3,3), group=2", "2 groups do not divide"),
    ("Convolution", "x(2,3,5,5), w(4,3,3,3), pad=(1,)", "pad needs 2 entries"),
    ("Convolution", "x(2,3,5,5), w(4,3,3,3), stride=(0,1)", "stride must be 1 or more"),
    ("Convolution", "x(2,3,2,5), w(4,3,3,3)", "a window of 3 does not fit"),
    ("Deconvolution", "x(2,3,5), w(3,2,3), output_padding=(1,)", "less than stride"),
    ("FusedConvolution", "x(2,5,3), w(4,2,3), pad=(1,), pad_mode='repeat', channel_last=True", "only pad evenly"),
    ("MaxPooling", "x(2,3,8), kernel=(2,)", "2 or 3 entries"),
    ("LSTM", "x(4,2,3), x(2,1,2,5), x(2,1,2,5), w(1,4,5,8), num_layers=2", "weight must be given"),
    ("BatchNormalization", "x(2,3), w(3), w(3), w(3), w(3)", "beta needs shape (1, 3), not (3,)"),
    ("Softmax", "x(2,3), axis=2", "no axis 2"),
    ("Sum", "x(2,3), axes=(-3,)", "no axis -3"),
    ("Transpose", "x(2,3), axes=(0,0)", "one axis twice"),
    ("Reshape", "x(2,3), shape=(4,-1)", "do not fill"),
    ("Concatenate", "x(2,3), x(3,3)", "only on axis 1"),
    ("Slice", "x(2,3), start=(0,0), stop=(1,1), step=(1,0)", "cannot be zero"),
    ("Slice", "x(2,3), start=(0,), stop=(1,1), step=(1,1)", "the same length"),
    ("Pad", "x(2,3), pad_width=(1,-1)", "0 or more"),
    ("Pad", "x(2,3), pad_width=(1,1), mode='edge'", 'one of "constant", "reflect", "repeat"'),
    ("Where", "x(3), x(2,3), x(2,3)", "the leading axes"),
    ("SoftmaxCrossEntropy", "x(2,3), x(2)", "target needs shape (2, 1)"),
    ("BatchMatmul", "x(2,3), x(3,4)", "3 or more axes"),
    ("Einsum", "x(2,3), x(4,5), equation='ij,jk->ik'", 'the sizes of "j" differ'),
    ("TopKData", "x(2,3), k=4", "3 at most"),
    ("Dropout", "x(2,3), p=1", "less than 1"),
    ("ISTFT", "x(1,4,3), x(1,4,3), window_size=6, stride=3, fft_size=6, center=False, pad_mode='constant'", "inverse"),
    ("RandBinomial", "p=0, shape=(2,)", "p must be positive"),
    ("Arange", "start=0, stop=1, step=0", "cannot count"),
]


def shapes_of(program, batch):
    return [at_batch(variable.shape, batch) for variable in program.outputs.values()]


def test_the_table_has_every_function():
    assert {case.type for case in CASES} == set(function_types())


@each_case
def test_shapes_are_nnablas_when_built_and_when_read_back(case):
    for program in (case.program(), trace(case.model())):
        for shape, array in zip(shapes_of(program, SIZES["B"]), case.expected.values(), strict=True):
            assert all(dim == size or depends_on_data(dim) for dim, size in zip(shape, array.shape, strict=True))


@each_case
def test_a_symbolic_batch_gives_the_shapes_of_each_fixed_one(case):
    for batch in (2, 5):
        assert repr(shapes_of(case.program(BATCH), batch)) == repr(shapes_of(case.program(batch), batch))


@pytest.mark.parametrize(("function_type", "source", "reason"), MISMATCHES)
def test_a_mismatch_names_the_function_the_shapes_and_the_reason(function_type, source, reason):
    case = Case("", function_type, source)
    with pytest.raises(ShapeError, match=f"^{function_type}.*{re.escape(reason)}") as raised:
        case.program()
    assert all(str(array.shape) in str(raised.value) for array in case.arrays if array is not None)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + Variable((4, 3)),
        lambda x: F.split(x, axis=0),
    ],
)
def test_what_works_only_at_a_fixed_batch_says_so(build):
    build(Variable((4, 3)))
    with pytest.raises(SymbolicError):
        build(Variable((-1, 3)))


def test_a_size_that_depends_on_the_data_fits_any_other():
    picked = F.bool_gather(Variable((6, 3)), Variable((6,)))
    assert repr(picked.shape) == "(?, 3)"
    assert (picked + Variable((4, 1))).shape == (4, 3)
    assert (picked @ Variable((3, 5))).shape == (picked.shape[0], 5)
    assert F.concatenate(picked, Variable((2, 3)), axis=0).shape == (picked.shape[0] + 2, 3)


@pytest.mark.parametrize(
    ("function_type", "source"),
    [
        ("GlobalAveragePooling", "x(2,3,4,4,4)"),
        ("KLMultinomial", "x(2,3), x(2,3), base_axis=0"),
        ("MatrixDiagPart", "x(2,3)"),
        ("Shape", "x(2,3), start=-3"),
        ("ONNXResize", "x(2,3,5), scales=(1,1,0.1)"),
    ],
)
def test_calls_that_nnabla_takes_but_gives_no_sound_result_for_are_refused(function_type, source):
    with pytest.raises(ShapeError, match=function_type):
        Case("", function_type, source).program()


def test_arange_counts_in_float32_as_nnabla_does():
    assert F.arange(0, 1, 0.1).shape == (10,)
    with pytest.raises(ShapeError, match="too small"):
        F.arange(2**24, 2**24 + 10, 0.5)


def damaged(case, generator):
    """The case's inputs and arguments, with one to three of them replaced by anything that a file could hold."""
    operands, arguments = case.parts()
    shapes = [operand and operand.shape for operand in operands]
    spec = spec_of(case.type)
    odd = {
        int: [0, 1, 2, 3, -1, -2, 2**31 - 1, 2**62, -(2**63)],
        float: [0.0, -1.0, 0.5, 1e38, 1e-45, float("nan"), float("inf")],
        bool: [False, True],
        str: ["", "x", "...", "i,->i", "a...b...->"],
    }
    for _ in range(generator.randint(1, 3)):
        if spec.arguments and (not shapes or generator.random() < 0.5):
            argument = generator.choice(list(spec.arguments.values()))
            values = generator.choices(odd[argument.element], k=generator.randint(0, 4) if argument.repeated else 1)
            arguments[argument.name] = values if argument.repeated else values[0]
        elif shapes:
            at = generator.randrange(len(shapes))
            shape = list(shapes[at] or ())
            start = generator.randint(0, len(shape))
            dims = generator.choices([0, 1, 2, 2**62, BATCH, 2 * BATCH, data_size()], k=generator.randint(0, 2))
            shape[start : start + generator.choice([1, 1, 9])] = dims
            shapes[at] = shape if generator.random() < 0.95 else None
    return [None if shape is None else Variable(shape) for shape in shapes], arguments


def test_damaged_calls_raise_nothing_but_shape_errors():
    generator, refused = random.Random(0), 0
    for case in CASES * 40:
        try:
            apply(case.type, *damaged(case, generator))
        except ShapeError:
            refused += 1
    assert refused > len(CASES) * 10


def test_nnabla_rejects_the_same_mismatches(nnabla):
    cases = [Case("", function_type, source) for function_type, source, _ in MISMATCHES]
    assert [str(case) for case, result in zip(cases, in_nnabla(cases)) if not isinstance(result, str)] == []


def test_each_saved_call_gives_the_recorded_values_in_nnabla(nnabla, tmp_path):
    # Its loader fixes each shape before it sees any data.
    cases = [case for case in CASES if not any(depends_on_data(*shape) for shape in inferred(case))]
    results = jobs.run("nnabla", [export(case, "nnp", tmp_path / case.id) for case in cases])
    for case, result in zip(cases, results):
        if isinstance(result, str):
            assert UNRUNNABLE.search(result), str(case)
        else:
            assert differences(result, list(case.expected.values()), case.is_random) == "", str(case)
