"""Picks the most independent way at hand to run the source and the result of a conversion."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from netfmt.api import save
from netfmt.conversion.checking.runners import InFramework, InOnnxRuntime, Runner
from netfmt.formats.reading import Reading
from netfmt.formats.registry import MXNET, NNP, ONNX, SUFFIXES, Format, suffix_of
from netfmt.graph.program import Program
from netfmt.message.editing import selected
from netfmt.message.record import inference_model
from netfmt.message.selection import Selection, chosen
from netfmt.model.model import Model

# nnabla has no inference switch for these, and a conversion keeps their inference form.
_IDENTITY_IN_INFERENCE = ("Dropout", "RandomFlip", "RandomShift", "RandomErase")


@dataclass(frozen=True)
class Job:
    """A conversion to check. What went to `path`, before any cast to `dtype`, is `program`, or else `model`.

    `model` is otherwise the message of an nnabla source.
    """

    reading: Reading
    model: Model | None
    program: Program | None
    selection: Selection
    path: Path
    files: list[Path]
    dtype: str | None
    tolerance: float | None

    @property
    def source_name(self) -> str:
        return Path(self.reading.name).name

    @property
    def suffix(self) -> str:
        return suffix_of(self.path.name)

    @property
    def target_format(self) -> Format:
        return SUFFIXES[self.suffix]


def through_onnx(name: str, program: Program) -> Runner:
    from netfmt.formats.onnx.exporting import to_onnx

    return InOnnxRuntime(f"{name} in netfmt", to_onnx(program))


def native_source(job: Job, program: Program, pythons: Mapping[str, str], scratch: Path) -> Runner | None:
    """The source in the framework that defines it, if that is at hand."""
    reading = job.reading
    if reading.format is ONNX:
        from netfmt.formats.onnx import source_model

        return InOnnxRuntime(f"{job.source_name} in ONNX Runtime", source_model(reading.sources, reading.options))
    if reading.format is NNP and "nnabla" in pythons:
        model, selection = job.model, job.selection
        if model is None or (job.program and reading.is_cut):
            model, selection = inference_model(program), Selection()
        archive = _runnable_archive(model, selection, program, scratch / "source.nnp")
        return InFramework(job.source_name, "nnabla", pythons["nnabla"], [archive], "check")
    if reading.format is MXNET and "mxnet" in pythons:
        from netfmt.formats.mxnet import stored_symbol

        symbol, weights = scratch / "source-symbol.json", scratch / "source.params"
        symbol.write_bytes(_starting_at(stored_symbol(reading.sources, reading.options), reading.options.inputs))
        save(weights, Model(parameters=reading.outline().tensors), durable=False)
        # Fused, MXNet 1.9.1 miscomputes a residual that is taken from before a ReLU.
        files, cut = [symbol, weights], reading.options.outputs
        return InFramework(job.source_name, "mxnet", pythons["mxnet"], files, outputs=cut, fused=False)
    return None


def native_result(
    job: Job, written: Model | None, program: Program, pythons: Mapping[str, str], scratch: Path
) -> Runner | None:
    """The result in the framework that defines it, if that is at hand. `written` is an nnabla result, read back."""
    name = job.path.name
    if job.target_format is ONNX:
        return InOnnxRuntime(f"{name} in ONNX Runtime", job.path)
    if job.target_format is MXNET and "mxnet" in pythons:
        return InFramework(name, "mxnet", pythons["mxnet"], job.files)
    if written is not None and "nnabla" in pythons:
        if job.program:
            return InFramework(name, "nnabla", pythons["nnabla"], job.files, written.proto.executor[0].name)
        archive = _runnable_archive(written, job.selection, program, scratch / "result.nnp")
        return InFramework(name, "nnabla", pythons["nnabla"], [archive], "check")
    return None


def _runnable_archive(model: Model, selection: Selection, program: Program, path: Path) -> Path:
    """The network with its own messages, in the one form that nnabla always loads: an archive with an executor."""
    executor = chosen(model.proto, selection)[1]
    model = selected(
        model,
        Selection(
            executor.name or None,
            program.name,
            program.batch_size if selection.batch_size else None,
            init=selection.init,
        ),
    )
    model.members.clear()
    del model.proto.executor[:]
    check = model.proto.executor.add(name="check", network_name=program.name)
    check.generator_variable.extend(executor.generator_variable)
    for name in program.inputs:
        check.data_variable.add(variable_name=name, data_name=name)
    for name in program.outputs:
        check.output_variable.add(variable_name=name, data_name=name)
    for function in model.proto.network[0].function:
        if function.type in _IDENTITY_IN_INFERENCE:
            function.type = "Identity"
            function.ClearField("parameter")
    save(path, model, durable=False)
    return path


def _starting_at(symbol: bytes, inputs: Sequence[str]) -> bytes:
    """The symbol with the nodes named by `inputs` turned into variables."""
    if not inputs:
        return symbol
    graph = json.loads(symbol)
    for position, node in enumerate(graph["nodes"]):
        name = next((name for name in inputs if name in (node["name"], node["name"] + "_output")), None)
        if name and node["op"] != "null":
            graph["nodes"][position] = {"op": "null", "name": name, "inputs": []}
            graph["arg_nodes"].append(position)
    graph.pop("node_row_ptr", None)
    return json.dumps(graph).encode()
