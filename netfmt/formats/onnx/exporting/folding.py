"""Computes the ONNX nodes whose inputs are all constant, such as those that lay a weight out for ONNX."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netfmt import limits
from netfmt.formats.onnx.evaluation import evaluate_node
from netfmt.formats.onnx.exporting.signatures import signature_of
from netfmt.graph.dtypes import DType
from netfmt.model.tensors import Array, LazyTensor, Tensor, array_of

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

    def results(
        self, op_type: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], dtypes: Sequence[DType]
    ) -> Sequence[Tensor]:
        """The outputs of a node, or none if it is better left to the runtime."""
        if op_type in _FOLDED_TYPES:
            return self._evaluated(op_type, inputs, attributes, dtypes)
        if op_type in ("Cast", "Identity", "Reshape", "Transpose"):
            return [_rearranged(op_type, attributes, dtypes[0], *(x for x in inputs if x is not None))]
        return []

    def _evaluated(
        self, op_type: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], dtypes: Sequence[DType]
    ) -> Sequence[Array]:
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        tensors = {name: x for name, x in zip(names, inputs) if x is not None}
        proto = helper.make_node(op_type, names, [f"y{at}" for at in range(len(dtypes))], **attributes)
        size = _result_size(proto, tensors, self._opset)
        cost = size * dtypes[0].itemsize
        if size > max(_SMALL, sum(x.size for x in tensors.values())) or cost > self._bytes_left:
            return []
        self._bytes_left -= cost
        arrays = evaluate_node(proto, {"": self._opset}, {name: array_of(x) for name, x in tensors.items()}) or []
        return [np.asarray(array, dtype) for array, dtype in zip(arrays, dtypes)]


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


def _rearranged(op_type: str, attributes: Mapping[str, Any], dtype: DType, x: Tensor, *target: Tensor) -> Tensor:
    if op_type == "Transpose":
        axes = attributes["perm"]
        return deferred(x, lambda array: array.transpose(axes), [x.shape[axis] for axis in axes], x.dtype)
    if op_type == "Reshape":
        sizes = array_of(*target).tolist()
        if not attributes.get("allowzero"):
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        shape = np.broadcast_to(False, x.shape).reshape(sizes).shape
        return deferred(x, lambda array: array.reshape(shape), shape, x.dtype)
    return deferred(x, lambda array: array.astype(dtype, copy=False), x.shape, dtype)


def _result_size(proto: onnx.NodeProto, tensors: dict[str, Tensor], opset: int) -> int:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        for name, tensor in tensors.items()
    }
    small = {name: numpy_helper.from_array(array_of(t)) for name, t in tensors.items() if t.size <= _SMALL}
    results = onnx.shape_inference.infer_node_outputs(signature_of(proto.op_type, opset).schema, proto, types, small)
    return sum(math.prod(dim.dim_value for dim in result.tensor_type.shape.dim) for result in results.values())
