"""Keeps sizes free as far as a conversion allows, and finds their values at run time."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from netfmt.errors import ShapeError, UnsupportedError, UsageError, collecting_warnings, listed, option, warn
from netfmt.graph.dims import (
    BATCH,
    Dim,
    Shape,
    Sizes,
    Symbolic,
    SymbolicError,
    depends_on_data,
    evaluate,
    linear_form,
    size_text,
    substitute,
    symbols_in,
)
from netfmt.graph.program import Program, fix_sizes

T = TypeVar("T")


def with_sizes_free(build: Callable[[Sizes], T], inputs: Mapping[str, Shape], batch_size: int = 1) -> T:
    """Call `build` with no size fixed, and again with each one that it turns out to need as a number.

    The batch is fixed at `batch_size`, and another size at the only value that fits, with a warning. Any other size is
    the user's to give. Only the last attempt's warnings are issued.
    """
    fixed: dict[Symbolic, Dim] = {}
    notes: list[str] = []
    while True:
        try:
            with collecting_warnings() as warnings:
                result = build(fixed)
            break
        except ShapeError as error:
            shapes = {name: substitute(shape, fixed) for name, shape in inputs.items()}
            size, value = _size_to_fix(error, shapes, batch_size, BATCH not in fixed)
            fixed[size] = value
            name = "the batch" if size == BATCH else f'the size "{size}"'
            notes.append(f"{name} is fixed at {value}: {error}")
    for message in (*notes, *warnings):
        warn(message)
    return result


def written_with_sizes_free(program: Program, write: Callable[[Program], T]) -> T:
    """`with_sizes_free` for a target: `write` gets the program, with the sizes fixed that it cannot leave free."""
    shapes = {name: x.shape for name, x in program.inputs.items()}
    return with_sizes_free(lambda sizes: write(fix_sizes(program, sizes)), shapes, program.batch_size)


def _size_to_fix(
    error: ShapeError, shapes: Mapping[str, Shape], batch_size: int, may_fix_batch: bool
) -> tuple[Symbolic, Dim]:
    free = symbols_in(dim for shape in shapes.values() for dim in shape)
    if isinstance(error, SymbolicError):
        if depends_on_data(*error.sizes):
            raise UnsupportedError(f"{error}, and that depends on the data") from error
        if needed := [size for size in error.sizes or free if size != BATCH and size in free]:
            if needed[0] in error.solution:
                return needed[0], error.solution[needed[0]]
            if error.sizes or BATCH not in free:
                raise request_for_sizes(str(error), needed, shapes) from error
    # Even shapes that clash at every batch but one are right at that one.
    if may_fix_batch and (BATCH in free or isinstance(error, SymbolicError)):
        return BATCH, batch_size
    raise error


def request_for_sizes(reason: str, sizes: list[Symbolic], shapes: Mapping[str, Shape]) -> UsageError:
    """The error that asks for numbers, with the shape of each input that has one of `sizes`."""
    texts = [
        f"{name}={','.join('-1' if dim == BATCH else size_text(dim) for dim in shape)}"
        for name, shape in shapes.items()
        if set(symbols_in(shape)).intersection(sizes)
    ]
    names = listed(map(size_text, sizes))
    return UsageError(f"{reason}. Put a number for {names} in {option('input_shapes')} {' '.join(texts)}")


class RunTimeSizes(Generic[T]):
    """Works sizes out for an exporter, from the values that it has written so far.

    `axis_size` reads one axis of a value. `operations` has "//", "min" and "max" for what it returns.
    """

    def __init__(self, axis_size: Callable[[T, int], Any], operations: Mapping[str, Callable[[Any, Any], Any]]) -> None:
        self._axis_size = axis_size
        self._operations = operations
        self._axes: dict[Symbolic, tuple[T, int]] = {}
        self._multiples: dict[Symbolic, tuple[Symbolic, int, int]] = {}
        self._read: dict[Symbolic, Any] = {}

    def note(self, value: T, shape: Shape) -> None:
        """The first value that has a size is where it is read."""
        for axis, dim in enumerate(shape):
            if isinstance(dim, Symbolic) and dim not in self._axes:
                self._axes[dim] = value, axis
                if form := linear_form(dim):
                    self._multiples.setdefault(form[1], (dim, form[0], form[2]))

    def value_of(self, dim: Dim) -> Any:
        return evaluate(dim, self._known, self._operations)

    def _known(self, dim: Symbolic) -> Any:
        if dim in self._axes:
            if dim not in self._read:
                self._read[dim] = self._axis_size(*self._axes[dim])
            return self._read[dim]
        if dim in self._multiples:
            whole, factor, offset = self._multiples[dim]
            value = self._known(whole) + -offset if offset else self._known(whole)
            return value if factor == 1 else self._operations["//"](value, factor)
        if symbols_in([dim]) == (dim,):
            raise SymbolicError(f"no input tells the size {dim}", [dim])
        return None
