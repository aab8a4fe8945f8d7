"""Learning-rate schedules, from the fields of a Solver message to MXNet's optimizers.

MXNet counts updates from 1. nnabla counts batches from 0.
"""

import math

from netfmt.errors import FormatError, UnsupportedError, warn
from netfmt.formats.mxnet.optimizers import rate_past_the_end
from netfmt.schema import messages as pb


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
                    theirs = rate_past_the_end(polynomial.power)
                    warn(f"the polynomial schedule has ended, so the rate stays at 0, where nnabla's {theirs}")
                return math.pow(max(left, 0), polynomial.power)
            case "Cosine":
                return (1 + math.cos(math.pi * _progress(batch, solver.cosine_scheduler_param.max_iter))) / 2
        raise UnsupportedError(f'neither nnabla nor netfmt runs the schedule "{solver.lr_scheduler_type}"')


def _progress(batch: int, max_iter: float) -> float:
    if not max_iter >= 1:
        raise FormatError(f"the learning-rate schedule has max_iter {max_iter:g}, which must be at least 1")
    return batch / (max_iter // 1)
