"""Runs models with ONNX Runtime."""

import copy
import dataclasses
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from netfmt.errors import ShapeError, UnsupportedError, UsageError, listed, naming, unknown_name
from netfmt.formats.reading import Files, Reading
from netfmt.formats.registry import MXNET, ONNX
from netfmt.formats.validation import as_arrays, as_selection
from netfmt.graph.dims import BATCH
from netfmt.message.selection import Selection, chosen
from netfmt.message.trace import trace
from netfmt.model.model import Model
from netfmt.model.tensors import Array, Tensor

if TYPE_CHECKING:
    import onnx

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def run(
    model: Model | Files,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    executor: str | None = None,
    network: str | None = None,
    outputs: Sequence[str] = (),
    init: bool = False,
) -> dict[str, Array]:
    """Compute a model's outputs, by name.

    Args:
        model: a Model, or what `load` takes. An ONNX file runs as it is.
        inputs: an array for each input, by its name or the executor's `data_name` for it.
        executor: the executor to run. By default, the first.
        network: the network to run.
        outputs: variables to compute in place of the executor's outputs.
        init: draw missing weights from their initializers.
    """
    if isinstance(model, Mapping):
        raise UsageError("run takes the model first, then the inputs")
    arrays, selection = as_arrays("inputs", inputs), as_selection(executor, network, outputs=outputs, init=init)
    if isinstance(model, Model):
        return _run_model(model, arrays, selection)
    return run_files(Reading.of(model), arrays, selection)


def run_files(reading: Reading, inputs: Mapping[str, Array], selection: Selection) -> dict[str, Array]:
    """An ONNX file runs as it is, and an MXNet graph takes its shapes from the inputs."""
    shapes, outputs = reading.options.input_shapes, reading.values(selection.outputs)
    if reading.is_foreign and selection != Selection(outputs=selection.outputs):
        raise UsageError(f"{reading.name}: an executor, network, batch size or --init applies only to nnabla's files")
    if reading.format is ONNX:
        from netfmt.formats.onnx import source_model

        with naming(reading.name):
            return Session(source_model(reading.sources, reading.changed(outputs=outputs).options)).run(inputs)
    if reading.format is MXNET:
        shapes = {**{name: x.shape for name, x in inputs.items()}, **shapes}
        model = reading.changed(input_shapes=shapes, outputs=outputs, needs_graph=True).model()
        return _run_model(model, inputs, Selection())
    model = reading.changed(input_shapes={}).model()
    with naming(reading.name):
        return _run_model(model, inputs, dataclasses.replace(selection, input_shapes=shapes, outputs=outputs))


def _run_model(model: Model, inputs: Mapping[str, Array], selection: Selection) -> dict[str, Array]:
    from netfmt.formats.onnx.exporting import to_onnx

    network, executor = chosen(model.proto, selection)
    aliases = {entry.data_name: entry.variable_name for entry in executor.data_variable}
    declared = {variable.name: variable.shape.dim for variable in network.variable} | dict(selection.input_shapes)
    feed = {name if name in declared else aliases.get(name, name): x for name, x in inputs.items()}
    ranked = [(declared[name], x.shape) for name, x in feed.items() if len(declared.get(name, ())) == x.ndim > 0]
    batches = (size for dims, shape in ranked for dim, size in zip(dims, shape) if dim in (-1, BATCH))
    batch_size = selection.batch_size or next(batches, None)
    exact = dataclasses.replace(selection, executor=executor.name or None, network=network.name, batch_size=batch_size)
    program = trace(model, exact)
    spare = set(aliases.values()) - program.inputs.keys()
    return Session(to_onnx(program)).run({name: x for name, x in feed.items() if name not in spare})


class Session:
    """An ONNX model that is ready to run. It checks inputs itself, to name what is wrong with them."""

    def __init__(self, model: "onnx.ModelProto | Path", *, optimize: bool = True) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with tempfile.TemporaryDirectory() as scratch:
            loadable = str(model) if isinstance(model, Path) else _loadable(model, Path(scratch))
            try:
                self._session = onnxruntime.InferenceSession(loadable, options, providers=["CPUExecutionProvider"])
            except Exception as error:  # its errors share no base class
                raise UnsupportedError(f"ONNX Runtime cannot load the model: {_one_line(error)}") from error

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        wanted = {entry.name: entry for entry in self._session.get_inputs()}
        for name in inputs.keys() - wanted.keys():
            raise unknown_name("input", name, wanted)
        if missing := [name for name in wanted if name not in inputs]:
            raise UsageError(f"no array was given for the input {listed(missing)}")
        feed = {name: _fitted(array, wanted[name]) for name, array in as_arrays("inputs", inputs).items()}
        try:
            results = self._session.run(None, feed)
        except Exception as error:
            raise UsageError(f"ONNX Runtime cannot run the model on these inputs: {_one_line(error)}") from error
        return {entry.name: result for entry, result in zip(self._session.get_outputs(), results)}

    @property
    def input_names(self) -> list[str]:
        return [entry.name for entry in self._session.get_inputs()]

    def zeros(self, name: str, batch_size: int) -> Array:
        """Values of the right shape for an input."""
        (entry,) = (entry for entry in self._session.get_inputs() if entry.name == name)
        return np.zeros([dim if isinstance(dim, int) else batch_size for dim in entry.shape])


def _loadable(model: "onnx.ModelProto", scratch: Path) -> bytes | str:
    """The serialized model or, where that might not fit in one message, the path of a copy."""
    import onnx

    from netfmt.formats.onnx.exporting import storage
    from netfmt.formats.onnx.exporting.assembly import Exported

    if 8 * sum(math.prod(tensor.dims) for tensor in model.graph.initializer) < storage.MESSAGE_BYTES:
        return model.SerializeToString()
    bare = copy.deepcopy(model)
    del bare.graph.initializer[:]
    tensors: dict[str, Tensor] = {entry.name: onnx.numpy_helper.to_array(entry) for entry in model.graph.initializer}
    return str(storage.save(scratch / "model.onnx", Exported(bare, tensors), durable=False)[0])


def _fitted(array: Array, entry: Any) -> Array:
    element = entry.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(dim if isinstance(dim, int) else "B" for dim in entry.shape)
    if shape and (array.ndim != len(shape) or any(dim not in (size, "B") for dim, size in zip(shape, array.shape))):
        raise ShapeError(f'input "{entry.name}" has shape {array.shape}, but the model takes {shape}'.replace("'", ""))
    fitted = array.astype(_NUMPY_NAMES.get(element, element), order="C", copy=False)
    if fitted.dtype.kind != "f" and not np.array_equal(fitted, array):
        raise UsageError(f'input "{entry.name}" takes {fitted.dtype}, which cannot hold the values given')
    return fitted


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
