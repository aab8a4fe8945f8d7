"""Writing .nnb: the kernels and their traps, the buffers, the report and the C array."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import netfmt
from netfmt import functions as F
from netfmt.cli import main
from netfmt.conversion.calibration import Runner
from netfmt.errors import MismatchError, NetfmtWarning, UnsupportedError, collecting_warnings
from netfmt.formats.nnb import writing
from netfmt.formats.nnb.buffers import lifetimes, peak_bytes, plan_buffers
from netfmt.formats.nnb.faults import running_faults
from netfmt.formats.nnb.file import parse, serialize
from netfmt.formats.nnb.function_ids import KERNELS
from netfmt.formats.nnb.lowering import lowered_for_board
from netfmt.formats.nnb.quantization import Encodings
from netfmt.formats.nnb.reading import program_of
from netfmt.formats.nnb.rewrites import REWRITES
from netfmt.formats.nnb.settings import Settings
from netfmt.graph.build.windows import max_pool
from netfmt.graph.operators import Window
from netfmt.graph.program import Program
from netfmt.io.files import Source
from tests.support.function_cases.table import CASES, differences
from tests.support.nnb_networks import network_in, saved

REFUSED_AT_RUN_TIME = ("Gather", "GatherNd")


def on_board(program, *arrays, **settings):
    """The outputs of the written bytes, which must have no trap."""
    with collecting_warnings():
        settings = Settings(**settings)
        data = serialize(writing.planned_network(lowered_for_board(program, settings), settings))
    network = parse(Source.of_bytes(data, "model.nnb"))
    assert list(running_faults(network)) == []
    assert len(network.buffers) <= 16
    outputs = Runner(program_of(network))([np.asarray(x, np.float32) for x in arrays])
    return network, [y.reshape(wanted.shape) for y, wanted in zip(outputs, program.outputs.values())]


def of_one_input(shape, build):
    x = netfmt.Variable(shape)
    return Program({"x": x}, {"y": build(x)})


@pytest.mark.parametrize("kind", sorted({case.type for case in CASES if not case.is_random} & {*KERNELS, *REWRITES}))
def test_each_kernel_and_rewrite_gives_what_nnabla_gave(kind):
    for case in (case for case in CASES if case.type == kind and not case.is_random):
        if "nan" in case.source and kind in REWRITES and "NaN" in REWRITES[kind].limit:
            continue
        expected = list(case.expected.values())
        try:
            _, outputs = on_board(case.program(), *case.inputs.values())
        except UnsupportedError as error:
            assert kind in REFUSED_AT_RUN_TIME or "empty" in str(error), case
            continue
        assert differences(outputs, expected) == "", case


def test_the_defaults_load_on_the_oldest_sdk(lenet_file, tmp_path):
    result = netfmt.convert(lenet_file, tmp_path / "lenet.nnb")
    network = network_in(tmp_path / "lenet.nnb")
    assert (network.version, network.api_level, network.inputs[0].shape) == (2, 1, (1, 1, 28, 28))
    assert [(port.name, port.shape) for port in (*result.inputs, *result.outputs)] == [
        ("x", (1, 1, 28, 28)),
        ("y", (1, 10)),
    ]
    assert result.check.largest_error < 1e-5
    assert result.board.total_bytes == (tmp_path / "lenet.nnb").stat().st_size + sum(result.board.buffers)


def test_a_batch_that_the_network_fixes_becomes_one(tmp_path):
    x = netfmt.Variable([4, 3])
    source = saved(tmp_path / "fixed.nnp", {"x": x}, y=F.tanh(x))
    with pytest.warns(NetfmtWarning, match="axis 0 of every input is set to 1"):
        assert netfmt.convert(source, tmp_path / "one.nnb").inputs[0].shape == (1, 3)
    assert netfmt.convert(source, tmp_path / "four.nnb", batch_size=4).inputs[0].shape == (4, 3)


@pytest.mark.parametrize(("cap", "level"), [(None, 4), (39, 4), (3, 1)])
def test_an_average_without_its_padding_is_right_at_any_level(cap, level):
    program = of_one_input(
        (1, 1, 2, 2), lambda x: F.average_pooling(x, (2, 2), (1, 1), pad=(1, 1), including_pad=False)
    )
    network, (y,) = on_board(program, [[1, 3], [5, 7]], api_level=cap)
    assert network.api_level == level
    np.testing.assert_allclose(y[0, 0], [[1, 2, 3], [3, 4, 5], [5, 6, 7]], 1e-6)


def test_infinities_pass_through_choices_and_scattered_gathers(rng):
    values = np.array([-np.inf, -1e38, -1e-40, 0, 1e-40, 2.5, np.inf], np.float32)
    x = netfmt.Variable(values.shape)
    outputs = {"where": F.where(x > 0, x, -x), "floor": F.floor(x), "at_least": x >= 0, "same": F.equal(x, x)}
    _, results = on_board(Program({"x": x}, outputs), values)
    np.testing.assert_array_equal(results, [abs(values), np.floor(values), values >= 0, np.ones(7)])
    line = rng.normal(size=40).astype(np.float32)
    _, (y,) = on_board(of_one_input((1, 1, 40), lambda x: max_pool(x, [Window(3, 1, 2, 2, 2)])), line)
    padded = np.pad(line, 2, constant_values=-np.inf)
    np.testing.assert_array_equal(y[0, 0], np.max([padded[at : at + 40] for at in (0, 2, 4)], axis=0))


@pytest.mark.parametrize(
    ("window", "places"),
    [(Window(3, 2).in_ceil_mode(), 3), (Window(3, 1, after=1), 5), (Window(4, 1, same="upper"), 6)],
)
def test_uneven_max_pooling_takes_no_padded_copy(window, places, rng):
    image = -rng.random((6, 6), np.float32)
    network, (y,) = on_board(of_one_input((1, 1, 6, 6), lambda x: max_pool(x, [window, window])), image)
    assert "Pad" not in {function.type for function in network.functions}
    starts = np.arange(places) * window.stride - window.padding(6)[0]
    spans = [slice(max(start, 0), start + window.kernel) for start in starts]
    np.testing.assert_array_equal(y[0, 0], [[image[rows, columns].max() for columns in spans] for rows in spans])


@pytest.mark.parametrize(("pooling", "value"), [(F.max_pooling, 6), (F.average_pooling, 3), (F.sum_pooling, 9)])
def test_a_kernel_that_is_wider_than_its_input_is_cut_to_it(pooling, value):
    network, (y,) = on_board(of_one_input((1, 1, 1, 3), lambda x: pooling(x, (1, 4), (2, 2))), [1, 2, 6])
    assert (network.functions[0].arguments["kernel"], y.item()) == ((1, 3), value)


def test_a_bilinear_enlargement_holds_nothing_larger_than_its_result():
    program = of_one_input((1, 1, 2, 8), lambda x: F.interpolate(x, (3, 15), "linear", align_corners=True))
    network, (y,) = on_board(program, [np.arange(8) * 2, np.arange(8) * 2 + 20])
    np.testing.assert_allclose(y[0, 0], np.arange(15) + np.array([[0], [10], [20]]), 1e-6)
    assert max(memory.size for memory in network.buffers) == y.nbytes


@pytest.mark.parametrize(("rows", "implement"), [(3, 0), (2000, 1)])
def test_an_affine_of_many_rows_has_a_bias_for_each_or_the_other_kernel(rows, implement):
    network, _ = on_board(of_one_input((rows, 2), lambda x: netfmt.Layers(seed=0).affine(x, 4)), np.zeros((rows, 2)))
    (affine,) = network.functions
    assert (affine.implement, affine.inputs[2].size) == (implement, 4 if implement else 4 * rows)


@pytest.mark.parametrize(("side", "implement"), [(181, 0), (182, 1)])
def test_a_large_map_avoids_the_fast_convolution(side, implement):
    program = of_one_input((1, 1, side, side), lambda x: netfmt.Layers(seed=0).convolution(x, 1, (1, 1)))
    assert [each.implement for each in on_board(program, np.zeros((side, side)))[0].functions] == [implement]


def test_outputs_that_no_function_computes_are_copied():
    x, weight = netfmt.Variable((2, 2)), netfmt.Variable.from_numpy_array(np.float32([7]))
    network, outputs = on_board(Program({"x": x}, {"a": x, "b": x.reshape((4,)), "c": weight}), [[1, 2], [3, 4]])
    assert [y.ravel().tolist() for y in outputs] == [[1, 2, 3, 4], [1, 2, 3, 4], [7]]
    assert all(view.memory in network.buffers and view not in network.inputs for view in network.outputs)


def test_all_that_has_no_kernel_is_listed(tmp_path):
    x = netfmt.Variable([-1, 3])
    source = saved(tmp_path / "waves.nnp", {"x": x}, y=F.sinc(x), z=F.sort(x))
    with pytest.raises(UnsupportedError, match="no kernel for Sin") as caught:
        netfmt.convert(source, tmp_path / "waves.nnb")
    assert {node.type for node in caught.value.nodes} == {"Sinc", "Sort"}
    assert not (tmp_path / "waves.nnb").exists()


def test_a_layer_of_many_calls_is_refused_by_the_one_that_has_no_kernel():
    with pytest.raises(UnsupportedError) as caught:
        on_board(of_one_input((1, 3), lambda x: F.tanh(F.sort(x))))
    assert [(node.type, node.name) for node in caught.value.nodes] == [("Sort", "y")]


def test_the_buffers_of_a_residual_network_are_near_the_peak():
    layers, x = netfmt.Layers(seed=0), netfmt.Variable((1, 3, 16, 16))
    h = x
    for block, maps in enumerate((8, 16, 32)):
        h = F.max_pooling(F.relu(layers.convolution(h, maps, (3, 3), pad=(1, 1), name=f"a{block}")), (2, 2))
        h = F.relu(h + layers.convolution(h, maps, (3, 3), pad=(1, 1), name=f"b{block}"))
    network = writing.unplanned_network(
        lowered_for_board(Program({"x": x}, {"y": h}), Settings()), Settings(), Encodings()
    )
    assert peak_bytes(lifetimes(network, network.functions)) == 4 * (3 + 8) * 16 * 16
    plan_buffers(network)
    assert sum(memory.size for memory in network.buffers) == 4 * (3 + 8) * 16 * 16


def test_a_long_lstm_needs_no_more_than_its_buffers(rng):
    x, state = netfmt.Variable((40, 1, 3)), F.constant(0, (1, 1, 1, 4))
    weight = netfmt.Variable.from_numpy_array(rng.normal(size=(1, 4, 4, 7)).astype(np.float32))
    network, _ = on_board(Program({"x": x}, {"y": F.lstm(x, state, state, weight)[0]}), np.zeros((40, 1, 3)))
    assert not network.writes_to_itself


def test_values_past_sixteen_buffers_are_kept_in_the_file():
    x = netfmt.Variable((2,))
    network, outputs = on_board(Program({"x": x}, {f"y{n}": x + n + 1 for n in range(20)}), [0, 100])
    assert network.writes_to_itself
    assert np.array(outputs).tolist() == [[n + 1, n + 101] for n in range(20)]


@pytest.mark.parametrize("quantize", [None, "fixed8"])
def test_the_check_sees_a_buffer_that_is_reused_too_early(tmp_path, monkeypatch, quantize, rng):
    def careless(network):
        skip, branch = (each.outputs[0].memory for each in network.functions if each.type in ("Tanh", "Sigmoid"))
        for view in network.views:
            view.memory = skip if view.memory is branch else view.memory
        plan_buffers(network)

    layers, x = netfmt.Layers(seed=0), netfmt.Variable([-1, 6])
    h = F.tanh(layers.affine(x, 6, name="a"))
    source = saved(tmp_path / "skip.nnp", {"x": x}, y=layers.affine(F.sigmoid(h) + h, 3, name="b"))
    options = {"quantize": quantize, "calibration": {"x": rng.normal(size=(10, 6))}} if quantize else {}
    monkeypatch.setattr(writing, "plan_buffers", careless)
    with pytest.raises(MismatchError), collecting_warnings():
        netfmt.convert(source, tmp_path / "skip.nnb", **options)
    assert not (tmp_path / "skip.nnb").exists()


def test_a_file_past_the_ram_is_written_with_a_warning(tmp_path):
    x = netfmt.Variable([-1, 400_000])
    with pytest.warns(NetfmtWarning, match="Spresense has 1,572,864 bytes of RAM"):
        netfmt.convert(saved(tmp_path / "wide.nnp", {"x": x}, y=F.relu(x)), tmp_path / "wide.nnb", check=False)


def test_the_command_prints_what_a_board_needs(lenet_file, tmp_path, capsys):
    assert main(["convert", str(lenet_file), str(tmp_path / "lenet.nnb")]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert f"file {(tmp_path / 'lenet.nnb').stat().st_size:,} bytes, API level 1" in text
    assert re.search(r"buffers [\d,]+ bytes in 2: 13,824 \+ .* of Spresense's 1,572,864", text)
    assert "input 0 x (1, 1, 28, 28) float32 output 0 y (1, 10) float32" in text


def test_a_header_holds_the_same_bytes_and_compiles(tmp_path):
    x = netfmt.Variable([-1, 3])
    source = saved(tmp_path / "net.nnp", {"a*/b\\": x}, y=F.tanh(x))
    for name in ("net.nnb", "2 net.nnb.h"):
        netfmt.convert(source, tmp_path / name)
    data, text = (tmp_path / "net.nnb").read_bytes(), (tmp_path / "2 net.nnb.h").read_text()
    assert bytes(int(pair, 16) for pair in re.findall("0x(..)", text)) == data
    (tmp_path / "2 net.nnb.h").write_text(f"// SPDX-License-Identifier: MIT\n{text}")
    assert netfmt.run(tmp_path / "2 net.nnb.h", {"x0": [[0, 0, 0]]})["y0"].tolist() == [[0, 0, 0]]
    if not (compiler := shutil.which("cc")):
        pytest.skip("needs a C compiler")
    checks = f"sizeof model_2_net_nnb == {len(data)} && __alignof__(model_2_net_nnb) >= 4"
    code = f'#include "2 net.nnb.h"\n_Static_assert({checks} && MODEL_2_NET_NNB_INPUT0_LENGTH == 3, "");'
    subprocess.run([compiler, "-fsyntax-only", "-xc", "-I.", "-"], input=code.encode(), cwd=tmp_path, check=True)
