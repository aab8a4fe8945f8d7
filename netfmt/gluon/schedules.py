"""Learning-rate schedules, between MXNet's objects and the fields of a Solver message.

MXNet counts updates from 1. nnabla counts batches from 0.
"""

import math
from typing import Any, NamedTuple

import mxnet as mx

from netfmt import builders
from netfmt.builders.schedulers import Scheduler
from netfmt.errors import FormatError, UnsupportedError, warn
from netfmt.schema import messages as pb

STOCK_SCHEDULERS = {
    name: getattr(mx.lr_scheduler, name)
    for name in ("FactorScheduler", "MultiFactorScheduler", "PolyScheduler", "CosineScheduler")
}

_USUAL_FLOOR = 1e-8  # FactorScheduler's default, at which training has all but stopped


class ArchiveSchedule:
    """The schedule of an Optimizer message, as MXNet's optimizers call one."""

    def __init__(self, message: "pb.Optimizer", base_lr: float) -> None:
        self.base_lr = base_lr
        self._solver = solver = message.solver
        self._interval = max(message.update_interval, 1)
        self._missed_updates = max(message.start_iter - 1, 0) // self._interval
        has_warmup = solver.lr_warmup_scheduler_type == "Linear"
        self._warmup = max(solver.linear_warmup_scheduler_param.warmup_iter if has_warmup else 0, 1)
        self._has_warned = False
        self._decay(0)  # refuse now, and not at the first update

    @property
    def is_constant(self) -> bool:
        solver = self._solver
        return not solver.lr_scheduler_type and self._warmup == 1 and (solver.lr_decay <= 0 or solver.lr_decay == 1)

    def __call__(self, num_update: int) -> float:
        batch = (self._missed_updates + max(num_update, 1)) * self._interval - 1
        return self.base_lr * self._decay(batch) * min((batch + 1) / self._warmup, 1)

    def _decay(self, batch: int) -> float:
        solver = self._solver
        match solver.lr_scheduler_type:
            case "":
                return float(solver.lr_decay if solver.lr_decay > 0 else 1) ** (
                    batch // max(solver.lr_decay_interval, 1)
                )
            case "Exponential":
                exponential = solver.exponential_scheduler_param
                return exponential.gamma ** (batch // max(exponential.iter_interval, 1))
            case "Step":
                steps = solver.step_scheduler_param
                return steps.gamma ** sum(batch >= step for step in steps.iter_steps)
            case "Polynomial":
                polynomial = solver.polynomial_scheduler_param
                left = 1 - _progress(batch, polynomial.max_iter) if polynomial.power else 1
                if left < 0 and not self._has_warned:
                    self._has_warned = True
                    theirs = _past_the_end(polynomial.power)
                    warn(f"the polynomial schedule has ended, so the rate stays at 0, where nnabla's {theirs}")
                return math.pow(max(left, 0), polynomial.power)
            case "Cosine":
                return (1 + math.cos(math.pi * _progress(batch, solver.cosine_scheduler_param.max_iter))) / 2
        raise UnsupportedError(f'neither nnabla nor netfmt runs the schedule "{solver.lr_scheduler_type}"')


def _past_the_end(power: float) -> str:
    """What the rate of nnabla's polynomial schedule does, which goes on raising a negative number to `power`."""
    return "becomes NaN" if power % 1 else "goes negative" if power % 2 else "rises again"


def _progress(batch: int, max_iter: float) -> float:
    if not max_iter >= 1:
        raise FormatError(f"the learning-rate schedule has max_iter {max_iter:g}, which must be at least 1")
    return batch / (max_iter // 1)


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
        rate = optimizer.learning_rate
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
        differences.append(
            f"after update {live.max_update:,}, MXNet's rate stays as it is, and nnabla's {_past_the_end(live.power)}"
        )
    else:
        scheduler, rate = builders.cosine_scheduler(live.max_update), live.base_lr_orig
        differences.append("nnabla's cosine schedule is one step behind MXNet's, and rises again after its end")
    floor = getattr(live, "stop_factor_lr", getattr(live, "final_lr", 0))
    if floor > _USUAL_FLOOR:
        differences.append(f"nnabla's schedule does not level off at {floor:g}")
    return NearestSchedule(rate, scheduler, live.warmup_steps, tuple(differences))


def is_stock(scheduler: Any) -> bool:
    return type(scheduler) in STOCK_SCHEDULERS.values()
