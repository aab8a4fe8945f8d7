"""Finds the tensors in an HDF5 file, and follows nothing that points outside it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5l, h5o, h5z

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.io import raw
from netfmt.io.files import Source
from netfmt.model.model import SolverState
from netfmt.model.tensors import Array, LazyTensor, Tensors

# Any other filter would make HDF5 search for a plug-in and run it.
_BUILT_IN_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF}


class _Dataset(NamedTuple):
    name: str
    tensor: LazyTensor
    position: int | None
    need_grad: int | None


def read_hdf5(source: Source, mmap: bool, verify: Callable[[], None] | None) -> Tensors | dict[str, SolverState]:
    """Parameters or solver state, whichever the file holds. `verify` checks the whole of `source`."""
    with _opened(source) as file:
        datasets = []
        for path in _paths(file, source.name):
            if isinstance(item := h5o.open(file.id, path), h5d.DatasetID):
                tensor = _tensor(source, item, path.decode(), mmap, verify)
                datasets.append(_Dataset(path.decode(), tensor, _number(item, b"index"), _number(item, b"need_grad")))
        limits.check_inflation(source.name, sum(dataset.tensor.nbytes for dataset in datasets), source.size)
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


def _tensor(source: Source, dataset: Any, name: str, mmap: bool, verify: Callable[[], None] | None) -> LazyTensor:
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
        return raw.lazy_tensor(source, name, offset, shape, dtype, mmap, verify)
    raw.checked_size(label, shape, dtype)
    if layout == h5d.CHUNKED:
        limits.check_inflation(label, raw.checked_size(label, creation.get_chunk(), dtype), source.size)
    if not {creation.get_filter(position)[0] for position in range(creation.get_nfilters())} <= _BUILT_IN_FILTERS:
        raise FormatError(f"{label} is compressed with an HDF5 plug-in, which netfmt does not run")

    def read() -> Array:
        if verify:
            verify()
        with _opened(source) as file:
            return np.asarray(file[name][...], dtype)

    return LazyTensor(shape, dtype, read)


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
