"""What is saved comes back, in every form, or the save says what it leaves out."""

import io
import pickle
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

import netfmt
from netfmt.api import describe
from netfmt.io import zip_writer
from netfmt.io.raw import STORED_DTYPES
from tests.support.nnp_samples import (
    DATA,
    Counting,
    adder,
    arrays,
    content,
    full,
    loaded,
    members,
    nnablas_members,
    saved,
    zipped,
)

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("form", [".h5", ".protobuf"])
def test_an_archive_keeps_everything(tmp_path, form, mmap):
    netfmt.save(tmp_path / "a.nnp", full(), parameter_format=form, solver_state_format=form)
    model = netfmt.load(tmp_path / "a.nnp", mmap=mmap)
    assert content(model) == content(full())
    assert model.parameters["fc/w"].flags.writeable != mmap


@pytest.mark.parametrize("extension", [".nntxt", ".prototxt", ".protobuf"])
def test_one_message_keeps_all_but_what_it_names(extension):
    with pytest.warns(
        netfmt.NetfmtWarning, match='the metadata .*; the dtypes of "x"; the members "README", "notes.txt"'
    ):
        data = saved(full(), extension)
    assert content(loaded(data)) == content(full()) | {"metadata": {}, "dtypes": {}, "members": {}}


def test_a_list_joins_a_graph_and_weights_and_the_last_wins():
    graph, first = saved(adder(), ".nntxt", include_params=False), netfmt.Model(parameters={"fc/w": np.zeros((1, 3))})
    with pytest.warns(netfmt.NetfmtWarning, match="no place for the networks"):
        weights = saved(adder(), ".h5")
    assert content(loaded(graph, saved(first, ".h5"), weights)) == content(adder())


def test_nnablas_own_members_hold_the_model_without_the_index():
    model = loaded(zipped(nnablas_members(saved(full()))))
    assert content(model) == content(full()) | {"metadata": {}, "dtypes": {}, "members": {"notes.txt": b"notes"}}


def test_format_version_1_opens_whole():
    assert content(netfmt.load(DATA / "format-1.nnp")) == content(full())


@pytest.mark.parametrize("member", ["netfmt/index.json", "netfmt/metadata.json"])
def test_a_newer_format_version_asks_for_an_upgrade(member):
    with pytest.raises(netfmt.FormatError, match=r"format version 2.*Upgrade netfmt"):
        loaded(zipped(members(saved(full())) | {member: b'{"format_version": 2}'}))


def test_the_same_content_gives_the_same_bytes(tmp_path):
    netfmt.save(tmp_path / "a.nnp", loaded(saved(full())))
    assert (tmp_path / "a.nnp").read_bytes() == saved(full())
    assert list(members(saved(full())))[:4] == [
        "nnp_version.txt",
        "network.nntxt",
        "parameter.h5",
        "main_opt_Adam_optimizer.h5.optimizer",
    ]


def test_an_edited_member_wins_over_the_index():
    files = members(saved(full()))
    files["network.nntxt"] = files["network.nntxt"].replace(b"batch_size: 1", b"batch_size: 7")
    with h5py.File(weights := io.BytesIO(files["parameter.h5"]), "r+") as file:
        file["fc/w"][0, 1] = 9
    model = loaded(zipped(files | {"parameter.h5": weights.getvalue()}))
    assert model.proto.network[0].batch_size == 7
    assert model.parameters["fc/w"].tolist() == [[1, 9, 1]]


def test_zip64_records_are_read_by_zipfile_and_by_us(monkeypatch):
    plain = saved(full())
    monkeypatch.setattr(zip_writer, "ZIP64_FROM", 100)
    assert b"PK\x06\x06" in (data := saved(full()))
    assert members(data) == members(plain)
    assert content(loaded(data)) == content(full())


def test_hdf5_itself_reads_and_extends_what_we_write():
    """300 names in one group need a B-tree of two levels."""
    parameters = {f"w{n}": np.full(2, n, "f4") for n in range(300)} | {"日本/e": np.zeros((0, 2)), "s": np.float32(2)}
    parameters |= {f"a/b/{dtype}": np.arange(6).reshape(2, 3).astype(dtype) for dtype in STORED_DTYPES}
    with pytest.warns(netfmt.NetfmtWarning, match=r"C\+\+"):
        data = saved(netfmt.Model(parameters=parameters), ".h5")
    with h5py.File(io.BytesIO(data), "r+") as file:
        file["w17x"] = [1]
        assert arrays({name: file[name][...] for name in parameters}) == arrays(parameters)
        assert [file[name].attrs["index"] for name in parameters] == list(range(len(parameters)))
        assert file["w0"].attrs["need_grad"] is np.True_
        assert len(list(file)) == 304


def test_arrays_of_any_layout_and_size_keep_their_values():
    base = np.arange(600_000, dtype="f4").reshape(600, 1000)
    parameters = {"large": base, "transposed": base.T, "strided": base[::7, ::-3], "swapped": base[:2].astype(">f4")}
    data = saved(netfmt.Model(parameters=parameters))
    for model in (loaded(data), loaded(zipped(nnablas_members(data)))):
        for name, array in parameters.items():
            np.testing.assert_array_equal(model.parameters[name], array)


@seeded
@given(
    st.dictionaries(
        st.text() | st.text("ab/.", max_size=5),
        numpy_st.arrays(st.sampled_from(STORED_DTYPES), numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3)),
        max_size=5,
    ),
    st.sampled_from([".nnp", ".safetensors", ".npz"]),
)
def test_any_names_dtypes_and_shapes_come_back_or_are_refused(parameters, extension):
    with warnings.catch_warnings(action="ignore", category=netfmt.NetfmtWarning):
        try:
            data = saved(netfmt.Model(parameters=parameters), extension)
        except netfmt.UnsupportedError:
            assert not all(name.isalnum() for name in parameters)
            return
    assert arrays(loaded(data).parameters) == arrays(parameters)


@seeded
@given(st.dictionaries(st.text() | st.text("/.h5_"), st.binary(max_size=8), max_size=4))
def test_members_of_any_name_come_back(extras):
    model = adder()
    model.members.update(extras | {"network.nntxt": b"?", "netfmt/index.json": b"?", "netfmt/members/_a.bin": b"?"})
    assert content(loaded(saved(model))) == content(model)


@pytest.mark.parametrize("names", [["a", "a/w"], ["a/w", "a//w"], [""], ["a\0b"]])
def test_names_that_hdf5_cannot_hold_are_refused_but_fit_protobuf(names):
    model = netfmt.Model(parameters=dict.fromkeys(names, np.ones(1, "f4")))
    with pytest.raises(netfmt.UnsupportedError, match="HDF5 cannot hold"):
        saved(model)
    with warnings.catch_warnings(action="ignore"):
        assert list(loaded(saved(model, parameter_format=".protobuf")).parameters) == names


@pytest.mark.parametrize("parameters", [{"w": [1j]}, {"w": ["text"]}, {"w": [None]}, {"\ud800": [1.0]}])
@pytest.mark.parametrize("extension", [".nnp", ".protobuf", ".safetensors", ".npz"])
def test_what_no_format_holds_is_refused(parameters, extension):
    with pytest.raises(netfmt.UnsupportedError, match="cannot store"):
        saved(netfmt.Model(parameters=parameters), extension)


def test_narrowing_is_reported():
    with pytest.warns(netfmt.NetfmtWarning, match='"fc/w" changed from float64'):
        assert content(loaded(saved(adder(dtype="f8"), ".protobuf"))) == content(adder())


@pytest.mark.parametrize("form", ["ours", "nnabla's", "protobuf", ".h5", ".protobuf", ".safetensors", ".npz"])
def test_describing_reads_no_tensor(form):
    model = netfmt.Model(parameters={f"w{n}": np.full(1 << 20, n, "f4") for n in range(3)})
    data = saved(model, form) if "." in form else saved(model, parameter_format=form if form == "protobuf" else "h5")
    file = Counting(zipped(nnablas_members(data)) if form == "nnabla's" else data)
    outline = describe(file)
    assert [tensor.shape for _, tensor in outline.tensors.lazy_items()] == [(1 << 20,)] * 3
    assert file.fetched < len(data) / 100
    assert outline.tensors["w1"][-1] == 1
    if form == "ours":
        assert file.fetched < 0.35 * len(data)


def test_opening_visits_the_start_and_then_only_the_end():
    """A remote file object fetches megabytes on every jump."""
    model = full()
    model.parameters["large"] = np.zeros(1 << 18, "f4")
    model.solver_states["main_opt"]["large"] = netfmt.SolverState(1, {"mean": model.parameters["large"]})
    netfmt.load(file := Counting(data := saved(model)))
    assert file.starts == sorted(file.starts, key=bool)
    assert min(filter(None, file.starts)) > len(data) - 8192


def test_our_archives_need_no_h5py():
    code = "import io, sys, netfmt; netfmt.save(io.BytesIO(), netfmt.load(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, DATA / "format-1.nnp"], text=True).split()
    assert "isal" in modules
    assert "h5py" not in modules


def test_a_lazy_model_pickles():
    assert content(pickle.loads(pickle.dumps(loaded(saved(full()))))) == content(full())


def test_file_objects_of_every_kind(tmp_path):
    with open(tmp_path / "a", "ab") as file:
        file.write(b"before")
        netfmt.save(file, full())
    with open(tmp_path / "a", "rb") as file:
        file.seek(6)
        model = netfmt.load(file)
    assert content(model) == content(full())
    netfmt.save(buffer := io.BytesIO(), model)
    assert content(netfmt.load(buffer)) == content(full())
    with pytest.raises(netfmt.UsageError, match="binary mode"):
        netfmt.save(io.StringIO(), model)
    with pytest.raises(netfmt.UsageError, match="not open for reading"):
        netfmt.load(file)
