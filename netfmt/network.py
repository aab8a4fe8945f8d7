"""A loaded network as Variables, to build on."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, KeysView, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from weakref import WeakKeyDictionary

from netfmt.builders.layers.scope import Parameter
from netfmt.errors import UsageError, unknown_name
from netfmt.formats.layer_names import title_of
from netfmt.formats.reading import InputShapes
from netfmt.formats.validation import as_dict, as_names, as_selection, as_shapes, wrong
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, stored_tensor
from netfmt.graph.wiring import loose_outputs
from netfmt.message.editing import freeze_weights
from netfmt.message.loops import unroll
from netfmt.message.parameters import stored_name
from netfmt.message.replay import has_side_outputs
from netfmt.message.selection import chosen
from netfmt.message.trace import trace
from netfmt.model.model import Model
from netfmt.model.outline import Layer

NewLayer = Callable[..., Variable | Sequence[Variable]]

# The arguments that switch a function between its two forms, each with its value in training.
_IN_TRAINING = {"batch_stat": True, "training": True, "update_running_mean": True, "test": False}
_ONLY_IN_TRAINING = ("Dropout", "RandomFlip", "RandomShift", "RandomErase")

# Every network of one model gets the same Variable for a weight, as they would from one `Layers`.
_WEIGHTS: WeakKeyDictionary[Model, dict[str, Variable]] = WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Network:
    """Variables by name. `variables` has the inputs, the weights and every result. `parameters` has the weights."""

    name: str
    inputs: dict[str, Variable]
    outputs: dict[str, Variable]
    variables: dict[str, Variable]
    parameters: dict[str, Variable]


def get_network(
    model: Model,
    name: str | None = None,
    *,
    batch_size: int | None = None,
    input_shapes: InputShapes = None,
    training: bool | None = None,
    replace: Mapping[str, NewLayer] | None = None,
    drop: Sequence[str] = (),
) -> Network:
    """One of a model's networks, with its loops unrolled. Its weights hold the model's own arrays.

    Args:
        name: the network. By default, that of the first executor.
        batch_size: fix the batch at this size. By default it stays variable.
        input_shapes: other shapes for inputs, by name.
        training: True makes batch normalizations use the batch's statistics. False makes them use the stored ones,
            and leaves Dropout and random augmentation out. By default, the network stays as it is stored.
        replace: for some layers, a function that takes the layer's inputs, weights aside, and returns its result.
        drop: layers whose first input takes the place of their result.
    """
    if not isinstance(model, Model):
        raise wrong("the model", "a Model, as netfmt.load returns", model)
    selection = as_selection(None, name, batch_size)
    message, executor = chosen(model.proto, selection)
    flat = unroll(message)
    side_outputs = {y for step in flat.nodes if has_side_outputs(step) for y in step.outputs[1:]}
    ends = [entry.variable_name for entry in executor.output_variable] + loose_outputs(flat.nodes)
    selection = dataclasses.replace(
        selection,
        executor=executor.name or None,
        outputs=[end for end in dict.fromkeys(ends) if end not in side_outputs],
        input_shapes=as_shapes(input_shapes),
    )
    program = trace(model, selection)
    weights = {x: _weight(model, stored_name(flat, x.name, model.parameters) or x.name) for x in program.parameters}
    new_layers = dict.fromkeys(as_names("drop", drop), _first_input) | as_dict("replace", replace, "functions by layer")
    changes = {call: new for layer, new in new_layers.items() for call in _calls_named(program, layer)}

    def edit(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        if call in changes:
            return _replaced(call, changes[call], [x for x in inputs if x and stored_tensor(x) is None])
        return None if training is None else _in_form(call, inputs, training)

    program = rewrite(program, edit, weights)
    parameters = {x.name: x for x in program.parameters if x.name}
    results = {y.name: y for call in program.calls for y in call.outputs if y.name}
    variables = {**parameters, **results, **program.inputs, **program.outputs}
    return Network(program.name, program.inputs, program.outputs, variables, parameters)


def freeze(model: Model, *patterns: str) -> list[str]:
    """Stop the weights whose names match from being trained, and return those names.

    A pattern is a name, a scope such as "conv1", or a glob such as "block[12]/*". The model's optimizers and their
    state let go of these weights, and so do the Variables that `get_network` has given.
    """
    if not isinstance(model, Model):
        raise wrong("the model", "a Model, as netfmt.load returns", model)
    names = matching_weights(as_names("the patterns", patterns), model.parameters)
    freeze_weights(model, names)
    for name, variable in _WEIGHTS.get(model, {}).items():
        variable.need_grad &= name not in names
    return list(names)


def matching_weights(patterns: Iterable[str], weights: Collection[str]) -> KeysView[str]:
    names: dict[str, None] = {}
    for pattern in patterns:
        scope = pattern.rstrip("/") + "/"
        found = [x for x in weights if x == pattern or x.startswith(scope) or fnmatchcase(x, pattern)]
        if not found:
            raise unknown_name("weight that matches", pattern, weights)
        names |= dict.fromkeys(found)
    return names.keys()


def _weight(model: Model, name: str) -> Variable:
    known, values = _WEIGHTS.setdefault(model, {}), model.parameters[name]
    if name not in known or stored_tensor(known[name]) is not values:
        weight = known[name] = Parameter(values.shape, name not in model.parameters.frozen, name=name)
        weight._tensor, weight.initializer = values, None
    return known[name]


def _calls_named(program: Program, layer: str) -> list[Call]:
    """A layer goes by its own name, that of its result, or the one that `inspect` shows."""
    weights, calls = {x.name for x in program.parameters}, {}
    for call in program.calls:
        outline = Layer(call.name, call.type, [x.name for x in call.present_inputs], [])
        calls[call] = [call.name, call.outputs[0].name, title_of(outline, weights)]
    if not (found := [call for call, names in calls.items() if layer in names]):
        raise unknown_name("layer", layer, dict.fromkeys(name for names in calls.values() for name in names))
    if len({call.type for call in found}) > 1:
        kinds = ", ".join(f'{call.type} "{call.name}"' for call in found)
        raise UsageError(f'"{layer}" names several layers. Pick among {kinds}')
    return found


def _first_input(x: Variable, *others: Variable) -> Variable:
    return x


def _replaced(call: Call, new_layer: NewLayer, inputs: list[Variable]) -> list[Variable]:
    result: Any = new_layer(*inputs)
    results = list(result) if isinstance(result, list | tuple) else [result]
    if len(results) != len(call.outputs) or not all(isinstance(y, Variable) for y in results):
        raise UsageError(f"what replaces {call.label} must return {len(call.outputs)} Variable, not {result!r}")
    return results


def _in_form(call: Call, inputs: list[Variable | None], training: bool) -> Sequence[Variable] | None:
    if call.type in _ONLY_IN_TRAINING and inputs[0] and not training:
        return [inputs[0]]
    switches = {name: value == training for name, value in _IN_TRAINING.items() if name in call.arguments}
    return apply(call.type, inputs, call.arguments | switches, call.name) if switches else None
