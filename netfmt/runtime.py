"""Runs models with ONNX Runtime."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from netfmt.errors import ShapeError, UnsupportedError, UsageError, listed, naming, rewording, unknown_name
from netfmt.formats.reading import Files, InputShapes, Plugins, Reading
from netfmt.formats.registry import ONNX
from netfmt.formats.validation import as_arrays, as_selection, as_shapes
from netfmt.graph.program import Program
from netfmt.message.dropped_constants import dropped_constants
from netfmt.message.selection import Selection, chosen
from netfmt.message.trace import trace
from netfmt.model.model import Model
from netfmt.model.tensors import Array, Tensor, Tensors, array_of

if TYPE_CHECKING:
    import onnx

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
# Weights inside a model are copied three times on their way into the runtime, which can then fold and pack them. Past
# this total they are fed like inputs instead, which copies nothing and has no limit of 2 GiB.
_MOST_INLINE_BYTES = 256 << 20
# Such a tensor may be a shape or a list of axes, which the runtime must see as a constant.
_SMALL_BYTES = 4096


def run(
    model: Model | Files,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    executor: str | None = None,
    network: str | None = None,
    outputs: Sequence[str] = (),
    init: bool = False,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
) -> dict[str, Array]:
    """Compute a model's outputs, by name. The network takes its sizes from the inputs.

    The arguments from `input_shapes` on are those of `load`.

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
        if epoch is not None or plugin or pair_by_order or encoding:
            raise UsageError("epoch, plugin, pair_by_order and encoding are for reading files, but this is a Model")
        return LoadedModel(model, dataclasses.replace(selection, input_shapes=as_shapes(input_shapes))).run(arrays)
    reading = Reading.of(
        model, input_shapes=input_shapes, epoch=epoch, plugin=plugin, pair_by_order=pair_by_order, encoding=encoding
    )
    return run_files(reading, arrays, selection)


def run_files(reading: Reading, inputs: Mapping[str, Array], selection: Selection) -> dict[str, Array]:
    return LoadedModel(reading, selection).run(inputs)


class LoadedModel:
    """A model that is read once, and runs on many batches.

    It is built for the sizes of the first inputs, and again only when later ones do not fit. Sizes that the input
    shapes leave free stay so.

    Attributes:
        message: the model, if it is nnabla's. Its executor says which data feeds which input.
    """

    def __init__(self, source: Model | Reading, selection: Selection, *, optimize: bool = True) -> None:
        self.message: Model | None = None
        self._reading = None if isinstance(source, Model) else source
        self._optimize = optimize
        self._session: Session | None = None
        self._aliases: dict[str, str] = {}
        if isinstance(source, Model):
            self.message = source
        elif source.is_foreign:
            if selection != Selection(outputs=selection.outputs):
                raise UsageError(
                    f"{source.name}: an executor, network, batch size or init applies only to nnabla's files"
                )
            self._reading = source.changed(outputs=source.values(selection.outputs) or source.options.outputs)
        else:
            self.message, outputs = source.uncut().model(), source.values(selection.outputs)
            selection = dataclasses.replace(selection, input_shapes=source.options.input_shapes, outputs=outputs)
        if self.message is not None:
            network, executor = chosen(self.message.proto, selection)
            selection = dataclasses.replace(selection, executor=executor.name or None, network=network.name)
            self._declared = {variable.name: tuple(variable.shape.dim) for variable in network.variable}
            self._aliases = {entry.data_name: entry.variable_name for entry in executor.data_variable}
        self._selection = selection

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self.message is not None:
            inputs = {
                name if name in self._declared else self._aliases.get(name, name): x for name, x in inputs.items()
            }
        if self._reading is None:
            return self._run(inputs)
        with naming(self._reading.name):
            return self._run(inputs)

    def _run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        runs_as_it_is = self._reading is not None and self._reading.format is ONNX
        if self._session is None or not (runs_as_it_is or self._session.takes(inputs)):
            self._session = None  # so that its weights are gone before the next one's are read
            self._session = self._built_for(inputs)
        # The executor may list data that these outputs do not need.
        spare = set(self._aliases.values()).difference(self._session.input_names)
        return self._session.run({name: x for name, x in inputs.items() if name not in spare})

    def _built_for(self, inputs: Mapping[str, Array]) -> "Session":
        if self.message is not None:
            return Session.of_program(self._traced(self.message, inputs), optimize=self._optimize)
        assert self._reading is not None
        if self._reading.format is ONNX:
            return Session(*onnx_source(self._reading), optimize=self._optimize)
        shapes = {**{name: x.shape for name, x in inputs.items()}, **self._reading.options.input_shapes}
        program = self._reading.changed(input_shapes=shapes).program(Selection())
        return Session.of_program(program, optimize=self._optimize)

    def _traced(self, model: Model, inputs: Mapping[str, Array]) -> Program:
        selection, declared = self._selection, self._declared
        ranked = {
            name: x.shape
            for name, x in inputs.items()
            if name in declared and name not in selection.input_shapes and x.ndim == len(declared[name])
        }
        sizes = [(name, dim, size) for name, shape in ranked.items() for dim, size in zip(declared[name], shape)]
        resized = {name: ranked[name] for name, dim, size in sizes if dim not in (-1, size)}
        batch_size = selection.batch_size or next((size for _, dim, size in sizes if dim == -1), None)
        exact = dataclasses.replace(
            selection, batch_size=batch_size, input_shapes={**resized, **selection.input_shapes}
        )
        changes = (
            f'input "{name}" has shape {ranked[name]}, not the saved {declared[name]}, and then ' for name in resized
        )
        with rewording(lambda message: next(changes, "").replace("-1", "B") + message, ShapeError):
            program = trace(model, exact)
        if missing := [name for name in program.inputs if name not in inputs]:
            constants = dropped_constants(model)
            if lost := [f'"{name}" ({constants[name]})' for name in missing if name in constants]:
                raise UsageError(
                    f"the file has no values for {', '.join(lost)}: nnabla's save() drops constants that were made by "
                    "from_numpy_array. Give them as inputs, or in an .npz after the model"
                )
        return program


def onnx_source(reading: Reading) -> tuple["onnx.ModelProto", dict[str, Tensor]]:
    """An ONNX file's own model, cut as the reading asks, and the weights that are not inside it yet."""
    from netfmt.formats.onnx.cutting import cut
    from netfmt.formats.onnx.file import OnnxFile

    file = cut(OnnxFile.open(reading.sources, reading.options.weights), reading.options)
    return dataclasses.replace(file, weights=Tensors()).whole(), dict(file.weights.lazy_items())


class Session:
    """An ONNX model that is ready to run. It checks inputs itself, to name what is wrong with them.

    `weights` are initializers that the model lacks. They are added to it, so it serves only once.
    """

    def __init__(
        self, model: "onnx.ModelProto | Path", weights: Mapping[str, Tensor] | None = None, *, optimize: bool = True
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        self._weights = {} if isinstance(model, Path) else _add_weights(model, weights or {})
        loadable = str(model) if isinstance(model, Path) else model.SerializeToString()
        try:
            self._session = onnxruntime.InferenceSession(loadable, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise UnsupportedError(f"ONNX Runtime cannot load the model: {_one_line(error)}") from error
        self._inputs = {entry.name: entry for entry in self._session.get_inputs() if entry.name not in self._weights}

    @classmethod
    def of_program(cls, program: Program, *, optimize: bool = True) -> "Session":
        from netfmt.formats.onnx.exporting.translation import translated

        exported = translated(program, None)
        return cls(exported.proto, exported.tensors, optimize=optimize)

    @property
    def input_names(self) -> list[str]:
        return list(self._inputs)

    def takes(self, inputs: Mapping[str, Array]) -> bool:
        """Whether the arrays have shapes that it was built for."""
        return all(_fits(x, self._inputs[name]) for name, x in inputs.items() if name in self._inputs)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        for name in inputs.keys() - self._inputs.keys():
            raise unknown_name("input", name, self._inputs)
        if missing := [name for name in self._inputs if name not in inputs]:
            raise UsageError(f"no array was given for the input {listed(missing)}")
        feed = {name: _fitted(array, self._inputs[name]) for name, array in as_arrays("inputs", inputs).items()}
        try:
            results = self._session.run(None, feed | self._weights)
        except Exception as error:
            raise UsageError(f"ONNX Runtime cannot run the model on these inputs: {_one_line(error)}") from error
        return {entry.name: result for entry, result in zip(self._session.get_outputs(), results)}

    def zeros(self, name: str) -> Array:
        """Values of the right shape for an input that no output needs."""
        return np.zeros([dim if isinstance(dim, int) else 1 for dim in self._inputs[name].shape])


def _add_weights(model: "onnx.ModelProto", weights: Mapping[str, Tensor]) -> dict[str, Array]:
    """Make each weight an initializer or an input of the model. Returns those that have to be fed."""
    from onnx import helper, numpy_helper

    is_large = sum(tensor.nbytes for tensor in weights.values()) > _MOST_INLINE_BYTES
    fed = {}
    for name, tensor in weights.items():
        array = array_of(tensor).astype(tensor.dtype.newbyteorder("="), order="C", copy=False)
        if (
            is_large
            and array.nbytes > _SMALL_BYTES
            and array.dtype.name in np.sctypeDict
            and array.dtype.kind in "biuf"
        ):
            fed[name] = array
            element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, element_type, array.shape))
        else:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    return fed


def _fits(array: Array, entry: Any) -> bool:
    """The runtime gives no shape for a scalar, nor for an input of any rank."""
    if not entry.shape:
        return True
    sizes = zip(entry.shape, array.shape)
    return array.ndim == len(entry.shape) and all(dim == size for dim, size in sizes if isinstance(dim, int))


def _fitted(array: Array, entry: Any) -> Array:
    if not _fits(array, entry):
        shape = ", ".join("B" if dim in ("batch", None) else str(dim) for dim in entry.shape)
        raise ShapeError(f'input "{entry.name}" has shape {array.shape}, but the model takes ({shape})')
    element = entry.type.removeprefix("tensor(").removesuffix(")")
    dtype = _NUMPY_NAMES.get(element, element)
    if dtype not in np.sctypeDict:
        raise UnsupportedError(f'input "{entry.name}" takes {element}, and netfmt feeds only arrays of numbers')
    with np.errstate(all="ignore"):
        fitted = array.astype(dtype, order="C", copy=False)
    is_lost = np.any(np.isinf(fitted) != np.isinf(array)) if fitted.dtype.kind == "f" else np.any(fitted != array)
    if is_lost:
        raise UsageError(f'input "{entry.name}" takes {fitted.dtype}, which cannot hold the values given')
    return fitted


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
