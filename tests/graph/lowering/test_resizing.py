"""The decomposition of Resize, against ONNX Runtime's own operator."""

import itertools

import numpy as np
import pytest

from netfmt.graph.build.images import resize
from netfmt.graph.dims import symbol
from netfmt.graph.lowering import lower
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from tests.support.onnx_graphs import floats, node, run_in_onnx_runtime
from tests.support.onnx_running import checked, random, result

COORDINATES = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"
HEIGHT, WIDTH = symbol("height"), symbol("width")


def decomposed(source, target, mode, coordinates, keep=(), **options):
    x = Variable(source)
    program = Program({"x": x}, {"y": resize(x, target, mode, coordinates, **options)})
    return lower(program, lambda call: call.type in keep or call.type not in ("Resize", "Interpolate"))


def in_onnx_runtime(x, target, mode, coordinates, roi=(), **options):
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, **options}
    case = node("Resize", x.shape, floats(*roi) if roi else None, None, list(target), opset=19, **attributes)
    return run_in_onnx_runtime(case.model, {"in0": x})["out0"]


KERNELS = [
    *(("nearest", {"nearest_mode": name}) for name in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    ("linear", {}),
    ("cubic", {"cubic_coeff_a": -0.5, "exclude_outside": 1}),
]


@pytest.mark.parametrize(("coordinates", "kernel"), list(itertools.product(COORDINATES, KERNELS)))
def test_fixed_and_free_sizes_agree_with_onnx_runtime(coordinates, kernel):
    mode, options = kernel
    free = checked(decomposed((1, 2, HEIGHT, WIDTH), (1, 2, 6, 2 * WIDTH + 1), mode, coordinates, **options))
    for height, width in (20, 3), (4, 7):
        x, target = random(1, 2, height, width), (1, 2, 6, 2 * width + 1)
        fixed = checked(decomposed(x.shape, target, mode, coordinates, **options))
        for model in fixed, free:
            expected = in_onnx_runtime(x, target, mode, coordinates, **options)
            np.testing.assert_allclose(result(model, x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "coordinates", "options"),
    [
        ("linear", "half_pixel", {"antialias": 1, "exclude_outside": 1}),
        ("cubic", "half_pixel", {"antialias": 1}),
        ("linear", "tf_crop_and_resize", {"roi": (0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4), "extrapolation_value": 7.0}),
    ],
)
def test_antialiasing_and_crops(mode, coordinates, options):
    x, target = random(1, 2, 17, 9), (1, 2, 5, 4)
    model = checked(decomposed(x.shape, target, mode, coordinates, **options))
    np.testing.assert_allclose(result(model, x), in_onnx_runtime(x, target, mode, coordinates, **options), atol=1e-5)


def test_a_tie_that_float32_just_misses_still_goes_up():
    model = checked(decomposed((1, 20), (1, 6), "nearest", "half_pixel", nearest_mode="round_prefer_ceil"))
    assert result(model, np.arange(20, dtype=np.float32)[None]).tolist() == [[1, 5, 8, 11, 15, 18]]


@pytest.mark.parametrize(("mode", "most"), [("linear", 16), ("cubic", 49)])
def test_one_nan_reaches_only_its_neighbours(mode, most):
    x = random(1, 1, 15, 15)
    x[0, 0, 7, 7] = np.nan
    model = checked(decomposed(x.shape, (1, 1, 22, 22), mode, "half_pixel", scales=(1, 1, 1.5, 1.5)))
    assert 0 < np.isnan(result(model, x)).sum() <= most


@pytest.mark.parametrize(
    ("source", "target", "mode", "function"),
    [
        ((1, 2, HEIGHT, WIDTH), (1, 2, 3 * HEIGHT, 2 * WIDTH), "nearest", "Unpooling"),
        ((-1, 2, 5, 4), (symbol("batch"), 2, 7, 9), "linear", "Interpolate"),
    ],
)
def test_nnablas_own_functions_are_used_where_they_do_the_same(source, target, mode, function):
    assert [
        call.type
        for call in decomposed(
            source, target, mode, "half_pixel", nearest_mode="round_prefer_floor", keep=[function]
        ).calls
    ] == [function]
