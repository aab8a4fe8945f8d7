"""`run` and `diff` on images and Console's dataset files, against `nnabla_cli forward`."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import netfmt
from netfmt import builders
from netfmt import functions as F

HEADER = "x:image,#note,v__0,v__1,m:matrix,y:label;cat;dog;owl"


def model(no_image_normalization=False):
    layers, model = netfmt.Layers(seed=1), netfmt.Model()
    x, v, m = netfmt.Variable([-1, 3, 4, 6]), netfmt.Variable([-1, 2]), netfmt.Variable([-1, 6])
    scores = F.softmax(layers.affine(x, 3, name="a") * 0.1 + layers.affine(F.concatenate(v, m), 3, name="b"))
    outputs = {"scores": scores, "picture": F.sigmoid(x), "table": m.reshape((m.shape[0], 2, 3)), "one": v[:, :1]}
    builders.network("main", outputs, {"image": x, "v": v, "m": m}, batch_size=2, model=model)
    builders.executor(
        "runtime",
        data={"image": "x", "v": "v", "m": "m"},
        output={"scores": "y'", "picture": "p", "table": "t", "one": "one"},
        no_image_normalization=no_image_normalization,
        model=model,
    )
    return model


def identity(shape, **executor):
    x, model = netfmt.Variable(shape), netfmt.Model()
    builders.network("main", {"y": F.identity(x)}, {"x": x}, model=model)
    builders.executor("runtime", **executor, model=model)
    netfmt.save("identity.nnp", model)


@pytest.fixture
def lines(cli):
    netfmt.save("net.nnp", model())
    random = np.random.default_rng(0)
    Path("data/images").mkdir(parents=True)
    for at in range(5):
        Image.fromarray(random.integers(0, 256, (4, 6, 3), np.uint8)).save(f"data/images/{at}.{'png' if at else 'jpg'}")
        np.savetxt(f"data/m{at}.csv", random.normal(size=(2, 3)), delimiter=",")
    lines = [HEADER, *(f"./images/{n}.{'png' if n else 'jpg'},note,{n},-0.5,m{n}.csv,{n % 3}" for n in range(5))]
    Path("data/set.csv").write_text("\n".join(lines) + "\n")
    return lines


def table(path):
    return list(csv.reader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize("no_image_normalization", [False, True])
def test_the_results_are_those_of_nnabla_cli_forward(cli, lines, nnabla, no_image_normalization):
    netfmt.save("net.nnp", model(no_image_normalization))
    Path("theirs").mkdir()
    nnabla.command("-m", "nnabla.utils.cli.cli", "forward", "-c", "net.nnp", "-d", "data/set.csv", "-o", "theirs")
    outcome = cli("run", "net.nnp", "--dataset", "data/set.csv", "-o", "out.csv", "--batch-size", "2")
    ours, theirs = table("out.csv"), table("theirs/output_result.csv")
    assert ours[0] == theirs[0] == [*HEADER.split(","), "y'__0", "y'__1", "y'__2", "p", "t", "one"]
    scores = np.array([row[6:9] for row in theirs[1:]], float)
    np.testing.assert_allclose(np.array([row[6:9] for row in ours[1:]], float), scores, atol=1e-5)
    for mine, other in zip(ours[1:], theirs[1:], strict=True):
        picture, matrix = (Path("theirs", name) for name in other[9:11])
        assert np.abs(np.asarray(Image.open(mine[9]), int) - np.asarray(Image.open(picture))).max() <= 1
        np.testing.assert_allclose(np.loadtxt(mine[10], delimiter=","), np.loadtxt(matrix, delimiter=","), atol=1e-6)
        assert float(mine[11]) == pytest.approx(float(other[11]), abs=1e-6)
    assert f"accuracy {(scores.argmax(1) == np.arange(5) % 3).mean():.2%}" in outcome.text
    assert "owl: " in outcome.text and ("fed as they are" in outcome.text) == no_image_normalization


def test_a_dataset_calibrates_every_input_as_its_arrays_do(cli, lines):
    rows = [line.split(",") for line in lines[1:]]
    images = np.stack([np.asarray(Image.open(f"data/{row[0]}")).transpose(2, 0, 1) for row in rows])
    matrices = np.stack([np.loadtxt(f"data/{row[4]}", delimiter=",").ravel() for row in rows])
    np.savez("all.npz", image=images / 255, v=np.array([row[2:4] for row in rows], float), m=matrices)
    for target, samples in ("rows.nnb", "data/set.csv"), ("arrays.nnb", "all.npz"):
        assert cli("convert", "net.nnp", target, "--quantize", "fixed8", "--calibration", samples).status == 0
    assert Path("rows.nnb").read_bytes() == Path("arrays.nnb").read_bytes()
    outcome = cli("convert", "rows.nnb", "again.nnb", "--quantize", "fixed8", "--calibration", "data/set.csv")
    outcome.assert_refused('no column "x0"')


def test_the_only_input_of_an_nnb_is_the_column_x(cli, lines):
    assert cli("convert", "net.nnp", "one.nnb", "--outputs", "picture").status == 0
    assert cli("run", "one.nnb", "--dataset", "data/set.csv", "--normalize", "-o", "out.npz").status == 0
    image = np.asarray(Image.open(f"data/{lines[1].split(',')[0]}")).transpose(2, 0, 1) / 255
    np.testing.assert_allclose(np.load("out.npz")["y0"][0], 1 / (1 + np.exp(-image)), atol=1e-6)


def test_a_file_from_excel_reads_like_a_clean_one(cli, lines):
    cli("run", "net.nnp", "--dataset", "data/set.csv", "-o", "clean.csv")
    quoted = ['"' + line.replace("/", "\\").replace(",", '","') + '",,' for line in lines]
    Path("data/excel.csv").write_bytes("\r\n".join([*quoted[:3], ",,,,,", "", *quoted[3:]]).encode("utf-8-sig"))
    assert cli("run", "net.nnp", "--dataset", "data/excel.csv", "-o", "excel.csv").status == 0
    assert [row[1:] for row in table("excel.csv")] == [row[1:] for row in table("clean.csv")]


def test_shift_jis_needs_its_flag_and_text_stays_text(cli, lines):
    Path("data/set.csv").write_bytes("\n".join(lines).replace(",note,", ",=猫(),").encode("cp932"))
    cli("run", "net.nnp", "--dataset", "data/set.csv").assert_refused("--encoding")
    assert cli("run", "net.nnp", "--dataset", "data/set.csv", "--encoding", "cp932", "-o", "out.csv").status == 0
    assert table("out.csv")[1][1:4] == ["'=猫()", "0", "-0.5"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",3,-0.5", ",3,", 'row 5: in column "v__1", the cell is empty'),
        ("/2.png", "/9.png", "row 4: data/images/9.png"),
        ("m1.csv,1", "m1.csv,1,7", "row 3 has 7 cells"),
        (",", ";", "separated by semicolons"),
        (",", "\t", "separated by tabs"),
        (HEADER, f"Animals\n{HEADER}", 'must be the header, and it starts with "Animals"'),
        ("./images/1.png", "http://127.0.0.1:9/1.png", "row 3: data/http:"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(cli, lines, old, new, message):
    Path("data/set.csv").write_text("\n".join(lines).replace(old, new))
    cli("run", "net.nnp", "--dataset", "data/set.csv", "-o", "out.csv").assert_refused(message)
    assert not Path("out.csv").exists()


def test_columns_out_of_order_are_read_as_nnabla_reads_them_with_a_warning(cli):
    identity([-1, 2])
    Path("set.csv").write_text("x__1,x__0\n5,7\n")
    assert "not in the order of their numbers" in cli("run", "identity.nnp", "--dataset", "set.csv", "-o", "y.npz").err
    assert np.load("y.npz")["y"].tolist() == [[5, 7]]


def test_images_are_read_in_rgb_order_and_at_their_depth(cli):
    Image.fromarray(np.full((2, 3, 3), [255, 51, 0], np.uint8)).save("colour.png")
    Image.fromarray(np.full((2, 3), 13107, np.uint16)).save("deep.png")

    def read(*arguments):
        assert cli("run", "identity.nnp", "-o", "y.npz", "-i", *arguments).status == 0
        return np.load("y.npz")["y"]

    identity([-1, 3, 2, 3])
    np.testing.assert_allclose(read("x=colour.png")[0, :, 0, 0], [1, 0.2, 0], rtol=1e-6)
    assert read("colour.png", "--no-normalize")[0, :, 0, 0].tolist() == [255, 51, 0]
    identity([-1, 1, 4, 4])
    cli("run", "identity.nnp", "-i", "x=deep.png").assert_refused("--resize")
    np.testing.assert_allclose(read("x=deep.png", "--resize"), np.full((1, 1, 4, 4), 0.2), rtol=1e-6)
    identity([-1, 2, 3, 3], no_image_normalization=True)
    assert read("x=colour.png")[0, 0, 0].tolist() == [255, 51, 0]


def test_a_folder_of_images_runs_in_batches(cli, lines):
    identity([-1, 3, 4, 6])
    assert cli("run", "identity.nnp", "-i", "x=data/images", "-o", "y.npz", "--batch-size", "3").status == 0
    expected = np.asarray(Image.open("data/images/4.png")).transpose(2, 0, 1) / 255
    assert len(np.load("y.npz")["y"]) == 5
    np.testing.assert_allclose(np.load("y.npz")["y"][4], expected, rtol=1e-6)


def test_diff_finds_the_first_layer_that_differs_across_formats(cli):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)).save("digit.png")
    netfmt.save("same.onnx", changed := netfmt.load("lenet.nnp"))
    changed.parameters["conv2/conv/b"] += 1
    netfmt.save("changed.onnx", changed)
    assert "1 output agree" in cli("diff", "lenet.nnp", "same.onnx", "-i", "x=digit.png").text
    values = cli("diff", "lenet.nnp", "changed.onnx", "-i", "x=digit.png", "--json").data["outputs"]
    assert [bool(value["distance"]["count"]) for value in values[:4]] == [False, False, False, True]


@pytest.mark.parametrize(
    ("no_image_normalization", "scale", "advice"), [(False, "1/255", "Divide"), (True, "1", "Feed")]
)
def test_an_exported_model_says_how_to_scale_images(cli, lines, no_image_normalization, scale, advice):
    netfmt.save("net.nnp", model(no_image_normalization))
    assert f"{advice} images" in cli("convert", "net.nnp", "net.onnx").text
    netfmt.save("saved.onnx", netfmt.load("net.nnp"))
    for name in ("net.onnx", "saved.onnx"):
        assert netfmt.report.inspect(name).metadata["image_scale"] == scale
