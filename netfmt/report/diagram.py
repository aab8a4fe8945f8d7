"""A network as boxes and arrows, folded until it fits about one screen."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from netfmt.formats.layer_names import says_nothing, title_of
from netfmt.model.outline import GraphOutline, Layer, OutlineShape
from netfmt.model.text import counted, printable, shape_text
from netfmt.report.costs import multiply_adds
from netfmt.report.outlined_model import Loop, OutlinedModel

Role = Literal["input", "output", "weighted", "plain"]

_MOST_UNFOLDED = 30
_MOST_BOXES = 36
_LONGEST_LINE = 48
# The input through which a loop's next pass gets the result of this one.
_FEEDBACK_PORT = {"RepeatStart": 1, "Delay": 0}


@dataclass(eq=False)
class Box:
    """An input, an output, or layers in running order. The neighbours are ordered sets."""

    role: Role
    name: str
    shape: OutlineShape | None
    layers: list[Layer] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    before: dict["Box", None] = field(default_factory=dict)
    after: dict["Box", None] = field(default_factory=dict)

    @property
    def lines(self) -> list[str]:
        """The label, whose first line is the title."""
        types = [layer.type for layer in self.layers]
        if not types:
            lines = [self.name]
        elif len(types) <= 3:
            lines = [" + ".join(types), "" if any(says_nothing(self.name, kind) for kind in types) else self.name]
        else:
            lines = [counted(len(types), "layer"), _shared_scope(self.layers), _commonest(types)]
        title, *details = (_clipped(printable(line)) for line in (*lines, shape_text(self.shape)))
        return [title or " ", *filter(None, details)]


def _shared_scope(layers: list[Layer]) -> str:
    words = zip(*(re.split(r"(?=[_/.])", layer.name) for layer in layers))
    scope = "".join(same[0] for same in itertools.takewhile(lambda each: len(set(each)) == 1, words))
    return "" if scope.startswith("@") or scope == "node" else scope


def _commonest(types: list[str]) -> str:
    counts = [f"{count} {name}" for name, count in Counter(types).most_common(4)]
    shown = 3 if len(", ".join(counts[:3])) < _LONGEST_LINE - 2 else 2
    return ", ".join(counts[:shown] + ["…"] * (len(counts) > shown))


def _clipped(line: str) -> str:
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}…{line[-half + 1 :]}"


@dataclass
class Diagram:
    """`feedback` holds the arrows that lead to a loop's next pass."""

    boxes: dict[Box, None] = field(default_factory=dict)
    feedback: list[tuple[Box, Box]] = field(default_factory=list)


def diagram_of(outlined: OutlinedModel, graph: GraphOutline, fold: bool) -> Diagram:
    """Weights and constants are not drawn: a layer with weights has its own colour."""
    diagram, loops, weights = Diagram(), outlined.loops_of_layers(graph), set(graph.weights)
    makers = {name: Box("input", name, graph.shapes.get(name)) for name in graph.inputs}
    boxes = []
    for layer in graph.layers:
        if layer.type == "Constant" and not set(layer.outputs) & set(graph.outputs):
            continue
        heavy = multiply_adds(outlined.outline.format, graph, layer) != 0
        role: Role = "weighted" if heavy and weights.intersection(layer.inputs) else "plain"
        shape = graph.shapes.get(next(iter(layer.outputs), ""))
        boxes.append(Box(role, title_of(layer, weights), shape, [layer], loops.get(layer.name, [])))
    diagram.boxes = dict.fromkeys([*makers.values(), *boxes])
    makers |= {name: box for box in boxes for name in box.layers[0].outputs if name}
    for box in boxes:
        for port, name in enumerate(box.layers[0].inputs):
            if name in makers and box.loops and port == _FEEDBACK_PORT.get(box.layers[0].type):
                diagram.feedback.append((makers[name], box))
            elif name in makers:
                _join(makers[name], box)
    for name in graph.outputs:
        diagram.boxes[end := Box("output", name, graph.shapes.get(name))] = None
        if name in makers:
            _join(makers[name], end)
    if fold and len(boxes) > _MOST_UNFOLDED:
        _Folder(diagram).fold()
    return diagram


def _join(source: Box, target: Box) -> None:
    source.after[target] = target.before[source] = None


class _Folder:
    """Merges boxes by ever coarser rules. A box merges only into its one successor, so no cycle can form."""

    def __init__(self, diagram: Diagram) -> None:
        self.boxes = diagram.boxes
        self.pinned = {box for arrow in diagram.feedback for box in arrow}

    def fold(self) -> None:
        # A layer with weights takes in the normalisation and activation that follow it.
        self._merge_chains(lambda box, after: after.role == "plain" and len(box.layers) < 3)
        while self._is_crowded() and (self._merge_branches() or self._merge_chains(_keeps_shape)):
            pass
        most, total = 2, sum(len(box.layers) for box in self.boxes)
        while self._is_crowded() and most <= 2 * total:
            for box in list(self.boxes):
                after = self._successor(box)
                if after and len(box.layers) + len(after.layers) <= most:
                    self._merge(box, after)
            most *= 2

    def _is_crowded(self) -> bool:
        return len(self.boxes) > _MOST_BOXES

    def _successor(self, box: Box) -> Box | None:
        """The box into which this one may merge."""
        if len(box.after) != 1 or not box.layers or box in self.pinned:
            return None
        (after,) = box.after
        return after if after.layers and after.loops == box.loops and after is not box else None

    def _merge(self, box: Box, after: Box) -> None:
        del self.boxes[box], after.before[box]
        for source in box.before:
            del source.after[box]
            _join(source, after)
        box.layers += after.layers
        after.layers = box.layers
        if box.role == "weighted" or after.role == "plain":
            after.role, after.name = box.role, box.name

    def _merge_chains(self, wanted: Callable[[Box, Box], bool]) -> bool:
        count = len(self.boxes)
        for box in list(self.boxes):
            if (after := self._successor(box)) and len(after.before) == 1 and wanted(box, after):
                self._merge(box, after)
        return len(self.boxes) < count

    def _merge_branches(self) -> bool:
        """Branches that start from the same boxes, as in a residual block, merge into the box where they meet."""
        count = len(self.boxes)
        for meeting in [box for box in self.boxes if len(box.before) > 1]:
            branches: dict[frozenset[Box], list[list[Box]]] = {}
            for last in meeting.before:
                branch, roots = [], {last: None}
                while len(roots) == 1 and self._successor(box := next(iter(roots))) and box is not meeting:
                    branch.append(box)
                    roots = box.before
                branches.setdefault(frozenset(roots), []).append(branch)
            for box in [box for group in branches.values() if len(group) > 1 for branch in group for box in branch]:
                self._merge(box, meeting)
        return len(self.boxes) < count


def _keeps_shape(box: Box, after: Box) -> bool:
    return box.shape is not None and box.shape == after.shape
