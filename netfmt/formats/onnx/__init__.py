"""The ONNX spoke. The onnx package is imported only when a file is read or written."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netfmt.errors import LimitError, naming
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io.files import Destination, Source
from netfmt.model.model import Model
from netfmt.model.outline import Outline

if TYPE_CHECKING:
    import onnx

    from netfmt.graph.program import Program

# ONNX has no signature. A ModelProto starts with its IR version, and then the tag of another of its fields.
_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")


def recognise(source: Source) -> bool:
    return _START.match(source.head()) is not None


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    from netfmt.formats.onnx import outline

    return outline.describe(sources, options)


def read(sources: Sequence[Source], options: ReadOptions) -> Model:
    from netfmt.message.record import loaded_model

    program = read_program(sources, options)
    with naming(sources[0].name, LimitError):
        return loaded_model(program)


def read_program(sources: Sequence[Source], options: ReadOptions) -> "Program":
    from netfmt.formats.onnx import importing

    return importing.read_program(sources, options)


def write_program(destination: Destination, suffix: str, program: "Program", options: WriteOptions) -> list[Path]:
    from netfmt.formats.onnx import exporting

    return exporting.write_program(destination, program, options)


def source_model(sources: Sequence[Source], options: ReadOptions) -> "onnx.ModelProto":
    """The file's own model with all its weights inside, cut as `options` ask. Nothing is converted."""
    from netfmt.formats.onnx.cutting import cut
    from netfmt.formats.onnx.file import OnnxFile

    return cut(OnnxFile.open(sources, options.weights), options).whole()
