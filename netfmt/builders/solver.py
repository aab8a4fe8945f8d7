"""What every solver has: parameters to train, and their state."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from netfmt.errors import ShapeError, UsageError, listed, unknown_name
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Variable, stored_tensor
from netfmt.model.model import SolverState
from netfmt.model.tensors import Tensors


@dataclass(eq=False)
class Solver:
    """What all solvers share. The hyper-parameters are attributes, and the first is the learning rate."""

    _tensor_names: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        self._parameters: dict[str, Variable] = {}
        self._states: dict[str, SolverState] = {}
        for name, value in self.info.items():
            if not isinstance(value, numbers.Real | np.bool_):
                raise UsageError(f"{self.name}: {name} must be a number, not {value!r}")

    @property
    def name(self) -> str:
        """The solver's type, as a file has it."""
        return next(kind.__name__ for kind in type(self).__mro__ if kind.__module__ in ("netfmt.solvers", __name__))

    @property
    def info(self) -> dict[str, Any]:
        """The hyper-parameters by name."""
        return dataclasses.asdict(self)

    def learning_rate(self) -> float:
        return float(next(iter(self.info.values())))

    def set_learning_rate(self, learning_rate: float) -> None:
        """Change the learning rate. This is the value that is then saved."""
        setattr(self, next(iter(self.info)), learning_rate)

    def set_parameters(
        self, param_dict: Mapping[str, Variable | ArrayLike], reset: bool = True, retain_state: bool = False
    ) -> None:
        """Say what to train.

        Args:
            param_dict: `Layers.get_parameters()`, arrays by name, or a model's `parameters` but for the frozen ones.
            reset: forget the parameters set before.
            retain_state: keep the state of a parameter that was set before.
        """
        if not isinstance(param_dict, Mapping):
            raise UsageError(f"set_parameters takes parameters by name, not {type(param_dict).__name__}")
        items: Iterable[tuple[str, Any]] = param_dict.items()
        if isinstance(param_dict, Tensors):
            items = [item for item in param_dict.lazy_items() if item[0] not in param_dict.frozen]
        given = {name: v if isinstance(v, Variable) else Variable.from_numpy_array(v, True) for name, v in items}
        if empty := [name for name, variable in given.items() if stored_tensor(variable) is None]:
            raise UsageError(f"a solver trains variables that hold values, which {listed(empty)} do not")
        self._parameters = given if reset else self._parameters | given
        kept = [name for name in self._parameters if retain_state or name not in given]
        self._states = {name: self._states[name] for name in kept if name in self._states}

    def get_parameters(self) -> dict[str, Variable]:
        return dict(self._parameters)

    def remove_parameters(self, keys: Iterable[str]) -> None:
        """Stop training these parameters, and drop their state."""
        for name in [keys] if isinstance(keys, str) else list(keys):
            if self._parameters.pop(name, None) is None:
                raise unknown_name("parameter", name, self._parameters)
            self._states.pop(name, None)

    def clear_parameters(self) -> None:
        self.set_parameters({})

    def get_states(self) -> dict[str, SolverState]:
        """Each parameter's state, which is all zeros before the first update. Edits to a state stay."""
        for name, parameter in self._parameters.items():
            if name not in self._states:
                zeros = {
                    tensor: np.zeros(require_fixed(parameter.shape), np.float32) for tensor in self._state_tensors()
                }
                self._states[name] = SolverState(0, zeros)
        return {name: self._states[name] for name in self._parameters or self._states}

    def set_states(self, states: Mapping[str, SolverState]) -> None:
        """Replace the state, for example by a loaded model's `solver_states[optimizer]`."""
        if not isinstance(states, Mapping):
            raise UsageError(f"set_states takes states by parameter name, not {type(states).__name__}")
        for name, state in states.items():
            self._check_state(name, state)
        self._states = {name: SolverState(state.t, state.tensors) for name, state in states.items()}

    def _state_tensors(self) -> tuple[str, ...]:
        return self._tensor_names

    def _check_state(self, name: str, state: SolverState) -> None:
        if not isinstance(state, SolverState):
            raise UsageError(f'the state of "{name}" must be a netfmt.SolverState, not {type(state).__name__}')
        if not isinstance(state.t, numbers.Integral) or state.t < 0:
            raise UsageError(f'the state of "{name}" counts updates, so t cannot be {state.t!r}')
        if set(state.tensors) != set(self._state_tensors()):
            wanted, found = listed(self._state_tensors()) or "no tensors", listed(state.tensors) or "none"
            raise UsageError(f'{self.name} keeps {wanted}, but the state of "{name}" has {found}')
        if not self._parameters:
            return
        if name not in self._parameters:
            raise unknown_name("parameter in the solver called", name, self._parameters)
        shape = self._parameters[name].shape
        for key, tensor in state.tensors.lazy_items():
            if tensor.shape != shape:
                raise ShapeError(f'state "{key}" of "{name}" has shape {tensor.shape}, but the parameter has {shape}')


def has_state(solver: Solver) -> bool:
    """Whether the state was ever set or asked for. Until then there is none worth a place in a file."""
    return bool(solver._states)
