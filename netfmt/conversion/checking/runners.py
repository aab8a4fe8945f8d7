"""The ways to run one side of a check."""

import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from netfmt.conversion.checking.feeds import Feed, Feeds
from netfmt.errors import UsageError
from netfmt.formats.validation import as_path
from netfmt.io.files import PathLike, reporting
from netfmt.runtime import Session

if TYPE_CHECKING:
    import onnx

FRAMEWORK_NAMES = {"nnabla": "nnabla", "mxnet": "MXNet"}


class Runner(Protocol):
    @property
    def label(self) -> str:
        """What runs where: "net.onnx in ONNX Runtime"."""
        ...

    def run(self, feeds: Feeds, *, layers: bool = False) -> list[Feed]:
        """For each feed, the outputs. With `layers`, every computed value instead, in running order."""
        ...


@dataclass
class InOnnxRuntime:
    label: str
    model: "onnx.ModelProto | Path"

    def run(self, feeds: Feeds, *, layers: bool = False) -> list[Feed]:
        # Unoptimized, the runtime does what each operator says, and holds no second copy of the weights.
        session = Session(self._with_every_value() if layers else self.model, optimize=False)
        # An input that no output needs is gone from the other side, so any values will do for it.
        return [
            session.run({name: feed[name] if name in feed else session.zeros(name) for name in session.input_names})
            for feed in feeds.feeds
        ]

    def _with_every_value(self) -> "onnx.ModelProto":
        import onnx

        model = onnx.load(self.model) if isinstance(self.model, Path) else self.model
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        del exposed.graph.output[:]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=y) for node in model.graph.node for y in node.output if y)
        return exposed


@dataclass
class ForEachFeed:
    label: str
    runner_for: Callable[[Feed], Runner]

    def run(self, feeds: Feeds, *, layers: bool = False) -> list[Feed]:
        return [self.runner_for(feed).run(feeds.only(at), layers=layers)[0] for at, feed in enumerate(feeds.feeds)]


@dataclass
class InFramework:
    """`executor` is for nnabla, and `outputs` cut an MXNet graph, and `fused` lets MXNet fuse its layers."""

    name: str
    framework: str
    python: str
    files: Sequence[Path]
    executor: str = ""
    outputs: Sequence[str] = ()
    fused: bool = True

    @property
    def label(self) -> str:
        return f"{self.name} in real {FRAMEWORK_NAMES[self.framework]}"

    def run(self, feeds: Feeds, *, layers: bool = False) -> list[Feed]:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [os.path.join(scratch, f"{number}.npz") for number in range(len(feeds.feeds))]
            for path, feed in zip(paths, feeds.feeds):
                np.savez(path, *feed.values(), names=list(feed))
            request = {
                "framework": self.framework,
                "files": [str(file.absolute()) for file in self.files],
                "executor": self.executor,
                "outputs": list(self.outputs),
                "fused": self.fused,
                "layers": layers,
                "feeds": list(itertools.zip_longest(paths, feeds.batches)),
            }
            _drive(self.python, json.dumps(request), folder=scratch)
            return [_results(path) for path in paths]


def frameworks_in(pythons: PathLike | Sequence[PathLike]) -> dict[str, str]:
    """The interpreter for each framework that one of them has."""
    found: dict[str, str] = {}
    for given in pythons if isinstance(pythons, Sequence) and not isinstance(pythons, str) else [pythons]:
        as_path("a reference", given)
        python = os.path.abspath(given) if os.path.dirname(given) else os.fspath(given)
        with tempfile.TemporaryDirectory() as scratch:
            names = _drive(python, folder=scratch).split()
        if not names:
            raise UsageError(f"{python}: this interpreter has neither nnabla nor MXNet")
        found |= dict.fromkeys(names, python)
    return found


def _drive(python: str, *arguments: str, folder: str) -> str:
    """Run the driver in an empty folder, so that nothing beside the model can be imported."""
    source = Path(__file__).with_name("driver.py").read_text(encoding="utf-8")
    with reporting(python):
        done = subprocess.run([python, "-c", source, *arguments], cwd=folder, capture_output=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        last = max((at for at, line in enumerate(lines) if line.startswith(" ")), default=len(lines) - 2)
        reason = " ".join(lines[last + 1 :])[:400] or f"exit status {done.returncode}"
        raise UsageError(f"{python} failed: {reason}")
    return done.stdout


def _results(path: str) -> Feed:
    with np.load(path) as stored:
        return {name: stored[f"arr_{at}"] for at, name in enumerate(stored["names"].tolist())}
