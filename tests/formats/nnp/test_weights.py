""".safetensors and .npz, against the libraries that define them."""

import io
import json
import struct

import numpy as np
import pytest
import safetensors.numpy

import netfmt
from netfmt.io.raw import STORED_DTYPES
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


def test_what_is_left_out_is_named():
    with pytest.warns(netfmt.NetfmtWarning, match='networks.*"bn/mean".*"main_opt".*metadata.*"x".*"README"'):
        saved(full(), ".npz")
