"""Files that were zipped again, renamed, edited or badly downloaded."""

import codecs
import io
import zipfile

import h5py
import numpy as np
import pytest

import netfmt
from netfmt.api import describe
from netfmt.formats.nnp.packing import pack_members, unpacked_members
from netfmt.io.files import Source
from tests.support.nnp_samples import DATA, adder, content, full, loaded, members, saved, zipped

pytestmark = pytest.mark.filterwarnings("error")


def by_finder(files):
    junk = {"モデル/": b"", "モデル/.DS_Store": b"\0", "__MACOSX/モデル/._parameter.h5": b"\0\5\x16\7"}
    return zipped(junk | {f"モデル/{name}": data for name, data in reversed(files.items())}, zipfile.ZIP_DEFLATED)


def by_powershell(files):
    return zipped({f"model/{name}".replace("/", "\\"): data for name, data in (files | {"Thumbs.db": b""}).items()})


@pytest.mark.parametrize("archive", [saved(full()), (DATA / "state-h5.nnp").read_bytes()], ids=["ours", "nnabla's"])
@pytest.mark.parametrize(
    "rezip",
    [
        by_finder,
        by_powershell,
        lambda files: zipped(files, zipfile.ZIP_BZIP2),
        lambda files: zipped(files, zipfile.ZIP_LZMA),
        lambda files: zipped(files, comment=b"a comment " * 50),
    ],
)
def test_an_archive_that_was_zipped_again_reads_the_same(archive, rezip, tmp_path):
    (tmp_path / "モデル.ZIP").write_bytes(rezip(members(archive)))
    assert content(netfmt.load(tmp_path / "モデル.ZIP")) == content(loaded(archive))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: "# 説明\n\n".encode() * 500 + text.replace(b"\n", b"  # note\n"),
        lambda text: text.replace(b"\n", b" "),
        lambda text: text.replace(b"  ", b"\t").replace(b'"', b"'").rstrip(),
    ],
)
def test_edited_text_reads_the_same(edit):
    assert content(loaded(edit(saved(adder(), ".nntxt")))) == content(adder())


def test_hdf5_from_other_writers_is_read():
    with h5py.File(buffer := io.BytesIO(), "w", libver="latest") as file:
        file.create_dataset("b", data=np.arange(50.0), compression="gzip", fletcher32=True).attrs["need_grad"] = 0
        file["a/swapped"] = np.array([1, 2], ">f4")
        file.create_dataset("c", (2,), "i2", fillvalue=7)
        file.create_group("empty")
    parameters = loaded(buffer.getvalue()).parameters
    expected = {"a/swapped": [1, 2], "b": list(range(50)), "c": [7, 7]}
    assert {name: array.tolist() for name, array in parameters.items()} == expected
    assert parameters.frozen == {"b"}


def weights(extension):
    return saved(netfmt.Model(parameters={"w": np.ones(2000, "f4")}), extension)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS pointer"),
        *((weights(kind)[:4000], "cut short") for kind in (".nnp", ".h5", ".protobuf", ".safetensors", ".npz")),
        (zipped({"model.nnp": saved(adder())}), 'around the archive "model.nnp"'),
        (zipped({"photo.jpg": b""}), "holds no nnabla"),
        (zipped({"parameter.h5": b"version https://git-lfs"}), "parameter.h5: is not an HDF5 file"),
        (saved(adder(), ".nntxt").decode().encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_line_says_what_the_file_really_is(data, message):
    with pytest.raises(netfmt.FormatError, match=message) as caught:
        loaded(data)
    assert "\n" not in str(caught.value)


def test_a_broken_graph_is_described_as_far_as_it_goes():
    model = adder()
    assert describe(io.BytesIO(saved(model))).graphs[0].shapes == {"x": ("B", 3), "y": ("B", 3), "fc/w": (1, 3)}
    model.proto.network[0].function[0].input[0] = "y"
    outline = describe(io.BytesIO(saved(model)))
    assert [layer.name for layer in outline.graphs[0].layers] == ["add"]
    assert outline.problems == ['network "net": the network has a cycle through "add"']


def unpack(archive, folder):
    files = {}
    for name, member in unpacked_members(Source.of_bytes(archive, "a.nnp")).items():
        files[name] = folder / name
        assert files[name].resolve().is_relative_to(folder)
        files[name].parent.mkdir(parents=True, exist_ok=True)
        files[name].write_bytes(member.read())
    return files


def test_unpacking_and_packing_gives_the_same_bytes(tmp_path):
    files = unpack(saved(full()), tmp_path)
    assert (tmp_path / "README").read_bytes() == b"read me"
    pack_members(files, tmp_path / "a.nnp", "folder")
    assert (tmp_path / "a.nnp").read_bytes() == saved(full())
    files["network.nntxt"].write_text("network {\n  batch_size: ?\n}")
    with pytest.raises(netfmt.FormatError, match=r"folder: network\.nntxt: has a syntax error on line 2"):
        pack_members(files, tmp_path / "a.nnp", "folder")
    assert (tmp_path / "a.nnp").read_bytes() == saved(full())


def test_no_member_leads_out_of_the_folder(tmp_path):
    escapes = {"../up.txt": b"1", f"{tmp_path}/root.txt": b"2", "a/../../b.txt": b"3", "C:/c.txt": b"4"}
    archive = zipped(members(saved(adder())) | escapes)
    pack_members(unpack(archive, tmp_path / "inside"), tmp_path / "a.nnp", "folder")
    for data in ((tmp_path / "a.nnp").read_bytes(), saved(loaded(archive))):
        assert dict(loaded(data).members) == escapes
        assert not members(data).keys() & escapes


DATASET_PATH = "C:\\表\\ソフト.csv"  # In Shift-JIS, the second byte of 表 and of ソ is that of a backslash.


@pytest.mark.parametrize(
    "stored",
    [
        DATASET_PATH.replace("\\", "\\\\").encode("cp932"),
        b"".join(b"\\%03o" % byte for byte in DATASET_PATH.encode("cp932")),
    ],
    ids=["as it is", "escaped"],
)
def test_a_dataset_path_in_shift_jis(stored):
    archive = zipped({"net.nntxt": b'dataset {\n  name: "train"\n  uri: "%s"\n}\n' % stored})
    with pytest.raises(netfmt.FormatError, match=r"line 3 is not UTF-8.*encoding="):
        loaded(archive)
    model = loaded(archive, encoding="cp932")
    assert model.proto.dataset[0].uri == DATASET_PATH
    assert loaded(saved(model), encoding="cp932").proto == model.proto


def test_a_member_name_in_shift_jis():
    files = {"net.nntxt": saved(adder(), ".nntxt"), "NAME": b"a table"}
    assert dict(loaded(zipped(files).replace(b"NAME", "一表".encode("cp932"))).members) == {"一表": b"a table"}
