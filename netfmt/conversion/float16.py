"""Halves an ONNX file by storing its weights as float16. The network still computes in float32."""

from collections.abc import Container
from pathlib import Path

import numpy as np
import onnx

from netfmt.formats.onnx.exporting import storage
from netfmt.formats.onnx.exporting.assembly import Exported
from netfmt.formats.onnx.file import OnnxFile
from netfmt.graph.names import UniqueNames
from netfmt.io.files import Source
from netfmt.model.tensors import LazyTensor, Tensor, Tensors, array_of


def store_as_float16(path: Path, weights: Container[str]) -> list[Path]:
    """Rewrite the file with a Cast after each of `weights` that float16 holds exactly. Returns the files written."""
    file = OnnxFile.open([Source.open(path)], Tensors())
    graph, tensors = file.proto.graph, dict(file.weights.lazy_items())
    names = UniqueNames([*tensors, *(x.name for x in graph.input), *(y for node in graph.node for y in node.output)])
    for name in [name for name, tensor in tensors.items() if name in weights and _fits(tensor)]:
        stored = names.claim(f"{name}/float16")
        tensors[stored] = _halved(tensors.pop(name))
        graph.node.insert(0, onnx.helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT))
    return storage.save(path, Exported(file.proto, tensors), durable=False)


def _fits(tensor: Tensor) -> bool:
    """A weight that the exporter has folded other values into may need all its digits."""
    values = array_of(tensor)
    with np.errstate(over="ignore"):
        return values.dtype == np.float32 and np.array_equal(values, values.astype(np.float16), equal_nan=True)


def _halved(tensor: Tensor) -> Tensor:
    return LazyTensor(tensor.shape, np.dtype(np.float16), lambda: array_of(tensor).astype(np.float16))
