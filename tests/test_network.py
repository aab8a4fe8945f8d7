"""Editing a loaded network, up to training it with nnabla's own command."""

import io
import sys

import numpy as np
import pytest

import netfmt
from netfmt import builders, solvers
from netfmt import functions as F
from tests.support.frameworks import ROOT, Framework, examples
from tests.support.lenet import lenet

X = np.random.default_rng(0).random((2, 1, 28, 28), "f")


def saved(x, y):
    model = netfmt.Model()
    builders.network("edited", {"y": y}, {"x": x}, model=model)
    builders.executor("runtime", model=model)
    return model


def trainable():
    layers, x, t = netfmt.Layers(), netfmt.Variable([-1, 4]), netfmt.Variable([-1, 2])
    hidden = layers.batch_normalization(layers.affine(x, 3, name="fc1"), name="norm")
    y = layers.affine(F.dropout(hidden), 2, name="fc2")
    loss, model = F.mean(F.squared_error(y, t)), netfmt.Model()
    builders.network(
        "main", {"loss": loss, "penalty": F.sum(hidden)}, {"x": x, "t": t, "y": y, "h": hidden}, model=model
    )
    builders.dataset("rows", "rows.csv", model=model)
    for name, watched in (("fit", "loss"), ("shrink", "penalty")):
        solver = solvers.Adam()
        solver.set_parameters(layers.get_parameters())
        for state in solver.get_states().values():
            state.t = 1
        builders.optimizer(name, solver, dataset="rows", loss_variables=[watched], model=model)
    builders.executor("runtime", data=["x"], output=["y"], model=model)
    return model


def test_a_network_saves_again_as_it_was():
    model = lenet()
    network = netfmt.get_network(model)
    assert network.variables["fc1/affine/W"].d is model.parameters["fc1/affine/W"]
    assert (repr(network.outputs["y"].shape), network.outputs["y"].dtype) == ("(B, 10)", np.float32)
    again = saved(network.inputs["x"], network.outputs["y"])
    np.testing.assert_array_equal(netfmt.run(again, {"x": X})["y"], netfmt.run(model, {"x": X})["y"])
    assert netfmt.get_network(model, batch_size=7).outputs["y"].shape == (7, 10)


def test_layers_are_replaced_and_dropped():
    model = lenet()
    network = netfmt.get_network(model, replace={"fc2": lambda h: h[:, :4] * 0 + 3}, drop="y")
    assert "fc2/affine/W" not in network.parameters
    assert netfmt.run(saved(network.inputs["x"], network.outputs["y"]), {"x": X})["y"].tolist() == [[3] * 4] * 2
    with pytest.raises(netfmt.UsageError, match=r'no layer "fc3"\. Did you mean'):
        netfmt.get_network(model, drop=["fc3"])


@pytest.mark.parametrize("training", [True, False])
def test_the_switch_between_training_and_inference(training):
    network = netfmt.get_network(trainable(), training=training)
    functions = {f.type: f for f in saved(network.inputs["x"], network.outputs["y"]).proto.network[0].function}
    assert ("Dropout" in functions, functions["BatchNormalization"].batch_normalization_param.batch_stat) == (
        training,
    ) * 2


def test_freezing_reaches_optimizers_state_and_variables():
    model = trainable()
    network = netfmt.get_network(model)
    assert netfmt.freeze(model, "fc1", "*/gamma") == ["fc1/affine/W", "fc1/affine/b", "norm/bn/gamma"]
    trained = {x.variable_name for x in model.proto.optimizer[0].parameter_variable if x.learning_rate_multiplier}
    assert trained == set(model.solver_states["fit"]) == {"norm/bn/beta", "fc2/affine/W", "fc2/affine/b"}
    assert {name for name, x in network.parameters.items() if x.need_grad} == trained
    with pytest.raises(netfmt.UsageError, match="fc9"):
        netfmt.freeze(model, "fc9*")


def test_a_cut_keeps_the_set_up_that_still_applies(nnabla, tmp_path):
    with pytest.warns(netfmt.NetfmtWarning, match='no use for "fit"'):
        netfmt.save(tmp_path / "cut.nnp", trainable(), outputs=["h", "penalty"])
    cut = netfmt.load(tmp_path / "cut.nnp")
    assert [optimizer.name for optimizer in cut.proto.optimizer] == list(cut.solver_states) == ["shrink"]
    code = "from nnabla.utils.load import load; print(*load(['cut.nnp'], prepare_data_iterator=False).optimizers)"
    assert nnabla.run(code, cwd=tmp_path).endswith("shrink\n")


def test_an_import_keeps_its_integer_input_through_an_edit():
    model = lenet()
    model.dtypes["x"] = "uint8"
    network, file = netfmt.get_network(model), io.BytesIO()
    netfmt.save(file, saved(network.inputs["x"], network.outputs["y"] * 2))
    assert netfmt.load(io.BytesIO(file.getvalue())).dtypes == {"x": "uint8"}


def test_the_manuals_transfer_learning_lowers_the_loss_and_keeps_the_base(nnabla, tmp_path):
    from PIL import Image

    netfmt.save(tmp_path / "lenet.nnp", lenet())
    Framework(sys.executable).run(examples(ROOT / "docs" / "editing.md"), cwd=tmp_path)
    labels = np.arange(24) % 3
    images = np.random.default_rng(0).integers(0, 40, (24, 28, 28), np.uint8)
    for at, label in enumerate(labels):
        images[at, 9 * label : 9 * label + 9] += 200
        Image.fromarray(images[at]).save(tmp_path / f"{at}.png")
    (tmp_path / "train.csv").write_text("x,label\n" + "".join(f"./{at}.png,{y}\n" for at, y in enumerate(labels)))
    (tmp_path / "out").mkdir()
    nnabla.command(
        "-m", "nnabla.utils.cli.cli", *["train", "-c", "transfer.nnp", "-p", "transfer.nnp", "-o", "out"], cwd=tmp_path
    )
    before, after = netfmt.load(tmp_path / "transfer.nnp"), netfmt.load(tmp_path / "transfer.nnp")
    after.parameters.update(netfmt.load(max((tmp_path / "out").glob("results_current_*.nnp"))).parameters)

    def loss(model):
        chances = netfmt.run(model, {"x": images[:, None] / 255})["y"]
        return -np.log(chances[np.arange(24), labels]).mean()

    assert loss(after) < 0.8 * loss(before)
    changed = [name for name in before.parameters if (before.parameters[name] != after.parameters[name]).any()]
    assert changed == ["head/affine/W", "head/affine/b"]
