"""The first values of a parameter, and how a file can say the same."""

import copy
import numbers
from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from netfmt.errors import ShapeError, UsageError, unknown_name
from netfmt.initializer import BaseInitializer, ConstantInitializer, NormalInitializer, Rng, UniformInitializer
from netfmt.model.tensors import Array

Initializer = ArrayLike | Callable[[tuple[int, ...]], ArrayLike] | None
Initializers = Mapping[str, Initializer] | None


def checked_param_init(given: Initializers, leaves: Collection[str]) -> Mapping[str, Initializer]:
    for leaf in given or ():
        if leaf not in leaves:
            raise unknown_name("param_init key", leaf, leaves)
    return given or {}


def initial_values(name: str, shape: tuple[int, ...], initializer: Initializer, rng: Rng) -> Array:
    """`rng` serves an initializer that has none of its own."""
    if min(shape, default=1) < 1:
        raise ShapeError(f'parameter "{name}" cannot have shape {shape}')
    if isinstance(initializer, BaseInitializer) and initializer.rng is None:
        initializer = copy.copy(initializer)
        initializer.rng = rng
    values = initializer(shape) if callable(initializer) else 0 if initializer is None else initializer
    try:
        array = np.array(values, np.float32, order="C")
    except (TypeError, ValueError):
        raise UsageError(f'the initializer of "{name}" must be an array, a number or a function') from None
    if array.ndim and array.shape != shape:
        raise ShapeError(f'parameter "{name}" has shape {shape}, but its initializer gives {array.shape}')
    return array if array.ndim else np.full(shape, array)


def description(initializer: Initializer) -> tuple[str, float] | None:
    """The type and multiplier of an Initializer message. There is none for an array or a user's function."""
    match initializer:
        case None:
            return "Constant", 0.0
        case (numbers.Real() as value) | ConstantInitializer(numbers.Real() as value):
            return "Constant", float(value)
        case NormalInitializer(sigma):
            return "Normal", sigma
        case UniformInitializer((low, high)) if low == -high:
            return "Uniform", high
    return None
