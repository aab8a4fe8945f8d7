"""Learning-rate schedules, as the body of a function of `step`: the number of updates that are done."""

from collections.abc import Iterable, Mapping
from typing import Any

from netfmt.errors import UnsupportedError
from netfmt.formats.torch.syntax import INDENT, literal, shortest, statement
from netfmt.schema import messages as pb


def _number(value: Any) -> str:
    return literal(shortest(float(value)))


def _milestones(steps: Iterable[int]) -> list[str]:
    return [line.removeprefix(INDENT) for line in statement("milestones = ", literal(list(map(int, steps))), 1)]


def nnabla_schedule(optimizer: "pb.Optimizer", rate: float) -> list[str]:
    """Nothing for a constant rate. nnabla counts batches, of which one update may take several."""
    solver, interval = optimizer.solver, max(optimizer.update_interval, 1)
    factor = _decay(solver)
    warmup = solver.linear_warmup_scheduler_param.warmup_iter if solver.lr_warmup_scheduler_type == "Linear" else 0
    if not factor and warmup <= 1:
        return []
    lines = _milestones(solver.step_scheduler_param.iter_steps) if solver.lr_scheduler_type == "Step" else []
    if first := (max(optimizer.start_iter - 1, 0) // interval + 1) * interval - 1:
        lines.append(f"step = {'step' if interval == 1 else f'{interval} * step'} + {first}  # counted in batches")
    decayed = f"{literal(rate)} * {factor}" if factor else literal(rate)
    if warmup <= 1:
        return [*lines, f"return {decayed}"]
    return [*lines, f"rate = {decayed}", f"return rate * min((step + 1) / {warmup}, 1)"]


def _decay(solver: "pb.Solver") -> str:
    def every(interval: int, gamma: float) -> str:
        if gamma == 1:  # as Console writes a constant rate
            return ""
        return f"{_number(gamma)}**step" if interval <= 1 else f"{_number(gamma)} ** (step // {interval})"

    def progress(length: float) -> str:
        if not 1 <= length < 2**63:
            raise UnsupportedError(f"its max_iter is {length:g}, which must be at least 1")
        return f"step / {int(length)}"

    match solver.lr_scheduler_type:
        case "":
            return every(solver.lr_decay_interval, solver.lr_decay) if solver.lr_decay > 0 else ""
        case "Exponential":
            return every(solver.exponential_scheduler_param.iter_interval, solver.exponential_scheduler_param.gamma)
        case "Step":
            steps = solver.step_scheduler_param
            return f"{_number(steps.gamma)} ** sum(step >= at for at in milestones)"
        case "Polynomial":
            polynomial = solver.polynomial_scheduler_param
            return f"max(1 - {progress(polynomial.max_iter)}, 0) ** {_number(polynomial.power)}"
        case "Cosine":
            return f"half_cosine({progress(solver.cosine_scheduler_param.max_iter)})"
    raise UnsupportedError(f'neither nnabla nor netfmt runs the schedule "{solver.lr_scheduler_type}"')


def mxnet_schedule(kind: str, progress: Mapping[str, Any]) -> list[str]:
    """`progress` has the attributes of the scheduler. The first two kinds have multiplied their `base_lr` so far."""

    def number(name: str) -> str:
        return literal(float(progress[name]))

    lines = ["update = step + 1"]
    if warmup := int(progress.get("warmup_steps", 0)):
        start, end = number("warmup_begin_lr"), number("warmup_final_lr")
        rising = f"{end if start == '0' else f'{start} + ({end} - {start})'} * update / {warmup}"
        lines += [f"if update < {warmup}:", f"    return {rising if progress['warmup_mode'] == 'linear' else start}"]
    if kind == "FactorScheduler":
        step, done = int(progress["step"]), int(progress["count"]) // int(progress["step"])
        lines.append(f"drops = max((update - 1) // {step} - {done}, 0)")
        return [*lines, f"return max({number('base_lr')} * {number('factor')}**drops, {number('stop_factor_lr')})"]
    if kind == "MultiFactorScheduler":
        lines += _milestones(progress["step"][int(progress["cur_step_ind"]) :])
        lines.append("drops = sum(update > at for at in milestones)")
        return [*lines, f"return {number('base_lr')} * {number('factor')}**drops"]
    lines.append(
        f"done = min({f'(update - {warmup})' if warmup else 'update'} / {max(int(progress['max_steps']), 1)}, 1)"
    )
    shape = "half_cosine(done)" if kind == "CosineScheduler" else f"(1 - done) ** {number('power')}"
    first, last = number("base_lr_orig"), number("final_lr")
    return [*lines, f"return {first if last == '0' else f'{last} + ({first} - {last})'} * {shape}"]
