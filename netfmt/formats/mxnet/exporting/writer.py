"""What an export rule writes with: values that know their nnabla shape, and the nodes that compute them."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.layout import Layout, Step
from netfmt.formats.mxnet.records import DTYPES
from netfmt.graph.dims import Dim, Shape, Symbolic, SymbolicError, require_fixed, size_of
from netfmt.graph.dtypes import BOOL, FLOAT32, DType
from netfmt.graph.free_sizes import RunTimeSizes
from netfmt.graph.rules import RuleBook
from netfmt.graph.variable import Variable

# A call that has channel_last set never reaches a rule.
exports = RuleBook(ignores="inplace channel_last")

Sizes = tuple[int, ...]

VARIABLE = "null"
KERNEL_RANK = 5  # the most axes that MXNet's broadcasts, reductions and slices are compiled for
LAYOUT_RANK = 6  # the same for its transpose, and for oneDNN's arrays

_SMALLEST_NORMAL = 2.0**-126  # of float32
_READ_AS_DOUBLE = ("scalar", "constant_value")


@dataclass(eq=False)
class DraftNode:
    """`name` is the name that it would like. Its final one is unique. It `varies` if it depends on an input."""

    op: str
    inputs: list[tuple["DraftNode", int]] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    outputs: int = 1
    varies: bool = False


class StoredArray(NamedTuple):
    """One array of the checkpoint."""

    parameter: Variable
    layout: Layout
    node: DraftNode


@dataclass(frozen=True, eq=False)
class MxnetValue:
    """An output of a node, or a parameter that `steps` have rearranged. MXNet holds a scalar with shape (1,)."""

    op: "SymbolWriter"
    shape: Shape
    source: DraftNode | Variable
    index: int = 0
    steps: tuple[Step, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def varies(self) -> bool:
        return isinstance(self.source, DraftNode) and self.source.varies

    def reshape(self, shape: Sequence[Dim]) -> "MxnetValue":
        shape = tuple(shape)
        if isinstance(self.source, Variable) or (shape or (1,)) == (self.shape or (1,)):
            return dataclasses.replace(self, shape=shape)
        # oneDNN takes on a reshape from 4 axes or fewer, even to more than it can hold.
        x = self.reshape((1, 1, 1, 1, size_of(shape))) if self.ndim <= 4 and len(shape) > LAYOUT_RANK else self
        if (sizes := _reshape_codes(x.shape, shape or (1,))) is not None:
            return self.op.Reshape(x, shape=sizes, gives=shape)
        if (sizes := _reshape_codes(x.shape[::-1], shape[::-1])) is not None:
            return self.op.Reshape(x, shape=sizes[::-1], reverse=True, gives=shape)
        return self.op.reshape_like(x, self.op.full(shape, 0), gives=shape)

    def transpose(self, order: Sequence[int]) -> "MxnetValue":
        shape = tuple(self.shape[axis] for axis in order)
        if list(order) == sorted(order):
            return self
        if isinstance(self.source, Variable):
            return dataclasses.replace(
                self, shape=shape, steps=(*self.steps, Step(require_fixed(self.shape), tuple(order)))
            )
        if self.ndim <= LAYOUT_RANK:
            return self.op.transpose(self, axes=order, gives=shape)
        x, axes = self, list(range(self.ndim))
        for target, axis in enumerate(order):
            if (at := axes.index(axis)) != target:
                axes[at], axes[target] = axes[target], axis
                x = self.op.SwapAxis(x, dim1=target, dim2=at, gives=[self.shape[a] for a in axes])
        return x

    def flat(self) -> "MxnetValue":
        return self.reshape((size_of(self.shape),))

    def resized(self, axis: int, size: Dim) -> Shape:
        """The shape with another size on one axis."""
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def cut(self, axis: int, start: int, stop: int) -> "MxnetValue":
        if (start, stop) == (0, self.shape[axis]):
            return self
        return self.op.slice_axis(self, axis=axis, begin=start, end=stop, gives=self.resized(axis, stop - start))

    def expand(self, shape: Sequence[Dim]) -> "MxnetValue":
        """Broadcast to a shape of the same rank."""
        x = self
        for axis, size in enumerate(shape):
            if x.shape[axis] == size:
                continue
            if isinstance(size, Symbolic):
                zeros = self.op.zeros_of_length(size)
                x = self.op.broadcast_like(x, zeros, lhs_axes=[axis], rhs_axes=[0], gives=x.resized(axis, size))
            else:
                x = self.op.broadcast_axis(x, axis=axis, size=size, gives=x.resized(axis, size))
        return x

    def __add__(self, other: "MxnetValue | float") -> "MxnetValue":
        if isinstance(other, MxnetValue):
            return self.op.binary("broadcast_add", self, other)
        return self.op("_plus_scalar", self, scalar=other) if other else self

    def __mul__(self, other: "MxnetValue | float") -> "MxnetValue":
        if isinstance(other, MxnetValue):
            return self.op.binary("broadcast_mul", self, other)
        return self if other == 1 else self.op("_mul_scalar", self, scalar=other)

    def __sub__(self, other: "MxnetValue") -> "MxnetValue":
        return self.op.binary("broadcast_sub", self, other)


@dataclass(frozen=True)
class _Length:
    """A size at run time. MXNet takes no shape as a value, so it is the length of a vector of zeros."""

    zeros: MxnetValue

    @property
    def size(self) -> Dim:
        return self.zeros.shape[0]

    def __add__(self, other: "_Length | int") -> "_Length":
        op = self.zeros.op
        if isinstance(other, int) and other < 0:
            return _Length(op.slice_axis(self.zeros, axis=0, begin=-other, end=None, gives=[self.size + other]))
        more = op.full((other,), 0) if isinstance(other, int) else other.zeros
        return _Length(op.Concat(self.zeros, more, dim=0, num_args=2, gives=[self.size + more.shape[0]]))

    def __mul__(self, other: "_Length | int") -> "_Length":
        if isinstance(other, _Length):
            return _Length((self.zeros.reshape((self.size, 1)) + other.zeros.reshape((1, other.size))).flat())
        if other < 0:
            self.refuse()
        return _Length(self.zeros.op.tile(self.zeros, reps=[other], gives=[self.size * other]))

    def __floordiv__(self, other: "_Length | int") -> "_Length":
        if isinstance(other, _Length):
            self.refuse()
        every = {"begin": [other - 1], "end": [None], "step": [other]}
        return _Length(self.zeros.op.slice(self.zeros, **every, gives=[self.size // other]))

    def refuse(self, *_: object) -> NoReturn:
        raise SymbolicError(f"MXNet cannot work out a size from {self.size}", [self.size])


class SymbolWriter:
    """Collects nodes. `op.relu(x)` and `op("relu", x)` are the same.

    While a rule runs, `result` is the shape of its function's first output.
    """

    def __init__(self, training: bool) -> None:
        self.training = training
        self.result: Shape = ()
        self.inputs: list[MxnetValue] = []
        self.nodes: list[DraftNode] = []
        self.stored: list[StoredArray] = []
        self.states: set[DraftNode] = set()
        self._homes: dict[Variable, StoredArray] = {}
        self.sizes = RunTimeSizes[MxnetValue](
            self._length_of_axis, {"//": _Length.__floordiv__, "min": _Length.refuse, "max": _Length.refuse}
        )

    def __call__(
        self, operator: str, /, *inputs: MxnetValue | None, gives: Sequence[Dim] | None = None, **attributes: Any
    ) -> MxnetValue:
        """Add a node. `gives` is the shape of its output, if that is not the shape of its first input."""
        present = [x for x in inputs if x is not None]
        return self.several(operator, present, [present[0].shape if gives is None else tuple(gives)], **attributes)[0]

    def __getattr__(self, operator: str) -> Callable[..., MxnetValue]:
        return lambda *inputs, **attributes: self(operator, *inputs, **attributes)

    def several(
        self, operator: str, inputs: Sequence[MxnetValue], shapes: Sequence[Shape], **attributes: Any
    ) -> list[MxnetValue]:
        """Add a node that has an output for each of `shapes`."""
        for name, value in attributes.items():
            if isinstance(value, float) and 0 < abs(value) < _SMALLEST_NORMAL and name not in _READ_AS_DOUBLE:
                raise UnsupportedError(f"MXNet cannot read a {name} as small as {value:g}")
        varies = operator.startswith("_random") or any(x.varies for x in inputs)
        node = DraftNode(operator, [self.entry(x) for x in inputs], attributes, outputs=len(shapes), varies=varies)
        self.nodes.append(node)
        return [MxnetValue(self, shape, node, index) for index, shape in enumerate(shapes)]

    def input(self, name: str, shape: Shape, dtype: DType = FLOAT32) -> MxnetValue:
        sizes = [0 if isinstance(dim, Symbolic) else dim for dim in shape or (1,)]
        node = DraftNode(VARIABLE, [], {"__shape__": sizes, "__dtype__": DTYPES.index(dtype.name)}, name, varies=True)
        self.inputs.append(MxnetValue(self, shape, node))
        self.sizes.note(self.inputs[-1], shape)
        return self.inputs[-1]

    def entry(self, x: MxnetValue) -> tuple[DraftNode, int]:
        """A parameter is stored once, laid out for its first use. Any other layout is computed from that one."""
        if isinstance(x.source, DraftNode):
            return x.source, x.index
        home = self._homes.get(x.source) or self._homes.setdefault(x.source, self._store(x.source, x))
        stored, wanted = MxnetValue(self, home.layout.mxnet_shape, home.node), _layout(x.source, x)
        if home.layout.steps == wanted.steps:
            return self.entry(stored.reshape(wanted.mxnet_shape))
        return self.entry(wanted.to_mxnet(home.layout.to_nnabla(stored)))

    def state(self, x: MxnetValue) -> MxnetValue:
        """A parameter as an auxiliary state, which an operator must read with nothing in between."""
        if not isinstance(x.source, Variable):
            raise UnsupportedError("its running statistics are not parameters")
        node, _ = self.entry(x)
        if node.op != VARIABLE:
            if self.training:
                raise UnsupportedError("its running statistics are also used in another shape")
            node = self._store(x.source, x).node
        self.states.add(node)
        return MxnetValue(self, x.shape, node)

    def _store(self, parameter: Variable, x: MxnetValue) -> StoredArray:
        layout = _layout(parameter, x)
        frozen = {} if parameter.need_grad else {"__lr_mult__": 0, "__wd_mult__": 0}
        attributes = {
            "__shape__": layout.mxnet_shape,
            "__dtype__": DTYPES.index(held_as(parameter.dtype).name),
            **frozen,
        }
        self.stored.append(StoredArray(parameter, layout, DraftNode(VARIABLE, [], attributes, parameter.name)))
        return self.stored[-1]

    def table(self, values: Any) -> MxnetValue:
        parameter = Variable.from_numpy_array(values)
        return MxnetValue(self, parameter.shape, parameter)

    def full(self, shape: Shape, value: float) -> MxnetValue:
        sizes = [1 if isinstance(dim, Symbolic) else dim for dim in shape]
        return (self("_zeros", shape=sizes or (1,), dtype="float32", gives=sizes) + value).expand(shape)

    def zeros_of_length(self, size: Symbolic) -> MxnetValue:
        length: _Length = self.sizes.value_of(size)
        return length.zeros

    def _length_of_axis(self, x: MxnetValue, axis: int) -> "_Length":
        for other in range(x.ndim):
            x = x if other == axis else x.cut(other, 0, 1)
        return _Length(self.Cast(self.zeros_like(x), dtype="float32").flat())

    def binary(self, operator: str, a: MxnetValue, b: MxnetValue) -> MxnetValue:
        shape = tuple(m if n == 1 else n for n, m in zip(a.shape, b.shape))
        if len(shape) > KERNEL_RANK:
            a, b = a.expand(shape), b.expand(shape)
        if a.shape == b.shape and operator in ("broadcast_add", "broadcast_sub", "broadcast_mul", "broadcast_div"):
            operator = operator.replace("broadcast", "elemwise")
        return self(operator, a, b, gives=shape)


def _layout(parameter: Variable, x: MxnetValue) -> Layout:
    return Layout(require_fixed(parameter.shape), x.steps, require_fixed(x.shape) or (1,))


def _reshape_codes(source: Shape, shape: Shape) -> list[int] | None:
    """The shape in MXNet's terms, where 0 keeps an axis and one -1 takes the rest. None if those cannot say it."""
    free = [axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic)]
    kept = [axis for axis in free if len(free) > 1 and source[axis : axis + 1] == (shape[axis],)]
    if len(free) - len(kept) > 1:
        return None
    return [0 if axis in kept else -1 if axis in free else int(dim) for axis, dim in enumerate(shape)]


def held_as(dtype: DType) -> DType:
    """Few of MXNet's operators take bools, so inside a symbol those are float32."""
    return FLOAT32 if dtype == BOOL else dtype
