"""Computes the ONNX nodes whose inputs are all constant, such as those that lay a weight out for ONNX."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netfmt.formats.onnx.evaluation import evaluate_node
from netfmt.formats.onnx.exporting.signatures import signature_of
from netfmt.graph.dtypes import DType
from netfmt.graph.passes.constants import SMALL, ConstantFolder
from netfmt.model.tensors import Tensor, array_of

# Other operators are random, or onnx.reference is slow at them. The runtime computes those.
_FOLDED = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Ceil Clip Concat ConstantOfShape Cos Cosh Div Equal Exp
    Expand Floor Gather Gemm Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log MatMul Max Min Mul Neg Not Or Pad
    Pow Range Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Round Sigmoid Sign
    Sin Sinh Slice Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Unsqueeze Where Xor
"""
_FOLDED_TYPES = frozenset(_FOLDED.split())


def folded(
    folder: ConstantFolder,
    opset: int,
    op_type: str,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, Any],
    dtypes: Sequence[DType],
) -> Sequence[Tensor]:
    """The outputs of a node, or none if it is better left to the runtime."""
    if op_type in ("Cast", "Identity", "Reshape", "Transpose"):
        tensor = _rearranged(folder, op_type, attributes, dtypes[0], *(x for x in inputs if x is not None))
        return [] if tensor is None else [tensor]
    if op_type not in _FOLDED_TYPES:
        return []
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    tensors = {name: x for name, x in zip(names, inputs) if x is not None}
    proto = helper.make_node(op_type, names, [f"y{at}" for at in range(len(dtypes))], **attributes)
    if not folder.reserve(_result_size(proto, tensors, opset), dtypes[0], list(tensors.values())):
        return []
    arrays = evaluate_node(proto, {"": opset}, {name: array_of(x) for name, x in tensors.items()}) or []
    return [np.asarray(array, dtype) for array, dtype in zip(arrays, dtypes)]


def _rearranged(
    folder: ConstantFolder, op_type: str, attributes: Mapping[str, Any], dtype: DType, x: Tensor, *target: Tensor
) -> Tensor | None:
    """These leave a large weight unread."""
    if op_type == "Transpose":
        axes = attributes["perm"]
        return folder.fold(lambda array: array.transpose(axes), [x], [x.shape[axis] for axis in axes], dtype)
    shape = x.shape
    if op_type == "Reshape":
        sizes = array_of(*target).tolist()
        if not attributes.get("allowzero"):
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        shape = np.broadcast_to(False, x.shape).reshape(sizes).shape
    return folder.fold(np.asarray, [x], shape, dtype)


def _result_size(proto: onnx.NodeProto, tensors: dict[str, Tensor], opset: int) -> int:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        for name, tensor in tensors.items()
    }
    small = {name: numpy_helper.from_array(array_of(t)) for name, t in tensors.items() if t.size <= SMALL}
    results = onnx.shape_inference.infer_node_outputs(signature_of(proto.op_type, opset).schema, proto, types, small)
    return sum(math.prod(dim.dim_value for dim in result.tensor_type.shape.dim) for result in results.values())
