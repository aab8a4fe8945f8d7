"""What a Learner trains when it is given a block: the block itself, in place."""

from typing import Any

import mxnet as mx

from netfmt.errors import UnsupportedError, UsageError, warn
from netfmt.gluon.arrays import mapped, to_ndarray
from netfmt.gluon.batches import named_arrays
from netfmt.gluon.capture import captured, without_network
from netfmt.gluon.checks import require_trainer, warn_of_stuck_biases
from netfmt.gluon.optimizers import optimizer_called
from netfmt.gluon.restoring import restore_block
from netfmt.gluon.symbols import RUNTIME, settle_shapes, traced
from netfmt.gluon.weights import Slot, Slots, initialize_the_rest
from netfmt.gluon.wiring import Wiring
from netfmt.message.record import inference_model
from netfmt.model.model import Model


class BlockTask:
    """Without `input_shapes`, the first batch tells the inputs and their order."""

    update_interval = 1
    weight_decay = 0.0

    def __init__(self, block: Any, optimizer: Any, loss: Any, input_shapes: Any) -> None:
        self.block = block
        self.wiring = Wiring(block, input_shapes, loss)
        parameters = list(self.wiring.parameters.values())
        initialize_the_rest(parameters)
        settle_shapes(self.wiring)
        self._ctx, *others = parameters[0].list_ctx() if parameters else [mx.current_context()]
        if others:
            raise UsageError("a Learner trains on one device, but the block is on several")
        self._dtype = next((p.dtype for p in parameters if p.grad_req != "null"), "float32")
        self._batch_size: int | None = None
        if (optimizer is None) != (not self.wiring.losses):
            raise UsageError("a block needs both an optimizer and a loss to train, or neither if it only predicts")
        self.trainer = None if optimizer is None else _trainer(parameters, optimizer)
        if self.trainer:
            warn_of_stuck_biases(self.wiring.dense_layers)
        self.slots: Slots = {parameter.name: Slot(parameter) for parameter in parameters}

    def predict(self, inputs: Any) -> Any:
        return self.wiring.outputs(self._values(inputs, with_targets=False))

    def backward(self, inputs: Any) -> dict[str, Any]:
        wiring, values = self.wiring, self._values(inputs, with_targets=True)
        with mx.autograd.record():
            losses = {name: loss.mean() for name, loss in wiring.loss_values(wiring.outputs(values), values).items()}
        mx.autograd.backward(list(losses.values()))
        first = wiring.inputs[0]
        if -1 in wiring.shapes[first]:
            self._batch_size = values[first].shape[wiring.shapes[first].index(-1)]
        for name in wiring.targets:
            size, *rest = values[name].shape
            wiring.shapes.setdefault(name, (-1 if size == self._batch_size else size, *rest))
        return losses

    def _values(self, inputs: Any, with_targets: bool) -> dict[str, Any]:
        wiring = self.wiring
        if not wiring.arguments:
            wiring.declare(mapped(lambda x: (-1, *x.shape[1:]), inputs))
        given = named_arrays(inputs, wiring.inputs + wiring.targets if with_targets else wiring.inputs)
        return {name: to_ndarray(x, self._ctx, self._dtype) for name, x in given.items()}

    def to_model(self) -> Model:
        return captured(self.wiring, self.trainer, self._batch_size, takes_mean=True)

    def checkpoint(self) -> Model:
        """A block that cannot be converted can still be resumed."""
        try:
            return self.to_model() if self.wiring.arguments else without_network(self.wiring, self.trainer)
        except UnsupportedError as error:
            model = without_network(self.wiring, self.trainer)
            warn(f"the checkpoint holds the weights and the optimizer, but no network: {error}")
            return model

    def inference_model(self) -> Model:
        runtime = traced(self.wiring, training=False).programs[RUNTIME]
        return inference_model(runtime)

    def restore(self, stored: Model) -> None:
        restore_block(stored, self.wiring, self.trainer)


def _trainer(parameters: list[Any], optimizer: Any) -> Any:
    if isinstance(optimizer, mx.gluon.Trainer):
        require_trainer(optimizer, parameters)
        return optimizer
    if not isinstance(optimizer, str | mx.optimizer.Optimizer):
        raise UsageError(f"optimizer is an MXNet optimizer, its name or a Trainer, not {type(optimizer).__name__}")
    return mx.gluon.Trainer(parameters, optimizer_called(optimizer) if isinstance(optimizer, str) else optimizer)
