"""Training that starts in one framework goes on in the other. nnabla's side is the loop of its own train command."""

import sys
import warnings
from contextlib import nullcontext

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

import netfmt
from netfmt import builders, solvers
from netfmt import functions as F
from netfmt.gluon import Learner, NnpSaver, from_gluon
from tests.gluon.nets import RULES, SHAPE, assert_close, batches, classifier, cross_entropy, train, trainer_for, weights
from tests.support.frameworks import ROOT, Framework
from tests.support.nnabla_training import largest_difference, train_in_nnabla

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")

DATA = batches(12)
schedulers = mx.lr_scheduler


def scheduled(scheduler):
    return lambda: ("sgd", {"learning_rate": 0.2, "momentum": 0.5, "lr_scheduler": scheduler()})


def with_loss(loss):
    return lambda y, label: loss(y, label.one_hot(3))


def comparing(y, t):
    F = mx.sym if isinstance(y, mx.sym.Symbol) else mx.nd
    rounded = (y * 2).round()
    tests = [rounded > 0, rounded >= t, rounded < t, rounded <= 0, rounded == t, rounded != 1, F.logical_not(rounded)]
    tests += [join(rounded, t) for join in (F.broadcast_logical_and, F.broadcast_logical_or, F.broadcast_logical_xor)]
    return sum((y - t) ** 2 * test * (n + 1) / 50 for n, test in enumerate(tests)).mean(1)


# Each has a maker of the optimizer, the loss, and the n of step(n).
FROM_GLUON = {name: (lambda rule=rule: rule, cross_entropy(), 4) for name, rule in RULES.items()}
FROM_GLUON |= {
    "Adadelta": (lambda: ("adadelta", {}), cross_entropy(), 4),
    "factor": (scheduled(lambda: schedulers.FactorScheduler(2, 0.5, base_lr=0.2)), cross_entropy(), 4),
    "steps": (scheduled(lambda: schedulers.MultiFactorScheduler([2, 4], 0.5, base_lr=0.2)), cross_entropy(), 4),
    "polynomial": (scheduled(lambda: schedulers.PolyScheduler(8, base_lr=0.2)), cross_entropy(), 4),
    "step(10)": (lambda: RULES["Momentum"], cross_entropy(), 10),
    "rescale_grad": (lambda: ("sgd", {"learning_rate": 0.1, "rescale_grad": 3}), cross_entropy(), 4),
    "rounding": (lambda: RULES["Sgd"], with_loss(lambda y, t: ((y - t) * y.sign() + y.round() * y).mean(1)), 4),
    "comparisons": (lambda: RULES["Sgd"], with_loss(comparing), 4),
    "summed": (lambda: RULES["Sgd"], lambda y, label: cross_entropy()(y, label).sum(), 1),
}
FROM_GLUON |= {
    kind: (lambda: RULES["Sgd"], with_loss(getattr(gluon.loss, kind)()), 4)
    for kind in ("L2Loss", "L1Loss", "HuberLoss", "SigmoidBCELoss")
}


@pytest.fixture(scope="module")
def from_mxnet(nnabla, tmp_path_factory):
    """For each case, six steps in MXNet, and an archive in which nnabla took the last three."""
    folder, jobs, unbroken = tmp_path_factory.mktemp("from_mxnet"), [], []
    for number, (rule, loss, divisor) in enumerate(FROM_GLUON.values()):
        net = classifier()
        trainer = trainer_for(net, *rule())
        train(net, trainer, DATA[:3], loss, divisor)
        is_polynomial = isinstance(trainer.optimizer.lr_scheduler, schedulers.PolyScheduler)
        with (
            pytest.warns(netfmt.NetfmtWarning, match="after update 8.*rises again") if is_polynomial else nullcontext()
        ):
            model = from_gluon(net, {"data": SHAPE, "label": (-1,)}, trainer, loss, batch_size=4)
        netfmt.save(folder / f"{number}.nnp", model)
        jobs.append((folder / f"{number}.nnp", DATA[3:6], 3, folder / f"{number}-trained.nnp"))
        train(net, trainer, DATA[3:6], loss, divisor)
        unbroken.append((net, trainer, jobs[-1][-1]))
    train_in_nnabla(nnabla.python, jobs)
    return dict(zip(FROM_GLUON, unbroken))


@pytest.mark.parametrize("case", FROM_GLUON)
def test_nnabla_goes_on_from_mxnet_and_hands_back(case, from_mxnet):
    (net, trainer, file), (rule, loss, divisor) = from_mxnet[case], FROM_GLUON[case]
    resumed = classifier(seed=1)
    resumed_trainer = trainer_for(resumed, *rule())
    NnpSaver("net", resumed, trainer=resumed_trainer).restore(file)
    assert_close(weights(resumed), weights(net), 1e-5)
    train(net, trainer, DATA[6:9], loss, divisor)
    train(resumed, resumed_trainer, DATA[6:9], loss, divisor)
    assert_close(weights(resumed), weights(net), 1e-5)


def archive(solver, two_losses=False, **settings):
    layers, x, label = netfmt.Layers(seed=0), netfmt.Variable(SHAPE), netfmt.Variable((-1, 1))
    model = netfmt.Model()

    def scores(training):
        h = layers.batch_normalization(layers.convolution(x, 3, (3, 3), with_bias=False, name="c"), batch_stat=training)
        return layers.affine(F.tanh(layers.affine(F.tanh(layers.affine(h, 5, name="a")), 5, name="b")), 3, name="out")

    y = scores(True)
    losses = {"loss": F.softmax_cross_entropy(y, label)} | ({"penalty": y * y} if two_losses else {})
    builders.network("training", losses, {"data": x, "label": label}, 4, model=model)
    builders.network("runtime", {"y": scores(False)}, {"data": x}, 4, model=model)
    builders.executor("runtime", "runtime", model=model)
    builders.optimizer("opt", solver, "training", data_variables=["data", "label"], model=model, **settings)
    return model


def momentum():
    return solvers.Momentum(0.1, 0.7)


FROM_NNABLA = {
    "Sgd": archive(solvers.Sgd(0.1), weight_decay=0.05),
    "Momentum": archive(momentum(), weight_decay=0.05),
    "Nesterov": archive(solvers.Nesterov(0.1, 0.7), weight_decay=0.05),
    "Adam": archive(solvers.Adam(0.02), weight_decay=0.05),
    "RMSpropGraves": archive(solvers.RMSpropGraves(0.005), weight_decay=0.05),
    "Adadelta": archive(solvers.Adadelta(), weight_decay=0.05),
    "lr_decay": archive(momentum(), lr_decay=0.5, lr_decay_interval=4),
    "cosine": archive(momentum(), lr_scheduler=builders.cosine_scheduler(14), warmup_iter=8),
    "polynomial": archive(momentum(), lr_scheduler=builders.polynomial_scheduler(14, 2)),
    "exponential": archive(momentum(), lr_scheduler=builders.exponential_scheduler(0.5, 4)),
    "steps": archive(momentum(), lr_scheduler=builders.step_scheduler(0.5, [2, 8])),
    "interval": archive(momentum(), update_interval=3, weight_decay=0.05, lr_decay=0.9),
    "frozen": archive(momentum(), weight_decay=0.05, learning_rate_multipliers={"b/affine/W": 0}),
    "two losses": archive(momentum(), two_losses=True),
}
NEARLY_ALIKE = {
    "Adagrad": archive(solvers.Adagrad(0.05, 1e-14), weight_decay=0.05),
    "RMSprop": archive(solvers.RMSprop(0.01, eps=1e-14), weight_decay=0.05),
    "Adamax": archive(solvers.Adamax(0.01), weight_decay=0.05),
}


@pytest.fixture(scope="module")
def from_nnabla(nnabla, tmp_path_factory):
    """For each case, what nnabla saved after 6 batches and after 12."""
    folder, jobs, cases = tmp_path_factory.mktemp("from_nnabla"), [], FROM_NNABLA | NEARLY_ALIKE
    for number, model in enumerate(cases.values()):
        netfmt.save(folder / f"{number}.nnp", model)
        jobs += [(folder / f"{number}.nnp", DATA[:n], 0, folder / f"{number}-{n}.nnp") for n in (6, 12)]
    trained = train_in_nnabla(nnabla.python, jobs)
    return dict(zip(cases, zip(trained[::2], trained[1::2])))


def resumed(model, data):
    learner = Learner(model)
    for batch in data:
        learner.train_on_batch(batch)
    return learner


@pytest.mark.parametrize("case", FROM_NNABLA)
def test_a_learner_goes_on_from_nnabla(case, from_nnabla):
    halfway, finished = from_nnabla[case]
    learner = resumed(halfway, DATA[6:])
    assert largest_difference(halfway, finished) > 1e-2
    assert largest_difference(learner.to_model(), finished) < 2e-5
    inputs = {"data": DATA[0]["data"][:3]}
    assert_close([learner.predict(inputs)["y"]], [netfmt.run(finished, inputs)["y"]], 2e-5)


@pytest.mark.parametrize("case", NEARLY_ALIKE)
def test_rules_that_differ_in_eps_say_so_and_agree_where_it_is_small(case, from_nnabla):
    halfway, finished = from_nnabla[case]
    with pytest.warns(netfmt.NetfmtWarning, match="MXNet divides by .* eps"):
        learner = resumed(halfway, DATA[6:])
    assert largest_difference(learner.to_model(), finished) < 1e-4


def test_nnabla_goes_on_from_a_learner(nnabla, from_nnabla, tmp_path):
    for case, model in FROM_NNABLA.items():
        netfmt.save(tmp_path / f"{case}.nnp", resumed(model, DATA[:6]).to_model())
    jobs = [(tmp_path / f"{case}.nnp", DATA[6:], 6, tmp_path / f"{case}-12.nnp") for case in FROM_NNABLA]
    for case, model in zip(FROM_NNABLA, train_in_nnabla(nnabla.python, jobs)):
        assert largest_difference(model, from_nnabla[case][1]) < 2e-5, case


SAVED_BY_NNABLA = """
import nnabla as nn, nnabla.functions as F, nnabla.parametric_functions as PF, nnabla.solvers as S, numpy as np
from nnabla.utils.save import save

x, t = nn.Variable((4, 6)), nn.Variable((4, 1))
h = F.relu(PF.batch_normalization(PF.affine(x, 6, with_bias=False, name="a")))
loss = F.mean(F.softmax_cross_entropy(PF.affine(h, 3, name="b"), t))
solver = S.Adam(0.01, 0.8, 0.95, 1e-6)
solver.set_parameters(nn.get_parameters())
random = np.random.RandomState(0)
for _ in range(3):
    x.d, t.d = random.randn(4, 6), random.randint(3, size=(4, 1))
    loss.forward(), solver.zero_grad(), loss.backward(), solver.update()
dataset = dict(name="d", uri="", variables=dict(x=x, t=t), shuffle=False, batch_size=4, no_image_normalization=True)
optimizer = dict(name="o", solver=solver, network="n", dataset="d", weight_decay=1e-3, lr_decay=0.5,
                 lr_decay_interval=5, update_interval=1, data_variables=dict(x="x", t="t"))
network = dict(name="n", batch_size=4, outputs=dict(loss=loss), names=dict(x=x, t=t))
save("saved.nnp", dict(networks=[network], datasets=[dataset], optimizers=[optimizer]), include_solver_state=True)
"""


def test_an_archive_from_nnablas_save_goes_on_for_five_steps(nnabla, tmp_path):
    nnabla.run(SAVED_BY_NNABLA, cwd=tmp_path)
    printed = Framework(sys.executable).command(ROOT / "tools/checks/check_resume.py", tmp_path / "saved.nnp")
    assert "5 steps after 3" in printed


def test_nnabla_loads_a_model_whose_trainer_has_no_loss(nnabla, tmp_path):
    net = classifier()
    trainer = trainer_for(net, *RULES["Adam"])
    train(net, trainer, DATA[:3])
    netfmt.save(tmp_path / "net.nnp", from_gluon(net, SHAPE, trainer))
    code = """
    from nnabla.utils.load import load
    states = load(["net.nnp"], prepare_data_iterator=False).optimizers["optimizer"].solver.get_states()
    print([state.t for state in states.values()])
    """
    assert nnabla.run(code, cwd=tmp_path).splitlines()[-1] == str([3] * 8)


def test_a_multiplier_scales_the_rate_with_a_warning():
    model = archive(solvers.Sgd(0.1), learning_rate_multipliers={"b/affine/W": 0.25})
    with pytest.warns(netfmt.NetfmtWarning, match="which nnabla's trainer takes for 1"):
        scaled = resumed(model, DATA[:1])
    plain = resumed(archive(solvers.Sgd(0.1)), DATA[:1])
    steps = [learner.get_weights()["b/affine/W"] - model.parameters["b/affine/W"] for learner in (scaled, plain)]
    assert_close([steps[0] * 4], [steps[1]])


def test_a_solver_that_mxnet_lacks_is_refused_but_can_be_replaced():
    model = archive(solvers.AdamW())
    with pytest.raises(netfmt.UnsupportedError, match='no optimizer like the solver "AdamW"'):
        Learner(model)
    learner = Learner(model, mx.optimizer.Adam())
    learner.train_on_batch(DATA[0])
    [optimizer] = (saved := learner.to_model()).proto.optimizer
    assert (optimizer.solver.type, saved.solver_states["opt"]["b/affine/W"].t) == ("Adam", 1)
    assert [entry.variable_name for entry in optimizer.data_variable] == ["data", "label"]


def test_a_bias_that_a_batch_norm_cancels_stays_where_it_is():
    layers, x, model = netfmt.Layers(seed=0), netfmt.Variable(SHAPE), netfmt.Model()
    y = layers.batch_normalization(layers.affine(x, 5, name="fc"), batch_stat=True)
    builders.network("training", {"loss": F.exp(y)}, {"data": x}, 4, model=model)
    builders.optimizer("opt", solvers.Adam(), model=model)
    assert not resumed(model, DATA[:3]).get_weights()["fc/affine/b"].any()


def test_adamax_survives_a_gradient_of_zero():
    with warnings.catch_warnings(action="ignore"):
        learner = resumed(archive(solvers.Adamax()), [DATA[0] | {"data": np.zeros((4, *SHAPE[1:]))}])
    assert all(np.isfinite(values).all() for values in learner.get_weights().values())


def test_what_binary_layers_derive_follows_their_weights(nnabla, tmp_path):
    """nnabla derives them before an update, so it takes one more step to show the same."""
    random, x, model = np.random.default_rng(0), netfmt.Variable(SHAPE), netfmt.Model()

    def parameter(name, *shape):
        return netfmt.Variable.from_numpy_array(random.normal(0, 0.1, shape).astype("f"), name[0] == "w", name=name)

    h = F.binary_weight_convolution(x, parameter("w0", 3, 2, 3, 3), parameter("b0", 3, 2, 3, 3), parameter("a0", 3))
    h = F.binary_weight_affine(F.tanh(h), parameter("w1", 12, 5), parameter("b1", 12, 5), parameter("a1", 5))
    y = F.binary_connect_affine(F.tanh(h), parameter("w2", 5, 3), parameter("b2", 5, 3))
    label = netfmt.Variable((-1, 1))
    builders.network(
        "training", {"loss": F.softmax_cross_entropy(y, label)}, {"data": x, "label": label}, 4, model=model
    )
    builders.optimizer("opt", solvers.Sgd(0.1), "training", data_variables=["data", "label"], model=model)
    netfmt.save(tmp_path / "binary.nnp", model)
    [expected] = train_in_nnabla(nnabla.python, [(tmp_path / "binary.nnp", DATA[:3], 0, tmp_path / "trained.nnp")])
    derived, trained = ["b0", "a0", "b1", "a1", "b2"], resumed(model, DATA[:2]).to_model()
    assert_close(*([each.parameters[name] for name in derived] for each in (trained, expected)), 1e-5)
