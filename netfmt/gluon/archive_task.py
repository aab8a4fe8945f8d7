"""What a Learner trains when it is given a Model: one optimizer's network, by nnabla's rules."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import mxnet as mx
import numpy as np

from netfmt.formats.mxnet.optimizers import multiplier_difference, warn_of_differences, write_optimizer
from netfmt.formats.mxnet.update_rules import rule_of_optimizer, rule_of_solver
from netfmt.formats.optimizer_note import Note
from netfmt.gluon import optimizers
from netfmt.gluon.archive_plan import chosen_optimizer, traced_as_stored, training_program
from netfmt.gluon.blocks import Compiled
from netfmt.gluon.capture import NO_LOSS
from netfmt.gluon.gradients import is_batch_norm, without_cancelled_gradients
from netfmt.gluon.restoring import restore_slots
from netfmt.gluon.state import install, live_states, solver_states, trained
from netfmt.gluon.weights import Slots, assign
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Call
from netfmt.message.record import inference_model
from netfmt.message.selection import Selection
from netfmt.model.model import Model
from netfmt.model.tensors import Array


class ArchiveTask:
    """The model is copied, and stays as it was. An optimizer that came from Gluon keeps to Gluon's rules."""

    def __init__(self, model: Model, optimizer: Any, loss: Any) -> None:
        self._model = model = model.copy()
        self._message, self._given = chosen_optimizer(model, optimizer, loss)
        self._note = Note.of(model, self._message.name)
        self._training: Compiled | None = None
        self.trainer: Any = None
        self.update_interval = max(self._message.update_interval, 1)
        self.weight_decay = 0.0
        if any(entry.variable_name != NO_LOSS for entry in self._message.loss_variable):
            self._set_up_training()

    def _set_up_training(self) -> None:
        message = self._message
        optimizer = self._given or optimizers.read_optimizer(message, self._note)
        program, multipliers = training_program(self._model, message)
        names = UniqueNames(program.outputs)
        self._norms: dict[str, Call] = {}
        if not self._note:
            program = without_cancelled_gradients(program)
            self._norms = {names.claim("normalized"): call for call in program.calls if is_batch_norm(call)}
        watched = {name: call.present_inputs[0] for name, call in self._norms.items()}
        self._training = Compiled(dataclasses.replace(program, outputs=program.outputs | watched), training=True)
        slots = self._training.slots
        for name, slot in slots.items():
            slot.parameter.lr_mult = multipliers.get(name, 0)
            slot.parameter.wd_mult = self._note.wd_mult.get(name, 1) if self._note else 1
        # oneDNN computes the gradient of a dense layer's bias only together with that of its weight.
        for weight, bias in self._training.dense_layers:
            if bias.grad_req != "null":
                weight.grad_req = "write"
        self.trainer = mx.gluon.Trainer([slot.parameter for slot in slots.values()], optimizer)
        if not self._given:
            states = self._model.solver_states.get(message.name, {})
            install(self.trainer, live_states(self.trainer, rule_of_solver(message.solver.type), slots, states, {}))
            self._take_over_decay()
            self._warn_of_differences(multipliers)

    def _take_over_decay(self) -> None:
        """Where MXNet's weight decay is not nnabla's, the Learner adds it to the gradients itself."""
        if not self._note and rule_of_solver(self._message.solver.type).decay_difference:
            self.weight_decay, self.trainer.optimizer.wd = self.trainer.optimizer.wd, 0.0

    def _warn_of_differences(self, multipliers: dict[str, float]) -> None:
        message, optimizer = self._message, self.trainer.optimizer
        rule = rule_of_solver(message.solver.type)
        differences = [] if self._note else [rule.difference, multiplier_difference(multipliers)]
        if rule.solver == "Adadelta" and (optimizer.lr != 1 or optimizer.lr_scheduler) and not self._note:
            differences.append("MXNet's AdaDelta always has the rate 1")
        if message.start_iter > 1 or message.end_iter:
            differences.append("a Learner starts at start_iter, and does not stop at end_iter")
        warn_of_differences(message.name, differences)

    @cached_property
    def _runtime(self) -> Compiled:
        return Compiled(self._runtime_program(self._model), training=False, shared=self._training)

    def _runtime_program(self, model: Model) -> Program:
        return traced_as_stored(
            model, Selection(network=None if model.proto.executor else self._message.network_name or None)
        )

    @property
    def block(self) -> Any:
        return self._runtime.block

    @property
    def slots(self) -> Slots:
        """Those that training uses, or if there is none, those that predicting does."""
        return (self._training or self._runtime).slots

    def predict(self, inputs: Any) -> Any:
        for name, slot in self._runtime.slots.items():
            if name in self.slots and self.slots[name].parameter is not slot.parameter:
                assign(slot.parameter, slot.inward(self.slots[name].read()))
        return self._runtime(inputs)

    def backward(self, inputs: Any) -> dict[str, Any]:
        assert self._training
        statistics = [x.name for call in self._norms.values() for x in call.inputs[3:5] if x]
        running = {name: self.slots[name].parameter.data().copy() for name in statistics}
        with mx.autograd.record():
            values = self._training(inputs)
            losses = {name: y.mean() for name, y in values.items() if name not in self._norms}
        mx.autograd.backward(list(losses.values()))
        for name, call in self._norms.items():
            _follow_batch(call, values[name], running)
        for name, statistic in running.items():
            self.slots[name].parameter.set_data(statistic)
        return losses

    def _with_weights(self) -> Model:
        model = self._model.copy()
        model.parameters.update({name: slot.read() for name, slot in self.slots.items()})
        for call in (self._training or self._runtime).program.calls:
            if call.type.startswith(("BinaryConnect", "BinaryWeight")):
                model.parameters.update(_binarized(call, model.parameters, self._model.parameters))
        return model

    def to_model(self) -> Model:
        model = self._with_weights()
        if self.trainer is None:
            return model
        name, optimizer = self._message.name, self.trainer.optimizer
        slots = trained(self.trainer, self.slots)
        if self._given:
            self._replace_solver(model, slots)
            model.solver_states[name] = solver_states(self.trainer, rule_of_optimizer(optimizer), slots)
            return model
        solver = next(message.solver for message in model.proto.optimizer if message.name == name)
        solver.CopyFrom(self._message.solver)
        if optimizer.lr_scheduler is None:
            settings = optimizers.hyper_parameters(solver)
            setattr(settings, optimizers.rate_field(settings), optimizer.lr)
        model.solver_states.setdefault(name, {}).update(solver_states(self.trainer, rule_of_solver(solver.type), slots))
        return model

    def _replace_solver(self, model: Model, slots: Slots) -> None:
        own, optimizer = self._message, self.trainer.optimizer
        messages = model.proto.optimizer
        old = [index for index, message in enumerate(messages) if message.name == own.name]
        if old:
            del messages[old[0]]
        losses = [entry.variable_name for entry in own.loss_variable]
        parameters = {name: slot.parameter for name, slot in slots.items()}
        written = write_optimizer(model, own.name, optimizer, parameters, own.network_name, [], losses)
        own.solver.CopyFrom(written.solver)
        written.CopyFrom(own)

    checkpoint = to_model

    def inference_model(self) -> Model:
        return inference_model(self._runtime_program(self._with_weights()))

    def restore(self, stored: Model) -> None:
        message = restore_slots(stored, self.slots, self.trainer, self._message.name)
        if message:
            optimizers.restore_settings(self.trainer.optimizer, message, Note.of(stored, message.name))
            self._message.solver.CopyFrom(message.solver)
        if message and not self._given:
            self._take_over_decay()
        self._restore_the_rest(stored)

    def _restore_the_rest(self, stored: Model) -> None:
        """The weights that only other networks use, and the state of other optimizers."""
        own = self._model
        rest = {
            name: stored.parameters[name] for name in (set(own.parameters) - set(self.slots)) & set(stored.parameters)
        }
        own.parameters.update(rest)
        own.solver_states |= {
            o.name: stored.solver_states[o.name] for o in own.proto.optimizer if o.name in stored.solver_states
        }
        if "_runtime" in vars(self):
            for name, slot in self._runtime.slots.items():
                if name in rest:
                    assign(slot.parameter, slot.fitted(name, rest[name]))


def _binarized(call: Call, now: Mapping[str, Array], before: Mapping[str, Array]) -> dict[str, Array]:
    """What nnabla derives from a binary layer's weight and stores beside it, if that weight has changed."""
    name, *derived = (x.name for x in call.present_inputs[1 : 4 if call.type.startswith("BinaryWeight") else 3])
    if name not in now or np.array_equal(now[name], before.get(name, ())):
        return {}
    weight = now[name]
    signs = np.where(weight == 0, np.float32(call.arguments["quantize_zero_to"]), np.sign(weight))
    alpha = np.abs(weight).mean(0 if call.type.endswith("Affine") else tuple(range(1, weight.ndim)))
    return {key: values.reshape(now[key].shape) for key, values in zip(derived, (signs, alpha)) if key in now}


def _follow_batch(call: Call, x: Any, running: dict[str, Any]) -> None:
    """Move the running statistics as nnabla does, whose variance is the unbiased one. MXNet's is not."""
    axes, decay = call.arguments["axes"], call.arguments["decay_rate"]
    mean = x.mean(axes, exclude=True, keepdims=True)
    variance = (x - mean).square().sum(axes, exclude=True) / max(x.size // mean.size - 1, 1)
    for parameter, statistic in zip(call.inputs[3:5], (mean, variance)):
        assert parameter
        running[parameter.name] = decay * running[parameter.name] + (1 - decay) * statistic.reshape(-1)
