"""Reading .nnb: files of nnabla's own converter, the board's rounding, what `verify` says, and damage."""

import io
import itertools
import struct
import subprocess
import sys

import numpy as np
import pytest

import netfmt
from netfmt.cli import main
from netfmt.errors import FormatError, NetfmtWarning, UsageError
from netfmt.formats.nnb import board_faults
from netfmt.formats.nnb.encodings import Encoding
from netfmt.io.files import Source
from tests.support.frameworks import ROOT
from tests.support.lenet import lenet
from tests.support.nnb_networks import buffer, file_of, fixed8, fixed16, function, stored

CONVERT_AND_RUN = """
    import numpy as np, yaml
    from nnabla.utils.converter.nnabla import NnpImporter
    from nnabla.utils.converter.nnablart import NnbExporter
    from nnabla.utils.nnp_graph import NnpLoader

    def convert(target, version, level, batch=1, settings=None, template=None):
        exporter = NnbExporter(NnpImporter("lenet.nnp", expand_network=True).execute(), batch, version, level)
        exporter.execute(target, template, settings, ["FLOAT32"])

    convert("v2.nnb", 2, 1, template="template.yaml")
    convert("v3.nnb", 3, 39)
    convert("default.nnb", 2, -1, batch=4)
    names = yaml.load(open("template.yaml"), yaml.BaseLoader)["variables"]
    yaml.dump({"variables": {name: "FIXED16_11" for name in names}}, open("fixed.yaml", "w"))
    convert("fixed.nnb", 3, 39, settings=["fixed.yaml"])
    network = NnpLoader("lenet.nnp").get_network("lenet", batch_size=1)
    x = network.inputs["x"].d = np.random.RandomState(0).rand(1, 1, 28, 28).astype("float32")
    network.outputs["y"].forward()
    np.savez("run.npz", x=x, y=network.outputs["y"].d)
"""
GEOMETRY = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1)}


@pytest.fixture(scope="module")
def converted(nnabla, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nnabla")
    netfmt.save(folder / "lenet.nnp", lenet())
    nnabla.run(CONVERT_AND_RUN, cwd=folder)
    return folder


def result_of(file, *arrays):
    return netfmt.run(file, {f"x{at}": np.float32(x) for at, x in enumerate(arrays)})["y0"].ravel().tolist()


@pytest.mark.parametrize(("name", "tolerance"), [("v2.nnb", 1e-6), ("v3.nnb", 1e-6), ("fixed.nnb", 2e-3)])
def test_files_of_nnablas_converter_give_what_nnabla_does(converted, tmp_path, name, tolerance):
    expected = np.load(converted / "run.npz")
    netfmt.convert(converted / name, tmp_path / "model.onnx")
    for model in (converted / name, netfmt.load(converted / name), tmp_path / "model.onnx"):
        np.testing.assert_allclose(netfmt.run(model, {"x0": expected["x"]})["y0"], expected["y"], 0, tolerance)


def test_nnablas_settings_are_accepted(converted, tmp_path):
    expected = np.load(converted / "run.npz")
    netfmt.convert(converted / "lenet.nnp", tmp_path / "float.nnb", nnb_settings=converted / "template.yaml")
    with pytest.warns(NetfmtWarning):
        netfmt.convert(converted / "lenet.nnp", tmp_path / "fixed.nnb", nnb_settings=converted / "fixed.yaml")
    assert (tmp_path / "fixed.nnb").stat().st_size < 0.52 * (tmp_path / "float.nnb").stat().st_size
    np.testing.assert_allclose(netfmt.run(tmp_path / "fixed.nnb", {"x0": expected["x"]})["y0"], expected["y"], 0, 2e-3)


def test_the_commands_take_the_files_of_nnablas_converter(converted, tmp_path, monkeypatch, capsys):
    def run(command, status=0):
        assert main(command.split()) == status
        return " ".join(capsys.readouterr().out.split())

    monkeypatch.chdir(converted)
    assert ".nnb version 3, API level 39" in run("inspect fixed.nnb")
    run("verify v2.nnb")
    text = run("verify default.nnb", 1)
    assert "API level is 45, so no runtime loads it" in text
    assert "another bias for each row" in text
    run("diff v2.nnb v2.nnb")
    run("diff v2.nnb fixed.nnb", 1)
    assert "Convolution" in run("draw v2.nnb")


def test_an_affine_weight_is_stored_transposed():
    x, weight = buffer(1, 2), stored([[1, 2, 3], [4, 5, 6]])
    file = file_of([x], function("Affine", [x, weight, stored([0, 0, 0])], buffer(1, 3), base_axis=1))
    assert result_of(file, [[1, 10]]) == [21, 43, 65]
    assert netfmt.load(file).parameters["Affine_0/weight"].tolist() == [[1, 3, 5], [2, 4, 6]]


def test_a_value_is_what_was_last_written_to_its_buffer():
    x, first = buffer(2), buffer(2)
    second, column = buffer(2, sharing=first), buffer(2, 1, sharing=first)
    functions = function("AddScalar", [x], first, val=1), function("MulScalar", [x], second, val=10)
    assert result_of(file_of([x], *functions, function("Add2", [first, second], buffer(2))), [1, 2]) == [20, 40]
    assert result_of(file_of([x], functions[0], function("Abs", [column], buffer(2, 1))), [1, -5]) == [2, 4]


def test_a_kernel_of_mixed_types_truncates_and_saturates():
    x = buffer(4)
    file = file_of([x], function("Identity", [x], buffer(4, encoding=fixed8(2))))
    assert result_of(file, [0.74, -0.74, 100, -100]) == [0.5, -0.5, 31.75, -32]


@pytest.mark.parametrize(("implement", "expected"), [(0, 2), (1, 0)])
def test_the_fast_convolution_rounds_once_and_the_other_truncates_each_channel(implement, expected):
    x = buffer(1, 2, 1, 1, encoding=fixed8(0))
    inputs = [x, stored(np.full((1, 2, 1, 1), 0.75), fixed8(2)), stored([0], fixed8(0))]
    layer = function("Convolution", inputs, buffer(1, 1, 1, 1, encoding=fixed8(0)), implement, group=1, **GEOMETRY)
    assert result_of(file_of([x], layer), np.ones((1, 2, 1, 1))) == [expected]


def test_a_fixed16_sum_wraps_at_32_bits():
    x = buffer(1, 4, encoding=fixed16(15))
    inputs = [x, stored(np.full((4, 1), 0.75), fixed16(15)), stored([0], fixed16(8))]
    file = file_of([x], function("Affine", inputs, buffer(1, 1, encoding=fixed16(8)), base_axis=1))
    assert result_of(file, np.full((1, 4), 0.75)) == [4 * 0.75 * 0.75 - 4]


def test_signs_are_read_from_the_lowest_bit():
    x, signs = buffer(3), stored([1, 1, 1], Encoding("sign"))
    signs.memory.data = bytes([0b110])
    assert result_of(file_of([x], function("Mul2", [x, signs], buffer(3))), [1, 2, 3]) == [-1, 2, 3]


def test_a_part_can_be_read_but_no_other_shape():
    x, h = buffer(2), buffer(2)
    file = file_of([x], function("Abs", [x], h), function("MulScalar", [h], buffer(2), val=3))
    assert netfmt.run(netfmt.load(file, outputs=["Abs_0"]), {"x0": [-1, 2]})["Abs_0_out"].tolist() == [1, 2]
    assert netfmt.run(netfmt.load(file, inputs=["Abs_0"]), {"Abs_0_out": [-1, 2]})["y0"].tolist() == [-3, 6]
    with pytest.raises(UsageError, match="are fixed"):
        netfmt.load(file, input_shapes={"x0": (3,)})


def faulty_files():
    x, y, coarse, fine = buffer(1, 2, 2), buffer(1, 2, 2), buffer(2, encoding=fixed8(2)), buffer(2, encoding=fixed8(3))
    image, chain = buffer(1, 1, 182, 182), [buffer(2) for _ in range(17)]
    filters = stored(np.ones((1, 1, 1, 1)))
    return {
        "no kernel for HardTanh": file_of([x], function(250, [x], y)),
        "no kernel for Sin": file_of([x], function("Sin", [x], y)),
        "negative axis": file_of([x], function("Softmax", [x], y, axis=-1)),
        "multiplies by 1 - p": file_of([x], function("Dropout", [x], y, p=0.5, seed=0)),
        "without clearing it": file_of([x], function("BatchMatmul", [x, x], y)),
        "yet to read": file_of([x], function("Transpose", [x], buffer(1, 2, 2, sharing=x), axes=(0, 2, 1))),
        "leaves that buffer empty": file_of([x], function("Abs", [buffer(4, sharing=x)], buffer(4))),
        "they are wrong": file_of([x], function("Abs", [x], buffer())),
        "second pass": file_of([coarse, fine], function("Add2", [coarse, fine], buffer(2, encoding=fixed8(2)))),
        "overflows": file_of([fine], function("MulScalar", [fine], buffer(2, encoding=fixed8(0)), val=4)),
        "even when there is none": file_of(
            [x], function("Affine", [x, stored(np.ones((4, 1)))], buffer(1, 1), base_axis=1)
        ),
        "32,767 pixels": file_of(
            [image], function("Convolution", [image, filters], buffer(*image.shape), group=1, **GEOMETRY)
        ),
        "17 buffers": file_of(chain[:1], *(function("Abs", [a], b) for a, b in itertools.pairwise(chain))),
        "bytes of RAM": file_of([x], function("Unpooling", [x], buffer(1, 2, 400_000), kernel=(200_000,))),
        "Spresense does not load": file_of([x], function("Abs", [x], y), api_level=40),
    }


@pytest.mark.parametrize("reason", faulty_files())
def test_each_trap_is_named(reason):
    ((level, message),) = (fault for fault in board_faults([Source.open(faulty_files()[reason])]) if fault[0] != "note")
    assert level == "error"
    assert reason in message


def test_a_checksum_in_place_of_the_level_is_level_one():
    x = buffer(2)
    assert board_faults([Source.open(file_of([x], function("Abs", [x], buffer(2)), api_level=0xCAFE1234))]) == []


def test_damage_is_named():
    x = buffer(2)
    data = file_of([x], function("Abs", [x], buffer(2))).getvalue()
    with pytest.raises(FormatError, match="cut short"):
        netfmt.load(io.BytesIO(data[:-8]))
    with pytest.raises(FormatError, match="list of outputs has variable 7"):
        netfmt.load(io.BytesIO(data[:-4] + struct.pack("<i", 7)))
    with pytest.raises(FormatError, match="before anything is written"):
        netfmt.load(file_of([x], function("Abs", [buffer(2)], buffer(2))))
    for other in (struct.pack("<i", 2) + bytes(200), np.arange(2, 200, dtype="<i4").tobytes()):
        with pytest.raises(FormatError, match="is not an"):
            netfmt.load(io.BytesIO(other))


def test_the_fuzzer_finds_nothing():
    subprocess.run([sys.executable, ROOT / "tools/fuzzers/fuzz_nnb.py", "--runs", "300"], check=True)
