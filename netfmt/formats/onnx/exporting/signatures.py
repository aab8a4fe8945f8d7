"""What an ONNX operator takes and gives at one opset, and which of those types ONNX Runtime can compute in."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from netfmt.errors import UnsupportedError, option, warn
from netfmt.graph.dtypes import FLOAT32, INT64, DType, is_exact_cast, type_names

_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float double"
_DTYPES = {f"tensor({name})": np.dtype("float32" if name == "float" else name) for name in _NUMBERS.split()}
_FLOAT16, _FLOAT64, _UINT64 = np.dtype(np.float16), np.dtype(np.float64), np.dtype(np.uint64)

# The types that ONNX Runtime's CPU kernels have, where those are fewer than ONNX allows. It widens float16 by itself.
_KERNELS = {
    "float32": """
        Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf GRU Gelu GlobalAveragePool
        GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LRN LSTM LeakyRelu MaxRoiPool PRelu RNN
        Selu Sinh Softplus Softsign Tan
    """,
    "float32 float64": "DepthToSpace Gemm Relu SpaceToDepth",
    "float32 float64 int32 int64": """
        Add CumSum Einsum Greater GreaterOrEqual Less LessOrEqual MatMul Mul Neg Pow Range ReduceL1 ReduceL2 ReduceMean
        ReduceProd ReduceSum Sub TopK Trilu
    """,
    "float32 float64 int32 int64 bool": "Equal",
    "float32 float64 int32 int64 uint8": "Where",
    "float32 float64 int32 int64 uint64": "Div Max Min",
    "float32 float64 int32 int64 int8 uint8": "ArgMax ArgMin ReduceMax ReduceMin",
    "float32 float64 int32 int64 int8 uint8 uint32 uint64": "Clip",
    "float32 float64 int32 int64 int8 uint8 uint32 uint64 bool": "Pad",
    "float32 float64 int64 int8": "Unique",
    "float32 int32 int64 uint8 bool": "NonZero",
    "float32 int32 int8 uint8": "Resize",
}
_KERNEL_DTYPES = {
    op_type: frozenset([_FLOAT16, *map(np.dtype, names.split())])
    for names, op_types in _KERNELS.items()
    for op_type in op_types.split()
}

# int64 gives these the same bits as uint64 does.
_WRAPPING = type_names("Add CumSum Einsum Equal MatMul Mul Neg ReduceProd ReduceSum Sub Trilu Where")
# These depend on the order of the values alone.
ORDERING = type_names("ArgMax ArgMin Greater GreaterOrEqual Less LessOrEqual ReduceMax ReduceMin TopK Unique")
# Each value in their result is one of their operands'.
SELECTING = ORDERING | type_names("Clip Max MaxPool Min Pad Relu Trilu Where")


@dataclass(frozen=True)
class Signature:
    """`inputs` and `outputs` hold a type variable such as "T" for each port. The last port may repeat.

    Attributes:
        data: the type variable of the values that the operator computes with.
        runnable: the dtypes that both ONNX and ONNX Runtime take for `data`.
        is_mixed: whether the ports that repeat may differ in type, as those of Loop do.
    """

    schema: onnx.defs.OpSchema
    opset: int
    attributes: frozenset[str]
    input_names: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    allowed: Mapping[str, frozenset[DType]]
    data: str
    runnable: frozenset[DType]
    is_mixed: bool

    def input_type(self, position: int) -> str:
        return self.inputs[position if position < len(self.inputs) else -1]

    def output_type(self, position: int) -> str:
        return self.outputs[position if position < len(self.outputs) else -1]

    def arranged(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The inputs and the attributes. A keyword that this opset has as an input takes its place among those."""
        inputs, attributes = list(operands), {}
        for name, value in keywords.items():
            if name in self.attributes:
                attributes[name] = value
            elif name in self.input_names:
                position = self.input_names.index(name)
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = value
            else:
                advice = f"so give a later {option('opset')}"
                raise UnsupportedError(f"{self.schema.name} has no {name} at opset {self.opset}, {advice}")
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, attributes

    def carrier(self, dtype: DType) -> DType:
        """A runnable type to compute in, in place of one that is not. No integer is lost on the way."""
        op_type = self.schema.name
        for candidate in map(np.dtype, ("uint8", "int32", "int64", "float32", "float64")):
            if candidate in self.runnable and is_exact_cast(dtype, candidate):
                return candidate
        if dtype == _UINT64 and INT64 in self.runnable and op_type in _WRAPPING | ORDERING:
            return INT64
        if dtype == _FLOAT64 and FLOAT32 in self.runnable:
            warn(f"ONNX Runtime has no {op_type} for float64, so that is computed in float32")
            return FLOAT32
        raise UnsupportedError(f"ONNX Runtime has no {op_type} for {dtype} at opset {self.opset}")


@functools.cache
def signature_of(op_type: str, opset: int) -> Signature:
    if not onnx.defs.has(op_type, opset):
        first = min(s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == op_type)
        raise UnsupportedError(f"ONNX has {op_type} from opset {first}, so give that or a later {option('opset')}")
    schema = onnx.defs.get_schema(op_type, opset)
    ports = [*schema.inputs, *schema.outputs]
    allowed = {port.type_str: frozenset(_DTYPES[kind] for kind in port.types if kind in _DTYPES) for port in ports}
    data = "T" if "T" in allowed else ports[0].type_str
    return Signature(
        schema=schema,
        opset=opset,
        attributes=frozenset(schema.attributes),
        input_names=[port.name for port in schema.inputs],
        inputs=[port.type_str for port in schema.inputs],
        outputs=[port.type_str for port in schema.outputs],
        allowed=allowed,
        data=data,
        runnable=allowed[data] & _KERNEL_DTYPES.get(op_type, allowed[data]),
        is_mixed=not all(port.is_homogeneous for port in ports),
    )
