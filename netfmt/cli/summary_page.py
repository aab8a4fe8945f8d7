"""Lays a Summary out for the terminal."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netfmt.cli import terminal
from netfmt.model.text import counted, shape_text, size_text
from netfmt.report.summary import LayerSummary, NetworkSummary, Summary, TensorSummary, ValueSummary

_MOST_ROWS = 24
_MOST_ENTRIES = 6
_MOST_TYPES = 12

Row = Sequence[object]


@dataclass
class SummaryPage:
    """Unless `everything` is set, long lists lose their middle and long names too."""

    summary: Summary
    everything: bool

    def show(self, every_network: bool) -> None:
        summary = self.summary
        self._title()
        networks = summary.networks
        if len(networks) > 1:
            self._entries("Networks", [(n.name, self._network_line(n)) for n in networks])
        self._entries("Executors", [(e["name"], self._executor_line(e)) for e in summary.executors])
        for network in networks:
            if every_network or network.name == summary.network:
                self._layers(network)
        if summary.tensors and (self.everything or not networks):
            terminal.heading("Tensors")
            rows = [(t.name, shape_text(t.shape), t.dtype, t.size) for t in summary.tensors]
            self._table(["name", "shape", "dtype", ">values"], rows)
        self._entries("Optimizers", [(o["name"], _optimizer_line(o)) for o in summary.optimizers])
        self._entries("Monitors", [(m["name"], self._monitor_line(m)) for m in summary.monitors])
        self._entries("Datasets", [(d["name"], _dataset_line(d)) for d in summary.datasets])
        self._entries("Training", [("", _settings(summary.training))] if summary.training else [])
        self._entries("Metadata", [(key, self._clipped(value)) for key, value in summary.metadata.items()])
        if len(summary.sizes) > 1:
            terminal.heading("Sizes")
            self._table(["", ">"], [(name, size_text(size)) for name, size in summary.sizes.items()], _MOST_ENTRIES)
        self._entries("Problems", [("", problem) for problem in summary.problems])

    def show_weights(self) -> None:
        self._title()
        terminal.say()
        headers = ["tensor", ">min", ">max", ">mean", ">std", ">zeros", ">NaN", ">Inf", ">histogram"]
        terminal.table(headers, map(_statistics_row, self.summary.tensors), cut=not self.everything)

    def _title(self) -> None:
        summary, tensors = self.summary, self.summary.tensors
        terminal.say(summary.file, "bold")
        size = f", {size_text(sum(summary.sizes.values()))}" if summary.sizes else ""
        terminal.say(summary.kind + size)
        dtypes = ", ".join(Counter(tensor.dtype for tensor in tensors))
        stored = f"{counted(sum(t.size for t in tensors), 'parameter')} in {counted(len(tensors), 'tensor')} ({dtypes})"
        terminal.say(stored if tensors else "no stored parameters")

    def _entries(self, title: str, entries: Sequence[tuple[str, str]]) -> None:
        if not entries:
            return
        terminal.heading(title)
        shown = entries if self.everything or len(entries) <= _MOST_ENTRIES + 1 else entries[:_MOST_ENTRIES]
        terminal.definitions(shown)
        if len(entries) > len(shown):
            terminal.say(f"  {len(entries) - len(shown):,} more (--all lists them)", "dim")

    def _table(self, headers: Sequence[str], rows: Sequence[Row], most: int = _MOST_ROWS, last: Row = ()) -> None:
        shown: list[Row | str] = list(rows)
        if not self.everything and len(rows) > most + 1:
            head, tail = most // 2, most // 3
            shown[head:-tail] = [f"{terminal.glyphs('⋮', ':')} {len(rows) - head - tail:,} more (--all lists them)"]
        terminal.table(headers, [*shown, last] if last else shown, cut=not self.everything)

    def _layers(self, network: NetworkSummary) -> None:
        terminal.heading(f'Network "{network.name}"')
        ends = [("in", self._values(network.inputs)), ("out", self._values(network.outputs))]
        if any((e["inputs"], e["outputs"]) == (network.inputs, network.outputs) for e in self.summary.executors):
            ends = []
        types = self._joined([f"{count} {name}" for name, count in network.layer_types.items()], _MOST_TYPES)
        terminal.definitions([(label, text) for label, text in (*ends, ("types", types)) if text])
        if not network.layers:
            return
        terminal.say()
        total = ("total", counted(len(network.layers), "layer"), "", *_counts(network))
        headers = ["layer", "type", "output", ">parameters", ">mult-adds"]
        self._table(headers, list(_layer_rows(network.layers)), last=total)
        if any(value.shape is None for value in network.inputs):
            terminal.say("  For shapes and multiply-adds, give --input-shape NAME=1,3,224,224", "dim")

    def _joined(self, items: Sequence[str], most: int = _MOST_ENTRIES) -> str:
        if self.everything or len(items) <= most + 1:
            return ", ".join(items)
        return f"{', '.join(items[:most])} and {len(items) - most:,} more"

    def _clipped(self, text: str) -> str:
        return text if self.everything or len(text) <= 120 else f"{text[:100]}... ({len(text):,} characters)"

    def _values(self, values: Iterable[ValueSummary]) -> str:
        parts = ((v.name, shape_text(v.shape), v.dtype if v.dtype != "float32" else "") for v in values)
        return self._joined([" ".join(filter(None, part)) for part in parts])

    def _network_line(self, network: NetworkSummary) -> str:
        inputs, outputs = (self._joined([v.name for v in values]) for values in (network.inputs, network.outputs))
        return f"{counted(len(network.layers), 'layer')}: {inputs} -> {outputs}"

    def _executor_line(self, executor: Mapping[str, Any]) -> str:
        inputs, outputs = self._values(executor["inputs"]), self._values(executor["outputs"])
        images = {"1/255": ". nnabla_cli divides images by 255 first", "1": ". Images are not divided by 255"}
        return f'runs "{executor["network_name"]}": {inputs} -> {outputs}{images.get(executor["image_scale"], "")}'

    def _monitor_line(self, monitor: Mapping[str, Any]) -> str:
        watched = self._joined([entry.get("variable_name", "") for entry in monitor.get("monitor_variable", [])])
        return f'watches {watched or "nothing"} in "{monitor["network_name"]}"{_on_datasets(monitor)}'


def _layer_rows(layers: Sequence[LayerSummary]) -> Iterator[Row]:
    """A loop is listed once, as a bracket around its layers."""
    corner, bar = terminal.glyphs("┌ ", "+ "), terminal.glyphs("│ ", "| ")
    for previous, layer in zip([None, *layers], layers):
        for depth, loop in enumerate(layer.loops):
            if previous is None or previous.loops[: depth + 1] != layer.loops[: depth + 1]:
                yield f"{bar * depth}{corner}{loop.times:,} times", "", "", "", ""
        first = shape_text(layer.outputs[0].shape) if layer.outputs else ""
        output = f"{first} +{len(layer.outputs) - 1}" if first and len(layer.outputs) > 1 else first
        yield bar * len(layer.loops) + layer.title, layer.type, output, *_counts(layer)


def _counts(part: LayerSummary | NetworkSummary) -> Row:
    return part.parameters or None, _rounded(part.multiply_adds) if part.multiply_adds else None


def _rounded(count: int) -> str:
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:,}"


def _settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _on_datasets(config: Mapping[str, Any]) -> str:
    names = [f'"{name}"' for name in config.get("dataset_name", []) if name]
    return f" with {', '.join(names)}" if names else ""


def _optimizer_line(optimizer: Mapping[str, Any]) -> str:
    step, states = optimizer["step"], counted(len(optimizer["states"]), "parameter")
    state = "no saved state" if step is None else f"at step {step:,}, with state for {states}"
    if not optimizer["network_name"]:
        return f"{optimizer['type']} {state}".strip()
    settings = _settings(optimizer["hyperparameters"] | optimizer["schedule"])
    return f'{optimizer["type"]}({settings}) trains "{optimizer["network_name"]}"{_on_datasets(optimizer)}; {state}'


def _dataset_line(dataset: Mapping[str, Any]) -> str:
    settings = _settings({name: dataset[name] for name in ("batch_size", "shuffle") if name in dataset})
    return "; ".join(filter(None, (dataset["uri"], settings)))


def _statistics_row(tensor: TensorSummary) -> Row:
    if (s := tensor.statistics) is None:
        return tensor.name, *[None] * 7, tensor.dtype
    figures = (None if x is None else f"{x:.3g}" for x in (s.minimum, s.maximum, s.mean, s.deviation))
    # Only none and all are shown as 0% and 100%.
    zeros = "<1%" if 0 < s.zeros < 0.01 else f"{math.floor(s.zeros * 100 + 1e-9)}%"
    return tensor.name, *figures, zeros, s.nan or None, s.inf or None, _sparkline(s.histogram or [])


def _sparkline(counts: Sequence[int]) -> str:
    bars = terminal.glyphs(" ▁▂▃▄▅▆▇█", " .:-=+*#@")
    return "".join(bars[math.ceil(8 * count / max(counts))] for count in counts)
