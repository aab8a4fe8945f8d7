""".safetensors and .npz, against the libraries that define them."""

import io
import json
import struct

import numpy as np
import pytest
import safetensors.numpy

import netfmt
from netfmt.io.raw import STORED_DTYPES
from netfmt.model.tensors import stored_form
from tests.support.nnp_samples import arrays, full, loaded, saved

pytestmark = pytest.mark.filterwarnings("error")
GRID = np.arange(15).reshape(3, 5)
WEIGHTS = {f"層/{dtype}": GRID.astype(dtype) for dtype in STORED_DTYPES}
WEIGHTS |= {"/scalar": np.array(2.5), "empty": np.zeros((0, 3), "f4"), "transposed": GRID.T}


def test_safetensors_reads_ours(tmp_path):
    netfmt.save(tmp_path / "w.safetensors", netfmt.Model(parameters=WEIGHTS, metadata={"epoch": "3"}))
    with safetensors.safe_open(tmp_path / "w.safetensors", "np") as file:
        assert arrays({name: file.get_tensor(name) for name in WEIGHTS}) == arrays(WEIGHTS)
        assert file.metadata() == {"epoch": "3"}
    assert arrays(netfmt.load(tmp_path / "w.safetensors", mmap=True).parameters) == arrays(WEIGHTS)


def test_we_read_safetensors():
    model = loaded(safetensors.numpy.save({name: x.copy() for name, x in WEIGHTS.items()}, {"epoch": "3"}))
    assert sorted(arrays(model.parameters)) == sorted(arrays(WEIGHTS))
    assert model.metadata == {"epoch": "3"}


def test_numpy_reads_ours():
    assert arrays(np.load(io.BytesIO(saved(netfmt.Model(parameters=WEIGHTS), ".npz")))) == arrays(WEIGHTS)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_we_read_numpys(savez):
    savez(buffer := io.BytesIO(), **WEIGHTS)
    assert arrays(loaded(buffer.getvalue()).parameters) == arrays(WEIGHTS)


def test_an_npz_is_never_unpickled():
    np.savez(buffer := io.BytesIO(), w=np.array([{}]))
    with pytest.raises(netfmt.FormatError, match="pickled objects"):
        loaded(buffer.getvalue())


def test_damage_to_an_npz_is_noticed():
    data = saved(netfmt.Model(parameters={"w": np.array([1234.5])}), ".npz")
    with pytest.raises(netfmt.FormatError, match="checksum"):
        loaded(data.replace(struct.pack("<d", 1234.5), bytes(8))).parameters["w"]


def one_tensor(dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


def test_bfloat16_is_widened():
    with pytest.warns(netfmt.NetfmtWarning, match="bfloat16"):
        assert loaded(one_tensor("BF16", [2], b"\x80\x3f\x20\xc0")).parameters["w"].tolist() == [1, -2.5]


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [("F4", [8], "dtype F4"), ("U8", [1 << 50], "cut short"), ("U8", [-4], "impossible"), ("U8", [3], "fit")],
)
def test_a_bad_safetensors_header_is_refused(dtype, shape, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        loaded(one_tensor(dtype, shape, bytes(4)))


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_value_is_read_and_none_is_saved(name):
    values = np.arange(256, dtype="u1").view(getattr(pytest.importorskip("ml_dtypes"), f"float8_{name}"))
    code = "F8_" + name.upper().removesuffix("FNU").removesuffix("FN")
    with pytest.warns(netfmt.NetfmtWarning, match=f"float8_{name},"):
        parameters = loaded(one_tensor(code, [256], values.tobytes())).parameters
    assert stored_form(parameters.lazy("w")) == (f"float8_{name}", 256)
    np.testing.assert_array_equal(parameters["w"], values.astype("f4"), strict=True)
    for extension in (".nnp", ".h5", ".npz", ".safetensors", ".params"):
        with pytest.raises(netfmt.UnsupportedError, match="float8"):
            saved(netfmt.Model(parameters={"w": values}), extension)


def test_overlapping_offsets_are_refused_as_the_library_refuses_them():
    entry = {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}
    header = json.dumps({"a": entry, "b": entry}).encode()
    data = struct.pack("<Q", len(header)) + header + bytes(8)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.numpy.load(data)
    with pytest.raises(netfmt.FormatError, match='"b" overlaps "a"'):
        loaded(data)


def sharded(folder, **homes):
    safetensors.numpy.save_file({"a": GRID, "c": GRID + 2}, folder / "one.safetensors", {"format": "pt"})
    safetensors.numpy.save_file({"b": GRID + 1}, folder / "two.safetensors")
    homes = {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"} | homes
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 360}, "weight_map": homes}, indent=2))
    return index


def test_shards_are_read_through_their_index(tmp_path):
    model = netfmt.load(index := sharded(tmp_path))
    assert arrays(model.parameters) == arrays({"a": GRID, "b": GRID + 1, "c": GRID + 2})
    assert model.metadata == {"format": "pt"}
    netfmt.convert(index, tmp_path / "all.nnp")
    assert arrays(netfmt.load(tmp_path / "all.nnp").parameters) == arrays(model.parameters)


@pytest.mark.parametrize(
    ("home", "message"),
    [
        ("one.safetensors", '"b", which one.safetensors does not hold'),
        ("three.safetensors", "three.safetensors: No such file"),
        ("../two.safetensors", "not a file beside it"),
        ("memory://two.safetensors", "not a file beside it"),
        (7, "damaged index"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, home, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        netfmt.load(sharded(tmp_path, b=home))


def test_npz_keys_are_kept_as_numpy_keeps_them():
    keyed = dict.fromkeys(["._b", "y:0", "scope/._c", "__MACOSX/d", "a\\b", "a//b", ""], GRID)
    np.savez(buffer := io.BytesIO(), **keyed)
    assert list(loaded(buffer.getvalue()).parameters) == list(keyed)
    ours = saved(netfmt.Model(parameters=keyed), ".npz")
    assert list(np.load(io.BytesIO(ours))) == list(loaded(ours).parameters) == list(keyed)


def test_an_npz_that_could_not_be_loaded_is_not_saved():
    with pytest.raises(netfmt.LimitError, match="zip directory"):
        saved(netfmt.Model(parameters={f"{n:060000}": GRID for n in range(300)}), ".npz")


def test_what_is_left_out_is_named():
    with pytest.warns(netfmt.NetfmtWarning, match='networks.*"bn/mean".*"main_opt".*metadata.*"x".*"README"'):
        saved(full(), ".npz")
