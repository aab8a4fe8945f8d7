"""The hub that every format is read into and written from."""

import html
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from netfmt.errors import UsageError, listed
from netfmt.model.members import Members
from netfmt.model.tensors import LazyTensor, Tensor, Tensors
from netfmt.model.text import counted, printable, shape_text, size_text
from netfmt.schema import messages as pb


class SolverState:
    """What a solver remembers about one parameter: `t` finished updates, and its tensors by name."""

    def __init__(self, t: int = 0, tensors: Mapping[str, ArrayLike | LazyTensor] | None = None) -> None:
        self.t = t
        self.tensors = Tensors(tensors)

    def __repr__(self) -> str:
        return f"SolverState(t={self.t}, tensors={list(self.tensors)})"


# The state of one optimizer, by parameter name.
States = dict[str, SolverState]


def state_tensors(states: States) -> list[tuple[str, Tensor]]:
    """Every tensor of an optimizer's state, unread, under "parameter/tensor"."""
    return [(f"{name}/{key}", tensor) for name, state in states.items() for key, tensor in state.tensors.lazy_items()]


class Model:
    """Networks, their training set-up and their tensors.

    Attributes:
        proto: the NNablaProtoBuf message, without tensors.
        parameters: the weights by name.
        solver_states: optimizer name, then parameter name, to its state.
        metadata: the user's own strings.
        dtypes: the NumPy dtype name of each input and output that is not float32, which nnabla cannot record.
        members: the other files of an archive, by name.
        unknown_fields: the fields of the file that nnabla 1.39's schema lacks. They are not in `proto`.
    """

    def __init__(
        self,
        proto: "pb.NNablaProtoBuf | None" = None,
        parameters: Mapping[str, ArrayLike | LazyTensor] | None = None,
        solver_states: Mapping[str, Mapping[str, SolverState]] | None = None,
        *,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.proto = pb.NNablaProtoBuf() if proto is None else proto
        self.parameters = Tensors(parameters)
        self.solver_states = {name: dict(states) for name, states in (solver_states or {}).items()}
        self.metadata = dict(metadata or {})
        self.dtypes: dict[str, str] = {}
        self.members = Members()
        self.unknown_fields: list[str] = []

    def copy(self) -> "Model":
        """A model with its own message and mappings. The arrays are shared, and none is read."""
        proto = pb.NNablaProtoBuf()
        proto.CopyFrom(self.proto)
        states = {
            optimizer: {name: SolverState(state.t, state.tensors) for name, state in by_parameter.items()}
            for optimizer, by_parameter in self.solver_states.items()
        }
        duplicate = Model(proto, self.parameters, states, metadata=self.metadata)
        duplicate.dtypes = dict(self.dtypes)
        duplicate.members = Members(self.members)
        duplicate.unknown_fields = list(self.unknown_fields)
        return duplicate

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    # Messages from a private descriptor pool do not pickle.
    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "proto": self.proto.SerializeToString()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, proto=pb.NNablaProtoBuf.FromString(state["proto"]))


def checked_metadata(model: Model) -> dict[str, str]:
    """The metadata in a fixed order, for a writer. Anything but strings is refused."""
    for key, value in model.metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise UsageError(f"metadata maps strings to strings, but has {key!r}: {type(value).__name__}")
    return dict(sorted(model.metadata.items()))


_MOST_OF_A_KIND = 6
_MOST_TENSORS = 200


def as_text(model: Model) -> str:
    lines = [f"  {printable(part)}: {printable(text)}" for part, text in _parts(model)]
    return "\n".join([f"<netfmt.Model: {_totals(model)}", *lines]) + ">"


def as_html(model: Model) -> str:
    tensors = model.parameters.lazy_items()
    rows = [(name, shape_text(t.shape), t.dtype.name, f"{t.size:,}") for name, t in tensors[:_MOST_TENSORS]]
    if len(tensors) > len(rows):
        rows.append((f"and {len(tensors) - len(rows):,} more", "", "", ""))
    details = f"<details><summary>{counted(len(tensors), 'tensor')}</summary>{_table(rows)}</details>" if rows else ""
    return f"<div><strong>netfmt.Model</strong>: {_totals(model)}{_table(_parts(model))}{details}</div>"


def _table(rows: Iterable[Iterable[str]]) -> str:
    # The classes keep a notebook from typesetting "$...$" in a name.
    cell = '<td style="text-align: left" class="tex2jax_ignore mathjax_ignore">{}</td>'
    lines = ("".join(cell.format(html.escape(printable(text))) for text in row) for row in rows)
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _totals(model: Model) -> str:
    tensors = [tensor for _, tensor in model.parameters.lazy_items()]
    values, size = sum(tensor.size for tensor in tensors), sum(tensor.nbytes for tensor in tensors)
    return f"{counted(values, 'parameter')} in {counted(len(tensors), 'tensor')}, {size_text(size)}"


def _parts(model: Model) -> list[tuple[str, str]]:
    proto = model.proto
    solvers = dict.fromkeys(model.solver_states, "state only") | {o.name: o.solver.type for o in proto.optimizer}
    kinds = {
        "network": [(network.name, counted(len(network.function), "layer")) for network in proto.network],
        "executor": [(executor.name, _signature(proto, executor)) for executor in proto.executor],
        "optimizer": [(name, solver + _step(model, name)) for name, solver in solvers.items()],
    }
    parts = []
    for kind, entries in kinds.items():
        parts += [(f'{kind} "{name}"', text) for name, text in entries[:_MOST_OF_A_KIND]]
        if len(entries) > _MOST_OF_A_KIND:
            parts.append((f"other {kind}s", listed((name for name, _ in entries[_MOST_OF_A_KIND:]), 2)))
    return parts + ([("metadata", listed(model.metadata))] if model.metadata else [])


def _step(model: Model, optimizer: str) -> str:
    states = model.solver_states.get(optimizer)
    return f", step {max(state.t for state in states.values()):,}" if states else ""


def _signature(proto: "pb.NNablaProtoBuf", executor: "pb.Executor") -> str:
    variables = [v for network in proto.network if network.name == executor.network_name for v in network.variable]
    shapes = {variable.name: variable.shape.dim for variable in variables}

    def described(names: Iterable[str]) -> str:
        return ", ".join(f"{name} {shape_text(shapes.get(name))}".rstrip() for name in names)

    inputs = described(entry.variable_name for entry in executor.data_variable)
    return f"{inputs} -> {described(entry.variable_name for entry in executor.output_variable)}"
