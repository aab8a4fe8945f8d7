"""Says what a save leaves out because the format has no place for it."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from netfmt.errors import listed, warn
from netfmt.model.model import Model

Part = Literal["graph", "set-up", "need_grad", "solver state", "metadata", "dtypes", "members"]

# What a Program carries of a Model. A format that cannot hold one of these says so itself.
IN_A_PROGRAM: tuple[Part, ...] = ("graph", "need_grad", "metadata", "dtypes")


def warn_of_losses(model: Model, suffix: str, kept: Collection[Part]) -> None:
    """One warning for all that the model has, beyond its weights and the `kept` parts."""
    proto, frozen = model.proto, sorted(model.parameters.frozen)
    users: dict[str, Iterable[Any]] = {
        "training set-up of": proto.optimizer,
        "monitors": proto.monitor,
        "datasets": proto.dataset,
    }
    set_up = [f"the {kind} {listed((x.name for x in entries), 3)}" for kind, entries in users.items() if entries]
    states = [name for name, states in model.solver_states.items() if states]
    present: dict[Part, tuple[object, str]] = {
        "graph": (proto.ListFields(), "the networks and their set-up"),
        "set-up": (set_up and "graph" in kept, "; ".join(set_up)),
        "need_grad": (frozen, f"need_grad=False on {listed(frozen, 2)}"),
        "solver state": (states, f"the solver state of {listed(states)}"),
        "metadata": (model.metadata, f"the metadata {listed(model.metadata, 3)}"),
        "dtypes": (model.dtypes, f"the dtypes of {listed(model.dtypes)}"),
        "members": (model.members, f"the members {listed(model.members)}"),
    }
    if lost := [words for part, (value, words) in present.items() if value and part not in kept]:
        warn(f"a {suffix} file has no place for {'; '.join(lost)}. Save as .nnp to keep everything")
