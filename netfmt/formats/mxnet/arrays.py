"""Array files as models: tensors under their plain names, with a note of how to write the file again."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from netfmt import limits
from netfmt.errors import FormatError, listed, warn
from netfmt.formats.mxnet.records import MAGIC, Record, densified, read_records, write_records
from netfmt.formats.registry import impostor
from netfmt.io.files import Source
from netfmt.io.npy import read_npy
from netfmt.io.zip_reader import Member, first_name, members_of
from netfmt.model.model import Model
from netfmt.model.tensors import LazyTensor, Tensors

_ROLES = ("arg:", "aux:")

# Metadata that array files leave on a model. Each is a JSON list of tensor names.
_AUX, _UNNAMED, _BFLOAT16 = "mxnet.aux", "mxnet.unnamed", "mxnet.bfloat16"


def plain_name(key: str) -> str:
    return key[4:] if key.startswith(_ROLES) else key


def by_plain_name(arrays: Tensors) -> Tensors:
    """Without the roles in the keys. The auxiliary states are frozen."""
    frozen = [plain_name(key) for key in arrays if key in arrays.frozen or key.startswith("aux:")]
    return Tensors.adopting({plain_name(key): tensor for key, tensor in arrays.lazy_items()}, frozen)


def is_array_file(source: Source) -> bool:
    return source.head().startswith(MAGIC) or is_array_zip(source)


def read_arrays(sources: Sequence[Source], mmap: bool = False) -> Model:
    """The arrays of all files, where later files win. Those of an unnamed list are called "0", "1" and so on."""
    records: dict[str, Record] = {}
    spellings: dict[str, str] = {}  # a later file may spell a key with another role, or none
    for source in sources:
        if not is_array_file(source):
            raise impostor(source) or FormatError(f"{source.name}: is no MXNet array file")
        found = read_zip(source, mmap) if is_array_zip(source) else read_records(source, mmap)
        by_key = {str(number) if record.key is None else record.key: record for number, record in enumerate(found)}
        if len(by_key) < len(found):
            warn(f"{source.name}: holds several arrays under one key. As in MXNet, the last is used")
        records |= {spellings.get(plain_name(key), key): record for key, record in by_key.items()}
        spellings = {plain_name(key): key for key in records}
    aux = [plain_name(key) for key in records if key.startswith("aux:")]
    has_roles = _all_have_roles(records)
    if has_roles:
        records = {plain_name(key): record for key, record in records.items()}
    model = Model(parameters={name: record.tensor for name, record in records.items()})
    if has_roles:
        model.parameters.frozen = set(aux)
        model.metadata[_AUX] = json.dumps(aux)
    if unnamed := [name for name, record in records.items() if record.key is None]:
        model.metadata[_UNNAMED] = json.dumps(unnamed)
    if narrow := [name for name, record in records.items() if record.bfloat16]:
        model.metadata[_BFLOAT16] = json.dumps(narrow)
    return model


def write_arrays(file: IO[bytes], model: Model) -> None:
    """Names are the keys, but for a model that came from an array file, which gets that file's kind of key again."""
    aux, unnamed, narrow = (_noted(model, note) for note in (_AUX, _UNNAMED, _BFLOAT16))
    is_list = unnamed >= model.parameters.keys()

    def key_of(name: str) -> str:
        if _AUX not in model.metadata or name.startswith(_ROLES):
            return name
        return ("aux:" if name in aux else "arg:") + name

    tensors = model.parameters.lazy_items()
    write_records(file, [Record(None if is_list else key_of(name), x, name in narrow) for name, x in tensors])


def without_notes(model: Model) -> Model:
    """The model less what an array file does keep besides the tensors."""
    rest = model.copy()
    rest.metadata = {key: text for key, text in model.metadata.items() if key not in (_AUX, _UNNAMED, _BFLOAT16)}
    rest.parameters.frozen -= _noted(model, _AUX)
    return rest


def with_renamed_notes(model: Model, names: Mapping[str, str]) -> Model:
    """The model with the new `names` in the notes that an array file left on it."""
    renamed = model.copy()
    for note in model.metadata.keys() & {_AUX, _UNNAMED, _BFLOAT16}:
        # An array that is given a name no longer belongs to an unnamed list.
        noted = _noted(model, note) - (names.keys() if note == _UNNAMED else set())
        renamed.metadata[note] = json.dumps(sorted(names.get(name, name) for name in noted))
    return renamed


def _all_have_roles(keys: Iterable[str]) -> bool:
    """Whether the roles can come off the keys and go back on with no loss."""
    keys = list(keys)
    return bool(keys) and len({plain_name(key) for key in keys if key.startswith(_ROLES)}) == len(keys)


def _noted(model: Model, note: str) -> set[str]:
    try:
        return set(json.loads(model.metadata.get(note, "[]")))
    except (ValueError, TypeError):
        raise FormatError(f"the metadata {listed([note])} is not a JSON list of names. Remove it") from None


_SPARSE_PARTS = ("data", "indptr", "indices", "shape", "format")


def is_array_zip(source: Source) -> bool:
    """Only the file's name or the keys' roles tell it from any other .npz."""
    first = first_name(source) or ""
    return first.endswith(".npy") and (source.name.endswith((".params", ".nd")) or first.startswith(("arg:", "aux:")))


def read_zip(source: Source, mmap: bool) -> list[Record]:
    members = {member.exact_name.removesuffix(".npy"): member for member in members_of(source)}
    tensors = {}
    for name, member in members.items():
        key, _, part = name.rpartition("/")
        if part not in _SPARSE_PARTS or f"{key}/format" not in members:
            tensors[name] = read_npy(member, mmap)
        elif key not in tensors:
            tensors[key] = _sparse(f'{source.name}: "{key}"', key, members)
    limits.spend_on_inflation(source.name, sum(tensor.nbytes for tensor in tensors.values()), source.size)
    return [Record(key, tensor) for key, tensor in tensors.items()]


def _sparse(where: str, key: str, members: Mapping[str, Member]) -> LazyTensor:
    parts = {
        part: read_npy(members[name], False) for part in _SPARSE_PARTS[:-1] if (name := f"{key}/{part}") in members
    }
    if not {"data", "indices", "shape"} <= parts.keys() or parts["shape"].dtype.kind != "i":
        raise FormatError(f"{where} is sparse, but lacks its data, indices or shape. The file is damaged")
    limits.check(f"{where}: the number of dimensions", parts["shape"].size, limits.RANK)
    shape = tuple(parts.pop("shape").read().ravel().tolist())
    return densified(where, shape, *parts.values())
