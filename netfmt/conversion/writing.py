"""Writes the result of a conversion, from a message or from a Program."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from netfmt.api import save
from netfmt.conversion.board_report import BoardReport
from netfmt.conversion.changes import cast_model, cast_program
from netfmt.errors import NetfmtError, collecting_warnings
from netfmt.formats.options import Interface, WriteOptions
from netfmt.formats.registry import NNB, SUFFIXES, Format
from netfmt.graph.program import Program
from netfmt.message import editing
from netfmt.message.record import ascii_name, inference_model
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model


@dataclass(frozen=True)
class WrittenModel:
    """The files of a result, of which the first has the target's name.

    Attributes:
        model: what was saved, where that is nnabla's message or weights.
        read_back: gives the network from the disk, for a format that has its own way to be checked.
        label: what to call that network.
        board: what a board needs for an .nnb file.
    """

    files: list[Path]
    interface: Interface
    holds_network: bool = True
    model: Model | None = None
    read_back: Callable[[], Program] | None = None
    label: str = ""
    board: BoardReport | None = None

    @property
    def path(self) -> Path:
        return self.files[0]


@dataclass(frozen=True)
class Writer:
    """Writes `suffix` files as a conversion asks."""

    suffix: str
    options: WriteOptions
    dtype: str | None
    optimize: bool

    @property
    def format(self) -> Format:
        return SUFFIXES[self.suffix]

    def plain(self) -> "Writer":
        """The same without the format's own options, such as quantizing, for the check's copies."""
        return dataclasses.replace(self, options=dataclasses.replace(self.options, format_options={}))

    def write_message(self, path: Path, model: Model) -> WrittenModel:
        if self.options.selection != Selection():
            model = editing.selected(model, self.options.selection)
        return self._saved(path, cast_model(model, self.dtype, model.parameters) if self.dtype else model)

    def write_program(self, path: Path, program: Program) -> WrittenModel:
        options = dataclasses.replace(self.options, interface=Interface())
        if self.format is NNB:  # calibration has to run the network, which no format's package can
            from netfmt.conversion import board

            file = board.write(path, program, options)
            return WrittenModel(file.files, options.interface, True, None, file.read_back, file.label, file.report)
        if self.optimize:
            from netfmt.graph import passes

            program = passes.optimize(program)
        if not self.format.is_foreign:
            model = inference_model(program, is_foreign=self.options.source_format != self.format.name)
            # The message has made floats of the integer tables, which must keep all their digits.
            floats = {name for x in program.parameters if x.dtype.kind == "f" for name in (x.name, ascii_name(x.name))}
            return self._saved(path, cast_model(model, self.dtype, floats) if self.dtype else model)
        options.interface.note(program)
        program = cast_program(program, self.dtype) if self.dtype else program
        return WrittenModel(self.format.spoke.write_program(path, self.suffix, program, options), options.interface)

    def _saved(self, path: Path, model: Model) -> WrittenModel:
        save(path, model, durable=False)
        holds_network = self.suffix in self.format.graph_endings and bool(model.proto.network)
        return WrittenModel([path], _interface_of(model) if holds_network else Interface(), holds_network, model)


def _interface_of(model: Model) -> Interface:
    """That of the first executor. A message is copied whatever it holds, so there may be none that can be described."""
    interface = Interface()
    try:
        with collecting_warnings():
            interface.note(trace(model))
    except NetfmtError:
        return Interface()
    return interface
