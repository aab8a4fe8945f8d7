"""Variables, and the calls that join them into a graph."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netfmt.errors import ShapeError, UsageError, naming, unknown_name
from netfmt.graph import dtypes
from netfmt.graph.arguments import Arguments, canonical_arguments
from netfmt.graph.catalogue import spec_of
from netfmt.graph.dims import BATCH, Dim, Shape, Symbolic, require_fixed, size_of, whole_number
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.operators import OPERATORS, TensorType
from netfmt.graph.shapes import output_shapes
from netfmt.graph.shapes.normalization import kept
from netfmt.graph.shapes.registry import require_possible
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of

_SETTABLE = ("d", "name", "need_grad", "persistent")


class Variable:
    """A value in a network: an input, a parameter, or the result of a function. -1 in `shape` is the batch.

    Arithmetic, `<`, `<=`, `>`, `>=` and indexing add functions to the graph. As in nnabla, `==` is identity.
    `dtype` is what it is computed in: float32 in nnabla, whatever the dtype of a stored array.
    `persistent` is there for scripts written for nnabla. No file holds it.
    """

    __slots__ = ("_call", "_tensor", "dtype", "name", "need_grad", "persistent", "shape")
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operation to us

    def __init__(self, shape: Iterable[Dim] = (), need_grad: bool | None = False, *, name: str = "") -> None:
        self.shape: Shape = _checked_shape(shape)
        self.dtype: dtypes.DType = FLOAT32
        self.need_grad = bool(need_grad)
        self.persistent = False
        self.name = name
        self._call: Call | None = None
        self._tensor: Tensor | None = None

    @classmethod
    def from_numpy_array(cls, data: ArrayLike | LazyTensor, need_grad: bool = False, *, name: str = "") -> "Variable":
        """A variable that holds values. It is saved as a parameter."""
        tensor = data if isinstance(data, LazyTensor) else np.asarray(data)
        variable = cls(tensor.shape, need_grad, name=name)
        variable._tensor = tensor
        return variable

    @property
    def d(self) -> Array:
        """The values that the variable holds."""
        if self._tensor is None:
            raise UsageError(f"{self!r} holds no values. netfmt.run computes the outputs of a model")
        self._tensor = array_of(self._tensor)
        return self._tensor

    @d.setter
    def d(self, values: ArrayLike) -> None:
        dtype = np.float32 if self._tensor is None else self._tensor.dtype
        try:
            self._tensor = np.broadcast_to(np.asarray(values), require_fixed(self.shape)).astype(dtype, order="C")
        except ValueError:
            raise ShapeError(f"values of shape {np.shape(values)} do not fit {self!r}") from None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return size_of(self.shape)

    @property
    def parent(self) -> "Function | None":
        """The function that computes the variable, or None for an input or a parameter."""
        return None if self._call is None else Function(self._call)

    def reshape(self, shape: Sequence[Dim]) -> "Variable":
        return apply("Reshape", [self], {"shape": shape})[0]

    def apply(self, **attributes: Any) -> "Variable":
        """Set attributes, as in `x.apply(name="x", need_grad=False)`, and return the variable."""
        for name, value in attributes.items():
            if name not in _SETTABLE:
                raise unknown_name("attribute", name, _SETTABLE)
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        return f"<Variable {self.name + ' ' if self.name else ''}{self.shape}>"

    def _binary(self, other: "Variable | float", function_type: str, scalar_type: str) -> "Variable":
        if isinstance(other, Variable):
            return apply(function_type, [self, other], {})[0]
        return self._scalar(scalar_type, other)

    def _scalar(self, function_type: str, value: float) -> "Variable":
        if not isinstance(value, numbers.Real):
            raise UsageError(f"expected a Variable or a number, not {type(value).__name__}")
        return apply(function_type, [self], {"val": value})[0]

    def __add__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "Add2", "AddScalar")

    def __sub__(self, other: "Variable | float") -> "Variable":
        return self + -float(other) if isinstance(other, numbers.Real) else self._binary(other, "Sub2", "")

    def __mul__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "Mul2", "MulScalar")

    def __truediv__(self, other: "Variable | float") -> "Variable":
        if not isinstance(other, numbers.Real):
            return self._binary(other, "Div2", "")
        if other == 0:
            raise UsageError("a Variable cannot be divided by the number 0")
        return self * (1 / float(other))

    def __pow__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "Pow2", "PowScalar")

    def __matmul__(self, other: "Variable") -> "Variable":
        if not isinstance(other, Variable) or other.ndim == 2:
            return apply("Affine", [self, other, None], {"base_axis": -1})[0]
        if other.ndim == 1:
            return (self @ other.reshape((*other.shape, 1))).reshape(self.shape[:-1])
        rank = max(self.ndim, other.ndim)
        pair = [x if x.ndim in (0, rank) else x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (self, other)]
        product = apply("BatchMatmul", pair, {})[0]
        return product.reshape(product.shape[:-2] + product.shape[-1:]) if self.ndim == 1 else product

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> "Variable":
        return self._scalar("RSubScalar", other)

    def __rtruediv__(self, other: float) -> "Variable":
        return self._scalar("RDivScalar", other)

    def __rpow__(self, other: float) -> "Variable":
        return self._scalar("RPowScalar", other)

    def __neg__(self) -> "Variable":
        return self * -1

    def __pos__(self) -> "Variable":
        return self

    def __abs__(self) -> "Variable":
        return apply("Abs", [self], {})[0]

    def __lt__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "Less", "LessScalar")

    def __le__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "LessEqual", "LessEqualScalar")

    def __gt__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "Greater", "GreaterScalar")

    def __ge__(self, other: "Variable | float") -> "Variable":
        return self._binary(other, "GreaterEqual", "GreaterEqualScalar")

    # Without this, Python would iterate by indexing, and a mistaken `a, b = x` would build a graph.
    __iter__ = None

    def __getitem__(self, key: Any) -> "Variable":
        """As in NumPy: integers, slices, `...` and None, or else only arrays, or only Variables."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if keys and all(isinstance(k, Variable) for k in keys):
            if any(k._call and k._call.type.startswith(("Less", "Greater")) for k in keys):
                raise UsageError("a Variable in brackets holds indices. functions.bool_gather takes a mask")
            return apply("GatherNd", [self, apply("Stack", keys, {})[0]], {})[0]
        if not all(map(is_basic, keys)):
            return apply("GatherNd", [self, Variable.from_numpy_array(index_table(keys, self.shape))], {})[0]
        keys = one_key_per_axis(keys, self.shape)
        cuts = [as_slice(k, dim) for k, dim in zip((k for k in keys if k is not None), self.shape)]
        bounds = {name: [getattr(cut, name) for cut in cuts] for name in ("start", "stop", "step")}
        sliced = apply("Slice", [self], bounds)[0]
        dims = iter(sliced.shape)
        sizes = [(k, 1 if k is None else next(dims)) for k in keys]
        shape = tuple(size for k, size in sizes if k is None or isinstance(k, slice))
        return sliced if shape == sliced.shape else sliced.reshape(shape)


class Call:
    """One use of a function. `inputs` has None for an absent one, and `arguments` are canonical."""

    __slots__ = ("arguments", "inputs", "name", "outputs", "type")

    def __init__(self, function_type: str, inputs: Sequence[Variable | None], arguments: Arguments, name: str) -> None:
        self.type = function_type
        self.inputs = tuple(inputs)
        self.arguments = arguments
        self.name = name
        self.outputs: tuple[Variable, ...] = ()

    @property
    def label(self) -> str:
        """What a message calls it."""
        name = self.name or next((y.name for y in self.outputs), "")
        return f'{self.shown_type} "{name}"' if name else self.shown_type

    @property
    def shown_type(self) -> str:
        """The type under a name that the user knows."""
        if self.type == "SourceNode":
            return str(self.arguments["operator"])
        return "NonMaxSuppression" if self.type in ("Suppress", "Survivors") else self.type

    @property
    def present_inputs(self) -> list[Variable]:
        return [variable for variable in self.inputs if variable is not None]


class FunctionInfo(NamedTuple):
    type_name: str
    args: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Function:
    """A read-only view of a call, with the attributes that it has in nnabla. Views of one call are equal."""

    _call: Call

    @property
    def name(self) -> str:
        """The type, such as "MaxPooling"."""
        return self._call.type

    @property
    def inputs(self) -> list[Variable]:
        return self._call.present_inputs

    @property
    def outputs(self) -> list[Variable]:
        return list(self._call.outputs)

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in self._call.arguments.items()}

    @property
    def info(self) -> FunctionInfo:
        return FunctionInfo(self.name, self.arguments)

    def __repr__(self) -> str:
        return f"<Function {self._call.label}>"


def producer(variable: Variable) -> Call | None:
    """The call that computes a variable, or None for an input or a parameter."""
    return variable._call


def stored_tensor(variable: Variable) -> Tensor | None:
    """A parameter's values, unread if they are still in a file. None for any other variable."""
    return None if variable._call else variable._tensor


def placeholder(shape: Iterable[Dim], dtype: DTypeLike, name: str = "", need_grad: bool = False) -> Variable:
    """An input of any dtype."""
    variable = Variable(shape, need_grad, name=name)
    variable.dtype = np.dtype(dtype)
    return variable


def parameter(tensor: Tensor, name: str = "", need_grad: bool = False, dtype: DTypeLike | None = None) -> Variable:
    """A variable that holds a tensor, which may stay unread. It is computed in `dtype`, by default the tensor's own."""
    variable = Variable.from_numpy_array(tensor, need_grad, name=name)
    variable.dtype = np.dtype(tensor.dtype if dtype is None else dtype).newbyteorder("=")
    return variable


def cast(x: Variable, dtype: DTypeLike, lossless: bool = False) -> Variable:
    """As C casts. `lossless` says that the values are known to fit, as those of a comparison are."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    is_predicate = x._call is not None and x._call.type in dtypes.PREDICATES
    return apply(
        "Cast", [x], {"dtype": dtype, "lossless": lossless or is_predicate or dtypes.is_exact_cast(x.dtype, dtype)}
    )[0]


def apply(
    function_type: str, inputs: Sequence[Variable | None], arguments: Mapping[str, Any], name: str = ""
) -> tuple[Variable, ...]:
    """Add a function or an internal operator to the graph, and return its outputs.

    A function's argument that is absent or None takes its default, and its operands are cast to one dtype.
    """
    is_internal = function_type in OPERATORS
    call = Call(function_type, inputs if is_internal else _checked_inputs(function_type, inputs), dict(arguments), name)
    try:
        results = _operator_results(call) if is_internal else _function_results(call)
    except ShapeError as error:
        where = f'{function_type} "{name}"' if name else function_type
        given = ", ".join(str(variable.shape) for variable in call.present_inputs)
        with naming(f"{where} of {given}" if given else where):
            raise error from None
    need_grad = any(variable.need_grad for variable in call.present_inputs)
    call.outputs = tuple(placeholder(shape, dtype, "", need_grad and dtype.kind == "f") for shape, dtype in results)
    for output in call.outputs:
        output._call = call
    return call.outputs


def _checked_inputs(function_type: str, inputs: Sequence[Variable | None]) -> Sequence[Variable | None]:
    ports = spec_of(function_type).inputs
    inputs = [*inputs, *[None] * (len(ports) - len(inputs))]
    for position, variable in enumerate(inputs):
        port = ports[min(position, len(ports) - 1)]
        if not isinstance(variable, Variable) and (variable is not None or not port.optional):
            found = "missing" if variable is None else f"of type {type(variable).__name__}, not a Variable"
            raise ShapeError(f"{function_type}: input {port.name} is {found}")
    return inputs


def _operator_results(call: Call) -> list[TensorType]:
    result = OPERATORS[call.type](*call.inputs, **call.arguments)
    results = result if isinstance(result, list) else [result]
    require_possible([shape for shape, _ in results])
    return results


def _function_results(call: Call) -> list[TensorType]:
    """This also makes the call's arguments canonical, and casts its operands."""
    shapes = [None if variable is None else variable.shape for variable in call.inputs]
    call.arguments = canonical_arguments(spec_of(call.type), shapes, call.arguments)
    if "no_bias" in call.arguments:
        call.inputs = _normalization_inputs(*call.inputs, **call.arguments)
        shapes = [None if variable is None else variable.shape for variable in call.inputs]
    results = output_shapes(call.type, shapes, call.arguments)
    if all(variable.dtype == FLOAT32 for variable in call.present_inputs):
        return [(shape, FLOAT32) for shape in results]
    indices = dtypes.INDEX_INPUTS.get(call.type, ())
    operands = {at: x for at, x in enumerate(call.inputs) if x is not None and at not in indices}
    dtype = dtypes.computing_dtype(call.type, [x.dtype for x in operands.values()], call.arguments)
    call.inputs = tuple(cast(operands[at], dtype) if at in operands else x for at, x in enumerate(call.inputs))
    return [
        (shape, FLOAT32 if dtypes.gives_indices(call.type, output, call.arguments) else dtype)
        for output, shape in enumerate(results)
    ]


def _normalization_inputs(*inputs: Any, no_bias: bool, no_scale: bool, **arguments: Any) -> tuple[Variable | None, ...]:
    """Drop what the flags switch off. With batch statistics, nnabla needs running ones all the same, to write to."""
    x, beta, gamma, *running = inputs
    if arguments.get("batch_stat") and None in running:
        shape = require_fixed(kept(x.shape, arguments["axes"]))
        running = [v or Variable.from_numpy_array(np.broadcast_to(np.float32(n), shape)) for n, v in enumerate(running)]
    return (x, None if no_bias else beta, None if no_scale else gamma, *running)


def _checked_shape(shape: Iterable[Dim]) -> Shape:
    if type(shape) is tuple and all(dim >= 0 if type(dim) is int else type(dim) is Symbolic for dim in shape):
        return shape  # as every inferred one is
    try:
        dims = [dim if isinstance(dim, Symbolic) else whole_number(dim) for dim in shape]
    except TypeError:
        raise UsageError(f"a shape is a list of integers, not {shape!r}") from None
    if any(isinstance(dim, int) and dim < -1 for dim in dims):
        raise ShapeError(f"shape {tuple(dims)} has a negative size. Only -1, the batch, is allowed")
    return tuple(BATCH if dim == -1 else dim for dim in dims)


_KINDS = (
    "a Variable is indexed by integers, slices, ... and None, or by arrays alone. functions.gather picks on any axis"
)


def is_basic(key: Any) -> bool:
    return key is None or key is ... or (isinstance(key, slice | numbers.Integral) and not isinstance(key, bool))


def one_key_per_axis(keys: list[Any], shape: Shape) -> list[Any]:
    """Basic keys, with whole slices for `...` and for the axes that were left out."""
    missing = len(shape) - sum(key is not None and key is not ... for key in keys)
    if missing < 0 or keys.count(...) > 1:
        raise ShapeError(f"too many indices for shape {shape}")
    at = keys.index(...) if ... in keys else len(keys)
    return keys[:at] + [slice(None)] * missing + keys[at + 1 :]


def as_slice(key: Any, dim: Dim) -> slice:
    if isinstance(key, slice):
        return key
    _check_inside(key, dim)
    return slice(key, key + 1 or None)


def index_table(keys: list[Any], shape: Shape) -> Array:
    """GatherNd's indices for one mask, or for an integer array on each of the leading axes."""
    try:
        table = np.stack(np.broadcast_arrays(*keys))
    except ValueError:
        raise UsageError(_KINDS) from None
    if table.dtype == bool and len(keys) == 1 and table.ndim > 1:
        table = np.argwhere(table[0]).T
    if table.dtype.kind not in "iu":
        raise UsageError(_KINDS)
    for indices, dim in zip(table, shape):
        for index in (indices.min(initial=0), indices.max(initial=0)):
            _check_inside(index, dim)
    return table.astype(np.int32)


def _check_inside(index: int, dim: Dim) -> None:
    if isinstance(dim, int) and not -dim <= index < dim:
        raise ShapeError(f"index {index} is outside an axis of size {dim}")
