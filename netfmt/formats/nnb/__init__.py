"""The .nnb spoke: the file that nnabla's C runtime loads on Spresense and other boards."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netfmt.errors import FormatError, UsageError, naming
from netfmt.formats.nnb.c_header import binary_form, is_header
from netfmt.formats.nnb.file import Network, has_header, parse
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io.files import Destination, Source
from netfmt.model.model import Model
from netfmt.model.outline import Outline

if TYPE_CHECKING:
    from netfmt.formats.nnb.faults import Fault
    from netfmt.graph.program import Program


def recognise(source: Source) -> bool:
    return has_header(source) or is_header(source)


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    from netfmt.formats.nnb.reading import outline_of

    with naming(sources[0].name, FormatError, UsageError):
        outline = outline_of(_network_in(sources), options)
    outline.sizes = {Path(sources[0].name).name: sources[0].size}
    return outline


def read(sources: Sequence[Source], options: ReadOptions) -> Model:
    from netfmt.message.record import loaded_model

    return loaded_model(read_program(sources, options))


def read_program(sources: Sequence[Source], options: ReadOptions) -> "Program":
    from netfmt.formats.nnb.reading import program_of

    with naming(sources[0].name, FormatError, UsageError):
        return program_of(_network_in(sources), options)


def write_program(destination: Destination, suffix: str, program: "Program", options: WriteOptions) -> list[Path]:
    """Calibration runs the network, which no spoke may do. `convert` takes these steps with it."""
    from netfmt.formats.nnb import writing
    from netfmt.formats.nnb.lowering import lowered_for_board
    from netfmt.formats.nnb.settings import Settings

    settings = Settings.of(options.format_options, program)
    lowered = lowered_for_board(program, settings)
    return writing.save(destination, suffix, lowered, writing.planned_network(lowered, settings), options)


def board_faults(sources: Sequence[Source]) -> list["Fault"]:
    """Why the file would fail on a board, each with how grave it is."""
    from netfmt import limits
    from netfmt.formats.nnb.faults import faults_of

    with limits.budget():
        return faults_of(_network_in(sources), binary_form(sources[0]).size)


def _network_in(sources: Sequence[Source]) -> Network:
    if len(sources) > 1:
        raise UsageError(f"{sources[0].name} and {sources[1].name} each hold a network. Give one")
    return parse(binary_form(sources[0]))
