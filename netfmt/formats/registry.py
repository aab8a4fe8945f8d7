"""Picks the spoke for a file: by content to read it, and by name to write it."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from netfmt.errors import FormatError, UsageError, unknown_name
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


_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_SIGNATURES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the real file",
    b"/annex/objects/": "is a git-annex pointer, not the model. Run `git annex get` to fetch the real file",
    b"\x00\x05\x16\x07": "is macOS's note about another file. Open the file whose name does not start with ._",
    b"\x1f\x8b": "is compressed with gzip. Decompress it first",
    **dict.fromkeys(_PICKLES, "is a Python pickle, which netfmt never opens because it can run code"),
    b"\x93NUMPY": "is a single NumPy array, with no name. Save named arrays as .npz",
    b"PK\x03\x04": "is a zip file that holds no nnabla, MXNet or NumPy files, or its download was cut short",
}


def impostor(source: Source) -> FormatError | None:
    """The error for a file that is plainly no model, whatever the formats make of its first bytes."""
    head = source.head().removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not source.size:
        return FormatError(f"{source.name}: is empty")
    if head.startswith((b"<!doctype html", b"<html", b"<head", b"<?xml", b"<!--")):
        return FormatError(f"{source.name}: is an HTML or XML page, not a model. Download the raw file instead")
    if head.startswith((b"version https://git-lfs", b"/annex/objects/")):
        return unrecognised(source)
    return None


def unrecognised(source: Source) -> FormatError:
    head = source.head()
    known = next((meaning for signature, meaning in _SIGNATURES.items() if head.startswith(signature)), None)
    return FormatError(f"{source.name}: {known or 'is not an nnabla, ONNX, MXNet, safetensors or .npz file'}")
