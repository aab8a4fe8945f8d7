"""Tells weights from constants. ONNX stores both as initializers, so only their use and their values show it."""

import numpy as np
import onnx

from netfmt.formats.onnx.cutting import names_read
from netfmt.formats.onnx.file import OnnxFile, type_of
from netfmt.formats.onnx.tensors import dtype_of
from netfmt.model.tensors import Tensor, array_of

# How many of an operator's first inputs are data. The others are settings, statistics or indices.
_DATA_INPUTS = {
    **dict.fromkeys(("Shape", "Size", "Range", "NonMaxSuppression", "NonZero", "ArgMax", "ArgMin", "OneHot"), 0),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Floor", "Ceil", "Round"), 0),
    **dict.fromkeys(("Resize", "Upsample", "Pad", "Clip", "Pow", "Mod", "Dropout", "CastLike", "STFT", "RoiAlign"), 1),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), 1),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), 0),
    "BatchNormalization": 3,
}
# Whatever these read is a weight, whatever its values.
_LAYERS = {"Conv", "ConvTranspose", "DeformConv", "Gather", "Gemm", "GRU", "LSTM", "MatMul", "PRelu", "RNN"}
_LAYOUTS = {"Cast", "Identity", "Reshape", "Transpose"}
# People hide a position from a softmax by adding -10,000 or less.
_MASKING = -1e4
# PyTorch's exporter notes under this key what each initializer was in the module.
_TORCH_KIND, _TORCH_CONSTANTS = "pkg.torch.export.graph_signature.InputSpec.kind", ("BUFFER", "CONSTANT_TENSOR")


def trainable_weights(file: OnnxFile) -> set[str]:
    """The float initializers that a gradient reaches, but for scalars, masks and buffers. The nodes are in order."""
    reached, in_layers = {value.name for value in file.proto.graph.output}, set[str]()
    for node in reversed(file.proto.graph.node):
        if not reached.isdisjoint(node.output) and not _casts_to_integers(node):
            count = _DATA_INPUTS.get(type_of(node))
            reached.update(names_read(node) if count is None else node.input[:count])
        if type_of(node) in _LAYERS or (type_of(node) in _LAYOUTS and not in_layers.isdisjoint(node.output)):
            in_layers.update(node.input)
    for value in file.proto.graph.value_info:
        if any(note.key == _TORCH_KIND and note.value in _TORCH_CONSTANTS for note in value.metadata_props):
            reached.discard(value.name)
    return {
        name
        for name, tensor in file.weights.lazy_items()
        if name in reached and can_be_trained(tensor) and (name in in_layers or not _is_mask(tensor))
    }


def can_be_trained(tensor: Tensor) -> bool:
    return "float" in tensor.dtype.name and len(tensor.shape) > 0 and tensor.size > 0


def _casts_to_integers(node: onnx.NodeProto) -> bool:
    targets = (attribute.i for attribute in node.attribute if attribute.name == "to")
    return type_of(node) == "Cast" and any(dtype_of(target).kind in "biu" for target in targets)


def _is_mask(tensor: Tensor) -> bool:
    """Zeros and one other value: 1, or one that hides a position."""
    if len(tensor.shape) < 2 and tensor.size > 1:
        return False
    values = array_of(tensor)
    others = values[values != 0]
    if not others.size or (others != others[0]).any():
        return False
    return bool(np.float32(others[0]) <= _MASKING or (others[0] == 1 and others.size < values.size))
