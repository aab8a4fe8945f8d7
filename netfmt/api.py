"""load and save, for every format."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from netfmt.errors import UsageError, naming, warn
from netfmt.formats.left_out import IN_A_PROGRAM, warn_of_losses
from netfmt.formats.options import WriteOptions
from netfmt.formats.reading import File, Files, InputShapes, Plugins, Reading
from netfmt.formats.registry import FOREIGN_GRAPHS, SUFFIXES, suffix_named, suffix_of
from netfmt.formats.validation import as_count, as_selection, wrong
from netfmt.io.locations import Location, Url, as_location
from netfmt.io.staging import publish, staging
from netfmt.message.selection import Selection, note_image_scale
from netfmt.model.model import Model, checked_metadata
from netfmt.model.outline import Outline
from netfmt.model.tensors import Tensors

_ONE_MESSAGE = (".nntxt", ".prototxt", ".protobuf")


def load(
    source: Files,
    *,
    input_shapes: InputShapes = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    epoch: int | None = None,
    mmap: bool = False,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
) -> Model:
    """Read a model. The content tells the format, and tensors are read when first used.

    Args:
        source: a path, a URL, a binary file object, or a list of them. Weights in later files win.
        input_shapes: shapes by input name, where the file leaves them open. -1 is the variable batch.
        inputs: values at which the network is to start.
        outputs: values at which the network is to end.
        epoch: which .params file beside an MXNet symbol file to use. By default, the newest.
        mmap: give read-only views on the file, which no program may then overwrite in place.
        plugin: Python files with your rules for MXNet's custom operators.
        pair_by_order: pair an MXNet graph's weights with the arrays by their order, where the names differ.
        encoding: that of the text in an nnabla file, such as "cp932" for Shift-JIS. By default, UTF-8.
    """
    return Reading.of(
        source,
        input_shapes=input_shapes,
        inputs=inputs,
        outputs=outputs,
        epoch=epoch,
        mmap=mmap,
        plugin=plugin,
        pair_by_order=pair_by_order,
        encoding=encoding,
    ).model()


def describe(source: Files, **options: Any) -> Outline:
    """What the files hold, in their own format's terms, given the options of `load`. No tensor is read."""
    return Reading.of(source, **options).outline()


def save(
    filename: File,
    contents: Model | Mapping[str, Any],
    include_params: bool | None = None,
    variable_batch_size: bool = True,
    extension: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    include_solver_state: bool | None = None,
    solver_state_format: str = ".h5",
    parameter_format: str = ".h5",
    *,
    durable: bool = True,
    executor: str | None = None,
    network: str | None = None,
    batch_size: int | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    init: bool = False,
    opset: int | None = None,
    epoch: int = 0,
) -> list[Location]:
    """Write a model, or nnabla's contents dict, in the format that the name tells. Returns the files written.

    The old file stays whole until the new one is complete.

    Args:
        filename: a path, a URL or a binary file object.
        contents: a Model, which keeps all that it holds, or the dict that nnabla's save() takes.
        include_params: False leaves a Model's weights out of nnabla's formats. A dict's weights are always in a
            .nnp, and are in a .nntxt, .prototxt or .protobuf only if this is True.
        variable_batch_size: for a dict, store -1 for the dimensions that follow the batch.
        extension: the format, where `filename` is a file object. By default its name tells, or else it is .nnp.
        parameters: the weights to store, in place of the contents' own.
        include_solver_state: store the solvers' state. For a dict, the default is not to.
        solver_state_format: ".h5" or ".protobuf", inside a .nnp.
        parameter_format: ".h5" or ".protobuf", inside a .nnp.
        durable: flush to the disk before returning.
        executor: the executor to keep. ONNX and MXNet hold one, by default the first.
        network: the network to keep.
        batch_size: fix the batch at this size.
        inputs: variables at which the network is to start.
        outputs: variables at which the network is to end.
        init: draw missing weights from their initializers.
        opset: the ONNX opset to write.
        epoch: the number in the name of an MXNet .params file.
    """
    destination, name, suffix = _target(filename, extension)
    selection = as_selection(executor, network, batch_size, inputs, outputs, init)
    stores = _store(parameter_format), _store(solver_state_format)
    options = WriteOptions(durable, selection, opset, as_count("the epoch", epoch), *stores)
    if opset is not None and "opset" not in SUFFIXES[suffix].options:
        raise UsageError(f"{name}: only an ONNX file has an opset")
    if epoch and suffix != "-symbol.json":
        raise UsageError(f"{name}: only an MXNet checkpoint, whose name ends in -symbol.json, has an epoch")
    if "protobuf" in stores and suffix not in (".nnp", *_ONE_MESSAGE):
        warn(f"{name}: parameter_format and solver_state_format have no effect outside a .nnp")
    model = _as_model(contents, variable_batch_size, parameters)
    if not isinstance(contents, Model):  # nnabla's defaults
        include_params = bool(include_params) or suffix not in _ONE_MESSAGE
        include_solver_state = bool(include_solver_state)
    if include_params is False:
        if suffix not in (".nnp", *_ONE_MESSAGE):
            raise UsageError(f"{name}: this format cannot do without the weights, so leave out include_params")
        model.parameters = Tensors()
    if include_solver_state is False:
        model.solver_states = {}
    with naming(name):
        if not isinstance(destination, Url):
            return [*_write(destination, suffix, model, options)]
        with staging(destination) as path:
            files = publish(_write(path, suffix, model, dataclasses.replace(options, durable=False)), destination)
    if "epoch" in SUFFIXES[suffix].options and suffix in FOREIGN_GRAPHS:
        from netfmt.formats.mxnet.checkpoint import warn_of_later_epoch

        warn_of_later_epoch(destination, epoch)
    return [*files]


def _write(destination: Path | IO[bytes], suffix: str, model: Model, options: WriteOptions) -> list[Path]:
    spoke, selection = SUFFIXES[suffix].spoke, options.selection
    if suffix in FOREIGN_GRAPHS:
        from netfmt.message.trace import trace

        model.metadata = checked_metadata(model)
        program = trace(model, selection)
        note_image_scale(program, model, selection, in_metadata=SUFFIXES[suffix].stores_metadata)
        written = spoke.write_program(destination, suffix, program, options)
        warn_of_losses(model, suffix, IN_A_PROGRAM)
        return written
    if selection != Selection():
        from netfmt.message.editing import selected

        model = selected(model, selection)
    return spoke.write(destination, suffix, model, options)


def _target(filename: File, extension: str | None) -> tuple[Location | IO[bytes], str, str]:
    """Where to write, what to call it, and the suffix that tells its format."""
    asked = None if extension is None else suffix_named(extension)
    if isinstance(filename, str | os.PathLike):
        location = as_location("the file to write", filename)
        name = str(location) if isinstance(location, Url) else os.fspath(filename)
        suffix = suffix_of(name)
        if asked not in (None, suffix):
            warn(f"{name}: the name tells the format, so the extension {asked} has no effect")
        return location, name, suffix
    if not hasattr(filename, "write"):
        raise UsageError(f"save takes a path or a file first, then the model. It got {type(filename).__name__} first")
    if not getattr(filename, "closed", False) and not getattr(filename, "writable", lambda: True)():
        raise UsageError("the file object to save to is not open for writing")
    own_name = str(getattr(filename, "name", "")).lower()
    return filename, "<file>", asked or next(filter(own_name.endswith, SUFFIXES), ".nnp")


def _store(tensor_format: str) -> str:
    if str(tensor_format).removeprefix(".") not in ("h5", "protobuf"):
        raise UsageError(f'an archive stores tensors as ".h5" or ".protobuf", not "{tensor_format}"')
    return tensor_format.removeprefix(".")


def _as_model(
    contents: Model | Mapping[str, Any], variable_batch_size: bool, parameters: Mapping[str, Any] | None
) -> Model:
    """A model that `save` is free to trim."""
    if isinstance(contents, Model):
        model = contents.copy()
    elif isinstance(contents, Tensors) or _holds_arrays(contents):
        raise UsageError("to save arrays by name, give save a netfmt.Model(parameters=arrays)")
    elif isinstance(contents, Mapping):
        from netfmt.builders.contents import model_of

        model = model_of(contents, variable_batch_size, needs_weights=parameters is None)
    else:
        raise wrong("what is saved", "a Model, as netfmt.load returns, or a contents dict", contents)
    if parameters is not None:
        from netfmt.builders.contents import tensors_of

        model.parameters = tensors_of(parameters)
    return model


def _holds_arrays(contents: object) -> bool:
    return isinstance(contents, Mapping) and any(isinstance(value, np.ndarray) for value in contents.values())
