"""MXNet checkpoints: symbol JSON, array files, and the archives that hold both."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netfmt.errors import FormatError, NetfmtError, UsageError, collecting_warnings, naming, warn
from netfmt.formats.left_out import warn_of_losses
from netfmt.formats.mxnet.arrays import is_array_file, read_arrays, without_notes, write_arrays
from netfmt.formats.mxnet.bundles import is_bundle
from netfmt.formats.mxnet.checkpoint import Checkpoint, checkpoint_of, is_states_file, write_checkpoint
from netfmt.formats.mxnet.symbol import Symbol, encoded, is_symbol, runnable_document, symbol_of
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.formats.validation import as_shapes
from netfmt.io.files import Destination, Source, replacing
from netfmt.model.model import Model
from netfmt.model.outline import Outline

if TYPE_CHECKING:
    from netfmt.graph.program import Program


def recognise(source: Source) -> bool:
    return is_array_file(source) or is_symbol(source) or is_bundle(source) or is_states_file(source)


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    checkpoint, arrays, options = _opened(sources, options)
    if checkpoint.symbol is None:
        outline = Outline("mxnet", "MXNet arrays", tensors=arrays.parameters, model=arrays)
    else:
        from netfmt.formats.mxnet.outline import outline_of

        with _symbol_in(checkpoint) as symbol:
            outline = outline_of(symbol, arrays.parameters, options)
    outline.sizes = {Path(file.name).name: file.size for file in (checkpoint.symbol, *checkpoint.arrays) if file}
    return outline


def read(sources: Sequence[Source], options: ReadOptions) -> Model:
    checkpoint, arrays, options = _opened(sources, options)
    if checkpoint.symbol is None:
        if _is_about_a_graph(options):
            raise _no_graph(sources)
        return arrays
    from netfmt.message.record import loaded_model

    return loaded_model(_imported(checkpoint, arrays, options))


def read_program(sources: Sequence[Source], options: ReadOptions) -> "Program":
    checkpoint, arrays, options = _opened(sources, dataclasses.replace(options, needs_graph=True))
    if checkpoint.symbol is None:
        raise _no_graph(sources)
    return _imported(checkpoint, arrays, options)


def _imported(checkpoint: Checkpoint, arrays: Model, options: ReadOptions) -> "Program":
    from netfmt.formats.mxnet.importing import import_symbol

    with _symbol_in(checkpoint) as symbol:
        return import_symbol(symbol, arrays.parameters, options).program


def training_set_up(sources: Sequence[Source], options: ReadOptions) -> Model | None:
    """The optimizer of the checkpoint's .states file, with its state for the parameters that `read_program` gives.

    A file that was only found beside the checkpoint, and is of no use, is passed over with a warning.
    """
    checkpoint, arrays, options = _opened(sources, dataclasses.replace(options, needs_graph=True))
    states = checkpoint.states or checkpoint.states_beside()
    if checkpoint.symbol is None or states is None:
        return None
    from netfmt.formats.mxnet.importing import import_symbol
    from netfmt.formats.mxnet.keys import matched
    from netfmt.formats.mxnet.states import training_model

    with collecting_warnings(), _symbol_in(checkpoint) as symbol:
        imported = import_symbol(symbol, arrays.parameters, options)
        matching = matched(symbol, arrays.parameters, options)
    matching.tensors.absorb(matching.unused)
    try:
        return training_model(states, symbol, matching.tensors, imported)
    except NetfmtError as error:
        if checkpoint.states:
            raise
        warn(f"the optimizer is left out: {error}")
        return None


def stored_symbol(sources: Sequence[Source], options: ReadOptions) -> bytes:
    """The symbol file that `read` would convert, as MXNet 1.9 can run it with no labels."""
    checkpoint = _opened(sources, options)[0]
    if checkpoint.symbol is None:
        raise _no_graph(sources)
    return encoded(runnable_document(checkpoint.document()))


def write(destination: Destination, suffix: str, model: Model, options: WriteOptions) -> list[Path]:
    warn_of_losses(without_notes(model), suffix, kept=[])
    with replacing(destination, durable=options.durable) as file:
        write_arrays(file, model)
    return [destination] if isinstance(destination, Path) else []


def write_program(destination: Destination, suffix: str, program: "Program", options: WriteOptions) -> list[Path]:
    if not isinstance(destination, Path):
        raise UsageError("an MXNet checkpoint is two files, so it needs a path and not a file object")
    from netfmt.formats.mxnet.exporting import to_symbol

    export = to_symbol(program, options.training, options.interface)
    warn_of_losses(Model(metadata=program.metadata), suffix, kept=[])
    files = write_checkpoint(
        destination, encoded(export.symbol), export.tensors, options.epoch, durable=options.durable
    )
    return [destination.with_name(file.name) for file in files]


def _no_graph(sources: Sequence[Source]) -> UsageError:
    return UsageError(f"{sources[-1].name}: holds arrays but no graph. Give the symbol file too")


def _is_about_a_graph(options: ReadOptions) -> bool:
    return options.needs_graph or bool(options.input_shapes or options.inputs or options.outputs)


def _opened(sources: Sequence[Source], options: ReadOptions) -> tuple[Checkpoint, Model, ReadOptions]:
    """The files, all arrays, and the options with the input shapes that the files store."""
    find_symbol = _is_about_a_graph(options)
    checkpoint = checkpoint_of(sources, options.epoch, find_arrays=not options.weights, find_symbol=find_symbol)
    if checkpoint.states and not options.training:
        warn(f"{checkpoint.states.name}: is left out, as only a conversion to PyTorch takes an optimizer's state")
    arrays = read_arrays(checkpoint.arrays, options.mmap)
    arrays.parameters.absorb(options.weights)
    if checkpoint.input_names.keys() & {*options.input_shapes, *options.inputs}:
        checkpoint.input_names = {}  # the caller goes by the symbol's own
    shapes = {**as_shapes(checkpoint.input_shapes), **options.input_shapes}
    return checkpoint, arrays, dataclasses.replace(options, input_shapes=shapes)


@contextlib.contextmanager
def _symbol_in(checkpoint: Checkpoint) -> Iterator[Symbol]:
    """Errors about its nodes and inputs do not know which file they are in."""
    assert checkpoint.symbol is not None
    symbol = symbol_of(checkpoint.document(), checkpoint.symbol.name)
    with naming(checkpoint.symbol.name, FormatError, UsageError):
        yield symbol
