"""Creates parameters, shares them by name, and keeps them in nested scopes."""

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from netfmt.builders.layers.initializers import Initializer, description, initial_values
from netfmt.errors import NetfmtError, ShapeError, UsageError
from netfmt.graph.dims import Dim, require_fixed
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng, UniformInitializer, calc_uniform_lim_glorot

Result = TypeVar("Result")


class Parameter(Variable):
    """A variable that a layer made. Whatever else a network calls it, it stays a parameter under its own name."""

    __slots__ = ("initializer",)
    initializer: tuple[str, float] | None


class ParameterScope:
    def __init__(self, seed: int | None = 313, parameters: Mapping[str, ArrayLike] | None = None) -> None:
        try:
            self._rng = np.random.RandomState(seed)
        except (TypeError, ValueError):
            raise UsageError(f"a seed is None or an integer from 0 to 2**32 - 1, not {seed!r}") from None
        self._given = {} if parameters is None else parameters
        self._parameters: dict[str, Variable] = {}
        self._prefix = ""

    @contextmanager
    def parameter_scope(self, name: str) -> Iterator[None]:
        """Inside the `with` block, parameter names start with `name` and a slash. Scopes nest."""
        outer, self._prefix = self._prefix, self._path(name)
        try:
            yield
        finally:
            self._prefix = outer

    def get_parameters(self, grad_only: bool = True) -> dict[str, Variable]:
        """The parameters in the current scope, by their names within it.

        `grad_only` leaves out running statistics, and parameters that were fixed wherever they were used.
        """
        return {
            name.removeprefix(self._prefix): parameter
            for name, parameter in self._parameters.items()
            if name.startswith(self._prefix) and (parameter.need_grad or not grad_only)
        }

    def get_parameter_or_create(
        self, name: str, shape: Sequence[Dim], initializer: Initializer = None, need_grad: bool = True
    ) -> Variable:
        """The parameter of this name in the current scope. A new one is zero unless it has an initializer."""
        if self._path(name) == self._prefix:
            raise UsageError("a parameter needs a name")
        name = self._path(name).removesuffix("/")
        try:
            sizes = require_fixed(Variable(shape).shape)
        except NetfmtError as error:
            raise ShapeError(f'parameter "{name}" cannot have shape {tuple(shape)}: {error}') from None
        if name not in self._parameters:
            values = self._given[name] if name in self._given else initial_values(name, sizes, initializer, self._rng)
            created = self._parameters[name] = Parameter.from_numpy_array(values, name=name)
            assert isinstance(created, Parameter)
            created.initializer = description(initializer)
        parameter = self._parameters[name]
        if parameter.shape != sizes:
            raise ShapeError(
                f'parameter "{name}" has shape {parameter.shape}, but this layer needs {sizes}. '
                "Layers of one name share their parameters, so give this one another name"
            )
        parameter.need_grad |= need_grad
        return parameter

    def parametric_function_api(
        self, scope_name: str | None = None, param_desc: object = None
    ) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
        """A decorator for a layer of your own. The layer gains `name=`, and runs in the scope `name/scope_name`.

        `scope_name` defaults to the function's name. `param_desc`, which nnabla puts in the docstring, is not used.
        """

        def decorate(layer: Callable[..., Result]) -> Callable[..., Result]:
            @functools.wraps(layer)
            def scoped(*args: Any, name: str | None = None, **kwargs: Any) -> Result:
                with self.parameter_scope(name or ""), self.parameter_scope(scope_name or layer.__name__):
                    return layer(*args, **kwargs)

            return scoped

        return decorate

    def _path(self, name: str) -> str:
        if not isinstance(name, str):
            raise UsageError(f"a name is a string, not {name!r}")
        return self._prefix + "".join(f"{part}/" for part in name.split("/") if part)

    def _maker(self, name: str | None, kind: str, fix: bool) -> Callable[[str, Sequence[Dim], Initializer], Variable]:
        """A function that gives one layer's parameters."""

        def make(leaf: str, shape: Sequence[Dim], initializer: Initializer) -> Variable:
            with self.parameter_scope("" if name is None else name):
                return self.get_parameter_or_create(f"{kind}/{leaf}", shape, initializer, not fix)

        return make


def glorot(
    given: Initializer, rng: Rng | None, fans: Iterable[Dim], kind: type[UniformInitializer] = UniformInitializer
) -> Initializer:
    """`given`, or else Glorot's uniform initializer for this fan-in and fan-out."""
    if not isinstance(rng, Rng | None):
        raise UsageError(f"rng takes a NumPy RandomState or Generator, not {rng!r}")
    # Any other size is refused later, when there is a parameter to name.
    fan_in, fan_out = (max(int(fan), 1) if isinstance(fan, numbers.Real) else 1 for fan in fans)
    return kind(calc_uniform_lim_glorot(fan_in, fan_out), rng) if given is None else given


def dim_of(layer: str, x: Variable, axis: int) -> Dim:
    """The size of one axis of a layer's input."""
    if not isinstance(x, Variable):
        raise UsageError(f"{layer} takes a Variable, not {type(x).__name__}")
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(f"{layer} of {x.shape}: there is no axis {axis}")
    return x.shape[axis]
