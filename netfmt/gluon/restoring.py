"""From a stored Model back into live parameters and their trainer."""

from typing import Any

from netfmt.errors import UsageError, listed, warn
from netfmt.formats.mxnet.update_rules import rule_of_optimizer, rule_of_solver
from netfmt.formats.optimizer_note import Note
from netfmt.gluon.capture import LAYOUT, OPTIMIZER, plain_slots
from netfmt.gluon.optimizers import restore_settings
from netfmt.gluon.state import install, live_states
from netfmt.gluon.symbols import traced
from netfmt.gluon.weights import Slots, assign, fitted_weights, initialize_the_rest, paired, warn_of_unused
from netfmt.gluon.wiring import Wiring
from netfmt.model.model import Model
from netfmt.schema import messages as pb


def restore_block(stored: Model, wiring: Wiring, trainer: Any) -> None:
    """Only a file that was written from Gluon replaces the trainer's hyper-parameters."""
    if LAYOUT in stored.metadata:
        slots = plain_slots(wiring)
    else:
        _adopt_shapes(wiring, stored)
        initialize_the_rest(wiring.parameters.values())
        slots = traced(wiring, training=len(stored.proto.network) > 1 or bool(stored.proto.optimizer)).slots
    message = restore_slots(stored, slots, trainer, OPTIMIZER)
    warn_of_unused(stored.parameters, paired(slots, stored.parameters).values())
    if message and (note := Note.of(stored, message.name)):
        restore_settings(trainer.optimizer, message, note)


def _adopt_shapes(wiring: Wiring, stored: Model) -> None:
    """Take the shapes that the caller has not given from the file."""
    shapes = {x.name: tuple(x.shape.dim) for network in stored.proto.network for x in network.variable}
    if not wiring.arguments and stored.proto.executor:
        wiring.declare(
            {x.variable_name: shapes.get(x.variable_name, ()) for x in stored.proto.executor[0].data_variable}
        )
    wiring.shapes = {name: shapes[name] for name in wiring.targets if name in shapes} | wiring.shapes


def restore_slots(stored: Model, slots: Slots, trainer: Any, optimizer_name: str) -> "pb.Optimizer | None":
    """Set the weights and the trainer's state, after checking all of them. Returns the optimizer that was used."""
    weights = fitted_weights(slots, stored.parameters)
    message = _stored_optimizer(stored, optimizer_name) if trainer else None
    states = {}
    if message:
        rule, live = rule_of_solver(message.solver.type), rule_of_optimizer(trainer.optimizer)
        if rule.solver != live.solver and (live.tensors or rule.optimizer != live.optimizer):
            raise UsageError(f"the stored state is that of {rule.solver}, but the trainer's rule is {live.solver}")
        by_key = stored.solver_states.get(message.name, {})
        by_name = {name: by_key[key] for name, key in paired(slots, stored.parameters).items() if key in by_key}
        states = live_states(trainer, rule, slots, by_name, weights)
    if trainer and not states:
        warn("the checkpoint has no solver state, so the optimizer starts afresh")
    for name, values in weights.items():
        assign(slots[name].parameter, values)
    if trainer:
        install(trainer, states)
    return message


def _stored_optimizer(stored: Model, name: str) -> "pb.Optimizer | None":
    messages = {message.name: message for message in stored.proto.optimizer}
    if name not in messages and len(messages) > 1:
        raise UsageError(f'the checkpoint has no optimizer "{name}", and several others: {listed(messages)}')
    return messages.get(name) or next(iter(messages.values()), None)
