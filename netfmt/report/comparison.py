"""How two models differ: the data behind `netfmt diff`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from netfmt.errors import UsageError
from netfmt.formats.validation import as_number
from netfmt.model.outline import OutlineShape
from netfmt.model.tensors import Tensor, array_of
from netfmt.model.text import counted, shape_text
from netfmt.report import configs
from netfmt.report.differences import Difference, Part, changes, one_sided
from netfmt.report.graph_diff import GraphDiff, is_generated
from netfmt.report.outlined_model import OutlinedModel, Progress, Reportable
from netfmt.report.values import distance_of

# For each network of the first model, the second model's name for each of its values.
Renames = Mapping[str, Mapping[str, str]]


@dataclass
class Comparison:
    """`compared` counts the pairs of tensors whose values were compared."""

    a: str
    b: str
    same: bool
    compared: int
    differences: list[Difference]


class _Pair(NamedTuple):
    part: Part
    where: str
    a: Tensor
    b: Tensor
    # Formats disagree on which way round the matrix of a dense layer is stored.
    either_way: bool = False


def diff(a: Reportable, b: Reportable, *, atol: float = 0, rtol: float = 0, progress: Progress = None) -> Comparison:
    """Compare graphs, configs, tensors, solver state and metadata. How the files store them does not count.

    Two values agree if both are NaN, or if |a - b| <= atol + rtol * max(|a|, |b|).
    `progress` is called with the bytes compared so far and the total.
    """
    atol, rtol = as_number("atol", atol), as_number("rtol", rtol)
    if not (atol >= 0 and rtol >= 0):
        raise UsageError(f"a tolerance must be 0 or more, but atol is {atol:g} and rtol is {rtol:g}")
    first, second = OutlinedModel.of(a), OutlinedModel.of(b)
    differences, renames = _graphs(first, second)
    pairs: list[_Pair] = []
    for found in (*_parameters(first, second, renames), *_solver_states(first, second)):
        if isinstance(found, _Pair):
            pairs.append(found)
        else:
            differences.append(found)
    if _are_of_a_kind(first, second):
        differences += _configs(first, second, renames)
    differences += _extras(first, second)
    done, total = 0, sum(pair.a.nbytes for pair in pairs)
    for pair in pairs:
        differences += _tensor_changes(pair, atol, rtol)
        done += pair.a.nbytes
        if progress:
            progress(done, total)
    return Comparison(first.name, second.name, not differences, len(pairs), differences)


def _are_of_a_kind(first: OutlinedModel, second: OutlinedModel) -> bool:
    return first.outline.format == second.outline.format or not (first.outline.graphs and second.outline.graphs)


def _graphs(first: OutlinedModel, second: OutlinedModel) -> tuple[list[Difference], Renames]:
    if not _are_of_a_kind(first, second):
        return list(_across_formats(first, second)), {}
    a, b = ({graph.name: graph for graph in outlined.outline.graphs} for outlined in (first, second))
    if first.outline.format != "nnabla" and a and b:
        # The other formats hold one graph, whose name is a label or comes from the file's.
        b = dict(zip(a, b.values()))
    differences = list(one_sided("graph", "network", a, b))
    if first.outline.format == second.outline.format == "onnx" and first.outline.kind != second.outline.kind:
        differences.append(Difference("graph", "format", f"{first.outline.kind} -> {second.outline.kind}"))
    renames = {}
    for name in filter(b.__contains__, a):
        compared = GraphDiff(first, a[name], second, b[name])
        differences += compared.differences()
        renames[name] = compared.names
    return differences, renames


def _across_formats(first: OutlinedModel, second: OutlinedModel) -> Iterator[Difference]:
    """Each format has layers of its own, so only the two ends of the networks can be set side by side."""
    what = f"{first.outline.kind} -> {second.outline.kind}. Layers and configs are compared only within a format"
    yield Difference("graph", "format", what)
    a, b = first.graph(), second.graph()
    for role, old, new in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
        if len(old) != len(new):
            yield Difference("graph", f"{role}s", f"{old} -> {new}")
            continue
        for name, counterpart in zip(old, old if set(old) == set(new) else new):
            x, y = a.shapes.get(name), b.shapes.get(counterpart)
            if x and y and _fixed_sizes(x) != _fixed_sizes(y):
                yield Difference("graph", f'{role} "{name}"', f"shape: {shape_text(x)} -> {shape_text(y)}")


def _fixed_sizes(shape: OutlineShape) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in shape]


def _parameters(first: OutlinedModel, second: OutlinedModel, renames: Renames) -> Iterator[Difference | _Pair]:
    a, b = first.outline.tensors, second.outline.tensors
    counterparts = {x: y for names in renames.values() for x, y in names.items() if x in a and y in b}
    taken = set(counterparts.values())
    counterparts |= {name: name for name in a if name in b and name not in counterparts and name not in taken}
    taken = set(counterparts.values())
    for name in a:
        where = f'"{name}"'
        if (counterpart := counterparts.get(name)) is None:
            yield Difference("tensors", where, f"removed, shape {shape_text(a.lazy(name).shape)}")
            continue
        if counterpart != name and not all(is_generated(first.outline.format, each) for each in (name, counterpart)):
            yield Difference("tensors", where, f'renamed to "{counterpart}"')
        # Only nnabla's files record need_grad.
        if first.outline.format == second.outline.format == "nnabla" and (name in a.frozen) != (
            counterpart in b.frozen
        ):
            yield Difference("tensors", where, f"need_grad: {name not in a.frozen} -> {counterpart not in b.frozen}")
        yield _Pair("tensors", where, a.lazy(name), b.lazy(counterpart), not _are_of_a_kind(first, second))
    for name in b:
        if name not in taken:
            yield Difference("tensors", f'"{name}"', f"added, shape {shape_text(b.lazy(name).shape)}")


def _solver_states(first: OutlinedModel, second: OutlinedModel) -> Iterator[Difference | _Pair]:
    a, b = ({name: s for name, s in outlined.model.solver_states.items() if s} for outlined in (first, second))
    yield from one_sided("solver state", "optimizer", a, b)
    for optimizer in filter(b.__contains__, a):
        old, new, title = a[optimizer], b[optimizer], f'optimizer "{optimizer}"'
        yield from one_sided("solver state", f"{title}, parameter", old, new)
        steps: dict[tuple[int, int], list[str]] = {}
        for name in filter(new.__contains__, old):
            x, y = old[name], new[name]
            steps.setdefault((x.t, y.t), []).append(name)
            yield from one_sided("solver state", f'{title}, parameter "{name}", tensor', x.tensors, y.tensors)
            for key in filter(y.tensors.__contains__, x.tensors):
                yield _Pair(
                    "solver state", f'"{optimizer}": {key} of "{name}"', x.tensors.lazy(key), y.tensors.lazy(key)
                )
        for (before, after), names in steps.items():
            if before != after:
                which = f'"{names[0]}"' if len(names) == 1 else counted(len(names), "parameter")
                yield Difference("solver state", title, f"step: {before:,} -> {after:,} for {which}")


def _tensor_changes(pair: _Pair, atol: float, rtol: float) -> Iterator[Difference]:
    part, where, a, b, either_way = pair
    if a.dtype.name != b.dtype.name:
        yield Difference(part, where, f"dtype: {a.dtype.name} -> {b.dtype.name}")
    x, y = array_of(a), array_of(b)
    layouts = [each for each in ([y, y.T] if either_way and y.ndim == 2 else [y]) if each.shape == x.shape]
    distance = min((distance_of(x, each, atol, rtol) for each in layouts), key=lambda d: d.count, default=None)
    if distance is None:
        yield Difference(part, where, f"shape: {shape_text(a.shape)} -> {shape_text(b.shape)}")
    elif distance.count:
        yield Difference(part, where, f"{distance.count:,} of {a.size:,}", distance)


def _configs(first: OutlinedModel, second: OutlinedModel, renames: Renames) -> Iterator[Difference]:
    a, b = first.model.proto, second.model.proto
    for name in ("global_config", "training_config"):
        old, new = (configs.plain(getattr(proto, name)) for proto in (a, b))
        yield from (Difference("config", name, what) for what in changes(old, new))
    for kind in ("executor", "optimizer", "monitor", "dataset"):
        old, new = _by_name(getattr(a, kind), renames), _by_name(getattr(b, kind), {})
        yield from one_sided("config", kind, old, new)
        for name in filter(new.__contains__, old):
            yield from (Difference("config", f'{kind} "{name}"', what) for what in changes(old[name], new[name]))
        # The first executor is the default, and optimizers take their turns in order.
        if kind in ("executor", "optimizer") and old.keys() == new.keys() and list(old) != list(new):
            yield Difference("config", f"{kind}s", f"order: {list(old)} -> {list(new)}")


def _by_name(messages: Any, renames: Renames) -> dict[str, dict[str, Any]]:
    """Each config as a dict, with its variables under the second model's names. Namesakes are all kept."""
    named: dict[str, dict[str, Any]] = {}
    for position, message in enumerate(messages):
        config = configs.plain(message)
        names = renames.get(config.get("network_name", ""), {})
        for role in configs.roles(config):
            entries = dict(_binding(entry, names) for entry in config.pop(role))
            config |= {f'{role} "{name}"': entry for name, entry in entries.items()}
            if role in ("data_variable", "output_variable"):
                config[f"{role} order"] = list(entries)
        named[f"{message.name} #{position}" if message.name in named else message.name] = config
    return named


def _binding(entry: dict[str, Any], names: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    name = entry.pop("variable_name", "")
    renamed = names.get(name, name) if is_generated("nnabla", name) else name
    if entry.get("data_name") == name:
        entry["data_name"] = renamed
    return renamed, entry


def _extras(first: OutlinedModel, second: OutlinedModel) -> Iterator[Difference]:
    old, new = first.outline.metadata, second.outline.metadata
    for key in {**old, **new}:
        for what in changes({"value": old.get(key)}, {"value": new.get(key)}):
            yield Difference("metadata", f'"{key}"', what.removeprefix("value: "))
    a, b = first.model.members, second.model.members
    yield from one_sided("members", "member", a, b)
    yield from (Difference("members", f'member "{name}"', "changed") for name in a if name in b and a[name] != b[name])
