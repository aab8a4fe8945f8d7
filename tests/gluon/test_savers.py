"""The savers, and .states files."""

import os
import pickle
import sys
import warnings

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from mxnet import gluon
from mxnet.gluon import nn

import netfmt
from netfmt import builders
from netfmt.checkpoint import SaverCollection
from netfmt.formats.mxnet import training_set_up
from netfmt.formats.options import ReadOptions
from netfmt.gluon import (
    Learner,
    NnpSaver,
    OnnxSaver,
    ParameterDictSaver,
    from_gluon,
    load_states,
    to_ndarray,
    to_numpy,
)
from netfmt.io.files import Source
from tests.gluon.nets import (
    AGENT_SHAPES,
    RULES,
    SHAPE,
    ActorCritic,
    agent_inputs,
    assert_close,
    batches,
    classifier,
    cross_entropy,
    train,
    trainer_for,
    weights,
)
from tests.support.frameworks import ROOT, Framework

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

DATA = batches()
ALL_RULES = RULES | {name: (name, {"wd": 0.01}) for name in ("adamax", "adagrad", "adadelta", "rmsprop")}

RESUME = """
import sys
from netfmt.formats.mxnet import training_set_up
from netfmt.formats.options import ReadOptions
from netfmt.io.files import Source
from netfmt.gluon import from_gluon, NnpSaver, ParameterDictSaver
from tests.gluon.test_savers import *

for name, rule in ALL_RULES.items():
    net = classifier(seed=5, norm=True)
    trainer = trainer_for(net, *rule)
    NnpSaver("net", net, SHAPE, trainer, cross_entropy()).restore(f"{sys.argv[1]}/{name}")
    train(net, trainer, DATA[3:])
    ParameterDictSaver("net", net).save(f"{sys.argv[1]}/{name}")
"""


def test_three_steps_a_new_process_and_three_more_equal_six(tmp_path):
    unbroken = {}
    for name, rule in ALL_RULES.items():
        net = unbroken[name] = classifier(norm=True)
        trainer = trainer_for(net, *rule)
        train(net, trainer, DATA[:3])
        assert NnpSaver("net", net, SHAPE, trainer, cross_entropy()).save(tmp_path / name) == [tmp_path / f"{name}.nnp"]
        train(net, trainer, DATA[3:])
    Framework(sys.executable).run(RESUME, tmp_path, cwd=ROOT)
    for name, net in unbroken.items():
        assert_close(to_numpy(list(mx.nd.load(f"{tmp_path}/{name}.params").values())), weights(net), 0)


@pytest.mark.parametrize("shapes", [SHAPE, None], ids=["with networks", "without"])
def test_restoring_winds_back_the_state_and_the_schedule(shapes, tmp_path):
    net = classifier()
    trainer = trainer_for(net, "adam", {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.001)})
    saver = NnpSaver("net", net, shapes, trainer)
    train(net, trainer, DATA[:3])
    saver.save(tmp_path / "net")
    train(net, trainer, DATA[3:])
    expected = weights(net)
    saver.restore(tmp_path / "net")
    train(net, trainer, DATA[3:])
    assert_close(weights(net), expected, 0)


def test_state_that_a_kvstore_holds_is_saved_and_restored(tmp_path):
    nets = classifier(), classifier(seed=1)
    trainers = [trainer_for(net, *RULES["Adam"], kvstore=mx.kv.create("local"), update_on_kvstore=True) for net in nets]
    train(nets[0], trainers[0], DATA[:3])
    NnpSaver("net", nets[0], SHAPE, trainers[0]).save(tmp_path / "net")
    NnpSaver("net", nets[1], SHAPE, trainers[1]).restore(tmp_path / "net")
    for net, trainer in zip(nets, trainers):
        train(net, trainer, DATA[3:])
    assert trainers[1]._update_on_kvstore
    assert_close(weights(nets[1]), weights(nets[0]), 0)


@pytest.mark.parametrize("rule", ["Sgd", "Momentum", "Adam"])
def test_float16_resumes_from_its_float32_weights(rule, tmp_path):
    def start():
        net = nn.Embedding(3, 4, dtype="float16")
        net.initialize()
        return net, trainer_for(net, RULES[rule][0], RULES[rule][1] | {"multi_precision": True})

    def step(net, trainer):
        for _ in range(5):
            with mx.autograd.record():
                loss = net(mx.nd.arange(3)) ** 2
            loss.backward()
            trainer.step(3)

    first, second = start(), start()
    step(*first)
    NnpSaver("net", first[0], (-1,), first[1]).save(tmp_path / "net")
    NnpSaver("net", second[0], (-1,), second[1]).restore(tmp_path / "net")
    step(*first), step(*second)
    assert_close(weights(second[0]), weights(first[0]), 0)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    net, other = classifier(), classifier(seed=1)
    trainer = trainer_for(net, "adam", {})
    train(net, trainer, DATA[:1]), other(mx.nd.array(DATA[0]["data"]))
    NnpSaver("net", net, SHAPE, trainer).save(tmp_path / "net")
    before = weights(other)
    with pytest.raises(netfmt.UsageError, match="that of Adam, but the trainer's rule is Sgd"):
        NnpSaver("net", other, SHAPE, trainer_for(other, "sgd", {})).restore(tmp_path / "net")
    assert_close(weights(other), before, 0)


def test_merged_nnp_savers_write_a_file_each(tmp_path):
    def savers(seed):
        learners = [Learner(from_gluon(classifier(seed + n, "net_"), SHAPE)) for n in range(2)]
        return learners, SaverCollection(NnpSaver("agent", learner) for learner in learners)

    (saved, first), (restored, second) = savers(0), savers(2)
    assert [file.name for file in first.save(tmp_path / "run")] == ["run.agent.nnp", "run.agent.1.nnp"]
    second.restore(tmp_path / "run")
    for ours, theirs in zip(restored, saved):
        assert_close(ours.get_weights().values(), theirs.get_weights().values(), 0)


def dense(prefix, units=2, **options):
    net = nn.Dense(units, prefix=prefix, **options)
    if options:
        net.initialize(mx.init.Xavier())
    return net


def test_parameter_savers_merge_and_restore_what_is_not_initialized(tmp_path):
    nets = dense("a_", in_units=3), dense("b_", in_units=3)
    [file] = SaverCollection(ParameterDictSaver("net", net.collect_params()) for net in nets).save(tmp_path / "run")
    blank, deferred, loaded = dense("a_"), dense("b_"), dense("b_")
    deferred.initialize()
    SaverCollection(ParameterDictSaver("net", net) for net in (blank, deferred)).restore(tmp_path / "run")
    loaded.collect_params().load(str(file), ignore_extra=True)
    assert_close(weights(blank) + weights(deferred) + weights(loaded), weights(nets[0]) + weights(nets[1]) * 2, 0)


def test_parameter_savers_refuse_what_does_not_fit(tmp_path):
    saver = ParameterDictSaver("net", dense("a_", in_units=3))
    saver.save(tmp_path / "net")
    with pytest.raises(netfmt.UsageError, match='both called "a_weight"'):
        saver.merge(ParameterDictSaver("net", dense("a_")))
    with pytest.raises(netfmt.UsageError, match="cannot be merged with a NnpSaver"):
        saver.merge(NnpSaver("net", dense("a_")))
    with pytest.raises(netfmt.ShapeError, match=r"net.params: .* has shape \(2, 3\)"):
        ParameterDictSaver("net", dense("a_", 5)).restore(tmp_path / "net")
    with pytest.raises(netfmt.GraphError, match="no values for"):
        ParameterDictSaver("net", classifier()).restore(tmp_path / "net")
    with pytest.raises(netfmt.UsageError, match="no values yet"):
        ParameterDictSaver("net", classifier()).save(tmp_path / "net")


def test_onnx_has_several_inputs_and_flattens_nested_outputs(tmp_path):
    net, inputs = ActorCritic(), agent_inputs()
    net.initialize()
    saver = OnnxSaver("net", net, AGENT_SHAPES)
    [file] = saver.save(tmp_path / "net")
    feeds = {"state": inputs["state"], "extras0": inputs["extras"][0], "extras1": inputs["extras"][1]}
    value, policy = to_numpy(net(*to_ndarray(list(inputs.values()))))
    assert_close(onnxruntime.InferenceSession(file).run(None, feeds), [value, *policy])
    saver.restore(tmp_path / "nothing")
    with pytest.raises(netfmt.UsageError, match="two OnnxSavers cannot be merged"):
        saver.merge(OnnxSaver("net", net, AGENT_SHAPES))


@pytest.mark.parametrize("rule", ["Sgd", "Momentum", "Adam", "RMSpropGraves"])
def test_training_goes_on_from_a_states_file(rule, tmp_path):
    nets = classifier(norm=True), classifier(norm=True)
    name, settings = RULES[rule]
    trainers = [trainer_for(net, name, settings | {"wd": np.float64(0.1)}) for net in nets]
    train(nets[0], trainers[0], DATA[:3])
    nets[0].save_parameters(f"{tmp_path}/net.params"), trainers[0].save_states(tmp_path / "net.states")
    nets[1].load_parameters(f"{tmp_path}/net.params"), load_states(trainers[1], tmp_path / "net.states")
    for net, trainer in zip(nets, trainers):
        train(net, trainer, DATA[3:])
    assert_close(weights(nets[1]), weights(nets[0]), 0)


def test_a_states_file_runs_no_code_and_must_fit(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    net, file = dense("a_", in_units=3), tmp_path / "net.states"
    gluon.Trainer(net.collect_params(), "sgd").save_states(file)
    trainer, whole = gluon.Trainer(net.collect_params(), "adam"), file.read_bytes()
    for content, message in [
        (whole, "state of SGD, not of Adam"),
        (whole[:-9], "is no file that Trainer.save_states wrote"),
        (pickle.dumps({}), "no step count"),
        (pickle.dumps(MakesAFolder()), "would call .*mkdir"),
    ]:
        file.write_bytes(content)
        with pytest.raises(netfmt.NetfmtError, match=message):
            load_states(trainer, file)
    assert not (tmp_path / "made").exists()


def test_a_learner_also_restores_weights_that_only_predicting_uses(tmp_path):
    def learner(seed):
        layers, x, model = netfmt.Layers(seed=seed), netfmt.Variable((-1, 3)), netfmt.Model()
        hidden = layers.affine(x, 3, name="trunk")
        builders.network("training", {"loss": hidden * hidden}, {"x": x}, model=model)
        builders.network("runtime", {"y": layers.affine(hidden, 2, name="head")}, {"x": x}, model=model)
        builders.executor("runtime", "runtime", model=model)
        return Learner(model, "sgd")

    saved, restored, x = learner(0), learner(1), np.eye(3)
    assert not np.allclose(restored.predict(x)["y"], saved.predict(x)["y"])
    NnpSaver("net", saved).save(tmp_path / "net")
    NnpSaver("net", restored).restore(tmp_path / "net")
    assert_close([restored.predict(x)["y"]], [saved.predict(x)["y"]], 0)


def test_a_checkpoint_says_nothing_of_nnablas_loaders(tmp_path):
    net = gluon.nn.HybridSequential()
    net.add(dense("a_", in_units=3), gluon.nn.HybridLambda(lambda F, x: F.transpose(x).expand_dims(0)))
    with pytest.warns(netfmt.NetfmtWarning, match="C\\+\\+ runtime"):
        netfmt.save(tmp_path / "for_nnabla.nnp", from_gluon(net, (-1, 3)))
    with warnings.catch_warnings():
        warnings.simplefilter("error", netfmt.NetfmtWarning)
        NnpSaver("net", net, (-1, 3)).save(tmp_path / "checkpoint")


@pytest.mark.parametrize("rule", ["Momentum", "Adam"])
def test_a_states_file_gives_the_optimizer_of_the_live_trainer(rule, tmp_path):
    net = classifier(norm=True)
    net.hybridize()
    name, settings = RULES[rule]
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5)
    trainer = trainer_for(net, name, settings | {"wd": np.float64(0.1), "lr_scheduler": schedule})
    train(net, trainer, DATA[:3])
    net.export(str(tmp_path / "net"), 3), trainer.save_states(tmp_path / "net-0003.states")
    options = ReadOptions({"data": DATA[0]["data"].shape}, training=True)
    stored = training_set_up([Source.open(tmp_path / "net-symbol.json")], options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", netfmt.NetfmtWarning)
        live = from_gluon(net, DATA[0]["data"].shape, trainer)
    assert stored.proto.optimizer[0].solver == live.proto.optimizer[0].solver
    assert stored.metadata["mxnet.optimizer.optimizer"] == live.metadata["mxnet.optimizer.optimizer"]
    ours, theirs = (model.solver_states["optimizer"] for model in (stored, live))
    assert ours.keys() == theirs.keys()
    for key, state in theirs.items():
        assert ours[key].t == state.t == 3
        assert_close([ours[key].tensors[part] for part in state.tensors], list(state.tensors.values()), 0)
