"""Writes a model as ONNX."""

from pathlib import Path

import onnx

from netfmt.formats.left_out import warn_of_leftovers
from netfmt.formats.onnx.exporting import rules, storage  # noqa: F401 - importing the rules registers them
from netfmt.formats.onnx.exporting.translation import DEFAULT_OPSET, translated
from netfmt.formats.onnx.exporting.writer import exports as RULES
from netfmt.formats.options import WriteOptions
from netfmt.graph.program import Program
from netfmt.io.files import Destination
from netfmt.message.trace import trace
from netfmt.model.model import Model, checked_metadata

__all__ = ["DEFAULT_OPSET", "RULES", "to_onnx", "write"]


def to_onnx(program: Program, opset: int | None = None) -> onnx.ModelProto:
    """The program as one message, weights included. Protobuf cannot serialize it past 2 GiB."""
    return storage.in_memory(translated(program, opset))


def write(destination: Destination, model: Model, options: WriteOptions) -> list[Path]:
    """Write the selected network. Past 2 GiB its weights go to a second file, whose name ends in .data."""
    exported = translated(trace(model, options.selection), options.opset)
    onnx.helper.set_model_props(exported.proto, checked_metadata(model))
    written = storage.save(destination, exported, durable=options.durable)
    warn_of_leftovers("ONNX", model)
    return written
