"""The spoke for files of named arrays: .safetensors and .npz."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from netfmt.errors import UnsupportedError, listed
from netfmt.formats.left_out import warn_of_losses
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io import raw, safetensors
from netfmt.io.files import Destination, Source, replacing
from netfmt.io.npy import npy_pieces, read_npy
from netfmt.io.zip_reader import first_name, members_of
from netfmt.io.zip_writer import writing_zip
from netfmt.model.model import Model, checked_metadata
from netfmt.model.outline import Outline
from netfmt.model.tensors import Tensors


def recognise(source: Source) -> bool:
    if (first := first_name(source)) is not None:
        return first.endswith(".npy") or any(member.name.endswith(".npy") for member in members_of(source))
    is_empty_zip = source.head(22) == b"PK\x05\x06".ljust(22, b"\0")
    return is_empty_zip or safetensors.is_safetensors(source) or safetensors.is_shard_index(source)


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    model, files = _read(sources, options)
    kind = "NumPy archive" if _is_npz(sources[0]) else "safetensors file"
    sizes = {Path(file.name).name: file.size for file in files}
    return Outline("weights", kind, [], model.parameters, sizes, model.metadata, model)


def read(sources: Sequence[Source], options: ReadOptions) -> Model:
    return _read(sources, options)[0]


def write(destination: Destination, suffix: str, model: Model, options: WriteOptions) -> list[Path]:
    raw.require_storable(model.parameters.lazy_items())
    warn_of_losses(model, suffix, kept=[] if suffix == ".npz" else ["metadata"])
    with replacing(destination, durable=options.durable) as file:
        if suffix == ".npz":
            _write_npz(file, model)
        else:
            safetensors.write_safetensors(file, dict(model.parameters.lazy_items()), checked_metadata(model))
    return [destination] if isinstance(destination, Path) else []


def _is_npz(source: Source) -> bool:
    return source.head(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _read(sources: Sequence[Source], options: ReadOptions) -> tuple[Model, list[Source]]:
    """The model, and all the files that it is in."""
    model, files = Model(), list(sources)
    for source in sources:
        if _is_npz(source):
            _read_npz(source, model, options.mmap)
            continue
        if safetensors.is_safetensors(source):
            tensors, metadata = safetensors.read_safetensors(source, options.mmap)
        else:
            tensors, metadata, shards = safetensors.read_shards(source, options.mmap)
            files += shards
        safetensors.warn_of_widening(source.name, tensors)
        model.parameters.absorb(Tensors.adopting(tensors))
        model.metadata |= metadata
    return model, files


def _read_npz(source: Source, model: Model, mmap: bool) -> None:
    for member in members_of(source):
        if member.name.endswith(".npy"):
            model.parameters[member.exact_name.removesuffix(".npy")] = read_npy(member, mmap)
        else:
            model.members.defer(member.name, member.read)


def _write_npz(file: IO[bytes], model: Model) -> None:
    # Any other key is kept as NumPy keeps it, such as TensorFlow's "y:0" and ONNX's "/fc/Gemm".
    if unfit := [name for name in model.parameters if "\0" in name or ".." in re.split(r"[/\\]", f"{name}.npy")]:
        raise UnsupportedError(f"{listed(unfit)} cannot be file names in an .npz. Save as .safetensors or .nnp")
    with writing_zip(file) as archive:
        for name, tensor in model.parameters.lazy_items():
            archive.add(f"{name}.npy", npy_pieces(tensor))
