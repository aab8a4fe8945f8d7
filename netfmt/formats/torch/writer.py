"""What rules write with: values that print as source, and the writer that holds the module so far."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from netfmt.formats.torch.members import Layout, Members, Sizes, StateEntry
from netfmt.formats.torch.method import Method
from netfmt.formats.torch.names import Names
from netfmt.formats.torch.syntax import Snippet, call, identifier, literal, shortest, unless
from netfmt.graph.dims import (
    Dim,
    Shape,
    Symbolic,
    depends_on_data,
    is_fixed,
    require_fixed,
    size_of,
    size_text,
    symbols_in,
)
from netfmt.graph.dtypes import BOOL, FLOAT32, INT64, DType
from netfmt.graph.free_sizes import RunTimeSizes
from netfmt.graph.program import Program
from netfmt.graph.rules import RuleBook
from netfmt.graph.variable import Call, Variable

Function = TypeVar("Function", bound=Callable[..., Any])

# A rule takes the Writer and its inputs, and returns an expression, a TorchValue or a list of them.
exports = RuleBook(ignores="inplace seed")
# Where a rule's condition does not hold, the function is decomposed.
CONDITIONS: dict[Callable[..., Any], Callable[[Call], bool]] = {}

_CAST_METHODS = {"bool": "bool", "int32": "int", "int64": "long"}
# A size whose formula is longer than this is read from a tensor that has it.
_LONGEST_SIZE = 24
_FLOAT16_MAX, _FLOAT32_MAX = (float(np.finfo(dtype).max) for dtype in (np.float16, np.float32))
# These follow the dtype of the module, where a narrower one would make them infinite or 0.
_FLOAT32_LIMITS = {float(getattr(np.finfo(np.float32), name)): name for name in ("max", "min", "tiny")}


def only_if(condition: Callable[[Call], bool]) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        CONDITIONS[rule] = condition
        return rule

    return register


@dataclass(eq=False)
class TorchValue:
    """A tensor in `forward`. It prints as its name, and a `source` that is a function writes the code when first asked.

    Attributes:
        dtype: the one that it has in PyTorch. A comparison stays bool, and an index int64, until a float is needed.
        number: what it is filled with, if that is known.
        weight: the weight that it is, if it is one.
        origin: the step that made it of another value, with that value and the step's argument. Rules look through it.
    """

    source: str | Callable[[], object]
    shape: Shape
    dtype: DType
    number: float | None = None
    weight: Layout | None = None
    origin: "tuple[str, TorchValue, Any] | None" = None
    casts: "dict[DType, TorchValue]" = field(default_factory=dict)

    def __str__(self) -> str:
        if isinstance(self.source, str):
            return self.source
        text = str(self.source())
        if self.weight is None and self.number is None:
            self.source = text
        return text

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def before(self, *steps: str) -> "TorchValue":
        """The value that some of these steps made this one of."""
        value = self
        while value.origin and value.origin[0] in steps:
            value = value.origin[1]
        return value


class Size(Snippet):
    """A size that is known at run time."""

    def __add__(self, other: object) -> "Size":
        return Size(f"({self} + {other})")

    def __mul__(self, other: object) -> "Size":
        return Size(f"(-{self})" if other == -1 else f"({self} * {other})")

    __radd__ = __add__
    __rmul__ = __mul__


_SIZE_OPERATIONS: dict[str, Callable[[Any, Any], Size]] = {
    "//": lambda a, b: Size(f"({a} // {b})"),
    "min": lambda a, b: Size(f"min({a}, {b})"),
    "max": lambda a, b: Size(f"max({a}, {b})"),
}


class Module(Protocol):
    """What all methods of the module share."""

    members: Members
    names: Names

    def add_method(
        self, name: str, body: Program, roles: Sequence[str], captured: Sequence[TorchValue]
    ) -> tuple[Snippet, list[TorchValue]]: ...


class Writer:
    """Writes one method. `call` is the one whose rule is running."""

    call: Call

    def __init__(self, module: Module, method: Method) -> None:
        self.module = module
        self.members = module.members
        self.method = method
        self._sizes: RunTimeSizes[TorchValue] = RunTimeSizes(self._read_size, _SIZE_OPERATIONS)
        self._noted: set[Dim] = set()
        self._shifted: dict[Dim, Dim] = {}  # each noted size, by what it is without its constant term
        self._positions: dict[Dim, TorchValue] = {}
        self.values: dict[Variable, TorchValue] = {}  # all that are written so far

    @property
    def shape(self) -> Shape:
        """That of the result."""
        return self.call.outputs[0].shape

    @property
    def dtype(self) -> DType:
        return self.call.outputs[0].dtype

    def value_of(self, x: Variable) -> TorchValue:
        return self.cast(self.values[x], x.dtype)

    def let(
        self, expression: str, shape: Shape | None = None, dtype: DType | None = None, name: str = ""
    ) -> TorchValue:
        """A new value, by default with the shape and dtype of the result."""
        (temporary,) = self.method.assign(expression)
        value = TorchValue(temporary, self.shape if shape is None else shape, self.dtype if dtype is None else dtype)
        if name or value.dtype == BOOL:
            self.method.names[temporary] = name or "mask"
        return value

    def unpack(self, expression: str, dtypes: Sequence[DType], pattern: str = "") -> list[TorchValue]:
        """The values of an expression that gives several. They have the shapes of the results, as far as those go."""
        pattern = pattern or ("({},)" if len(dtypes) == 1 else "")
        shapes = [y.shape for y in self.call.outputs] + [self.shape] * len(dtypes)
        return list(map(TorchValue, self.method.assign(expression, len(dtypes), pattern), shapes, dtypes))

    def call_it(self, value: TorchValue, name: str) -> TorchValue:
        if isinstance(value.source, str):
            self.method.names.setdefault(value.source, name)
        return value

    def note_sizes(self, value: TorchValue, shape: Shape) -> None:
        """A size is read where it first appears, so that it keeps no tensor alive. Unused lines are dropped."""
        if value.weight or value.number is not None or is_fixed(shape):
            return
        for axis, dim in enumerate(shape):
            is_plain = isinstance(dim, Symbolic) and not any(atom.operands for term in dim.terms for atom in term)
            is_plain = is_plain and len(repr(dim)) <= _LONGEST_SIZE
            if isinstance(dim, Symbolic) and not (is_plain and self._noted.issuperset(symbols_in([dim]))):
                self._sizes.note(value, (*[0] * axis, dim))
                self._sizes.value_of(dim)
                self._noted.add(dim)
                self._shifted.setdefault(dim - dim.terms.get((), 0), dim)

    def positions(self, count: Dim) -> TorchValue:
        if count not in self._positions:
            text = call("torch.arange", self.size(count), **self.placement(INT64))
            self._positions[count] = self.let(text, (count,), INT64, "positions")
        return self._positions[count]

    def _read_size(self, value: TorchValue, axis: int) -> Size:
        text = size_text(value.shape[axis])
        name = identifier(text, "size") if text.isidentifier() else "size"
        return Size(str(self.let(f"{value}.shape[{axis}]", (), INT64, name)))

    def size(self, dim: Dim) -> int | Size:
        near = self._shifted.get(dim - dim.terms.get((), 0), dim) if isinstance(dim, Symbolic) else dim
        near = dim if dim in self._noted else near
        size: int | Size = self._sizes.value_of(near)
        return size if near == dim else size + int(dim - near)

    def sizes(self, shape: Sequence[Dim]) -> tuple[int | Size, ...]:
        return tuple(map(self.size, shape))

    def scalar(self, number: float, dtype: DType | None = None) -> Snippet:
        """A number, as an operand of a tensor of `dtype`."""
        dtype = self.dtype if dtype is None else dtype
        if dtype.kind != "f":
            return Snippet(f"({bool(number) if dtype == BOOL else int(number)})")
        if number in _FLOAT32_LIMITS and dtype == FLOAT32:
            return Snippet(f"torch.finfo({self.members.anchor(dtype)}.dtype).{_FLOAT32_LIMITS[number]}")
        return Snippet(f"({literal(float(number) if dtype.itemsize > 4 else shortest(float(number)))})")

    def placement(self, dtype: DType) -> dict[str, object]:
        """The keywords with which a factory such as `torch.arange` follows the module."""
        anchor = self.members.anchor(dtype if dtype.kind == "f" else FLOAT32)
        kind = Snippet(f"{anchor}.dtype") if dtype.kind == "f" else unless(dtype, INT64)
        return {"dtype": kind, "device": Snippet(f"{anchor}.device")}

    def filled(self, shape: Shape, number: float, dtype: DType) -> TorchValue:
        def source() -> TorchValue:
            anchor = self.members.anchor(dtype if dtype.kind == "f" else FLOAT32)
            sizes, kind = self.sizes(shape), None if dtype.kind == "f" else dtype
            if number in (0, 1):
                text = call(f"{anchor}.new_{'ones' if number else 'zeros'}", *sizes or [()], dtype=kind)
            elif dtype.kind == "f" and _FLOAT16_MAX < abs(number) < _FLOAT32_MAX:  # new_full would refuse it in float16
                text = f"{self.filled(shape, 1, dtype)} * {self.scalar(number, dtype)}"
            else:
                text = call(f"{anchor}.new_full", sizes, self.scalar(number, dtype), dtype=kind)
            return self.let(text, shape, dtype)

        return TorchValue(source, shape, dtype, number)

    def weight(self, layout: Layout, dtype: DType) -> TorchValue:
        def source() -> TorchValue:
            kind = "weight" if layout.source in self.members.trainable else "constant"
            key, home = self.members.home(layout, dtype, self.module.names.value(layout.source.name, kind))
            value = TorchValue(f"self.{key}", home.shape, dtype)
            for step, sizes in home.steps_to(layout):
                value = self.reshape(value, sizes) if step == "reshape" else self.permute(value, sizes)
            return value

        return TorchValue(source, layout.shape, dtype, weight=layout)

    def cast(self, x: TorchValue, dtype: DType, lossless: bool = True) -> TorchValue:
        """After a `lossless` cast, a rule that wants an index or a condition can still find the original."""
        x = x.before("cast") if lossless or dtype == BOOL else x
        x = x.before("truncate") if dtype.kind in "iu" else x
        if x.dtype == dtype:
            return x
        if x.number is not None and (lossless or math.isfinite(x.number)):
            return self.filled(x.shape, np.array(x.number).astype(dtype).item(), dtype)

        def source() -> TorchValue:
            if dtype.kind == "f":
                return self.let(f"{x}.to({self.members.anchor(dtype)}.dtype)", x.shape, dtype)
            method = f"{_CAST_METHODS[dtype.name]}()" if dtype.name in _CAST_METHODS else f"to({literal(dtype)})"
            return self.let(f"{x}.{method}", x.shape, dtype)

        if not lossless:
            return TorchValue(source, x.shape, dtype, origin=("narrow", x, None))
        return x.casts.setdefault(dtype, TorchValue(source, x.shape, dtype, origin=("cast", x, None)))

    def index(self, x: TorchValue) -> TorchValue:
        x = x.before("cast")
        return self.cast(x, INT64, lossless=x.dtype.kind != "f")

    def truth(self, x: TorchValue) -> TorchValue:
        return self.cast(x, BOOL, lossless=False)

    def reshape(self, x: TorchValue, shape: Sequence[Dim]) -> TorchValue:
        shape = tuple(shape)
        if shape == x.shape:
            return x
        if x.origin and x.origin[0] == "cast":
            return self.cast(self.reshape(x.origin[1], shape), x.dtype)
        x = x.before("reshape")
        if shape == x.shape:
            return x
        if x.weight and is_fixed(shape):
            y = self.weight(x.weight.reshape(require_fixed(shape)), x.dtype)
        elif x.number is not None:
            return self.filled(shape, x.number, x.dtype)
        else:
            y = self.let(self._indexed(x, shape) or self._reshaped(x, shape), shape, x.dtype)
        y.origin = "reshape", x, None
        return y

    def _indexed(self, x: TorchValue, shape: Shape) -> str:
        """`x[:, 0]`, where a slice of one element is followed by the reshape that drops its axis."""
        if not x.origin or x.origin[0] != "slice":
            return ""
        _, whole, keys = x.origin
        single = [axis for axis, key in keys.items() if x.shape[axis] == 1 and ":" in key and key.count(":") == 1]
        if not single or tuple(dim for axis, dim in enumerate(x.shape) if axis not in single) != shape:
            return ""
        return subscript(whole, keys | {axis: keys[axis].partition(":")[0] or "0" for axis in single})

    def _reshaped(self, x: TorchValue, shape: Shape) -> str:
        """Methods that name axes come first: they read well, and need no sizes."""
        old, new, first = list(x.shape), list(shape), 0
        while old and new and old[0] == new[0]:
            old, new, first = old[1:], new[1:], first + 1
        while old and new and old[-1] == new[-1]:
            old, new = old[:-1], new[:-1]
        if (old, new) in (([], [1]), ([1], [])):
            return f"{x}.{'unsqueeze' if new else 'squeeze'}({first})"
        if (len(new) == 1 and len(old) > 1) or (not new and first and set(old) == {1}):
            start, last = first if new else first - 1, first + len(old) - 1
            return call(f"{x}.flatten", *([start, last] if last < x.ndim - 1 else [start] if start else []))
        if len(old) == 1 and len(new) > 1 and x.ndim > 1:
            return call(f"{x}.unflatten", first, self._sizes_to_fill(new))
        return call(f"{x}.reshape", *self._sizes_to_fill(shape) or [()])

    def _sizes_to_fill(self, shape: Sequence[Dim]) -> tuple[int | Size, ...]:
        """With -1 for the free size that would take the longest to say."""
        free = [axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic)]
        open_axis = max(free, key=lambda axis: (depends_on_data(shape[axis]), len(repr(shape[axis]))), default=None)
        rest = size_of(dim for axis, dim in enumerate(shape) if axis != open_axis)
        if rest == 0 or depends_on_data(rest):
            open_axis = None
        return tuple(-1 if axis == open_axis else self.size(dim) for axis, dim in enumerate(shape))

    def permute(self, x: TorchValue, order: Sequence[int]) -> TorchValue:
        order = tuple(order)
        if x.origin and x.origin[0] == "cast":
            return self.cast(self.permute(x.origin[1], order), x.dtype)
        if x.origin and x.origin[0] == "permute":
            _, x, earlier = x.origin
            order = tuple(earlier[axis] for axis in order)
        shape, moved = tuple(x.shape[axis] for axis in order), [at for at, axis in enumerate(order) if at != axis]
        if not moved:
            return x
        if x.weight:
            return self.weight(x.weight.permute(order), x.dtype)
        if x.number is not None:
            return self.filled(shape, x.number, x.dtype)
        text = f"{x}.T" if x.ndim == 2 else call(f"{x}.transpose", *moved) if len(moved) == 2 else ""
        y = self.let(text or call(f"{x}.permute", *order), shape, x.dtype)
        y.origin = "permute", x, order
        return y

    def move_axis(self, x: TorchValue, source: int, destination: int) -> TorchValue:
        order = list(range(x.ndim))
        order.insert(destination % x.ndim, order.pop(source))
        return self.permute(x, order)

    def operands(self, *values: TorchValue, numbers: Sequence[int] = ()) -> list[TorchValue | Snippet]:
        """The values without the steps that broadcasting takes by itself. Those at `numbers` may become numbers."""
        shapes = [x.shape for x in values]
        plain: list[TorchValue | Snippet] = list(values)
        for at, x in reversed(list(enumerate(values))):
            has_tensor = any(isinstance(other, TorchValue) for other in plain[:at] + plain[at + 1 :])
            if at in numbers and x.number is not None and has_tensor and self._fill([*shapes[:at], *shapes[at + 1 :]]):
                plain[at], shapes[at] = self.scalar(x.number, x.dtype), ()
                continue
            for smaller in self._unbroadcast(x):
                if self._fill([*shapes[:at], smaller.shape, *shapes[at + 1 :]]):
                    plain[at], shapes[at] = smaller, smaller.shape
        return plain

    def _unbroadcast(self, x: TorchValue) -> list[TorchValue]:
        """The smaller and smaller values that broadcast to `x`."""
        if not x.origin:
            return []
        step, source, _ = x.origin
        if step == "cast":
            return [self.cast(smaller, x.dtype) for smaller in self._unbroadcast(source)]
        is_padded = step == "reshape" and (1,) * (x.ndim - source.ndim) + source.shape == x.shape
        return [source, *self._unbroadcast(source)] if step == "expand" or is_padded else []

    def _fill(self, shapes: Sequence[Shape]) -> bool:
        """Whether operands of these shapes broadcast to the whole result."""
        return max(map(len, shapes)) == len(self.shape) and all(
            dim == 1 or any(len(shape) >= -axis and shape[axis] != 1 for shape in shapes)
            for axis, dim in enumerate(self.shape, -len(self.shape))
        )

    def layer(
        self,
        constructor: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
        parameters: Mapping[str, TorchValue | StateEntry | None],
        buffers: Mapping[str, TorchValue | StateEntry | None] | None = None,
    ) -> str | None:
        """`self.NAME` for an nn layer that holds these weights. None if they are computed, or cannot be its own."""
        given = [{slot: x for slot, x in (part or {}).items() if x is not None} for part in (parameters, buffers)]
        values = [x for part in given for x in part.values() if isinstance(x, TorchValue)]
        if any(x.weight is None and (x.number is None or not is_fixed(x.shape)) for x in values):
            return None
        dtype = next((x.dtype for part in given for x in part.values()), FLOAT32)
        sources = [x.weight.source for x in values if x.weight]
        sources += [source for x in given[0].values() if isinstance(x, StateEntry) for source in x.sources]
        if dtype.kind != "f" or (values and not any(x.name or x.need_grad for x in sources)):
            return None
        own = [] if any(map(self.members.has_home, sources)) else sources
        kind = constructor.removeprefix("nn.").removesuffix("1d").removesuffix("2d").removesuffix("3d")
        name = self.members.layer(
            self.module.names.layer(self.call, own, identifier(kind, "layer")),
            call(constructor, *arguments, **keywords, dtype=unless(dtype, FLOAT32)),
            dtype,
            *({slot: _tensor_of(x) for slot, x in part.items()} for part in given),
        )
        return name and f"self.{name}"


def _tensor_of(x: TorchValue | StateEntry) -> Layout | StateEntry:
    if isinstance(x, StateEntry):
        return x
    return x.weight or StateEntry.filled(require_fixed(x.shape), x.dtype, x.number or 0)


def subscript(x: TorchValue, keys: Mapping[int, str]) -> str:
    """`x[:, 1:]`, from the keys of some axes."""
    first, last = min(keys), max(keys)
    texts = [keys.get(axis, ":") for axis in range(last + 1)]
    if first > 1 and last == x.ndim - 1:
        texts[:first] = ["..."]
    return f"{x}[{', '.join(texts)}]"


def dims(axes: Sizes) -> int | Sizes:
    """The `dim` argument of a reduction."""
    return axes[0] if len(axes) == 1 else axes
