"""Array files: every record version and dtype, what a second save keeps, and damage."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt import limits
from netfmt.model.tensors import LazyTensor
from tests.support.mxnet_graphs import file_bytes, params_bytes

RECORDED = Path(__file__).parent / "recorded"
TABLE = np.array([[0, 1, 0], [0, 0, 0], [2, 0, 3]], np.float32)
V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA


def arrays_in(data):
    return dict(netfmt.load(io.BytesIO(data)).parameters)


def saved(model):
    file = io.BytesIO()
    netfmt.save(file, model, extension=".params")
    return file.getvalue()


def row_sparse(shape, rows):
    header = struct.pack("<Ii i2q i2q 3i 2iq", V2, 1, 2, 1, 1, 2, *shape, 1, 0, 0, 6, 1, len(rows))
    return header + struct.pack(f"<f{len(rows)}q", 1, *rows)


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<3I3i", 2, 3, 3, 2, 5, 0),
        struct.pack("<Ii2q3i", V1, 2, 3, 3, 1, 0, 0),
        struct.pack("<Iii2q3i", V2, 0, 2, 3, 3, 1, 0, 0),
    ],
    ids=["no version, on a GPU", "version 1", "version 2"],
)
def test_record_versions(header):
    np.testing.assert_array_equal(arrays_in(file_bytes([header + TABLE.tobytes()], ["w"]) + b"junk")["w"], TABLE)


def test_version_3_has_scalars_which_are_written_as_vectors():
    model = netfmt.load(RECORDED / "version3.params")
    np.testing.assert_array_equal(model.parameters["table"], TABLE)
    assert model.parameters["scalar"].tolist() == 5
    with pytest.warns(netfmt.NetfmtWarning, match=r'"scalar" changed from shape \(\) to \(1,\)'):
        assert arrays_in(saved(model))["scalar"].tolist() == [5]


@pytest.mark.parametrize(
    "record", [struct.pack("<I", 0), struct.pack("<Iii", V2, 0, 0), struct.pack("<Iii", V3, 0, -1)]
)
def test_a_record_with_no_array_is_empty(record):
    assert [array.size for array in arrays_in(file_bytes([record, record], ["a", "b"])).values()] == [0, 0]


def test_dtypes_and_roles():
    parameters = netfmt.load(RECORDED / "dtypes.params").parameters
    assert parameters.frozen == {"mean"}
    for name in ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"):
        np.testing.assert_array_equal(parameters[name], TABLE.astype(name))
        assert parameters[name].dtype == name


def test_bfloat16_is_widened():
    np.testing.assert_array_equal(netfmt.load(RECORDED / "bfloat16.params").parameters["w"], TABLE)


def test_an_edited_bfloat16_array_is_not_rounded():
    model = netfmt.load(RECORDED / "bfloat16.params")
    model.parameters["w"] += np.float32(1e-4)
    np.testing.assert_array_equal(arrays_in(saved(model))["w"], TABLE + np.float32(1e-4))


def test_sparse_arrays_are_read_as_dense():
    parameters = netfmt.load(RECORDED / "sparse.params").parameters
    for kind in ("row_sparse", "csr"):
        np.testing.assert_array_equal(parameters[kind], TABLE)
        np.testing.assert_array_equal(parameters[f"empty_{kind}"], np.zeros((3, 3)))


def test_the_indices_tell_how_many_sparse_rows_are_stored(tmp_path):
    data = bytearray((RECORDED / "sparse.params").read_bytes())
    assert data[36] == 2  # the first size of the first array's stored shape
    data[36] = 0
    (tmp_path / "stale.params").write_bytes(data)
    np.testing.assert_array_equal(netfmt.load(tmp_path / "stale.params").parameters["row_sparse"], TABLE)


def test_an_array_that_could_not_be_read_back_is_not_written(tmp_path):
    model = netfmt.load(RECORDED / "list.nd")
    model.parameters["0"] = np.zeros((1,) * 33, np.float32)
    with pytest.raises(netfmt.LimitError):
        netfmt.save(tmp_path / "deep.params", model)


def test_an_unnamed_list_is_numbered():
    assert {name: x.shape for name, x in netfmt.load(RECORDED / "list.nd").parameters.items()} == {
        "0": (3, 3),
        "1": (3,),
    }


@pytest.mark.filterwarnings("ignore:nnabla's C")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["dtypes.params", "bfloat16.params", "list.nd"])
def test_a_second_save_gives_the_bytes_that_mxnet_wrote(name, tmp_path):
    netfmt.save(tmp_path / "w.nnp", netfmt.load(RECORDED / name))
    assert saved(netfmt.load(RECORDED / name)) == (RECORDED / name).read_bytes()
    assert saved(netfmt.load(tmp_path / "w.nnp")) == (RECORDED / name).read_bytes()


@pytest.mark.parametrize("keys", [[], ["0.weight", "é"], ["arg:a", "b"], ["arg:a", "aux:a"]])
def test_other_keys_stay_as_they_are(keys):
    data = params_bytes(dict.fromkeys(keys, TABLE))
    assert list(arrays_in(data)) == keys
    assert saved(netfmt.load(io.BytesIO(data))) == data


def test_a_later_file_wins_whatever_its_roles():
    files = params_bytes({"arg:a": TABLE, "aux:b": TABLE}), params_bytes({"b": -TABLE})
    assert saved(netfmt.load(list(map(io.BytesIO, files)))) == params_bytes({"arg:a": TABLE, "aux:b": -TABLE})


def test_any_byte_order_and_layout_is_written():
    assert saved(netfmt.Model(parameters={"w": TABLE.astype(">f4").T})) == params_bytes({"w": TABLE.T})


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "w.params").write_bytes(b"old")
    with pytest.raises(netfmt.UnsupportedError, match="complex"):
        netfmt.save(tmp_path / "w.params", netfmt.Model(parameters={"a": TABLE, "b": TABLE * 1j}))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_reading_is_lazy_or_mapped():
    assert isinstance(netfmt.load(RECORDED / "dtypes.params").parameters.lazy("mean"), LazyTensor)
    assert not netfmt.load(RECORDED / "dtypes.params", mmap=True).parameters["mean"].flags.writeable


def test_the_zip_of_mxnet_2(tmp_path):
    csr = {"data": [1.0, 2, 3], "indptr": [0, 1, 1, 3], "indices": [1, 0, 2], "shape": [3, 3], "format": b"csr"}
    rows = {"data": TABLE[::2], "indices": [0, 2], "shape": [3, 3], "format": b"row_sparse"}
    members = {f"{key}/{part}": x for key, parts in (("arg:a", csr), ("arg:b", rows)) for part, x in parts.items()}
    with open(tmp_path / "w.params", "wb") as file:
        np.savez(file, **members, **{"aux:c": TABLE})
    parameters = netfmt.load(tmp_path / "w.params").parameters
    assert (list(parameters), parameters.frozen) == (["a", "b", "c"], {"c"})
    for array in parameters.values():
        np.testing.assert_array_equal(array, TABLE)


@pytest.mark.parametrize("name", ["dtypes.params", "sparse.params"])
def test_every_cut_is_noticed(name):
    data = (RECORDED / name).read_bytes()
    for size in range(8, len(data)):
        with pytest.raises(netfmt.FormatError, match="cut short"):
            netfmt.load(io.BytesIO(data[:size]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (struct.pack("<3Q", 0x112, 0, limits.TENSORS + 1), "number of arrays"),
        (file_bytes([struct.pack("<I", 4000)], []), "rank 4,000"),
        (file_bytes([struct.pack("<Ii", V2, 7)], []), "storage code 7"),
        (file_bytes([struct.pack("<2I3i", 1, 1, 1, 0, 99)], []), "dtype code 99"),
        (file_bytes([struct.pack("<Iiq3i", V1, 1, -5, 1, 0, 0)], []), "impossible shape"),
        (file_bytes([struct.pack("<Iiq3i", V1, 1, 1 << 50, 1, 0, 0)], []), "cut short"),
        (file_bytes([], ["a"]), "1 names for 0 arrays"),
        (params_bytes({"ab": TABLE})[:-1] + b"\xff", "not UTF-8"),
        (file_bytes([row_sparse((3, 1), [3])], []), "indices do not fit"),
        (file_bytes([row_sparse((3, 1), [-1])], []), "indices do not fit"),
        (file_bytes([row_sparse((1 << 33, 1), [0])], []), "limit"),
        (file_bytes([row_sparse((1 << 28, 1), [0])] * 100, []), "inflated size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage(data, message):
    with pytest.raises(netfmt.FormatError, match=message):
        arrays_in(data)
