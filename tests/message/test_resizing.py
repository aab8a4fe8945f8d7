"""A network saved at one size and read at another, against the same script run by real nnabla at that size."""

import numpy as np
import pytest

import netfmt
from netfmt.formats.onnx.exporting import to_onnx
from netfmt.formats.validation import as_shapes
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.runtime import Session

SCRIPT = """
import numpy as np, nnabla as nn, nnabla.functions as F, nnabla.parametric_functions as PF
from nnabla.utils.save import save

def shuffle(x):
    b, c, h, w = x.shape
    return F.reshape(F.transpose(F.reshape(x, (b, 1, 2, 2, h, w)), (0, 1, 4, 2, 5, 3)), (b, 1, 2 * h, 2 * w))

def unshuffle(x):
    b, c, h, w = x.shape
    blocks = F.transpose(F.reshape(x, (b, c, h // 2, 2, w // 2, 2)), (0, 1, 3, 5, 2, 4))
    return F.reshape(blocks, (b, 4 * c, h // 2, w // 2))

def grouped(x):
    return F.reshape(F.softmax(F.reshape(x, (x.shape[0], 2, -1)), 2), x.shape)

def by_rows(x):
    b, c, h, w = x.shape
    return F.reshape(F.cumsum(F.reshape(F.transpose(x, (0, 2, 1, 3)), (b * h, c, w)), 1), (b, h, c, w))

def time_major(x):
    b, c, h, w = x.shape
    return F.reshape(F.cumsum(F.reshape(F.transpose(x, (2, 0, 1, 3)), (h * b, c, w)), 1), (h, b, c, w))

def gram(x):
    rows = F.reshape(x, (*x.shape[:2], -1))
    return F.batch_matmul(rows, rows, transpose_b=True) / (x.size // x.shape[0])

def pyramid(x):
    pooled = F.average_pooling(x, x.shape[2:])
    stretched = F.interpolate(pooled, output_size=x.shape[2:]), F.unpooling(pooled, x.shape[2:])
    return F.concatenate(*stretched, F.broadcast(pooled, x.shape), F.constant(1, x.shape), F.relu(x), axis=1)

NETS = {
    "convolution": lambda x: PF.convolution(x, 3, (1, 1)),
    "grouped": grouped,
    "by_rows": by_rows,
    "time_major": time_major,
    "head": lambda x: F.softmax(F.reshape(F.transpose(x, (0, 2, 3, 1)), (x.shape[0], -1, 2)), 2),
    "gram": gram,
    "mean": lambda x: F.sum(x, (2, 3)) / (x.shape[2] * x.shape[3]),
    "scaled_sum": lambda x: F.sum(x, 3) / 60,
    "pyramid": pyramid,
    "odd_skip": lambda x: x + F.interpolate(x[:, :, 1:, 1:], output_size=x.shape[2:]),
    "edges": lambda x: F.concatenate(x[:, :, :1], x[:, :, : x.shape[2] - 1], x[:, :, x.shape[2] - 1 :], axis=2),
    "flip": lambda x: x[:, :, ::-1],
    "upscale": lambda x: F.interpolate(x, scale=(2, 4), mode="nearest"),
    "downscale": lambda x: F.interpolate(x, scale=(0.5, 0.5), mode="linear", align_corners=True),
    "global_average": lambda x: F.average_pooling(x, x.shape[2:]),
    "global_max": lambda x: F.max_pooling(x, x.shape[2:]),
    "column_sum": lambda x: F.sum_pooling(x, (x.shape[2], 2)),
    "shuffle": shuffle,
    "unshuffle": unshuffle,
    "spatial_softmax": lambda x: F.reshape(F.softmax(F.reshape(x, (*x.shape[:2], -1)), 2), x.shape),
    "channels": lambda x: x[:, 1:3],
    "subsample": lambda x: x[:, :, ::2, 1::2],
    "excite": lambda x: x * F.broadcast(F.sigmoid(F.global_average_pooling(x)), x.shape) + F.constant(2, x.shape),
    "odd_scale": lambda x: F.interpolate(x, output_size=(12, 9)),
    "crop": lambda x: x[:, :, 2:6],
    "trim": lambda x: x[:, :, 1:-1, -2:],
    "steps": lambda x: F.split(x, 2)[0],
    "regroup": lambda x: F.reshape(x, (x.shape[0], 4, 6, x.shape[2] * x.shape[3] // 6)),
}
for name, net in NETS.items():
    for suffix, batch, shape in ("", 2, (3, 4, 12, 10)), ("_single", 1, (3, 4, 6, 8)):
        x = nn.Variable((batch, 4, 8, 6))
        network = dict(name="n", batch_size=batch, outputs=dict(y=net(x)), names=dict(x=x))
        contents = dict(networks=[network], executors=[dict(name="e", network="n", data=["x"], output=["y"])])
        save(name + suffix + ".nnp", contents, variable_batch_size=batch > 1 and name not in ("by_rows", "time_major"))
        x = nn.Variable.from_numpy_array(np.random.RandomState(0).randn(*shape).astype("f"))
        y = net(x)
        y.forward()
        np.savez(name + suffix, x=x.d, y=y.d)
"""
FOLLOWING = "upscale downscale global_average global_max column_sum shuffle unshuffle spatial_softmax channels"
FOLLOWING += " grouped by_rows head gram mean pyramid odd_skip edges flip"


@pytest.fixture(scope="module")
def folder(nnabla, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resizing")
    nnabla.run(SCRIPT, cwd=folder)
    return folder


def traced(path, shape):
    return trace(netfmt.load(path), Selection(input_shapes=as_shapes({"x": shape})))


@pytest.mark.parametrize("shape", [(3, 4, 12, 10), (-1, 4, "height", "width"), (3, 4, -1, -1)])
@pytest.mark.parametrize("name", [*FOLLOWING.split(), "subsample", "trim", "excite", "scaled_sum"])
def test_a_stored_size_follows_the_input(folder, name, shape, recwarn):
    program, expected = traced(folder / f"{name}.nnp", shape), np.load(folder / f"{name}.npz")
    assert any("now follow the input" in str(warning.message) for warning in recwarn) == (
        name not in ("excite", "scaled_sum")
    )
    y = Session(to_onnx(program)).run({"x": expected["x"]})["y"]
    assert y.shape == expected["y"].shape
    np.testing.assert_allclose(y, expected["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize("shape", [(3, 4, 6, 8), (-1, 4, "height", "width")])
@pytest.mark.parametrize("name", ["spatial_softmax", "grouped", "by_rows", "time_major", "shuffle", "head", "pyramid"])
def test_a_batch_of_one_and_an_image_on_its_side_change_no_count_but_are_followed(folder, name, shape):
    expected = np.load(folder / f"{name}_single.npz")
    y = Session(to_onnx(traced(folder / f"{name}_single.nnp", shape))).run({"x": expected["x"]})["y"]
    assert y.shape == expected["y"].shape
    np.testing.assert_allclose(y, expected["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize(
    ("name", "reason"),
    [("odd_scale", "no whole-number scale"), ("crop", "which end"), ("steps", "for each"), ("regroup", "says nothing")],
)
def test_a_size_whose_meaning_is_not_clear_is_refused(folder, name, reason):
    with pytest.raises(netfmt.UnsupportedError, match=f"cannot follow the input shapes.*{reason}"):
        traced(folder / f"{name}.nnp", (-1, 4, 12, 10))
    assert traced(folder / f"{name}.nnp", (5, 4, 8, 6)).outputs["y"].shape[0] == 5


def test_nnabla_asks_for_numbers(folder):
    with pytest.raises(netfmt.UsageError, match=r'number for "height".*x=-1,4,height,6'):
        netfmt.load(folder / "channels.nnp", input_shapes={"x": (-1, 4, "height", 6)})


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize(
    ("shape", "result"), [((1, 4, 8, -1), "(1, 4, 8, x_3)"), (("None", 4, "None", "None"), "(B, 4, x_2, x_3)")]
)
def test_an_open_size_is_tied_to_no_other(folder, shape, result):
    assert str(traced(folder / "convolution.nnp", shape).inputs["x"].shape) == result
