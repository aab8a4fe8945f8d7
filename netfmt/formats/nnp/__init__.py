"""The spoke for nnabla's files: .nnp, .nntxt, .prototxt, .protobuf and .h5."""

from collections.abc import Sequence
from pathlib import Path

from netfmt.formats.nnp.kinds import kind_of
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io.files import Destination, Source
from netfmt.model.model import Model
from netfmt.model.outline import Outline


def recognise(source: Source) -> bool:
    return kind_of(source) is not None


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    from netfmt.formats.nnp.outline import outline_of
    from netfmt.formats.nnp.reading import Reader

    reader = Reader(sources, mmap=False, encoding=options.encoding)
    outline = outline_of(reader.model, options.input_shapes)
    outline.kind, outline.sizes = " and ".join(dict.fromkeys(kind.value for kind in reader.kinds)), reader.sizes
    return outline


def read(sources: Sequence[Source], options: ReadOptions) -> Model:
    from netfmt.formats.nnp.reading import Reader

    return Reader(sources, options.mmap, options.encoding).model


def write(destination: Destination, suffix: str, model: Model, options: WriteOptions) -> list[Path]:
    from netfmt.formats.nnp.writing import write_model

    write_model(destination, suffix, model, options)
    return [destination] if isinstance(destination, Path) else []
