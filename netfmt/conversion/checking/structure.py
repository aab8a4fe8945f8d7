"""What can be checked of a result without anything to compare its values with."""

import itertools
from collections.abc import Sequence

from netfmt.api import describe, load
from netfmt.conversion.checking.feeds import FeedMaker, Kind, sizes_text
from netfmt.conversion.checking.job import Job
from netfmt.conversion.checking.runners import Run
from netfmt.conversion.writing import WrittenModel
from netfmt.errors import MismatchError, NetfmtError, UnsupportedError, listed
from netfmt.formats.registry import ONNX
from netfmt.graph.dims import BATCH, Shape, substitute
from netfmt.model.model import Model
from netfmt.model.tensors import Tensor, array_of


def require_same_content(written: WrittenModel) -> str:
    """Compare nnabla's message, or weights, with what was saved. Returns what was compared."""
    model = written.model
    assert model is not None
    found = load(written.files)
    if found.proto.network and found.proto.SerializeToString() != model.proto.SerializeToString():
        raise MismatchError("the networks or their set-up read back differently")
    _require_same_weights(model, found)
    count = len(model.parameters)
    parts = ["the graph"] if found.proto.network else []
    if count:
        parts.append("the one weight" if count == 1 else f"all {count:,} weights")
    return " and ".join(parts) or "the file"


def _require_same_weights(saved: Model, found: Model) -> None:
    if len(found.parameters) != len(saved.parameters):
        lost = [name for name in saved.parameters if name not in found.parameters]
        raise MismatchError(f"the weights {listed(lost)} are missing when it is read back")
    # HDF5 tidies the slashes in a name, so then tensors pair by position.
    same_names = found.parameters.keys() == saved.parameters.keys()
    for name, other in zip(saved.parameters, saved.parameters if same_names else found.parameters):
        if not _same_values(saved.parameters.lazy(name), found.parameters.lazy(other)):
            raise MismatchError(f'weight "{name}" reads back differently')


def _same_values(saved: Tensor, found: Tensor) -> bool:
    """A format that narrows a dtype, or has no scalars, has warned of it already."""
    values = array_of(found)
    same_shape = saved.shape == found.shape or (saved.shape, found.shape) == ((), (1,))
    return same_shape and array_of(saved).astype(values.dtype, copy=False).tobytes() == values.tobytes()


def require_same_interface(job: Job) -> None:
    """The result's own format must accept it, with the inputs and outputs that the source has."""
    written, program, target = job.written, job.program, job.writer.format
    if written.read_back:  # that compares them itself
        return
    if not target.is_readable:
        try:
            compile(written.path.read_bytes(), written.path.name, "exec")
        except SyntaxError as error:
            raise MismatchError(f"it is not valid Python: {error}") from error
        return
    if target is ONNX:
        import onnx

        try:
            onnx.checker.check_model(written.path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise MismatchError(f"ONNX's checker rejects it: {' '.join(str(error).split())}") from error
    graph = describe(written.files[:1] if target is ONNX else written.files).graphs[0]
    inputs = {port.name for port in written.interface.inputs.values()}
    if extra := [name for name in graph.inputs if name not in inputs]:
        raise MismatchError(f"it has the inputs {listed(extra)}, which the source has not")
    for name, y in program.outputs.items():
        port = written.interface.outputs.get(name)
        if port is None or not (port.name in graph.outputs or port.name in graph.shapes):
            raise MismatchError(f'it has no output "{name}"')
        if port.name in graph.shapes and not _fits(y.shape, graph.shapes[port.name]):
            raise MismatchError(f'output "{name}" has shape {graph.shapes[port.name]}, not {y.shape}')


def require_running(job: Job, maker: FeedMaker) -> str:
    """Load an ONNX result, which proves that the runtime has every kernel. Returns at which sizes it was run too.

    It is run on the user's inputs, and where sizes other than the batch are free, to see that its outputs follow them.
    """
    program = job.program
    is_worth_running = maker.sample or set(program.free_sizes) - {BATCH}
    feeds = [maker.feed(sizes, Kind.USUAL) for sizes in itertools.islice(maker.sizes(), 2 if is_worth_running else 0)]
    try:
        runs = job.result_runner(job.written).run(feeds)
    except UnsupportedError as error:
        raise MismatchError(str(error)) from error
    if maker.sample and runs and isinstance(runs[0], NetfmtError):  # only those are sure to be valid
        raise runs[0]
    ran = [(feed, run) for feed, run in zip(feeds, runs) if isinstance(run, Run)]
    for feed, run in ran:
        for name, y in run.outputs:
            if name in program.outputs and not _fits(
                shape := substitute(program.outputs[name].shape, feed.sizes), y.shape
            ):
                raise MismatchError(f'output "{name}" has shape {y.shape}{sizes_text([feed])}, not {shape}')
    return sizes_text(feed for feed, _ in ran)


def _fits(expected: Shape, found: Sequence[int | str]) -> bool:
    """MXNet has no scalars."""
    expected, found = expected or (1,), found or (1,)
    numbers = ((a, b) for a, b in zip(expected, found) if isinstance(a, int) and isinstance(b, int))
    return len(expected) == len(found) and all(a == b for a, b in numbers)
