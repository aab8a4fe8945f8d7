"""Finds the tensors in an HDF5 file, and follows nothing that points outside it."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5l, h5o, h5z

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.formats.nnp.hdf5_decoding import plain_datasets
from netfmt.io import raw
from netfmt.io.files import Source
from netfmt.model.model import SolverState
from netfmt.model.tensors import Array, LazyTensor, Tensor, Tensors

# Any other filter would make HDF5 search for a plug-in and run it.
_BUILT_IN_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF}
# HDF5 takes some microseconds and kilobytes for each chunk, however small it is, and whether or not it is stored.
_OPERATIONS_PER_CHUNK = 20_000
_BYTES_OF_A_SMALL_CHUNK = 512
_CHUNKS_PER_READ = 4096


class _Dataset(NamedTuple):
    name: str
    tensor: LazyTensor
    position: int | None
    need_grad: int | None


def read_hdf5(source: Source, mmap: bool, verify: Callable[[], None] | None) -> Tensors | dict[str, SolverState]:
    """Parameters or solver state, whichever the file holds. `verify` checks the whole of `source`."""
    if not (found := plain_datasets(source)):
        return _read_with_library(source, mmap, verify)
    found.sort(key=lambda dataset: (dataset.position, dataset.name))
    tensors: dict[str, Tensor] = {
        each.name: raw.lazy_tensor(source, each.name, each.offset, each.shape, each.dtype, mmap, verify)
        for each in found
    }
    limits.spend_on_inflation(source.name, sum(tensor.nbytes for tensor in tensors.values()), source.size)
    return Tensors.adopting(tensors, [dataset.name for dataset in found if not dataset.need_grad])


def _read_with_library(
    source: Source, mmap: bool, verify: Callable[[], None] | None
) -> Tensors | dict[str, SolverState]:
    with _opened(source) as file:
        datasets, chunks, inflated = [], 0, 0
        for path in _paths(file, source.name):
            if isinstance(item := h5o.open(file.id, path), h5d.DatasetID):
                tensor, chunk = _tensor(source, item, path.decode(), mmap, verify)
                datasets.append(_Dataset(path.decode(), tensor, _number(item, b"index"), _number(item, b"need_grad")))
                count = _chunk_count(tensor.shape, chunk) if chunk else 0
                chunks += count
                inflated += max(tensor.nbytes, count * math.prod(chunk) * tensor.dtype.itemsize)
        # The tensors are read later, outside the budget, so their cost is announced now.
        limits.spend_on_inflation(source.name, inflated, source.size)
        unstored = max(chunks - source.size // _BYTES_OF_A_SMALL_CHUNK, 0)
        limits.spend(f"the {chunks:,} chunks of {source.name}", operations=unstored * _OPERATIONS_PER_CHUNK)
        if verify and not datasets:
            verify()
        datasets.sort(key=lambda dataset: (dataset.position is None, dataset.position, dataset.name))
        if _is_solver_state(datasets):
            return _states(file, datasets)
    frozen = [dataset.name for dataset in datasets if dataset.need_grad == 0]
    return Tensors.adopting({dataset.name: dataset.tensor for dataset in datasets}, frozen)


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[h5py.File]:
    try:
        with h5py.File(source.stream(), "r") as file:
            yield file
    except (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError, SystemError) as error:
        if "truncated file" in str(error):
            raise FormatError(
                f"{source.name}: is an HDF5 file that ends early, at byte {source.size:,}. Was the download cut short?"
            ) from error
        raise FormatError(f"{source.name}: is a damaged HDF5 file: {' '.join(str(error).split())}") from error


def _paths(file: h5py.File, label: str) -> list[bytes]:
    paths: list[bytes] = []

    # An exception cannot pass through HDF5, so the walk stops at the first path to refuse.
    def stops_at(path: bytes, link: Any) -> bool:
        paths.append(path)
        return link.type != h5l.TYPE_HARD or path.count(b"/") >= limits.NESTING_DEPTH or len(paths) > 4 * limits.TENSORS

    if file.id.links.visit(stops_at, info=True):
        limits.check(f"{label}: the depth of its groups", paths[-1].count(b"/") + 1, limits.NESTING_DEPTH)
        limits.check(f"{label}: the number of groups and tensors", len(paths), 4 * limits.TENSORS)
        raise FormatError(f'{label}: "{paths[-1].decode()}" is a soft or external link, which netfmt does not follow')
    return paths


def _chunk_count(shape: tuple[int, ...], chunk: tuple[int, ...]) -> int:
    return math.prod(-(-size // max(step, 1)) for size, step in zip(shape, chunk))


def _tensor(
    source: Source, dataset: Any, name: str, mmap: bool, verify: Callable[[], None] | None
) -> tuple[LazyTensor, tuple[int, ...]]:
    """The tensor, and the shape of its chunks if it has any."""
    label, creation = f'{source.name}: "{name}"', dataset.get_create_plist()
    layout = creation.get_layout()
    if layout == h5d.VIRTUAL or creation.get_external_count():
        raise FormatError(f"{label} keeps its values in another file (external or virtual), which netfmt does not open")
    shape, dtype = dataset.shape, dataset.dtype
    if shape is None or not raw.is_plain(dtype):
        raise FormatError(f"{label} is not an array of numbers, so this is not a file of nnabla parameters")
    dtype = np.dtype(dtype.str)
    offset = dataset.get_offset()
    if layout == h5d.CONTIGUOUS and offset is not None and dataset.get_type() == _standard_type(dtype):
        return raw.lazy_tensor(source, name, offset, shape, dtype, mmap, verify), ()
    raw.checked_size(label, shape, dtype)
    chunk = creation.get_chunk() if layout == h5d.CHUNKED else ()
    if not {creation.get_filter(position)[0] for position in range(creation.get_nfilters())} <= _BUILT_IN_FILTERS:
        raise FormatError(f"{label} is compressed with an HDF5 plug-in, which netfmt does not run")

    def read() -> Array:
        if verify:
            verify()
        with _opened(source) as file:
            if not chunk or _chunk_count(shape, chunk) <= _CHUNKS_PER_READ:
                return np.asarray(file[name][...], dtype)
            array, stored = np.empty(shape, dtype), file[name]
            rows = chunk[0] * max(_CHUNKS_PER_READ // _chunk_count(shape[1:], chunk[1:]), 1)
            for start in range(0, shape[0], rows):
                array[start : start + rows] = stored[start : start + rows]
            return array

    return LazyTensor(shape, dtype, read), chunk


@functools.cache
def _standard_type(dtype: np.dtype[Any]) -> Any:
    return h5py.h5t.py_create(dtype, logical=True)


def _number(item: Any, attribute_name: bytes) -> int | None:
    """An attribute that holds one bool or number."""
    if not h5a.exists(item, attribute_name):
        return None
    attribute = h5a.open(item, attribute_name)
    if attribute.shape not in ((), (1,)) or not raw.is_plain(dtype := attribute.dtype):
        return None
    value = np.empty(attribute.shape, dtype)
    attribute.read(value)
    return int(value.item())


def _is_solver_state(datasets: list[_Dataset]) -> bool:
    """Solver state has no `need_grad`, and a step count `t` beside each of its tensors."""
    counts = {d.name for d in datasets if d.tensor.shape == () and d.tensor.dtype.kind in "iu"}
    return bool(datasets) and all(d.need_grad is None and f"{d.name.rpartition('/')[0]}/t" in counts for d in datasets)


def _states(file: h5py.File, datasets: list[_Dataset]) -> dict[str, SolverState]:
    owners = {dataset.name.rpartition("/")[0] for dataset in datasets}
    order = sorted(owners, key=lambda owner: (_number(file[owner].id, b"index") or 0, owner))
    states = {owner: SolverState(int(file[f"{owner}/t"][()])) for owner in order}
    for dataset in datasets:
        owner, _, key = dataset.name.rpartition("/")
        if key != "t":
            states[owner].tensors[key] = dataset.tensor
    return states
