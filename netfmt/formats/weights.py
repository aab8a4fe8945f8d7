"""The spoke for files of named arrays: .safetensors and .npz."""

import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from netfmt import limits
from netfmt.errors import FormatError, UnsupportedError, listed, warn
from netfmt.formats.left_out import warn_of_losses
from netfmt.formats.options import ReadOptions, WriteOptions
from netfmt.io import raw
from netfmt.io.files import Destination, Source, replacing
from netfmt.io.npy import npy_pieces, read_npy
from netfmt.io.zip_reader import first_name, is_safe_name, members_of
from netfmt.io.zip_writer import writing_zip
from netfmt.model.model import Model, checked_metadata
from netfmt.model.outline import Outline

_METADATA = "__metadata__"
_CODES = {
    dtype: "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}" for dtype in raw.STORED_DTYPES
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def recognise(source: Source) -> bool:
    if (first := first_name(source)) is not None:
        return first.endswith(".npy") or any(member.name.endswith(".npy") for member in members_of(source))
    head = source.head(22)
    is_empty_zip = head == b"PK\x05\x06".ljust(22, b"\0")
    return is_empty_zip or (head[4:9] == b"\0\0\0\0{" and head[9:].lstrip()[:1] in b'"}')


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    model = read(sources, options)
    kind = "NumPy archive" if _is_npz(sources[0]) else "safetensors file"
    sizes = {Path(source.name).name: source.size for source in sources}
    return Outline("weights", kind, [], model.parameters, sizes, model.metadata, model)


def read(sources: Sequence[Source], options: ReadOptions) -> Model:
    model = Model()
    for source in sources:
        (_read_npz if _is_npz(source) else _read_safetensors)(source, model, options.mmap)
    return model


def write(destination: Destination, suffix: str, model: Model, options: WriteOptions) -> list[Path]:
    raw.require_storable(model.parameters.lazy_items())
    warn_of_losses(model, suffix, kept=[] if suffix == ".npz" else ["metadata"])
    with replacing(destination, durable=options.durable) as file:
        (_write_npz if suffix == ".npz" else _write_safetensors)(file, model)
    return [destination] if isinstance(destination, Path) else []


def _is_npz(source: Source) -> bool:
    return source.head(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _read_safetensors(source: Source, model: Model, mmap: bool) -> None:
    (header_size,) = struct.unpack("<Q", source.read(0, 8))
    limits.check(f"{source.name}: the size of the header", header_size, limits.HEADER_BYTES)
    widened = []
    try:
        header = json.loads(source.read(8, header_size, "its header"))
        model.metadata |= {key: str(value) for key, value in (header.pop(_METADATA, None) or {}).items()}
        covered = 0
        for name, entry in header.items():
            code, (start, end) = entry["dtype"], map(int, entry["data_offsets"])
            if (dtype := _DTYPES.get("U16" if code == "BF16" else code)) is None:
                raise UnsupportedError(f'{source.name}: "{name}" has the dtype {code}, which netfmt cannot hold')
            tensor = raw.lazy_tensor(source, name, 8 + header_size + start, entry["shape"], dtype, mmap)
            if start < 0 or tensor.nbytes != end - start:
                raise ValueError(f'the shape of "{name}" does not fit its {end - start:,} bytes')
            covered += tensor.nbytes
            model.parameters[name] = raw.from_bfloat16(tensor) if code == "BF16" else tensor
            widened += [name] * (code == "BF16")
        if 8 + header_size + covered != source.size:
            raise ValueError("its tensors do not fill the file exactly")
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{source.name}: the safetensors header is damaged: {error}") from error
    if widened:
        warn(f"{source.name}: NumPy has no bfloat16, so {listed(widened)} became float32, with the same values")


def _write_safetensors(file: IO[bytes], model: Model) -> None:
    if _METADATA in model.parameters:
        raise UnsupportedError(f'safetensors reserves the name "{_METADATA}". Rename that parameter')
    header: dict[str, Any] = {_METADATA: checked_metadata(model)} if model.metadata else {}
    header |= dict.fromkeys(model.parameters)
    # The format allows no padding, so the widest dtypes go first to keep every tensor aligned.
    tensors = sorted(model.parameters.lazy_items(), key=lambda item: -item[1].dtype.itemsize)
    end = 0
    for name, tensor in tensors:
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": _CODES[raw.stored_dtype(tensor)], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    raw.write_pieces(file, [struct.pack("<Q", len(text)), text, *(tensor for _, tensor in tensors)])


def _read_npz(source: Source, model: Model, mmap: bool) -> None:
    for member in members_of(source):
        if member.name.endswith(".npy"):
            model.parameters[member.name.removesuffix(".npy")] = read_npy(member, mmap)
        else:
            model.members.defer(member.name, member.read)


def _write_npz(file: IO[bytes], model: Model) -> None:
    # ONNX names often start with a slash, and NumPy keeps it.
    if unfit := [name for name in model.parameters if not is_safe_name(f"{name.removeprefix('/')}.npy")]:
        raise UnsupportedError(f"{listed(unfit)} cannot be file names in an .npz. Save as .safetensors or .nnp")
    with writing_zip(file) as archive:
        for name, tensor in model.parameters.lazy_items():
            archive.add(f"{name}.npy", npy_pieces(tensor))
