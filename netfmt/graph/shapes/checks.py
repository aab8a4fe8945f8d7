"""The comparisons that shape rules share."""

from collections.abc import Sequence

from netfmt.errors import ShapeError
from netfmt.graph.dims import (
    BATCH,
    Dim,
    Shape,
    Symbolic,
    always_at_least,
    equal_size,
    is_fixed,
    symbols_in,
)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def rank(name: str, shape: Shape, *allowed: int) -> None:
    require(len(shape) in allowed, f"{name} needs {' or '.join(map(str, allowed))} axes, not {len(shape)}")


def least_rank(name: str, shape: Shape, least: int) -> None:
    require(len(shape) >= least, f"{name} needs {least} or more axes, not {len(shape)}")


def entries(count: int, **lists: Sequence[object]) -> None:
    for name, values in lists.items():
        require(len(values) == count, f"{name} needs {count} entries, not {len(values)}")


def at_least(least: int, **arguments: float | Shape) -> None:
    """Check numbers, or each entry of lists. A free size is taken to be large enough."""
    for name, value in arguments.items():
        items = value if isinstance(value, tuple) else (value,)
        valid = all(isinstance(item, Symbolic) or item >= least for item in items)
        require(valid, f"{name} must be {least} or more, not {value}")


def positive(**arguments: float) -> None:
    for name, value in arguments.items():
        require(value > 0, f"{name} must be positive, not {value}")


def at_most(name: str, size: Dim, limit: Dim) -> None:
    """A limit that only some sizes pass is the runtime's to check, unless it is one on the batch alone."""
    fits = size <= limit if symbols_in((size, limit)) == (BATCH,) else not always_at_least(size, limit + 1)
    require(fits, f"{name} is {size}, but can be {limit} at most")


def common(shape: Shape, other: Shape, problem: str) -> Shape:
    """The one shape that both describe. The error is a SymbolicError if fixed sizes could make them agree."""
    if shape == other:
        return shape
    require(len(shape) == len(other) and all(a == b or not is_fixed((a, b)) for a, b in zip(shape, other)), problem)
    return tuple(equal_size(a, b, problem) for a, b in zip(shape, other))


def expect(wanted: Shape, **shapes: Shape | None) -> None:
    """Each of the named inputs that is present must have the wanted shape."""
    for name, shape in shapes.items():
        if shape is not None and shape != wanted:
            common(shape, wanted, f"{name} needs shape {wanted}, not {shape}")


def agree(what: str, size: Dim, other: Dim) -> Dim:
    return common((size,), (other,), f"{what} differ: {size} and {other}")[0]


def broadcast(a: Shape, b: Shape, problem: str = "on each axis the sizes must be equal, or one of them 1") -> Shape:
    """nnabla stretches axes of size 1, but never adds an axis."""
    require(len(a) == len(b), "the inputs need the same number of axes. Reshape one of them, with sizes of 1")
    return common(_stretched(a, b), _stretched(b, a), problem)


def stretches(target: Shape, **shapes: Shape | None) -> None:
    """Each of the named inputs that is present must broadcast to the target."""
    for name, shape in shapes.items():
        if shape is not None:
            rank(name, shape, len(target))
            common(_stretched(shape, target), target, f"{name} does not broadcast to {target}")


def _stretched(shape: Shape, target: Shape) -> Shape:
    return tuple(wanted if dim == 1 else dim for dim, wanted in zip(shape, target))


def from_start(axis: int, rank: int) -> int:
    """An axis counted from 0."""
    require(-rank <= axis < rank, f"there is no axis {axis}")
    return axis % rank


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """The shape with `dims`, which may be none, in place of one axis."""
    axis = from_start(axis, len(shape))
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def around(x: Shape, count: int, channel_last: bool = False) -> tuple[Shape, Shape, Shape]:
    """The axes before the last `count` spatial ones, those, and the channel if it comes last."""
    least_rank("x", x, count + channel_last)
    end = len(x) - channel_last
    return x[: end - count], x[end - count : end], x[end:]
