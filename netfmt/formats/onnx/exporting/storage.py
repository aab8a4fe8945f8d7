"""Puts the tensors with an exported model: in memory, in its file, or in a data file beside it."""

from pathlib import Path
from typing import IO

import numpy as np
import onnx
from onnx import helper

from netfmt.errors import UsageError
from netfmt.formats.onnx.exporting.assembly import Exported
from netfmt.io.files import Destination, replacing, replacing_all
from netfmt.model.tensors import Array, Tensor, array_of
from netfmt.schema import wire

# Protobuf cannot parse a larger message.
MESSAGE_BYTES = 2**31 - 1
# Shape inference reads small tensors, and cannot follow them to a data file.
_INLINE_BYTES = 1024
# Lets a runtime map each tensor into memory.
_ALIGNMENT = 4096


def in_memory(exported: Exported) -> onnx.ModelProto:
    for name, tensor in exported.tensors.items():
        _declare(exported.proto.graph.initializer.add(), name, tensor).raw_data = _stored(tensor).tobytes()
    return exported.proto


def save(destination: Destination, exported: Exported, *, durable: bool) -> list[Path]:
    """Holds one tensor in memory at a time. Returns the files written."""
    pieces = _pieces(exported)
    if _length(pieces) <= MESSAGE_BYTES:
        with replacing(destination, durable=durable) as file:
            _write(file, pieces)
        return [destination] if isinstance(destination, Path) else []
    if not isinstance(destination, Path):
        raise UsageError("an ONNX model over 2 GiB keeps its weights in a second file, so save it to a path")
    data_path = destination.with_name(destination.name + ".data")
    with replacing_all([data_path, destination], durable=durable) as (data_file, file):
        _write(file, _pieces(_moved_out(exported, data_file, data_path.name)))
    return [destination, data_path]


def _moved_out(exported: Exported, file: IO[bytes], location: str) -> Exported:
    """Write the large tensors to `file`, and return the model that points to them."""
    for name, tensor in exported.tensors.items():
        if tensor.nbytes > _INLINE_BYTES:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            entry = _declare(exported.proto.graph.initializer.add(data_location="EXTERNAL"), name, tensor)
            for key, value in (("location", location), ("offset", file.tell()), ("length", tensor.nbytes)):
                entry.external_data.add(key=key, value=str(value))
            _write(file, [tensor])
    return Exported(exported.proto, {name: t for name, t in exported.tensors.items() if t.nbytes <= _INLINE_BYTES})


def _pieces(exported: Exported) -> list[bytes | Tensor]:
    """The serialized model, with each tensor standing for its bytes. Protobuf itself would copy them all, twice."""
    graph: list[bytes | Tensor] = [exported.proto.graph.SerializeToString()]
    for name, tensor in exported.tensors.items():
        header = _declare(onnx.TensorProto(), name, tensor).SerializeToString()
        data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [tensor])
        graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [header, *data])
    rest = onnx.ModelProto(**{f.name: value for f, value in exported.proto.ListFields() if f.name != "graph"})
    return [rest.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _field(number: int, content: list[bytes | Tensor]) -> list[bytes | Tensor]:
    """A length-delimited protobuf field."""
    return [wire.opening(number, _length(content)), *content]


def _length(pieces: list[bytes | Tensor]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _write(file: IO[bytes], pieces: list[bytes | Tensor]) -> None:
    for piece in pieces:
        file.write(piece if isinstance(piece, bytes) else _stored(piece).reshape(-1).view(np.uint8).data)


def _declare(entry: onnx.TensorProto, name: str, tensor: Tensor) -> onnx.TensorProto:
    entry.name = name
    entry.data_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    entry.dims.extend(tensor.shape)
    return entry


def _stored(tensor: Tensor) -> Array:
    return np.ascontiguousarray(array_of(tensor), tensor.dtype.newbyteorder("<"))
