"""Converts one model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.typing import ArrayLike

from netfmt.api import save
from netfmt.conversion.checking.check import Check, check_conversion
from netfmt.conversion.checking.sides import Job
from netfmt.conversion.source import new_names, read_program, read_source
from netfmt.conversion.staging import publish, staging
from netfmt.errors import (
    GraphError,
    MismatchError,
    UnsupportedError,
    UnsupportedNode,
    UsageError,
    listed,
    naming,
    rewording,
    warn,
)
from netfmt.formats.left_out import IN_A_PROGRAM, warn_of_losses
from netfmt.formats.mxnet.checkpoint import warn_of_later_epoch
from netfmt.formats.options import WriteOptions
from netfmt.formats.reading import Files, InputShapes, Reading
from netfmt.formats.registry import FOREIGN_GRAPHS, MXNET, SUFFIXES, WEIGHTS_ONLY, suffix_of
from netfmt.formats.validation import as_arrays, as_count, as_path, as_selection, as_strings, wrong
from netfmt.graph.dims import size_text
from netfmt.graph.program import Program, with_parameters
from netfmt.graph.variable import Variable
from netfmt.io.files import PathLike
from netfmt.message import editing
from netfmt.message.selection import Selection
from netfmt.model.model import Model


@dataclass(frozen=True)
class Port:
    """An input or an output. A free size in `shape` is its expression, such as "batch" or "(height + 1) // 2"."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str


@dataclass
class Conversion:
    """What `convert` did, or would do.

    Attributes:
        files: the files written. Empty after a dry run.
        check: what was compared, or None if the check was skipped.
        renamed: the old and new name of each weight that changed.
        unsupported: after a dry run, every node that cannot be converted.
        inputs: those of the result, in its own order.
        outputs: likewise.
    """

    files: list[Path] = field(default_factory=list)
    check: Check | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    unsupported: list[UnsupportedNode] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)


def convert(
    source: Files,
    target: PathLike,
    *,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    executor: str | None = None,
    network: str | None = None,
    batch_size: int | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    init: bool = False,
    opset: int | None = None,
    rename: Mapping[str, str] | None = None,
    strip_prefix: str = "",
    dtype: str | None = None,
    deploy: bool = False,
    metadata: Mapping[str, str] | None = None,
    check: bool = True,
    sample: Mapping[str, ArrayLike] | None = None,
    reference: PathLike | Sequence[PathLike] = (),
    dry_run: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Conversion:
    """Convert `source` to the format that `target` names. The target appears only if the check passes.

    The arguments up to `opset` are those of `load` and `save`. `epoch` picks the MXNet checkpoint to read, and
    numbers the one that is written.

    Args:
        rename: text to replace in the names of weights.
        strip_prefix: text to remove from their start.
        dtype: "float16" or "float32", for the floating-point weights.
        deploy: drop the training networks, set-up and solver state.
        metadata: strings to attach.
        check: compare the result with the source, and raise MismatchError if they differ.
        sample: inputs for the check, in place of seeded ones.
        reference: interpreters that have nnabla or MXNet, for the check to run.
        dry_run: write nothing, and list what is unsupported instead of raising.
        progress: called with the number of steps done and their total.
    """
    target = as_path("the target", target)
    suffix = suffix_of(str(target))
    selection = as_selection(executor, network, batch_size, init=init)
    replacements, sample = as_strings("rename", rename), as_arrays("sample", sample)
    report = progress or (lambda done, total: None)
    if not isinstance(strip_prefix, str):
        raise wrong("strip_prefix", "a string", strip_prefix)
    if dtype == "float16" and suffix == "-symbol.json":
        raise UsageError(f"{target}: netfmt writes MXNet graphs in float32. float16 is for the other formats")
    if not check and (sample or reference):
        raise UsageError("-i and --reference are for the check, so they cannot go with --no-check")
    reading = Reading.of(source, input_shapes=input_shapes, inputs=inputs, outputs=outputs)
    reading = reading.changed(needs_graph=suffix in FOREIGN_GRAPHS)
    written_epoch = as_count("the epoch", epoch or 0) if suffix == "-symbol.json" else 0
    if reading.format is MXNET or suffix != "-symbol.json":
        reading = reading.at_epoch(epoch)

    result = Conversion()
    if given_weights := reading.options.weights:
        result.renamed = new_names(given_weights, replacements, strip_prefix)
        reading = reading.changed(weights=editing.renamed_tensors(given_weights, result.renamed))
    options = WriteOptions(durable=False, opset=opset, epoch=written_epoch)
    if opset is not None and "opset" not in SUFFIXES[suffix].options:
        raise UsageError(f"{target}: only an ONNX file has an opset")
    program = model = None
    try:
        if suffix not in FOREIGN_GRAPHS:
            reading, model, selection = read_source(reading, selection, suffix)
        elif not reading.is_foreign:
            model = reading.uncut().model()
        if model is not None:
            if not given_weights:
                result.renamed = new_names(model.parameters, replacements, strip_prefix)
                model = editing.renamed(model, result.renamed) if result.renamed else model
            model.metadata |= as_strings("metadata", metadata)
            if init and suffix not in FOREIGN_GRAPHS:
                model = editing.selected(model, Selection(selection.executor, selection.network, init=True))
            model = editing.deployed(model) if deploy else model
            if suffix in WEIGHTS_ONLY and not (model.parameters or model.solver_states):
                raise UsageError(f"{reading.name}: holds no weights to write to {target}. The last name is the target")
            if (len(reading.sources) > 1 or given_weights) and suffix not in FOREIGN_GRAPHS:
                _require_fit(model, result if dry_run else None)
        if suffix in FOREIGN_GRAPHS:
            reading, program = read_program(reading, selection, model)
            if model is None and not given_weights:
                names = result.renamed = new_names(
                    [x.name for x in program.parameters if x.name], replacements, strip_prefix
                )
                program = with_parameters(program, lambda name, tensor: (names.get(name, name), tensor))
            program.metadata |= as_strings("metadata", metadata)
        report(1, 3)
        with staging(target, dry_run=dry_run) as path:
            if program is not None:
                with naming(reading.name):
                    staged = _write_program(path, program, dtype, replace(options, selection=selection, source=model))
                warn_of_losses(model or Model(), suffix, IN_A_PROGRAM)
            else:
                assert model is not None
                staged = _write_model(path, model, selection, dtype)
            report(2, 3)
            if check and not dry_run:
                job = Job(reading, model, program, selection, path, staged, dtype)
                result.check = check_conversion(job, sample, reference)
            if not dry_run:
                result.files = publish(staged, target)
    except UnsupportedError as error:
        if not (dry_run and error.nodes):
            raise
        result.unsupported = error.nodes
    except GraphError as error:  # found while writing, but the source's fault
        with rewording(lambda message: message.replace(f"{target}: ", f"{reading.name}: ", 1)):
            raise error
    except MismatchError as error:
        raise MismatchError(f"{target} was not written: {error}") from None
    if program is not None:
        result.inputs, result.outputs = _ports(program.inputs), _ports(program.outputs)
    if result.files and suffix == "-symbol.json":
        warn_of_later_epoch(target, written_epoch)
    return result


def _ports(variables: Mapping[str, Variable]) -> list[Port]:
    return [
        Port(name, tuple(dim if isinstance(dim, int) else size_text(dim) for dim in x.shape), x.dtype.name)
        for name, x in variables.items()
    ]


def _write_program(path: Path, program: Program, dtype: str | None, options: WriteOptions) -> list[Path]:
    suffix = suffix_of(path.name)
    if dtype:
        program = with_parameters(program, lambda name, tensor: (name, editing.cast_floats(name, tensor, dtype)))
    files = SUFFIXES[suffix].spoke.write_program(path, suffix, program, options)
    if dtype == "float16" and suffix == ".onnx":
        from netfmt.conversion.float16 import store_as_float16

        return store_as_float16(path, {x.name for x in program.parameters})
    return files


def _write_model(path: Path, model: Model, selection: Selection, dtype: str | None) -> list[Path]:
    return save(
        path,
        editing.cast(model, dtype) if dtype else model,
        durable=False,
        executor=selection.executor,
        network=selection.network,
        batch_size=selection.batch_size,
        init=selection.init,
    )


def _require_fit(model: Model, preview: Conversion | None) -> None:
    """Weights that were given with a graph must fit it. A preview of new names is most needed when they do not."""
    if not model.proto.network or not model.parameters:
        return
    try:
        if unused := editing.require_weights(model):
            warn(f"no network uses the weights {listed(unused)}")
    except GraphError as error:
        if preview is None or not preview.renamed:
            raise
        warn(f"the conversion would fail: {error}")
