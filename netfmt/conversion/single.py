"""Converts one model: read it, change it, write it out of sight, check it, and publish it.

nnabla to nnabla, and anything to weights, goes from message to message. All else goes through a Program.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.typing import ArrayLike

from netfmt.conversion.board_report import BoardReport
from netfmt.conversion.changes import Renaming
from netfmt.conversion.checking.check import Check, check_conversion
from netfmt.conversion.source import SourceModel, read_message, read_program
from netfmt.conversion.writing import Writer, WrittenModel
from netfmt.errors import (
    GraphError,
    MismatchError,
    UnsupportedError,
    UnsupportedNode,
    UsageError,
    listed,
    naming,
    on_command_line,
    option,
    rewording,
    warn,
)
from netfmt.formats.left_out import IN_A_PROGRAM, warn_of_losses
from netfmt.formats.mxnet.checkpoint import warn_of_later_epoch
from netfmt.formats.options import Port, WriteOptions
from netfmt.formats.reading import Files, InputShapes, Plugins, Reading
from netfmt.formats.registry import NNB, SUFFIXES, TORCH, Format, suffix_of
from netfmt.formats.torch import require_free_weights_name
from netfmt.formats.validation import (
    as_arrays,
    as_count,
    as_names,
    as_selection,
    as_strings,
    as_tolerance,
    wrong,
)
from netfmt.io.files import PathLike
from netfmt.io.locations import Location, as_location
from netfmt.io.staging import publish, staging
from netfmt.message import editing
from netfmt.message.dropped_constants import dropped_constants
from netfmt.message.selection import Selection, note_image_scale
from netfmt.model.model import Model
from netfmt.network import freeze as freeze_weights
from netfmt.network import matching_weights


@dataclass
class Conversion:
    """What `convert` did, or would do.

    Attributes:
        files: the files written. Empty after a dry run.
        check: what was compared, or None if the check was skipped.
        renamed: the old and new name of each weight that changed.
        unsupported: after a dry run, every node that cannot be converted.
        inputs: those of the result as it was written, in its own order.
        outputs: likewise.
        board: for an .nnb file, what a board needs for it, and what quantizing lost.
        image_scale: where an nnabla model that takes images leaves nnabla, what Console multiplies them by.
    """

    files: list[Location] = field(default_factory=list)
    check: Check | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    unsupported: list[UnsupportedNode] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    board: BoardReport | None = None
    image_scale: str | None = None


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
    optimize: bool = False,
    tolerance: float | None = None,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
    api_level: int | None = None,
    quantize: str | None = None,
    calibration: Mapping[str, ArrayLike] | None = None,
    keep_float: Sequence[str] = (),
    nnb_settings: PathLike | None = None,
    freeze: Sequence[str] = (),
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
        reference: interpreters that have nnabla, MXNet or PyTorch, for the check to run, or "auto" to build them.
        dry_run: write nothing, and list what is unsupported instead of raising.
        progress: called with the number of steps done and their total.
        optimize: fold constants and BatchNorm into their neighbours, and drop layers that do nothing.
        tolerance: the error that the check allows, as a share of the values. By default, 1e-3.
        plugin: Python files with your rules for MXNet's custom operators.
        pair_by_order: pair an MXNet graph's weights with the arrays by their order, where the names differ.
        encoding: that of the text in an archive, where it is not UTF-8.
        api_level: for .nnb, the highest API level that the board's runtime has.
        quantize: for .nnb, "fixed16" or "fixed8".
        calibration: samples of each input, from which `quantize` chooses its fraction bits.
        keep_float: layers that `quantize` leaves in float.
        nnb_settings: a settings file of nnabla's converter.
        freeze: names, scopes or globs of the weights to stop from being trained.
    """
    target = as_location("the target", target)
    suffix = suffix_of(str(target))
    to = SUFFIXES[suffix]
    holds_network = suffix in to.graph_endings
    selection = as_selection(executor, network, batch_size, init=init)
    if not isinstance(strip_prefix, str):
        raise wrong("strip_prefix", "a string", strip_prefix)
    renaming = Renaming(as_strings("rename", rename), strip_prefix)
    changes = _Changes(renaming, as_strings("metadata", metadata), deploy, as_names("freeze", freeze))
    sample, tolerance = as_arrays("sample", sample), as_tolerance(tolerance)
    if not check and (sample or reference or tolerance is not None):
        raise UsageError(f"inputs, a reference and a tolerance are for the check, so they cannot go with {_no_check()}")
    if dtype == "float16" and holds_network and not to.stores_float16:
        advice = (
            f"{option('quantize')} makes it smaller" if "quantize" in to.options else "float16 is for the other formats"
        )
        raise UsageError(f"{target}: netfmt writes {to.title} graphs in float32. {advice}")
    if dtype not in (None, "float16", "float32"):
        raise wrong("dtype", '"float16" or "float32"', dtype)
    if optimize and not holds_network:
        raise UsageError(f"{target}: holds weights alone, so there is no network for {option('optimize')}")
    if opset is not None and "opset" not in to.options:
        raise UsageError(f"{target}: only an ONNX file has an opset")
    if to is TORCH and not dry_run:
        require_free_weights_name(target)
    board_options = {
        "api_level": None if api_level is None else as_count("the API level", api_level, 1),
        "quantize": quantize,
        "calibration": as_arrays("calibration", calibration) or None,
        "keep_float": as_names("keep_float", keep_float) or None,
        "nnb_settings": None if nnb_settings is None else as_location("nnb_settings", nnb_settings),
    }
    writes_epoch = holds_network and "epoch" in to.options
    options = WriteOptions(
        durable=False,
        opset=opset,
        epoch=as_count("the epoch", epoch or 0) if writes_epoch else 0,
        training=to.keeps_training,
        format_options=to.own_options(str(target), board_options),
    )
    reading = Reading.of(
        source,
        input_shapes=input_shapes,
        inputs=inputs,
        outputs=outputs,
        plugin=plugin,
        pair_by_order=pair_by_order,
        encoding=encoding,
    ).changed(needs_graph=holds_network and (to.is_foreign or optimize), training=to.keeps_training)
    if "epoch" in reading.format.options or not writes_epoch:
        reading = reading.at_epoch(epoch)

    report = progress or (lambda done, total: None)
    result = Conversion(renamed=renaming.names)
    try:
        reading = renaming.of_given_weights(reading)
        if holds_network and (to.is_foreign or optimize or (reading.is_foreign and reading.holds_graph())):
            origin = _program_to_write(reading, selection, to, changes)
        else:
            origin = _message_to_write(reading, selection, target, changes, dry_run)
        report(1, 3)
        set_up = _training_set_up(origin, renaming.names) if to.keeps_training else origin.model
        options = replace(options, selection=origin.selection, source=set_up, source_format=reading.format.name)
        if origin.model is not None and origin.program is not None and to.is_foreign:
            result.image_scale = note_image_scale(
                origin.program, origin.model, origin.selection, in_metadata=to.stores_metadata
            )
        writer = Writer(suffix, options, dtype, optimize)
        with staging(target, dry_run=dry_run) as path:
            written = _write(writer, path, origin)
            report(2, 3)
            if check and not dry_run:
                result.check = check_conversion(origin, writer, written, sample, reference, tolerance)
            if not dry_run:
                result.files = list(publish(written.files, target))
    except UnsupportedError as error:
        if not (dry_run and error.nodes):
            raise
        result.unsupported = error.nodes
        return result
    except GraphError as error:  # found while writing, but the source's fault
        with rewording(lambda message: message.replace(f"{target}: ", f"{reading.name}: ", 1)):
            raise error
    except MismatchError as error:
        raise MismatchError(f"{target} was not written: {error}") from None
    result.inputs, result.outputs = list(written.interface.inputs.values()), list(written.interface.outputs.values())
    result.board = written.board
    if result.files and writes_epoch:
        warn_of_later_epoch(target, options.epoch)
    return result


@dataclass(frozen=True)
class _Changes:
    renaming: Renaming
    metadata: dict[str, str]
    deploy: bool
    frozen: Sequence[str]

    def made_to(self, model: Model) -> Model:
        model = self.renaming.of_model(model)
        model.metadata |= self.metadata
        if self.frozen:
            freeze_weights(model, *self.frozen)
        return editing.deployed(model) if self.deploy else model


def _no_check() -> str:
    return "--no-check" if on_command_line.get() else "check=False"


def _message_to_write(
    reading: Reading, selection: Selection, target: Location, changes: _Changes, dry_run: bool
) -> SourceModel:
    suffix = suffix_of(target.name)
    origin = read_message(reading, selection, suffix)
    assert origin.model is not None
    model = origin.model
    if selection.init:
        model = editing.selected(model, replace(origin.selection, batch_size=None))
    model = changes.made_to(model)
    if suffix in SUFFIXES[suffix].weights_endings and not (model.parameters or model.solver_states):
        raise UsageError(f"{reading.name}: holds no weights to write to {target}. The last name is the target")
    if len(reading.sources) > 1 or reading.options.weights:
        _require_fit(model, is_preview=dry_run and bool(changes.renaming.names))
    return replace(origin, model=model)


def _program_to_write(reading: Reading, selection: Selection, to: Format, changes: _Changes) -> SourceModel:
    model = None if reading.is_foreign else changes.made_to(reading.uncut().model())
    read = functools.partial(read_program, reading, model=model, fixes_batch=to.is_foreign)
    if to is NNB:
        from netfmt.conversion.board import at_default_batch

        origin = at_default_batch(read, selection)
    else:
        origin = read(selection)
    assert origin.program is not None
    program = changes.renaming.of_program(origin.program)
    program.metadata |= changes.metadata
    if model is None and changes.frozen:
        weights = {weight.name: weight for weight in program.parameters}
        for name in matching_weights(changes.frozen, weights):
            weights[name].need_grad = False
    constants = {} if model is None else dropped_constants(model)
    if lost := [f'"{name}" ({constants[name]})' for name in program.inputs if name in constants]:
        warn(
            f"{reading.name}: has no values for {', '.join(lost)}, so each becomes an input. nnabla's save() drops "
            "constants that were made by from_numpy_array. To restore them, give an .npz of them after the model"
        )
    return replace(origin, program=program)


def _training_set_up(origin: SourceModel, new_names: Mapping[str, str]) -> Model | None:
    """The model that has the source's optimizer and its state, if there is one."""
    reading = origin.reading
    if not reading.format.has_separate_state:
        return origin.model
    model = reading.format.spoke.training_set_up(reading.sources, reading.options)
    return editing.renamed(model, new_names) if model is not None and new_names else model


def _write(writer: Writer, path: Path, origin: SourceModel) -> WrittenModel:
    if origin.program is None:
        assert origin.model is not None
        return writer.write_message(path, origin.model)
    with naming(origin.reading.name):
        written = writer.write_program(path, origin.program)
    if origin.model is not None and not writer.format.keeps_training:  # that says itself what it leaves out
        warn_of_losses(
            origin.model, writer.suffix if writer.format.is_foreign else f"rebuilt {writer.suffix}", IN_A_PROGRAM
        )
    return written


def _require_fit(model: Model, *, is_preview: bool) -> None:
    """Weights that were given with a graph must fit it. A preview of new names is most needed when they do not."""
    if not model.proto.network or not model.parameters:
        return
    try:
        if unused := editing.require_weights(model):
            warn(f"no network uses the weights {listed(unused)}")
    except GraphError as error:
        if not is_preview:
            raise
        warn(f"the conversion would fail: {error}")
