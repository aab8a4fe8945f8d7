"""Compare two models: graph, configs, tensors and solver state.

With -i, it also runs both, and compares their layers and outputs.
Generated names, the order of functions and the way of storing do not count.
Exits with 0 if they are the same, 1 if they differ, and 2 on trouble.
"""

import argparse
import os
from typing import TYPE_CHECKING

from netfmt.cli import flags, inputs, terminal
from netfmt.errors import NetfmtError, UsageError
from netfmt.model.text import counted

if TYPE_CHECKING:
    from netfmt.report.comparison import Comparison
    from netfmt.report.differences import Difference
    from netfmt.report.evaluation import OutputComparison

EXAMPLES = """
netfmt diff before.nnp after.nnp
netfmt diff a.onnx b.onnx --atol 1e-6 --rtol 1e-4
netfmt diff model.nnp model.onnx -i x=photo.png
git config diff.netfmt.command 'netfmt diff --git --'
"""

_MOST_ROWS = 12
# The absolute and relative tolerance for computed values, where none is given.
_ROUNDING = 1e-4, 1e-3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "netfmt diff [options] A B"
    parser.add_argument("files", nargs="+", metavar="A B", help="the two model files")
    parser.add_argument("--atol", type=float, default=0, metavar="X", help="let values differ by this much")
    parser.add_argument("--rtol", type=float, default=0, metavar="X", help="and by this share of the larger one")
    parser.add_argument("--all", action="store_true", help="list every difference, and cut no name")
    parser.add_argument("--git", action="store_true", help="act as git's diff driver: take its arguments, exit with 0")
    flags.add_inputs(parser.add_argument)
    inputs.add_image_flags(parser.add_argument)
    flags.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.git:
        return _execute_for_git(arguments)
    if len(arguments.files) != 2:
        raise UsageError(f"diff takes two files, not {len(arguments.files)}. See: netfmt diff --help")
    return 0 if _compare(arguments, *arguments.files) else 1


def _execute_for_git(arguments: argparse.Namespace) -> int:
    """Git gives a path, then a file, hash and mode for each side. It stops at the first status that is not 0."""
    path, *sides = arguments.files
    if sides and len(sides) not in (6, 8):
        raise UsageError("--git takes the seven arguments that git gives to a diff driver")
    terminal.say(f"netfmt diff {path}", "bold")
    if not sides:
        terminal.say("unmerged")
    elif {"/dev/null", os.devnull} & {sides[0], sides[3]}:
        terminal.say("new file" if sides[1] == "." else "deleted")
    else:
        try:
            _compare(arguments, sides[0], sides[3])
        except NetfmtError as error:
            terminal.say(f"cannot compare: {error}")
    terminal.say()
    return 0


def _compare(arguments: argparse.Namespace, a: str, b: str) -> bool:
    from netfmt.report import diff

    with terminal.progress("Comparing") as progress:
        comparison = diff(a, b, atol=arguments.atol, rtol=arguments.rtol, progress=progress)
    outputs = _compare_outputs(arguments, a, b) if arguments.arrays else None
    if arguments.json:
        terminal.print_json({**vars(comparison), "outputs": outputs.values} if outputs else comparison)
    else:
        _show(comparison, arguments.all, tolerant=bool(arguments.atol or arguments.rtol))
        if outputs:
            _show_outputs(outputs, arguments.all)
    return comparison.same and not (outputs and outputs.different)


def _compare_outputs(arguments: argparse.Namespace, *files: str) -> "OutputComparison":
    from netfmt.formats.reading import Reading
    from netfmt.report.evaluation import compare_outputs

    # Both get the same values, so an image is read as the first model takes it.
    feed = inputs.read(arguments.arrays, arguments, files[:1])
    names = list(inputs.intake(arguments, files[1:]).shapes)
    renamed = dict(zip(names, feed.values())) if len(feed) == len(names) == 1 else feed
    tolerances = (arguments.atol, arguments.rtol) if arguments.atol or arguments.rtol else _ROUNDING
    return compare_outputs([Reading.of(file) for file in files], [feed, renamed], *tolerances)


def _show_outputs(outputs: "OutputComparison", everything: bool) -> None:
    terminal.heading("On your inputs")
    different = outputs.different
    first_layers = [value for value in different if not value.is_output][:_MOST_ROWS]
    rows = []
    for value in outputs.values if everything else [*first_layers, *(y for y in outputs.values if y.is_output)]:
        gap = value.distance
        sizes = (gap.count, f"{gap.largest:.3g}") if gap else ("the shapes", "")
        rows.append(["output" if value.is_output else "layer", value.name, *sizes])
    terminal.table(["", "value", ">values that differ", ">largest"], rows, cut=not everything)
    layers = sum(not value.is_output for value in outputs.values)
    compared = f"{counted(layers, 'layer')} of the same name and {counted(len(outputs.values) - layers, 'output')}"
    if different:
        terminal.say(f'{len(different):,} of {compared} differ, from "{different[0].name}" on.', "yellow")
    else:
        terminal.say(f"{compared} agree.", "green")


def _show(comparison: "Comparison", everything: bool, tolerant: bool) -> None:
    parts: dict[str, list[Difference]] = {}
    for difference in comparison.differences:
        parts.setdefault(difference.part, []).append(difference)
    for part, differences in parts.items():
        terminal.say(part.capitalize(), "bold")
        _show_part(differences, everything)
        terminal.say()
    compared = f"{counted(comparison.compared, 'tensor')} compared"
    if comparison.same:
        terminal.say(f"The same{' within the tolerance' * tolerant}; {compared}.", "green")
    else:
        terminal.say(f"{counted(len(comparison.differences), 'difference')}; {compared}.", "yellow")


def _show_part(differences: "list[Difference]", everything: bool) -> None:
    most = None if everything else _MOST_ROWS
    stated = [difference for difference in differences if not difference.distance]
    for difference in stated[:most]:
        mark, style = {"added": ("+", "green"), "removed": ("-", "red")}.get(
            difference.what.partition(",")[0], ("~", "yellow")
        )
        terminal.say(f"{difference.where}: {difference.what}", style, label=f"  {mark} ")
    measured = [(d.distance, d) for d in differences if d.distance]
    if not everything:
        # The worst come first, and NaN before them.
        measured.sort(key=lambda each: (each[0].largest == each[0].largest, -each[0].largest))
    rows = [(d.where, d.what, f"{gap.largest:.3g}", f"{gap.relative:.3g}") for gap, d in measured[:most]]
    terminal.table(["tensor", ">values that differ", ">largest", ">relative"], rows, cut=not everything)
    if hidden := len(differences) - len(stated[:most]) - len(rows):
        terminal.say(f"  {hidden:,} more (--all lists them)", "dim")
