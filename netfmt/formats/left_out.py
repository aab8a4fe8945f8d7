"""Says what a save leaves out because the format has no place for it."""

from collections.abc import Collection, Iterable
from typing import Literal

from netfmt.errors import listed, warn
from netfmt.model.model import Model

Part = Literal["graph", "need_grad", "solver state", "metadata", "dtypes", "members"]


def warn_of_losses(model: Model, suffix: str, kept: Collection[Part]) -> None:
    """One warning for all that the model has, beyond its weights and the `kept` parts."""
    present: dict[Part, tuple[object, str]] = {
        "graph": (model.proto.ListFields(), "the networks and their set-up"),
        "need_grad": (model.parameters.frozen, f"need_grad=False on {listed(sorted(model.parameters.frozen), 2)}"),
        "solver state": (model.solver_states, f"the solver state of {listed(model.solver_states)}"),
        "metadata": (model.metadata, "the metadata"),
        "dtypes": (model.dtypes, f"the dtypes of {listed(model.dtypes)}"),
        "members": (model.members, f"the members {listed(model.members)}"),
    }
    if lost := [words for part, (value, words) in present.items() if value and part not in kept]:
        warn(f"a {suffix} file has no place for {'; '.join(lost)}. Save as .nnp to keep everything")


def warn_of_leftovers(target: str, model: Model, metadata: Iterable[str] = ()) -> None:
    """`target` reads like "ONNX". `metadata` has the keys that it cannot hold."""
    parts = {
        "the solver state of": [name for name, states in model.solver_states.items() if states],
        "the training set-up of": [optimizer.name for optimizer in model.proto.optimizer],
        "the monitors": [monitor.name for monitor in model.proto.monitor],
        "the datasets": [dataset.name for dataset in model.proto.dataset],
        "the members": list(model.members),
        "the metadata": list(metadata),
    }
    if dropped := [f"{kind} {listed(names, 3)}" for kind, names in parts.items() if names]:
        warn(f"{target} holds one network and its weights, so this is left out: {'; '.join(dropped)}")
