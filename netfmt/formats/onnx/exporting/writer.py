"""Collects ONNX nodes as rules ask for them: `op.Softplus(x * beta) / beta`."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.folding import folded
from netfmt.formats.onnx.exporting.signatures import ORDERING, SELECTING, Signature, signature_of
from netfmt.graph.dims import Dim, Shape, Symbolic, depends_on_data, is_fixed, size_of, symbols_in
from netfmt.graph.dtypes import FLOAT32, INT64, DType, is_exact_cast
from netfmt.graph.free_sizes import RunTimeSizes
from netfmt.graph.passes.constants import ConstantFolder
from netfmt.graph.rules import RuleBook
from netfmt.graph.variable import Call, Variable
from netfmt.model.tensors import Tensor, array_of

exports = RuleBook(ignores="inplace")

# For a rule that suits only some calls: whether it suits this one at this opset. The others are decomposed.
NATIVE_IF: dict[str, Callable[[Call, int], bool]] = {}


class OnnxValue:
    """A tensor in the graph. Arithmetic, comparisons, `&`, `|` and `~` add nodes. `==` is identity.

    Attributes:
        tensor: the values, if they are known ahead of time.
        exact: the tensor of another type that this was cast from with no value changed, if there is one.
        node: the node that computes it, unless it is an input or a constant.
        name: the name that it would like to have in the file.
    """

    __slots__ = ("dtype", "exact", "known_shape", "name", "node", "op", "tensor")
    __array_ufunc__ = None  # so that an array on the left leaves the operation to us

    def __init__(self, op: "OnnxWriter", dtype: DTypeLike, shape: Shape | None = None, name: str = "") -> None:
        self.op = op
        self.dtype = np.dtype(dtype)
        self.known_shape = shape
        self.name = name
        self.tensor: Tensor | None = None
        self.exact: OnnxValue | None = None
        self.node: OnnxNode | None = None

    @property
    def shape(self) -> Shape:
        """Known for a rule's inputs, for constants, and for what is reshaped, transposed or cast from them."""
        assert self.known_shape is not None
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def number(self) -> float | None:
        """The value of a constant that has one element."""
        return None if self.tensor is None or self.tensor.size != 1 else array_of(self.tensor).item()

    def astype(self, dtype: DTypeLike, lossless: bool = False) -> "OnnxValue":
        return self.op.cast(self, dtype, lossless)

    def reshape(self, shape: Shape) -> "OnnxValue":
        return self.op.reshape(self, shape)

    def transpose(self, axes: Sequence[int]) -> "OnnxValue":
        if list(axes) == sorted(axes):
            return self
        result = self.op.Transpose(self, perm=tuple(axes))
        if self.known_shape is not None:
            result.known_shape = tuple(self.shape[axis] for axis in axes)
        return result

    def _if_neutral(self, other: Any, neutral: int, commutes: bool = False) -> "OnnxValue | None":
        """The operand that stays as it is. ONNX Runtime breaks a graph as it removes two such nodes in a row."""
        if not isinstance(other, OnnxValue):
            return self if isinstance(other, int | float) and other == neutral else None
        if other.number == neutral and other.ndim <= len(self.known_shape or ()):
            return self
        return other._if_neutral(self, neutral) if commutes else None

    def __add__(self, other: Any) -> "OnnxValue":
        return self._if_neutral(other, 0, commutes=True) or self.op.Add(self, other)

    def __sub__(self, other: Any) -> "OnnxValue":
        return self._if_neutral(other, 0) or self.op.Sub(self, other)

    def __mul__(self, other: Any) -> "OnnxValue":
        return self._if_neutral(other, 1, commutes=True) or self.op.Mul(self, other)

    def __truediv__(self, other: Any) -> "OnnxValue":
        return self._if_neutral(other, 1) or self.op.Div(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> "OnnxValue":
        return self.op.Sub(other, self)

    def __rtruediv__(self, other: Any) -> "OnnxValue":
        return self.op.Div(other, self)

    def __neg__(self) -> "OnnxValue":
        return self.op.Neg(self)

    def __abs__(self) -> "OnnxValue":
        return self.op.Abs(self)

    def __lt__(self, other: Any) -> "OnnxValue":
        return self.op.Less(self, other)

    def __gt__(self, other: Any) -> "OnnxValue":
        return self.op.Greater(self, other)

    def __le__(self, other: Any) -> "OnnxValue":
        if self.op.opset >= 12:
            return self.op.LessOrEqual(self, other)
        return self.op.Or(self < other, self.op.Equal(self, other))

    def __ge__(self, other: Any) -> "OnnxValue":
        if self.op.opset >= 12:
            return self.op.GreaterOrEqual(self, other)
        return self.op.Or(self > other, self.op.Equal(self, other))

    def __and__(self, other: Any) -> "OnnxValue":
        return self.op.And(self, other)

    def __or__(self, other: Any) -> "OnnxValue":
        return self.op.Or(self, other)

    def __invert__(self) -> "OnnxValue":
        return self.op.Not(self)


@dataclass(slots=True, eq=False)
class OnnxNode:
    """One ONNX operator. `scope` is the name of the function that it is a part of."""

    type: str
    inputs: Sequence[OnnxValue | None]
    outputs: Sequence[OnnxValue]
    attributes: Mapping[str, Any]
    scope: str


@dataclass(eq=False, repr=False)
class Subgraph:
    """The body of a Loop, or a branch of an If. Its nodes may read any value of the graphs around it."""

    inputs: Sequence[OnnxValue]
    nodes: Sequence[OnnxNode]
    outputs: Sequence[OnnxValue]


# These only move values about, so they can move the `exact` ones behind them too.
_MOVES = {"Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_RESHAPES = {"Reshape", "Squeeze", "Unsqueeze"}
_DEFAULT_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float32"}


class OnnxWriter:
    """Any ONNX operator is a method, with inputs by position and attributes by keyword.

    Numbers, lists, arrays and free sizes become tensors of the type that the operator needs. A keyword that the opset
    has as an input goes there. A node whose inputs are all constant is computed at once, and one for a type that ONNX
    Runtime lacks is computed in a wider type.

    Attributes:
        call: the call that is being written.
        scope: the name that its nodes go by.
        operands: its inputs, where free sizes are read by preference.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[OnnxNode] = []
        self.parameters: dict[Variable, OnnxValue] = {}
        self.call = Call("", (), {}, "")
        self.scope = ""
        self.operands: Sequence[OnnxValue | None] = ()
        self._size_sources: list[tuple[OnnxValue, Shape]] = []
        self._sizes = self._run_time_sizes()
        self._folder = ConstantFolder()
        self._constants: dict[Hashable, OnnxValue] = {}
        self._folds: dict[Hashable, Sequence[OnnxValue]] = {}
        # Casts and sizes, each written once. What a subgraph adds here is forgotten at its end.
        self._shared: MutableMapping[Hashable, OnnxValue] = {}

    @property
    def result_shape(self) -> Shape:
        """That of the call's first output."""
        return self.call.outputs[0].shape

    def __getattr__(self, op_type: str) -> Callable[..., OnnxValue]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **keywords: self.several(op_type, 1, *operands, **keywords)[0]

    def several(
        self, op_type: str, count: int, *operands: Any, dtypes: Any = (), **keywords: Any
    ) -> Sequence[OnnxValue]:
        """The first `count` outputs of an operator. Give their `dtypes` for Loop and If."""
        signature = signature_of(op_type, self.opset)
        given, attributes = signature.arranged(operands, keywords)
        types = {signature.input_type(at): x.dtype for at, x in enumerate(given) if isinstance(x, OnnxValue)}
        if signature.data in types and types[signature.data] not in signature.runnable:
            return self._in_carrier(signature, count, given, attributes, types)
        inputs = [self._operand(operand, signature, at, types) for at, operand in enumerate(given)]
        dtypes = dtypes or [_output_dtype(signature, at, types, attributes) for at in range(count)]
        return self._add(
            OnnxNode(op_type, inputs, [OnnxValue(self, dtype) for dtype in dtypes], attributes, self.scope)
        )

    def _operand(self, operand: Any, signature: Signature, position: int, types: dict[str, DType]) -> OnnxValue | None:
        if operand is None:
            return None
        variable = signature.input_type(position)
        if signature.is_mixed:
            return operand if isinstance(operand, OnnxValue) else self.constant(operand)
        value = operand if isinstance(operand, OnnxValue) else self.constant(operand, types.get(variable))
        if types.setdefault(variable, value.dtype) != value.dtype:
            raise UnsupportedError(f"{signature.schema.name} cannot mix {types[variable]} and {value.dtype}")
        if value.dtype not in signature.allowed[variable]:
            raise UnsupportedError(f"{signature.schema.name} takes no {value.dtype} at opset {self.opset}")
        return value

    def _in_carrier(
        self, signature: Signature, count: int, operands: list[Any], attributes: dict[str, Any], types: dict[str, DType]
    ) -> Sequence[OnnxValue]:
        """Compute in another type, and cast back. uint64 keeps its order as int64 with the top bit flipped."""
        op_type, dtype = signature.schema.name, types[signature.data]
        carrier = signature.carrier(dtype)
        flip = np.iinfo(INT64).min if dtype == np.uint64 and op_type in ORDERING else 0
        is_lossless = op_type in SELECTING and is_exact_cast(dtype, carrier)

        def flipped(x: OnnxValue) -> OnnxValue:
            return x + flip if flip else x

        def carried(x: Any, variable: str) -> Any:
            if x is not None and not isinstance(x, OnnxValue) and variable == signature.data and dtype.kind != "f":
                x = self.constant(x, dtype)
            is_data = isinstance(x, OnnxValue) and x.dtype == dtype and carrier in signature.allowed[variable]
            return flipped(x.astype(carrier)) if is_data else x

        inputs = [carried(x, signature.input_type(at)) for at, x in enumerate(operands)]
        return [
            y if y.dtype == _output_dtype(signature, at, types, attributes) else flipped(y).astype(dtype, is_lossless)
            for at, y in enumerate(self.several(op_type, count, *inputs, **attributes))
        ]

    def _add(self, node: OnnxNode) -> Sequence[OnnxValue]:
        is_constant = all(x is None or x.tensor is not None for x in node.inputs)
        outputs = (is_constant and self._folded(node)) or self._append(node)
        if node.type in _MOVES and node.inputs[0] and node.inputs[0].exact:
            self._move_exact(node, outputs)
        return outputs

    def _folded(self, node: OnnxNode) -> Sequence[OnnxValue]:
        """An unrolled loop asks for the same work on the same weight at every step, so results are kept."""
        key = (node.type, *node.inputs, len(node.outputs), repr(node.attributes))
        if key not in self._folds:
            tensors = [x.tensor if x else None for x in node.inputs]
            dtypes = [y.dtype for y in node.outputs]
            results = folded(self._folder, self.opset, node.type, tensors, node.attributes, dtypes)
            name = node.inputs[0].name if node.type in ("Cast", "Reshape") and node.inputs[0] else ""
            self._folds[key] = [self.stored(tensor, name) for tensor in results]
        return self._folds[key]

    def _move_exact(self, node: OnnxNode, outputs: Sequence[OnnxValue]) -> None:
        """Write the node again for the values that its inputs were cast from. The copy that goes unused is dropped."""
        count = len(node.inputs) if node.type == "Concat" else 1
        sources = [x.exact for x in node.inputs[:count] if x and x.exact]
        if len(sources) == count and len({x.dtype for x in sources}) == 1:
            moved = self.several(node.type, len(outputs), *sources, *node.inputs[count:], **node.attributes)
            for value, exact in zip(outputs, moved):
                if (value.tensor is None) == (exact.tensor is None):
                    value.exact = exact

    def input(self, dtype: DTypeLike, shape: Shape | None, name: str = "") -> OnnxValue:
        """An input of the graph that is being written."""
        value = OnnxValue(self, dtype, shape, name)
        self.note_sizes(value, shape or ())
        return value

    def subgraph(
        self, inputs: Iterable[tuple[DTypeLike, Shape | None]], build: Callable[..., Sequence[OnnxValue]]
    ) -> Subgraph:
        """A graph to give as an attribute. `build` takes a value for each (dtype, shape), and returns the outputs."""
        outer = dict(vars(self))
        self.nodes, self._shared, self._size_sources = [], ChainMap({}, self._shared), list(self._size_sources)
        self._sizes = self._run_time_sizes()
        try:
            ports = [self.input(dtype, shape) for dtype, shape in inputs]
            outputs = [self.copy(y) for y in build(*ports)]
            return Subgraph(ports, self.nodes, outputs)
        finally:
            vars(self).update(outer)

    def copy(self, x: OnnxValue) -> OnnxValue:
        """The result of an Identity node, even of a constant: a graph's output needs a node of its own."""
        (y,) = self.verbatim("Identity", [x], {}, [x.dtype])
        y.known_shape = x.known_shape
        return y

    def verbatim(
        self, op_type: str, inputs: Sequence[OnnxValue | None], attributes: Mapping[str, Any], dtypes: Iterable[DType]
    ) -> Sequence[OnnxValue]:
        """The outputs of exactly this node, with nothing folded or cast."""
        return self._append(
            OnnxNode(op_type, inputs, [OnnxValue(self, dtype) for dtype in dtypes], attributes, self.scope)
        )

    def _append(self, node: OnnxNode) -> Sequence[OnnxValue]:
        self.nodes.append(node)
        for value in node.outputs:
            value.node = node
        return node.outputs

    def stored(self, tensor: Tensor, name: str = "") -> OnnxValue:
        value = OnnxValue(self, tensor.dtype, tensor.shape, name)
        value.tensor = tensor
        return value

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> OnnxValue:
        """By default floats are float32 and integers are int64. Free sizes, alone or in a list, are worked out."""
        if isinstance(data, Symbolic):
            return self.reshape(self._size_in_list(data), ()).astype(INT64 if dtype is None else dtype)
        if isinstance(data, tuple | list) and not is_fixed(data):
            pieces = tuple(self._size_in_list(x) if isinstance(x, Symbolic) else self.constant([x]) for x in data)
            if pieces not in self._shared:
                self._shared[pieces] = self.Concat(*pieces, axis=0) if len(pieces) > 1 else pieces[0]
            return self._shared[pieces].astype(INT64 if dtype is None else dtype)
        array = np.asarray(data)
        kind = array.dtype.kind if array.size or isinstance(data, np.ndarray) else "i"  # [] is a scalar's shape
        with np.errstate(over="ignore"):
            array = array.astype(_DEFAULT_DTYPES[kind] if dtype is None else dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.stored(array)
        return self._constants[key]

    def note_sizes(self, value: OnnxValue, shape: Shape) -> None:
        """Make a value the place to read those of its sizes that no earlier one tells."""
        self._size_sources.append((value, shape))
        self._sizes.note(value, shape)

    def _run_time_sizes(self) -> RunTimeSizes[OnnxValue]:
        def extreme(op_type: str) -> Callable[[Any, Any], OnnxValue]:
            return lambda a, b: self.extreme(op_type, a, b)

        sizes = RunTimeSizes(self._axis_size, {"//": self.Div, "min": extreme("Min"), "max": extreme("Max")})
        for value, shape in self._size_sources:
            sizes.note(value, shape)
        return sizes

    def _size_in_list(self, dim: Symbolic) -> OnnxValue:
        """A derived size comes from an operand that has it, or else by arithmetic on the inputs' sizes.

        To read it from any other value would give that one a second reader, which keeps a runtime from fusing it.
        """
        if symbols_in([dim]) != (dim,):
            for x in self.operands:
                if x and x.known_shape and dim in x.known_shape:
                    return self._axis_size(x, x.known_shape.index(dim))
        if dim not in self._shared:
            self._shared[dim] = self._sizes.value_of(dim)
        return self._shared[dim]

    def _axis_size(self, x: OnnxValue, axis: int) -> OnnxValue:
        x = x.exact or x
        if (x, "Shape") not in self._shared:
            self._shared[x, "Shape"] = self.Shape(x)
        if (x, "Shape", axis) not in self._shared:
            self._shared[x, "Shape", axis] = self.Gather(self._shared[x, "Shape"], [axis])
        return self._shared[x, "Shape", axis]

    def size(self, x: OnnxValue, axis: int) -> Dim | OnnxValue:
        """The size of an axis, as something that an operator takes for a number."""
        return self.Gather(self.Shape(x), axis) if depends_on_data(x.shape[axis]) else x.shape[axis]

    def shape(self, x: OnnxValue) -> Shape | OnnxValue:
        return x.shape if is_fixed(x.shape) else self.Shape(x.exact or x)

    def extreme(self, op_type: str, a: Any, b: Any) -> OnnxValue:
        """Max or Min of two operands. Before opset 12 those take no integers."""
        if self.opset >= 12 or (a if isinstance(a, OnnxValue) else b).dtype.kind == "f":
            return self.several(op_type, 1, a, b)[0]
        return self.Where(self.Greater(a, b) if op_type == "Max" else self.Less(a, b), a, b)

    def cast(self, x: OnnxValue, dtype: DTypeLike, lossless: bool = False) -> OnnxValue:
        """`lossless` says that the values are known to fit. Only such a cast is skipped by the next one."""
        dtype, source = np.dtype(dtype), x.exact or x
        if x.dtype == dtype:
            return x
        key = (source, dtype.str, lossless or is_exact_cast(source.dtype, dtype) or is_exact_cast(x.dtype, dtype))
        result = source if source.dtype == dtype else self._shared.get(key)
        if result is None:
            result = self._shared[key] = self.Cast(source, to=helper.np_dtype_to_tensor_dtype(dtype))
            if key[-1]:
                result.exact = source
        if x.known_shape is not None:
            result.known_shape = x.known_shape
        return result

    def reshape(self, x: OnnxValue, shape: Shape) -> OnnxValue:
        shape, source = tuple(shape), x.known_shape
        if shape == source:
            return x
        if x.node and x.node.type in _RESHAPES and (earlier := x.node.inputs[0]) and earlier.known_shape is not None:
            is_plain = earlier.known_shape == shape or is_fixed(_reshape_target(earlier.known_shape, shape))
            if is_plain and not depends_on_data(*shape):
                return self.reshape(earlier, shape)
        target = _reshape_target(source, shape)
        may_be_empty = 0 in shape or (depends_on_data(*shape) and sum(not is_fixed([dim]) for dim in shape) > 1)
        if source and (may_be_empty or not is_fixed(target)) and _without_ones(source) == _without_ones(shape):
            result = self.Squeeze(x, axes=_ones_in(source)) if 1 in source else x
            result = self.Unsqueeze(result, axes=_ones_in(shape)) if 1 in shape else result
        elif 0 in shape or (may_be_empty and self.opset >= 14):
            result = self.Reshape(x, shape, allowzero=1)
        else:
            result = self.Reshape(x, target)
        result.known_shape = shape
        if result.exact:
            result.exact.known_shape = shape
        return result


def _ones_in(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if dim == 1]


def _without_ones(shape: Shape) -> list[Dim]:
    return [dim for dim in shape if dim != 1]


def _reshape_target(source: Shape | None, shape: Shape) -> list[Dim]:
    """Constant wherever ONNX's 0 (as it was) and -1 (the rest) can say it, which runtimes handle best.

    Where the two sizes are only taken to be equal, -1 could make a wrong one fit, so each size is given.
    """
    kept = source or ()
    target = [0 if isinstance(dim, Symbolic) and kept[at : at + 1] == (dim,) else dim for at, dim in enumerate(shape)]
    free = [dim for dim in target if isinstance(dim, Symbolic)]
    if free and (source is None or depends_on_data(*source, *shape) or size_of(source) == size_of(shape)):
        target[target.index(max(reversed(free), key=depends_on_data))] = -1
    return target


def _output_dtype(signature: Signature, position: int, types: dict[str, DType], attributes: dict[str, Any]) -> DType:
    variable = signature.output_type(position)
    if variable in types:
        return types[variable]
    if "to" in attributes:
        return np.dtype(helper.tensor_dtype_to_np_dtype(attributes["to"]))
    allowed = signature.allowed[variable]
    return next(iter(allowed)) if len(allowed) == 1 else FLOAT32
