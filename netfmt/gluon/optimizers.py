"""An optimizer's settings, from an archive to MXNet's object."""

from collections.abc import Iterable
from typing import Any

import mxnet as mx
import numpy as np

from netfmt.errors import unknown_name
from netfmt.formats.mxnet.optimizers import STOCK_SCHEDULERS, is_stock
from netfmt.formats.mxnet.update_rules import rule_of_solver
from netfmt.formats.optimizer_note import Note, solver_checksum
from netfmt.gluon.schedules import ArchiveSchedule
from netfmt.schema import messages as pb


class SafeAdamax(mx.optimizer.Adamax):  # type: ignore[misc]
    """MXNet's divides 0 by 0 where no gradient has arrived yet, as behind a ReLU that is off."""

    stands_for = "Adamax"

    def update(self, index: int, weight: Any, grad: Any, state: Any) -> None:
        state[1][:] = mx.nd.maximum(state[1], 1e-30)
        super().update(index, weight, grad, state)


def optimizer_called(name: str, other_choices: Iterable[str] = ()) -> Any:
    """A new MXNet optimizer. The error for an unknown name offers `other_choices` too."""
    known = mx.optimizer.Optimizer.opt_registry
    if name.lower() not in known:
        raise unknown_name("optimizer", name, [*other_choices, *known])
    return mx.optimizer.create(name)


def read_optimizer(message: "pb.Optimizer", note: Note | None) -> Any:
    """A new MXNet optimizer, with no state."""
    rule, stored = rule_of_solver(message.solver.type), hyper_parameters(message.solver)

    def number(value: float) -> float:
        """nnabla computes with the stored float32, and MXNet with the short decimal that it was made from."""
        return float(str(np.float32(value))) if note else value

    rate = number(getattr(stored, rate_field(stored)))
    kind: Any = SafeAdamax if rule.optimizer == "Adamax" else getattr(mx.optimizer, rule.optimizer)
    optimizer = kind(learning_rate=rate, wd=max(number(message.solver.weight_decay), 0), **rule.marks)
    vars(optimizer).update({theirs: number(getattr(stored, ours)) for ours, theirs in rule.settings.items()})
    vars(optimizer).update(note.clips if note else {})
    schedule = ArchiveSchedule(message, rate)
    optimizer.lr_scheduler = None if schedule.is_constant else schedule
    if note and note.scheduler in STOCK_SCHEDULERS and note.stands_for == solver_checksum(message.solver):
        optimizer.lr_scheduler = object.__new__(getattr(mx.lr_scheduler, note.scheduler))
        vars(optimizer.lr_scheduler).update(note.progress)
    return optimizer


def restore_settings(optimizer: Any, message: "pb.Optimizer", note: Note | None) -> None:
    """Give a live optimizer the stored settings. A scheduler of the user's own class stays."""
    stored = read_optimizer(message, note)
    names = ["lr", "wd", *rule_of_solver(message.solver.type).settings.values(), *(note.clips if note else ())]
    live = optimizer.lr_scheduler
    if live is None or is_stock(live) or isinstance(live, ArchiveSchedule):
        names.append("lr_scheduler")
    vars(optimizer).update({name: getattr(stored, name) for name in names})
    if note:
        optimizer.rescale_grad = note.rescale_grad


def hyper_parameters(solver: "pb.Solver") -> Any:
    """The part of the message that its type reads."""
    kind = getattr(pb, f"{rule_of_solver(solver.type).solver}Parameter").DESCRIPTOR
    return next(getattr(solver, field.name) for field in solver.DESCRIPTOR.fields if field.message_type is kind)


def rate_field(stored: Any) -> str:
    return "alpha" if hasattr(stored, "alpha") else "lr"
