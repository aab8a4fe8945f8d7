"""The functions that written code may call. They are in helpers.txt, since netfmt cannot import them."""

import re
from collections.abc import Iterable
from importlib import resources

from netfmt.graph.wiring import dependency_order

_CALLABLE = re.compile(r"(?<![.\w])[a-z]\w*")


def _read_helpers() -> dict[str, str]:
    blocks = resources.files(__package__).joinpath("helpers.txt").read_text(encoding="utf-8").strip().split("\n\n\n")
    return {match[1]: block for block in blocks if (match := re.search(r"^def (\w+)", block, re.MULTILINE))}


HELPERS = _read_helpers()


def without_text(source: str) -> str:
    """The source with no strings and no comments."""
    return re.sub(r'(?s:""".*?""")|"(\\.|[^"\\\n])*"|#.*', "", source)


def helpers_for(lines: Iterable[str]) -> list[str]:
    """The source of the helpers that these lines name, and of those that they in turn need."""

    def named_in(text: str) -> list[str]:
        words = _CALLABLE.findall(re.sub(r"\bdef \w+", "", without_text(text)))
        return [name for name in dict.fromkeys(words) if name in HELPERS]

    return [
        HELPERS[name] for name in dependency_order(named_in("\n".join(lines)), lambda name: named_in(HELPERS[name]))
    ]
