"""What can be checked of a result without anything to compare its values with."""

import json
import re

from netfmt.api import describe
from netfmt.conversion.checking.sides import Job
from netfmt.errors import MismatchError, listed
from netfmt.formats.registry import MXNET, ONNX
from netfmt.graph.dims import Shape, at_batch
from netfmt.graph.program import Program, fix_batch
from netfmt.message.editing import cast, selected
from netfmt.message.selection import Selection
from netfmt.model.model import Model
from netfmt.model.outline import GraphOutline
from netfmt.model.tensors import Tensor, array_of


def require_same_content(job: Job, written: Model) -> str:
    """Compare a result in which nothing was translated with what was saved. Returns what was compared."""
    assert job.model is not None
    model = cast(job.model, job.dtype) if job.dtype else job.model
    model = model if job.selection == Selection() else selected(model, job.selection)
    if written.proto.network and written.proto.SerializeToString() != model.proto.SerializeToString():
        raise MismatchError("the networks or their set-up read back differently")
    # HDF5 tidies the slashes in a name, so tensors pair by position.
    if len(written.parameters) != len(model.parameters):
        lost = [name for name in model.parameters if name not in written.parameters]
        raise MismatchError(f"the weights {listed(lost)} are missing when it is read back")
    same_names = written.parameters.keys() == model.parameters.keys()
    for name, other in zip(model.parameters, model.parameters if same_names else written.parameters):
        if not _same_values(model.parameters.lazy(name), written.parameters.lazy(other)):
            raise MismatchError(f'weight "{name}" reads back differently')
    weights = {0: [], 1: ["the one weight"]}.get(len(model.parameters), [f"all {len(model.parameters):,} weights"])
    return " and ".join(["the graph"] * bool(written.proto.network) + weights) or "the file"


def _same_values(saved: Tensor, found: Tensor) -> bool:
    """A format that narrows a dtype, or has no scalars, has warned of it already."""
    values = array_of(found)
    same_shape = saved.shape == found.shape or (saved.shape, found.shape) == ((), (1,))
    return same_shape and array_of(saved).astype(values.dtype, copy=False).tobytes() == values.tobytes()


def require_same_interface(job: Job, program: Program) -> GraphOutline:
    """The result's own format must accept it, with the source's inputs and the shapes of its outputs."""
    if job.target_format is ONNX:
        import onnx

        try:
            onnx.checker.check_model(job.path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise MismatchError(f"ONNX's checker rejects it: {' '.join(str(error).split())}") from error
    (graph,) = describe(job.files[:1] if job.target_format is ONNX else job.files).graphs
    if extra := [name for name in graph.inputs if name not in program.inputs]:
        raise MismatchError(f"it has the inputs {listed(extra)}, which the source has not")
    if len(graph.outputs) != len(program.outputs):
        raise MismatchError(f"it has {len(graph.outputs)} outputs, not {len(program.outputs)}")
    for (name, variable), result in zip(program.outputs.items(), graph.outputs):
        if result in graph.shapes and not _fits(variable.shape, graph.shapes[result], program.batch_size):
            raise MismatchError(f'output "{name}" has shape {graph.shapes[result]}, not {variable.shape}')
    return graph


def as_written(job: Job, program: Program, written: GraphOutline) -> Program:
    """The program at a fixed batch, if the exporter had to fix it. It has warned of that."""
    if job.target_format is MXNET:  # its outline shows the batch as netfmt would import it, not as declared
        nodes = (node for node in json.loads(job.path.read_bytes())["nodes"] if node["name"] in written.inputs)
        is_open = any(re.search(r"\b0\b", node.get("attrs", {}).get("__shape__", "")) for node in nodes)
    else:
        is_open = any(isinstance(size, str) for name in written.inputs for size in written.shapes[name])
    return fix_batch(program) if program.has_variable_batch and not is_open else program


def _fits(expected: Shape, found: tuple[int | str, ...], batch_size: int) -> bool:
    sizes = at_batch(expected, batch_size) or (1,)
    found = found or (1,)
    return len(sizes) == len(found) and all(
        a == b or not isinstance(a, int) or isinstance(b, str) for a, b in zip(sizes, found)
    )
