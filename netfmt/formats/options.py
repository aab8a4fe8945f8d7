"""What a caller can ask of any spoke."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from netfmt.graph.dims import Shape, size_text
from netfmt.message.selection import Selection
from netfmt.model.model import Model
from netfmt.model.tensors import Tensors

if TYPE_CHECKING:
    from netfmt.graph.program import Program


@dataclass(frozen=True)
class ReadOptions:
    """`inputs` and `outputs` cut a foreign graph before it is converted. `training` keeps its training behaviour.

    `weights` come from files of other formats that were given with the graph. They win over its own.
    `needs_graph` says that weights alone are of no use, so a spoke may look for their graph beside them.
    `format_options` has the keywords that the format's record lists as its own.
    `encoding` is that of the text in an archive, where it is not UTF-8.
    `drops_training_mode` reads a graph that was exported in training mode as it runs once that is switched off.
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
    encoding: str | None = None
    drops_training_mode: bool = False


@dataclass(frozen=True)
class Port:
    """An input or an output. A free size in `shape` is its expression, such as "batch" or "(height + 1) // 2"."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str


@dataclass
class Interface:
    """The inputs and outputs of a written network, in its own order, each under the Program's name for it."""

    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)

    def note(
        self, program: "Program", inputs: Mapping[str, str] | None = None, outputs: Mapping[str, str] | None = None
    ) -> None:
        """Take the shapes and dtypes from `program`, as it is once the target has fixed its sizes and lowered it.

        `inputs` and `outputs` give the file's own names, where it renames, reorders or drops any.
        """
        for ports, variables, names in (self.inputs, program.inputs, inputs), (self.outputs, program.outputs, outputs):
            ports.clear()
            for name in variables if names is None else names:
                shape = tuple(dim if isinstance(dim, int) else size_text(dim) for dim in variables[name].shape)
                ports[name] = Port(name if names is None else names[name], shape, variables[name].dtype.name)


@dataclass(frozen=True)
class WriteOptions:
    """`selection` picks the one network that a foreign format holds. `training` keeps its training behaviour.

    `source` is the model that a Program came from, for its training set-up, and `source_format` names the format that
    it was read from. `format_options` has the keywords that the format's record lists as its own. `write_program` tells
    `interface` what it wrote.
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
    source_format: str = ""
    interface: Interface = field(default_factory=Interface)
