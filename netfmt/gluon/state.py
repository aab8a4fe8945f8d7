"""The state of a live Trainer, to and from nnabla's form. Gluon has no public way to reach it."""

from collections.abc import Mapping
from typing import Any

import mxnet as mx
import numpy as np

from netfmt.errors import FormatError, ShapeError, UsageError, listed, naming
from netfmt.formats.mxnet.states import LiveState, read_states
from netfmt.formats.mxnet.update_rules import UpdateRule
from netfmt.gluon.arrays import leaves
from netfmt.gluon.checks import require_trainer
from netfmt.gluon.weights import Slots, require_values
from netfmt.io.files import PathLike, Source
from netfmt.model.model import SolverState, States
from netfmt.model.tensors import Array


def trained(trainer: Any, slots: Slots) -> Slots:
    """The slots whose values the trainer changes."""
    held = set(trainer._params)
    return {name: slot for name, slot in slots.items() if slot.parameter in held and not is_frozen(slot.parameter)}


def is_frozen(parameter: Any) -> bool:
    return bool(parameter.grad_req == "null" or parameter.lr_mult <= 0)


def solver_states(trainer: Any, rule: UpdateRule, slots: Slots) -> States:
    """Before its first update, a parameter's state is zeros."""
    states, optimizer = {}, trainer.optimizer
    for name, slot in slots.items():
        arrays = _live_arrays(trainer, slot.parameter)
        if arrays and _has_master(optimizer, slot.parameter):
            del arrays[_master_position(optimizer)]
        arrays = arrays or [mx.nd.zeros(slot.parameter.shape)] * len(rule.tensors)
        tensors = {
            key: slot.outward(x.asnumpy().astype(np.float32) * rule.sign) for key, x in zip(rule.tensors, arrays)
        }
        count = optimizer._index_update_count.get(trainer._param2idx[slot.parameter.name], optimizer.begin_num_update)
        states[name] = SolverState(count, tensors)
    return states


def master_weights(trainer: Any, slots: Slots) -> dict[str, Array]:
    """The float32 weights that `multi_precision` keeps behind float16 ones."""
    optimizer = trainer.optimizer
    live = {
        name: _live_arrays(trainer, s.parameter) for name, s in slots.items() if _has_master(optimizer, s.parameter)
    }
    return {name: slots[name].outward(xs[_master_position(optimizer)].asnumpy()) for name, xs in live.items() if xs}


def live_states(
    trainer: Any, rule: UpdateRule, slots: Slots, states: Mapping[str, SolverState], weights: Mapping[str, Array]
) -> dict[int, LiveState]:
    """Stored state, checked and laid out for `install`. `weights` are in MXNet's layout already."""
    live = {}
    for name, slot in trained(trainer, slots).items():
        if name not in states:
            continue
        tensors = states[name].tensors
        if missing := [key for key in rule.tensors if key not in tensors]:
            raise FormatError(f'the state of "{name}" lacks {listed(missing)}, which {rule.solver} keeps')
        keys = rule.tensors if getattr(trainer.optimizer, "momentum", True) else ()
        arrays = [slot.fitted(f"{name}/{key}", tensors[key]) * rule.sign for key in keys]
        if _has_master(trainer.optimizer, slot.parameter):
            arrays.insert(len(arrays) if _master_position(trainer.optimizer) else 0, weights[name])
        live[trainer._param2idx[slot.parameter.name]] = LiveState(int(states[name].t), arrays)
    return live


def install(trainer: Any, states: Mapping[int, LiveState]) -> None:
    """Replace all of a trainer's state, by the positions of its parameters."""
    require_values(trainer._params)
    if not trainer._kv_initialized:
        trainer._init_kvstore()
    optimizer, updaters = trainer.optimizer, _updaters(trainer)
    made = [{index: _filled(trainer, index, state.arrays) for index, state in states.items()} for _ in updaters]
    for updater, own in zip(updaters, made):
        updater.states, updater.states_synced = own, dict.fromkeys(own, False)
    counts = {index: state.t for index, state in states.items()}
    devices = {0, *(ctx.device_id for ctx in trainer._contexts)}
    optimizer._all_index_update_counts = {device: dict(counts) for device in devices}
    optimizer._set_current_context(0)
    optimizer.num_update = max(counts.values(), default=optimizer.begin_num_update)


def load_states(trainer: Any, path: PathLike) -> None:
    """Give a trainer the state and step counts in a .states file. Its own hyper-parameters stay.

    The file has positions and no names, so the trainer must have been given its parameters as the one that saved was.
    """
    require_trainer(trainer)
    source = Source.open(path)
    optimizer, states = read_states(source)
    stored, live = (type(each).__name__ for each in (optimizer, trainer.optimizer))
    if stored != live:
        raise UsageError(f"{source.name}: holds the state of {stored}, not of {live}")
    if not set(states) <= set(range(len(trainer._params))):
        raise UsageError(f"{source.name}: holds state for more parameters than the trainer's {len(trainer._params)}")
    with naming(source.name):
        install(trainer, states)


def _filled(trainer: Any, index: int, arrays: list[Array]) -> Any:
    parameter = trainer._params[index]
    state = trainer.optimizer.create_state_multi_precision(index, parameter._reduce())
    needed, given = ([x.shape for x in xs] for xs in (leaves(state), arrays))
    if needed != given:
        raise ShapeError(f'the state of "{parameter.name}" has shapes {given}, but the trainer needs {needed}')
    for target, values in zip(leaves(state), arrays):
        mx.nd.array(values, dtype=target.dtype).tostype(target.stype).copyto(target)
    return state


def _updaters(trainer: Any) -> list[Any]:
    return [trainer._kvstore._updater] if trainer._update_on_kvstore else list(trainer._updaters)


def _live_arrays(trainer: Any, parameter: Any) -> list[Any]:
    return leaves(_updaters(trainer)[0].states.get(trainer._param2idx[parameter.name]))


def _has_master(optimizer: Any, parameter: Any) -> bool:
    return bool(optimizer.multi_precision) and np.dtype(parameter.dtype) == np.float16


def _master_position(optimizer: Any) -> int:
    return -1 if isinstance(optimizer, mx.optimizer.SGD | mx.optimizer.NAG) else 0
