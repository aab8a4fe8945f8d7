"""A damaged archive gives an error or the same content, and a hostile file gets a quick refusal."""

import io
import json
import struct
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import netfmt
from netfmt import limits
from netfmt.schema import messages as pb
from tests.support.nnp_samples import adder, content, full, loaded, members, nnablas_members, saved, zipped

pytestmark = pytest.mark.filterwarnings("error")


def outcome(data):
    try:
        return content(loaded(data))
    except netfmt.NetfmtError:
        return None


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


@pytest.mark.parametrize("form", [".h5", ".protobuf"])
def test_no_flipped_bit_gives_other_content(form):
    """Every bit of the zip directory, and a sample of the rest. tools/fuzzers/fuzz_archive.py tries them all."""
    data, expected = saved(full(), parameter_format=form, solver_state_format=form), content(full())
    directory = 8 * data.index(b"PK\x01\x02")
    for bit in [*range(0, directory, 61), *range(directory, 8 * len(data))]:
        assert outcome(flipped(data, bit)) in (None, expected), bit


def test_no_truncation_opens():
    model = full()
    model.members["output_result.zip"] = zipped({"network.nntxt": b"network {}", "result.csv": b""})
    data = saved(model)
    assert not any(outcome(data[:size]) for size in range(len(data)))


@pytest.mark.parametrize("writer", ["netfmt", "nnabla"])
@pytest.mark.parametrize("form", [".h5", ".protobuf"])
@pytest.mark.parametrize("mmap", [False, True])
def test_damage_in_a_large_tensor_is_found_before_it_is_handed_out(tmp_path, writer, form, mmap):
    data = saved(netfmt.Model(parameters={"w": np.ones(1 << 19, "f4")}), parameter_format=form)
    data = data if writer == "netfmt" else zipped(nnablas_members(data))
    (tmp_path / "a.nnp").write_bytes(flipped(data, 4 * len(data)))
    model = netfmt.load(tmp_path / "a.nnp", mmap=mmap)
    for _ in range(2):
        with pytest.raises(netfmt.FormatError, match="checksum is wrong"):
            model.parameters["w"]


def test_a_member_that_is_checked_in_several_spans(tmp_path):
    values = np.arange(9_000_001, dtype="i4")
    data = zipped(nnablas_members(saved(netfmt.Model(parameters={"w": values}))))
    (tmp_path / "whole.nnp").write_bytes(data)
    np.testing.assert_array_equal(netfmt.load(tmp_path / "whole.nnp").parameters["w"], values)
    (tmp_path / "damaged.nnp").write_bytes(flipped(data, 8 * data.index(values[-2:].tobytes())))
    with pytest.raises(netfmt.FormatError, match="checksum is wrong"):
        netfmt.load(tmp_path / "damaged.nnp").parameters["w"]


@pytest.mark.parametrize(
    "change",
    [
        {"offsets": [-1, 0]},
        {"offsets": [1.5, 0]},
        {"names": ["a"]},
        {"names": [1, 2]},
        {"type_numbers": [0, 9]},
        {"frozen": 3},
        {"types": [{"dtype": "|O", "shape": [1]}] * 2},
        {"types": [{"dtype": "<f4", "shape": [1 << 40]}] * 2},
        {"types": [{"dtype": "<f4", "shape": [0, 1 << 70]}] * 2},
    ],
    ids=str,
)
def test_an_index_that_lies_is_refused(change):
    files = members(saved(full()))
    index = json.loads(files["netfmt/index.json"])
    index["members"]["parameter.h5"] |= change
    with pytest.raises(netfmt.FormatError):
        content(loaded(zipped(files | {"netfmt/index.json": json.dumps(index)})))


def hdf5(fill):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        fill(file)
    return buffer.getvalue()


@pytest.mark.parametrize("way", ["external link", "soft link", "external storage", "virtual dataset"])
def test_hdf5_cannot_make_us_read_another_file(tmp_path, way):
    other = tmp_path / "other.h5"
    other.write_bytes(hdf5(lambda file: file.create_dataset("w", data=np.ones(4, "u1"))))
    with h5py.File(tmp_path / "model.h5", "w") as file:
        if way == "external storage":
            file.create_dataset("w", (4,), "u1", external=[(str(other), 0, 4)])
        elif way == "virtual dataset":
            layout = h5py.VirtualLayout((4,), "u1")
            layout[:] = h5py.VirtualSource(str(other), "w", (4,))
            file.create_virtual_dataset("w", layout)
        else:
            file["w"] = h5py.SoftLink("/x") if way == "soft link" else h5py.ExternalLink(str(other), "w")
    data = (tmp_path / "model.h5").read_bytes()
    for form in (data, zipped({"parameter.h5": data})):
        with pytest.raises(netfmt.FormatError, match=r'"w".*external'):
            loaded(form)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"data": "text"}, "not an array of numbers"), ({"shape": (4,), "dtype": "f4", "compression": 32015}, "plug-in")],
)
def test_hdf5_holds_plain_numbers_or_is_refused(options, message):
    with pytest.raises(netfmt.FormatError, match=message):
        loaded(hdf5(lambda file: file.create_dataset("w", allow_unknown_filter=True, **options)))


def claiming(name, size, data=bytes(1000)):
    """A zip whose directory gives a deflated member another size."""
    archive = bytearray(zipped({"nnp_version.txt": b"", name: data}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, size)
    return bytes(archive)


def with_member_count(count):
    archive = zipped({"network.nntxt": b""})
    record = struct.pack("<4sQ12x4Q", b"PK\x06\x06", 44, count, count, 0, 0) + b"PK\x06\x07".ljust(20, b"\0")
    return archive[:-22] + record + archive[-22:]


def huge_parameter():
    parameter = pb.Parameter(variable_name="w", shape=pb.Shape(dim=[1 << 20] * 2), data=[1])
    return pb.NNablaProtoBuf(parameter=[parameter]).SerializeToString()


def endless_loop():
    model = adder()
    model.proto.network[0].repeat_info.add(id="r", times=1 << 40)
    model.proto.network[0].function[0].repeat_id.append("r")
    return saved(model)


PAST_A_LIMIT = {
    "inflated-data": (claiming("parameter.h5", 3 << 30), "the inflated size"),
    "inflated-text": (claiming("network.nntxt", 1 << 28), "the inflated size"),
    "understated-size": (claiming("network.nntxt", 10, bytes(1 << 24)), "is damaged"),
    "members": (with_member_count(10**9), "the number of members"),
    "nested-lines": (b"network {\n" + b"a {\n" * 100_000, "nesting"),
    "nested-in-a-line": (b"network { " + b"a { " * 100_000, "nesting"),
    "nested-json": (zipped({"network.nntxt": b"", "netfmt/index.json": b"[" * 100_000}), "not as netfmt writes it"),
    "nested-groups": (hdf5(lambda file: file.create_group("g/" * 200)), "the depth of its groups"),
    "claimed-dataset": (hdf5(lambda file: file.create_dataset("w", (1 << 40,), "f4", chunks=(9,))), "inflated size"),
    "claimed-shape": (huge_parameter(), "do not fit its shape"),
    "claimed-header": (struct.pack("<Q", 1 << 31) + b'{"', "the size of the header"),
    "unrolled-loop": (endless_loop(), "the unrolled size"),
    "graph-text": (b"network {\n", "the size of the text"),
}
CAPPED = """
import resource, sys
import h5py, netfmt, netfmt.message.trace

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (256 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for name in sys.argv[1:]:
    try:
        netfmt.message.trace.trace(netfmt.load(name))
    except netfmt.FormatError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps on memory and time")
def test_files_past_a_limit_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    for name, (data, _) in PAST_A_LIMIT.items():
        (tmp_path / name).write_bytes(data)
    with open(tmp_path / "graph-text", "ab") as file:
        file.write(b" " * 512)
        file.truncate(limits.GRAPH_BYTES + 1)
    paths = [tmp_path / name for name in PAST_A_LIMIT]
    lines = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True).splitlines()
    for line, (_, words) in zip(lines, PAST_A_LIMIT.values(), strict=True):
        assert words in line
