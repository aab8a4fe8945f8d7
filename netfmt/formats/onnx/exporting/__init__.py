"""Writes a model as ONNX."""

from pathlib import Path

import onnx

from netfmt.formats.onnx.exporting import rules, storage  # noqa: F401 - importing the rules registers them
from netfmt.formats.onnx.exporting.translation import DEFAULT_OPSET, translated
from netfmt.formats.onnx.exporting.writer import exports as RULES
from netfmt.formats.options import WriteOptions
from netfmt.graph.program import Program
from netfmt.io.files import Destination

__all__ = ["DEFAULT_OPSET", "RULES", "to_onnx", "write_program"]


def to_onnx(program: Program, opset: int | None = None) -> onnx.ModelProto:
    """The program as one message, weights included. Protobuf cannot serialize it past 2 GiB."""
    return storage.in_memory(translated(program, opset))


def write_program(destination: Destination, program: Program, options: WriteOptions) -> list[Path]:
    """Past 2 GiB the weights go to a second file, whose name ends in .data."""
    exported = translated(program, options.opset, options.interface)
    onnx.helper.set_model_props(exported.proto, dict(sorted(program.metadata.items())))
    return storage.save(destination, exported, durable=options.durable)
