"""Creates parameters, shares them by name, and keeps them in nested scopes."""

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from netfmt.builders.layers.initializers import Initializer, description, initial_values
from netfmt.errors import NetfmtError, ShapeError, UsageError
from netfmt.graph.dims import Dim, require_fixed
from netfmt.graph.names import UniqueNames
from netfmt.graph.variable import Variable, producer
from netfmt.initializer import Rng, UniformInitializer, calc_uniform_lim_glorot

Result = TypeVar("Result")
Transform = Callable[[Variable], Variable] | None


class Maker(Protocol):
    def __call__(
        self, leaf: str, shape: Sequence[Dim], initializer: Initializer, transform: Transform = None
    ) -> Variable: ...


class Parameter(Variable):
    """A variable that a layer made. Whatever else a network calls it, it stays a parameter under its own name."""

    __slots__ = ("initializer",)
    initializer: tuple[str, float] | None


@dataclass(frozen=True, eq=False)
class Scope:
    """The entries of `parameters` whose names start with `prefix`."""

    parameters: dict[str, Variable]
    prefix: str = ""


class ParameterScope:
    def __init__(self, seed: int | None = 313, parameters: Mapping[str, ArrayLike] | None = None) -> None:
        try:
            self._rng = np.random.RandomState(seed)
        except (TypeError, ValueError):
            raise UsageError(f"a seed is None or an integer from 0 to 2**32 - 1, not {seed!r}") from None
        self._given = {} if parameters is None else parameters
        self._root = self._scope = Scope({})
        self._names = UniqueNames()

    @contextmanager
    def parameter_scope(self, name: str, scope: Scope | dict[str, Variable] | None = None) -> Iterator[Scope]:
        """Inside the `with` block, parameter names start with `name` and a slash. Scopes nest.

        `scope` stands in for the current scope. It is one that an earlier block gave through `as`, or a dict of your
        own, which then holds the block's parameters apart from all others.
        """
        outer = self._scope
        start = outer if scope is None else Scope(scope) if isinstance(scope, dict) else scope
        if not isinstance(start, Scope):
            raise UsageError(f"scope takes a dict, or a scope that parameter_scope gave, not {type(scope).__name__}")
        self._scope = Scope(start.parameters, start.prefix + _as_prefix(name))
        try:
            yield self._scope
        finally:
            self._scope = outer

    def get_parameters(self, grad_only: bool = True) -> dict[str, Variable]:
        """The parameters in the current scope, by their names within it.

        `grad_only` leaves out running statistics, and parameters that were fixed wherever they were used.
        """
        return {
            name.removeprefix(self._scope.prefix): parameter
            for name, parameter in self._scope.parameters.items()
            if name.startswith(self._scope.prefix) and (parameter.need_grad or not grad_only)
        }

    def get_parameter(self, key: str) -> Variable | None:
        """The parameter of this name in the current scope, if it has been made or set."""
        return self._scope.parameters.get(self._path(key))

    def set_parameter(self, key: str, param: Variable) -> None:
        """Make layers use `param` for this name in the current scope, from now on."""
        if not isinstance(param, Variable):
            raise UsageError(f"set_parameter takes a Variable, not {type(param).__name__}")
        path = self._path(key)
        if not param.name and not producer(param):
            param.name = self._stored_name(path)
        self._scope.parameters[path] = param

    def get_parameter_or_create(
        self,
        name: str,
        shape: Sequence[Dim],
        initializer: Initializer = None,
        need_grad: bool = True,
        as_need_grad: bool | None = None,
    ) -> Variable:
        """The parameter of this name in the current scope. A new one is zero unless it has an initializer.

        `as_need_grad=False` fixes it for this use, as a layer's `fix_parameters` does.
        """
        name, parameters = self._path(name), self._scope.parameters
        sizes = parameter_shape(name, shape)
        if name not in parameters:
            stored = self._stored_name(name)
            is_given = stored in self._given
            values = self._given[stored] if is_given else initial_values(name, sizes, initializer, self._rng)
            created = parameters[name] = Parameter.from_numpy_array(values, name=stored)
            assert isinstance(created, Parameter)
            created.initializer = description(initializer)
        parameter = parameters[name]
        if parameter.shape != sizes:
            raise ShapeError(
                f'parameter "{name}" has shape {parameter.shape}, but this layer needs {sizes}. '
                "Layers of one name share their parameters, so give this one another name"
            )
        parameter.need_grad |= bool(need_grad and (as_need_grad is None or as_need_grad))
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
                with self._layer_scope(name, scope_name or layer.__name__):
                    return layer(*args, **kwargs)

            return scoped

        return decorate

    def _path(self, name: str) -> str:
        if not (parts := _as_prefix(name)):
            raise UsageError("a parameter needs a name")
        return self._scope.prefix + parts.removesuffix("/")

    def _stored_name(self, path: str) -> str:
        """Paths repeat from one dict of the user's to the next, but a file needs a name for each parameter."""
        unique = self._names.claim(path)
        return path if self._scope.parameters is self._root.parameters else unique

    @contextmanager
    def _layer_scope(self, name: str | None, kind: str) -> Iterator[None]:
        with self.parameter_scope("" if name is None else name), self.parameter_scope(kind):
            yield

    def _maker(self, name: str | None, kind: str, fix: bool) -> Maker:
        """A function that gives one layer's parameters. What a `transform` creates is in the layer's scope too."""

        def make(leaf: str, shape: Sequence[Dim], initializer: Initializer, transform: Transform = None) -> Variable:
            with self._layer_scope(name, kind):
                parameter = self.get_parameter_or_create(leaf, shape, initializer, not fix)
                return transform(parameter) if transform else parameter

        return make


def _as_prefix(name: str) -> str:
    if not isinstance(name, str):
        raise UsageError(f"a name is a string, not {name!r}")
    return "".join(f"{part}/" for part in name.split("/") if part)


def parameter_shape(name: str, shape: Sequence[Dim]) -> tuple[int, ...]:
    try:
        return require_fixed(Variable(shape).shape)
    except NetfmtError as error:
        raise ShapeError(f'parameter "{name}" cannot have shape {tuple(shape)}: {error}') from None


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
