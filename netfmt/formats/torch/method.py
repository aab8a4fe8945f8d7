"""The statements of one method, and how they become the lines that a person would write.

Rules add one small assignment after another, each to a temporary name. Then unused ones go, glue such as a reshape
moves into the line that reads it, and the values that are left get short names, which are used again once free.
"""

import ast
import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from netfmt.formats.torch.syntax import INDENT, LINE_WIDTH, Printer, parse

_TEMPORARY = re.compile(r"\b_\d+\b")
_LAYER = re.compile(r"(self|F)\.(?!pad\b)\w+\(|\w+\(self\.\w+, ")
_SCRATCH_NAMES = ("x", "y", "z", "u", "v", "w")
# A value that is kept for more lines than this has a name of its own.
_SHORT_LIFE = 24
# Names are not chosen yet when lines are joined, so this leaves room for longer ones.
_JOINED_WIDTH = LINE_WIDTH - 16


@dataclass(eq=False)
class Statement:
    """`pattern` has a {} for each target. One with no target is the method's last, which returns."""

    targets: list[str]
    pattern: str
    expression: ast.expr
    reads: list[str]
    is_layer: bool


class Method:
    def __init__(self, name: str, reserved: Collection[str]) -> None:
        self.name = name
        self._reserved = reserved
        self._arguments: list[str] = []
        self._statements: list[Statement] = []
        self._count = itertools.count()
        self.names: dict[str, str] = {}  # what a temporary is to be called
        self.labels: dict[str, str] = {}  # what to call it if it lives long

    def argument(self, name: str) -> str:
        """Add an argument. Returns its temporary name."""
        temporary = f"_{next(self._count)}"
        self._arguments.append(temporary)
        self.names[temporary] = name
        return temporary

    def assign(self, expression: str, count: int = 1, pattern: str = "") -> list[str]:
        """Add an assignment to `count` new temporary names."""
        targets = [f"_{next(self._count)}" for _ in range(count)]
        self._add(targets, pattern or ", ".join(["{}"] * count), expression)
        return targets

    def finish(self, expression: str) -> None:
        self._add([], "", expression)

    def _add(self, targets: list[str], pattern: str, expression: str) -> None:
        is_layer = _LAYER.match(expression) is not None
        self._statements.append(
            Statement(targets, pattern, parse(expression), _TEMPORARY.findall(expression), is_layer)
        )

    def lines(self, docstring: Callable[[list[str]], list[str]] = lambda arguments: []) -> list[str]:
        replacements: dict[str, str | ast.expr] = {}
        statements = self._joined(_needed(self._statements), replacements)
        replacements |= self._final_names(statements)
        printer = Printer(replacements)
        arguments = ", ".join(["self", *self._arguments])
        lines = printer.lines("def ", parse(f"{self.name}({arguments})"), 1, ":")
        lines += docstring([str(replacements[name]) for name in self._arguments])
        for statement in statements:
            if not statement.targets:
                lines += _return_lines(printer, statement.expression)
                continue
            names = [str(replacements[target]) for target in statement.targets]
            targets = re.sub(r"\(_(, _)+\)", "_", statement.pattern.format(*names))
            if len(names) > 1 and len(targets) > LINE_WIDTH // 2:
                lines += [INDENT * 2 + "(", *(f"{INDENT * 3}{name}," for name in targets.split(", "))]
                targets = ")"
            lines += printer.lines(f"{targets} = ", statement.expression, 2)
        return lines

    def _joined(self, statements: list[Statement], replacements: dict[str, str | ast.expr]) -> list[Statement]:
        """Move each value that is read once, and made just before, into its reader. A line holds one layer at most."""
        uses = Counter(name for statement in statements for name in statement.reads)
        replacements |= {name: self.names[name] for name in self._arguments}
        printer, kept = Printer(replacements), list[Statement]()
        for statement, following in itertools.zip_longest(statements, statements[1:]):
            is_operand = following and following.is_layer and statement.targets[0] in following.reads
            is_operand = is_operand and uses[statement.targets[0]] == 1
            while kept and len(kept[-1].targets) == 1 and kept[-1].pattern == "{}":
                last, name = kept[-1], kept[-1].targets[0]
                if uses[name] != 1 or name not in statement.reads or not _may_join(last, statement):
                    break
                if last.is_layer and is_operand and _is_flatten(statement.expression):
                    break  # as in `self.fc(x.flatten(1))`
                replacements[name] = last.expression
                text = printer.text(statement.expression)
                if len(_TEMPORARY.sub(lambda match: self.names.get(match[0], "x"), text)) > _JOINED_WIDTH:
                    del replacements[name]
                    break
                statement.reads = [read for read in statement.reads if read != name] + last.reads
                statement.is_layer |= last.is_layer
                kept.pop()
            kept.append(statement)
        return kept

    def _final_names(self, statements: list[Statement]) -> dict[str, str]:
        last_read = {name: line for line, statement in enumerate(statements) for name in statement.reads}
        pool = _NamePool(self._reserved)
        names = {name: pool.take(self.names[name]) for name in self._arguments}
        for line, statement in enumerate(statements):
            ending = {names[read] for read in statement.reads if last_read[read] == line}
            for name in ending:
                pool.release(name)
            for target in statement.targets:
                if target not in last_read:
                    names[target] = "_"
                elif target in self.names:
                    names[target] = pool.take(self.names[target])
                elif last_read[target] - line > _SHORT_LIFE:
                    names[target] = pool.take(self.labels.get(target, "kept"))
                else:
                    # The residual sum `y + x` goes on as x, and a branch stays in the name that it has.
                    free = [name for name in _SCRATCH_NAMES if pool.is_free(name)]
                    names[target] = pool.take(next((name for name in free if name in ending), [*free, "t"][0]))
        return names


class _NamePool:
    """Hands out "mask", "mask2" and so on, and takes them back."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved = reserved
        self._held: dict[str, tuple[str, int]] = {}
        self._released: dict[str, list[int]] = defaultdict(list)
        self._highest: Counter[str] = Counter()

    def is_free(self, name: str) -> bool:
        return name not in self._held and name not in self._reserved

    def take(self, stem: str) -> str:
        while True:
            if not self._released[stem]:
                self._highest[stem] += 1
                self._released[stem].append(self._highest[stem])
            number = heapq.heappop(self._released[stem])
            name = stem if number == 1 else f"{stem}_{number}" if stem[-1].isdigit() else f"{stem}{number}"
            if self.is_free(name):
                self._held[name] = stem, number
                return name

    def release(self, name: str) -> None:
        stem, number = self._held.pop(name)
        heapq.heappush(self._released[stem], number)


def _needed(statements: list[Statement]) -> list[Statement]:
    read: set[str] = set()
    needed = []
    for statement in reversed(statements):
        if not statement.targets or read.intersection(statement.targets):
            needed.append(statement)
            read.update(statement.reads)
    return needed[::-1]


def _may_join(first: Statement, reader: Statement) -> bool:
    """Glue goes anywhere. A layer stays at the start of its line: only methods such as `.flatten(1)` may follow it."""
    if not reader.targets and not isinstance(reader.expression, ast.Name):
        return False
    if not first.is_layer:
        return True
    node = reader.expression
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return not reader.is_layer and isinstance(node, ast.Name) and node.id == first.targets[0]


def _is_flatten(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "flatten"


def _return_lines(printer: Printer, expression: ast.expr) -> list[str]:
    if isinstance(expression, ast.Tuple) and len(expression.elts) > 1:
        line = f"{INDENT * 2}return {', '.join(map(printer.text, expression.elts))}"
        if len(line) <= LINE_WIDTH:
            return [line]
    return printer.lines("return ", expression, 2)
