"""Gradients and resumed training, against real nnabla and real MXNet.

Each test trains in the source framework, converts the result too, and compares all tensors in PyTorch's layout.
A gradient is the change that one step of plain descent makes, at a rate of 1.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt import Variable, builders, solvers
from netfmt import functions as F
from tests.support.nnabla_training import train_in_nnabla

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

BATCH = 4


def cnn(layers, x):
    h = layers.convolution(x.reshape((BATCH, 2, 6, 4)), 4, (3, 3), pad=(1, 1), with_bias=False, name="conv1")
    h = F.relu(layers.batch_normalization(h, batch_stat=True, decay_rate=0.8, name="bn1"))
    branch = layers.batch_normalization(
        layers.depthwise_convolution(h, (3, 3), pad=(1, 1), name="dw"), batch_stat=False, name="bn2"
    )
    return layers.prelu(F.max_pooling(h + branch + F.unlink(h) - 0.1, (2, 2)), shared=False, name="act")


def recurrent(kind, layers, x):
    states = [F.constant(0, (2, 2, BATCH, 5))] * (2 if kind == "lstm" else 1)
    y, h, *_ = getattr(layers, kind)(F.transpose(x, (1, 0, 2)), *states, num_layers=2, bidirectional=True, name="rnn")
    return F.concatenate(F.mean(y, 0), h[0, 1], axis=1)


def transformer(layers, x):
    def heads(name):
        return F.transpose(layers.affine(x, 8, base_axis=2, name=name).reshape((BATCH, 6, 2, 4)), (0, 2, 1, 3))

    scores = F.softmax(F.batch_matmul(heads("query"), heads("key"), transpose_b=True) * 0.5, 3)
    mixed = F.transpose(F.batch_matmul(scores, heads("value")), (0, 2, 1, 3)).reshape((BATCH, 6, 8))
    h = layers.layer_normalization(x + mixed, batch_axis=(0, 1), name="norm")
    return h + F.gelu(layers.affine(h, 8, base_axis=2, name="feed"))


def straight_through(layers, x):
    def weight(name, *shape):
        return layers.get_parameter_or_create(name, shape, np.random.default_rng(len(name)).normal(0, 0.3, shape))

    h = F.binary_tanh(F.binary_connect_affine(x, weight("w", 48, 6), weight("binary", 48, 6)) * 0.1)
    h = F.round(layers.affine(h, 6, name="fc1") * 3) + F.fixed_point_quantize(layers.affine(h, 6, name="fc2"), n=4)
    return F.affine(
        h,
        F.spectral_norm(weight("sn", 6, 5), layers.get_parameter_or_create("u", (6,), np.arange(6.0), need_grad=False)),
    )


def small(layers, x):
    y, _ = layers.gru(F.transpose(x, (1, 0, 2)), F.constant(0, (1, 1, BATCH, 3)), name="gru")
    return F.tanh(layers.affine(F.transpose(y, (1, 0, 2)), 5, name="fc1"))


def dense(layers, x):
    return F.tanh(layers.affine(x, 5, name="fc1"))


NETWORKS = {
    "cnn": cnn,
    "lstm": lambda *given: recurrent("lstm", *given),
    "gru": lambda *given: recurrent("gru", *given),
    "transformer": transformer,
    "straight_through": straight_through,
}
DECAY = {"weight_decay": 0.05, "lr_decay": 0.7, "lr_decay_interval": 2}
# An eps as large as these shows where each rule puts it.
OPTIMIZERS = {
    "Sgd": (solvers.Sgd(0.1), DECAY),
    "Momentum": (solvers.Momentum(0.1, 0.8), DECAY),
    "Nesterov": (solvers.Nesterov(0.1, 0.8), {"weight_decay": 0.05, "lr_scheduler": builders.cosine_scheduler(8)}),
    "Adam": (solvers.Adam(0.02, eps=1e-2), {"lr_scheduler": builders.step_scheduler(0.3, [2, 4]), "warmup_iter": 5}),
    "AdamW": (solvers.AdamW(0.02, eps=1e-2, wd=0.03), {"lr_scheduler": builders.polynomial_scheduler(9, 2)}),
    "RMSprop": (solvers.RMSprop(0.02, 0.8, 1e-2), {**DECAY, "lr_scheduler": builders.exponential_scheduler(0.8)}),
    "SgdW": (solvers.SgdW(0.1, 0.8, 0.03), {"lr_decay": 0.7}),
    "Adagrad": (solvers.Adagrad(0.1, 1e-2), DECAY),
    "Adadelta": (solvers.Adadelta(0.5, 0.8, 1e-2), DECAY),
    "Adamax": (solvers.Adamax(0.02, eps=1e-2), DECAY),
    "RMSpropGraves": (solvers.RMSpropGraves(0.01, 0.8, 0.7, 1e-2), DECAY),
    "AMSGRAD": (solvers.AMSGRAD(0.02, beta2=0.5, eps=1e-2), DECAY),
    "AdaBound": (solvers.AdaBound(0.02, eps=1e-2, gamma=2), DECAY),
    "AMSBound": (solvers.AMSBound(0.02, eps=1e-2, gamma=2), DECAY),
    "AdaBelief": (solvers.AdaBelief(0.02, eps=1e-3), DECAY),
    "AdaBelief with all": (solvers.AdaBelief(0.02, 0.9, 0.9, 1e-3, 0.1, True, True, False, True), {}),
    "Lars": (solvers.Lars(0.5, 0.8, 0.1), DECAY),
}


def archive(path, body, solver, settings):
    layers, x, label = netfmt.Layers(seed=1), Variable((BATCH, 6, 8)), Variable((BATCH, 1))
    loss = F.softmax_cross_entropy(layers.affine(body(layers, x), 3, name="head"), label)
    model = netfmt.Model()
    builders.network("training", {"loss": loss}, {"x": x, "label": label}, batch_size=BATCH, model=model)
    builders.optimizer("train", solver, data_variables=["x", "label"], model=model, **settings)
    netfmt.save(path, model)
    return path


def batches(count):
    random = np.random.default_rng(0)
    return [
        {"x": random.normal(size=(BATCH, 6, 8)).astype("f"), "label": random.integers(3, size=(BATCH, 1)).astype("f")}
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def trained(nnabla, tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("nnabla"), []
    for name, body in NETWORKS.items():
        start = archive(folder / f"{name}-0.nnp", body, solvers.Sgd(1), {})
        jobs.append((start, batches(1), 0, folder / f"{name}-1.nnp"))
    for name, (solver, settings) in OPTIMIZERS.items():
        # Lars scales each tensor, and AdaBelief keeps state even for the part of a GRU's bias that nnabla lacks.
        body = dense if name.startswith(("Lars", "AdaBelief")) else small
        start = archive(folder / f"{name}-0.nnp", body, solver, settings)
        jobs += [(start, batches(steps), 0, folder / f"{name}-{steps}.nnp") for steps in (3, 6)]
    train_in_nnabla(nnabla.python, jobs)
    return folder


@pytest.fixture
def differences(new_path, in_torch):
    def of(start, end, steps, **options):
        """Trains the conversion of `start`, and compares it with that of `end`."""
        path, expected = new_path(), new_path()
        names = [port.name for port in netfmt.convert(start, path, check=False, **options).inputs]
        netfmt.convert(end, expected, check=False, **options)
        feeds, expected = [[batch[name] for name in names] for batch in steps], expected.with_suffix(".safetensors")
        before, after = (netfmt.load(file).parameters for file in (path.with_suffix(".safetensors"), expected))
        assert max(np.abs(after[key] - x).max() for key, x in before.items() if "/" not in key) > 2e-3
        found = in_torch("result = train(path, feeds, expected)", path=path, feeds=feeds, expected=expected)
        return {key: difference for key, difference in found.items() if not difference < 1e-5}

    return of


@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_and_statistics_are_those_of_nnabla(trained, differences, name):
    assert not differences(trained / f"{name}-0.nnp", trained / f"{name}-1.nnp", batches(1))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_three_steps_in_nnabla_and_three_in_pytorch_are_six_in_nnabla(trained, differences, name):
    assert not differences(trained / f"{name}-3.nnp", trained / f"{name}-6.nnp", batches(6)[3:])


def test_solvers_that_nnabla_cannot_load_follow_its_rules(nnabla, differences, tmp_path):
    settings = {"Lamb": {"eta": 0.1, "bias_correction": True}, "Lion": {"lr": 0.1}}
    start, factors = np.linspace(-1, 1, 6, dtype="f").reshape(1, 6), [batch["x"][:1, :, 0] for batch in batches(3)]
    np.savez(tmp_path / "given.npz", start=start, factors=factors)
    script = """
        import json, sys
        import nnabla as nn, nnabla.solvers, numpy as np

        given = np.load("given.npz")
        for name, settings in json.loads(sys.argv[1]).items():
            w = nn.Variable.from_numpy_array(given["start"], need_grad=True)
            solver = getattr(nn.solvers, name)(**settings)
            solver.set_parameters({"w": w})
            for factor in given["factors"]:
                w.g = factor / 6
                solver.weight_decay(0.05)
                solver.update()
            np.save(name, w.d)
    """
    nnabla.run(script, json.dumps(settings), cwd=tmp_path)
    for name in settings:
        ends = []
        for values in start, np.load(tmp_path / f"{name}.npy"):
            x, model = Variable((1, 6)), netfmt.Model()
            builders.network(
                "training", {"loss": x * Variable.from_numpy_array(values, True, name="w")}, {"x": x}, model=model
            )
            builders.optimizer("train", getattr(solvers, name)(**settings[name]), weight_decay=0.05, model=model)
            netfmt.save(path := tmp_path / f"{name}{len(ends)}.nnp", model)
            ends.append(path)
        assert not differences(*ends, [{"x": factor} for factor in factors])


@pytest.fixture(scope="module")
def gluon(mxnet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mxnet")
    np.save(folder / "batches.npy", [batch["x"] for batch in batches(6)])
    mxnet.command(Path(__file__).with_name("train_in_mxnet.py"), cwd=folder)
    return folder


@pytest.mark.parametrize("name", ["cnn", "lstm", "gru", "transformer", "bert"])
def test_gradients_are_those_of_mxnet(gluon, differences, name):
    ends = [[gluon / f"{name}-symbol.json", gluon / f"{name}-000{steps}.params"] for steps in (0, 1)]
    found = differences(*ends, [{"data": batches(1)[0]["x"]}], input_shapes={"data": (-1, 6, 8)})
    # On a CPU, MXNet's running variance divides by the count, and PyTorch's by one less.
    assert {key for key, difference in found.items() if difference > 1e-4} <= {"bn1.running_var"}
    assert found.get("bn1.running_var", 0) < 5e-3


@pytest.mark.parametrize(
    "name", ["sgd", "momentum", "nag", "adam", "adamax", "adagrad", "adadelta", "rmsprop", "centred"]
)
def test_three_steps_in_mxnet_and_three_in_pytorch_are_six_in_mxnet(gluon, differences, name):
    ends = [[gluon / f"{name}-symbol.json", *gluon.glob(f"{name}-000{steps}.*")] for steps in (3, 6)]
    steps = [{"data": batch["x"]} for batch in batches(6)[3:]]
    assert not differences(*ends, steps, input_shapes={"data": (-1, 6, 8)})


def test_layers_that_gluon_merges_or_stacks_are_plain_layers(gluon, new_path, in_torch):
    paths = {name: new_path() for name in ("bert", "dropout")}
    for name, path in paths.items():
        netfmt.convert(gluon / f"{name}-symbol.json", path, epoch=0, input_shapes={"data": (-1, 6, 8)}, check=False)
    assert all(f"self.attention_{x} = nn.Linear(8, 8)" in paths["bert"].read_text() for x in ("query", "key", "value"))
    assert "self.rnn = nn.LSTM(8, 5, num_layers=3, batch_first=True, dropout=0.25)" in paths["dropout"].read_text()
    found = in_torch("result = outputs_of(load(path), [x])[0]", path=paths["dropout"], x=batches(1)[0]["x"])
    np.testing.assert_allclose(found, np.load(gluon / "dropout.npy"), atol=1e-5)
