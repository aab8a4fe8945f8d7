"""Boxes, suppression, regions and deformable convolution give what real MXNet gives, padding and all."""

import numpy as np
import onnx
import pytest

import netfmt
from netfmt.formats.mxnet.importing.rules import detection, regions
from tests.support.mxnet_graphs import Graph, op, x
from tests.support.recorded_runs import assert_close, in_framework, operators_used, record, rules_of

NAMES = """
    box_nms box_nms_ranks box_nms_cut multibox_detection proposal multi_proposal prior0 prior1 box_iou box_decode
    box_encode roi_pooling roi_align roi_align_of_a_level psroi_pooling deformable_psroi_pooling deformable0 deformable1
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def cases(mxnet, tmp_path_factory):
    return record(mxnet, "suppression,coding,regions", tmp_path_factory.mktemp("detectors"))


def test_every_rule_has_a_case(cases):
    assert sorted(cases) == sorted(NAMES)
    assert rules_of(detection, regions) <= operators_used(cases)


@pytest.mark.parametrize("name", NAMES)
def test_matches_mxnet_as_onnx_at_every_size(cases, name, tmp_path):
    assert_close(cases[name].in_onnx_runtime(tmp_path))


@pytest.mark.parametrize("name", ["box_nms_ranks", "proposal", "psroi_pooling", "deformable1"])
def test_matches_mxnet_at_the_oldest_opset(cases, name, tmp_path):
    assert_close(cases[name].in_onnx_runtime(tmp_path, opset=11))


@pytest.mark.parametrize("framework", ["nnabla", "mxnet"])
def test_matches_mxnet_in_a_target_with_no_suppression(cases, framework, request, tmp_path):
    assert_close(in_framework(framework, request.getfixturevalue(framework), cases.values(), tmp_path))


@pytest.mark.parametrize(
    ("name", "operator"),
    [("box_nms", "NonMaxSuppression"), ("roi_pooling", "MaxRoiPool"), ("roi_align_of_a_level", "RoiAlign")],
)
def test_onnx_gets_its_own_operators(cases, name, operator, tmp_path):
    assert operator in {node.op_type for node in cases[name].as_onnx(tmp_path).graph.node}


def test_suppression_stops_at_the_last_row_that_is_read(cases, tmp_path):
    graph = cases["box_nms_cut"].as_onnx(tmp_path).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    assert [stored.get(node.input[2]) for node in graph.node if node.op_type == "NonMaxSuppression"] == [[5], None]


def test_too_many_boxes_for_nnabla_are_refused(tmp_path):
    graph = Graph(op("_contrib_box_nms", x(1, 2001, 6)))
    with pytest.raises(netfmt.UnsupportedError, match=r"2,001 boxes.*at most 2,000"):
        netfmt.convert(graph.save(tmp_path), tmp_path / "net.nnp", input_shapes=graph.shapes)


def test_a_negative_overlap_is_refused(tmp_path):
    graph = Graph(op("_contrib_box_nms", x(1, 5, 6), overlap_thresh=-0.1))
    with pytest.raises(netfmt.UnsupportedError, match=r"overlap_thresh=-0\.1"):
        netfmt.convert(graph.save(tmp_path), tmp_path / "net.onnx", input_shapes=graph.shapes)


def test_float16_boxes_are_not_counted_in_float16(tmp_path):
    """float16 holds no odd number past 2,048. These boxes lie apart, so all stay, in their order."""
    corners = np.indices((60, 50)).reshape(2, -1).T
    rows = np.concatenate([np.zeros((3000, 1)), np.ones((3000, 1)), corners, corners + 0.5], 1)[None]
    graph = Graph(op("_contrib_box_nms", op("Cast", x(values=rows), dtype="float16")))
    (y,) = netfmt.run(graph.save(tmp_path), graph.inputs).values()
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, rows)
