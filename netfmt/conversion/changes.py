"""What a conversion can change on the way: the names and the precision of weights, and metadata."""

import collections
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from netfmt.errors import UsageError, listed, warn
from netfmt.formats.mxnet.arrays import with_renamed_notes
from netfmt.formats.reading import Reading
from netfmt.graph.program import Program, with_parameters
from netfmt.graph.variable import stored_tensor
from netfmt.message import editing
from netfmt.model.model import Model
from netfmt.model.tensors import Tensor, array_of
from netfmt.model.text import counted


@dataclass
class Renaming:
    """Renames one set of weights: the first that it is shown. `names` then has the old and new name of each change.

    So where weights are given beside a graph, they are renamed to fit it, and the graph stays as it is.
    """

    replacements: Mapping[str, str]
    prefix: str
    names: dict[str, str] = field(default_factory=dict)
    _is_done: bool = False

    def of_given_weights(self, reading: Reading) -> Reading:
        weights = reading.options.weights
        return reading.changed(weights=editing.renamed_tensors(weights, self._claim(weights))) if weights else reading

    def of_model(self, model: Model) -> Model:
        names = self._claim(model.parameters)
        return with_renamed_notes(editing.renamed(model, names), names) if names else model

    def of_program(self, program: Program) -> Program:
        names = self._claim([x.name for x in program.parameters if x.name])
        return with_parameters(program, lambda name, tensor: (names.get(name, name), tensor)) if names else program

    def _claim(self, names: Collection[str]) -> dict[str, str]:
        if self._is_done:
            return {}
        self._is_done = True
        self.names.update(new_names(names, self.replacements, self.prefix))
        return self.names


def new_names(names: Collection[str], replacements: Mapping[str, str], prefix: str) -> dict[str, str]:
    """The names that change when `prefix` is stripped and then each replacement is made in turn.

    A replacement whose old text is a whole name changes that name alone. Any other applies wherever it occurs.
    """
    if prefix and not any(name.startswith(prefix) for name in names):
        raise UsageError(f'no weight starts with "{prefix}". The weights are {listed(names)}')
    renamed = {name: name.removeprefix(prefix) for name in names}
    for old, new in replacements.items():
        current = renamed.values()
        if not old or not any(old in name for name in current):
            raise UsageError(f'no weight has "{old}" in its name. The weights are {listed(current)}')
        whole = old in current
        renamed = {key: name if whole and name != old else name.replace(old, new) for key, name in renamed.items()}
    for name, count in collections.Counter(renamed.values()).items():
        if count > 1 or not name:
            raise UsageError(f'{listed(key for key in renamed if renamed[key] == name)} would be named "{name}"')
    return {old: new for old, new in renamed.items() if old != new}


def cast_program(program: Program, dtype: str) -> Program:
    """The program with its floating-point weights stored in another precision. It computes as before."""
    floats = {x.name: stored_tensor(x) for x in program.parameters if x.name and x.dtype.kind == "f"}
    cast = _cast({name: tensor for name, tensor in floats.items() if tensor is not None}, dtype)
    return with_parameters(program, lambda name, tensor: (name, cast[name] if floats.get(name) is tensor else tensor))


def cast_model(model: Model, dtype: str, names: Container[str]) -> Model:
    """A copy in which those of `names` that hold floats have another precision."""
    model = model.copy()
    for name, tensor in _cast({name: x for name, x in model.parameters.lazy_items() if name in names}, dtype).items():
        model.parameters[name] = tensor
    return model


def _cast(tensors: Mapping[str, Tensor], dtype: str) -> dict[str, Tensor]:
    """Each is cast when it is read. Warns of what is lost beyond the last digits."""
    cast = {name: editing.cast_floats(name, tensor, dtype) for name, tensor in tensors.items()}
    flushed: dict[str, float] = {}
    count, tables = 0, []
    for name, tensor in tensors.items():
        if cast[name].dtype.itemsize >= tensor.dtype.itemsize:
            continue
        before = array_of(tensor)
        after = array_of(editing.cast_floats(name, before, dtype))
        if lost := np.count_nonzero(before) - np.count_nonzero(after):
            flushed[name], count = lost / before.size, count + int(lost)
        if np.array_equal(before, np.trunc(before)) and not np.array_equal(before, after):
            tables.append(name)
    if flushed:
        names = sorted(flushed, key=flushed.__getitem__, reverse=True)
        warn(
            f"{dtype} flushes {counted(count, 'small value')} to zero, in {listed(names, 3)}. "
            f'That is {100 * flushed[names[0]]:.3g}% of "{names[0]}"'
        )
    if tables:
        warn(f"{dtype} rounds the whole numbers in {listed(tables, 3)}, which may be indices or counts")
    return cast
