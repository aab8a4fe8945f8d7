"""Quantized and fused graphs give what real MXNet gives."""

import numpy as np
import pytest

from netfmt.formats.mxnet.importing.rules import quantization
from tests.support.recorded_runs import assert_close, in_framework, operators_used, record, rules_of

OPERATORS = ["quantize", "quantized_elementwise", "quantized_layers"]
NETWORKS = ["int8_calibrated", "int8_by_channel", "int8_uncalibrated", "int8_attention"]
FLOATS = ["fused", "fused_attention"]


@pytest.fixture(scope="module")
def cases(mxnet, tmp_path_factory):
    return record(mxnet, "quantized_operators,quantized_networks", tmp_path_factory.mktemp("int8"))


def assert_equal_but_for_ties(results):
    """MXNet multiplies where ONNX divides, so a value halfway between two levels may go to the other one."""
    for label, found, wanted in results:
        assert found.shape == wanted.shape, label
        errors = np.abs(np.float64(found) - wanted)
        assert np.mean(errors > 1e-4) <= 0.05, label
        assert errors.max() <= np.abs(np.float64(wanted)).max() / 60, label


def assert_within_the_noise_of_int8(results):
    """Differences of one level spread from layer to layer, and oneDNN's weights depend on the processor."""
    for label, found, wanted in results:
        assert found.shape == wanted.shape, label
        assert np.abs(found - wanted).max() <= 0.1 * np.abs(wanted).max(), label


def test_every_rule_has_a_case(cases):
    assert sorted(cases) == sorted(OPERATORS + NETWORKS + FLOATS)
    assert rules_of(quantization) <= operators_used(cases)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_match_mxnet(cases, name, tmp_path):
    assert_equal_but_for_ties(cases[name].in_onnx_runtime(tmp_path))


@pytest.mark.parametrize("name", NETWORKS)
def test_quantized_networks_match_mxnet(cases, name, tmp_path):
    assert_within_the_noise_of_int8(cases[name].in_onnx_runtime(tmp_path))


@pytest.mark.parametrize("name", FLOATS)
def test_fused_networks_match_mxnet(cases, name, tmp_path):
    assert_close(cases[name].in_onnx_runtime(tmp_path))


def test_layers_stand_between_quantize_and_dequantize_with_weights_of_a_byte(cases, tmp_path):
    graph = cases["int8_calibrated"].as_onnx(tmp_path).graph
    makers = {name: node for node in graph.node for name in node.output}
    stored = {tensor.name: len(tensor.raw_data) // np.prod(tensor.dims) for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert len(layers) == 8
    assert {makers[name].op_type for node in layers for name in node.input[1:]} == {"DequantizeLinear"}
    assert {stored[makers[node.input[1]].input[0]] for node in layers} == {1}


def test_matches_mxnet_in_nnabla(cases, nnabla, tmp_path):
    results = list(in_framework("nnabla", nnabla, [cases[name] for name in OPERATORS + NETWORKS], tmp_path))
    assert_equal_but_for_ties(result for result in results if not result[0].startswith("int8"))
    assert_within_the_noise_of_int8(result for result in results if result[0].startswith("int8"))
