"""What a conversion can change on the way: the names and the precision of weights, and metadata."""

import collections
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from netfmt.errors import UsageError, listed
from netfmt.formats.reading import Reading
from netfmt.graph.program import Program, with_parameters
from netfmt.message import editing
from netfmt.model.model import Model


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
        return editing.renamed(model, names) if names else model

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


def cast_weights(program: Program, dtype: str) -> Program:
    """The program with its floating-point weights stored in another precision. It computes as before."""
    return with_parameters(program, lambda name, tensor: (name, editing.cast_floats(name, tensor, dtype)))
