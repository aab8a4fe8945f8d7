"""MXNet's dtypes: their names, and those of the inputs that a symbol leaves open."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from netfmt.errors import UnsupportedError, warn
from netfmt.formats.mxnet.operators import BATCH_NORMS
from netfmt.formats.mxnet.records import DTYPES
from netfmt.formats.mxnet.symbol import Node, Ref, Symbol
from netfmt.graph.build.constants import full
from netfmt.graph.dtypes import FLOAT32, DType, is_integer
from netfmt.graph.variable import Variable, cast

LOWEST = -3.4028234663852886e38  # of float32
INT32 = np.dtype(np.int32)

# The inputs that have the dtype of the result, for the operators where those are not all of them.
_TYPED_AS_RESULT = {
    **dict.fromkeys(("Cast", "amp_cast", "amp_multicast", "one_hot", "Embedding", "_image_to_tensor"), slice(0)),
    **dict.fromkeys(("take", "pick", "batch_take", "gather_nd", "softmax", *BATCH_NORMS), slice(1)),
    **dict.fromkeys(("SequenceMask", "SequenceLast", "SequenceReverse", "slice_like", "reshape_like"), slice(1)),
    **dict.fromkeys(("where", "_npi_where"), slice(1, None)),
    "RNN": slice(4),
}


def dtype_named(name: str) -> DType:
    if name == "bfloat16":
        warn("what MXNet computes in bfloat16 is computed in float32")
        return FLOAT32
    if name not in DTYPES:
        raise UnsupportedError(f"dtype={name} is not supported")
    return np.dtype(name)


def cast_to(x: Variable, name: str | None) -> Variable:
    """For an argument such as `dtype`, which may be unset."""
    return x if name is None else cast(x, dtype_named(name))


def as_float(x: Variable) -> Variable:
    """MXNet's mathematical functions take integers as float32."""
    return x if x.dtype.kind == "f" else cast(x, FLOAT32)


def as_index(x: Variable) -> Variable:
    """In a dtype that is wide enough for positions and sizes."""
    return x if x.dtype.itemsize >= 4 else cast(x, FLOAT32 if x.dtype.kind == "f" else INT32)


def promoted(*operands: Variable) -> list[Variable]:
    """In the widest float type among them or, if there is none, in the integer type that holds them all."""
    dtypes = [x.dtype for x in operands]
    dtype = np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))
    return [cast(x, INT32 if dtype == np.int16 else dtype) for x in operands]


def converted_number(dtype: DType, number: float) -> float:
    """As C converts it. A float that the type can hold keeps its digits."""
    with np.errstate(over="ignore", invalid="ignore"):
        result: float = np.float64(number).astype(np.int64 if is_integer(dtype) else dtype).astype(dtype).item()
    return number if dtype.kind == "f" and math.isfinite(result) else result


def number_in(dtype: DType, number: float) -> Variable:
    return full((), converted_number(dtype, number), dtype)


def lowest(dtype: DType) -> float:
    return float(np.finfo(dtype).min) if dtype.kind == "f" else np.iinfo(dtype).min


def stated_dtype(node: Node) -> DType | None:
    code = node.get("__dtype__", int, -1) if node.is_variable else -1
    return np.dtype(DTYPES[code]) if 0 <= code < len(DTYPES) else None


def implied_dtypes(symbol: Symbol, order: Sequence[int], known: Mapping[Ref, DType]) -> dict[Ref, DType]:
    """What the readers of a value need it to be, as a float16 convolution needs float16 data."""
    implied: dict[Ref, DType] = {}
    for index in reversed(order):
        node = symbol.nodes[index]
        if node.op in ("softmax", "batch_take") and len(node.inputs) > 1:
            implied[node.inputs[1]] = INT32
        if node.subgraphs or "quantize" in node.op:
            continue
        alike = node.data_inputs[_TYPED_AS_RESULT.get(node.op, slice(None))]
        floats = [known[ref] for ref in alike if ref in known and known[ref].kind == "f"]
        if (dtype := floats[0] if floats else implied.get(Ref(index))) is not None:
            implied |= {ref: dtype for ref in alike if ref not in implied}
    return implied
