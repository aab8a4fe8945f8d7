"""A conversion to check, and the most independent way at hand to run its source and its result."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from netfmt.api import load, save
from netfmt.conversion.checking.feeds import Feed, SizeValues, sizes_in
from netfmt.conversion.checking.references import Interpreter
from netfmt.conversion.checking.runners import (
    FrameworkRunner,
    OnnxFileRunner,
    OnnxSourceRunner,
    ProgramRunner,
    ReadBackRunner,
    Runner,
    WrittenRunner,
)
from netfmt.conversion.source import SourceModel, read_program
from netfmt.conversion.writing import Writer, WrittenModel
from netfmt.formats.registry import MXNET, NNP, ONNX
from netfmt.graph.dims import BATCH, substitute
from netfmt.graph.program import Program, fix_sizes
from netfmt.message.editing import selected
from netfmt.message.record import inference_model
from netfmt.message.selection import Selection, chosen
from netfmt.message.trace import trace
from netfmt.model.model import Model

# nnabla has no inference switch for these, and a conversion keeps their inference form.
_IDENTITY_IN_INFERENCE = ("Dropout", "RandomFlip", "RandomShift", "RandomErase")


@dataclass
class Job:
    """`writer` made `written` from `source`, and can write more. `scratch` is a folder for the check's own files."""

    source: SourceModel
    writer: Writer
    written: WrittenModel
    interpreters: Mapping[str, Interpreter]
    scratch: Path

    @functools.cached_property
    def _inference_source(self) -> SourceModel:
        """A target that keeps the training behaviour is run with that switched off, and so is its source."""
        source = self.source
        if source.program is None:
            return dataclasses.replace(source, program=trace(source.model or Model(), source.selection))
        if not source.reading.options.training:
            return source
        model = None if source.reading.is_foreign else _with_running_statistics(source.model, source.program.name)
        reading = source.reading.changed(training=False, drops_training_mode=True)
        return read_program(reading, source.selection, model, fixes_batch=True)

    @functools.cached_property
    def fixed_sizes(self) -> SizeValues:
        """The free sizes that the target had to fix. It has warned of that."""
        program, ports = self._inference_source.program, self.written.interface.inputs
        assert program is not None
        sizes = sizes_in((x.shape, ports[name].shape) for name, x in program.inputs.items() if name in ports)
        return {size: value for size, value in sizes.items() if size in program.free_sizes}

    @functools.cached_property
    def program(self) -> Program:
        """What the result should compute."""
        assert self._inference_source.program is not None
        return fix_sizes(self._inference_source.program, self.fixed_sizes)

    @property
    def saved_sizes(self) -> SizeValues:
        """Those at which an nnabla or ONNX source runs as it was saved."""
        reading = self.source.reading
        declared: Mapping[str, Sequence[object]] = self._declared_shapes
        if reading.format is ONNX and reading.options.input_shapes:
            declared = reading.changed(input_shapes={}).outline().graphs[0].shapes
        return sizes_in((x.shape, declared[name]) for name, x in self.program.inputs.items() if name in declared)

    @functools.cached_property
    def _declared_shapes(self) -> dict[str, tuple[int, ...]]:
        networks = (self.source.model or Model()).proto.network
        variables = (x for network in networks if network.name == self.program.name for x in network.variable)
        return {x.name: tuple(x.shape.dim) for x in variables if x.name in self.program.inputs}

    def source_runners(self) -> list[Runner]:
        """The source in the framework that defines it, if that is at hand. Any later runner is a second opinion."""
        reading = self.source.reading
        name, interpreter = (
            reading.name.replace("\\", "/").rpartition("/")[2],
            self.interpreters.get(reading.format.framework),
        )
        if reading.format is ONNX:
            return [OnnxSourceRunner(f"{name} in ONNX Runtime", reading)]
        if interpreter is None:
            whose = f", not by {reading.format.title}" if reading.format.framework else ""
            return [ProgramRunner(f"{name} (run by netfmt{whose})", self.program)]
        if reading.format is NNP:
            return [FrameworkRunner(name, NNP.framework, interpreter, self._source_archive)]
        files = self._source_checkpoint()
        # Fused, MXNet 1.9.1 miscomputes a residual that is taken from before a ReLU.
        unfused = {"MXNET_SUBGRAPH_BACKEND": "NONE"}
        # The importer drops the outputs that need a label.
        is_whole = len(json.loads(files[0].read_bytes())["heads"]) == len(self.program.outputs)
        outputs = list(self.program.outputs) if reading.options.outputs or not is_whole else []
        usual = FrameworkRunner(name, MXNET.framework, interpreter, lambda _: files, outputs, unfused)
        # Each of its back ends has faults. oneDNN takes SoftmaxOutput of an image along the last axis.
        plain = unfused | {"MXNET_MKLDNN_ENABLED": "0"}
        return [usual, dataclasses.replace(usual, environment=plain, variant=" without oneDNN")]

    def result_runner(self, written: WrittenModel) -> Runner:
        """The result in the framework that defines it, if that is at hand."""
        name, target = written.path.name, self.writer.format
        runner: Runner
        if written.read_back:
            runner = ProgramRunner(written.label, written.read_back())
        elif target is ONNX:
            runner = OnnxFileRunner(f"{name} in ONNX Runtime", written.path)
        elif interpreter := self.interpreters.get(target.framework):
            files = self._runnable(written)
            runner = FrameworkRunner(name, target.framework, interpreter, lambda _: files)
        else:
            whose = f", not by {target.title}" if target.framework else ""
            runner = ReadBackRunner(f"{name} (read back, and run by netfmt{whose})", written.files)
        return WrittenRunner(runner, written.interface)

    def _runnable(self, written: WrittenModel) -> Sequence[Path]:
        if self.source.program is not None:
            return written.files
        # A copy of a message may have no executor, or several.
        return [_archive(load(written.files), self.source.selection, self.program, self.scratch / "result.nnp")]

    def _source_archive(self, feed: Feed) -> list[Path]:
        """nnabla sets only the batch when it loads a file, so each other size needs an archive of its own."""
        source, program, declared = self._inference_source, self.program, self._declared_shapes
        sizes = {size: value for size, value in feed.sizes.items() if size != BATCH}
        shapes = {name: substitute(x.shape, sizes) for name, x in program.inputs.items()}
        options = source.reading.options
        is_as_saved = self.source.program is None or (
            not (options.inputs or options.outputs)
            and all(_is_declared(shape, declared.get(name)) for name, shape in shapes.items())
        )
        path = self.scratch / f"source{'' if is_as_saved else tuple(sizes.values())}.nnp"
        if path.exists():
            return [path]
        if is_as_saved and source.model is not None:
            return [_archive(source.model, source.selection, program, path)]
        sized = fix_sizes(program, sizes)
        return [_archive(inference_model(sized), Selection(), sized, path)]

    def _source_checkpoint(self) -> list[Path]:
        from netfmt.formats.mxnet import stored_symbol

        reading = self.source.reading
        symbol, weights = self.scratch / "source-symbol.json", self.scratch / "source.params"
        symbol.write_bytes(_starting_at(stored_symbol(reading.sources, reading.options), reading.options.inputs))
        save(weights, Model(parameters=reading.outline().tensors), durable=False)
        return [symbol, weights]


def _is_declared(shape: Sequence[object], declared: tuple[int, ...] | None) -> bool:
    return declared is not None and len(shape) == len(declared) and all(b in (-1, a) for a, b in zip(shape, declared))


def _with_running_statistics(model: Model | None, network_name: str) -> Model:
    """A network that an executor runs, and no optimizer trains, means its batch statistics."""
    assert model is not None
    is_run = any(executor.network_name == network_name for executor in model.proto.executor)
    if is_run and not any(optimizer.network_name == network_name for optimizer in model.proto.optimizer):
        return model
    model = model.copy()
    for function in (function for network in model.proto.network for function in network.function):
        arguments = getattr(function, function.WhichOneof("parameter") or "", None)
        if arguments is not None and hasattr(arguments, "batch_stat"):
            arguments.batch_stat = False
    return model


def _archive(model: Model, selection: Selection, program: Program, path: Path) -> Path:
    """The network with its own messages, in the one form that nnabla always loads: an archive with one executor."""
    executor = chosen(model.proto, selection)[1]
    model = selected(model, Selection(executor.name or None, program.name, init=selection.init))
    model.members.clear()
    del model.proto.executor[:]
    check = model.proto.executor.add(name="check", network_name=program.name)
    check.generator_variable.extend(executor.generator_variable)
    for name in program.inputs:
        check.data_variable.add(variable_name=name, data_name=name)
    for name in program.outputs:
        check.output_variable.add(variable_name=name, data_name=name)
    network = model.proto.network[0]
    for function in network.function:
        if function.type in _IDENTITY_IN_INFERENCE:
            function.type = "Identity"
            function.ClearField("parameter")
    if any(-1 in x.shape.dim for x in network.variable):
        declared = {x.name: x.shape.dim for x in network.variable}
        sizes = (size for name, x in program.inputs.items() for dim, size in zip(declared[name], x.shape) if dim == -1)
        batch = next((size for size in sizes if isinstance(size, int)), None)
        model = selected(model, Selection(batch_size=batch)) if batch else model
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
