"""Questions about how nodes are joined by the names of their values, in any format."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from netfmt.errors import GraphError


class Wired(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> Sequence[str]: ...
    @property
    def outputs(self) -> Sequence[str]: ...


Item = TypeVar("Item")
AnyNode = TypeVar("AnyNode", bound=Wired)


def dependency_order(
    wanted: Iterable[Item],
    sources: Callable[[Item], Sequence[Item]],
    cycle: Callable[[Item], Exception] = lambda item: GraphError("the network has a cycle"),
) -> list[Item]:
    """`wanted` and all that they need, each after its `sources`. Depth first, with no recursion."""
    ordered: list[Item] = []
    finished: dict[Item, bool] = {}
    stack = [(item, False) for item in reversed(list(wanted))]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            finished[item] = True
            ordered.append(item)
        elif item not in finished:
            finished[item] = False
            stack.append((item, True))
            stack += [(source, False) for source in reversed(sources(item))]
        elif not finished[item]:
            raise cycle(item)
    return ordered


def running_order(nodes: Sequence[AnyNode], outputs: Iterable[str], given: Iterable[str]) -> list[AnyNode]:
    """The nodes that `outputs` need when the `given` values are supplied. Their order is kept if it is runnable."""
    makers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in node.outputs:
            if makers.setdefault(name, position) != position:
                raise GraphError(f'"{name}" is computed twice, by "{nodes[makers[name]].name}" and "{node.name}"')
    for name in given:
        makers.pop(name, None)

    def sources(position: int) -> list[int]:
        return [makers[name] for name in nodes[position].inputs if name in makers]

    def cycle(position: int) -> GraphError:
        return GraphError(f'the network has a cycle through "{nodes[position].name}"')

    needed = dependency_order([makers[name] for name in outputs if name in makers], sources, cycle)
    return [nodes[position] for position in dependency_order(sorted(needed), sources, cycle)]


def free_inputs(nodes: Sequence[Wired], outputs: Iterable[str]) -> dict[str, None]:
    """The values that are used, or wanted as `outputs`, and that no node computes: an ordered set."""
    computed = {name for node in nodes for name in node.outputs}
    used = [*(name for node in nodes for name in node.inputs), *outputs]
    return dict.fromkeys(name for name in used if name not in computed)


def loose_outputs(nodes: Sequence[Wired]) -> list[str]:
    """The values that are computed and never used."""
    used = {name for node in nodes for name in node.inputs}
    return [name for node in nodes for name in node.outputs if name not in used]
