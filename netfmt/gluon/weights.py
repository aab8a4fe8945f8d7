"""Moves values into and out of Gluon's parameters, across names and layouts."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import mxnet as mx
import numpy as np

from netfmt.errors import GraphError, ShapeError, UsageError, listed, warn
from netfmt.formats.mxnet.keys import renumbered_pairs
from netfmt.model.tensors import Array


@dataclass
class Slot:
    """A live parameter. `outward` lays its values, gradient or state out as the file has them, and `inward` back."""

    parameter: Any
    outward: Callable[[Array], Array] = np.asarray
    inward: Callable[[Array], Array] = np.asarray

    def read(self) -> Array:
        require_values([self.parameter])
        return self.outward(self.parameter._reduce().asnumpy())

    def fitted(self, name: str, values: Any) -> Array:
        """Values from outside, checked and in MXNet's layout. Another Parameter has that layout already."""
        if isinstance(values, mx.gluon.Parameter):
            return Slot(self.parameter).fitted(name, Slot(values).read())
        values = np.asarray(values.asnumpy() if isinstance(values, mx.nd.NDArray) else values)
        if values.dtype.kind not in "biuf":
            raise UsageError(f'"{name}" must hold numbers, not {values.dtype}')
        live = self.parameter.shape or (0,) * values.ndim  # 0 is a size that is not known yet
        needed = self.outward(np.empty(live, bool)).shape
        if len(needed) != values.ndim or any(size not in (0, given) for size, given in zip(needed, values.shape)):
            raise ShapeError(f'"{name}" has shape {values.shape}, but "{self.parameter.name}" needs {needed}')
        return self.inward(values)


Slots = dict[str, Slot]


def parameters_of(holder: Any) -> dict[str, Any]:
    """The parameters of a block or a ParameterDict, by name."""
    parameters = holder.collect_params() if isinstance(holder, mx.gluon.Block) else holder
    if not isinstance(parameters, Mapping | mx.gluon.ParameterDict):
        raise UsageError(f"expected a block, or parameters by name, not {type(holder).__name__}")
    return dict(parameters.items())


def is_constant(name: str) -> bool:
    """Whether a parameter's name was made up, as it is for a constant of a network."""
    return name.startswith("@")


def is_deferred(parameter: Any) -> bool:
    """Whether it waits for a first batch to tell its shape."""
    return bool(parameter._deferred_init)


def initialize_the_rest(parameters: Iterable[Any]) -> None:
    for parameter in parameters:
        if parameter._data is None and not is_deferred(parameter):
            parameter.initialize()


def require_values(parameters: Iterable[Any]) -> None:
    if empty := [parameter.name for parameter in parameters if parameter._data is None]:
        raise UsageError(f"{listed(empty)} has no values yet. Call the block's initialize(), and run it on a batch")


def assign(parameter: Any, values: Array) -> None:
    """Set a parameter, whether it is initialized, deferred or neither."""
    parameter.shape = values.shape
    parameter._load_init(mx.nd.array(values, dtype=parameter.dtype), None)


def fitted_weights(slots: Slots, weights: Mapping[str, Any]) -> dict[str, Array]:
    """For each slot, its values from `weights`. All are checked before any is used."""
    return {name: slots[name].fitted(key, weights[key]) for name, key in paired(slots, weights).items()}


def paired(wanted: Collection[str], offered: Collection[str]) -> dict[str, str]:
    """Each wanted name to the offered one that is the same, or the same but for a prefix and Gluon's counters."""
    same = {name: name for name in wanted if name in offered}
    if len(same) == len(wanted):
        return same
    offered = [name for name in offered if name in same or not is_constant(name)]
    if pairs := renumbered_pairs(wanted, offered):
        return pairs
    missing, spare = ([name for name in names if name not in same] for names in (wanted, offered))
    if pairs := renumbered_pairs(missing, spare):  # two networks that share some layers
        return same | pairs
    raise GraphError(f"there are no values for {listed(missing)}" + (f". Left over: {listed(spare)}" if spare else ""))


def warn_of_unused(stored: Iterable[str], used: Iterable[str]) -> None:
    taken = set(used)
    if unused := [name for name in stored if name not in taken and not is_constant(name)]:
        warn(f"the block has no place for the stored {listed(unused)}")
