"""What real nnabla would reject or misread in a model that netfmt can hold."""

import collections
import fnmatch
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from netfmt.errors import listed
from netfmt.formats.nnp.scopes import clashing, hdf5_path
from netfmt.model.model import Model
from netfmt.schema import messages as pb

Severity = Literal["error", "warning", "note"]

_UNLOADABLE_SOLVERS = ("Lamb", "Lion")
_PYTHON_ONLY_SOLVERS = ("SgdW", "Lars", "AdamW", "AdaBound", "AMSGRAD", "AMSBound")


class Incompatibility(NamedTuple):
    """An "error" hurts `nnabla.utils.load.load`. A "warning" hurts only NnpLoader, the C++ runtime or the converter.

    A "note" limits what can be done with a file that is otherwise sound. Saving does not mention notes.
    """

    severity: Severity
    message: str


# A severity, the names at fault, and a message with {} where they go. Without any names, all is well.
_Check = tuple[Severity, Iterable[str], str]


def incompatibilities(model: Model, *, hdf5: bool = True) -> list[Incompatibility]:
    """One entry for each kind of trouble. `hdf5` says how the parameters are stored. No tensor is read."""
    checks = [*_names(model, hdf5), *(_hdf5_tensors(model) if hdf5 else ()), *_training(model)]
    for network in model.proto.network:
        checks += _functions(network)
        checks += _variables(network, model)
    found = [(severity, list(names), message) for severity, names, message in checks]
    return [Incompatibility(severity, text.format(listed(names))) for severity, names, text in found if names]


def _names(model: Model, hdf5: bool) -> Iterator[_Check]:
    names = model.parameters
    yield (
        "error",
        clashing(names),
        "nnabla cannot load {}: to it a name is a path, and each of these is also the path of a scope or another name",
    )
    yield (
        "error",
        (name for name in names if not name.rpartition("/")[2].isascii()),
        "nnabla's Python loaders fail on {}: after its last slash, a name must be ASCII",
    )
    yield (
        "error",
        (name for name in names if name.endswith("/") or (hdf5 and "." in name.split("/"))),
        'nnabla\'s Python loaders do not find {}: a name must neither end with a slash nor have "." for a scope',
    )
    yield (
        "warning",
        (name for name in names if hdf5 and hdf5_path(name) != name),
        "HDF5 drops the empty scopes of {}, so nnabla's C++ runtime and converter do not find them. Rename them",
    )


def _hdf5_tensors(model: Model) -> Iterator[_Check]:
    tensors = model.parameters.lazy_items()
    yield (
        "warning",
        (name for name, tensor in tensors if tensor.dtype.kind == "b"),
        "nnabla's C++ runtime aborts on the bool dtype of {}. Cast to float32",
    )
    yield (
        "warning",
        (name for name, tensor in tensors if not tensor.shape),
        "nnabla's C++ runtime reads a scalar as zero, and so misreads {}. Use the shape (1,)",
    )


def _functions(network: "pb.Network") -> Iterator[_Check]:
    functions = network.function
    yield (
        "error",
        (name for name, uses in collections.Counter(f.name for f in functions).items() if uses > 1),
        "several functions share the name {}, which can hang nnabla's Python loaders",
    )
    yield (
        "warning",
        (f.name for f in functions if f.type == "Constant" and -1 in f.constant_param.shape.dim),
        "nnabla's C++ runtime fails on the -1 in the shape of Constant {}. Fix the batch size to run it there",
    )
    yield (
        "warning",
        (f.name for f in functions if f.type == "Reshape" and -1 in f.reshape_param.shape.dim[1:]),
        "nnabla's C++ runtime takes the later -1 of Reshape {} for the batch size. Fix the batch size to run it there",
    )


def _variables(network: "pb.Network", model: Model) -> Iterator[_Check]:
    yield (
        "warning",
        (v.name for v in network.variable if not v.name.isascii()),
        "nnabla's NnpLoader cannot build a network with the variable {}, whose name is not ASCII",
    )
    computed = {name for function in network.function for name in function.output}
    yield (
        "warning",
        (v.name for v in network.variable if v.name not in computed and -1 in v.shape.dim[1:]),
        "nnabla's C++ runtime fills in a batch only on the first axis, and so misreads the shape of {}",
    )
    looped = [v for v in network.variable if v.repeat_id and v.type == "Parameter" and model.parameters]
    yield (
        "warning",
        (v.name for v in looped if v.name + "".join(f"_{loop}[0]" for loop in v.repeat_id) in model.parameters),
        "nnabla's C++ runtime and converter use zeros for {}: the name of a weight in a loop needs the loop's {{id}}",
    )


def _training(model: Model) -> Iterator[_Check]:
    proto = model.proto
    yield (
        "error",
        (o.name for o in proto.optimizer if o.solver.type in _UNLOADABLE_SOLVERS),
        "nnabla.utils.load.load knows neither Lamb nor Lion, so it rejects the whole file because of optimizer {}",
    )
    yield (
        "error",
        (o.name for o in proto.optimizer if o.solver.lr_scheduler_type == "Custom"),
        "nnabla.utils.load.load has no Custom scheduler, so it rejects the whole file because of optimizer {}",
    )
    yield (
        "error",
        (o.name for o in proto.optimizer if _corrects_bias(o.solver)),
        "nnabla.utils.load.load ignores bias_correction, so it would train otherwise with optimizer {}",
    )
    yield (
        "error",
        (
            variable.variable_name
            for o in proto.optimizer
            for variable in o.parameter_variable
            if variable.learning_rate_multiplier <= 0 and variable.variable_name in model.solver_states.get(o.name, ())
        ),
        "nnabla.utils.load.load rejects the solver state of {}, whose learning_rate_multiplier is not above 0",
    )
    yield (
        "warning",
        _trained(proto, model.parameters.frozen),
        "an optimizer goes on training {}, though frozen. Set the learning_rate_multiplier in parameter_variable to 0",
    )
    yield (
        "note",
        (o.name for o in proto.optimizer if o.solver.type in _PYTHON_ONLY_SOLVERS),
        "nnabla's C++ runtime cannot train with the solver of optimizer {}",
    )
    yield (
        "note",
        (v.variable_name for e in proto.executor for v in e.generator_variable if v.multiplier),
        "nnabla's C++ runtime does not fill the generator variable {}",
    )
    yield (
        "note",
        (network.name for network in proto.network if not proto.executor),
        "without an executor, neither nnabla's C++ runtime nor its .nnb converter can use network {}",
    )


def _trained(proto: "pb.NNablaProtoBuf", names: set[str]) -> list[str]:
    """Those of `names` that an optimizer updates. nnabla takes a star in its list for any text."""
    trained = set()
    for optimizer in proto.optimizer if names else ():
        listed_names = {v.variable_name for v in optimizer.parameter_variable if v.learning_rate_multiplier > 0}
        trained |= names & listed_names
        trained.update(name for pattern in listed_names if "*" in pattern for name in fnmatch.filter(names, pattern))
    return sorted(trained)


def _corrects_bias(solver: "pb.Solver") -> bool:
    return solver.amsgrad_param.bias_correction or solver.amsbound_param.bias_correction
