"""Free sizes and dtypes, exported once and run by real MXNet, against ONNX Runtime on an export at fixed sizes."""

import json

import numpy as np
import pytest

from netfmt import functions as F
from netfmt.formats import mxnet as mxnet_format
from netfmt.formats.onnx.exporting import to_onnx
from netfmt.formats.options import WriteOptions
from netfmt.graph.build import arithmetic, images, ranking, windows
from netfmt.graph.build.constants import constant, positions, size_as_value
from netfmt.graph.dims import BATCH, symbol
from netfmt.graph.operators import Window
from netfmt.graph.program import Program
from netfmt.graph.variable import cast, placeholder
from netfmt.runtime import Session
from tests.support.onnx_running import weight

FREE = (BATCH, 4, 2 * symbol("rows"), 2 * symbol("columns"))
SHAPES = [(1, 4, 6, 10), (3, 4, 14, 8)]
NETS = {
    "convolution": lambda x: F.convolution(x, weight(2, 4, 3, 3), stride=(2, 2), pad=(1, 1)),
    "deconvolution": lambda x: F.deconvolution(x, weight(4, 2, 3, 3), stride=(2, 2)),
    "border_max": lambda x: F.max_pooling(x, (3, 3), (3, 3), ignore_border=False),
    "border_average": lambda x: F.average_pooling(x, (3, 3), (3, 2), ignore_border=False, pad=(1, 1)),
    "ceil_average": lambda x: windows.average_pool(x, [Window(3, 2).in_ceil_mode()] * 2, False),
    "shuffle": lambda x: images.depth_to_space(x, 2),
    "unshuffle": lambda x: images.space_to_depth(x, 2),
    "nearest": lambda x: F.interpolate(x, scale=(2, 2), mode="nearest"),
    "linear": lambda x: F.interpolate(x, scale=(2, 3), mode="linear", align_corners=True),
    "crop": lambda x: F.pad(x[:, :, 1:-1, ::2], (2, 1), "reflect"),
    "positions": lambda x: arithmetic.add(x, arithmetic.divide(positions(x.shape[3]), size_as_value(x.shape[2]))),
    "attention": lambda x: F.softmax(x.reshape((*x.shape[:2], -1)), 2).reshape(x.shape),
    "instance_norm": lambda x: F.instance_normalization(x, None, None),
    "top": lambda x: F.add2(*(cast(y, "float32") for y in ranking.top_k(x, 2, 3))),
    "argmax": lambda x: ranking.argmax(arithmetic.clip(x, -9, 9), 2, keepdims=False),
}
IDS = np.array([123456789, -(2**40) - 7, 2**53 + 1])
TYPED = {
    "remainder": (IDS, lambda x: arithmetic.remainder(x, constant(100, dtype="int64")), IDS % 100),
    "fmod": (IDS, lambda x: arithmetic.fmod(x, constant(100, dtype="int64")), np.fmod(IDS, 100)),
    "sum": (IDS, lambda x: F.sum(x * 3 + 1, 0, keepdims=True), (IDS * 3 + 1).sum(keepdims=True)),
    "mask": (IDS, lambda x: cast(x > 0, bool), IDS > 0),
    "bytes": (np.uint8([200, 3]), lambda x: x + x, np.uint8([144, 6])),
    "double": (np.array([1e9 + 0.25]), lambda x: x - 1e9, np.array([0.25])),
    "half": (np.float16([1, -2]), F.relu, np.float16([1, 0])),
}
RUN = """
import json, sys, mxnet as mx, numpy as np
for name, feed in json.loads(sys.argv[1]):
    symbol, arguments, states = mx.model.load_checkpoint(name, 0)
    x = np.load(feed + ".npy")
    y = symbol.bind(mx.cpu(), {**arguments, "x": mx.nd.array(x, dtype=x.dtype)}, aux_states=states).forward()[0]
    np.save(f"{name}-{feed}.npy", y.asnumpy())
"""


def program(net, shape, dtype="float32"):
    x = placeholder(shape, dtype)
    return Program({"x": x}, {"y": net(x)})


@pytest.fixture(scope="module")
def folder(mxnet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    programs = {name: program(net, FREE) for name, net in NETS.items()}
    programs |= {name: program(net, x.shape, x.dtype) for name, (x, net, _) in TYPED.items()}
    feeds = {str(at): np.random.default_rng(at).standard_normal(shape, "f") for at, shape in enumerate(SHAPES)}
    for name, x in (feeds | {name: x for name, (x, _, _) in TYPED.items()}).items():
        np.save(folder / name, x)
    for name, each in programs.items():
        mxnet_format.write_program(folder / f"{name}-symbol.json", "-symbol.json", each, WriteOptions(durable=False))
    jobs = [(name, feed) for name in NETS for feed in feeds] + [(name, name) for name in TYPED]
    mxnet.run(RUN, json.dumps(jobs), cwd=folder)
    return folder


@pytest.mark.parametrize("name", NETS)
def test_one_symbol_takes_every_size(folder, name):
    for at, shape in enumerate(SHAPES):
        expected = Session(to_onnx(program(NETS[name], shape))).run({"x": np.load(folder / f"{at}.npy")})["y"]
        y = np.load(folder / f"{name}-{at}.npy")
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", TYPED)
def test_dtypes_and_digits_are_kept(folder, name):
    y, expected = np.load(folder / f"{name}-{name}.npy"), TYPED[name][2]
    assert (y.dtype, y.tolist()) == (expected.dtype, expected.tolist())
