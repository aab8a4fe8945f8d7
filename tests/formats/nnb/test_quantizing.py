"""Quantizing from samples, and by the settings file of nnabla's converter."""

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.cli import main
from netfmt.conversion.calibration import agreement, outputs_on
from netfmt.errors import FormatError, NetfmtError, NetfmtWarning, UsageError, collecting_warnings
from netfmt.formats.nnb.faults import running_faults
from netfmt.formats.nnb.rounding import rounded_weight
from netfmt.graph.program import Program
from netfmt.graph.variable import producer
from tests.support.nnb_networks import fixed8, network_in, saved

IMAGES = np.random.default_rng(1).random((30, 1, 28, 28), np.float32)


def weights(values, name):
    return netfmt.Variable.from_numpy_array(np.asarray(values, np.float32), name=name)


def layers_of(path):
    """The encodings of each Convolution and Affine: input, weight, bias and output."""
    functions = (each for each in network_in(path).functions if each.type in ("Convolution", "Affine"))
    return [[view.encoding for view in (*each.inputs, *each.outputs)] for each in functions]


def error_on(source, target, samples):
    """The largest error, as a share of the largest value."""
    (expected,) = netfmt.run(source, {"x": samples}).values()
    actual = np.concatenate([netfmt.run(target, {"x0": x[None]})["y0"] for x in samples])
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(("kind", "share", "tolerance"), [("fixed16", 0.53, 2e-3), ("fixed8", 0.28, 0.1)])
def test_a_quantized_lenet_is_small_close_and_within_the_rules(lenet_file, tmp_path, kind, share, tolerance, rng):
    plain = netfmt.convert(lenet_file, tmp_path / "float.nnb", check=False).board
    with collecting_warnings():  # with random weights, the classes are nearly tied
        report = netfmt.convert(lenet_file, tmp_path / "q.nnb", quantize=kind, calibration={"x": IMAGES}).board
    assert report.total_bytes < share * plain.total_bytes + 4 * 28 * 28
    assert 0 < error_on(lenet_file, tmp_path / "q.nnb", rng.random((2, 1, 28, 28), np.float32)) < tolerance
    found = report.quantization
    assert (found.calibration_samples, found.test_samples) == (24, 6)
    assert 0 < found.relative_error < tolerance
    assert {layer.name for layer in found.worst_layers} < {
        layer.name for layer in netfmt.load(lenet_file).proto.network[0].function
    }
    network = network_in(tmp_path / "q.nnb")
    assert list(running_faults(network)) == []
    assert {str(view.encoding) for view in (*network.inputs, *network.outputs)} == {"float32"}
    for x, weight, bias, y in layers_of(tmp_path / "q.nnb")[:3]:
        assert x.type == weight.type == kind
        assert bias == y
        assert y.q <= x.q + weight.q


def test_the_figures_come_from_samples_that_did_not_calibrate(tmp_path):
    """Of two samples, one is far larger. Either the other is rounded away, or it saturates."""
    x = netfmt.Variable([-1, 2])
    source = saved(tmp_path / "net.nnp", {"x": x}, y=F.affine(x, weights(np.eye(2), "w")))
    errors = []
    for samples in ([[1000, 900], [0.001, 0.002]], [[0.001, 0.002], [1000, 900]]):
        with pytest.warns(NetfmtWarning, match="quantizing changes the outputs"):
            result = netfmt.convert(source, tmp_path / "net.nnb", quantize="fixed16", calibration={"x": samples})
        errors.append(result.board.quantization.relative_error)
    assert min(errors) > 0.9


@pytest.mark.parametrize(("last", "share"), [(F.sigmoid, 0.75), (F.tanh, None)])
def test_one_sigmoid_is_a_choice_between_two_classes(last, share):
    x = netfmt.Variable([1, 1])
    expected, actual = np.reshape([[0.1, 0.4, 0.6, 0.9], [0.2, 0.6, 0.7, 0.8]], (2, 1, 4, 1, 1))
    assert agreement(Program({"x": x}, {"y": last(x)}), list(expected), list(actual)) == share


def test_the_layer_that_loses_most_is_named_and_can_be_kept(tmp_path, capsys, rng):
    x, uneven = netfmt.Variable([-1, 8]), rng.normal(0, 0.3, (8, 8))
    uneven[0, 0] = 100  # its input is always 0, but it sets the scale
    h = F.affine(x, weights(rng.normal(0, 0.3, (8, 8)) * (np.arange(8) > 0), "a"))
    y = F.affine(F.affine(h, weights(uneven, "b")), weights(rng.normal(0, 0.3, (8, 4)), "c"))
    source, samples = saved(tmp_path / "net.nnp", {"x": x}, y=y), rng.normal(size=(50, 8))
    with collecting_warnings():
        before = netfmt.convert(
            source, tmp_path / "a.nnb", quantize="fixed8", calibration={"x": samples}
        ).board.quantization
    worst = before.worst_layers[0]
    assert worst.name == netfmt.load(source).proto.network[0].function[1].name
    assert worst.relative_error_if_kept < before.relative_error / 4
    np.save(tmp_path / "x.npy", samples)
    flags = ["--quantize", "fixed8", "--calibration", f"x={tmp_path / 'x.npy'}", "--keep-float", worst.name]
    assert main(["convert", str(source), str(tmp_path / "b.nnb"), *flags]) == 0
    assert [layer[1].type for layer in layers_of(tmp_path / "b.nnb")] == ["fixed8", "float32", "fixed8"]
    text = " ".join(capsys.readouterr().out.split())
    assert f"error {100 * worst.relative_error_if_kept:.2g}% relative" in text
    assert "top class agrees on" in text


@pytest.mark.parametrize(("scale", "kind"), [(1, "fixed8"), (255, "fixed16"), (1e6, "float32"), (1e-9, "float32")])
def test_values_that_a_type_cannot_hold_get_a_wider_one(tmp_path, scale, kind, rng):
    x = netfmt.Variable([-1, 1, 6, 6])
    source = saved(tmp_path / "net.nnp", {"x": x}, y=F.convolution(x, weights(rng.normal(0, 0.3, (2, 1, 3, 3)), "w")))
    samples = scale * rng.random((20, 1, 6, 6), np.float32)
    with collecting_warnings() as warnings:
        netfmt.convert(source, tmp_path / "net.nnb", quantize="fixed8", calibration={"x": samples})
    assert layers_of(tmp_path / "net.nnb")[0][0].type == kind
    assert any("stays in float" in text for text in warnings) == (kind == "float32")
    assert error_on(source, tmp_path / "net.nnb", samples[:2]) < 0.05


@pytest.mark.parametrize("geometry", [None, {}, {"pad": (1, 2), "stride": (2, 1), "group": 2}])
def test_weights_are_rounded_so_that_their_errors_cancel(geometry, rng):
    x, encoding = netfmt.Variable([1, 4, 6, 6]), fixed8(4)
    shape = (144, 6) if geometry is None else (6, 4 // geometry.get("group", 1), 3, 3)
    weight = rng.normal(size=shape).astype(np.float32)
    smooth = rng.random((200, 1, 4, 1, 1)) + 0.05 * rng.random((200, 1, 4, 6, 6))

    def layer(values):
        stored = weights(values, "w")
        return F.affine(x, stored) if geometry is None else F.convolution(x, stored, **geometry)

    def error_of(rounded):
        program = Program({"x": x}, {"y": layer(rounded - weight)})
        return np.linalg.norm(outputs_on(program, [[sample] for sample in smooth[150:]]))

    rounded = rounded_weight(producer(layer(weight)), smooth[:150], weight, np.zeros(6), encoding)
    np.testing.assert_array_equal(rounded, encoding.nearest(rounded))
    assert error_of(rounded) < 0.7 * error_of(encoding.nearest(weight))


def test_fixed16_sums_do_not_wrap(tmp_path, rng):
    x = netfmt.Variable([-1, 400])
    source = saved(tmp_path / "net.nnp", {"x": x}, y=F.affine(x, weights(np.full((400, 2), 0.9), "w")))
    samples = rng.uniform(0.8, 1, (10, 400)).astype(np.float32)
    netfmt.convert(source, tmp_path / "net.nnb", quantize="fixed16", calibration={"x": samples})
    ((given, weight, _, _),) = layers_of(tmp_path / "net.nnb")
    assert 400 * 0.9 * 2 ** (given.q + weight.q) < 2**29
    assert error_on(source, tmp_path / "net.nnb", samples[:1]) < 1e-3


@pytest.mark.parametrize("kind", ["fixed16", "fixed8"])
def test_the_traps_of_fixed_point_kernels_are_avoided(tmp_path, kind, rng):
    layers, x = netfmt.Layers(seed=0), netfmt.Variable([-1, 2, 20, 20])
    a = layers.convolution(x, 4, (3, 3), pad=(1, 1), name="a")
    b = layers.convolution(F.relu(a) * 4, 4, (3, 3), pad=(2, 2), dilation=(2, 2), name="b")
    h = layers.convolution(F.concatenate(F.tanh(a) + a, F.tanh(a) * b + 300, axis=1) * 0.01, 4, (1, 1), name="c")
    source = saved(tmp_path / "net.nnp", {"x": x}, y=layers.affine(F.global_average_pooling(h), 3, name="d"))
    samples = rng.normal(size=(10, 2, 20, 20)).astype(np.float32)
    netfmt.convert(source, tmp_path / "net.nnb", quantize=kind, calibration={"x": samples})
    assert list(running_faults(network_in(tmp_path / "net.nnb"))) == []
    assert error_on(source, tmp_path / "net.nnb", samples[:1]) < 0.05


@pytest.mark.parametrize(("kind", "share", "tolerance"), [("fixed16", 0.65, 1e-3), ("fixed8", 0.35, 0.06)])
@pytest.mark.parametrize(("maps", "axis"), [((4, 4), 1), ((2, 6, 3), 1), ((4, 4), 3)])
def test_branches_are_joined_in_fixed_point(tmp_path, kind, share, tolerance, maps, axis, rng):
    layers, x = netfmt.Layers(seed=0), netfmt.Variable([-1, 1, 20, 20])
    parts = [F.relu(layers.convolution(x, count, (3, 3), name=f"a{at}")) for at, count in enumerate(maps)]
    parts[0] = parts[0][..., : 11 if axis == 3 else None]
    source = saved(tmp_path / "net.nnp", {"x": x}, y=layers.convolution(F.concatenate(*parts, axis=axis), 1, (1, 1)))
    samples = rng.random((10, 1, 20, 20), np.float32)
    plain = netfmt.convert(source, tmp_path / "net.nnb", check=False).board
    small = netfmt.convert(source, tmp_path / "net.nnb", quantize=kind, calibration={"x": samples}).board
    assert sum(small.buffers) < share * sum(plain.buffers) + samples[0].nbytes
    assert error_on(source, tmp_path / "net.nnb", samples[:1]) < tolerance


def test_a_part_that_is_also_read_elsewhere_keeps_its_fraction_bits(tmp_path, rng):
    x = netfmt.Variable([-1, 1, 16, 16])
    small, large = (F.convolution(x, weights([[[[scale]]]], f"w{scale}")) for scale in (0.9, 5000))
    y = F.convolution(small, weights([[[[0.9]]]], "a"))
    joined = F.convolution(F.concatenate(small, large, axis=1), weights(np.ones((1, 2, 1, 1)), "b"))
    source, samples = saved(tmp_path / "net.nnp", {"x": x}, y=y, z=joined), rng.random((5, 1, 16, 16), np.float32)
    netfmt.convert(source, tmp_path / "net.nnb", quantize="fixed16", calibration={"x": samples})
    assert "Stack" in {function.type for function in network_in(tmp_path / "net.nnb").functions}
    results = netfmt.run(tmp_path / "net.nnb", {"x0": samples[:1]})
    np.testing.assert_allclose(results["y0"], 0.81 * samples[:1], atol=1e-3)
    np.testing.assert_allclose(results["y1"], 5000.9 * samples[:1], atol=5)


def results_in_fixed8(tmp_path, samples, build, **options):
    """The outputs for the first sample."""
    samples = np.float32(samples)
    x = netfmt.Variable([-1, *samples.shape[1:]])
    source = saved(tmp_path / "net.nnp", {"x": x}, y=build(x))
    netfmt.convert(source, tmp_path / "net.nnb", quantize="fixed8", calibration={"x": samples}, **options)
    return netfmt.run(tmp_path / "net.nnb", {"x0": samples[:1]})["y0"].ravel()


@pytest.mark.parametrize(("before", "steps"), [(F.identity, [11, -11, 120]), (F.relu, [11, 0, 120])])
def test_floats_are_rounded_to_fixed8_and_weights_of_one_are_exact(tmp_path, before, steps):
    samples = np.tile(np.array([10.9, -10.9, 120]) / 128, (5, 1, 1, 1))
    y = results_in_fixed8(tmp_path, samples, lambda x: F.convolution(before(x), weights([[[[1]]]], "w")))
    assert (y * 128).tolist() == steps


def test_a_wide_average_is_finer_than_its_values(tmp_path):
    def build(x):
        means = F.global_average_pooling(F.convolution(x, weights([[[[1]]]], "a")))
        return F.affine(means, weights([[1]], "b"))

    samples = np.tile(np.eye(1, 16).reshape(4, 4) * 100, (5, 1, 1, 1))
    assert results_in_fixed8(tmp_path, samples, build).tolist() == [100 / 16]


def test_a_sum_whose_output_is_made_coarse_does_not_wrap_before_it(tmp_path, rng):
    x = netfmt.Variable([-1, 4])
    h = F.affine(x, weights(rng.random((4, 4)) / 4, "fine")) + F.affine(x, weights(rng.random((4, 4)) * 90, "coarse"))
    source = saved(tmp_path / "net.nnp", {"x": x}, y=F.affine(F.relu(h), weights(np.eye(4), "last")))
    netfmt.convert(source, tmp_path / "net.nnb", quantize="fixed16", calibration={"x": rng.random((10, 4))})
    assert list(running_faults(network_in(tmp_path / "net.nnb"))) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8", "calibration": {"x": IMAGES}}, "fixed16"),
        ({"quantize": "fixed8"}, "needs samples"),
        ({"calibration": {"x": IMAGES}}, "is for quantizing"),
        ({"quantize": "fixed8", "calibration": {"z": IMAGES}}, 'no input "z"'),
        ({"quantize": "fixed8", "calibration": {"x": IMAGES[..., :27]}}, r"takes \(samples, 1, 28, 28\)"),
        ({"quantize": "fixed8", "calibration": {"x": IMAGES[:0]}}, "too few"),
        ({"quantize": "fixed8", "calibration": {"x": IMAGES * np.nan}}, "NaN"),
        ({"quantize": "fixed8", "calibration": {"x": IMAGES}, "keep_float": ["nothing"]}, 'no layer "nothing"'),
    ],
)
def test_wrong_options_are_refused(lenet_file, tmp_path, options, message):
    with pytest.raises(NetfmtError, match=message):
        netfmt.convert(lenet_file, tmp_path / "net.nnb", **options)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def with_settings(tmp_path):
    x = netfmt.Variable([-1, 2])
    h = F.affine(x, weights([[1, -1], [-1, -1]], "w"), weights([0.25, 0.5], "b")).apply(name="h")
    source = saved(tmp_path / "net.nnp", {"x": x}, y=F.tanh(h))

    def convert(text, **options):
        (tmp_path / "settings.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        with collecting_warnings() as warnings:
            netfmt.convert(source, tmp_path / "net.nnb", nnb_settings=tmp_path / "settings.yaml", **options)
        assert error_on(source, tmp_path / "net.nnb", np.float32([[0.5, -0.25]])) < 0.02
        return list(map(str, layers_of(tmp_path / "net.nnb")[0])), " ".join(warnings)

    return convert


def test_settings_give_the_types(with_settings, tmp_path):
    types, warnings = with_settings("variables: {x: FIXED8_5, w: FIXED8_6, b: FIXED8, h: FIXED8_4}")
    assert types == ["fixed8_5", "fixed8_6", "fixed8_4", "fixed8_4"]
    assert 'stay float for the caller, "x"' in warnings
    text = "\ufeffvariables:\r\n  w: SIGN\r\n  gone: FLOAT32\r\nfunctions:\r\n  Affine:\r\n    implement: 1\r\n"
    for encoding in ("utf-8", "utf-16-le"):
        types, warnings = with_settings(text.encode(encoding))
        assert types == ["float32", "sign", "float32", "float32"]
        assert 'has no "gone"' in warnings
        assert network_in(tmp_path / "net.nnb").functions[0].implement == 1


def test_settings_that_break_a_rule_are_changed_with_a_warning(with_settings):
    types, warnings = with_settings("variables: {x: FIXED8_2, w: FIXED8_1, h: FIXED8_6}")
    assert types == ["fixed8_2", "fixed8_1", "fixed8_3", "fixed8_3"]
    assert '"h" got fewer fraction bits' in warnings


def test_settings_name_the_passes_of_a_loop_as_the_converter_does(tmp_path):
    x = netfmt.Variable([-1, 2])
    h = F.affine(x, weights(np.eye(2), "w")).apply(name="Affine_Loop[3]")
    source = saved(tmp_path / "net.nnp", {"x": x}, y=F.tanh(h))
    (tmp_path / "settings.yaml").write_text("variables: {w: FIXED8, Affine_Loop_3: FIXED8_5}")
    with pytest.warns(NetfmtWarning, match="was not measured"):
        netfmt.convert(source, tmp_path / "net.nnb", nnb_settings=tmp_path / "settings.yaml")
    assert layers_of(tmp_path / "net.nnb")[0][3] == fixed8(5)


def test_samples_choose_the_fraction_bits_that_settings_leave_open(with_settings, rng):
    text = "variables: {x: FIXED16, w: FIXED16, h: FIXED16}"
    with pytest.raises(UsageError, match="needs its fraction bits"):
        with_settings(text)
    types, _ = with_settings(text, calibration={"x": rng.normal(size=(20, 2))})
    assert {each.partition("_")[0] for each in types} == {"fixed16"}


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("variables: [", FormatError, "is not YAML"),
        ("", FormatError, "has no settings"),
        ("variables: [w]", FormatError, "must map names"),
        ("variable: {w: FIXED8}", FormatError, 'has "variable"'),
        ("variables: {w: FIXED8_16}", FormatError, 'variable "w" must be'),
        ("functions: {Affine: {implement: -1}}", FormatError, "implement"),
        ("variables: {b: SIGN}", UsageError, "cannot be SIGN"),
        ("variables: {other: FIXED8}", UsageError, "is for another network"),
    ],
)
def test_bad_settings_are_refused(with_settings, text, error, message):
    with pytest.raises(error, match=f"settings.yaml.*{message}"):
        with_settings(text)
