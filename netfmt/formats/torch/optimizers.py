"""Writes `load_optimizer`: the source's optimizer with its settings, its state and its schedule."""

import dataclasses
from typing import Any

import numpy as np

from netfmt import solvers
from netfmt.errors import FormatError, ShapeError, UnsupportedError, listed, warn
from netfmt.formats.optimizer_note import Note, solver_checksum
from netfmt.formats.torch.helpers import HELPERS
from netfmt.formats.torch.members import Members, StateEntry
from netfmt.formats.torch.schedules import mxnet_schedule, nnabla_schedule
from netfmt.formats.torch.syntax import INDENT, Snippet, call, identifier, literal, shortest, statement
from netfmt.formats.torch.training import TrainingSetUp
from netfmt.formats.torch.update_rules import MXNET_RULES, NNABLA_RULES, UpdateRule
from netfmt.graph.names import UniqueNames
from netfmt.graph.variable import Variable
from netfmt.model.model import States
from netfmt.model.tensors import Array, Tensor, array_of
from netfmt.schema import messages as pb

_SOLVER_TYPES = {name.lower(): name for name in NNABLA_RULES}


def write_optimizers(set_up: TrainingSetUp, members: Members) -> tuple[list[str], dict[str, Tensor]]:
    """The definitions, and the state that they load. The first optimizer is `load_optimizer`."""
    names = UniqueNames(["load", "load_file", "Net", *HELPERS])
    definitions: dict[str, str] = {}  # the name of each class, by its source under a fixed name
    blocks: list[str] = []
    tensors: dict[str, Tensor] = {}
    for message in set_up.optimizers:
        if message.solver.type.lower() not in _SOLVER_TYPES:
            warn(f'optimizer "{message.name}" is left out: nnabla has no solver "{message.solver.type}"')
            continue
        optimizer = _Optimizer(set_up, members, message)
        if not optimizer.trained:
            continue
        constructor = f"torch.optim.{optimizer.rule.base}"
        if not optimizer.rule.is_base_exact or optimizer.clips:
            rule = optimizer.rule
            if (key := rule.class_source("", optimizer.clips)) not in definitions:
                definitions[key] = names.claim(rule.name).replace("_", "")
                blocks.append(rule.class_source(definitions[key], optimizer.clips))
            constructor = definitions[key]
        suffix = f"_{identifier(message.name, 'other')}" if "load_optimizer" in names.taken else ""
        function = names.claim(f"load_optimizer{suffix}")
        prefix, schedule = function.removeprefix("load_"), names.claim(f"learning_rate{suffix}")
        state = optimizer.state_tensors(prefix)
        if optimizer.schedule:
            header = [f"def {schedule}(step):", f'{INDENT}"""The rate for the update that follows `step` others."""']
            blocks.append("\n".join(header + [INDENT + line for line in optimizer.schedule]))
        blocks.append("\n".join(optimizer.loader(function, constructor, prefix if state else "", schedule)))
        tensors |= state
    return blocks, tensors


class _Optimizer:
    def __init__(self, set_up: TrainingSetUp, members: Members, message: "pb.Optimizer") -> None:
        self._message, self._members = message, members
        self._states: States = set_up.model.solver_states.get(message.name, {})
        self._note = note = Note.of(set_up.model, message.name)
        self.clips = note.clips if note else {}
        kind = _SOLVER_TYPES[message.solver.type.lower()]
        settings = self._settings(kind)
        self._ignores_rate = note is not None and kind == "Adadelta"  # as MXNet's does
        self.rule: UpdateRule = (MXNET_RULES if note else NNABLA_RULES)[kind]
        if kind == "AdaBelief" and not settings["amsgrad"]:
            self.rule = dataclasses.replace(self.rule, state={k: v for k, v in self.rule.state.items() if k != "s_max"})
        self._keywords = self.rule.keywords(settings)
        self._multipliers = set_up.multipliers[message.name]
        self.trained = {
            key: members.tensors[key]
            for key in members.trained
            if any(self._multipliers.get(source.name) for source in members.tensors[key].sources)
        }
        self.schedule = self._schedule()
        if message.update_interval > 1:
            self._warn(
                f"adds up the gradients of {message.update_interval} batches for each update. Do so in your loop"
            )
        if message.start_iter > 1 or message.end_iter:
            self._warn("runs only between its start_iter and its end_iter. Call its step() only there")
        if kind in ("Lars", "Lamb") and any("weight_hh_l" in key for key in self.trained):
            self._warn("scales its rate for each tensor, and PyTorch splits a recurrent layer into other tensors")

    def _warn(self, text: str) -> None:
        warn(f'optimizer "{self._message.name}" {text}')

    def _settings(self, kind: str) -> dict[str, Any]:
        """nnabla's own `save` drops the hyper-parameters of some solvers."""
        solver, defaults = self._message.solver, getattr(solvers, kind)().info
        stored = next((part for _, part in solver.ListFields() if type(part).__name__ == f"{kind}Parameter"), None)
        if stored is None or not stored.ListFields():
            self._warn(
                f"was saved without the hyper-parameters of {kind}, so the code has nnabla's defaults. Check them"
            )
            settings = dict(defaults)
        else:
            settings = {name: getattr(stored, name, default) for name, default in defaults.items()}
        settings = {name: shortest(x) if isinstance(x, float) else x for name, x in settings.items()}
        if not all(np.isfinite(x) and x >= 0 for x in settings.values()):
            raise FormatError(f'optimizer "{self._message.name}" has a negative or non-finite setting: {settings}')
        decay = shortest(solver.weight_decay)
        own_decay = settings.get("wd", 0) if settings.get("weight_decouple", True) else 0
        return settings | {"decay_rate": decay if decay > 0 else own_decay}

    def _schedule(self) -> list[str]:
        note = self._note
        if self._ignores_rate:
            return []
        if note and note.scheduler and note.stands_for == solver_checksum(self._message.solver):
            try:
                return mxnet_schedule(note.scheduler, note.progress)
            except (ValueError, TypeError, KeyError, ArithmeticError):
                raise FormatError(f'the metadata "{Note.key(self._message.name)}" is damaged. Remove it') from None
        try:
            return nnabla_schedule(self._message, self._keywords["lr"])
        except UnsupportedError as error:
            self._warn(f"gets a constant learning rate, because {error}")
            return []

    def state_tensors(self, prefix: str) -> dict[str, Tensor]:
        """Under "PREFIX/PARAMETER/PART", each laid out as its parameter is."""
        tensors: dict[str, Tensor] = {}
        for key, stored in self.trained.items():
            if steps := [self._states[x.name].t for x in stored.sources if x.name in self._states]:
                tensors[f"{prefix}/{key}/step"] = np.array(max(steps), np.float32)
                tensors |= {
                    f"{prefix}/{key}/{ours}": self._part(stored, part) for part, ours in self.rule.state.items()
                }
        return tensors

    def _part(self, stored: StateEntry, part: str) -> Tensor:
        found: dict[Variable, Tensor] = {}
        for weight in (x for x in stored.sources if x.name in self._states):
            tensors, where = self._states[weight.name].tensors, f'the state of "{weight.name}"'
            if part not in tensors:
                raise FormatError(f'{where} has {listed(tensors) or "nothing"}, and no "{part}" for {self.rule.name}')
            found[weight] = tensors.lazy(part)
            if found[weight].shape != weight.shape:
                raise ShapeError(f"{where} has the shape {found[weight].shape}, but the weight has {weight.shape}")

        def read(weight: Variable) -> Array:
            return array_of(found[weight]) if weight in found else np.zeros(tuple(map(int, weight.shape)), np.float32)

        return stored.tensor(read)

    def _group_multipliers(self) -> dict[str, tuple[float, float]]:
        """nnabla's trainer takes any positive multiplier for 1. MXNet heeds them."""
        pairs = {}
        for key, stored in self.trained.items() if self._note else ():
            decays = self._note.wd_mult if self._note and self._keywords["weight_decay"] else {}
            rates = {} if self._ignores_rate else self._multipliers
            own = [(shortest(rates.get(x.name, 1)), decays.get(x.name, 1.0)) for x in stored.sources]
            if len(set(own)) > 1:
                self._warn(f'has several multipliers for the weights that became "{key}", which gets the first')
            if own[0] != (1, 1):
                pairs[key] = own[0]
        return pairs

    def loader(self, function: str, constructor: str, prefix: str, schedule: str) -> list[str]:
        step = max((state.t for state in self._states.values()), default=0)
        summary = f"{self.rule.name} " + (
            f"as it was after {step:,} step{'s' if step > 1 else ''}" if step else "with the source's settings"
        )
        lines = [f"def {function}(module{', path=WEIGHTS' if prefix else ''}):"]
        lines += [f'{INDENT}"""{summary}. Move the module first."""']
        lines += [f"{INDENT}trained = {{name: p for name, p in module.named_parameters() if p.requires_grad}}"]
        if others := [key for key in self._members.trained if key not in self.trained]:
            lines += statement("left_alone = ", literal(others), 1)
            lines += [f"{INDENT}trained = {{name: p for name, p in trained.items() if name not in left_alone}}"]
        parameters = Snippet("trained.values()")
        if multipliers := self._group_multipliers():
            lines += statement("multipliers = ", literal(multipliers), 1)
            settings = {name: self._keywords[name] for name in ("lr", "weight_decay")}
            lines += statement(
                "groups = ", call("parameter_groups", Snippet("trained"), Snippet("multipliers"), **settings), 1
            )
            parameters = Snippet("groups")
        if self.rule.base == "Optimizer":
            made = call(constructor, parameters, self._keywords)
        else:
            made = call(constructor, parameters, **self._keywords)
        lines += statement("optimizer = ", made, 1)
        if prefix:
            lines += statement("", f"restore_state(optimizer, trained, path, {literal(prefix)})", 1)
        if self.schedule:
            lines += statement("", f"follow_schedule(optimizer, {schedule}, step={step})", 1)
        return [*lines, f"{INDENT}return optimizer"]
