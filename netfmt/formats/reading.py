"""Reads one model from files of any formats."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from netfmt.errors import GraphError, UnsupportedError, UsageError, listed
from netfmt.formats.layer_names import value_names
from netfmt.formats.options import ReadOptions
from netfmt.formats.registry import format_of, spoke
from netfmt.formats.validation import as_count, as_names, as_path, as_shapes
from netfmt.io.files import PathLike, Source
from netfmt.message.selection import Selection
from netfmt.model.model import Model
from netfmt.model.outline import Outline
from netfmt.model.tensors import Tensors

File = PathLike | IO[bytes]
Files = File | Sequence[File]
InputShapes = Mapping[str, Sequence[int]] | None


def files_in(source: Files) -> list[File]:
    return list(source) if isinstance(source, Sequence) and not isinstance(source, str | bytes) else [source]


@dataclass(frozen=True)
class Reading:
    """The open files of the format that holds the graph. The weights from all other files are in `options`."""

    format: str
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
    ) -> "Reading":
        """Open the files, given the arguments of `load`."""
        reading = cls._opened(source, ReadOptions(as_shapes(input_shapes), mmap=mmap)).at_epoch(epoch)
        starts, ends = as_names("inputs", inputs), as_names("outputs", outputs)
        return reading.changed(inputs=reading.values(starts), outputs=reading.values(ends))

    @classmethod
    def _opened(cls, source: Files, options: ReadOptions) -> "Reading":
        groups: dict[str, list[Source]] = {}
        for file in files_in(source):
            if isinstance(file, str):
                as_path("the file to read", file)
            opened = Source.open(file)
            groups.setdefault(format_of(opened), []).append(opened)
        if not groups:
            raise UsageError("the list of files is empty")
        if len(groups) == 1:
            return cls(*groups.popitem(), options)
        as_given = ReadOptions(mmap=options.mmap)
        outlines = {name: spoke(name).describe(sources, as_given) for name, sources in groups.items()}
        with_graph = [name for name, outline in outlines.items() if outline.graphs]
        if len(with_graph) > 1:
            raise UsageError(f"{' and '.join(groups[name][0].name for name in with_graph)} each hold a graph. Give one")
        main = with_graph[0] if with_graph else "nnp" if "nnp" in groups else next(iter(groups))
        weights = Tensors()
        for name, outline in outlines.items():
            if name != main:
                weights.absorb(outline.tensors)
        return cls(main, groups[main], dataclasses.replace(options, weights=weights))

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def is_foreign(self) -> bool:
        """Whether reading a graph from these files converts it."""
        return self.format in ("onnx", "mxnet")

    @property
    def is_cut(self) -> bool:
        """Whether the network gets other inputs, outputs or input shapes than its own."""
        return bool(self.options.input_shapes or self.options.inputs or self.options.outputs)

    def changed(self, **options: Any) -> "Reading":
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **options))

    def at_epoch(self, epoch: int | None) -> "Reading":
        if epoch is None:
            return self
        if self.format != "mxnet":
            raise UsageError(f"{self.name}: only an MXNet checkpoint has epochs")
        return self.changed(epoch=as_count("the epoch", epoch))

    def values(self, names: Sequence[str]) -> Sequence[str]:
        """People name layers where values are meant, since `inspect` shows those. MXNet's reader takes both."""
        if not names or self.format == "mxnet":
            return names
        return value_names(self.changed(input_shapes={}).outline(), names)

    def outline(self) -> Outline:
        with naming(self.name):
            outline = spoke(self.format).describe(self.sources, self.options)
        outline.tensors.absorb(self.options.weights)
        return outline

    def model(self, within: Selection | None = None) -> Model:
        """If the reading cuts an nnabla file, `within` picks its network, and the model holds only that one."""
        options = self.options
        with naming(self.name):
            model = spoke(self.format).read(self.sources, options)
            if not (self.is_foreign and model.proto.network):
                model.parameters.absorb(options.weights)
            if len(self.sources) > 1:
                self._require_distinct_networks(model)
            if self.is_cut and not self.is_foreign:
                from netfmt.message.editing import selected

                cut = Selection(inputs=options.inputs, outputs=options.outputs, input_shapes=options.input_shapes)
                if within:
                    cut = dataclasses.replace(cut, executor=within.executor, network=within.network, init=within.init)
                model = selected(model, cut)
        return model

    def _require_distinct_networks(self, model: Model) -> None:
        counts = Counter(network.name for network in model.proto.network)
        if repeated := [name for name, count in counts.items() if count > 1]:
            files = " and ".join(source.name for source in self.sources)
            raise UsageError(f"{files} hold the network {listed(repeated)} more than once. Give one graph")


@contextmanager
def naming(filename: str) -> Iterator[None]:
    """Errors about a graph do not know which file it is."""
    try:
        yield
    except (GraphError, UnsupportedError) as error:
        if not str(error).startswith(filename):
            error.args = (f"{filename}: {error}",)
        raise
