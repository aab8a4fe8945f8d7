"""Savers for Gluon's parameters, blocks and trainers, and for learners."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import mxnet as mx

from netfmt.api import load, save
from netfmt.checkpoint import Saver
from netfmt.checkpoint.savers import with_extension
from netfmt.errors import UsageError, collecting_warnings, listed, naming, warn
from netfmt.formats.nnp.compatibility import incompatibilities
from netfmt.gluon.capture import captured, without_network
from netfmt.gluon.checks import require_trainer
from netfmt.gluon.restoring import restore_block
from netfmt.gluon.weights import Slot, assign, paired, parameters_of, warn_of_unused
from netfmt.gluon.wiring import Wiring
from netfmt.io.files import PathLike
from netfmt.io.locations import Location
from netfmt.model.model import Model


class Resumable(ABC):
    """What NnpSaver and OnnxSaver need of the thing that they save."""

    @abstractmethod
    def _checkpoint(self) -> Model: ...

    @abstractmethod
    def _inference_model(self) -> Model: ...

    @abstractmethod
    def _restore(self, stored: Model) -> None: ...


class _LiveBlock(Resumable):
    def __init__(self, wiring: Wiring, trainer: Any = None) -> None:
        if trainer is not None:
            require_trainer(trainer, wiring.parameters.values())
        self._wiring, self._trainer = wiring, trainer

    def _checkpoint(self) -> Model:
        return (captured if self._wiring.arguments else without_network)(self._wiring, self._trainer)

    def _inference_model(self) -> Model:
        return captured(self._wiring, None)

    def _restore(self, stored: Model) -> None:
        restore_block(stored, self._wiring, self._trainer)


class ParameterDictSaver(Saver):
    """Saves a ParameterDict, or a block's, as a .params file that `ParameterDict.load` reads too."""

    def __init__(self, path: str, parameters: Any) -> None:
        super().__init__(path)
        self._slots = {name: Slot(parameter) for name, parameter in parameters_of(parameters).items()}
        if wrong := [name for name, slot in self._slots.items() if not isinstance(slot.parameter, mx.gluon.Parameter)]:
            raise UsageError(f"{listed(wrong)} must be Gluon Parameters, such as collect_params() gives")
        self._networks = [list(self._slots)]

    def save(self, path: PathLike) -> list[Location]:
        weights = {name: slot.read() for name, slot in self._slots.items()}
        return save(with_extension(path, ".params"), Model(parameters=weights))

    def restore(self, path: PathLike) -> None:
        """Names may differ by a prefix, and the parameters need not be initialized."""
        file = with_extension(path, ".params")
        with naming(str(file)):
            stored = load(file).parameters
            keys = self._keys_in(stored)
            weights = {name: self._slots[name].fitted(key, stored[key]) for name, key in keys.items()}
        warn_of_unused(stored, keys.values())
        for name, values in weights.items():
            assign(self._slots[name].parameter, values)

    def _keys_in(self, stored: Collection[str]) -> dict[str, str]:
        """Renamed networks go by the order of merging. Gluon's counters only tell when each was made."""
        if len(stored) != len(self._slots) or set(stored) == set(self._slots):
            return paired(self._slots, stored)
        keys = iter(stored)
        pairs = (paired(names, list(itertools.islice(keys, len(names)))) for names in self._networks)
        return {name: key for pair in pairs for name, key in pair.items()}

    def merge(self, other: Saver) -> None:
        self._require_same_kind(other)
        assert isinstance(other, ParameterDictSaver)
        if clashes := [name for name, slot in other._slots.items() if self._slots.get(name, slot) != slot]:
            raise UsageError(f'"{self.path}": different parameters are both called {listed(clashes)}')
        self._networks += [[name for name in names if name not in self._slots] for names in other._networks]
        self._slots |= other._slots


class NnpSaver(Saver):
    """Saves a Learner, or a block with its trainer, as a .nnp with the solver's state.

    The other arguments are those of `from_gluon`. Without `input_shapes` no network is stored, and any Block will do.
    """

    def __init__(self, path: str, block: Any, input_shapes: Any = None, trainer: Any = None, loss: Any = None) -> None:
        super().__init__(path)
        self._subjects = [_subject(block, input_shapes, trainer, loss)]

    def save(self, path: PathLike) -> list[Location]:
        return [
            written for file, subject in self._files(path) for written in _save_checkpoint(file, subject._checkpoint())
        ]

    def restore(self, path: PathLike) -> None:
        for file, subject in self._files(path):
            with naming(str(file)):
                subject._restore(load(file))

    def merge(self, other: Saver) -> None:
        """Each network keeps a file of its own: the second is `<path>.1.nnp`."""
        self._require_same_kind(other)
        assert isinstance(other, NnpSaver)
        self._subjects += [subject for subject in other._subjects if subject not in self._subjects]

    def _files(self, path: PathLike) -> list[tuple[Location, Resumable]]:
        first = with_extension(path, ".nnp")
        return [(first.with_suffix(f".{n}.nnp") if n else first, subject) for n, subject in enumerate(self._subjects)]


def _save_checkpoint(path: PathLike, model: Model) -> list[Location]:
    """With no word of nnabla's loaders, which a checkpoint need never meet. `netfmt verify` tells of those."""
    with collecting_warnings() as warnings:
        written = save(path, model)
    of_loaders = {found.message for found in incompatibilities(model)} if warnings else set()
    for message in warnings:
        if message not in of_loaders:
            warn(message)
    return written


class OnnxSaver(Saver):
    """Exports a Learner, or a HybridBlock with inputs of `input_shapes`, to ONNX. Nested outputs are flattened."""

    def __init__(self, path: str, block: Any, input_shapes: Any = None) -> None:
        super().__init__(path)
        self._subject = _subject(block, input_shapes)

    def save(self, path: PathLike) -> list[Location]:
        return save(with_extension(path, ".onnx"), self._subject._inference_model())

    def restore(self, path: PathLike) -> None:
        """Does nothing: an export is not for resuming."""


def _subject(block: Any, input_shapes: Any, trainer: Any = None, loss: Any = None) -> Resumable:
    if not isinstance(block, Resumable):
        return _LiveBlock(Wiring(block, input_shapes, loss), trainer)
    if any(argument is not None for argument in (input_shapes, trainer, loss)):
        raise UsageError("a Learner has its own input shapes, trainer and loss, so its saver takes none")
    return block
