"""What a caller can ask of any spoke."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from netfmt.graph.dims import Shape
from netfmt.message.selection import Selection
from netfmt.model.model import Model
from netfmt.model.tensors import Tensors


@dataclass(frozen=True)
class ReadOptions:
    """`inputs` and `outputs` cut a foreign graph before it is converted. `training` keeps its training behaviour.

    `weights` come from files of other formats that were given with the graph. They win over its own.
    `needs_graph` says that weights alone are of no use, so a spoke may look for their graph beside them.
    `format_options` has the keywords that the format's record lists as its own.
    """

    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    epoch: int | None = None
    mmap: bool = False
    weights: Tensors = field(default_factory=Tensors)
    needs_graph: bool = False
    training: bool = False
    format_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class WriteOptions:
    """`selection` picks the one network that a foreign format holds. `training` keeps its training behaviour.

    `source` is the model that a Program came from, for its training set-up. `format_options` has the keywords that the
    format's record lists as its own.
    """

    durable: bool = True
    selection: Selection = field(default_factory=Selection)
    opset: int | None = None
    epoch: int = 0
    parameter_format: str = "h5"
    solver_state_format: str = "h5"
    training: bool = False
    source: Model | None = None
    format_options: Mapping[str, Any] = field(default_factory=dict)
