"""A call's arguments in one canonical form, so that no later step meets a default or a negative axis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netfmt.errors import ShapeError, listed
from netfmt.graph.catalogue import Argument, FunctionSpec
from netfmt.graph.dims import OPEN, Dim, Shape, Symbolic, always_at_least, is_fixed, size_of, whole_number
from netfmt.graph.shapes.checks import from_start

Arguments = dict[str, Any]


_AXIS_ARGUMENTS = ("base_axis", "axis", "axes", "channel_axis", "batch_axis", "dim")

_COMPUTED: dict[str, Callable[[Shape, Arguments], Any]] = {
    "spatial_zeros": lambda x, known: (0,) * (len(x) - known["base_axis"] - 1),
    "spatial_ones": lambda x, known: (1,) * (len(x) - known["base_axis"] - 1),
    "kernel": lambda x, known: known["kernel"],
    "kernel_zeros": lambda x, known: (0,) * len(known["kernel"]),
    "last_axis": lambda x, known: len(x) - 1,
    "last_axes": lambda x, known: (len(x) - 1,),
    "all_axes": lambda x, known: range(len(x)),
    "rank_zeros": lambda x, known: (0,) * len(x),
    "rank_ones": lambda x, known: (1,) * len(x),
    "shape": lambda x, known: x,
}


def canonical_arguments(spec: FunctionSpec, shapes: Sequence[Shape | None], given: Mapping[str, Any]) -> Arguments:
    """Every argument of the function, typed as in the schema, with lists as tuples and axes from 0.

    Lists of axes are ascending, but for Transpose's. Reshape's `shape` is the output shape. Slice has one entry
    per axis in each list: `start` is an index, and `stop` is an index or OPEN. On an axis whose size is free, both keep
    Python's meaning instead: they may be negative, lie past the end, or be sizes themselves.
    """
    x = shapes[0] or () if shapes else ()
    if spec.type == "Slice":
        return _slice_bounds(x, **given)
    arguments: Arguments = {}
    for name, argument in spec.arguments.items():
        value = given.get(name)
        if value is None:
            value = _COMPUTED[argument.computed](x, arguments) if argument.computed else argument.default
        value = _typed(argument, value)
        if name in _AXIS_ARGUMENTS and spec.type != "BroadcastTo":
            rank = len(x) + (spec.type == "Stack")
            value = _axes(value, rank, spec.type == "Transpose") if argument.repeated else from_start(value, rank)
        arguments[name] = value
    if spec.type == "Reshape":
        arguments["shape"] = _inferred(arguments["shape"], x)
    if spec.type == "ScatterNd" and shapes[2] is not None:
        arguments["shape"] = arguments["shape"] or shapes[2]
    if "no_bias" in arguments:
        arguments["no_bias"] |= shapes[1] is None
        arguments["no_scale"] |= shapes[2] is None
    return arguments


def _axes(given: Iterable[int], rank: int, ordered: bool) -> tuple[int, ...]:
    axes = tuple(from_start(axis, rank) for axis in given)
    if len(set(axes)) < len(axes):
        raise ShapeError(f"axes {axes} name one axis twice")
    return axes if ordered else tuple(sorted(axes))


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,)


def _typed(argument: Argument, value: Any) -> Any:
    if value is None:
        raise ShapeError(f"{argument.name} is required")
    try:
        if argument.repeated:
            return tuple(_element(argument, item) for item in _listed(value))
        value = _element(argument, value)
    except (TypeError, ValueError, OverflowError):
        kind = argument.element.__name__ + " values" * argument.repeated
        raise ShapeError(f"{argument.name} takes {kind}, not {value!r}") from None
    if argument.allowed and value not in argument.allowed:
        raise ShapeError(f'{argument.name} is "{value}", but must be one of {listed(argument.allowed, 9)}')
    return value


def _element(argument: Argument, value: Any) -> Any:
    if isinstance(value, Symbolic):
        return value if argument.repeated and argument.element is int else argument.element(int(value))
    return int(np.int64(whole_number(value))) if argument.element is int else argument.element(value)


def _inferred(target: Shape, x: Shape) -> Shape:
    free = [axis for axis, dim in enumerate(target) if isinstance(dim, int) and dim < 0]
    if not free:
        return target
    axis = free[0]
    rest = size_of(target[:axis] + target[axis + 1 :])
    if len(free) > 1 or rest == 0 or (is_fixed(x + target) and size_of(x) % rest):
        raise ShapeError(f"the elements do not fill shape {target}")
    return (*target[:axis], size_of(x) // rest, *target[axis + 1 :])


def _slice_bounds(x: Shape, start: Any = None, stop: Any = None, step: Any = None) -> Arguments:
    columns = [() if bounds is None else _listed(bounds) for bounds in (start, stop, step)]
    if max(map(len, columns)) > len(x) or len(set(map(len, columns)) - {0}) > 1:
        raise ShapeError("start, stop and step need the same length, with one entry for each axis at most")
    padded = [(None,) * (len(x) - len(column)) + column for column in columns]
    rows = [_axis_bounds(dim, *(None if b == OPEN else b for b in bounds)) for dim, *bounds in zip(x, *padded)]
    return {name: tuple(row[column] for row in rows) for column, name in enumerate(("start", "stop", "step"))}


def _axis_bounds(dim: Dim, *bounds: Any) -> tuple[Dim, Dim, int]:
    if not is_fixed((dim, *bounds)):
        start, stop, step = bounds
        step = 1 if step is None else int(step)
        if step == 0:
            raise ShapeError("slice step cannot be zero")
        reaches_end = stop is None or (
            _is_far(stop, 1) or always_at_least(stop, dim) if step > 0 else _is_far(stop, -1)
        )
        from_first = start is None or _is_far(start, -step)
        return (0 if step > 0 else -1) if from_first else start, OPEN if reaches_end else stop, step
    try:
        kept = range(int(dim))[slice(*bounds)]
    except (TypeError, ValueError) as error:
        raise ShapeError(str(error)) from None
    if not kept:
        return 0, 0, 1
    return kept.start, OPEN if kept.stop < 0 else kept.stop, kept.step


def _is_far(bound: Dim, direction: int) -> bool:
    """Whether a bound is one of the huge numbers by which files say "to the end"."""
    return isinstance(bound, int) and (bound if direction > 0 else -bound) >= OPEN - 1
