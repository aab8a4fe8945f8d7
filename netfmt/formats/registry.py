"""Picks the spoke for a file: by content to read it, and by name to write it."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from netfmt.errors import UsageError, unknown_name
from netfmt.formats.impostors import impostor, unrecognised
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io.files import Destination, Source
from netfmt.model.model import Model
from netfmt.model.outline import Outline

SUFFIXES = {
    ".nnp": "nnp",
    ".nntxt": "nnp",
    ".prototxt": "nnp",
    ".protobuf": "nnp",
    ".h5": "nnp",
    ".onnx": "onnx",
    "-symbol.json": "mxnet",
    ".params": "mxnet",
    ".nd": "mxnet",
    ".safetensors": "weights",
    ".npz": "weights",
}
FOREIGN_GRAPHS = (".onnx", "-symbol.json")
WEIGHTS_ONLY = (".h5", ".params", ".nd", ".safetensors", ".npz")


class Spoke(Protocol):
    """A package under formats/. Importing it and calling `recognise` must stay cheap."""

    def recognise(self, source: Source) -> bool: ...

    def describe(self, sources: Sequence[Source], options: ReadOptions) -> Outline: ...

    def read(self, sources: Sequence[Source], options: ReadOptions) -> Model: ...

    def write(self, destination: Destination, suffix: str, model: Model, options: WriteOptions) -> list[Path]:
        """Returns the files that it wrote."""
        ...


def spoke(name: str) -> Spoke:
    return cast(Spoke, importlib.import_module(f"netfmt.formats.{name}"))


def format_of(source: Source) -> str:
    if error := impostor(source):
        raise error
    for name in ("nnp", "mxnet", "weights", "onnx"):
        if spoke(name).recognise(source):
            return name
    raise unrecognised(source)


def suffix_of(filename: str) -> str:
    for suffix in SUFFIXES:
        if filename.lower().endswith(suffix):
            return suffix
    raise UsageError(f"{filename}: the name does not say which format to write. End it with: {' '.join(SUFFIXES)}")


def suffix_named(name: str) -> str:
    """The suffix for a format as people name it: "onnx", ".onnx" or "mxnet"."""
    suffixes = {"mxnet": "-symbol.json", **{suffix[1:]: suffix for suffix in SUFFIXES}}
    key = str(name).lower().lstrip(".-")
    if key not in suffixes:
        raise unknown_name("format", name, suffixes)
    return suffixes[key]
