"""unpack, pack and merge, from the command line."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import netfmt

TEXT = Path("folder/network.nntxt")


def test_an_edit_wins(cli, model_file):
    assert cli("unpack", model_file, "folder").status == 0
    TEXT.write_text(TEXT.read_text().replace('"Softmax"', '"LogSoftmax"').replace("softmax_", "log_softmax_"))
    assert cli("pack", "folder", "edited.nnp", "--json").data == {"written": ["edited.nnp"]}
    x = np.random.default_rng(0).random((2, 1, 28, 28), np.float32)
    (before,), (after,) = (netfmt.run(netfmt.load(name), {"x": x}).values() for name in (model_file, "edited.nnp"))
    np.testing.assert_allclose(after, np.log(before), rtol=1e-5)


def test_without_an_edit_the_bytes_come_back(cli):
    cli("unpack", "lenet.nnp", "folder")
    for dropping in ("network.nntxt~", ".network.nntxt.swp", ".DS_Store"):
        Path("folder", dropping).write_text("left behind")
    for _ in range(2):
        assert cli("pack", "folder", "folder/again.nnp").status == 0
    assert Path("folder/again.nnp").read_bytes() == Path("lenet.nnp").read_bytes()
    assert cli("pack", "folder", "again.onnx").status == cli("diff", "lenet.onnx", "again.onnx").status == 0


@pytest.mark.parametrize("slip", ["batch_size: four", "batch_sise: 4"])
def test_a_slip_gives_its_line(cli, slip):
    cli("unpack", "lenet.nnp", "folder")
    line = TEXT.read_text().splitlines().index("  batch_size: 4") + 1
    TEXT.write_text(TEXT.read_text().replace("batch_size: 4", slip))
    cli("pack", "folder", "edited.nnp").assert_refused(f"line {line}")
    assert not Path("edited.nnp").exists()


def test_unpack_stays_inside_its_folder(cli, tmp_path):
    with zipfile.ZipFile("lenet.nnp", "a") as archive:
        for name in ("../up.txt", str(tmp_path / "absolute.txt"), "a/../../deep.txt", "..\\back.txt"):
            archive.writestr(name, "escaped")
    before = set(tmp_path.iterdir())
    assert cli("unpack", "lenet.nnp", "folder").status == 0
    assert set(tmp_path.iterdir()) - before == {tmp_path / "folder"}
    assert sum(path.read_bytes() == b"escaped" for path in Path("folder").rglob("*") if path.is_file()) == 4


def test_unpack_overwrites_nothing_and_leaves_nothing_half_done(cli):
    cli("unpack", "lenet.nnp", ".").assert_refused("not an empty folder")
    damaged = bytearray(Path("lenet.nnp").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("lenet.nnp").write_bytes(damaged)
    cli("unpack", "lenet.nnp", "folder").assert_refused("checksum")
    assert not Path("folder").exists()


def test_a_member_may_have_the_name_of_a_folder(cli):
    members = {"a.d": b"file", "a.d/b.csv": b"inside"}
    with zipfile.ZipFile("lenet.nnp", "a") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    assert cli("unpack", "lenet.nnp", "folder").status == cli("pack", "folder", "again.nnp").status == 0
    assert dict(netfmt.load("again.nnp").members) == members


def test_pack_needs_a_folder_with_a_model(cli):
    cli("pack", "lenet.nnp", "out.nnp").assert_refused("not a folder")
    Path("folder").mkdir()
    cli("pack", "folder", "out.nnp").assert_refused("holds no")


def test_merge(cli):
    netfmt.save("s_args.nd", netfmt.Model(parameters={"fc2/affine/b": np.ones(10, np.float32)}))
    sources = "--pretrained", "lenet-0000.params", "--args", "s_args.nd"
    outcome = cli("merge", "out-symbol.json", *sources, "--inputs", "x,label", "--epoch", 3, "--json")
    assert outcome.data == {"written": ["out-symbol.json", "out-0003.params"]}
    (difference,) = cli("diff", "lenet-symbol.json", "out-symbol.json", "--json").data["differences"]
    assert (difference["where"], difference["what"]) == ('"fc2/affine/b"', "10 of 10")
    cli("merge", "out-symbol.json").assert_refused("nothing to merge")
