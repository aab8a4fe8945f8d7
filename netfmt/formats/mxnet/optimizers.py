"""From an MXNet optimizer to nnabla's message. What that cannot hold goes in a note.

The optimizer is a live one, or its stand-in from a .states file, so nothing here imports mxnet.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netfmt import builders, solvers
from netfmt.builders.schedulers import Scheduler
from netfmt.errors import listed, warn
from netfmt.formats.mxnet.update_rules import rule_of_optimizer, stock_class
from netfmt.formats.optimizer_note import CLIPS, Note, solver_checksum
from netfmt.model.model import Model
from netfmt.schema import messages as pb

STOCK_SCHEDULERS = ("FactorScheduler", "MultiFactorScheduler", "PolyScheduler", "CosineScheduler")

_USUAL_FLOOR = 1e-8  # FactorScheduler's default, at which training has all but stopped


def write_optimizer(
    model: Model,
    name: str,
    optimizer: Any,
    parameters: Mapping[str, Any],
    network: str | None,
    data: Sequence[str],
    losses: Sequence[str],
) -> "pb.Optimizer":
    """Add the message and the note of an optimizer that trains `parameters`, each with an `lr_mult` and a `wd_mult`.

    Given a network, it warns of what nnabla would do otherwise.
    """
    rule = rule_of_optimizer(optimizer)
    ignores_rate = rule.solver == "Adadelta"
    schedule = NearestSchedule(1.0) if ignores_rate else nearest_schedule(optimizer)
    settings = {ours: getattr(optimizer, theirs) for ours, theirs in rule.settings.items()}
    multipliers = {key: each.lr_mult for key, each in parameters.items()}
    message = builders.optimizer(
        name,
        getattr(solvers, rule.solver)(schedule.rate, **settings),
        network,
        data_variables=data,
        loss_variables=losses,
        parameters=parameters,
        learning_rate_multipliers=multipliers,
        weight_decay=optimizer.wd,
        lr_scheduler=schedule.scheduler,
        warmup_iter=schedule.warmup_iter,
        model=model,
    )
    note = Note(
        optimizer.rescale_grad,
        {clip: limit for clip in CLIPS if (limit := getattr(optimizer, clip, None))},
        {key: each.wd_mult for key, each in parameters.items() if each.wd_mult != 1},
        stands_for=solver_checksum(message.solver),
    )
    if is_stock(optimizer.lr_scheduler):
        note.scheduler, note.progress = type(optimizer.lr_scheduler).__name__, vars(optimizer.lr_scheduler)
    model.metadata[Note.key(name)] = json.dumps(dataclasses.asdict(note), default=lambda number: number.item())

    differences = [rule.difference, *schedule.differences, multiplier_difference(multipliers)]
    differences += [f"nnabla has no {clip}" for clip in note.clips]
    if optimizer.wd:
        differences.append(rule.decay_difference)
    if optimizer.wd and note.wd_mult:
        differences.append(f"nnabla decays all weights alike, whatever the wd_mult of {listed(note.wd_mult)}")
    if network is not None:
        warn_of_differences(name, differences)
    return message


def multiplier_difference(multipliers: Mapping[str, float]) -> str:
    scaled = [name for name, multiplier in multipliers.items() if multiplier > 0 and multiplier != 1]
    difference = f"MXNet scales the rate of {listed(scaled)} by a multiplier, which nnabla's trainer takes for 1"
    return difference if scaled else ""


def warn_of_differences(optimizer_name: str, differences: Sequence[str]) -> None:
    if any(differences):
        warn(f'optimizer "{optimizer_name}" does not train alike in both: {"; ".join(filter(None, differences))}')


class NearestSchedule(NamedTuple):
    """nnabla's nearest to an MXNet schedule, and the ways in which it differs."""

    rate: float
    scheduler: Scheduler | None = None
    warmup_iter: int = 0
    differences: tuple[str, ...] = ()


def nearest_schedule(optimizer: Any) -> NearestSchedule:
    live = optimizer.lr_scheduler
    if live is None:
        return NearestSchedule(optimizer.lr)
    kind = type(live).__name__
    if not is_stock(live):
        rate = getattr(optimizer, "learning_rate", optimizer.lr)  # only a live one can ask its scheduler
        return NearestSchedule(rate, differences=(f"a {kind} cannot be stored, so the rate stays at {rate:g}",))
    differences = ["nnabla's warm-up is linear from 0, and overlaps the schedule"] if live.warmup_steps else []
    scheduler: Scheduler
    # The first two kinds multiply their own base_lr as they go.
    if kind == "FactorScheduler":
        scheduler = builders.exponential_scheduler(live.factor, live.step)
        is_at_floor = live.base_lr <= live.stop_factor_lr
        rate = (optimizer.lr or live.warmup_final_lr) if is_at_floor else live.base_lr
        rate /= 1 if is_at_floor else live.factor ** (live.count // live.step)
    elif kind == "MultiFactorScheduler":
        scheduler = builders.step_scheduler(live.factor, live.step)
        rate = live.base_lr / (live.factor**live.cur_step_ind or 1)
    elif kind == "PolyScheduler":
        length = max(live.max_update - 1, 1)
        scheduler = builders.polynomial_scheduler(length, live.power)
        rate = live.base_lr_orig * (length / live.max_update) ** live.power
        theirs = rate_past_the_end(live.power)
        differences.append(f"after update {live.max_update:,}, MXNet's rate stays as it is, and nnabla's {theirs}")
    else:
        scheduler, rate = builders.cosine_scheduler(live.max_update), live.base_lr_orig
        differences.append("nnabla's cosine schedule is one step behind MXNet's, and rises again after its end")
    floor = getattr(live, "stop_factor_lr", getattr(live, "final_lr", 0))
    if floor > _USUAL_FLOOR:
        differences.append(f"nnabla's schedule does not level off at {floor:g}")
    return NearestSchedule(rate, scheduler, live.warmup_steps, tuple(differences))


def rate_past_the_end(power: float) -> str:
    """What the rate of nnabla's polynomial schedule does, which goes on raising a negative number to `power`."""
    return "becomes NaN" if power % 1 else "goes negative" if power % 2 else "rises again"


def is_stock(scheduler: Any) -> bool:
    return stock_class(scheduler) in STOCK_SCHEDULERS
