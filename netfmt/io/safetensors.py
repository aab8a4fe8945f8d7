"""The safetensors file, and Hugging Face's index of several. The library is not needed."""

import functools
import json
import re
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from netfmt import limits
from netfmt.errors import FormatError, UnsupportedError, UsageError, listed, warn
from netfmt.io import raw
from netfmt.io.files import Source
from netfmt.io.locations import is_inside
from netfmt.model.tensors import Array, LazyTensor, Tensor, WidenedTensor

_METADATA = "__metadata__"
_CODES = {
    dtype: "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}" for dtype in raw.STORED_DTYPES
}
_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# The floats that NumPy lacks are read as their bits.
_DTYPES = {code: dtype for dtype, code in _CODES.items()} | {"BF16": np.dtype("<u2")}
_DTYPES |= dict.fromkeys(_FLOAT8, np.dtype("u1"))
_INDEX_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(?:.*,)?\s*"weight_map"\s*:\s*\{', re.DOTALL)
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def is_safetensors(source: Source) -> bool:
    head = source.head(22)
    return head[4:9] == b"\0\0\0\0{" and head[9:].lstrip()[:1] in b'"}'


def is_shard_index(source: Source) -> bool:
    return _INDEX_START.match(source.head(1 << 14)) is not None


def read_safetensors(source: Source, mmap: bool) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, unread, and the metadata."""
    (header_size,) = struct.unpack("<Q", source.read(0, 8))
    limits.check(f"{source.name}: the size of the header", header_size, limits.HEADER_BYTES)
    tensors: dict[str, Tensor] = {}
    try:
        header = json.loads(source.read(8, header_size, "its header"))
        metadata = {key: str(value) for key, value in (header.pop(_METADATA, None) or {}).items()}
        spans = []
        for name, entry in header.items():
            code, (start, end) = entry["dtype"], map(int, entry["data_offsets"])
            if code not in _DTYPES:
                raise UnsupportedError(f'{source.name}: "{name}" has the dtype {code}, which netfmt cannot hold')
            stored = raw.lazy_tensor(source, name, 8 + header_size + start, entry["shape"], _DTYPES[code], mmap)
            if start < 0 or stored.nbytes != end - start:
                raise ValueError(f'the shape of "{name}" does not fit its {end - start:,} bytes')
            spans.append((start, end, name))
            tensors[name] = _widened(stored, code)
        _require_tiling(spans, source.size - 8 - header_size)
    except _DAMAGE as error:
        raise FormatError(f"{source.name}: the safetensors header is damaged: {error}") from error
    return tensors, metadata


def _require_tiling(spans: list[tuple[int, int, str]], size: int) -> None:
    reached, previous = 0, ""
    for start, end, name in sorted(spans):
        if start < reached:
            raise ValueError(f'"{name}" overlaps "{previous}"')
        reached, previous = end, name
    if sum(end - start for start, end, _ in spans) != size:
        raise ValueError("its tensors do not fill the file exactly")


def _widened(stored: LazyTensor, code: str) -> LazyTensor:
    if code in _FLOAT8:
        return WidenedTensor(stored, _FLOAT8[code], lambda bits: np.asarray(_float8_values(code)[bits]))
    return raw.from_bfloat16(stored) if code == "BF16" else stored


@functools.cache
def _float8_values(code: str) -> Array:
    """The value of each of the 256 bytes."""
    byte = np.arange(256)
    if code == "F8_E8M0":
        return np.where(byte == 255, np.nan, 2.0 ** (byte - 127)).astype(np.float32)
    exponent_bits, mantissa_bits, has_one_zero = int(code[4]), int(code[6]), code.endswith("UZ")
    exponent, mantissa = np.divmod(byte % 128, 1 << mantissa_bits)
    bias = (1 << exponent_bits - 1) - (0 if has_one_zero else 1)
    values = ((exponent > 0) + mantissa / (1 << mantissa_bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if has_one_zero:
        values[128] = np.nan
    elif code == "F8_E4M3":
        values[byte % 128 == 127] = np.nan
    else:
        values[exponent == 31] = np.where(mantissa[exponent == 31], np.nan, np.inf)
    return np.asarray(np.where(byte < 128, values, -values), np.float32)


def warn_of_widening(name: str, tensors: Mapping[str, Tensor]) -> None:
    if widened := {key: x.stored_dtype for key, x in tensors.items() if isinstance(x, WidenedTensor)}:
        dtypes = " or ".join(sorted(set(widened.values())))
        warn(f"{name}: NumPy has no {dtypes}, so {listed(widened)} became float32, with the same values")


def read_shards(index: Source, mmap: bool) -> tuple[dict[str, Tensor], dict[str, str], list[Source]]:
    """The tensors and the metadata of the files that an index names, and those files."""
    limits.check(f"{index.name}: the size of the index", index.size, limits.HEADER_BYTES)
    try:
        homes: dict[str, str] = json.loads(index.read())["weight_map"]
        # Only names of files beside it, so that an index leads neither to another folder nor to a URL.
        outside = [name for name in homes.values() if re.search(r"[/\\:]", name) or not is_inside(name)]
    except _DAMAGE as error:
        raise FormatError(f"{index.name}: is a damaged index of safetensors files: {error}") from error
    if outside:
        raise FormatError(f'{index.name}: names "{outside[0]}", which is not a file beside it. Correct its weight_map')
    if index.location is None:
        raise UsageError(f"{index.name}: is an index of other files, so give its path and not a file object")
    tensors: dict[str, Tensor] = {}
    metadata: dict[str, str] = {}
    shards = []
    for file_name in dict.fromkeys(homes.values()):
        shards.append(shard := Source.open(index.location.with_name(file_name)))
        if not is_safetensors(shard):
            raise FormatError(f"{shard.name}: is not a safetensors file, though {index.name} names it. Get it again")
        found, notes = read_safetensors(shard, mmap)
        tensors |= {name: tensor for name, tensor in found.items() if homes.get(name, file_name) == file_name}
        metadata |= notes
    if missing := [name for name in homes if name not in tensors]:
        raise FormatError(
            f"{index.name}: lists {listed(missing)}, which {homes[missing[0]]} does not hold. "
            "Are the files from one version of the model?"
        )
    return {name: tensors[name] for name in homes} | tensors, metadata, shards


def write_safetensors(file: IO[bytes], tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    """Lazy tensors are read one at a time."""
    raw.require_storable(list(tensors.items()))
    if _METADATA in tensors:
        raise UnsupportedError(f'safetensors reserves the name "{_METADATA}". Rename that parameter')
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    header |= dict.fromkeys(tensors)
    # The format allows no padding, so the widest dtypes go first to keep every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": _CODES[raw.stored_dtype(tensor)], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    limits.check("the size of the safetensors header", len(text), limits.HEADER_BYTES)
    raw.write_pieces(file, [struct.pack("<Q", len(text)), text, *(tensor for _, tensor in ordered)])
