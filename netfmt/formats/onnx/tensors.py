"""ONNX's tensors as NumPy arrays, with external data taken only from the model's own folder."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netfmt import limits
from netfmt.errors import FormatError, UnsupportedError, UsageError
from netfmt.io.files import Source
from netfmt.io.locations import Location, Url, is_inside
from netfmt.model.tensors import Array, LazyTensor


def dtype_of(element_type: int) -> np.dtype[Any]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise UnsupportedError(f"onnx {onnx.__version__} knows no element type {element_type}") from None


def decoded(tensor: onnx.TensorProto) -> Array:
    """The values of a tensor that holds its data."""
    assert tensor.data_location != tensor.EXTERNAL
    dtype = dtype_of(tensor.data_type)
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, IndexError) as error:
        raise FormatError(f'tensor "{tensor.name}" does not hold the values of shape {tuple(tensor.dims)}') from error
    if array.dtype != dtype or array.dtype.names:  # an older onnx hands out the raw bits of the newer types
        raise UnsupportedError(f'tensor "{tensor.name}" is of a type that needs a newer onnx package')
    return array


def densified(sparse: onnx.SparseTensorProto) -> Array:
    values, indices, shape = decoded(sparse.values), decoded(sparse.indices), tuple(sparse.dims)
    what = f'sparse tensor "{sparse.values.name}"'
    limits.spend(what, bytes=abs(math.prod(shape)) * values.itemsize)
    try:
        dense = np.zeros(shape, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    except (ValueError, TypeError, IndexError) as error:
        raise FormatError(f"{what} does not fit its shape {shape}") from error
    return dense


class TensorReader:
    """Reads the tensors of one model file. `files` holds the external files that it has opened, by location."""

    def __init__(self, model: Source) -> None:
        self.model = model
        self.files: dict[str, Source] = {}

    def lazy(self, tensor: onnx.TensorProto, raw_data: Source | None = None) -> LazyTensor:
        """`raw_data` is where the data lies, if it was left in the model's file."""
        if any(dim < 0 for dim in tensor.dims):
            raise FormatError(f'{self.model.name}: tensor "{tensor.name}" has a negative size. The file is damaged')

        def read() -> Array:
            whole = self.inlined(tensor, raw_data)
            try:
                return decoded(whole).copy()
            except FormatError as error:
                raise FormatError(f"{self.model.name}: {error}. The file is damaged") from None

        return LazyTensor(tuple(tensor.dims), dtype_of(tensor.data_type), read)

    def inlined(self, tensor: onnx.TensorProto, raw_data: Source | None = None) -> onnx.TensorProto:
        """The tensor with its data inside."""
        if tensor.data_location == tensor.EXTERNAL:
            raw_data = self.external_data(tensor)
        if raw_data is None:
            return tensor
        data = raw_data.read()
        return onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data)

    def external_data(self, tensor: onnx.TensorProto) -> Source:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, part = entries.get("location", ""), f'tensor "{tensor.name}"'
        if location not in self.files:
            self.files[location] = Source.open(self._path(location, f'{self.model.name}: {part} is in "{location}"'))
        file = self.files[location]
        try:
            offset = int(entries.get("offset", 0))
            size = int(entries.get("length", math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize))
        except ValueError:
            raise FormatError(f"{self.model.name}: {part} has an offset or a length that is no number") from None
        file.require(offset, size, part)
        return file.window(offset, size, file.name)

    def _path(self, location: str, where: str) -> Location:
        outside = FormatError(f"{where}, which leads outside the model's folder. Copy the data beside the model")
        missing = FormatError(f"{where}, and there is no such file. Keep it beside the model")
        if isinstance(self.model.location, Url):
            name = location.removeprefix("./")
            if not is_inside(name) or "\\" in name or ":" in name:
                raise outside
            if not (url := self.model.location.parent / name).is_file():
                raise missing
            return url
        if self.model.path is None:
            raise UsageError(f"{where}, which only a path can lead to. Give the model's path, not a file object")
        if "\0" in location:
            raise FormatError(f"{where!r}, which is no file name")
        path = Path(os.path.realpath(self.model.path.parent / location))
        # Download caches keep a model and its data as links into one other folder.
        folders = Path(os.path.realpath(self.model.path.parent)), Path(os.path.realpath(self.model.path)).parent
        if os.path.isabs(location) or ".." in Path(location).parts or not any(map(path.is_relative_to, folders)):
            raise outside
        if not os.path.isfile(path):
            raise missing
        return path
