"""The driver, and every decomposition run by ONNX Runtime against what real nnabla gave."""

import warnings

import numpy as np
import pytest

import netfmt
from netfmt import Variable
from netfmt import functions as F
from netfmt.graph.dims import BATCH
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import DECOMPOSITIONS, lower, refusal
from netfmt.graph.program import Program
from netfmt.message.record import inference_model
from tests.support.function_cases.table import CASES, differences


def has_no_decomposition(call):
    return call.type not in DECOMPOSITIONS


def lowered_at_any_batch(program):
    return written_with_sizes_free(program, lambda sized: lower(sized, has_no_decomposition))


def types(program):
    return [call.type for call in program.calls]


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize("case", [case for case in CASES if case.type in DECOMPOSITIONS], ids=lambda case: case.id)
def test_a_decomposition_computes_what_nnabla_does(case):
    lowered = lowered_at_any_batch(case.program(BATCH))
    assert all(map(has_no_decomposition, lowered.calls))
    outputs = netfmt.run(inference_model(lowered), case.inputs)
    assert not differences(list(outputs.values()), list(case.expected.values()), case.is_random), str(case)


def test_the_loss_of_a_saturated_sigmoid_keeps_its_digits():
    x, logits = Variable((-1,)), np.float32([-60, -19, -17])
    loss = F.binary_cross_entropy(F.sigmoid(x), F.constant(1, x.shape))
    result = netfmt.run(inference_model(Program({"x": x}, {"y": loss})), {"x": logits})
    np.testing.assert_allclose(result["y"], -logits, rtol=1e-6)


def test_native_calls_stay_and_results_keep_their_names():
    x = Variable((-1, 4))
    y = F.tanh_shrink(F.swish(x))
    y.name = "hidden"
    lowered = lower(Program({"x": x}, {"y": y}), lambda call: call.type != "TanhShrink")
    assert types(lowered) == ["Swish", "Tanh", "Sub2"]
    assert (lowered.outputs["y"].name, lowered.outputs["y"].shape) == ("hidden", (BATCH, 4))


def test_a_chain_of_channel_last_layers_is_transposed_only_at_its_ends():
    x = Variable((-1, 8, 8, 3))
    y = F.unpooling(F.max_pooling(x, (2, 2), channel_last=True), (2, 2), channel_last=True)
    lowered = lower(Program({"x": x}, {"y": y}), lambda call: not call.arguments.get("channel_last"))
    assert types(lowered) == ["Transpose", "MaxPooling", "Unpooling", "Transpose"]


def test_dropout_goes_with_one_warning_but_stays_for_training():
    x = Variable((-1, 4))
    program = Program({"x": x}, {"y": F.dropout(F.tanh(F.dropout(x)))})
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert types(lowered_at_any_batch(program)) == ["Tanh"]
    assert [str(warning.message)[:19] for warning in caught] == ["Dropout is left out"]
    kept = lower(program, has_no_decomposition, training=True)
    assert types(kept) == ["Dropout", "Tanh", "Dropout"]
    assert "random" in refusal(kept.calls[0], training=True)


def test_a_decomposition_that_needs_a_fixed_batch_pins_it():
    x = Variable((-1, 4))
    with pytest.warns(netfmt.NetfmtWarning, match="batch is fixed at 3: Prune"):
        lowered = lowered_at_any_batch(Program({"x": x}, {"y": F.prune(x)}, batch_size=3))
    assert lowered.inputs["x"].shape == (3, 4)


def test_a_table_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(netfmt.LimitError):
        lower(Program({}, {"y": F.linspace(0, 1, 2**30)}), has_no_decomposition)
