"""Where shape rules are kept and looked up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from netfmt import limits
from netfmt.errors import ShapeError
from netfmt.graph.dims import Dim, Shape, always_at_least

Rule = TypeVar("Rule", bound=Callable[..., Shape | list[Shape]])

RULES: dict[str, Callable[..., Shape | list[Shape]]] = {}


def shape_of(*function_types: str) -> Callable[[Rule], Rule]:
    """Register a rule. It takes the input shapes (None if absent), then the canonical arguments as keywords.

    It returns a shape, or a list of them for several outputs, and raises ShapeError on a mismatch.
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(function_types, rule))
        return rule

    return register


def output_shapes(function_type: str, shapes: Sequence[Shape | None], arguments: Mapping[str, Any]) -> list[Shape]:
    result = RULES[function_type](*shapes, **arguments)
    results = result if isinstance(result, list) else [result]
    require_possible(results)
    return results


def require_possible(shapes: Sequence[Shape]) -> None:
    for shape in shapes:
        if len(shape) > limits.RANK:
            raise ShapeError(f"the output would have {len(shape)} axes, past netfmt's limit of {limits.RANK}")
        if not all(map(_is_possible, shape)):
            raise ShapeError(f"the output cannot have the shape {shape}")


def _is_possible(dim: Dim) -> bool:
    if isinstance(dim, int):
        return 0 <= dim < 2**63
    return max(map(abs, dim.terms.values())) < 2**63 and not always_at_least(-1, dim)
