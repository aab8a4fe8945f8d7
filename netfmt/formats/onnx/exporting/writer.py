"""Collects ONNX nodes as rules ask for them: `op.Softplus(x * beta) / beta`."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from netfmt import limits
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.signatures import Signature, signature_of
from netfmt.graph.dims import Dim, Shape, Symbolic, depends_on_data, is_fixed
from netfmt.graph.free_sizes import RunTimeSizes
from netfmt.graph.rules import RuleBook
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of


class Value:
    """A tensor in the graph. Arithmetic, comparisons, `&`, `|` and `~` add nodes. `==` is identity.

    Attributes:
        tensor: the values, if they are known ahead of time.
        exact: the integer or bool tensor of which this is the float32 copy, if there is one.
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
        self.exact: Value | None = None
        self.node: Node | None = None

    @property
    def shape(self) -> Shape:
        """Known for a rule's inputs, for constants, and for what is reshaped, transposed or cast from them."""
        assert self.known_shape is not None
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.op.cast(self, dtype)

    def reshape(self, shape: Shape) -> "Value":
        return self.op.reshape(self, shape)

    def transpose(self, axes: Sequence[int]) -> "Value":
        if list(axes) == sorted(axes):
            return self
        result = self.op.Transpose(self, perm=tuple(axes))
        if self.known_shape is not None:
            result.known_shape = tuple(self.shape[axis] for axis in axes)
        return result

    def __add__(self, other: Any) -> "Value":
        return self.op.Add(self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.op.Sub(self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.op.Mul(self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op.Div(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> "Value":
        return self.op.Sub(other, self)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.op.Div(other, self)

    def __neg__(self) -> "Value":
        return self.op.Neg(self)

    def __abs__(self) -> "Value":
        return self.op.Abs(self)

    def __lt__(self, other: Any) -> "Value":
        return self.op.Less(self, other)

    def __gt__(self, other: Any) -> "Value":
        return self.op.Greater(self, other)

    def __le__(self, other: Any) -> "Value":
        if self.op.opset >= 12:
            return self.op.LessOrEqual(self, other)
        return self.op.Or(self < other, self.op.Equal(self, other))

    def __ge__(self, other: Any) -> "Value":
        if self.op.opset >= 12:
            return self.op.GreaterOrEqual(self, other)
        return self.op.Or(self > other, self.op.Equal(self, other))

    def __and__(self, other: Any) -> "Value":
        return self.op.And(self, other)

    def __or__(self, other: Any) -> "Value":
        return self.op.Or(self, other)

    def __invert__(self) -> "Value":
        return self.op.Not(self)


@dataclass(slots=True, eq=False)
class Node:
    """One ONNX operator. `scope` is the name of the nnabla function that it is a part of."""

    type: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attributes: Mapping[str, Any]
    scope: str


exports = RuleBook(ignores="inplace")

# These only move floats about, so they can move the integers behind them too.
_MOVES = {"Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_DEFAULT_DTYPES = {"b": "bool", "i": "int64", "f": "float32"}


class OnnxWriter:
    """Any ONNX operator is a method, with inputs by position and attributes by keyword.

    Numbers, lists and arrays become constants of the type that the operator needs. A keyword that the opset has as
    an input goes there, and a node whose inputs are all constant is computed at once.

    Attributes:
        scope: the name of the nnabla function that is being written.
        result_shape: the shape of that function's first output.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.scope = ""
        self.result_shape: Shape = ()
        self.sizes = RunTimeSizes[Value](
            lambda x, axis: self.Gather(self.Shape(x), [axis]), {"//": self.Div, "min": self.Min, "max": self.Max}
        )
        self._folder = ConstantFolder(opset)
        self._constants: dict[Hashable, Value] = {}
        self._folds: dict[Hashable, Sequence[Value]] = {}
        self._casts: dict[Hashable, Value] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **keywords: self.several(op_type, 1, *operands, **keywords)[0]

    def several(self, op_type: str, count: int, *operands: Any, **keywords: Any) -> Sequence[Value]:
        """The first `count` outputs of an operator."""
        signature = signature_of(op_type, self.opset)
        attributes = {name: value for name, value in keywords.items() if name in signature.attributes}
        placed = dict(enumerate(operands))
        for name in keywords.keys() - attributes.keys():
            if name not in signature.input_names:
                raise UnsupportedError(f"{op_type} has no {name} at opset {self.opset}, so give a later --opset")
            placed[signature.input_names.index(name)] = keywords[name]
        types = {signature.input_type(at): x.dtype for at, x in placed.items() if isinstance(x, Value)}
        last = max((position for position, operand in placed.items() if operand is not None), default=-1)
        inputs = [self._operand(placed.get(at), signature, at, types) for at in range(last + 1)]
        outputs = [Value(self, _output_dtype(signature, at, types, attributes)) for at in range(count)]
        return self._add(Node(op_type, inputs, outputs, attributes, self.scope))

    def _operand(self, operand: Any, signature: Signature, position: int, types: dict[str, Any]) -> Value | None:
        if operand is None:
            return None
        variable = signature.input_type(position)
        value = operand if isinstance(operand, Value) else self.constant(operand, types.get(variable))
        if _name_of(value.dtype) not in signature.allowed[variable]:
            raise UnsupportedError(f"{signature.schema.name} takes no {value.dtype} at opset {self.opset}")
        assert types.setdefault(variable, value.dtype) == value.dtype, f"{signature.schema.name} mixes types"
        return value

    def _add(self, node: Node) -> Sequence[Value]:
        if all(value is None or value.tensor is not None for value in node.inputs):
            # An unrolled loop asks for the same work on the same weight at every step.
            key = (node.type, *node.inputs, len(node.outputs), repr(node.attributes))
            if key not in self._folds and (tensors := self._folder.results(node)) is not None:
                name = node.inputs[0].name if node.inputs[0] and node.type in ("Cast", "Reshape") else ""
                self._folds[key] = [self.stored(tensor, name) for tensor in tensors]
            if key in self._folds:
                return self._folds[key]
        self.nodes.append(node)
        for value in node.outputs:
            value.node = node
        if node.type in _MOVES:
            self._move_integers(node)
        return node.outputs

    def _move_integers(self, node: Node) -> None:
        """Write the node again for the integers behind its floats. Whichever copy goes unused is dropped."""
        count = len(node.inputs) if node.type == "Concat" else 1
        integers = [x.exact for x in node.inputs[:count] if x and x.exact]
        if len(integers) == count and len({x.dtype for x in integers}) == 1:
            moved = self.several(node.type, len(node.outputs), *integers, *node.inputs[count:], **node.attributes)
            for value, exact in zip(node.outputs, moved):
                value.exact = exact

    def stored(self, tensor: Tensor, name: str = "") -> Value:
        value = Value(self, tensor.dtype, tensor.shape, name)
        value.tensor = tensor
        return value

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Value:
        """By default floats are float32 and integers are int64. A list may hold multiples of the batch."""
        if isinstance(data, Symbolic):
            return self.reshape(self._run_time_dim(data), ()).astype(np.int64 if dtype is None else dtype)
        if isinstance(data, tuple | list) and not is_fixed(data):
            pieces = [self._run_time_dim(dim) if isinstance(dim, Symbolic) else [dim] for dim in data]
            return self.Concat(*pieces, axis=0)
        array = np.asarray(data)
        kind = array.dtype.kind if array.size or isinstance(data, np.ndarray) else "i"  # [] is a scalar's shape
        with np.errstate(over="ignore"):
            array = array.astype(_DEFAULT_DTYPES[kind] if dtype is None else dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.stored(array)
        return self._constants[key]

    def _run_time_dim(self, dim: Symbolic) -> Value:
        """A size as a list of one."""
        value: Value = self.sizes.value_of(dim)
        return value

    def size(self, x: Value, axis: int) -> Dim | Value:
        """The size of an axis, as something that an operator takes for a number."""
        return self.Gather(self.Shape(x), axis) if depends_on_data(x.shape[axis]) else x.shape[axis]

    def shape(self, x: Value) -> Shape | Value:
        return self.Shape(x) if depends_on_data(*x.shape) else x.shape

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """Integers that became float32 on the way come back from where they were, with no digit lost."""
        dtype = np.dtype(dtype)
        if x.dtype == dtype:
            return x
        if (x, dtype) not in self._casts:
            source = x.exact or x
            result = source if source.dtype == dtype else self.Cast(source, to=helper.np_dtype_to_tensor_dtype(dtype))
            if dtype == np.float32 and x.dtype.kind != "f":
                result.exact = x
            self._casts[x, dtype] = result
        if x.known_shape is not None:
            self._casts[x, dtype].known_shape = x.known_shape
        return self._casts[x, dtype]

    def reshape(self, x: Value, shape: Shape) -> Value:
        shape = tuple(shape)
        if shape == x.known_shape:
            return x
        if 0 in shape:
            result = self.Reshape(x, shape, allowzero=1)
        else:
            result = self.Reshape(x, _reshape_target(x.known_shape or (), shape))
        result.known_shape = shape
        return result


def _reshape_target(source: Shape, shape: Shape) -> list[Dim]:
    """Constant wherever ONNX's 0 (as it was) and -1 (the rest) can say it, which runtimes handle best."""
    target = [
        0 if isinstance(dim, Symbolic) and source[axis : axis + 1] == (dim,) else dim for axis, dim in enumerate(shape)
    ]
    if unsaid := [dim for dim in target if isinstance(dim, Symbolic)]:
        target[target.index(max(reversed(unsaid), key=depends_on_data))] = -1
    return target


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def _output_dtype(signature: Signature, position: int, types: dict[str, Any], attributes: dict[str, Any]) -> Any:
    variable = signature.output_type(position)
    if variable in types:
        return types[variable]
    if "to" in attributes:
        return helper.tensor_dtype_to_np_dtype(attributes["to"])
    allowed = signature.allowed[variable]
    return allowed[0] if len(allowed) == 1 else np.float32


# A result may be larger than its operands only up to this many elements.
_SMALL = 4096

# Other operators are random, or onnx.reference is slow at them. The runtime computes those.
_FOLDED = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Ceil Clip Concat ConstantOfShape Cos Cosh Div Equal Exp
    Expand Floor Gather Gemm Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log MatMul Max Min Mul Neg Not Or Pad
    Pow Range Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Round Sigmoid Sign
    Sin Sinh Slice Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Unsqueeze Where Xor
"""
_FOLDED_TYPES = frozenset(_FOLDED.split())


class ConstantFolder:
    """Computes constant nodes until their results fill the limit on memory. The runtime computes the rest."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._bytes_left = limits.FOLDED_CONSTANT_BYTES

    def results(self, node: Node) -> Sequence[Tensor] | None:
        """The outputs of a node whose inputs are all constant, or None if it is better left to the runtime."""
        tensors = {value: value.tensor for value in node.inputs if value and value.tensor is not None}
        if node.type in _FOLDED_TYPES:
            return self._evaluated(node, tensors)
        if node.type in ("Cast", "Identity", "Reshape", "Transpose"):
            return [_rearranged(node, *(tensors[value] for value in node.inputs if value))]
        return None

    def _evaluated(self, node: Node, tensors: Mapping[Value, Tensor]) -> Sequence[Array] | None:
        names = {value: f"v{number}" for number, value in enumerate([*tensors, *node.outputs])}
        inputs, outputs = [names[value] if value else "" for value in node.inputs], [names[y] for y in node.outputs]
        proto = helper.make_node(node.type, inputs, outputs, **node.attributes)
        named = {names[value]: tensor for value, tensor in tensors.items()}
        size = _result_size(proto, named, self._opset)
        cost = size * node.outputs[0].dtype.itemsize
        if size > max(_SMALL, sum(tensor.size for tensor in tensors.values())) or cost > self._bytes_left:
            return None
        self._bytes_left -= cost
        from onnx.reference import ReferenceEvaluator  # slow to import, and most networks need none of it

        sources, targets = ([onnx.ValueInfoProto(name=name) for name in ports] for ports in (named, outputs))
        evaluator = ReferenceEvaluator(helper.make_graph([proto], "fold", sources, targets), opsets={"": self._opset})
        try:
            with np.errstate(all="ignore"):
                arrays = evaluator.run(None, {name: array_of(tensor) for name, tensor in named.items()})
        except (IndexError, ValueError):  # such as an index out of range, which is the runtime's to report
            return None
        return [np.asarray(array, value.dtype) for array, value in zip(arrays, node.outputs)]


@dataclass(frozen=True)
class _Recipe:
    """A weight stays in its file until it is written, so that one at a time is in memory."""

    source: Tensor
    steps: tuple[Callable[[Array], Array], ...] = ()

    def __call__(self) -> Array:
        with np.errstate(all="ignore"):
            return functools.reduce(lambda array, step: step(array), self.steps, array_of(self.source))


def deferred(x: Tensor, step: Callable[[Array], Array], shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
    """What `step` makes of a tensor. A large one is not read yet."""
    before = x.read if isinstance(x, LazyTensor) and isinstance(x.read, _Recipe) else _Recipe(x)
    recipe = _Recipe(before.source, (*before.steps, step))
    return recipe() if x.size <= _SMALL else LazyTensor(tuple(shape), dtype, recipe)


def _rearranged(node: Node, x: Tensor, *target: Tensor) -> Tensor:
    if node.type == "Transpose":
        axes = node.attributes["perm"]
        return deferred(x, lambda array: array.transpose(axes), [x.shape[axis] for axis in axes], x.dtype)
    if node.type == "Reshape":
        sizes = array_of(*target).tolist()
        if not node.attributes.get("allowzero"):
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        shape = np.broadcast_to(False, x.shape).reshape(sizes).shape
        return deferred(x, lambda array: array.reshape(shape), shape, x.dtype)
    dtype = node.outputs[0].dtype
    return deferred(x, lambda array: array.astype(dtype, copy=False), x.shape, dtype)


def _result_size(proto: onnx.NodeProto, tensors: dict[str, Tensor], opset: int) -> int:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        for name, tensor in tensors.items()
    }
    small = {name: numpy_helper.from_array(array_of(t)) for name, t in tensors.items() if t.size <= _SMALL}
    results = onnx.shape_inference.infer_node_outputs(signature_of(proto.op_type, opset).schema, proto, types, small)
    return sum(math.prod(dim.dim_value for dim in result.tensor_type.shape.dim) for result in results.values())
