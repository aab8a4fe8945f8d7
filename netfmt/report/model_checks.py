"""Checks of each network's wiring and weights, and of the executors, optimizers and monitors that use it."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from netfmt.errors import GraphError, LimitError
from netfmt.graph.catalogue import is_function
from netfmt.graph.wiring import free_inputs, running_order
from netfmt.message.dropped_constants import dropped_constants
from netfmt.message.loops import FlatNetwork, unroll
from netfmt.message.parameters import stored_name
from netfmt.model.model import Model
from netfmt.model.outline import GraphOutline
from netfmt.model.tensors import Tensors
from netfmt.model.text import shape_text
from netfmt.report import configs
from netfmt.report.findings import Finding, Level, about
from netfmt.report.outlined_model import OutlinedModel
from netfmt.schema import messages as pb


def check_networks(outlined: OutlinedModel, graph_only: bool) -> Iterator[Finding]:
    """`graph_only` is for a kind of file that is not meant to hold weights."""
    outline = outlined.outline
    yield from (Finding("error", "graph", problem) for problem in outline.problems)
    executed = {executor.network_name for executor in outlined.model.proto.executor}
    # The stored name of each weight that a network needs, or None.
    keys: dict[str, str | None] = {}
    # Training can start from initializers, but running cannot.
    essential: set[str] = set()
    is_complete = True
    for graph in outline.graphs:
        if outline.format != "nnabla":
            yield from _foreign_wiring(graph)
            needed = {name: name if name in outline.tensors else None for name in graph.weights}
        else:
            try:
                flat = unroll(outlined.network(graph))
            except (GraphError, LimitError):  # It is among the problems.
                is_complete = False
                continue
            weights = [name for name, variable in flat.variables.items() if variable.type == "Parameter"]
            needed = {name: stored_name(flat, name, outline.tensors) for name in weights}
            yield from _nnabla_wiring(graph.name, flat)
            yield from _weight_shapes(flat, needed, outline.tensors)
            used = free_inputs(flat.nodes, ())
            needed = {name: key for name, key in needed.items() if key or name in used}
        keys |= needed
        if graph.name in executed or not executed:
            essential.update(needed)
    missing = [name for name, key in keys.items() if key is None]
    if graph_only and missing:
        yield Finding("warning", "weights", "this is a graph without its weights. Give their file too", tuple(missing))
    else:
        level: Level = "error" if essential.intersection(missing) else "warning"
        yield from about(missing, level, "weights", "weights are missing")
    if outline.graphs and is_complete:
        used_keys = set(keys.values())
        unused = (name for name in outline.tensors if name not in used_keys)
        yield from about(unused, "warning", "weights", "weights are stored but unused")


def _foreign_wiring(graph: GraphOutline) -> Iterator[Finding]:
    known = {"", *graph.inputs, *graph.weights}
    dangling = (name for name in free_inputs(graph.layers, graph.outputs) if name not in known)
    yield from about(dangling, "error", "graph", "the network uses dangling names, which nothing supplies")
    try:
        running_order(graph.layers, [name for layer in graph.layers for name in layer.outputs], ())
    except GraphError as error:
        yield Finding("error", "graph", str(error))


def _nnabla_wiring(network: str, flat: FlatNetwork) -> Iterator[Finding]:
    used = (name for node in flat.nodes for name in (*node.inputs, *node.outputs))
    dangling = (name for name in used if name not in flat.variables)
    yield from about(dangling, "error", "graph", f'network "{network}" uses dangling names, which it does not declare')
    unknown = (node.type for node in flat.nodes if not is_function(node.type))
    yield from about(unknown, "error", "graph", f'network "{network}" has functions that nnabla does not know')


def _weight_shapes(flat: FlatNetwork, keys: dict[str, str | None], tensors: Tensors) -> Iterator[Finding]:
    for name, key in keys.items():
        declared = tuple(flat.variables[name].shape.dim)
        if key and min(declared, default=0) >= 0 and (stored := tensors.lazy(key).shape) != declared:
            message = (
                f'weight "{name}" is stored with shape {shape_text(stored)}, not the {shape_text(declared)} declared'
            )
            yield Finding("error", "weights", message, (name,))


# What nnabla writes for an optimizer that was saved without a network.
_NO_NETWORK = "None"
_PASS = re.compile(r"\{[^{}]*\}|\[\d+\]")


def check_configs(model: Model) -> Iterator[Finding]:
    proto = model.proto
    for kind in ("network", "executor", "optimizer", "monitor", "dataset"):
        uses = Counter(entry.name for entry in getattr(proto, kind))
        repeated = (name for name in uses if uses[name] > 1)
        yield from about(repeated, "warning", "config", f"several {kind}s share a name, so nnabla keeps only the last")
    variables = {network.name: _variable_names(network) for network in proto.network}
    datasets = {"", *(dataset.name for dataset in proto.dataset)}
    for kind in ("executor", "optimizer", "monitor"):
        for config in map(configs.plain, getattr(proto, kind)):
            yield from _references(kind, config, variables, datasets)
    for optimizer in proto.optimizer:
        yield from _solver(optimizer)
    yield from _states(model)
    yield from _unfilled(model)


def _unfilled(model: Model) -> Iterator[Finding]:
    """It is only a warning where no executor or optimizer needs the value, as with the label of an unused loss."""
    constants = {name: words for name, words in dropped_constants(model).items() if name not in model.parameters}
    needed: set[str] = set()
    for network in model.proto.network if constants else ():
        results = [v for x in model.proto.executor if x.network_name == network.name for v in x.output_variable]
        losses = [v for x in model.proto.optimizer if x.network_name == network.name for v in x.loss_variable]
        with contextlib.suppress(GraphError, LimitError):  # It is among the problems.
            nodes = running_order(unroll(network).nodes, [v.variable_name for v in results + losses], ())
            needed.update(name for node in nodes for name in node.inputs)
    for name, words in constants.items():
        message = (
            f'nothing fills "{name}" ({words}). If it is a constant from from_numpy_array, nnabla\'s save() '
            "dropped its values: put them under that name in an .npz, and give that file with the model"
        )
        yield Finding("error" if name in needed else "warning", "weights", message, (name,))


def _variable_names(network: "pb.Network") -> set[str]:
    """In every spelling that a config may use for a variable in a loop, with the pass left out."""
    names = set()
    for variable in network.variable:
        suffix = "".join(f"_{loop}[0]" for loop in variable.repeat_id if f"{{{loop}}}" not in variable.name)
        names |= {_any_pass(variable.name), _any_pass(variable.name + suffix)}
    return names


def _any_pass(name: str) -> str:
    return _PASS.sub("[]", name)


def _references(
    kind: str, config: dict[str, Any], variables: dict[str, set[str]], datasets: set[str]
) -> Iterator[Finding]:
    title, network = f'{kind} "{config.get("name", "")}"', config.get("network_name", "")
    if network in variables:
        for role in configs.roles(config):
            names = (entry.get("variable_name", "") for entry in config[role])
            dangling = (name for name in names if _any_pass(name) not in variables[network])
            # nnabla reads a parameter's name as a pattern, and passes over one that matches nothing.
            level: Level = "warning" if role == "parameter_variable" else "error"
            yield from about(dangling, level, "config", f'{title} has a dangling {role}, not in network "{network}"')
    elif (kind, network) != ("optimizer", _NO_NETWORK):
        yield from about([network], "error", "config", f"{title} names a network that is not in the model")
    unknown = (name for name in config.get("dataset_name", ()) if name not in datasets and network != _NO_NETWORK)
    yield from about(unknown, "warning", "config", f"{title} names a dataset that is not in the model")


def _solver(optimizer: "pb.Optimizer") -> Iterator[Finding]:
    title, settings = f'optimizer "{optimizer.name}"', configs.hyperparameters(optimizer.solver)
    if not settings:
        yield from about([optimizer.solver.type], "error", "solver", f"{title} has a solver that nnabla does not know")
    elif settings.get("lr", settings.get("alpha", settings.get("eta"))) == 0:
        yield Finding("warning", "solver", f"{title} has a learning rate of 0, so training would change nothing")
    nonfinite = (name for name, value in settings.items() if not math.isfinite(value))
    yield from about(nonfinite, "error", "solver", f"{title} has settings that are NaN or Inf")


def _states(model: Model) -> Iterator[Finding]:
    """A bare solver file has neither parameters nor optimizers to check against."""
    shapes = {v.name: tuple(v.shape.dim) for n in model.proto.network for v in n.variable if v.type == "Parameter"}
    shapes |= {name: tensor.shape for name, tensor in model.parameters.lazy_items()}
    if model.proto.network:
        optimizers = {optimizer.name for optimizer in model.proto.optimizer}
        orphans = (name for name in model.solver_states if name not in optimizers)
        yield from about(
            orphans, "warning", "solver", "there is solver state for an optimizer that is not in the model"
        )
    for optimizer, states in model.solver_states.items() if shapes else ():
        title = f'optimizer "{optimizer}" has solver state'
        yield from about(
            (name for name in states if name not in shapes), "error", "solver", f"{title} that fits no parameter"
        )
        misshapen = (
            name
            for name, state in states.items()
            if name in shapes and any(tensor.shape != shapes[name] for _, tensor in state.tensors.lazy_items())
        )
        yield from about(misshapen, "error", "solver", f"{title} whose shape is not that of its parameter")
