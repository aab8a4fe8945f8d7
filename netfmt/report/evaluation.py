"""Runs models on the user's own data: the rows of a dataset, and two models side by side."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from netfmt.data.datasets import Dataset, Row, as_number
from netfmt.data.inputs import Intake
from netfmt.errors import NetfmtError, ShapeError, UsageError, collecting_warnings, naming
from netfmt.formats.reading import Reading
from netfmt.message.selection import IMAGE_SCALE_KEY, Selection, chosen, divides_images
from netfmt.model.outline import GraphOutline
from netfmt.model.tensors import Array
from netfmt.report.values import Distance, distance_of
from netfmt.runtime import LoadedModel

Feed = dict[str, Array]

_LARGEST_BATCH = 64
_VALUES_IN_A_BATCH = 1 << 20
_LABEL_NAMES = ("y", "label", "t", "class")


def intake_of(reading: Reading, selection: Selection, *, resize: bool = False, normalize: bool | None = None) -> Intake:
    """By default images are normalized as nnabla_cli would, or as the metadata of a converted file says."""
    with collecting_warnings():
        outline = reading.outline()
        if not outline.graphs:
            raise UsageError(f"{reading.name}: holds weights but no network")
        if reading.is_foreign or outline.model is None:
            graph, inputs, columns = outline.graphs[0], outline.graphs[0].inputs, {}
            divides = outline.metadata.get(IMAGE_SCALE_KEY) == "1/255"
        else:
            network, executor = chosen(outline.model.proto, selection)
            graph = next(graph for graph in outline.graphs if graph.name == network.name)
            generated = {entry.variable_name for entry in executor.generator_variable}
            data = {entry.variable_name: entry.data_name for entry in executor.data_variable}
            inputs = list(data) or [name for name in graph.inputs if name not in generated]
            columns = data | {entry.variable_name: entry.data_name for entry in executor.output_variable}
            divides = divides_images(outline.model, executor)
    shapes = {name: graph.shapes.get(name) for name in inputs}
    return Intake(
        shapes, {x: name for x, name in columns.items() if name}, divides if normalize is None else normalize, resize
    )


def run_rows(
    model: LoadedModel, dataset: Dataset, intake: Intake, constants: Mapping[str, Array], batch_size: int | None
) -> Iterator[tuple[Row, Feed]]:
    """Each row with its outputs. One batch is in memory at a time. `constants` are fed as they are to every batch."""
    given = {intake.input_for(name) for name in constants}
    variables = {name: dataset.require_column(name, intake) for name in intake.shapes if name not in given}
    fixed = next((shape[0] for name in variables if (shape := intake.shapes[name]) and isinstance(shape[0], int)), None)

    def samples() -> Iterator[tuple[Row, Feed]]:
        for row in dataset.rows():
            with naming(row.where, NetfmtError):
                yield row, {name: dataset.sample(row, variable, name, intake) for name, variable in variables.items()}

    for shapes, alike in itertools.groupby(samples(), lambda sample: [x.shape for x in sample[1].values()]):
        values = max(sum(map(math.prod, shapes)), 1)
        size = batch_size or fixed or max(min(_LARGEST_BATCH, _VALUES_IN_A_BATCH // values), 1)
        is_first = True
        while batch := list(itertools.islice(alike, size)):
            # A short last batch is filled up, where the model has been built for a whole one.
            filled = batch if is_first and not (fixed or batch_size) else batch + batch[-1:] * (size - len(batch))
            feed = {name: np.stack([sample[name] for _, sample in filled]) for name in variables}
            outputs, is_first = _run_batch(model, {**constants, **feed}, variables, [row for row, _ in batch]), False
            for name, y in outputs.items():
                if y.shape[:1] != (len(filled),):
                    raise ShapeError(f'output "{name}" has shape {y.shape}, with no row for each sample. See --outputs')
            yield from ((row, {name: y[at] for name, y in outputs.items()}) for at, (row, _) in enumerate(batch))


def _run_batch(model: LoadedModel, feed: Feed, batched: Mapping[str, str], rows: Sequence[Row]) -> Feed:
    """If the runtime rejects the values, as it does an index out of range, find the row that has them."""
    try:
        return model.run(feed)
    except UsageError:

        def fails(at: int) -> bool:
            try:
                model.run({name: np.broadcast_to(x[at], x.shape) if name in batched else x for name, x in feed.items()})
            except UsageError:
                return True
            return False

        with naming(next((row.where for at, row in enumerate(rows) if fails(at)), rows[0].where), UsageError):
            raise


@dataclass
class Accuracy:
    """How often the first output picks the class in the column `labels`. One value alone is the chance of class 1."""

    labels: str
    right: int = 0
    rows: int = 0
    applies: bool = True

    @classmethod
    def of(cls, dataset: Dataset, intake: Intake) -> "Accuracy | None":
        """Console calls the output for the labels "y" by the name "y'"."""
        fed = {*intake.shapes, *(intake.columns.get(name) for name in intake.shapes)}
        spare = [name for name, places in dataset.columns.items() if name not in fed and len(places) == 1]
        primed = [name for name in spare if f"{name}'" in intake.columns.values()]
        labels = primed or [name for name in spare if name.lower() in _LABEL_NAMES]
        return cls(labels[0]) if labels else None

    def add(self, dataset: Dataset, row: Row, scores: Array) -> None:
        """A label that is no class, or an output that is no list of scores, shows that this is no classifier."""
        cell = row.cells[dataset.columns[self.labels][0]]
        if not cell:
            return
        label, is_binary = as_number(cell), scores.size == 1
        self.applies &= np.squeeze(scores).ndim <= 1 and label in range(max(scores.size, 2))
        self.applies &= not is_binary or bool(0 <= scores.item() <= 1)
        if self.applies:
            self.rows += 1
            self.right += label == (scores.item() >= 0.5 if is_binary else int(scores.argmax()))


@dataclass
class ValueDifference:
    """A value that both models compute. `distance` is None if the shapes differ."""

    name: str
    is_output: bool
    distance: Distance | None


@dataclass
class OutputComparison:
    """`values` are in running order, with the outputs last. Layers pair up by name, and outputs else by position."""

    values: list[ValueDifference] = field(default_factory=list)

    @property
    def different(self) -> list[ValueDifference]:
        return [value for value in self.values if value.distance is None or value.distance.count]


def compare_outputs(readings: Sequence[Reading], feeds: Sequence[Feed], atol: float, rtol: float) -> OutputComparison:
    """Run two models, each on its own feed, and compare each layer that they share, then their outputs."""
    with collecting_warnings():
        layers = [_layer_values(reading) for reading in readings]
    shared = [name for name in layers[0] if name in layers[1]]
    outputs = [LoadedModel(reading, Selection()).run(feed) for reading, feed in zip(readings, feeds)]
    if len(outputs[0]) != len(outputs[1]):
        raise UsageError(
            f"{readings[0].name} has {len(outputs[0])} outputs and {readings[1].name} has {len(outputs[1])}"
        )
    shared = [name for name in shared if layers[0][name] not in outputs[0]]
    inner: list[list[Array]] = []
    for reading, feed, names in zip(readings, feeds, layers) if shared else ():
        wanted = [names[name] for name in shared]
        with collecting_warnings():
            model = LoadedModel(reading, Selection(outputs=[*wanted, *outputs[len(inner)]]), optimize=False)
            inner.append(list(model.run(feed).values())[: len(wanted)])
    pairs = [(name, False, a, b) for name, a, b in zip(shared, *inner)] if shared else []
    counterparts = (
        [outputs[1][name] for name in outputs[0]] if outputs[0].keys() == outputs[1].keys() else outputs[1].values()
    )
    pairs += [(name, True, a, b) for (name, a), b in zip(outputs[0].items(), counterparts)]
    return OutputComparison(
        [
            ValueDifference(
                name, is_output, distance_of(a, b, atol, rtol) if np.squeeze(a).shape == np.squeeze(b).shape else None
            )
            for name, is_output, a, b in pairs
        ]
    )


def _layer_values(reading: Reading) -> dict[str, str]:
    """The first result of each layer outside a loop, by its name without MXNet's "_output"."""
    outline = reading.outline()
    graph: GraphOutline = outline.graphs[0]
    looped = set()
    if outline.model is not None and not reading.is_foreign:
        network = chosen(outline.model.proto, Selection())[0]
        graph = next(graph for graph in outline.graphs if graph.name == network.name)
        looped = {variable.name for variable in network.variable if variable.repeat_id}
    names = (layer.outputs[0] for layer in graph.layers if layer.outputs and layer.outputs[0] not in looped)
    return {name.removesuffix("_output"): name for name in names}
