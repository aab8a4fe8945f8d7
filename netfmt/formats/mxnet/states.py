"""The pickle that Trainer.save_states writes, read without running anything that it names."""

import pickle
import struct
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from netfmt.errors import FormatError, GraphError, NetfmtError
from netfmt.formats.mxnet.importing import Imported
from netfmt.formats.mxnet.optimizers import write_optimizer
from netfmt.formats.mxnet.records import MAGIC, read_records
from netfmt.formats.mxnet.symbol import Symbol
from netfmt.formats.mxnet.update_rules import rule_of_optimizer
from netfmt.graph.variable import stored_tensor
from netfmt.io.files import Source
from netfmt.model.model import Model, SolverState
from netfmt.model.tensors import Array, Tensors, array_of

_OPTIMIZER = "optimizer"


class LiveState(NamedTuple):
    """One parameter's count of updates, and its arrays in MXNet's order and layout."""

    t: int
    arrays: list[Array]


class _StandIn:
    """Takes the place of every class and function that a pickle names, and only keeps its attributes."""

    def __init__(self, *arguments: Any) -> None:
        if any(argument is not None for argument in arguments):
            raise pickle.UnpicklingError(f"it would call {type(self).__module__}.{type(self).__name__}")

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _NumberType(_StandIn):
    """For the dtype of a NumPy number among the hyper-parameters."""

    def __init__(self, code: str, *_: Any) -> None:
        self.code = code


def _bytes(data: Any = b"", _: Any = None) -> Any:
    return data.encode("latin-1") if isinstance(data, str) else data


def _number(kind: _NumberType, data: Any) -> Any:
    return np.frombuffer(_bytes(data), kind.code).item()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "bytearray":
            return lambda *arguments: _bytes(*arguments)
        if module.startswith("numpy") and name in ("dtype", "scalar"):
            return type(name, (_NumberType,), {}) if name == "dtype" else lambda *arguments: _number(*arguments)
        return type(name, (_StandIn,), {"__module__": module})


def read_states(source: Source) -> tuple[Any, dict[int, LiveState]]:
    """A stand-in with the optimizer's class name and attributes, and the state by the position of each parameter."""
    try:
        contents = _Unpickler(source.stream(), encoding="latin-1").load()
        if not isinstance(contents, tuple):
            raise pickle.UnpicklingError("it has no optimizer, and so no step count")
        states, optimizer = contents
        counts = optimizer._index_update_count
        return optimizer, {at: LiveState(int(counts[at]), _arrays(state, source.name)) for at, state in states.items()}
    except NetfmtError:
        raise
    except Exception as error:  # a damaged pickle fails in any way
        raise FormatError(f"{source.name}: is no file that Trainer.save_states wrote: {error}") from None


def _arrays(state: Any, filename: str, depth: int = 0) -> list[Array]:
    """A pickled NDArray is one record of an array file. A state nests a few of them in tuples."""
    if isinstance(state, tuple | list):
        if depth > 1 or len(state) > 8:
            raise pickle.UnpicklingError("a state has too many parts")
        return [array for part in state for array in _arrays(part, filename, depth + 1)]
    if state is None:
        return []
    file = MAGIC + struct.pack("<QQ", 0, 1) + state.handle + struct.pack("<Q", 0)
    return [array_of(read_records(Source.of_bytes(file, filename), mmap=False)[0].tensor)]


def training_model(source: Source, symbol: Symbol, tensors: Tensors, imported: Imported) -> Model:
    """The optimizer of a .states file and its state, named and laid out as the program's parameters are.

    A Trainer that was given all of a block's parameters numbers them in the order of their names.
    """
    optimizer, by_position = read_states(source)
    states = _by_name(source, by_position, tensors)
    learned = {x.name: (x, origin) for x, origin in imported.origins.items() if x.need_grad}
    learned = {name: pair for name, pair in learned.items() if name in states or not states}
    model = Model(
        parameters={name: tensor for name, (x, _) in learned.items() if (tensor := stored_tensor(x)) is not None}
    )
    multipliers = {name: _multipliers(symbol, name) for name in learned}
    try:
        rule = rule_of_optimizer(optimizer)
        write_optimizer(model, _OPTIMIZER, optimizer, multipliers, None, [], [])
    except (AttributeError, TypeError, ValueError, ArithmeticError) as error:
        raise FormatError(f"{source.name}: its optimizer is damaged, or of another version of MXNet: {error}") from None
    model.solver_states[_OPTIMIZER] = {}
    for name, (_, origin) in learned.items() if states else ():
        count, arrays = states[name]
        if len(arrays) == len(rule.tensors) + 1:  # multi_precision keeps float32 weights too
            arrays = arrays[:-1] if rule.optimizer in ("SGD", "NAG") else arrays[1:]
        if len(arrays) != len(rule.tensors):
            raise FormatError(f'{source.name}: has {len(arrays)} arrays for "{name}", not {len(rule.tensors)}')
        laid_out = (np.asarray(origin.layout.to_nnabla(array * rule.sign), np.float32, order="C") for array in arrays)
        model.solver_states[_OPTIMIZER][name] = SolverState(count, dict(zip(rule.tensors, laid_out)))
    return model


def _by_name(source: Source, states: Mapping[int, LiveState], tensors: Tensors) -> dict[str, LiveState]:
    names = dict(enumerate(sorted(tensors)))
    for position, state in states.items():
        if position not in names or any(x.shape != tensors.lazy(names[position]).shape for x in state.arrays):
            raise GraphError(
                f"{source.name}: its state number {position!r:.20} does not fit the checkpoint's weights in the order "
                "of their names. The Trainer must have been given the block's whole collect_params()"
            )
    return {names[position]: state for position, state in states.items()}


def _multipliers(symbol: Symbol, name: str) -> SimpleNamespace:
    node = symbol.nodes[symbol.variables[name]]
    return SimpleNamespace(lr_mult=node.get("__lr_mult__", float, 1.0), wd_mult=node.get("__wd_mult__", float, 1.0))
