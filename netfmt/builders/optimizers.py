"""Optimizers: a solver, the network that it trains, and the data that it reads."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from netfmt.builders.configs import Context, context_message
from netfmt.builders.messages import added, building, mapping_of, message_of, names_in, require
from netfmt.builders.roles import NO_NETWORK, Datasets, NetworkLike, Roles, Target, parameter_entries
from netfmt.builders.schedulers import Scheduler, scheduler_fields
from netfmt.builders.solver import Solver, has_state
from netfmt.builders.weights import store_parameters, stored_names
from netfmt.errors import UsageError, listed, warn
from netfmt.graph.variable import Variable
from netfmt.model.model import Model, SolverState
from netfmt.schema import messages as pb


def optimizer(
    name: str,
    solver: Solver,
    network: NetworkLike = None,
    dataset: Datasets = None,
    *,
    data_variables: Roles | None = None,
    loss_variables: Roles | None = None,
    generator_variables: Roles = (),
    parameters: Iterable[str] | None = None,
    learning_rate_multipliers: Mapping[str, float] | None = None,
    weight_decay: float = 0.0,
    lr_decay: float = 1.0,
    lr_decay_interval: int = 1,
    lr_scheduler: Scheduler | None = None,
    warmup_iter: int = 0,
    update_interval: int = 1,
    order: int = 0,
    start_iter: int = 0,
    end_iter: int = 0,
    context: "Context | pb.Context | None" = None,
    model: Model | None = None,
) -> "pb.Optimizer":
    """How to train a network.

    Args:
        name: the optimizer's name, and the key of its state in `model.solver_states`.
        solver: one of `netfmt.solvers`.
        network: a name or a message. By default the model's only network, or none if it has none.
        dataset: one name, several or none.
        data_variables: input names, each to its column. By default, the column has the input's name.
        loss_variables: what to minimize. By default, the network's ends.
        generator_variables: inputs to fill with zeros, or each to (type, multiplier), such as ("Normal", 1.0).
        parameters: the names to train. By default the solver's, or if it has none, all that are not frozen.
        learning_rate_multipliers: by parameter name. The others have 1 if they are trained, and else 0.
        weight_decay: the weight of an L2 penalty.
        lr_decay: what the learning rate is multiplied by, where there is no `lr_scheduler`.
        lr_decay_interval: iterations between those multiplications.
        lr_scheduler: a schedule, such as `cosine_scheduler(1000)`.
        warmup_iter: iterations over which the rate rises linearly to that of the schedule.
        update_interval: batches whose gradients are summed for each update.
        order: its place among the optimizers.
        start_iter: the first iteration in which it runs, counted from 1.
        end_iter: the last one, or 0 for no end.
        context: where the solver computes, if not in the default context.
        model: the model to add it and the solver's state to, against which all names are checked.
    """
    with building("optimizer", name, model):
        settings = {"weight_decay": weight_decay, "lr_decay": lr_decay, "lr_decay_interval": lr_decay_interval}
        settings |= scheduler_fields(lr_scheduler, warmup_iter)
        solver_message = _solver_message(solver, context, settings)
        is_loose = network is None and not (model and model.proto.network)
        target = Target(NO_NETWORK) if is_loose else Target.find(network, model)
        message = message_of(
            pb.Optimizer,
            name=name,
            order=order,
            solver=solver_message,
            update_interval=update_interval,
            loss_variable=target.entries(pb.LossVariable, loss_variables, target.outputs),
            start_iter=start_iter,
            end_iter=end_iter,
            **target.dataset_feeds(dataset, data_variables, generator_variables, model),
        )
        keys = _stored_keys(solver, model)
        given = mapping_of("learning_rate_multipliers", learning_rate_multipliers)
        multipliers = _multipliers(target, model, list(keys.values()), parameters, given)
        message.parameter_variable.extend(parameter_entries(multipliers))
        trained = [entry.variable_name for entry in message.parameter_variable if entry.learning_rate_multiplier > 0]
        if not trained:
            warn(f'optimizer "{name}" trains no parameters. Name them in solver.set_parameters, or in `parameters`')
        if has_state(solver) and model is not None:
            model.solver_states[name] = _states(solver, keys, trained, model)
        elif has_state(solver):
            warn(f'the message of optimizer "{name}" does not hold the solver\'s state. Pass model= to keep it')
    return added(model, "optimizer", message)


def _solver_message(solver: Solver, context: "Context | pb.Context | None", settings: dict[str, Any]) -> "pb.Solver":
    if not isinstance(solver, Solver) or type(solver) is Solver:
        raise UsageError(f"solver must be one of netfmt.solvers, such as solvers.Adam(), not {solver!r}")
    if solver.name in ("Lamb", "Lion"):
        warn(f"nnabla refuses to load an archive whose solver is {solver.name}. netfmt reads it")
    elif solver.name in ("AMSGRAD", "AMSBound") and solver.info["bias_correction"]:
        warn(f"bias_correction of {solver.name} is saved, but nnabla ignores it when it loads an archive")
    kind = getattr(pb, f"{solver.name}Parameter")
    field = next(field.name for field in pb.Solver.DESCRIPTOR.fields if field.message_type is kind.DESCRIPTOR)
    settings = {**settings, field: message_of(kind, **solver.info), "context": context and context_message(context)}
    return message_of(pb.Solver, type=solver.name, **settings)


def _stored_keys(solver: Solver, model: Model | None) -> dict[str, str]:
    """Each of the solver's keys to the parameter's full name, from which it differs if it was taken inside a scope.

    A loaded parameter is matched by name. Others go into the model, but for bare arrays, which must be in a network.
    """
    parameters = solver.get_parameters()
    if model is None:
        return {key: variable.name or key for key, variable in parameters.items()}
    stored = stored_names(model)
    loaded = set(model.parameters) - set(stored.values())
    names = {key: stored.get(variable, variable.name or key) for key, variable in parameters.items()}
    fresh = [key for key, w in parameters.items() if names[key] not in loaded and (w.name or not model.proto.network)]
    store_parameters(model, {parameters[key]: names[key] for key in fresh})
    return {key: stored.get(variable, names[key]) for key, variable in parameters.items()}


def _multipliers(
    target: Target, model: Model | None, held: list[str], chosen: Iterable[str] | None, given: Mapping[str, float]
) -> dict[str, float]:
    trained = held if chosen is None else names_in("parameters", chosen)
    if target.variables is not None:
        candidates = target.parameters
    else:
        candidates = list(model.parameters if model else dict.fromkeys([*held, *trained, *given]))
    require("parameter", held, dict.fromkeys([*candidates, *model.parameters]) if model else None)
    require("parameter", [*given, *(() if chosen is None else trained)], dict.fromkeys(candidates))
    if chosen is None and not held:
        trained = [name for name in candidates if not (model and name in model.parameters.frozen)]
    members = set(trained)
    return {name: given.get(name, float(name in members)) for name in candidates}


def _states(solver: Solver, keys: Mapping[str, str], trained: list[str], model: Model) -> dict[str, SolverState]:
    """The state of exactly the trained parameters: nnabla fails on any other, and on a missing one."""
    states = {keys.get(key, key): state for key, state in solver.get_states().items()}
    require("parameter", states, model.parameters)
    members = {
        name: Variable.from_numpy_array(model.parameters.lazy(name)) for name in trained if name in model.parameters
    }
    if dropped := [name for name, state in states.items() if name not in members and state.t]:
        warn(f"the solver's state for {listed(dropped)} is not saved, because the optimizer does not train them")
    duplicate = copy.copy(solver)
    duplicate.set_parameters(members)
    duplicate.set_states({name: state for name, state in states.items() if name in members})
    return duplicate.get_states()
