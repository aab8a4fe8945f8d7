"""The roles that optimizers, monitors and executors give to a network's variables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from netfmt.builders.messages import AnyMessage, message_of, names_in, require
from netfmt.errors import UsageError, listed, warn
from netfmt.graph.wiring import free_inputs, loose_outputs
from netfmt.message.loops import unroll
from netfmt.model.model import Model
from netfmt.schema import messages as pb

# Variable names, or a mapping from each to the role's other fields: the first alone, a tuple in order, or a dict.
Roles: TypeAlias = str | Iterable[str] | Mapping[str, Any]
NetworkLike: TypeAlias = "str | pb.Network | None"
Datasets: TypeAlias = "str | pb.Dataset | Sequence[str | pb.Dataset] | None"

# What nnabla writes for an optimizer that has no network.
NO_NETWORK = "None"

_FIELDS = {
    "DataVariable": ("data_name",),
    "GeneratorVariable": ("type", "multiplier"),
    "LossVariable": (),
    "MonitorVariable": ("type", "data_name", "multiplier"),
    "OutputVariable": ("data_name", "type"),
}
_GENERATORS = ("Constant", "Normal", "Uniform", "Range")


@dataclass
class Target:
    """What is known about the network that a message refers to. Given only a name, `variables` is None."""

    name: str
    variables: "dict[str, pb.Variable] | None" = None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)

    @classmethod
    def find(cls, network: NetworkLike, model: Model | None) -> "Target":
        """The network that is meant: by default, the model's only one."""
        networks = {entry.name: entry for entry in model.proto.network} if model else {}
        if network is None and len(networks) != 1:
            raise UsageError(f"say which network it uses: {listed(networks) or 'there are none so far'}")
        [name] = networks if network is None else names_in("network", [network])
        if model is None:
            return cls.of(network) if isinstance(network, pb.Network) else cls(name)
        require("network", [name], networks)
        return cls.of(networks[name])

    @classmethod
    def of(cls, network: "pb.Network") -> "Target":
        flat = unroll(network)
        parameters = dict.fromkeys(name for name, entry in flat.variables.items() if entry.type == "Parameter")
        inputs = [name for name in free_inputs(flat.nodes, ()) if name not in parameters]
        # An end with a made-up name is a result that nobody asked for, such as the last state of an RNN.
        ends = loose_outputs(flat.nodes)
        outputs = [name for name in ends if not name.startswith("@")] or ends
        return cls(network.name, flat.variables, inputs, outputs, list(parameters))

    def entries(self, kind: type[AnyMessage], given: Roles | None, default: Iterable[str] = ()) -> list[AnyMessage]:
        """A message for each variable, which must be in the network."""
        messages: list[Any] = entries(kind, default if given is None else given)
        require("variable", [message.variable_name for message in messages], self.variables)
        return messages

    def feeds(self, data: Roles | None, generators: Roles) -> dict[str, Any]:
        """The fields that fill the inputs. By default, data fills each input that no generator does."""
        generated = self.entries(pb.GeneratorVariable, generators)
        filled = {entry.variable_name for entry in generated}
        fed = self.entries(pb.DataVariable, data, [name for name in self.inputs if name not in filled])
        return {"data_variable": fed, "generator_variable": generated}

    def dataset_feeds(
        self, dataset: Datasets, data: Roles | None, generators: Roles, model: Model | None
    ) -> dict[str, Any]:
        """The fields that an optimizer and a monitor share."""
        names = names_in("dataset", dataset or ())
        columns = {entry.name: entry.variable for entry in model.proto.dataset} if model else None
        require("dataset", names, columns)
        fields = self.feeds(() if data is None and not names else data, generators)
        if columns and names and all(columns[name] for name in names):
            offered = [column for name in names for column in columns[name]]
            # nnabla itself supplies the names that start with "%", such as "%epoch".
            wanted = [entry.data_name for entry in fields["data_variable"] if not entry.data_name.startswith("%")]
            if missing := [name for name in wanted if name not in offered]:
                warn(f"dataset {listed(names)} lists {listed(offered)}, but not {listed(missing)}. See data_variables")
        return {"network_name": self.name, "dataset_name": names, **fields}


def entries(kind: type[AnyMessage], given: Roles) -> list[AnyMessage]:
    role = kind.DESCRIPTOR.name
    names = names_in(f"the list of {role.removesuffix('Variable').lower()} variables", given)
    details = given if isinstance(given, Mapping) else {}
    return [message_of(kind, variable_name=name, **_fields(role, name, details.get(name, ()))) for name in names]


def parameter_entries(multipliers: Mapping[str, float]) -> "list[pb.ParameterVariable]":
    return [
        message_of(pb.ParameterVariable, variable_name=name, learning_rate_multiplier=multiplier)
        for name, multiplier in multipliers.items()
    ]


def require_references(message: "pb.Optimizer | pb.Monitor | pb.Executor", model: Model) -> None:
    """Check the names in a message that was built apart from the model."""
    require("dataset", getattr(message, "dataset_name", ()), [entry.name for entry in model.proto.dataset])
    if message.network_name != NO_NETWORK:
        roles = [entry for part, value in message.ListFields() if part.name.endswith("_variable") for entry in value]
        require(
            "variable", [entry.variable_name for entry in roles], Target.find(message.network_name, model).variables
        )


def _fields(role: str, name: str, details: Any) -> dict[str, Any]:
    if not isinstance(details, Mapping):
        values = details if isinstance(details, tuple | list) else [details]
        if len(values) > len(_FIELDS[role]):
            raise UsageError(f'"{name}" takes {listed(_FIELDS[role]) or "no other fields"}, not {details!r}')
        details = dict(zip(_FIELDS[role], values))
    require(f"field of a {role} called", details, _FIELDS[role])
    if role == "GeneratorVariable":
        kind = details.get("type", "Constant")
        require("generator type", [kind], _GENERATORS)
        return {"type": kind, "multiplier": float(kind != "Constant"), **details}
    if role == "MonitorVariable":
        return {"type": "Error", **details}
    return {"data_name": name, **details} if _FIELDS[role] else {}
