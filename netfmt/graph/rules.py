"""The table of conversion rules that each bridge keeps, one for each direction."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from netfmt.errors import UnsupportedError, listed

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """A function that takes a node's inputs by position and its arguments as keywords.

    `ignores` names arguments that cannot change the result. `limit` says what the rule refuses, for the docs.
    """

    function: Callable[..., Any]
    keywords: Mapping[str, inspect.Parameter]
    ignores: frozenset[str]
    limit: str

    def __call__(self, *inputs: Any, arguments: Mapping[str, Any], **context: Any) -> Any:
        """Run the rule. An argument that it neither takes nor ignores is refused, since it may change the result.

        `context` is what the driver knows beyond the node, such as `training`. A rule gets the parts that it names.
        """
        if unknown := arguments.keys() - self.keywords.keys() - self.ignores:
            raise UnsupportedError(f"argument {listed(sorted(unknown))} is not supported")
        given = {**arguments, **context}
        required = [name for name, keyword in self.keywords.items() if keyword.default is keyword.empty]
        if missing := [name for name in required if name not in given]:
            raise UnsupportedError(f"argument {listed(missing)} is missing")
        return self.function(*inputs, **{name: given[name] for name in self.keywords if name in given})


class RuleBook(Mapping[str, Rule]):
    """Rules by operator type. Call it as a decorator to add one. `ignores` here holds for every rule."""

    def __init__(self, ignores: str = "") -> None:
        self._rules: dict[str, Rule] = {}
        self._ignores = ignores

    def __call__(self, *types: str, ignores: str = "", limit: str = "") -> Callable[[Function], Function]:
        """Add a rule for `types`. `ignores` is a list of names with spaces between."""

        def register(function: Function) -> Function:
            parameters = inspect.signature(function).parameters.items()
            keywords = {name: keyword for name, keyword in parameters if keyword.kind is keyword.KEYWORD_ONLY}
            for operator_type in types:
                assert operator_type not in self._rules, f"two rules for {operator_type}"
                self._rules[operator_type] = Rule(
                    function, keywords, frozenset(f"{self._ignores} {ignores}".split()), limit
                )
            return function

        return register

    def __getitem__(self, operator_type: str) -> Rule:
        return self._rules[operator_type]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)
