"""Writes a network's diagram as DOT or Mermaid, and has Graphviz make pictures of it."""

import html
import re
import shutil
import subprocess
from collections.abc import Iterator

from netfmt.errors import FileError, UsageError
from netfmt.formats.reading import InputShapes, Plugins
from netfmt.io.files import PathLike, replacing
from netfmt.io.locations import as_location
from netfmt.report.diagram import Box, Diagram, diagram_of
from netfmt.report.outlined_model import Loop, OutlinedModel, Reportable

_SUFFIXES = (".dot", ".mmd", ".svg", ".png")
# Fill and border.
_COLOURS = {
    "input": ("#e3f4e4", "#4f9d57"),
    "output": ("#fdeedc", "#d08a2e"),
    "weighted": ("#dde9fb", "#4a78c2"),
    "plain": ("#f3f4f6", "#9aa1ab"),
}
_LOOP_COLOUR = "#8a5cc2"


def draw(
    source: Reportable,
    destination: PathLike | None = None,
    *,
    network: str | None = None,
    fold: bool = True,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
) -> str:
    """Draw a network's layers with their shapes. Returns the Mermaid text for a .mmd file, and otherwise the DOT.

    Args:
        source: what `netfmt.load` takes, or a Model.
        destination: a .dot, .mmd, .svg or .png file to write. The last two need Graphviz.
        network: the one to draw. By default, that of the first executor.
        fold: merge the layers of a large network into blocks.
        input_shapes: shapes by input name, where the file leaves them open.
        epoch: which .params file beside an MXNet symbol file to use.
        plugin, pair_by_order, encoding: as for `netfmt.load`.
    """
    path = None if destination is None else as_location("the file to draw to", destination)
    suffix = ".dot" if path is None else path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise UsageError(f"{path}: the name does not say what to draw. End it with: {' '.join(_SUFFIXES)}")
    outlined = OutlinedModel.of(
        source, input_shapes, epoch, plugin=plugin, pair_by_order=pair_by_order, encoding=encoding
    )
    diagram = diagram_of(outlined, outlined.graph(network), fold)
    text = "\n".join(_mermaid(diagram) if suffix == ".mmd" else _dot(diagram)) + "\n"
    if path is not None:
        content = _rendered(text, suffix, str(path)) if suffix in (".svg", ".png") else text.encode()
        with replacing(path, durable=False) as file:
            file.write(content)
    return text


def _rendered(dot: str, suffix: str, name: str) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise UsageError(
            f"{name}: a picture needs Graphviz, whose dot program is not on the PATH. "
            "Install it from graphviz.org or your package manager, or draw to a .dot or .mmd file"
        )
    done = subprocess.run([program, f"-T{suffix[1:]}"], input=dot.encode(), capture_output=True)
    if done.returncode:
        raise FileError(f"{name}: Graphviz failed: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout


def _nested(diagram: Diagram) -> Iterator[Box | Loop | None]:
    """The boxes, with a Loop where one opens and None where it closes."""
    current: list[Loop] = []
    for box in sorted(diagram.boxes, key=lambda box: [loop.name for loop in box.loops]):
        while current != box.loops[: len(current)]:
            current.pop()
            yield None
        yield from box.loops[len(current) :]
        current = list(box.loops)
        yield box
    yield from [None] * len(current)


def _dot(diagram: Diagram) -> Iterator[str]:
    ids = {box: f"n{number}" for number, box in enumerate(diagram.boxes)}
    yield "digraph {"
    yield '  graph [fontname="Helvetica", fontsize=11, ranksep=0.22, nodesep=0.25, pad=0.15]'
    yield '  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled"]'
    yield '  node [height=0.3, margin="0.12,0.03"]'
    yield f'  edge [fontname="Helvetica", fontsize=9, color="#6b7280", fontcolor="{_LOOP_COLOUR}", arrowsize=0.6]'
    for number, item in enumerate(_nested(diagram)):
        if isinstance(item, Box):
            title, *details = map(_dot_text, item.lines)
            lines = [f"<b>{title}</b>", *(f'<font point-size="9">{line}</font>' for line in details)]
            rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
            label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
            fill, border = _COLOURS[item.role]
            yield f'  {ids[item]} [label=<{label}>, fillcolor="{fill}", color="{border}"]'
        elif item:
            yield f"  subgraph cluster_{number} {{"
            yield f'  graph [label="{item.times:,} times", labeljust=l, style="rounded,dashed"]'
            yield f'  graph [color="{_LOOP_COLOUR}", fontcolor="{_LOOP_COLOUR}"]'
        else:
            yield "  }"
    yield from (f"  {ids[box]} -> {ids[after]}" for box in diagram.boxes for after in box.after)
    # Drawn backwards, so that the layout keeps the order of one pass.
    for box, after in diagram.feedback:
        yield f'  {ids[after]} -> {ids[box]} [dir=back, style=dashed, color="{_LOOP_COLOUR}", weight=0]'
    yield "}"


def _dot_text(text: str) -> str:
    """Even in an HTML label, Graphviz expands \\N and the like."""
    return html.escape(text).replace("\\", "\\\\")


def _mermaid(diagram: Diagram) -> Iterator[str]:
    ids = {box: f"n{number}" for number, box in enumerate(diagram.boxes)}
    yield "flowchart TD"
    for number, item in enumerate(_nested(diagram)):
        if isinstance(item, Box):
            yield f'  {ids[item]}("{"<br>".join(map(_mermaid_text, item.lines))}"):::{item.role}'
        else:
            yield f'  subgraph loop{number} ["{item.times:,} times"]' if item else "  end"
    yield from (f"  {ids[box]} --> {ids[after]}" for box in diagram.boxes for after in box.after)
    yield from (f"  {ids[box]} -.-> {ids[after]}" for box, after in diagram.feedback)
    yield from (f"  classDef {role} fill:{fill},stroke:{edge},color:#000" for role, (fill, edge) in _COLOURS.items())


def _mermaid_text(text: str) -> str:
    """A label may hold Markdown, HTML, maths and icons, so all but the harmless characters become entities."""
    return re.sub(r"[^\w ,()/.+?…]|(?<![^\W_])_", lambda match: f"#{ord(match[0])};", text)
