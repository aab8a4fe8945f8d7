"""One record for each format. A file is known by its content to read it, and by its name to write it."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from netfmt.errors import FormatError, UsageError, option, unknown_name
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io.files import Destination, Source
from netfmt.model.model import Model
from netfmt.model.outline import Outline

if TYPE_CHECKING:
    from netfmt.graph.program import Program


class Spoke(Protocol):
    """The package of a format. Importing it and calling `recognise` must stay cheap.

    One whose graph is not nnabla's message also has `read_program` and `write_program`. Writers return their files.
    """

    def recognise(self, source: Source) -> bool: ...

    def describe(self, sources: Sequence[Source], options: ReadOptions) -> Outline: ...

    def read(self, sources: Sequence[Source], options: ReadOptions) -> Model: ...

    def write(self, destination: Destination, suffix: str, model: Model, options: WriteOptions) -> list[Path]: ...

    def read_program(self, sources: Sequence[Source], options: ReadOptions) -> "Program": ...

    def training_set_up(self, sources: Sequence[Source], options: ReadOptions) -> Model | None: ...

    def write_program(
        self, destination: Destination, suffix: str, program: "Program", options: WriteOptions
    ) -> list[Path]: ...


@dataclass(frozen=True)
class Format:
    """What the rest of netfmt may know of a format.

    Attributes:
        name: that of its package under formats/, and what `--to` calls it.
        title: what people call it.
        graph_endings: the endings of its files that hold a network. The first is the usual one.
        weights_endings: those of its files that hold tensors alone.
        is_foreign: whether its networks are translated to and from a Program, where nnabla's message is kept as it is.
        options: the keywords of `load`, `save` and `convert` that are for this format alone.
        framework: the package that runs it, where the check needs another interpreter for that.
        is_readable: whether netfmt reads it too.
        keeps_training: whether a network that is written to it keeps its training behaviour.
        stores_float16: whether its networks can have float16 weights.
        has_separate_state: whether an optimizer's state is a file of its own, which `training_set_up` reads.
        stores_metadata: whether its networks can have strings attached.
    """

    name: str
    title: str
    graph_endings: tuple[str, ...] = ()
    weights_endings: tuple[str, ...] = ()
    is_foreign: bool = False
    options: tuple[str, ...] = ()
    framework: str = ""
    is_readable: bool = True
    keeps_training: bool = False
    stores_float16: bool = True
    has_separate_state: bool = False
    stores_metadata: bool = True

    @property
    def spoke(self) -> Spoke:
        return cast(Spoke, importlib.import_module(f"netfmt.formats.{self.name}"))

    def own_options(self, filename: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `keywords` that are not None. One that belongs to another format is an error."""
        given = {keyword: value for keyword, value in keywords.items() if value is not None}
        for keyword in given.keys() - self.options:
            owner = next(each for each in FORMATS if keyword in each.options)
            raise UsageError(f"{filename}: {option(keyword)} is only for {owner.title} files")
        return given


NNP = Format("nnp", "nnabla", (".nnp", ".nntxt", ".prototxt", ".protobuf"), (".h5",), framework="nnabla")
MXNET = Format(
    "mxnet",
    "MXNet",
    ("-symbol.json",),
    (".params", ".nd"),
    is_foreign=True,
    options=("epoch", "plugin", "pair_by_order"),
    framework="mxnet",
    has_separate_state=True,
    stores_float16=False,
    stores_metadata=False,
)
WEIGHTS = Format("weights", "named arrays", weights_endings=(".safetensors", ".npz"))
ONNX = Format("onnx", "ONNX", (".onnx",), is_foreign=True, options=("opset",))
TORCH = Format("torch", "PyTorch", (".py",), is_foreign=True, framework="torch", is_readable=False, keeps_training=True)
NNB = Format(
    "nnb",
    ".nnb",
    (".nnb", ".nnb.h"),
    is_foreign=True,
    options=("api_level", "quantize", "calibration", "keep_float", "nnb_settings"),
    stores_float16=False,
    stores_metadata=False,
)

# In the order in which they are asked to recognise a file: those with no signature come last.
FORMATS = (NNP, MXNET, WEIGHTS, ONNX, TORCH, NNB)
SUFFIXES = {ending: each for each in FORMATS for ending in (*each.graph_endings, *each.weights_endings)}
FOREIGN_GRAPHS = tuple(ending for each in FORMATS if each.is_foreign for ending in each.graph_endings)
WEIGHTS_ONLY = tuple(ending for each in FORMATS for ending in each.weights_endings)


def format_of(source: Source) -> Format:
    if error := impostor(source):
        raise error
    for each in FORMATS:
        if each.is_readable and each.spoke.recognise(source):
            return each
    raise unrecognised(source)


def suffix_of(filename: str) -> str:
    for suffix in SUFFIXES:
        if filename.lower().endswith(suffix):
            return suffix
    raise UsageError(f"{filename}: the name does not say which format to write. End it with: {' '.join(SUFFIXES)}")


def suffix_named(name: str) -> str:
    """The suffix for a format as people name it: "onnx", ".onnx" or "mxnet"."""
    suffixes = {each.name: each.graph_endings[0] for each in FORMATS if each.graph_endings}
    suffixes |= {suffix[1:]: suffix for suffix in SUFFIXES}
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
    return FormatError(f"{source.name}: {known or 'is not an nnabla, ONNX, MXNet, .nnb, safetensors or .npz file'}")
