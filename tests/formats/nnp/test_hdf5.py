"""HDF5 as h5py writes it: read without the library where it is plain, and within a budget where it is not."""

import io

import h5py
import numpy as np
import pytest

import netfmt
from netfmt.formats.nnp.hdf5_decoding import plain_datasets
from netfmt.io.files import Source
from netfmt.io.raw import STORED_DTYPES
from tests.support.nnp_samples import arrays, loaded, zipped


def as_nnabla_writes(weights, libver="earliest", **options):
    with h5py.File(buffer := io.BytesIO(), "w", libver=libver) as file:
        for position, (name, array) in enumerate(weights.items()):
            dataset = file.create_dataset(name, data=array, **options)
            dataset.attrs["need_grad"], dataset.attrs["index"] = bool(position % 3), position
    return buffer.getvalue()


def test_plain_files_need_no_library():
    weights = {f"層{n % 5}/w{n}" if n % 9 else f"b{n}": np.full((2,) * (n % 3), n) for n in range(1500, 0, -1)}
    weights |= {f"all/{dtype}": np.arange(3).astype(dtype) for dtype in STORED_DTYPES}
    data = as_nnabla_writes(weights)
    assert len(plain_datasets(Source.of_bytes(data, "w.h5"))) == len(weights)
    parameters = loaded(data).parameters
    assert (arrays(parameters), parameters.frozen) == (arrays(weights), set(list(weights)[::3]))


@pytest.mark.parametrize(
    "options", [{"libver": "latest"}, {"compression": "gzip"}, {"dtype": ">f8"}, {"chunks": (1, 1)}], ids=str
)
def test_other_files_go_to_the_library(options):
    weights = {"a/w": np.arange(10_000.0).reshape(125, 80)}
    data = as_nnabla_writes(weights, **options)
    assert plain_datasets(Source.of_bytes(data, "w.h5")) is None
    np.testing.assert_array_equal(loaded(data).parameters["a/w"], weights["a/w"])


def test_a_group_that_holds_itself_is_no_endless_walk():
    buffer = io.BytesIO(as_nnabla_writes({"a/w": np.ones(2)}))
    with h5py.File(buffer, "a") as file:
        file["a/again"] = file["a/twice"] = file["a"]
    assert list(loaded(buffer.getvalue()).parameters) == ["a/w"]


def unwritten(count, shape, **options):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for number in range(count):
            file.create_dataset(f"w{number}", shape, "u1", **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: unwritten(1, (1, 10_000_000), chunks=(1, 1)), "10,000,000 chunks"),
        (lambda: unwritten(100, (10_000,), chunks=(1,)), "1,000,000 chunks"),
        (lambda: unwritten(100, (1,), chunks=(1 << 29,), maxshape=(None,)), "inflated size"),
        (lambda: zipped({f"{n}.h5": unwritten(1, (1 << 29,)) for n in range(10)}), "number of bytes"),
    ],
)
def test_a_small_file_cannot_ask_for_huge_work(build, message):
    with pytest.raises(netfmt.LimitError, match=message):
        loaded(build())
