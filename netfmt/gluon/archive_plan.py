"""Which of an archive's optimizers a Learner follows, and the program that it trains."""

import dataclasses
import re
from typing import Any

import mxnet as mx

from netfmt.builders.roles import Target
from netfmt.errors import GraphError, UsageError, listed, warn
from netfmt.gluon import optimizers
from netfmt.gluon.capture import OPTIMIZER
from netfmt.graph.lowering import lower
from netfmt.graph.program import Program
from netfmt.message.loops import unroll
from netfmt.message.parameters import stored_name
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model
from netfmt.schema import messages as pb

_HOLDS_A_BATCH_NORM = ("FusedBatchNormalization", "SyncBatchNormalization", "FusedConvolution")


def chosen_optimizer(model: Model, optimizer: Any, loss: Any) -> "tuple[pb.Optimizer, Any]":
    """A copy of the message to follow, and the MXNet optimizer that takes the place of its solver, if one does."""
    messages = {message.name: message for message in model.proto.optimizer}
    message = pb.Optimizer(name=OPTIMIZER)
    if isinstance(optimizer, str) and optimizer not in messages:
        optimizer = optimizers.optimizer_called(optimizer, messages)
    if isinstance(optimizer, str):
        message.CopyFrom(messages[optimizer])
        optimizer = None
    elif not isinstance(optimizer, mx.optimizer.Optimizer | None):
        raise UsageError(f"for a Model, optimizer is a name or an MXNet optimizer, not {type(optimizer).__name__}")
    elif messages:
        first, *others = messages
        message.CopyFrom(messages[first])
        if others:
            warn(f'using optimizer "{first}". The argument `optimizer` picks another: {listed(others)}')
    elif optimizer is not None:
        _bind(message, model, loss or "loss")
        loss = None
    if loss is not None:
        raise UsageError("a Model takes `loss` only if it has no optimizer of its own, and is given an MXNet one")
    return message, optimizer


def _bind(message: "pb.Optimizer", model: Model, loss: Any) -> None:
    """Make a blank optimizer train the first network that has the variables `loss`."""
    losses = list(loss) if isinstance(loss, list | tuple) else [loss]
    for target in map(Target.of, model.proto.network):
        if all(name in (target.variables or ()) for name in losses):
            message.network_name = target.name
            message.loss_variable.extend(pb.LossVariable(variable_name=name) for name in losses)
            message.data_variable.extend(pb.DataVariable(variable_name=name, data_name=name) for name in target.inputs)
            for name in target.parameters:
                multiplier = float(name not in model.parameters.frozen)
                message.parameter_variable.add(variable_name=name, learning_rate_multiplier=multiplier)
            return
    raise UsageError(f"no network has the variables {listed(losses)}. Name those to minimize in `loss`")


def training_program(model: Model, message: "pb.Optimizer") -> tuple[Program, dict[str, float]]:
    """The way to the losses, and the multiplier of each parameter. They alone decide what nnabla trains."""
    model = model.copy()
    executor = pb.Executor(network_name=message.network_name, generator_variable=message.generator_variable)
    executor.data_variable.extend(message.data_variable)
    del model.proto.executor[:]
    model.proto.executor.append(executor)
    networks = [network for network in model.proto.network if network.name == message.network_name]
    if not networks:
        raise GraphError(f'optimizer "{message.name}" trains network "{message.network_name}", which is not there')
    flat = unroll(networks[0])
    multipliers: dict[str, float] = {}
    for entry in message.parameter_variable:
        names = [entry.variable_name]
        if entry.variable_name not in flat.variables:  # "{id}" stands for the index of a loop
            pattern = r"\[\d+\]".join(map(re.escape, re.split(r"{[^}]*}", entry.variable_name)))
            names = [name for name in flat.variables if re.match(pattern, name)]
        multipliers |= {
            stored_name(flat, name, model.parameters) or name: entry.learning_rate_multiplier for name in names
        }
    model.parameters.frozen = {name for name in model.parameters if not multipliers.get(name, 0) > 0}
    program = traced_as_stored(model, Selection(outputs=[entry.variable_name for entry in message.loss_variable]))
    return lower(program, lambda call: call.type not in _HOLDS_A_BATCH_NORM, training=True), multipliers


def traced_as_stored(model: Model, selection: Selection) -> Program:
    """Parameters go by the names under which they are stored. Those that are not yet are drawn, as nnabla would."""
    program = trace(model, dataclasses.replace(selection, init=True))
    flat = unroll(next(network for network in model.proto.network if network.name == program.name))
    for x in program.parameters:
        x.name = stored_name(flat, x.name, model.parameters) or x.name
    return program
