"""Python source text: safe identifiers, literals, and expressions laid out as ruff formats them."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping

import numpy as np

LINE_WIDTH = 88
INDENT = "    "

_LONGEST_NAME = 48
_FLOAT32_MAX = float(np.finfo(np.float32).max)

_COMPARISON, _SIGN, _POWER, _ATOM = 1, 8, 9, 10
_OPERATORS: dict[type, tuple[str, int]] = {
    ast.Eq: ("==", _COMPARISON),
    ast.NotEq: ("!=", _COMPARISON),
    ast.Lt: ("<", _COMPARISON),
    ast.LtE: ("<=", _COMPARISON),
    ast.Gt: (">", _COMPARISON),
    ast.GtE: (">=", _COMPARISON),
    ast.BitOr: ("|", 2),
    ast.BitXor: ("^", 3),
    ast.BitAnd: ("&", 4),
    ast.Add: ("+", 6),
    ast.Sub: ("-", 6),
    ast.Mult: ("*", 7),
    ast.MatMult: ("@", 7),
    ast.Div: ("/", 7),
    ast.FloorDiv: ("//", 7),
    ast.Mod: ("%", 7),
    ast.Pow: ("**", _POWER),
}


def identifier(name: str, fallback: str) -> str:
    """Any text as a short snake_case name in ASCII, which starts with a letter. It may still be a keyword."""
    plain = unicodedata.normalize("NFKD", name[-1000:]).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", "_", plain).lower())
    if not words or words[0][0].isdigit():
        words.insert(0, fallback)
    while len(words) > 1 and len("_".join(words)) > _LONGEST_NAME:
        del words[_least_telling(words)]
    return words[0][:_LONGEST_NAME] if len(words) == 1 else "_".join(words)


def _least_telling(words: list[str]) -> int:
    """Layers differ in their part of the model, which comes first, in their numbers, and in their last words."""
    if words[0] in ("model", "module") and not words[1][0].isdigit():
        return 0
    return next((at for at in range(1, len(words) - 1) if not words[at][-1].isdigit()), 1)


def shortest(number: float) -> float:
    """The decimal that a float32 was made from: 0.1 for 0.10000000149. Any other number stays."""
    is_float32 = abs(number) <= _FLOAT32_MAX and float(np.float32(number)) == number
    return float(str(np.float32(number))) if is_float32 and abs(number) != _FLOAT32_MAX else number


def literal(value: object) -> str:
    """Code for a number, a string or a collection. Anything else is taken to print as source already."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case str():
            return json.dumps(value)
        case float() if not math.isfinite(value):
            return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
        case float() if value.is_integer() and abs(value) < 1e6 and repr(value) != "-0.0":
            return str(int(value))
        case float() if abs(value) >= 1e6 and len(short := np.format_float_scientific(value, trim="-")) < 10:
            return re.sub(r"e\+0?", "e", short)
        case float():
            return re.sub(r"e\+?(-?)0?", r"e\1", repr(value))
        case tuple():
            return f"({literal(value[0])},)" if len(value) == 1 else f"({', '.join(map(literal, value))})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{literal(key)}: {literal(entry)}" for key, entry in value.items()) + "}"
        case np.dtype():
            return f"torch.{value.name}"
    return str(value)


class Snippet:
    """A piece of source code, as opposed to a string that is to be quoted."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def call(function: str, *arguments: object, **keywords: object) -> str:
    """The source of a call. Keywords that are None are left out."""
    named = [f"{name}={literal(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(literal, arguments), *named])})"


def unless(value: object, default: object) -> object:
    """None in the place of a default, so that `call` leaves it out."""
    return None if value == default else value


def per_axis(sizes: tuple[int, ...]) -> int | tuple[int, ...]:
    """One number, if it is the same for every axis."""
    return sizes[0] if len(set(sizes)) == 1 else sizes


def parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Printer:
    """Prints expressions, with other names or whole expressions in the place of some names."""

    def __init__(self, replacements: Mapping[str, str | ast.expr] | None = None) -> None:
        self._replacements = {} if replacements is None else replacements

    def lines(self, prefix: str, node: ast.expr, depth: int, suffix: str = "") -> list[str]:
        """`prefix`, the expression and `suffix`, broken at its last bracket if that is too long for one line."""
        margin, node = INDENT * depth, self._resolved(node)
        line = f"{margin}{prefix}{self.text(node)}{suffix}"
        if len(line) <= LINE_WIDTH:
            return [line]
        items: list[tuple[str, ast.expr]]
        match node:
            case ast.Call() if node.args or node.keywords:
                opening, closing = f"{self.text(node.func, _ATOM)}(", ")"
                items = [*(("", x) for x in node.args), *((f"{x.arg}=", x.value) for x in node.keywords)]
                together = margin + INDENT + ", ".join(name + self.text(x) for name, x in items)
                if len(together) <= LINE_WIDTH:
                    return [margin + prefix + opening, together, margin + closing + suffix]
            case ast.List() | ast.Tuple():
                opening, closing = ("[", "]") if isinstance(node, ast.List) else ("(", ")")
                items = [("", x) for x in node.elts]
            case ast.Dict():
                opening, closing = "{", "}"
                items = [(f"{self.text(key)}: ", x) for key, x in zip(node.keys, node.values) if key]
            case ast.Subscript() if not isinstance(node.slice, ast.Tuple | ast.Slice):
                inner = self.lines("", node.slice, depth + 1)
                return [f"{margin}{prefix}{self.text(node.value, _ATOM)}[", *inner, f"{margin}]{suffix}"]
            case ast.BinOp() if not prefix:
                return self._operand_lines(node, margin, suffix)
            case _ if suffix or not prefix:
                return [line]
            case _:
                return [f"{margin}{prefix}(", *self.lines("", node, depth + 1), f"{margin})"]
        comma = "" if isinstance(node, ast.Call) and len(items) == 1 else ","
        inner = [line for name, x in items for line in self.lines(name, x, depth + 1, comma)]
        return [margin + prefix + opening, *inner, margin + closing + suffix]

    def _operand_lines(self, node: ast.BinOp, margin: str, suffix: str) -> list[str]:
        """A line for each term of a sum, or each factor of a product."""
        binding, parts = _OPERATORS[type(node.op)][1], [suffix]
        left: ast.expr = node
        while isinstance(left, ast.BinOp) and _OPERATORS[type(left.op)][1] == binding != _POWER:
            parts.append(self.text(left).removeprefix(self.text(left.left, binding)).lstrip())
            left = self._resolved(left.left)
        *lines, last = [margin + part for part in (self.text(left, binding), *parts[:0:-1])]
        return [*lines, last + suffix]

    def text(self, node: ast.expr, binding: int = 0) -> str:
        """In brackets, if it binds more loosely than `binding`."""
        text, own = self._printed(self._resolved(node))
        return f"({text})" if own < binding else text

    def _resolved(self, node: ast.expr) -> ast.expr:
        while isinstance(node, ast.Name) and isinstance(inner := self._replacements.get(node.id), ast.expr):
            node = inner
        return node

    def _printed(self, node: ast.expr) -> tuple[str, int]:
        match node:
            case ast.Name():
                return str(self._replacements.get(node.id, node.id)), _ATOM
            case ast.Constant():
                return "..." if node.value is ... else literal(node.value), _ATOM
            case ast.Attribute():
                return f"{self.text(node.value, _ATOM)}.{node.attr}", _ATOM
            case ast.Call():
                named = [f"{keyword.arg}={self.text(keyword.value)}" for keyword in node.keywords]
                return f"{self.text(node.func, _ATOM)}({', '.join([*map(self.text, node.args), *named])})", _ATOM
            case ast.Subscript():
                keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                return f"{self.text(node.value, _ATOM)}[{', '.join(map(self.text, keys))}]", _ATOM
            case ast.Slice():
                return self._slice(node), _ATOM
            case ast.Tuple() | ast.List():
                items = [Snippet(self.text(x)) for x in node.elts]
                return literal(items if isinstance(node, ast.List) else tuple(items)), _ATOM
            case ast.Dict():
                pairs = (f"{self.text(key)}: {self.text(x)}" for key, x in zip(node.keys, node.values) if key)
                return "{" + ", ".join(pairs) + "}", _ATOM
            case ast.UnaryOp():
                sign = "~" if isinstance(node.op, ast.Invert) else "-"
                return sign + self.text(node.operand, _POWER), _SIGN
            case ast.Compare():
                left, right = (
                    self.text(x, _ATOM if self._is_bitwise(x) else 2) for x in (node.left, *node.comparators)
                )
                return f"{left} {_OPERATORS[type(node.ops[0])][0]} {right}", _COMPARISON
            case ast.BinOp():
                return self._binary(node)
        raise AssertionError(f"no rule writes {ast.dump(node)}")

    def _binary(self, node: ast.BinOp) -> tuple[str, int]:
        (symbol, binding), right = _OPERATORS[type(node.op)], self._resolved(node.right)
        if symbol in ("+", "-") and isinstance(right, ast.UnaryOp) and isinstance(right.op, ast.USub):
            symbol, right = "-" if symbol == "+" else "+", right.operand
        if symbol == "**":
            space = "" if self._is_simple(node.left) and self._is_simple(right) else " "
            return f"{self.text(node.left, _ATOM)}{space}**{space}{self.text(right, _SIGN)}", binding
        return f"{self.text(node.left, binding)} {symbol} {self.text(right, binding + 1)}", binding

    def _slice(self, node: ast.Slice) -> str:
        bounds = [node.lower, node.upper, *([node.step] if node.step else [])]
        texts = [self.text(bound) if bound else "" for bound in bounds]
        if all(re.fullmatch(r"-?\w*", text) for text in texts):
            return ":".join(texts)
        return " : ".join(texts).strip().replace(":  :", "::")

    def _is_simple(self, node: ast.expr) -> bool:
        return re.fullmatch(r"-?[\w.]+", self.text(node)) is not None

    def _is_bitwise(self, node: ast.expr) -> bool:
        node = self._resolved(node)
        return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr | ast.BitXor | ast.BitAnd)


def statement(prefix: str, expression: str, depth: int) -> list[str]:
    """The lines of an assignment or a call, at a depth of indentation."""
    return Printer().lines(prefix, parse(expression), depth)
