"""Which part of a model to convert or run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from netfmt.errors import GraphError, UsageError, collecting_warnings, listed, unknown_name, warn
from netfmt.graph.dims import Shape
from netfmt.graph.program import Program
from netfmt.model.model import Model
from netfmt.schema import messages as pb

# In the metadata of a converted file: what to multiply an image's values by, "1/255" or "1".
IMAGE_SCALE_KEY = "image_scale"


@dataclass(frozen=True)
class Selection:
    """By default, the first executor with its own inputs and outputs, and a batch that stays variable.

    `inputs` and `outputs` name variables at which to cut. `init` draws missing weights from their initializers.
    """

    executor: str | None = None
    network: str | None = None
    batch_size: int | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    init: bool = False

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {self.batch_size}")


def chosen(proto: "pb.NNablaProtoBuf", selection: Selection) -> "tuple[pb.Network, pb.Executor]":
    """The network to use and its executor. If it has none, a nameless one that holds only generators."""
    networks = {network.name: network for network in proto.network}
    if not networks:
        raise UsageError("the model holds weights but no network. Give the file with the graph too")
    if selection.network is not None and selection.network not in networks:
        raise unknown_name("network", selection.network, networks)
    executors = [executor for executor in proto.executor if selection.network in (None, executor.network_name)]
    if selection.executor is not None:
        names = [executor.name for executor in executors]
        if selection.executor not in names:
            raise unknown_name("executor", selection.executor, names)
        executors = [executors[names.index(selection.executor)]]
    if not executors:
        if selection.network is None and len(networks) > 1:
            raise UsageError(f"the model has no executor, so pick one of {listed(networks)} with --network")
        network = proto.network[0] if selection.network is None else networks[selection.network]
        return network, _stand_in(proto, network.name)
    first, *others = executors
    if first.network_name not in networks:
        raise GraphError(f'executor "{first.name}" runs network "{first.network_name}", which is not in the model')
    if others:
        warn(f'using executor "{first.name}". --executor picks another: {listed(other.name for other in others)}')
    return networks[first.network_name], first


def _stand_in(proto: "pb.NNablaProtoBuf", network: str) -> "pb.Executor":
    """A training network's generated inputs, such as a loop's first state, are listed by its optimizer or monitor."""
    users: list[pb.Optimizer | pb.Monitor] = [*proto.optimizer, *proto.monitor]
    generators = (user.generator_variable for user in users if user.network_name == network)
    return pb.Executor(generator_variable=next(generators, ()))


def divides_images(model: Model, executor: "pb.Executor") -> bool:
    """Whether Console and nnabla_cli divide an image by 255 before the network sees it."""
    return not executor.no_image_normalization and model.metadata.get(IMAGE_SCALE_KEY) != "1"


def image_scale(model: Model, executor: "pb.Executor", shapes: Iterable[Sequence[object] | None]) -> str | None:
    """The value for IMAGE_SCALE_KEY, if one of these input shapes looks like a batch of grey or colour images."""
    if any(shape and len(shape) == 4 and shape[1] in (1, 3, 4) and 1 not in shape[2:] for shape in shapes):
        return "1/255" if divides_images(model, executor) else "1"
    return None


def note_image_scale(program: Program, model: Model, selection: Selection, *, in_metadata: bool) -> str | None:
    """Nothing else tells another format that Console scales the images before they reach `program`."""
    with collecting_warnings():
        _, executor = chosen(model.proto, selection)
    fed = {entry.variable_name for entry in executor.data_variable}
    scale = image_scale(model, executor, (x.shape for name, x in program.inputs.items() if name in fed))
    if scale and in_metadata:
        program.metadata.setdefault(IMAGE_SCALE_KEY, scale)
    return scale
