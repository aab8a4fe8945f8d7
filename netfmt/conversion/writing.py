"""Writes the result of a conversion, from a message or from a Program."""

from pathlib import Path

from netfmt.api import save
from netfmt.conversion.changes import cast_weights
from netfmt.errors import NetfmtError, collecting_warnings
from netfmt.formats.options import Interface, WriteOptions
from netfmt.formats.registry import SUFFIXES, suffix_of
from netfmt.graph.program import Program
from netfmt.message import editing
from netfmt.message.record import inference_model
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model


def write_message(path: Path, model: Model, dtype: str | None, options: WriteOptions) -> list[Path]:
    selection = options.selection
    model = editing.cast(model, dtype) if dtype else model
    model = model if selection == Selection() else editing.selected(model, selection)
    files = save(path, model, durable=False)
    if suffix_of(path.name) not in SUFFIXES[suffix_of(path.name)].weights_endings:
        _note_first_network(model, options.interface)
    return files


def write_program(path: Path, program: Program, dtype: str | None, options: WriteOptions) -> list[Path]:
    suffix = suffix_of(path.name)
    target = SUFFIXES[suffix]
    if not target.is_foreign:
        return _write_as_message(path, program, dtype, options.interface)
    options.interface.note(program)
    return target.spoke.write_program(path, suffix, cast_weights(program, dtype) if dtype else program, options)


def _write_as_message(path: Path, program: Program, dtype: str | None, interface: Interface) -> list[Path]:
    model = inference_model(program)
    # The message has made floats of the integer tables, which must keep all their digits.
    floats = {x.name for x in program.parameters if x.dtype.kind == "f"}
    for name in floats & model.parameters.keys() if dtype else ():
        model.parameters[name] = editing.cast_floats(name, model.parameters.lazy(name), str(dtype))
    _note_first_network(model, interface)
    return save(path, model, durable=False)


def _note_first_network(model: Model, interface: Interface) -> None:
    """A message is copied whatever it holds, so there may be no network that can be described."""
    try:
        with collecting_warnings():
            interface.note(trace(model))
    except NetfmtError:
        return
