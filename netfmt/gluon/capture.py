"""From a live block and its trainer to a Model."""

import dataclasses
import math
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.errors import UsageError, listed, warn
from netfmt.formats.mxnet.optimizers import write_optimizer
from netfmt.formats.mxnet.update_rules import rule_of_optimizer
from netfmt.gluon.checks import require_trainer, warn_of_stuck_biases
from netfmt.gluon.gradients import is_batch_norm, with_flat_steps
from netfmt.gluon.state import is_frozen, master_weights, solver_states, trained
from netfmt.gluon.symbols import RUNTIME, TRAINING, traced
from netfmt.gluon.weights import Slot, Slots
from netfmt.gluon.wiring import Wiring
from netfmt.graph.dims import BATCH, at_batch, require_fixed
from netfmt.graph.names import ParameterNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.message.record import inference_model
from netfmt.model.model import Model

OPTIMIZER = "optimizer"

# nnabla cannot load an optimizer that has no loss. This one is always 0.
NO_LOSS = "no_loss"

# Marks a model that has no network, whose weights are laid out as Gluon has them.
LAYOUT = "mxnet.layout"


def from_gluon(
    block: Any, input_shapes: Any, trainer: Any = None, loss: Any = None, *, batch_size: int | None = None
) -> Model:
    """A model with the network "runtime", and given a trainer or a loss, the network "training".

    Args:
        block: a HybridBlock.
        input_shapes: a shape, a list with one for each argument, or a dict by name. -1 is the variable batch.
        trainer: gives the model its optimizer, with the hyper-parameters, the state and the step count.
        loss: a Gluon loss or a function, or a list or dict with one for each output.
        batch_size: the size of a variable batch in training. By default, the n of the last `trainer.step(n)`.
    """
    wiring = Wiring(block, input_shapes, loss)
    if batch_size is not None and not (isinstance(batch_size, int | np.integer) and batch_size > 0):
        raise UsageError(f"batch_size must be a whole number above 0, not {batch_size!r}")
    if trainer is not None:
        require_trainer(trainer, wiring.parameters.values())
        warn_of_stuck_biases(wiring.dense_layers)
    return captured(wiring, trainer, batch_size)


def captured(wiring: Wiring, trainer: Any, batch_size: int | None = None, takes_mean: bool = False) -> Model:
    """`takes_mean` says that training is known to follow the mean of each loss."""
    programs, slots = traced(wiring, training=bool(trainer or wiring.losses))
    divisor = trainer._scale / trainer.optimizer.rescale_grad if trainer and not takes_mean else 1
    shapes = [x.shape for x in programs[RUNTIME].inputs.values()]
    if not any(BATCH in shape for shape in shapes):
        batch_size = int(shapes[0][0])
    batch_size = batch_size or max(round(divisor), 1)
    model = inference_model(dataclasses.replace(programs[RUNTIME], batch_size=batch_size))
    if TRAINING not in programs:
        _store_weights(model, slots)
        return model

    program = with_flat_steps(programs[TRAINING])
    given = {loss.name: program.outputs[loss.name] for loss in wiring.losses}
    scale = trainer._scale if trainer else 1
    losses = {name: _objective(y, batch_size, divisor, scale) for name, y in given.items()}
    losses = losses or {NO_LOSS: F.mean(next(iter(program.outputs.values()))) * 0}
    training = inference_model(dataclasses.replace(program, outputs=program.outputs | losses, batch_size=batch_size))
    model.proto.network.extend(training.proto.network)
    model.parameters.absorb(training.parameters)
    _store_weights(model, slots)
    if trainer:
        guessed_mean = not takes_mean and divisor == 1 and any(y.size != 1 for y in given.values())
        _warn_of_assumptions(program, trainer, guessed_mean)
        used = {name: slot for name, slot in slots.items() if name in training.parameters}
        _store_trainer(model, trainer, used, TRAINING, list(program.inputs), list(losses))
    return model


def without_network(wiring: Wiring, trainer: Any) -> Model:
    """Only the weights and the optimizer, which any block has."""
    model, slots = Model(metadata={LAYOUT: "gluon"}), plain_slots(wiring)
    _store_weights(model, slots)
    if trainer:
        _store_trainer(model, trainer, slots, None, [], [])
    return model


def plain_slots(wiring: Wiring) -> Slots:
    """The block's parameters in Gluon's own layout."""
    names = ParameterNames()
    return {names.claim(name): Slot(parameter) for name, parameter in wiring.parameters.items()}


def _objective(loss: Variable, batch_size: int, divisor: float, scale: float) -> Variable:
    """Gluon sums a loss, and `step(n)` divides by n. After `step(1)`, the caller is taken to have used the mean."""
    factor = scale if divisor == 1 else scale * math.prod(require_fixed(at_batch(loss.shape, batch_size))) / divisor
    return F.mean(loss) if math.isclose(factor, 1) else F.mean(loss) * factor


def _warn_of_assumptions(program: Program, trainer: Any, guessed_mean: bool) -> None:
    if guessed_mean and trainer.optimizer.num_update > trainer.optimizer.begin_num_update:
        warn(
            "the trainer last took step(1), so the model minimizes the mean of the loss over the batch. "
            "If training followed the sum, give a loss that takes the sum itself"
        )
    if any(map(is_batch_norm, program.calls)):
        warn("BatchNorm's running variance follows a batch's sum of squares over n in MXNet, but over n - 1 in nnabla")


def _store_weights(model: Model, slots: Slots) -> None:
    for name, slot in slots.items():
        values = slot.read()
        model.parameters[name] = values.astype(np.float32, copy=False) if model.proto.network else values
    model.parameters.frozen |= {name for name, slot in slots.items() if is_frozen(slot.parameter)}


def _store_trainer(
    model: Model, trainer: Any, slots: Slots, network: str | None, data: list[str], losses: list[str]
) -> None:
    slots = trained(trainer, slots)
    kept = {slot.parameter for slot in slots.values()}
    updated = [trainer._params[index] for index in trainer.optimizer._index_update_count]
    if dropped := [parameter.name for parameter in updated if parameter not in kept and not is_frozen(parameter)]:
        warn(f"the trainer's state for {listed(dropped)} is left out, because the block and its loss do not use them")
    parameters = {name: slot.parameter for name, slot in slots.items()}
    write_optimizer(model, OPTIMIZER, trainer.optimizer, parameters, network, data, losses)
    model.solver_states[OPTIMIZER] = solver_states(trainer, rule_of_optimizer(trainer.optimizer), slots)
    model.parameters.update(master_weights(trainer, slots))
