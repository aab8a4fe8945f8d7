"""The ways to run the source or the result of a conversion."""

import dataclasses
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from netfmt.conversion.checking.feeds import Arrays, Feed
from netfmt.conversion.checking.references import TITLES, Interpreter, failure_of
from netfmt.errors import NetfmtError, UsageError
from netfmt.formats.options import Interface
from netfmt.formats.reading import Reading
from netfmt.graph.dims import BATCH
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program, rewrite
from netfmt.graph.variable import Call, Variable, apply, placeholder
from netfmt.message.selection import Selection
from netfmt.model.tensors import Array
from netfmt.runtime import LoadedModel, Session, onnx_source


@dataclass(frozen=True)
class Run:
    """What one feed gave. `outputs` are in order, under the names that the runner has for them."""

    outputs: list[tuple[str, Array]]
    watched: Arrays = field(default_factory=dict)
    note: str = ""

    def named(self, names: Mapping[str, str]) -> Arrays:
        """The outputs under the keys of `names`. They pair by name if the runner has all of those, or else in order."""
        own = dict(self.outputs)
        if own.keys() >= set(names.values()):
            return {key: own[name] for key, name in names.items()}
        if len(self.outputs) != len(names):
            raise UsageError(f"there are {len(self.outputs)} outputs, not {len(names)}")
        return {key: y for key, (_, y) in zip(names, self.outputs)}


class Runner(Protocol):
    @property
    def label(self) -> str:
        """What runs where: "net.onnx in ONNX Runtime"."""
        ...

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        """For each feed, what it gave, or why it did not run. An error that no feed is to blame for is raised.

        A source also gives those of the values in `watch` that it has. All feeds force the same ones of them.
        """
        ...


def _each(feeds: Sequence[Feed], run: Callable[[Feed], Run]) -> list[Run | NetfmtError]:
    runs: list[Run | NetfmtError] = []
    for feed in feeds:
        try:
            runs.append(run(feed))
        except NetfmtError as error:
            runs.append(type(error)(str(error)))  # its traceback would keep the weights alive
    return runs


def _run_session(session: Session, inputs: Arrays, watched: Mapping[str, str]) -> Run:
    """`watched` has the output that stands for each watched value."""
    # An input that no output needs may be gone from the Program, so any values will do for it.
    outputs = session.run({x: inputs[x] if x in inputs else session.zeros(x) for x in session.input_names})
    values = {name: outputs.pop(output) for name, output in watched.items()}
    return Run(list(outputs.items()), values)


@dataclass
class OnnxFileRunner:
    """A written file, loaded as its user would. Unoptimized, the runtime does what each operator says."""

    label: str
    path: Path

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        session = Session(self.path, optimize=False)
        return _each(feeds, lambda feed: _run_session(session, feed.inputs, {}))


@dataclass
class OnnxSourceRunner:
    label: str
    reading: Reading

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        from onnx import ValueInfoProto, helper

        model, weights = onnx_source(self.reading)
        graph, forced, wanted = model.graph, feeds[0].forced, set(watch)
        names = UniqueNames(
            [*weights, *(x.name for x in graph.input), *(y for node in graph.node for y in node.output)]
        )
        watched: dict[str, str] = {}
        copies = []
        for node in graph.node:
            for at, name in enumerate(node.output):
                if name in wanted:
                    watched[name] = names.claim(f"{name} (watched)")
                    node.output[at] = names.claim(f"{name} (computed)") if name in forced else name
                    copies.append(helper.make_node("Identity", [node.output[at]], [watched[name]]))
        graph.node.extend(copies)
        graph.output.extend(ValueInfoProto(name=name) for name in watched.values())
        for name in forced.keys() & watched.keys():
            graph.input.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(forced[name].dtype), None)
            )
        session = Session(model, weights, optimize=False)
        return _each(feeds, lambda feed: _run_session(session, feed.inputs | feed.forced, watched))


@dataclass
class ProgramRunner:
    """A Program in netfmt's own runtime."""

    label: str
    program: Program

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        stand_ins: dict[str, Variable] = {}
        computed: dict[str, Variable] = {}
        wanted = set(watch)

        def watching(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
            if not any(y.name in wanted for y in call.outputs):
                return None
            outputs = list(apply(call.type, inputs, call.arguments, call.name))
            for at, y in enumerate(call.outputs):
                if y.name in wanted:
                    computed[y.name] = outputs[at]
                    if y.name in feeds[0].forced:
                        outputs[at] = stand_ins[y.name] = placeholder(y.shape, y.dtype, y.name)
            return outputs

        program = rewrite(self.program, watching) if watch else self.program
        names = UniqueNames([*program.inputs, *program.outputs])
        watched = {name: names.claim(f"{name} (watched)") for name in computed}
        forced = {name: names.claim(f"{name} (forced)") for name in stand_ins}
        inputs = program.inputs | {forced[name]: x for name, x in stand_ins.items()}
        outputs = program.outputs | {watched[name]: y for name, y in computed.items()}
        session = Session.of_program(dataclasses.replace(program, inputs=inputs, outputs=outputs), optimize=False)

        def run(feed: Feed) -> Run:
            return _run_session(session, feed.inputs | {forced[name]: feed.forced[name] for name in forced}, watched)

        return _each(feeds, run)


@dataclass
class ReadBackRunner:
    """Written files, read from the disk and run by netfmt."""

    label: str
    files: Sequence[Path]

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        model = LoadedModel(Reading.of(self.files), Selection(), optimize=False)
        return _each(feeds, lambda feed: Run(list(model.run(feed.inputs).items())))


@dataclass
class FrameworkRunner:
    """Files in real nnabla, MXNet or PyTorch. `files_for` gives those for a feed. `outputs` cut an MXNet graph."""

    name: str
    framework: str
    interpreter: Interpreter
    files_for: Callable[[Feed], Sequence[Path]]
    outputs: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    variant: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} in real {TITLES[self.framework]}{self.variant}"

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        runs: list[Run | NetfmtError] = []
        with tempfile.TemporaryDirectory() as scratch:
            entries = [self._entry(feed, watch, Path(scratch, str(at))) for at, feed in enumerate(feeds)]
            while waiting := entries[len(runs) :]:
                request = {"framework": self.framework, "environment": dict(self.environment), "feeds": waiting}
                Path(scratch, "request.json").write_text(json.dumps(request), encoding="utf-8")
                done = self.interpreter.drive("request.json", folder=scratch)
                if "imported" not in done.stdout.split():
                    title = TITLES[self.framework]
                    raise UsageError(f"{self.interpreter.name} cannot import {title}: {failure_of(done)}")
                for entry in waiting:
                    if not Path(entry["stem"] + ".json").exists():  # a crash costs only the feed that caused it
                        runs.append(UsageError(f"the process died: {failure_of(done)}"))
                        break
                    runs.append(_answer(entry["stem"]))
        return runs

    def _entry(self, feed: Feed, watch: Sequence[str], stem: Path) -> dict[str, Any]:
        np.savez(f"{stem}.npz", *feed.inputs.values(), *feed.forced.values())
        return {
            "stem": str(stem),
            "files": [str(file.absolute()) for file in self.files_for(feed)],
            "batch": feed.sizes.get(BATCH),
            "inputs": list(feed.inputs),
            "forced": list(feed.forced),
            "outputs": list(self.outputs),
            "watch": list(watch),
        }


def _answer(stem: str) -> Run | NetfmtError:
    answer = json.loads(Path(f"{stem}.json").read_text(encoding="utf-8"))
    if "error" in answer:
        return UsageError(answer["error"])
    with np.load(f"{stem}.npz") as stored:
        arrays = iter([stored[f"arr_{at}"] for at in range(len(stored.files))])
    outputs = [(name, next(arrays)) for name in answer["outputs"]]
    return Run(outputs, dict(zip(answer["watched"], arrays)), answer["note"])


@dataclass
class WrittenRunner:
    """Runs a result on feeds that are made for its source, and gives its outputs under the source's names."""

    runner: Runner
    interface: Interface

    @property
    def label(self) -> str:
        return self.runner.label

    def run(self, feeds: Sequence[Feed], watch: Sequence[str] = ()) -> list[Run | NetfmtError]:
        ports = self.interface.inputs.items()
        own = [
            dataclasses.replace(feed, inputs={port.name: feed.inputs[name].astype(port.dtype) for name, port in ports})
            for feed in feeds
        ]
        names = {name: port.name for name, port in self.interface.outputs.items()}
        return [
            Run(list(run.named(names).items()), note=run.note) if isinstance(run, Run) else run
            for run in self.runner.run(own)
        ]
