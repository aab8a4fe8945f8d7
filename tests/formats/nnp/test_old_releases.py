"""Files from older releases of nnabla, which tools/recorders/record_releases.py recorded."""

import numpy as np
import pytest

import netfmt
from netfmt.schema import messages as pb
from netfmt.schema import wire
from tests.support.nnp_samples import DATA, loaded, saved

pytestmark = pytest.mark.filterwarnings("error")
RELEASES = ["1.14.0", "1.20.1", "1.30.0"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_binary_graph_means_what_its_text_does(release):
    with pytest.warns(netfmt.NetfmtWarning, match=r"TopKData .* has no `largest`"):
        netfmt.load(DATA / f"release-{release}.nntxt")
    text = (DATA / f"release-{release}.nntxt").read_bytes()
    settled = loaded(text.replace(b"top_k_data_param {", b"top_k_data_param {\nlargest: true"))
    assert netfmt.load(DATA / f"release-{release}.protobuf").proto == settled.proto
    assert settled.proto.optimizer[0].solver.adam_param.alpha == 0.5


@pytest.mark.parametrize("release", RELEASES)
def test_a_binary_graph_computes_what_its_release_did(release):
    recorded = np.load(DATA / f"release-{release}.npz")
    outputs = netfmt.run(netfmt.load(DATA / f"release-{release}.protobuf"), {"x": recorded["x"]})
    np.testing.assert_allclose(outputs["y"], recorded["y"], rtol=1e-5, atol=1e-6)


def test_text_that_spells_out_largest_is_not_ambiguous():
    text = b'network { function { type: "TopKData" top_k_data_param { k: 1 largest: false } } }'
    assert not loaded(text).proto.network[0].function[0].top_k_data_param.largest


def old_function(kind, number, arguments, shapes=()):
    """One function from a binary graph that has `arguments` in field `number`."""
    function = pb.Function(name="f", type=kind, input=["x"], output=["y"]).SerializeToString()
    network = pb.Network(variable=[pb.Variable(name=n, shape=pb.Shape(dim=dims)) for n, dims in zip("xy", shapes)])
    encoded = network.SerializeToString() + wire.sized(200, function + wire.sized(number, arguments))
    return loaded(wire.sized(100, encoded)).proto.network[0].function[0]


def flag(number):
    return wire.tag(number, wire.VARINT) + b"\1"


KERNEL = pb.AveragePoolingParameter(kernel=pb.Shape(dim=[2, 2])).SerializeToString()


@pytest.mark.parametrize(
    ("number", "shapes", "meaning"),
    [
        (1007, (), "including_pad"),
        (1010, [(1, 3, 8, 8), (1, 3, 4, 4)], "including_pad"),
        (1010, [(1, 8, 8, 3), (1, 4, 4, 3)], "channel_last"),
        (1013, (), "channel_last"),
    ],
)
def test_field_5_of_average_pooling(number, shapes, meaning):
    pooling = old_function("AveragePooling", number, KERNEL + flag(5), shapes).average_pooling_param
    assert [field.name for field, _ in pooling.ListFields()] == ["kernel", meaning]


def test_a_pooling_that_fits_both_layouts_warns():
    with pytest.warns(netfmt.NetfmtWarning, match="read as including_pad"):
        old_function("AveragePooling", 1010, KERNEL + flag(5), [(1, 3, 8, 8)] * 2)


@pytest.mark.parametrize(("number", "meaning"), [(1136, "channel_last"), (1137, "half_pixel")])
def test_field_4_of_interpolate(number, meaning):
    assert [f.name for f, _ in old_function("Interpolate", number, flag(4)).interpolate_param.ListFields()] == [meaning]


def test_an_unknown_binary_field_is_reported():
    with pytest.warns(netfmt.NetfmtWarning, match="field 3 of DropoutParameter"):
        assert old_function("Dropout", 1160, flag(2) + flag(3)).dropout_param == pb.DropoutParameter(seed=1)
    with pytest.warns(netfmt.NetfmtWarning, match="of Function"):
        assert old_function("Novelty", 1001, flag(1)).WhichOneof("parameter") is None


@pytest.mark.parametrize("space", [b"\n", b" "])
def test_an_unknown_text_field_is_reported_on_reading_and_on_saving(space):
    lines = [b"network {", b"function {", b"dropout_param {", b"output_mask: true", b"p: 0.25", b"}", b"}", b"}"]
    with pytest.warns(netfmt.NetfmtWarning, match=r"DropoutParameter\.output_mask on line"):
        model = loaded(space.join(lines))
    assert model.proto.network[0].function[0].dropout_param.p == 0.25
    with pytest.warns(netfmt.NetfmtWarning, match="the saved file lacks .*output_mask"):
        saved(model)
