"""What the source says about training beyond its graph: what is frozen, and which optimizers go with the network."""

import dataclasses
import enum
import re
from collections.abc import Iterable

from netfmt.errors import listed, option, warn
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, stored_tensor
from netfmt.model.model import Model
from netfmt.schema import messages as pb


class NormalizedBy(enum.Enum):
    """What a BatchNorm normalizes by."""

    BY_MODE = "those of the batch in train(), and the stored ones in eval()"
    STORED = "always the stored ones"
    BATCH = "always those of the batch"


class TrainingSetUp:
    """`source` is the model that the program came from, or an MXNet checkpoint's optimizer."""

    def __init__(self, program: Program, source: Model | None, source_format: str) -> None:
        self.model = source or Model()
        proto = self.model.proto
        self._network = program.name
        self._is_mxnet = source_format == "mxnet"
        weights = [x.name for x in program.parameters]
        by_network = sorted(proto.optimizer, key=lambda optimizer: optimizer.network_name != program.name)
        self.multipliers = {optimizer.name: _multipliers(optimizer, weights) for optimizer in proto.optimizer}
        self.optimizers = [each for each in by_network if any(self.multipliers[each.name].values())]
        listings = self.multipliers.values()
        self._frozen = {name for each in listings for name in each if not any(other.get(name) for other in listings)}
        self._trained = [n for n in proto.network if any(n.name == each.network_name for each in proto.optimizer)]
        self._is_trained = any(network.name == program.name for network in self._trained)
        self._is_executed = any(executor.network_name == program.name for executor in proto.executor)
        self._batch_stat = _batch_statistics(self._trained)
        self._has_batch_stat = any(call.arguments.get("batch_stat") for call in program.calls)

    def is_trainable(self, weight: Variable) -> bool:
        tensor = stored_tensor(weight)
        is_float = tensor is not None and tensor.dtype.kind == "f"
        return weight.need_grad and is_float and weight.name not in self._frozen

    def statistics(self, batch_stat: bool, mean: str) -> NormalizedBy:
        """A network for inference has stored statistics everywhere, so only one for training tells what is frozen."""
        if batch_stat:
            return NormalizedBy.BATCH if self._is_executed and not self._is_trained else NormalizedBy.BY_MODE
        is_for_training = self._is_mxnet or self._is_trained or self._has_batch_stat
        return NormalizedBy.STORED if is_for_training or self._batch_stat.get(mean) is False else NormalizedBy.BY_MODE

    def with_losses_first(self, program: Program) -> Program:
        """A training network has no executor to name its outputs, so it comes with all of its loose ends.

        Of those, the states that a recurrent layer gives beside its used result are dropped.
        """
        own = [each for each in self.model.proto.optimizer if each.network_name == program.name]
        named = {y.name: y for call in program.calls for y in call.outputs}
        losses = {
            x.variable_name: named[x.variable_name]
            for each in own
            for x in each.loss_variable
            if x.variable_name in named
        }
        if self._is_executed or not losses:
            return program
        used = {x for call in program.calls for x in call.present_inputs}
        spare = {y for call in program.calls if used.intersection(call.outputs) for y in call.outputs}
        return dataclasses.replace(
            program, outputs=losses | {name: y for name, y in program.outputs.items() if y not in spare}
        )

    def warn_of_missing_dropout(self, program: Program) -> None:
        with_dropout = [n.name for n in self._trained if any(function.type == "Dropout" for function in n.function)]
        if with_dropout and not self._is_trained and not any(call.type == "Dropout" for call in program.calls):
            warn(
                f'network "{self._network}" lacks the Dropout of {listed(with_dropout)}. '
                f"To train as before, pick that one with {option('network')}"
            )


def _multipliers(optimizer: "pb.Optimizer", weights: list[str]) -> dict[str, float]:
    """Of the learning rate, for each of `weights` that it lists. "{id}" in a name stands for the index of a loop."""
    found: dict[str, float] = {}
    known = set(weights)
    for entry in optimizer.parameter_variable:
        names = [entry.variable_name] if entry.variable_name in known else []
        if not names and "{" in entry.variable_name:
            pattern = re.compile(r"\[\d+\]".join(map(re.escape, re.split(r"\{[^{}]*\}", entry.variable_name))))
            names = list(filter(pattern.fullmatch, weights))
        found |= dict.fromkeys(names, max(entry.learning_rate_multiplier, 0))
    return found


def _batch_statistics(networks: Iterable["pb.Network"]) -> dict[str, bool]:
    """For each input of a normalization, whether any that reads it takes the statistics of the batch."""
    found: dict[str, bool] = {}
    for function in (function for network in networks for function in network.function):
        for _, arguments in function.ListFields():
            if hasattr(arguments, "batch_stat"):
                found |= {name: found.get(name, False) or arguments.batch_stat for name in function.input}
    return found
