"""Reads one model from files of any formats."""

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from netfmt import limits
from netfmt.errors import FileError, UsageError, collecting_warnings, listed, naming, unknown_name
from netfmt.formats.layer_names import value_names
from netfmt.formats.options import ReadOptions
from netfmt.formats.registry import MXNET, NNP, Format, format_of
from netfmt.formats.validation import as_count, as_encoding, as_names, as_path, as_paths, as_shapes
from netfmt.graph.dims import Dim
from netfmt.io.files import PathLike, Source
from netfmt.io.locations import located
from netfmt.message.dropped_constants import restore_constants
from netfmt.message.selection import Selection
from netfmt.model.model import Model
from netfmt.model.outline import Outline
from netfmt.model.tensors import Tensors

if TYPE_CHECKING:
    from netfmt.graph.program import Program

File = PathLike | IO[bytes]
Files = File | Sequence[File]
Plugins = PathLike | Sequence[PathLike] | None
InputShapes = Mapping[str, Sequence[Dim | str]] | None


def files_in(source: Files) -> list[File]:
    return list(source) if isinstance(source, Sequence) and not isinstance(source, str | bytes) else [source]


def _open(file: File) -> Source:
    """A folder stands for the one MXNet model in it. Asking a store costs a request, so that comes second."""
    try:
        return Source.open(file)
    except FileError:
        if not isinstance(file, str | os.PathLike) or not located(file).is_dir():
            raise
        from netfmt.formats.mxnet.checkpoint import symbol_in_folder

        return Source.open(symbol_in_folder(located(file)))


@dataclass(frozen=True)
class Reading:
    """The open files of the format that holds the graph. The weights from all other files are in `options`."""

    format: Format
    sources: list[Source]
    options: ReadOptions

    @classmethod
    def of(
        cls,
        source: Files,
        *,
        input_shapes: InputShapes = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        epoch: int | None = None,
        mmap: bool = False,
        plugin: Plugins = (),
        pair_by_order: bool = False,
        encoding: str | None = None,
    ) -> "Reading":
        """Open the files, given the arguments of `load`."""
        options = ReadOptions(as_shapes(input_shapes), mmap=mmap, encoding=as_encoding(encoding))
        keywords = {"plugin": as_paths("a plugin", plugin) or None, "pair_by_order": pair_by_order or None}
        reading = cls._opened(source, options, keywords).at_epoch(epoch)
        starts, ends = as_names("inputs", inputs), as_names("outputs", outputs)
        return reading.changed(inputs=reading.values(starts), outputs=reading.values(ends))

    @classmethod
    def _opened(cls, source: Files, options: ReadOptions, keywords: Mapping[str, Any]) -> "Reading":
        groups: dict[Format, list[Source]] = {}
        for file in files_in(source):
            if isinstance(file, str):
                as_path("the file to read", file)
            opened = _open(file)
            groups.setdefault(format_of(opened), []).append(opened)
        if not groups:
            raise UsageError("the list of files is empty")
        if len(groups) == 1:
            return cls(*groups.popitem(), options)._with_format_options(keywords)
        as_given = ReadOptions(mmap=options.mmap, encoding=options.encoding)
        outlines = {each: each.spoke.describe(sources, as_given) for each, sources in groups.items()}
        with_graph = [each for each, outline in outlines.items() if outline.graphs]
        if len(with_graph) > 1:
            raise UsageError(f"{' and '.join(groups[each][0].name for each in with_graph)} each hold a graph. Give one")
        main = with_graph[0] if with_graph else NNP if NNP in groups else next(iter(groups))
        weights = Tensors()
        for each, outline in outlines.items():
            if each != main:
                weights.absorb(outline.tensors)
        return cls(main, groups[main], dataclasses.replace(options, weights=weights))._with_format_options(keywords)

    def _with_format_options(self, keywords: Mapping[str, Any]) -> "Reading":
        return self.changed(format_options=self.format.own_options(self.name, keywords))

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def is_foreign(self) -> bool:
        """Whether reading a graph from these files converts it."""
        return self.format.is_foreign

    @property
    def is_cut(self) -> bool:
        """Whether the network gets other inputs, outputs or input shapes than its own."""
        return bool(self.options.input_shapes or self.options.inputs or self.options.outputs)

    def holds_graph(self) -> bool:
        """Whether the files hold a network, and not weights alone."""
        if not self.format.weights_endings:
            return True
        with collecting_warnings():
            return bool(self.outline().graphs)

    def changed(self, **options: Any) -> "Reading":
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **options))

    def at_epoch(self, epoch: int | None) -> "Reading":
        if epoch is None:
            return self
        if "epoch" not in self.format.options:
            raise UsageError(f"{self.name}: only an MXNet checkpoint has epochs")
        return self.changed(epoch=as_count("the epoch", epoch))

    def values(self, names: Sequence[str]) -> Sequence[str]:
        """People name layers where values are meant, since `inspect` shows those. MXNet's reader takes both."""
        if not names or self.format is MXNET:
            return names
        return value_names(self.changed(input_shapes={}).outline(), names)

    def outline(self) -> Outline:
        with naming(self.name), limits.budget():
            outline = self.format.spoke.describe(self.sources, self.options)
        outline.tensors.absorb(self.options.weights)
        return outline

    def model(self, within: Selection | None = None) -> Model:
        """If the reading cuts an nnabla file, `within` picks its network, and the model holds only that one."""
        options = self.options
        with naming(self.name), limits.budget():
            model = self.format.spoke.read(self.sources, options)
            if not (self.is_foreign and model.proto.network):
                model.parameters.absorb(options.weights)
            if not self.is_foreign and (options.weights or len(self.sources) > 1):
                restore_constants(model)
            if len(self.sources) > 1:
                self._require_distinct_networks(model)
            if self.is_cut and not self.is_foreign:
                from netfmt.message.editing import selected

                cut = Selection(inputs=options.inputs, outputs=options.outputs, input_shapes=options.input_shapes)
                if within:
                    cut = dataclasses.replace(cut, executor=within.executor, network=within.network, init=within.init)
                model = selected(model, cut)
        return model

    def program(self, selection: Selection, model: Model | None = None) -> "Program":
        """The selected network, typed and with its free sizes. `model` stands for an nnabla file's uncut content."""
        from netfmt.graph.program import fix_batch
        from netfmt.message.trace import trace

        options = self.options
        with naming(self.name), limits.budget():
            if not self.is_foreign:
                cut = dataclasses.replace(
                    selection, inputs=options.inputs, outputs=options.outputs, input_shapes=options.input_shapes
                )
                return trace(model or self.uncut().model(), cut)
            # These are the names that `load` gives them.
            for kind, name, only in (
                ("executor", selection.executor, "runtime"),
                ("network", selection.network, "main"),
            ):
                if name not in (None, only):
                    raise unknown_name(kind, name, [only])
            program = self.format.spoke.read_program(self.sources, options)
            return fix_batch(program, selection.batch_size) if selection.batch_size else program

    def uncut(self) -> "Reading":
        return self.changed(inputs=(), outputs=(), input_shapes={})

    def _require_distinct_networks(self, model: Model) -> None:
        counts = Counter(network.name for network in model.proto.network)
        if repeated := [name for name, count in counts.items() if count > 1]:
            files = " and ".join(source.name for source in self.sources)
            raise UsageError(f"{files} hold the network {listed(repeated)} more than once. Give one graph")
