"""Objects that write live state to files, and read it back."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from netfmt.api import load, save
from netfmt.errors import FormatError, UsageError, listed
from netfmt.formats.validation import wrong
from netfmt.io.locations import Location, PathLike, Url, as_location, located
from netfmt.model.members import Members
from netfmt.model.model import Model


class Saver(ABC):
    """Saves and restores one thing. `path` is its name within a checkpoint, such as "agent.online"."""

    def __init__(self, path: str) -> None:
        if not isinstance(path, str):
            raise wrong("a saver's path", 'a name, such as "agent"', path)
        self._path = path

    @property
    def path(self) -> str:
        return self._path

    @abstractmethod
    def save(self, path: PathLike) -> Sequence[Location]:
        """Write to `path`, adding the format's extension if it is not there. Returns the files written."""

    @abstractmethod
    def restore(self, path: PathLike) -> None:
        """Read back what `save` wrote for the same `path`."""

    def merge(self, other: "Saver") -> None:
        """Take over what `other` saves, so that one file holds both."""
        self._require_same_kind(other)
        raise UsageError(f'two {type(self).__name__}s cannot be merged, so "{self.path}" can name only one')

    def _require_same_kind(self, other: "Saver") -> None:
        if type(other) is not type(self):
            raise UsageError(f'"{self.path}": a {type(self).__name__} cannot be merged with a {type(other).__name__}')


def with_extension(path: PathLike, extension: str) -> Location:
    file = as_location("the file", path)
    return file.parent / (file.name.removesuffix(extension) + extension)


class ModelSaver(Saver):
    """Saves a Model as .nnp, and restores into that same object."""

    def __init__(self, path: str, model: Model) -> None:
        super().__init__(path)
        if not isinstance(model, Model):
            raise wrong("what a ModelSaver saves", "a Model, as netfmt.load returns", model)
        self._models = [model]

    def save(self, path: PathLike) -> list[Location]:
        return save(with_extension(path, ".nnp"), self._joined())

    def restore(self, path: PathLike) -> None:
        """A lone model is replaced whole. Merged ones each take back their own weights and solver state."""
        file = with_extension(path, ".nnp")
        stored = load(file)
        # Read everything first, so that a damaged file leaves the live models as they were.
        for states in stored.solver_states.values():
            for state in states.values():
                dict(state.tensors)
        weights = dict(stored.parameters)
        stored.members = Members(dict(stored.members))  # Now nothing holds the file open, and it can be pruned.
        if len(self._models) == 1:
            vars(self._models[0]).update(vars(stored))
            return
        if missing := [name for model in self._models for name in model.parameters if name not in weights]:
            raise FormatError(f"{file}: has no values for {listed(missing)}")
        for model in self._models:
            model.parameters.update({name: weights[name] for name in model.parameters})
            own = _optimizer_names(model)
            model.solver_states = {name: states for name, states in stored.solver_states.items() if name in own}

    def merge(self, other: Saver) -> None:
        self._require_same_kind(other)
        assert isinstance(other, ModelSaver)
        added = [model for model in other._models if model not in self._models]
        taken = {name for model in self._models for name in _names(model)}
        if clashes := [name for model in added for name in _names(model) if name in taken]:
            raise UsageError(f'"{self.path}": both models have {listed(clashes)}. Give each saver a path of its own')
        self._models += added

    def _joined(self) -> Model:
        joined = self._models[0].copy()
        for model in self._models[1:]:
            joined.proto.MergeFrom(model.proto)
            joined.parameters.absorb(model.parameters)
            joined.solver_states |= model.solver_states
            joined.metadata |= model.metadata
            joined.dtypes |= model.dtypes
            joined.members.update(model.members)
        return joined


def _optimizer_names(model: Model) -> set[str]:
    return {*model.solver_states, *(optimizer.name for optimizer in model.proto.optimizer)}


def _names(model: Model) -> list[str]:
    return [
        *(f"weight {name}" for name in model.parameters),
        *(f"network {network.name}" for network in model.proto.network),
        *(f"optimizer {name}" for name in _optimizer_names(model)),
    ]


class SaverCollection:
    """Savers that are saved and restored together, each at `<prefix>.<its path>`. Those with one path are merged."""

    def __init__(self, savers: Saver | Iterable[Saver] = ()) -> None:
        self._savers: dict[str, Saver] = {}
        self.update(savers)

    def add(self, saver: Saver) -> None:
        if not isinstance(saver, Saver):
            raise wrong("a saver", 'a Saver, such as ModelSaver("name", model)', saver)
        known = self._savers.setdefault(saver.path, saver)
        if known is not saver:
            known.merge(saver)

    def update(self, savers: Saver | Iterable[Saver]) -> None:
        for saver in savers if isinstance(savers, Iterable) else [savers]:
            self.add(saver)

    def save(self, prefix: PathLike) -> list[Location]:
        """Returns the files written. Each is replaced atomically; a CheckpointFolder does that for all at once."""
        files = [located(file) for saver in self for file in saver.save(_path_of(saver, prefix))]
        if shared := [file.name for file, count in Counter(files).items() if count > 1]:
            raise UsageError(f"two savers wrote {listed(shared)}. Their paths must differ by more than an extension")
        return files

    def restore(self, prefix: PathLike) -> None:
        for saver in self:
            saver.restore(_path_of(saver, prefix))

    def __iter__(self) -> Iterator[Saver]:
        return iter(self._savers.values())

    def __len__(self) -> int:
        return len(self._savers)


def _path_of(saver: Saver, prefix: PathLike) -> str:
    # A scope such as "agent/online" is part of the file's name, not a folder.
    ending = f".{saver.path.replace('/', '%2F')}"
    location = as_location("the prefix", prefix)
    return location.with_name(location.name + ending) if isinstance(location, Url) else os.fspath(prefix) + ending
